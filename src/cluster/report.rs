//! How a member finds out the status of its cluster.

use std::time::Duration;

use futures_util::future::join_all;
use openraft::LogIdOptionExt;

use super::opening::PROTOCOLS;
use super::peer::ClusterId;
use super::status::{ClusterStatus, DiskCondition, NodeStats, NodeStatus, NodeVersions, Role};
use super::types::Members;
use super::{ClusterCommand, Member};
use crate::store::NEWEST_FORMAT;
use crate::sys::clock::Instant;

const PROBE_INTERVAL: Duration = Duration::from_secs(2);

impl ClusterStatus {
    /// The members, with no leader and none running.
    pub(super) fn of(cluster: ClusterId, term: u64, format: u32, members: &Members) -> Self {
        let votes = |id| members.get_joint_config().iter().all(|voters| voters.contains(id));
        let mut nodes: Vec<NodeStatus> = Vec::new();
        for (id, contact) in members.nodes() {
            let role = if votes(id) { Role::Follower } else { Role::Joining };
            let node = NodeStatus {
                id: *id,
                contact: contact.clone(),
                role,
                running: false,
                lag: None,
                stats: None,
                silence: None,
            };
            nodes.insert(nodes.partition_point(|earlier| earlier.contact.name <= contact.name), node);
        }
        Self { cluster, term, committed: 0, serving: false, format, nodes }
    }
}

fn own_versions() -> NodeVersions {
    let release = [env!("CARGO_PKG_VERSION_MAJOR"), env!("CARGO_PKG_VERSION_MINOR"), env!("CARGO_PKG_VERSION_PATCH")];
    let release = release.map(|number| number.parse().unwrap_or(0));
    NodeVersions { release, protocol: PROTOCOLS.newest, format: NEWEST_FORMAT }
}

impl Member {
    pub fn stats(&self) -> NodeStats {
        let gauges = *self.gauges.lock();
        let disk = self.disk_condition();
        NodeStats {
            pid: crate::sys::process::id(),
            uptime: self.started.elapsed().as_millis() as u64,
            processors: self.setup.clients.metrics().num_workers(),
            memory_used: gauges.memory_used,
            disk_free: gauges.disk_free,
            disk_free_limit: self.disk().free_limit(),
            disk_alarm: self.disk().is_alarmed() || disk == DiskCondition::Failing,
            is_draining: self.is_draining(),
            disk,
            accepts_entries: self.accepts_entries(),
            versions: own_versions(),
        }
    }

    /// The voters' names, and whether a leader hears each.
    pub fn voters_heard(&self) -> Vec<(String, bool)> {
        let members = self.observe(|metrics| metrics.committed_membership_config.clone());
        let answers = |id| id == self.id() || self.network.last_heartbeat(id).is_some();
        members.voter_ids().filter_map(|id| Some((members.get_node(&id)?.name.clone(), answers(id)))).collect()
    }

    /// The cluster as a leader knows it from its heartbeats.
    pub fn status_as_leader(&self) -> ClusterStatus {
        let metrics = self.observe(Clone::clone);
        let mut status = ClusterStatus::of(
            self.network.cluster,
            metrics.current_term,
            self.disk().format(),
            &metrics.committed_membership_config,
        );
        status.committed = metrics.local_committed.next_index();
        status.serving = self.forwarded_clients.borrow().as_ref().is_some_and(|sender| !sender.is_closed());
        for node in &mut status.nodes {
            if node.id == self.id() {
                node.role = Role::Leader;
                node.lag = Some(0);
                node.stats = Some(self.stats());
                node.silence = Some(Duration::ZERO);
            } else {
                let matched = metrics.replication.as_ref().and_then(|all| *all.get(&node.id)?);
                node.lag = Some(status.committed.saturating_sub(matched.next_index()));
                let heartbeat = self.network.last_heartbeat(node.id);
                node.stats = heartbeat.as_ref().map(|heartbeat| heartbeat.stats);
                node.silence = heartbeat.map(|heartbeat| heartbeat.at.elapsed());
            }
            node.running = node.stats.is_some();
        }
        status
    }

    /// The status as the leader gives it or, if there is no leader, which nodes this one can reach.
    pub async fn status(&self) -> ClusterStatus {
        if let Ok(status) = self.command(ClusterCommand::Status).await {
            return status;
        }
        self.probe_nodes().await
    }

    pub fn term(&self) -> u64 {
        self.observe(|metrics| metrics.current_term)
    }

    /// How many other nodes do not answer this one. However often it is asked, it calls them only now and then.
    pub async fn unreachable_peers(&self) -> usize {
        let silent = |status: ClusterStatus| status.nodes.iter().filter(|node| !node.running).count();
        if self.leads() {
            return silent(self.status_as_leader());
        }
        let mut known = self.unreachable.lock().await;
        if let Some((_, count)) = known.filter(|(at, _)| at.elapsed() < PROBE_INTERVAL) {
            return count;
        }
        let count = silent(self.probe_nodes().await);
        *known = Some((Instant::now(), count));
        count
    }

    async fn probe_nodes(&self) -> ClusterStatus {
        let mut status = self.observe(|metrics| {
            ClusterStatus::of(
                self.network.cluster,
                metrics.current_term,
                self.disk().format(),
                &metrics.membership_config,
            )
        });
        let probe = async |node: &mut NodeStatus| {
            node.running = node.id == self.id() || self.network.reaches(node.id, &node.contact.address).await;
        };
        join_all(status.nodes.iter_mut().map(probe)).await;
        status
    }

    /// Waits until this node votes and the cluster serves clients, for as long as it has a leader and `grace` more.
    pub async fn serving(&self, grace: Duration) -> super::Result<()> {
        let mut last_led = Instant::now();
        loop {
            match self.command(ClusterCommand::Status).await {
                Ok(status) if status.serving && status.voters().any(|node| node.id == self.id()) => return Ok(()),
                Ok(_) => last_led = Instant::now(),
                Err(error) if last_led.elapsed() > grace => return Err(error),
                Err(_) => {}
            }
            crate::sys::clock::sleep(self.setup.timeout / 12).await;
        }
    }
}
