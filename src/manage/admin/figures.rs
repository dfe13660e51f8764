//! Reads the broker's counters in groups, for views and for the [history](super::history).

use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use super::history::{INTERVAL, Stats};
use super::{Admin, App};
use crate::broker::{Broker, Client};
use crate::ids::ConnectionId;
use crate::queue::Queue;
use crate::services::{Count, Traffic};
use crate::store::OwnerId;
use crate::vhost::{HostedExchange, Vhost};

/// The size of the largest group.
const WIDTH: usize = 12;

/// What a figure is about.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum StatSubject {
    Broker,
    Vhost(Arc<str>),
    /// A queue or an exchange.
    Hosted(OwnerId),
    Connection(ConnectionId),
    Channel(ConnectionId, u16),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StatGroup {
    Depths,
    /// What channels have done.
    Traffic,
    QueueFlow,
    ExchangeFlow,
    Data,
    Churn,
}

impl StatGroup {
    pub fn index(self, name: &str) -> usize {
        self.names().iter().position(|(known, _)| *known == name).expect("a figure of this group")
    }

    /// For each figure, its name and that of its details.
    pub fn names(self) -> &'static [(&'static str, &'static str)] {
        macro_rules! names {
            ($($name:ident)*) => { &[$((stringify!($name), concat!(stringify!($name), "_details"))),*] };
        }
        match self {
            Self::Depths => names!(messages messages_ready messages_unacknowledged),
            Self::Traffic => names!(
                publish deliver deliver_no_ack get get_no_ack deliver_get get_empty redeliver ack
                confirm return_unroutable drop_unroutable
            ),
            Self::QueueFlow => &Self::Traffic.names()[..9],
            Self::ExchangeFlow => names!(publish_in publish_out),
            Self::Data => names!(recv_oct send_oct),
            Self::Churn => names!(
                connection_created connection_closed channel_created channel_closed
                queue_declared queue_created queue_deleted
            ),
        }
    }
}

/// A group's values, in the order of its names.
#[derive(Clone, Copy, Debug)]
pub struct StatReading {
    pub group: StatGroup,
    pub values: [u64; WIDTH],
}

impl StatReading {
    pub fn new<const N: usize>(group: StatGroup, given: [u64; N]) -> Self {
        Self { group, values: std::array::from_fn(|index| given.get(index).copied().unwrap_or(0)) }
    }

    fn add(&mut self, more: &Self) {
        self.values.iter_mut().zip(more.values).for_each(|(total, more)| *total += more);
    }

    /// The figure `name`, which the group must have.
    pub fn get(&self, name: &str) -> u64 {
        self.values[self.group.index(name)]
    }
}

pub fn depths(queue: &Queue) -> StatReading {
    let (ready, unacked) = (queue.ready.count, queue.unacked.count);
    StatReading::new(StatGroup::Depths, [queue.total().count, ready, unacked])
}

pub fn queue_flow(queue: &Queue) -> StatReading {
    let counts = &queue.counters;
    let [deliver, no_ack, get, get_no_ack] = [counts.delivered, counts.delivered_no_ack, counts.got, counts.got_no_ack];
    let all = deliver + no_ack + get + get_no_ack;
    let values =
        [counts.published, deliver, no_ack, get, get_no_ack, all, counts.got_empty, counts.redelivered, counts.acked];
    StatReading::new(StatGroup::QueueFlow, values)
}

pub fn traffic(traffic: &Traffic) -> StatReading {
    use Count::{
        Acked, Confirmed, Delivered, DeliveredNoAck, Dropped, Got, GotEmpty, GotNoAck, Published, Redelivered, Returned,
    };
    let deliveries = [Delivered, DeliveredNoAck, Got, GotNoAck];
    let figures: [&[Count]; WIDTH] = [
        &[Published],
        &[Delivered],
        &[DeliveredNoAck],
        &[Got],
        &[GotNoAck],
        &deliveries,
        &[GotEmpty],
        &[Redelivered],
        &[Acked],
        &[Confirmed],
        &[Returned],
        &[Dropped],
    ];
    StatReading::new(StatGroup::Traffic, figures.map(|counts| counts.iter().map(|count| traffic.get(*count)).sum()))
}

pub fn exchange_flow(exchange: &HostedExchange) -> StatReading {
    StatReading::new(
        StatGroup::ExchangeFlow,
        [exchange.published_in.load(Relaxed), exchange.published_out.load(Relaxed)],
    )
}

