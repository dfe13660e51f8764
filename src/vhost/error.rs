//! Why an operation in a virtual host is not done.
//!
//! An error says what happened and to what. Each protocol chooses the code and the words that its clients get, and
//! may use the sentence here where that is the one they expect.

use std::sync::Arc;

use crate::arguments::{ArgumentError, QueueType};
use crate::exchange::RouterError;
use crate::resource::{Permission, Resource, ResourceKind};
use crate::selector::FilterError;
use crate::store::StoreError;

/// The error is boxed, which keeps results small on the path of every message.
pub type Result<T, E = Box<VhostError>> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum VhostError {
    #[error("no {0}")]
    NotFound(Resource),
    #[error("{permission} access to {resource} refused for user '{user}'")]
    AccessRefused { permission: Permission, resource: Resource, user: String },
    #[error("{permission} access to topic '{key}' in {exchange} refused for user '{user}'")]
    TopicRefused { permission: Permission, key: String, exchange: Resource, user: String },
    #[error("binding to the broker's log needs the tag administrator, unless log_exchange is true")]
    LogRefused,
    /// A backend has been asked. Nothing has been done, so the request can be repeated.
    #[error("the backend has not yet said whether this is allowed")]
    Undecided,

    // Declaring and deleting.
    #[error("operation not permitted on the default exchange")]
    DefaultExchange,
    #[error("{kind} name '{name}' contains reserved prefix 'amq.*'")]
    ReservedName { kind: ResourceKind, name: Arc<str> },
    #[error("deletion of system {0} not allowed")]
    BuiltInExchange(Resource),
    #[error("unknown exchange type '{0}'")]
    UnknownExchangeType(Box<str>),
    #[error("{0} is exclusive to another connection, or was declared with another value of exclusive")]
    ExclusiveQueue(Resource),
    #[error("a {} queue needs a name", .0.name())]
    UnnamedQueue(QueueType),
    /// Only a classic queue can be auto-delete, exclusive or transient.
    #[error("invalid property '{property}' for {queue}")]
    ClassicOnlyProperty { property: &'static str, queue: Resource },
    #[error("cannot declare queue '{queue}': queue limit in vhost '{vhost}' ({limit}) is reached")]
    QueueLimit { queue: Arc<str>, vhost: Arc<str>, limit: u64 },
    #[error("the retained messages in vhost '{vhost}' have reached the limit '{setting}'")]
    RetainedLimit { vhost: Arc<str>, setting: &'static str },
    #[error("{0} in use")]
    InUse(Resource),
    #[error("{0} not empty")]
    NotEmpty(Resource),
    #[error(transparent)]
    Argument(ArgumentError),
    #[error(transparent)]
    Router(RouterError),

    // Publishing.
    #[error("cannot publish to internal {0}")]
    InternalExchange(Resource),
    #[error(transparent)]
    Message(MessageError),
    #[error(
        "routing takes too long: send fewer CC and BCC keys or smaller headers, or use fewer bindings with filters"
    )]
    RouteTooCostly,
    #[error("the explanation would take too long, or have over {max_steps} steps")]
    ExplanationTooLong { max_steps: usize },
    #[error("the transaction is too large for one commit, so nothing was committed: commit after fewer messages")]
    TransactionTooLarge,
    #[error("{0} is full, so nothing was committed")]
    TransactionOverflows(Resource),
    #[error("a test has refused a publish, so nothing was committed")]
    TransactionRefusedByTest,

    // Consuming.
    #[error("{0} in exclusive use")]
    ExclusiveConsumer(Resource),
    #[error("{queue} has reached its limit of {limit} consumers that filter or read a stream")]
    TooManyScanningConsumers { queue: Resource, limit: usize },
    #[error("{queue} has reached its limit of {limit} different values of x-priority")]
    TooManyConsumerPriorities { queue: Resource, limit: usize },
    #[error("{0} does not support a prefetch limit that consumers share")]
    SharedPrefetch(Resource),
    #[error("consumer prefetch count is not set for stream {0}")]
    StreamWithoutPrefetch(Resource),
    #[error("automatic acknowledgement not supported by stream {0}")]
    StreamWithoutAcks(Resource),
    #[error(transparent)]
    Filter(FilterError),

    // Getting, purging and moving.
    #[error("{0} is a stream, so single messages cannot be taken from it")]
    GetFromStream(Resource),
    #[error("{0} has a single active consumer, so single messages cannot be taken from it")]
    GetWithSingleActiveConsumer(Resource),
    #[error("{0} is a stream, so it cannot be purged")]
    PurgeOfStream(Resource),
    #[error("{0} cannot be altered to or from a stream; only classic and quorum can be exchanged")]
    StreamTypeAltered(Resource),
    #[error("{0} has had its type or its priorities altered too often; let its oldest messages leave first")]
    AlteredTooOften(Resource),
    #[error("messages cannot leave the stream {0}")]
    MoveFromStream(Resource),
    #[error("{0} is full")]
    QueueFull(Resource),
    #[error("{0} has a message TTL of 0 and delivers to no consumer, so messages would expire at once")]
    WouldExpire(Resource),

    #[error("cannot read the data directory: {0}")]
    Unreadable(StoreError),
}

impl VhostError {
    pub fn is_refusal(&self) -> bool {
        matches!(self, Self::AccessRefused { .. } | Self::TopicRefused { .. } | Self::LogRefused)
    }

    pub fn is_undecided(&self) -> bool {
        matches!(self, Self::Undecided)
    }

    pub fn is_not_found(&self) -> bool {
        matches!(self, Self::NotFound(_))
    }
}

/// What is wrong with a message that a client publishes.
#[derive(Debug, thiserror::Error)]
pub enum MessageError {
    #[error("message size {size} is larger than configured max size {limit}")]
    TooLarge { size: u64, limit: usize },
    #[error("user_id property set to '{claimed}' but authenticated user was '{user}'")]
    ForeignUserId { claimed: String, user: String },
    #[error("the expiration '{text}' is invalid: {problem}")]
    InvalidExpiration { text: String, problem: ExpirationProblem },
    /// `CC` or `BCC`.
    #[error("the header '{name}' must be an array, not of type {type_name}")]
    CopyHeaderType { name: &'static str, type_name: &'static str },
    #[error("invalid header '{name}': expected {expected}")]
    InvalidHeader { name: &'static str, expected: &'static str },
    /// A header that schedules the message.
    #[error("invalid header '{name}': expected {expected}, got '{value}'")]
    InvalidDelay { name: &'static str, expected: &'static str, value: String },
}

#[derive(Debug, thiserror::Error)]
pub enum ExpirationProblem {
    #[error("it is not a number")]
    NotANumber,
    #[error("'{0}' follows the number")]
    TrailingText(String),
    #[error("it is negative")]
    Negative,
    #[error("it is more than ten years")]
    TooLong,
}

/// Lets `?` box the errors of the parts of a virtual host.
macro_rules! boxed_from {
    ($($source:ty => $variant:ident),*) => {
        $(impl From<$source> for Box<VhostError> {
            #[cold]
            fn from(error: $source) -> Self {
                Self::new(VhostError::$variant(error))
            }
        })*
    };
}

boxed_from! {
    ArgumentError => Argument, RouterError => Router, MessageError => Message, FilterError => Filter,
    StoreError => Unreadable
}
