//! Queues: their views, and declaring, purging and deleting them.

use std::borrow::Cow;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::caller::vhost_missing;
use super::connections::ConnectionRef;
use super::consumers::ConsumerView;
use super::history::StatSubject;
use super::input::{self, Object};
use super::lateness::{self, WaitsView};
use super::policies::AppliedView;
use super::stats::Stats;
use super::{Admin, DeclareOutcome, Error, Named, Result, fields, readings};
use crate::arguments::{self, QueueType};
use crate::broker::access::Permission;
use crate::queue::Queue;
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
        Ok(QueueDeclaration {
            name: name.into(),
            durable: self.durable.unwrap_or(false),
            auto_delete: self.auto_delete.unwrap_or(false),
            arguments,
            owner: None,
        })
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
    #[serde(flatten)]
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

const PAUSED: &str = "paused";

impl QueueView {
    pub fn is_paused(&self) -> bool {
        self.state == PAUSED
    }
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
    /// Of the ready messages; 0 if there is none.
    pub oldest_message_age_seconds: f64,
    pub wait_seconds: WaitsView,
    /// When the message at the head was enqueued.
    pub head_message_enqueued_at: Option<WallTime>,
    /// Its `timestamp` property, while it is in memory.
    pub head_message_timestamp: Option<u64>,
    /// A number, or `unlimited` for a quorum queue that has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery_limit: Option<serde_json::Value>,
    pub consumers: usize,
    /// The share of the active consumers that are under their prefetch limit at this moment.
    pub consumer_capacity: f64,
    pub consumer_utilisation: f64,
    pub exclusive_consumer_tag: Option<Arc<str>>,
    pub single_active_consumer_tag: Option<Arc<str>>,
}

/// The share of a queue's consumers that can take a delivery.
pub(super) fn consumer_capacity(queue: &Queue) -> f64 {
    /// The queue is locked meanwhile, so of very many consumers only these are looked at.
    const SAMPLE: usize = 10_000;
    let active = || queue.active_consumers().take(SAMPLE);
    active().filter(|consumer| consumer.has_credit()).count() as f64 / active().count().max(1) as f64
}

impl QueueContents {
    fn of(queue: &Queue, clock: &Clock) -> Self {
        let unlimited = (queue.settings().kind == QueueType::Quorum).then(|| arguments::UNLIMITED.into());
        let capacity = consumer_capacity(queue);
        let first = queue.active_consumers().next().map(|consumer| &consumer.subscription);
        Self {
            messages_delayed: queue.delayed.count,
            messages_dlx: queue.unsent().count,
            messages_ram: queue.cached_count(),
            message_bytes: queue.total().bytes,
            message_bytes_ready: queue.ready.bytes,
            message_bytes_unacknowledged: queue.unacked.bytes,
            memory: queue.memory(),
            duplicates_dropped: queue.counters.duplicates,
            oldest_message_age_seconds: lateness::oldest_message_age(queue, clock.now()).as_secs_f64(),
            wait_seconds: WaitsView::summary(&lateness::waits_of(queue)),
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
    let mut arguments = fields::from_table(queue.arguments().view());
    arguments.insert(crate::arguments::QUEUE_TYPE.name().into(), queue.kind().name().into());
    arguments
}

#[derive(Clone, Copy)]
pub struct QueueAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl QueueAdmin<'_> {
    fn view(self, vhost: &Vhost, queue: &HostedQueue) -> QueueView {
        let (depths, flow, contents) = queue.inspect(|queue| {
            (readings::depths(queue), readings::queue_flow(queue), QueueContents::of(queue, &vhost.services.clock))
        });
        let subject = StatSubject::Hosted(queue.id);
        QueueView {
            name: queue.name.clone(),
            vhost: vhost.name.clone(),
            kind: queue.kind(),
            durable: queue.durable,
            auto_delete: queue.auto_delete,
            exclusive: queue.owner.is_some(),
            owner_pid_details: queue
                .owner
                .and_then(|owner| self.admin.broker().clients.get(owner))
                .map(|owner| ConnectionRef::of(&owner)),
            arguments: arguments_of(queue),
            node: self.admin.node_name(),
            state: if queue.inspect(Queue::is_paused) { PAUSED } else { "running" }.into(),
            replicas: (queue.kind() != QueueType::Classic).then(|| self.replicas()),
            policies: queue.applied().into(),
            depths: self.admin.stats(&subject, &depths),
            contents,

            message_stats: self.admin.stats(&subject, &flow),
            consumer_details: None,
        }
    }

    fn replicas(self) -> Replicas {
        let nodes = self.admin.replicas();
        Replicas {
            leader: self.admin.node_name(),
            members: nodes.iter().map(|(name, _)| name.clone()).collect(),
            online: nodes.iter().filter(|(_, is_running)| *is_running).map(|(name, _)| name.clone()).collect(),
        }
    }

    pub fn list(self, vhost: Option<&str>) -> Result<Vec<QueueView>> {
        let mut views = Vec::new();
        for vhost in self.admin.visible_vhosts(vhost)? {
            views.extend(queues_of(&vhost).iter().map(|queue| self.view(&vhost, queue)));
        }
        Ok(views)
    }

    pub fn get(self, vhost: &str, name: &str) -> Result<QueueView> {
        let vhost = self.admin.visible_vhost(vhost)?;
        let queue = vhost.queue(name).map_err(|_| Error::NotFound)?;
        let mut view = self.view(&vhost, &queue);
        view.consumer_details = Some(self.admin.consumers().of_queue(&vhost, &queue));
        view.contents.wait_seconds = WaitsView::whole(&queue.inspect(lateness::waits_of));
        Ok(view)
    }

    pub async fn declare(self, vhost: &str, name: &str, spec: QueueSpec) -> Result<DeclareOutcome> {
        let (_, authorizer) = self.admin.enter(vhost).map_err(vhost_missing)?;
        let (_, created) = authorizer.declare_queue(spec.declaration(name)?, None)?;
        self.admin.sync().await?;
        Ok(DeclareOutcome::new(created))
    }

    /// Returns how many messages were ready in it.
    pub async fn delete(self, vhost: &str, name: &str, if_unused: bool, if_empty: bool) -> Result<u64> {
        let (vhost, queue) = self.admin.usable_queue(vhost, name, Permission::Configure)?;
        let count = vhost.delete_queue(&queue, DeleteConditions { if_unused, if_empty, expired: false })?;
        tracing::info!(queue = name, vhost = &*vhost.name, by = self.admin.caller.name(), count, "queue deleted");
        self.admin.sync().await?;
        Ok(count)
    }

    /// Returns how many messages were removed.
    pub async fn purge(self, vhost: &str, name: &str) -> Result<u64> {
        let (vhost, queue) = self.admin.usable_queue(vhost, name, Permission::Read)?;
        let (count, _) = vhost.purge(&queue)?;
        tracing::info!(queue = name, vhost = &*vhost.name, by = self.admin.caller.name(), count, "queue purged");
        self.admin.sync().await?;
        Ok(count)
    }
}
