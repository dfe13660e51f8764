//! Explaining a route: the routing walk again, saying what matched, what did not, and why.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use crate::budget::{self, Budget};
use crate::exchange::RouterBinding;
use crate::ids::OwnerId;
use crate::message::{FieldTable, Message};
use crate::resource::ResourceKind;
use crate::services::Clock;
use crate::sys::hash::HashSet;
use crate::vhost::exchanges::{half, scheduled};
use crate::vhost::topology::{Destination, ExchangeNode, Topology};
use crate::vhost::{Endpoint, Result, Vhost, VhostError};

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
    pub queues: BTreeSet<Arc<str>>,
    pub steps: Vec<Step>,
}

/// What an exchange would do with a message before routing it.
struct Remark {
    /// Whether the message would still be routed.
    goes_on: bool,
    text: String,
}

fn remarks(node: &ExchangeNode, message: &Message, clock: &Clock) -> Result<Vec<Remark>> {
    let settings = &node.settings;
    let mut remarks = Vec::new();
    let mut remark = |goes_on, text: &str| remarks.push(Remark { goes_on, text: text.into() });
    if settings.check_back.is_some() {
        match half::instruction_of(message)? {
            Some((half::Instruction::Prepare, _)) => remark(true, "it is held until its transaction commits"),
            Some(_) => remark(false, "it decides a transaction, and is not routed itself"),
            None => {}
        }
    }
    if settings.dedup.as_ref().is_some_and(|rule| rule.key_of(message, false).is_some()) {
        remark(true, "it has a deduplication key, and is dropped if that has been seen");
    }
    if settings.delays
        && let Some(due) = scheduled::due(message, clock.now(), clock)?
    {
        remark(true, &format!("it is held for {} ms, then routed by the bindings of that moment", due.wait));
    }
    Ok(remarks)
}

impl Vhost {
    /// Where `message` would go from the exchange that it names. Nothing is published.
    pub fn explain(&self, message: &Message) -> Result<Explanation> {
        let _long_read = self.lock_catalog();
        let topology = self.topology();
        let name = String::from_utf8_lossy(message.exchange());
        let start = topology.exchange(&name).ok_or_else(|| self.not_found(ResourceKind::Exchange, &name))?;
        let mut walk = ExplainingWalk {
            topology: &topology,
            message,
            clock: &self.services.clock,
            routing: Budget::new(budget::ROUTE),
            steps: Budget::new(MAX_STEPS as u64),
            ahead: VecDeque::from([start.exchange.id]),
            explanation: Explanation::default(),
        };
        let mut visited = HashSet::default();
        while let Some(id) = walk.ahead.pop_front() {
            if let Some(node) = topology.exchanges.get(&id)
                && visited.insert(id)
            {
                walk.visit(node)?;
            }
        }
        if walk.routing.is_exceeded() { Err(too_long()) } else { Ok(walk.explanation) }
    }
}

fn too_long() -> Box<VhostError> {
    Box::new(VhostError::ExplanationTooLong { max_steps: MAX_STEPS })
}

struct ExplainingWalk<'a> {
    topology: &'a Topology,
    message: &'a Message,
    clock: &'a Clock,
    /// Limits the work of matching.
    routing: Budget,
    /// Limits the length of the explanation.
    steps: Budget,
    /// The exchanges that the message has reached, and that have yet to be visited.
    ahead: VecDeque<OwnerId>,
    explanation: Explanation,
}

impl ExplainingWalk<'_> {
    fn visit(&mut self, node: &ExchangeNode) -> Result<()> {
        let message = self.message;
        for Remark { goes_on, text } in remarks(node, message, self.clock)? {
            self.add_step(node, None, None, goes_on, text);
            if !goes_on {
                return Ok(());
            }
        }
        let mut matched = false;
        for key in [message.routing_key()].into_iter().chain(message.copy_keys()) {
            if !self.steps.spend(node.router.len() as u64 + 1) {
                return Err(too_long());
            }
            matched |= self.explain_key(node, key);
        }
        if !matched {
            self.explain_no_match(node);
        }
        Ok(())
    }

    /// Adds a step for each binding. Returns whether any matched.
    fn explain_key(&mut self, node: &ExchangeNode, key: &[u8]) -> bool {
        let mut matched = false;
        if node.exchange.name.is_empty() {
            let name = String::from_utf8_lossy(key);
            let queue = self.topology.queue_ids.get(&*name).map(|&id| Destination::Queue(id));
            matched = queue.is_some();
            let reason = format!("{} queue is named '{name}'", if matched { "the" } else { "no" });
            self.add_step(node, queue, None, matched, reason);
        }
        for (binding, verdict) in node.router.explain(key, self.message.properties(), &self.routing) {
            matched |= verdict.matched;
            self.add_step(node, Some(binding.destination), Some(binding), verdict.matched, verdict.reason);
        }
        matched
    }

    fn explain_no_match(&mut self, node: &ExchangeNode) {
        if let Some(alternate) = self.topology.alternate_of(node) {
            let reason = "no binding matched, so it goes to the alternate exchange".into();
            self.add_step(node, Some(Destination::Exchange(alternate)), None, true, reason);
        } else if let Some(name) = &node.settings.alternate {
            let reason = format!("no binding matched, and the alternate exchange '{name}' does not exist");
            self.add_step(node, None, None, false, reason);
        } else if node.router.is_empty() && !node.exchange.name.is_empty() {
            self.add_step(node, None, None, false, "the exchange has no bindings".into());
        }
    }

    /// Adds a step to the explanation, and follows the message to `destination` if it `matched`.
    fn add_step(
        &mut self,
        node: &ExchangeNode,
        destination: Option<Destination>,
        binding: Option<&RouterBinding<Destination>>,
        matched: bool,
        reason: String,
    ) {
        let endpoint =
            destination.and_then(|destination| self.topology.endpoint(destination)).map(|(endpoint, _)| endpoint);
        if matched {
            if let Some(Endpoint::Queue(name)) = &endpoint {
                self.explanation.queues.insert(name.clone());
            } else if let Some(Destination::Exchange(next)) = destination {
                self.ahead.push_back(next);
            }
        }
        self.explanation.steps.push(Step {
            exchange: node.exchange.name.clone(),
            destination: endpoint,
            binding: binding.map(|binding| (binding.key.clone(), binding.arguments.clone())),
            matched,
            reason,
        });
    }
}
