//! The metrics for Prometheus, under RabbitMQ's names where it has one.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::node::Resources;
use super::queues::queues_of;
use super::readings::{self, Totals};
use super::{Admin, RABBITMQ_VERSION, Result, Statistic, VERSION};
use crate::arguments::QueueType;
use crate::broker::access::Tag;
use crate::broker::{Broker, Gauge};
use crate::queue::dead_letter::Reason;
use crate::queue::{DropCause, Queue};
use crate::services::{Count, Strategy};
use crate::vhost::Vhost;

pub type Labels = Vec<(&'static str, Arc<str>)>;

/// A metric and its samples. Unless it is a histogram, it is a counter if its name ends in `_total`, and else a gauge.
#[derive(Debug)]
pub struct Family {
    pub name: String,
    pub help: &'static str,
    pub samples: Vec<(Labels, f64)>,
    /// Only for a histogram, whose samples are its buckets.
    pub sum: Option<f64>,
}

impl Family {
    pub(super) fn single(name: &str, help: &'static str, value: f64) -> Self {
        Self { name: name.into(), help, samples: vec![(Labels::new(), value)], sum: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail<'a> {
    /// Sums, which name nothing and so need no tag.
    Totals,
    /// The same metrics, with a sample for each queue.
    PerObject,
    /// Only the queues' metrics, as `rabbitmq_detailed_*`, in these virtual hosts or in all.
    Detailed(&'a [String]),
}

type QueueMetric = (&'static str, &'static str, fn(&Queue) -> u64);

const QUEUE_METRICS: [QueueMetric; 17] = [
    ("queue_messages", "Messages in the queue", |queue| queue.total().count),
    ("queue_messages_ready", "Messages ready for delivery", |queue| queue.ready.count),
    ("queue_messages_unacked", "Messages delivered and not acknowledged", |queue| queue.unacked.count),
    ("queue_messages_delayed", "Messages waiting for a retry", |queue| queue.delayed.count),
    ("queue_messages_ram", "Messages cached in memory", |queue| queue.cached_count() as u64),
    ("queue_messages_bytes", "Bytes of all bodies", |queue| queue.total().bytes),
    ("queue_messages_ready_bytes", "Bytes of ready bodies", |queue| queue.ready.bytes),
    ("queue_messages_unacked_bytes", "Bytes of unacknowledged bodies", |queue| queue.unacked.bytes),
    ("queue_process_memory_bytes", "Memory that the queue's messages take", |queue| queue.memory() as u64),
    ("queue_consumers", "Consumers", |queue| queue.consumer_count() as u64),
    ("queue_messages_published_total", "Messages enqueued", |queue| queue.counters.published),
    ("queue_messages_delivered_ack_total", "Deliveries to be acknowledged", |queue| queue.counters.delivered),
    ("queue_messages_delivered_total", "Deliveries not to be acknowledged", |queue| queue.counters.delivered_no_ack),
    ("queue_messages_redelivered_total", "Redeliveries", |queue| queue.counters.redelivered),
    ("queue_messages_acked_total", "Messages acknowledged", |queue| queue.counters.acked),
    ("queue_get_empty_total", "Gets that found nothing", |queue| queue.counters.got_empty),
    ("queue_duplicates_dropped_total", "Duplicates dropped", |queue| queue.counters.duplicates),
];

/// Each is the `*` in `rabbitmq_global_messages_*_total`, the statistic that it shows, and its help.
const TRAFFIC: [(&str, Statistic, &str); 12] = [
    ("received", Statistic::Publish, "Messages received from publishers"),
    ("confirmed", Statistic::Confirm, "Messages confirmed to publishers"),
    ("unroutable_dropped", Statistic::DropUnroutable, "Unroutable messages dropped"),
    ("unroutable_returned", Statistic::ReturnUnroutable, "Unroutable messages returned"),
    ("delivered", Statistic::DeliverGet, "Messages delivered"),
    ("delivered_consume_manual_ack", Statistic::Deliver, "Deliveries to consumers that acknowledge"),
    ("delivered_consume_auto_ack", Statistic::DeliverNoAck, "Deliveries to consumers that do not acknowledge"),
    ("delivered_get_manual_ack", Statistic::Get, "Gets to be acknowledged"),
    ("delivered_get_auto_ack", Statistic::GetNoAck, "Gets not to be acknowledged"),
    ("get_empty", Statistic::GetEmpty, "Gets that found nothing"),
    ("redelivered", Statistic::Redeliver, "Messages redelivered"),
    ("acknowledged", Statistic::Ack, "Messages acknowledged"),
];

fn queue_families(vhosts: &[Arc<Vhost>], detail: Detail<'_>) -> Vec<Family> {
    let prefix = if let Detail::Detailed(_) = detail { "rabbitmq_detailed_" } else { "rabbitmq_" };
    let mut families = QUEUE_METRICS.map(|(name, help, _)| Family::single(&format!("{prefix}{name}"), help, 0.0));
    if detail != Detail::Totals {
        for family in &mut families {
            family.samples.clear();
        }
    }
    for (vhost, queue) in vhosts.iter().flat_map(|vhost| queues_of(vhost).into_iter().map(move |queue| (vhost, queue)))
    {
        let values = queue.inspect(|queue| QUEUE_METRICS.map(|(_, _, read)| read(queue) as f64));
        for (family, value) in families.iter_mut().zip(values) {
            match detail {
                Detail::Totals => family.samples[0].1 += value,
                _ => family.samples.push((vec![("vhost", vhost.name.clone()), ("queue", queue.name.clone())], value)),
            }
        }
    }
    families.into()
}

fn commit_latency(broker: &Broker) -> Family {
    let latency = broker.store().commit_latency();
    let bucket = |(bound, count): (f64, u64)| {
        (vec![("le", if bound.is_finite() { bound.to_string().into() } else { "+Inf".into() })], count as f64)
    };
    Family {
        name: "leveret_commit_duration_seconds".into(),
        help: "How long the journal took to make a batch of changes safe",
        samples: latency.buckets().map(bucket).collect(),
        sum: Some(latency.total().as_secs_f64()),
    }
}

/// The messages that left without being settled by a receiver.
fn drop_families(broker: &Broker) -> Vec<Family> {
    let drops = &broker.services.drops;
    let labels = |kind: QueueType, strategy: &str| -> Labels {
        vec![("queue_type", format!("rabbit_{}_queue", kind.name()).into()), ("dead_letter_strategy", strategy.into())]
    };
    let family = |name: &str, help, samples| Family { name: name.into(), help, samples, sum: None };
    let mut families = Vec::new();
    for reason in Reason::ALL {
        let mut samples = Vec::new();
        for kind in [QueueType::Classic, QueueType::Quorum] {
            let strategies = Strategy::ALL
                .into_iter()
                .filter(|(strategy, _)| kind == QueueType::Quorum || *strategy != Strategy::AtLeastOnce);
            samples.extend(
                strategies.map(|(strategy, name)| (labels(kind, name), drops.died(reason, kind, strategy) as f64)),
            );
        }
        let name = format!("rabbitmq_global_messages_dead_lettered_{}_total", reason.name());
        families.push(family(
            &name,
            "Messages that died for this reason. With the strategy disabled, they were dropped",
            samples,
        ));
    }
    families.push(family(
        "rabbitmq_global_messages_dead_lettered_confirmed_total",
        "Dead letters of at-least-once queues that other queues have taken",
        vec![(labels(QueueType::Quorum, "at_least_once"), drops.confirmed_dead_letters.load(Relaxed) as f64)],
    ));
    let by_cause = DropCause::ALL.map(|(cause, name)| (vec![("reason", name.into())], drops.because(cause) as f64));
    families.push(family("leveret_messages_dropped_total", "Messages dropped for any other reason", by_cause.into()));
    families
}

#[derive(Clone, Copy)]
pub struct MetricsAdmin<'a> {
    pub(super) admin: &'a Admin,
}

impl MetricsAdmin<'_> {
    pub fn families(self, detail: Detail<'_>) -> Result<Vec<Family>> {
        if detail != Detail::Totals {
            self.admin.caller.require(Tag::Monitoring)?;
        }
        let mut vhosts = self.admin.broker().vhosts();
        if let Detail::Detailed(wanted) = detail {
            vhosts.retain(|vhost| wanted.is_empty() || wanted.iter().any(|name| **name == *vhost.name));
            return Ok(self.identity(detail).into_iter().chain(queue_families(&vhosts, detail)).collect());
        }
        let mut families = self.identity(detail);
        families.extend(self.node_families());
        families.extend(self.admin.cluster_families());
        families.extend(self.traffic_families(&vhosts));
        families.extend(drop_families(self.admin.broker()));
        families.extend(queue_families(&vhosts, detail));
        if detail == Detail::PerObject {
            families.push(self.losses());
        }
        Ok(families)
    }

    fn losses(self) -> Family {
        let losses = self.admin.broker().services.losses().into_iter();
        let labels =
            losses.map(|loss| vec![("vhost", loss.vhost), (loss.kind.name(), loss.name), ("range", loss.range.into())]);
        Family {
            name: "leveret_damaged_messages_info".into(),
            help: "Ranges of messages that were damaged and set aside",
            samples: labels.map(|labels| (labels, 1.0)).collect(),
            sum: None,
        }
    }

    fn identity(self, detail: Detail<'_>) -> Vec<Family> {
        let endpoint = match detail {
            Detail::Totals => "aggregated",
            Detail::PerObject => "per-object",
            Detail::Detailed(_) => "detailed",
        };
        let info =
            |name: &str, help, labels| Family { name: name.into(), help, samples: vec![(labels, 1.0)], sum: None };
        let identity = vec![
            ("rabbitmq_node", self.admin.node_name()),
            ("rabbitmq_cluster", self.admin.cluster_name().into()),
            ("rabbitmq_endpoint", endpoint.into()),
        ];
        let build = vec![("rabbitmq_version", RABBITMQ_VERSION.into()), ("leveret_version", VERSION.into())];
        vec![
            info("rabbitmq_identity_info", "The node and its cluster", identity),
            info("rabbitmq_build_info", "Versions", build),
        ]
    }

    fn node_families(self) -> Vec<Family> {
        let broker = self.admin.broker();
        let used = Resources::of(broker);
        let uptime = self.admin.management.started_at.elapsed().as_secs();
        let gate_hold = Family::single(
            "leveret_gate_longest_hold_seconds",
            "The longest that one change has held up the next commit",
            broker.store().longest_gate_hold().as_secs_f64(),
        );
        let whole = [
            ("rabbitmq_erlang_uptime_seconds", "Time since the process started", uptime),
            ("rabbitmq_process_resident_memory_bytes", "Memory in use", used.mem_used),
            ("rabbitmq_resident_memory_limit_bytes", "The memory high watermark", used.mem_limit),
            ("rabbitmq_disk_space_available_bytes", "Free disk space", used.disk_free),
            ("rabbitmq_disk_space_available_limit_bytes", "The limit on free disk space", used.disk_free_limit),
            ("rabbitmq_process_open_fds", "Open file descriptors", used.fd_used),
            ("rabbitmq_process_max_fds", "The limit on file descriptors", used.fd_total),
            ("rabbitmq_alarms_memory_used_watermark", "1 during a memory alarm", used.mem_alarm.into()),
            ("rabbitmq_alarms_free_disk_space_watermark", "1 during a disk alarm", used.disk_free_alarm.into()),
            (
                "leveret_message_cache_bytes",
                "Memory that queues hold messages in",
                broker.services.memory.used() as u64,
            ),
            (
                "leveret_damaged_records_total",
                "Stored records that failed their checksum",
                broker.store().disk().damage_found(),
            ),
        ];
        whole
            .into_iter()
            .map(|(name, help, value)| Family::single(name, help, value as f64))
            .chain([commit_latency(broker), gate_hold])
            .collect()
    }

    fn traffic_families(self, vhosts: &[Arc<Vhost>]) -> Vec<Family> {
        let broker = self.admin.broker();
        let clients = broker.clients.all();
        let totals = Totals::sum(&readings::totals(broker, vhosts));
        let churn = readings::churn(broker);
        let channels: Vec<_> = clients.iter().flat_map(|client| client.channels()).collect();
        let gauge = |gauge| channels.iter().map(|(_, stats)| stats.get(gauge)).sum();
        let exchanges: Vec<_> = vhosts.iter().flat_map(|vhost| vhost.exchanges()).collect();
        let routed = exchanges.iter().map(|exchange| &exchange.published_out).chain([&broker.services.past_routed]);
        let routed = routed.map(|count| count.load(Relaxed)).sum();
        let publishers = channels.iter().filter(|(_, stats)| stats.traffic.get(Count::Published) > 0).count() as u64;
        let scheduled = exchanges.iter().map(|exchange| exchange.held_counts().0).sum();
        let half = exchanges.iter().map(|exchange| exchange.held_counts().1).sum();
        let counts = [
            ("rabbitmq_connections", "Open connections", clients.len() as u64),
            ("rabbitmq_channels", "Open channels", channels.len() as u64),
            ("rabbitmq_consumers", "Consumers", totals.consumers),
            ("rabbitmq_global_consumers", "Consumers", totals.consumers),
            ("rabbitmq_global_publishers", "Open channels that have published", publishers),
            ("rabbitmq_queues", "Queues", vhosts.iter().map(|vhost| vhost.queue_count() as u64).sum()),
            ("rabbitmq_channel_messages_unacked", "Deliveries not acknowledged", gauge(Gauge::Unacked)),
            ("rabbitmq_channel_messages_unconfirmed", "Publishes not confirmed", gauge(Gauge::Unconfirmed)),
            ("rabbitmq_connections_opened_total", "Connections opened", churn.get(Statistic::ConnectionCreated)),
            ("rabbitmq_connections_closed_total", "Connections closed", churn.get(Statistic::ConnectionClosed)),
            ("rabbitmq_channels_opened_total", "Channels opened", churn.get(Statistic::ChannelCreated)),
            ("rabbitmq_channels_closed_total", "Channels closed", churn.get(Statistic::ChannelClosed)),
            ("rabbitmq_queues_declared_total", "Queue declarations", churn.get(Statistic::QueueDeclared)),
            ("rabbitmq_queues_created_total", "Queues created", churn.get(Statistic::QueueCreated)),
            ("rabbitmq_queues_deleted_total", "Queues deleted", churn.get(Statistic::QueueDeleted)),
            ("rabbitmq_global_messages_routed_total", "Copies routed to queues", routed),
            ("leveret_scheduled_messages", "Messages held for later", scheduled),
            ("leveret_half_messages", "Messages held for a transaction", half),
        ];
        let past = readings::traffic(&broker.services.past_traffic);
        let traffic = TRAFFIC.map(|(name, statistic, help)| {
            let count = totals.traffic.get(statistic) + past.get(statistic);
            Family::single(&format!("rabbitmq_global_messages_{name}_total"), help, count as f64)
        });
        counts.into_iter().map(|(name, help, value)| Family::single(name, help, value as f64)).chain(traffic).collect()
    }
}
