//! The firehose: while a virtual host is traced, every publish and delivery is copied to
//! `amq.rabbitmq.trace`, with headers that describe it.

use super::{Publication, Vhost};
use crate::codec::{FieldArray, FieldTable, Properties, Property, Value};
use crate::message::Message;

const EXCHANGE: &str = "amq.rabbitmq.trace";

fn array<'a>(items: impl Iterator<Item = &'a [u8]>) -> FieldArray {
    let mut array = FieldArray::default();
    items.for_each(|item| array.push(Value::Text(item)));
    array
}

fn describe(properties: Properties<'_>) -> FieldTable {
    let field = |(property, name): (Property, &'static str)| {
        let raw = properties.get(property)?;
        let value = match property {
            Property::Headers => Value::Table(properties.headers()),
            Property::DeliveryMode | Property::Priority => Value::I32((*raw.first()?).into()),
            Property::Timestamp => Value::I64(properties.timestamp()? as i64),
            _ => Value::Text(raw),
        };
        Some((name, value))
    };
    Property::ALL.into_iter().filter_map(field).collect()
}

impl Vhost {
    /// `origin` holds the headers that say who published it.
    pub fn trace_publish(&self, message: &Message, origin: FieldTable) {
        let Ok(queues) = self.foresee(message) else { return };
        let names = array(queues.iter().map(|queue| queue.name.as_bytes()));
        let key = [b"publish.", message.exchange()].concat();
        self.trace(&key, message, origin.with("routed_queues", Value::Array(names.view())));
    }

    pub fn trace_delivery(&self, message: &Message, queue: &str, redelivered: bool, origin: FieldTable) {
        let key = format!("deliver.{queue}");
        self.trace(key.as_bytes(), message, origin.with("redelivered", Value::I32(redelivered.into())));
    }

    fn trace(&self, key: &[u8], message: &Message, headers: FieldTable) {
        if message.exchange() == EXCHANGE.as_bytes() {
            return;
        }
        let keys = array([message.routing_key()].into_iter().chain(message.copy_keys()));
        let headers = headers
            .with("exchange_name", Value::Text(message.exchange()))
            .with("routing_keys", Value::Array(keys.view()))
            .with("properties", Value::Table(describe(message.outgoing().properties()).view()))
            .with("vhost", Value::text(&self.name));
        let properties = Properties::default().with(&[(Property::Headers, Some(headers.view().as_bytes()))]);
        // Headers that were nested to the limit are now nested past it.
        let Ok(properties) = Properties::parse(&properties) else { return };
        let copy = Message::new(EXCHANGE.as_bytes(), key, properties, message.body());
        self.change().publish_internally(EXCHANGE, &mut [Publication::new(copy, false)]);
    }
}
