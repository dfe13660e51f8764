//! One turn at a queue: what the queue is told about the world, and the effects that it asks for.

use std::sync::Arc;

use super::dedup::KeyCache;
use super::reject_reason::ReasonRecord;
use super::retry::Retry;
use super::{CountedDeliveries, Delivery, Dropped, Mail, Mailbox, StoredWatermark};
use crate::budget;
use crate::ids::{Seq, Ticket};
use crate::store::{Damage, LaneId, Ops};
use crate::time::{ClockKind, Deadline, Millis, Timestamp};

/// What examining or dropping one message costs, in the steps of [`crate::budget`].
const MESSAGE_STEPS: u64 = 32;
/// What one turn may spend on messages that it does not deliver, so that no lock is held long.
const STEPS: u64 = 2048 * MESSAGE_STEPS;
/// How many dead letters expiry and length limits may make in one change, over all its queues. The rest wait for a
/// later change.
const MAX_DEATHS: usize = 2048;

/// While the store is behind, work that nobody waits for is put off by this long.
pub(super) const CONGESTION_PAUSE: Millis = Millis::new(5);
/// Freeing more allocations than this takes too long to do under a lock.
const QUICK_TO_FREE: usize = 4096;
/// A list with room for at most this many deliveries is kept for the next turn.
const SPARE_DELIVERIES: usize = 256;

/// A page to read.
#[derive(Clone, Copy, Debug)]
pub struct PageRequest {
    pub lane: LaneId,
    pub from: Seq,
    pub max_bytes: usize,
}

/// Mail on its way to one connection.
pub struct OutgoingMail {
    pub mailbox: Arc<Mailbox>,
    pub mail: Mail,
}

#[derive(Default)]
pub struct Turn {
    // What the queue is told.
    pub now: Timestamp,
    pub clock: ClockKind,
    /// The last ticket that has passed.
    pub committed: Ticket,
    /// The ticket that this turn's journal operations get.
    pub ticket: Ticket,
    /// The store is behind, so work that nobody waits for should not add to it.
    pub congested: bool,
    /// How many bytes of transient messages one queue may keep in memory. It is 0 when memory is short.
    pub allowance: usize,
    /// When memory is short, how many bytes one queue may keep ahead of its readers.
    pub share: usize,

    // The work that this turn has done.
    steps: u64,
    /// How often a consumer has been looked at and had nothing to take.
    pub(super) passes: usize,
    /// A reader waits for the page of a message that has just come into view.
    pub(super) awaits_just_shown: bool,

    // The work that all the turns of one change have done.
    deaths: usize,
    /// The steps spent on reading headers.
    charged: u64,
    pub(super) keys: KeyCache,

    // The effects that the queue asks for.
    /// The queue has dead letters for [`super::Queue::take_new_dead_letters`].
    pub has_new_dead_letters: bool,
    /// The page that a shelved dead letter waited for has been read.
    pub has_loaded_dead_letters: bool,
    /// The queue has stored a transient message for the first time.
    pub stored_first_transient: bool,
    /// This turn's deliveries must not reach their clients before this has passed.
    pub watermark_ticket: Ticket,
    /// One of them shows something that a change of leader could undo.
    pub(super) shows_uncommitted: bool,
    pub watermarks: Vec<(LaneId, StoredWatermark)>,
    pub journal: Ops,
    pub scratch: Ops,
    pub loads: Vec<PageRequest>,
    pub(super) outgoing: Vec<OutgoingMail>,
    spare_deliveries: Vec<Delivery>,
    pub(super) unnotified: Vec<Arc<Mailbox>>,
    pub dropped: Vec<(Dropped, u64)>,
    /// Things that take long to free. They are dropped once no lock is held.
    pub garbage: Vec<Box<dyn Send>>,
    pub retries: Vec<(Deadline, Retry)>,
    /// The deliveries that count against a rate, and have to be stored.
    pub counted: Vec<CountedDeliveries>,
    pub reasons: Vec<ReasonRecord>,
    pub damage: Vec<(LaneId, Damage)>,
}

impl Turn {
    /// Makes the turn ready for the next queue. The effects must have been taken. Once the queues of one change
    /// have read too many headers, each further one leaves such work to a turn of its own.
    pub fn begin(&mut self) {
        self.steps = if self.charged > budget::CHANGE { STEPS + 1 } else { 0 };
        self.passes = 0;
        self.awaits_just_shown = false;
        self.watermark_ticket = Ticket::NONE;
        self.shows_uncommitted = false;
    }

