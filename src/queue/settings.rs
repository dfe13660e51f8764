//! A queue's arguments and policy, turned once into the typed values that the engine works with.

use serde::{Deserialize, Serialize};

use super::arguments::{self, parse_age, parse_ladder};
use super::dead_letter::DeadLetterTarget;
use super::dedup;
use super::retry::{self, Backoff, RequeueCause};
use crate::message::{Message, Table, Value};
use crate::time::Millis;

const QUORUM_DELIVERY_LIMIT: u64 = 20;
/// A quorum queue has two priorities. Messages above this get the high one.
const QUORUM_NORMAL_PRIORITY: u8 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    #[default]
    Classic,
    Quorum,
    Stream,
}

impl QueueType {
    pub fn from_name(name: &str) -> Option<Self> {
        [Self::Classic, Self::Quorum, Self::Stream].into_iter().find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Quorum => "quorum",
            Self::Stream => "stream",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    #[default]
    DropHead,
    RejectPublish,
    RejectPublishDlx,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub kind: QueueType,
    /// For a stream, its maximum age.
    pub message_ttl: Option<Millis>,
    pub expires: Option<Millis>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter: Option<std::sync::Arc<DeadLetterTarget>>,
    /// 0 for no priorities. As in RabbitMQ, an argument of 0 gives two levels.
    pub max_priority: u8,
    pub lazy: bool,
    pub single_active: bool,
    pub consumer_timeout: Option<Millis>,
    /// How many returns a message is allowed.
    pub delivery_limit: Option<u64>,
    /// Redeliveries carry `x-delivery-count`.
    pub counts_deliveries: bool,
    pub retry: Option<Box<retry::RetryPolicy>>,
    pub dedup: Option<Box<dedup::Rule>>,
    /// With message groups, the header that names them; empty for the usual ones.
    pub groups: Option<Box<str>>,
}

/// The policy keys of RabbitMQ's deduplication plugin, which keep their `x-`.
pub const PLUGIN_KEYS: [&str; 4] = ["x-message-deduplication", "x-cache-size", "x-cache-ttl", "x-cache-persistence"];

/// The two places that a setting can come from. A policy's keys lack the `x-`, apart from [`PLUGIN_KEYS`].
#[derive(Clone, Copy)]
pub struct Sources<'a> {
    pub arguments: Table<'a>,
    pub policy: Table<'a>,
    /// The type of queue, which decides what applies; `None` for an exchange.
    pub kind: Option<QueueType>,
}

impl<'a> Sources<'a> {
    /// The usable values, the argument's first. Only the plugin's policy keys come before it, as they do in the plugin.
    fn values(self, name: &str) -> impl DoubleEndedIterator<Item = Value<'a>> {
        let applies = self.kind.is_none_or(|kind| arguments::applies(name, kind));
        // The plugin's switch is for queues. It must not make every exchange that the policy matches drop messages.
        let is_plugin_key = PLUGIN_KEYS.contains(&name) && (self.kind.is_some() || name != "x-message-deduplication");
        let by_plugin = self.policy.get(name).filter(|_| is_plugin_key);
        let values = [by_plugin, self.arguments.get(name), self.policy.get(name.trim_start_matches("x-"))];
        let values = values.into_iter().flatten();
        values.filter(move |value| applies && arguments::check_value(name, *value).is_ok())
    }

    /// An argument overrides a policy.
    pub fn value(self, name: &str) -> Option<Value<'a>> {
        self.values(name).next()
    }

    pub fn text(self, name: &str) -> Option<&'a str> {
        self.value(name)?.as_str()
    }

    pub fn flag(self, name: &str) -> bool {
        self.value(name).and_then(arguments::switch) == Some(true)
    }

    pub fn number(self, name: &str) -> Option<u64> {
        let value = self.value(name)?;
        value.as_integer().or_else(|| arguments::digits(value))?.try_into().ok()
    }

    pub fn span(self, name: &str) -> Option<Millis> {
        self.number(name).map(Millis::new)
    }

    /// The value that holds. Of two limits that is the stricter, and otherwise the argument.
    pub fn in_effect(self, name: &str) -> Option<Value<'a>> {
        match name {
            "x-message-ttl" | "x-expires" | "x-max-length" | "x-max-length-bytes" | "x-consumer-timeout"
            | "x-delivery-limit" => self.values(name).min_by_key(|value| arguments::as_limit(*value)),
            "x-max-age" => self.values(name).min_by_key(|age| age.as_str().and_then(parse_age)),
            // RabbitMQ lets a policy override this argument on quorum queues only.
            "x-overflow" if self.kind == Some(QueueType::Quorum) => self.values(name).next_back(),
            _ => self.value(name),
        }
    }

    fn limit(self, name: &str) -> Option<u64> {
        self.in_effect(name)?.as_integer()?.try_into().ok()
    }

    pub fn dedup_rule(self) -> dedup::Rule {
        let by = self.text("x-deduplicate-by");
        // RabbitMQ's plugin ignores these two on a queue, so there they count only beside an argument that it lacks.
        let bound = |name| self.number(name).filter(|_| self.kind.is_none() || by.is_some());
        dedup::Rule {
            by: by.unwrap_or("x-deduplication-header").into(),
            ttl: bound("x-cache-ttl").map(Millis::new),
            size: bound("x-cache-size"),
        }
    }

    fn retry_policy(self) -> Option<retry::RetryPolicy> {
        let ladder = self.value("x-retry-delays").and_then(parse_ladder);
        let only = match self.text("x-delayed-retry-type").or(ladder.as_ref().map(|_| "all"))? {
            "failed" => Some(RequeueCause::Failed),
            "returned" => Some(RequeueCause::Returned),
            "all" => None,
            _ => return None,
        };
        let linear = || {
            let step = self.span("x-delayed-retry-min")?;
            Some(Backoff::Linear { step, max: self.span("x-delayed-retry-max").unwrap_or(step) })
        };
        Some(retry::RetryPolicy { only, backoff: ladder.map(Backoff::Ladder).or_else(linear)? })
    }
}

