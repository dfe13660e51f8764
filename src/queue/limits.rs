//! What leaves a queue undelivered: messages past their time, and past the length limit.
//!
//! As in RabbitMQ, both look only at the head.

use super::dead_letter::Reason;
use super::lane::{Head, Lane, time_of_arrival};
use super::paging::PagePurpose;
use super::turn::CONGESTION_PAUSE;
use super::{Consumer, DropCause, Dropped, Queue, Tally, Turn};
use crate::arguments::{Overflow, QueueType};
use crate::ids::Seq;
use crate::time::{Deadline, Millis, Timestamp};

/// A queue that expires waits this much longer for a message that is about to. With `x-expires` equal to the
/// time to live, the message that was published right after the declaration is then still dead-lettered.
const EXPIRY_GRACE: Millis = Millis::new(250);
/// After this many consumers had nothing to take, a turn stops asking them to make room.
const MAX_PASSES: usize = 100_000;
/// While the store is behind, a queue puts off dead-lettering a message that is larger than this, or that has a backlog
/// of more than `BACKLOG_MESSAGES` or `BACKLOG_BYTES` behind it.
const LARGE_BYTES: u32 = 64 << 10;
const BACKLOG_MESSAGES: u64 = 1000;
const BACKLOG_BYTES: u64 = 4 << 20;

/// What follows if a full queue refuses a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RefusalCost {
    /// Its sender hears of it, or keeps it.
    Retry,
    /// It is lost, as a dead letter is. The queue would then rather go past its limit than guess against it.
    Loss,
}

impl Queue {
    /// Whether the queue would be past a length limit with `more` messages.
    pub fn exceeds(&self, more: u64, more_bytes: u64) -> bool {
        self.exceeds_without(Tally::default(), more, more_bytes)
    }

    /// As [`Self::exceeds`], if some of the ready messages were `gone`.
    fn exceeds_without(&self, gone: Tally, more: u64, more_bytes: u64) -> bool {
        if self.settings.max_length.is_none() && self.settings.max_bytes.is_none() {
            return false;
        }
        // As in RabbitMQ, the dead letters that an at-least-once queue keeps are counted. Those that are sent on in the
        // same change are not.
        let keeps = self.settings.dead_letter.as_ref().is_some_and(|target| target.at_least_once);
        let kept = self.unsent.as_ref().filter(|unsent| keeps && unsent.shelved > 0);
        let kept = kept.map(|unsent| unsent.tally).unwrap_or_default();
        self.settings.max_length.is_some_and(|limit| self.ready.count - gone.count + kept.count + more > limit)
            || self
                .settings
                .max_bytes
                .is_some_and(|limit| self.ready.bytes - gone.bytes + kept.bytes + more_bytes > limit)
    }

    /// Whether a dead letter is unsent, or may have to be made before the queue itself expires.
    pub(super) fn has_dead_letters_due(&self, now: Timestamp) -> bool {
        let end = self.idle_until();
        if end == Deadline::NEVER || self.settings.dead_letter.is_none() {
            return false;
        }
        let is_due = |lane: &Lane| {
            let Some(seq) = lane.ready.first() else { return false };
            lane.head.filter(|head| head.seq == seq).is_none_or(|head| {
                let deadline = self.deadline(head.arrival, head.expiration);
                deadline <= now || deadline <= end + EXPIRY_GRACE
            })
        };
        self.unsent().count > 0 || self.lanes.iter().any(is_due)
    }

    /// Whether the length limit lets in `count` more messages with `bytes` of bodies.
    pub fn has_room(&mut self, count: u64, bytes: u64, refusal: RefusalCost, turn: &mut Turn) -> bool {
        // A quorum queue refuses only once it is already over its limit, so one message of average size is not counted.
        let lenient = self.settings.kind == QueueType::Quorum;
        let (count, bytes) = if lenient { (count - 1, bytes - bytes / count) } else { (count, bytes) };
        if self.settings.overflow == Overflow::DropHead || !self.exceeds(count, bytes) {
            return true;
        }
        if turn.passes < MAX_PASSES {
            turn.passes += self.lanes.len() + self.consumers.rotations.len();
            self.forget_old_deliveries(turn);
            self.dispatch(turn);
            self.enforce_limits(turn);
        }
        !self.exceeds_without(self.bound_for_consumers(refusal, turn), count, bytes)
    }

    /// The ready messages that consumers would have taken already, if they were not hidden until a commit. Their bytes
    /// are estimated from the average.
    fn bound_for_consumers(&self, refusal: RefusalCost, turn: &mut Turn) -> Tally {
        let hidden = self.lanes.iter().map(Lane::hidden_count).sum::<u64>().min(self.ready.count);
        let must_be_sure = refusal == RefusalCost::Retry;
        if hidden == 0 || (must_be_sure && (self.groups.is_some() || hidden < self.ready.count)) {
            return Tally::default();
        }
        let mut count = 0;
        for key in self.consumers.rotations.iter().flat_map(|rotation| &rotation.keys) {
            if count >= hidden || turn.passes >= MAX_PASSES {
                break;
            }
            turn.passes += 1;
            let consumer = self.consumers.all.get(*key).filter(|consumer| !must_be_sure || consumer.is_sure_to_take());
            count += consumer.map_or(0, Consumer::credit);
        }
        let count = count.min(hidden).min(self.allowance());
        Tally { count, bytes: (u128::from(self.ready.bytes) * u128::from(count) / u128::from(self.ready.count)) as u64 }
    }

