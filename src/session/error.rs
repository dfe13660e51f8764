//! Why a session refuses a request, or cannot go on. Each protocol has its own codes and texts for these.

use std::io;
use std::sync::Arc;

use super::DeliveryId;
use crate::broker::{CloseReason, OpenError};
use crate::store::StoreError;
use crate::time::Millis;
use crate::vhost::VhostError;
use crate::wire::Malformed;

pub(super) type Result<T, E = SessionError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error("{0}")]
    Vhost(Box<VhostError>),
    #[error("{0}")]
    Open(Box<OpenError>),
    #[error("{0}")]
    Closed(CloseReason),
    #[error("vhost {0} not found")]
    NoSuchVhost(Box<str>),
    #[error("access to vhost '{vhost}' refused for user '{user}'")]
    VhostRefused { vhost: Box<str>, user: Box<str> },
    #[error("the connection is open already")]
    AlreadyOpen,
    #[error("only an operator can give priorities to a queue that has messages")]
    AlterationAddsPriorities,

    #[error("the exchange's name is not UTF-8")]
    ExchangeNotUtf8,
    #[error("the message's properties are malformed: {0}")]
    MalformedProperties(Malformed),
    #[error("a part of {size} bytes is longer than the {missing} that the body lacks")]
    BodyTooLong { size: usize, missing: usize },
    #[error("unfinished messages on this connection exceed {limit} bytes")]
    TooMuchUnfinished { limit: usize },
    #[error("cannot keep an unfinished message in the data directory: {0}")]
    Spool(io::Error),
    #[error("an unfinished message or transaction holds disk space that is needed")]
    SpoolStalled,

    #[error("attempt to reuse consumer tag '{0}'")]
    ConsumerTagInUse(Arc<str>),
    #[error("reply consumer already set")]
    SecondReplyConsumer,
    #[error("reply consumer cannot acknowledge")]
    ReplyConsumerWithAcks,
    #[error("fast reply consumer does not exist")]
    NoReplyConsumer,
    #[error("delivery {} is not waiting to be settled", .0.0)]
    UnknownDelivery(DeliveryId),
    #[error("too many unacknowledged deliveries on this connection")]
    TooManyUnacked,
    #[error("a delivery on channel {channel} was not settled within {timeout} ms")]
    ConsumerTimeout { channel: u16, timeout: Millis },
    #[error("exchange 'amq.delivery' takes the routing key 'extend' or 'reason', not '{0}'")]
    UnknownDeliveryRequest(Box<str>),
    #[error("a publish to exchange 'amq.delivery' needs the header 'x-delivery-tag', an integer from 0")]
    NoDeliveryTag,
    #[error("the reasons for unsettled deliveries on this connection exceed {limit} bytes: reject sooner")]
    TooManyReasons { limit: usize },

    #[error("cannot switch from tx to confirm mode")]
    ConfirmsInTransaction,
    #[error("cannot switch from confirm to tx mode")]
    TransactionWithConfirms,
    #[error("channel is not transactional")]
    NotTransactional,
    #[error("uncommitted messages on this connection exceed {limit} bytes: commit sooner")]
    TooMuchUncommitted { limit: usize },
}

impl SessionError {
    /// Whether it waits for a backend to say if the request is allowed.
    pub fn is_undecided(&self) -> bool {
        matches!(self, Self::Vhost(error) if error.is_undecided())
    }
}

impl From<Box<VhostError>> for SessionError {
    fn from(error: Box<VhostError>) -> Self {
        Self::Vhost(error)
    }
}

impl From<StoreError> for SessionError {
    fn from(error: StoreError) -> Self {
        Self::Vhost(error.into())
    }
}

impl From<OpenError> for SessionError {
    fn from(error: OpenError) -> Self {
        Self::Open(error.into())
    }
}

/// An error on a channel that no request has caused.
#[derive(Debug)]
pub struct ChannelFailure {
    pub channel: u16,
    pub error: SessionError,
}
