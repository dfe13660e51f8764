//! Handing ready messages to consumers and to `basic.get`.

use std::task::Waker;

use super::dead_letter::Reason;
use super::lane::{time_of_arrival, weight};
use super::lease::Annotation;
use super::paging::PagePurpose;
use super::{Acking, ConsumerKey, Lease, Place, Queue, Turn};
use crate::arguments::QueueType;
use crate::ids::Seq;
use crate::time::Deadline;

/// A quorum queue serves this many high-priority messages for each older one of normal priority.
const HIGH_PRIORITY_WEIGHT: u8 = 2;
/// How many messages are delivered before the queue's lock is let go.
const MAX_DELIVERIES: usize = 16_384;

/// The outcome of asking a queue for one message.
pub enum GetOutcome {
    Message(Lease),
    Empty,
    /// There may be a message, but it is not in memory or not committed yet. The waker is woken when it is worth asking again.
    Wait,
}

/// The result of looking for a message that is in memory and may be delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NextMessage {
    /// A lane's index and a place in it.
    Found(usize, Seq),
    Nothing,
    /// A page is on its way, or the turn is spent.
    Later,
}

impl Queue {
    pub(super) fn dispatch(&mut self, turn: &mut Turn) {
        if !self.consumers.reoffered.is_empty() {
            self.apply_reoffers();
        }
        let mut deliveries = 0;
        for rotation in 0..self.consumers.rotations.len() {
            if self.ready.count == 0 || self.releasing > 0 || !self.dispatch_rotation(rotation, &mut deliveries, turn) {
                return;
            }
        }
    }

    /// Returns whether consumers of a lower priority may find something.
    #[inline]
    fn dispatch_rotation(&mut self, rotation: usize, deliveries: &mut usize, turn: &mut Turn) -> bool {
        // The scanning consumers that found nothing. They return to the rotation at the end.
        let mut passed = Vec::new();
        let deliveries_before = *deliveries;
        let mut is_cut_short = false;
        // After one message that needed more than a run gives, the next is likely to as well.
        let mut may_run = true;
        while self.ready.count > 0
            && !is_cut_short
            && self.allowance() > 0
            && let Some(&key) = self.consumers.rotations[rotation].keys.front()
        {
            let Some(consumer) = self.consumers.all.get_mut(key) else {
                self.consumers.rotations[rotation].keys.pop_front();
                continue;
            };
            let mailbox = &consumer.subscription.mailbox;
            if !mailbox.has_room(turn.mail_for(mailbox, &mut consumer.mail_hint)) {
                self.consumers.stall(rotation, turn);
                continue;
            }
            let is_scanning = consumer.scan.is_some();
            let next = if is_scanning { self.next_scanned(key, turn) } else { self.next_head(turn) };
            match next {
                NextMessage::Found(index, seq) => {
                    let mut count = 0;
                    if may_run && !is_scanning && self.serves_in_runs(index) {
                        count = self.deliver_run(rotation, index, seq, MAX_DELIVERIES - *deliveries, turn);
                    }
                    if count == 0 {
                        may_run &= is_scanning;
                        self.deliver(rotation, key, index, seq, turn);
                    }
                    *deliveries += count.max(1);
                    is_cut_short = *deliveries >= MAX_DELIVERIES || (is_scanning && turn.is_spent());
                }
                _ if self.consumers.scanning.is_empty() => return false,
                NextMessage::Nothing | NextMessage::Later => {
                    turn.passes += self.lanes.len();
                    passed.extend(self.consumers.rotations[rotation].keys.pop_front());
                    is_cut_short = next == NextMessage::Later && turn.is_spent();
                }
            }
        }
        let keys = &mut self.consumers.rotations[rotation].keys;
        // A delivery can let the next message of its group go, perhaps to a consumer that was passed.
        let may_have_freed = *deliveries > deliveries_before && !passed.is_empty() && self.groups.is_some();
        if is_cut_short {
            // Those that were not reached go first next time.
            keys.extend(passed);
        } else {
            for key in passed.into_iter().rev() {
                keys.push_front(key);
            }
        }
        if is_cut_short || may_have_freed {
            self.due_by(Deadline::at(turn.now));
        }
        !is_cut_short && self.allowance() > 0
    }

