//! What a session tells its front end. These pass between nodes, so a change needs a new version of their protocol.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::arguments::QueueType;
use crate::broker::CloseReason;
use crate::message::{FieldTable, Message, Properties};
use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode};
use crate::session::{DeliveryId, SessionError};
use crate::time::Millis;
use crate::vhost::Binding;

#[derive(Serialize, Deserialize)]
pub enum FrontEndEvent<'a> {
    #[serde(borrow)]
    Delivered(FrontEndDelivery<'a>),
    /// The answer to the next `count` publishes.
    Published { count: u64, verdict: PublishVerdict },
    /// The answer to the next call.
    Replied(Result<CallReply, RequestError>),
    /// The broker has cancelled the consumer: its queue has gone, or its user may no longer read that.
    Cancelled { consumer: &'a str },
    /// The broker ends the connection. Tell the client, make the last requests at once, and close.
    Dismissed(Dismissal),
    /// The session has closed, and has given back all that it held. This is the last event, and the last chance to write.
    Closed,
}

#[derive(Serialize, Deserialize)]
pub struct FrontEndDelivery<'a> {
    pub consumer: &'a str,
    /// The connection's deliveries are numbered from 1, over all its consumers.
    pub id: DeliveryId,
    pub message: Cow<'a, Message>,
    /// Use these in place of the message's own. They have what is added on the way out, such as `x-stream-offset`.
    #[serde(borrow)]
    pub properties: Properties<'a>,
    pub redelivered: bool,
    /// How often it has been requeued.
    pub returns: u32,
    /// How long it has been in its queue.
    pub age: Millis,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum PublishVerdict {
    /// It is synced, if it is persistent and in a durable queue.
    Accepted,
    Unroutable,
    /// A queue was full.
    Refused,
    /// It was not allowed, or not valid, or its exchange does not exist.
    Failed(Box<RequestError>),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CallReply {
    Done,
    LoggedIn {
        user: String,
    },
    Opened {
        vhost: Arc<str>,
        cluster_name: String,
    },
    Queue(Box<QueueDescription>),
    /// This many messages have gone.
    Removed(u64),
    Bindings(Vec<Binding>),
    /// If false, the consumer keeps its credit: more is on its way, so ask again in a moment.
    Drained(bool),
    #[cfg(feature = "amqp10")]
    Amqp10(crate::protocol::amqp10::Amqp10Reply),
    #[cfg(feature = "mqtt")]
    Mqtt(crate::protocol::mqtt::MqttReply),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueDescription {
    pub name: Arc<str>,
    pub kind: QueueType,
    pub durable: bool,
    pub exclusive: bool,
    pub auto_delete: bool,
    pub arguments: FieldTable,
    pub ready_messages: u64,
    pub consumers: u64,
    /// This call has created it.
    pub is_new: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Dismissal {
    Closed(CloseReason),
    /// The client has broken a rule, such as the consumer timeout.
    Failed(RequestError),
}

impl std::fmt::Display for Dismissal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Closed(reason) => reason.fmt(f),
            Self::Failed(error) => error.fmt(f),
        }
    }
}

/// A refusal. The text names the cause, in the words that a client of AMQP 0-9-1 gets.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{text}")]
pub struct RequestError {
    pub kind: RequestErrorKind,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum RequestErrorKind {
    LoginRefused,
    /// The virtual host does not exist.
    NoSuchVhost,
    AccessRefused,
    NotFound,
    /// The queue is exclusive to another connection.
    Locked,
    /// An argument or a property is wrong, or differs from that of what exists.
    Invalid,
    TooLarge,
    /// There are too many connections, queues or the like.
    LimitReached,
    NotImplemented,
    /// The broker cannot do it now.
    Unavailable,
}

impl RequestErrorKind {
    pub fn because(self, text: impl Into<String>) -> RequestError {
        RequestError { kind: self, text: text.into() }
    }
}

impl From<SessionError> for RequestError {
    #[cold]
    fn from(error: SessionError) -> Self {
        use crate::broker::OpenError;
        use crate::vhost::{MessageError, VhostError};
        use RequestErrorKind as Kind;
        let special = match &error {
            SessionError::NoSuchVhost(_) => Some(Kind::NoSuchVhost),
            SessionError::VhostRefused { .. } => Some(Kind::AccessRefused),
            SessionError::Open(error) if !matches!(**error, OpenError::Closing(_)) => Some(Kind::LimitReached),
            SessionError::Vhost(error) => match **error {
                VhostError::QueueLimit { .. } | VhostError::RetainedLimit { .. } => Some(Kind::LimitReached),
                VhostError::Message(MessageError::TooLarge { .. }) => Some(Kind::TooLarge),
                _ => None,
            },
            _ => None,
        };
        let ProtocolError { code, text, .. } = error.into();
        let kind = special.unwrap_or(match code {
            ReplyCode::AccessRefused => Kind::AccessRefused,
            ReplyCode::NotFound => Kind::NotFound,
            ReplyCode::ResourceLocked => Kind::Locked,
            ReplyCode::ResourceError => Kind::LimitReached,
            ReplyCode::NotImplemented => Kind::NotImplemented,
            ReplyCode::ConnectionForced | ReplyCode::InternalError => Kind::Unavailable,
            _ => Kind::Invalid,
        });
        Self { kind, text }
    }
}
