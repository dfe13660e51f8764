//! What a channel tells the firehose. Call these with no change of the virtual host open.

use super::ConnectionContext;
use crate::message::{FieldTable, Value};
use crate::queue::Lease;
use crate::sys::blocking::in_place_if;
use crate::vhost::Publication;

impl ConnectionContext {
    #[cold]
    fn origin(&self, channel: u16) -> FieldTable {
        FieldTable::new()
            .with("node", Value::text(&self.broker.config.node_name()))
            .with("connection", Value::text(&self.client.peer.to_string()))
            .with("channel", Value::I32(channel.into()))
            .with("user", Value::text(&self.client.negotiated.user))
    }

    #[inline]
    pub(super) fn trace_publishes(&self, channel: u16, batch: &[Publication]) {
        if self.vhost.is_tracing() {
            let trace = |each: &Publication| self.vhost.trace_publish(&each.message, self.origin(channel));
            in_place_if(batch.len() > 16, || batch.iter().for_each(trace));
        }
    }

    #[cold]
    pub(super) fn trace_delivery(&self, channel: u16, lease: &Lease, queue: &str) {
        self.vhost.trace_delivery(lease, queue, self.origin(channel));
    }
}
