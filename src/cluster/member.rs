//! A running member of a cluster, and what it knows of the leader.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use openraft::SnapshotPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Notify, mpsc, watch};
use tokio::task::JoinSet;

use super::health::Gauges;
use super::identity::Identity;
use super::leadership::ForwardedClient;
use super::log::RaftLog;
use super::machine::{Machine, TablesLock};
use super::network::Network;
use super::retry::Retrying;
use super::runtime::RaftThread;
use super::tls::NodeStream;
use super::types::{Blob, Metrics, NodeId, Raft, Vote};
use super::wire::Purpose;
use super::{ClusterError, Result, Setup, blocking, listener};
use crate::store::{Disk, StoreError};
use crate::sys::clock::{Instant, sleep, sleep_until};
use crate::sys::failure::guard;
use crate::sys::net::TcpListener;
use crate::sys::sync::Mutex;

/// How long clients and orders wait for a leader, in election timeouts from when the last was lost.
const LEADERLESS_WAIT: u32 = 6;
/// How long a stop waits for another node to take the lead. The process has only a few seconds to end.
const HAND_OVER_TIMEOUT: Duration = Duration::from_millis(1500);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(25);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Leader {
    pub id: NodeId,
    pub term: u64,
    pub address: String,
}

/// The leader that this node is in touch with, or since when there has been none.
type Lead = Result<Leader, Instant>;

/// The last call from the latest leader. It is noted apart from Raft, which takes in no new term while it cannot
/// store its vote, so that a node with a bad disk still knows where to send its clients and its operator's orders.
#[derive(Clone, Copy)]
struct Heard {
    leader: NodeId,
    term: u64,
    at: Instant,
}

pub struct Member {
    pub(super) setup: Arc<Setup>,
    pub(super) raft: Raft,
    pub(super) log: RaftLog,
    pub(super) network: Network,
    pub(super) started: Instant,
    pub(super) retrying: Retrying,
    pub(super) gauges: Mutex<Gauges>,
    heard: Mutex<Option<Heard>>,
    /// Notified when a leader is heard that this node does not follow yet.
    news: Notify,
    pub(super) lead: watch::Sender<Lead>,
    pub(super) tables: TablesLock,
    /// Where other nodes' clients go, while a broker serves here.
    pub(super) forwarded_clients: watch::Sender<Option<mpsc::Sender<ForwardedClient>>>,
    /// How many hand-overs are under way. No reign lasts or begins during one.
    pub(super) resigning: watch::Sender<usize>,
    /// Held through a change of members, and through the receipt of a snapshot.
    pub(super) changing: tokio::sync::Mutex<()>,
    pub(super) receiving: Arc<tokio::sync::Mutex<()>>,
    stopping: watch::Sender<bool>,
    tasks: Mutex<JoinSet<()>>,
    thread: RaftThread,
}

fn raft_config(timeout: Duration) -> Result<Arc<openraft::Config>> {
    let timeout = timeout.as_millis() as u64;
    let config = openraft::Config {
        heartbeat_interval: timeout / 6,
        election_timeout_min: timeout / 2,
        election_timeout_max: timeout,
        enable_pre_vote: Some(true),
        // Without it, a leader that reaches only a minority keeps those nodes from voting.
        quorum_loss_probe_interval: Some(2 * timeout),
        // Entries go out before the leader has synced them. If it came back from a crash as the leader of the
        // same term, it would give their ids to other entries, and the followers could not tell.
        enable_leader_restore: Some(false),
        broadcast_submitted_on_append: Some(true),
        backoff: Some("50ms 100ms ...400ms".into()),
        // The journal is trimmed by bytes instead.
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: u64::MAX / 2,
        ..openraft::Config::default()
    };
    config.validate().map(Arc::new).map_err(|error| ClusterError::Raft(error.to_string()))
}

impl Member {
    /// Starts replicating, and answering on `listener`, until [`Self::stop`].
    pub(super) async fn start(setup: Setup, identity: Identity, listener: TcpListener) -> Result<Arc<Self>> {
        let thread = RaftThread::start(&setup.replica.failure()).map_err(StoreError::from)?;

        // The set ends the task if the caller gives up.
        let mut starting = JoinSet::new();
        let handle = thread.handle.clone();
        starting.spawn_on(guard(Self::start_on(thread, setup, identity, listener)), &handle);
        starting.join_next().await.and_then(Result::ok).unwrap_or(Err(StoreError::Stopped.into()))
    }

