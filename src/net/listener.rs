//! Accepting sockets, and closing them all when the broker stops.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;

use super::Tls;
use crate::broker::Peer;
use crate::sys::failure::guard;
use crate::sys::net::{TcpListener, TcpStream};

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

/// An IPv4 address as itself, even if it reached an IPv6 socket.
fn canonical(address: SocketAddr) -> SocketAddr {
    (address.ip().to_canonical(), address.port()).into()
}

/// The next socket. A failure to accept one is logged, and waited out.
pub async fn accept(listener: &TcpListener) -> (TcpStream, Peer) {
    let mut failing = false;
    loop {
        match listener.accept().await {
            Ok((stream, _)) if !stream.leaves_spare_descriptors() => {
                if !std::mem::replace(&mut failing, true) {
                    tracing::warn!("refusing connections: the limit on open files is nearly reached");
                }
                continue;
            }
            // A socket that fails these is closed already.
            Ok((stream, remote)) => match stream.local_addr() {
                Ok(local) => return (stream, Peer { remote: canonical(remote), local: canonical(local), tls: None }),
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

/// A listener whose clients begin with a TLS handshake.
pub struct TlsListener {
    pub address: SocketAddr,
    pub listener: TcpListener,
    pub tls: Arc<Tls>,
}

/// The next socket, whose handshake is still to come. Without a listener it waits for ever.
pub async fn accept_tls(secure: Option<&TlsListener>) -> (TcpStream, Peer, Arc<Tls>) {
    let Some(secure) = secure else { return std::future::pending().await };
    let (stream, peer) = accept(&secure.listener).await;
    (stream, peer, secure.tls.clone())
}

async fn serve_tls(stream: TcpStream, mut peer: Peer, tls: Arc<Tls>, handler: Arc<impl ClientHandler>) {
    if let Some(stream) = tls.accept_amqp(stream, &mut peer).await {
        handler.serve(stream, peer).await;
    }
}

/// Serves the listeners' clients until `stop` completes, and then closes them.
pub async fn serve_all(
    listener: TcpListener,
    secure: Option<TlsListener>,
    handler: Arc<impl ClientHandler>,
    stop: impl Future<Output = ()>,
) {
    let mut connections = JoinSet::new();
    let mut stop = std::pin::pin!(stop);
    loop {
        tokio::select! {
            (stream, peer) = accept(&listener) => drop(connections.spawn(guard(handler.clone().serve(stream, peer)))),
            (stream, peer, tls) = accept_tls(secure.as_ref()) => {
                connections.spawn(guard(serve_tls(stream, peer, tls, handler.clone())));
            }
            Some(_) = connections.join_next() => {}
            () = &mut stop => break,
        }
    }
    drop((listener, secure));
    handler.close_clients();
    crate::sys::clock::timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} }).await.ok();
    connections.shutdown().await;
}
