//! Federation: links that bring an upstream's messages to an exchange or a queue here, as a policy says.

mod exchange;
mod queue;
mod upstream;
mod upstream_queue;

pub use exchange::ExchangeLink;
pub use queue::QueueLink;
pub use upstream::{Upstream, Upstreams, parse_set};

use super::AmqpUri;
use super::client::AmqpClient;
use super::end::Connector;
use super::error::Result;
use super::link::Link;
use super::pump::SourceConsumer;
use crate::message::hops::FederationSite;
use crate::message::{FieldTable, Message, Parts, Properties, Property, Table, Value};

/// What the links of exchanges and of queues share.
#[derive(Clone, Copy)]
pub struct FederationRun<'a> {
    pub connector: &'a Connector,
    pub link: &'a Link,
    pub upstream: &'a Upstream,
}

impl FederationRun<'_> {
    /// The name of the exchange or the queue there.
    fn remote_name(&self) -> &str {
        self.link.name.upstream.as_ref().map_or("", |(_, name)| name)
    }

    fn connection_name(&self) -> String {
        format!("Federation link (upstream: {})", self.upstream.name)
    }

    async fn open_upstream(&self) -> Result<AmqpClient> {
        self.connector.open_any(&self.upstream.uris, &self.upstream.owner, &self.connection_name()).await
    }

    async fn open_downstream(&self) -> Result<AmqpClient> {
        let here = AmqpUri::local(&self.link.name.vhost);
        self.connector.open(&here, &self.upstream.owner, &self.connection_name()).await
    }

    fn consumer(&self, arguments: FieldTable) -> SourceConsumer {
        SourceConsumer { tag: self.upstream.consumer_tag.clone(), prefetch: self.upstream.prefetch, arguments }
    }

    /// The fields of a message's hop that are the same for all. `kind` is `exchange` or `queue`.
    fn hop(&self, uri: &str, kind: &str, site: &FederationSite) -> FieldTable {
        let mut hop = FieldTable::new().with("uri", Value::text(uri)).with(kind, Value::text(self.remote_name()));
        site.describe(&mut hop);
        hop
    }

    /// Publishes `message` here, with other headers and to `address`: an exchange and a routing key.
    fn publish(&self, message: &Message, address: (&[u8], &[u8]), headers: Table<'_>, downstream: &mut AmqpClient) {
        let user_id = message.properties().get(Property::UserId).filter(|_| self.upstream.trusts_user_id);
        let changes = [(Property::Headers, Some(headers.as_bytes())), (Property::UserId, user_id)];
        let properties = message.properties().with(&changes);
        let (exchange, routing_key) = address;
        let parts = Parts { exchange, routing_key, properties: Properties::trusted(&properties), body: message.body() };
        downstream.publish(parts, exchange.is_empty());
    }
}
