//! Explaining a route: the routing walk again, saying what matched, what did not, and why.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use super::topology::{Destination, ExchangeNode};
use super::{Endpoint, Result, Vhost, VhostError, half, scheduled};
use crate::budget::{self, Budget};
use crate::message::{FieldTable, Message};
use crate::resource::ResourceKind;
use crate::time::Timestamp;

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

/// What an exchange would do with the message before routing it, and whether it would be routed at all.
fn remarks(node: &ExchangeNode, message: &Message, now: Timestamp) -> Result<Vec<(bool, String)>> {
    let (settings, mut remarks) = (&node.settings, Vec::new());
    match settings.check_back.as_ref().map(|_| half::instruction(message)).transpose()?.flatten() {
        Some((half::Verb::Prepare, _)) => remarks.push((true, "it is held until its transaction commits".into())),
        Some(_) => remarks.push((false, "it decides a transaction, and is not routed itself".into())),
        None => {}
    }
    if settings.dedup.as_ref().is_some_and(|rule| rule.key_of(message, false).is_some()) {
        remarks.push((true, "it has a deduplication key, and is dropped if that has been seen".into()));
    }
    if let Some(due) = settings.delays.then(|| scheduled::due(message, now)).transpose()?.flatten() {
        remarks.push((true, format!("it is held for {} ms, then routed by the bindings of that moment", due.wait)));
    }
    Ok(remarks)
}

impl Vhost {
    /// Where `message` would go from the exchange that it names. Nothing is published.
    pub fn explain(&self, message: &Message) -> Result<Explanation> {
        let _long_read = self.lock_catalog();
        let (topology, name) = (self.topology(), String::from_utf8_lossy(message.exchange()));
        let (routing, now) = (Budget::new(budget::ROUTE), self.services.clock.now());
        let steps = Budget::new(MAX_STEPS as u64);
        let too_long = || Box::new(VhostError::ExplanationTooLong { max_steps: MAX_STEPS });
        let start = topology.exchange(&name).ok_or_else(|| self.not_found(ResourceKind::Exchange, &name))?.exchange.id;
        let (mut explanation, mut ahead, mut visited) =
            (Explanation::default(), VecDeque::from([start]), BTreeSet::new());
        while let Some(id) = ahead.pop_front() {
            let Some(node) = topology.exchanges.get(&id).filter(|_| visited.insert(id)) else { continue };
            let mut note = |destination: Option<Destination>, binding, matched, reason| {
                let endpoint =
                    destination.and_then(|destination| topology.endpoint(destination)).map(|(endpoint, _)| endpoint);
                match (matched, destination, &endpoint) {
                    (true, _, Some(Endpoint::Queue(name))) => drop(explanation.queues.insert(name.clone())),
                    (true, Some(Destination::Exchange(next)), _) => ahead.push_back(next),
                    _ => {}
                }
                explanation.steps.push(Step {
                    exchange: node.exchange.name.clone(),
                    destination: endpoint,
                    binding,
                    matched,
                    reason,
                });
                matched
            };
            if !remarks(node, message, now)?.into_iter().all(|(goes_on, remark)| note(None, None, goes_on, remark)) {
                continue;
            }
            let mut matched = false;
            for key in [message.routing_key()].into_iter().chain(message.copy_keys()) {
                if !steps.spend(node.router.len() as u64 + 1) {
                    return Err(too_long());
                } else if node.exchange.name.is_empty() {
                    let name = String::from_utf8_lossy(key);
                    let queue = topology.queue_ids.get(&*name).map(|&id| Destination::Queue(id));
                    let reason = format!("{} queue is named '{name}'", if queue.is_some() { "the" } else { "no" });
                    matched |= note(queue, None, queue.is_some(), reason);
                }
                for (binding, verdict) in node.router.explain(key, message.properties(), &routing) {
                    let described = Some((binding.key.clone(), binding.arguments.clone()));
                    matched |= note(Some(binding.destination), described, verdict.matched, verdict.reason);
                }
            }
            match (&node.settings.alternate, topology.alternate_of(node)) {
                _ if matched => false,
                (_, Some(alternate)) => note(
                    Some(Destination::Exchange(alternate)),
                    None,
                    true,
                    "no binding matched, so it goes to the alternate exchange".into(),
                ),
                (Some(name), None) => note(
                    None,
                    None,
                    false,
                    format!("no binding matched, and the alternate exchange '{name}' does not exist"),
                ),
                (None, None) if node.router.is_empty() && !node.exchange.name.is_empty() => {
                    note(None, None, false, "the exchange has no bindings".into())
                }
                (None, None) => false,
            };
        }
        if routing.is_exceeded() { Err(too_long()) } else { Ok(explanation) }
    }
}
