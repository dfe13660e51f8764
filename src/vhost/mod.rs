//! A virtual host: its exchanges, queues, bindings and policies, and everything that moves a
//! message between them. This is where the pure state machines meet the clock and the store.
//!
//! | Module | Job |
//! |---|---|
//! | `change` | [`Change`], through which everything reaches a queue and the store |
//! | `topology` | The graph of exchanges, queues and bindings, and the routing walk over it |
//! | `publish` | Planning where a batch of messages goes, and handing it to the queues |
//! | `queues`, `exchanges` | Declaring and deleting them, and every other operation on one of them |
//! | `dead_letters` | Sending dead letters on |
//! | `mqtt` | Retained messages, delayed wills, and the queues of MQTT's sessions |
//! | `policies` | Matching policies to queues and exchanges, and applying them |
//! | `events` | Reporting what happens to its objects, and publishing the broker's events |
//! | `storage` | Storing definitions, and recovering from the store at start-up |
//! | `registry`, `shedding` | The queues of all virtual hosts, and freeing their memory |
//!
//! Locks are taken in this order, and none is held across an await: the catalog, the interception lock,
//! the topology, the store's gate, then one queue or one exchange. A change that holds the gate only *tries* the
//! ones before it, and leaves the work for later if that fails.

mod change;
mod dead_letters;
#[cfg(test)]
mod deletion_tests;
mod error;
mod events;
mod exchanges;
mod mqtt;
mod parameters;
mod policies;
mod profile;
mod publish;
mod queues;
mod registry;
mod shedding;
mod storage;
mod topology;

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Weak};

use base64::Engine;
use tokio::sync::watch;

pub use change::{Change, Finished, Spread, drop_spare_workspace};
pub use error::{ExpirationProblem, MessageError, Result, VhostError};
pub use exchanges::declare::{ExchangeDeclaration, check_not_default};
pub use exchanges::half::{Decision, Resolution};
pub use exchanges::hosted::HostedExchange;
pub use exchanges::scheduled::{ScheduledChoice, ScheduledMessage};
pub use exchanges::settings::ExchangeSettings;
pub use mqtt::{MQTT_SHARED_PREFIX, MQTT_SUBSCRIPTION_PREFIX, MQTT_WILL_PREFIX, RetainedPage, RetainedQuery};
pub use parameters::Parameter;
pub use policies::apply::PolicyChange;
pub use policies::set::PolicySet;
pub use policies::{Applied, ApplyTo, Policy, PolicyMismatch};
pub use profile::Profile;
pub use publish::BUSY_PAUSE;
pub use publish::explain::Step;
pub use publish::plan::Publication;
pub use publish::reply::{REPLY_PREFIX, REPLY_TO};
pub use publish::report::{ExchangeAction, ExchangeOutcome, PublishReport, QueueOutcome};
pub use publish::under_test::PublisherUnderTest;
pub use queues::alter::Alteration;
pub use queues::dead_letter_forecast::{Additions, Fate, Forecaster};
pub use queues::declare::QueueDeclaration;
pub use queues::delete::DeleteConditions;
pub use queues::forecast::{Departure, Forecast, Occasion, ReadAllowance, Unsettled};
pub use queues::hosted::HostedQueue;
pub use queues::migration::{OUTBOX_PREFIX, StreamEntry};
pub use queues::moves::{LeftBehind, MoveObstacle, MoveReport, MoveSelection, MoveTarget};
pub use queues::peek::MAX_SHOWN_BYTES;
pub use registry::Registry;
pub use storage::definitions::{ExchangeRecord, QueueRecord, VhostRecord};
pub use storage::failover::{RecoveredLeases, Survivors};
pub use storage::recovery::{Recovered, RecoveryPlan};
pub use topology::bindings::{Binding, Endpoint};

use crate::ids::{OwnerId, Ticket};
use crate::queue::Settings;
use crate::resource::{Resource, ResourceKind};
use crate::services::{LastUnroutable, Services, Traffic};
use crate::sys::sync::{Mutex, RwLock};
use publish::reply::Replies;
use topology::Topology;
use topology::catalog::Catalog;

pub struct Vhost {
    pub name: Arc<str>,
    id: OwnerId,
    me: Weak<Self>,
    pub services: Arc<Services>,
    registry: Arc<Registry>,
    profile: RwLock<Profile>,
    parameters: Mutex<parameters::Parameters>,
    tracing: AtomicBool,
    /// It is set under the catalog's lock. The virtual host then takes no more definitions.
    deleted: AtomicBool,
    /// Held while a change of policies is applied, so that an older one cannot overwrite a newer.
    applying_policies: Mutex<()>,
    catalog: Mutex<Catalog>,
    topology: RwLock<Topology>,
    /// Whether any of its queues has had deduplication on.
    deduplicates: AtomicBool,
    /// Rises whenever a message may have gained a route.
    routes_version: AtomicU64,
    changes: watch::Sender<()>,
    /// Held from reading what exchanges hold until the change that follows from it has ended.
    interception: Mutex<()>,
    replies: Replies,
    /// It is read from the store on first use.
    retained: Mutex<Option<mqtt::RetainedTotals>>,
    /// Covers every change to a durable definition so far.
    definitions_ticket: AtomicU64,
    /// The traffic of channels that have closed.
    pub past_traffic: Traffic,
    pub last_unroutable: LastUnroutable,
}

