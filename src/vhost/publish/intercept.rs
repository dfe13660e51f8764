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

use super::plan::{Plan, Publication, publication_at};
use super::planner::Planner;
use super::report::{ExchangeAction, ExchangeOutcome};
use crate::collections::Digest;
use crate::ids::OwnerId;
use crate::message::{Mark, Message, Value};
use crate::queue::DropCause;
use crate::queue::dedup::{self, Key};
use crate::services::{Count, Services};
use crate::store::{Held, Ops, Packed};
use crate::sys::hash::HashMap;
use crate::time::{Deadline, Millis};
use crate::vhost::exchanges::half::{self, HalfMessage, Instruction};
use crate::vhost::exchanges::hosted::HeldMessages;
use crate::vhost::exchanges::scheduled::{self, DeliveryTime};
use crate::vhost::topology::ExchangeNode;
use crate::vhost::{Change, Decision, HostedExchange, MessageError, Result};
use crate::{arguments, budget};

/// The stage at which a message enters an exchange.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    #[default]
    Half,
    Deduplication,
    Routing,
}

/// What an exchange is to do when the plan is carried out.
enum ExchangeEffect {
    Schedule(DeliveryTime, Packed),
    /// Hold a half message, with the time of its first check.
    Prepare(Deadline, Packed),
    /// Let go of a half message.
    Decide(Decision, HalfLocation),
    DropDuplicate,
}

/// Where the half message that a decision is about can be found.
enum HalfLocation {
    Shelved(Held),
    /// The same plan prepares it, under this transaction id.
    InPlan(Box<[u8]>),
}

/// A message that duplicates an earlier one of the same batch, by their indexes. It is refused if that one is.
struct BatchDuplicate {
    index: u32,
    original: u32,
}

/// How many of a plan's new keys come before one of them.
#[derive(Clone, Copy)]
struct NewKeyPosition {
    in_exchange: usize,
    in_plan: usize,
}

/// A deduplication key, to be remembered unless its message is refused.
struct NewKey {
    exchange: Arc<HostedExchange>,
    key: Key,
    index: u32,
}

/// The part of a plan that is about intercepting exchanges.
#[derive(Default)]
pub struct Interception {
    pub is_used: bool,
    /// The steps that carrying it out takes.
    pub cost: u64,
    effects: Vec<(Arc<HostedExchange>, ExchangeEffect)>,
    new_keys: Vec<NewKey>,
    duplicates: Vec<BatchDuplicate>,
    /// The lengths of `effects`, `new_keys` and `duplicates` after the last message that the plan keeps.
    kept: [usize; 3],
    /// The new keys before this belong to walks that have ended.
    concluded: usize,
    /// How many of the new keys each exchange has.
    coming: HashMap<OwnerId, usize>,
    /// The new keys, by their exchanges and their digests.
    in_batch: HashMap<(OwnerId, Digest), NewKeyPosition>,
    /// The transactions that the batch has touched, each with its half message unless it has been decided.
    halves: HashMap<(OwnerId, Box<[u8]>), Option<Message>>,
    /// The half messages that have been committed and not yet followed, each with its exchange.
    pub commits: Vec<(OwnerId, Message)>,
}

impl Interception {
    /// Marks everything that has been added so far as part of the plan.
    pub fn keep(&mut self) {
        self.kept = [self.effects.len(), self.new_keys.len(), self.duplicates.len()];
    }

    /// Takes out what has been added since [`Self::keep`]. Planning ends after this.
    pub fn withdraw(&mut self) {
        let [effects, new_keys, duplicates] = self.kept;
        self.effects.truncate(effects);
        self.new_keys.truncate(new_keys);
        self.duplicates.truncate(duplicates);
    }

    /// Keeps the keys of a walk, unless its message went nowhere. Returns whether there are any.
    pub fn conclude_keys(&mut self, went_somewhere: bool) -> bool {
        if !went_somewhere {
            self.new_keys.truncate(self.concluded);
        }
        let first = std::mem::replace(&mut self.concluded, self.new_keys.len());
        for (number, NewKey { exchange, key, .. }) in self.new_keys.iter().enumerate().skip(first) {
            let coming = self.coming.entry(exchange.id).or_default();
            self.in_batch.insert((exchange.id, key.digest), NewKeyPosition { in_exchange: *coming, in_plan: number });
            *coming += 1;
            self.cost += budget::SHELVING / 4;
        }
        first < self.new_keys.len()
    }

