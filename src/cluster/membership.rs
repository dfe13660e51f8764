//! What a data directory knows of its cluster. An operator can read and change this while no [`Member`] runs on it.

use openraft::EntryPayload;

use super::commands::id_of;
use super::identity::MemberIdentity;
use super::log::from_journal;
use super::machine::position;
use super::status::ClusterStatus;
use super::types::{Members, RaftEntry, operations_of};
use super::wire::{self, STALL_TIMEOUT};
use super::{ClusterError, Member, Result, Setup};
use crate::store::{Replica, StoreError};

/// A member's own record of its cluster.
pub struct MembershipRecord {
    pub(super) identity: MemberIdentity,
    pub(super) members: Members,
    format: u32,
}

impl Member {
    pub fn membership(&self) -> MembershipRecord {
        let members = self.observe(|metrics| Members::clone(&metrics.membership_config));
        MembershipRecord { identity: self.log.identity(), members, format: self.disk().format() }
    }

    pub fn setup(&self) -> &Setup {
        &self.setup
    }
}

impl MembershipRecord {
    /// `None` if the directory is in no cluster. This blocks.
    pub fn read(replica: &Replica) -> Result<Option<Self>, StoreError> {
        let Some(identity) = MemberIdentity::load(replica)? else { return Ok(None) };
        replica.fold_now()?;
        let progress = replica.progress()?;
        let mut members = position(&progress)?.last_membership;
        replica.read(progress.folded + 1, |entry| {
            if let RaftEntry { log_id, payload: EntryPayload::Membership(newer) } = from_journal(entry)? {
                members = Members::new(Some(log_id), newer);
            }
            Ok(true)
        })?;
        Ok(Some(Self { identity, members, format: replica.disk().format() }))
    }

    /// The names of the other voters that have not been given up on.
    pub fn others(&self) -> Vec<String> {
        let others =
            self.members.voter_ids().filter(|id| *id != self.identity.node && !self.identity.given_up.contains(id));
        others.filter_map(|id| Some(self.members.get_node(&id)?.name.clone())).collect()
    }

    /// Whether this is the only voter left. A node that is still joining is not a voter, so it is never alone.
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
            self.format,
            &self.members,
        );
        status.nodes.retain(|node| !self.identity.given_up.contains(&node.id));
        status
    }

    /// Whether the node at `address` is in the same cluster.
    pub async fn includes(&self, setup: &Setup, address: &str) -> Result<bool> {
        let reply = wire::probe(&setup.tls, address, None, STALL_TIMEOUT).await;
        let reply = reply.map_err(|error| ClusterError::Unreachable(address.into(), error))?;
        Ok(reply.cluster == Some(self.identity.cluster))
    }

    /// Notes that the node called `name`, or else every other voter, is gone for good, unless one answers. Once that
    /// is saved, a majority removes them at the next start. If no other voter is left, this node founds a new cluster.
    pub async fn give_up_on(&mut self, setup: &Setup, name: Option<&str>) -> Result<()> {
        let refuse = |reason: &str| Err(ClusterError::Refused(reason.into()));
        if !self.members.voter_ids().any(|id| id == self.identity.node) {
            return refuse("this node has not finished joining, so it lacks the cluster's data");
        }
        for name in name.map_or_else(|| self.others(), |name| vec![name.into()]) {
            let id = id_of(&self.members, &name)?;
            let address = self.members.get_node(&id).map_or("", |contact| &contact.address);
            if id == self.identity.node {
                return refuse("a node cannot forget itself: have it leave with reset");
            }
            let expected = Some((self.identity.cluster, id));
            if wire::probe(&setup.tls, address, expected, setup.silence_timeout()).await.is_ok() {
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
/// journal as committed. It is refused if there are other voters. This blocks.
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
        replica.fold(index, operations_of(&from_journal(entry)?).cloned());
        if replica.is_congested() {
            replica.fold_now()?;
        }
        Ok(true)
    })?;
    replica.fold_now()?;
    Ok(replica.write_member_file(None)?)
}
