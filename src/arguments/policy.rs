//! The keys of a policy: checking them, deciding which queues they suit, and merging in an operator policy.

use super::spec::{PolicyAccess, PolicyMatching};
use super::{ALL_ARGUMENTS, ArgumentSpec, QueueType, ValueProblem, find};
use crate::message::{FieldTable, Table, Value};

/// Why a policy may not have a key with some value.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PolicyKeyError {
    /// No policy of this kind may have the key.
    Unknown,
    /// The text completes the sentence "expected ...".
    Expected(&'static str),
    Invalid(ValueProblem),
}

/// Checks one key of a policy, or of an operator policy.
pub fn check_policy_key(key: &str, value: Value<'_>, is_operator: bool) -> Result<(), PolicyKeyError> {
    let by_plugin_key = || find(key).filter(|spec| !spec.plugin_key_on.is_empty());
    let spec = if is_operator {
        find_by_policy_key(key.as_bytes()).filter(|spec| spec.policy == PolicyAccess::OperatorToo)
    } else {
        find_by_policy_key(key.as_bytes()).or_else(by_plugin_key)
    };
    let spec = spec.ok_or(PolicyKeyError::Unknown)?;
    match spec.policy_check {
        Some(check) if (check.accepts)(value) => Ok(()),
        Some(check) => Err(PolicyKeyError::Expected(check.expected)),
        None => spec.kind.check(value).map_err(PolicyKeyError::Invalid),
    }
}

fn find_by_policy_key(key: &[u8]) -> Option<&'static ArgumentSpec> {
    ALL_ARGUMENTS.iter().copied().find(|spec| spec.policy_key().is_some_and(|own| own.as_bytes() == key))
}

/// The keys of one policy.
#[derive(Clone, Copy)]
pub struct PolicyDefinition<'a> {
    pub keys: Table<'a>,
    /// Whether the policy's `apply-to` is `classic_queues`.
    pub names_classic_queues: bool,
}

impl PolicyDefinition<'_> {
    /// A key that keeps the policy from this type of queue. As in RabbitMQ, a single one does.
    pub fn unsuitable_key(self, kind: QueueType) -> Option<&'static str> {
        let takes =
            |spec: &ArgumentSpec, kind| spec.matching == PolicyMatching::EveryQueue || !spec.is_for_other_queues(kind);
        let suits = |spec: &ArgumentSpec| match kind {
            // One such policy may cover classic and quorum queues together, so a key for the latter does no harm.
            QueueType::Classic if self.is_meant_for_classic_queues() => {
                takes(spec, kind) || takes(spec, QueueType::Quorum)
            }
            QueueType::Classic if spec.matching == PolicyMatching::QuorumInRabbitMq => false,
            _ => takes(spec, kind),
        };
        self.specs().find(|spec| !suits(spec))?.policy_key()
    }

    /// Whether RabbitMQ would keep the policy from classic queues because of a key that they take here.
    pub fn is_for_quorum_queues_alone(self) -> bool {
        self.has_key(PolicyMatching::QuorumInRabbitMq) && !self.is_meant_for_classic_queues()
    }

    fn is_meant_for_classic_queues(self) -> bool {
        self.names_classic_queues || self.has_key(PolicyMatching::LeveretOnly)
    }

    fn has_key(self, matching: PolicyMatching) -> bool {
        self.specs().any(|spec| spec.matching == matching)
    }

    /// The rows of its keys. The deduplication plugin's keys are left out, since they suit every queue.
    fn specs(self) -> impl Iterator<Item = &'static ArgumentSpec> {
        self.keys.iter().filter_map(|(key, _)| find_by_policy_key(key))
    }

    /// Merges the keys of a policy with those of an operator policy. Where both give a number, the lower one wins.
    /// Otherwise the operator's value does.
    pub fn merge(ordinary: Table<'_>, operator: Table<'_>) -> FieldTable {
        // A negative number means no limit, so the cast puts it above all others. So does any value but a number.
        let as_limit = |value: Value<'_>| value.as_integer().map_or(u64::MAX, |limit| limit as u64);
        let mut merged = ordinary.retaining(|key| operator.get(key).is_none());
        for (key, imposed) in operator.iter() {
            let lower = ordinary.get(key).filter(|own| as_limit(*own) < as_limit(imposed));
            merged.push(key, lower.unwrap_or(imposed));
        }
        merged
    }
}