    /// When to try again, since the store is behind.
    pub(super) fn after_pause(&self, pause: Millis) -> Deadline {
        self.now + self.clock.pause(pause)
    }

    pub fn end_change(&mut self) {
        self.deaths = 0;
        self.charged = 0;
        self.keys.clear();
    }

    pub(super) fn note_death(&mut self) {
        self.deaths += 1;
        self.has_new_dead_letters = true;
    }

    pub(super) fn has_room_for_deaths(&self) -> bool {
        self.deaths < MAX_DEATHS
    }

    /// Removes a message from the journal if it is `persistent`, and from scratch if it has `spilled`.
    #[inline(always)]
    pub(super) fn settle(&mut self, lane: LaneId, seq: Seq, persistent: bool, spilled: bool) {
        if persistent {
            self.journal.settle(lane, seq..seq + 1);
        }
        if spilled {
            self.scratch.settle(lane, seq..seq + 1);
        }
    }

    /// Puts the deliveries and notices that have been gathered in their mailboxes. [`Self::notify_receivers`] follows.
    #[inline]
    pub fn post_mail(&mut self) {
        for OutgoingMail { mailbox, mut mail } in self.outgoing.drain(..).filter(|each| !each.mail.is_empty()) {
            mail.watermark_ticket = self.watermark_ticket;
            mail.shows_uncommitted = self.shows_uncommitted;
            mailbox.add(&mut mail);
            if (1..=SPARE_DELIVERIES).contains(&mail.deliveries.capacity()) {
                self.spare_deliveries = mail.deliveries;
            }
            if !mailbox.is_notified() {
                self.unnotified.push(mailbox);
            }
        }
    }

    /// Wakes the connections that have been sent mail, and returns how many. That can take system calls, so it is
    /// done once the queue is unlocked.
    #[inline]
    pub fn notify_receivers(&mut self) -> usize {
        let count = self.unnotified.len();
        for mailbox in self.unnotified.drain(..) {
            mailbox.notify();
        }
        count
    }

    /// Counts messages that have left without being settled by a receiver.
    pub fn count(&mut self, dropped: Dropped, count: u64) {
        match self.dropped.last_mut() {
            Some((last, total)) if *last == dropped => *total += count,
            _ => self.dropped.push((dropped, count)),
        }
    }

    /// Frees something that holds `count` allocations: now if that is quick, or else after the change.
    pub fn discard(&mut self, count: usize, garbage: impl Send + 'static) {
        if count > QUICK_TO_FREE {
            self.garbage.push(Box::new(garbage));
        }
    }

    /// Counts the work of reading headers.
    #[inline]
    pub(super) fn charge(&mut self, steps: u64) {
        self.steps += steps;
        self.charged += steps;
    }

    /// Counts the work on one message, and says whether it may be done now.
    #[inline]
    pub(super) fn step(&mut self) -> bool {
        self.steps += MESSAGE_STEPS;
        !self.is_spent()
    }

    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.steps > STEPS
    }

    /// The mail that this turn has for `mailbox`. The caller keeps `hint`, which saves a search at the next call.
    #[inline(always)]
    pub(super) fn mail_for(&mut self, mailbox: &Arc<Mailbox>, hint: &mut usize) -> &mut Mail {
        let slot = self.mail_slot(mailbox, hint);
        &mut self.outgoing[slot].mail
    }

    /// Where in `outgoing` that mail is.
    #[inline(always)]
    pub(super) fn mail_slot(&mut self, mailbox: &Arc<Mailbox>, hint: &mut usize) -> usize {
        if !self.outgoing.get(*hint).is_some_and(|outgoing| Arc::ptr_eq(&outgoing.mailbox, mailbox)) {
            *hint = self.find_or_add_mail(mailbox);
        }
        *hint
    }

    fn find_or_add_mail(&mut self, mailbox: &Arc<Mailbox>) -> usize {
        // Only the last few are searched, which bounds the time. Posting to one mailbox twice does no harm.
        let recent = self.outgoing.len().saturating_sub(8);
        if let Some(found) = self.outgoing[recent..].iter().position(|other| Arc::ptr_eq(&other.mailbox, mailbox)) {
            return recent + found;
        }
        let mut mail = Mail::default();
        mail.deliveries = std::mem::take(&mut self.spare_deliveries);
        self.outgoing.push(OutgoingMail { mailbox: mailbox.clone(), mail });
        self.outgoing.len() - 1
    }
}
