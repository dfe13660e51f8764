//! Changes to the cluster. Any member takes an order to the leader, which carries it out.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use openraft::ChangeMembers;
use serde::{Deserialize, Serialize};

use super::member::RETRY_PAUSE;
use super::status::ClusterStatus;
use super::types::{Contact, Members, NodeId};
use super::wire::{self, Purpose};
use super::{ClusterError, Member, Result};
use crate::sys::clock::{sleep, timeout};

/// How long an order may take in all.
pub(super) const COMMAND_TIMEOUT: Duration = Duration::from_secs(20);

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
    /// Moves the lead to the node with this name.
    Lead(String),
    /// Moves the lead away from the node with this name, if it has it.
    StepDown(String),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Refusal {
    /// Ask whoever leads next.
    NotNow,
    Never(String),
}

pub type Outcome = Result<ClusterStatus, Refusal>;

impl From<Refusal> for ClusterError {
    fn from(refusal: Refusal) -> Self {
        if let Refusal::Never(reason) = refusal { Self::Refused(reason) } else { Self::NoLeader }
    }
}

impl From<ClusterError> for Refusal {
    fn from(error: ClusterError) -> Self {
        if let ClusterError::Refused(reason) = error { Self::Never(reason) } else { Self::NotNow }
    }
}

pub(super) fn named(members: &Members, name: &str) -> Result<NodeId> {
    let found = members.nodes().find(|(_, contact)| contact.name == name).map(|(id, _)| *id);
    found.ok_or_else(|| {
        let names: BTreeSet<_> = members.nodes().map(|(_, contact)| contact.name.as_str()).collect();
        ClusterError::Refused(format!(
            "the cluster has no node {name:?}; its nodes are {}",
            Vec::from_iter(names).join(", ")
        ))
    })
}

fn taken(name: &str) -> ClusterError {
    ClusterError::Refused(format!("another node of the cluster is called {name:?}: give each node its own name"))
}

/// The members' contacts with `changed` in place, unless two would have one name.
fn amended(members: &Members, changed: BTreeMap<NodeId, Contact>) -> Result<ChangeMembers<NodeId, Contact>> {
    let mut names = BTreeSet::new();
    let mut all = members.nodes().map(|(id, contact)| &changed.get(id).unwrap_or(contact).name);
    match all.find(|name| !names.insert(*name)) {
        Some(name) => Err(taken(name)),
        None => Ok(ChangeMembers::SetNodes(changed)),
    }
}

fn renamed(members: &Members, pairs: Vec<(String, String)>) -> Result<BTreeMap<NodeId, Contact>> {
    let mut changed = BTreeMap::new();
    for (old, name) in pairs {
        let id = named(members, &old)?;
        let contact = Contact { name, ..members.get_node(&id).cloned().unwrap_or_default() };
        if changed.insert(id, contact).is_some() {
            return Err(ClusterError::Refused(format!("{old:?} is renamed twice")));
        }
    }
    Ok(changed)
}

impl Member {
    /// Has the leader carry out `order`, and returns how the cluster then stands.
    pub async fn command(&self, command: ClusterCommand) -> Result<ClusterStatus> {
        Ok(self.take_to_leader(command).await?)
    }

    pub async fn leave(&self) -> Result<()> {
        self.command(ClusterCommand::Leave(self.id())).await.map(drop)
    }

    pub(super) async fn take_to_leader(&self, command: ClusterCommand) -> Outcome {
        let keep_asking = async {
            loop {
                let leader = self.leader().await?;
                let ask = async {
                    let mut stream =
                        self.network.dial(leader.id, &leader.address, Purpose::Command(command.clone())).await?;
                    wire::receive(&mut stream, COMMAND_TIMEOUT).await
                };
                let outcome = match leader.id == self.id() {
                    true => self.carry_out(command.clone()).await,
                    false => tokio::select! {
                        outcome = ask => outcome.unwrap_or(Err(Refusal::NotNow)),
                        () = self.leader_lost(&leader) => Err(Refusal::NotNow),
                    },
                };
                match outcome {
                    Err(Refusal::NotNow) => sleep(RETRY_PAUSE).await,
                    outcome => return outcome,
                }
            }
        };
        timeout(COMMAND_TIMEOUT, keep_asking).await.unwrap_or(Err(Refusal::NotNow))
    }

