//! A dead letter's history, in the headers that RabbitMQ writes.

use crate::codec::{FieldArray, FieldTable, Properties, Property, Table, Value};
use crate::message::{Mark, Message, Millis};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
}

impl Reason {
    fn name(self) -> &'static str {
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
pub struct Target {
    pub exchange: Box<str>,
    pub routing_key: Option<Box<[u8]>>,
    /// Keep a dead letter that no queue takes, and try again.
    pub at_least_once: bool,
}

/// The deaths that this broker recorded, newest first. A publisher's own `x-death` is not believed.
fn deaths(message: &Message) -> impl Iterator<Item = Table<'_>> {
    let deaths = match message.properties().header("x-death") {
        Some(Value::Array(deaths)) if message.has(Mark::Died) => deaths,
        _ => Default::default(),
    };
    deaths.iter().filter_map(|death| if let Value::Table(death) = death { Some(death) } else { None })
}

fn says(death: Table<'_>, field: &str, text: &str) -> bool {
    death.get(field) == Some(Value::text(text))
}

fn last_death(message: &Message) -> Option<Table<'_>> {
    let Value::Array(deaths) = message.properties().header("x-death")? else { return None };
    if let Value::Table(latest) = deaths.iter().next()? { Some(latest) } else { None }
}

/// The queue that a message last died in.
pub fn last_queue(message: &Message) -> Option<&str> {
    last_death(message)?.get("queue")?.as_str()
}

/// A dead letter with the exchange and the routing key that it had before its last death, and no delivery count.
pub fn revive(message: &Message) -> Message {
    let readdressed = last_death(message).and_then(|death| {
        let Value::Array(keys) = death.get("routing-keys")? else { return None };
        Some(message.with_address(death.get("exchange")?.as_text()?, keys.iter().next()?.as_text()?))
    });
    readdressed.as_ref().unwrap_or(message).without_header("x-delivery-count")
}

/// A message that an operator moves to `queue`. Unless it last died there, its history starts over at its
/// next death: going the same way again is no cycle.
pub fn transfer(message: &Message, queue: &str) -> Message {
    let starts_over = message.has(Mark::Died) && last_queue(message) != Some(queue);
    if starts_over { message.clone().unmarked(Mark::Died) } else { message.clone() }
}

/// Whether a dead letter would return to `queue` with no rejection on the way, and so go round for ever.
pub fn would_cycle(message: &Message, queue: &str) -> bool {
    deaths(message).take_while(|death| !says(*death, "reason", "rejected")).any(|death| says(death, "queue", queue))
}

/// The message that goes to `target` when `message` dies in `queue`.
pub fn record_death(message: &Message, queue: &str, reason: Reason, target: &Target, now: Millis) -> Message {
    let (properties, reason) = (message.properties(), reason.name());
    let is_same = |death: &Table<'_>| says(*death, "queue", queue) && says(*death, "reason", reason);
    let latest = match deaths(message).find(is_same) {
        Some(earlier) => {
            let count = Value::I64(earlier.get("count").and_then(|count| count.as_integer()).unwrap_or(0) + 1);
            earlier.iter().map(|(name, value)| (name, if name == b"count" { count } else { value })).collect()
        }
        None => first_death(message, queue, reason, now),
    };
    let history: FieldArray =
        [latest.view()].into_iter().chain(deaths(message).filter(|death| !is_same(death))).map(Value::Table).collect();

    let first = !message.has(Mark::Died);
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
    let key = target.routing_key.as_deref().unwrap_or(message.routing_key());
    let dead = Message::new(target.exchange.as_bytes(), key, Properties::trusted(&properties), message.body());
    let copies =
        [Mark::Copied, Mark::BlindCopied].into_iter().filter(|&mark| target.routing_key.is_none() && message.has(mark));
    copies.fold(dead.marked(Mark::Died), Message::marked)
}

fn first_death(message: &Message, queue: &str, reason: &str, now: Millis) -> FieldTable {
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
        ("time", Value::Timestamp(now / 1000)),
        ("exchange", Value::Text(message.exchange())),
        ("routing-keys", Value::Array(keys.view())),
    ];
    expiration.into_iter().chain(fields).collect()
}
