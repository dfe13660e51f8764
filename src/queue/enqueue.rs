//! Taking a message in: deduplication, refusal, its lane, and the journal.

use super::failover::TransientMessages;
use super::lane::{CachedMessage, first_arrival_at};
use super::{DropCause, Dropped, Queue, RefusalCost, Turn};
use crate::arguments::{Overflow, QueueType};
use crate::ids::Seq;
use crate::message::Message;
use crate::time::Timestamp;

/// How a message is to be taken in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Admission {
    /// Hide it until it is committed, so that a crash cannot undo what a consumer has seen.
    pub after_commit: bool,
    /// An exchange or a quorum queue has it on disk, and would release it again after a crash. So it is hidden even if
    /// it is transient.
    pub released: bool,
    /// [`Queue::accepts`] has been asked already, or an exchange has held the message since its confirm. So it is not
    /// refused in a way that would lose it.
    pub reserved: bool,
    /// It is not a publish but a dead letter, a moved message or a check, so it is no duplicate whatever its key.
    pub resent: bool,
    /// Another broker's queue has accepted it already, so no length limit refuses it.
    pub migrated: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use = "a message that is refused is lost unless its sender hears of it"]
pub enum Admitted {
    /// Its confirm need not wait.
    Kept,
    /// Its confirm waits for the turn's commit.
    Journaled,
    /// It was dropped. Its confirm waits for everything recorded so far, which covers the original.
    Duplicate,
    Refused,
}

/// Gives each new message its *arrival*: a time that also orders the messages of different lanes.
#[derive(Debug, Default)]
pub struct Arrivals {
    last: u64,
    last_priority: u8,
    /// The first place of the latest batch, which is where a stream's `last` begins.
    pub last_batch: Option<Seq>,
}

impl Arrivals {
    /// Returns an arrival that all messages so far came before, and no later one does.
    pub fn begin_after(&mut self, now: Timestamp) -> u64 {
        self.last = self.last.max(first_arrival_at(now)) + 1;
        self.last
    }

    /// Makes sure that no later message gets an arrival before `arrival`.
    pub fn begin_at(&mut self, arrival: u64) {
        self.last = self.last.max(arrival);
    }

    /// The arrival of a new message. Within one lane the sequence numbers give the order, so arrivals need to differ
    /// only when the lane changes.
    #[inline(always)]
    fn assign(&mut self, now: Timestamp, priority: u8, seq: Seq) -> u64 {
        let earliest = first_arrival_at(now);
        if earliest > self.last {
            self.last_batch = Some(seq);
        }
        self.last = earliest.max(self.last + u64::from(priority != self.last_priority));
        self.last_priority = priority;
        self.last
    }
}

impl Queue {
    /// Whether the queue has any rule that refuses messages. If not, nobody has to ask [`Self::accepts`].
    #[inline]
    pub fn may_refuse(&self) -> bool {
        self.settings.overflow != Overflow::DropHead
    }

    /// Whether the queue would take all of `messages` now. Every rule that refuses a message belongs below, because
    /// senders that must not lose one, such as transactions, moves and at-least-once dead letters, ask this first.
    #[inline]
    pub fn accepts(&mut self, messages: &[&Message], turn: &mut Turn) -> bool {
        self.accepts_at(RefusalCost::Retry, messages, turn)
    }

    #[inline]
    fn accepts_at(&mut self, refusal: RefusalCost, messages: &[&Message], turn: &mut Turn) -> bool {
        let bytes = || messages.iter().map(|message| message.body().len() as u64).sum();
        !self.may_refuse() || self.has_room(messages.len() as u64, bytes(), refusal, turn)
    }

    /// Whether it takes every message that is admitted in the ordinary way, and shows it at once.
    #[inline]
    pub fn takes_all(&self) -> bool {
        self.settings.dedup.is_none() && !self.may_refuse() && self.settings.kind != QueueType::Stream
    }

    /// What [`Self::enqueue`] comes to in a queue that [takes all](Self::takes_all). Returns whether it is journaled.
    #[inline(always)]
    pub fn enqueue_ordinary(&mut self, message: Message, size: u32, turn: &mut Turn) -> bool {
        let persistent = self.is_persistent(&message);
        turn.stored_first_transient |= self.is_first_stored_transient(&message);
        self.append(CachedMessage { message, arrival: 0, size, returns: 0, persistent, spilled: false }, turn);
        self.counters.published += 1;
        persistent
    }

