//! The redelivery watermark: a stored place in each lane, from which on no message has been delivered. After a crash,
//! only the messages below it are flagged as redelivered.
//!
//! A delivery must not reach its client before a watermark above it is synced. So the watermark runs ahead of the
//! deliveries, further when they are quick, and comes back to them when they stop.

use std::collections::VecDeque;

use serde::{Deserialize, Serialize};

use super::{Queue, Turn};
use crate::ids::{Seq, Ticket};
use crate::time::{Millis, Timestamp};

/// How many places the watermark is put ahead of the deliveries.
const LEAST_LEAD: u64 = 16;
const MOST_LEAD: u64 = 1 << 18;
/// The lead doubles if it lasts less than this, and halves if it lasts several times longer.
const LEAD_LIFE: Millis = Millis::new(250);
/// After this long without a delivery, the watermark comes back.
const IDLE: Millis = Millis::new(500);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredWatermark {
    /// The messages below this were flagged when the broker started.
    pub flagged_below: Seq,
    pub watermark: Seq,
}

#[derive(Debug, Default)]
pub struct Watermark {
    /// The place after the last message that has been delivered.
    delivered_end: Seq,
    last_delivery: Timestamp,
    /// What was stored last, and when, and the commit that has it.
    stored: Seq,
    stored_at: Timestamp,
    ticket: Ticket,
    synced: Seq,
    lead: u64,
    /// For each commit that has not passed, the first message that it adds to the lane.
    uncommitted: VecDeque<(Seq, Ticket)>,
}

impl Watermark {
    pub fn recovered(at: Seq) -> Self {
        Self { delivered_end: at, stored: at, synced: at, ..Self::default() }
    }

    #[inline(always)]
    pub fn note_journaled(&mut self, seq: Seq, ticket: Ticket) {
        if self.uncommitted.back().is_none_or(|(_, last)| *last < ticket) {
            self.uncommitted.push_back((seq, ticket));
        }
    }

    #[inline]
    pub fn note_commits(&mut self, committed: Ticket) {
        while self.uncommitted.pop_front_if(|(_, ticket)| *ticket <= committed).is_some() {}
        if self.ticket <= committed {
            self.synced = self.stored;
        }
    }

    /// Notes the delivery of a stored message, and tells `turn` what that delivery has to wait for.
    #[inline(always)]
    pub fn note_delivery(&mut self, seq: Seq, turn: &mut Turn) {
        self.delivered_end = self.delivered_end.max(seq + 1);
        self.last_delivery = turn.now;
        turn.shows_uncommitted |= self.uncommitted.front().is_some_and(|(first, _)| seq >= *first);
        if seq >= self.synced {
            // A message that shares a commit with its watermark cannot outlive a crash without it.
            let is_new = self.uncommitted.back().is_some_and(|&(first, ticket)| seq >= first && ticket == turn.ticket);
            if !is_new {
                let covering = if seq < self.stored { self.ticket } else { turn.ticket };
                turn.watermark_ticket = turn.watermark_ticket.max(covering);
            }
        }
    }

    pub fn note_last_consumer_left(&mut self) {
        self.last_delivery = Timestamp::EARLIEST;
    }

    fn needs_raising(&self, now: Timestamp) -> bool {
        self.last_delivery == now && self.delivered_end + self.lead / 2 > self.stored
    }

    fn raise(&mut self, turn: &Turn) {
        let life = turn.now.since(self.stored_at).get();
        if life < LEAD_LIFE.get() {
            self.lead *= 2;
        } else if life > 4 * LEAD_LIFE.get() {
            self.lead /= 2;
        }
        self.lead = self.lead.clamp(LEAST_LEAD, MOST_LEAD);
        self.store(self.stored.max(self.delivered_end + self.lead), turn);
    }

    fn store(&mut self, watermark: Seq, turn: &Turn) {
        self.stored = watermark;
        self.synced = self.synced.min(watermark);
        self.stored_at = turn.now;
        self.ticket = turn.ticket;
    }
}

impl Queue {
    /// Keeps the watermarks ahead of this turn's deliveries, and off the messages that nobody is taking.
    pub(super) fn move_watermarks(&mut self, turn: &mut Turn) {
        for lane in &mut self.lanes {
            let mark = &mut lane.watermark;
            let idle_at = mark.last_delivery + IDLE;
            if mark.needs_raising(turn.now) {
                mark.raise(turn);
            } else if mark.stored <= mark.delivered_end || lane.end <= mark.delivered_end {
                continue;
            } else if idle_at <= turn.now {
                mark.store(mark.delivered_end, turn);
            } else {
                self.due = self.due.min(idle_at);
                continue;
            }
            if mark.stored > mark.delivered_end {
                self.due = self.due.min(idle_at);
            }
            let stored = StoredWatermark { flagged_below: lane.redelivered_below, watermark: mark.stored };
            turn.watermarks.push((lane.id, stored));
        }
    }
}
