//! One run of a node, from a start to the next stop, and the life of each broker in it.
//!
//! A broker lives for one [`BrokerTerm`]. A node on its own has a single term, and a member of a cluster has one each
//! time it is elected. Every term starts up from the store, so a failover has no recovery path of its own.

use std::sync::Arc;

use futures_util::future::BoxFuture;
use tokio_util::sync::CancellationToken;

use super::ServerError;
use crate::bridge::Bridge;
use crate::broker::{Broker, BrokerStart, CLUSTER_NAME};
use crate::cluster::Member;
use crate::config::Config;
use crate::manage::admin::Management;
use crate::manage::admin::node::{App, NodeEvent, PublishedState};
use crate::services::testing::TestState;
use crate::store::{CommitLog, Disk, StoreError, blocking};

/// A run, ready to be spawned. An error before the node counts as running is the failure of its start.
pub type RunTask = BoxFuture<'static, Result<(), RunError>>;

pub struct RunError {
    pub error: ServerError,
    /// The broker that did not start was the first on its store.
    pub store_was_new: bool,
}

impl From<ServerError> for RunError {
    fn from(error: ServerError) -> Self {
        Self { error, store_was_new: false }
    }
}

/// What differs between a broker on its own and one that leads a cluster, in the order of the calls.
pub trait BrokerTerm: Send {
    /// Waits until what the broker changed in opening is committed. Returns false if the term ends first.
    fn prepare<'a>(&'a mut self, broker: &'a Broker) -> BoxFuture<'a, Result<bool, StoreError>>;
    fn member(&self) -> Option<Arc<Member>>;
    /// Gives the broker its clients, until the term ends.
    fn serve<'a>(&'a mut self, broker: &'a Arc<Broker>) -> BoxFuture<'a, ()>;
    /// Closes the broker, whether or not it has served.
    fn close(&mut self, broker: Arc<Broker>) -> BoxFuture<'_, Result<(), StoreError>>;
}

pub struct NodeRun {
    pub config: Arc<Config>,
    pub management: Arc<Management>,
    pub state: Arc<PublishedState>,
    pub disk: Arc<Disk>,
    pub test: Option<Arc<TestState>>,
    /// Cancelled when the run is to end.
    pub stop: CancellationToken,
    /// Whether a broker has served in this run. Only the first loads the file of definitions.
    pub has_served: bool,
}

impl NodeRun {
    /// Opens a broker on `log`, loads the definitions, serves until `term` ends, and closes the broker.
    pub async fn run_broker(
        &mut self,
        log: Box<dyn CommitLog>,
        start: BrokerStart,
        term: &mut dyn BrokerTerm,
    ) -> Result<(), RunError> {
        let config = self.config.clone();
        let disk = self.disk.clone();
        let test = self.test.clone();
        let audit = self.management.authenticator.audit.clone();
        let open = move || {
            Broker::open(config, disk, log, &start, audit, test)
                .and_then(|broker| Ok((Bridge::open(broker.clone())?, broker)))
        };
        let (bridge, broker) = blocking(open).await.map_err(|error| self.unusable(error))?;
        let is_failover = self.has_served || term.member().is_some_and(|member| member.has_followed());
        if let Some(name) = self.config.cluster_name.as_deref().filter(|_| !is_failover || broker.is_new) {
            broker.globals.set(CLUSTER_NAME, Some(name.into()));
        }
        let is_prepared = term.prepare(&broker).await.map_err(|error| self.unusable(error))?;

        let app = App::new(broker.clone(), bridge.clone());
        let sampling = app.start_sampling();
        self.state.apply(NodeEvent::BrokerOpened(app.clone()));
        let loaded = if is_prepared && !self.has_served {
            self.load_definitions(&app, &broker, is_failover).await
        } else {
            Ok(())
        };
        drop(app);

        let serves = is_prepared && loaded.is_ok();
        if serves {
            self.has_served = true;
            broker.store().forget_unmarked_deliveries();
            let _following = bridge.start();
            self.state.apply(NodeEvent::BrokerReady(term.member()));
            term.serve(&broker).await;
        }

        self.state.apply(NodeEvent::BrokerClosing);
        bridge.stop(self.stop.is_cancelled() && !broker.store().has_crashed()).await;
        drop(bridge);
        drop(sampling);
        let store_was_new = broker.is_new;
        match term.close(broker).await {
            Ok(()) => loaded.map_err(|error| RunError { error, store_was_new }),
            Err(error) if serves => Err(ServerError::cannot_flush(error).into()),
            Err(error) => Err(self.unusable(error).into()),
        }
    }

    /// A failover must not undo what operators have changed since the definitions were loaded, so it loads only new ones.
    async fn load_definitions(&self, app: &Arc<App>, broker: &Broker, is_failover: bool) -> Result<(), ServerError> {
        if self.config.load_definitions.is_empty() {
            return Ok(());
        }
        let skips_unchanged = is_failover || self.config.skip_unchanged_definitions;
        let Err(error) = self.management.load_definitions(app.clone(), skips_unchanged).await else { return Ok(()) };
        let paths: Vec<_> = self.config.load_definitions.iter().map(|path| path.display().to_string()).collect();
        let error = ServerError(format!("cannot load definitions from {}: {error}", paths.join(" and ")));
        if broker.is_new || self.state.snapshot().state.is_starting() {
            return Err(error);
        }
        // Every node is likely to have the same files, so none would ever serve the cluster's data.
        tracing::error!(%error, "serving the cluster with the definitions that it has");
        Ok(())
    }

    pub fn unusable(&self, error: StoreError) -> ServerError {
        ServerError::unusable_directory(&self.config, error)
    }
}
