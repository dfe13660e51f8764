//! What waits to be published to `amq.rabbitmq.event` and `amq.rabbitmq.log`.
//!
//! Reporting an event costs one load while nothing is bound. Otherwise the event joins a bounded list, which the
//! background thread publishes, so it can be reported under any lock.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use serde_json::Value as Json;

use super::{Services, Timed, TimerKey};
use crate::config::Config;
use crate::log;
use crate::message::{FieldTable, Message, Properties, Property, Value, json};
use crate::sys::sync::Mutex;
use crate::time::WallTime;

const MAX_WAITING_BYTES: usize = 16 << 20;
/// An event with larger headers loses its tables, so that it fits the smallest frame that a consumer may ask for.
const MAX_HEADER_BYTES: usize = 4000;
/// RabbitMQ's name for whoever does what no user has asked for.
const BROKER_ITSELF: &str = "rmq-internal";

tokio::task_local! {
    static ACTING_USER: Arc<str>;
}

/// Has the events that `work` reports name `user` as their cause.
pub fn acting_as<T>(user: &Arc<str>, work: impl FnOnce() -> T) -> T {
    ACTING_USER.sync_scope(user.clone(), work)
}

/// As [`acting_as`], for a future.
pub fn acting_as_in<F: Future>(user: Arc<str>, work: F) -> impl Future<Output = F::Output> {
    ACTING_USER.scope(user, work)
}

/// For what follows from a request, and was not asked for.
pub fn acting_as_broker<T>(work: impl FnOnce() -> T) -> T {
    acting_as(&BROKER_ITSELF.into(), work)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SystemExchange {
    Event,
    Log,
}

impl SystemExchange {
    pub const ALL: [Self; 2] = [Self::Event, Self::Log];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|exchange| exchange.name() == name)
    }

    pub const fn name(self) -> &'static str {
        match self {
            Self::Event => "amq.rabbitmq.event",
            Self::Log => "amq.rabbitmq.log",
        }
    }
}

#[derive(Default)]
struct Waiting {
    messages: Vec<Message>,
    bytes: usize,
    publisher: Option<Weak<dyn Timed>>,
}

pub struct Events {
    /// The virtual host that has the two exchanges.
    pub vhost: Arc<str>,
    pub node_name: String,
    takes_log: bool,
    /// The log has the audit records, so the permission to read every exchange does not suffice for it.
    pub log_needs_administrator: bool,
    is_bound: [AtomicBool; 2],
    waiting: Mutex<Waiting>,
    /// Events and lines that found the list full, or the disk.
    pub dropped: AtomicU64,
}

impl Events {
    pub fn new(config: &Config) -> Self {
        Self {
            vhost: config.event_vhost().into(),
            node_name: config.node_name(),
            takes_log: config.log_exchange != Some(false),
            log_needs_administrator: config.log_exchange.is_none(),
            is_bound: Default::default(),
            waiting: Mutex::default(),
            dropped: 0.into(),
        }
    }

    #[inline]
    pub fn is_bound(&self, exchange: SystemExchange) -> bool {
        self.is_bound[exchange as usize].load(SeqCst)
    }

    pub fn note_unbound(&self, exchange: SystemExchange) {
        if self.is_bound[exchange as usize].swap(false, SeqCst) && exchange == SystemExchange::Log {
            log::LISTENER.store(None);
        }
    }

    pub fn take_waiting(&self) -> Vec<Message> {
        let mut waiting = self.waiting.lock();
        waiting.bytes = 0;
        std::mem::take(&mut waiting.messages)
    }
}

impl Services {
    /// From now on, `publisher` is fired in the background whenever something waits.
    pub fn note_bound(self: &Arc<Self>, exchange: SystemExchange, publisher: Weak<dyn Timed>) {
        if exchange == SystemExchange::Log {
            if !self.events.takes_log {
                return;
            }
            let services = Arc::downgrade(self);
            log::LISTENER.store(Some(Arc::new(Box::new(move |level, line| {
                services.upgrade().inspect(|services| services.report_log_line(level, line));
            }))));
        }
        let mut waiting = self.events.waiting.lock();
        // What waits was left for an earlier virtual host of this name.
        if !waiting.messages.is_empty() {
            self.background.schedule_now(TimerKey::Events, publisher.clone());
        }
        waiting.publisher = Some(publisher);
        self.events.is_bound[exchange as usize].store(true, SeqCst);
    }

    /// Reports an event by its routing key. `headers` gives a JSON object, and must put no secret in it.
    #[inline]
    pub fn report(&self, key: &str, headers: impl FnOnce() -> Json) {
        if self.events.is_bound(SystemExchange::Event) {
            self.add_event(key, headers());
        }
    }

    #[cold]
    fn add_event(&self, key: &str, headers: Json) {
        let Json::Object(mut headers) = headers else { return };
        let now = WallTime::now();
        let user = ACTING_USER.try_with(Arc::clone).unwrap_or_else(|_| BROKER_ITSELF.into());
        headers.entry("user_who_performed_action").or_insert_with(|| (*user).into());
        headers.insert("timestamp_in_ms".into(), now.get().into());
        let fits = |table: &FieldTable| table.view().as_bytes().len() <= MAX_HEADER_BYTES;
        let is_whole =
            |table: &FieldTable| fits(table) && crate::message::Table::parse(table.view().as_bytes()).is_ok();
        let table = json::to_table(&headers).ok().filter(is_whole).unwrap_or_else(|| {
            headers.retain(|_, value| !value.is_object() && !value.is_array());
            for value in headers.values_mut() {
                if let Json::String(text) = value {
                    *text = log::clip(text).into();
                }
            }
            json::to_table(&headers).unwrap_or_default()
        });
        self.add_message(SystemExchange::Event, key, &table, (Property::DeliveryMode, &[2]), &[]);
    }

    fn report_log_line(&self, level: &str, line: &[u8]) {
        let headers = FieldTable::new().with("node", Value::text(&self.events.node_name));
        self.add_message(SystemExchange::Log, level, &headers, (Property::ContentType, b"text/plain"), line);
    }

    fn add_message(&self, to: SystemExchange, key: &str, headers: &FieldTable, other: (Property, &[u8]), body: &[u8]) {
        let properties = Properties::default().with(&[
            (other.0, Some(other.1)),
            (Property::Headers, Some(headers.view().as_bytes())),
            (Property::Timestamp, Some(&WallTime::now().as_secs().to_be_bytes())),
        ]);
        let message = Message::new(to.name().as_bytes(), key.as_bytes(), Properties::trusted(&properties), body);
        let mut waiting = self.events.waiting.lock();
        if waiting.bytes >= MAX_WAITING_BYTES {
            self.events.dropped.fetch_add(1, Relaxed);
            return;
        }
        waiting.bytes += message.bytes().len();
        waiting.messages.push(message);
        if let Some(publisher) = waiting.publisher.as_ref().filter(|_| waiting.messages.len() == 1) {
            self.background.schedule_now(TimerKey::Events, publisher.clone());
        }
    }
}