    /// What the exchanges are to do, for a report.
    pub fn outcomes(&self) -> impl Iterator<Item = ExchangeOutcome> {
        self.effects.iter().map(|(exchange, effect)| {
            let action = match effect {
                ExchangeEffect::Schedule(due, _) => ExchangeAction::Scheduled { delay_ms: due.wait },
                ExchangeEffect::Prepare(..) => ExchangeAction::Prepared,
                ExchangeEffect::Decide(Decision::Commit, _) => ExchangeAction::Committed,
                ExchangeEffect::Decide(Decision::Rollback, _) => ExchangeAction::RolledBack,
                ExchangeEffect::DropDuplicate => ExchangeAction::Duplicate,
            };
            ExchangeOutcome { name: exchange.name.clone(), action }
        })
    }

    fn add(&mut self, exchange: &Arc<HostedExchange>, effect: ExchangeEffect) {
        self.cost += if matches!(effect, ExchangeEffect::DropDuplicate) { 1 } else { budget::SHELVING };
        self.effects.push((exchange.clone(), effect));
    }
}

pub(super) fn check_own_ttl(message: &Message) -> Result<()> {
    match message.properties().header(dedup::TTL_HEADER) {
        Some(value) if value != Value::Void && arguments::any_number(value).is_none() => {
            Err(MessageError::InvalidHeader { name: dedup::TTL_HEADER, expected: "milliseconds" }.into())
        }
        _ => Ok(()),
    }
}

