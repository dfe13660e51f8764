//! One turn at a queue: what the queue is told about the world, and the effects that it asks for.

use std::sync::Arc;

use super::key_cache::KeyCache;
use super::retry::Retry;
use super::{Dropped, Mail, Mailbox};
use crate::budget;
use crate::store::{Damage, LaneId, Ops, Seq, Ticket};
use crate::time::{Deadline, Millis, Timestamp};

/// What examining or dropping one message costs, in the steps of [`crate::budget`].
const MESSAGE_STEPS: u64 = 32;
/// What one turn may spend on messages that it does not deliver, so that no lock is held long.
const STEPS: u64 = 2048 * MESSAGE_STEPS;
/// How many dead letters the limits of all its queues may make in one change. The rest wait for a later one.
const DEATHS: usize = 2048;

/// How long writing that nobody waits for pauses while the store is behind.
pub(super) const CONGESTION_PAUSE: Millis = Millis::new(5);

/// A page to read.
#[derive(Clone, Copy, Debug)]
pub struct PageRequest {
    pub lane: LaneId,
    pub from: Seq,
    pub max_bytes: usize,
}

/// Mail on its way to one connection.
pub struct Post {
    pub mailbox: Arc<Mailbox>,
    pub mail: Mail,
}

#[derive(Default)]
pub struct Turn {
    pub now: Timestamp,
    /// The last ticket that has passed, and the one that this turn's operations get.
    pub committed: Ticket,
    pub ticket: Ticket,
    /// The store is behind, so work that nobody waits for should not add to it.
    pub congested: bool,
    /// How many bytes of transient messages one queue may keep in memory; 0 when memory is short.
    pub allowance: usize,
    /// When memory is short, how many bytes one queue may keep ahead of its readers.
    pub share: usize,
    steps: u64,
    /// How many consumers have been asked and had nothing to take.
    pub(super) passes: usize,
    /// These three are for a whole change.
    deaths: usize,
    charged: u64,
    pub(super) keys: KeyCache,
    /// The queue has new dead letters.
    pub has_dying: bool,
    /// The page that a shelved dead letter waited for has come.
    pub has_dead_letters_at_hand: bool,

    pub journal: Ops,
    pub scratch: Ops,
    pub loads: Vec<PageRequest>,
    pub posts: Vec<Post>,
    pub dropped: Vec<(Dropped, u64)>,
    /// What takes long to free, which is done once no lock is held.
    pub garbage: Vec<Box<dyn Send>>,
    pub retries: Vec<(Deadline, Retry)>,
    pub damage: Vec<(LaneId, Damage)>,
}

impl Turn {
    /// Makes the turn ready for the next queue. The effects must have been taken. Once the queues of one change
    /// have read too many headers, each further one leaves such work to a turn of its own.
    pub fn begin(&mut self) {
        self.steps = if self.charged > budget::CHANGE { STEPS + 1 } else { 0 };
        self.passes = 0;
    }

    pub fn end_change(&mut self) {
        self.deaths = 0;
        self.charged = 0;
        self.keys.clear();
    }

    pub(super) fn note_death(&mut self) {
        self.deaths += 1;
        self.has_dying = true;
    }

    pub(super) fn has_room_for_deaths(&self) -> bool {
        self.deaths < DEATHS
    }

    pub fn count(&mut self, dropped: Dropped, count: u64) {
        match self.dropped.last_mut() {
            Some((last, total)) if *last == dropped => *total += count,
            _ => self.dropped.push((dropped, count)),
        }
    }

    /// Frees something that holds `count` allocations: now if that is quick, or else after the change.
    pub fn discard(&mut self, count: usize, garbage: impl Send + 'static) {
        if count > 4096 {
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

    /// The mail for `mailbox`. `hint` remembers where it was found.
    #[inline(always)]
    pub(super) fn mail_for(&mut self, mailbox: &Arc<Mailbox>, hint: &mut usize) -> &mut Mail {
        if !self.posts.get(*hint).is_some_and(|post| Arc::ptr_eq(&post.mailbox, mailbox)) {
            *hint = self.find_or_add_post(mailbox);
        }
        &mut self.posts[*hint].mail
    }

    fn find_or_add_post(&mut self, mailbox: &Arc<Mailbox>) -> usize {
        // Looking back only a little keeps this constant; a second post to one mailbox does no harm.
        let recent = self.posts.len().saturating_sub(8);
        if let Some(found) = self.posts[recent..].iter().position(|post| Arc::ptr_eq(&post.mailbox, mailbox)) {
            return recent + found;
        }
        self.posts.push(Post { mailbox: mailbox.clone(), mail: Mail::default() });
        self.posts.len() - 1
    }
}
