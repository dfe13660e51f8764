//! The run of a node without a cluster secret. It leads from its start to its stop, and commits to its own journal.

use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::clients::{ClientServices, SessionSource};
use super::listeners::ClientListeners;
use super::run::{BrokerTerm, NodeRun, RunError};
use crate::auth::Authenticator;
use crate::broker::{Broker, BrokerStart, CloseReason, Peer};
use crate::cluster::Member;
use crate::net::{self, ClientStream, Drain, DrainTicket, Protocol};
use crate::protocol::amqp091::connection::Connection;
use crate::protocol::front_end::LocalSession;
use crate::store::{StoreError, blocking};
use crate::sys::clock::Instant;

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

/// Has every client's session on this node's broker.
struct OwnBroker {
    broker: Arc<Broker>,
    authenticator: Arc<Authenticator>,
}

impl OwnBroker {
    async fn serve_until_drained<P: Protocol>(
        &self,
        stream: impl ClientStream,
        peer: &Peer,
        ticket: &mut DrainTicket,
        begin: impl FnOnce(Instant) -> P,
    ) {
        tokio::select! {
            biased;
            () = net::serve(stream, begin) => {}
            () = ticket.close_in_turn(&self.broker, peer) => {}
        }
    }
}

impl SessionSource for OwnBroker {
    type Access = LocalSession;

    fn serve_amqp091(
        &self,
        stream: impl ClientStream,
        peer: &Peer,
        header: [u8; 8],
        ticket: &mut DrainTicket,
    ) -> impl Future<Output = ()> + Send {
        self.serve_until_drained(stream, peer, ticket, move |now| {
            let mut connection = Connection::new(self.broker.clone(), self.authenticator.clone(), peer.clone(), now);
            connection.input(&header, now);
            connection
        })
    }

    fn serve<P: Protocol + Send>(
        &self,
        stream: impl ClientStream,
        peer: &Peer,
        ticket: &mut DrainTicket,
        begin: impl FnOnce(LocalSession, Instant) -> P + Send,
    ) -> impl Future<Output = ()> + Send {
        self.serve_until_drained(stream, peer, ticket, move |now| {
            begin(LocalSession::new(self.broker.clone(), self.authenticator.clone(), peer.clone()), now)
        })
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
        let sessions = OwnBroker { broker: broker.clone(), authenticator: self.authenticator.clone() };
        let services =
            ClientServices::new(sessions, broker.config.clone(), self.drain.clone(), broker.store().disk().clone());
        let listeners = std::mem::take(&mut self.listeners).with_handlers(|protocol| services.handler_of(protocol));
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
