//! The counts of messages that left without being settled by a receiver, since the broker started.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::arguments::QueueType;
use crate::queue::dead_letter::Reason;
use crate::queue::{DropCause, Dropped, Settings};

/// What a queue does with its dead letters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Disabled,
    AtMostOnce,
    AtLeastOnce,
}

impl Strategy {
    /// Each with its name in RabbitMQ's metrics.
    pub const ALL: [(Self, &'static str); 3] =
        [(Self::Disabled, "disabled"), (Self::AtMostOnce, "at_most_once"), (Self::AtLeastOnce, "at_least_once")];

    fn of(settings: &Settings) -> Self {
        match &settings.dead_letter {
            None => Self::Disabled,
            Some(target) if target.at_least_once => Self::AtLeastOnce,
            Some(_) => Self::AtMostOnce,
        }
    }
}

#[derive(Debug, Default)]
pub struct Drops {
    /// By reason, by whether the queue is a quorum queue, and by strategy.
    died: [[[AtomicU64; Strategy::ALL.len()]; 2]; Reason::ALL.len()],
    by_cause: [AtomicU64; DropCause::ALL.len()],
    /// The dead letters of `at-least-once` queues that other queues have taken.
    pub confirmed_dead_letters: AtomicU64,
}

impl Drops {
    fn deaths(&self, reason: Reason, kind: QueueType, strategy: Strategy) -> &AtomicU64 {
        &self.died[reason as usize][usize::from(kind == QueueType::Quorum)][strategy as usize]
    }

    pub fn count(&self, cause: DropCause, count: u64) {
        if count > 0 {
            self.by_cause[cause as usize].fetch_add(count, Relaxed);
        }
    }

    /// Counts what a queue with `settings` has dropped.
    pub fn count_from(&self, settings: &Settings, dropped: Dropped, count: u64) {
        match dropped {
            Dropped::Died(reason) => {
                self.deaths(reason, settings.kind, Strategy::of(settings)).fetch_add(count, Relaxed);
            }
            Dropped::Because(cause) => self.count(cause, count),
        }
    }

    pub fn died(&self, reason: Reason, kind: QueueType, strategy: Strategy) -> u64 {
        self.deaths(reason, kind, strategy).load(Relaxed)
    }

    pub fn because(&self, cause: DropCause) -> u64 {
        self.by_cause[cause as usize].load(Relaxed)
    }
}
