//! A reign: the time for which one broker serves on the leader.
//!
//! A broker's memory runs ahead of what is committed. So once any entry of its may have been lost,
//! the reign is over for good, even if the same node goes on to lead in the same term.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::errors::{ClientWriteError, ForwardReason};
use openraft::impls::ProgressResponder;
use tokio::runtime::Handle;
use tokio::sync::{OwnedMutexGuard, mpsc, watch};
use tokio::task::JoinSet;

use super::health::DiskCondition;
use super::member::{Leader, RETRY_PAUSE};
use super::network::Network;
use super::tls::NodeStream;
use super::types::{Blob, NodeId, Term};
use super::{ClusterError, Member, Result};
use crate::store::{CommitLog, Payload, StoreError};
use crate::sys::clock::{Instant, sleep, timeout};
use crate::sys::failure::guard;

/// Followers can commit without the leader's disk, but only this far ahead of it.
const MAX_UNSYNCED: usize = 16 << 20;
/// How long a hand-over waits for the broker to close. It has made its last commit by then, or a disk that hangs holds it up.
const RESIGN_TIMEOUT: Duration = Duration::from_millis(2500);
const MAX_WAITING_CLIENTS: usize = 256;

/// A client that another node has passed on.
pub struct ForwardedClient {
    pub stream: NodeStream,
    /// What that node said of it.
    pub note: Bytes,
    pub entry_node: EntryNode,
}

/// The node that a guest came through.
pub struct EntryNode {
    node: NodeId,
    network: Network,
}

impl ForwardedClient {
    pub(super) fn new(stream: NodeStream, note: Bytes, node: NodeId, member: &Member) -> Self {
        Self { stream, note, entry_node: EntryNode { node, network: member.network.clone() } }
    }
}

impl EntryNode {
    /// Completes when the node has long been silent. Its client is then gone, and should not hold on to messages.
    pub async fn lost(self) {
        let (silence_timeout, mut heard) = (2 * self.network.setup.silence_timeout(), Instant::now());
        while heard.elapsed() < silence_timeout {
            sleep(silence_timeout.saturating_sub(heard.elapsed())).await;
            heard = self
                .network
                .heartbeats
                .lock()
                .get(&self.node)
                .map_or(heard, |last_heartbeat| last_heartbeat.at.max(heard));
        }
    }
}

pub struct Leadership {
    member: Arc<Member>,
    term: u64,
    lost: watch::Sender<bool>,
    _watcher: JoinSet<()>,
    _tables: OwnedMutexGuard<()>,
}

impl Member {
    /// Waits until this node leads, and its tables are due every entry that was ever committed.
    pub async fn await_leadership(self: &Arc<Self>) -> Leadership {
        loop {
            let mine = |lead: &Result<Leader, Instant>| lead.as_ref().is_ok_and(|leader| leader.id == self.id());
            self.resigning.subscribe().wait_for(|count| *count == 0).await.ok();
            let Ok(Ok(leader)) = self.lead.subscribe().wait_for(mine).await.map(|lead| lead.clone()) else { continue };
            // Once this is applied, so is anything that an earlier reign left undecided.
            let settled = tokio::select! {
                written = self.raft.write_blank() => written.is_ok_and(|written| written.log_id.leader_id.term == leader.term),
                () = self.leader_lost(&leader) => false,
            };
            let tables = self.tables.clone().lock_owned().await;
            if settled && *self.resigning.borrow() == 0 && self.lead.borrow().as_ref() == Ok(&leader) {
                let (lost, mut watcher, leader_lost) =
                    (watch::Sender::new(false), JoinSet::new(), self.leader_lost(&leader));
                let notice = lost.clone();
                watcher.spawn(guard(async move {
                    leader_lost.await;
                    notice.send_replace(true);
                }));
                return Leadership {
                    member: self.clone(),
                    term: leader.term,
                    lost,
                    _watcher: watcher,
                    _tables: tables,
                };
            }
            drop(tables);
            sleep(RETRY_PAUSE).await;
        }
    }

    /// The way to this node's broker, waiting for one that is about to serve.
    pub(super) async fn await_broker(&self) -> Option<mpsc::Sender<ForwardedClient>> {
        let mut forwarded_clients = self.forwarded_clients.subscribe();
        let open = forwarded_clients.wait_for(|forwarded_clients| {
            forwarded_clients.as_ref().is_some_and(|forwarded_clients| !forwarded_clients.is_closed())
        });
        timeout(self.setup.timeout, open).await.ok()?.ok()?.clone()
    }

