//! Raft's calls to other nodes. Heartbeats, entries and snapshots each have their own connection.

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream};
use futures_util::{FutureExt, Stream, StreamExt, TryStreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{RPCOption, RaftNetworkFactory, stream_append_sequential, v2::RaftNetworkV2};
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};

use super::machine::{Snapshot, SnapshotTables};
use super::messages::{ConnectionPurpose, Hello, RaftRequest, RaftResponse};
use super::peer::{ClusterId, Contact, NodeId, NodeStream};
use super::status::NodeStats;
use super::types::{Types, Vote};
use super::wire::{self, STALL_TIMEOUT, WireReader};
use super::{Setup, blocking, pipeline, snapshot};
use crate::sys::clock::Instant;
use crate::sys::hash::{HashMap, HashSet};
use crate::sys::sync::Mutex;

/// A node's last answer to a heartbeat.
#[derive(Clone)]
pub struct LastHeartbeat {
    pub at: Instant,
    pub stats: NodeStats,
}

#[derive(Clone)]
pub struct PeerNetwork {
    pub setup: Arc<Setup>,
    pub cluster: ClusterId,
    pub me: NodeId,
    pub heartbeats: Arc<Mutex<HashMap<NodeId, LastHeartbeat>>>,
    /// The connection that the last request for a vote used, and since when it is idle. openraft asks for a new client
    /// each time, so a pre-vote, the vote and the winner's first heartbeat would otherwise each wait for a handshake.
    idle: Arc<Mutex<HashMap<NodeId, (NodeStream, Instant)>>>,
    /// The nodes that need a snapshot, and did not take the last.
    without_snapshot: Arc<Mutex<HashSet<NodeId>>>,
    /// The entries before this index are about to be purged.
    purged_end: Arc<AtomicU64>,
}

impl PeerNetwork {
    pub fn new(setup: Arc<Setup>, cluster: ClusterId, me: NodeId) -> Self {
        Self {
            setup,
            cluster,
            me,
            heartbeats: Arc::default(),
            idle: Arc::default(),
            without_snapshot: Arc::default(),
            purged_end: Arc::default(),
        }
    }

    /// Takes the idle connection to `node`, unless it has been idle for so long that the node may have gone.
    fn take_idle(&self, node: NodeId) -> Option<NodeStream> {
        let (stream, since) = self.idle.lock().remove(&node)?;
        (since.elapsed() < 2 * self.setup.silence_timeout()).then_some(stream)
    }

    pub async fn dial(&self, node: NodeId, address: &str, purpose: ConnectionPurpose) -> io::Result<NodeStream> {
        wire::dial(&self.setup.tls, address, &self.hello(Some(node), purpose)).await
    }

    pub(super) fn hello(&self, to: Option<NodeId>, purpose: ConnectionPurpose) -> Hello {
        let format = Some(self.setup.replica.disk().format());
        Hello { from: self.me, cluster: Some(self.cluster), to, format, ..Hello::of_stranger(purpose) }
    }

    /// Whether `node` answers now.
    pub async fn reaches(&self, node: NodeId, address: &str) -> bool {
        wire::probe(&self.setup.tls, address, Some((self.cluster, node)), self.setup.silence_timeout()).await.is_ok()
    }

    /// The last answer of a follower that has not gone silent.
    pub fn last_heartbeat(&self, node: NodeId) -> Option<LastHeartbeat> {
        self.heartbeats
            .lock()
            .get(&node)
            .filter(|heartbeat| heartbeat.at.elapsed() < self.setup.silence_timeout())
            .cloned()
    }

    fn refuses_entries(&self, node: NodeId) -> bool {
        self.last_heartbeat(node).is_some_and(|heartbeat| !heartbeat.stats.accepts_entries)
    }

    /// Whether a running follower takes what it is sent.
    pub fn can_catch_up(&self, node: NodeId) -> bool {
        !self.refuses_entries(node) && !self.without_snapshot.lock().contains(&node)
    }

    /// Fails the calls that carry entries up to `index`. openraft purges nothing that is on its way to a follower,
    /// so one that is slow or stuck would otherwise hold the journal without bound.
    pub fn stop_sending_through(&self, index: u64) {
        self.purged_end.fetch_max(index + 1, SeqCst);
    }

