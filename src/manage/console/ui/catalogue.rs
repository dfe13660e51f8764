//! Which rows of the table of arguments each form offers, and the input that each gets.

use crate::arguments::{
    ALL_ARGUMENTS, ArgumentKind, ArgumentSpec, ArgumentTarget, ArgumentTopic, HASH_HEADER, HASH_PROPERTY, HEADER_MATCH,
    QueueType,
};
use crate::exchange::ExchangeType;

/// What a form sets the arguments of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgumentForm {
    Queue,
    Exchange,
    Binding,
    KeyBinding,
    Policy,
}

impl ArgumentForm {
    /// The arguments that have a field of their own. Any other can be typed in as text.
    pub fn arguments(self) -> impl Iterator<Item = &'static ArgumentSpec> {
        ALL_ARGUMENTS.iter().copied().filter(move |spec| self.offers(spec))
    }

    fn offers(self, spec: &ArgumentSpec) -> bool {
        // The dialogs ask for the type themselves.
        let is_type = spec.topic == ArgumentTopic::Types && !is_for_hashing(spec);
        let is_policy = matches!(self, Self::Policy);
        if is_type || spec.topic == ArgumentTopic::NoEffect || (spec.is_for_policies_alone() && !is_policy) {
            return false;
        }
        match self {
            Self::Queue => spec.is_for_queues(),
            Self::Exchange => spec.is_for(ArgumentTarget::Exchange),
            Self::Binding => spec.is_for(ArgumentTarget::Binding),
            Self::KeyBinding => spec.is_for(ArgumentTarget::Binding) && spec.name != HEADER_MATCH.name(),
            Self::Policy => spec.policy_key().is_some(),
        }
    }

    /// The choices of type that take an argument, with spaces between them. The page's script disables its field while
    /// another is chosen. For a policy a choice is its `apply-to`, with `operator-` before it for an operator policy.
    pub fn types(self, spec: &ArgumentSpec) -> Option<String> {
        let takes = |kind| spec.is_for(ArgumentTarget::Queue(kind));
        let types: Vec<String> = match self {
            Self::Queue => {
                QueueType::ALL.into_iter().filter(|kind| takes(*kind)).map(|kind| kind.name().into()).collect()
            }
            Self::Exchange if is_for_hashing(spec) => vec![ExchangeType::ConsistentHash.name().into()],
            Self::Exchange | Self::Binding | Self::KeyBinding => return None,
            Self::Policy => {
                let targets = [
                    ("all", true),
                    ("queues", spec.is_for_queues()),
                    ("classic_queues", takes(QueueType::Classic)),
                    ("quorum_queues", takes(QueueType::Quorum)),
                    ("streams", takes(QueueType::Stream)),
                    ("exchanges", spec.is_for(ArgumentTarget::Exchange)),
                ];
                let prefixes: &[&str] = if spec.is_for_operator_policies() { &["", "operator-"] } else { &[""] };
                let taking = targets.into_iter().filter(|(_, is_taken)| *is_taken);
                taking.flat_map(|(target, _)| prefixes.iter().map(move |prefix| format!("{prefix}{target}"))).collect()
            }
        };
        Some(types.join(" "))
    }

    /// The name that the value is sent under.
    pub fn key(self, spec: &ArgumentSpec) -> &'static str {
        spec.policy_key().filter(|_| self == Self::Policy).unwrap_or(spec.name)
    }
}

fn is_for_hashing(spec: &ArgumentSpec) -> bool {
    [HASH_HEADER.name(), HASH_PROPERTY.name()].contains(&spec.name)
}

/// How a value is asked for, read and shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgumentInput {
    Count,
    Bytes,
    Time,
    Flag,
    Text,
    Exchange,
    Choice(&'static [&'static str]),
}

impl ArgumentInput {
    pub fn of(spec: &ArgumentSpec) -> Self {
        use ArgumentKind as Kind;
        match spec.kind {
            Kind::Integer
            | Kind::Count
            | Kind::Positive
            | Kind::PositiveOrText
            | Kind::Priority
            | Kind::Version
            | Kind::Limit => Self::Count,
            Kind::Bytes => Self::Bytes,
            Kind::Time | Kind::PositiveTime | Kind::PositiveTimeOrText | Kind::UnboundedTime => Self::Time,
            Kind::Flag | Kind::FlagOrText => Self::Flag,
            Kind::ExchangeName => Self::Exchange,
            Kind::Word(words, _) => Self::Choice(words),
            Kind::Any
            | Kind::Text
            | Kind::Texts
            | Kind::Name
            | Kind::Age
            | Kind::Delays
            | Kind::QueueType
            | Kind::StreamOffset => Self::Text,
        }
    }
}
