//! Forming a cluster, changing its nodes, and changing its leader.

use std::time::Duration;

use serde_json::json;

use super::node::{POLL_INTERVAL, START_TIMEOUT};
use crate::manage::ctl::api::timed_out;
use crate::manage::ctl::cell::items;
use crate::manage::ctl::error::{CtlExit, Result};
use crate::manage::ctl::output::CommandOutput;
use crate::manage::ctl::session::CtlSession;
use crate::sys::clock::Instant;

const ALL_ON_DISK: &str = "Every node keeps its data on disk, whatever type it is given.";

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum NodeType {
    #[value(alias = "disk")]
    Disc,
    Ram,
}

#[derive(clap::Subcommand)]
#[command(rename_all = "snake_case")]
pub enum MembershipSubcommand {
    /// Makes this node, which has to be empty, a member of another node's cluster
    JoinCluster {
        /// The cluster port of any running member
        #[arg(value_name = "HOST[:PORT]")]
        address: String,
        /// Changes nothing: every node keeps its data on disk
        #[arg(long)]
        ram: bool,
        #[arg(long, hide = true, conflicts_with = "ram")]
        disc: bool,
    },
    /// Removes a node that is not running from the cluster
    ForgetClusterNode {
        name: String,
        /// Do not ask a majority, since it is gone for good
        #[arg(long)]
        offline: bool,
    },
    /// Gives nodes new names, all at once
    RenameClusterNode {
        #[arg(required = true, value_names = ["OLD", "NEW"], num_args = 2..)]
        names: Vec<String>,
    },
    /// Changes nothing: every node keeps its data on disk
    ChangeClusterNodeType {
        #[arg(value_name = "TYPE", ignore_case = true)]
        kind: NodeType,
    },
    /// Moves the lead to the named node, or away from this one
    TransferLeadership { name: Option<String> },
    /// Makes the last surviving node a cluster of its own, with what it holds
    ForceStandalone,
    /// Waits until so many nodes are running and vote
    AwaitOnlineNodes { count: usize },
}

impl MembershipSubcommand {
    pub fn run(self, session: &CtlSession) -> Result<CommandOutput> {
        let node = session.node_name()?;
        let mut notices = Vec::new();
        let command = match self {
            Self::JoinCluster { address, ram, .. } => {
                session.announce(format!("Clustering node {node} with {address}"));
                if ram {
                    notices.push(ALL_ON_DISK);
                }
                json!({ "command": "join", "address": address })
            }
            Self::ForgetClusterNode { name, offline } => {
                session.announce(format!("Removing node {name} from the cluster"));
                json!({ "command": "forget", "node": name, "offline": offline })
            }
            Self::RenameClusterNode { names } => {
                let (pairs, []) = names.as_chunks::<2>() else {
                    return Err(CtlExit::Usage.because("names come in pairs: an old one, then a new one"));
                };
                let shown: Vec<_> = pairs.iter().map(|pair| pair.join(" to ")).collect();
                session.announce(format!("Renaming {} ...", shown.join(", ")));
                json!({ "command": "rename", "names": pairs })
            }
            Self::ChangeClusterNodeType { .. } => return Ok(CommandOutput::Note(ALL_ON_DISK.into())),
            Self::TransferLeadership { name } => {
                let direction = name.as_ref().map_or_else(|| format!("away from {node}"), |name| format!("to {name}"));
                session.announce(format!("Moving the lead {direction} ..."));
                json!({ "command": "transfer_leadership", "to": name })
            }
            Self::ForceStandalone => {
                session.announce(format!("Giving up on every node but {node} ..."));
                json!({ "command": "force_standalone" })
            }
            Self::AwaitOnlineNodes { count } => {
                session.announce(format!("Will wait for at least {count} nodes to join the cluster of {node} ..."));
                return await_nodes(session, count, session.options.timeout.unwrap_or(START_TIMEOUT));
            }
        };
        let answer = session.api.post("node/cluster", &command)?;
        if let Some(notice) = answer["notice"].as_str() {
            notices.insert(0, notice);
        }
        Ok(if notices.is_empty() { CommandOutput::Done } else { CommandOutput::Note(notices.join(" ")) })
    }
}

fn await_nodes(session: &CtlSession, count: usize, time_limit: Duration) -> Result<CommandOutput> {
    let began = Instant::now();
    while items(&session.api.get_json("node/cluster")?["running_nodes"]).count() < count {
        if began.elapsed() >= time_limit {
            return Err(timed_out(time_limit));
        }
        crate::sys::thread::sleep(POLL_INTERVAL);
    }
    Ok(CommandOutput::Done)
}
