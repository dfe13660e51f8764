//! Accepting sockets, and closing them all when the broker stops.

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream, SelectAll, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use super::{Tls, proxy};
use crate::broker::Peer;
use crate::config::Config;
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
        match accepted.tls.clone() {
            Some(tls) => connections.spawn(guard(serve_tls(accepted, tls, self))),
            None if accepted.proxy.is_some() => connections.spawn(guard(serve_proxied(accepted, self))),
            None => connections.spawn(guard(self.serve(accepted.stream, accepted.peer))),
        };
    }

    fn close_all(&self) {
        self.close_clients();
    }
}

/// Which certificate a listener with TLS shows, and what it asks of its clients.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TlsProfile {
    /// The broker's main certificate, and the settings for clients' certificates.
    #[default]
    Messaging,
    /// The certificate for HTTPS. A client is not asked for one, which would make a browser ask its user.
    Browser,
    /// As `Browser`, but a client may show a certificate to log in with.
    BrowserWithLogin,
}

/// A bound port. It closes when the last of its clones is dropped.
#[derive(Clone)]
pub struct Listener {
    pub socket: Arc<TcpListener>,
    /// Present if its clients begin with a TLS handshake.
    pub tls: Option<Arc<Tls>>,
    pub tls_profile: TlsProfile,
    /// Present if a PROXY header comes before that.
    pub proxy: Option<Arc<Config>>,
}

pub struct AcceptedSocket {
    /// The position of its listener in the list.
    pub listener: usize,
    pub stream: TcpStream,
    pub peer: Peer,
    /// Present if a TLS handshake is still to come.
    pub tls: Option<Arc<Tls>>,
    tls_profile: TlsProfile,
    proxy: Option<Arc<Config>>,
}

impl AcceptedSocket {
    /// The stream and its client, after any PROXY header. `None` if that is refused.
    pub async fn identify(mut self) -> Option<(TcpStream, Peer)> {
        if let Some(config) = &self.proxy {
            // Boxed, so that the connection's task does not keep room for it.
            Box::pin(proxy::accept_header(&mut self.stream, &mut self.peer, config)).await?;
        }
        Some((self.stream, self.peer))
    }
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
                Ok(local) => return (stream, Peer::new(remote, local)),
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
            let Listener { tls, tls_profile, proxy, .. } = listener.clone();
            let accepted = AcceptedSocket { listener: position, stream, peer, tls, tls_profile, proxy };
            Some((accepted, listener))
        };
        stream::unfold(listener, next).boxed()
    };
    listeners.into_iter().enumerate().map(sockets_of).collect()
}

async fn serve_proxied(accepted: AcceptedSocket, handler: Arc<impl ClientHandler>) {
    let Some((stream, peer)) = accepted.identify().await else { return };
    handler.serve(stream, peer).await;
}

async fn serve_tls(accepted: AcceptedSocket, tls: Arc<Tls>, handler: Arc<impl ClientHandler>) {
    let profile = accepted.tls_profile;
    let Some((stream, mut peer)) = accepted.identify().await else { return };
    // Boxed, so that the task has room for neither the handshake nor a copy of the stream in each call that it is passed to.
    let Some(stream) = Box::pin(tls.accept_client(stream, &mut peer, profile)).await.map(Box::new) else { return };
    let revoked = Box::pin(tls.revoked(&stream, &peer));
    tokio::select! {
        biased;
        () = revoked => tracing::warn!(connection = %peer, "hanging up on a connection: its certificate has been revoked"),
        () = handler.serve(stream, peer.clone()) => {}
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
