//! Why each binding does or does not take a message. The verdicts come from the code that routes.

use std::hash::Hash;

use super::router::RouterIndex;
use super::{Router, RouterBinding, headers};
use crate::budget::Budget;
use crate::message::{Message, Properties};
use crate::sys::hash::HashSet;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub matched: bool,
    pub reason: String,
}

impl<D: Clone + Eq + Hash + Ord> Router<D> {
    /// Every binding, with its verdict. The verdicts mean nothing if `budget` is exceeded.
    pub fn explain(&self, key: &[u8], message: &Message, budget: &Budget) -> Vec<(&RouterBinding<D>, Verdict)> {
        let mut picked = HashSet::default();
        self.each_match(key, message, budget, |id| {
            picked.insert(id);
        });
        let verdict = |id, binding: &RouterBinding<D>| {
            let picked = picked.contains(&id);
            let accepted = binding.filter_accepts(message, budget);
            let by_type = self.reason(binding, picked, message.properties());
            let inputs = || match binding.filter.as_ref().map(|filter| filter.inputs(message).join(", ")) {
                Some(inputs) if !inputs.is_empty() => format!(": {inputs}"),
                _ => String::new(),
            };
            let reason = match (picked, accepted) {
                (true, true) if binding.filter.is_some() => format!("{by_type}, and the filter accepts the message"),
                (true, false) => format!("{by_type}, but the filter rejects the message{}", inputs()),
                (false, false) => format!("{by_type}, and the filter rejects the message{}", inputs()),
                (_, true) => by_type,
            };
            Verdict { matched: picked && accepted, reason }
        };
        self.bindings.iter().map(|(id, binding)| (binding, verdict(id, binding))).collect()
    }

    fn reason(&self, binding: &RouterBinding<D>, picked: bool, properties: Properties<'_>) -> String {
        let key = String::from_utf8_lossy(&binding.key);
        match (&self.index, picked) {
            (RouterIndex::Direct(_), true) => format!("the routing key is '{key}'"),
            (RouterIndex::Direct(_), false) => format!("the routing key is not '{key}'"),
            (RouterIndex::Fanout(_), _) => "a fanout exchange matches every routing key".into(),
            (RouterIndex::JmsTopic(_), _) => "an x-jms-topic exchange matches every routing key".into(),
            (RouterIndex::FederationUpstream(..), true) => "the message may make another hop".into(),
            (RouterIndex::FederationUpstream(..), false) => {
                "the message has made all its hops, or has been at the link's other end".into()
            }
            (RouterIndex::Topic(_), true) => format!("the routing key matches '{key}'"),
            (RouterIndex::Topic(_), false) => format!("the routing key does not match '{key}'"),
            (RouterIndex::Headers(_), true) => "the headers match the binding's arguments".into(),
            (RouterIndex::Headers(_), false) => headers::mismatch(binding.arguments.view(), properties.headers()),
            (RouterIndex::ConsistentHash(_) | RouterIndex::ModulusHash(_), true) => {
                "the hash picks this binding".into()
            }
            (RouterIndex::ConsistentHash(_) | RouterIndex::ModulusHash(_), false) => {
                "the hash does not pick this binding".into()
            }
            (RouterIndex::LocalRandom(_), true) => "chance picks this binding this time".into(),
            (RouterIndex::LocalRandom(_), false) => "chance does not pick this binding this time".into(),
        }
    }
}
