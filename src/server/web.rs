//! The listeners that speak HTTP: the management ports, the Prometheus ports and the control socket.

use std::future::pending;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::ServerError;
use super::listeners::{HTTP, HTTPS, ListenerInfo, ListenerPorts, PROMETHEUS, PROMETHEUS_TLS};
use super::node::ServerNode;
use crate::config::Config;
use crate::manage::http::{HttpPeer, Site};
use crate::net::{self, AcceptedSocket, ClientStream, Listener};
use crate::sys::clock::{sleep, timeout};
use crate::sys::failure;
use crate::sys::net::{ControlSocket, descriptors_for_management};

/// How long the requests under way get to finish, when the node stops.
const DRAIN_TIMEOUT: Duration = Duration::from_millis(500);
const ACCEPT_PAUSE: Duration = Duration::from_millis(50);

/// Whose process a node runs in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum HostProcess {
    /// The `leveret` program.
    Own,
    /// A program that embeds the broker.
    Embedding,
    /// Either of those, and the node runs a test broker.
    Testing,
}

/// The sockets of the API, bound and not yet answering.
pub struct ApiSockets {
    info: Vec<ListenerInfo>,
    listeners: Vec<Listener>,
    /// For each listener, its site if that is not the management site.
    own_sites: Vec<Option<Site>>,
    control: Option<ControlSocket>,
}

/// Answers until it is closed or dropped.
pub struct ApiServer {
    stop: DropGuard,
    task: JoinHandle<()>,
}

impl ApiSockets {
    pub fn bind(node: &ServerNode, process: HostProcess) -> Result<Self, ServerError> {
        let mut sockets = Self { info: Vec::new(), listeners: Vec::new(), own_sites: Vec::new(), control: None };
        for (spec, is_prometheus) in [(HTTP, false), (HTTPS, false), (PROMETHEUS, true), (PROMETHEUS_TLS, true)] {
            for (info, listener) in spec.bind(&node.config, node.tls.as_ref(), &mut ListenerPorts::new())? {
                sockets.info.push(info);
                sockets.listeners.push(listener);
                sockets.own_sites.push(is_prometheus.then(|| Site::for_prometheus(node.management.clone())));
            }
        }
        node.state.update(|node| node.management_listeners = sockets.info.iter().map(|info| info.bound).collect());
        sockets.control = bind_control_socket(&node.config, process)?;
        Ok(sockets)
    }

    pub fn http_address(&self) -> SocketAddr {
        let plain = self.info.iter().find(|info| info.bound.protocol == HTTP.name);
        plain.map_or((Ipv4Addr::UNSPECIFIED, 0).into(), |info| info.bound.address)
    }

    pub fn serve(self, site: Site) -> ApiServer {
        for info in &self.info {
            info.log();
        }
        let stop = CancellationToken::new();
        let task = failure::spawn(self.accept_all(site, stop.clone()).boxed());
        ApiServer { stop: stop.drop_guard(), task }
    }

    async fn accept_all(self, site: Site, stop: CancellationToken) {
        let mut sockets = net::accept_from_all(self.listeners, descriptors_for_management);
        let connections = TaskTracker::new();
        let abort = CancellationToken::new();
        let _abort_the_rest = abort.clone().drop_guard();
        loop {
            let connection = tokio::select! {
                Some(accepted) = sockets.next() => {
                    let site = self.own_sites[accepted.listener].clone().unwrap_or_else(|| site.clone().with_path_prefix());
                    answer_network(site, accepted, stop.clone()).boxed()
                }
                stream = accept_owner(self.control.as_ref()) => answer(site.clone(), stream, HttpPeer::Owner, stop.clone()),
                () = stop.cancelled() => break,
            };
            let until_aborted = abort.clone().run_until_cancelled_owned(connection).map(drop);
            failure::spawn(connections.track_future(until_aborted).boxed());
        }
        drop(sockets);
        drop(self.control);
        connections.close();
        timeout(DRAIN_TIMEOUT, connections.wait()).await.ok();
    }
}

impl ApiServer {
    pub async fn close(self) {
        drop(self.stop);
        self.task.await.ok();
    }
}

/// An embedded broker that keeps nothing has no control socket, and nor has a test broker.
fn bind_control_socket(config: &Config, process: HostProcess) -> Result<Option<ControlSocket>, ServerError> {
    let directory = &config.data_dir;
    let describe = |error| ServerError(format!("cannot open the control socket of {}: {error}", directory.display()));
    if !config.memory {
        return ControlSocket::bind(directory).map(Some).map_err(describe);
    }
    if let HostProcess::Own = process {
        match ControlSocket::bind_without_file(directory) {
            Ok(socket) => return Ok(Some(socket)),
            // Two brokers that keep nothing can name the same directory. The first of them gets the socket.
            Err(error) => tracing::warn!("{}", describe(error)),
        }
    }
    Ok(None)
}

async fn accept_owner(control: Option<&ControlSocket>) -> Box<dyn ClientStream> {
    let Some(control) = control else { return pending().await };
    loop {
        match control.accept().await {
            Ok(stream) => return Box::new(stream),
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn answer_network(site: Site, accepted: AcceptedSocket, stop: CancellationToken) {
    let tls = accepted.tls.clone();
    let Some((stream, peer)) = accepted.identify().await else { return };
    let stream: Box<dyn ClientStream> = match tls {
        None => Box::new(stream),
        Some(tls) => match tls.accept_https(stream, &peer).await {
            Some(stream) => Box::new(stream),
            None => return,
        },
    };
    let address = if peer.is_origin_unknown { (Ipv4Addr::UNSPECIFIED, peer.remote.port()).into() } else { peer.remote };
    answer(site, stream, HttpPeer::Network(address), stop).await;
}

/// Serves one HTTP connection. The stream is boxed so that the HTTP server is compiled once for every kind of socket.
pub fn answer(
    site: Site,
    stream: Box<dyn ClientStream>,
    peer: HttpPeer,
    stop: CancellationToken,
) -> BoxFuture<'static, ()> {
    site.serve(stream, peer, stop.cancelled_owned()).boxed()
}
