//! How a data directory enters a cluster and leaves it. No [`Member`] runs on it meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use openraft::{EntryPayload, Membership};
use tokio::sync::watch;

use super::commands::{COMMAND_TIMEOUT, Outcome, named};
use super::identity::Identity;
use super::log::from_journal;
use super::machine::{Machine, position};
use super::retry::Retrying;
use super::status::ClusterStatus;
use super::types::{Blob, ClusterId, Contact, Entry, Members, NodeId, Vote, log_id};
use super::wire::{self, Hello, ProbeReply, Purpose, STALL};
use super::{ClusterCommand, ClusterError, Member, Result, Setup, blocking, listener};
use crate::store::{Replica, StoreError};
use crate::sys::clock::Instant;
use crate::sys::failure;
use crate::sys::net::TcpListener;

const WAITING_LOG_INTERVAL: Duration = Duration::from_secs(10);

/// A member's own record of its cluster.
pub struct MembershipRecord {
    identity: Identity,
    members: Members,
}

impl Member {
    pub fn membership(&self) -> MembershipRecord {
        let members = self.observe(|now| Members::clone(&now.membership_config));
        MembershipRecord { identity: self.log.identity(), members }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }
}

impl MembershipRecord {
    /// `None` if the directory is in no cluster. This blocks.
    pub fn read(replica: &Replica) -> Result<Option<Self>, StoreError> {
        let Some(identity) = Identity::load(replica)? else { return Ok(None) };
        replica.fold_now()?;
        let progress = replica.progress()?;
        let mut members = position(&progress)?.last_membership;
        replica.read(progress.folded + 1, |entry| {
            if let Entry { log_id, payload: EntryPayload::Membership(newer) } = from_journal(entry)? {
                members = Members::new(Some(log_id), newer);
            }
            Ok(true)
        })?;
        Ok(Some(Self { identity, members }))
    }

    /// The names of the other voters that have not been given up on.
    pub fn others(&self) -> Vec<String> {
        let others =
            self.members.voter_ids().filter(|id| *id != self.identity.node && !self.identity.given_up.contains(id));
        others.filter_map(|id| Some(self.members.get_node(&id)?.name.clone())).collect()
    }

    /// Whether no other node has a say in this one's data. That is not so for one that is still joining.
    pub fn is_alone(&self) -> bool {
        self.others().is_empty() && self.members.voter_ids().any(|id| id == self.identity.node)
    }

    /// Whether the voters that have not been given up on can elect a leader.
    pub fn can_start(&self) -> bool {
        self.is_alone() || 2 * (self.others().len() + 1) > self.members.voter_ids().count()
    }

    pub fn name(&self) -> Option<String> {
        self.members.get_node(&self.identity.node).map(|contact| contact.name.clone())
    }

    pub fn status(&self) -> ClusterStatus {
        let mut status = ClusterStatus::of(
            self.identity.cluster,
            self.identity.vote.map_or(0, |vote| vote.leader_id.term),
            &self.members,
        );
        status.nodes.retain(|node| !self.identity.given_up.contains(&node.id));
        status
    }

    /// Whether the node at `address` is in the same cluster.
    pub async fn includes(&self, setup: &Setup, address: &str) -> Result<bool> {
        let reply = wire::probe(&setup.tls, address, None, STALL).await;
        Ok(reply.map_err(|error| ClusterError::Unreachable(address.into(), error))?.cluster
            == Some(self.identity.cluster))
    }

