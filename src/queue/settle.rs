//! What becomes of a leased message, and purging.

use super::dead_letter::Reason;
use super::lane::{Entry, Place, weight};
use super::retry::Cause;
use super::{ConsumerKey, Lease, Queue, QueueType, Turn};
use crate::collections::SeqMap;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Ack,
    /// Dead-letter it.
    Reject,
    Requeue(Cause),
    /// Put it back as it was: no receiver has seen it.
    Restore,
}

impl Queue {
    /// Settles leases that one consumer, or `basic.get`, was given.
    #[inline]
    pub fn settle(
        &mut self,
        consumer: Option<ConsumerKey>,
        leases: impl IntoIterator<Item = Lease>,
        outcome: Outcome,
        turn: &mut Turn,
    ) {
        let mut count = 0;
        for lease in leases {
            count += 1;
            if self.settings.kind == QueueType::Stream {
                continue;
            }
            if !lease.detached {
                self.paging.leased -= weight(&lease.message);
            } else if self.needs_message(&lease, outcome) {
                self.paging.awaiting.insert(lease.place(), (lease, outcome));
                continue;
            }
            self.conclude(lease, outcome, turn);
        }
        if outcome == Outcome::Ack {
            self.counters.acked += u64::from(count);
        } else if matches!(outcome, Outcome::Requeue(_)) && self.settings.kind == QueueType::Classic {
            self.refilled = true;
        }
        consumer.inspect(|&key| self.consumers.give_credit(key, count));
    }

    fn is_exhausted(&self, lease: &Lease) -> bool {
        self.settings.delivery_limit.is_some_and(|limit| u64::from(lease.returns) >= limit)
    }

    /// A quorum queue with no delivery limit sends a returned message to the back.
    fn requeues_at_back(&self) -> bool {
        let plain = self.groups.is_none() && self.settings.retry.is_none() && self.settings.dedup.is_none();
        plain && self.settings.kind == QueueType::Quorum && self.settings.delivery_limit.is_none()
    }

    fn needs_message(&self, lease: &Lease, outcome: Outcome) -> bool {
        match outcome {
            Outcome::Ack | Outcome::Restore => false,
            Outcome::Reject => self.settings.dead_letter.is_some(),
            Outcome::Requeue(_) if self.is_exhausted(lease) => self.settings.dead_letter.is_some(),
            Outcome::Requeue(_) => self.requeues_at_back(),
        }
    }

    #[inline]
    pub(super) fn conclude(&mut self, lease: Lease, outcome: Outcome, turn: &mut Turn) {
        self.unacked.subtract(lease.size);
        let reason = match outcome {
            Outcome::Ack => return self.retire(&lease, turn),
            Outcome::Reject => Reason::Rejected,
            Outcome::Requeue(_) if self.is_exhausted(&lease) => Reason::DeliveryLimit,
            Outcome::Requeue(cause) => return self.requeue(lease, cause, turn),
            Outcome::Restore => {
                let (place, group, size) = (lease.place(), lease.group, lease.size);
                self.put_back(lease);
                return self.make_ready(place, group, size);
            }
        };
        self.retire(&lease, turn);
        self.dead_letter(lease.message, reason, turn);
    }

    fn requeue(&mut self, mut lease: Lease, cause: Cause, turn: &mut Turn) {
        lease.returns = lease.returns.saturating_add(1);
        let Lease { group, size, returns, persistent, .. } = lease;
        let mut place = lease.place();
        if self.requeues_at_back() {
            self.retire(&lease, turn);
            place.seq = self.append(Entry { spilled: false, ..lease.into_entry() }, turn).1;
        } else {
            let delayed = self.delay(&lease, cause, turn);
            self.put_back(lease);
            if !delayed {
                self.make_ready(place, group, size);
                if self.settings.kind == QueueType::Quorum && self.consumers.scanning.is_empty() {
                    self.returned.push_back(place);
                }
            }
        }
        if persistent {
            let index = self.lane_for(place.priority);
            turn.journal.set_returns(self.lanes[index].id, place.seq, returns);
        }
    }

    /// Returns a lease's message to its lane's memory, or just its count if the store has the message.
    fn put_back(&mut self, lease: Lease) {
        let index = self.lane_for(lease.priority);
        if !lease.detached {
            self.lanes[index].keep(lease.seq, lease.into_entry());
        } else if lease.returns > 0 {
            self.lanes[index].returns.insert(lease.seq, lease.returns);
        }
    }

    /// Makes a message that was leased or delayed ready again, in its old place.
    pub(super) fn make_ready(&mut self, place: Place, group: u64, size: u32) {
        let index = self.lane_for(place.priority);
        let lane = &mut self.lanes[index];
        lane.ready.insert(place.seq..place.seq + 1);
        self.ready.add(size);
        if place.seq < lane.scanned
            && self.groups.as_mut().is_some_and(|groups| group == 0 || groups.rejoin(group, place))
        {
            lane.eligible.insert(place.seq..place.seq + 1);
        }
        self.reoffer(place);
    }

    /// Removes a message for good.
    #[inline(always)]
    pub(super) fn retire(&mut self, lease: &Lease, turn: &mut Turn) {
        let lane = crate::store::LaneId { owner: self.id, lane: lease.priority.into() };
        if lease.persistent {
            turn.journal.settle(lane, lease.seq..lease.seq + 1);
        }
        if lease.spilled {
            turn.scratch.settle(lane, lease.seq..lease.seq + 1);
        }
        if lease.group != 0 {
            self.release_group(lease.group, lease.place());
        }
        if let Some(keys) = &mut self.dedup {
            keys.forget_message(lease.place(), &mut turn.journal);
        }
    }

    /// Removes the ready and the delayed messages, and returns how many there were.
    pub fn purge(&mut self, turn: &mut Turn) -> u64 {
        let lanes = &self.lanes;
        let purged = |place: Place| {
            let lane = lanes.iter().find(|lane| lane.priority() == place.priority);
            lane.is_some_and(|lane| lane.ready.contains(place.seq) || lane.delayed.contains(place.seq))
        };
        if let Some(groups) = &mut self.groups {
            groups.purge(purged);
        }
        if let Some(keys) = &mut self.dedup {
            keys.forget_messages(purged, &mut turn.journal);
        }
        for lane in &mut self.lanes {
            for range in std::mem::take(&mut lane.ready).ranges().chain(std::mem::take(&mut lane.delayed).ranges()) {
                if self.journaled {
                    turn.journal.settle(lane.id, range.clone());
                }
                if self.paging.has_spilled {
                    turn.scratch.settle(lane.id, range);
                }
            }
            (lane.cache, lane.resident, lane.eligible) = (SeqMap::default(), 0, Default::default());
            lane.returns.clear();
        }
        self.returned.clear();
        self.wake_waiters();
        let [ready, delayed] = [&mut self.ready, &mut self.delayed].map(std::mem::take);
        ready.count + delayed.count
    }
}
