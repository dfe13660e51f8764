//! Sending dead letters on, in the change that they died in as far as its budget goes.
//!
//! The others go on their queue's *pending* shelf in the same commit, as do those whose message has left memory.
//! With `at-least-once`, one that finds no queue or that a queue refuses goes on the *kept* shelf. Both shelves hold
//! [`Letters`], which point to messages that stay in the queue.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::hosted_queue::State;
use super::plan::PublishOptions;
use super::publish::Effort;
use super::{Change, HostedQueue, Publication};
use crate::budget::{self, Budget};
use crate::message::{Lineage, Message};
use crate::queue::dead_letter::{DeadLetterTarget, Reason, has_history, record_death};
use crate::queue::{Admission, DeadLetter, DropCause, Pointer, Turn};
use crate::services::MAX_COPIES;
use crate::store::OwnerId;
use crate::time::WallTime;

/// How many letters are made before they are routed, and how many one value on a shelf points to.
pub(super) const LETTERS_AT_ONCE: usize = 256;
/// Rewriting a message's headers, apart from copying it.
const LETTER_STEPS: u64 = 60;
/// A crash before the commit has the message die again, and the second dead letter would not be marked as redelivered.
pub(super) const ADMISSION: Admission = Admission { after_commit: true, reserved: false, resent: true };

pub(super) fn entrance_of(target: &DeadLetterTarget) -> PublishOptions<'_> {
    PublishOptions {
        exchange: Some(&target.exchange),
        any_exchange: true,
        internal: true,
        dead_letter: true,
        keeps_refused: target.at_least_once,
        ..PublishOptions::default()
    }
}

/// Dead letters that died alike, as a shelf stores them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Letters {
    /// `None` for those that data format 1 kept, whose headers have their death already.
    pub reason: Option<Reason>,

    pub died_at: WallTime,
    /// The queues that refused them. With none, they are routed from the dead-letter exchange.
    pub refusers: Vec<OwnerId>,
    pub pointers: Vec<Pointer>,
}

/// What became of an attempt to send a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Fate {
    /// It was sent, or dropped and counted.
    Done,
    /// These queues refused it; with none, it found no queue.
    Kept(Vec<OwnerId>),
}

/// Adds a letter to the last of `all` if it died alike, or else to new [`Letters`].
pub(super) fn gather(
    all: &mut Vec<Letters>,
    reason: Option<Reason>,
    died_at: WallTime,
    refusers: Vec<OwnerId>,
    pointer: Pointer,
) {
    match all.last_mut() {
        Some(last) if last.reason == reason && last.refusers == refusers && last.pointers.len() < LETTERS_AT_ONCE => {
            last.pointers.push(pointer);
        }
        _ => all.push(Letters { reason, died_at, refusers, pointers: vec![pointer] }),
    }
}

