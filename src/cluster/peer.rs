//! How nodes know and reach each other.

use serde::{Deserialize, Serialize};

#[cfg(feature = "cluster")]
pub use super::stream::NodeStream;
use crate::ids::number_type;

number_type! {
    /// Random, and new whenever a node's data is, so that a wiped node cannot pass for its former self.
    pub struct NodeId;
}

number_type! {
    /// Random, so that nodes of two clusters with one secret never mix their journals.
    pub struct ClusterId;
}

impl NodeId {
    /// What a caller that is not a member gives as its own.
    pub const NONE: Self = Self(0);

    pub fn random() -> Self {
        Self(random_id())
    }
}

impl ClusterId {
    pub fn random() -> Self {
        Self(random_id())
    }
}

/// openraft's suite of storage tests numbers its nodes itself.
#[cfg(test)]
impl From<u64> for NodeId {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

fn random_id() -> u64 {
    u64::from_be_bytes(crate::sys::random::secret())
}

/// What a node is called, and where the others reach it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    pub name: String,
    /// `HOST:PORT`.
    pub address: String,
}
