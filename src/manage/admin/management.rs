//! The management of one node: who may log in, and whether there is a broker to manage.

use std::net::SocketAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use subtle::ConstantTimeEq;
use tokio_util::task::AbortOnDropHandle;

use super::history::History;
use super::node::NodeSnapshot;
use super::{Admin, Caller, Error, NodeAdmin, NodeHost, Result, readings};
use crate::bridge::Bridge;
use crate::broker::access::Access;
use crate::broker::{Broker, LoginCounts};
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
    pub(super) logins: LoginCounts,
}

impl Management {
    pub fn new(host: NodeHost, config: Arc<Config>) -> Arc<Self> {
        Arc::new(Self { host, config, started_at: Instant::now(), logins: LoginCounts::default() })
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
        Admin::new(self.clone(), app, Caller::Owner).load_definitions(skips_unchanged).await
    }

    /// When the broker began to run on this node, which it does anew after an election or `start_app`.
    pub fn serving_since(&self) -> Result<Instant> {
        Ok(self.app()?.began)
    }

    /// Checks a password, and that its user may manage anything from `address`.
    pub fn login(&self, name: &str, password: &[u8], address: SocketAddr) -> Result<Caller> {
        // A node that has only just joined or started may not know the users yet, and the password may well be right.
        if self.snapshot().state.app().is_none() && self.with_users(|users| users.users().next().is_none()) {
            return Err(self.no_broker_error());
        }
        let user = self.with_users(|users| users.login(name, password)).ok_or(Error::LoginFailed);
        let caller = user.and_then(|user| Caller::admit(user, address, &self.current_config()));
        self.logins.count(caller.is_ok());
        if let Err(error) = &caller {
            let reason = if *error == Error::LoginFailed { "invalid credentials".into() } else { error.to_string() };
            tracing::warn!(user = &*crate::log::clip(name), peer = %address, reason, "HTTP login refused");
        }
        caller
    }

    pub fn is_test_broker(&self) -> bool {
        self.host.test.is_some()
    }

    /// As [`Self::login`], but the name and password in a test broker's URL always work. Otherwise a test that changed
    /// that user could not even reset the broker.
    pub fn login_for_test(&self, name: &str, password: &[u8], address: SocketAddr) -> Result<Caller> {
        let config = &self.config;
        let is_default_user = name == config.default_user && password.ct_eq(config.default_pass.as_bytes()).into();
        if is_default_user && config.admits_from(name, address.ip().to_canonical().is_loopback()) {
            Ok(Caller::Owner)
        } else {
            self.login(name, password, address)
        }
    }

    /// `caller` with the tags that they have now, unless they have been deleted or given another password.
    ///
    /// `password` is the one that they logged in with. An import can store that anew, with another salt.
    pub fn readmit(&self, caller: &Caller, password: &[u8], address: SocketAddr) -> Result<Caller> {
        let Some(known) = caller.user() else { return Ok(Caller::Owner) };
        let user = self.with_users(|users| users.user(&known.name));
        let user = user
            .filter(|user| user.password == known.password || user.password.accepts(password))
            .ok_or(Error::LoginFailed)?;
        Caller::admit(user, address, &self.current_config())
    }

    fn with_users<T>(&self, read: impl FnOnce(&Access) -> T) -> T {
        let snapshot = self.snapshot();
        match snapshot.state.app() {
            Some(app) => read(&app.broker.access()),
            None => read(&snapshot.known_users),
        }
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

    pub(super) fn current_config(&self) -> Arc<Config> {
        self.snapshot().state.app().map_or_else(|| self.config.clone(), |app| app.broker.current_config())
    }
}
