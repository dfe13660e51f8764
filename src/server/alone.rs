//! The run of a node without a cluster secret. It leads from its start to its stop, and commits to its own journal.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::listeners::{ClientListeners, ClientProtocol};
use super::run::{BrokerTerm, NodeRun, RunError};
use crate::auth::Authenticator;
use crate::broker::{Broker, BrokerStart, CloseReason, Peer};
use crate::cluster::Member;
use crate::net::{self, ClientHandler, ClientStream, Drain};
use crate::protocol::amqp091::connection::Connection;
use crate::store::{StoreError, blocking};

pub async fn run(mut run: NodeRun, listeners: ClientListeners) -> Result<(), RunError> {
    let disk = run.disk.clone();
    let log = blocking(move || disk.local_log()).await.map_err(|error| run.unusable(error))?;
    let authenticator = run.management.authenticator.clone();
    let mut term = SoleTerm { listeners, authenticator, drain: run.state.drain.clone(), stop: run.stop.clone() };
    run.run_broker(log, BrokerStart::Alone, &mut term).await
}

struct SoleTerm {
    listeners: ClientListeners,
    authenticator: Arc<Authenticator>,
    drain: Arc<Drain>,
    stop: CancellationToken,
}

/// Gives clients to the broker, unless the node is drained.
struct SoleHandler {
    broker: Arc<Broker>,
    authenticator: Arc<Authenticator>,
    drain: Arc<Drain>,
}

impl ClientHandler for SoleHandler {
    async fn serve(self: Arc<Self>, stream: impl ClientStream, peer: Peer) {
        let Some(mut ticket) = self.drain.admit() else { return };
        let connect = |now| Connection::new(self.broker.clone(), self.authenticator.clone(), peer.clone(), now);
        tokio::select! {
            biased;
            () = net::serve(stream, connect) => {}
            () = ticket.close_in_turn(&self.broker, &peer) => {}
        }
    }

    fn close_clients(&self) {
        self.broker.clients.close_all(&CloseReason::Shutdown);
    }
}

impl BrokerTerm for SoleTerm {
    fn prepare<'a>(&'a mut self, broker: &'a Broker) -> BoxFuture<'a, Result<bool, StoreError>> {
        Box::pin(async {
            broker.store().synced(broker.ready_at).await?;
            Ok(true)
        })
    }

    fn member(&self) -> Option<Arc<Member>> {
        None
    }

    /// The broker cannot move, so clients go straight to it and pay nothing for a router.
    fn serve<'a>(&'a mut self, broker: &'a Arc<Broker>) -> BoxFuture<'a, ()> {
        let authenticator = self.authenticator.clone();
        let handler = Arc::new(SoleHandler { broker: broker.clone(), authenticator, drain: self.drain.clone() });
        let listeners = std::mem::take(&mut self.listeners).with_handlers(|protocol| match protocol {
            ClientProtocol::Amqp | ClientProtocol::Mqtt | ClientProtocol::Stomp | ClientProtocol::WebSocket { .. } => {
                handler.clone()
            }
        });
        let serving = net::serve_all(listeners, broker.config.max_connections, self.stop.clone());
        let crashed = async {
            self.stop.cancelled().await;
            if broker.services.test.is_none() || !broker.store().has_crashed() {
                std::future::pending().await
            }
        };
        Box::pin(async {
            // After a test's crash, the sockets are dropped with nothing more said.
            tokio::select! {
                biased;
                () = crashed => {}
                () = serving => {}
            }
        })
    }

    fn close(&mut self, broker: Arc<Broker>) -> BoxFuture<'_, Result<(), StoreError>> {
        blocking(move || broker.close()).boxed()
    }
}
