//! The cluster: its nodes, its leader, and the commands that change them. A node on its own is a cluster of one.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::metrics::Family;
use super::node::NodeRequest;
use super::{Admin, Error, Health, NodeAdmin, Result};
use crate::broker::access::Tag;
use crate::cluster::{ClusterError, ClusterStatus, NodeStatus, Role};
use crate::config::is_node_name;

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
}

/// A node's place in its cluster.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ClusterPosition {
    pub role: Role,
    /// How many committed journal entries it lacks, if a leader knows.
    pub lag: Option<u64>,
    pub cluster_address: Option<String>,
}

impl ClusterPosition {
    pub(super) const ALONE: Self = Self { role: Role::Leader, lag: Some(0), cluster_address: None };

    pub(super) fn of(node: &NodeStatus) -> Self {
        Self { role: node.role, lag: node.lag, cluster_address: Some(node.contact.address.clone()) }
    }
}

impl ClusterView {
    fn new(node: Arc<str>, status: Option<ClusterStatus>, running: bool) -> Self {
        let view = |node: &NodeStatus| MemberView {
            name: node.contact.name.clone(),
            running: node.running,
            place: ClusterPosition::of(node),
        };
        let term = status.as_ref().map_or(0, |status| status.term);
        let nodes = match status {
            Some(status) => status.nodes.iter().map(view).collect(),
            None => vec![MemberView { name: node.to_string(), running, place: ClusterPosition::ALONE }],
        };
        let running = || nodes.iter().filter(|node| node.running && node.place.role != Role::Joining);
        let leader = running().find(|node| node.place.role == Role::Leader).map(|node| node.name.clone());
        Self { running_nodes: running().map(|node| node.name.clone()).collect(), node, leader, term, nodes }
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
        self.cluster_view().await
    }

    async fn cluster_view(&self) -> Result<ClusterView> {
        let status = self.ask(NodeRequest::ClusterStatus).await?;
        Ok(ClusterView::new(self.management.node_name(), status, self.management.is_running()))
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

    /// Fails if stopping this node would leave a cluster of several without a majority.
    pub async fn check_quorum(&self) -> Result<Health> {
        self.management.require_running()?;
        let ClusterView { node, leader, running_nodes, nodes, .. } = self.cluster_view().await?;
        let voters = nodes.iter().filter(|node| node.place.role != Role::Joining).count();
        let others_running = running_nodes.iter().filter(|name| ***name != *node).count();
        let details = json!({ "leader": leader, "nodes": nodes });
        Ok(match leader {
            None => Health::failed("The cluster has no leader", details),
            Some(_) if voters > 1 && 2 * others_running <= voters => {
                Health::failed("The cluster would lose its majority if this node were stopped", details)
            }
            Some(_) if voters > 1 => Health::ok(details),
            Some(_) => Health::ok(json!({})),
        })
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
            ClusterView::new(self.node_name(), self.cluster_status(), true);
        let details = json!({ "leader": leader, "nodes": nodes });
        if running_nodes.len() == nodes.len() {
            Health::ok(details)
        } else {
            Health::failed("A node is down, or still joining", details)
        }
    }

    pub(super) fn cluster_families(&self) -> Vec<Family> {
        let Some(ClusterStatus { term, nodes, .. }) = self.cluster_status() else { return Vec::new() };
        let by_node = |name: &str, help, value: fn(&NodeStatus) -> u64| {
            let sample = |node: &NodeStatus| (vec![("node", node.contact.name.as_str().into())], value(node) as f64);
            Family {
                name: format!("leveret_cluster_node_{name}"),
                help,
                samples: nodes.iter().map(sample).collect(),
                sum: None,
            }
        };
        vec![
            Family::single("leveret_cluster_term", "The Raft term, which rises with each election", term as f64),
            by_node("leader", "1 for the leader", |node| (node.role == Role::Leader).into()),
            by_node("running", "1 if the leader hears the node", |node| node.running.into()),
            by_node("voter", "1 once the node has caught up and votes", |node| (node.role != Role::Joining).into()),
            by_node("lag_entries", "Committed journal entries that the node lacks", |node| node.lag.unwrap_or(0)),
        ]
    }
}
