//! Sending dead letters on, in the change that they died in as far as its budget goes.
//!
//! The others go on their queue's *pending* shelf in the same commit, as do those whose message has left memory.
//! With `at-least-once`, one that finds no queue or that a queue refuses goes on the *kept* shelf. Both shelves hold
//! values of [`DeadLetterGroup`], which point to messages that stay in the queue.

pub mod shelved;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::publish::BatchLimit;
use super::publish::enqueue::QueueRefusal;
use super::publish::plan::PublishOptions;
use super::queues::hosted::QueueState;
use super::{Change, HostedQueue, Publication};
use crate::budget::{self, Budget};
use crate::ids::OwnerId;
use crate::message::{Lineage, Message};
use crate::queue::dead_letter::{DeadLetterTarget, Reason, has_history, record_death};
use crate::queue::{Admission, DeadLetter, DeadLetterPointer, DropCause, Turn};
use crate::services::MAX_COPIES;
use crate::time::WallTime;

/// How many dead letters are made before they are routed, and how many one value on a shelf points to.
pub const DEAD_LETTERS_AT_ONCE: usize = 256;
/// The steps that rewriting a message's headers takes, apart from copying it.
const REWRITE_STEPS: u64 = 60;

/// A dead letter is hidden until its commit. A crash before that makes the message die again, and a consumer that had
/// seen the first dead letter would get the second with no mark of redelivery.
fn admission_from(source: &HostedQueue) -> Admission {
    let stores_transient = source.may_store_transient_messages();
    Admission { after_commit: true, released: stores_transient, reserved: false, resent: true, migrated: false }
}

pub fn options_for(target: &DeadLetterTarget) -> PublishOptions<'_> {
    PublishOptions {
        exchange: Some(&target.exchange),
        any_exchange: true,
        internal: true,
        dead_letter: true,
        keeps_refused: target.at_least_once,
        ..PublishOptions::default()
    }
}

/// Dead letters that have the same reason and were refused by the same queues. A shelf stores them as one value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeadLetterGroup {
    /// `None` for those that data format 1 kept, whose headers have their death already.
    pub reason: Option<Reason>,

    pub died_at: WallTime,
    /// The queues that refused them. With none, they are routed from the dead-letter exchange.
    pub refusers: Vec<OwnerId>,
    pub pointers: Vec<DeadLetterPointer>,
}

/// What became of an attempt to send a dead letter.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SendOutcome {
    /// It was sent, or dropped and counted.
    Done,
    /// These queues refused it; with none, it found no queue.
    Kept(Vec<OwnerId>),
}

fn count_done(outcomes: &[SendOutcome]) -> usize {
    outcomes.iter().filter(|outcome| **outcome == SendOutcome::Done).count()
}

/// Adds a dead letter to the last group of `all` if it belongs there, and otherwise to a new one.
pub fn add_to_groups(
    all: &mut Vec<DeadLetterGroup>,
    reason: Option<Reason>,
    died_at: WallTime,
    refusers: Vec<OwnerId>,
    pointer: DeadLetterPointer,
) {
    match all.last_mut() {
        Some(last)
            if last.reason == reason && last.refusers == refusers && last.pointers.len() < DEAD_LETTERS_AT_ONCE =>
        {
            last.pointers.push(pointer);
        }
        _ => all.push(DeadLetterGroup { reason, died_at, refusers, pointers: vec![pointer] }),
    }
}

