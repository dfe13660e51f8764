//! An exchange in its virtual host: its declaration, its settings, and the messages that it holds.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::half::CheckBack;
use super::hosted_queue::UNREADABLE_PAUSE;
use super::{Applied, Result, Section, Services, Timed, Vhost};
use crate::codec::{FieldTable, ProtocolError, Table, Value};
use crate::exchange::Kind;
use crate::message::Millis;
use crate::queue::{Sources, arguments, dedup};
use crate::store::{Inventory, OwnerId, Shelf};

const DELAYED_TYPE: &str = "x-delayed-message";
const DEDUPLICATING_TYPE: &str = "x-message-deduplication";

/// The arguments that are checked and compared, each with the queue argument whose rule it shares.
pub(super) const ARGUMENTS: &[(&str, &str)] = &[
    ("x-delayed-exchange", "x-message-deduplication"),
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
    pub fn routing(&self, what: &str) -> Result<Kind> {
        match &*self.type_name {
            DEDUPLICATING_TYPE => Ok(Kind::Fanout),
            DELAYED_TYPE => {
                let kind = self.arguments.get("x-delayed-type").and_then(|name| Kind::from_name(name.as_str()?));
                kind.ok_or_else(|| arguments::invalid("x-delayed-type", what, "it must be an existing exchange type"))
            }
            "" => Err(ProtocolError::precondition("invalid exchange type ''")),
            name => Kind::from_name(name)
                .ok_or_else(|| ProtocolError::precondition(format!("unknown exchange type '{name}'"))),
        }
    }

    /// Checks the value of one argument, or of the policy key that it is with `x-` before it. An error is the reason.
    pub fn check_value(name: &str, value: Value<'_>) -> Result<(), String> {
        ARGUMENTS
            .iter()
            .find(|(known, _)| *known == name)
            .map_or(Ok(()), |(_, rule)| arguments::check_value(rule, value))
    }

    pub(super) fn check_arguments(&self, what: &str) -> Result<()> {
        arguments::check_reference("alternate-exchange", self.arguments.view(), what)?;
        for (name, value) in ARGUMENTS.iter().filter_map(|(name, _)| Some((name, self.arguments.get(name)?))) {
            Self::check_value(name, value).map_err(|reason| arguments::invalid(name, what, &reason))?;
        }
        let sources = Sources { arguments: self.arguments.view(), policy: Table::default(), kind: None };
        if self.deduplicates(sources) && sources.dedup_rule().follows_message() {
            return Err(arguments::invalid("x-message-deduplication", what, "it needs x-cache-ttl or x-cache-size"));
        }
        Ok(())
    }

    fn deduplicates(&self, sources: Sources<'_>) -> bool {
        &*self.type_name == DEDUPLICATING_TYPE || sources.flag("x-message-deduplication")
    }
}

/// An exchange's arguments and policy, as typed values.
#[derive(Debug, Default)]
pub struct ExchangeSettings {
    pub alternate: Option<Box<str>>,
    pub delays: bool,
    pub dedup: Option<dedup::Rule>,
    pub check_back: Option<CheckBack>,
    /// Whether any of the three above is on, which takes its messages off the plain path.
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
            check_back,
            intercepts,
        })
    }
}

/// What an exchange keeps between messages.
pub(super) struct Holdings {
    pub scheduled: Shelf,
    pub half: Shelf,
    pub keys: dedup::Keys,
    pub armed: Option<Millis>,
}

impl Holdings {
    pub fn new(owner: OwnerId, recovered: Option<&Inventory>) -> Box<Self> {
        let shelf = |section: Section| Shelf::new(section.of(owner), recovered);
        Box::new(Self {
            scheduled: shelf(Section::Scheduled),
            half: shelf(Section::HalfMessages),
            keys: dedup::Keys::new(owner, 0),
            armed: None,
        })
    }
}

#[derive(Default)]
pub(super) struct State {
    pub applied: Applied,
    pub holdings: Option<Box<Holdings>>,
    deleted: bool,
}

pub struct HostedExchange {
    pub id: OwnerId,
    pub routing: Kind,
    declaration: ExchangeDeclaration,
    vhost: Weak<Vhost>,
    pub(super) state: Mutex<State>,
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
        routing: Kind,
        declaration: ExchangeDeclaration,
        applied: Applied,
    ) -> Arc<Self> {
        let state = State { applied, ..State::default() }.into();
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

    /// How many scheduled messages and how many half messages it holds.
    pub fn held_counts(&self) -> (u64, u64) {
        self.state
            .lock()
            .holdings
            .as_ref()
            .map_or((0, 0), |holdings| (holdings.scheduled.count(), holdings.half.count()))
    }

    /// Works on what the exchange holds, unless it has been deleted, and keeps its timer armed.
    pub(super) fn with_holdings<T>(
        self: &Arc<Self>,
        services: &Services,
        act: impl FnOnce(&mut Holdings) -> T,
    ) -> Option<T> {
        let mut state = self.state.lock();
        let State { holdings, deleted: false, .. } = &mut *state else { return None };
        let holdings = holdings.get_or_insert_with(|| Holdings::new(self.id, None));
        let result = act(holdings);
        for shelf in [&mut holdings.scheduled, &mut holdings.half] {
            if shelf.has_damaged() {
                self.vhost.upgrade().inspect(|vhost| vhost.report_shelf("exchange", &self.name, self.id, shelf));
            }
        }
        let due = holdings.scheduled.next_due().into_iter().chain(holdings.half.next_due()).min();
        services.timers.arm(&mut holdings.armed, due, self);
        Some(result)
    }

    /// Drops whatever it holds.
    pub(super) fn destroy(&self, services: &Services) {
        let mut state = self.state.lock();
        state.deleted = true;
        services.past_routed.fetch_add(self.published_out.load(Relaxed), Relaxed);
        if let Some(mut holdings) = state.holdings.take() {
            services.timers.disarm(&mut holdings.armed, self);
            services.store.drop_owner(self.id);
        }
    }
}

impl Timed for HostedExchange {
    fn fire(self: Arc<Self>) {
        /// How long releasing pauses while the store is behind.
        const CONGESTION_PAUSE: Millis = 2;

        let Some(vhost) = self.vhost.upgrade() else { return };
        let (mut change, services) = (vhost.change(), &vhost.services);
        change.enter();
        let pause = if services.store.is_congested() {
            CONGESTION_PAUSE
        } else if let Err(error) = change.release_scheduled(&self).and_then(|()| change.check_back(&self)) {
            tracing::error!(exchange = &*self.name, %error, "cannot read held messages");
            UNREADABLE_PAUSE
        } else {
            self.with_holdings(services, |holdings| services.timers.disarm(&mut holdings.armed, &*self));
            return;
        };
        services.timers.schedule(change.now + pause, &self);
    }
}
