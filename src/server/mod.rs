//! Wiring: opening the data directory, starting the broker and its listeners, and stopping them.
//!
//! | Files | Job |
//! |---|---|
//! | `node`, `requests` | Starting, stopping and resetting the node, and doing so when management asks |
//! | `run` | The life of a broker, which is the same alone and in a cluster |
//! | `alone`, `cluster` | The two kinds of run |
//! | `listeners`, `clients`, `web` | The ports, the protocol of each client, and the management API |
//! | `program`, `logging`, `test_mode`, `tools` | The `leveret` program |
//!
//! The node's one state is a [`NodeState`](crate::manage::admin::node::NodeState), which management reads.

mod alone;
#[cfg_attr(not(any(feature = "mqtt", feature = "stomp")), allow(dead_code))]
mod clients;
#[cfg_attr(not(feature = "cluster"), path = "cluster/disabled.rs")]
mod cluster;
mod drain;
mod error;
mod listeners;
#[cfg(feature = "program")]
mod logging;
mod node;
#[cfg(feature = "program")]
pub mod program;
mod requests;
mod run;
#[cfg(feature = "program")]
mod test_mode;
#[cfg(test)]
#[cfg(all(feature = "cluster", feature = "program"))]
mod tests;
#[cfg(feature = "program")]
mod tools;
mod web;
#[cfg(all(feature = "websocket", any(feature = "mqtt", feature = "stomp")))]
mod websocket;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::AbortOnDropHandle;

pub use error::ServerError;

use crate::config::Config;
use crate::manage::admin::Management;
use crate::manage::admin::node::NodeRequest;
use crate::net::Tls;
use crate::sys::failure::{self, Failure};
use node::ServerNode;
use web::{ApiServer, ApiSockets, HostProcess};

/// A running broker. Dropping it stops it in the background; [`Server::stop`] waits.
///
/// After a panic in any of its threads or tasks, or another fault that it cannot go on after, it closes its clients
/// and stops by itself. [`Server::failed`] and [`Server::stop`] then say why. The rest of the program is not affected.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), leveret::ServerError> {
/// let server = leveret::Server::start(leveret::Config::in_memory()).await?;
/// assert!(server.amqp_url().starts_with("amqp://guest:guest@127.0.0.1:"));
/// server.stop().await
/// # }
/// ```
pub struct Server {
    node: Arc<ServerNode>,
    /// Dropping it has the supervisor stop the node.
    stop: DropGuard,
    supervisor: JoinHandle<Result<(), ServerError>>,
    amqp_addr: SocketAddr,
    http_addr: SocketAddr,
}

