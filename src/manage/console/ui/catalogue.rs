//! Which rows of the table of arguments each form offers, and the input that each gets.

use crate::arguments::{ALL_ARGUMENTS, ArgumentKind, ArgumentSpec, ArgumentTarget, ArgumentTopic, QueueType};

/// What a form sets the arguments of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ArgumentForm {
    Queue,
    Exchange,
    Binding,
    Policy,
}

impl ArgumentForm {
    /// The arguments that have a field of their own. Any other can be typed in as text.
    pub fn arguments(self) -> impl Iterator<Item = &'static ArgumentSpec> {
        ALL_ARGUMENTS.iter().copied().filter(move |spec| self.offers(spec))
    }

    fn offers(self, spec: &ArgumentSpec) -> bool {
        // The dialogs ask for the type themselves.
        if matches!(spec.topic, ArgumentTopic::Types | ArgumentTopic::NoEffect) {
            return false;
        }
        match self {
            Self::Queue => spec.is_for_queues(),
            Self::Exchange => spec.is_for(ArgumentTarget::Exchange),
            Self::Binding => spec.is_for(ArgumentTarget::Binding),
            Self::Policy => spec.policy_key().is_some(),
        }
    }

    /// The name that the value is sent under.
    pub fn key(self, spec: &ArgumentSpec) -> &'static str {
        spec.policy_key().filter(|_| self == Self::Policy).unwrap_or(spec.name)
    }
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

/// The types of queue that take an argument, with spaces between them, if only some do. The page's script disables the
/// field while another type is chosen.
pub fn queue_types(spec: &ArgumentSpec) -> Option<String> {
    let kinds = QueueType::ALL.into_iter().filter(|kind| spec.is_for(ArgumentTarget::Queue(*kind)));
    let names: Vec<_> = kinds.map(QueueType::name).collect();
    (!names.is_empty() && names.len() < QueueType::ALL.len()).then(|| names.join(" "))
}
