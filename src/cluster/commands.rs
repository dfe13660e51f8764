//! Changes to the cluster. Any member forwards a command to the leader, which executes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::ChangeMembers;
use serde::{Deserialize, Serialize};

use super::member::RETRY_PAUSE;
use super::messages::ConnectionPurpose;
use super::peer::{Contact, NodeId};
use super::status::ClusterStatus;
use super::types::Members;
use super::wire::{self};
use super::{ClusterError, Member, Result};
use crate::sys::clock::{sleep, timeout};

/// How long a command may take in all.
pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);
/// How many terms of other nodes a transfer tries to end. Without this, two transfers to different nodes would take
/// leadership from each other until they time out.
const MAX_TERMS_OF_TRANSFER: usize = 3;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ClusterCommand {
    Status,
    /// Adds a node, which is made a voter once it has caught up.
    Admit(NodeId, Contact),
    /// A member's settings have changed.
    Announce(NodeId, Contact),
    Leave(NodeId),
    /// Removes a node that is not running, by name.
    Forget(String),
    /// Old and new names, all changed at once.
    Rename(Vec<(String, String)>),
    /// Makes the node with this name the leader.
    Lead(String),
    /// Has the node with this name step down, if it is the leader.
    StepDown(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum CommandRefusal {
    /// The command should be sent again, to the next leader.
    NotNow,
    Never(String),
}

pub type CommandOutcome = Result<ClusterStatus, CommandRefusal>;

impl From<CommandRefusal> for ClusterError {
    fn from(refusal: CommandRefusal) -> Self {
        if let CommandRefusal::Never(reason) = refusal { Self::Refused(reason) } else { Self::NoLeader }
    }
}

impl From<ClusterError> for CommandRefusal {
    fn from(error: ClusterError) -> Self {
        if let ClusterError::Refused(reason) = error { Self::Never(reason) } else { Self::NotNow }
    }
}

pub(super) fn id_of(members: &Members, name: &str) -> Result<NodeId> {
    let found = members.nodes().find(|(_, contact)| contact.name == name).map(|(id, _)| *id);
    found.ok_or_else(|| {
        let mut names: Vec<String> = members.nodes().map(|(_, contact)| contact.name.clone()).collect();
        names.sort();
        names.dedup();
        ClusterError::Refused(format!("the cluster has no node {name:?}; its nodes are {}", names.join(", ")))
    })
}

fn name_is_taken(name: &str) -> ClusterError {
    ClusterError::Refused(format!("another node of the cluster is called {name:?}: give each node its own name"))
}

/// The change that gives members the contacts in `changed`. It is refused if two would share a name.
fn amended(members: &Members, changed: BTreeMap<NodeId, Contact>) -> Result<ChangeMembers<NodeId, Contact>> {
    let mut names = Vec::new();
    for (id, contact) in members.nodes() {
        let name = &changed.get(id).unwrap_or(contact).name;
        if names.contains(&name) {
            return Err(name_is_taken(name));
        }
        names.push(name);
    }
    Ok(ChangeMembers::SetNodes(changed))
}

fn renamed(members: &Members, pairs: Vec<(String, String)>) -> Result<BTreeMap<NodeId, Contact>> {
    let mut changed = BTreeMap::new();
    for (old, name) in pairs {
        let id = id_of(members, &old)?;
        let contact = Contact { name, ..members.get_node(&id).cloned().unwrap_or_default() };
        if changed.insert(id, contact).is_some() {
            return Err(ClusterError::Refused(format!("{old:?} is renamed twice")));
        }
    }
    Ok(changed)
}

impl Member {
    /// Has the leader execute `command`, and returns the cluster's status after it.
    pub async fn command(&self, command: ClusterCommand) -> Result<ClusterStatus> {
        Ok(self.forward_to_leader(command).await?)
    }

    pub async fn leave(&self) -> Result<()> {
        self.command(ClusterCommand::Leave(self.id())).await.map(drop)
    }

    pub(super) async fn forward_to_leader(&self, command: ClusterCommand) -> CommandOutcome {
        let keep_asking = async {
            let mut terms = BTreeSet::new();
            loop {
                let leader = self.leader().await?;
                if matches!(&command, ClusterCommand::Lead(wanted) if !self.is_called(leader.id, wanted)) {
                    terms.insert(leader.term);
                }
                if terms.len() > MAX_TERMS_OF_TRANSFER {
                    return Err(CommandRefusal::Never(
                        "leadership keeps moving: is another transfer under way?".into(),
                    ));
                }
                let ask = async {
                    let mut stream = self
                        .network
                        .dial(leader.id, &leader.address, ConnectionPurpose::Command(command.clone()))
                        .await?;
                    wire::receive(&mut stream, COMMAND_TIMEOUT).await
                };
                let outcome = match leader.id == self.id() {
                    true => self.execute(command.clone()).await,
                    false => tokio::select! {
                        outcome = ask => outcome.unwrap_or(Err(CommandRefusal::NotNow)),
                        () = self.leader_lost(&leader) => Err(CommandRefusal::NotNow),
                    },
                };
                match outcome {
                    Err(CommandRefusal::NotNow) => sleep(RETRY_PAUSE).await,
                    outcome => return outcome,
                }
            }
        };
        timeout(COMMAND_TIMEOUT, keep_asking).await.unwrap_or(Err(CommandRefusal::NotNow))
    }

    fn is_called(&self, id: NodeId, name: &str) -> bool {
        self.observe(|metrics| metrics.membership_config.get_node(&id).is_some_and(|contact| contact.name == name))
    }

    pub(super) async fn execute(&self, command: ClusterCommand) -> CommandOutcome {
        if !self.leads() {
            return Err(CommandRefusal::NotNow);
        } else if !matches!(command, ClusterCommand::Status) {
            let _one_at_a_time = self.changing.lock().await;
            self.apply_command(command).await?;
        }
        Ok(self.status_as_leader())
    }

    async fn apply_command(&self, command: ClusterCommand) -> Result<()> {
        let members = self.observe(|metrics| metrics.membership_config.clone());
        match command {
            ClusterCommand::Status => Ok(()),
            ClusterCommand::Admit(id, contact) => self.admit(&members, id, contact).await,
            ClusterCommand::Announce(id, _) | ClusterCommand::Leave(id) if members.get_node(&id).is_none() => Ok(()),
            ClusterCommand::Announce(id, contact) => self.change(amended(&members, [(id, contact)].into())?).await,
            ClusterCommand::Leave(id) if id == self.id() => self.step_down(None).await,
            ClusterCommand::Leave(id) => self.remove(&members, id).await,
            ClusterCommand::Forget(name) => match id_of(&members, &name)? {
                id if self.is_running(&members, id).await => Err(ClusterError::Refused(format!(
                    "{name:?} is running: stop it first, or have it leave with stop_app and reset"
                ))),
                id => self.remove(&members, id).await,
            },
            ClusterCommand::Rename(pairs) => self.change(amended(&members, renamed(&members, pairs)?)?).await,
            ClusterCommand::Lead(name) => match id_of(&members, &name)? {
                id if id == self.id() => Ok(()),
                id if self.follower_is_draining(id) => {
                    Err(ClusterError::Refused(format!("{name:?} is drained: revive it first")))
                }
                id => self.step_down(Some(id)).await,
            },
            ClusterCommand::StepDown(name) if id_of(&members, &name)? == self.id() => self.step_down(None).await,
            ClusterCommand::StepDown(_) => Ok(()),
        }
    }

    /// Hands over leadership. It always fails, so that the command is sent again and the next leader finishes it.
    async fn step_down(&self, successor: Option<NodeId>) -> Result<()> {
        self.hand_over(successor).await.and(Err(ClusterError::NoLeader))
    }

    async fn is_running(&self, members: &Members, id: NodeId) -> bool {
        let Some(contact) = members.get_node(&id) else { return false };
        id == self.id() || self.network.reaches(id, &contact.address).await
    }

    /// A node that was wiped has a new id, so a stopped member with the same name or address is removed first.
    async fn admit(&self, members: &Members, id: NodeId, contact: Contact) -> Result<()> {
        for (former, known) in members.nodes().filter(|(other, _)| **other != id) {
            if known.name != contact.name && known.address != contact.address {
                continue;
            } else if !self.is_running(members, *former).await {
                self.remove(members, *former).await?;
            } else if known.name == contact.name {
                return Err(name_is_taken(&known.name));
            } else {
                return Err(ClusterError::Refused(format!("{:?} already advertises {}", known.name, known.address)));
            }
        }
        tracing::info!(node = &*contact.name, address = &*contact.address, "a node joins");
        self.change(ChangeMembers::AddNodes([(id, contact)].into())).await
    }

    async fn remove(&self, members: &Members, id: NodeId) -> Result<()> {
        let is_voter = members.voter_ids().any(|voter| voter == id);
        let removal =
            if is_voter { ChangeMembers::RemoveVoters([id].into()) } else { ChangeMembers::RemoveNodes([id].into()) };
        self.change(removal).await?;
        self.network.heartbeats.lock().remove(&id);
        if let Some(contact) = members.get_node(&id) {
            tracing::info!(node = &*contact.name, "a node has left");
        }
        Ok(())
    }

    pub(super) async fn change(&self, change: ChangeMembers<NodeId, Contact>) -> Result<()> {
        let leader = self.leader().await?;
        tokio::select! {
            changed = self.raft.change_membership(change, false) => changed.map(drop).map_err(|error| {
                tracing::debug!(%error, "a change of members failed");
                ClusterError::NoLeader
            }),
            () = self.leader_lost(&leader) => Err(ClusterError::NoLeader),
        }
    }
}
