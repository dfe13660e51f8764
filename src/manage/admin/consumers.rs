//! Consumers.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::attention::{STUCK, since_timeout};
use super::channels::channel_name;
use super::connections::{ConnectionRef, client_name};
use super::input::Object;
use super::queues::queues_of;
use super::{Admin, Named, Result, fields};
use crate::broker::Client;
use crate::broker::access::Tag;
use crate::queue::{Consumer, Queue};
use crate::time::Millis;
use crate::vhost::{HostedQueue, Vhost};

/// A queue is locked for the views of at most this many of its consumers at a time.
const CONSUMERS_PER_LOCK: usize = 500;

/// A consumer's channel.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelDetails {
    pub name: String,
    pub number: u16,
    pub node: Arc<str>,
    pub user: String,
    pub connection_name: String,
    /// What the client calls its connection.
    #[serde(skip)]
    pub client_name: Option<String>,
    pub peer_host: IpAddr,
    pub peer_port: u16,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueName {
    pub name: Arc<str>,
    pub vhost: Arc<str>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct ConsumerView {
    pub consumer_tag: Arc<str>,
    pub queue: QueueName,
    pub channel_details: ChannelDetails,
    pub ack_required: bool,
    pub exclusive: bool,
    pub prefetch_count: u16,
    pub messages_unacknowledged: u32,
    /// How long it has held messages without settling any, if that is long enough to count as stuck.
    #[serde(skip)]
    pub stuck_for: Option<Millis>,
    /// It has let a delivery pass the ack timeout lately.
    #[serde(skip)]
    pub has_timed_out: bool,
    /// Its queue is paused.
    #[serde(skip)]
    pub is_paused: bool,
    pub active: bool,
    pub activity_status: ConsumerActivity,
    pub consumer_timeout: Millis,
    pub arguments: Object,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConsumerActivity {
    /// Its queue delivers to all of its consumers.
    Up,
    /// It is the one that a queue with a single active consumer delivers to.
    SingleActive,
    Waiting,
}

named!(ConsumerView => consumer_tag);

#[derive(Clone, Copy)]
pub struct ConsumerAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl ConsumerAdmin<'_> {
    pub fn list(self, vhost: Option<&str>) -> Result<Vec<ConsumerView>> {
        let mut views = Vec::new();
        for vhost in self.admin.vhosts_within(vhost, Tag::Monitoring)? {
            for queue in queues_of(&vhost) {
                views.extend(self.of_queue(&vhost, &queue));
            }
        }
        Ok(views)
    }

    fn channel_details(self, client: &Client, number: u16) -> ChannelDetails {
        let ConnectionRef { name: connection_name, peer_host, peer_port } = ConnectionRef::of(client);
        ChannelDetails {
            name: channel_name(client, number),
            number,
            node: self.admin.node_name(),
            user: client.negotiated.user.clone(),
            connection_name,
            client_name: client_name(client),
            peer_host,
            peer_port,
        }
    }

    pub(super) fn of_queue(self, vhost: &Vhost, hosted: &HostedQueue) -> Vec<ConsumerView> {
        let now = vhost.services.clock.now();
        let view = |queue: &Queue, consumer: &Consumer, active: bool| {
            let subscription = &consumer.subscription;
            let client = self.admin.broker().clients.get(subscription.connection)?;
            Some(ConsumerView {
                consumer_tag: subscription.tag.clone(),
                queue: QueueName { name: hosted.name.clone(), vhost: vhost.name.clone() },
                channel_details: self.channel_details(&client, subscription.address.channel),
                ack_required: !subscription.ack_mode.is_no_ack(),
                exclusive: subscription.exclusive,
                prefetch_count: subscription.prefetch,
                messages_unacknowledged: consumer.unacked,
                stuck_for: consumer.holding_since().map(|since| now.since(since)).filter(|time| *time >= STUCK),
                has_timed_out: since_timeout(queue, consumer.latest_timeout(), now).is_some(),
                is_paused: queue.is_paused(),
                active,
                activity_status: match (queue.settings().single_active, active) {
                    (false, _) => ConsumerActivity::Up,
                    (true, true) => ConsumerActivity::SingleActive,
                    (true, false) => ConsumerActivity::Waiting,
                },
                consumer_timeout: queue
                    .settings()
                    .consumer_timeout
                    .unwrap_or(self.admin.broker().current_config().consumer_timeout),
                arguments: fields::from_table(subscription.arguments.view()),
            })
        };

        let keys: Vec<_> = hosted.inspect(|queue| queue.consumer_keys().collect());
        let mut views = Vec::with_capacity(keys.len());
        for keys in keys.chunks(CONSUMERS_PER_LOCK) {
            hosted.inspect(|queue| {
                let consumers = keys.iter().filter_map(|key| queue.consumer(*key));
                views.extend(consumers.filter_map(|(consumer, active)| view(queue, consumer, active)));
            });
        }
        views
    }
}
