//! What a queue would drop at once if it were given other settings.
//!
//! Limits drop from the head, so each one takes a prefix of the ready messages, in the order of browsing. The counts of
//! the queue decide a length limit. A limit of bytes or of age needs to see the messages.
//!
//! A new time to live drops nothing, since a message keeps the deadline that it was enqueued with.

use std::ops::Range;

use super::lane::first_arrival_at;
use super::{Browsed, Queue, Settings, Tally};
use crate::arguments::{Overflow, QueueType};
use crate::ids::Seq;
use crate::time::{Millis, Timestamp};

/// The limit that makes messages leave.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LimitPassed {
    Length,
    Bytes,
    /// Only for a stream.
    Age,
}

/// Counts the messages from the head of a queue until the rest fit in its byte limit.
#[derive(Clone, Copy, Debug)]
pub struct BytesExcess {
    /// The messages that have not been counted.
    rest: Tally,
    limit: u64,
    counted: u64,
}

impl BytesExcess {
    /// Counts the next message if it has to go, and returns whether it has.
    pub fn take(&mut self, next: &Browsed) -> bool {
        let goes = !self.fits();
        if goes {
            self.rest.subtract(next.message.body().len() as u32);
            self.counted += 1;
        }
        goes
    }

    pub fn fits(&self) -> bool {
        self.rest.bytes <= self.limit
    }

    /// How many go. Until [`Self::fits`], the messages that were not seen are taken to be of one size.
    pub fn count(&self) -> u64 {
        let excess = u128::from(self.rest.bytes.saturating_sub(self.limit));
        self.counted + (excess * u128::from(self.rest.count)).div_ceil(self.rest.bytes.max(1).into()) as u64
    }
}

/// What the counts of a queue say about other settings.
#[derive(Clone, Debug, Default)]
pub struct Excess {
    /// The most messages that limits can drop. A stream keeps its last one.
    pub droppable: u64,
    pub by_length: u64,
    pub by_bytes: Option<BytesExcess>,
    /// A stream drops the messages that were enqueued at this time or before.
    pub too_old_at: Option<Timestamp>,
    /// The places of a stream's messages, which have no gaps.
    pub places: Range<Seq>,
    /// The dead letters that the queue keeps now, and would stop keeping.
    pub released_dead_letters: u64,
    /// If the settings bring the queue's own expiry forward: how long it could then stay unused.
    pub expires_in: Option<Millis>,
}

impl Excess {
    /// What to seek in the store, to skip the messages that are surely too old.
    pub fn first_young_arrival(&self) -> Option<u64> {
        self.too_old_at.map(first_arrival_at)
    }
}

impl Queue {
    /// How many more messages and bytes its length limits let in, as [`Self::exceeds`] counts them.
    pub fn room(&self) -> Tally {
        let keeps = self.settings.dead_letter.as_ref().is_some_and(|target| target.at_least_once);
        let kept = if keeps { self.unsent() } else { Tally::default() };
        let left = |limit: Option<u64>, used: u64| limit.map_or(u64::MAX, |limit| limit.saturating_sub(used));
        Tally {
            count: left(self.settings.max_length, self.ready.count + kept.count),
            bytes: left(self.settings.max_bytes, self.ready.bytes + kept.bytes),
        }
    }

    /// Takes constant time.
    pub fn excess_under(&self, settings: &Settings, now: Timestamp) -> Excess {
        let is_stream = settings.kind == QueueType::Stream;
        let drops_head = settings.overflow == Overflow::DropHead;
        let max_length = settings.max_length.filter(|_| drops_head);
        let max_bytes = settings.max_bytes.filter(|limit| drops_head && self.ready.bytes > *limit);
        let keeps = |settings: &Settings| settings.dead_letter.as_ref().is_some_and(|target| target.at_least_once);
        let stops_keeping = keeps(&self.settings) && !keeps(settings);
        let is_sooner = |new: &Millis| self.settings.expires.is_none_or(|old| *new < old);
        let places = self.lanes.first().map(|lane| lane.ready.first().unwrap_or(lane.end)..lane.end);
        Excess {
            droppable: self.ready.count.saturating_sub(is_stream.into()),
            by_length: max_length.map_or(0, |limit| self.ready.count.saturating_sub(limit)),
            by_bytes: max_bytes.map(|limit| BytesExcess { rest: self.ready, limit, counted: 0 }),
            too_old_at: settings.message_ttl.filter(|_| is_stream).map(|age| now - age),
            places: places.unwrap_or_default(),
            released_dead_letters: if stops_keeping { self.unsent().count } else { 0 },
            expires_in: settings.expires.filter(|new| self.consumers.is_empty() && is_sooner(new)),
        }
    }
}
