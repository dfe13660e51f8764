//! The run of a node that has a cluster secret. It follows, and runs a broker each time that it is elected.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio_util::task::AbortOnDropHandle;

use super::BoundClusterPort;
use super::hub::SessionHub;
use super::router::SessionRouter;
use super::term::{CLOSE_TIMEOUT, ElectedTerm, ForwardedRequests};
use super::uplink::keep_linked;
use super::users::StoredUsers;
use crate::cluster::{ClusterCommand, Leadership, Member};
use crate::config::{Config, NodeAddress};
use crate::manage::admin::node::{NodeEvent, NodeState};
use crate::net;
use crate::net::relay::{RelayLimits, RelayedClients};
use crate::server::ServerError;
use crate::server::clients::{ClientServices, shared_room_size};
use crate::server::listeners::ClientListeners;
use crate::server::node::ServerNode;
use crate::server::run::{NodeRun, RunError, RunTask};
use crate::store::StoreError;
use crate::sys::clock::{sleep, timeout};
use crate::sys::failure;

/// In election timeouts: how long a node is without a leader before its clients are told that they are blocked, and
/// before those that have not logged in are closed.
const BLOCKED_AFTER: u32 = 3;
const LOGIN_TIMEOUT: u32 = 6;
/// How long other nodes' HTTP clients get to hear that this node stops.
const FORWARDED_DRAIN_TIMEOUT: Duration = Duration::from_millis(250);
/// The pause after a leader has failed to start its broker, in which another node can be elected.
const FAILURE_PAUSE: Duration = Duration::from_secs(1);

impl ServerNode {
    /// The client ports stay open through every change of leader, and so do the clients' connections.
    pub fn run_replicated(&self, run: NodeRun, port: BoundClusterPort, listeners: ClientListeners) -> RunTask {
        let election_timeout = self.config.cluster_election_timeout.to_duration();
        let limits = RelayLimits {
            frame_max: self.config.frame_max as usize,
            shared_room: shared_room_size(&self.config),
            blocked_after: BLOCKED_AFTER * election_timeout,
            login_timeout: LOGIN_TIMEOUT * election_timeout,
            failover_timeout: self.config.cluster_failover_timeout.to_duration(),
        };
        let clients = RelayedClients::new(run.disk.clone(), limits);
        let sessions = SessionRouter(clients.clone());
        let services = ClientServices::new(sessions, self.config.clone(), self.state.drain.clone(), run.disk.clone());
        let listeners = listeners.with_handlers(|protocol| services.handler_of(protocol));
        let max_connections = self.config.max_connections;
        let state = run.state.clone();
        let stop = run.stop.clone();
        let router = self.clustering.router.clone();
        let forwarded = ForwardedRequests { router, site: self.site.clone(), tasks: JoinSet::new() };
        Box::pin(async move {
            // It is a task of its own, so that the clients are closed properly even if it panics.
            let mut replicating =
                failure::spawn(ReplicatedRun { run, clients, forwarded, last_term: 0 }.replicate(port).boxed());
            let ended = tokio::select! {
                biased;
                _ = state.wait_for(NodeState::is_running) => {
                    net::serve_all(listeners, max_connections, stop).await;
                    replicating.await
                }
                ended = &mut replicating => ended,
            };
            ended.unwrap_or_else(|_| Err(ServerError::cannot_flush(StoreError::Stopped).into()))
        })
    }
}

struct ReplicatedRun {
    run: NodeRun,
    clients: Arc<RelayedClients>,
    forwarded: ForwardedRequests,
    /// The last term in which this node has led.
    last_term: u64,
}

