//! Takes each client of a cluster's node to the broker: the one that runs here, or the leader's.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::watch;

use crate::broker::{Broker, CloseReason, Peer};
use crate::cluster::{ForwardedClient, Member};
use crate::manage::http::{self, LeaderStream, Site};
use crate::net::ClientHandler;
use crate::protocol::amqp091::connection;
use crate::sys::clock::{sleep, timeout};

/// How long a client waits for a broker that a leader is still starting.
const LEADER_WAIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the clients of a broker that has stopped get to hear why.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// A client as the node that it connected to saw it.
#[derive(Serialize, Deserialize)]
enum ClientInfo {
    Amqp(Peer),
    Http(http::HttpPeer),
}

enum Route {
    Here(Arc<Broker>),
    There(Box<LeaderStream>),
}

#[derive(Default)]
pub struct ClientRouter {
    /// Empty while the node looks for its peers.
    pub member: watch::Sender<Option<Arc<Member>>>,
    /// The broker, while this node leads and serves.
    pub broker: watch::Sender<Option<Arc<Broker>>>,
    pub stopping: watch::Sender<bool>,
}

impl ClientRouter {
    pub async fn stopped(&self) {
        self.stopping.subscribe().wait_for(|stopping| *stopping).await.ok();
    }

    async fn find_route(&self, note: &ClientInfo) -> Option<Route> {
        let (member, mut broker) = (self.member.borrow().clone()?, self.broker.subscribe());
        let there = member.reach_leader(postcard::to_stdvec(note).ok()?.into());
        tokio::select! {
            biased;
            broker = broker.wait_for(Option::is_some) => broker.ok()?.clone().map(Route::Here),
            () = self.stopped() => None,
            there = timeout(LEADER_WAIT_TIMEOUT, there) => there.ok()?.ok().map(|(stream, leader_lost)| Route::There(Box::new((stream, Box::pin(leader_lost))))),
        }
    }

    /// The way for an HTTP request, unless this node is to answer it.
    pub async fn reach_leader(&self, peer: http::HttpPeer) -> Option<LeaderStream> {
        if let Route::There(leader_stream) = self.find_route(&ClientInfo::Http(peer)).await? {
            Some(*leader_stream)
        } else {
            None
        }
    }

    /// Completes a while after `broker` has stopped serving.
    async fn drain_timeout(&self, broker: &Arc<Broker>) {
        let gone = |now: &Option<Arc<Broker>>| now.as_ref().is_none_or(|now| !Arc::ptr_eq(now, broker));
        self.broker.subscribe().wait_for(gone).await.ok();
        sleep(DRAIN_TIMEOUT).await;
    }

    /// Serves a client that another node has passed on.
    pub async fn receive(
        self: Arc<Self>,
        ForwardedClient { stream, note, entry_node }: ForwardedClient,
        broker: Arc<Broker>,
        site: Site,
    ) {
        let serve = async {
            match postcard::from_bytes(&note) {
                Ok(ClientInfo::Amqp(peer)) => broker.clone().serve(stream, peer).await,
                Ok(ClientInfo::Http(peer)) => site.serve(stream, peer, std::future::pending::<()>()).await,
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

impl ClientHandler for ClientRouter {
    async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin + Send, peer: Peer) {
        match Box::pin(self.find_route(&ClientInfo::Amqp(peer.clone()))).await {
            Some(Route::Here(broker)) => tokio::select! {
                biased;
                () = broker.clone().serve(stream, peer) => {}
                () = self.drain_timeout(&broker) => {}
            },
            Some(Route::There(leader_stream)) => {
                let (leader, leader_lost) = *leader_stream;
                let interrupted = async {
                    tokio::select! {
                        biased;
                        () = self.stopped() => CloseReason::Shutdown,
                        () = leader_lost => CloseReason::LeaderChanged,
                    }
                };
                Box::pin(connection::relay(stream, leader, interrupted)).await;
            }
            None => tracing::debug!(connection = %peer, "hanging up, since no leader is in touch with this node"),
        }
    }

    /// They are all watching for the stop already.
    fn close_clients(&self) {}
}
