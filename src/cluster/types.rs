//! The types that openraft is given.

use std::fmt;

use bytes::Bytes;
use openraft::EntryPayload;
use openraft::type_config::alias;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::peer::{Contact, NodeId};
use crate::store::Payload;

openraft::declare_raft_types!(
    pub Types:
        D = Proposal,
        R = (),
        NodeId = NodeId,
        Node = Contact,
        LeaderId = openraft::impls::leader_id_std::LeaderId<u64, NodeId>,
        AsyncRuntime = super::runtime::NodeRuntime,
);

pub type Raft = openraft::Raft<Types, super::machine::Machine>;
pub type Metrics = openraft::RaftMetrics<Types>;
pub type RaftEntry = alias::EntryOf<Types>;
pub type LogId = alias::LogIdOf<Types>;
pub type Term = alias::CommittedLeaderIdOf<Types>;
pub type Vote = alias::VoteOf<Types>;
pub type Members = alias::StoredMembershipOf<Types>;
/// An entry, and the members as of that entry.
pub type Position = alias::SnapshotMetaOf<Types>;

pub fn log_id(term: u64, index: u64) -> LogId {
    LogId::new(Term::new(term), index)
}

/// What a leader proposes, apart from Raft's own entries.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Proposal {
    /// An entry of the broker's. It is stored and sent as it is, so it never passes through serde.
    Operations(#[serde(skip)] Payload),
    /// Puts this data format in force.
    Format(u32),
}

impl fmt::Display for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Operations(operations) => write!(f, "{} bytes", operations.size()),
            Self::Format(format) => write!(f, "data format {format}"),
        }
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// `None` unless it is an entry of the broker's.
pub fn operations_of(entry: &RaftEntry) -> Option<&Payload> {
    if let EntryPayload::Normal(Proposal::Operations(operations)) = &entry.payload { Some(operations) } else { None }
}

pub fn size_of_entry(entry: &RaftEntry) -> usize {
    operations_of(entry).map_or(0, Payload::size)
}

/// Bytes that serialize in one piece, and that are never logged.
#[derive(Clone, PartialEq, Eq)]
pub struct Blob(pub Bytes);

impl fmt::Display for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Blob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for Blob {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

impl<'de> Deserialize<'de> for Blob {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }
}
