//! A dead letter's history, in the headers that RabbitMQ writes.

use serde::{Deserialize, Serialize};

use crate::message::{FieldArray, FieldTable, Lineage, Mark, Message, Parts, Properties, Property, Table, Value};
use crate::time::WallTime;

/// Past this many bytes, the oldest deaths are left out of a history.
const MAX_HISTORY: usize = 64 << 10;

/// The order of these is part of the data format.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    pub const ALL: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    /// Whether a consumer had the message, so that its death does not follow from the settings alone.
    pub fn is_by_consumer(self) -> bool {
        matches!(self, Self::Rejected | Self::DeliveryLimit)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
        }
    }
}

/// Where a queue's dead letters go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DeadLetterTarget {
    pub exchange: Box<str>,
    pub routing_key: Option<Box<[u8]>>,
    /// Keep a dead letter that no queue takes, and try again.
    pub at_least_once: bool,
}

/// The deaths that this broker recorded, newest first. A publisher's own `x-death` is not believed.
fn recorded_deaths(message: &Message) -> impl Iterator<Item = Table<'_>> {
    let deaths = match message.properties().header("x-death") {
        Some(Value::Array(deaths)) if message.has(Mark::Died) => deaths,
        _ => Default::default(),
    };
    deaths.iter().filter_map(|death| if let Value::Table(death) = death { Some(death) } else { None })
}

/// Whether the message has died since it was published or moved.
pub fn has_history(message: &Message) -> bool {
    message.has(Mark::Died) && !message.has(Mark::Moved)
}

/// The deaths that the next one adds to.
fn deaths(message: &Message) -> impl Iterator<Item = Table<'_>> {
    recorded_deaths(message).filter(|_| has_history(message))
}

fn says(death: Table<'_>, field: &str, text: &str) -> bool {
    death.get(field) == Some(Value::text(text))
}

/// The queue that a message last died in.
pub fn last_queue(message: &Message) -> Option<&str> {
    recorded_deaths(message).next()?.get("queue")?.as_str()
}

/// A dead letter with the exchange and the routing key that it had before its last death, and no delivery count.
pub fn revive(message: &Message) -> Message {
    let mut parts = message.parts();
    if let Some(death) = recorded_deaths(message).next()
        && let Some(Value::Text(exchange)) = death.get("exchange")
        && let Some(Value::Array(keys)) = death.get("routing-keys")
        && let Some(Value::Text(key)) = keys.iter().next()
    {
        parts.exchange = exchange;
        parts.routing_key = key;
    }
    let properties = parts.properties.with_headers(parts.properties.headers().without("x-delivery-count").view());
    message.derive(Parts { properties: Properties::trusted(&properties), ..parts }, &[Mark::Moved], Lineage::new())
}

/// A message that an operator moves to `queue`. Unless it last died there, its history starts over at its
/// next death: going the same way again is no cycle.
pub fn transfer(message: &Message, queue: &str) -> Message {
    if !message.has(Mark::Died) {
        return message.clone();
    }
    let moved = message.derive(message.parts(), &[], Lineage::new());
    if last_queue(message) == Some(queue) { moved } else { moved.marked(Mark::Moved) }
}

/// Whether a dead letter would return to `queue` with no rejection on the way, and so go round for ever.
pub fn would_cycle(message: &Message, queue: &str) -> bool {
    deaths(message).take_while(|death| !says(*death, "reason", "rejected")).any(|death| says(death, "queue", queue))
}

/// The message that goes to `target` when `message` dies in `queue`.
pub fn record_death(
    message: &Message,
    queue: &str,
    reason: Reason,
    target: &DeadLetterTarget,
    now: WallTime,
    lineage: Lineage,
) -> Message {
    let (properties, reason) = (message.properties(), reason.name());
    let is_same = |death: &Table<'_>| says(*death, "queue", queue) && says(*death, "reason", reason);
    let latest = match deaths(message).find(is_same) {
        Some(earlier) => {
            let count = Value::I64(earlier.get("count").and_then(|count| count.as_integer()).unwrap_or(0) + 1);
            earlier.iter().map(|(name, value)| (name, if name == b"count" { count } else { value })).collect()
        }
        None => first_death(message, queue, reason, now),
    };
    let mut size = latest.view().as_bytes().len();
    let older = deaths(message).filter(|death| !is_same(death)).take_while(|death| {
        size += death.as_bytes().len();
        size <= MAX_HISTORY
    });
    let history: FieldArray = [latest.view()].into_iter().chain(older).map(Value::Table).collect();
    let first = !has_history(message);
    let mut headers = properties.headers().retaining(|name| {
        let replaced =
            name == b"x-death" || name.starts_with(b"x-last-death-") || first && name.starts_with(b"x-first-death-");
        !(replaced || name == b"BCC" && target.routing_key.is_some())
    });
    headers.push("x-death", Value::Array(history.view()));
    for end in if first { &["first", "last"][..] } else { &["last"] } {
        for (field, text) in
            [("exchange", message.exchange()), ("queue", queue.as_bytes()), ("reason", reason.as_bytes())]
        {
            headers.push(format!("x-{end}-death-{field}"), Value::Text(text));
        }
    }

    let properties =
        properties.with(&[(Property::Headers, Some(headers.view().as_bytes())), (Property::Expiration, None)]);
    let parts = Parts {
        exchange: target.exchange.as_bytes(),
        routing_key: target.routing_key.as_deref().unwrap_or(message.routing_key()),
        properties: Properties::trusted(&properties),
        body: message.body(),
    };
    let keeps_copies = target.routing_key.is_none();
    let without: &[Mark] = if keeps_copies { &[Mark::Moved] } else { &[Mark::Moved, Mark::Copied, Mark::BlindCopied] };
    message.derive(parts, without, lineage).marked(Mark::Died)
}

fn first_death(message: &Message, queue: &str, reason: &str, now: WallTime) -> FieldTable {
    let mut keys = FieldArray::default();
    keys.push(Value::Text(message.routing_key()));
    if let Some(Value::Array(copies)) = message.properties().header("CC").filter(|_| message.has(Mark::Copied)) {
        copies.iter().filter(|key| key.as_text().is_some()).for_each(|key| keys.push(key));
    }
    let expiration =
        message.properties().get(Property::Expiration).map(|text| ("original-expiration", Value::Text(text)));
    let fields = [
        ("count", Value::I64(1)),
        ("reason", Value::text(reason)),
        ("queue", Value::text(queue)),
        ("time", Value::Timestamp(now.as_secs())),
        ("exchange", Value::Text(message.exchange())),
        ("routing-keys", Value::Array(keys.view())),
    ];
    expiration.into_iter().chain(fields).collect()
}
