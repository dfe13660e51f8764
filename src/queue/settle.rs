//! What becomes of a leased message. A settlement is recorded at once, whether or not the message is in memory.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::dead_letter::Reason;
use super::lane::{CachedMessage, weight};
use super::retry::RequeueCause;
use super::{ConsumerKey, Lease, Place, Queue, Turn};
use crate::arguments::QueueType;
use crate::message::Message;
use crate::store::LaneId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Settlement {
    Ack,
    /// It has reached the node of a client that does not acknowledge.
    Received,
    /// Dead-letter it.
    Reject,
    Requeue(RequeueCause),
    /// Put it back as it was: no receiver has seen it.
    Restore,
    /// A test has lost its ack. It comes again at once, whatever the queue's delays and delivery limit.
    LostAck,
}

impl Queue {
    /// Settles leases that one consumer, or `basic.get`, was given.
    #[inline]
    pub fn settle(
        &mut self,
        consumer: Option<ConsumerKey>,
        leases: impl IntoIterator<Item = Lease>,
        outcome: Settlement,
        turn: &mut Turn,
    ) {
        self.settle_with_reason(consumer, leases, outcome, &Bytes::new(), turn);
    }

    /// As [`Self::settle`]. Unless `reason` is empty, it is the text that says why the messages have failed.
    #[inline]
    pub fn settle_with_reason(
        &mut self,
        consumer: Option<ConsumerKey>,
        leases: impl IntoIterator<Item = Lease>,
        outcome: Settlement,
        reason: &Bytes,
        turn: &mut Turn,
    ) {
        let has_failed = matches!(outcome, Settlement::Reject | Settlement::Requeue(_));
        let mut count = 0;
        for mut lease in leases {
            count += 1;
            if self.settings.kind == QueueType::Stream {
                continue;
            }
            self.report_lease(&lease);
            let goes_to_back = matches!(outcome, Settlement::Requeue(_)) && self.requeues_at_back();
            if !lease.detached {
                self.paging.leased -= weight(&lease.message);
            }
            if outcome == Settlement::Ack {
                // As in `conclude`, without moving the lease there.
                self.unacked.subtract(lease.size);
                self.retire(&lease, turn);
                continue;
            }
            if has_failed {
                self.replace_reason(&mut lease, outcome, reason, turn);
            }
            if goes_to_back && !lease.detached && !self.paging.awaiting.is_empty() {
                // It must not overtake those that wait for their pages.
                let index = self.lane_for(lease.priority);
                lease = self.detach(index, lease, turn);
                lease.message = Message::default();
            }
            if goes_to_back && lease.detached {
                // Moving to the back needs the message's bytes. Until they have been read, the store has it as
                // requeued in its old place.
                if lease.persistent {
                    turn.journal.set_returns(self.lane_id(lease.priority), lease.seq, lease.returns.saturating_add(1));
                }
                self.paging.awaiting.insert(lease.place(), (lease, outcome));
                continue;
            }
            self.conclude(lease, outcome, turn);
        }
        match outcome {
            Settlement::Ack => {
                self.counters.acked += u64::from(count);
                self.note_progress();
            }
            Settlement::Received => return,
            Settlement::Reject => self.note_progress(),
            Settlement::Requeue(_) => {
                self.refilled |= self.settings.kind == QueueType::Classic;
                self.note_requeues(count.into(), turn.now);
            }
            Settlement::Restore | Settlement::LostAck => {}
        }
        self.consumers.give_credit(consumer, count, turn.now);
    }

    fn has_reached_delivery_limit(&self, lease: &Lease) -> bool {
        self.settings.delivery_limit.is_some_and(|limit| u64::from(lease.returns) >= limit)
    }

    /// A quorum queue with no delivery limit sends a returned message to the back.
    fn requeues_at_back(&self) -> bool {
        let plain = self.groups.is_none() && self.settings.retry.is_none() && self.settings.dedup.is_none();
        plain && self.settings.kind == QueueType::Quorum && self.settings.delivery_limit.is_none()
    }

