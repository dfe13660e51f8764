//! Every management operation and view, once, with its permission check.
//!
//! A face of the broker (the HTTP API, the console) asks [`Management`] who the caller is, and then
//! for an [`Admin`], which has the operations by subject, as in `admin.queues().list(None)`. Each
//! checks the caller's tags and permissions as RabbitMQ does, and returns only when its change is
//! synced. Views are plain data, and serialize in the shapes of RabbitMQ's management API.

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

mod alter;
mod attention;
mod audit;
mod backup;
mod bindings;
mod bodies;
mod caller;
mod channels;
mod cluster;
mod connections;
mod consumers;
mod coverage;
mod dead_letters;
mod definitions;
mod dry_run;
mod effective;
mod error;
mod error_text;
mod exchanges;
mod fields;
mod health;
mod held;
mod history;
mod ignored;
pub mod input;
mod json_text;
mod lateness;
mod links;
mod listing;
mod lockout;
mod logins;
mod management;
mod memory;
mod message_views;
mod messages;
mod metrics;
mod migration;
mod moves;
pub mod node;
mod operator_session;
mod overview;
mod parameters;
mod permissions;
mod policies;
mod publish_outcome;
mod queues;
mod reach;
mod readings;
mod references;
pub mod sort;
mod stats;
mod subjects;
pub mod test_controls;
mod topology;
mod unacked;
mod users;
mod version;
mod vhosts;
pub mod wording;

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::future::BoxFuture;

pub use crate::arguments::QueueType;
pub use crate::broker::RABBITMQ_VERSION;
pub use crate::broker::access::{Permission, Permissions, Tag, TopicPermissions};
pub use crate::cluster::Role;
pub use crate::limits::Limits;
pub use crate::queue::Reception;
pub use crate::vhost::{Decision, ExchangeAction, Resolution, ScheduledChoice};
pub use alter::{AlterSpec, AlteredView};
pub use attention::{Concern, Issue, MAX_PARKED, StuckHolder, Survey, Symptom};
pub use audit::AuditView;
pub use bindings::{BindingEnd, BindingSpec, BindingView};
pub use bodies::{
    ClusterNameSpec, DeletedQueueView, ErrorView, LimitSpec, LoginSpec, LoginView, ParameterSpec, ResolutionSpec,
    SettingSpec, UserNames,
};
pub use caller::Caller;
pub use channels::ChannelView;
pub use cluster::{ClusterRequest, ClusterView, MemberView};
pub use connections::{ConnectionState, ConnectionView};
pub use consumers::ConsumerView;
pub use coverage::PolicySubject;
pub use dead_letters::{DeadLettersView, DeathGroupView};
pub use definitions::{DefinitionsFile, ImportReport, is_mirroring_key};
pub use dry_run::{DryRun, EffectKind};
pub use effective::{Origin, Setting, Standing};
pub use error::{Error, Result};
pub use exchanges::{ExchangeSpec, ExchangeView};
pub use health::{Health, HealthCheck, has_protocol};
pub use held::{CancelledView, ResolvedView};
pub use history::SampleRanges;
pub use lateness::WaitsView;
pub use links::{FederatedSubject, FederationLinkView, ShovelView};
pub use listing::{JsonView, Listing, ListingError, Named};
pub use logins::StandingLogin;
pub use management::Management;
pub use message_views::{
    Encoding, ExplainSpec, MessageView, MessageWindow, PublishSpec, RouteSpec, RouteView, StepView,
};
pub use metrics::{Detail, Family};
pub use migration::{CancelSpec, MigrationEndView};
pub use moves::{CheckedMove, MoveSpec, MoveView, Selection};
pub use node::{BoundListener, NodeAdmin, NodeHost};
pub use overview::NodeView;
pub use parameters::ParameterView;
pub use permissions::Holder;
pub use policies::{PolicyKind, PolicySpec, PolicyView};
pub use publish_outcome::PublishOutcomeView;
pub use queues::{QueueSpec, QueueView};
pub use references::{Reference, Referrer};
pub use stats::{Stat, Statistic, Stats};
pub use topology::TopologyView;
pub use unacked::UnackedView;
pub use users::{UserLimitsView, UserSpec, UserView};
pub use version::Version;
pub use vhosts::{VhostLimitsView, VhostSpec, VhostView};

use crate::broker::Broker;
use crate::services::acting_as;
use crate::time::WallTime;
use management::App;

const PRODUCT: &str = "Leveret";
const VERSION: &str = env!("CARGO_PKG_VERSION");

/// What a declaration found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeclareOutcome {
    Created,
    Existed,
}

impl DeclareOutcome {
    fn new(created: bool) -> Self {
        if created { Self::Created } else { Self::Existed }
    }
}

/// The running broker, as one caller may manage it. Take a new one for each request.
#[derive(Clone)]
pub struct Admin {
    management: Arc<Management>,
    app: Arc<App>,
    caller: Caller,
    ranges: SampleRanges,
    /// The version that an object must have to be changed.
    expected: Option<Version>,
    /// Where an administrator must still be able to log in from after a change.
    administered_from: Option<IpAddr>,
}

impl Admin {
    fn new(management: Arc<Management>, app: Arc<App>, caller: Caller) -> Self {
        Self { management, app, caller, ranges: SampleRanges::default(), expected: None, administered_from: None }
    }

    /// Makes views include past samples of their statistics.
    pub fn with_samples(self, ranges: SampleRanges) -> Result<Self> {
        ranges.check()?;
        Ok(Self { ranges, ..self })
    }

    /// The time on the broker's clock, which a test broker can skip.
    pub fn wall_time(&self) -> WallTime {
        self.broker().services.clock.wall_time()
    }

    fn broker(&self) -> &Arc<Broker> {
        &self.app.broker
    }

    fn node_name(&self) -> Arc<str> {
        self.management.node_name()
    }

    /// The node that `client` is connected to.
    fn node_of(&self, client: &crate::broker::Client) -> Arc<str> {
        let number = client.entry_node.load(std::sync::atomic::Ordering::Relaxed);
        self.management.member().and_then(|member| member.name_of(number)).map_or_else(|| self.node_name(), Arc::from)
    }

    /// Waits until everything done so far is on disk. The future is boxed, since every change has one in its own.
    fn sync(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let store = self.broker().store();
            store.synced(store.latest()).await.map_err(|_| self.management.no_broker_error())
        })
    }

    /// As [`Self::sync`], and then gives `value`.
    async fn synced<T>(&self, value: T) -> Result<T> {
        self.sync().await?;
        Ok(value)
    }

    /// Runs work that grows with the broker off the threads that carry messages.
    async fn spawn_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let admin = self.clone();
        crate::sys::failure::spawn_blocking(move || acting_as(&admin.caller.name().into(), || work(&admin))).await?
    }
}
