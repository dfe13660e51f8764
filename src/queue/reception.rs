//! What a queue does with one published message, for telling an operator before or after the publish.

use serde::{Deserialize, Serialize};

use super::{Admitted, Queue};
use crate::arguments::{Overflow, QueueType};
use crate::message::Message;
use crate::time::{Millis, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reception {
    Enqueued,
    /// It is enqueued, and the queue is full, so older messages leave.
    Displacing,
    /// An exchange holds it first. Only a prediction has this.
    Later,
    Duplicate,
    /// It leaves at once, because the queue's limit is too small for even this one message.
    OverLimit,
    /// It leaves at once, because its time to live is 0 and the queue has no consumer.
    Expired,
    Refused,
    /// It is refused, and sent to the dead-letter exchange.
    DeadLettered,
}

impl Reception {
    /// Whether the message ends up in the queue.
    pub fn is_kept(self) -> bool {
        self <= Self::Later
    }
}

impl Queue {
    /// What would come of publishing `message` now, if its body had `size` bytes. Nothing changes.
    pub fn predict_reception(&self, message: &Message, size: u64, now: Timestamp) -> Reception {
        // A quorum queue refuses only once it is already over its limit.
        let is_full = if self.settings.kind == QueueType::Quorum { self.exceeds(0, 0) } else { self.exceeds(1, size) };
        if self.has_seen(message, now) {
            Reception::Duplicate
        } else if is_full && self.may_refuse() {
            self.refusal()
        } else {
            self.reception_if_admitted(message, size)
        }
    }

    /// What becomes of `message` if the queue admits it. Ask before it is enqueued.
    pub fn reception_if_admitted(&self, message: &Message, size: u64) -> Reception {
        let settings = &self.settings;
        if settings.kind == QueueType::Stream {
            return Reception::Enqueued;
        }
        let may_go_to_consumer = self.ready.count == 0 && self.consumer_count() > 0 && !self.is_paused();
        let drops_head = settings.overflow == Overflow::DropHead;
        let is_too_large = settings.max_length == Some(0) || settings.max_bytes.is_some_and(|limit| size > limit);
        if may_go_to_consumer {
            Reception::Enqueued
        } else if drops_head && is_too_large {
            Reception::OverLimit
        } else if self.ready.count == 0 && [settings.message_ttl, message.expiration()].contains(&Some(Millis::ZERO)) {
            Reception::Expired
        } else if drops_head && self.exceeds(1, size) {
            Reception::Displacing
        } else {
            Reception::Enqueued
        }
    }

    /// What came of a message for which [`Self::enqueue`] has given `admitted`.
    pub fn reception(&self, admitted: Admitted, if_admitted: Reception) -> Reception {
        match admitted {
            Admitted::Kept | Admitted::Journaled => if_admitted,
            Admitted::Duplicate => Reception::Duplicate,
            Admitted::Refused => self.refusal(),
        }
    }

    fn refusal(&self) -> Reception {
        let dies = self.settings.overflow == Overflow::RejectPublishDlx && self.settings.dead_letter.is_some();
        if dies { Reception::DeadLettered } else { Reception::Refused }
    }

    fn has_seen(&self, message: &Message, now: Timestamp) -> bool {
        let (Some(rule), Some(keys)) = (&self.settings.dedup, &self.dedup) else { return false };
        rule.key_of(message, self.is_persistent(message)).is_some_and(|key| keys.has_seen(&key, rule, now, 0))
    }
}
