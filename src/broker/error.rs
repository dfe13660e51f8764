//! Why the broker closes a client's connection, or does not admit it. Each protocol words these for its clients.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum CloseReason {
    #[error("the broker is shutting down")]
    Shutdown,
    #[error(
        "the cluster has ended the session: its node was out of touch with the leader, or its user has lost access"
    )]
    SessionLost,
    #[error("the cluster has no leader, as a majority of its nodes cannot be reached from this one")]
    NoLeader,
    #[error("vhost '{0}' is deleted")]
    VhostDeleted(Arc<str>),
    #[error("user '{0}' is deleted")]
    UserDeleted(String),
    /// An operator closed it, and gave this text.
    #[error("{0}")]
    ByOperator(String),
    /// The socket is closed without a word, as by a network failure.
    #[error("a test has cut it")]
    Cut,
    #[error("the token has expired")]
    TokenExpired,
    /// `ends_session` says that the new one does not go on with what this one has stored.
    #[error("another connection has the same client id")]
    TakenOver { ends_session: bool },
}

/// Why a connection or a channel is not opened.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum OpenError {
    /// The broker is closing all of its connections.
    #[error(transparent)]
    Closing(CloseReason),
    #[error("access to vhost '{vhost}' refused for user '{user}': connection limit ({limit}) is reached")]
    VhostConnectionLimit { vhost: Arc<str>, user: String, limit: u64 },
    #[error("connection refused for user '{user}': user connection limit ({limit}) is reached")]
    UserConnectionLimit { user: String, limit: u64 },
    #[error("number of channels opened for user '{user}' has reached the maximum allowed user limit of ({limit})")]
    UserChannelLimit { user: String, limit: u64 },
}
