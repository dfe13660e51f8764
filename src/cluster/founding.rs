//! Starting a node's [`Member`], and founding a cluster for it if its data directory is in none.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use openraft::{EntryPayload, Membership};

use super::identity::MemberIdentity;
use super::machine::Machine;
use super::membership::{MembershipRecord, leave_if_alone};
use super::peer::{ClusterId, Contact, NodeId};
use super::retry::Retrying;
use super::types::{RaftEntry, Vote, log_id};
use super::{Member, Result, Setup};
use crate::store::{Replica, StoreError};
use crate::sys::failure;
use crate::sys::net::TcpListener;

impl Setup {
    /// Starts this node's member: in the cluster that it is in, or else in a new one of its own.
    pub async fn start(self, listener: TcpListener) -> Result<Arc<Member>> {
        let replica = self.replica.clone();
        let contact = self.contact.clone();
        let identity = failure::spawn_blocking(move || load_or_found(&replica, contact));
        Member::start(self, identity.await.map_err(|_| StoreError::Stopped)??, listener).await
    }
}

/// The identity that the directory has in its cluster, after founding one if need be. This blocks.
fn load_or_found(replica: &Replica, mut contact: Contact) -> Result<MemberIdentity> {
    let configured_name = contact.name.clone();
    match MembershipRecord::read(replica)? {
        Some(membership) if membership.is_alone() && membership.members.voter_ids().count() > 1 => {
            tracing::warn!("every other node has been given up on: founding a new cluster on this node's data");
            // A rename holds until the `node_name` setting changes.
            if membership.identity.configured_name == configured_name
                && let Some(name) = membership.name()
            {
                contact.name = name;
            }
            leave_if_alone(replica)?;
        }
        Some(membership) => return Ok(membership.identity),
        None => {}
    }
    Ok(found(replica, contact, configured_name)?)
}

/// Makes an ordinary directory the only member of a new cluster. What it holds becomes the first snapshot.
fn found(replica: &Replica, contact: Contact, configured_name: String) -> Result<MemberIdentity, StoreError> {
    replica.disk().local_log()?;
    let mut machine = Machine::open(Retrying::without_retries(replica.clone()), Arc::default())?;
    let progress = replica.progress()?;
    let node = NodeId::random();
    let first = log_id(1, progress.folded);
    let members = Membership::new(vec![BTreeSet::from([node])], BTreeMap::from([(node, contact)]));
    let payload = EntryPayload::Membership(members.expect("the voter is a node"));
    machine.apply_one(RaftEntry { log_id: first, payload }, Some(progress));
    replica.fold_now()?;
    let vote = Some(Vote::new(1, node));
    let identity = MemberIdentity {
        cluster: ClusterId::random(),
        node,
        configured_name,
        vote,
        purged: Some(first),
        given_up: [].into(),
    };
    identity.save(replica)?;
    Ok(identity)
}