impl Settings {
    /// `arguments` have been checked. Values of `policy` that do not suit the queue are ignored.
    pub fn new(kind: QueueType, arguments: Table<'_>, policy: Table<'_>) -> Self {
        let sources = Sources { arguments, policy, kind: Some(kind) };
        let is_quorum = kind == QueueType::Quorum;
        let overflow = match sources.in_effect("x-overflow").and_then(|value| value.as_str()) {
            Some("reject-publish") => Overflow::RejectPublish,
            Some("reject-publish-dlx") if !is_quorum => Overflow::RejectPublishDlx,
            _ => Overflow::DropHead,
        };
        let dead_letter = sources.text("x-dead-letter-exchange").map(|exchange| DeadLetterTarget {
            exchange: exchange.into(),
            routing_key: sources.value("x-dead-letter-routing-key").and_then(|key| key.as_text()).map(Box::from),
            at_least_once: overflow == Overflow::RejectPublish
                && sources.text("x-dead-letter-strategy") == Some("at-least-once"),
        });
        let max_age = sources.in_effect("x-max-age").and_then(|age| parse_age(age.as_str()?));
        let limit_is_given = sources
            .values("x-delivery-limit")
            .any(|limit| limit.as_integer().is_some() || limit == Value::text(arguments::UNLIMITED));
        let retry_names = ["x-delayed-retry-type", "x-delayed-retry-min", "x-delayed-retry-max", "x-retry-delays"];
        Self {
            kind,
            message_ttl: max_age.or(sources.limit("x-message-ttl").map(Millis::new)),
            expires: sources.limit("x-expires").map(Millis::new),
            max_length: sources.limit("x-max-length"),
            max_bytes: sources.limit("x-max-length-bytes"),
            overflow,
            dead_letter: dead_letter.map(Into::into),
            max_priority: Sources { policy: Table::default(), ..sources }
                .number("x-max-priority")
                .map_or(0, |max| max.max(1) as u8),
            lazy: sources.text("x-queue-mode") == Some("lazy"),
            single_active: arguments.get("x-single-active-consumer") == Some(Value::Bool(true)),
            consumer_timeout: sources.limit("x-consumer-timeout").map(Millis::new),
            delivery_limit: sources
                .limit("x-delivery-limit")
                .or((is_quorum && !limit_is_given).then_some(QUORUM_DELIVERY_LIMIT)),
            counts_deliveries: is_quorum
                || limit_is_given
                || retry_names.iter().any(|name| sources.value(name).is_some()),
            retry: sources.retry_policy().map(Box::new),
            dedup: sources.flag("x-message-deduplication").then(|| Box::new(sources.dedup_rule())),
            groups: sources.flag("x-message-groups").then(|| sources.text("x-group-header").unwrap_or("").into()),
        }
    }

    /// The priority of the lane that takes `message`.
    #[inline]
    pub(super) fn lane_of(&self, message: &Message) -> u8 {
        let priority = || message.properties().priority().unwrap_or(0);
        match self.kind {
            QueueType::Quorum => u8::from(priority() > QUORUM_NORMAL_PRIORITY),
            _ if self.max_priority == 0 => 0,
            _ => priority().min(self.max_priority),
        }
    }
}
