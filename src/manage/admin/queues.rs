//! Queues: their views, and declaring, purging and deleting them.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::caller::vhost_missing;
use super::channels::ConsumerView;
use super::connections::ConnectionRef;
use super::figures::{self, StatSubject};
use super::input::{self, Object};
use super::policies::AppliedView;
use super::stats::Stats;
use super::{Admin, Caller, Error, Named, Outcome, Result, fields};
use crate::broker::access::Permission;
use crate::queue::{Queue, QueueType, arguments};
use crate::resource::ResourceKind;
use crate::services::Clock;
use crate::time::WallTime;
use crate::vhost::{DeleteConditions, HostedQueue, QueueDeclaration, Vhost};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct QueueSpec {
    #[serde(deserialize_with = "input::boolean")]
    pub durable: Option<bool>,
    #[serde(deserialize_with = "input::boolean")]
    pub auto_delete: Option<bool>,
    #[serde(deserialize_with = "input::object")]
    pub arguments: Object,
}

impl QueueSpec {
    pub(super) fn declaration(&self, name: &str) -> Result<QueueDeclaration> {
        input::name("queue's name", name)?;
        let arguments = fields::to_arguments(&self.arguments)?;
        let (durable, auto_delete) = (self.durable.unwrap_or(false), self.auto_delete.unwrap_or(false));
        Ok(QueueDeclaration { name: name.into(), durable, auto_delete, arguments, owner: None })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueView {
    pub name: Arc<str>,
    pub vhost: Arc<str>,
    #[serde(rename = "type")]
    pub kind: QueueType,
    pub durable: bool,
    pub auto_delete: bool,
    pub exclusive: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub owner_pid_details: Option<ConnectionRef>,
    pub arguments: Object,
    pub node: Arc<str>,
    pub state: Cow<'static, str>,
    #[serde(flatten)]
    pub replicas: Option<Replicas>,
    #[serde(flatten, deserialize_with = "AppliedFields::deserialize")]
    pub policies: AppliedView,
    #[serde(flatten)]
    pub depths: Stats,
    #[serde(flatten)]
    pub contents: QueueContents,

    pub message_stats: Stats,
    /// Only in the view of a single queue.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub consumer_details: Option<Vec<ConsumerView>>,
}

named!(QueueView => name);

/// Reads an [`AppliedView`].
#[derive(Deserialize)]
#[serde(remote = "AppliedView")]
pub(super) struct AppliedFields {
    policy: Option<String>,
    operator_policy: Option<String>,
    effective_policy_definition: Object,
}

/// What RabbitMQ's clients expect of a quorum queue or a stream.
#[derive(Debug, Serialize, Deserialize)]
pub struct Replicas {
    pub leader: Arc<str>,
    pub members: Vec<Arc<str>>,
    pub online: Vec<Arc<str>>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct QueueContents {
    pub messages_delayed: u64,
    /// Dead letters that wait for a queue to take them.
    pub messages_dlx: u64,
    pub messages_ram: usize,
    pub message_bytes: u64,
    pub message_bytes_ready: u64,
    pub message_bytes_unacknowledged: u64,
    pub memory: usize,
    pub duplicates_dropped: u64,
    /// When the message at the head was enqueued.
    pub head_message_enqueued_at: Option<WallTime>,
    /// Its `timestamp` property, while it is in memory.
    pub head_message_timestamp: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    /// A number, or `unlimited` for a quorum queue that has none.
    pub delivery_limit: Option<serde_json::Value>,
    pub consumers: usize,
    /// The share of the active consumers that are under their prefetch limit at this moment.
    pub consumer_capacity: f64,
    pub consumer_utilisation: f64,
    pub exclusive_consumer_tag: Option<Arc<str>>,
    pub single_active_consumer_tag: Option<Arc<str>>,
}

impl QueueContents {
    fn of(queue: &Queue, clock: Clock) -> Self {
        /// The queue is locked meanwhile, so of very many consumers only these are looked at.
        const SAMPLE: usize = 10_000;
        let active = || queue.active_consumers().take(SAMPLE);
        let unlimited = (queue.settings().kind == QueueType::Quorum).then(|| arguments::UNLIMITED.into());
        let capacity =
            active().filter(|consumer| consumer.has_credit()).count() as f64 / active().count().max(1) as f64;
        let first = active().next().map(|consumer| &consumer.subscription);
        Self {
            messages_delayed: queue.delayed.count,
            messages_dlx: queue.unsent().count,
            messages_ram: queue.cached_count(),
            message_bytes: queue.total().bytes,
            message_bytes_ready: queue.ready.bytes,
            message_bytes_unacknowledged: queue.unacked.bytes,
            memory: queue.memory(),
            duplicates_dropped: queue.counters.duplicates,
            head_message_enqueued_at: queue.oldest_head().map(|time| clock.to_wall(time)),
            head_message_timestamp: queue.head_timestamp(),
            delivery_limit: queue.settings().delivery_limit.map(Into::into).or(unlimited),
            consumers: queue.consumer_count(),
            consumer_capacity: capacity,
            consumer_utilisation: capacity,
            exclusive_consumer_tag: first.filter(|first| first.exclusive).map(|first| first.tag.clone()),
            single_active_consumer_tag: first.filter(|_| queue.settings().single_active).map(|first| first.tag.clone()),
        }
    }
}

/// In order of name.
pub(super) fn queues_of(vhost: &Vhost) -> Vec<Arc<HostedQueue>> {
    let mut queues = vhost.queues();
    queues.sort_unstable_by(|left, right| left.name.cmp(&right.name));
    queues
}

/// A queue's arguments, which as in RabbitMQ always name its type.
pub(super) fn arguments_of(queue: &HostedQueue) -> Object {
    let mut arguments = fields::from_table(queue.arguments.view());
    arguments.insert("x-queue-type".into(), queue.kind.name().into());
    arguments
}

impl Admin {
    fn view_queue(&self, vhost: &Vhost, queue: &HostedQueue) -> QueueView {
        let (depths, flow, contents) = queue.inspect(|queue| {
            (figures::depths(queue), figures::queue_flow(queue), QueueContents::of(queue, vhost.services.clock))
        });
        let (subject, node) = (StatSubject::Hosted(queue.id), || self.node_name());
        QueueView {
            name: queue.name.clone(),
            vhost: vhost.name.clone(),
            kind: queue.kind,
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            exclusive: queue.owner.is_some(),
            owner_pid_details: queue
                .owner
                .and_then(|owner| self.broker().clients.get(owner))
                .map(|owner| ConnectionRef::of(&owner)),
            arguments: arguments_of(queue),
            node: node(),
            state: "running".into(),
            replicas: (queue.kind != QueueType::Classic).then(|| {
                let replicas = self.replicas();
                let online = replicas.iter().filter(|(_, running)| *running).map(|(name, _)| name.clone()).collect();
                Replicas { leader: node(), online, members: replicas.into_iter().map(|(name, _)| name).collect() }
            }),
            policies: queue.applied().into(),
            depths: self.figures(&subject, &depths),
            contents,

            message_stats: self.figures(&subject, &flow),
            consumer_details: None,
        }
    }

    pub fn queues(&self, vhost: Option<&str>) -> Result<Vec<QueueView>> {
        let views = |vhost: Arc<Vhost>| queues_of(&vhost).into_iter().map(move |queue| self.view_queue(&vhost, &queue));
        Ok(self.visible_vhosts(vhost)?.into_iter().flat_map(views).collect())
    }

    pub fn queue(&self, vhost: &str, name: &str) -> Result<QueueView> {
        let vhost = self.visible_vhost(vhost)?;
        let queue = vhost.queue(name).map_err(|_| Error::NotFound)?;
        Ok(QueueView { consumer_details: Some(self.consumers_of(&vhost, &queue)), ..self.view_queue(&vhost, &queue) })
    }

    pub async fn declare_queue(&self, vhost: &str, name: &str, spec: QueueSpec) -> Result<Outcome> {
        let (_, authorizer) = self.enter(vhost).map_err(vhost_missing)?;
        let (_, created) = authorizer.declare_queue(spec.declaration(name)?, None)?;
        self.synced(Outcome::new(created)).await
    }

    /// A queue that the caller has `permission` for. Only the node's owner may use one that is exclusive to a connection.
    pub(super) fn usable_queue(
        &self,
        vhost: &str,
        name: &str,
        permission: Permission,
    ) -> Result<(Arc<Vhost>, Arc<HostedQueue>)> {
        let (vhost, authorizer) = self.enter(vhost)?;
        let queue = vhost.queue(name).map_err(|_| Error::NotFound)?;
        authorizer.check(permission, ResourceKind::Queue, name)?;
        let queue = if let Caller::Owner = self.caller { queue } else { vhost.queue_for(name, None)? };
        Ok((vhost, queue))
    }

    /// Returns how many messages were ready in it.
    pub async fn delete_queue(&self, vhost: &str, name: &str, if_unused: bool, if_empty: bool) -> Result<u64> {
        let (vhost, queue) = self.usable_queue(vhost, name, Permission::Configure)?;
        let count = vhost.delete_queue(&queue, DeleteConditions { if_unused, if_empty, expired: false })?;
        tracing::info!(queue = name, vhost = &*vhost.name, by = self.caller.name(), count, "queue deleted");
        self.synced(count).await
    }

    /// Returns how many messages were removed.
    pub async fn purge_queue(&self, vhost: &str, name: &str) -> Result<u64> {
        let (vhost, queue) = self.usable_queue(vhost, name, Permission::Read)?;
        let (count, _) = vhost.purge(&queue)?;
        tracing::info!(queue = name, vhost = &*vhost.name, by = self.caller.name(), count, "queue purged");
        self.synced(count).await
    }
}
