//! A member's background tasks: starting them all, making voters of nodes that have caught up, and telling the leader
//! what changed while this node was stopped.

use std::sync::Arc;

use openraft::{ChangeMembers, LogIdOptionExt};

use super::messages::ConnectionPurpose;
use super::peer::Contact;
use super::{ClusterCommand, ClusterError, Member, Result};
use crate::sys::clock::sleep;

/// A node that is within this many bytes of the end of the journal may vote.
const MAX_LAG_TO_VOTE: u64 = 16 << 20;

impl Member {
    pub(super) async fn run_maintenance(self: Arc<Self>) {
        let pause = self.setup.tick();
        let promote = async {
            loop {
                sleep(pause).await;
                if self.leads() {
                    self.promote().await.ok();
                    self.raise_format().await;
                }
            }
        };
        let report = async {
            while let Err(error) = self.report().await {
                if let ClusterError::Refused(reason) = error {
                    return tracing::error!(reason, "the cluster refuses this node's new name");
                }
                sleep(pause).await;
            }
        };
        tokio::join!(
            promote,
            report,
            self.refresh_gauges(),
            self.keep_journal_trimmed(),
            self.watch_followers_disks(),
            self.step_down_on_bad_disk(),
            self.step_down_while_draining(),
            self.avoid_elections_while_unfit(),
        );
    }

    async fn promote(&self) -> Result<()> {
        let _one_at_a_time = self.changing.lock().await;
        let members = self.observe(|metrics| metrics.membership_config.clone());
        // A change of voters takes two steps, and its leader may have failed between them.
        if let [_, wanted] = &members.get_joint_config()[..] {
            return self.change(ChangeMembers::ReplaceAllVoters(wanted.clone())).await;
        }
        let enough = self.log.last_before(MAX_LAG_TO_VOTE).max(members.log_id().index());
        for (id, matched) in self.progress_of_followers() {
            if matched >= enough && members.membership().non_write_voter_ids().any(|learner| learner == id) {
                self.change(ChangeMembers::AddVoterIds([id].into())).await?;
                if let Some(contact) = members.get_node(&id) {
                    tracing::info!(node = &*contact.name, "a node has caught up, and votes");
                }
            }
        }
        Ok(())
    }

    async fn report(&self) -> Result<()> {
        let identity = self.log.identity();
        let configured = &self.setup.contact;
        for id in &identity.given_up {
            self.command(ClusterCommand::Leave(*id)).await?;
        }
        let known = self
            .observe(|metrics| metrics.membership_config.get_node(&self.id()).cloned())
            .ok_or(ClusterError::NoLeader)?;
        let name = if identity.configured_name == configured.name { &known.name } else { &configured.name };
        let contact = Contact { name: name.clone(), address: configured.address.clone() };
        if contact != known {
            self.announce(contact).await?;
        }
        if identity.configured_name != configured.name || !identity.given_up.is_empty() {
            let noted = self.log.amend(|identity| {
                identity.configured_name = configured.name.clone();
                identity.given_up.clear();
            });
            noted.map_err(crate::store::StoreError::from)?;
        }
        Ok(())
    }

    /// The leader cannot call a node that has moved, so that node does not know who leads, and asks anyone.
    async fn announce(&self, contact: Contact) -> Result<()> {
        let command = ClusterCommand::Announce(self.id(), contact);
        let members = self.observe(|metrics| metrics.membership_config.clone());
        for (id, other) in members.nodes().filter(|(id, _)| **id != self.id() && !self.leads()) {
            if self.network.reaches(*id, &other.address).await {
                let hello = self.network.hello(None, ConnectionPurpose::Command(command));
                return super::joining::ask(&self.setup, &other.address, &hello).await.map(drop);
            }
        }
        self.command(command).await.map(drop)
    }
}