    /// Delivers the message at `seq` in the lane `index` to `key`, the first consumer of `rotation`.
    ///
    /// No function that is not inlined gets a reference to the lease, so that it can stay in registers. Copying it
    /// through the stack just after its fields were written stalls the processor.
    #[inline(always)]
    fn deliver(&mut self, rotation: usize, key: ConsumerKey, index: usize, seq: Seq, turn: &mut Turn) {
        let subscription = &self.consumers.all[key].subscription;
        let ack_mode = subscription.ack_mode;
        let no_ack = ack_mode.is_no_ack();
        let window = &subscription.window;
        let limited = window.limit() > 0;
        let windowed = limited && !no_ack;
        if limited {
            // A consumer that does not acknowledge takes no place in the window, but waits while it is full.
            let has_room = if no_ack { window.is_open() } else { window.try_acquire() };
            if !has_room {
                return self.consumers.stall(rotation, turn);
            }
        }
        let is_stream = self.settings.kind == QueueType::Stream;
        let lease = if is_stream { self.read(index, seq) } else { self.lease(index, seq, ack_mode, turn) };
        let Some(mut lease) = lease else { return };
        lease.windowed = windowed;
        if no_ack {
            self.counters.delivered_no_ack += 1;
        } else {
            self.counters.delivered += 1;
        }

        let consumer = &mut self.consumers.all[key];
        if let Some(scan) = &mut consumer.scan {
            scan.cursor(lease.priority).pass(seq);
        }
        consumer.note_deliveries(1, turn.now);
        turn.mail_for(&consumer.subscription.mailbox, &mut consumer.mail_hint)
            .deliver(consumer.subscription.address, lease);
        let has_credit = consumer.has_credit();
        self.consumers.end_visit(rotation, has_credit);
    }

    /// Takes the next message for a client that asks for a single one, as `basic.get` does.
    pub fn get(&mut self, ack_mode: Acking, waker: &Waker, turn: &mut Turn) -> GetOutcome {
        self.touch(turn.now);
        self.forget_old_deliveries(turn);
        if self.allowance() == 0 {
            self.counters.got_empty += 1;
            return GetOutcome::Empty;
        }
        let next = if self.releasing > 0 { NextMessage::Later } else { self.next_head(turn) };
        if let NextMessage::Found(index, seq) = next
            && let Some(lease) = self.lease(index, seq, ack_mode, turn)
        {
            if ack_mode.is_no_ack() {
                self.counters.got_no_ack += 1;
            } else {
                self.counters.got += 1;
                self.consumers.held_by_others.add(1, turn.now);
            }
            // The client is told how many messages are left, which must not include expired ones.
            self.enforce_limits(turn);
            return GetOutcome::Message(lease);
        }
        if next == NextMessage::Nothing && (self.ready.count == 0 || self.awaited_ticket().is_none()) {
            self.counters.got_empty += 1;
            return GetOutcome::Empty;
        }
        self.paging.note_reader(self.lanes.iter().find_map(|lane| Some(lane.place(lane.ready.first()?))));
        if turn.is_spent() {
            waker.wake_by_ref()
        } else {
            self.wait(waker)
        }
        GetOutcome::Wait
    }

    /// Takes a ready message out, if it is in memory.
    #[inline(always)]
    pub(super) fn take(&mut self, index: usize, seq: Seq) -> Option<Lease> {
        let lane = &mut self.lanes[index];
        let group = match &self.groups {
            Some(groups) => {
                let group = groups.group_of(&lane.cache.get(seq)?.message);
                lane.eligible.remove(seq);
                group
            }
            None => 0,
        };
        let mut lease = Lease::new(lane.place(seq), lane.uncache(seq)?);
        lease.redelivered = lease.returns > 0 || seq < lane.redelivered_below;
        lane.ready.remove(seq);
        self.ready.subtract(lease.size);
        lease.grouping = self.grouping;
        lease.group = group;
        Some(lease)
    }

