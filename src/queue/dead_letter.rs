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

/// The deaths that stay in the history at the message's next death. After an operator's move there are none.
fn deaths(message: &Message) -> impl Iterator<Item = Table<'_>> {
    recorded_deaths(message).filter(|_| has_history(message))
}

fn has_text(death: Table<'_>, field: &str, text: &str) -> bool {
    death.get(field) == Some(Value::text(text))
}

/// The queue that a message last died in.
pub fn last_queue(message: &Message) -> Option<&str> {
    recorded_deaths(message).next()?.get("queue")?.as_str()
}

/// The queue and the reason of a message's last death.
pub fn last_death(message: &Message) -> Option<(&str, &str)> {
    let death = recorded_deaths(message).next()?;
    Some((death.get("queue")?.as_str()?, death.get("reason")?.as_str()?))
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

/// The message that `queue` gets when an operator moves `message` there. Unless it last died in that queue, its history
/// starts over at its next death, so that taking the same way again does not count as a cycle.
pub fn transfer(message: &Message, queue: &str) -> Message {
    if !message.has(Mark::Died) {
        return message.clone();
    }
    let moved = message.derive(message.parts(), &[], Lineage::new());
    if last_queue(message) == Some(queue) { moved } else { moved.marked(Mark::Moved) }
}

/// Whether a dead letter would return to `queue` with no rejection on the way, and so go round for ever.
pub fn would_cycle(message: &Message, queue: &str) -> bool {
    deaths(message)
        .take_while(|death| !has_text(*death, "reason", "rejected"))
        .any(|death| has_text(death, "queue", queue))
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
    let reason = reason.name();
    let is_first = !has_history(message);
    // A routing key of the target's own replaces the keys in `CC` and `BCC` too.
    let keeps_copies = target.routing_key.is_none();

    let mut headers = message.properties().headers().retaining(|name| match name {
        b"x-death" => false,
        b"BCC" => keeps_copies,
        _ if name.starts_with(b"x-first-death-") => !is_first,
        _ => !name.starts_with(b"x-last-death-"),
    });
    headers.push("x-death", Value::Array(updated_history(message, queue, reason, now).view()));
    let summary = [("exchange", message.exchange()), ("queue", queue.as_bytes()), ("reason", reason.as_bytes())];
    for end in if is_first { &["first", "last"][..] } else { &["last"] } {
        for (field, text) in summary {
            headers.push(format!("x-{end}-death-{field}"), Value::Text(text));
        }
    }

    let changes = [(Property::Headers, Some(headers.view().as_bytes())), (Property::Expiration, None)];
    let properties = message.properties().with(&changes);
    let parts = Parts {
        exchange: target.exchange.as_bytes(),
        routing_key: target.routing_key.as_deref().unwrap_or(message.routing_key()),
        properties: Properties::trusted(&properties),
        body: message.body(),
    };
    let without: &[Mark] = if keeps_copies { &[Mark::Moved] } else { &[Mark::Moved, Mark::Copied, Mark::BlindCopied] };
    message.derive(parts, without, lineage).marked(Mark::Died)
}

/// The value of `x-death` after one more death. Deaths in the same queue for the same reason share one entry.
fn updated_history(message: &Message, queue: &str, reason: &str, now: WallTime) -> FieldArray {
    let is_same = |death: &Table<'_>| has_text(*death, "queue", queue) && has_text(*death, "reason", reason);
    let latest = match deaths(message).find(is_same) {
        Some(earlier) => {
            let count = Value::I64(earlier.get("count").and_then(|count| count.as_integer()).unwrap_or(0) + 1);
            earlier.iter().map(|(name, value)| (name, if name == b"count" { count } else { value })).collect()
        }
        None => first_death(message, queue, reason, now),
    };
    let mut history = FieldArray::default();
    history.push(Value::Table(latest.view()));
    let mut size = latest.view().as_bytes().len();
    for death in deaths(message).filter(|death| !is_same(death)) {
        size += death.as_bytes().len();
        if size > MAX_HISTORY {
            break;
        }
        history.push(Value::Table(death));
    }
    history
}

fn first_death(message: &Message, queue: &str, reason: &str, now: WallTime) -> FieldTable {
    let mut keys = FieldArray::default();
    keys.push(Value::Text(message.routing_key()));
    if let Some(Value::Array(copies)) = message.properties().header("CC").filter(|_| message.has(Mark::Copied)) {
        for key in copies.iter().filter(|key| key.as_text().is_some()) {
            keys.push(key);
        }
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
