//! A shovel: a link that moves the messages of one queue or exchange to another.

mod definition;

use std::sync::Arc;

pub use definition::{Shovel, ShovelEnd};

use super::client::{AmqpClient, Inbound};
use super::end::{Connector, owner_of};
use super::error::Result;
use super::link::Link;
use super::pump::{LinkAckMode, Pump, SourceConsumer};
use crate::message::hops::with_hop;
use crate::message::{FieldTable, Properties, Property, Value};
use crate::time::WallTime;
use crate::vhost::{Binding, Endpoint, Parameter, QueueDeclaration, Vhost};
use definition::DeleteAfter;

pub(super) struct ShovelRun<'a> {
    pub connector: &'a Connector,
    pub link: &'a Link,
    pub vhost: &'a Arc<Vhost>,
    pub parameter: &'a Parameter,
    pub shovel: &'a Shovel,
}

impl<'a> ShovelRun<'a> {
    pub async fn run(&self) {
        self.link.keep_trying(self.shovel.reconnect_delay, || self.move_messages()).await;
    }

    async fn move_messages(&self) -> Result<()> {
        let Some(pump) = self.link.unless_stopped(self.connect()).await else { return Ok(()) };
        let mut pump = pump?;
        while pump.remaining > 0
            && let Some(outcome) = self.link.unless_stopped(pump.step()).await
        {
            outcome?;
            if self.shovel.delete_after != DeleteAfter::Never {
                self.link.update(|status| status.remaining = Some(pump.remaining));
            }
        }
        let is_done = pump.remaining == 0;
        let closed = pump.close().await;
        if is_done {
            tracing::info!(
                shovel = self.parameter.name,
                vhost = &*self.vhost.name,
                "a shovel is done, and deletes itself"
            );
            self.vhost.delete_unchanged_parameter(self.parameter);
            return Ok(());
        }
        closed
    }

    /// The destination is made ready first, so that no message is taken and given back while it is down.
    async fn connect(&self) -> Result<Pump<'a>> {
        let Shovel { source: from, destination: to, .. } = self.shovel;
        let owner = owner_of(self.parameter);
        let name = format!("Shovel {}", self.parameter.name);
        let mut destination = self.connector.open_any(&to.uris, &owner, &name).await?;
        if let Some(queue) = &to.queue {
            prepare_queue(&mut destination, to, queue).await?;
        } else if let Some(exchange) = to.exchange.as_deref().filter(|name| !name.is_empty()) {
            destination.require_exchange(exchange).await?;
        }
        let mut source = destination.serve_during(self.connector.open_any(&from.uris, &owner, &name)).await??;
        let (queue, length) = match &from.queue {
            Some(queue) => (queue.clone(), prepare_queue(&mut source, from, queue).await?),
            None => (bind_own_queue(&mut source, from).await?, 0),
        };
        let remaining = match self.shovel.delete_after {
            DeleteAfter::Never => u64::MAX,
            DeleteAfter::QueueLength => length,
            DeleteAfter::Count(count) => count.saturating_sub(self.link.forwarded()),
        };
        // Without acks, the messages past the count would be taken and never moved.
        let ack_mode = match self.shovel.ack_mode {
            LinkAckMode::NoAck if self.shovel.delete_after != DeleteAfter::Never => LinkAckMode::OnPublish,
            mode => mode,
        };
        let hop = self.shovel.adds_forward_headers.then(|| self.hop(source.uri(), destination.uri()));
        let shovel = self.shovel;
        let forward = move |delivery: &Inbound, destination: &mut AmqpClient| {
            forward(shovel, hop.as_ref(), delivery, destination);
            true
        };
        let prefetch = remaining.min(shovel.prefetch.into()) as u16;
        let consumer = SourceConsumer { tag: "shovel".into(), prefetch, arguments: shovel.consumer_arguments.clone() };
        let mut pump =
            Pump::new(self.link, (source, &queue, consumer), destination, ack_mode, Box::new(forward)).await?;
        pump.remaining = remaining;
        pump.set_consuming(remaining > 0);
        Ok(pump)
    }

    /// Its entry in the header `x-shovelled`.
    fn hop(&self, source_uri: &str, destination_uri: &str) -> FieldTable {
        let Shovel { source, destination, .. } = self.shovel;
        let cluster_name = self.connector.broker.cluster_name();
        let fields = [
            ("shovelled-by", Some(&*cluster_name)),
            ("shovel-type", Some("dynamic")),
            ("shovel-name", Some(&self.parameter.name)),
            ("shovel-vhost", Some(&self.vhost.name)),
            ("src-uri", Some(source_uri)),
            ("dest-uri", Some(destination_uri)),
            ("src-queue", source.queue.as_deref()),
            ("src-exchange", source.exchange.as_deref()),
            ("src-exchange-key", source.exchange.as_ref().map(|_| source.exchange_key.as_deref().unwrap_or_default())),
            ("dest-exchange", destination.exchange.as_deref()),
            ("dest-exchange-key", destination.exchange_key.as_deref()),
            ("dest-queue", destination.queue.as_deref()),
        ];
        fields.into_iter().filter_map(|(name, text)| Some((name, Value::text(text?)))).collect()
    }
}

