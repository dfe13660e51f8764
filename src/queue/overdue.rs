//! Keeping messages away from a consumer that has let a delivery time out.
//!
//! Such a consumer has room again, and if it is hung it would take the same message until that reached its delivery
//! limit. So it is left out for one more timeout, and for longer each time that it happens again. That ends when it shows
//! a sign of life, or when no other consumer is left.

use std::collections::BTreeMap;

use super::{ConsumerKey, Queue, Turn};
use crate::time::Deadline;

/// How many timeouts a consumer is left out for, by how often in a row it has been. The last repeats.
const SUSPENSIONS: [u64; 4] = [1, 4, 16, 64];

#[derive(Debug, Default)]
pub(super) struct OverdueConsumers {
    pub until: BTreeMap<ConsumerKey, Deadline>,
    /// None is resumed before this.
    earliest: Deadline,
}

impl Queue {
    /// Notes that deliveries have timed out, before they are requeued. If they were a consumer's, it gets nothing until
    /// [`Self::resume`] is called, or its time is up.
    pub fn note_timeout(&mut self, key: Option<ConsumerKey>, turn: &Turn) {
        self.failures.get_or_insert_default().latest_timeout = Some(turn.now);
        let Some((key, consumer)) = key.and_then(|key| Some((key, self.consumers.all.get_mut(key)?))) else { return };
        consumer.latest_timeout = turn.now;
        let Some(timeout) = self.settings.ack_timeout.filter(|_| !self.settings.single_active) else { return };
        let overdue = self.consumers.overdue.get_or_insert_default();
        if overdue.until.contains_key(&key) {
            return;
        }
        let until = turn.now + timeout * SUSPENSIONS[usize::from(consumer.suspensions).min(SUSPENSIONS.len() - 1)];
        overdue.until.insert(key, until);
        overdue.earliest = overdue.earliest.min(until);
        consumer.suspensions = consumer.suspensions.saturating_add(1);
        consumer.stalled = true;
        self.consumers.take_out_of_rotation(key);
    }

    pub(super) fn resume_overdue(&mut self, turn: &Turn) {
        let Some(mut overdue) = self.consumers.overdue.take() else { return };
        let is_needed = overdue.until.len() >= self.consumers.all.len() || self.settings.single_active;
        if is_needed || overdue.earliest <= turn.now {
            for (key, _) in overdue.until.extract_if(.., |_, until| is_needed || *until <= turn.now) {
                self.consumers.unstall(key);
            }
            overdue.earliest = overdue.until.values().copied().min().unwrap_or(Deadline::NEVER);
        }
        if !overdue.until.is_empty() {
            self.due_by(overdue.earliest);
            self.consumers.overdue = Some(overdue);
        }
    }
}
