//! The path of messages through exchanges that may hold or drop them.
//!
//! In such an exchange a message passes three stages before it is routed: half messages, then
//! deduplication, then scheduling. A message that was held enters again after the stage that held it.
//!
//! The virtual host's interception lock is held from planning to the end of the change. So planning decides by what
//! the exchanges hold, and only notes what is to change.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;

use super::half::{self, Decision, HalfMessage, Verb};
use super::plan::{Plan, Planner, publication_at};
use super::scheduled::{self, Schedule};
use super::topology::ExchangeNode;
use super::{Change, HostedExchange, MessageError, Publication, Result};
use crate::budget;
use crate::collections::Digest;
use crate::message::Message;
use crate::queue::dedup::{self, Key};
use crate::queue::{DropCause, arguments};
use crate::store::{Held, Ops, OwnerId, Packed};
use crate::sys::hash::HashMap;
use crate::time::{Deadline, Millis};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Stage {
    #[default]
    Half,
    Deduplication,
    Routing,
}

/// What an exchange is to do.
enum Effect {
    Schedule(Schedule, Packed),
    /// Hold a half message, with the time of its first check.
    Prepare(Deadline, Packed),
    /// Let go of a half message: one that was found, or else the one that this plan prepares under that id.
    Decide(Decision, std::result::Result<Held, Box<[u8]>>),
    DropDuplicate,
}

/// A deduplication key, to be remembered unless its message is refused.
struct NewKey {
    exchange: Arc<HostedExchange>,
    key: Key,
    index: u32,
}

/// The part of a plan that is about intercepting exchanges.
#[derive(Default)]
pub(super) struct Interception {
    pub is_used: bool,
    /// The steps that carrying it out takes.
    pub cost: u64,
    effects: Vec<(Arc<HostedExchange>, Effect)>,
    new_keys: Vec<NewKey>,
    /// Duplicates within the batch, with their originals, whose fate they share.
    twins: Vec<(u32, u32)>,
    /// The lengths of those three after the last message that the plan keeps.
    kept: [usize; 3],
    /// The new keys before this belong to walks that have ended.
    concluded: usize,
    /// How many of the new keys each exchange has.
    coming: HashMap<OwnerId, usize>,
    /// Each new key's number among those of its exchange, and among all.
    in_batch: HashMap<(OwnerId, Digest), (usize, usize)>,
    /// What the batch has made of each transaction so far: a half message, or none.
    halves: HashMap<(OwnerId, Box<[u8]>), Option<Message>>,
    /// The half messages that have been committed and not yet followed, each with its exchange.
    pub commits: Vec<(OwnerId, Message)>,
}

impl Interception {
    pub fn keep(&mut self) {
        self.kept = [self.effects.len(), self.new_keys.len(), self.twins.len()];
    }

    /// Takes out what has been added since [`Self::keep`]. Planning ends after this.
    pub fn withdraw(&mut self) {
        let [effects, new_keys, twins] = self.kept;
        self.effects.truncate(effects);
        self.new_keys.truncate(new_keys);
        self.twins.truncate(twins);
    }

    /// Keeps the keys of a walk, unless its message went nowhere. Returns whether there are any.
    pub fn conclude_keys(&mut self, went_somewhere: bool) -> bool {
        if !went_somewhere {
            self.new_keys.truncate(self.concluded);
        }
        let first = std::mem::replace(&mut self.concluded, self.new_keys.len());
        for (number, NewKey { exchange, key, .. }) in self.new_keys.iter().enumerate().skip(first) {
            let coming = self.coming.entry(exchange.id).or_default();
            self.in_batch.insert((exchange.id, key.digest), (*coming, number));
            *coming += 1;
            self.cost += budget::SHELVING / 4;
        }
        first < self.new_keys.len()
    }

    fn add(&mut self, exchange: &Arc<HostedExchange>, effect: Effect) {
        self.cost += if matches!(effect, Effect::DropDuplicate) { 1 } else { budget::SHELVING };
        self.effects.push((exchange.clone(), effect));
    }
}

