//! The status of the cluster, as plain data for operators.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::peer::{ClusterId, Contact, NodeId};

/// From the best to the worst.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum DiskCondition {
    #[default]
    Good,
    /// Free space is under the limit.
    ShortOfSpace,
    /// Writes or reads fail, or hang.
    Failing,
}

/// What a node runs, and the newest that it can speak and read.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct NodeVersions {
    /// Leveret's major, minor and patch version.
    pub release: [u32; 3],
    pub protocol: u32,
    pub format: u32,
}

/// What a node tells its leader of itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct NodeStats {
    pub pid: u32,
    /// Milliseconds.
    pub uptime: u64,
    pub processors: usize,
    pub memory_used: u64,
    pub disk_free: u64,
    pub disk_free_limit: u64,
    pub disk_alarm: bool,
    pub is_draining: bool,
    pub(super) disk: DiskCondition,
    pub(super) accepts_entries: bool,
    pub versions: NodeVersions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Leader,
    Follower,
    /// It is catching up, and does not vote yet.
    Joining,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeStatus {
    pub(super) id: NodeId,
    pub contact: Contact,
    pub role: Role,
    pub running: bool,
    /// How many committed journal entries it lacks. Only a leader knows this and the stats.
    pub lag: Option<u64>,
    pub stats: Option<NodeStats>,
    /// The time since it last answered the leader.
    pub silence: Option<Duration>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterStatus {
    pub(super) cluster: ClusterId,
    pub term: u64,
    /// How many journal entries have been committed, if a leader knows.
    pub committed: u64,
    /// Whether the leader's broker takes clients.
    pub serving: bool,
    /// The data format in force.
    pub format: u32,
    /// In order of name.
    pub nodes: Vec<NodeStatus>,
}

impl ClusterStatus {
    pub fn leader(&self) -> Option<&NodeStatus> {
        self.nodes.iter().find(|node| node.role == Role::Leader)
    }

    /// Whether `node` has the first `entries` of the journal, and a disk that takes more.
    pub fn has_stored(&self, node: &NodeStatus, entries: u64) -> bool {
        node.lag.is_some_and(|lag| self.committed.saturating_sub(lag) >= entries)
            && node.stats.is_some_and(|stats| stats.disk != DiskCondition::Failing)
    }

    pub fn voters(&self) -> impl Iterator<Item = &NodeStatus> {
        self.nodes.iter().filter(|node| node.role != Role::Joining)
    }
}
