//! Which node is the leader, as far as this member can tell.

use std::sync::Arc;
use std::time::Duration;

use super::Member;
use super::peer::NodeId;
use super::types::{Metrics, Vote};
use super::{ClusterError, Result};
use crate::sys::clock::{Instant, sleep, sleep_until};

/// How long clients and commands wait for a leader, in election timeouts from when the last was lost.
const LEADERLESS_WAIT: u32 = 6;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Leader {
    pub(super) id: NodeId,
    pub(super) term: u64,
    pub(super) address: String,
}

/// The leader that this node is in touch with, or since when there has been none.
pub(super) type LeaderState = Result<Leader, Instant>;

/// The last call from the latest leader. It is noted apart from Raft, which takes in no new term while it cannot
/// store its vote, so that a node with a bad disk still knows where to send its clients and its operator's commands.
#[derive(Clone, Copy)]
pub(super) struct LeaderContact {
    leader: NodeId,
    term: u64,
    at: Instant,
}

impl Member {
    /// Whether this node is the leader, and in touch with a majority.
    pub fn leads(&self) -> bool {
        self.known_leader.borrow().as_ref().is_ok_and(|leader| leader.id == self.id())
    }

    /// Whether another node is the leader, and in touch with this one.
    pub fn follows(&self) -> bool {
        self.known_leader.borrow().as_ref().is_ok_and(|leader| leader.id != self.id())
    }

    /// Whether another node has led since this one started.
    pub fn has_followed(&self) -> bool {
        self.heard.lock().is_some()
    }

    /// Whether `node` has led since `term`, and has not called for an election timeout.
    pub(super) fn has_fallen_silent_as_leader(&self, node: NodeId, term: u64) -> bool {
        let is_silent = |heard: LeaderContact| heard.at.elapsed() >= self.setup.timeout;
        self.heard.lock().is_some_and(|heard| heard.leader == node && heard.term > term && is_silent(heard))
    }

    /// Notes a call from the leader that has `vote`.
    pub(super) fn note_leader_contact(&self, vote: &Vote) {
        let call = LeaderContact { leader: vote.leader_id.voted_for, term: vote.leader_id.term, at: Instant::now() };
        let mut heard = self.heard.lock();
        if heard.is_none_or(|heard| heard.term <= call.term) {
            *heard = Some(call);
            if !self.known_leader.borrow().as_ref().is_ok_and(|leader| leader.term == call.term) {
                self.new_leader_heard.notify_one();
            }
        }
    }

    fn find_leader(&self, metrics: &Metrics) -> Option<Leader> {
        let heard = self.heard.lock().filter(|heard| heard.term >= metrics.current_term);
        let (id, term, silence) = match heard {
            Some(heard) => (heard.leader, heard.term, heard.at.elapsed()),
            None if !metrics.state.is_leader() => return None,
            None if metrics.membership_config.voter_ids().eq([self.id()]) => {
                (self.id(), metrics.current_term, Duration::ZERO)
            }
            None => (self.id(), metrics.current_term, metrics.last_quorum_acked?.elapsed()),
        };
        let address = metrics.membership_config.get_node(&id)?.address.clone();
        (silence < self.setup.silence_timeout()).then_some(Leader { id, term, address })
    }

    /// Keeps `known_leader` up to date. openraft lets a leader that is cut off carry on, and its followers wait for
    /// it, so a leader that has been silent for too long counts as none here.
    pub(super) async fn watch_leader(self: Arc<Self>) {
        let mut votes = self.raft.watch_vote_progress();
        loop {
            let (leader, name) = self.observe(|metrics| {
                let leader = self.find_leader(metrics);
                let name = leader
                    .as_ref()
                    .and_then(|leader| Some(metrics.membership_config.get_node(&leader.id)?.name.clone()));
                (leader, name.unwrap_or_default())
            });
            if self.known_leader.borrow().as_ref().ok() != leader.as_ref() {
                match &leader {
                    Some(Leader { term, .. }) => tracing::info!(leader = name, term, "the cluster has a leader"),
                    None => tracing::warn!("no leader is in touch with this node"),
                }
                self.known_leader.send_modify(|state| *state = leader.ok_or_else(Instant::now));
            }
            // A new leader learns within a round trip that a majority hears it.
            let is_new = self.known_leader.borrow().is_err() && self.observe(|metrics| metrics.state.is_leader());
            tokio::select! {
                () = sleep(self.setup.timeout / if is_new { 100 } else { 10 }) => {}
                () = self.new_leader_heard.notified() => {}
                changed = votes.changed() => if changed.is_err() { break },
            }
        }
        self.known_leader.send_modify(|state| *state = Err(Instant::now()));
        // The call fails with what has stopped Raft.
        if let Err(cause) = self.raft.is_initialized().await
            && !self.stopping.is_cancelled()
        {
            self.disk().failure.report(format_args!("replication has stopped: {cause}"));
        }
    }

    /// The leader. This waits for as long as an election may take, and then fails.
    pub(super) async fn leader(&self) -> Result<Leader> {
        let mut known_leader = self.known_leader.subscribe();
        loop {
            let deadline = match &*known_leader.borrow_and_update() {
                Ok(leader) => return Ok(leader.clone()),
                Err(since) => *since + LEADERLESS_WAIT * self.setup.timeout,
            };
            tokio::select! {
                _ = known_leader.changed() => {}
                () = sleep_until(deadline) => return Err(ClusterError::NoLeader),
            }
        }
    }

    /// Completes when `leader` is no longer the leader.
    pub(super) fn leader_lost(&self, leader: &Leader) -> impl Future<Output = ()> + use<> {
        let mut known_leader = self.known_leader.subscribe();
        let term = leader.term;
        let has_changed = move |state: &LeaderState| !state.as_ref().is_ok_and(|leader| leader.term == term);
        async move {
            known_leader.wait_for(has_changed).await.ok();
        }
    }
}
