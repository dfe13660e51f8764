//! Why a link has stopped. No text has a password.

use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode};
use crate::store::StoreError;
use crate::vhost::VhostError;
use crate::wire::Malformed;

pub type Result<T, E = LinkError> = std::result::Result<T, E>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum LinkError {
    /// A broker has closed a channel, or with channel 0 the connection.
    #[error("{uri} answered {code} {text}")]
    Refused { uri: String, channel: u16, code: u16, text: String },
    #[error("{0}")]
    Other(String),
}

impl LinkError {
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self::Other(format!("{cause:#}"))
    }

    pub fn is(&self, wanted: ReplyCode) -> bool {
        matches!(self, Self::Refused { code, .. } if *code == wanted as u16)
    }

    /// Whether only one request was refused, and the connection goes on.
    pub fn is_of_request(&self) -> bool {
        matches!(self, Self::Refused { channel: super::client::CONTROL, .. })
    }

    /// Says where it happened, unless it does already.
    pub fn at(self, place: impl std::fmt::Display) -> Self {
        if let Self::Other(cause) = self { Self::Other(format!("{place}: {cause}")) } else { self }
    }
}

macro_rules! from_causes {
    ($($cause:ty),*) => {
        $(impl From<$cause> for LinkError {
            fn from(cause: $cause) -> Self {
                Self::new(cause)
            }
        })*
    };
}

from_causes!(anyhow::Error, std::io::Error, Box<VhostError>, StoreError, ProtocolError, Malformed);
