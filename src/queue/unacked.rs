//! Who holds a queue's unacknowledged messages, and for how long they have settled none.
//!
//! The deliveries themselves are with the sessions, so this costs a queue nothing for each of them.

use super::{Consumer, Queue};
use crate::time::Timestamp;

/// The unacknowledged deliveries that belong to no consumer: those of `basic.get`, and those of cancelled consumers.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct HeldWithoutConsumer {
    count: u64,
    since: Timestamp,
}

impl HeldWithoutConsumer {
    pub fn add(&mut self, count: u64, since: Timestamp) {
        self.since = if self.count == 0 { since } else { self.since };
        self.count += count;
    }

    pub fn settle(&mut self, count: u64, now: Timestamp) {
        *self = Self { count: self.count.saturating_sub(count), since: now };
    }
}

#[derive(Clone, Copy, Debug)]
pub struct UnackedHolder<'a> {
    /// `None` stands for all gets and cancelled consumers together.
    pub consumer: Option<&'a Consumer>,
    pub count: u64,
    /// It has held messages since then, and has settled none.
    pub since: Timestamp,
}

impl Consumer {
    /// See [`UnackedHolder::since`]. `None` if it holds no message.
    pub fn holding_since(&self) -> Option<Timestamp> {
        (self.unacked > 0).then_some(self.holding_since)
    }
}

impl Queue {
    /// Those who have unacknowledged messages. This takes a time that grows with the number of consumers.
    pub fn holders(&self) -> impl Iterator<Item = UnackedHolder<'_>> {
        let HeldWithoutConsumer { count, since } = self.consumers.held_by_others;
        let consumers = self.consumers.all.values().map(|consumer| UnackedHolder {
            consumer: Some(consumer),
            count: consumer.unacked.into(),
            since: consumer.holding_since,
        });
        consumers.chain([UnackedHolder { consumer: None, count, since }]).filter(|holder| holder.count > 0)
    }
}