impl Change<'_> {
    #[inline]
    pub(super) fn route_dead_letters(&mut self) {
        if !self.with_dead_letters.is_empty() {
            let budget = Budget::new(budget::CHANGE);
            while let Some(queue) = self.with_dead_letters.pop_front() {
                self.send_new_dead_letters(&queue, &budget);
            }
        }
    }

    /// Sends a queue's new dead letters as far as `budget` goes, and shelves the rest.
    fn send_new_dead_letters(&mut self, source: &Arc<HostedQueue>, budget: &Budget) {
        // Another change may route these dead letters with its own. Both hold the gate, so they share a commit.
        self.enter();
        let _in_order = source.routing_dead_letters.lock();
        let services = &self.vhost.services;

        let mut state = source.state.lock();
        let has_pending = state.shelves.as_ref().is_some_and(|shelves| shelves.pending.count() > 0);
        let target = state.queue.settings().dead_letter.clone();
        let dead_letters = state.queue.take_new_dead_letters();
        state.dead_letters_in_flight += dead_letters.len() as u64;
        drop(state);
        if dead_letters.is_empty() {
            return self.recorded(services.store.latest());
        }

        let died_at = services.clock.wall_time();
        let routes = self.vhost.routes_version();
        budget.spend(2 * budget::QUEUE_VISIT);
        let outcomes = match &target {
            // New dead letters must not overtake those on the pending shelf.
            Some(target) if !has_pending => self.send_from_memory(source, target, &dead_letters, died_at, budget),
            _ => Vec::new(),
        };
        let has_shelved = self.end_sending(source, dead_letters.len(), outcomes, |state, turn, outcomes| {
            let mut pending = Vec::new();
            let mut kept = Vec::new();
            let mut outcomes = outcomes.into_iter();
            for dead_letter in dead_letters {
                let (shelf, refusers) = match outcomes.next() {
                    Some(SendOutcome::Done) => {
                        state.queue.erase_dead_letter(&dead_letter, turn);
                        continue;
                    }
                    Some(SendOutcome::Kept(refusers)) => (&mut kept, refusers),
                    None => (&mut pending, Vec::new()),
                };
                add_to_groups(
                    shelf,
                    Some(dead_letter.reason),
                    died_at,
                    refusers,
                    state.queue.shelve_dead_letter(dead_letter, turn),
                );
            }
            state.shelve_pending(source, services, &pending);
            state.shelve_kept(source, services, &kept, routes);
            !(pending.is_empty() && kept.is_empty())
        });
        if has_shelved == Some(true) {
            self.recorded(services.store.latest());
        }
    }

    /// Ends an attempt for which `in_flight` dead letters were taken from `source`. `outcomes` are for the first of
    /// those, and `record` notes them in the queue. If the queue has been deleted meanwhile, the dead letters that were
    /// not sent are counted as dropped.
    pub(super) fn end_sending<T>(
        &mut self,
        source: &Arc<HostedQueue>,
        in_flight: usize,
        outcomes: Vec<SendOutcome>,
        record: impl FnOnce(&mut QueueState, &mut Turn, Vec<SendOutcome>) -> T,
    ) -> Option<T> {
        let unsent = in_flight - count_done(&outcomes);
        let recorded = self.with_state(source, |state, turn| {
            state.dead_letters_in_flight -= in_flight as u64;
            record(state, turn, outcomes)
        });
        if recorded.is_none() {
            self.vhost.services.drops.count(DropCause::DeadLetterDeleted, unsent as u64);
        }
        recorded
    }

    /// Sends the first of `dead_letters`, up to one that is not in memory or that the budget does not cover.
    fn send_from_memory(
        &mut self,
        source: &HostedQueue,
        target: &DeadLetterTarget,
        dead_letters: &[DeadLetter],
        died_at: WallTime,
        budget: &Budget,
    ) -> Vec<SendOutcome> {
        let mut outcomes = Vec::with_capacity(dead_letters.len().min(DEAD_LETTERS_AT_ONCE));
        for chunk in dead_letters.chunks(DEAD_LETTERS_AT_ONCE) {
            // Making the messages may take half of what is left, so that routing them has the other half.
            let making = Budget::new(budget.left() / 2);
            let mut batch = Vec::new();
            for dead_letter in chunk {
                let Some(message) = dead_letter.message() else { break };
                let steps = budget::copying(message.bytes().len()) + message.properties().as_bytes().len() as u64 / 8;
                if !making.spend(REWRITE_STEPS + steps) {
                    break;
                }
                batch.push(self.make_dead_letter(source, target, message, Some(dead_letter.reason), died_at));
            }
            budget.spend(making.spent().min(budget.left() / 2));
            let sent = self.send_dead_letters(target, &mut batch, BatchLimit::Within(budget));
            let is_cut_short = sent.len() < chunk.len();
            outcomes.extend(sent);
            if is_cut_short {
                break;
            }
        }
        outcomes
    }

    /// What `message` becomes by dying in `source`.
    pub(super) fn make_dead_letter(
        &self,
        source: &HostedQueue,
        target: &DeadLetterTarget,
        message: &Message,
        reason: Option<Reason>,
        died_at: WallTime,
    ) -> Publication {
        let Some(reason) = reason else {
            return Publication { admission: admission_from(source), ..Publication::new(message.clone(), false) };
        };
        let lineage = match self.vhost.services.copy_limit.current(message.lineage()) {
            // A consumer took part, so this is no cycle that feeds itself, and the count starts over.
            _ if reason.is_by_consumer() => Lineage::new(),
            // The table may have forgotten this lineage, so the count that the message carries goes up by itself.
            lineage if has_history(message) && lineage == message.lineage() => {
                Lineage { copies: lineage.copies.saturating_add(1).min(MAX_COPIES), ..lineage }
            }
            lineage => lineage,
        };
        let dead_letter =
            self.release_will(source, record_death(message, &source.name, reason, target, died_at, lineage));
        Publication {
            admission: admission_from(source),
            is_first_death: !has_history(message),
            ..Publication::new(dead_letter, false)
        }
    }

    /// Routes the first of `batch` from the dead-letter exchange, and returns what became of each of those.
    pub(super) fn send_dead_letters(
        &mut self,
        target: &DeadLetterTarget,
        batch: &mut [Publication],
        limit: BatchLimit<'_>,
    ) -> Vec<SendOutcome> {
        let options = options_for(target);
        let count = if batch.is_empty() { 0 } else { self.route(batch, options, limit).unwrap_or(0) };
        let drops = &self.vhost.services.drops;
        let mut outcomes = vec![SendOutcome::Done; count];
        if !target.at_least_once {
            let unrouted = batch[..count].iter().filter(|publication| !publication.routed).count();
            drops.count(DropCause::DeadLetterUnroutable, unrouted as u64);
            return outcomes;
        }
        for (outcome, publication) in outcomes.iter_mut().zip(&*batch) {
            if !publication.routed {
                *outcome = SendOutcome::Kept(Vec::new());
            }
        }
        for QueueRefusal { index, queue: refuser } in self.refusals.drain(..) {
            match outcomes.get_mut(index as usize) {
                Some(SendOutcome::Kept(refusers)) => refusers.push(refuser),
                Some(outcome) => *outcome = SendOutcome::Kept(vec![refuser]),
                None => {}
            }
        }
        drops.confirmed_dead_letters.fetch_add(count_done(&outcomes) as u64, Relaxed);
        outcomes
    }
}
