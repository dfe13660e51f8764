//! Bringing messages here from a queue of the old broker. Each is acknowledged there once it is synced here.

use std::sync::Arc;
use std::time::Duration;

use super::Migration;
use super::names::{exchange_behind, mirrored_by};
use super::pair::{PairDirection, PairRole, QueuePair};
use crate::bridge::client::{AmqpClient, ConsumeRequest, Inbound};
use crate::bridge::demand::Demand;
use crate::bridge::error::{LinkError, Result};
use crate::broker::Broker;
use crate::message::{Mark, Message, Parts, Properties, Property, Value};
use crate::sys::clock::{sleep, timeout};
use crate::vhost::HostedQueue;

const CONSUMER_TAG: &str = "leveret-migration";
/// Few messages are taken ahead of the consumers here, since those there may be as quick.
const LIVE_PREFETCH: u16 = 250;
const BACKLOG_PREFETCH: u16 = 4000;
/// One change takes no more.
const MAX_BATCH: usize = 1000;
const MAX_BATCH_BYTES: usize = 1 << 20;
const BUSY_PAUSE: Duration = Duration::from_millis(10);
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

/// Waits until the store has caught up, as a publisher would. An alarm may last, so it is an error.
pub async fn await_room(broker: &Broker) -> Result<()> {
    loop {
        if let Some(alarm) = broker.alarms.raised().next() {
            return Err(LinkError::new(format!("this broker takes no messages: {}", alarm.reason())));
        } else if !broker.store().is_congested() {
            return Ok(());
        }
        sleep(BUSY_PAUSE).await;
    }
}

pub struct Puller<'a> {
    pub migration: &'a Migration,
    pub pair: &'a QueuePair,
    pub client: &'a mut AmqpClient,
}

impl Puller<'_> {
    fn consume(&mut self, prefetch: u16) {
        self.client.set_prefetch(prefetch);
        self.client.consume(ConsumeRequest { queue: &self.pair.there, tag: CONSUMER_TAG, ..Default::default() });
    }

    /// Returns whether a delivery has come within `limit`.
    async fn await_delivery(&mut self, limit: Duration) -> Result<bool> {
        let arrived = timeout(limit, self.client.serve_until(|client| client.inbox.delivery_count() > 0)).await;
        arrived.map_or(Ok(false), |outcome| outcome.map(|()| true))
    }

    /// Takes messages as the consumers here do, until they have left or `is_stopped`.
    pub async fn serve_consumers(&mut self, is_stopped: impl Fn() -> bool) -> Result<()> {
        let mut is_consuming = false;
        // The consumers' count of deliveries at which they have had as many as were brought.
        let mut even_at = 0;
        while self.pair.direction() == Some(PairDirection::Pull) && !is_stopped() {
            let (demand, taken) = self.demand();
            even_at = even_at.max(taken.saturating_sub(LIVE_PREFETCH.into()));
            // Without the second rule, a backlog of newer messages here would keep the older ones waiting there.
            let is_wanted = demand == Demand::Unmet || taken > even_at || self.pair.is_auto_delete;
            if is_wanted && !is_consuming {
                self.consume(LIVE_PREFETCH);
            } else if is_consuming && !is_wanted {
                even_at += self.cancel(true).await?;
            }
            is_consuming = is_wanted;
            if self.await_delivery(demand.interval()).await? {
                even_at += self.import_batch(true).await?;
            }
            if self.client.inbox.awaited_replies == 0 {
                self.pair.link.note_running();
            }
        }
        if is_consuming {
            while self.pair.is_auto_delete && is_stopped() && self.await_delivery(BACKLOG_SILENCE).await? {
                self.import_batch(true).await?;
            }
            self.cancel(true).await?;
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
        self.consume(BACKLOG_PREFETCH);
        let mut moved = 0;
        while moved < expected && self.await_delivery(BACKLOG_SILENCE).await? {
            moved += self.import_batch(false).await?;
        }
        Ok(moved + self.cancel(false).await?)
    }

    /// What is on its way is kept, since giving it back would mark it as redelivered and count against its limit.
    async fn cancel(&mut self, is_live: bool) -> Result<u64> {
        self.client.cancel(CONSUMER_TAG);
        let mut moved = 0;
        loop {
            self.client
                .serve_until(|client| client.inbox.awaited_replies == 0 || client.inbox.delivery_count() > 0)
                .await?;
            if self.client.inbox.delivery_count() == 0 {
                return Ok(moved);
            }
            moved += self.import_batch(is_live).await?;
        }
    }

    async fn import_batch(&mut self, is_live: bool) -> Result<u64> {
        let broker = &self.migration.connector.broker;
        self.client.serve_during(await_room(broker)).await??;
        let mut batch = take_batch(self.client);
        let messages: Vec<_> = batch.iter().map(|delivery| restored(&delivery.message)).collect();
        for reply_to in
            messages.iter().filter(|_| is_live).filter_map(|message| message.properties().get(Property::ReplyTo))
        {
            self.migration.expect_reply(&self.pair.vhost, reply_to);
        }
        let count = match &self.pair.role {
            PairRole::Reply(address) => {
                messages.iter().for_each(|message| self.pair.vhost.import_reply(address, message));
                messages.len()
            }
            PairRole::Shared(queue) | PairRole::Mirror(queue) | PairRole::Stream(queue) | PairRole::Outbox(queue) => {
                self.import(queue, &messages, is_live).await?
            }
        };
        self.client.inbox.put_back(batch.drain(count..));
        if let Some(last) = batch.last() {
            self.client.ack(last.tag, true);
        }
        self.pair.link.count_forwarded(count as u64);
        self.migration.link.count_forwarded(count as u64);
        Ok(count as u64)
    }

    /// A queue that is full is waited for only while it has consumers to make room.
    async fn import(&mut self, queue: &Arc<HostedQueue>, messages: &[Message], is_live: bool) -> Result<usize> {
        let vhost = &self.pair.vhost;
        let (count, ticket) = vhost.import(queue, messages)?;
        self.client.serve_during(vhost.services.store.synced(ticket)).await??;
        if count == 0 && !messages.is_empty() {
            if !is_live || self.pair.direction() != Some(PairDirection::Pull) {
                return Err(LinkError::new("the queue here is full, and refuses the messages"));
            }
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
        parts.routing_key = mirrored_by(parts.routing_key).unwrap_or(parts.routing_key);
    }
    parts.exchange = exchange_behind(parts.exchange).unwrap_or(parts.exchange);
    let reply_to = parts.properties.get(Property::ReplyTo).and_then(mirrored_by);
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
