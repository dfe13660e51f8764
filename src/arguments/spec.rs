//! The columns of the table of arguments.

use super::{ArgumentKind, QueueType};
use crate::message::Value;

/// One row of the table.
pub struct ArgumentSpec {
    pub name: &'static str,
    /// The title of its field in the console.
    pub label: &'static str,
    /// What it does, for the console and the docs.
    pub help: &'static str,
    pub topic: ArgumentTopic,
    /// The page under `docs/` that explains its feature.
    #[cfg_attr(not(test), expect(dead_code, reason = "only the test that writes docs/arguments.md reads it"))]
    pub(super) page: &'static str,
    /// The values that it may have.
    pub kind: ArgumentKind,
    /// What takes it. A queue refuses an argument that only other types of queue take, and so does a consumer.
    pub on: &'static [ArgumentTarget],
    pub(super) default: ArgumentDefault,
    /// The targets whose declarations pass whatever its value is. An invalid value is then ignored, unless the feature
    /// that reads it refuses it.
    pub(super) unchecked_on: &'static [ArgumentTarget],
    /// Whether a redeclaration must give the same value.
    pub(super) compared: bool,
    pub(super) policy: PolicyAccess,
    /// Replaces `kind` when a policy is checked, for the keys where RabbitMQ's rule or its wording differs.
    pub(super) policy_check: Option<PolicyCheck>,
    /// The targets for which a policy may also spell the key with its `x-`, as RabbitMQ's deduplication plugin does.
    /// As in that plugin, such a key overrides the argument.
    pub(super) plugin_key_on: &'static [ArgumentTarget],
    pub(super) precedence: Precedence,
    pub(super) matching: PolicyMatching,
}

impl ArgumentSpec {
    /// The values of the columns that a row leaves out. The columns up to `on` are required.
    pub(super) const USUAL: Self = Self {
        name: "",
        label: "",
        help: "",
        topic: ArgumentTopic::NoEffect,
        page: "",
        kind: ArgumentKind::Any,
        on: &[],
        default: ArgumentDefault::Unset,
        unchecked_on: &[],
        compared: true,
        policy: PolicyAccess::Ordinary,
        policy_check: None,
        plugin_key_on: &[],
        precedence: Precedence::ArgumentWins,
        matching: PolicyMatching::ByQueueType,
    };

    pub fn is_for(&self, target: ArgumentTarget) -> bool {
        self.on.contains(&target)
    }

    /// Whether some type of queue takes it.
    pub fn is_for_queues(&self) -> bool {
        self.on.iter().any(|target| matches!(target, ArgumentTarget::Queue(_)))
    }

    /// Whether the consumers of some type of queue take it.
    pub(super) fn is_for_consumers(&self) -> bool {
        self.on.iter().any(|target| matches!(target, ArgumentTarget::Consumer(_)))
    }

    /// Whether it is an argument of queues that this type does not take.
    pub(super) fn is_for_other_queues(&self, kind: QueueType) -> bool {
        self.is_for_queues() && !self.is_for(ArgumentTarget::Queue(kind))
    }

    /// The default that holds on every target, if it has one.
    pub fn default_value(&self) -> Option<Value<'static>> {
        match self.default {
            ArgumentDefault::Always(value) => Some(value),
            ArgumentDefault::OnQuorum(_) | ArgumentDefault::Unset => None,
        }
    }

    pub fn is_for_policies_alone(&self) -> bool {
        self.precedence == Precedence::PolicyOnly
    }

    pub fn is_for_operator_policies(&self) -> bool {
        self.policy == PolicyAccess::OperatorToo
    }

    /// The key that sets it in a policy, if a policy can. That is its name without the `x-`.
    pub fn policy_key(&self) -> Option<&'static str> {
        (self.policy != PolicyAccess::Never).then(|| self.name.strip_prefix("x-").unwrap_or(self.name))
    }
}

/// Something that has arguments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgumentTarget {
    Queue(QueueType),
    Exchange,
    /// A consumer of this type of queue.
    Consumer(QueueType),
    Binding,
}

/// The heading that an argument is listed under, in the console and in the docs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ArgumentTopic {
    Types,
    Limits,
    DeadLetters,
    Delivery,
    Priorities,
    Routing,
    Deduplication,
    HalfMessages,
    Filters,
    Consuming,
    Federation,
    /// The arguments that are accepted only so that programs written for RabbitMQ work.
    NoEffect,
}

impl ArgumentTopic {
    /// Every topic with its title, in the order in which they are shown.
    pub const ALL: [(Self, &'static str); 12] = [
        (Self::Types, "Types of queue and exchange"),
        (Self::Limits, "Limits and expiry"),
        (Self::DeadLetters, "Dead letters and retries"),
        (Self::Delivery, "Delivery"),
        (Self::Priorities, "Priorities and consumers"),
        (Self::Routing, "Routing and scheduling"),
        (Self::Deduplication, "Deduplication"),
        (Self::HalfMessages, "Half messages"),
        (Self::Filters, "Filters and header matching"),
        (Self::Consuming, "Consuming"),
        (Self::Federation, "Federation"),
        (Self::NoEffect, "Arguments that have no effect"),
    ];
}

/// What holds when neither the declaration nor a policy gives a value.
#[derive(Clone, Copy)]
pub(super) enum ArgumentDefault {
    Unset,
    Always(Value<'static>),
    /// Only a quorum queue has a default.
    OnQuorum(Value<'static>),
}

/// Which policies may set an argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PolicyAccess {
    Never,
    Ordinary,
    /// Both ordinary policies and operator policies may.
    OperatorToo,
}

/// A rule for the value of a policy key.
#[derive(Clone, Copy)]
pub(super) struct PolicyCheck {
    /// Completes the sentence "expected ...".
    pub expected: &'static str,
    pub accepts: fn(Value<'_>) -> bool,
}

/// Which value holds when both the declaration and a policy give one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Precedence {
    ArgumentWins,
    LowerWins,
    /// The policy wins on a quorum queue, and the argument on any other.
    PolicyWinsOnQuorum,
    /// The argument is ignored.
    PolicyOnly,
}

/// How having this key affects which queues a policy matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum PolicyMatching {
    /// As in RabbitMQ, the whole policy is ignored for a type of queue that does not take the argument.
    ByQueueType,
    /// The key does not keep the policy from any type of queue.
    EveryQueue,
    /// RabbitMQ has the key only for quorum queues, while classic queues take it here. So that a policy written for
    /// RabbitMQ keeps its meaning, it matches classic queues only if it shows that it is meant for them.
    QuorumInRabbitMq,
    /// RabbitMQ does not have the key. The policy was therefore written for Leveret, and is meant for classic queues too.
    LeveretOnly,
}
