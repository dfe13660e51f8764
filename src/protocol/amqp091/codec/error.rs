//! The errors that a client is told about, each with its AMQP reply code.

use std::fmt;

use crate::wire::Malformed;

pub type Result<T, E = ProtocolError> = std::result::Result<T, E>;

/// The reply codes of AMQP 0-9-1 that close a channel or a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u16)]
pub enum ReplyCode {
    ConnectionForced = 320,
    AccessRefused = 403,
    NotFound = 404,
    ResourceLocked = 405,
    PreconditionFailed = 406,
    FrameError = 501,
    CommandInvalid = 503,
    ChannelError = 504,
    UnexpectedFrame = 505,
    ResourceError = 506,
    NotAllowed = 530,
    NotImplemented = 540,
    InternalError = 541,
}

impl ReplyCode {
    /// Whether the code closes the whole connection rather than one channel.
    pub fn closes_connection(self) -> bool {
        !(400..500).contains(&(self as u16))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::ConnectionForced => "CONNECTION_FORCED",
            Self::AccessRefused => "ACCESS_REFUSED",
            Self::NotFound => "NOT_FOUND",
            Self::ResourceLocked => "RESOURCE_LOCKED",
            Self::PreconditionFailed => "PRECONDITION_FAILED",
            Self::FrameError => "FRAME_ERROR",
            Self::CommandInvalid => "COMMAND_INVALID",
            Self::ChannelError => "CHANNEL_ERROR",
            Self::UnexpectedFrame => "UNEXPECTED_FRAME",
            Self::ResourceError => "RESOURCE_ERROR",
            Self::NotAllowed => "NOT_ALLOWED",
            Self::NotImplemented => "NOT_IMPLEMENTED",
            Self::InternalError => "INTERNAL_ERROR",
        }
    }

    /// An error with this code. `text` names the thing at fault.
    pub fn because(self, text: impl Into<String>) -> ProtocolError {
        ProtocolError { code: self, text: text.into(), names_method: true, is_undecided: false }
    }
}

/// A refusal. Handlers return it with `?`, and one place turns it into a close frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProtocolError {
    pub code: ReplyCode,
    pub text: String,
    /// Whether the close frame names the method that was being handled.
    pub names_method: bool,
    /// It is no refusal yet: the request is to be repeated once a backend has answered.
    pub is_undecided: bool,
}

impl ProtocolError {
    /// A short string that is not UTF-8. RabbitMQ blames the frame for that, and not its method.
    #[cold]
    pub fn malformed_text() -> Self {
        Self { names_method: false, ..ReplyCode::FrameError.because("Malformed UTF-8 in shortstr") }
    }

    /// The text of the close frame, cut to the 255 bytes that it holds.
    pub fn reply_text(&self) -> String {
        let mut text = self.to_string();
        if text.len() > 255 {
            text.truncate(text.floor_char_boundary(252));
            text.push_str("...");
        }
        text
    }
}

impl fmt::Display for ProtocolError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} - {}", self.code.name(), self.text)
    }
}

impl std::error::Error for ProtocolError {}

impl From<Malformed> for ProtocolError {
    fn from(cause: Malformed) -> Self {
        ReplyCode::FrameError.because(format!("cannot decode frame: {cause}"))
    }
}
