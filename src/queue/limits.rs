//! What leaves a queue undelivered: messages past their time, and past the length limit.
//!
//! As in RabbitMQ, both look only at the head.

use super::dead_letter::Reason;
use super::lane::{Entry, Head};
use super::paging::Purpose;
use super::{Overflow, Queue, QueueType, Turn};
use crate::message::{Message, Millis};
use crate::store::Seq;

/// How long dead-lettering that nobody waits for pauses while the store is behind.
const CONGESTION_PAUSE: Millis = 5;

impl Queue {
    /// The last moment at which a message may be delivered.
    #[inline]
    fn deadline(&self, time: Millis, expiration: Option<Millis>) -> Option<Millis> {
        let expiration = expiration.filter(|_| self.settings.kind != QueueType::Stream);
        let ttl = match (self.settings.message_ttl, expiration) {
            (Some(queue), Some(own)) => queue.min(own),
            (queue, own) => queue.or(own)?,
        };
        Some(time.saturating_add(ttl))
    }

    #[inline]
    pub(super) fn has_expired(&self, entry: &Entry, now: Millis) -> bool {
        // A message with no time to live has had its one chance once it is returned.
        self.deadline(entry.time(), entry.message.expiration())
            .is_some_and(|deadline| deadline < now || (deadline == entry.time() && entry.returns > 0))
    }

    fn exceeds(&self, more: u64, more_bytes: u64) -> bool {
        self.settings.max_length.is_some_and(|limit| self.ready.count + more > limit)
            || self.settings.max_bytes.is_some_and(|limit| self.ready.bytes + more_bytes > limit)
    }

    /// Whether the length limit lets in `count` more messages with `bytes` of bodies.
    pub fn has_room(&mut self, count: u64, bytes: u64, turn: &mut Turn) -> bool {
        // A quorum queue refuses only once it is already over its limit.
        let lenient = self.settings.kind == QueueType::Quorum;
        let (count, bytes) = if lenient { (count - 1, bytes - bytes / count) } else { (count, bytes) };
        if self.settings.overflow == Overflow::DropHead || !self.exceeds(count, bytes) {
            return true;
        }
        self.dispatch(turn);
        self.enforce_limits(turn);
        !self.exceeds(count, bytes)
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
                lane.head = Some(Head { seq, time: entry.time(), expiration: entry.message.expiration() });
            }
            let Some(head) = lane.head.filter(|head| head.seq == seq) else {
                return self.request_page(index, seq, Purpose::Glance, turn);
            };
            match self.deadline(head.time, head.expiration) {
                None => return,
                // With no time to live, a message that was not delivered on arrival goes at once.
                Some(deadline) if deadline >= turn.now && deadline > head.time => return self.due_by(deadline + 1),
                Some(_) if self.drop_message(index, seq, Reason::Expired, turn) => {}
                Some(_) => return,
            }
        }
    }

    fn drop_excess(&mut self, turn: &mut Turn) {
        while self.exceeds(0, 0)
            && let Some((index, seq)) =
                (0..self.lanes.len()).find_map(|index| Some((index, self.droppable_head(index)?)))
            && self.drop_message(index, seq, Reason::MaxLength, turn)
        {}
    }

    /// A stream always keeps its last message.
    fn droppable_head(&self, index: usize) -> Option<Seq> {
        let lane = &self.lanes[index];
        let is_stream = self.settings.kind == QueueType::Stream;
        lane.ready.first().filter(|&seq| lane.is_visible(seq) && !(is_stream && seq + 1 == lane.end))
    }

    /// Returns false if it has to wait, for a page or for a later turn.
    fn drop_message(&mut self, index: usize, seq: Seq, reason: Reason, turn: &mut Turn) -> bool {
        if turn.congested && self.settings.dead_letter.is_some() && self.lanes[index].end - seq > 1000 {
            self.due_by(turn.now + CONGESTION_PAUSE);
            return false;
        }
        if !turn.step() {
            return false;
        }
        let dropped = self.discard(index, seq, reason, turn);
        if !dropped {
            self.request_page(index, seq, Purpose::Head, turn);
        }
        dropped
    }

    /// Dead-letters a ready message. Returns false if it is not in memory.
    pub(super) fn discard(&mut self, index: usize, seq: Seq, reason: Reason, turn: &mut Turn) -> bool {
        let Some(lease) = self.take(index, seq) else { return false };
        self.retire(&lease, turn);
        self.dead_letter(lease.message, reason, turn);
        true
    }

    pub(super) fn dead_letter(&self, message: Message, reason: Reason, turn: &mut Turn) {
        if self.settings.dead_letter.is_some() {
            turn.dead_letters.push((message, reason));
        }
    }
}
