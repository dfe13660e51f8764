//! A running member of a cluster: its state, its start and its stop.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use openraft::SnapshotPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Notify, mpsc, watch};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::forwarding::ForwardedClient;
use super::health::Gauges;
use super::identity::MemberIdentity;
use super::leader::{LeaderContact, LeaderState};
use super::log::RaftLog;
use super::machine::{Machine, TablesLock};
use super::network::PeerNetwork;
use super::peer::NodeId;
use super::retry::Retrying;
use super::thread::{RaftThread, start_task_on};
use super::types::{Metrics, Raft};
use super::{ClusterError, Result, Setup, blocking, listener};
use crate::store::{Disk, Replica, StoreError};
use crate::sys::clock::Instant;
use crate::sys::net::TcpListener;
use crate::sys::sync::Mutex;

/// How long a stop waits for another node to become the leader. The process has only a few seconds to end.
const HAND_OVER_TIMEOUT: Duration = Duration::from_millis(1500);
pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(25);

pub struct Member {
    pub(super) setup: Arc<Setup>,
    pub(super) raft: Raft,
    pub(super) log: RaftLog,
    pub(super) network: PeerNetwork,
    pub(super) started: Instant,
    pub(super) retrying: Retrying,
    pub(super) gauges: Mutex<Gauges>,
    pub(super) heard: Mutex<Option<LeaderContact>>,
    /// Notified when a leader is heard that this node does not follow yet.
    pub(super) new_leader_heard: Notify,
    pub(super) known_leader: watch::Sender<LeaderState>,
    pub(super) tables: TablesLock,
    /// Where other nodes' clients go, while a broker serves here.
    pub(super) forwarded_clients: watch::Sender<Option<mpsc::Sender<ForwardedClient>>>,
    /// How many hand-overs are under way. No leadership lasts or begins during one.
    pub(super) resigning: watch::Sender<usize>,
    /// Held through a change of members.
    pub(super) changing: tokio::sync::Mutex<()>,
    /// When the other nodes were last called to see whether they answer, and how many did not.
    pub(super) unreachable: tokio::sync::Mutex<Option<(Instant, usize)>>,
    /// Held while a snapshot is received.
    pub(super) receiving: Arc<tokio::sync::Mutex<()>>,
    /// Cancelled when a stop begins. Failed reads and writes are no longer retried from then on.
    pub(super) stopping: CancellationToken,
    _stop_on_drop: DropGuard,
    /// Cancelled later in a stop, since the hand-over needs the tasks.
    end_tasks: CancellationToken,
    tasks: TaskTracker,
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
        // A former leader would otherwise call an election as soon as it starts, though another may have taken over.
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
    pub(super) async fn start(setup: Setup, identity: MemberIdentity, listener: TcpListener) -> Result<Arc<Self>> {
        let thread = RaftThread::start(setup.replica.failure()).map_err(StoreError::from)?;

        let handle = thread.handle.clone();
        let starting = start_task_on(&handle, Box::pin(Self::start_on(thread, setup, identity, listener)));
        starting.await.unwrap_or(Err(StoreError::Stopped.into()))
    }

    /// This runs on `thread`, and so does every task that it or openraft starts.
    async fn start_on(
        thread: RaftThread,
        setup: Setup,
        identity: MemberIdentity,
        listener: TcpListener,
    ) -> Result<Arc<Self>> {
        let listener = listener.move_to_this_runtime().map_err(StoreError::from)?;
        let setup = Arc::new(setup);
        let stopping = CancellationToken::new();
        let stop_on_drop = stopping.clone().drop_guard();
        let tables = TablesLock::default();
        let network = PeerNetwork::new(setup.clone(), identity.cluster, identity.node);
        let retrying = Retrying::new(setup.replica.clone(), stopping.clone());
        let open_storage = {
            let disk = retrying.clone();
            let tables = tables.clone();
            let setup = setup.clone();
            move || {
                disk.replica.discard_import()?;
                let machine = Machine::open(disk.clone(), tables)?;
                let log = RaftLog::open(disk, identity)?;
                Ok((machine, log, Gauges::read(&setup)))
            }
        };
        let (machine, log, gauges) = blocking(open_storage).await?;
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
            new_leader_heard: Notify::new(),
            known_leader: watch::Sender::new(Err(now)),
            forwarded_clients: watch::Sender::new(None),
            resigning: watch::Sender::new(0),
            changing: ().into(),
            unreachable: None.into(),
            receiving: Arc::default(),
            _stop_on_drop: stop_on_drop,
            end_tasks: CancellationToken::new(),
            tasks: TaskTracker::new(),
            setup,
            log,
            network,
            tables,
            stopping,
            thread,
        });
        member.start_task(Box::pin(member.clone().listen(listener)));
        member.start_task(Box::pin(member.clone().watch_leader()));
        member.start_task(Box::pin(member.clone().run_maintenance()));
        member.tasks.close();
        Ok(member)
    }

    /// Runs `task` on Raft's thread until the member stops.
    #[track_caller]
    pub(super) fn start_task(&self, task: BoxFuture<'static, ()>) {
        let end = self.end_tasks.clone();
        let until_stopped = async move {
            tokio::select! {
                biased;
                () = end.cancelled() => {}
                () = task => {}
            }
        };
        start_task_on(&self.thread.handle, Box::pin(self.tasks.track_future(until_stopped))).detach();
    }

    async fn listen(self: Arc<Self>, listener: TcpListener) {
        let setup = self.setup.clone();
        let answer: listener::ConnectionHandler =
            Box::new(move |stream, hello| Box::pin(self.clone().answer(stream, hello)));
        listener::listen(&listener, &setup, answer).await;
    }

    /// Hands over leadership if this node leads, and stops. Afterwards nothing here writes to the disk.
    pub async fn stop(&self) {
        self.stopping.cancel();
        if self.leads() {
            crate::sys::clock::timeout(HAND_OVER_TIMEOUT, self.hand_over(None)).await.ok();
        }
        self.end_tasks.cancel();
        self.tasks.wait().await;
        self.disk().set_others_full(false);
        self.raft.shutdown().await.ok();
        self.log.flush().await.ok();
        self.thread.stop().await;
        self.known_leader.send_modify(|state| *state = Err(self.started));
    }

    pub(super) fn id(&self) -> NodeId {
        self.network.me
    }

    pub(super) fn observe<T>(&self, look: impl FnOnce(&Metrics) -> T) -> T {
        look(&self.raft.metrics().borrow_watched())
    }

    /// The name that the cluster knows this node by.
    pub fn name(&self) -> String {
        let known =
            self.observe(|metrics| metrics.membership_config.get_node(&self.id()).map(|contact| contact.name.clone()));
        known.unwrap_or_else(|| self.setup.contact.name.clone())
    }

    /// Whether this is the only node that votes.
    pub fn is_alone(&self) -> bool {
        self.observe(|metrics| metrics.membership_config.voter_ids().eq([self.id()]))
    }

    pub(super) fn other_voters(&self) -> Vec<NodeId> {
        self.observe(|metrics| metrics.membership_config.voter_ids().filter(|id| *id != self.id()).collect())
    }

    pub fn replica(&self) -> &Replica {
        &self.setup.replica
    }

    pub fn disk(&self) -> &Arc<Disk> {
        self.setup.replica.disk()
    }
}
