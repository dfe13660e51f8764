//! Policies: settings that apply to every queue or exchange whose name matches a pattern.
//!
//! Of the policies that match, only the one with the highest priority applies, and likewise one
//! operator policy. Where both give a number the lower wins; otherwise the operator's value does.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hosted_exchange::ExchangeSettings;
use super::topology::Topology;
use super::{Change, Section, Vhost};
use crate::access::Pattern;
use crate::codec::FieldTable;
use crate::queue::{QueueType, Settings, arguments};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ApplyTo {
    #[default]
    All,
    Exchanges,
    Queues,
    ClassicQueues,
    QuorumQueues,
    Streams,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Subject {
    Exchange,
    Queue(QueueType),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    pub operator: bool,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: FieldTable,
}

impl Policy {
    fn matches(&self, subject: Subject, name: &str) -> bool {
        let right_kind = match (self.apply_to, subject) {
            (_, Subject::Exchange) if self.operator || name.is_empty() => false,
            (ApplyTo::All, _) | (ApplyTo::Exchanges, Subject::Exchange) | (ApplyTo::Queues, Subject::Queue(_)) => true,
            (ApplyTo::ClassicQueues, Subject::Queue(kind)) => kind == QueueType::Classic,
            (ApplyTo::QuorumQueues, Subject::Queue(kind)) => kind == QueueType::Quorum,
            (ApplyTo::Streams, Subject::Queue(kind)) => kind == QueueType::Stream,
            _ => false,
        };
        right_kind && self.pattern.is_match(name) && self.suits(subject)
    }

    /// As in RabbitMQ, one key that a type of queue does not take rules the whole policy out for it.
    fn suits(&self, subject: Subject) -> bool {
        let Subject::Queue(kind) = subject else { return true };
        self.definition.view().iter().all(|(key, _)| match key {
            b"queue-version" => true,
            b"target-group-size" => kind == QueueType::Quorum,
            key => arguments::applies(&format!("x-{}", String::from_utf8_lossy(key)), kind),
        })
    }
}

/// The policies that apply to one queue or exchange.
#[derive(Clone, Debug, Default)]
pub struct Applied {
    pub policy: Option<Arc<Policy>>,
    pub operator_policy: Option<Arc<Policy>>,
}

impl Applied {
    /// The two definitions, merged.
    pub fn definition(&self) -> FieldTable {
        let [own, operator] = [&self.policy, &self.operator_policy]
            .map(|policy| policy.as_ref().map(|policy| policy.definition.view()).unwrap_or_default());
        let mut merged = own.retaining(|key| operator.get(key).is_none());
        for (key, imposed) in operator.iter() {
            // A negative number, which stands for no limit, is the highest once it is unsigned.
            let lower = own.get(key).filter(|own| {
                own.as_integer().zip(imposed.as_integer()).is_some_and(|(own, imposed)| (own as u64) < imposed as u64)
            });
            merged.push(key, lower.unwrap_or(imposed));
        }
        merged
    }

    fn is_same(&self, other: &Self) -> bool {
        let addresses =
            |applied: &Self| [&applied.policy, &applied.operator_policy].map(|policy| policy.as_ref().map(Arc::as_ptr));
        addresses(self) == addresses(other)
    }
}

fn choose(policies: &[Arc<Policy>], subject: Subject, name: &str) -> Applied {
    let best = |operator| {
        let matching = policies.iter().filter(|policy| policy.operator == operator && policy.matches(subject, name));
        matching.max_by_key(|policy| (policy.priority, std::cmp::Reverse(&policy.name))).cloned()
    };
    Applied { policy: best(false), operator_policy: best(true) }
}

impl Topology {
    pub(super) fn applied_to(&self, subject: Subject, name: &str) -> Applied {
        choose(&self.policies, subject, name)
    }
}

impl Vhost {
    /// Policies and operator policies.
    pub fn policies(&self) -> Vec<Arc<Policy>> {
        self.topology.read().policies.clone()
    }
}

impl Change<'_> {
    /// Sets a policy, or with `None` removes it, and applies the result at once. Returns whether it existed.
    pub fn set_policy(&mut self, name: &str, operator: bool, policy: Option<Policy>) -> bool {
        let vhost = self.vhost;
        self.enter();
        let mut topology = vhost.topology.write();
        let Topology { policies, exchanges, deleted: false, .. } = &mut *topology else { return false };
        let old = policies.extract_if(.., |policy| policy.operator == operator && policy.name == name).next();
        let (existed, new) = (old.is_some(), policy.map(Arc::new));
        let affects = |subject, name: &str| old.iter().chain(&new).any(|policy| policy.matches(subject, name));
        vhost.define(Section::Policies, [&[operator.into()], name.as_bytes()].concat(), new.as_deref());
        policies.extend(new.clone());
        for node in exchanges.values_mut().filter(|node| affects(Subject::Exchange, &node.exchange.name)) {
            let applied = choose(policies, Subject::Exchange, &node.exchange.name);
            node.settings = ExchangeSettings::new(&node.exchange, &applied);
            node.exchange.state.lock().applied = applied;
        }

        // Routing goes on meanwhile, but another policy change waits.
        let topology = parking_lot::RwLockWriteGuard::downgrade(topology);
        let queues = topology.queues.values().map(|node| &node.queue);
        for queue in queues.filter(|queue| affects(Subject::Queue(queue.kind), &queue.name)) {
            let applied = topology.applied_to(Subject::Queue(queue.kind), &queue.name);
            if !applied.is_same(&queue.applied()) {
                self.with_state(queue, |state, turn| {
                    state.queue.configure(Settings::new(
                        queue.kind,
                        queue.arguments.view(),
                        applied.definition().view(),
                    ));
                    state.queue.touch(turn.now);
                    state.applied = applied;
                });
            }
        }
        existed
    }
}
