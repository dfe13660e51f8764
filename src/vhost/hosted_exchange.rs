//! An exchange in its virtual host: its declaration, its settings, and the messages that it holds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use serde::{Deserialize, Serialize};

use super::half::CheckBack;
use super::hosted_queue::UNREADABLE_PAUSE;
use super::publish::Effort;
use super::scheduled::{Release, Schedule};
use super::{Applied, Change, Registry, Result, Vhost, VhostError};
use crate::budget::{self, Budget};
use crate::exchange::ExchangeType;
use crate::message::{FieldTable, Table, Value};
use crate::queue::{DropCause, Sources, ValueProblem, arguments, dedup};
use crate::resource::{Resource, ResourceKind};
use crate::services::{Clock, Section, Services, Timed, TimerKey};
use crate::store::{Inventory, Ops, OwnerId, Seq, Shelf};
use crate::sys::sync::Mutex;
use crate::time::{Deadline, Millis, Timestamp};

const DELAYED_TYPE: &str = "x-delayed-message";
const DEDUPLICATING_TYPE: &str = "x-message-deduplication";
/// How long releasing pauses while the store is behind, or while a lock is taken.
const PAUSE: Millis = Millis::new(2);
/// An exchange that waits for a date looks at the wall clock this often, in case that has stepped.
const WALL_CLOCK_CHECK: Millis = Millis::new(1000);

/// The arguments that are checked and compared, each with the queue argument whose rule it shares.
pub(super) const ARGUMENTS: &[(&str, &str)] = &[
    ("x-delayed-exchange", "x-message-groups"),
    ("x-message-deduplication", "x-message-deduplication"),
    ("x-deduplicate-by", "x-deduplicate-by"),
    ("x-cache-ttl", "x-cache-ttl"),
    ("x-cache-size", "x-cache-size"),
    ("x-transaction-check-queue", "x-deduplicate-by"),
    ("x-transaction-timeout", "x-expires"),
    ("x-transaction-check-interval", "x-expires"),
    ("x-transaction-check-limit", "x-max-length"),
];

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExchangeDeclaration {
    pub name: Arc<str>,
    /// The type as declared, which may be more than a way of routing.
    pub type_name: Box<str>,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: FieldTable,
}

impl ExchangeDeclaration {
    /// The types that are more than a way of routing.
    pub const OTHER_TYPES: [&str; 2] = [DELAYED_TYPE, DEDUPLICATING_TYPE];

    /// Whether [`Self::check_value`] knows the argument.
    pub fn takes(name: &str) -> bool {
        ARGUMENTS.iter().any(|(known, _)| *known == name)
    }

    /// How it routes. `what` names it in errors.
    pub fn routing(&self, what: &Resource) -> Result<ExchangeType> {
        match &*self.type_name {
            _ if self.has_deduplicating_type() => Ok(ExchangeType::Fanout),
            DELAYED_TYPE => {
                let kind =
                    self.arguments.get("x-delayed-type").and_then(|name| ExchangeType::from_name(name.as_str()?));
                kind.ok_or_else(|| ValueProblem::UnknownExchangeType.of("x-delayed-type", what).into())
            }

            name => ExchangeType::from_name(name).ok_or_else(|| VhostError::UnknownExchangeType(name.into()).into()),
        }
    }

    /// Checks the value of one argument, or of the policy key that it is with `x-` before it.
    pub fn check_value(name: &str, value: Value<'_>) -> Result<(), ValueProblem> {
        ARGUMENTS
            .iter()
            .find(|(known, _)| *known == name)
            .map_or(Ok(()), |(_, rule)| arguments::check_value(rule, value))
    }

    pub(super) fn check_arguments(&self, what: &Resource) -> Result<()> {
        arguments::check_reference("alternate-exchange", self.arguments.view(), what)?;
        for (name, value) in ARGUMENTS.iter().filter_map(|(name, _)| Some((name, self.arguments.get(name)?))) {
            Self::check_value(name, value).map_err(|problem| problem.of(name, what))?;
        }
        let sources = Sources { arguments: self.arguments.view(), policy: Table::default(), kind: None };
        if self.deduplicates(sources) && sources.dedup_rule().follows_message() {
            return Err(ValueProblem::UnboundedDeduplication.of("x-message-deduplication", what).into());
        }
        Ok(())
    }

    fn deduplicates(&self, sources: Sources<'_>) -> bool {
        self.has_deduplicating_type() || sources.flag("x-message-deduplication")
    }

