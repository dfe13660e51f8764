//! Why a management operation was not done.

use super::error_text;
use crate::exchange::RouterError;
use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode};
use crate::selector::FilterError;
use crate::vhost::VhostError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The thing asked for does not exist.
    #[error("Not Found")]
    NotFound,
    /// Something that the operation depends on does not exist.
    #[error("{0}")]
    Missing(String),
    /// A wrong name or password. Which of the two is not told.
    #[error("Not_Authorized")]
    LoginFailed,
    #[error("too many logins from this address have failed")]
    Throttled,
    /// Nothing has been done. See [`Caller::attempt`](super::Caller::attempt).
    #[error("the backend for logins has not yet said whether this is allowed")]
    Undecided,
    /// The caller's tags or permissions do not allow it.
    #[error("{0}")]
    Refused(String),
    /// The same, where RabbitMQ's API calls it a bad request.
    #[error("{0}")]
    RefusedAsInvalid(String),
    #[error("{0}")]
    Invalid(String),
    #[error("Refusing to delete virtual host '{0}' because it is protected from deletion")]
    Protected(String),
    #[error(
        "these arguments would drop {0} of the queue's messages, so nothing was changed; force the change to drop them"
    )]
    WouldDrop(u64),
    #[error("the broker is stopped on this node; start it with start_app")]
    NotRunning,
    /// The cluster cannot do it for now.
    #[error("{0}")]
    Unavailable(String),
    #[error("publishing is blocked: {0}")]
    Blocked(String),
    /// A fault of the node, not of the request.
    #[error("{0}")]
    Internal(String),
    /// One of the others, whose text is RabbitMQ's, with the sentence that [`Self::plain`] gives in its place.
    #[error("{terse}")]
    Explained { terse: Box<Self>, plain: String },
}

impl Error {
    pub fn invalid(reason: impl Into<String>) -> Self {
        Self::Invalid(reason.into())
    }

    pub(super) fn explained(self, plain: String) -> Self {
        Self::Explained { terse: self.into(), plain }
    }

    /// The error without its plain sentence, for telling which kind it is.
    pub fn terse(&self) -> &Self {
        if let Self::Explained { terse, .. } = self { terse.terse() } else { self }
    }

    /// Why the caller may not do it, if that is what it is about.
    pub fn refusal(&self) -> Option<&str> {
        if let Self::Refused(reason) | Self::RefusedAsInvalid(reason) = self.terse() { Some(reason) } else { None }
    }

    pub(super) fn refused(reason: &str) -> Self {
        Self::Refused(reason.into())
    }

    /// Turns [`Self::NotFound`] into the absence of something that the operation depends on.
    pub(super) fn or_missing(self, reason: &str) -> Self {
        if self == Self::NotFound { Self::Missing(reason.into()) } else { self }
    }

    /// A policy or parameter that is not accepted, in the words that RabbitMQ's clients look for.
    pub(super) fn validation(reason: impl std::fmt::Display) -> Self {
        Self::Invalid(format!("Validation failed\n\n{reason}\n"))
    }
}

/// RabbitMQ's API passes on the texts that its AMQP clients get.
impl From<Box<VhostError>> for Error {
    fn from(error: Box<VhostError>) -> Self {
        let plain = error_text::of_vhost_error(&error);
        Self::from(ProtocolError::from(error)).explained(plain)
    }
}

impl From<tokio::task::JoinError> for Error {
    fn from(error: tokio::task::JoinError) -> Self {
        Self::Internal(error.to_string())
    }
}

impl From<RouterError> for Error {
    fn from(error: RouterError) -> Self {
        Box::<VhostError>::from(error).into()
    }
}

impl From<FilterError> for Error {
    fn from(error: FilterError) -> Self {
        Box::<VhostError>::from(error).into()
    }
}

impl From<ProtocolError> for Error {
    fn from(error: ProtocolError) -> Self {
        match error.code {
            _ if error.is_undecided => Self::Undecided,
            ReplyCode::NotFound => Self::Missing(error.text),
            ReplyCode::AccessRefused => Self::Refused(error.text),
            ReplyCode::InternalError => Self::Internal(error.text),
            _ => Self::Invalid(error.text),
        }
    }
}
