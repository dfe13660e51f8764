//! Serving AMQP 0-9-1 on a stream, from the broker of a node that is in no cluster.

use std::sync::Arc;

use super::Connection;
use crate::broker::{Broker, CloseReason, Peer};
use crate::net::{self, ClientHandler, ClientStream};

impl ClientHandler for Broker {
    fn serve(self: Arc<Self>, stream: impl ClientStream, peer: Peer) -> impl Future<Output = ()> + Send {
        net::serve(stream, |now| Connection::new(self, peer, now))
    }

    fn close_clients(&self) {
        self.clients.close_all(&CloseReason::Shutdown);
    }
}