    /// Whether it has that type, or is a delayed exchange that routes as one of that type.
    fn has_deduplicating_type(&self) -> bool {
        let routes_so = self.arguments.get("x-delayed-type") == Some(Value::text(DEDUPLICATING_TYPE));
        &*self.type_name == DEDUPLICATING_TYPE || &*self.type_name == DELAYED_TYPE && routes_so
    }
}

/// An exchange's arguments and policy, as typed values.
#[derive(Debug, Default)]
pub struct ExchangeSettings {
    pub alternate: Option<Box<str>>,
    pub delays: bool,
    pub dedup: Option<dedup::Rule>,
    /// Keys are checked when a message is routed rather than when it arrives, as RabbitMQ's two plugins do together.
    pub deduplicates_when_due: bool,
    pub check_back: Option<CheckBack>,
    /// Whether it delays, deduplicates or checks back, which takes its messages off the plain path.
    pub intercepts: bool,
}

impl ExchangeSettings {
    pub fn new(declaration: &ExchangeDeclaration, applied: &Applied) -> Arc<Self> {
        let policy = applied.definition();
        let sources = Sources { arguments: declaration.arguments.view(), policy: policy.view(), kind: None };
        let delays = &*declaration.type_name == DELAYED_TYPE || sources.flag("x-delayed-exchange");
        let dedup =
            declaration.deduplicates(sources).then(|| sources.dedup_rule()).filter(|rule| !rule.follows_message());
        let check_back = CheckBack::new(sources);
        let intercepts = delays || dedup.is_some() || check_back.is_some();
        Arc::new(Self {
            alternate: sources.text("alternate-exchange").filter(|name| !name.is_empty()).map(Box::from),
            delays,
            dedup,
            deduplicates_when_due: &*declaration.type_name == DELAYED_TYPE && declaration.has_deduplicating_type(),
            check_back,
            intercepts,
        })
    }
}

/// What an exchange keeps between messages.
pub(super) struct HeldMessages {
    pub settings: Arc<ExchangeSettings>,
    /// Those that wait for a span, by the broker's clock, and those that wait for a date, by the wall clock.
    pub scheduled: Shelf,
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

    pub fn shelf_for(&mut self, due: Schedule) -> &mut Shelf {
        if due.is_date() { &mut self.dated } else { &mut self.scheduled }
    }

    fn next_due(&self, clock: Clock) -> Deadline {
        let next_look = |date| Deadline::at(clock.at_wall(date)).min(clock.now() + WALL_CLOCK_CHECK);
        let dated = self.dated.next_date().map_or(Deadline::NEVER, next_look);
        let sweep = self.keys.next_sweep(self.settings.dedup.as_ref());
        self.scheduled.next_due().min(dated).min(self.half.next_due()).min(sweep)
    }
}

struct State {
    applied: Applied,
    settings: Arc<ExchangeSettings>,
    held_messages: Option<Box<HeldMessages>>,
    deleted: bool,
}

pub struct HostedExchange {
    pub id: OwnerId,
    pub routing: ExchangeType,
    declaration: ExchangeDeclaration,
    vhost: Weak<Vhost>,
    state: Mutex<State>,
    /// Messages published to it, copies of those that reached queues, and duplicates dropped.
    pub published_in: AtomicU64,
    pub published_out: AtomicU64,
    pub duplicates: AtomicU64,
}

impl std::ops::Deref for HostedExchange {
    type Target = ExchangeDeclaration;

    fn deref(&self) -> &ExchangeDeclaration {
        &self.declaration
    }
}

impl HostedExchange {
    pub(super) fn new(
        vhost: &Vhost,
        id: OwnerId,
        routing: ExchangeType,
        declaration: ExchangeDeclaration,
        applied: Applied,
        settings: Arc<ExchangeSettings>,
    ) -> Arc<Self> {
        let state = State { applied, settings, held_messages: None, deleted: false }.into();
        let [published_in, published_out, duplicates] = Default::default();
        Arc::new(Self {
            id,
            routing,
            declaration,
            vhost: vhost.me.clone(),
            state,
            published_in,
            published_out,
            duplicates,
        })
    }

    pub fn applied(&self) -> Applied {
        self.state.lock().applied.clone()
    }

