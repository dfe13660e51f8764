//! When a message expires. As in RabbitMQ, that is fixed when it is enqueued.
//!
//! The queue remembers when its time to live changed, so a message needs to carry only its arrival.

use serde::{Deserialize, Serialize};

use super::lane::{CachedMessage, time_of_arrival};
use super::{Queue, Turn};
use crate::arguments::QueueType;
use crate::time::{Deadline, Millis, Timestamp};

/// Past this many, the two oldest periods are joined, and take the longer time to live.
const MAX_PERIODS: usize = 1000;

/// The time to live of the messages that arrived before `end`, and after the period before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Period {
    end: u64,
    ttl: Option<Millis>,
}

/// What a queue stores, so that its messages keep their deadlines through a restart.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct TtlHistory {
    earlier: Vec<Period>,
    current: Option<Millis>,
}

impl TtlHistory {
    pub fn unchanged(ttl: Option<Millis>) -> Self {
        Self { earlier: Vec::new(), current: ttl }
    }
}

impl Queue {
    pub fn ttl_history(&self) -> TtlHistory {
        TtlHistory { earlier: self.earlier_ttls.to_vec(), current: self.settings.message_ttl }
    }

    /// Takes back a stored history, once the lanes are recovered. A policy may have changed since it was stored.
    pub fn recover_ttls(&mut self, history: TtlHistory, now: Timestamp) {
        self.arrivals.begin_at(history.earlier.last().map_or(0, |period| period.end));
        self.earlier_ttls = history.earlier.into();
        if history.current != self.settings.message_ttl {
            self.end_ttl_period(history.current, now);
        }
    }

    /// Records that the messages that have arrived so far keep `ttl`. A stream keeps no such record, since its maximum
    /// age applies to old messages too.
    pub(super) fn end_ttl_period(&mut self, ttl: Option<Millis>, now: Timestamp) {
        let mut periods = Vec::from(std::mem::take(&mut self.earlier_ttls));
        if self.settings.kind == QueueType::Stream || self.ready.count + self.unacked.count + self.delayed.count == 0 {
            return;
        }
        periods.push(Period { end: self.arrivals.begin_after(now), ttl });
        if periods.len() > MAX_PERIODS {
            let oldest = periods.remove(0);
            periods[0].ttl = oldest.ttl.zip(periods[0].ttl).map(|(one, other)| one.max(other));
        }
        self.earlier_ttls = periods.into();
    }

    /// The last moment at which a message may be delivered.
    #[inline]
    pub(super) fn deadline(&self, arrival: u64, expiration: Option<Millis>) -> Deadline {
        let ttl = match self.earlier_ttls.last() {
            Some(last) if arrival < last.end => {
                self.earlier_ttls[self.earlier_ttls.partition_point(|period| period.end <= arrival)].ttl
            }
            _ => self.settings.message_ttl,
        };
        let ttl = match (ttl, expiration.filter(|_| self.settings.kind != QueueType::Stream)) {
            (Some(queue), Some(own)) => queue.min(own),
            (Some(ttl), None) | (None, Some(ttl)) => ttl,
            (None, None) => return Deadline::NEVER,
        };
        time_of_arrival(arrival) + ttl
    }

    #[inline(always)]
    pub(super) fn has_expired(&self, entry: &CachedMessage, turn: &Turn) -> bool {
        (self.has_had_ttl() || entry.message.expiration().is_some()) && self.is_past_deadline(entry, turn)
    }

    #[inline(always)]
    pub(super) fn has_had_ttl(&self) -> bool {
        self.settings.message_ttl.is_some() || !self.earlier_ttls.is_empty()
    }

    fn is_past_deadline(&self, entry: &CachedMessage, turn: &Turn) -> bool {
        // A message whose time to live is 0 may be delivered once, on arrival, but not again after a requeue.
        let deadline = self.deadline(entry.arrival, entry.message.expiration());
        if deadline == entry.time() {
            deadline < turn.now || entry.returns > 0
        } else {
            deadline + turn.clock.rounding() <= turn.now
        }
    }
}
