//! How long a queue's messages have waited for their first delivery.

use crate::time::Millis;

/// The upper bounds of the buckets, in milliseconds.
const BOUNDS: [u64; 13] =
    [5, 25, 100, 250, 1000, 2500, 10_000, 30_000, 60_000, 300_000, 900_000, 3_600_000, 86_400_000];

/// A histogram.
#[derive(Clone, Debug, Default)]
pub struct Waits {
    counts: [u64; BOUNDS.len() + 1],
    total: Millis,
}

impl Waits {
    #[inline(always)]
    pub(super) fn add(&mut self, wait: Millis) {
        let bucket = if wait.get() <= BOUNDS[0] { 0 } else { BOUNDS.partition_point(|bound| *bound < wait.get()) };
        self.counts[bucket] += 1;
        self.total = self.total + wait;
    }

    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    pub fn total(&self) -> Millis {
        self.total
    }

    /// Upper bounds, each with how many messages waited no longer. The last bucket has no bound.
    pub fn buckets(&self) -> impl Iterator<Item = (Option<Millis>, u64)> {
        let bounds = BOUNDS.into_iter().map(|bound| Some(Millis::new(bound))).chain([None]);
        bounds.zip(self.counts).scan(0, |within, (bound, count)| {
            *within += count;
            Some((bound, *within))
        })
    }
}