    pub(super) fn check_not_purged(&self, index: Option<u64>) -> io::Result<()> {
        if index.is_some_and(|index| index < self.purged_end.load(SeqCst)) {
            return Err(io::Error::other("it is too far behind for the journal"));
        }
        Ok(())
    }

    /// Waits for the response to a request whose entries, if it has any, begin at `first_index`.
    pub(super) async fn await_response(
        &self,
        stream: &mut WireReader,
        first_index: Option<u64>,
    ) -> io::Result<RaftResponse> {
        loop {
            match wire::receive(stream, STALL_TIMEOUT).await? {
                RaftResponse::Working => self.check_not_purged(first_index)?,
                response => return Ok(response),
            }
        }
    }

    fn new_connection(&self, node: NodeId, contact: &Contact, heartbeats: bool) -> PeerConnection {
        let network = self.clone();
        let contact = contact.clone();
        PeerConnection { network, node, contact, heartbeats, stream: None, failure: None }
    }
}

impl RaftNetworkFactory<Types> for PeerNetwork {
    type Network = PeerConnection;

    async fn new_client(&mut self, node: NodeId, contact: &Contact) -> PeerConnection {
        self.new_connection(node, contact, false)
    }

    async fn new_heartbeat_client(&mut self, node: NodeId, contact: &Contact) -> PeerConnection {
        // Another leader may have brought the node up to date since this one last led.
        self.without_snapshot.lock().remove(&node);
        self.new_connection(node, contact, true)
    }
}

pub struct PeerConnection {
    network: PeerNetwork,
    node: NodeId,
    contact: Contact,
    heartbeats: bool,
    stream: Option<NodeStream>,
    /// The reason that was last logged, while heartbeats fail.
    failure: Option<String>,
}

type AppendResults<'a> = BoxStream<'a, Result<AppendResult<Types>, RPCError<Types>>>;

fn unreachable(error: &io::Error) -> RPCError<Types> {
    Unreachable::new(error).into()
}

/// For a call that failed, or whose response is not the one that it wanted.
fn no_answer(response: io::Result<RaftResponse>) -> RPCError<Types> {
    unreachable(&response.err().unwrap_or_else(|| io::ErrorKind::InvalidData.into()))
}

impl PeerConnection {
    async fn connection(&mut self) -> io::Result<NodeStream> {
        match self.stream.take() {
            Some(stream) => Ok(stream),
            None => self.network.dial(self.node, &self.contact.address, ConnectionPurpose::Raft).await,
        }
    }

    /// Keeps the connection for the next request, unless this one fails.
    async fn exchange(&mut self, request: RaftRequest) -> io::Result<RaftResponse> {
        let first = request.first_index();
        self.network.check_not_purged(first)?;
        let mut stream = self.connection().await?;
        request.send(&mut stream).await?;
        let response = self.network.await_response(&mut stream, first).await?;
        self.stream = Some(stream);
        Ok(response)
    }

