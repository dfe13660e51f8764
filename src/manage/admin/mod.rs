//! Every management operation and view, once, with its permission check.
//!
//! A face of the broker (the HTTP API, the console) asks [`Management`] who the caller is, and then
//! for an [`Admin`], whose methods are the operations. Each checks the caller's tags and permissions
//! as RabbitMQ does, and returns only when its change is synced. Views are plain data, and serialize
//! in the shapes of RabbitMQ's management API.

/// Says which field a list of each view is searched by.
macro_rules! named {
    ($($view:ty => $($field:ident).+),*) => {
        $(impl Named for $view {
            fn name(&self) -> &str {
                &self.$($field).+
            }
        })*
    };
}

mod attention;
mod backup;
mod bindings;
mod caller;
mod channels;
mod cluster;
mod connections;
mod definitions;
mod effective;
mod error;
mod exchanges;
mod fields;
mod figures;
mod health;
mod held;
mod history;
pub mod input;
mod listing;
mod memory;
mod messages;
mod metrics;
mod moves;
mod node;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod queues;
pub mod sort;
mod topology;
mod users;
mod vhosts;

use std::net::SocketAddr;
use std::sync::{Arc, Weak};

use tokio::task::AbortHandle;

pub use crate::broker::RABBITMQ_VERSION;
pub use crate::broker::access::{Permission, Permissions, Tag, TopicPermissions};
pub use crate::cluster::Role;
pub use crate::limits::Limits;
pub use crate::vhost::Decision;
pub use attention::{Concern, Issue, MAX_PARKED, Symptom};
pub use bindings::{BindingEnd, BindingSpec, BindingView};
pub use caller::Caller;
pub use channels::{ChannelView, ConsumerView};
pub use cluster::ClusterRequest;
pub use connections::ConnectionView;
pub use effective::{Origin, Setting};
pub use error::{Error, Result};
pub use exchanges::{ExchangeSpec, ExchangeView};
pub use health::{Health, HealthCheck};
pub use history::{SampleRanges, Stat, Stats};
pub use listing::{Listing, ListingError, Named};
pub use messages::{Encoding, MessageView, PublishSpec, RouteSpec, RouteView, StepView, Window};
pub use metrics::{Detail, Family};
pub use moves::{CheckedMove, MoveSpec, Selection};
pub use node::{BoundListener, NodeAdmin, NodeHost};
pub use overview::NodeView;
pub use permissions::Holder;
pub use policies::{PolicyKind, PolicyView};
pub use queues::{QueueSpec, QueueView};
pub use topology::TopologyView;
pub use users::{UserSpec, UserView};
pub use vhosts::{VhostSpec, VhostView};

use crate::broker::Broker;
use crate::broker::access::Access;
use crate::cluster::{ClusterError, Member};
use crate::config::Config;
use crate::sys::clock::Instant;
use crate::sys::sync::RwLock;
use history::History;

const PRODUCT: &str = "Leveret";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What a declaration found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Created,
    Existed,
}

impl Outcome {
    fn new(created: bool) -> Self {
        if created { Self::Created } else { Self::Existed }
    }
}

/// A running broker, and what management keeps about it.
struct App {
    broker: Arc<Broker>,
    history: History,
    began: Instant,
    /// Held by changes that first look at users or virtual hosts, so that what they saw still holds.
    settings: Arc<tokio::sync::Mutex<()>>,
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
    host: Weak<dyn NodeHost>,
    pub config: Arc<Config>,
    started_at: Instant,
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

    fn node_name(&self) -> Arc<str> {
        self.host.upgrade().map_or_else(|| self.config.node_name(), |host| host.node_name()).into()
    }

    fn member(&self) -> Option<Arc<Member>> {
        self.host.upgrade()?.member()
    }

    /// Whether the node has been started, whichever node of its cluster runs the broker.
    fn is_running(&self) -> bool {
        self.host.upgrade().is_some_and(|host| host.is_running())
    }

    fn require_running(&self) -> Result<()> {
        self.is_running().then_some(()).ok_or(Error::NotRunning)
    }

    /// Why there is no broker to ask.
    fn absence(&self) -> Error {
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

    fn current_config(&self) -> Arc<Config> {
        match &*self.state.read() {
            BrokerPresence::Running { app, .. } => app.broker.current_config(),
            BrokerPresence::Stopped(_) => self.config.clone(),
        }
    }

    /// The operations on the running broker, as `caller` may do them.
    pub fn admin(self: &Arc<Self>, caller: Caller) -> Result<Admin> {
        let BrokerPresence::Running { app, .. } = &*self.state.read() else { return Err(self.absence()) };
        Ok(Admin { management: self.clone(), app: app.clone(), caller, ranges: SampleRanges::default() })
    }

    /// The operations on the node itself, which work while the broker is stopped.
    pub fn node(self: &Arc<Self>, caller: Caller) -> NodeAdmin {
        NodeAdmin { management: self.clone(), caller }
    }

    fn listeners(&self) -> Vec<node::ListenerView> {
        let listeners = self.host.upgrade().map(|host| host.listeners()).unwrap_or_default();
        listeners.into_iter().map(|listener| listener.view(&self.node_name())).collect()
    }
}

/// One caller's way to the running broker. Take a new one for each request.
#[derive(Clone)]
pub struct Admin {
    management: Arc<Management>,
    app: Arc<App>,
    caller: Caller,
    ranges: SampleRanges,
}

impl Admin {
    /// Has views carry past samples of their figures.
    pub fn with_samples(self, ranges: SampleRanges) -> Result<Self> {
        ranges.check().map(|()| Self { ranges, ..self })
    }

    fn broker(&self) -> &Arc<Broker> {
        &self.app.broker
    }

    fn node_name(&self) -> Arc<str> {
        self.management.node_name()
    }

    /// Waits until everything done so far is on disk, and passes `value` on.
    async fn synced<T>(&self, value: T) -> Result<T> {
        let store = self.broker().store();
        store.synced(store.latest()).await.map(|()| value).map_err(|_| self.management.absence())
    }

    /// Runs work that grows with the broker off the threads that carry messages.
    async fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let admin = self.clone();
        crate::sys::failure::spawn_blocking(move || work(&admin))
            .await
            .map_err(|error| Error::Internal(error.to_string()))?
    }
}
