//! How much of the journal a member keeps.
//!
//! It keeps `cluster_log_size` for any node that comes back, and a leader keeps more for followers that are catching
//! up. A follower that cannot catch up now gets nothing more, and needs a snapshot later.

use openraft::LogIdOptionExt;

use super::Member;
use super::peer::NodeId;
use crate::store::usual_journal_size;
use crate::sys::clock::sleep;

/// The most that is kept for a follower that is catching up, as while it receives a snapshot.
const CATCH_UP_BYTES: u64 = 4 << 30;
/// What is kept is also limited to the disk's spare room divided by this, since the files take up to twice as much.
const CATCH_UP_SHARE: u64 = 4;
/// The journal is idle once it has grown by less than `IDLE_BYTES` in each of `IDLE_TICKS` ticks.
const IDLE_BYTES: u64 = 1 << 20;
const IDLE_TICKS: u32 = 10;
/// While it is idle, Raft's thread returns the memory of dropped entries to the system once in this many ticks.
const HEAP_TRIM_TICKS: u32 = 50;

impl Member {
    pub(super) async fn keep_journal_trimmed(&self) {
        let mut next_index = 0;
        let mut idle_ticks = 0_u32;
        loop {
            sleep(self.setup.tick()).await;
            let is_idle = self.log.weight_of(next_index..u64::MAX) < IDLE_BYTES;
            idle_ticks = if is_idle { idle_ticks.wrapping_add(1) } else { 0 };
            next_index = self.observe(|metrics| metrics.last_log_index.map_or(0, |last| last + 1));
            if idle_ticks % HEAP_TRIM_TICKS == IDLE_TICKS {
                crate::sys::heap::trim();
            }
            if self.cannot_write_journal() {
                continue;
            }
            // Under load the files shrink as they are rotated. Otherwise one has to be emptied first.
            if idle_ticks >= IDLE_TICKS && self.gauges.lock().journal_size > usual_journal_size(self.setup.log_size) {
                self.trim_to(0).await;
                self.log.shrink().ok();
            } else {
                self.trim_to(self.setup.log_size).await;
            }
        }
    }

    /// The last entry that each running follower has, if it has any.
    pub(super) fn progress_of_followers(&self) -> Vec<(NodeId, Option<u64>)> {
        let all = self.observe(|metrics| metrics.replication.clone()).into_iter().flatten();
        all.filter(|(id, _)| self.network.last_heartbeat(*id).is_some())
            .map(|(id, matched)| (id, matched.index()))
            .collect()
    }

    fn catch_up_bytes(&self) -> u64 {
        let gauges = *self.gauges.lock();
        let spare = gauges.disk_free.saturating_add(gauges.journal_size).saturating_sub(self.disk().free_limit());
        CATCH_UP_BYTES.min(spare / CATCH_UP_SHARE)
    }

    /// Drops the entries that have `kept` bytes after them, unless a follower is about to need them.
    async fn trim_to(&self, kept: u64) {
        let purged = self.observe(|metrics| metrics.purged.index());
        if self.log.last_before(kept + kept / 4) <= purged {
            return;
        }
        let followers = self.progress_of_followers().into_iter().filter(|(id, _)| self.network.can_catch_up(*id));
        let unneeded = followers.map(|(_, matched)| matched).fold(self.log.last_before(kept), Ord::min);
        let spent = unneeded.max(self.log.last_before(kept + self.catch_up_bytes()));
        // The journal is needed for whatever the tables lack.
        let snapshot = self.observe(|metrics| metrics.snapshot.index());
        if let Some(last) = spent.min(snapshot).filter(|last| Some(*last) > purged) {
            self.network.stop_sending_through(last);
            self.raft.trigger().purge_log(last).await.ok();
        }
        if snapshot < spent {
            self.raft.trigger().snapshot().await.ok();
        }
    }
}