impl Server {
    /// Recovers what is stored, and returns once clients can connect. It needs a Tokio runtime.
    /// A node of a cluster does not wait for the others.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        crate::sys::process::raise_descriptor_limit_for_embedding();
        Self::launch(config, HostProcess::Embedding).await
    }

    /// As [`Self::start`], for a test broker. The runtime must have only one thread, which the controls rely on.
    pub(crate) async fn start_for_test(config: Config) -> Result<Self, ServerError> {
        Self::launch(config, HostProcess::Testing).await
    }

    pub(crate) fn management(&self) -> &Arc<Management> {
        &self.node.management
    }

    pub(crate) fn failure(&self) -> &Failure {
        &self.node.failure
    }

    async fn launch(config: Config, process: HostProcess) -> Result<Self, ServerError> {
        let (node, requests) = ServerNode::open(config, process).await?;
        let failure = node.failure.clone();
        let launched = failure.guard(Self::serve(node, requests, process).boxed()).await;
        launched.map_err(|error| failure.cause().map_or(error, ServerError::failed))
    }

    async fn serve(
        node: Arc<ServerNode>,
        requests: mpsc::UnboundedReceiver<NodeRequest>,
        process: HostProcess,
    ) -> Result<Self, ServerError> {
        // The API's ports are bound first, so that one that is taken fails the start before a long recovery.
        let sockets = ApiSockets::bind(&node, process)?;
        let http_addr = sockets.http_address();
        let amqp_addr = node.start_app().await?;
        let api = sockets.serve(node.clustering.forward_to_leader(node.site.clone()));
        let stop = CancellationToken::new();
        let supervisor = failure::spawn(supervise(node.clone(), requests, api, stop.clone()).boxed());
        Ok(Self { node, stop: stop.drop_guard(), supervisor, amqp_addr, http_addr })
    }

    /// Where it listens for AMQP: without TLS, unless `amqp_port` is `none`.
    pub fn amqp_addr(&self) -> SocketAddr {
        self.amqp_addr
    }

    /// A URL for AMQP clients on this machine, with the first user and virtual host.
    pub fn amqp_url(&self) -> String {
        let Config { default_user, default_pass, default_vhost, .. } = &*self.node.config;
        let [user, password, vhost] = [default_user, default_pass, default_vhost]
            .map(|text| percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC));
        format!("amqp://{user}:{password}@{}/{vhost}", reachable(self.amqp_addr))
    }

    /// Where another listener for clients is, if it is on. The names are RabbitMQ's: `mqtt`, `mqtt/ssl`, `stomp`,
    /// `stomp/ssl`, `http/web-mqtt`, `https/web-mqtt`, `http/web-stomp` and `https/web-stomp`.
    pub fn listener_addr(&self, name: &str) -> Option<SocketAddr> {
        let listeners = &self.node.state.snapshot().service_listeners;
        listeners.iter().rfind(|listener| listener.protocol == name).map(|listener| listener.address)
    }

    /// The ports of the other protocols that are on without TLS, by the names of their settings.
    pub(crate) fn protocol_ports(&self) -> Vec<(&'static str, u16)> {
        let listeners = [
            ("mqtt_port", "mqtt"),
            ("stomp_port", "stomp"),
            ("web_mqtt_port", "http/web-mqtt"),
            ("web_stomp_port", "http/web-stomp"),
        ];
        listeners.into_iter().filter_map(|(setting, name)| Some((setting, self.listener_addr(name)?.port()))).collect()
    }

    /// Where it listens for HTTP. The port is 0 if `http_port` is `none`.
    pub fn http_addr(&self) -> SocketAddr {
        self.http_addr
    }

    /// The root URL of its HTTP listener for clients on this machine, such as `http://127.0.0.1:15672`.
    pub fn http_url(&self) -> String {
        format!("http://{}", reachable(self.http_addr))
    }

    /// Completes when an administrator asks the node to stop, which is left to the program that runs it.
    pub async fn stop_requested(&self) {
        self.node.stop_request.notified().await;
    }

    /// Completes with the cause if the broker fails. It is then stopping by itself, which [`Server::stop`] waits for.
    pub async fn failed(&self) -> ServerError {
        ServerError::failed(self.node.failure.wait().await)
    }

    /// Closes the clients with 320 and flushes. Afterwards the data directory is free.
    /// If the broker has failed, the error is the cause of that.
    pub async fn stop(self) -> Result<(), ServerError> {
        drop(self.stop);
        let stopped = self.supervisor.await.unwrap_or_else(|_| Err(ServerError("its runtime has shut down".into())));
        self.node.failure.cause().map_or(stopped, |cause| Err(ServerError::failed(cause)))
    }
}

/// Answers management's requests, and shuts the node down once it is told to or has failed.
async fn supervise(
    node: Arc<ServerNode>,
    requests: mpsc::UnboundedReceiver<NodeRequest>,
    api: ApiServer,
    stop: CancellationToken,
) -> Result<(), ServerError> {
    let _answering = AbortOnDropHandle::new(failure::spawn(node.clone().answer_requests(requests).boxed()));
    let follow = |tls: Arc<Tls>| AbortOnDropHandle::new(failure::spawn(tls.follow_revocation_lists().boxed()));
    let _following = node.tls.clone().map(follow);
    tokio::select! {
        () = stop.cancelled() => {}
        _ = node.failure.wait() => {}
    }
    // The API closes last, since `leveretctl stop` takes its end to mean that the directory is free.
    let stopped = node.shut_down().await;
    api.close().await;
    if node.config.audit_log.is_some() {
        let audit = node.management.authenticator.audit.clone();
        failure::spawn_blocking(move || audit.flush()).await.ok();
    }
    stopped
}

/// The address at which this machine reaches a listener.
fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}