    /// Takes a ready message out for a receiver.
    #[inline(always)]
    fn lease(&mut self, index: usize, seq: Seq, ack_mode: Acking, turn: &mut Turn) -> Option<Lease> {
        let mut lease = self.take(index, seq)?;
        self.counters.redelivered += u64::from(lease.redelivered);
        if lease.returns == 0 {
            self.waits.get_or_insert_default().add(turn.now.since(time_of_arrival(lease.arrival)));
        } else if self.settings.counts_deliveries {
            lease.annotation = Annotation::DeliveryCount;
            self.returned.pop_front_if(|place| *place == lease.place());
        }
        self.high_streak = if lease.priority > 0 { self.high_streak.saturating_add(1) } else { 0 };
        if self.recent.is_some() {
            self.count_delivery(lease.group, turn);
        }
        if lease.group != 0 {
            self.start_in_group(lease.group, lease.place(), lease.arrival);
        }
        if lease.persistent {
            self.lanes[index].watermark.note_delivery(seq, turn);
            // The requeue may not be committed either.
            turn.shows_uncommitted |= lease.returns > 0;
        }
        if ack_mode == Acking::OnSend {
            self.retire(&lease, turn);
        } else {
            self.unacked.add(lease.size);
            if self.paging.should_detach(&lease, turn) {
                lease = self.detach(index, lease, turn);
            } else {
                self.paging.leased += weight(&lease.message);
            }
        }
        Some(lease)
    }

    /// The message that a consumer without a filter gets next.
    #[inline]
    pub(super) fn next_head(&mut self, turn: &mut Turn) -> NextMessage {
        loop {
            let head = self.choose_head(turn);
            let NextMessage::Found(index, seq) = head else { return head };
            match self.examine(index, seq, PagePurpose::Head, turn) {
                NextMessage::Nothing => {}
                next => return next,
            }
        }
    }

    /// Checks that a ready message is in memory and alive. `Nothing` means that it had expired, and is gone.
    #[inline(always)]
    pub(super) fn examine(&mut self, index: usize, seq: Seq, purpose: PagePurpose, turn: &mut Turn) -> NextMessage {
        let lane = &self.lanes[index];
        let is_exempt = self.settings.kind == QueueType::Stream || lane.just_shown.contains(&seq);
        match lane.cache.get(seq) {
            None => self.request_page(index, seq, purpose, turn),
            Some(entry) if (is_exempt && entry.returns == 0) || !self.has_expired(entry, turn) => {
                return NextMessage::Found(index, seq);
            }
            Some(_) => {
                if self.may_drop(turn) {
                    self.discard(index, seq, Reason::Expired, turn);
                    return NextMessage::Nothing;
                }
            }
        }
        NextMessage::Later
    }

    #[inline]
    fn choose_head(&mut self, turn: &mut Turn) -> NextMessage {
        while let Some(&Place { priority, seq }) = self.returned.front() {
            match self.lane_index(priority) {
                Ok(index) if self.groups.is_none() && self.lanes[index].ready.contains(seq) => {
                    return NextMessage::Found(index, seq);
                }
                _ => self.returned.pop_front(),
            };
        }
        if !self.barriers().is_empty() {
            match self
                .next_ahead_of_barrier(turn, &mut |queue, index, turn| queue.available_from(index, Seq::FIRST, turn))
            {
                NextMessage::Nothing => {}
                next => return next,
            }
        }
        for index in 0..self.lanes.len() {
            match self.available_from(index, Seq::FIRST, turn) {
                NextMessage::Nothing => {}
                NextMessage::Found(0, high) if self.lanes.len() == 2 && self.settings.kind == QueueType::Quorum => {
                    return self.share_between_priorities(high, turn);
                }
                next => return next,
            }
        }
        NextMessage::Nothing
    }

    /// Lets a quorum queue's normal messages through among newer high-priority ones.
    fn share_between_priorities(&mut self, high: Seq, turn: &mut Turn) -> NextMessage {
        let normal = if self.high_streak < HIGH_PRIORITY_WEIGHT {
            NextMessage::Nothing
        } else {
            self.available_from(1, Seq::FIRST, turn)
        };
        let NextMessage::Found(_, normal) = normal else { return NextMessage::Found(0, high) };
        match (self.peek(0, high), self.peek(1, normal)) {
            (Some(high), Some(older)) if older.arrival < high.arrival => NextMessage::Found(1, normal),
            (Some(_), None) => NextMessage::Found(1, normal),
            _ => NextMessage::Found(0, high),
        }
    }

    /// The first place from `from` on that may be delivered, whether or not it is in memory.
    #[inline(always)]
    pub(super) fn available_from(&mut self, index: usize, from: Seq, turn: &mut Turn) -> NextMessage {
        if self.groups.is_some() {
            return self.eligible_from(index, from, turn);
        }
        let lane = &self.lanes[index];
        lane.ready
            .first_from(from)
            .filter(|&seq| lane.is_visible(seq))
            .map_or(NextMessage::Nothing, |seq| NextMessage::Found(index, seq))
    }
}
