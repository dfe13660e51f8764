//! The management of one node: who may log in, and whether there is a broker to manage.

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use tokio::task::AbortHandle;

use super::history::History;
use super::{Admin, Caller, Error, NodeAdmin, NodeHost, Result, figures, node};
use crate::broker::Broker;
use crate::broker::access::Access;
use crate::cluster::{ClusterError, Member};
use crate::config::Config;
use crate::sys::clock::Instant;
use crate::sys::sync::RwLock;

/// A running broker, and what management keeps about it.
pub(super) struct App {
    pub broker: Arc<Broker>,
    pub history: History,
    pub began: Instant,
    /// Held by changes that first look at users or virtual hosts, so that what they saw still holds.
    pub settings: Arc<tokio::sync::Mutex<()>>,
}

enum BrokerPresence {
    Running {
        app: Arc<App>,
        sampler: AbortHandle,
    },
    /// With the users of the last broker, so that a remote administrator can start the next.
    Stopped(Access),
}

/// The management of one node, which outlives the brokers that run on it.
pub struct Management {
    pub(super) host: Weak<dyn NodeHost>,
    pub config: Arc<Config>,
    pub(super) started_at: Instant,
    state: RwLock<BrokerPresence>,
}

impl Management {
    pub fn new(host: Weak<dyn NodeHost>, config: Arc<Config>) -> Arc<Self> {
        let state = BrokerPresence::Stopped(Access::default()).into();
        Arc::new(Self { host, config, started_at: Instant::now(), state })
    }

    /// Begins to manage `broker`.
    pub fn attach(&self, broker: Arc<Broker>) {
        let app =
            Arc::new(App { broker, history: History::default(), began: Instant::now(), settings: Arc::default() });
        let sampler = crate::sys::failure::spawn(figures::keep_sampling(Arc::downgrade(&app))).abort_handle();
        *self.state.write() = BrokerPresence::Running { app, sampler };
    }

    /// Lets go of the broker, which is about to stop.
    pub fn detach(&self) {
        let mut state = self.state.write();
        if let BrokerPresence::Running { app, sampler } = &*state {
            sampler.abort();
            let access = app.broker.access().clone();
            *state = BrokerPresence::Stopped(access);
        }
    }

    /// Takes the users of a cluster whose broker runs on another node.
    pub fn remember(&self, access: Access) {
        if let BrokerPresence::Stopped(known) = &mut *self.state.write() {
            *known = access;
        }
    }

    pub(super) fn node_name(&self) -> Arc<str> {
        self.host.upgrade().map_or_else(|| self.config.node_name(), |host| host.node_name()).into()
    }

    pub(super) fn member(&self) -> Option<Arc<Member>> {
        self.host.upgrade()?.member()
    }

    /// Whether the node has been started, whichever node of its cluster runs the broker.
    pub(super) fn is_running(&self) -> bool {
        self.host.upgrade().is_some_and(|host| host.is_running())
    }

    pub(super) fn require_running(&self) -> Result<()> {
        self.is_running().then_some(()).ok_or(Error::NotRunning)
    }

    /// Why there is no broker to ask.
    pub(super) fn absence(&self) -> Error {
        if self.is_running() && self.config.cluster_secret.is_some() {
            ClusterError::NoLeader.into()
        } else {
            Error::NotRunning
        }
    }

    /// When the broker began to run on this node, which it does anew after an election or `start_app`.
    pub fn serving_since(&self) -> Result<Instant> {
        let BrokerPresence::Running { app, .. } = &*self.state.read() else { return Err(self.absence()) };
        Ok(app.began)
    }

    /// Checks a password, and that its user may manage anything from `address`.
    pub fn login(&self, name: &str, password: &[u8], address: SocketAddr) -> Result<Caller> {
        let user = match &*self.state.read() {
            BrokerPresence::Running { app, .. } => app.broker.access().login(name, password),
            BrokerPresence::Stopped(access) => access.login(name, password),
        };
        let caller =
            user.ok_or(Error::LoginFailed).and_then(|user| Caller::admit(user, address, &self.current_config()));
        caller.inspect_err(|error| {
            let reason = if *error == Error::LoginFailed { "invalid credentials".into() } else { error.to_string() };
            tracing::warn!(user = &*crate::log::clip(name), peer = %address, reason, "HTTP login refused");
        })
    }

    /// `caller` with the tags that they have now, unless they have been deleted or given another password.
    pub fn readmit(&self, caller: &Caller, address: SocketAddr) -> Result<Caller> {
        let Some(known) = caller.user() else { return Ok(Caller::Owner) };
        let user = match &*self.state.read() {
            BrokerPresence::Running { app, .. } => app.broker.access().user(&known.name),
            BrokerPresence::Stopped(access) => access.user(&known.name),
        };
        let user = user.filter(|user| user.password == known.password).ok_or(Error::LoginFailed)?;
        Caller::admit(user, address, &self.current_config())
    }

    pub(super) fn current_config(&self) -> Arc<Config> {
        match &*self.state.read() {
            BrokerPresence::Running { app, .. } => app.broker.current_config(),
            BrokerPresence::Stopped(_) => self.config.clone(),
        }
    }

    /// The operations on the running broker, as `caller` may do them.
    pub fn admin(self: &Arc<Self>, caller: Caller) -> Result<Admin> {
        let BrokerPresence::Running { app, .. } = &*self.state.read() else { return Err(self.absence()) };
        Ok(Admin::new(self.clone(), app.clone(), caller))
    }

    /// The operations on the node itself, which work while the broker is stopped.
    pub fn node(self: &Arc<Self>, caller: Caller) -> NodeAdmin {
        NodeAdmin { management: self.clone(), caller }
    }

    pub(super) fn listeners(&self) -> Vec<node::ListenerView> {
        let listeners = self.host.upgrade().map(|host| host.listeners()).unwrap_or_default();
        listeners.into_iter().map(|listener| listener.view(&self.node_name())).collect()
    }
}
