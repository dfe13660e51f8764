//! The cluster: its nodes, its leader, and the commands that change them. A node on its own is a cluster of one.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::node::NodeRequest;
use super::{Admin, Error, Health, Management, NodeAdmin, Result};
use crate::broker::access::Tag;
use crate::cluster::{ClusterError, ClusterStatus, NodeStatus, Role};
use crate::config::is_node_name;
use crate::sys::clock::{Instant, sleep};

/// A follower that takes longer than this to store what has been committed does not count as caught up.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(1);
const CATCH_UP_POLL_INTERVAL: Duration = Duration::from_millis(50);

#[derive(Clone, Debug, Deserialize)]
#[serde(tag = "command", rename_all = "snake_case")]
pub enum ClusterRequest {
    Join {
        address: String,
    },
    Forget {
        node: String,
        #[serde(default)]
        offline: bool,
    },
    /// Pairs of an old name and a new one.
    Rename {
        names: Vec<(String, String)>,
    },
    /// To the named node, or away from this one.
    TransferLeadership {
        #[serde(default)]
        to: Option<String>,
    },
    /// Gives up on every other node.
    ForceStandalone {},
}

/// What the operator should know after a command, if anything.
#[derive(Debug, Serialize)]
pub struct ClusterNotice {
    pub notice: Option<String>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ClusterView {
    /// The node that was asked.
    pub node: Arc<str>,
    pub leader: Option<String>,
    pub term: u64,
    /// The data format in force.
    pub data_format: u32,
    /// The nodes that are running and vote.
    pub running_nodes: Vec<String>,
    pub nodes: Vec<MemberView>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberView {
    pub name: String,
    pub running: bool,
    #[serde(flatten)]
    pub place: ClusterPosition,
    /// Known for the running nodes of a cluster that has a leader.
    pub versions: Option<MemberVersions>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct MemberVersions {
    pub leveret: String,
    /// The newest that the node speaks, and the newest that it reads.
    pub cluster_protocol: u32,
    pub data_format: u32,
}

impl MemberVersions {
    fn of(node: &NodeStatus) -> Option<Self> {
        let versions = node.stats?.versions;
        let [major, minor, patch] = versions.release;
        Some(Self {
            leveret: format!("{major}.{minor}.{patch}"),
            cluster_protocol: versions.protocol,
            data_format: versions.format,
        })
    }
}

/// A node's place in its cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterPosition {
    pub role: Role,
    /// How many committed journal entries it lacks, if a leader knows.
    pub lag: Option<u64>,
    pub cluster_address: Option<String>,
    #[serde(default)]
    pub being_drained: bool,
}

impl ClusterPosition {
    pub(super) fn alone(being_drained: bool) -> Self {
        Self { role: Role::Leader, lag: Some(0), cluster_address: None, being_drained }
    }

    pub(super) fn of(node: &NodeStatus) -> Self {
        let being_drained = node.stats.is_some_and(|stats| stats.is_draining);
        Self { role: node.role, lag: node.lag, cluster_address: Some(node.contact.address.clone()), being_drained }
    }
}

impl ClusterView {
    fn new(management: &Management, status: Option<ClusterStatus>) -> Self {
        let node = management.node_name();
        let view = |node: &NodeStatus| MemberView {
            name: node.contact.name.clone(),
            running: node.running,
            place: ClusterPosition::of(node),
            versions: MemberVersions::of(node),
        };
        let term = status.as_ref().map_or(0, |status| status.term);
        let data_format = status.as_ref().map_or(crate::store::NEWEST_FORMAT, |status| status.format);
        let nodes = match status {
            Some(status) => status.nodes.iter().map(view).collect(),
            None => vec![MemberView {
                name: node.to_string(),
                running: management.is_running(),
                place: ClusterPosition::alone(management.is_draining()),
                versions: None,
            }],
        };
        let running = || nodes.iter().filter(|node| node.running && node.place.role != Role::Joining);
        let leader = running().find(|node| node.place.role == Role::Leader).map(|node| node.name.clone());
        Self {
            running_nodes: running().map(|node| node.name.clone()).collect(),
            node,
            leader,
            term,
            data_format,
            nodes,
        }
    }
}

impl From<ClusterError> for Error {
    fn from(error: ClusterError) -> Self {
        match error {
            ClusterError::Refused(reason) => Self::Invalid(reason),
            ClusterError::NoLeader | ClusterError::Unreachable(..) => Self::Unavailable(error.to_string()),
            ClusterError::Store(_) | ClusterError::Raft(_) => Self::Internal(error.to_string()),
        }
    }
}

impl NodeAdmin {
    /// This works even when the cluster has no leader, or the broker is stopped.
    pub async fn cluster(&self) -> Result<ClusterView> {
        self.caller.require(Tag::Monitoring)?;
        let status = self.ask(NodeRequest::ClusterStatus).await?;
        Ok(ClusterView::new(&self.management, status))
    }

    pub async fn change_cluster(&self, command: ClusterRequest) -> Result<ClusterNotice> {
        self.authorize_command(&format!("{command:?}"))?;
        if let ClusterRequest::Rename { names } = &command {
            if names.is_empty() {
                return Err(Error::invalid("no names are given"));
            } else if let Some((_, name)) = names.iter().find(|(_, name)| !is_node_name(name)) {
                return Err(Error::Invalid(format!("{name:?} is not a name of 1 to 255 bytes with no spaces")));
            }
        }
        let notice = self.ask(|reply| NodeRequest::ChangeCluster(command, reply)).await?;
        Ok(ClusterNotice { notice })
    }

    /// Fails if stopping this node would leave a cluster of several without a majority that has caught up.
    ///
    /// Under load a follower always lacks the newest entries. So it counts once it has those that were committed when
    /// the check began. It must also have answered since then, because one that has just stopped still counts as running.
    pub async fn check_quorum(&self) -> Result<Health> {
        self.management.require_running()?;
        let node = self.management.node_name();
        let began = Instant::now();
        let two_heartbeats = self.management.config.cluster_election_timeout.to_duration() / 3;
        let mut goal = None;
        loop {
            let waited = began.elapsed();
            let Some(status) = self.ask(NodeRequest::ClusterStatus).await? else { return Ok(Health::passed()) };
            let entries = *goal.get_or_insert(status.committed);
            let voters = status.voters().count();
            let others = || status.voters().filter(|other| other.running && *other.contact.name != *node);
            let answering = others().filter(|other| other.silence.is_some_and(|silence| silence <= waited));
            let caught_up = answering.filter(|other| status.has_stored(other, entries)).count();
            let reason = match status.leader() {
                None => Some("The cluster has no leader"),
                Some(_) if voters == 1 => return Ok(Health::passed()),
                Some(_) if 2 * caught_up > voters => None,
                Some(_) if 2 * others().count() <= voters => {
                    Some("The cluster would lose its majority if this node were stopped")
                }
                Some(_) if waited >= CATCH_UP_TIMEOUT + two_heartbeats => Some(
                    "The cluster would lose its majority if this node were stopped, since another is silent or behind",
                ),
                Some(_) => {
                    sleep(CATCH_UP_POLL_INTERVAL).await;
                    continue;
                }
            };
            let ClusterView { leader, nodes, .. } = ClusterView::new(&self.management, Some(status));
            let details = json!({ "leader": leader, "nodes": nodes });
            return Ok(match reason {
                Some(reason) => Health::failed(reason, details),
                None => Health::ok(details),
            });
        }
    }
}

impl Admin {
    /// The cluster as this node, which leads it, knows it. `None` for a node with no cluster secret.
    pub(super) fn cluster_status(&self) -> Option<ClusterStatus> {
        self.management.member().map(|member| member.status_as_leader())
    }

    /// The nodes that hold a copy of everything durable, and whether each is running.
    pub(super) fn replicas(&self) -> Vec<(Arc<str>, bool)> {
        match self.management.member() {
            Some(member) => member.voters_heard().into_iter().map(|(name, running)| (name.into(), running)).collect(),
            None => vec![(self.node_name(), true)],
        }
    }

    /// Fails unless every node is running and votes.
    pub(super) fn check_cluster(&self) -> Health {
        let ClusterView { leader, running_nodes, nodes, .. } =
            ClusterView::new(&self.management, self.cluster_status());
        let details = json!({ "leader": leader, "nodes": nodes });
        if running_nodes.len() == nodes.len() {
            Health::ok(details)
        } else {
            Health::failed("A node is down, or still joining", details)
        }
    }
}