/// Returns how many messages the queue has ready.
async fn prepare_queue(client: &mut AmqpClient, end: &ShovelEnd, name: &str) -> Result<u64> {
    let arguments = end.queue_arguments.clone();
    let declaration = QueueDeclaration { name: name.into(), durable: true, arguments, ..Default::default() };
    let queue =
        if end.is_predeclared { client.require_queue(name).await } else { client.ensure_queue(&declaration).await };
    Ok(queue?.messages)
}

/// Returns the name of a queue that gets what the source exchange routes to the shovel.
async fn bind_own_queue(client: &mut AmqpClient, end: &ShovelEnd) -> Result<String> {
    let queue = client.declare_exclusive_queue().await?.name;
    client.bind(&Binding {
        source: end.exchange.as_deref().unwrap_or_default().into(),
        destination: Endpoint::Queue(queue.as_str().into()),
        key: end.exchange_key.as_deref().unwrap_or_default().as_bytes().into(),
        arguments: FieldTable::new(),
    });
    client.replies().await.map(|()| queue)
}

fn forward(shovel: &Shovel, hop: Option<&FieldTable>, delivery: &Inbound, destination: &mut AmqpClient) {
    let mut parts = delivery.message.parts();
    let ShovelEnd { queue, exchange, exchange_key, .. } = &shovel.destination;
    if let Some(queue) = queue {
        parts.exchange = b"";
        parts.routing_key = queue.as_bytes();
    } else {
        parts.exchange = exchange.as_ref().map_or(parts.exchange, String::as_bytes);
        parts.routing_key = exchange_key.as_ref().map_or(parts.routing_key, String::as_bytes);
    }
    let mut headers = hop.map(|hop| with_hop(parts.properties.headers(), "x-shovelled", hop.view()));
    if shovel.adds_timestamp_header {
        let name = "x-shovelled-timestamp";
        let others = headers.as_ref().map_or(parts.properties.headers(), FieldTable::view).without(name);
        headers = Some(others.with(name, Value::I64(WallTime::now().as_secs() as i64)));
    }
    let replaced;
    if headers.is_some() || !shovel.properties.is_empty() {
        let mut changes: Vec<_> =
            shovel.properties.iter().map(|(property, value)| (*property, Some(&value[..]))).collect();
        changes.extend(headers.as_ref().map(|headers| (Property::Headers, Some(headers.view().as_bytes()))));
        replaced = parts.properties.with(&changes);
        parts.properties = Properties::trusted(&replaced);
    }
    // An exchange may drop a message by design. A queue that has been deleted must not.
    destination.publish(parts, queue.is_some());
}
