//! The firehose: while a virtual host is traced, every publish and delivery is copied to
//! `amq.rabbitmq.trace`, with headers that describe it.

use std::collections::BTreeSet;

use super::plan::{Publication, PublishOptions};
use crate::budget::{self, Budget};
use crate::ids::OwnerId;
use crate::message::{FieldArray, FieldTable, Message, Properties, Property, Value};
use crate::queue::Lease;
use crate::services::Clock;
use crate::vhost::Vhost;
use crate::vhost::exchanges::{half, scheduled};
use crate::vhost::topology::ExchangeNode;
use crate::vhost::topology::walk::{RouteVisitor, WalkBuffers};

const EXCHANGE: &str = "amq.rabbitmq.trace";

fn text_array<'a>(items: impl Iterator<Item = &'a [u8]>) -> FieldArray {
    items.map(Value::Text).collect()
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

/// A walk that changes nothing, and finds the queues that a message reaches at once.
struct ReachedQueues<'a> {
    clock: &'a Clock,
    queues: BTreeSet<OwnerId>,
}

impl RouteVisitor for ReachedQueues<'_> {
    fn reach_queue(&mut self, queue: OwnerId) {
        self.queues.insert(queue);
    }

    fn pass_through(&mut self, node: &ExchangeNode, message: &Message) -> bool {
        let is_delayed =
            node.settings.delays && !matches!(scheduled::due(message, self.clock.now(), self.clock), Ok(None));
        let is_instruction = node.settings.check_back.is_some() && !matches!(half::instruction_of(message), Ok(None));
        !(is_delayed || is_instruction)
    }
}

impl Vhost {
    /// The names of the queues that `message` reaches at once, as far as a change's budget finds them.
    fn routed_queues(&self, message: &Message) -> FieldArray {
        let topology = self.topology();
        let mut run = ReachedQueues { clock: &self.services.clock, queues: BTreeSet::new() };
        if let Some(start) = topology.exchange(&String::from_utf8_lossy(message.exchange())) {
            topology.walk(start, message, &mut WalkBuffers::default(), &Budget::new(budget::CHANGE), &mut run);
        }
        text_array(run.queues.iter().filter_map(|id| Some(topology.queues.get(id)?.queue.name.as_bytes())))
    }

    /// `origin` holds the headers that say who published it.
    pub fn trace_publish(&self, message: &Message, origin: FieldTable) {
        let names = self.routed_queues(message);
        let key = [b"publish.", message.exchange()].concat();
        self.trace(
            &key,
            message,
            &message.outgoing_properties(),
            origin.with("routed_queues", Value::Array(names.view())),
        );
    }

    pub fn trace_delivery(&self, lease: &Lease, queue: &str, origin: FieldTable) {
        let key = format!("deliver.{queue}");
        let origin = origin.with("redelivered", Value::I32(lease.redelivered.into()));
        self.trace(key.as_bytes(), &lease.message, &lease.outgoing_properties(), origin);
    }

    fn trace(&self, key: &[u8], message: &Message, outgoing: &[u8], headers: FieldTable) {
        if message.exchange() == EXCHANGE.as_bytes() {
            return;
        }
        let keys = text_array([message.routing_key()].into_iter().chain(message.copy_keys()));
        let headers = headers
            .with("exchange_name", Value::Text(message.exchange()))
            .with("routing_keys", Value::Array(keys.view()))
            .with("properties", Value::Table(describe(Properties::trusted(outgoing)).view()))
            .with("vhost", Value::text(&self.name));
        let properties = Properties::default().with(&[(Property::Headers, Some(headers.view().as_bytes()))]);
        // Headers that were nested to the limit are now nested past it.
        let Ok(properties) = Properties::parse(&properties) else { return };
        let copy = Message::new(EXCHANGE.as_bytes(), key, properties, message.body());
        let options = PublishOptions {
            exchange: Some(EXCHANGE),
            any_exchange: true,
            internal: true,
            ..PublishOptions::default()
        };
        self.send_one(&mut Publication::new(copy, false), options).ok();
    }
}
