//! Exactly once and in order: a publisher resends whatever was not confirmed to a queue that deduplicates, and
//! consumers that fail now and then must still get each group's messages one after another.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::CHECK_TIMEOUT;
use crate::message::Value;
use crate::simulator::client::{ClientResult, Received, SimulatedClient};
use crate::simulator::messages::{MessageId, Outgoing};
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};

const QUEUE: &str = "groups";

#[derive(Default)]
struct GroupMember {
    /// The message before it in its group.
    previous: Option<MessageId>,
    was_delivered_unmarked: bool,
    is_acked: bool,
}

struct OrderedGroups {
    simulation: Arc<Simulation>,
    messages: Mutex<BTreeMap<MessageId, GroupMember>>,
}

pub async fn run(simulation: Arc<Simulation>) {
    let mut random = simulation.new_random();
    let mut arguments = pick(&mut random, &[json!({"x-max-priority": 4}), json!({"x-queue-type": "quorum"})]);
    arguments["x-message-groups"] = true.into();
    arguments["x-message-deduplication"] = true.into();
    arguments["x-deduplicate-by"] = "message-id".into();
    arguments["x-cache-ttl"] = 1_800_000.into();
    arguments["x-delivery-limit"] = (-1).into();
    if random.bool() {
        arguments["x-retry-delays"] = "20ms 300ms".into();
    }
    let declare = async || SimulatedClient::connect(&simulation).await?.declare_queue(QUEUE, &arguments).await;
    while simulation.attempt(QUEUE, declare()).await.is_none() {}

    let workload = OrderedGroups { simulation: simulation.clone(), messages: Mutex::default() };
    tokio::join!(workload.keep_publishing(), workload.keep_consuming(), workload.keep_consuming());
    simulation.faults.recovery().await;
    simulation.require(QUEUE, workload.drain()).await;
}

impl OrderedGroups {
    async fn keep_publishing(&self) {
        let mut unconfirmed = VecDeque::new();
        let mut last_of_group = BTreeMap::new();
        while self.simulation.attempt(QUEUE, self.publish(&mut unconfirmed, &mut last_of_group)).await.is_none() {}
    }

    async fn publish(
        &self,
        unconfirmed: &mut VecDeque<Outgoing>,
        last_of_group: &mut BTreeMap<i32, MessageId>,
    ) -> ClientResult {
        let mut random = self.simulation.new_random();
        let mut client = SimulatedClient::connect_publisher(&self.simulation).await?;
        // It never waits for confirms, so the copies that do may arrive before their originals are synced.
        let mut hasty_client = SimulatedClient::connect(&self.simulation).await?;
        loop {
            if random.bool() {
                for message in unconfirmed.iter() {
                    hasty_client.publish("", QUEUE, message);
                }
                hasty_client.flush().await?;
                sleep(span(&mut random, 0..10)).await;
            }
            for message in unconfirmed.iter() {
                client.publish("", QUEUE, message);
            }
            while let Some((id, _)) = client.next_confirmation().await? {
                unconfirmed.retain(|message| message.id != id);
            }
            if !self.simulation.is_busy() {
                return Ok(());
            }
            sleep(span(&mut random, 0..150)).await;
            for _ in 0..random.u8(1..6) {
                let group = random.i32(0..5);
                let mut message = self.simulation.new_message(&mut random).with_header("x-group-id", Value::I32(group));
                message.priority = Some(random.u8(..10));
                let previous = last_of_group.insert(group, message.id);
                self.messages.lock().insert(message.id, GroupMember { previous, ..GroupMember::default() });
                unconfirmed.push_back(message);
            }
        }
    }

    async fn keep_consuming(&self) {
        let mut random = self.simulation.new_random();
        while self.simulation.is_busy() {
            self.simulation.attempt(QUEUE, self.consume_for_a_while(&mut random)).await;
            sleep(span(&mut random, 0..1000)).await;
        }
    }

    async fn consume_for_a_while(&self, random: &mut fastrand::Rng) -> ClientResult {
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        client.consume(QUEUE, pick(random, &[1, 10]), &Json::Null).await?;
        let end = Instant::now() + span(random, 0..3000);
        while Instant::now() < end {
            let Some(received) = client.next_delivery(span(random, 50..200)).await? else { continue };
            self.check(&received);
            sleep(span(random, 0..20)).await;
            if random.u8(..5) == 0 {
                client.reject(&received, true);
            } else {
                self.ack(&mut client, &received);
            }
        }
        client.flush().await
    }

    fn ack(&self, client: &mut SimulatedClient, received: &Received) {
        client.ack(received);
        self.messages.lock().entry(received.id).or_default().is_acked = true;
    }

    fn check(&self, received: &Received) {
        let mut messages = self.messages.lock();
        if let Some(previous) = messages[&received.id].previous.filter(|previous| !messages[previous].is_acked) {
            self.simulation.broken_for(
                previous,
                Promise::Compatibility,
                format_args!("is overtaken by {}", received.id),
            );
        }
        let message = messages.entry(received.id).or_default();
        if !received.is_redelivered && std::mem::replace(&mut message.was_delivered_unmarked, true) {
            self.simulation.broken_for(received.id, Promise::OneChangeOneCommit, "has got past deduplication twice");
        }
    }

    async fn drain(&self) -> ClientResult {
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        client.consume(QUEUE, 10, &Json::Null).await?;
        let first_missing = || self.messages.lock().iter().find(|(_, message)| !message.is_acked).map(|(id, _)| *id);
        while let Some(missing) = first_missing() {
            let Some(received) = client.next_delivery(CHECK_TIMEOUT).await? else {
                self.simulation.broken_for(missing, Promise::ConfirmMeansSynced, "was confirmed, and never comes");
            };
            self.check(&received);
            self.ack(&mut client, &received);
        }
        Ok(())
    }
}
