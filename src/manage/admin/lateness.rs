//! How late a queue is: the age of its oldest ready message, and how long its messages have waited.

use serde::{Deserialize, Serialize};

use crate::arguments::QueueType;
use crate::queue::{Queue, Waits};
use crate::time::{Millis, Timestamp};

/// It is zero if no message is ready, and for a stream, which keeps its messages by design.
pub(super) fn oldest_message_age(queue: &Queue, now: Timestamp) -> Millis {
    let oldest = queue.oldest_head().filter(|_| queue.settings().kind != QueueType::Stream);
    oldest.map_or(Millis::ZERO, |enqueued| now.since(enqueued))
}

pub(super) fn waits_of(queue: &Queue) -> Waits {
    queue.waits.as_deref().cloned().unwrap_or_default()
}

#[derive(Debug, Serialize, Deserialize)]
pub struct WaitBucket {
    /// The upper bound in seconds. The last bucket has none.
    pub le: Option<f64>,
    /// How many messages waited no longer.
    pub count: u64,
}

/// The times from the arrival of messages to their first delivery, since the broker started.
#[derive(Debug, Serialize, Deserialize)]
pub struct WaitsView {
    pub count: u64,
    pub sum: f64,
    /// Only in the view of a single queue.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub buckets: Vec<WaitBucket>,
}

impl WaitsView {
    pub(super) fn summary(waits: &Waits) -> Self {
        Self { count: waits.count(), sum: waits.total().as_secs_f64(), buckets: Vec::new() }
    }

    pub(super) fn whole(waits: &Waits) -> Self {
        let buckets = waits.buckets().map(|(bound, count)| WaitBucket { le: bound.map(Millis::as_secs_f64), count });
        Self { buckets: buckets.collect(), ..Self::summary(waits) }
    }
}
