//! A recorded publish, as a Rust test sees it.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use serde_json::{Map, Value};

use super::PublishOutcome;
use crate::manage::admin::test_controls::PublishView;
use crate::services::testing::PublishRecord;

/// A message that a client has published, and where it went.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PublishedMessage {
    /// The virtual host.
    pub vhost: String,
    /// It is empty for the default exchange.
    pub exchange: String,
    /// The routing key.
    pub routing_key: String,
    /// As the HTTP API shows them, so that `properties["message_id"] == "17"` and `properties["headers"]["tenant"]` work.
    pub properties: Map<String, Value>,
    /// At most the first MiB of the body.
    pub body: Vec<u8>,
    /// The size of the whole body.
    pub body_size: usize,
    /// The queues that it was routed to, in order of name.
    pub queues: Vec<String>,
    /// Whether those took it.
    pub outcome: PublishOutcome,
    /// When it was published, by the broker's clock.
    pub time: SystemTime,
}

impl PublishedMessage {
    pub(super) fn new(record: PublishRecord) -> Self {
        let body = record.message.body().to_vec();
        let view = PublishView::from(record);
        Self {
            vhost: view.vhost.to_string(),
            exchange: view.exchange,
            routing_key: view.routing_key,
            properties: view.properties,
            body,
            body_size: view.payload_bytes as usize,
            queues: view.queues.iter().map(ToString::to_string).collect(),
            outcome: view.outcome,
            time: UNIX_EPOCH + Duration::from_millis(view.time_ms),
        }
    }
}
