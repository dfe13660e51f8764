//! Waiting until the consumers have dealt with every message that they can get.
//!
//! Once the broker has caught up, a message that is still ready is one that no consumer would take, unless the consumer
//! is at its prefetch or does not read. So it is enough to look for unsettled and for unread deliveries.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::catch_up::{CatchUp, holding_channels, pause};
use super::{TestControls, wait_of};
use crate::broker::Broker;
use crate::manage::admin::Result;
use crate::queue::Queue;
use crate::sys::clock::Instant;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);
/// How many queues an answer names.
const MAX_QUEUES: usize = 100;

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct IdleSpec {
    pub timeout_ms: Option<u64>,
}

#[derive(Debug, Default, Serialize)]
pub struct IdleView {
    pub idle: bool,
    /// What is in the way, in words.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
    pub queues: Vec<BusyQueueView>,
}

#[derive(Debug, Serialize)]
pub struct BusyQueueView {
    pub vhost: Arc<str>,
    pub name: Arc<str>,
    pub messages_ready: u64,
    pub messages_unacknowledged: u64,
    pub consumers: usize,
}

impl TestControls<'_> {
    /// Returns what is in the way if the time runs out.
    pub async fn idle(self, spec: IdleSpec) -> Result<IdleView> {
        let timeout = wait_of("timeout_ms", spec.timeout_ms, DEFAULT_TIMEOUT)?;
        let began = Instant::now();
        self.caught_up_broker().await?;
        loop {
            let broker = self.broker().await?;
            let has_unread = || broker.clients.all().iter().any(|client| client.mailbox.bytes() > 0);
            if CatchUp::new(&broker).has_caught_up().await? && holding_channels(&broker).is_empty() && !has_unread() {
                return Ok(IdleView { idle: true, ..IdleView::default() });
            } else if began.elapsed() >= timeout {
                return Ok(in_the_way(&broker));
            }
            pause(began).await;
        }
    }
}

fn in_the_way(broker: &Broker) -> IdleView {
    let mut queues = Vec::new();
    for vhost in broker.vhosts() {
        for hosted in vhost.queues() {
            queues.extend(hosted.inspect(|queue| {
                let view = BusyQueueView {
                    vhost: vhost.name.clone(),
                    name: hosted.name.clone(),
                    messages_ready: queue.ready.count,
                    messages_unacknowledged: unacknowledged(queue),
                    consumers: queue.consumer_count(),
                };
                let has_unread = queue.active_consumers().any(|consumer| consumer.subscription.mailbox.bytes() > 0);
                (view.messages_unacknowledged > 0 || has_unread).then_some(view)
            }));
        }
    }
    let left_out = queues.len().saturating_sub(MAX_QUEUES);
    queues.truncate(MAX_QUEUES);
    let mut reasons: Vec<_> = queues.iter().map(BusyQueueView::describe).collect();
    if left_out > 0 {
        reasons.push(format!("so have {left_out} more queues"));
    } else if reasons.is_empty() && holding_channels(broker).is_empty() {
        reasons.push("clients are still sending or receiving".into());
    } else if reasons.is_empty() {
        reasons.push("a channel has unacknowledged messages of a deleted queue or a cancelled consumer".into());
    }
    IdleView { idle: false, reason: format!("the broker is not idle: {}", reasons.join("; ")), queues }
}

/// A stream's messages stay ready while its consumers hold them.
fn unacknowledged(queue: &Queue) -> u64 {
    queue.unacked.count.max(queue.active_consumers().map(|consumer| u64::from(consumer.unacked)).sum())
}

impl BusyQueueView {
    fn describe(&self) -> String {
        let Self { vhost, name, messages_ready, messages_unacknowledged, consumers } = self;
        format!(
            "queue '{name}' in vhost '{vhost}' has {messages_unacknowledged} unacknowledged, {messages_ready} ready \
             and {consumers} consumers"
        )
    }
}
