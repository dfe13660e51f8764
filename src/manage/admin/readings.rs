//! Reads the broker's counters in groups, for views and for the [history](super::history).

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::history::{SAMPLE_INTERVAL, StatSubject};
use super::stats::{StatGroup, StatReading, Statistic, Stats};
use super::{Admin, App};
use crate::broker::{Broker, Client};
use crate::queue::Queue;
use crate::services::{Count, Traffic};
use crate::sys::{clock, failure};
use crate::vhost::{HostedExchange, Vhost};

pub fn depths(queue: &Queue) -> StatReading {
    let values = [
        (Statistic::Messages, queue.total().count),
        (Statistic::MessagesReady, queue.ready.count),
        (Statistic::MessagesUnacknowledged, queue.unacked.count),
    ];
    StatReading::new(StatGroup::Depths, &values)
}

pub fn queue_flow(queue: &Queue) -> StatReading {
    let counters = &queue.counters;
    let values = [
        (Statistic::Publish, counters.published),
        (Statistic::Deliver, counters.delivered),
        (Statistic::DeliverNoAck, counters.delivered_no_ack),
        (Statistic::Get, counters.got),
        (Statistic::GetNoAck, counters.got_no_ack),
        (Statistic::DeliverGet, counters.delivered + counters.delivered_no_ack + counters.got + counters.got_no_ack),
        (Statistic::GetEmpty, counters.got_empty),
        (Statistic::Redeliver, counters.redelivered),
        (Statistic::Ack, counters.acked),
    ];
    StatReading::new(StatGroup::QueueFlow, &values)
}

pub fn traffic(traffic: &Traffic) -> StatReading {
    let deliveries = [Count::Delivered, Count::DeliveredNoAck, Count::Got, Count::GotNoAck];
    let values = [
        (Statistic::Publish, traffic.get(Count::Published)),
        (Statistic::Deliver, traffic.get(Count::Delivered)),
        (Statistic::DeliverNoAck, traffic.get(Count::DeliveredNoAck)),
        (Statistic::Get, traffic.get(Count::Got)),
        (Statistic::GetNoAck, traffic.get(Count::GotNoAck)),
        (Statistic::DeliverGet, deliveries.iter().map(|count| traffic.get(*count)).sum()),
        (Statistic::GetEmpty, traffic.get(Count::GotEmpty)),
        (Statistic::Redeliver, traffic.get(Count::Redelivered)),
        (Statistic::Ack, traffic.get(Count::Acked)),
        (Statistic::Confirm, traffic.get(Count::Confirmed)),
        (Statistic::ReturnUnroutable, traffic.get(Count::Returned)),
        (Statistic::DropUnroutable, traffic.get(Count::Dropped)),
    ];
    StatReading::new(StatGroup::Traffic, &values)
}

pub fn exchange_flow(exchange: &HostedExchange) -> StatReading {
    let values = [
        (Statistic::PublishIn, exchange.published_in.load(Relaxed)),
        (Statistic::PublishOut, exchange.published_out.load(Relaxed)),
    ];
    StatReading::new(StatGroup::ExchangeFlow, &values)
}

pub fn data(client: &Client) -> StatReading {
    let values = [
        (Statistic::BytesReceived, client.received_bytes.load(Relaxed)),
        (Statistic::BytesSent, client.sent_bytes.load(Relaxed)),
    ];
    StatReading::new(StatGroup::Data, &values)
}

pub fn churn(broker: &Broker) -> StatReading {
    let clients = broker.clients.all();
    let open_channels = clients.iter().map(|client| client.channels().len() as u64).sum();
    let connections_opened = broker.clients.connections_opened.load(Relaxed);
    let channels_opened = broker.clients.channels_opened.load(Relaxed);
    let queues = &broker.services.queue_churn;
    let values = [
        (Statistic::ConnectionCreated, connections_opened),
        (Statistic::ConnectionClosed, connections_opened.saturating_sub(clients.len() as u64)),
        (Statistic::ChannelCreated, channels_opened),
        (Statistic::ChannelClosed, channels_opened.saturating_sub(open_channels)),
        (Statistic::QueueDeclared, queues.declared.load(Relaxed)),
        (Statistic::QueueCreated, queues.created.load(Relaxed)),
        (Statistic::QueueDeleted, queues.deleted.load(Relaxed)),
    ];
    StatReading::new(StatGroup::Churn, &values)
}

