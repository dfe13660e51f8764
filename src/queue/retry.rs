//! Retry with backoff: a requeued message waits out of the way, and then returns to its place.
//!
//! The message stays in its lane. What goes on the queue's shelf is a [`Retry`] that points to it.

use serde::{Deserialize, Serialize};

use super::groups::Groups;
use super::{DropCause, Dropped, Lease, Place, Queue, Turn};
use crate::ids::Seq;
use crate::time::Millis;

/// Why a message was requeued.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequeueCause {
    /// `basic.reject`, or a lost channel.
    Failed,
    /// `basic.nack` or `basic.recover`.
    Returned,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Backoff {
    /// The nth return waits n times `step`, at most `max`.
    Linear { step: Millis, max: Millis },
    /// The nth return waits for the nth of these times. The last one repeats.
    Listed(Vec<Millis>),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RetryPolicy {
    /// The one cause for which a message is delayed, or `None` if it is for both.
    pub only: Option<RequeueCause>,
    pub backoff: Backoff,
}

impl RetryPolicy {
    fn wait(&self, returns: u32) -> Millis {
        match &self.backoff {
            Backoff::Linear { step, max } => (*step * returns.into()).min(*max),
            Backoff::Listed(steps) => steps.get(returns as usize - 1).or(steps.last()).copied().unwrap_or(Millis::ZERO),
        }
    }
}

/// A delayed message, as its queue's shelf stores it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Retry {
    priority: u8,
    seq: Seq,
    group: u64,
    size: u32,
    persistent: bool,
}

impl Retry {
    fn place(&self) -> Place {
        Place { priority: self.priority, seq: self.seq }
    }
}

impl Queue {
    /// Delays a requeued message, if the queue's settings say so.
    pub(super) fn delay(&mut self, lease: &Lease, cause: RequeueCause, turn: &mut Turn) -> bool {
        let policy = self.settings.retry.as_ref().filter(|policy| policy.only.is_none_or(|only| only == cause));
        let wait = policy.map_or(Millis::ZERO, |policy| policy.wait(lease.returns));
        if wait == Millis::ZERO {
            return false;
        }
        let Lease { priority, seq, size, persistent, .. } = *lease;
        let groups = self.groups.as_ref().filter(|_| lease.grouping == self.grouping);
        let group = groups.map_or(0, |groups| groups.to_stored(lease.group));
        let index = self.lane_for(priority);
        self.lanes[index].delayed.insert(seq..seq + 1);
        self.delayed.add(size);
        turn.retries.push((turn.now + wait + turn.clock.rounding(), Retry { priority, seq, group, size, persistent }));
        true
    }

    /// Sets a recovered message aside again. Returns false if the message did not survive.
    pub fn recover_retry(&mut self, retry: Retry) -> bool {
        let Ok(index) = self.lane_index(retry.priority) else { return false };
        let lane = &mut self.lanes[index];
        if !retry.persistent || !lane.ready.remove(retry.seq) {
            return false;
        }
        lane.delayed.insert(retry.seq..retry.seq + 1);
        self.ready.subtract(retry.size);
        self.delayed.add(retry.size);
        self.note_requeues(1, self.last_used);
        if let Some(groups) = &mut self.groups {
            groups.recover_delayed(retry.group, retry.place());
        }
        true
    }

    fn take_delayed(&mut self, retry: Retry) -> bool {
        let found = self.lane_index(retry.priority).is_ok_and(|index| self.lanes[index].delayed.remove(retry.seq));
        if found {
            self.delayed.subtract(retry.size);
        }
        found
    }

    /// Makes a delayed message ready.
    pub fn end_delay(&mut self, retry: Retry) {
        if self.take_delayed(retry) {
            self.make_ready(retry.place(), Groups::from_stored(retry.group), retry.size);
        }
    }

    /// Removes a delayed message for good. Returns whether it was there.
    pub fn purge_delayed(&mut self, retry: Retry, turn: &mut Turn) -> bool {
        let Retry { priority, seq, persistent, .. } = retry;
        let found = self.take_delayed(retry);
        if found {
            self.erase_place(retry.place(), persistent, turn);
            self.release_place(
                &Lease { priority, seq, group: Groups::from_stored(retry.group), ..Lease::default() },
                turn,
            );
            turn.count(Dropped::Because(DropCause::Purged), 1);
        }
        found
    }
}
