//! What stands in for this module in a build without the Cargo feature `cluster`. The node always runs alone, and
//! whatever needs a cluster is refused with the name of the feature.

use std::sync::Arc;

pub use self::NoClustering as Clustering;

use crate::cluster::ClusterStatus;
use crate::config::Config;
use crate::manage::admin::node::PublishedState;
use crate::manage::admin::{ClusterRequest, Error, Result};
use crate::manage::http::Site;
use crate::server::ServerError;
use crate::server::listeners::{ClientListeners, ListenerInfo};
use crate::server::node::{NodeResources, ServerNode};
use crate::server::run::{NodeRun, RunTask};
use crate::store::{Replica, blocking};

const NEEDS_FEATURE: &str = "needs the Cargo feature `cluster`, which this build of Leveret lacks";

pub struct NoClustering;

/// It cannot be made, since one of its fields has no values.
pub struct NoClusterPort {
    pub info: ListenerInfo,
    never: std::convert::Infallible,
}

impl NoClustering {
    pub async fn new(config: &Config, _: &Arc<PublishedState>) -> Result<Self, ServerError> {
        if config.cluster_secret.is_some() {
            Err(ServerError(format!("cluster_secret {NEEDS_FEATURE}")))
        } else if !config.cluster_peers.is_empty() {
            Err(ServerError(format!("cluster_peers {NEEDS_FEATURE}")))
        } else {
            Ok(Self)
        }
    }

    pub fn forward_to_leader(&self, site: Site) -> Site {
        site
    }
}

impl ServerNode {
    pub fn open_cluster_port(&self, _: &mut NodeResources) -> Result<Option<NoClusterPort>, ServerError> {
        Ok(None)
    }

    pub fn run_replicated(&self, _: NodeRun, port: NoClusterPort, _: ClientListeners) -> RunTask {
        match port.never {}
    }

    /// Refuses a member's directory, since only Raft can tell which entries of its journal count.
    pub async fn stand_alone(&self, resources: &NodeResources) -> Result<(), ServerError> {
        let replica = Replica::new(resources.disk.clone());
        let member_file = blocking(move || replica.read_member_file()).await;
        if member_file.map_err(|error| ServerError::unusable_directory(&self.config, error))?.is_none() {
            return Ok(());
        }
        let directory = self.config.data_dir.display();
        Err(ServerError(format!("the data directory {directory} belongs to a node of a cluster, and {NEEDS_FEATURE}")))
    }

    pub async fn await_service(&self) -> Result<()> {
        Ok(())
    }

    pub async fn cluster_status(&self) -> Result<Option<ClusterStatus>> {
        Ok(None)
    }

    pub async fn change_cluster(&self, _: ClusterRequest) -> Result<Option<String>> {
        Err(Error::Invalid(format!("this command {NEEDS_FEATURE}")))
    }

    pub async fn leave_cluster(&self, _: &mut NodeResources) {}
}
