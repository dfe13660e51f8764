//! The running broker: its virtual hosts, its users, its clients and its alarms.
//!
//! A broker is built from what the store holds, and is thrown away whole when it stops.

pub mod access;
mod alarms;
mod clients;
mod error;
mod events;
mod globals;
mod owner_names;
mod sessions;
mod set_up;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use arc_swap::ArcSwap;

pub use alarms::{Alarm, Alarms, high_watermark};
pub use clients::{
    ChannelStats, Client, Clients, EarlierConnection, Gauge, HeldDelivery, HeldQuery, Negotiated, PROTOCOLS, Peer,
    PeerCertificate, TlsSession, has_capability, known_mechanism, known_protocol,
};
pub use error::{CloseReason, OpenError};
pub use globals::{CLUSTER_NAME, Globals};
pub use owner_names::OwnerNames;
pub use sessions::{
    AppliedRequests, BrokerStart, DetachedSession, NameHash, RequestOutcome, SessionClaims, SessionStanding,
    SessionStore, StoredSession,
};

use crate::audit::Audit;
use crate::config::{Config, ConfigError};
use crate::services::testing::TestState;
use crate::services::{Section, Services};
use crate::store::{CommitLog, Disk, Result, Store, StoreError, Ticket};
use crate::sys::sync::{RwLock, RwLockReadGuard};
use crate::vhost::{
    Alteration, HostedQueue, PolicyChange, Profile, Recovered, RecoveryPlan, Registry, Vhost, VhostError,
};
use access::Access;

/// The version of RabbitMQ that Leveret behaves as. Clients choose features by it.
pub const RABBITMQ_VERSION: &str = "4.2.5";

pub struct Broker {
    /// The settings that it started with. See also [`Self::current_config`].
    pub config: Arc<Config>,
    current_config: ArcSwap<Config>,
    pub services: Arc<Services>,
    registry: Arc<Registry>,
    pub clients: Clients,
    pub sessions: SessionStore,
    pub audit: Arc<Audit>,
    pub alarms: Arc<Alarms>,
    pub globals: Globals,
    /// Tells this broker from every other, even from one of the same name.
    pub cluster_id: String,
    vhosts: RwLock<BTreeMap<Arc<str>, Arc<Vhost>>>,
    /// This is changed in place. Swapping in a copy at each change would make importing many users quadratic.
    access: RwLock<Access>,
    access_generation: AtomicU64,
    /// The broker may serve once this has passed.
    pub ready_at: Ticket,
    /// No broker has been set up on this store before.
    pub is_new: bool,
}

impl Broker {
    /// Recovers the broker that `disk` holds, or sets up a new one. This blocks.
    pub fn open(
        config: Arc<Config>,
        disk: Arc<Disk>,
        log: Box<dyn CommitLog>,
        start: &BrokerStart,
        audit: Arc<Audit>,
        test: Option<Arc<TestState>>,
    ) -> Result<Arc<Self>> {
        let is_replicated = !matches!(start, BrokerStart::Alone);
        let (store, inventory) = Store::open(disk, log)?;
        let services = Services::start(store, is_replicated, &config, alarms::high_watermark(&config), test)?;
        let registry = Registry::new(&services);
        let store = &services.store;
        let (sessions, survivors) = SessionStore::recover(store, start)?;
        let survivors = survivors.as_ref();
        let lost_receivers = sessions.lost_receivers(store, survivors)?;
        let plan = RecoveryPlan { survivors, has_all_receivers: lost_receivers.as_ref().is_some_and(Vec::is_empty) };
        let Recovered { vhosts, leases, exclusive_queues } = registry.recover(&inventory, plan)?;
        *sessions.leases.lock() = leases;
        if lost_receivers.is_some() != is_replicated {
            SessionStore::keep_list_of_receivers(store, is_replicated);
        }
        sessions.conclude_recovery(store, survivors, &lost_receivers.unwrap_or_default(), exclusive_queues);
        let ticket = store.latest();
        let mut access = Access::default();
        for record in services.definitions(Section::Access).load_json()? {
            let damaged = |error| StoreError::Damaged(format!("a user or a permission does not decode: {error}"));
            access.restore(&record).map_err(damaged)?;
        }
        let mut vhosts_by_name = BTreeMap::new();
        for vhost in vhosts {
            vhosts_by_name.insert(vhost.name.clone(), vhost);
        }
        let mut broker = Self {
            alarms: Alarms::start(&services, &registry, &config),
            vhosts: RwLock::new(vhosts_by_name),
            access: access.into(),
            access_generation: 0.into(),
            clients: Clients::numbered_after(sessions.highest_connection()),
            sessions,
            audit,
            globals: Globals::load(&services)?,
            cluster_id: services.definitions(Section::ClusterId).load()?.pop().unwrap_or_default(),
            ready_at: ticket,
            is_new: services.definitions(Section::Notes).load::<String>()?.is_empty(),
            current_config: ArcSwap::new(config.clone()),
            config,
            services,
            registry,
        };
        if broker.cluster_id.is_empty() {
            broker.cluster_id = format!("{:08x}", crate::sys::random::number() as u32);
            broker.ready_at = broker.services.definitions(Section::ClusterId).put("", &broker.cluster_id);
        }
        if broker.is_new {
            broker.ready_at = broker.set_up();
        }
        Ok(Arc::new(broker))
    }

    /// The settings, with any that have been adjusted since the start.
    pub fn current_config(&self) -> Arc<Config> {
        self.current_config.load_full()
    }

