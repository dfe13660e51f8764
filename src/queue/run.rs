//! Delivering a run of ordinary messages from the head of a queue, with the checks made once for all of them.
//!
//! It does what [`Queue::dispatch`] would do with each, and stops at the first message or consumer that needs more.

use super::lane::{Lane, time_of_arrival, weight};
use super::{Acking, Lease, Place, Queue, Turn};
use crate::arguments::QueueType;
use crate::ids::Seq;
use crate::message::Property;

impl Queue {
    /// Whether it serves the lane `index` in order, and has no rule that looks at single messages.
    #[inline]
    pub(super) fn serves_in_runs(&self, index: usize) -> bool {
        self.groups.is_none()
            && self.recent.is_none()
            && self.returned.is_empty()
            && self.with_reason.is_empty()
            && self.dedup.is_none()
            && self.barriers().is_empty()
            && !self.has_had_ttl()
            && self.settings.kind != QueueType::Stream
            && self.lanes.iter().enumerate().all(|(other, lane)| other == index || lane.ready.is_empty())
    }

    /// Delivers up to `limit` messages from `first` on, which is the head of the lane `index`. Returns how many.
    pub(super) fn deliver_run(
        &mut self,
        rotation: usize,
        index: usize,
        first: Seq,
        limit: usize,
        turn: &mut Turn,
    ) -> usize {
        let Self { lanes, consumers, paging, counters, waits, .. } = self;
        let lane = &mut lanes[index];
        let end = lane.end_of_run().min(first + limit as u64);
        let waits = waits.get_or_insert_default();
        let lease_room = turn.allowance.max(turn.share);
        let mut next = first;
        let mut bytes = 0;

        while next < end
            && let keys = &mut consumers.rotations[rotation].keys
            && let Some(consumer) = keys.front().and_then(|key| consumers.all.get_mut(*key))
            && consumer.is_sure_to_take()
        {
            // Several consumers take one message each in turn.
            let share = if keys.len() == 1 { consumer.credit().min(end - next) } else { 1 };
            let subscription = &mut consumer.subscription;
            let (to, ack_mode) = (subscription.address, subscription.ack_mode);
            let slot = turn.mail_slot(&subscription.mailbox, &mut consumer.mail_hint);
            let mail_room = subscription.mailbox.room();
            turn.outgoing[slot].mail.expect(share as usize, mail_room);
            let (start, bytes_before) = (next, bytes);

            while next < start + share
                && turn.outgoing[slot].mail.bytes() < mail_room
                && let Some((_, entry)) = lane.cache.pop_first_if(|seq, entry| {
                    seq == next
                        && entry.returns == 0
                        && !entry.message.properties().has_any(&[Property::Expiration])
                        && (ack_mode == Acking::OnSend || paging.leased + weight(&entry.message) <= lease_room)
                })
            {
                let weight = weight(&entry.message);
                lane.resident -= weight;
                bytes += u64::from(entry.size);
                waits.add(turn.now.since(time_of_arrival(entry.arrival)));
                if entry.persistent {
                    lane.watermark.note_delivery(next, turn);
                }
                if ack_mode != Acking::OnSend {
                    paging.leased += weight;
                } else if entry.persistent || entry.spilled {
                    turn.settle(lane.id, next, entry.persistent, entry.spilled);
                }
                let redelivered = next < lane.redelivered_below;
                counters.redelivered += u64::from(redelivered);
                let lease = Lease::new(Place { priority: lane.priority(), seq: next }, entry);
                turn.outgoing[slot].mail.deliver(to, Lease { redelivered, grouping: self.grouping, ..lease });
                next += 1;
            }

            let count = next - start;
            if count == 0 {
                break;
            }
            if ack_mode != Acking::OnSend {
                self.unacked.count += count;
                self.unacked.bytes += bytes - bytes_before;
            }
            *if ack_mode.is_no_ack() { &mut counters.delivered_no_ack } else { &mut counters.delivered } += count;
            consumer.note_deliveries(count as u32, turn.now);
            let has_credit = consumer.has_credit();
            consumers.end_visit(rotation, has_credit);
        }

        let count = next - first;
        lane.ready.remove_first(count);
        self.ready.count = self.ready.count.saturating_sub(count);
        self.ready.bytes = self.ready.bytes.saturating_sub(bytes);
        if count > 0 {
            let streak = self.high_streak.saturating_add(count.min(255) as u8);
            self.high_streak = if lane.priority() > 0 { streak } else { 0 };
        }
        count as usize
    }
}

impl Lane {
    /// The place after the visible ready messages that follow its head without a gap.
    #[inline]
    fn end_of_run(&self) -> Seq {
        self.ready.first_range().end.min(self.first_hidden().unwrap_or(Seq::MAX))
    }
}
