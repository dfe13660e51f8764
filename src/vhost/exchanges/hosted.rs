//! An exchange in its virtual host, with the messages that it holds and the timer that releases them.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::declare::ExchangeDeclaration;
use super::scheduled::{DeliveryTime, ReleaseOutcome};
use super::settings::ExchangeSettings;
use crate::budget::{self, Budget};
use crate::exchange::ExchangeType;
use crate::ids::{OwnerId, Seq};
use crate::message::Message;
use crate::queue::{DropCause, dedup};
use crate::resource::ResourceKind;
use crate::services::{Clock, Section, Services, Timed, TimerKey};
use crate::store::{Inventory, Ops, Shelf};
use crate::sys::sync::Mutex;
use crate::time::{Deadline, Millis, Timestamp};
use crate::vhost::publish::BatchLimit;
use crate::vhost::queues::hosted::UNREADABLE_PAUSE;
use crate::vhost::{Applied, Change, Registry, Vhost};

/// How long releasing pauses while the store is behind, or while a lock is taken.
const PAUSE: Millis = Millis::new(2);
/// An exchange that waits for a date looks at the wall clock this often, in case that has stepped.
const WALL_CLOCK_CHECK: Millis = Millis::new(1000);

/// What an exchange keeps between messages.
pub struct HeldMessages {
    pub settings: Arc<ExchangeSettings>,
    /// The messages that wait for a span, on the broker's clock.
    pub scheduled: Shelf,
    /// The messages that wait for a date, on the wall clock.
    pub dated: Shelf,
    pub half: Shelf,
    pub keys: dedup::Keys,
    pub armed: Deadline,
}

impl HeldMessages {
    fn new(owner: OwnerId, settings: Arc<ExchangeSettings>, recovered: Option<&Inventory>) -> Box<Self> {
        let shelf = |section: Section| Shelf::new(section.of(owner), recovered);
        Box::new(Self {
            settings,
            scheduled: shelf(Section::Scheduled),
            dated: shelf(Section::ScheduledByDate),
            half: shelf(Section::HalfMessages),
            keys: dedup::Keys::new(owner, Seq::FIRST),
            armed: Deadline::NEVER,
        })
    }

    pub fn shelf_for(&mut self, due: DeliveryTime) -> &mut Shelf {
        if due.is_date() { &mut self.dated } else { &mut self.scheduled }
    }

    fn next_due(&self, clock: &Clock) -> Deadline {
        let next_look = |date| Deadline::at(clock.at_wall(date)).min(clock.after_interval(WALL_CLOCK_CHECK));
        let dated = self.dated.next_date().map_or(Deadline::NEVER, next_look);
        let sweep = self.keys.next_sweep(self.settings.dedup.as_ref());
        self.scheduled.next_due().min(dated).min(self.half.next_due()).min(sweep)
    }
}

/// Everything about an exchange that its lock guards.
struct ExchangeState {
    applied: Applied,
    settings: Arc<ExchangeSettings>,
    held_messages: Option<Box<HeldMessages>>,
    deleted: bool,
}

pub struct HostedExchange {
    pub id: OwnerId,
    pub routing: ExchangeType,
    pub(super) declaration: ExchangeDeclaration,
    /// It is durable, or in a cluster.
    pub(in crate::vhost) is_stored: bool,
    vhost: Weak<Vhost>,
    state: Mutex<ExchangeState>,
    /// How many messages have been published to it.
    pub published_in: AtomicU64,
    /// How many copies of those have reached queues.
    pub published_out: AtomicU64,
    /// How many messages it has dropped as duplicates.
    pub duplicates: AtomicU64,
}

impl std::ops::Deref for HostedExchange {
    type Target = ExchangeDeclaration;

    fn deref(&self) -> &ExchangeDeclaration {
        &self.declaration
    }
}

impl HostedExchange {
    /// Whether the deduplication key of `message` is stored.
    pub(in crate::vhost) fn stores_key_of(&self, message: &Message, services: &Services) -> bool {
        services.is_replicated || self.durable && message.properties().is_persistent() && services.is_durable()
    }

    pub(in crate::vhost) fn new(
        vhost: &Vhost,
        id: OwnerId,
        routing: ExchangeType,
        declaration: ExchangeDeclaration,
        applied: Applied,
        settings: Arc<ExchangeSettings>,
    ) -> Arc<Self> {
        let state = ExchangeState { applied, settings, held_messages: None, deleted: false }.into();

        Arc::new(Self {
            id,
            routing,
            is_stored: declaration.durable || vhost.services.is_replicated,
            declaration,
            vhost: vhost.me.clone(),
            state,
            published_in: 0.into(),
            published_out: 0.into(),
            duplicates: 0.into(),
        })
    }

    pub fn applied(&self) -> Applied {
        self.state.lock().applied.clone()
    }

    pub(in crate::vhost) fn reconfigure(
        self: &Arc<Self>,
        services: &Services,
        applied: Applied,
        settings: &Arc<ExchangeSettings>,
    ) {
        let mut state = self.state.lock();
        state.applied = applied;
        state.settings = settings.clone();
        let holds_any = state.held_messages.is_some();
        drop(state);
        if holds_any {
            self.with_held(services, |held_messages| held_messages.settings = settings.clone());
        }
    }

    /// Takes over what the store holds for it. Its timer is armed by the next [`Self::with_held`].
    pub(in crate::vhost) fn recover(
        self: &Arc<Self>,
        registry: &Registry,
        inventory: &Inventory,
        keys: Option<dedup::Keys>,
    ) {
        let mut state = self.state.lock();
        let mut held_messages = HeldMessages::new(self.id, state.settings.clone(), Some(inventory));
        held_messages.keys = keys.unwrap_or(held_messages.keys);
        state.held_messages = Some(held_messages);
        registry.add_holding_exchange(self);
    }