    /// Notes that the node called `name`, or else every other voter, is gone for good, unless one answers. Once that
    /// is saved, a majority removes them at the next start or, if no other voter is left, this node founds a new cluster.
    pub async fn give_up_on(&mut self, setup: &Setup, name: Option<&str>) -> Result<()> {
        let refuse = |reason: &str| Err(ClusterError::Refused(reason.into()));
        if !self.members.voter_ids().any(|id| id == self.identity.node) {
            return refuse("this node has not finished joining, so it lacks the cluster's data");
        }
        for name in name.map_or_else(|| self.others(), |name| vec![name.into()]) {
            let id = named(&self.members, &name)?;
            let address = self.members.get_node(&id).map_or("", |contact| &contact.address);
            if id == self.identity.node {
                return refuse("a node cannot forget itself: have it leave with reset");
            } else if wire::probe(&setup.tls, address, Some((self.identity.cluster, id)), setup.silence_timeout())
                .await
                .is_ok()
            {
                return refuse(&format!("{name:?} is running: stop it first"));
            }
            self.identity.given_up.insert(id);
        }
        Ok(())
    }

    /// No member may be running. This blocks.
    pub fn save(&self, replica: &Replica) -> Result<()> {
        Ok(self.identity.save(replica)?)
    }
}

/// Makes the directory of a node that is alone in its cluster an ordinary one, counting all of its
/// journal as committed. A directory that others have a say in is refused. This blocks.
pub fn leave_if_alone(replica: &Replica) -> Result<()> {
    let Some(membership) = MembershipRecord::read(replica)? else { return Ok(()) };
    if !membership.is_alone() {
        let with = if membership.others().is_empty() {
            String::new()
        } else {
            format!(" with {}", membership.others().join(", "))
        };
        return Err(ClusterError::Refused(format!("this node is in a cluster{with}")));
    }
    replica.read(replica.progress()?.folded + 1, |entry| {
        let index = entry.index;
        let payload = from_journal(entry)?.payload;
        replica.fold(index, if let EntryPayload::Normal(Blob(operations)) = payload { Some(operations) } else { None });
        if replica.is_congested() { replica.fold_now() } else { Ok(()) }.map(|()| true)
    })?;
    replica.fold_now()?;
    Ok(replica.write_member_file(None)?)
}

/// Makes an ordinary directory the only member of a new cluster. What it holds becomes the first snapshot.
fn found(replica: &Replica, contact: Contact, configured_name: String) -> Result<Identity, StoreError> {
    replica.disk().local_log()?;
    let mut machine = Machine::open(Retrying::new(replica.clone(), watch::channel(true).1), Arc::default())?;
    let progress = replica.progress()?;
    let (node, first) = (NodeId::random(), log_id(1, progress.folded));
    let members = Membership::new(vec![BTreeSet::from([node])], BTreeMap::from([(node, contact)]));
    let payload = EntryPayload::Membership(members.expect("the voter is a node"));
    machine.apply_one(Entry { log_id: first, payload }, Some(progress));
    replica.fold_now()?;
    let vote = Some(Vote::new(1, node));
    let identity = Identity {
        cluster: ClusterId::random(),
        node,
        configured_name,
        vote,
        purged: Some(first),
        given_up: [].into(),
    };
    identity.save(replica).map(|()| identity)
}

/// Has the node at `address` take an order to its leader.
pub(super) async fn ask(setup: &Setup, address: &str, command: ClusterCommand) -> Result<ClusterStatus> {
    let asked = async {
        let mut stream = wire::dial(
            &setup.tls,
            address,
            &Hello { from: NodeId::NONE, to: None, purpose: Purpose::Command(command) },
        )
        .await?;
        wire::receive::<Outcome>(&mut stream, COMMAND_TIMEOUT + STALL).await
    };
    Ok(asked.await.map_err(|error| ClusterError::Unreachable(address.into(), error))??)
}

/// A place in a cluster, granted and not yet taken up.
pub struct Admission(Identity);

impl Admission {
    /// The directory has to be empty. This blocks.
    pub fn take_up(self, replica: &Replica) -> Result<(), StoreError> {
        self.0.save(replica)
    }
}

impl Setup {
    /// Asks the cluster of the node at `address` for a place in it.
    pub async fn apply_to(&self, address: &str) -> Result<Admission> {
        let node = NodeId::random();
        let cluster = ask(self, address, ClusterCommand::Admit(node, self.contact.clone())).await?.cluster;
        Ok(Admission(Identity { cluster, node, configured_name: self.contact.name.clone(), ..Identity::default() }))
    }