    /// This runs on `thread`, and so does every task that it or openraft starts.
    async fn start_on(
        thread: RaftThread,
        setup: Setup,
        identity: Identity,
        listener: TcpListener,
    ) -> Result<Arc<Self>> {
        let listener = listener.move_to_this_runtime().map_err(StoreError::from)?;
        let (setup, stopping, tables) = (Arc::new(setup), watch::Sender::new(false), TablesLock::default());
        let network = Network::new(setup.clone(), identity.cluster, identity.node);
        let retrying = Retrying::new(setup.replica.clone(), stopping.subscribe());
        let (disk, lock, measured) = (retrying.clone(), tables.clone(), setup.clone());
        let (machine, log, gauges) = blocking(move || {
            disk.replica.discard_import()?;
            Ok((Machine::open(disk.clone(), lock)?, RaftLog::open(disk, identity)?, Gauges::read(&measured)))
        })
        .await?;
        let raft = Raft::new(network.me, raft_config(setup.timeout)?, network.clone(), log.clone(), machine).await;
        let raft = raft.map_err(|error| ClusterError::Raft(error.to_string()))?;
        // Once it has answered, its metrics show what it has recovered.
        raft.is_initialized().await.map_err(|error| ClusterError::Raft(error.to_string()))?;
        let now = Instant::now();
        let member = Arc::new(Self {
            raft,
            started: now,
            retrying,
            gauges: gauges.into(),
            heard: Mutex::default(),
            news: Notify::new(),
            lead: watch::Sender::new(Err(now)),
            forwarded_clients: watch::Sender::new(None),
            resigning: watch::Sender::new(0),
            changing: ().into(),
            receiving: Arc::default(),
            tasks: Mutex::default(),
            setup,
            log,
            network,
            tables,
            stopping,
            thread,
        });
        let (mut tasks, this) = (JoinSet::new(), member.clone());
        tasks.spawn(guard(async move {
            let setup = this.setup.clone();
            listener::listen(&listener, &setup, move |stream, hello| this.clone().answer(stream, hello)).await;
        }));
        tasks.spawn(guard(member.clone().watch_leader()));
        tasks.spawn(guard(member.clone().keep_up()));
        *member.tasks.lock() = tasks;
        Ok(member)
    }

    /// Hands over the lead if this node has it, and stops. Afterwards nothing here writes to the disk.
    pub async fn stop(&self) {
        self.stopping.send_replace(true);
        if self.leads() {
            crate::sys::clock::timeout(HAND_OVER_TIMEOUT, self.hand_over(None)).await.ok();
        }
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        self.disk().set_others_full(false);
        self.raft.shutdown().await.ok();
        self.log.flush().await.ok();
        self.thread.stop().await;
        self.lead.send_modify(|lead| *lead = Err(self.started));
    }

    pub(super) fn id(&self) -> NodeId {
        self.network.me
    }

