//! The errors that end a link, a session or a connection, or that reject a message.

use crate::broker::CloseReason;
use crate::message::amqp10::{AmqpDecodeError, AmqpWriter, Descriptor};
use crate::protocol::front_end::{Dismissal, RequestError, RequestErrorKind};

/// With a description of this length, an error still fits the smallest frame.
const MAX_DESCRIPTION: usize = 360;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorCondition {
    InternalError,
    NotFound,
    UnauthorizedAccess,
    DecodeError,
    ResourceLimitExceeded,
    NotAllowed,
    InvalidField,
    NotImplemented,
    ResourceLocked,
    PreconditionFailed,
    ResourceDeleted,
    IllegalState,
    FrameSizeTooSmall,
    FramingError,
    WindowViolation,
    HandleInUse,
    UnattachedHandle,
    TransferLimitExceeded,
    MessageSizeExceeded,
    UnknownTransaction,
    TransactionRollback,
}

impl ErrorCondition {
    fn symbol(self) -> &'static str {
        match self {
            Self::InternalError => "amqp:internal-error",
            Self::NotFound => "amqp:not-found",
            Self::UnauthorizedAccess => "amqp:unauthorized-access",
            Self::DecodeError => "amqp:decode-error",
            Self::ResourceLimitExceeded => "amqp:resource-limit-exceeded",
            Self::NotAllowed => "amqp:not-allowed",
            Self::InvalidField => "amqp:invalid-field",
            Self::NotImplemented => "amqp:not-implemented",
            Self::ResourceLocked => "amqp:resource-locked",
            Self::PreconditionFailed => "amqp:precondition-failed",
            Self::ResourceDeleted => "amqp:resource-deleted",
            Self::IllegalState => "amqp:illegal-state",
            Self::FrameSizeTooSmall => "amqp:frame-size-too-small",
            Self::FramingError => "amqp:connection:framing-error",
            Self::WindowViolation => "amqp:session:window-violation",
            Self::HandleInUse => "amqp:session:handle-in-use",
            Self::UnattachedHandle => "amqp:session:unattached-handle",
            Self::TransferLimitExceeded => "amqp:link:transfer-limit-exceeded",
            Self::MessageSizeExceeded => "amqp:link:message-size-exceeded",
            Self::UnknownTransaction => "amqp:transaction:unknown-id",
            Self::TransactionRollback => "amqp:transaction:rollback",
        }
    }

    #[cold]
    pub fn because(self, description: impl Into<String>) -> AmqpError {
        let mut description = description.into();
        description.truncate(description.floor_char_boundary(MAX_DESCRIPTION));
        AmqpError { condition: self, description: description.into(), info: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AmqpError {
    pub condition: ErrorCondition,
    pub description: Box<str>,
    pub info: Option<ErrorInfo>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErrorInfo {
    /// Tells the sender of a settled message which one it was.
    DeliveryTag(Box<[u8]>),
    InvalidField(&'static str),
}

impl AmqpError {
    pub fn write<'w, 'o>(&self, out: &'w mut AmqpWriter<'o>) -> &'w mut AmqpWriter<'o> {
        out.composite(Descriptor::Error, |fields| {
            fields.symbol(self.condition.symbol()).string(&*self.description);
            if let Some(info) = &self.info {
                fields.map(|entries| {
                    match info {
                        ErrorInfo::DeliveryTag(tag) => entries.symbol("delivery-tag").binary(tag),
                        ErrorInfo::InvalidField(name) => entries.symbol("invalid-field").symbol(name),
                    };
                });
            }
        })
    }

    /// Writes the outcome that rejects a message for this error.
    pub fn write_rejected(&self, out: &mut AmqpWriter<'_>) {
        out.composite(Descriptor::Rejected, |fields| {
            self.write(fields);
        });
    }
}

impl std::fmt::Display for AmqpError {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}: {}", self.condition.symbol(), self.description)
    }
}

impl From<AmqpDecodeError> for AmqpError {
    #[cold]
    fn from(error: AmqpDecodeError) -> Self {
        ErrorCondition::DecodeError.because(error.to_string())
    }
}

impl From<RequestError> for AmqpError {
    fn from(RequestError { kind, text }: RequestError) -> Self {
        use RequestErrorKind as Kind;
        let condition = match kind {
            Kind::LoginRefused | Kind::NoSuchVhost | Kind::AccessRefused => ErrorCondition::UnauthorizedAccess,
            Kind::NotFound => ErrorCondition::NotFound,
            Kind::Locked => ErrorCondition::ResourceLocked,
            Kind::Invalid => ErrorCondition::PreconditionFailed,
            Kind::TooLarge => ErrorCondition::MessageSizeExceeded,
            Kind::LimitReached => ErrorCondition::ResourceLimitExceeded,
            Kind::NotImplemented => ErrorCondition::NotImplemented,
            Kind::Unavailable => ErrorCondition::InternalError,
        };
        condition.because(text)
    }
}

impl From<Dismissal> for AmqpError {
    fn from(dismissal: Dismissal) -> Self {
        match dismissal {
            Dismissal::Failed(error) => error.into(),
            Dismissal::Closed(CloseReason::TokenExpired) => {
                ErrorCondition::UnauthorizedAccess.because("credential expired")
            }
            // RabbitMQ's clients know this condition and these words.
            Dismissal::Closed(reason) => {
                ErrorCondition::InternalError.because(format!("Connection forced: \"{reason}\""))
            }
        }
    }
}

pub fn message_too_large(size: usize, limit: u64) -> AmqpError {
    let text = format!("message size ({size} bytes) > maximum message size ({limit} bytes)");
    ErrorCondition::MessageSizeExceeded.because(text)
}

/// An error that ends more than a link.
#[derive(Debug)]
pub enum FrameFault {
    Session(AmqpError),
    Connection(AmqpError),
}
