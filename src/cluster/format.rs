//! Raising the data format that the cluster has in force.
//!
//! Every member writes that format, whichever it could read, so it can be downgraded and can send snapshots to older
//! nodes. The raise is an entry of the journal. A node marks its directory before it stores that entry, and uses the
//! format once the entry is committed.

use super::Member;
use super::types::Proposal;
use crate::store::NEWEST_FORMAT;

impl Member {
    /// The newest format that all members read. `None` while one does not answer, since it may have been downgraded.
    fn format_read_by_all(&self) -> Option<u32> {
        let members = self.observe(|metrics| metrics.membership_config.clone());
        let mut others = members.nodes().map(|(id, _)| *id).filter(|id| *id != self.id());
        others.try_fold(NEWEST_FORMAT, |all, id| Some(all.min(self.network.last_heartbeat(id)?.stats.versions.format)))
    }

    /// For a leader to call. It does nothing unless every member reads a newer format.
    pub(super) async fn raise_format(&self) {
        let _no_node_joins = self.changing.lock().await;
        let Some(format) = self.format_read_by_all().filter(|format| *format > self.disk().format()) else { return };
        let Ok(leader) = self.leader().await else { return };
        tokio::select! {
            _ = self.raft.client_write(Proposal::Format(format)) => {}
            () = self.leader_lost(&leader) => {}
        }
    }
}
