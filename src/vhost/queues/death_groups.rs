//! Counting the dead letters of a queue by why they died, in constant memory.
//!
//! A reason for rejecting is free text, so every message may have its own. If there are too many groups to count, a
//! first pass finds the ones that can be large (the algorithm of Misra and Gries), and a second counts those exactly.

use std::collections::BTreeMap;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::forecast::goes_on;
use super::hosted::HostedQueue;
use crate::message::Message;
use crate::queue::{Browse, Browsed, Queue, dead_letter, reject_reason};
use crate::vhost::{Result, Vhost};

/// A group with more than this fraction of the dead letters, one in a thousand, is never missed.
const MAX_COUNTED_GROUPS: usize = 1000;
/// A publisher can set the header too, to any length.
const MAX_REJECT_REASON_BYTES: usize = 4096;

/// Why a dead letter last died. The messages of a group have the same.
#[derive(Clone, Copy)]
pub struct DeathCause<'a> {
    queue: &'a str,
    reason: &'a str,
    reject_reason: Option<&'a [u8]>,
}

impl<'a> DeathCause<'a> {
    /// `None` unless this broker recorded a death.
    pub fn of(message: &'a Message) -> Option<Self> {
        let (queue, reason) = dead_letter::last_death(message)?;
        let text = message.properties().header(reject_reason::HEADER).and_then(|value| value.as_text());
        Some(Self { queue, reason, reject_reason: text.map(|text| &text[..text.len().min(MAX_REJECT_REASON_BYTES)]) })
    }

    /// Names the group, in every queue and through restarts.
    pub fn id(self) -> u64 {
        let mut digest = Xxh3::new();
        for part in [self.queue.as_bytes(), self.reason.as_bytes()].into_iter().chain(self.reject_reason) {
            digest.update(&(part.len() as u64).to_be_bytes());
            digest.update(part);
        }
        digest.digest()
    }
}

#[derive(Debug)]
pub struct DeathGroup {
    pub id: u64,
    pub queue: String,
    pub reason: String,
    pub reject_reason: Option<String>,
    pub count: u64,
}

impl DeathGroup {
    fn empty(cause: DeathCause<'_>) -> Self {
        Self {
            id: cause.id(),
            queue: cause.queue.into(),
            reason: cause.reason.into(),
            reject_reason: cause.reject_reason.map(|text| String::from_utf8_lossy(text).into()),
            count: 0,
        }
    }
}

#[derive(Debug, Default)]
pub struct DeathCensus {
    /// The largest first. Each count is exact, but small groups are left out if there are very many.
    pub groups: Vec<DeathGroup>,
    pub dead_letters: u64,
    /// How many messages were read, dead letters or not.
    pub read: u64,
}

/// The groups that may be large.
#[derive(Default)]
struct Candidates {
    weights: BTreeMap<u64, u64>,
    has_overflowed: bool,
}

impl Candidates {
    fn add(&mut self, id: u64) {
        *self.weights.entry(id).or_default() += 1;
        if self.weights.len() > MAX_COUNTED_GROUPS {
            self.has_overflowed = true;
            self.weights.retain(|_, weight| {
                *weight -= 1;
                *weight > 0
            });
        }
    }
}

impl Vhost {
    /// Groups the dead letters among the first `limit` ready messages.
    pub async fn death_census(&self, queue: &Arc<HostedQueue>, limit: u64) -> Result<DeathCensus> {
        let browse = queue.inspect(Queue::start_browsing);
        let mut candidates = Candidates::default();
        let mut note = |id| {
            candidates.add(id);
            false
        };
        let census = self.count_deaths(queue, browse.clone(), limit, &mut note).await?;
        if !candidates.has_overflowed {
            return Ok(census);
        }
        self.count_deaths(queue, browse, limit, &mut |id| candidates.weights.contains_key(&id)).await
    }

    /// Counts the first groups that it meets, and those that `is_wanted` picks. That is asked about every dead letter.
    async fn count_deaths(
        &self,
        queue: &Arc<HostedQueue>,
        browse: Browse,
        limit: u64,
        is_wanted: &mut (dyn FnMut(u64) -> bool + Send),
    ) -> Result<DeathCensus> {
        let mut census = DeathCensus::default();
        let mut groups = BTreeMap::new();
        let mut choose = |next: Browsed| {
            if census.read == limit {
                return goes_on(false);
            }
            census.read += 1;
            if let Some(cause) = DeathCause::of(&next.message) {
                census.dead_letters += 1;
                let id = cause.id();
                if is_wanted(id) || groups.len() < MAX_COUNTED_GROUPS || groups.contains_key(&id) {
                    groups.entry(id).or_insert_with(|| DeathGroup::empty(cause)).count += 1;
                }
            }
            goes_on(true)
        };
        self.look_through(queue, browse, None, &mut choose).await?;
        census.groups = groups.into_values().collect();
        census.groups.sort_by_key(|group| std::cmp::Reverse(group.count));
        Ok(census)
    }
}
