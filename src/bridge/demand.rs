//! Whether the consumers of a queue here could use messages that wait at another broker.

use std::time::Duration;

use crate::queue::{Consumer, Queue};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Demand {
    NoConsumer,
    /// They have enough to do.
    Met,
    Unmet,
}

impl Demand {
    /// With `limit` messages ready, the consumers have enough whatever their prefetch, since they may have filters.
    /// Consumers with a priority below `least_priority` do not count.
    pub fn of(queue: &Queue, limit: u64, least_priority: i64) -> Self {
        let counts = |consumer: &&Consumer| consumer.subscription.priority >= least_priority;
        let mut consumers = queue.active_consumers().filter(counts).peekable();
        if consumers.peek().is_none() {
            Self::NoConsumer
        } else if !queue.is_paused() && queue.ready.count < limit && consumers.any(Consumer::has_credit) {
            Self::Unmet
        } else {
            Self::Met
        }
    }

    /// How long to wait before looking again. Consumers that are busy may run dry at any moment, but a pause costs little
    /// beside the time for which they have been `busy`.
    pub fn interval(self, busy: Duration) -> Duration {
        let [shortest, longest] = [10, 100].map(Duration::from_millis);
        if self == Self::Met { (busy / 10).clamp(shortest, longest) } else { longest }
    }
}
