//! The condition of a member's disk. A node with a bad disk steps down, and stays out of elections.

use std::time::Duration;

use super::peer::NodeId;
use super::status::DiskCondition;
use super::{Member, Setup};
use crate::sys::clock::{Instant, sleep};
use crate::sys::failure;

/// A read or a write counts as hung when it is late by this many election timeouts, and by no less than the floor.
const HUNG_TIMEOUTS: u32 = 4;
const HUNG_FLOOR: Duration = Duration::from_secs(3);
/// How much a node takes into its journal, and so into memory, while it cannot fold. It has to take some, since
/// the settlements that would make room come that way too.
const MAX_UNFOLDED: u64 = 64 << 20;

/// Figures that take a system call, which Raft's thread does not wait for.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gauges {
    pub memory_used: u64,
    pub disk_free: u64,
    pub journal_size: u64,
}

impl Gauges {
    /// This blocks, and brings the disk alarm up to date.
    pub fn read(setup: &Setup) -> Self {
        let disk = setup.replica.disk();
        disk.check_space();
        Self {
            memory_used: (setup.memory_used)(),
            disk_free: disk.free_space().unwrap_or(0),
            journal_size: setup.replica.journal_size(),
        }
    }
}

impl Member {
    fn hung_limit(&self) -> Duration {
        HUNG_FLOOR.max(HUNG_TIMEOUTS * self.setup.timeout)
    }

    pub(super) fn cannot_write_journal(&self) -> bool {
        self.retrying.cannot_write(self.hung_limit())
    }

    pub fn disk_is_failing(&self) -> bool {
        let limit = self.hung_limit();
        self.cannot_write_journal() || self.retrying.cannot_read(limit) || self.setup.replica.tables_are_failing(limit)
    }

    pub(super) fn disk_condition(&self) -> DiskCondition {
        if self.disk_is_failing() {
            DiskCondition::Failing
        } else if self.disk().is_short_of_space() {
            DiskCondition::ShortOfSpace
        } else {
            DiskCondition::Good
        }
    }

    /// The condition of a follower's disk. `None` if the follower does not answer.
    pub(super) fn disk_condition_of(&self, node: NodeId) -> Option<DiskCondition> {
        self.network.last_heartbeat(node).map(|heartbeat| heartbeat.stats.disk)
    }

    /// Whether entries that a leader sent now would be written soon.
    pub(super) fn accepts_entries(&self) -> bool {
        let is_backed_up =
            || self.is_behind_on_applying() || self.log.weight_of(self.setup.replica.folded()..u64::MAX) > MAX_UNFOLDED;
        !(self.cannot_write_journal() || (self.disk_is_failing() && is_backed_up()))
    }

    pub(super) async fn refresh_gauges(&self) {
        loop {
            sleep(self.setup.tick()).await;
            let setup = self.setup.clone();
            // This runs on the clients' runtime. In Raft's pool of blocking threads, work at every tick would
            // keep those threads from ending, and so from giving back their memory.
            let reading = {
                let _clients = self.setup.clients.enter();
                failure::spawn_blocking(move || Gauges::read(&setup))
            };
            if let Ok(gauges) = reading.await {
                *self.gauges.lock() = gauges;
            }
        }
    }

    /// Blocks publishers while every majority that could commit has a follower that is short of room.
    pub(super) async fn watch_followers_disks(&self) {
        loop {
            sleep(self.setup.tick()).await;
            let others = self.other_voters();
            let alarms: Vec<_> =
                others.iter().filter_map(|id| Some(self.network.last_heartbeat(*id)?.stats.disk_alarm)).collect();
            let with_room = 1 + alarms.iter().filter(|alarm| !**alarm).count();
            let full = self.leads() && alarms.contains(&true) && 2 * with_room <= others.len() + 1;
            if self.disk().set_others_full(full) && full {
                tracing::warn!("fewer than a majority of the nodes have free disk space: blocking publishers");
            }
        }
    }

    /// Hands over leadership when this node's disk has been bad for a while, and the others could do without it.
    pub(super) async fn step_down_on_bad_disk(&self) {
        let mut healthy_at = Instant::now();
        loop {
            sleep(self.setup.tick()).await;
            let condition = self.disk_condition();
            if condition == DiskCondition::Good || !self.leads() {
                healthy_at = Instant::now();
            } else if healthy_at.elapsed() > self.setup.silence_timeout() && self.others_are_a_healthy_majority() {
                tracing::warn!(?condition, "handing over the lead, because of this node's disk");
                if let Err(error) = self.hand_over(None).await {
                    tracing::warn!(%error, "no other node has become the leader yet");
                }
                healthy_at = Instant::now();
            }
        }
    }

    fn others_are_a_healthy_majority(&self) -> bool {
        let others = self.other_voters();
        let healthy = others.iter().filter(|id| self.disk_condition_of(**id) == Some(DiskCondition::Good));
        2 * healthy.count() > others.len() + 1
    }

    /// Keeps this node out of elections while its disk is bad, or it is drained.
    pub(super) async fn avoid_elections_while_unfit(&self) {
        loop {
            let is_eligible = self.may_be_candidate();
            if is_eligible != self.raft.runtime_config().is_elect_enabled() {
                self.raft.runtime_config().elect(is_eligible);
            }
            sleep(self.setup.tick()).await;
        }
    }

    fn may_be_candidate(&self) -> bool {
        // If no better node has won by now, there may be none. Consumers need a leader to drain full disks.
        let is_needed =
            self.known_leader.borrow().as_ref().is_err_and(|since| since.elapsed() > self.setup.silence_timeout());
        let is_fit = self.disk_condition() == DiskCondition::Good && !self.is_draining();
        is_fit || self.is_alone() || (is_needed && !self.cannot_write_journal())
    }
}
