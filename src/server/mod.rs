//! Wiring: opening the data directory, starting the broker and its listeners, and stopping them.

mod node;
pub mod program;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

pub(crate) use node::Node;

use crate::config::Config;

/// Why a broker could not start, or could not stop cleanly. It displays as one line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ServerError(String);

/// A running broker. Dropping it stops it in the background; [`Server::stop`] waits.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), leveret::ServerError> {
/// let server = leveret::Server::start(leveret::Config::in_memory()).await?;
/// assert!(server.amqp_url().starts_with("amqp://guest:guest@127.0.0.1:"));
/// server.stop().await
/// # }
/// ```
pub struct Server {
    node: Arc<Node>,
    amqp_addr: SocketAddr,
}

impl Server {
    /// Recovers what is stored, and returns once clients can connect. It needs a Tokio runtime.
    pub async fn start(config: Config) -> Result<Self, ServerError> {
        let node = Node::open(config).await?;
        let amqp_addr = node.start_app().await?;
        Ok(Self { node, amqp_addr })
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

    /// Closes the clients with 320 and flushes. Afterwards the data directory is free.
    pub async fn stop(self) -> Result<(), ServerError> {
        self.node.shut_down().await
    }
}

/// The address at which this machine reaches a listener.
fn reachable(address: SocketAddr) -> SocketAddr {
    if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, address.port()).into() } else { address }
}
