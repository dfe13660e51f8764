//! The definition of a shovel, with RabbitMQ's keys.

use std::time::Duration;

use serde_json::Value as Json;

use crate::arguments::MAX_TIME;
use crate::bridge::AmqpUri;
use crate::bridge::keys::{DefinitionKeys, Result};
use crate::bridge::pump::LinkAckMode;
use crate::message::json::as_object;
use crate::message::{FieldTable, Property};

#[derive(Clone, PartialEq)]
pub struct Shovel {
    pub source: ShovelEnd,
    pub destination: ShovelEnd,
    pub ack_mode: LinkAckMode,
    pub prefetch: u16,
    pub consumer_arguments: FieldTable,
    pub delete_after: DeleteAfter,
    pub reconnect_delay: Duration,
    /// The properties to replace, with their raw values.
    pub properties: Vec<(Property, Vec<u8>)>,
    pub adds_forward_headers: bool,
    pub adds_timestamp_header: bool,
}

/// It has a queue or an exchange, never both. A destination may have neither.
#[derive(Clone, PartialEq)]
pub struct ShovelEnd {
    pub uris: Vec<AmqpUri>,
    pub queue: Option<String>,
    pub queue_arguments: FieldTable,
    /// A missing queue is waited for, not declared.
    pub is_predeclared: bool,
    pub exchange: Option<String>,
    pub exchange_key: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum DeleteAfter {
    Never,
    /// As many messages as the source queue has when the shovel connects.
    QueueLength,
    Count(u64),
}

impl Shovel {
    pub fn parse(json: &str) -> Result<Self> {
        let mut keys = DefinitionKeys::parse(json)?;
        let read_delete_after = |value: Json| match value.as_str() {
            Some("never") => Some(DeleteAfter::Never),
            Some("queue-length") => Some(DeleteAfter::QueueLength),
            _ => value.as_u64().map(DeleteAfter::Count),
        };
        let delete_after = ["src-delete-after", "delete-after"];
        let delete_after = keys.take(&delete_after, "a number, \"never\" or \"queue-length\"", read_delete_after)?;
        let properties = keys.take(&["dest-publish-properties", "publish-properties"], "an object", as_object)?;
        let shovel = Self {
            source: ShovelEnd::read(&mut keys, "src")?,
            destination: ShovelEnd::read(&mut keys, "dest")?,
            ack_mode: keys.ack_mode()?,
            prefetch: keys.prefetch(&["src-prefetch-count", "prefetch-count"])?,
            consumer_arguments: keys.table("src-consumer-args")?,
            delete_after: delete_after.unwrap_or(DeleteAfter::Never),
            reconnect_delay: keys.reconnect_delay()?,
            properties: read_properties(DefinitionKeys(properties.unwrap_or_default()))?,
            adds_forward_headers: keys.flag(&["dest-add-forward-headers", "add-forward-headers"])?,
            adds_timestamp_header: keys.flag(&["dest-add-timestamp-header", "add-timestamp-header"])?,
        };
        // RabbitMQ keeps such shovels from being deleted. They are ordinary ones here.
        keys.flag(&["internal"])?;
        keys.table("internal_owner")?;
        keys.finish()?;
        if shovel.source.queue.is_none() && shovel.source.exchange.is_none() {
            return Err("Must specify 'src-exchange' or 'src-queue'".into());
        } else if shovel.ack_mode == LinkAckMode::NoAck && matches!(shovel.delete_after, DeleteAfter::Count(_)) {
            return Err("Cannot specify 'no-ack' and numerical 'delete-after'".into());
        }
        Ok(shovel)
    }
}

impl ShovelEnd {
    fn read(keys: &mut DefinitionKeys, side: &str) -> Result<Self> {
        let key = |name: &str| format!("{side}-{name}");
        if keys.0.get(&key("protocol")).is_some_and(|protocol| protocol == "amqp10") {
            return Err(format!("{side}-protocol is amqp10, but Leveret's shovels speak only AMQP 0-9-1"));
        }
        let is_local = keys.word(&key("protocol"), &[("amqp091", false), ("local", true)])? == Some(true);
        let uris = keys.uris(&key("uri"), "/")?.into_iter();
        let end = Self {
            uris: uris.map(|uri| if is_local { uri.made_local() } else { uri }).collect(),
            queue: keys.name(&key("queue"))?,
            queue_arguments: keys.table(&key("queue-args"))?,
            is_predeclared: keys.flag(&[&key("predeclared")])?,
            exchange: keys.name(&key("exchange"))?,
            exchange_key: keys.name(&key("exchange-key"))?,
        };
        match (&end.queue, &end.exchange) {
            (Some(_), Some(_)) => Err(format!("Cannot specify '{side}-exchange' and '{side}-queue'")),
            (Some(queue), None) if queue.is_empty() => Err(format!("{side}-queue is empty")),
            _ => Ok(end),
        }
    }
}

fn read_properties(mut keys: DefinitionKeys) -> Result<Vec<(Property, Vec<u8>)>> {
    let mut properties = Vec::new();
    for (property, name) in Property::ALL {
        let value = match property {
            Property::Headers => None,
            Property::DeliveryMode | Property::Priority => {
                keys.take(&[name], "a number from 0 to 255", |value| Some(vec![value.as_u64()?.try_into().ok()?]))?
            }
            Property::Timestamp => keys.count(&[name])?.map(|seconds| seconds.to_be_bytes().into()),
            Property::Expiration => keys.take(&[name], "a string with a number of milliseconds", |value| {
                let millis = value.as_str()?.parse::<u64>().ok().filter(|millis| *millis <= MAX_TIME.get())?;
                Some(millis.to_string().into())
            })?,
            _ => keys.name(name)?.map(Vec::from),
        };
        properties.extend(value.map(|value| (property, value)));
    }
    keys.finish().map(|()| properties)
}