impl Planner<'_> {
    /// Returns whether the message goes on.
    pub(in crate::vhost) fn intercept(&mut self, node: &ExchangeNode, message: &Message) -> Result<bool> {
        let settings = &node.settings;
        let stage = if node.exchange.id == self.walk.start { self.walk.stage } else { Stage::default() };
        // Each stage looks through the headers.
        if !self.limits.routing.spend(8 + message.properties().as_bytes().len() as u64 / 8) {
            return Ok(false);
        }
        let clock = &self.vhost.services.clock;
        let delays = settings.delays || message.has(Mark::Delayed);
        let due = if delays && stage < Stage::Routing { scheduled::due(message, self.now, clock)? } else { None };
        if let Some(check_back) = settings.check_back.as_ref().filter(|_| stage == Stage::Half)
            && let Some((instruction, id)) = half::instruction_of(message)?
        {
            let timeout = check_back.timeout + clock.kind().rounding();
            self.walk.is_taken |= self.plan_instruction(&node.exchange, instruction, id, message, timeout)?;
            return Ok(false);
        }
        let checks_key = if settings.deduplicates_when_due { due.is_none() } else { stage < Stage::Routing };
        if checks_key && !self.walk.resent && self.is_duplicate(node, message)? {
            self.drop_duplicate(&node.exchange);
        } else if let Some(due) = due {
            if self.may_copy(message) {
                self.plan.interception.add(&node.exchange, ExchangeEffect::Schedule(due, due.pack(message)));
            }
        } else {
            return Ok(true);
        }
        self.walk.is_taken = true;
        Ok(false)
    }

    fn drop_duplicate(&mut self, exchange: &Arc<HostedExchange>) {
        self.walk.is_duplicate = true;
        self.plan.interception.add(exchange, ExchangeEffect::DropDuplicate);
    }

    /// Counts a copy of `message` towards the budget. If that is exceeded, the message is withdrawn from the plan.
    fn may_copy(&self, message: &Message) -> bool {
        /// Every exchange that holds a message keeps a copy of its own. Weighting the bytes bounds that memory too.
        const WEIGHT: u64 = 32;
        self.limits.routing.spend(budget::copying(message.bytes().len()) * WEIGHT)
    }

    /// Returns false for a decision about a transaction that is not held.
    fn plan_instruction(
        &mut self,
        exchange: &Arc<HostedExchange>,
        instruction: Instruction,
        id: &[u8],
        message: &Message,
        timeout: Millis,
    ) -> Result<bool> {
        let transaction = (exchange.id, Box::from(id));
        let found = match self.plan.interception.halves.get(&transaction) {
            Some(planned) => planned.clone().map(|message| (message, HalfLocation::InPlan(id.into()))),
            None => exchange.find_half(&self.vhost.services, id)?.map(|mut held| {
                let message = HalfMessage::decode(&held).message;
                // The plan needs only to know where it is stored, so a message that is rolled back can leave memory.
                held.value = Bytes::new();
                (message, HalfLocation::Shelved(held))
            }),
        };
        let bytes_read = found.as_ref().map_or(0, |(held, _)| held.bytes().len());
        self.limits.routing.spend(budget::SHELVING + budget::copying(bytes_read));
        match (instruction, found) {
            (Instruction::Prepare, Some(_)) => self.drop_duplicate(exchange),
            (Instruction::Prepare, None) if self.may_copy(message) => {
                let effect = ExchangeEffect::Prepare(self.now + timeout, HalfMessage::pack(message, 0));
                self.plan.interception.add(exchange, effect);
                self.plan.interception.halves.insert(transaction, Some(message.clone()));
            }
            (Instruction::Decide(Decision::Commit), Some((held, _))) if !self.may_copy(&held) => return Ok(false),
            (Instruction::Decide(decision), Some((held, place))) if !self.limits.routing.is_exceeded() => {
                let interception = &mut self.plan.interception;
                if let Some(message) = decision.apply(&held) {
                    // A short message from the client brings this one into the commit, so the limits on the client's
                    // input do not bound it.
                    if matches!(place, HalfLocation::Shelved(_)) {
                        interception.cost += budget::committing(message.bytes().len());
                    }
                    interception.commits.push((exchange.id, message));
                }
                interception.add(exchange, ExchangeEffect::Decide(decision, place));
                interception.halves.insert(transaction, None);
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn is_duplicate(&mut self, node: &ExchangeNode, message: &Message) -> Result<bool> {
        let exchange = &node.exchange;
        let Some(rule) = &node.settings.dedup else { return Ok(false) };
        let stored = exchange.stores_key_of(message, &self.vhost.services);
        let Some(key) = rule.key_of(message, stored) else { return Ok(false) };
        check_own_ttl(message)?;
        let interception = &mut self.plan.interception;
        // The keys of this batch count as if they were in the window already.
        let coming = interception.coming.get(&exchange.id).copied().unwrap_or(0);
        let now = (self.now + self.vhost.services.clock.kind().early_end()).time();
        if exchange.has_seen(&key, rule, now, coming) {
            return Ok(true);
        }
        if let Some(position) = interception.in_batch.get(&(exchange.id, key.digest))
            && let original = &interception.new_keys[position.in_plan]
            && rule.size.is_none_or(|size| (coming - position.in_exchange) as u64 <= size)
            && (original.key.stored || !key.stored)
        {
            interception.duplicates.push(BatchDuplicate { index: self.walk.index, original: original.index });
            return Ok(true);
        }
        interception.new_keys.push(NewKey { exchange: exchange.clone(), key, index: self.walk.index });
        Ok(false)
    }
}

impl ExchangeEffect {
    fn apply(self, exchange: &HostedExchange, held_messages: &mut HeldMessages, services: &Services) {
        let store = &services.store;
        match self {
            Self::Schedule(due, packed) => {
                held_messages.shelf_for(due).hold(store, due.time, packed);
            }
            Self::Prepare(first_check, packed) => {
                held_messages.half.hold(store, first_check.into(), packed);
            }
            Self::Decide(decision, location) => {
                let held = match location {
                    HalfLocation::Shelved(held) => Some(held),
                    // What this change has put on the shelf is read from memory, which cannot fail.
                    HalfLocation::InPlan(id) => held_messages.half.find(store, &id).unwrap_or_default().pop(),
                };
                if let Some(held) = held {
                    held_messages.half.remove(store, &held);
                }
                if decision == Decision::Rollback {
                    services.drops.count(DropCause::RolledBack, 1);
                }
            }
            Self::DropDuplicate => {
                exchange.duplicates.fetch_add(1, Relaxed);
                services.drops.count(DropCause::Duplicate, 1);
            }
        }
    }
}

impl Change<'_> {
    /// Changes what the exchanges hold.
    pub(in crate::vhost) fn hold_and_release(&mut self, interception: &mut Interception) {
        let services = &*self.vhost.services;
        for (exchange, effect) in interception.effects.drain(..) {
            let mut holds_message = false;
            if let ExchangeEffect::Schedule(_, packed) | ExchangeEffect::Prepare(_, packed) = &effect {
                self.journaled_bytes += packed.size();
                holds_message = true;
            }
            let applied =
                exchange.with_held(services, |held_messages| effect.apply(&exchange, held_messages, services));
            if holds_message && applied.is_none() {
                services.drops.count(DropCause::ExchangeDeleted, 1);
            }
        }
    }

    /// Ends an intercepted batch, once the queues have taken or refused its messages.
    pub(in crate::vhost) fn remember_keys(&mut self, plan: &mut Plan, batch: &mut [Publication]) {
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
                    services.store.submit(&mut journal);
                }
            });
        }
        for &BatchDuplicate { index, original } in &interception.duplicates {
            let refused = publication_at(batch, committed, original).refused;
            publication_at(batch, committed, index).refused |= refused;
        }
        self.count_unrouted(committed);
        self.recorded(services.store.latest());
    }

    /// Counts the messages that an exchange had held, and that reached no queue.
    pub(in crate::vhost) fn count_unrouted(&self, released: &[Publication]) {
        let unrouted = || released.iter().filter(|publication| !publication.routed);
        let Some(last) = unrouted().next_back() else { return };
        let count = unrouted().count() as u64;
        self.vhost.services.drops.count(DropCause::HeldUnroutable, count);
        self.vhost.past_traffic.add(Count::Dropped, count);
        self.vhost.last_unroutable.note(&last.message);
    }
}
