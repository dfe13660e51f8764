//! Why the arguments of a queue, an exchange or a consumer are not accepted.

use std::fmt;

use super::QueueType;
use crate::message::Value;
use crate::resource::Resource;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ArgumentError {
    #[error("the argument '{name}' of {resource} is invalid: {problem}")]
    InvalidValue { name: &'static str, resource: Resource, problem: ValueProblem },
    /// An argument that names an exchange is not a string.
    #[error("the argument '{name}' of {resource} must be a name, not of type {type_name}")]
    InvalidReference { name: &'static str, resource: Resource, type_name: &'static str },
    #[error("{queue} is a {} queue, which does not take the argument '{name}'", kind.name())]
    WrongQueueType { name: &'static str, queue: Resource, kind: QueueType },
    #[error("x-stream-max-segment-size-bytes is too large")]
    SegmentTooLarge,
    #[error("x-stream-filter-size-bytes must be from 16 to 255")]
    FilterSizeOutOfRange,
    /// A redeclaration differs from what exists, in an argument or a flag. `None` stands for one that is not given.
    #[error("{resource} exists with another value of '{name}'")]
    Inequivalent {
        name: &'static str,
        resource: Resource,
        received: Option<Box<ShownValue>>,
        current: Option<Box<ShownValue>>,
    },
}

/// What is wrong with the value of one argument.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ValueProblem {
    #[error("it cannot be of type {type_name}")]
    WrongType { type_name: &'static str },
    #[error("it must be an integer, not of type {type_name}")]
    NotInteger { type_name: &'static str },
    #[error("{0} is negative")]
    Negative(i64),
    #[error("it cannot be 0")]
    Zero,
    #[error("{0} ms is more than ten years")]
    TimeTooLong(u64),
    #[error("{0} is more than 255")]
    PriorityTooHigh(u64),
    #[error("it must be a name of 1 to 255 bytes")]
    NotAName,
    #[error("it must be an age such as 7D")]
    NotAnAge,
    #[error("it must be an array of milliseconds, or text such as '10s 1m 2h'")]
    NotDelays,
    #[error("{0} is not an offset, a time or an age")]
    NotAnOffset(ShownValue),
    #[error("there is no queue version {0}")]
    UnknownQueueVersion(u64),
    #[error("there is no queue mode '{0}'")]
    UnknownQueueMode(String),
    #[error("there is no queue type '{0}'")]
    UnknownQueueType(String),
    #[error("it must be at-most-once or at-least-once")]
    UnknownDeadLetterStrategy,
    #[error("it must be drop-head, reject-publish or reject-publish-dlx")]
    UnknownOverflow,
    #[error("it must be client-local, balanced, random or least-leaders")]
    UnknownLocator,
    #[error("it must be all, failed, returned or disabled")]
    UnknownRetryType,
    #[error("it must be an existing exchange type")]
    UnknownExchangeType,
    #[error("it needs x-dead-letter-exchange")]
    NoDeadLetterExchange,
    #[error("it is less than x-delayed-retry-min")]
    BelowRetryMinimum,
    #[error("it needs x-cache-ttl or x-cache-size")]
    UnboundedDeduplication,
}

impl ValueProblem {
    /// The error for having this problem in the argument `name` of `resource`.
    pub fn of(self, name: &'static str, resource: &Resource) -> ArgumentError {
        ArgumentError::InvalidValue { name, resource: resource.clone(), problem: self }
    }
}

/// A value from a field table, as an error quotes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ShownValue {
    pub text: String,
    pub type_name: &'static str,
}

impl From<Value<'_>> for ShownValue {
    fn from(value: Value<'_>) -> Self {
        Self { text: value.to_string(), type_name: value.type_name() }
    }
}

impl fmt::Display for ShownValue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "'{}'", self.text)
    }
}
