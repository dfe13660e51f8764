//! Explaining a route: the routing walk again, saying what matched, what did not, and why.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use super::intercept::check_own_ttl;
use super::report::{ExchangeAction, ExchangeOutcome, PublishReport, QueueOutcome};
use crate::budget::{self, Budget};
use crate::exchange::RouterBinding;
use crate::ids::OwnerId;
use crate::message::{FieldTable, Message};
use crate::queue::Reception;
use crate::resource::ResourceKind;
use crate::services::Services;
use crate::sys::hash::HashSet;
use crate::vhost::exchanges::half::{self, HalfMessage, Instruction};
use crate::vhost::exchanges::scheduled;
use crate::vhost::topology::{Destination, ExchangeNode, Topology};
use crate::vhost::{Decision, Endpoint, HostedQueue, Result, Vhost, VhostError};

/// The most steps that an explanation has.
const MAX_STEPS: usize = 200_000;

/// One thing that an exchange considered.
#[derive(Debug)]
pub struct Step {
    pub exchange: Arc<str>,
    /// `None` for a remark about the exchange itself.
    pub destination: Option<Endpoint>,
    /// The key and arguments, if the step is a binding.
    pub binding: Option<(Box<[u8]>, FieldTable)>,
    pub matched: bool,
    pub reason: String,
}

#[derive(Debug, Default)]
pub struct Explanation {
    /// The queues that the bindings lead to, whether or not they would keep the message.
    pub queues: BTreeSet<Arc<str>>,
    pub report: PublishReport,
    pub steps: Vec<Step>,
}

/// A message on its way.
#[derive(Clone)]
struct TracedMessage {
    message: Message,
    /// An exchange holds it before it gets here.
    is_held: bool,
    /// It is a half message that the published one commits, so no queue refuses it.
    is_committed: bool,
}

impl Vhost {
    /// What would become of `message` from the exchange that it names. Nothing is published.
    pub fn explain(&self, message: &Message) -> Result<Explanation> {
        self.explain_with_size(message, message.body().len() as u64)
    }

    /// As [`Self::explain`], as if the body had `size` bytes.
    pub fn explain_with_size(&self, message: &Message, size: u64) -> Result<Explanation> {
        let long_read = self.lock_catalog();
        let topology = self.topology();
        let name = String::from_utf8_lossy(message.exchange());
        let start = topology.exchange(&name).ok_or_else(|| self.not_found(ResourceKind::Exchange, &name))?;
        let traced = TracedMessage { message: message.clone(), is_held: false, is_committed: false };
        let mut walk = ExplainingWalk {
            topology: &topology,
            services: &self.services,
            routing: Budget::new(budget::ROUTE),
            steps: Budget::new(MAX_STEPS as u64),
            ahead: VecDeque::from([(start.exchange.id, traced)]),
            reached: BTreeMap::new(),
            explanation: Explanation::default(),
        };
        let mut visited = HashSet::default();
        while let Some((id, traced)) = walk.ahead.pop_front() {
            if let Some(node) = topology.exchanges.get(&id)
                && visited.insert(id)
            {
                walk.visit(node, traced)?;
            }
        }
        let ExplainingWalk { routing, reached, mut explanation, .. } = walk;
        drop((topology, long_read));
        if routing.is_exceeded() {
            return Err(too_long());
        }
        let now = self.services.clock.now();
        for (name, (queue, traced)) in reached {
            let outcome = queue.inspect(|queue| match queue.predict_reception(&traced.message, size, now) {
                _ if traced.is_held => Reception::Later,
                Reception::Refused if traced.is_committed => Reception::Enqueued,
                reception => reception,
            });
            explanation.queues.insert(name.clone());
            explanation.report.queues.push(QueueOutcome { name, outcome });
        }
        Ok(explanation)
    }
}

fn too_long() -> Box<VhostError> {
    Box::new(VhostError::ExplanationTooLong { max_steps: MAX_STEPS })
}

struct ExplainingWalk<'a> {
    topology: &'a Topology,
    services: &'a Services,
    /// Limits the work of matching.
    routing: Budget,
    /// Limits the length of the explanation.
    steps: Budget,
    /// The exchanges that the message has reached, and that have yet to be visited.
    ahead: VecDeque<(OwnerId, TracedMessage)>,
    reached: BTreeMap<Arc<str>, (Arc<HostedQueue>, TracedMessage)>,
    explanation: Explanation,
}

