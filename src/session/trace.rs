//! What a session tells the firehose tracer. Call these with no change of the virtual host open.

use super::SessionContext;
use crate::message::{FieldTable, Value};
use crate::queue::Lease;
use crate::sys::blocking::in_place_if;
use crate::vhost::Publication;

/// Tracing a larger batch is done off the threads that serve connections.
const LONG_BATCH: usize = 16;

impl SessionContext {
    /// The headers that say where a traced message came from, or went.
    #[cold]
    fn trace_headers(&self, channel: u16) -> FieldTable {
        let mut headers = FieldTable::new().with("node", Value::text(&self.broker.config.node_name()));
        if let Some(client) = &self.client {
            headers.push("connection", Value::text(&client.peer.to_string()));
            headers.push("channel", Value::I32(channel.into()));
        }
        headers.with("user", Value::text(self.authorizer.name()))
    }

    #[inline]
    pub(super) fn trace_publishes(&self, channel: u16, batch: &[Publication]) {
        if self.vhost.is_tracing() {
            in_place_if(batch.len() > LONG_BATCH, || {
                for publication in batch {
                    self.vhost.trace_publish(&publication.message, self.trace_headers(channel));
                }
            });
        }
    }

    #[cold]
    pub(super) fn trace_delivery(&self, channel: u16, lease: &Lease, queue: &str) {
        if self.client.is_some() {
            self.vhost.trace_delivery(lease, queue, self.trace_headers(channel));
        }
    }
}