    /// Changes a setting for the clients and consumers to come. `None` if it is not one that can change.
    pub fn adjust(&self, name: &str, value: &str) -> Option<Result<(), ConfigError>> {
        loop {
            let current = self.current_config();
            let adjusted = match current.adjusted(name, value)? {
                Ok(adjusted) => Arc::new(adjusted),
                Err(error) => return Some(Err(error)),
            };
            // If another setting has been adjusted meanwhile, this starts over so that neither change is lost.
            if Arc::ptr_eq(&self.current_config.compare_and_swap(&current, adjusted), &current) {
                return Some(Ok(()));
            }
        }
    }

    pub fn store(&self) -> &Store {
        &self.services.store
    }

    /// The name that clients and operators know this broker by.
    pub fn cluster_name(&self) -> String {
        self.globals
            .get(CLUSTER_NAME)
            .and_then(|name| name.as_str().map(String::from))
            .unwrap_or_else(|| self.config.node_name())
    }

    pub fn vhost(&self, name: &str) -> Option<Arc<Vhost>> {
        self.vhosts.read().get(name).cloned()
    }

    /// In order of name.
    pub fn vhosts(&self) -> Vec<Arc<Vhost>> {
        self.vhosts.read().values().cloned().collect()
    }

    /// Creates a virtual host unless it exists. Returns it, and whether it is new.
    pub fn add_vhost(&self, name: &str, profile: Profile) -> (Arc<Vhost>, bool) {
        let _one_commit = self.store().gate();
        self.add_vhost_in_commit(name, profile)
    }

    /// Call it with the gate held.
    fn add_vhost_in_commit(&self, name: &str, profile: Profile) -> (Arc<Vhost>, bool) {
        let mut vhosts = self.vhosts.write();
        if let Some(existing) = vhosts.get(name) {
            return (existing.clone(), false);
        }
        let vhost = Vhost::create(&self.registry, name, profile);
        vhosts.insert(name.into(), vhost.clone());
        (vhost, true)
    }

    /// Deletes a virtual host with its permissions, and closes its connections. `None` if there is none. This blocks.
    pub fn delete_vhost(&self, name: &str) -> Option<Ticket> {
        let vhost = self.vhost(name)?;
        let traffic = self.clients.traffic(std::slice::from_ref(&vhost)).remove(0);
        let reason = CloseReason::VhostDeleted(vhost.name.clone());
        let was_there = vhost.delete(|| {
            let mut vhosts = self.vhosts.write();
            vhosts.remove(name);
            self.services.past_traffic.absorb(&traffic);
            self.apply_access([access::AccessChange::DeleteVhost(name.into())]);
            drop(vhosts);
            for client in self.clients_of(&vhost) {
                client.close(reason.clone());
            }
        });
        was_there.then(|| vhost.definitions_ticket())
    }

    pub fn clients_of(&self, vhost: &Arc<Vhost>) -> impl Iterator<Item = Arc<Client>> {
        self.clients.all().into_iter().filter(move |client| Arc::ptr_eq(&client.vhost, vhost))
    }

    /// Changes a virtual host's policies, and returns how many of their names had one before. This blocks.
    pub fn change_policies(&self, vhost: &Arc<Vhost>, changes: Vec<PolicyChange>) -> usize {
        let changed = vhost.change_policies(changes);
        if changed.needs_review {
            self.request_reviews(vhost);
        }
        changed.replaced
    }

    /// Replaces a queue's arguments, as [`Vhost::alter_queue`] does. Returns whether they were different. This blocks.
    pub fn alter_queue<E: From<Box<VhostError>>>(
        &self,
        vhost: &Arc<Vhost>,
        queue: &Arc<HostedQueue>,
        alteration: Alteration,
        check: impl FnOnce(&HostedQueue) -> Result<(), E>,
    ) -> Result<bool, E> {
        let needs_review = vhost.alter_queue(queue, alteration, check)?;
        if needs_review == Some(true) {
            self.request_reviews(vhost);
        }
        Ok(needs_review.is_some())
    }

    fn request_reviews(&self, vhost: &Arc<Vhost>) {
        for client in self.clients_of(vhost) {
            client.mailbox.request_review();
        }
    }

    pub fn access(&self) -> RwLockReadGuard<'_, Access> {
        self.access.read()
    }

    /// Rises with every change of users or permissions, so that whoever has cached them knows when to look again.
    #[inline]
    pub fn access_generation(&self) -> u64 {
        self.access_generation.load(SeqCst)
    }

    /// Changes users and permissions, each change in one commit. Open channels see the result at their next method.
    /// Once this returns, a consumer that has lost the right to its queue gets nothing more from it.
    pub fn change_access(&self, changes: impl IntoIterator<Item = access::AccessChange>) {
        let mut users = crate::sys::hash::HashSet::default();
        for change in changes {
            users.extend(change.user_that_may_lose_rights().map(String::from));
            let _one_commit = self.store().gate();
            self.apply_access([change]);
        }
        if !users.is_empty() {
            for client in self.clients.all() {
                if users.contains(&client.negotiated.user) {
                    client.mailbox.request_review();
                }
            }
        }
    }

    fn apply_access(&self, changes: impl IntoIterator<Item = access::AccessChange>) {
        let mut access = self.access.write();
        for change in changes {
            events::report_access_change(&self.services, &access, &change);
            self.sessions.close_released(self.store(), &change);
            for (key, json) in access.apply(change) {
                self.services.definitions(Section::Access).set(key, json);
            }
        }
        self.access_generation.fetch_add(1, SeqCst);
    }

    /// Stops the background work and commits what is waiting. This blocks. It is a clean stop if
    /// every client has gone, since only then is every delivery accounted for. A cluster goes by its list of
    /// receivers instead.
    pub fn close(&self) -> Result<()> {
        self.services.stop_timers();
        if !self.services.is_replicated && self.clients.all().is_empty() {
            self.registry.note_clean_stop();
        }
        self.store().close()
    }
}
