//! Takes each client of a cluster's node to the leader: messaging over the session link, and HTTP over a stream of its own.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::hub::ForwardedHttp;
use super::uplink::DialNumber;
use crate::broker::{Broker, CloseReason, Peer};
use crate::manage::admin::node::PublishedState;
use crate::manage::http::{HttpPeer, LeaderStream, ProxyUpstream, Site};
use crate::net::relay::{RelayedClients, relay};
use crate::net::{self, ClientStream, DrainTicket, Protocol};
use crate::protocol::amqp091::connection::Connection;
use crate::protocol::front_end::RelayedSession;
use crate::server::clients::SessionSource;
use crate::server::web;
use crate::sys::clock::{Instant, sleep, timeout};

/// How long a request waits for a broker that a leader is still starting.
const LEADER_WAIT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long the requests to a broker that has stopped get to be answered.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(3);

/// What a node opens a stream to the leader for. A change to it needs a new version of the nodes' protocol.
#[derive(Serialize, Deserialize)]
pub enum ClientInfo {
    /// `earlier` is the leader's number for a link that the node has already, and how many of its messages it has had.
    SessionLink {
        earlier: Option<(u64, u64)>,
        dial: DialNumber,
    },
    Http(HttpPeer),
}

impl ClientInfo {
    pub fn encode(&self) -> Bytes {
        postcard::to_stdvec(self).expect("a peer is numbers and text").into()
    }
}

pub struct HttpRouter {
    state: Arc<PublishedState>,
}

impl HttpRouter {
    pub fn new(state: Arc<PublishedState>) -> Self {
        Self { state }
    }

    /// Serves a client that another node has passed on.
    pub async fn serve_forwarded(self: Arc<Self>, client: ForwardedHttp, broker: Arc<Broker>, site: Site) {
        let ForwardedHttp { stream, peer, entry_node } = client;
        let broker_has_stopped = async {
            self.state
                .wait_for(|state| state.serving_broker().is_none_or(|serving| !Arc::ptr_eq(serving, &broker)))
                .await;
            sleep(DRAIN_TIMEOUT).await;
        };
        tokio::select! {
            () = web::answer(site, Box::new(stream), peer, CancellationToken::new()) => {}
            () = entry_node.lost() => {}
            () = broker_has_stopped => {}
        }
    }
}

impl ProxyUpstream for HttpRouter {
    fn reach_leader(self: Arc<Self>, peer: HttpPeer) -> BoxFuture<'static, Option<LeaderStream>> {
        Box::pin(async move {
            let member = self.state.member()?;
            tokio::select! {
                biased;
                _ = self.state.wait_for(|state| state.serving_broker().is_some() || !state.is_running()) => None,
                reached = timeout(LEADER_WAIT_TIMEOUT, member.reach_leader(ClientInfo::Http(peer).encode())) => {
                    let (stream, leader_lost) = reached.ok()?.ok()?;
                    Some((Box::new(stream) as _, leader_lost.boxed()))
                }
            }
        })
    }

    fn is_out_of_service(&self) -> bool {
        self.state.drain.is_draining() || self.state.member().is_some_and(|member| member.disk_is_failing())
    }
}

/// Has every client's session on the leader.
pub struct SessionRouter(pub Arc<RelayedClients>);

impl SessionSource for SessionRouter {
    type Access = RelayedSession;

    async fn serve_amqp091(&self, stream: impl ClientStream, peer: &Peer, header: [u8; 8], ticket: &mut DrainTicket) {
        relay::<Connection>(self.0.clone(), stream, peer.clone(), &header, ticket.turn()).await;
    }

    async fn serve<P: Protocol + Send>(
        &self,
        stream: impl ClientStream,
        peer: &Peer,
        ticket: &mut DrainTicket,
        begin: impl FnOnce(RelayedSession, Instant) -> P + Send,
    ) {
        let (session, closer) = RelayedSession::new(self.0.clone(), peer.clone());
        closer.watch(std::pin::pin!(net::serve(stream, |now| begin(session, now))), ticket.turn()).await;
    }

    fn close_clients(&self) {
        self.0.close_all(&CloseReason::Shutdown);
    }
}
