//! Takes each client of a cluster's node to the broker: the one that runs here, or the leader's.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use crate::broker::{Broker, CloseReason, Peer};
use crate::cluster::ForwardedClient;
use crate::manage::admin::node::PublishedState;
use crate::manage::http::{HttpPeer, LeaderStream, ProxyUpstream, Site};
use crate::net::{ClientHandler, ClientStream};
use crate::protocol::amqp091::connection;
use crate::server::web;
use crate::sys::clock::{sleep, timeout};

/// How long a client waits for a broker that a leader is still starting.
const LEADER_WAIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the clients of a broker that has stopped get to hear why.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// A client as the node that it connected to saw it.
#[derive(Serialize, Deserialize)]
enum ClientInfo {
    Amqp(Peer),
    Http(HttpPeer),
}

enum Route {
    Local(Arc<Broker>),
    Leader(Box<LeaderStream>),
}

pub struct ClientRouter {
    state: Arc<PublishedState>,
}

impl ClientRouter {
    pub fn new(state: Arc<PublishedState>) -> Self {
        Self { state }
    }

    async fn stopped(&self) {
        self.state.wait_for(|state| !state.is_running()).await;
    }

    /// Waits for a broker here or for a stream to the leader. `None` if the node stops, or finds neither in time.
    async fn find_route(&self, client_info: ClientInfo) -> Option<Route> {
        let member = self.state.member()?;
        let to_leader = member.reach_leader(postcard::to_stdvec(&client_info).ok()?.into());
        tokio::select! {
            biased;
            node = self.state.wait_for(|state| state.serving_broker().is_some() || !state.is_running()) => {
                node.state.serving_broker().cloned().map(Route::Local)
            }
            reached = timeout(LEADER_WAIT_TIMEOUT, to_leader) => {
                let (stream, leader_lost) = reached.ok()?.ok()?;
                Some(Route::Leader(Box::new((Box::new(stream), leader_lost.boxed()))))
            }
        }
    }

    /// Completes a while after `broker` has stopped serving.
    async fn drain_timeout(&self, broker: &Arc<Broker>) {
        self.state.wait_for(|state| state.serving_broker().is_none_or(|serving| !Arc::ptr_eq(serving, broker))).await;
        sleep(DRAIN_TIMEOUT).await;
    }

    /// Serves a client that another node has passed on.
    pub async fn serve_forwarded(self: Arc<Self>, client: ForwardedClient, broker: Arc<Broker>, site: Site) {
        let ForwardedClient { stream, client_info, entry_node } = client;
        let serve = async {
            match postcard::from_bytes(&client_info) {
                Ok(ClientInfo::Amqp(peer)) => broker.clone().serve(stream, peer).await,
                Ok(ClientInfo::Http(peer)) => web::answer(site, Box::new(stream), peer, CancellationToken::new()).await,
                Err(error) => tracing::warn!(%error, "another node describes a client in a form that is not known"),
            }
        };
        tokio::select! {
            () = serve => {}
            () = entry_node.lost() => {}
            () = self.drain_timeout(&broker) => {}
        }
    }
}

impl ProxyUpstream for ClientRouter {
    fn reach_leader(self: Arc<Self>, peer: HttpPeer) -> BoxFuture<'static, Option<LeaderStream>> {
        Box::pin(async move {
            match self.find_route(ClientInfo::Http(peer)).await? {
                Route::Local(_) => None,
                Route::Leader(leader_stream) => Some(*leader_stream),
            }
        })
    }

    fn is_out_of_service(&self) -> bool {
        self.state.drain.is_draining() || self.state.member().is_some_and(|member| member.disk_is_failing())
    }
}

impl ClientHandler for ClientRouter {
    async fn serve(self: Arc<Self>, stream: impl ClientStream, peer: Peer) {
        let Some(mut ticket) = self.state.drain.admit() else { return };
        // The futures that a local client does not need are boxed, so that its task keeps no room for them.
        match Box::pin(self.find_route(ClientInfo::Amqp(peer.clone()))).await {
            Some(Route::Local(broker)) => tokio::select! {
                biased;
                () = broker.clone().serve(stream, peer.clone()) => {}
                () = ticket.close_in_turn(&broker, &peer) => {}
                () = self.drain_timeout(&broker) => {}
            },
            Some(Route::Leader(leader_stream)) => {
                let (leader, leader_lost) = *leader_stream;
                let interrupted = async {
                    tokio::select! {
                        biased;
                        () = self.stopped() => CloseReason::Shutdown,
                        reason = ticket.turn() => reason,
                        () = leader_lost => CloseReason::LeaderChanged,
                    }
                };
                Box::pin(connection::relay(stream, leader, interrupted)).await;
            }
            None => tracing::debug!(connection = %peer, "hanging up, since no leader is in touch with this node"),
        }
    }

    /// Relayed clients watch the node's state themselves, and local ones are closed with their broker.
    fn close_clients(&self) {}
}
