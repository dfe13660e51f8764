//! Every feature at once, including those that drop messages. What has entered must be held, settled, or dropped for
//! a reason that the metrics count.
//!
//! Each way out of a queue or an exchange leads to one queue at most, so a message never multiplies. The counters
//! start again with each broker, so the accounts are opened again on each connection.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use super::CHECK_TIMEOUT;
use super::policies::{apply_to, random_arguments, random_settings};
use crate::message::Value;
use crate::protocol::amqp091::codec::method::{ExchangeDelete, Method, QueuePurge};
use crate::simulator::client::{ClientResult, Confirmation, SimulatedClient};
use crate::simulator::management::{self, MetricSample, allow_refusal, request, set_policy};
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};

/// Also the name of the exchange that delays messages and holds half messages.
const PREFIX: &str = "accounts";
const QUEUES: usize = 4;

struct Accounts {
    simulation: Arc<Simulation>,
    random: fastrand::Rng,
    /// Each queue's name, whether it is a quorum queue, and its arguments.
    queues: Vec<(String, bool, Json)>,
    /// How many messages the metrics have to account for.
    expected: i64,
    half_messages: Vec<String>,
}

pub async fn run(simulation: Arc<Simulation>) {
    let mut random = simulation.new_random();
    let mut queues = Vec::new();
    for number in 0..QUEUES {
        let is_quorum = random.bool();
        let mut arguments = random_arguments(&mut random, is_quorum);
        if is_quorum && random.bool() {
            arguments["x-dead-letter-strategy"] = "at-least-once".into();
            arguments["x-overflow"] = "reject-publish".into();
        }
        simulation.trace.note(format_args!("{PREFIX}.{number} has {arguments}"));
        queues.push((format!("{PREFIX}.{number}"), is_quorum, arguments));
    }
    let mut accounts =
        Accounts { simulation: simulation.clone(), random, queues, expected: 0, half_messages: Vec::new() };
    while simulation.is_busy() {
        simulation.attempt(PREFIX, accounts.keep_on_one_connection()).await;
    }
    simulation.faults.recovery().await;
    simulation.require(PREFIX, accounts.keep_on_one_connection()).await;
}

/// How many of this workload's messages the broker holds or has dropped.
async fn accounted_for(simulation: &Simulation, node: Ipv4Addr) -> ClientResult<i64> {
    let counts = |MetricSample { name, labels, .. }: &&MetricSample| match name.as_str() {
        "rabbitmq_queue_messages" => labels.contains(PREFIX),
        "leveret_scheduled_messages" | "leveret_half_messages" | "leveret_messages_dropped_total" => true,
        _ => name.starts_with("rabbitmq_global_messages_dead_lettered_") && labels.contains("\"disabled\""),
    };
    let samples = management::metrics(simulation, node, "/metrics/per-object").await?;
    Ok(samples.iter().filter(counts).map(|sample| sample.value as i64).sum())
}

impl Accounts {
    async fn keep_on_one_connection(&mut self) -> ClientResult {
        let start = Instant::now();
        let mut client = SimulatedClient::connect_publisher(&self.simulation).await?;
        self.declare(&mut client).await?;
        self.open(client.node).await?;
        loop {
            for _ in 0..self.random.u8(10..60) {
                self.step(&mut client).await?;
                sleep(span(&mut self.random, 0..30)).await;
            }
            if !self.balance(&mut client, start).await? || !self.simulation.is_busy() {
                return Ok(());
            }
        }
    }

    async fn declare(&self, client: &mut SimulatedClient) -> ClientResult {
        // The first check would come long after the run, so no copy of a half message has to be counted.
        let arguments = json!({"x-delayed-exchange": true, "x-transaction-check-queue": "none", "x-transaction-timeout": 3_600_000});
        client.declare_exchange(PREFIX, "direct", &arguments).await?;
        for (name, _, arguments) in &self.queues {
            client.declare_queue(name, arguments).await?;
            client.bind(name, PREFIX, name).await?;
        }
        Ok(())
    }

    /// A reading that is taken while a message moves may miss it or count it twice, so several have to agree.
    async fn open(&mut self, node: Ipv4Addr) -> ClientResult {
        let mut agreeing = 0;
        while agreeing < 4 {
            sleep(span(&mut self.random, 20..80)).await;
            let reading = accounted_for(&self.simulation, node).await?;
            agreeing = if reading == self.expected { agreeing + 1 } else { 0 };
            self.expected = reading;
        }
        Ok(())
    }

    /// Returns whether the accounts add up. After a fault they need not, since the counters may be another
    /// leader's, or the requests of an earlier connection may have arrived late.
    async fn balance(&mut self, client: &mut SimulatedClient, opened: Instant) -> ClientResult<bool> {
        let began = Instant::now();
        loop {
            let found = accounted_for(&self.simulation, client.node).await?;
            client.round_trip().await?;
            let may_be_off = self.simulation.faults.disturbed_since(opened);
            let deadline = began + if may_be_off { Duration::from_secs(1) } else { CHECK_TIMEOUT };
            if found == self.expected {
                return Ok(true);
            } else if Instant::now() < deadline {
                sleep(Duration::from_millis(250)).await;
            } else if may_be_off {
                return Ok(false);
            } else {
                let how =
                    format_args!("{} messages should be held or counted as dropped, and {found} are", self.expected);
                self.simulation.broken(Promise::Accounting, how);
            }
        }
    }

