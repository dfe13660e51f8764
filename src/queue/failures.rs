//! The signs that a queue's consumers are failing, for operators: requeues with no progress between them, and timeouts.

use super::{Consumer, Queue};
use crate::time::Timestamp;

#[derive(Clone, Copy, Debug, Default)]
pub struct Failures {
    /// How many messages have been requeued since one was last acknowledged or rejected.
    pub requeues: u64,
    pub first_requeue: Timestamp,
    pub latest_requeue: Timestamp,
    pub latest_timeout: Option<Timestamp>,
}

impl Consumer {
    /// When a delivery of its own last passed the ack timeout.
    pub fn latest_timeout(&self) -> Option<Timestamp> {
        Some(self.latest_timeout).filter(|time| *time > Timestamp::EARLIEST)
    }
}

impl Queue {
    pub fn failures(&self) -> Failures {
        self.failures.as_deref().copied().unwrap_or_default()
    }

    pub(super) fn note_requeues(&mut self, count: u64, now: Timestamp) {
        let failures = self.failures.get_or_insert_default();
        if failures.requeues == 0 {
            failures.first_requeue = now;
        }
        failures.requeues += count;
        failures.latest_requeue = now;
    }

    #[inline]
    pub(super) fn note_progress(&mut self) {
        if let Some(failures) = &mut self.failures {
            failures.requeues = 0;
        }
    }
}