    pub(in crate::vhost) fn has_held_messages(&self) -> bool {
        self.state.lock().held_messages.is_some()
    }

    /// See [`dedup::Keys::has_seen`].
    pub(in crate::vhost) fn has_seen(
        &self,
        key: &dedup::Key,
        rule: &dedup::Rule,
        now: Timestamp,
        coming: usize,
    ) -> bool {
        self.state
            .lock()
            .held_messages
            .as_ref()
            .is_some_and(|held_messages| held_messages.keys.has_seen(key, rule, now, coming))
    }

    /// See [`dedup::Keys::lasting`].
    pub(in crate::vhost) fn lasting_keys(&self, now: Timestamp) -> u64 {
        let state = self.state.lock();
        match (&state.held_messages, &state.settings.dedup) {
            (Some(held_messages), Some(rule)) => held_messages.keys.lasting(rule, now),
            _ => 0,
        }
    }

    /// How many scheduled messages and how many half messages it holds.
    pub fn held_counts(&self) -> (u64, u64) {
        self.state.lock().held_messages.as_ref().map_or((0, 0), |held_messages| {
            (held_messages.scheduled.count() + held_messages.dated.count(), held_messages.half.count())
        })
    }

    /// Works on what the exchange holds, unless it has been deleted, and keeps its timer armed.
    pub(in crate::vhost) fn with_held<T>(
        self: &Arc<Self>,
        services: &Services,
        act: impl FnOnce(&mut HeldMessages) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let ExchangeState { held_messages, settings, deleted: false, .. } = &mut *state else { return None };
        let held_messages = held_messages.get_or_insert_with(|| {
            if let Some(vhost) = self.vhost.upgrade() {
                vhost.registry.add_holding_exchange(self);
            }
            HeldMessages::new(self.id, settings.clone(), None)
        });
        let result = act(held_messages);
        for shelf in [&mut held_messages.scheduled, &mut held_messages.dated, &mut held_messages.half] {
            if shelf.has_damaged()
                && let Some(vhost) = self.vhost.upgrade()
            {
                vhost.report_shelf(ResourceKind::Exchange, &self.name, self.id, shelf);
            }
        }
        let due = held_messages.next_due(&services.clock);
        services.timers.arm(&mut held_messages.armed, due, self);
        Some(result)
    }

    /// Frees a slice of the deduplication keys that no longer count.
    fn sweep_keys(self: &Arc<Self>, services: &Services) {
        self.with_held(services, |held_messages| {
            let mut journal = Ops::default();
            held_messages.keys.sweep(held_messages.settings.dedup.as_ref(), services.clock.now(), &mut journal);
            if !journal.is_empty() {
                services.store.submit(&mut journal);
            }
        });
    }

    /// Does a slice of what is due. Until that has been done its timer stays armed for a time that has passed,
    /// so that nothing else arms it.
    fn release(self: &Arc<Self>, limit: BatchLimit<'_>) {
        let Some(vhost) = self.vhost.upgrade() else { return };
        let services = &vhost.services;
        self.sweep_keys(services);
        let released = match self.held_counts() {
            (0, 0) => Ok(ReleaseOutcome::Done),
            _ if services.store.is_congested() => Ok(ReleaseOutcome::Busy),
            _ => vhost.check_back(self).and_then(|checked| match checked {
                ReleaseOutcome::Done => vhost.release_scheduled(self, limit),
                other => Ok(other),
            }),
        };
        let now = services.clock.now();
        match released {
            Ok(ReleaseOutcome::Done) => {
                // `with_held` arms the timer again, for whatever is due next.
                self.with_held(services, |held| services.timers.disarm(&mut held.armed, &**self));
            }
            Ok(ReleaseOutcome::Busy) => services.timers.schedule(services.clock.after_pause(PAUSE), self),
            Ok(ReleaseOutcome::Costly) => services.background.schedule(Deadline::at(now), self),
            Err(error) => {
                tracing::error!(exchange = &*self.name, %error, "cannot read held messages");
                services.timers.schedule(now + UNREADABLE_PAUSE, self);
            }
        }
    }
}

impl Change<'_> {
    /// Drops whatever an exchange holds. The change must have the interception lock, so that none of that is being released.
    pub(in crate::vhost) fn destroy_exchange(&mut self, exchange: &HostedExchange) {
        let services = &self.vhost.services;
        self.vhost.report("exchange.deleted", || serde_json::json!({ "name": exchange.name }));
        let (scheduled, half) = exchange.held_counts();
        let mut state = exchange.state.lock();
        state.deleted = true;
        services.past_routed.fetch_add(exchange.published_out.load(Relaxed), Relaxed);
        if let Some(mut held_messages) = state.held_messages.take() {
            services.timers.disarm(&mut held_messages.armed, exchange);
            self.vhost.registry.remove_holding_exchange(exchange.id);
            services.store.drop_owner(exchange.id);
            services.drops.count(DropCause::ExchangeDeleted, scheduled + half);
            self.workspace().turn.discard(held_messages.keys.len(), held_messages);
        }
    }
}

impl Timed for HostedExchange {
    fn timer_key(&self) -> TimerKey {
        TimerKey::Owner(self.id)
    }
    fn fire(self: Arc<Self>) {
        self.release(BatchLimit::Within(&Budget::new(budget::CHANGE)));
    }

    fn fire_in_background(self: Arc<Self>) {
        self.release(BatchLimit::AtLeastOne);
    }
}