    pub fn enqueue(&mut self, message: Message, admission: Admission, turn: &mut Turn) -> Admitted {
        let size = message.body().len() as u32;
        let key_and_is_seen = if self.settings.dedup.is_some() { self.dedup_key(&message, turn) } else { None };
        let key = match key_and_is_seen {
            Some((_, true)) if !admission.resent => {
                self.counters.duplicates += 1;
                turn.count(Dropped::Because(DropCause::Duplicate), 1);
                return Admitted::Duplicate;
            }
            Some((key, false)) => Some(key),
            _ => None,
        };
        let refusal_is_death = self.settings.overflow == Overflow::RejectPublishDlx;
        let is_exempt =
            admission.migrated || (admission.reserved && !(refusal_is_death && self.settings.dead_letter.is_some()));
        let refusal = if admission.resent || admission.released { RefusalCost::Loss } else { RefusalCost::Retry };
        if !is_exempt && !self.accepts_at(refusal, &[&message], turn) {
            if refusal_is_death {
                self.counters.published += 1;
                self.die_on_arrival(message, turn);
            }
            return Admitted::Refused;
        }
        let persistent = self.is_persistent(&message);
        turn.stored_first_transient |= self.is_first_stored_transient(&message);
        let is_stream = self.settings.kind == QueueType::Stream;
        let may_reappear_after_crash = persistent || (admission.released && self.journaled);
        let hidden = may_reappear_after_crash && (is_stream || admission.after_commit || key.is_some());
        let (index, seq) =
            self.append(CachedMessage { message, arrival: 0, size, returns: 0, persistent, spilled: false }, turn);
        if hidden {
            self.lanes[index].fence(seq, turn.ticket);
        }
        if let Some(key) = key {
            self.remember_key(key, self.lanes[index].place(seq), turn);
        }
        self.counters.published += 1;
        if persistent { Admitted::Journaled } else { Admitted::Kept }
    }

    /// Adds a message to a stream at an offset and a time that another broker gave it, unless the stream is past that.
    pub fn append_at(&mut self, message: Message, offset: Seq, time: Timestamp, turn: &mut Turn) {
        let index = self.lane_for(0);
        if offset < self.lanes[index].end {
            return;
        }
        self.lanes[index].end = offset;
        let arrival = first_arrival_at(time).max(1);
        if arrival > self.arrivals.last {
            self.arrivals.last_batch = Some(offset);
        }
        self.arrivals.begin_at(arrival);
        let (size, persistent) = (message.body().len() as u32, self.journaled);
        self.append(CachedMessage { message, arrival, size, returns: 0, persistent, spilled: false }, turn);
        if persistent {
            self.lanes[index].fence(offset, turn.ticket);
        }
        self.counters.published += 1;
    }

    /// Counts a message that [`Self::enqueue`] has refused, unless that has counted it as a dead letter.
    pub fn count_refusal(&self, cause: DropCause, turn: &mut Turn) {
        if self.settings.overflow != Overflow::RejectPublishDlx {
            turn.count(Dropped::Because(cause), 1);
        }
    }

    /// Adds an entry at the end of its lane. One whose arrival is 0 arrives now. Returns the lane's index and the place.
    #[inline(always)]
    pub(super) fn append(&mut self, entry: CachedMessage, turn: &mut Turn) -> (usize, Seq) {
        let CachedMessage { message, mut arrival, size, returns, persistent, spilled } = entry;
        let priority = self.settings.lane_of(&message);
        let index = self.lane_for(priority);
        let lane = &mut self.lanes[index];
        let seq = lane.end;
        if arrival == 0 {
            arrival = self.arrivals.assign(turn.now, priority, seq);
        }
        if persistent {
            turn.journal.enqueue(lane.id, seq, arrival, size, message.bytes());
            lane.watermark.note_journaled(seq, turn.ticket);
        }
        self.ready.add(size);
        lane.end += 1;
        lane.ready.insert(seq..seq + 1);
        lane.keep(seq, CachedMessage { message, arrival, size, returns, persistent, spilled });
        (index, seq)
    }

    /// Whether this queue stores `message`.
    #[inline]
    pub(super) fn is_persistent(&self, message: &Message) -> bool {
        let stores_all =
            self.settings.kind != QueueType::Classic || self.transient_messages != TransientMessages::InMemory;
        self.journaled && (stores_all || message.properties().is_persistent())
    }
}