    pub(super) fn reconfigure(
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
    pub(super) fn recover(self: &Arc<Self>, registry: &Registry, inventory: &Inventory, keys: Option<dedup::Keys>) {
        let mut state = self.state.lock();
        let mut held_messages = HeldMessages::new(self.id, state.settings.clone(), Some(inventory));
        held_messages.keys = keys.unwrap_or(held_messages.keys);
        state.held_messages = Some(held_messages);
        registry.add_holding_exchange(self);
    }

    pub(super) fn has_held_messages(&self) -> bool {
        self.state.lock().held_messages.is_some()
    }

    /// See [`dedup::Keys::has_seen`].
    pub(super) fn has_seen(&self, key: &dedup::Key, rule: &dedup::Rule, now: Timestamp, coming: usize) -> bool {
        self.state
            .lock()
            .held_messages
            .as_ref()
            .is_some_and(|held_messages| held_messages.keys.has_seen(key, rule, now, coming))
    }

    /// See [`dedup::Keys::lasting`].
    pub(super) fn lasting_keys(&self, now: Timestamp) -> u64 {
        let state = self.state.lock();
        state
            .held_messages
            .as_ref()
            .zip(state.settings.dedup.as_ref())
            .map_or(0, |(held, rule)| held.keys.lasting(rule, now))
    }

    /// How many scheduled messages and how many half messages it holds.
    pub fn held_counts(&self) -> (u64, u64) {
        self.state.lock().held_messages.as_ref().map_or((0, 0), |held_messages| {
            (held_messages.scheduled.count() + held_messages.dated.count(), held_messages.half.count())
        })
    }

    /// Works on what the exchange holds, unless it has been deleted, and keeps its timer armed.
    pub(super) fn with_held<T>(
        self: &Arc<Self>,
        services: &Services,
        act: impl FnOnce(&mut HeldMessages) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let State { held_messages, settings, deleted: false, .. } = &mut *state else { return None };
        let held_messages = held_messages.get_or_insert_with(|| {
            if let Some(vhost) = self.vhost.upgrade() {
                vhost.registry.add_holding_exchange(self);
            }
            HeldMessages::new(self.id, settings.clone(), None)
        });
        let result = act(held_messages);
        for shelf in [&mut held_messages.scheduled, &mut held_messages.dated, &mut held_messages.half] {
            if shelf.has_damaged() {
                self.vhost
                    .upgrade()
                    .inspect(|vhost| vhost.report_shelf(ResourceKind::Exchange, &self.name, self.id, shelf));
            }
        }
        let due = held_messages.next_due(services.clock);
        services.timers.arm(&mut held_messages.armed, due, self);
        Some(result)
    }

    /// Frees a slice of the deduplication keys that no longer count.
    fn sweep_keys(self: &Arc<Self>, services: &Services) {
        self.with_held(services, |held_messages| {
            let mut journal = Ops::default();
            held_messages.keys.sweep(held_messages.settings.dedup.as_ref(), services.clock.now(), &mut journal);
            if !journal.is_empty() {
                services.store.record(&mut journal);
            }
        });
    }

    /// Does a slice of what is due. Until that has been done its timer stays armed for a time that has passed,
    /// so that nothing else arms it.
    fn release(self: &Arc<Self>, effort: Effort<'_>) {
        let Some(vhost) = self.vhost.upgrade() else { return };
        let services = &vhost.services;
        self.sweep_keys(services);
        let released = match self.held_counts() {
            (0, 0) => Ok(Release::Done),
            _ if services.store.is_congested() => Ok(Release::Busy),
            _ => vhost.check_back(self).and_then(|checked| match checked {
                Release::Done => vhost.release_scheduled(self, effort),
                other => Ok(other),
            }),
        };
        let now = services.clock.now();
        match released {
            Ok(Release::Done) => _ = self.with_held(services, |held| services.timers.disarm(&mut held.armed, &**self)),
            Ok(Release::Busy) => services.timers.schedule(now + PAUSE, self),
            Ok(Release::Costly) => services.background.schedule(Deadline::at(now), self),
            Err(error) => {
                tracing::error!(exchange = &*self.name, %error, "cannot read held messages");
                services.timers.schedule(now + UNREADABLE_PAUSE, self);
            }
        }
    }
}

impl Change<'_> {
    /// Drops whatever an exchange holds. The change must have the interception lock, so that none of that is being released.
    pub(super) fn destroy_exchange(&mut self, exchange: &HostedExchange) {
        let services = &self.vhost.services;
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
        self.release(Effort::Within(&Budget::new(budget::CHANGE)));
    }

    fn fire_in_background(self: Arc<Self>) {
        self.release(Effort::AtLeastOne);
    }
}
