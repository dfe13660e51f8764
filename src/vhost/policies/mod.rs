//! Policies: settings that apply to every queue or exchange whose name matches a pattern.
//!
//! Of the policies that match, only the one with the highest priority applies, and likewise one
//! operator policy. Where both give a number the lower wins; otherwise the operator's value does.

pub mod apply;
pub mod set;

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::arguments::{ArgumentTarget, PolicyDefinition, QueueType};
use crate::message::FieldTable;
use crate::pattern::Pattern;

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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Policy {
    pub name: String,
    pub operator: bool,
    pub pattern: Pattern,
    pub apply_to: ApplyTo,
    pub priority: i64,
    pub definition: FieldTable,
}

/// Why a policy does not match a queue or an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PolicyMismatch {
    /// The policy is for other kinds of object.
    Target,
    Name,
    /// This key keeps the policy from this type of queue.
    Key {
        key: &'static str,
        kind: QueueType,
    },
}

impl Policy {
    /// Whether it matches the queue or the exchange that has this name.
    fn matches(&self, target: ArgumentTarget, name: &str) -> bool {
        self.mismatch(target, name).is_none()
    }

    pub fn mismatch(&self, target: ArgumentTarget, name: &str) -> Option<PolicyMismatch> {
        let is_covered = match target {
            ArgumentTarget::Queue(kind) => self.apply_to.covers_queue(kind),
            // Operator policies are only for queues, and no policy applies to the default exchange.
            ArgumentTarget::Exchange => {
                matches!(self.apply_to, ApplyTo::All | ApplyTo::Exchanges) && !self.operator && !name.is_empty()
            }
            ArgumentTarget::Consumer(_) | ArgumentTarget::Binding => false,
        };
        match target {
            _ if !is_covered => Some(PolicyMismatch::Target),
            // A limit or a time to live must not drop what is only on its way to another queue.
            _ if !self.pattern.is_match(name) || name.starts_with(super::OUTBOX_PREFIX) => Some(PolicyMismatch::Name),
            ArgumentTarget::Queue(kind) => {
                self.keys().unsuitable_key(kind).map(|key| PolicyMismatch::Key { key, kind })
            }
            _ => None,
        }
    }

    pub(super) fn keys(&self) -> PolicyDefinition<'_> {
        PolicyDefinition { keys: self.definition.view(), names_classic_queues: self.apply_to == ApplyTo::ClassicQueues }
    }
}

impl ApplyTo {
    pub fn covers_queue(self, kind: QueueType) -> bool {
        match self {
            Self::All | Self::Queues => true,
            Self::Exchanges => false,
            Self::ClassicQueues => kind == QueueType::Classic,
            Self::QuorumQueues => kind == QueueType::Quorum,
            Self::Streams => kind == QueueType::Stream,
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
        PolicyDefinition::merge(own, operator)
    }

    fn is_same(&self, other: &Self) -> bool {
        let addresses =
            |applied: &Self| [&applied.policy, &applied.operator_policy].map(|policy| policy.as_ref().map(Arc::as_ptr));
        addresses(self) == addresses(other)
    }
}
