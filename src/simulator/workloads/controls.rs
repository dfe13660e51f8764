//! Rates, ack timeouts, reject reasons, pausing and altering, on one queue with message groups.
//!
//! One client does everything in turn. It believes a get only once a later persistent publish on the same connection has
//! been confirmed, since that shows that the leader made the delivery and has stored all that went with it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::{CHECK_TIMEOUT, CLOCK_TOLERANCE};
use crate::message::Value;
use crate::simulator::client::{ClientResult, Received, SimulatedClient};
use crate::simulator::management::request;
use crate::simulator::messages::MessageId;
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};

const QUEUE: &str = "controls";
const PATH: &str = "/api/queues/%2F/controls";
const RATE: usize = 12;
const GROUP_RATE: usize = 5;
const INTERVAL: Duration = Duration::from_secs(3);
const ACK_TIMEOUT: Duration = Duration::from_secs(1);

struct ControlledQueue {
    simulation: Arc<Simulation>,
    random: fastrand::Rng,
    concurrency: usize,
    /// `None` while a request to change it has had no answer.
    is_paused: Option<bool>,
    /// The confirmed messages that have not been acknowledged in time.
    owed: BTreeSet<MessageId>,
    /// The latest confirmed message of each group that has had its first delivery.
    started: BTreeMap<i64, MessageId>,
    /// For each delivery, its group and the stretch of time in which it was made.
    deliveries: Vec<(i64, Range<Instant>)>,
    /// The reasons that the next deliveries of these messages must have.
    reasons: BTreeMap<MessageId, Vec<u8>>,
}

pub async fn run(simulation: Arc<Simulation>) {
    let mut random = simulation.new_random();
    let mut queue = ControlledQueue {
        simulation: simulation.clone(),
        concurrency: random.usize(1..4),
        random,
        is_paused: Some(false),
        owed: BTreeSet::new(),
        started: BTreeMap::new(),
        deliveries: Vec::new(),
        reasons: BTreeMap::new(),
    };
    let arguments = queue.random_arguments();
    let declare = async || SimulatedClient::connect(&simulation).await?.declare_queue(QUEUE, &arguments).await;
    while simulation.attempt(QUEUE, declare()).await.is_none() {}
    while simulation.is_busy() {
        simulation.attempt(QUEUE, queue.use_on_one_connection()).await;
    }
    simulation.faults.recovery().await;
    simulation.require(QUEUE, queue.drain()).await;
}

impl ControlledQueue {
    fn random_arguments(&mut self) -> Json {
        let mut arguments = pick(
            &mut self.random,
            &[
                json!({"x-queue-type": "classic"}),
                json!({"x-queue-type": "classic", "x-max-priority": 9, "x-queue-mode": "lazy"}),
                json!({"x-queue-type": "quorum", "x-delivery-limit": -1}),
                json!({"x-queue-type": "quorum", "x-delivery-limit": -1, "x-retry-delays": "100ms"}),
            ],
        );
        arguments["x-message-groups"] = true.into();
        arguments["x-group-concurrency"] = self.concurrency.into();
        arguments["x-delivery-rate"] = RATE.into();
        arguments["x-group-rate"] = GROUP_RATE.into();
        arguments["x-delivery-rate-interval"] = (INTERVAL.as_millis() as u64).into();
        arguments["x-ack-timeout"] = (ACK_TIMEOUT.as_millis() as u64).into();
        arguments
    }

    async fn use_on_one_connection(&mut self) -> ClientResult {
        let mut client = SimulatedClient::connect_publisher(&self.simulation).await?;
        while self.simulation.is_busy() {
            match self.random.u8(..40) {
                0 => self.set_paused(true).await?,
                1..8 if self.is_paused != Some(false) => self.set_paused(false).await?,
                8 | 9 => {
                    let arguments = self.random_arguments();
                    self.simulation.trace.note(format_args!("{QUEUE} is altered to {arguments}"));
                    request(self.simulation.random_node(), "PATCH", PATH, &json!({"arguments": arguments})).await?;
                }
                10..14 => self.publish(&mut client).await?,
                _ => self.take(&mut client).await?,
            }
            sleep(span(&mut self.random, 0..150)).await;
        }
        Ok(())
    }

