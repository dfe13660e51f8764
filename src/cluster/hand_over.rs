//! Handing leadership over to another node, with no election timeout to wait for.

use std::cmp::Reverse;
use std::time::Duration;

use tokio::sync::watch;

use super::peer::NodeId;
use super::status::DiskCondition;
use super::{ClusterError, Member, Result};
use crate::sys::clock::{sleep, timeout};

/// How long a hand-over waits for the broker to close. Only a disk that hangs makes the last commit take longer.
const RESIGN_TIMEOUT: Duration = Duration::from_millis(2500);
const CATCH_UP_POLL: Duration = Duration::from_millis(5);

impl Member {
    /// Closes the broker, and makes another voter the leader: `wanted`, or else the best one that answers.
    pub(super) async fn hand_over(&self, wanted: Option<NodeId>) -> Result<()> {
        if let Some(condition) = wanted.and_then(|wanted| self.disk_condition_of(wanted))
            && (condition == DiskCondition::Failing || condition > self.disk_condition())
        {
            return Err(ClusterError::Refused("that node cannot lead: its disk is failing, or short of space".into()));
        }
        let metrics = self.observe(Clone::clone);
        let matched = |id| metrics.replication.as_ref().and_then(|all| *all.get(&id)?);
        let mut successors: Vec<_> =
            self.other_voters().into_iter().map(|id| (id, self.disk_condition_of(id))).collect();
        successors
            .retain(|(id, disk)| wanted.is_none_or(|wanted| wanted == *id) && *disk != Some(DiskCondition::Failing));
        // Best is a node that answers heartbeats, then one with a better disk, then one that is not drained, and
        // then one with more of the journal.
        let rank = |&(id, disk): &(NodeId, Option<DiskCondition>)| {
            (disk.is_none(), disk, self.follower_is_draining(id), Reverse(matched(id)))
        };
        while let Some(best) = (0..successors.len()).min_by_key(|&at| rank(&successors[at])) {
            let (successor, _) = successors.remove(best);
            if let Some(contact) = metrics.membership_config.get_node(&successor)
                && self.network.reaches(successor, &contact.address).await
            {
                if wanted.is_some() {
                    self.await_catching_up(successor).await?;
                }
                return self.hand_over_to(successor).await;
            }
        }
        Err(ClusterError::Refused("no running node that votes is there to take over".into()))
    }

    /// A node that lacks entries would lose the election, after the broker had been closed for it.
    async fn await_catching_up(&self, node: NodeId) -> Result<()> {
        let last = self.observe(|metrics| metrics.local_committed);
        let caught_up = async {
            while self.observe(|metrics| metrics.replication.as_ref().and_then(|all| *all.get(&node)?)) < last {
                sleep(CATCH_UP_POLL).await;
            }
        };
        let waited = timeout(2 * self.setup.silence_timeout(), caught_up).await;
        waited.map_err(|_| ClusterError::Refused("that node cannot lead yet: it is behind".into()))
    }

    async fn hand_over_to(&self, successor: NodeId) -> Result<()> {
        struct Resigning<'a>(&'a watch::Sender<usize>);
        impl Drop for Resigning<'_> {
            fn drop(&mut self) {
                self.0.send_modify(|count| *count -= 1);
            }
        }
        self.resigning.send_modify(|count| *count += 1);
        let _resigning = Resigning(&self.resigning);
        let mut known_leader = self.known_leader.subscribe();
        drop(timeout(RESIGN_TIMEOUT, self.tables.lock()).await);
        self.raft.trigger().transfer_leader(successor).await.map_err(|_| ClusterError::NoLeader)?;
        let succeeded = known_leader.wait_for(|state| state.as_ref().is_ok_and(|leader| leader.id != self.id()));
        timeout(self.setup.silence_timeout(), succeeded).await.map(drop).map_err(|_| ClusterError::NoLeader)
    }
}