impl Vhost {
    fn empty(registry: &Arc<Registry>, id: OwnerId, name: &str, profile: Profile) -> Arc<Self> {
        Arc::new_cyclic(|me| Self {
            name: name.into(),
            id,
            me: me.clone(),
            services: registry.services.clone(),
            registry: registry.clone(),
            tracing: profile.tracing.into(),
            profile: profile.into(),
            parameters: Mutex::default(),
            deleted: false.into(),
            applying_policies: Mutex::default(),
            catalog: Mutex::default(),
            topology: RwLock::default(),
            deduplicates: false.into(),
            routes_version: 1.into(),
            changes: watch::Sender::default(),
            interception: Mutex::default(),
            replies: Replies::default(),
            retained: Mutex::default(),
            definitions_ticket: 0.into(),
            past_traffic: Traffic::default(),
            last_unroutable: LastUnroutable::default(),
        })
    }

    /// Creates and stores a virtual host with the built-in exchanges. Call it with the gate held.
    pub fn create(registry: &Arc<Registry>, name: &str, profile: Profile) -> Arc<Self> {
        let vhost = Self::empty(registry, registry.services.store.new_owner(), name, profile.clone());
        vhost.store_profile(&profile);
        vhost.add_built_in_exchanges();
        vhost.report_profile("vhost.created", &profile);
        vhost
    }

    pub fn profile(&self) -> Profile {
        self.profile.read().clone()
    }

    pub fn update_profile(&self, update: impl FnOnce(&mut Profile)) -> Ticket {
        let _not_deleted_meanwhile = self.lock_catalog();
        let mut profile = self.profile.write();
        let old = profile.clone();
        update(&mut profile);
        self.report_profile_change(&old, &profile);
        self.tracing.store(profile.tracing, Relaxed);
        if !self.is_deleted() {
            self.store_profile(&profile);
        }
        self.definitions_ticket()
    }

    pub fn is_deleted(&self) -> bool {
        self.deleted.load(SeqCst)
    }

    /// Whether any queue has deduplicated. If so, an ack can free a key and so decide whether the next publish is a
    /// duplicate, and the two must be handled in order.
    #[inline]
    pub fn deduplicates(&self) -> bool {
        self.deduplicates.load(Relaxed)
    }

    fn note_settings(&self, settings: &Settings) {
        if settings.dedup.is_some() {
            self.deduplicates.store(true, Relaxed);
        }
    }

    fn routes_version(&self) -> u64 {
        self.routes_version.load(SeqCst)
    }

    fn note_new_routes(&self) {
        self.routes_version.fetch_add(1, SeqCst);
    }

    /// Signals every later change of its exchanges, queues, bindings, policies and parameters, and its deletion.
    pub fn watch_changes(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    fn note_change(&self) {
        self.changes.send_replace(());
        self.services.definition_changes.send_replace(());
    }

    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.tracing.load(Relaxed)
    }

    /// The ticket that a reply to a durable declare, bind or delete waits for. It also covers the
    /// same change made a moment earlier by someone else.
    pub fn definitions_ticket(&self) -> Ticket {
        Ticket::new(self.definitions_ticket.load(SeqCst))
    }

    pub fn change(&self) -> Change<'_> {
        Change::new(self)
    }

    pub fn queue(&self, name: &str) -> Result<Arc<HostedQueue>> {
        self.topology().queue(name).cloned().ok_or_else(|| self.not_found(ResourceKind::Queue, name))
    }

    pub fn exchange(&self, name: &str) -> Result<Arc<HostedExchange>> {
        self.topology()
            .exchange(name)
            .map(|node| node.exchange.clone())
            .ok_or_else(|| self.not_found(ResourceKind::Exchange, name))
    }

    pub fn queues(&self) -> Vec<Arc<HostedQueue>> {
        self.topology().queues.values().map(|node| node.queue.clone()).collect()
    }

    pub fn queue_count(&self) -> usize {
        self.topology().queues.len()
    }

    pub fn exchanges(&self) -> Vec<Arc<HostedExchange>> {
        self.topology().exchanges.values().map(|node| node.exchange.clone()).collect()
    }

    /// One of its queues or exchanges, as errors name it.
    pub fn resource(&self, kind: ResourceKind, name: &str) -> Resource {
        Resource { kind, name: name.into(), vhost: Some(self.name.clone()) }
    }

    #[cold]
    pub fn not_found(&self, kind: ResourceKind, name: &str) -> Box<VhostError> {
        VhostError::NotFound(self.resource(kind, name)).into()
    }
}

impl Vhost {
    /// Deletes the virtual host, in one commit with what `also` records. Returns false if it was gone already.
    ///
    /// Its queues and exchanges go afterwards, one at a time. What a crash leaves of them has no definition, and
    /// is dropped at the next start.
    pub fn delete(&self, also: impl FnOnce()) -> bool {
        let catalog = self.lock_catalog();
        if self.deleted.swap(true, SeqCst) {
            return false;
        }
        let gate = self.services.store.gate();
        self.forget_profile();
        also();
        drop(gate);
        let gone = std::mem::take(&mut *catalog.topology_mut());
        for node in gone.queues.values() {
            self.change().destroy_queue(&node.queue, |_| Ok(())).ok();
        }
        for node in gone.exchanges.values() {
            let mut change = self.change();
            change.await_interception();
            change.destroy_exchange(&node.exchange);
        }
        self.note_lost_bindings();
        self.services.report("vhost.deleted", || serde_json::json!({ "name": self.name }));
        true
    }
}

/// `prefix` and 22 characters that nobody can guess.
pub fn unique_name(prefix: &str) -> String {
    name_from(prefix, crate::sys::random::secret())
}

/// `prefix` and 22 characters that stand for `bytes`.
pub fn name_from(prefix: &str, bytes: [u8; 16]) -> String {
    format!("{prefix}{}", base64::prelude::BASE64_URL_SAFE_NO_PAD.encode(bytes))
}