impl Change<'_> {
    #[inline]
    pub(super) fn route_dead_letters(&mut self) {
        if !self.dying.is_empty() {
            let budget = Budget::new(budget::CHANGE);
            while let Some(queue) = self.dying.pop_front() {
                self.send_dying(&queue, &budget);
            }
        }
    }

    fn send_dying(&mut self, source: &Arc<HostedQueue>, budget: &Budget) {
        // Another change may route these letters with its own. Both hold the gate, so they share a commit.
        self.enter();
        let _in_order = source.routing_dead_letters.lock();
        let (letters, target, is_behind) = {
            let state = &mut *source.state.lock();
            let is_behind = state.shelves.as_ref().is_some_and(|shelves| shelves.pending.count() > 0);
            let letters = state.queue.take_dying();
            state.letters_out += letters.len() as u64;
            (letters, state.queue.settings().dead_letter.clone(), is_behind)
        };
        let store = &self.vhost.services.store;
        if letters.is_empty() {
            return self.recorded(store.latest());
        }
        let (died_at, routes) = (WallTime::now(), self.vhost.routes_version());
        budget.spend(2 * budget::QUEUE_VISIT);
        let fates = match &target {
            Some(target) if !is_behind => self.send_at_hand(source, target, &letters, died_at, budget),
            _ => Vec::new(),
        };
        let services = &self.vhost.services;
        let has_shelved = self.end_sending(source, letters.len(), fates, |state, turn, fates| {
            let (mut pending, mut kept) = (Vec::new(), Vec::new());
            let mut fates = fates.into_iter();
            for letter in letters {
                let (shelf, refusers) = match fates.next() {
                    Some(Fate::Done) => {
                        state.queue.erase_dead_letter(&letter, turn);
                        continue;
                    }
                    Some(Fate::Kept(refusers)) => (&mut kept, refusers),
                    None => (&mut pending, Vec::new()),
                };
                gather(shelf, Some(letter.reason), died_at, refusers, state.queue.shelve_dead_letter(letter, turn));
            }
            state.shelve_pending(source, services, &pending);
            state.shelve_kept(source, services, &kept, routes);
            !(pending.is_empty() && kept.is_empty())
        });
        if has_shelved == Some(true) {
            self.recorded(store.latest());
        }
    }

    /// Has `record` note the `fates` of the first of `out` letters that were taken from `source` to be sent. If
    /// that has been deleted meanwhile, those that were not sent are counted as dropped.
    pub(super) fn end_sending<T>(
        &mut self,
        source: &Arc<HostedQueue>,
        out: usize,
        fates: Vec<Fate>,
        record: impl FnOnce(&mut State, &mut Turn, Vec<Fate>) -> T,
    ) -> Option<T> {
        let unsent = out - fates.iter().filter(|fate| **fate == Fate::Done).count();
        let recorded = self.with_state(source, |state, turn| {
            state.letters_out -= out as u64;
            record(state, turn, fates)
        });
        if recorded.is_none() {
            self.vhost.services.drops.count(DropCause::DeadLetterDeleted, unsent as u64);
        }
        recorded
    }

    /// Sends the first of `letters`, up to one that is not in memory or that the budget does not cover.
    fn send_at_hand(
        &mut self,
        source: &HostedQueue,
        target: &DeadLetterTarget,
        letters: &[DeadLetter],
        died_at: WallTime,
        budget: &Budget,
    ) -> Vec<Fate> {
        let mut fates = Vec::with_capacity(letters.len().min(LETTERS_AT_ONCE));
        for chunk in letters.chunks(LETTERS_AT_ONCE) {
            // Half of what is left stays for routing them.
            let making = Budget::new(budget.left() / 2);
            let affordable = chunk.iter().map_while(|letter| {
                let message = letter.message()?;
                let steps = budget::copying(message.bytes().len()) + message.properties().as_bytes().len() as u64 / 8;
                making.spend(LETTER_STEPS + steps).then_some((message, letter.reason))
            });
            let mut batch: Vec<_> = affordable
                .map(|(message, reason)| self.dead_letter(source, target, message, Some(reason), died_at))
                .collect();
            budget.spend(making.spent().min(budget.left() / 2));
            let sent = self.send_dead_letters(target, &mut batch, Effort::Within(budget));
            let is_cut_short = sent.len() < chunk.len();
            fates.extend(sent);
            if is_cut_short {
                break;
            }
        }
        fates
    }

    /// What `message` becomes by dying in `source`.
    pub(super) fn dead_letter(
        &self,
        source: &HostedQueue,
        target: &DeadLetterTarget,
        message: &Message,
        reason: Option<Reason>,
        died_at: WallTime,
    ) -> Publication {
        let Some(reason) = reason else {
            return Publication { admission: ADMISSION, ..Publication::new(message.clone(), false) };
        };
        let lineage = match self.vhost.services.copy_limit.current(message.lineage()) {
            _ if reason.is_by_consumer() => Lineage::new(),
            // Its own copy counts, even if the table has lost the count.
            lineage if has_history(message) && lineage == message.lineage() => {
                Lineage { copies: lineage.copies.saturating_add(1).min(MAX_COPIES), ..lineage }
            }
            lineage => lineage,
        };
        let letter = record_death(message, &source.name, reason, target, died_at, lineage);
        Publication { admission: ADMISSION, is_first_death: !has_history(message), ..Publication::new(letter, false) }
    }

    /// Routes the first of `batch` from the dead-letter exchange, and returns what became of each of those.
    pub(super) fn send_dead_letters(
        &mut self,
        target: &DeadLetterTarget,
        batch: &mut [Publication],
        effort: Effort<'_>,
    ) -> Vec<Fate> {
        let options = entrance_of(target);
        let count = if batch.is_empty() { 0 } else { self.route(batch, options, effort).unwrap_or(0) };
        let drops = &self.vhost.services.drops;
        let mut fates = vec![Fate::Done; count];
        if !target.at_least_once {
            let unrouted = batch[..count].iter().filter(|publication| !publication.routed).count();
            drops.count(DropCause::DeadLetterUnroutable, unrouted as u64);
            return fates;
        }
        for (fate, _) in fates.iter_mut().zip(&*batch).filter(|(_, publication)| !publication.routed) {
            *fate = Fate::Kept(Vec::new());
        }
        for (index, refuser) in self.refusals.drain(..) {
            match fates.get_mut(index as usize) {
                Some(Fate::Kept(refusers)) => refusers.push(refuser),
                Some(fate) => *fate = Fate::Kept(vec![refuser]),
                None => {}
            }
        }
        drops
            .confirmed_dead_letters
            .fetch_add(fates.iter().filter(|fate| **fate == Fate::Done).count() as u64, Relaxed);
        fates
    }
}