    pub(super) fn enforce_limits(&mut self, turn: &mut Turn) {
        if self.ready.count == 0 {
            return;
        }
        for index in 0..self.lanes.len() {
            self.expire_head(index, turn);
        }
        if self.settings.overflow == Overflow::DropHead {
            self.drop_excess(turn);
        }
    }

    /// As in RabbitMQ, what no longer fits after a requeue is dropped even if a consumer could take it.
    /// Returns false if that has to wait.
    pub(super) fn shrink_to_fit(&mut self, turn: &mut Turn) -> bool {
        self.enforce_limits(turn);
        self.refilled = self.settings.overflow == Overflow::DropHead && self.exceeds(0, 0);
        !self.refilled
    }

    fn expire_head(&mut self, index: usize, turn: &mut Turn) {
        while let Some(seq) = self.droppable_head(index) {
            let lane = &mut self.lanes[index];
            if let Some(entry) = lane.cache.get(seq) {
                lane.head = Some(Head { seq, arrival: entry.arrival, expiration: entry.message.expiration() });
            }
            let Some(head) = lane.head.filter(|head| head.seq == seq) else {
                return self.request_page(index, seq, PagePurpose::Quick, turn);
            };
            let deadline = self.deadline(head.arrival, head.expiration);
            // A message whose time to live is 0 expires at once if it was not delivered on arrival.
            let expiry = deadline + turn.clock.rounding();
            if expiry > turn.now && deadline > time_of_arrival(head.arrival) {
                return self.due_by(expiry);
            }
            if !self.drop_message(index, seq, Reason::Expired, turn) {
                return;
            }
        }
    }

    fn drop_excess(&mut self, turn: &mut Turn) {
        while self.exceeds(0, 0) {
            let mut heads = (0..self.lanes.len()).filter_map(|index| Some((index, self.droppable_head(index)?)));
            let head = match self.barriers() {
                [] => heads.next(),
                _ => heads.min_by_key(|(index, seq)| self.order_of(self.lanes[*index].place(*seq))),
            };
            let Some((index, seq)) = head else { return };
            if !self.drop_message(index, seq, Reason::MaxLength, turn) {
                return;
            }
        }
    }

    /// The first ready message of a lane, if it may be dropped. A stream always keeps its last message.
    fn droppable_head(&self, index: usize) -> Option<Seq> {
        let lane = &self.lanes[index];
        let is_stream = self.settings.kind == QueueType::Stream;
        let has_been_offered = |seq| lane.is_visible(seq) && !lane.just_shown.contains(&seq);
        lane.ready.first().filter(|&seq| has_been_offered(seq) && !(is_stream && seq + 1 == lane.end))
    }

    /// Returns false if it has to wait, for a page or for a later turn.
    fn drop_message(&mut self, index: usize, seq: Seq, reason: Reason, turn: &mut Turn) -> bool {
        // Any number of queues may have a large message die at one moment, by its time or by a policy.
        let is_large = self.lanes[index].cache.get(seq).is_none_or(|entry| entry.size > LARGE_BYTES);
        let is_backlog = self.lanes[index].end - seq > BACKLOG_MESSAGES || self.ready.bytes > BACKLOG_BYTES;
        if turn.congested && self.settings.dead_letter.is_some() && (is_backlog || is_large) {
            self.due_by(turn.after_pause(CONGESTION_PAUSE));
            return false;
        }
        if !self.may_drop(turn) {
            return false;
        }
        let dropped = self.discard(index, seq, reason, turn);
        if !dropped {
            self.request_page(index, seq, PagePurpose::Head, turn);
        }
        dropped
    }

    /// Whether this turn may drop one more message. If not, the queue gets another turn.
    pub(super) fn may_drop(&mut self, turn: &mut Turn) -> bool {
        let may = turn.step() && (self.settings.dead_letter.is_none() || turn.has_room_for_deaths());
        if !may {
            self.due_by(Deadline::at(turn.now));
        }
        may
    }

    /// Dead-letters a ready message. Returns false if it is not in memory.
    pub(super) fn discard(&mut self, index: usize, seq: Seq, reason: Reason, turn: &mut Turn) -> bool {
        let Some(lease) = self.take(index, seq) else { return false };
        if self.settings.kind == QueueType::Stream {
            turn.count(Dropped::Because(DropCause::Retention), 1);
            self.retire(&lease, turn);
        } else {
            self.die(lease, reason, turn);
        }
        true
    }
}