    async fn set_paused(&mut self, is_paused: bool) -> ClientResult {
        let path = format!("{PATH}/{}", if is_paused { "pause" } else { "resume" });
        self.simulation.trace.note(&path);
        let was_known = self.is_paused.take().is_some();
        request(self.simulation.random_node(), "PUT", &path, &Json::Null).await?;
        // A request that had no answer may still take effect after this one.
        self.is_paused = was_known.then_some(is_paused);
        Ok(())
    }

    async fn publish(&mut self, client: &mut SimulatedClient) -> ClientResult {
        let group = Value::I64(self.random.i64(0..4));
        let mut message = self.simulation.new_message(&mut self.random).with_header("x-group-id", group);
        message.priority = Some(self.random.u8(..10));
        client.publish_confirmed("", QUEUE, &message).await?;
        self.owed.insert(message.id);
        Ok(())
    }

    async fn take(&mut self, client: &mut SimulatedClient) -> ClientResult {
        client.round_trip().await?;
        // A delivery that is lost on its way would replace its message's reason.
        let mut reasons = std::mem::take(&mut self.reasons);
        let began = Instant::now();
        let received = client.get(QUEUE).await?;
        let made = began..Instant::now();
        let reason = received.as_ref().and_then(|received| reasons.remove(&received.id));
        self.reasons = reasons;
        let Some(received) = received else { return Ok(()) };
        self.publish(client).await?;
        self.check(&received, made, reason);
        match self.random.u8(..8) {
            0 => self.let_time_out(client, &received).await,
            1..4 => {
                let note = self.simulation.new_message(&mut self.random);
                client.give_reason(&received, note.clone());
                client.next_confirmation().await?;
                client.reject(&received, true);
                client.round_trip().await?;
                self.publish(client).await?;
                // A longer or binary body would be cut or mended.
                let reason = String::from_utf8_lossy(&note.body()).into_owned();
                if began.elapsed() + CLOCK_TOLERANCE < ACK_TIMEOUT && reason.len() < 4096 {
                    self.reasons.insert(received.id, reason.into_bytes());
                }
                Ok(())
            }
            _ => {
                client.ack(&received);
                self.owed.remove(&received.id);
                client.flush().await
            }
        }
    }

    /// The late ack has to do nothing, so the message is still owed, unless a fault has held up its timeout.
    async fn let_time_out(&mut self, client: &mut SimulatedClient, received: &Received) -> ClientResult {
        sleep(ACK_TIMEOUT + CLOCK_TOLERANCE).await;
        client.ack(received);
        if !self.simulation.faults.are_absent() {
            self.owed.remove(&received.id);
        }
        client.round_trip().await
    }

    fn check(&mut self, received: &Received, made: Range<Instant>, reason: Option<Vec<u8>>) {
        let broken = |promise, how: &str| self.simulation.broken_for(received.id, promise, how);
        if self.is_paused == Some(true) {
            broken(Promise::ConfirmMeansSynced, "comes from a queue that is paused");
        }
        if reason.is_some_and(|reason| received.headers.get("x-reject-reason") != Some(Value::Text(&reason))) {
            broken(Promise::ConfirmMeansSynced, "has lost the reason for which it was requeued");
        }
        let group = received.headers.get("x-group-id").and_then(|group| group.as_integer()).unwrap_or(0);
        if !received.is_redelivered
            && self.owed.contains(&received.id)
            && self.started.insert(group, received.id) > Some(received.id)
        {
            broken(Promise::Compatibility, "starts after a later message of its group");
        }
        let is_recent = |earlier: &Range<Instant>| made.end + CLOCK_TOLERANCE < earlier.start + INTERVAL;
        self.deliveries.retain(|(_, earlier)| is_recent(earlier));
        let in_group = self.deliveries.iter().filter(|(other, _)| *other == group).count();
        if self.deliveries.len() >= RATE || in_group >= GROUP_RATE {
            broken(Promise::Compatibility, "is delivered past a rate");
        }
        self.deliveries.push((group, made));
    }

    async fn drain(&mut self) -> ClientResult {
        self.set_paused(false).await?;
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        client.consume(QUEUE, 5, &Json::Null).await?;
        while let Some(&missing) = self.owed.first() {
            let Some(received) = client.next_delivery(CHECK_TIMEOUT).await? else {
                self.simulation.broken_for(missing, Promise::ConfirmMeansSynced, "was confirmed, and never comes");
            };
            self.owed.remove(&received.id);
            client.ack(&received);
        }
        Ok(())
    }
}
