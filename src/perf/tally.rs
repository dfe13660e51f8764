//! What the connections of a run have counted, and the check of each delivery.

use std::mem;

use hdrhistogram::Histogram;

use super::client::ReceivedMessage;
use super::envelope::{Nanos, Stamp};
use super::options::LoadOptions;
use crate::sys::hash::HashMap;

/// Percentiles are accurate to this many digits.
const PRECISION: u8 = 3;
const WORDS_PER_PAGE: usize = 512;

/// Times, in nanoseconds.
pub struct Latencies {
    recent: Histogram<u64>,
    pub earlier: Histogram<u64>,
}

impl Default for Latencies {
    fn default() -> Self {
        let histogram = Histogram::new_with_max(Nanos::MAX, PRECISION).expect("the bounds are valid");
        Self { recent: histogram.clone(), earlier: histogram }
    }
}

impl Latencies {
    #[inline]
    pub fn record(&mut self, since: Nanos, now: Nanos) {
        self.recent.saturating_record(now.saturating_sub(since));
    }

    /// Moves the times since the last call into `earlier`, and returns them.
    pub fn take_recent(&mut self) -> Histogram<u64> {
        self.earlier += &self.recent;
        mem::replace(&mut self.recent, Histogram::new_from(&self.earlier))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, serde::Serialize)]
pub struct Counts {
    pub published: u64,
    pub confirmed: u64,
    pub nacked: u64,
    /// Without repeats.
    pub received: u64,
    pub redelivered: u64,
    /// Repeats that were not marked as redelivered.
    pub duplicated: u64,
    pub reordered: u64,
    /// Scheduled messages that came before their time.
    pub early: u64,
    /// Messages of the wrong size, or from no producer of this run.
    pub damaged: u64,
}

#[derive(Default)]
pub struct LoadTally {
    pub counts: Counts,
    pub latency: Latencies,
    pub confirm_latency: Latencies,
    /// When the last producer was done, and when the last delivery came.
    pub published_at: Nanos,
    pub received_at: Nanos,
    pub blocked_producers: usize,
    /// A bit for each message and copy of it, in pages, since a filtering consumer sees only scattered numbers.
    seen: HashMap<(u64, u64), Box<[u64; WORDS_PER_PAGE]>>,
    /// For each producer and each of the [`DeliveryOrigin::order`]s, the lowest number that may come next.
    next_in_order: HashMap<(u64, u16), u64>,
}

/// Where a delivery came from.
#[derive(Clone, Copy)]
pub struct DeliveryOrigin {
    /// Which copy of the message it is, when each queue gets one.
    pub copy: u64,
    /// Names the deliveries among which a producer's messages keep their order.
    pub order: u64,
}

impl LoadTally {
    #[inline]
    pub fn check(&mut self, options: &LoadOptions, delivery: &ReceivedMessage, source: DeliveryOrigin, now: Nanos) {
        let is_ours = |stamp: &Stamp| stamp.producer < options.producers && delivery.size == options.size.0;
        let Some(stamp) = delivery.stamp.filter(|stamp| options.producers == 0 || is_ours(stamp)) else {
            self.counts.damaged += u64::from(!options.ignore_others);
            return;
        };
        self.counts.redelivered += u64::from(delivery.redelivered);
        if !self.is_first_sight(source.copy, stamp.number) {
            self.counts.duplicated += u64::from(!delivery.redelivered);
            return;
        }
        self.counts.received += 1;
        self.received_at = now;

        let order = options.groups.map_or(source.order, |groups| source.copy * groups.get() + stamp.number % groups);
        let lowest = mem::replace(self.next_in_order.entry((order, stamp.producer)).or_default(), stamp.number + 1);
        self.counts.reordered += u64::from(stamp.number < lowest && !delivery.redelivered);
        self.counts.early += u64::from(options.delay.is_some() && now < stamp.time);
        if options.producers > 0 && !options.request_reply {
            self.latency.record(stamp.time, now);
        }
    }

    #[inline]
    fn is_first_sight(&mut self, copy: u64, number: u64) -> bool {
        let word = number / 64;
        let bit = 1 << (number % 64);
        let page = self.seen.entry((copy, word / WORDS_PER_PAGE as u64));
        let word = &mut page.or_insert_with(|| Box::new([0; _]))[word as usize % WORDS_PER_PAGE];
        let is_first = *word & bit == 0;
        *word |= bit;
        is_first
    }
}

#[test]
fn duplicated_reordered_foreign_and_early_messages_are_each_counted() {
    use clap::Parser;

    let options = LoadOptions::parse_from(["leveret-perf", "--delay", "1s"]);
    let mut tally = LoadTally::default();
    // The producer, the number, the due time and the redelivered flag.
    let deliveries =
        [(0, 1, 0, false), (0, 0, 0, false), (0, 1, 0, false), (0, 1, 0, true), (9, 2, 0, false), (0, 3, 6, false)];
    for (producer, number, time, redelivered) in deliveries {
        let stamp = Stamp::read(&Stamp { producer, number, time }.to_bytes());
        let delivery = ReceivedMessage { stamp, redelivered, size: 16, ..ReceivedMessage::default() };
        tally.check(&options, &delivery, DeliveryOrigin { copy: 0, order: 0 }, 5);
    }
    let faults = Counts { duplicated: 1, reordered: 1, early: 1, damaged: 1, ..Counts::default() };
    assert_eq!(tally.counts, Counts { received: 3, redelivered: 1, ..faults });
}
