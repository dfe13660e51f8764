//! What a queue would drop if it were given other settings, or if its deliveries were requeued.
//!
//! Limits drop from the head, so each one takes a prefix of the ready messages, in the order of browsing. The counts of
//! the queue decide a length limit. A limit of bytes or of age needs to see the messages.
//!
//! A new time to live drops nothing, since a message keeps the deadline that it was enqueued with.

use std::ops::Range;

use super::lane::first_arrival_at;
use super::{Browsed, Lease, Queue, Settings, Tally};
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
    /// This and the next are only for a message that is requeued.
    Deliveries,
    TimeToLive,
}

impl Tally {
    pub fn plus(self, other: Self) -> Self {
        Self { count: self.count + other.count, bytes: self.bytes + other.bytes }
    }

    pub fn minus(self, other: Self) -> Self {
        Self { count: self.count.saturating_sub(other.count), bytes: self.bytes.saturating_sub(other.bytes) }
    }

    /// `count` of the messages, which are taken to be of one size.
    pub fn part(self, count: u64) -> Self {
        let count = count.min(self.count);
        Self { count, bytes: (u128::from(self.bytes) * u128::from(count) / u128::from(self.count.max(1))) as u64 }
    }

    /// How many of the messages fit in `room`, if they are of one size.
    pub fn fitting(self, room: Self) -> u64 {
        let by_bytes = match self.bytes {
            bytes if bytes <= room.bytes => self.count,
            bytes => (u128::from(self.count) * u128::from(room.bytes) / u128::from(bytes)) as u64,
        };
        by_bytes.min(room.count)
    }
}

impl Settings {
    /// How many more messages and bytes the length limits let in, beside those that are `present`.
    pub fn room_beside(&self, present: Tally) -> Tally {
        let left = |limit: Option<u64>, used: u64| limit.map_or(u64::MAX, |limit| limit.saturating_sub(used));
        Tally { count: left(self.max_length, present.count), bytes: left(self.max_bytes, present.bytes) }
    }

    pub fn keeps_dead_letters(&self) -> bool {
        self.dead_letter.as_ref().is_some_and(|target| target.at_least_once)
    }

    /// Whether the length limits can drop a message that those of `old` would not.
    pub fn drops_sooner_than(&self, old: &Self) -> bool {
        let limits = |settings: &Self| {
            [settings.max_length, settings.max_bytes]
                .map(|limit| limit.filter(|_| settings.overflow == Overflow::DropHead))
        };
        limits(self).into_iter().zip(limits(old)).any(|(new, old)| is_lower(new, old))
    }

    pub fn times_out_sooner_than(&self, old: &Self) -> bool {
        is_lower(self.ack_timeout, old.ack_timeout)
    }

    pub fn gives_up_sooner_than(&self, old: &Self) -> bool {
        is_lower(self.delivery_limit, old.delivery_limit)
    }

    /// Takes from `ready` what the length limits drop, if its messages are of one size.
    pub fn trim(&self, ready: &mut Tally) -> (LimitPassed, Tally) {
        let room = self.room_beside(Tally::default());
        let staying = if self.overflow == Overflow::DropHead { ready.fitting(room) } else { ready.count };
        let dropped = ready.part(ready.count - staying);
        *ready = ready.minus(dropped);
        (if staying == room.count { LimitPassed::Length } else { LimitPassed::Bytes }, dropped)
    }
}

/// `None` is no limit.
fn is_lower<T: Ord>(new: Option<T>, old: Option<T>) -> bool {
    new.is_some_and(|new| old.is_none_or(|old| new < old))
}

/// What decides the fate of an unacknowledged message if it is requeued.
#[derive(Clone, Copy, Debug)]
pub struct LeaseSummary {
    /// Its ack timeout runs from then.
    pub held_since: Timestamp,
    size: u32,
    returns: u32,
    arrival: u64,
    /// Not known for a message that only the store has.
    expiration: Option<Millis>,
}

impl Lease {
    pub fn summary(&self, held_since: Timestamp) -> LeaseSummary {
        let expiration = if self.message.bytes().is_empty() { None } else { self.message.expiration() };
        LeaseSummary { held_since, size: self.size, returns: self.returns, arrival: self.arrival, expiration }
    }
}

impl LeaseSummary {
    pub fn tally(&self) -> Tally {
        Tally { count: 1, bytes: self.size.into() }
    }

    pub fn is_last_delivery(&self, settings: &Settings) -> bool {
        settings.delivery_limit.is_some_and(|limit| u64::from(self.returns) >= limit)
    }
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
        let kept = if self.settings.keeps_dead_letters() { self.unsent() } else { Tally::default() };
        self.settings.room_beside(self.ready.plus(kept))
    }

    pub fn expires_if_requeued(&self, lease: &LeaseSummary, now: Timestamp) -> bool {
        self.deadline(lease.arrival, lease.expiration) <= now
    }

    /// Whether a message that came now would expire before anything could take it.
    pub fn expires_arrivals(&self, settings: &Settings) -> bool {
        let has_no_taker = self.consumers.is_empty() || self.is_paused();
        settings.kind != QueueType::Stream && settings.message_ttl == Some(Millis::ZERO) && has_no_taker
    }

    /// Takes constant time.
    pub fn excess_under(&self, settings: &Settings, now: Timestamp) -> Excess {
        let is_stream = settings.kind == QueueType::Stream;
        let drops_head = settings.overflow == Overflow::DropHead;
        let max_length = settings.max_length.filter(|_| drops_head);
        let max_bytes = settings.max_bytes.filter(|limit| drops_head && self.ready.bytes > *limit);
        let stops_keeping = self.settings.keeps_dead_letters() && !settings.keeps_dead_letters();
        let places = self.lanes.first().map(|lane| lane.ready.first().unwrap_or(lane.end)..lane.end);
        Excess {
            droppable: self.ready.count.saturating_sub(is_stream.into()),
            by_length: max_length.map_or(0, |limit| self.ready.count.saturating_sub(limit)),
            by_bytes: max_bytes.map(|limit| BytesExcess { rest: self.ready, limit, counted: 0 }),
            too_old_at: settings.message_ttl.filter(|_| is_stream).map(|age| now - age),
            places: places.unwrap_or_default(),
            released_dead_letters: if stops_keeping { self.unsent().count } else { 0 },
            expires_in: settings
                .expires
                .filter(|_| self.consumers.is_empty() && is_lower(settings.expires, self.settings.expires)),
        }
    }
}