    pub(super) async fn carry_out(&self, command: ClusterCommand) -> Outcome {
        if !self.leads() {
            return Err(Refusal::NotNow);
        } else if !matches!(command, ClusterCommand::Status) {
            let _one_at_a_time = self.changing.lock().await;
            self.apply_command(command).await?;
        }
        Ok(self.status_as_leader())
    }

    async fn apply_command(&self, command: ClusterCommand) -> Result<()> {
        let members = self.observe(|now| now.membership_config.clone());
        match command {
            ClusterCommand::Status => Ok(()),
            ClusterCommand::Admit(id, contact) => self.admit(&members, id, contact).await,
            ClusterCommand::Announce(id, _) | ClusterCommand::Leave(id) if members.get_node(&id).is_none() => Ok(()),
            ClusterCommand::Announce(id, contact) => self.change(amended(&members, [(id, contact)].into())?).await,
            ClusterCommand::Leave(id) if id == self.id() => self.step_down(None).await,
            ClusterCommand::Leave(id) => self.remove(&members, id).await,
            ClusterCommand::Forget(name) => match named(&members, &name)? {
                id if self.is_running(&members, id).await => Err(ClusterError::Refused(format!(
                    "{name:?} is running: stop it first, or have it leave with stop_app and reset"
                ))),
                id => self.remove(&members, id).await,
            },
            ClusterCommand::Rename(pairs) => self.change(amended(&members, renamed(&members, pairs)?)?).await,
            ClusterCommand::Lead(name) => match named(&members, &name)? {
                id if id == self.id() => Ok(()),
                id => self.step_down(Some(id)).await,
            },
            ClusterCommand::StepDown(name) if named(&members, &name)? == self.id() => self.step_down(None).await,
            ClusterCommand::StepDown(_) => Ok(()),
        }
    }

    /// Hands over the lead, and leaves the order for the next leader to finish.
    async fn step_down(&self, successor: Option<NodeId>) -> Result<()> {
        self.hand_over(successor).await.and(Err(ClusterError::NoLeader))
    }

    async fn is_running(&self, members: &Members, id: NodeId) -> bool {
        let Some(contact) = members.get_node(&id) else { return false };
        id == self.id() || self.network.reaches(id, &contact.address).await
    }

    /// A node that comes back empty takes the place of its former self.
    async fn admit(&self, members: &Members, id: NodeId, contact: Contact) -> Result<()> {
        for (former, known) in members.nodes().filter(|(other, _)| **other != id) {
            if known.name != contact.name && known.address != contact.address {
                continue;
            } else if !self.is_running(members, *former).await {
                self.remove(members, *former).await?;
            } else if known.name == contact.name {
                return Err(taken(&known.name));
            } else {
                return Err(ClusterError::Refused(format!("{:?} already advertises {}", known.name, known.address)));
            }
        }
        tracing::info!(node = &*contact.name, address = &*contact.address, "a node joins");
        self.change(ChangeMembers::AddNodes([(id, contact)].into())).await
    }

    async fn remove(&self, members: &Members, id: NodeId) -> Result<()> {
        let votes = members.voter_ids().any(|voter| voter == id);
        self.change(if votes {
            ChangeMembers::RemoveVoters([id].into())
        } else {
            ChangeMembers::RemoveNodes([id].into())
        })
        .await?;
        self.network.heartbeats.lock().remove(&id);
        members.get_node(&id).inspect(|contact| tracing::info!(node = &*contact.name, "a node has left"));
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
