//! Wiring: opening the data directory, starting the broker and its listeners, and stopping them.

mod host;
mod membership;
mod node;
#[cfg(feature = "program")]
pub mod program;
mod replicated;
mod router;
#[cfg(test)]
#[cfg(feature = "program")]
mod tests;
#[cfg(feature = "program")]
mod tools;
mod web;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use tokio::sync::oneshot;
use tokio::task::JoinHandle;

pub(crate) use node::ServerNode;

use crate::config::Config;
use crate::sys::failure;
use crate::sys::net::TcpListener;

/// Why a broker could not start, has failed, or could not stop cleanly. It displays as one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServerError(String);

impl ServerError {
    fn failed(cause: Arc<str>) -> Self {
        Self(format!("the broker has failed: {cause}"))
    }
}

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
    stop: oneshot::Sender<()>,
    supervisor: JoinHandle<Result<(), ServerError>>,
    amqp_addr: SocketAddr,
    http_addr: SocketAddr,
}

impl Server {
    /// Recovers what is stored, and returns once clients can connect. It needs a Tokio runtime.
    /// A node of a cluster does not wait for the others.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        Self::launch(config, false).await
    }

    async fn launch(config: Config, standalone: bool) -> Result<Self, ServerError> {
        let node = ServerNode::open(config).await?;
        let failure = node.failure.clone();
        let launched = failure.guard(Self::serve(node, standalone)).await;
        launched.map_err(|error| failure.cause().map_or(error, ServerError::failed))
    }

    async fn serve(node: Arc<ServerNode>, standalone: bool) -> Result<Self, ServerError> {
        let sockets = web::Sockets::bind(&node, standalone)?;
        let (amqp_addr, http_addr) = (node.start_app().await?, sockets.address);
        let web = sockets.serve(node.site.clone().with_upstream(Arc::<ServerNode>::downgrade(&node)));
        let (stop, stopped) = oneshot::channel();
        let supervisor = failure::spawn(supervise(node.clone(), web, stopped));
        Ok(Self { node, stop, supervisor, amqp_addr, http_addr })
    }

    /// Where it listens for AMQP.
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

    /// Where it listens for HTTP.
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

/// Stops the node once it is told to, or has failed.
async fn supervise(node: Arc<ServerNode>, web: web::Web, stop: oneshot::Receiver<()>) -> Result<(), ServerError> {
    tokio::select! {
        _ = stop => {}
        _ = node.failure.wait() => {}
    }
    // In this order, since `leveretctl stop` takes the end of the API to mean that the directory is free.
    let stopped = node.shut_down().await;
    web.close().await;
    stopped
}

/// Binds a listener, and says where it is. `protocol` names it in errors.
fn listen(protocol: &str, wanted: SocketAddr) -> Result<(SocketAddr, TcpListener), ServerError> {
    let bound = crate::sys::net::bind(wanted).and_then(|listener| Ok((listener.local_addr()?, listener)));
    bound.map_err(|error| ServerError(format!("cannot listen for {protocol} on {wanted}: {error}")))
}

/// The address at which this machine reaches a listener.
fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}