    /// Sends the first request alone, since it may be a probe that is rejected, and pipelines the others.
    async fn replicate(
        &mut self,
        mut requests: impl Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
        option: RPCOption,
    ) -> AppendResults<'_> {
        let Some(first) = requests.next().await else { return stream::empty().boxed() };
        let last = first.last_log_id();
        let result = self.append_entries(first, option).await;
        if !matches!(&result, Ok(Ok(matched)) if *matched == last) {
            return stream::iter([result]).boxed();
        }
        let rest = async move {
            if let Some(second) = requests.next().await
                && let Some(connection) = self.stream.take()
            {
                let results =
                    pipeline::stream_appends(&self.network, connection, stream::iter([second]).chain(requests));
                return results.map_err(|error| unreachable(&error)).boxed();
            }
            stream::empty().boxed()
        };
        stream::iter([result]).chain(rest.flatten_stream()).boxed()
    }

    async fn send_snapshot(&self, vote: Vote) -> io::Result<SnapshotResponse<Types>> {
        let replica = self.network.setup.replica.clone();
        let size = blocking(move || Ok(replica.export_size())).await.map_err(io::Error::other)?;
        let stream = self.network.dial(self.node, &self.contact.address, ConnectionPurpose::Snapshot(size)).await?;
        self.network.without_snapshot.lock().remove(&self.node);
        tracing::info!(node = &*self.contact.name, "sending a snapshot");
        snapshot::send(stream, self.network.setup.replica.clone(), vote).await
    }

    async fn heartbeat(&mut self, request: AppendEntriesRequest<Types>) -> io::Result<RaftResponse> {
        self.stream = self.stream.take().or_else(|| self.network.take_idle(self.node));
        // The connection is replaced soon, or a network that has healed would wait for TCP to notice.
        let response = wire::within(
            self.network.setup.silence_timeout(),
            pin!(self.exchange(RaftRequest::Heartbeat(request.into()))),
        )
        .await;
        match (&response, &self.failure) {
            (Ok(_), None) => {}
            (Ok(_), Some(_)) => {
                tracing::info!(node = &*self.contact.name, "a node answers again");
                self.failure = None;
            }
            // A node that was down may be back, and refuse. The network's errors have kinds of their own.
            (Err(error), Some(logged)) if error.kind() != io::ErrorKind::Other || *logged == error.to_string() => {}
            (Err(error), _) => {
                tracing::warn!(node = &*self.contact.name, %error, "a node does not answer");
                self.failure = Some(error.to_string());
            }
        }
        if let Ok(RaftResponse::Heartbeat(_, stats)) = &response {
            self.network.heartbeats.lock().insert(self.node, LastHeartbeat { at: Instant::now(), stats: *stats });
        }
        response
    }

    async fn request_vote(&mut self, request: RaftRequest) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let response =
            wire::within(2 * self.network.setup.silence_timeout(), pin!(self.exchange_on_idle_or_new(request))).await;
        if let Some(stream) = self.stream.take() {
            self.network.idle.lock().insert(self.node, (stream, Instant::now()));
        }
        match response {
            Ok(RaftResponse::Vote(response)) => Ok(response.into()),
            other => Err(no_answer(other)),
        }
    }

    /// Tries the idle connection first, and dials if there is none or it has failed.
    async fn exchange_on_idle_or_new(&mut self, request: RaftRequest) -> io::Result<RaftResponse> {
        let began = Instant::now();
        self.stream = self.network.take_idle(self.node);
        if self.stream.is_some()
            && let Ok(response) = self.exchange(request.clone()).await
        {
            if began.elapsed() > self.network.setup.timeout / 2 {
                let node = &*self.contact.name;
                tracing::warn!(node, "a vote came too late: if this goes on, raise cluster_election_timeout");
            }
            return Ok(response);
        }
        self.exchange(request).await
    }
}

impl RaftNetworkV2<Types> for PeerConnection {
    type SnapshotData = SnapshotTables;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendResult<Types>, RPCError<Types>> {
        let response = if self.heartbeats {
            self.heartbeat(request).await
        } else {
            self.exchange(RaftRequest::Append(request.into())).await
        };
        match response {
            Ok(RaftResponse::Append(result) | RaftResponse::Heartbeat(Some(result), _)) => Ok(result.into()),
            other => Err(no_answer(other)),
        }
    }

    /// The entries are read from the journal only for a node that can take them.
    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        option: RPCOption,
    ) -> BoxFuture<'s, Result<AppendResults<'s>, RPCError<Types>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        Box::pin(async move {
            if self.heartbeats {
                return stream_append_sequential(self, requests, option).await;
            } else if self.network.refuses_entries(self.node) {
                return Err(unreachable(&io::Error::other("its disk takes no entries")));
            }
            self.stream = Some(self.connection().await.map_err(|error| unreachable(&error))?);
            Ok(self.replicate(requests, option).flatten_stream().boxed())
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(RaftRequest::Vote(request.into())).await
    }

    async fn pre_vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.request_vote(RaftRequest::PreVote(request.into())).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        match wire::within(STALL_TIMEOUT, pin!(self.exchange(RaftRequest::Transfer(request.into())))).await {
            Ok(RaftResponse::Transfer(response)) => Ok(response.into()),
            other => Err(no_answer(other)),
        }
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        _: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let sent = tokio::select! {
            closed = cancel => return Err(closed.into()),
            sent = self.send_snapshot(vote) => sent,
        };
        if let Err(error) = &sent
            && self.network.without_snapshot.lock().insert(self.node)
        {
            tracing::warn!(node = &*self.contact.name, %error, "cannot send a snapshot: retrying");
        }
        Ok(sent.map_err(|error| unreachable(&error))?)
    }
}
