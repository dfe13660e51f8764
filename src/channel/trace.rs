//! What a channel tells the firehose. Call these with no change of the virtual host open.

use super::Link;
use crate::codec::{FieldTable, Value};
use crate::message::Message;
use crate::vhost::Publication;

impl Link {
    #[cold]
    fn origin(&self, channel: u16) -> FieldTable {
        FieldTable::new()
            .with("node", Value::text(&self.broker.config.node_name()))
            .with("connection", Value::text(&self.client.peer.to_string()))
            .with("channel", Value::I32(channel.into()))
            .with("user", Value::text(&self.client.greeting.user))
    }

    #[inline]
    pub(super) fn trace_publishes(&self, channel: u16, batch: &[Publication]) {
        if self.vhost.is_tracing() {
            batch.iter().for_each(|each| self.vhost.trace_publish(&each.message, self.origin(channel)));
        }
    }

    #[cold]
    pub(super) fn trace_delivery(&self, channel: u16, message: &Message, queue: &str, redelivered: bool) {
        self.vhost.trace_delivery(message, queue, redelivered, self.origin(channel));
    }
}