    async fn step(&mut self, client: &mut SimulatedClient) -> ClientResult {
        let (queue, is_quorum, _) = pick(&mut self.random, &self.queues);
        let (other, ..) = pick(&mut self.random, &self.queues);
        let trace = self.simulation.trace.clone();
        let path = format!("/api/queues/%2F/{queue}");
        match self.random.u8(..40) {
            0 => {
                trace.note(format_args!("{queue} is purged"));
                client.call(Method::QueuePurge(QueuePurge { queue: queue.as_bytes(), ..Default::default() })).await?;
            }
            1 => {
                trace.note(format_args!("{queue} is deleted"));
                client.delete_queue(&queue).await?;
                self.declare(client).await?;
            }
            2 if self.random.u8(..4) == 0 => {
                trace.note("the exchange is deleted");
                let delete = ExchangeDelete { exchange: PREFIX.as_bytes(), ..Default::default() };
                client.call(Method::ExchangeDelete(delete)).await?;
                self.declare(client).await?;
            }
            3 => {
                trace.note(format_args!("{queue} is moved to {other}"));
                allow_refusal(
                    request(client.node, "POST", &format!("{path}/move"), &json!({"to_queue": other})).await,
                )?;
            }
            4 => {
                trace.note(format_args!("{queue} is redriven"));
                allow_refusal(request(client.node, "POST", &format!("{path}/redrive"), &json!({})).await)?;
            }
            5..9 => {
                let mut settings = random_settings(&mut self.random, is_quorum);
                if self.random.u8(..4) > 0 {
                    settings.insert(
                        "dead-letter-exchange".into(),
                        pick(&mut self.random, &["", "", PREFIX, "none"]).into(),
                    );
                    settings.insert("dead-letter-routing-key".into(), other.into());
                }
                trace.note(format_args!("{queue} gets the policy {}", Json::from(settings.clone())));
                set_policy(client.node, &queue, apply_to(is_quorum), settings.into()).await?;
            }
            9..12 => self.decide_half_message(client).await?,
            12..22 => self.take(client, &queue).await?,
            _ => self.publish(client, &queue).await?,
        }
        Ok(())
    }

    async fn publish(&mut self, client: &mut SimulatedClient, queue: &str) -> ClientResult {
        for _ in 0..self.random.u8(1..8) {
            let random = &mut self.random;
            let mut message = self.simulation.new_message(random);
            message.is_persistent = random.u8(..4) > 0;
            message.priority = Some(random.u8(..10));
            message.expiration = (random.u8(..6) == 0).then(|| pick(random, &[0, 100]));
            message.headers.push("x-group-id", Value::I32(random.i32(0..4)));
            match random.u8(..8) {
                0 => message.headers.push("x-delay", Value::I64(pick(random, &[10, 700]))),
                1 => {
                    let id = self.half_messages.push_mut(message.id.0.to_string());
                    message.headers.push("x-transaction", Value::text("prepare"));
                    message.headers.push("x-transaction-id", Value::text(id));
                }
                _ => {}
            }
            client.publish(PREFIX, queue, &message);
            // It is sent twice, so that a queue that deduplicates has something to drop.
            if random.u8(..8) == 0 && message.headers.get("x-transaction").is_none() {
                client.publish(PREFIX, queue, &message);
            }
        }
        while let Some((_, confirmation)) = client.next_confirmation().await? {
            self.expected += i64::from(confirmation != Confirmation::Returned);
        }
        Ok(())
    }

    async fn decide_half_message(&mut self, client: &mut SimulatedClient) -> ClientResult {
        let Some(id) = self.half_messages.pop() else { return Ok(()) };
        let step = pick(&mut self.random, &["commit", "commit", "rollback"]);
        self.simulation.trace.note(format_args!("{step} of half message {id}"));
        let message = self.simulation.new_message(&mut self.random);
        let message =
            message.with_header("x-transaction", Value::text(step)).with_header("x-transaction-id", Value::text(&id));
        client.publish_confirmed(PREFIX, "", &message).await.map(drop)
    }

    async fn take(&mut self, client: &mut SimulatedClient, queue: &str) -> ClientResult {
        let mut taken = Vec::new();
        for _ in 0..self.random.u8(1..6) {
            taken.extend(client.get(queue).await?);
        }
        self.random.shuffle(&mut taken);
        for received in &taken {
            match self.random.u8(..3) {
                0 => {
                    client.ack(received);
                    self.expected -= 1;
                }
                choice => client.reject(received, choice == 1),
            }
        }
        client.round_trip().await
    }
}