    /// Ends the reign in good order, and has another voter take the lead: `wanted`, or the best there is.
    pub(super) async fn hand_over(&self, wanted: Option<NodeId>) -> Result<()> {
        if let Some(condition) = wanted.and_then(|wanted| self.disk_condition_of(wanted))
            && (condition == DiskCondition::Failing || condition > self.disk_condition())
        {
            return Err(ClusterError::Refused("that node cannot lead: its disk is failing, or short of space".into()));
        }
        let now = self.observe(Clone::clone);
        let matched = |id| now.replication.as_ref().and_then(|all| *all.get(&id)?);
        let mut successors: Vec<_> =
            self.other_voters().into_iter().map(|id| (id, self.disk_condition_of(id))).collect();
        successors
            .retain(|(id, disk)| wanted.is_none_or(|wanted| wanted == *id) && *disk != Some(DiskCondition::Failing));
        successors.sort_by_key(|(id, disk)| (disk.is_none(), *disk, Reverse(matched(*id))));
        for (successor, _) in successors {
            if let Some(contact) = now.membership_config.get_node(&successor)
                && self.network.reaches(successor, &contact.address).await
            {
                return self.hand_over_to(successor).await;
            }
        }
        Err(ClusterError::Refused("no running node that votes is there to take over".into()))
    }

    async fn hand_over_to(&self, successor: NodeId) -> Result<()> {
        struct Resigning<'a>(&'a watch::Sender<usize>);
        impl Drop for Resigning<'_> {
            fn drop(&mut self) {
                self.0.send_modify(|count| *count -= 1);
            }
        }
        self.resigning.send_modify(|count| *count += 1);
        let (_resigning, mut lead) = (Resigning(&self.resigning), self.lead.subscribe());
        drop(timeout(RESIGN_TIMEOUT, self.tables.lock()).await);
        self.raft.trigger().transfer_leader(successor).await.map_err(|_| ClusterError::NoLeader)?;
        let succeeded = lead.wait_for(|lead| lead.as_ref().is_ok_and(|leader| leader.id != self.id()));
        timeout(self.setup.silence_timeout(), succeeded).await.map(drop).map_err(|_| ClusterError::NoLeader)
    }
}

impl Leadership {
    /// The log for this reign's broker.
    pub fn log(&self) -> Box<dyn CommitLog> {
        let (member, lost) = (self.member.clone(), self.lost.clone());
        Box::new(ReplicatedLog { member, term: self.term, lost, runtime: Handle::current() })
    }

    /// Lets in other nodes' clients, until the receiver is dropped.
    pub fn accept_forwarded_clients(&self) -> mpsc::Receiver<ForwardedClient> {
        let (forwarded_clients, forwarded) = mpsc::channel(MAX_WAITING_CLIENTS);
        self.member.forwarded_clients.send_replace(Some(forwarded_clients));
        forwarded
    }

    /// Completes when the broker should stop: the lead is lost, or is to be handed over.
    pub async fn ended(&self) {
        let (mut lost, mut resigning) = (self.lost.subscribe(), self.member.resigning.subscribe());
        tokio::select! {
            _ = lost.wait_for(|lost| *lost) => {}
            _ = resigning.wait_for(|count| *count > 0) => {}
        }
    }

    /// Makes the commit under way fail, and all after it.
    pub fn abandon(&self) {
        self.lost.send_replace(true);
    }
}

impl Drop for Leadership {
    fn drop(&mut self) {
        self.abandon();
    }
}

struct ReplicatedLog {
    member: Arc<Member>,
    term: u64,
    lost: watch::Sender<bool>,
    runtime: Handle,
}

impl ReplicatedLog {
    /// Returns whether the entry is known to be committed.
    async fn replicate(&self, entry: &Bytes) -> bool {
        self.member.log.drained_to(MAX_UNSYNCED).await;
        loop {
            let (responder, outcome) = ProgressResponder::complete_only();
            let write =
                self.member.raft.write(Blob(entry.clone())).with_leader(Term::new(self.term)).responder(responder);
            if write.await.is_err() {
                return false;
            }
            match outcome.await {
                // Refused before it reached the journal, so it can be offered again.
                Ok(Err(ClientWriteError::ForwardToLeader(to))) if to.reason == ForwardReason::LeaseExpired => {
                    sleep(RETRY_PAUSE).await;
                }
                outcome => return matches!(outcome, Ok(Ok(_))),
            }
        }
    }
}

impl CommitLog for ReplicatedLog {
    fn commit(&mut self, entry: &Payload) -> Result<(), StoreError> {
        // What a failed broker holds in memory cannot be trusted, so it ends as a crash would.
        if self.member.disk().failure.has_happened() {
            self.lost.send_replace(true);
        }
        let entry = entry.joined();
        let mut lost = self.lost.subscribe();
        let committed = crate::sys::runtime::block_on(&self.runtime, async {
            tokio::select! {
                biased;
                _ = lost.wait_for(|lost| *lost) => false,
                committed = self.replicate(&entry) => committed,
            }
        });
        if !committed {
            self.lost.send_replace(true);
        }
        committed.then_some(()).ok_or(StoreError::Stopped)
    }
}
