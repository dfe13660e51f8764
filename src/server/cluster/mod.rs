//! A node's part in a cluster: its port, its run as a member, its clients' way to the leader, and operators' commands.
//!
//! | Files | Job |
//! |---|---|
//! | `replicated`, `term` | The node's run, and each term of it as the leader |
//! | `router`, `uplink` | Taking the node's own clients to the leader |
//! | `hub`, `sessions` | The leader's end: every node's session link, and resuming the sessions on them |
//! | `membership`, `users` | Joining and leaving, and a follower's copy of the users |
//!
//! In a build without the Cargo feature `cluster`, `disabled.rs` stands in for this module.

mod hub;
mod membership;
mod replicated;
mod router;
mod sessions;
mod term;
mod uplink;
mod users;

use std::net::SocketAddr;
use std::sync::Arc;

use super::ServerError;
use super::listeners::{self, ListenerInfo};
use super::node::{NodeResources, ServerNode};
use crate::cluster::{self, ClusterError, ClusterTls, Contact, Setup};
use crate::config::Config;
use crate::manage::admin::BoundListener;
use crate::manage::admin::node::PublishedState;
use crate::manage::http::Site;
use crate::store::{Replica, blocking};
use crate::sys::net::TcpListener;
use router::HttpRouter;

const LISTENER_NAME: &str = "clustering";
const LISTENER_LABEL: &str = "the cluster";

/// What a node keeps for its cluster from one run to the next.
pub struct Clustering {
    /// Present if there is a cluster secret. It is kept because deriving it is slow on purpose.
    tls: Option<ClusterTls>,
    router: Arc<HttpRouter>,
}

/// The open cluster port, and all else that a member needs in order to start.
pub struct BoundClusterPort {
    pub info: ListenerInfo,
    socket: TcpListener,
    setup: Setup,
}

impl Clustering {
    pub async fn new(config: &Config, state: &Arc<PublishedState>) -> Result<Self, ServerError> {
        let secret = config.cluster_secret.clone();
        let previous = config.cluster_previous_secret.clone();
        let tls =
            blocking(move || Ok(secret.map(|secret| ClusterTls::new(&secret, previous.as_deref())).transpose()?)).await;
        let tls = tls.map_err(|error| ServerError(format!("cannot set up TLS for the cluster: {error}")))?;
        Ok(Self { tls, router: Arc::new(HttpRouter::new(state.clone())) })
    }

    /// Has `site` pass requests on while another node leads.
    pub fn forward_to_leader(&self, site: Site) -> Site {
        site.with_upstream(Arc::<HttpRouter>::downgrade(&self.router))
    }
}

impl From<ClusterError> for ServerError {
    fn from(error: ClusterError) -> Self {
        Self(error.to_string())
    }
}

/// Runs blocking work on a directory that no member is using.
async fn offline<T: Send + 'static>(
    resources: &NodeResources,
    work: impl FnOnce(&Replica) -> Result<T, ClusterError> + Send + 'static,
) -> Result<T, ClusterError> {
    let replica = Replica::new(resources.disk.clone());
    blocking(move || Ok(work(&replica))).await?
}

impl ServerNode {
    /// `None` if there is no cluster secret.
    pub fn open_cluster_port(&self, resources: &mut NodeResources) -> Result<Option<BoundClusterPort>, ServerError> {
        let config = &self.config;
        let refuse = |reason: &str| Err(ServerError(reason.into()));
        let tls = match self.clustering.tls.clone() {
            None if !config.cluster_peers.is_empty() => return refuse("cluster_peers needs a cluster_secret"),
            None if config.cluster_seed.is_some() => return refuse("cluster_seed needs a cluster_secret"),
            None if config.cluster_previous_secret.is_some() => {
                return refuse("cluster_previous_secret needs a cluster_secret");
            }
            None => return Ok(None),
            Some(_) if config.memory => {
                return refuse("a cluster needs a data directory: drop memory or cluster_secret");
            }
            Some(tls) => tls,
        };
        let Some(port) = config.cluster_port() else {
            return refuse("amqp_port plus 20000 is past the last port: set cluster_port");
        };
        let wanted = SocketAddr::new(config.cluster_ip(), port);
        let (bound_address, socket) = listeners::bind(LISTENER_NAME, LISTENER_LABEL, wanted, &mut resources.ports)?;
        let address = SocketAddr::new(wanted.ip(), bound_address.port());
        resources.disk.set_free_limit(config.disk_free_limit);
        let setup = Setup {
            replica: Replica::new(resources.disk.clone()),
            tls,
            contact: Contact { name: config.node_name(), address: config.advertised(address.port()) },
            timeout: config.cluster_election_timeout.to_duration(),
            log_size: config.cluster_log_size,
            memory_used: crate::sys::memory::resident,
            is_draining: self.state.drain.subscribe(),
            clients: tokio::runtime::Handle::current(),
        };
        let bound = BoundListener { protocol: LISTENER_NAME, address, tls: false };
        Ok(Some(BoundClusterPort { info: ListenerInfo { label: LISTENER_LABEL, bound }, socket, setup }))
    }

    /// Makes the directory an ordinary one, if it was a cluster's and no other node has a vote in that cluster.
    pub async fn stand_alone(&self, resources: &NodeResources) -> Result<(), ServerError> {
        offline(resources, cluster::leave_if_alone).await.map_err(|error| match error {
            ClusterError::Store(error) => ServerError::unusable_directory(&self.config, error),
            refusal => ServerError(format!("{refusal}: set its cluster_secret again")),
        })
    }

    /// Whether the node is running with a cluster secret, even if it still looks for its peers.
    fn is_replicating(&self) -> bool {
        self.clustering.tls.is_some() && self.state.is_running()
    }
}
