//! Asking what has been published, and where it went.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{TestControls, check_names};
use crate::manage::admin::input::Object;
use crate::manage::admin::{Encoding, MessageView, Result};
use crate::services::testing::{PublishOutcome, PublishRecord};

/// Which publishes to show. A field that is `None` accepts any.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct PublishFilter {
    pub vhost: Option<String>,
    pub exchange: Option<String>,
    pub routing_key: Option<String>,
    pub queue: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct PublishesView {
    pub publishes: Vec<PublishView>,
    /// How many older publishes, to any exchange, are no longer recorded.
    pub forgotten: u64,
}

#[derive(Debug, Serialize)]
pub struct PublishView {
    pub vhost: Arc<str>,
    pub exchange: String,
    pub routing_key: String,
    pub properties: Object,
    pub payload: String,
    pub payload_encoding: Encoding,
    /// The size of the whole body, of which `payload` may be only the start.
    pub payload_bytes: u32,
    pub queues: Vec<Arc<str>>,
    pub outcome: PublishOutcome,
    pub time_ms: u64,
}

impl From<PublishRecord> for PublishView {
    fn from(PublishRecord { vhost, time, message, size, queues, outcome, .. }: PublishRecord) -> Self {
        let MessageView { exchange, routing_key, properties, payload, payload_encoding, .. } =
            MessageView::new(&message, &message.outgoing_properties(), Encoding::String, None, 0);
        let time_ms = time.get();
        Self {
            vhost,
            exchange,
            routing_key,
            properties,
            payload,
            payload_encoding,
            payload_bytes: size,
            queues,
            outcome,
            time_ms,
        }
    }
}

impl TestControls<'_> {
    /// The recorded publishes that `filter` accepts, oldest first, and how many of any kind have been forgotten.
    pub async fn publish_records(self, mut filter: PublishFilter) -> Result<(Vec<PublishRecord>, u64)> {
        check_names(&filter.vhost, &filter.queue, &mut filter.exchange)?;
        self.caught_up_broker().await?;
        let accepts =
            |wanted: &Option<String>, name: &[u8]| wanted.as_ref().is_none_or(|wanted| wanted.as_bytes() == name);
        Ok(self.host.state.publishes.find(|record| {
            accepts(&filter.vhost, record.vhost.as_bytes())
                && accepts(&filter.exchange, record.message.exchange())
                && accepts(&filter.routing_key, record.message.routing_key())
                && filter.queue.as_deref().is_none_or(|wanted| record.queues.iter().any(|queue| **queue == *wanted))
        }))
    }

    pub async fn publishes(self, filter: PublishFilter) -> Result<PublishesView> {
        let (records, forgotten) = self.publish_records(filter).await?;
        Ok(PublishesView { publishes: records.into_iter().map(PublishView::from).collect(), forgotten })
    }
}
