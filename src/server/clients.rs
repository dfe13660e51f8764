//! Giving each listener's clients their protocol, on a node that runs alone and in a cluster alike.

use std::marker::PhantomData;
use std::sync::Arc;

use tokio::io::AsyncReadExt;

use super::listeners::ClientProtocol;
use crate::broker::{Peer, high_watermark};
use crate::config::Config;
use crate::net::{ClientHandler, ClientSpawner, ClientStream, Drain, DrainTicket, Protocol, SharedRoom};
use crate::protocol::front_end::{ClientOrigin, FrontEnd, FrontEndConnection, SessionAccess};
use crate::store::Disk;
use crate::sys::clock::{Instant, timeout};

/// The memory for unfinished input stays well under the watermark, or it could raise an alarm for ever.
const MAX_SHARED_ROOM: u64 = 64 << 20;

pub fn shared_room_size(config: &Config) -> usize {
    MAX_SHARED_ROOM.min(high_watermark(config) / 8) as usize
}

/// Where a node's clients have their sessions: on its own broker, or on a cluster's leader.
pub trait SessionSource: Send + Sync + 'static {
    type Access: SessionAccess;

    /// The client has sent `header` so far.
    fn serve_amqp091(
        &self,
        stream: impl ClientStream,
        peer: &Peer,
        header: [u8; 8],
        ticket: &mut DrainTicket,
    ) -> impl Future<Output = ()> + Send;

    /// Serves a client with the protocol that `begin` makes around the way to its session.
    fn serve<P: Protocol + Send>(
        &self,
        stream: impl ClientStream,
        peer: &Peer,
        ticket: &mut DrainTicket,
        begin: impl FnOnce(Self::Access, Instant) -> P + Send,
    ) -> impl Future<Output = ()> + Send;

    fn close_clients(&self);
}

/// What all of a node's listeners share.
pub struct ClientServices<S> {
    pub sessions: S,
    pub config: Arc<Config>,
    pub drain: Arc<Drain>,
    room: Arc<SharedRoom>,
}

impl<S: SessionSource> ClientServices<S> {
    pub fn new(sessions: S, config: Arc<Config>, drain: Arc<Drain>, disk: Arc<Disk>) -> Arc<Self> {
        Arc::new(Self { room: SharedRoom::new(disk, shared_room_size(&config)), sessions, config, drain })
    }

    pub fn handler_of(self: &Arc<Self>, protocol: ClientProtocol) -> Arc<dyn ClientSpawner> {
        match protocol {
            #[cfg(feature = "mqtt")]
            ClientProtocol::Mqtt => self.front_end_handler::<crate::protocol::mqtt::MqttFrontEnd>(),
            #[cfg(feature = "stomp")]
            ClientProtocol::Stomp => self.front_end_handler::<crate::protocol::stomp::StompFrontEnd>(),
            #[cfg(all(feature = "websocket", any(feature = "mqtt", feature = "stomp")))]
            ClientProtocol::WebSocket { mqtt, stomp } => Arc::new(super::websocket::WebSocketHandler {
                services: self.clone(),
                has_mqtt: mqtt,
                has_stomp: stomp,
            }),
            // A listener whose protocol has been left out of the build is never bound.
            _ => Arc::new(AmqpHandler(self.clone())),
        }
    }

    fn front_end_handler<F: FrontEnd>(self: &Arc<Self>) -> Arc<dyn ClientSpawner> {
        Arc::new(FrontEndHandler::<S, F>(self.clone(), PhantomData))
    }

    pub fn connect<F: FrontEnd>(
        &self,
        session: S::Access,
        peer: &Peer,
        is_websocket: bool,
        now: Instant,
    ) -> FrontEndConnection<F, S::Access> {
        FrontEndConnection::new(
            &ClientOrigin { config: &self.config, peer, is_websocket },
            session,
            self.room.clone(),
            now,
        )
    }
}

/// Both versions of AMQP share their ports, and are told apart by the client's first bytes.
struct AmqpHandler<S>(Arc<ClientServices<S>>);

impl<S: SessionSource> AmqpHandler<S> {
    async fn read_header(
        &self,
        stream: &mut impl ClientStream,
        peer: &Peer,
        ticket: &mut DrainTicket,
    ) -> Option<[u8; 8]> {
        let mut header = [0; 8];
        let read = tokio::select! {
            biased;
            read = timeout(self.0.config.handshake_timeout.to_duration(), stream.read_exact(&mut header)) => read,
            _ = ticket.turn() => return None,
        };
        if read.is_err() {
            tracing::warn!(connection = %peer, reason = "the handshake timed out", "hanging up on a connection");
        }
        read.ok()?.ok().map(|_| header)
    }
}

impl<S: SessionSource> ClientHandler for AmqpHandler<S> {
    async fn serve(self: Arc<Self>, mut stream: impl ClientStream, peer: Peer) {
        let Some(mut ticket) = self.0.drain.admit() else { return };
        // Both are boxed, so that the task of an AMQP 0-9-1 client keeps no room for them.
        let Some(header) = Box::pin(self.read_header(&mut stream, &peer, &mut ticket)).await else { return };
        #[cfg(feature = "amqp10")]
        if let [b'A', b'M', b'Q', b'P', 0 | 2 | 3, 1, 0, 0] = header {
            let begin = |session, now| {
                let mut connection =
                    self.0.connect::<crate::protocol::amqp10::Amqp10FrontEnd>(session, &peer, false, now);
                connection.input(&header, now);
                connection
            };
            return Box::pin(self.0.sessions.serve(&mut stream, &peer, &mut ticket, begin)).await;
        }
        self.0.sessions.serve_amqp091(&mut stream, &peer, header, &mut ticket).await;
    }

    fn close_clients(&self) {
        self.0.sessions.close_clients();
    }
}

struct FrontEndHandler<S, F>(Arc<ClientServices<S>>, PhantomData<fn() -> F>);

impl<S: SessionSource, F: FrontEnd> ClientHandler for FrontEndHandler<S, F> {
    #[allow(clippy::manual_async_fn, reason = "an async fn keeps its arguments twice, in every idle connection")]
    fn serve(self: Arc<Self>, mut stream: impl ClientStream, peer: Peer) -> impl Future<Output = ()> + Send {
        async move {
            let Some(mut ticket) = self.0.drain.admit() else { return };
            let begin = |session, now| self.0.connect::<F>(session, &peer, false, now);
            self.0.sessions.serve(&mut stream, &peer, &mut ticket, begin).await;
        }
    }

    fn close_clients(&self) {
        self.0.sessions.close_clients();
    }
}
