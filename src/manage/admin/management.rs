//! The management of one node: whether there is a broker to manage.

use std::sync::Arc;

use futures_util::FutureExt;
use tokio_util::task::AbortOnDropHandle;

use super::history::History;
use super::node::NodeSnapshot;
use super::{Admin, Caller, Error, NodeAdmin, NodeHost, Result, readings};
use crate::auth::Authenticator;
use crate::bridge::Bridge;
use crate::broker::Broker;
use crate::cluster::{ClusterError, Member};
use crate::config::Config;
use crate::sys::clock::Instant;
use crate::sys::failure;

/// An open broker, and what management keeps about it. The word is RabbitMQ's, as in `start_app`.
pub struct App {
    pub(super) broker: Arc<Broker>,
    pub(super) bridge: Arc<Bridge>,
    pub(super) history: History,
    pub(super) began: Instant,
    /// Held by changes that first look at users or virtual hosts, so that what they saw still holds.
    pub(super) settings: Arc<tokio::sync::Mutex<()>>,
}

impl App {
    pub fn new(broker: Arc<Broker>, bridge: Arc<Bridge>) -> Arc<Self> {
        Arc::new(Self { broker, bridge, history: History::default(), began: Instant::now(), settings: Arc::default() })
    }

    /// Records the broker's statistics at intervals, until the handle is dropped.
    pub fn start_sampling(self: &Arc<Self>) -> AbortOnDropHandle<()> {
        AbortOnDropHandle::new(failure::spawn(readings::keep_sampling(Arc::downgrade(self)).boxed()))
    }
}

/// The management of one node, which outlives the brokers that run on it.
pub struct Management {
    pub(super) host: NodeHost,
    pub config: Arc<Config>,
    pub(super) started_at: Instant,
    pub authenticator: Arc<Authenticator>,
}

impl Management {
    pub fn new(host: NodeHost, config: Arc<Config>, authenticator: Arc<Authenticator>) -> Arc<Self> {
        Arc::new(Self { host, config, started_at: Instant::now(), authenticator })
    }

    /// The operations on the running broker, as `caller` may do them.
    pub fn admin(self: &Arc<Self>, caller: Caller) -> Result<Admin> {
        Ok(Admin::new(self.clone(), self.app()?, caller))
    }

    /// The operations on the node itself, which work while the broker is stopped.
    pub fn node(self: &Arc<Self>, caller: Caller) -> NodeAdmin {
        NodeAdmin { management: self.clone(), caller }
    }

    /// Imports the definitions that the settings name into a broker that is starting.
    pub async fn load_definitions(self: &Arc<Self>, app: Arc<App>, skips_unchanged: bool) -> Result<()> {
        Admin::new(self.clone(), app, Caller::OWNER).load_definitions(skips_unchanged).await
    }

    /// When the broker began to run on this node, which it does anew after an election or `start_app`.
    pub fn serving_since(&self) -> Result<Instant> {
        Ok(self.app()?.began)
    }

    pub fn is_test_broker(&self) -> bool {
        self.host.test.is_some()
    }

    pub(super) fn app(&self) -> Result<Arc<App>> {
        self.snapshot().state.app().cloned().ok_or_else(|| self.no_broker_error())
    }

    pub(super) fn snapshot(&self) -> Arc<NodeSnapshot> {
        self.host.state.snapshot()
    }

    pub(super) fn node_name(&self) -> Arc<str> {
        self.snapshot().name()
    }

    pub(super) fn member(&self) -> Option<Arc<Member>> {
        self.host.state.member()
    }

    pub(super) fn is_running(&self) -> bool {
        self.host.state.is_running()
    }

    pub(super) fn is_draining(&self) -> bool {
        self.is_running() && self.host.state.drain.is_draining()
    }

    pub(super) fn require_running(&self) -> Result<()> {
        if self.is_running() { Ok(()) } else { Err(Error::NotRunning) }
    }

    /// The error that says why no broker runs here.
    pub(super) fn no_broker_error(&self) -> Error {
        if self.is_running() && self.config.cluster_secret.is_some() {
            ClusterError::NoLeader.into()
        } else {
            Error::NotRunning
        }
    }
}