    #[inline(always)]
    fn lane_id(&self, priority: u8) -> LaneId {
        LaneId { owner: self.id, lane: priority.into() }
    }

    /// Does what `outcome` says with one lease.
    #[inline]
    pub(super) fn conclude(&mut self, lease: Lease, outcome: Settlement, turn: &mut Turn) {
        self.unacked.subtract(lease.size);
        let reason = match outcome {
            Settlement::Ack | Settlement::Received => return self.retire(&lease, turn),
            Settlement::Reject => Reason::Rejected,
            Settlement::Requeue(_) if self.has_reached_delivery_limit(&lease) => Reason::DeliveryLimit,
            Settlement::Requeue(cause) => return self.requeue(lease, Some(cause), turn),
            Settlement::LostAck => return self.requeue(lease, None, turn),
            Settlement::Restore => {
                let place = lease.place();
                let Lease { group, size, .. } = lease;
                self.put_back(lease);
                return self.make_ready(place, group, size);
            }
        };
        self.die(lease, reason, turn);
    }

    /// Without a `cause`, the message is ready at once in its old place.
    fn requeue(&mut self, mut lease: Lease, cause: Option<RequeueCause>, turn: &mut Turn) {
        lease.returns = lease.returns.saturating_add(1);
        let Lease { group, size, returns, mut persistent, .. } = lease;
        let mut place = lease.place();
        if cause.is_some() && self.requeues_at_back() {
            self.retire(&lease, turn);
            // If the queue was a classic one when the message came, its lane and its durability change too.
            persistent = self.journaled;
            let (index, seq) = self.append(CachedMessage { spilled: false, persistent, ..lease.into_entry() }, turn);
            place = self.lanes[index].place(seq);
        } else {
            let delayed = cause.is_some_and(|cause| self.delay(&lease, cause, turn));
            self.put_back(lease);
            if !delayed {
                self.make_ready(place, group, size);
                if self.settings.kind == QueueType::Quorum && self.consumers.scanning.is_empty() {
                    self.returned.push_back(place);
                }
            }
        }
        if persistent {
            turn.journal.set_returns(self.lane_id(place.priority), place.seq, returns);
        }
    }

    /// Returns a lease's message to its lane's cache. If the lease has let go of it, only its return count is kept.
    pub(super) fn put_back(&mut self, lease: Lease) {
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
        self.lanes[index].ready.insert(place.seq..place.seq + 1);
        self.ready.add(size);
        self.return_to_group(index, place, group);
        self.reoffer(place);
    }

    /// Removes a message for good.
    #[inline(always)]
    pub(super) fn retire(&mut self, lease: &Lease, turn: &mut Turn) {
        self.erase(lease, turn);
        self.release_place(lease, turn);
    }

    /// Removes a message from the store.
    #[inline(always)]
    pub(super) fn erase(&mut self, lease: &Lease, turn: &mut Turn) {
        self.forget_reason(lease.place(), turn);
        turn.settle(self.lane_id(lease.priority), lease.seq, lease.persistent, lease.spilled);
    }

    /// Removes a message that is neither ready nor leased from memory and from the store.
    pub(super) fn erase_place(&mut self, Place { priority, seq }: Place, persistent: bool, turn: &mut Turn) {
        let index = self.lane_for(priority);
        self.lanes[index].uncache(seq);
        self.lanes[index].returns.remove(&seq);
        self.erase(&Lease { priority, seq, persistent, spilled: self.paging.has_spilled, ..Lease::default() }, turn);
    }

    /// Lets go of the group and the deduplication key that a message held.
    #[inline(always)]
    pub(super) fn release_place(&mut self, lease: &Lease, turn: &mut Turn) {
        if self.groups.is_some() {
            self.release_group(lease);
        }
        if let Some(keys) = &mut self.dedup {
            keys.forget_message(lease.place(), &mut turn.journal);
        }
    }
}