impl ExplainingWalk<'_> {
    fn visit(&mut self, node: &ExchangeNode, traced: TracedMessage) -> Result<()> {
        let Some(mut traced) = self.explain_instruction(node, traced)? else { return Ok(()) };
        if !self.explain_key_and_delay(node, &mut traced)? {
            return Ok(());
        }
        let mut matched = false;
        let copy_keys = traced.message.copy_keys().filter(|_| node.router.uses_key());
        for key in [traced.message.routing_key()].into_iter().chain(copy_keys) {
            if !self.steps.spend(node.router.len() as u64 + 1) {
                return Err(too_long());
            }
            matched |= self.explain_key(node, key, &traced);
        }
        if !matched {
            self.explain_no_match(node, &traced);
        }
        Ok(())
    }

    /// The stage of half messages. Returns the message that goes on, which for a commit is the one that is held.
    fn explain_instruction(&mut self, node: &ExchangeNode, traced: TracedMessage) -> Result<Option<TracedMessage>> {
        let instruction =
            if node.settings.check_back.is_some() { half::instruction_of(&traced.message)? } else { None };
        let Some((instruction, id)) = instruction else { return Ok(Some(traced)) };
        let held = node.exchange.find_half(self.services, id)?.map(|held| HalfMessage::decode(&held).message);
        let (action, reason, next) = match (instruction, held) {
            (Instruction::Prepare, None) => {
                let next = Decision::Commit.apply(&traced.message);
                let next = next.map(|message| TracedMessage { message, is_held: true, ..traced });
                (ExchangeAction::Prepared, "it is held until its transaction commits", next)
            }
            (Instruction::Prepare, Some(_)) => {
                (ExchangeAction::Duplicate, "a half message with its x-transaction-id is held already", None)
            }
            (Instruction::Decide(Decision::Commit), Some(held)) => {
                let next = Decision::Commit.apply(&held);
                let next = next.map(|message| TracedMessage { message, is_committed: true, ..traced });
                (ExchangeAction::Committed, "it commits a half message, which is routed in its place", next)
            }
            (Instruction::Decide(Decision::Rollback), Some(_)) => {
                (ExchangeAction::RolledBack, "it rolls back a half message, and is not routed itself", None)
            }
            (Instruction::Decide(_), None) => {
                self.remark(node, false, "it decides a transaction that the exchange does not hold".into());
                return Ok(None);
            }
        };
        self.remark(node, next.is_some(), reason.into());
        self.note_action(node, action);
        Ok(next)
    }

    /// The stages of deduplication and scheduling. Returns whether the message goes on.
    fn explain_key_and_delay(&mut self, node: &ExchangeNode, traced: &mut TracedMessage) -> Result<bool> {
        let (settings, message, clock) = (&node.settings, &traced.message, &self.services.clock);
        let now = clock.now();
        let due = if settings.delays { scheduled::due(message, now, clock)? } else { None };
        let is_stored = node.exchange.stores_key_of(message, self.services);
        if let Some(rule) = &settings.dedup
            && let Some(key) = rule.key_of(message, is_stored)
        {
            check_own_ttl(message)?;
            if traced.is_held || (settings.deduplicates_when_due && due.is_some()) {
                self.remark(node, true, "it is dropped if its deduplication key has been seen by then".into());
            } else if node.exchange.has_seen(&key, rule, now, 0) {
                self.remark(node, false, "its deduplication key has been seen, so it is dropped".into());
                self.note_action(node, ExchangeAction::Duplicate);
                return Ok(false);
            } else {
                self.remark(node, true, "its deduplication key has not been seen".into());
            }
        }
        if let Some(due) = due {
            self.remark(
                node,
                true,
                format!("it is held for {} ms, then routed by the bindings of that moment", due.wait),
            );
            self.note_action(node, ExchangeAction::Scheduled { delay_ms: due.wait });
            traced.is_held = true;
        }
        Ok(true)
    }

    /// Adds a step for each binding. Returns whether any matched.
    fn explain_key(&mut self, node: &ExchangeNode, key: &[u8], traced: &TracedMessage) -> bool {
        let mut matched = false;
        if node.exchange.name.is_empty() {
            let name = String::from_utf8_lossy(key);
            let queue = self.topology.queue_ids.get(&*name).map(|&id| Destination::Queue(id));
            matched = queue.is_some();
            let reason = format!("{} queue is named '{name}'", if matched { "the" } else { "no" });
            self.add_step(node, queue, None, matched, reason);
            self.follow(queue, traced);
        }
        for (binding, verdict) in node.router.explain(key, &traced.message, &self.routing) {
            matched |= verdict.matched;
            self.follow(verdict.matched.then_some(binding.destination), traced);
            self.add_step(node, Some(binding.destination), Some(binding), verdict.matched, verdict.reason);
        }
        matched
    }

    fn explain_no_match(&mut self, node: &ExchangeNode, traced: &TracedMessage) {
        match (&node.settings.alternate, self.topology.alternate_of(node).map(Destination::Exchange)) {
            (Some(name), alternate @ Some(_)) => {
                let reason = "no binding matched, so it goes to the alternate exchange".into();
                self.add_step(node, alternate, None, true, reason);
                self.note_action(node, ExchangeAction::Unmatched { alternate: name.clone() });
                self.follow(alternate, traced);
            }
            (Some(name), None) => {
                self.remark(
                    node,
                    false,
                    format!("no binding matched, and the alternate exchange '{name}' does not exist"),
                );
            }
            _ if node.router.is_empty() && !node.exchange.name.is_empty() => {
                self.remark(node, false, "the exchange has no bindings".into());
            }
            _ => {}
        }
    }

    fn follow(&mut self, destination: Option<Destination>, traced: &TracedMessage) {
        match destination {
            Some(Destination::Exchange(next)) => self.ahead.push_back((next, traced.clone())),
            Some(Destination::Queue(id)) => {
                let Some(queue) = self.topology.queues.get(&id).map(|node| &node.queue) else { return };
                let (_, known) =
                    self.reached.entry(queue.name.clone()).or_insert_with(|| (queue.clone(), traced.clone()));
                known.is_held &= traced.is_held;
            }
            None => {}
        }
    }

    fn note_action(&mut self, node: &ExchangeNode, action: ExchangeAction) {
        self.explanation.report.exchanges.push(ExchangeOutcome { name: node.exchange.name.clone(), action });
    }

    /// Adds a step about the exchange itself.
    fn remark(&mut self, node: &ExchangeNode, goes_on: bool, reason: String) {
        self.add_step(node, None, None, goes_on, reason);
    }

    fn add_step(
        &mut self,
        node: &ExchangeNode,
        destination: Option<Destination>,
        binding: Option<&RouterBinding<Destination>>,
        matched: bool,
        reason: String,
    ) {
        self.explanation.steps.push(Step {
            exchange: node.exchange.name.clone(),
            destination: destination.and_then(|destination| self.topology.endpoint(destination)).map(|(end, _)| end),
            binding: binding.map(|binding| (binding.key.clone(), binding.arguments.clone())),
            matched,
            reason,
        });
    }
}