    pub(super) fn observe<T>(&self, look: impl FnOnce(&Metrics) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    /// The name that the cluster knows this node by.
    pub fn name(&self) -> String {
        let known = self.observe(|now| now.membership_config.get_node(&self.id()).map(|contact| contact.name.clone()));
        known.unwrap_or_else(|| self.setup.contact.name.clone())
    }

    /// Whether this is the only node that votes.
    pub fn is_alone(&self) -> bool {
        self.observe(|now| now.membership_config.voter_ids().eq([self.id()]))
    }

    pub(super) fn other_voters(&self) -> Vec<NodeId> {
        self.observe(|now| now.membership_config.voter_ids().filter(|id| *id != self.id()).collect())
    }

    /// Whether this node is the leader, and in touch with a majority.
    pub fn leads(&self) -> bool {
        self.lead.borrow().as_ref().is_ok_and(|leader| leader.id == self.id())
    }

    /// Whether another node is the leader, and in touch with this one.
    pub fn follows(&self) -> bool {
        self.lead.borrow().as_ref().is_ok_and(|leader| leader.id != self.id())
    }

    pub fn disk(&self) -> &Arc<Disk> {
        self.setup.replica.disk()
    }

    /// Notes a call from the leader that has `vote`.
    pub(super) fn hear(&self, vote: &Vote) {
        let call = Heard { leader: vote.leader_id.voted_for, term: vote.leader_id.term, at: Instant::now() };
        let mut heard = self.heard.lock();
        if heard.is_none_or(|heard| heard.term <= call.term) {
            *heard = Some(call);
            if !self.lead.borrow().as_ref().is_ok_and(|leader| leader.term == call.term) {
                self.news.notify_one();
            }
        }
    }

    fn find_leader(&self, now: &Metrics) -> Option<Leader> {
        let heard = self.heard.lock().filter(|heard| heard.term >= now.current_term);
        let (id, term, silence) = match heard {
            Some(heard) => (heard.leader, heard.term, heard.at.elapsed()),
            None if !now.state.is_leader() => return None,
            None if now.membership_config.voter_ids().eq([self.id()]) => (self.id(), now.current_term, Duration::ZERO),
            None => (self.id(), now.current_term, now.last_quorum_acked?.elapsed()),
        };
        let address = now.membership_config.get_node(&id)?.address.clone();
        (silence < self.setup.silence_timeout()).then_some(Leader { id, term, address })
    }

    /// openraft lets a leader that is cut off carry on, and its followers wait for it. Here both give up.
    async fn watch_leader(self: Arc<Self>) {
        let mut votes = self.raft.watch_vote_progress();
        loop {
            let (leader, name) = self.observe(|now| {
                let leader = self.find_leader(now);
                let name =
                    leader.as_ref().and_then(|leader| Some(now.membership_config.get_node(&leader.id)?.name.clone()));
                (leader, name.unwrap_or_default())
            });
            if self.lead.borrow().as_ref().ok() != leader.as_ref() {
                match &leader {
                    Some(Leader { term, .. }) => tracing::info!(leader = name, term, "the cluster has a leader"),
                    None => tracing::warn!("no leader is in touch with this node"),
                }
                self.lead.send_modify(|lead| *lead = leader.ok_or_else(Instant::now));
            }
            // A new leader learns within a round trip that a majority hears it.
            let is_new = self.lead.borrow().is_err() && self.observe(|now| now.state.is_leader());
            tokio::select! {
                () = sleep(self.setup.timeout / if is_new { 100 } else { 10 }) => {}
                () = self.news.notified() => {}
                changed = votes.changed() => if changed.is_err() { break },
            }
        }
        self.lead.send_modify(|lead| *lead = Err(Instant::now()));
        // The call fails with what has stopped Raft.
        if let Err(cause) = self.raft.is_initialized().await
            && !*self.stopping.borrow()
        {
            self.disk().failure.report(format_args!("replication has stopped: {cause}"));
        }
    }

    /// The leader, waiting out an election but not a lasting loss of the majority.
    pub(super) async fn leader(&self) -> Result<Leader> {
        let mut lead = self.lead.subscribe();
        loop {
            let deadline = match &*lead.borrow_and_update() {
                Ok(leader) => return Ok(leader.clone()),
                Err(since) => *since + LEADERLESS_WAIT * self.setup.timeout,
            };
            tokio::select! {
                _ = lead.changed() => {}
                () = sleep_until(deadline) => return Err(ClusterError::NoLeader),
            }
        }
    }

    /// Completes when `leader` no longer is.
    pub(super) fn leader_lost(&self, leader: &Leader) -> impl Future<Output = ()> + use<> {
        let (mut lead, term) = (self.lead.subscribe(), leader.term);
        async move { drop(lead.wait_for(|lead| !lead.as_ref().is_ok_and(|now| now.term == term)).await) }
    }

    /// Opens a stream on which another node, as leader, serves the client that `note` describes. The future
    /// completes when that node is no longer the leader. While this node leads, the call only waits.
    pub async fn reach_leader(&self, client_info: Bytes) -> Result<(NodeStream, impl Future<Output = ()> + use<>)> {
        loop {
            let leader = self.leader().await?;
            let dial = async {
                if leader.id == self.id() {
                    return std::future::pending().await;
                }
                self.network.dial(leader.id, &leader.address, Purpose::Client(Blob(client_info.clone()))).await
            };
            tokio::select! {
                () = self.leader_lost(&leader) => {}
                dialled = dial => match dialled {
                    Ok(stream) => return Ok((stream, self.leader_lost(&leader))),
                    Err(_) => sleep(RETRY_PAUSE).await,
                },
            }
        }
    }
}
