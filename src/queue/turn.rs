//! One turn at a queue: what the queue is told about the world, and the effects that it asks for.

use std::sync::Arc;

use super::dead_letter::Reason;
use super::retry::Retry;
use super::{Mail, Mailbox};
use crate::message::{Message, Millis};
use crate::store::{Damage, LaneId, Ops, Seq, Ticket};

/// How many messages one turn may examine or drop without delivering them, so that no lock is held long.
const STEPS: u32 = 2048;

/// A page to read.
#[derive(Clone, Copy, Debug)]
pub struct Load {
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
    pub now: Millis,
    /// The last ticket that has passed, and the one that this turn's operations get.
    pub committed: Ticket,
    pub ticket: Ticket,
    /// The store is behind, so work that nobody waits for should not add to it.
    pub congested: bool,
    /// How many bytes of transient messages one queue may keep in memory; 0 when memory is short.
    pub allowance: usize,
    steps: u32,

    pub journal: Ops,
    pub scratch: Ops,
    pub loads: Vec<Load>,
    pub posts: Vec<Post>,
    pub dead_letters: Vec<(Message, Reason)>,
    pub retries: Vec<(Millis, Retry)>,
    pub damage: Vec<(LaneId, Damage)>,
}

impl Turn {
    /// Makes the turn ready for the next queue. The effects must have been taken.
    pub fn begin(&mut self) {
        self.steps = 0;
    }

    /// Counts one step of work, and says whether it may be done now.
    #[inline]
    pub(super) fn step(&mut self) -> bool {
        self.steps += 1;
        !self.is_spent()
    }

    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.steps > STEPS
    }

    /// The mail for `mailbox`. `hint` remembers where it was found.
    #[inline]
    pub(super) fn mail_for(&mut self, mailbox: &Arc<Mailbox>, hint: &mut usize) -> &mut Mail {
        let is_it = |post: &Post| Arc::ptr_eq(&post.mailbox, mailbox);
        if !self.posts.get(*hint).is_some_and(is_it) {
            // Looking back only a little keeps this constant; a second post to one mailbox does no harm.
            let recent = self.posts.len().saturating_sub(8);
            *hint = self.posts[recent..].iter().position(is_it).map_or(self.posts.len(), |found| recent + found);
            if *hint == self.posts.len() {
                self.posts.push(Post { mailbox: mailbox.clone(), mail: Mail::default() });
            }
        }
        &mut self.posts[*hint].mail
    }
}
