//! Policies: settings that apply to every queue or exchange whose name matches a pattern.
//!
//! Of the policies that match, only the one with the highest priority applies, and likewise one
//! operator policy. Where both give a number the lower wins; otherwise the operator's value does.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hosted_exchange::ExchangeSettings;
use super::policy_set::PolicySet;
use super::{HostedExchange, HostedQueue, Vhost};
use crate::message::FieldTable;
use crate::pattern::Pattern;
use crate::queue::{Queue, QueueType, Settings, arguments};
use crate::services::Section;

/// The keys that RabbitMQ has for quorum queues alone, and that Leveret's classic queues take too.
const QUORUM_KEYS: [&str; 4] = ["delivery-limit", "delayed-retry-type", "delayed-retry-min", "delayed-retry-max"];
/// The keys that RabbitMQ does not have. A policy with one of them was written for Leveret.
const OWN_KEYS: [&str; 12] = [
    "retry-delays",
    "message-groups",
    "group-header",
    "message-deduplication",
    "deduplicate-by",
    "cache-ttl",
    "cache-size",
    "delayed-exchange",
    "transaction-check-queue",
    "transaction-timeout",
    "transaction-check-interval",
    "transaction-check-limit",
];
/// How many exchanges get their new settings under one hold of the topology.
const EXCHANGES_AT_ONCE: usize = 500;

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

/// What to do to a virtual host's policies.
pub enum PolicyChange {
    Put(Policy),
    Remove { name: String, operator: bool },
}

impl Policy {
    pub(super) fn matches(&self, subject: Subject, name: &str) -> bool {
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

    fn keys(&self) -> impl Iterator<Item = &str> {
        self.definition.view().iter().map(|(key, _)| str::from_utf8(key).unwrap_or_default())
    }

    /// Whether it says that it is for classic queues, or was written for Leveret.
    fn is_for_classic_queues(&self) -> bool {
        self.apply_to == ApplyTo::ClassicQueues || self.keys().any(|key| OWN_KEYS.contains(&key))
    }

    /// Whether RabbitMQ would keep it from classic queues for a key that they take here.
    pub(super) fn is_for_quorum_queues_alone(&self) -> bool {
        self.keys().any(|key| QUORUM_KEYS.contains(&key)) && !self.is_for_classic_queues()
    }

    /// As in RabbitMQ, one key that a type of queue does not take rules the whole policy out for it.
    fn suits(&self, subject: Subject) -> bool {
        let Subject::Queue(kind) = subject else { return true };
        let takes = |key: &str, kind| match key {
            "queue-version" => true,
            "target-group-size" => kind == QueueType::Quorum,
            key => arguments::applies(&format!("x-{key}"), kind),
        };
        match kind {
            QueueType::Classic if self.is_for_classic_queues() => {
                self.keys().all(|key| takes(key, kind) || takes(key, QueueType::Quorum))
            }
            QueueType::Classic if self.is_for_quorum_queues_alone() => false,
            _ => self.keys().all(|key| takes(key, kind)),
        }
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
            let lower = own
                .get(key)
                .filter(|own| own.as_integer().is_some() && arguments::as_limit(*own) < arguments::as_limit(imposed));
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

/// A change of policies, for working out what it means for each queue and exchange.
struct Revision {
    all: Arc<PolicySet>,
    added: PolicySet,
}

impl Revision {
    /// The policies that apply from now on, if they are not the `current` ones.
    fn revise(&self, current: Applied, subject: Subject, name: &str) -> Option<Applied> {
        let still_holds =
            [&current.policy, &current.operator_policy].into_iter().flatten().all(|each| self.all.contains(each));
        let applied = match still_holds {
            true => self.added.improve(current.clone(), subject, name),
            false => self.all.applied_to(subject, name),
        };
        (!applied.is_same(&current)).then_some(applied)
    }
}

/// What a change of policies came to.
pub struct PoliciesChanged {
    /// How many of the names had a policy before.
    pub replaced: usize,
    /// Some queue waits for those who hold its messages to report them. See [`Queue::awaits_reports`].
    pub awaits_reports: bool,
}

impl Vhost {
    /// Policies and operator policies.
    pub fn policies(&self) -> Vec<Arc<Policy>> {
        self.lock_catalog().policies.iter().cloned().collect()
    }

    /// Stores the changes, and then applies them to one queue at a time. This blocks.
    ///
    /// Names are matched with no lock held. What is declared meanwhile gets the new policies by itself.
    pub fn change_policies(&self, changes: Vec<PolicyChange>) -> PoliciesChanged {
        let _in_order = self.applying_policies.lock();
        let mut changed = PoliciesChanged { replaced: 0, awaits_reports: false };
        let mut catalog = self.lock_catalog();
        if self.is_deleted() {
            return changed;
        }
        let (all, mut added) = (Arc::make_mut(&mut catalog.policies), PolicySet::default());
        let key = |operator: bool, name: &str| [&[operator.into()], name.as_bytes()].concat();
        for change in changes {
            let existed = match change {
                PolicyChange::Put(policy) => {
                    self.define(Section::Policies, key(policy.operator, &policy.name), Some(&policy));
                    let policy = Arc::new(policy);
                    added.insert(policy.clone());
                    all.insert(policy)
                }
                PolicyChange::Remove { name, operator } => {
                    self.define(Section::Policies, key(operator, &name), None::<()>);
                    added.remove(operator, &name);
                    all.remove(operator, &name)
                }
            };
            changed.replaced += usize::from(existed);
        }
        let revision = Revision { all: catalog.policies.clone(), added };
        let (exchanges, queues) = (self.exchanges(), self.queues());
        drop(catalog);

        for slice in exchanges.chunks(EXCHANGES_AT_ONCE) {
            self.reconfigure_exchanges(slice, &revision);
        }
        for queue in &queues {
            if let Some(applied) = revision.revise(queue.applied(), Subject::Queue(queue.kind), &queue.name) {
                self.reconfigure_queue(queue, applied);
                changed.awaits_reports |= queue.inspect(Queue::awaits_reports);
            }
        }
        self.note_new_routes();
        changed
    }

    fn reconfigure_exchanges(&self, exchanges: &[Arc<HostedExchange>], revision: &Revision) {
        let mut changed = Vec::new();
        for exchange in exchanges {
            if let Some(applied) = revision.revise(exchange.applied(), Subject::Exchange, &exchange.name) {
                let settings = ExchangeSettings::new(exchange, &applied);
                exchange.reconfigure(&self.services, applied, &settings);
                changed.push((exchange.id, settings));
            }
        }
        if changed.is_empty() {
            return;
        }
        let catalog = self.lock_catalog();
        let mut topology = catalog.topology_mut();
        for (id, settings) in changed {
            if let Some(node) = topology.exchanges.get_mut(&id) {
                node.settings = settings;
            }
        }
    }

    fn reconfigure_queue(&self, queue: &Arc<HostedQueue>, applied: Applied) {
        let settings = Settings::new(queue.kind, queue.arguments.view(), applied.definition().view());
        self.note_settings(&settings);
        self.change().with_state(queue, |state, turn| {
            let stored = state.queue.ttl_history();
            state.queue.configure(settings, turn);
            state.queue.touch(turn.now);
            state.applied = applied;
            queue.store_ttl_history(&state.queue, &stored, &self.services.store);
        });
    }
}
