//! The listeners of the management API: the HTTP and HTTPS ports and the control socket.

use std::future::pending;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::UnixStream;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};

use super::{ServerError, ServerNode};
use crate::manage::http::{HttpPeer, Site};
use crate::net::{self, TlsListener};
use crate::sys::failure::{self, guard};
use crate::sys::net::{ControlSocket, TcpListener};

/// How long the requests under way get to finish, when the node stops.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Bound, and not yet answering.
pub struct Sockets {
    pub address: SocketAddr,
    http: TcpListener,
    https: Option<TlsListener>,
    control: Option<ControlSocket>,
}

/// Answers until it is closed or dropped.
pub struct Web {
    stop: watch::Sender<()>,
    task: JoinHandle<()>,
}

impl Sockets {
    /// A broker that keeps nothing gets a control socket only if it is `standalone`, not part of another program.
    pub fn bind(node: &ServerNode, standalone: bool) -> Result<Self, ServerError> {
        let config = &node.config;
        let (address, http) = super::listen("HTTP", config.plaintext_address(config.http_port))?;
        let https = node.listen_with_tls("HTTPS", config.https_port)?;
        node.add_listener("http", address);
        https.iter().for_each(|https| node.add_listener("https", https.address));
        let describe = |error| format!("cannot open the control socket of {}: {error}", config.data_dir.display());
        let control = match (config.memory, standalone) {
            (false, _) => Some(ControlSocket::bind(&config.data_dir).map_err(describe).map_err(ServerError)?),
            // Nothing stops two such brokers from naming one directory. The first is the one controlled.
            (true, true) => ControlSocket::bind_without_file(&config.data_dir)
                .map_err(|error| tracing::warn!("{}", describe(error)))
                .ok(),
            (true, false) => None,
        };
        Ok(Self { address, http, https, control })
    }

    pub fn serve(self, site: Site) -> Web {
        tracing::info!("listening for HTTP on {}", self.address);
        self.https.iter().for_each(|https| tracing::info!("listening for HTTPS on {}", https.address));
        let (stop, stopped) = watch::channel(());
        Web { stop, task: failure::spawn(self.accept_all(site, stopped)) }
    }

    async fn accept_all(self, site: Site, mut stopped: watch::Receiver<()>) {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                (stream, peer) = net::accept(&self.http) => {
                    connections.spawn(guard(answer(site.clone(), stream, HttpPeer::Network(peer.remote), stopped.clone())));
                }
                (stream, peer, tls) = net::accept_tls(self.https.as_ref()) => {
                    let (site, stopped) = (site.clone(), stopped.clone());
                    connections.spawn(guard(async move {
                        if let Some(stream) = tls.accept_https(stream, &peer).await {
                            answer(site, stream, HttpPeer::Network(peer.remote), stopped).await;
                        }
                    }));
                }
                stream = self.accept_owner() => {
                    connections.spawn(guard(answer(site.clone(), stream, HttpPeer::Owner, stopped.clone())));
                }
                Some(_) = connections.join_next() => {}
                _ = stopped.changed() => break,
            }
        }
        drop(self);
        crate::sys::clock::timeout(DRAIN_TIMEOUT, async { while connections.join_next().await.is_some() {} })
            .await
            .ok();
    }

    async fn accept_owner(&self) -> UnixStream {
        let Some(control) = &self.control else { return pending().await };
        loop {
            match control.accept().await {
                Ok(stream) => return stream,
                Err(_) => crate::sys::clock::sleep(ACCEPT_PAUSE).await,
            }
        }
    }
}

async fn answer(
    site: Site,
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    peer: HttpPeer,
    mut stopped: watch::Receiver<()>,
) {
    site.serve(stream, peer, stopped.changed()).await;
}

impl Web {
    pub async fn close(self) {
        drop(self.stop);
        self.task.await.ok();
    }
}
