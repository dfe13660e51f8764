//! The metrics of clients, and of the messages that they send and receive.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::Family;
use crate::broker::{Broker, Gauge, PROTOCOLS};
use crate::manage::admin::{Statistic, readings};
use crate::services::{Count, Traffic};
use crate::vhost::Vhost;

const DELIVERIES: &[Count] = &[Count::Delivered, Count::DeliveredNoAck, Count::Got, Count::GotNoAck];

/// What is counted, the `*` in `rabbitmq_global_messages_*_total` and in `rabbitmq_channel_*_total`, and the help.
#[rustfmt::skip]
const TRAFFIC: [(&[Count], &str, Option<&str>, &str); 13] = [
    (&[Count::Published], "received", Some("messages_published"), "Messages received from publishers"),
    (&[Count::PublishedToConfirm], "received_confirm", None, "Messages received from publishers that want confirms"),
    (&[Count::Confirmed], "confirmed", Some("messages_confirmed"), "Messages confirmed to publishers"),
    (&[Count::Dropped], "unroutable_dropped", Some("messages_unroutable_dropped"), "Unroutable messages dropped"),
    (&[Count::Returned], "unroutable_returned", Some("messages_unroutable_returned"), "Unroutable messages returned"),
    (DELIVERIES, "delivered", None, "Messages delivered"),
    (&[Count::Delivered], "delivered_consume_manual_ack", Some("messages_delivered_ack"), "Deliveries to consumers that acknowledge"),
    (&[Count::DeliveredNoAck], "delivered_consume_auto_ack", Some("messages_delivered"), "Deliveries to consumers that do not acknowledge"),
    (&[Count::Got], "delivered_get_manual_ack", Some("get_ack"), "Gets to be acknowledged"),
    (&[Count::GotNoAck], "delivered_get_auto_ack", Some("get"), "Gets not to be acknowledged"),
    (&[Count::GotEmpty], "get_empty", Some("get_empty"), "Gets that found nothing"),
    (&[Count::Redelivered], "redelivered", Some("messages_redelivered"), "Messages redelivered"),
    (&[Count::Acked], "acknowledged", Some("messages_acked"), "Messages acknowledged"),
];

pub fn families(broker: Option<&Broker>, vhosts: &[Arc<Vhost>]) -> Vec<Family> {
    let mut families = client_families(broker);
    families.extend(topology_families(broker, vhosts));
    let traffic = Traffic::default();
    if let Some(broker) = broker {
        for part in broker.clients.traffic(vhosts).iter().chain([&broker.services.past_traffic]) {
            traffic.absorb(part);
        }
    }
    for (counts, global_name, channel_name, help) in TRAFFIC {
        let count = counts.iter().map(|count| traffic.get(*count)).sum::<u64>() as f64;
        families.push(Family::single(&format!("rabbitmq_global_messages_{global_name}_total"), help, count));
        families
            .extend(channel_name.map(|name| Family::single(&format!("rabbitmq_channel_{name}_total"), help, count)));
    }
    let bytes = traffic.get(Count::PublishedBytes) as f64;
    families.push(Family::histogram("rabbitmq_message_size_bytes", "The bodies received", traffic.sizes(), bytes));
    families
}

fn client_families(broker: Option<&Broker>) -> Vec<Family> {
    let clients = broker.map(|broker| broker.clients.all()).unwrap_or_default();
    let channels: Vec<_> = clients.iter().flat_map(|client| client.channels()).collect();
    let gauge = |gauge| channels.iter().map(|(_, stats)| stats.get(gauge)).sum();
    let publishers = channels.iter().filter(|(_, stats)| stats.traffic.get(Count::Published) > 0).count() as u64;
    let churn = broker.map(readings::churn);
    let churn = |statistic| churn.map_or(0, |churn| churn.get(statistic));
    let mut families = Family::all([
        ("rabbitmq_connections", "Open connections", clients.len() as u64),
        ("rabbitmq_channels", "Open channels", channels.len() as u64),
        ("rabbitmq_global_publishers", "Open channels that have published", publishers),
        ("rabbitmq_channel_consumers", "Consumers of channels", gauge(Gauge::Consumers)),
        ("rabbitmq_channel_prefetch", "The sum of the channels' prefetch counts", gauge(Gauge::Prefetch)),
        ("rabbitmq_channel_messages_unacked", "Deliveries not acknowledged", gauge(Gauge::Unacked)),
        ("rabbitmq_channel_messages_unconfirmed", "Publishes not confirmed", gauge(Gauge::Unconfirmed)),
        ("rabbitmq_channel_messages_uncommitted", "Publishes in open transactions", gauge(Gauge::UncommittedMessages)),
        ("rabbitmq_channel_acks_uncommitted", "Acknowledgements in open transactions", gauge(Gauge::UncommittedAcks)),
        ("rabbitmq_connections_opened_total", "Connections opened", churn(Statistic::ConnectionCreated)),
        ("rabbitmq_connections_closed_total", "Connections closed", churn(Statistic::ConnectionClosed)),
        ("rabbitmq_channels_opened_total", "Channels opened", churn(Statistic::ChannelCreated)),
        ("rabbitmq_channels_closed_total", "Channels closed", churn(Statistic::ChannelClosed)),
        ("rabbitmq_queues_declared_total", "Queue declarations", churn(Statistic::QueueDeclared)),
        ("rabbitmq_queues_created_total", "Queues created", churn(Statistic::QueueCreated)),
        ("rabbitmq_queues_deleted_total", "Queues deleted", churn(Statistic::QueueDeleted)),
    ]);
    let speaking = |protocol| clients.iter().filter(|client| client.negotiated.protocol == protocol).count() as f64;
    let samples = PROTOCOLS.map(|protocol| (vec![("protocol", protocol.into())], speaking(protocol)));
    families.push(Family::new("leveret_protocol_connections", "Open connections, by protocol", samples.into()));
    families
}

fn topology_families(broker: Option<&Broker>, vhosts: &[Arc<Vhost>]) -> Vec<Family> {
    let queues: Vec<_> = vhosts.iter().flat_map(|vhost| vhost.queues()).collect();
    let consumers = queues.iter().map(|queue| queue.inspect(|queue| queue.consumer_count() as u64)).sum();
    let exchanges: Vec<_> = vhosts.iter().flat_map(|vhost| vhost.exchanges()).collect();
    let past_routed = broker.map(|broker| &broker.services.past_routed);
    let routed = exchanges.iter().map(|exchange| &exchange.published_out).chain(past_routed);
    let held: Vec<_> = exchanges.iter().map(|exchange| exchange.held_counts()).collect();
    Family::all([
        ("rabbitmq_queues", "Queues", queues.len() as u64),
        ("rabbitmq_consumers", "Consumers", consumers),
        ("rabbitmq_global_consumers", "Consumers", consumers),
        (
            "rabbitmq_global_messages_routed_total",
            "Copies routed to queues",
            routed.map(|count| count.load(Relaxed)).sum(),
        ),
        ("leveret_scheduled_messages", "Messages held for later", held.iter().map(|(scheduled, _)| scheduled).sum()),
        ("leveret_half_messages", "Messages held for a transaction", held.iter().map(|(_, half)| half).sum()),
    ])
}
