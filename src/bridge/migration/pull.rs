//! Bringing messages here from a queue of the old broker. Each is acknowledged there once it is synced here.
//!
//! What has been taken is not given back if that can be helped: it would count against the queue's delivery limit there.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::Migration;
use super::names::{exchange_behind, remote_outbox_target};
use super::pair::{PairDirection, PairRole, QueuePair};
use crate::bridge::client::{AmqpClient, ConsumeRequest, Inbound};
use crate::bridge::demand::Demand;
use crate::bridge::error::{LinkError, Result};
use crate::broker::Broker;
use crate::message::{Mark, Message, Parts, Properties, Property, Value};
use crate::sys::clock::{Instant, sleep};
use crate::vhost::HostedQueue;

const CONSUMER_TAG: &str = "leveret-migration";
/// Few messages are taken ahead of the consumers here, since those there may be as quick.
const LIVE_PREFETCH: u16 = 250;
const BACKLOG_PREFETCH: u16 = 4000;
/// One change takes no more.
const MAX_BATCH: usize = 1000;
const MAX_BATCH_BYTES: usize = 1 << 20;
const BUSY_PAUSE: Duration = Duration::from_millis(10);
const ALARM_PAUSE: Duration = Duration::from_millis(100);
/// A backlog whose next message does not come within this time has none, or will be looked at again.
const BACKLOG_SILENCE: Duration = Duration::from_secs(1);

pub fn take_batch(client: &mut AmqpClient) -> Vec<Inbound> {
    let mut batch = Vec::new();
    let mut bytes = 0;
    while batch.len() < MAX_BATCH
        && bytes < MAX_BATCH_BYTES
        && let Some(delivery) = client.inbox.take_delivery()
    {
        bytes += delivery.weight();
        batch.push(delivery);
    }
    batch
}

pub fn require_no_alarm(broker: &Broker) -> Result<()> {
    let refusal =
        |alarm: crate::broker::Alarm| LinkError::new(format!("this broker takes no messages: {}", alarm.reason()));
    broker.alarms.raised().next().map(refusal).map_or(Ok(()), Err)
}

/// Waits until the store has caught up, as a publisher would. An alarm may last, so it is an error.
pub async fn await_room(broker: &Broker) -> Result<()> {
    while require_no_alarm(broker).map(|()| broker.store().is_congested())? {
        sleep(BUSY_PAUSE).await;
    }
    Ok(())
}

pub struct Puller<'a> {
    /// Set while it serves consumers. Until it is cancelled, an alarm is waited out.
    pub stop: Option<&'a CancellationToken>,
    pub migration: &'a Migration,
    pub pair: &'a QueuePair,
    pub client: &'a mut AmqpClient,
}