pub fn data(client: &Client) -> StatReading {
    StatReading::new(StatGroup::Data, [client.received_bytes.load(Relaxed), client.sent_bytes.load(Relaxed)])
}

pub fn churn(broker: &Broker) -> StatReading {
    let (clients, queues) = (broker.clients.all(), &broker.services.queue_churn);
    let open_channels = clients.iter().map(|client| client.channels().len() as u64).sum();
    let [connections, channels] =
        [&broker.clients.connections_opened, &broker.clients.channels_opened].map(|count| count.load(Relaxed));
    let [declared, created, deleted] =
        [&queues.declared, &queues.created, &queues.deleted].map(|count| count.load(Relaxed));
    let closed = [connections.saturating_sub(clients.len() as u64), channels.saturating_sub(open_channels)];
    StatReading::new(StatGroup::Churn, [connections, closed[0], channels, closed[1], declared, created, deleted])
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
        depths: StatReading { group: StatGroup::Depths, values: [0; WIDTH] },
        traffic: StatReading { group: StatGroup::Traffic, values: [0; WIDTH] },
        consumers: 0,
    };

    pub fn sum(parts: &[Self]) -> Self {
        parts.iter().fold(Self::ZERO, |mut sum, part| {
            sum.depths.add(&part.depths);
            sum.traffic.add(&part.traffic);
            Self { consumers: sum.consumers + part.consumers, ..sum }
        })
    }
}

/// The totals of each of `vhosts`.
pub fn totals(broker: &Broker, vhosts: &[Arc<Vhost>]) -> Vec<Totals> {
    let sum = |(vhost, done): (&Arc<Vhost>, Traffic)| {
        let mut totals = Totals { traffic: traffic(&done), ..Totals::ZERO };
        for queue in vhost.queues() {
            let (depths, consumers) = queue.inspect(|queue| (depths(queue), queue.consumer_count()));
            totals.depths.add(&depths);
            totals.consumers += consumers as u64;
        }
        totals
    };
    vhosts.iter().zip(broker.clients.traffic(vhosts)).map(sum).collect()
}

fn read_everything(broker: &Broker) -> Vec<(StatSubject, StatReading)> {
    let (vhosts, mut readings) = (broker.vhosts(), vec![(StatSubject::Broker, churn(broker))]);
    let totals = totals(broker, &vhosts);
    let subjects = vhosts.iter().map(|vhost| StatSubject::Vhost(vhost.name.clone())).chain([StatSubject::Broker]);
    for (subject, totals) in subjects.zip(totals.iter().chain([&Totals::sum(&totals)])) {
        readings.extend([(subject.clone(), totals.depths), (subject, totals.traffic)]);
    }
    for vhost in &vhosts {
        for queue in vhost.queues() {
            let (depths, flow) = queue.inspect(|queue| (depths(queue), queue_flow(queue)));
            if [depths, flow].iter().any(|reading| reading.values != [0; WIDTH]) {
                readings.extend([depths, flow].map(|reading| (StatSubject::Hosted(queue.id), reading)));
            }
        }
        readings.extend(
            vhost.exchanges().iter().map(|exchange| (StatSubject::Hosted(exchange.id), exchange_flow(exchange))),
        );
    }
    for client in broker.clients.all() {
        readings.push((StatSubject::Connection(client.id), data(&client)));
        let channels = client.channels().into_iter();
        readings
            .extend(channels.map(|(number, stats)| (StatSubject::Channel(client.id, number), traffic(&stats.traffic))));
    }
    readings
}

/// Samples every figure at intervals, for as long as the broker runs.
pub(super) async fn keep_sampling(app: Weak<App>) {
    while let Some(app) = app.upgrade() {
        let sampled = crate::sys::failure::spawn_blocking(move || {
            app.history.record(app.broker.services.clock.now(), read_everything(&app.broker))
        });
        if sampled.await.is_err() {
            return;
        }
        crate::sys::clock::sleep(INTERVAL.to_duration()).await;
    }
}

impl Admin {
    pub(super) fn figures(&self, subject: &StatSubject, reading: &StatReading) -> Stats {
        let clock = self.broker().services.clock;
        self.app.history.figures(clock.now(), |time| clock.to_wall(time), subject, reading, &self.ranges)
    }
}