/// The sums over a virtual host, or over several.
#[derive(Clone, Copy, Debug)]
pub struct Totals {
    pub depths: StatReading,
    pub traffic: StatReading,
    pub consumers: u64,
}

impl Totals {
    const ZERO: Self = Self {
        depths: StatReading::zero(StatGroup::Depths),
        traffic: StatReading::zero(StatGroup::Traffic),
        consumers: 0,
    };

    fn of(vhost: &Vhost, vhost_traffic: &Traffic) -> Self {
        let mut totals = Self { traffic: traffic(vhost_traffic), ..Self::ZERO };
        for queue in vhost.queues() {
            queue.inspect(|queue| {
                totals.depths.add(&depths(queue));
                totals.consumers += queue.consumer_count() as u64;
            });
        }
        totals
    }

    pub fn sum(parts: &[Self]) -> Self {
        let mut sum = Self::ZERO;
        for part in parts {
            sum.depths.add(&part.depths);
            sum.traffic.add(&part.traffic);
            sum.consumers += part.consumers;
        }
        sum
    }
}

/// The totals of each of `vhosts`.
pub fn totals(broker: &Broker, vhosts: &[Arc<Vhost>]) -> Vec<Totals> {
    vhosts.iter().zip(broker.clients.traffic(vhosts)).map(|(vhost, traffic)| Totals::of(vhost, &traffic)).collect()
}

fn read_everything(broker: &Broker) -> Vec<(StatSubject, StatReading)> {
    let vhosts = broker.vhosts();
    let vhost_totals = totals(broker, &vhosts);
    let broker_totals = Totals::sum(&vhost_totals);
    let mut readings = vec![
        (StatSubject::Broker, churn(broker)),
        (StatSubject::Broker, broker_totals.depths),
        (StatSubject::Broker, broker_totals.traffic),
    ];
    for (vhost, totals) in vhosts.iter().zip(vhost_totals) {
        readings.push((StatSubject::Vhost(vhost.name.clone()), totals.depths));
        readings.push((StatSubject::Vhost(vhost.name.clone()), totals.traffic));
        for queue in vhost.queues() {
            let (depths, flow) = queue.inspect(|queue| (depths(queue), queue_flow(queue)));
            if !depths.is_zero() || !flow.is_zero() {
                readings.push((StatSubject::Hosted(queue.id), depths));
                readings.push((StatSubject::Hosted(queue.id), flow));
            }
        }
        for exchange in vhost.exchanges() {
            readings.push((StatSubject::Hosted(exchange.id), exchange_flow(&exchange)));
        }
    }
    for client in broker.clients.all() {
        readings.push((StatSubject::Connection(client.id), data(&client)));
        let channels = client.channels().into_iter();
        let channels =
            channels.map(|(number, stats)| (StatSubject::Channel(client.id, number), traffic(&stats.traffic)));
        // An idle channel has no series, so its reading would only take room.
        readings.extend(channels.filter(|(_, reading)| !reading.is_zero()));
    }
    readings
}

/// Samples every statistic at intervals, for as long as the broker runs.
pub(super) async fn keep_sampling(app: Weak<App>) {
    while let Some(app) = app.upgrade() {
        let sample = move || app.history.record(app.broker.services.clock.now(), read_everything(&app.broker));
        if failure::spawn_blocking(sample).await.is_err() {
            return;
        }
        clock::sleep(SAMPLE_INTERVAL.to_duration()).await;
    }
}

impl Admin {
    /// A reading with its rates, and with its past if the caller asked for that.
    pub(super) fn stats(&self, subject: &StatSubject, reading: &StatReading) -> Stats {
        let clock = &self.broker().services.clock;
        self.app.history.stats(clock.now(), |time| clock.to_wall(time), subject, reading, &self.ranges)
    }
}