impl Puller<'_> {
    fn consume(&mut self, prefetch: u16) {
        self.client.set_prefetch(prefetch);
        self.client.consume(ConsumeRequest { queue: &self.pair.there, tag: CONSUMER_TAG, ..Default::default() });
    }

    async fn wait_out(&mut self, alarm: LinkError) -> Result<()> {
        self.pair.link.fail(alarm);
        self.client.serve_during(sleep(ALARM_PAUSE)).await
    }

    fn is_stopped(&self) -> bool {
        self.stop.is_none_or(CancellationToken::is_cancelled)
    }

    /// Takes messages as the consumers here do, until they have left or it is stopped.
    pub async fn serve_consumers(&mut self) -> Result<()> {
        let (mut is_consuming, mut last_wanted) = (false, Instant::now());
        // The consumers' count of deliveries at which they have had as many as were brought.
        let mut even_at = 0;
        while self.pair.direction() == Some(PairDirection::Pull) && !self.is_stopped() {
            // What it could not store it would stop reading, and RabbitMQ would hang up again and again.
            if !is_consuming && let Err(alarm) = require_no_alarm(&self.migration.connector.broker) {
                self.wait_out(alarm).await?;
                continue;
            }
            let (demand, taken) = self.demand();
            even_at = even_at.max(taken.saturating_sub(LIVE_PREFETCH.into()));
            // Without the second rule, a backlog of newer messages here would keep the older ones waiting there.
            let is_wanted = demand == Demand::Unmet || taken > even_at || self.pair.is_auto_delete;
            if is_wanted && !is_consuming {
                self.consume(LIVE_PREFETCH);
            } else if is_consuming && !is_wanted {
                even_at += self.cancel().await?;
            }
            is_consuming = is_wanted;
            if is_wanted {
                last_wanted = Instant::now();
            }
            self.pair.is_consuming_there.store(is_consuming, Relaxed);
            if self.client.await_delivery(demand.interval(last_wanted.elapsed())).await? {
                even_at += self.import_batch(false).await?;
            }
            if self.client.inbox.awaited_replies == 0 {
                self.pair.link.note_running();
            }
        }
        if is_consuming {
            while self.pair.is_auto_delete && self.is_stopped() && self.client.await_delivery(BACKLOG_SILENCE).await? {
                self.import_batch(true).await?;
            }
            self.cancel().await?;
        }
        Ok(())
    }

    /// Also returns how many messages the queue here has given out.
    fn demand(&self) -> (Demand, u64) {
        let Some(queue) = self.pair.role.queue() else { return (Demand::Unmet, 0) };
        let is_stream = queue.kind() == crate::arguments::QueueType::Stream;
        let is_polled = self.pair.is_polled_here();
        queue.inspect(|queue| {
            let counters = &queue.counters;
            let demand = match Demand::of(queue, LIVE_PREFETCH.into(), i64::MIN) {
                _ if is_stream => Demand::Unmet,
                Demand::NoConsumer if is_polled && queue.ready.count == 0 => Demand::Unmet,
                demand => demand,
            };
            (demand, counters.delivered + counters.delivered_no_ack + counters.got + counters.got_no_ack)
        })
    }

    /// Moves the `expected` messages that the queue has, or as many as come. Returns how many those were.
    pub async fn move_backlog(&mut self, expected: u64) -> Result<u64> {
        if self.pair.is_auto_delete {
            return self.get_backlog(expected).await;
        }
        self.consume(BACKLOG_PREFETCH);
        let mut moved = 0;
        while moved < expected && self.client.await_delivery(BACKLOG_SILENCE).await? {
            moved += self.import_batch(true).await?;
        }
        Ok(moved + self.cancel().await?)
    }

    /// A consumer that is cut off would take an auto-delete queue with it, and gets do not.
    async fn get_backlog(&mut self, expected: u64) -> Result<u64> {
        let mut moved = 0;
        while moved < expected {
            for _ in 0..(expected - moved).min(LIVE_PREFETCH.into()) {
                self.client.get(&self.pair.there);
            }
            match self.import_until_answered().await? {
                0 => break,
                count => moved += count,
            }
        }
        Ok(moved)
    }

    async fn cancel(&mut self) -> Result<u64> {
        self.client.cancel(CONSUMER_TAG);
        self.import_until_answered().await
    }

    async fn import_until_answered(&mut self) -> Result<u64> {
        let mut moved = 0;
        loop {
            self.client.serve_until(|client| client.inbox.is_answered() || client.inbox.delivery_count() > 0).await?;
            if self.client.inbox.delivery_count() == 0 {
                return Ok(moved);
            }
            moved += self.import_batch(true).await?;
        }
    }

    async fn import_batch(&mut self, may_overfill: bool) -> Result<u64> {
        while let Err(alarm) = self.client.serve_during(await_room(&self.migration.connector.broker)).await? {
            if self.is_stopped() {
                return Err(alarm);
            }
            self.wait_out(alarm).await?;
        }
        let mut batch = take_batch(self.client);
        let messages: Vec<_> = batch.iter().map(|delivery| restored(&delivery.message)).collect();
        let requests = messages.iter().filter(|_| self.stop.is_some());
        for reply_to in requests.filter_map(|message| message.properties().get(Property::ReplyTo)) {
            self.migration.expect_reply(&self.pair.vhost, reply_to);
        }
        let count = match &self.pair.role {
            PairRole::Reply(address) => {
                for message in &messages {
                    self.pair.vhost.change().send_reply(address, message);
                }
                messages.len()
            }
            PairRole::Shared(queue)
            | PairRole::RemoteOutbox(queue)
            | PairRole::Stream(queue)
            | PairRole::Outbox(queue) => self.import(queue, &messages, may_overfill).await?,
        };
        self.client.inbox.put_back(batch.drain(count..));
        if let Some(last) = batch.last() {
            self.client.ack(last.tag, true);
        }
        self.pair.link.count_forwarded(count as u64);
        self.migration.link.count_forwarded(count as u64);
        Ok(count as u64)
    }

    async fn import(&mut self, queue: &Arc<HostedQueue>, messages: &[Message], may_overfill: bool) -> Result<usize> {
        let vhost = &self.pair.vhost;
        let (count, ticket) = vhost.import(queue, messages, may_overfill)?;
        self.client.serve_during(vhost.services.store.synced(ticket)).await??;
        if count == 0 {
            self.client.serve_during(sleep(BUSY_PAUSE)).await?;
        }
        Ok(count)
    }
}

/// A message without the traces of the migration's helpers. Its deaths count as recorded by this broker.
pub fn restored(message: &Message) -> Message {
    let mut parts = message.parts();
    let original = (parts.exchange, parts.routing_key);
    if parts.exchange.is_empty() {
        parts.routing_key = remote_outbox_target(parts.routing_key).unwrap_or(parts.routing_key);
    }
    parts.exchange = exchange_behind(parts.exchange).unwrap_or(parts.exchange);
    let reply_to = parts.properties.get(Property::ReplyTo).and_then(remote_outbox_target);
    let properties = reply_to.map(|name| parts.properties.with(&[(Property::ReplyTo, Some(name))]));
    let restored = match &properties {
        Some(properties) => {
            message.derive(Parts { properties: Properties::trusted(properties), ..parts }, &[], message.lineage())
        }
        None if original != (parts.exchange, parts.routing_key) => message.derive(parts, &[], message.lineage()),
        None => message.clone(),
    };
    let has_array = |name| matches!(parts.properties.header(name), Some(Value::Array(_)));
    let marks = [("x-death", Mark::Died), ("CC", Mark::Copied)].into_iter().filter(|(header, _)| has_array(*header));
    marks.fold(restored, |message, (_, mark)| message.marked(mark))
}