impl ReplicatedRun {
    /// Takes part in the cluster until the run is stopped. It returns an error only if the start fails.
    async fn replicate(mut self, port: BoundClusterPort) -> Result<(), RunError> {
        let mut users = StoredUsers::new(port.setup.replica.clone(), self.run.state.clone());
        let member = match self.start_member(port).await {
            Ok(Some(member)) => member,
            Ok(None) => return Ok(()),
            Err(error) if self.is_starting() => return Err(error.into()),
            Err(error) => {
                self.run.disk.failure.report(format_args!("cannot take part in the cluster: {error}"));
                return Ok(());
            }
        };
        let needs_others = !member.is_alone();
        if needs_others {
            // The API opens next, and must not refuse a good login.
            users.refresh().await;
        }
        // The start of a node that needs no other goes on until it serves, so that a failure there is the start's.
        if needs_others || !self.is_starting() {
            self.run.state.apply(NodeEvent::MemberStarted(member.clone()));
        }
        let _linked = {
            let (member, clients) = (member.clone(), self.clients.clone());
            AbortOnDropHandle::new(failure::spawn(async move { keep_linked(&member, &clients).await }.boxed()))
        };
        let outcome = tokio::select! {
            outcome = self.lead_when_elected(&member) => outcome,
            () = users.keep_refreshing() => Ok(()),
        };
        drop(self.forwarded);
        member.stop().await;
        outcome
    }

    fn is_starting(&self) -> bool {
        self.run.state.snapshot().state.is_starting()
    }

    /// `None` if the node is stopped while it looks for its peers.
    async fn start_member(&self, port: BoundClusterPort) -> Result<Option<Arc<Member>>, ServerError> {
        let BoundClusterPort { socket, setup, .. } = port;
        let Config { cluster_peers, cluster_seed, .. } = &*self.run.config;
        let seed = cluster_seed.as_ref().map(NodeAddress::address);
        let mut peers: Vec<_> = cluster_peers.iter().map(NodeAddress::address).collect();
        peers.extend(seed.clone().filter(|seed| !peers.contains(seed)));
        if setup.needs_peers(&peers).map_err(|error| self.run.unusable(error))? {
            self.run.state.apply(NodeEvent::PeersNeeded);
            tokio::select! {
                found = setup.find_peers(&peers, seed.as_deref(), &socket) => found?,
                () = self.run.stop.cancelled() => return Ok(None),
            }
        }
        Ok(Some(setup.start(socket).await?))
    }

    async fn lead_when_elected(&mut self, member: &Arc<Member>) -> Result<(), RunError> {
        loop {
            let leadership = tokio::select! {
                biased;
                () = self.run.stop.cancelled() => break,
                leadership = member.await_leadership() => leadership,
            };
            match self.lead(member, leadership).await {
                Ok(()) => {}
                Err(error) if self.is_starting() => return Err(error),
                Err(RunError { error, .. }) => {
                    tracing::error!(%error, "this node leads, but cannot start the broker");
                    member.command(ClusterCommand::StepDown(member.name())).await.ok();
                    sleep(FAILURE_PAUSE).await;
                }
            }
        }
        if !member.leads() {
            timeout(CLOSE_TIMEOUT, self.clients.all_gone()).await.ok();
        }
        let drained = async { while self.forwarded.tasks.join_next().await.is_some() {} };
        timeout(FORWARDED_DRAIN_TIMEOUT, drained).await.ok();
        Ok(())
    }

    async fn lead(&mut self, member: &Arc<Member>, leadership: Leadership) -> Result<(), RunError> {
        let failover_timeout = self.run.config.cluster_failover_timeout.to_duration();
        let mut hub = SessionHub::open(member.clone(), &leadership, &self.clients, failover_timeout);
        let last_term = std::mem::replace(&mut self.last_term, member.term());
        let stop = self.run.stop.clone();
        let (start, waiting) = tokio::select! {
            gathered = hub.gather(last_term) => gathered,
            () = leadership.ended() => return Ok(()),
            () = stop.cancelled() => return Ok(()),
        };
        let log = leadership.log();
        let mut term = ElectedTerm {
            member,
            leadership,
            authenticator: self.run.management.authenticator.clone(),
            own_clients: &self.clients,
            forwarded: &mut self.forwarded,
            stop,
            hub: Some(hub),
            waiting,
            sessions: JoinSet::new(),
        };
        self.run.run_broker(log, start, &mut term).await
    }
}
