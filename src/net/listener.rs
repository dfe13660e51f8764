//! Accepting sockets, and closing them all when the broker stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::Tls;
use crate::broker::Peer;
use crate::sys::failure::guard;
use crate::sys::net::{TcpListener, TcpStream, descriptors_for_clients};

/// The pause after a failed accept, as when the process is out of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);
/// How long clients get to answer the close, when the broker stops.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

/// The bytes to and from one client.
pub trait ClientStream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> ClientStream for S {}

/// What a listener's clients are given to: a broker, or in a cluster whatever finds them one.
pub trait ClientHandler: Send + Sync + 'static {
    fn serve(self: Arc<Self>, stream: impl ClientStream, peer: Peer) -> impl Future<Output = ()> + Send;
    /// Begins to close every client with [`crate::broker::CloseReason::Shutdown`].
    fn close_clients(&self);
}

/// A [`ClientHandler`] of any type, so that listeners of different protocols fit one list. The dynamic call is made
/// once for each connection, and its task is not boxed.
pub trait ClientSpawner: Send + Sync {
    fn start_client(self: Arc<Self>, connections: &mut JoinSet<()>, accepted: AcceptedSocket);
    fn close_all(&self);
}

impl<H: ClientHandler> ClientSpawner for H {
    fn start_client(self: Arc<Self>, connections: &mut JoinSet<()>, accepted: AcceptedSocket) {
        let AcceptedSocket { stream, peer, tls, .. } = accepted;
        match tls {
            None => connections.spawn(guard(self.serve(stream, peer))),
            Some(tls) => connections.spawn(guard(serve_tls(stream, peer, tls, self))),
        };
    }

    fn close_all(&self) {
        self.close_clients();
    }
}

/// A bound port. It closes when the last of its clones is dropped.
#[derive(Clone)]
pub struct Listener {
    pub socket: Arc<TcpListener>,
    /// Present if its clients begin with a TLS handshake.
    pub tls: Option<Arc<Tls>>,
}

pub struct AcceptedSocket {
    /// The position of its listener in the list.
    pub listener: usize,
    pub stream: TcpStream,
    pub peer: Peer,
    /// Present if a TLS handshake is still to come.
    pub tls: Option<Arc<Tls>>,
}

/// An IPv4 address as itself, even if it reached an IPv6 socket.
fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

/// The next socket. A failure to accept one is logged, and waited out.
async fn accept(listener: &TcpListener, descriptors: fn() -> u64) -> (TcpStream, Peer) {
    let mut failing = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) if !stream.is_within(descriptors()) => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("refusing connections: the limit on open files is nearly reached");
                }
                continue;
            }
            // A socket that fails these is closed already.
            Ok((stream, remote)) => match stream.local_addr() {
                Ok(local) => {
                    return (
                        stream,
                        Peer { remote: canonical(remote), local: canonical(local), tls: None, link: None },
                    );
                }
                Err(_) => continue,
            },
            Err(error) if !std::mem::replace(&mut failing, true) => {
                tracing::warn!(%error, "cannot accept a connection")
            }
            Err(_) => {}
        }
        crate::sys::clock::sleep(ACCEPT_PAUSE).await;
    }
}

/// The sockets that reach any of `listeners`, which take turns. Dropping the stream closes the ports.
/// A socket is refused while the process has `descriptors()` open.
pub fn accept_from_all(
    listeners: Vec<Listener>,
    descriptors: fn() -> u64,
) -> SelectAll<BoxStream<'static, AcceptedSocket>> {
    let sockets_of = |(position, listener)| {
        let next = move |listener: Listener| async move {
            let (stream, peer) = accept(&listener.socket, descriptors).await;
            let accepted = AcceptedSocket { listener: position, stream, peer, tls: listener.tls.clone() };
            Some((accepted, listener))
        };
        stream::unfold(listener, next).boxed()
    };
    listeners.into_iter().enumerate().map(sockets_of).collect()
}

async fn serve_tls(stream: TcpStream, mut peer: Peer, tls: Arc<Tls>, handler: Arc<impl ClientHandler>) {
    if let Some(stream) = tls.accept_amqp(stream, &mut peer).await {
        handler.serve(stream, peer).await;
    }
}

/// Gives each listener's clients to its handler until `stop` is cancelled, and then closes them.
pub async fn serve_all(
    listeners: Vec<(Listener, Arc<dyn ClientSpawner>)>,
    max_connections: Option<usize>,
    stop: CancellationToken,
) {
    let (listeners, mut handlers): (Vec<_>, Vec<_>) = listeners.into_iter().unzip();
    let mut sockets = accept_from_all(listeners, descriptors_for_clients);
    let mut connections = JoinSet::new();
    let mut was_full = false;
    loop {
        tokio::select! {
            Some(accepted) = sockets.next() => {
                while connections.try_join_next().is_some() {}
                let is_full = max_connections.is_some_and(|limit| connections.len() >= limit);
                if !is_full {
                    handlers[accepted.listener].clone().start_client(&mut connections, accepted);
                } else if !was_full {
                    tracing::warn!(max_connections, "refusing connections: the node has as many as it may");
                }
                was_full = is_full;
            }
            Some(_) = connections.join_next() => {}
            () = stop.cancelled() => break,
        }
    }
    drop(sockets);
    handlers.dedup_by(|one, other| Arc::ptr_eq(one, other));
    for handler in &handlers {
        handler.close_all();
    }
    crate::sys::clock::timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await.ok();
    connections.shutdown().await;
}
