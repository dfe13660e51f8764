//! Why the cluster did not do what it was asked.

use crate::store::StoreError;

#[derive(Debug, thiserror::Error)]
pub enum ClusterError {
    #[error(transparent)]
    Store(#[from] StoreError),
    /// What was asked for makes no sense, or is not safe.
    #[error("{0}")]
    Refused(String),
    #[error("the cluster has no leader, as a majority of its nodes cannot be reached from this one")]
    NoLeader,
    #[error("cannot reach the node at {0}: {1}")]
    Unreachable(String, std::io::Error),
    #[error("replication cannot start: {0}")]
    Raft(String),
}