fn check_own_ttl(message: &Message) -> Result<()> {
    match message.properties().header(dedup::TTL_HEADER) {
        Some(value) if value != crate::message::Value::Void && arguments::any_number(value).is_none() => {
            Err(MessageError::InvalidHeader { name: dedup::TTL_HEADER, expected: "milliseconds" }.into())
        }
        _ => Ok(()),
    }
}

impl Planner<'_> {
    /// Returns whether the message goes on.
    pub(super) fn intercept(&mut self, node: &ExchangeNode, message: &Message) -> Result<bool> {
        let settings = &node.settings;
        let stage = if node.exchange.id == self.walk.start { self.walk.stage } else { Stage::default() };
        // Each stage looks through the headers.
        if !self.limits.routing.spend(8 + message.properties().as_bytes().len() as u64 / 8) {
            return Ok(false);
        }
        let due = if settings.delays && stage < Stage::Routing { scheduled::due(message, self.now)? } else { None };
        if let Some(check_back) = settings.check_back.as_ref().filter(|_| stage == Stage::Half)
            && let Some((verb, id)) = half::instruction(message)?
        {
            self.walk.is_taken |= self.plan_instruction(&node.exchange, verb, id, message, check_back.timeout)?;
            return Ok(false);
        }
        let checks_key = if settings.deduplicates_when_due { due.is_none() } else { stage < Stage::Routing };
        if checks_key && !self.walk.resent && self.is_duplicate(node, message)? {
            self.plan.interception.add(&node.exchange, Effect::DropDuplicate);
        } else if let Some(due) = due {
            if self.may_copy(message) {
                self.plan.interception.add(&node.exchange, Effect::Schedule(due, due.pack(message)));
            }
        } else {
            return Ok(true);
        }
        self.walk.is_taken = true;
        Ok(false)
    }

    /// Counts a copy of `message` towards the budget. If that is exceeded, the message is withdrawn from the plan.
    fn may_copy(&self, message: &Message) -> bool {
        /// Every exchange that holds a message has a copy of its own, so its bytes count for more than their time.
        const WEIGHT: u64 = 32;
        self.limits.routing.spend(budget::copying(message.bytes().len()) * WEIGHT)
    }

    /// Returns false for a decision about a transaction that is not held.
    fn plan_instruction(
        &mut self,
        exchange: &Arc<HostedExchange>,
        verb: Verb,
        id: &[u8],
        message: &Message,
        timeout: Millis,
    ) -> Result<bool> {
        let transaction = (exchange.id, Box::from(id));
        let found = match self.plan.interception.halves.get(&transaction) {
            Some(planned) => planned.clone().map(|message| (message, Err(transaction.1.clone()))),
            None => exchange.find_half(&self.vhost.services, id)?.map(|mut held| {
                let message = HalfMessage::decode(&held).message;
                // The plan needs only its place, and should not keep what it rolls back in memory.
                held.value = Bytes::new();
                (message, Ok(held))
            }),
        };
        self.limits
            .routing
            .spend(budget::SHELVING + found.as_ref().map_or(0, |(held, _)| budget::copying(held.bytes().len())));
        match (verb, found) {
            (Verb::Prepare, Some(_)) => self.plan.interception.add(exchange, Effect::DropDuplicate),
            (Verb::Prepare, None) if self.may_copy(message) => {
                let effect = Effect::Prepare(self.now + timeout, HalfMessage::pack(message, 0));
                self.plan.interception.add(exchange, effect);
                self.plan.interception.halves.insert(transaction, Some(message.clone()));
            }
            (Verb::Decide(Decision::Commit), Some((held, _))) if !self.may_copy(&held) => return Ok(false),
            (Verb::Decide(decision), Some((held, place))) if !self.limits.routing.is_exceeded() => {
                let interception = &mut self.plan.interception;
                if let Some(message) = decision.apply(&held) {
                    // A few bytes from the client bring this into the commit, so no limit on its input covers it.
                    interception.cost += if place.is_ok() { budget::committing(message.bytes().len()) } else { 0 };
                    interception.commits.push((exchange.id, message));
                }
                interception.add(exchange, Effect::Decide(decision, place));
                interception.halves.insert(transaction, None);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn is_duplicate(&mut self, node: &ExchangeNode, message: &Message) -> Result<bool> {
        let (exchange, Some(rule)) = (&node.exchange, &node.settings.dedup) else { return Ok(false) };
        let stored = exchange.durable && message.properties().is_persistent() && self.vhost.services.is_durable();
        let Some(key) = rule.key_of(message, stored) else { return Ok(false) };
        check_own_ttl(message)?;
        let interception = &mut self.plan.interception;
        // The keys of this batch count as if they were in the window already.
        let coming = interception.coming.get(&exchange.id).copied().unwrap_or(0);
        if exchange.has_seen(&key, rule, self.now, coming) {
            return Ok(true);
        }
        if let Some(&(among_own, among_all)) = interception.in_batch.get(&(exchange.id, key.digest))
            && let original = &interception.new_keys[among_all]
            && rule.size.is_none_or(|size| (coming - among_own) as u64 <= size)
            && (original.key.stored || !key.stored)
        {
            interception.twins.push((self.walk.index, original.index));
            return Ok(true);
        }
        interception.new_keys.push(NewKey { exchange: exchange.clone(), key, index: self.walk.index });
        Ok(false)
    }
}

impl Change<'_> {
    /// Changes what the exchanges hold.
    pub(super) fn hold_and_release(&mut self, interception: &mut Interception) {
        let services = &*self.vhost.services;
        for (exchange, effect) in interception.effects.drain(..) {
            let mut holds = false;
            if let Effect::Schedule(_, packed) | Effect::Prepare(_, packed) = &effect {
                self.journaled_bytes += packed.size();
                holds = true;
            }
            let done = exchange.with_held(services, |held_messages| match effect {
                Effect::Schedule(due, packed) => {
                    _ = held_messages.shelf_for(due).hold(&services.store, due.time, packed)
                }
                Effect::Prepare(first_check, packed) => {
                    _ = held_messages.half.hold(&services.store, first_check.into(), packed)
                }
                Effect::Decide(decision, place) => {
                    // What this change has put on the shelf is read from memory, which cannot fail.
                    let held = place.or_else(|id| {
                        held_messages.half.find(&services.store, &id).ok().and_then(|mut all| all.pop()).ok_or(())
                    });
                    if let Ok(held) = held {
                        held_messages.half.remove(&services.store, &held);
                    }
                    services.drops.count(DropCause::RolledBack, u64::from(decision == Decision::Rollback));
                }
                Effect::DropDuplicate => {
                    exchange.duplicates.fetch_add(1, Relaxed);
                    services.drops.count(DropCause::Duplicate, 1);
                }
            });
            services.drops.count(DropCause::ExchangeDeleted, u64::from(holds && done.is_none()));
        }
    }

    /// Ends an intercepted batch, once the queues have taken or refused its messages.
    pub(super) fn remember_keys(&mut self, plan: &mut Plan, batch: &mut [Publication]) {
        let services = &*self.vhost.services;
        let Plan { interception, committed, .. } = plan;
        for run in interception.new_keys.chunk_by(|one, next| one.exchange.id == next.exchange.id) {
            run[0].exchange.with_held(services, |held_messages| {
                let Some(rule) = &held_messages.settings.dedup else { return };
                let mut journal = Ops::default();
                for new in run.iter().filter(|new| !publication_at(batch, committed, new.index).refused) {
                    held_messages.keys.remember(new.key, None, rule, self.now, &mut journal);
                }
                if !journal.is_empty() {
                    self.journaled_bytes += journal.size();
                    services.store.record(&mut journal);
                }
            });
        }
        for &(twin, original) in &interception.twins {
            let refused = publication_at(batch, committed, original).refused;
            publication_at(batch, committed, twin).refused |= refused;
        }
        self.count_unrouted(committed);
        self.recorded(services.store.latest());
    }

    /// Counts the messages that an exchange had held, and that reached no queue.
    pub(super) fn count_unrouted(&self, released: &[Publication]) {
        let count = released.iter().filter(|publication| !publication.routed).count();
        self.vhost.services.drops.count(DropCause::HeldUnroutable, count as u64);
    }
}