    /// Whether [`Self::start`] has to find `peers` first, which can take any time. This blocks.
    pub fn needs_peers(&self, peers: &[String]) -> Result<bool, StoreError> {
        Ok(!peers.is_empty() && Identity::load(&self.replica)?.is_none() && self.replica.is_empty()?)
    }

    /// Starts this node's member: in the cluster that it is in, or else in a new one of its own.
    pub async fn start(self, listener: TcpListener) -> Result<Arc<Member>> {
        let (replica, mut contact) = (self.replica.clone(), self.contact.clone());
        let identity = failure::spawn_blocking(move || {
            let configured_name = contact.name.clone();
            match MembershipRecord::read(&replica)? {
                Some(membership) if membership.is_alone() && membership.members.voter_ids().count() > 1 => {
                    tracing::warn!("every other node has been given up on: founding a new cluster on this node's data");
                    contact.name = membership
                        .name()
                        .filter(|_| membership.identity.configured_name == configured_name)
                        .unwrap_or(contact.name);
                    leave_if_alone(&replica)?;
                }
                Some(membership) => return Ok::<_, ClusterError>(membership.identity),
                None => {}
            }
            Ok(found(&replica, contact, configured_name)?)
        });
        Member::start(self, identity.await.map_err(|_| StoreError::Stopped)??, listener).await
    }

    /// Returns once this empty node has a place in the cluster of `peers`, or is the one to found it.
    ///
    /// A cluster is founded only when every peer says that it is in none, and then by the one with the
    /// lowest address, so that two are never founded.
    pub async fn find_peers(&self, peers: &[String], listener: &TcpListener) -> Result<()> {
        let address = self.contact.address.clone();
        let answer = move |mut stream, hello: Hello| {
            let reply = ProbeReply { cluster: None, address: address.clone() };
            async move {
                if hello.to.is_some() || !matches!(hello.purpose, Purpose::Probe) {
                    return Err(wire::refuse(&mut stream, "it is still looking for its peers".into()).await);
                }
                wire::welcome(&mut stream).await?;
                wire::send(&mut stream, &reply).await
            }
        };
        let search = async {
            let mut log_at = Instant::now() + self.silence_timeout();
            loop {
                match self.meet(peers).await {
                    Ok(admission) => return admission,
                    Err(reason) if log_at <= Instant::now() => {
                        log_at = Instant::now() + WAITING_LOG_INTERVAL;
                        tracing::warn!(%reason, "waiting for the nodes in cluster_peers");
                    }
                    Err(_) => {}
                }
                crate::sys::clock::sleep(self.timeout / 3).await;
            }
        };
        let admission = tokio::select! {
            admission = search => admission,
            () = listener::listen(listener, self, answer) => None,
        };
        let replica = self.replica.clone();
        Ok(blocking(move || admission.map_or(Ok(()), |admission| admission.take_up(&replica))).await?)
    }

    /// One round of asking. `None` means that this node is to found the cluster.
    async fn meet(&self, peers: &[String]) -> Result<Option<Admission>> {
        let answers =
            join_all(peers.iter().map(|peer| wire::probe(&self.tls, peer, None, self.silence_timeout()))).await;
        let mut obstacle = None;
        for (peer, answer) in peers.iter().zip(answers) {
            obstacle = match answer {
                Ok(ProbeReply { cluster: Some(_), .. }) => match self.apply_to(peer).await {
                    Ok(admission) => return Ok(Some(admission)),
                    Err(error) => Some(error),
                },
                Ok(ProbeReply { address, .. }) if address < self.contact.address => {
                    obstacle.or(Some(ClusterError::Refused(format!("{address} has yet to found the cluster"))))
                }
                Ok(_) => obstacle,
                Err(error) => Some(ClusterError::Unreachable(peer.clone(), error)),
            };
        }
        obstacle.map_or(Ok(None), Err)
    }
}
