//! Open channels, and consumers.

use std::borrow::Cow;
use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::connections::ConnectionRef;
use super::figures::{self, StatSubject};
use super::input::Object;
use super::queues::queues_of;
use super::stats::Stats;
use super::{Admin, Error, Named, Result, fields};
use crate::broker::access::Tag;
use crate::broker::{ChannelStats, Client, Gauge};
use crate::ids::ConnectionId;
use crate::queue::{Consumer, Queue};
use crate::time::Millis;
use crate::vhost::{HostedQueue, Vhost};

#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelView {
    pub name: String,
    pub number: u16,
    pub node: Arc<str>,
    pub vhost: Arc<str>,
    pub user: String,
    pub state: Cow<'static, str>,
    pub connection_details: ConnectionRef,
    pub confirm: bool,
    pub transactional: bool,
    pub consumer_count: u64,
    pub prefetch_count: u64,
    pub global_prefetch_count: u64,
    pub messages_unacknowledged: u64,
    pub messages_unconfirmed: u64,
    pub messages_uncommitted: u64,
    pub acks_uncommitted: u64,
    pub message_stats: Stats,
    /// Only in the view of a single channel.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_details: Option<Vec<ConsumerView>>,
}

/// A consumer's channel.
#[derive(Debug, Serialize, Deserialize)]
pub struct ChannelDetails {
    pub name: String,
    pub number: u16,
    pub node: Arc<str>,
    pub user: String,
    pub connection_name: String,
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
    #[serde(skip)]
    pub(super) connection: ConnectionId,
    pub ack_required: bool,
    pub exclusive: bool,
    pub prefetch_count: u16,
    pub messages_unacknowledged: u32,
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

named!(ChannelView => name, ConsumerView => consumer_tag);

fn channel_name(client: &Client, number: u16) -> String {
    format!("{} ({number})", client.peer)
}

impl Admin {
    fn view_channel(&self, client: &Client, number: u16, stats: &ChannelStats) -> ChannelView {
        ChannelView {
            name: channel_name(client, number),
            number,
            node: self.node_name(),
            vhost: client.vhost.name.clone(),
            user: client.negotiated.user.clone(),
            state: "running".into(),
            connection_details: ConnectionRef::of(client),
            confirm: stats.get(Gauge::Confirming) != 0,
            transactional: stats.get(Gauge::Transactional) != 0,
            consumer_count: stats.get(Gauge::Consumers),
            prefetch_count: stats.get(Gauge::Prefetch),
            global_prefetch_count: stats.get(Gauge::GlobalPrefetch),
            messages_unacknowledged: stats.get(Gauge::Unacked),
            messages_unconfirmed: stats.get(Gauge::Unconfirmed),
            messages_uncommitted: stats.get(Gauge::UncommittedMessages),
            acks_uncommitted: stats.get(Gauge::UncommittedAcks),
            message_stats: self.figures(&StatSubject::Channel(client.id, number), &figures::traffic(&stats.traffic)),
            consumer_details: None,
        }
    }

    fn channels_of(&self, client: &Client) -> Vec<ChannelView> {
        client.channels().iter().map(|(number, stats)| self.view_channel(client, *number, stats)).collect()
    }

    pub fn channels(&self, vhost: Option<&str>) -> Result<Vec<ChannelView>> {
        Ok(self.visible_clients(vhost)?.iter().flat_map(|client| self.channels_of(client)).collect())
    }

    pub fn connection_channels(&self, name: &str) -> Result<Vec<ChannelView>> {
        self.client(name, Tag::Monitoring).map(|client| self.channels_of(&client))
    }

    pub fn channel(&self, name: &str) -> Result<ChannelView> {
        let (connection, _) = name.rsplit_once(" (").ok_or(Error::NotFound)?;
        let view =
            self.connection_channels(connection)?.into_iter().find(|view| view.name == name).ok_or(Error::NotFound)?;
        let mut consumers = self.consumers(Some(&view.vhost)).unwrap_or_default();
        consumers.retain(|consumer| consumer.channel_details.name == name);
        Ok(ChannelView { consumer_details: Some(consumers), ..view })
    }

    pub fn consumers(&self, vhost: Option<&str>) -> Result<Vec<ConsumerView>> {
        let views =
            |vhost: Arc<Vhost>| queues_of(&vhost).into_iter().flat_map(move |queue| self.consumers_of(&vhost, &queue));
        Ok(self.vhosts_within(vhost, Tag::Monitoring)?.into_iter().flat_map(views).collect())
    }

    pub(super) fn consumers_of(&self, vhost: &Vhost, hosted: &HostedQueue) -> Vec<ConsumerView> {
        let view = |queue: &Queue, consumer: &Consumer, active: bool| {
            let subscription = &consumer.subscription;
            let (client, number) = (self.broker().clients.get(subscription.connection)?, subscription.address.channel);
            let ConnectionRef { name: connection_name, peer_host, peer_port } = ConnectionRef::of(&client);
            let (name, node, user) = (channel_name(&client, number), self.node_name(), client.negotiated.user.clone());
            Some(ConsumerView {
                consumer_tag: subscription.tag.clone(),
                queue: QueueName { name: hosted.name.clone(), vhost: vhost.name.clone() },
                channel_details: ChannelDetails { name, number, node, user, connection_name, peer_host, peer_port },
                connection: client.id,
                ack_required: !subscription.no_ack,
                exclusive: subscription.exclusive,
                prefetch_count: subscription.prefetch,
                messages_unacknowledged: consumer.unacked,
                active,
                activity_status: match (queue.settings().single_active, active) {
                    (false, _) => ConsumerActivity::Up,
                    (true, true) => ConsumerActivity::SingleActive,
                    (true, false) => ConsumerActivity::Waiting,
                },
                consumer_timeout: queue
                    .settings()
                    .consumer_timeout
                    .unwrap_or(self.broker().current_config().consumer_timeout),
                arguments: fields::from_table(subscription.arguments.view()),
            })
        };
        // The queue is locked for a few of them at a time.
        let keys: Vec<_> = hosted.inspect(|queue| queue.consumer_keys().collect());
        let mut views = Vec::with_capacity(keys.len());
        for keys in keys.chunks(500) {
            hosted.inspect(|queue| {
                let consumers = keys.iter().filter_map(|key| queue.consumer(*key));
                views.extend(consumers.filter_map(|(consumer, active)| view(queue, consumer, active)));
            });
        }
        views
    }
}
