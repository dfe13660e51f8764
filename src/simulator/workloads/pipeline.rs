//! Every feature at once, arranged so that none may lose a message.
//!
//! Messages are published plainly, with a delay or as half messages, and fan out to *branches*. A branch is a work
//! queue with random features and changing policies, and a queue for its dead letters. So each confirmed message has
//! to be acknowledged in one of the two queues of every branch, and must never be in both.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::policies::{apply_to, random_arguments, random_settings};
use super::{CHECK_TIMEOUT, CLOCK_TOLERANCE, QUIET_TIME};
use crate::message::Value;
use crate::protocol::amqp091::codec::method::{Method, TxCommit, TxSelect};
use crate::simulator::client::{ClientResult, Confirmation, Received, SimulatedClient};
use crate::simulator::management::{allow_refusal, request, set_policy};
use crate::simulator::messages::{MessageId, Outgoing};
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};

const COLOURS: [&str; 3] = ["red", "green", "blue"];

struct Branch {
    work: String,
    dead: String,
    arguments: Json,
    is_quorum: bool,
    /// It dead-letters at least once, so its dead-letter queue may be full.
    keeps_dead_letters: bool,
    /// Its policies may set an ack timeout. No ack is then known to have counted, and a prefetch is no bound.
    times_out: bool,
}

/// What the publisher knows of a message.
struct Sent {
    is_persistent: bool,
    is_confirmed: bool,
    /// `None` for a half message that has not been committed.
    not_before: Option<Instant>,
}

/// What consumers have done with one branch's copy of a message.
#[derive(Default)]
struct CopyHistory {
    /// The queues that have delivered it without `redelivered`.
    first_deliveries: Vec<String>,
    is_acked: bool,
    /// Its ack is known to have taken effect for good.
    is_gone: bool,
}

struct Pipeline {
    simulation: Arc<Simulation>,
    name: String,
    branches: Vec<Branch>,
    /// Whether operators send dead letters back, so that they enter a queue a second time.
    redrives: bool,
    sent: Mutex<BTreeMap<MessageId, Sent>>,
    /// By message and work queue.
    copies: Mutex<BTreeMap<(MessageId, String), CopyHistory>>,
}

impl Branch {
    fn new(name: String, random: &mut fastrand::Rng) -> Self {
        let is_quorum = random.bool();
        let mut branch = Self {
            dead: format!("{name}.dead"),
            work: name,
            arguments: Json::Null,
            is_quorum,
            keeps_dead_letters: is_quorum && random.bool(),
            times_out: random.u8(..4) == 0,
        };
        branch.arguments = branch.random_arguments(random, is_quorum);
        if random.u8(..8) == 0 {
            branch.arguments["x-single-active-consumer"] = true.into();
        }
        branch
    }

    fn random_arguments(&self, random: &mut fastrand::Rng, is_quorum: bool) -> Json {
        let mut arguments = random_arguments(random, is_quorum);
        arguments["x-dead-letter-exchange"] = "".into();
        arguments["x-dead-letter-routing-key"] = self.dead.as_str().into();
        if self.keeps_dead_letters {
            arguments["x-dead-letter-strategy"] = "at-least-once".into();
            arguments["x-overflow"] = "reject-publish".into();
        }
        arguments
    }

    fn may_have_single_active_consumer(&self) -> bool {
        !self.arguments["x-single-active-consumer"].is_null()
    }

    /// Other arguments, of either type if the branch allows that.
    fn random_alteration(&self, random: &mut fastrand::Rng) -> Json {
        let is_quorum = self.keeps_dead_letters || random.bool();
        let mut arguments = self.random_arguments(random, is_quorum);
        arguments["x-queue-type"] = if is_quorum { "quorum" } else { "classic" }.into();
        arguments["x-single-active-consumer"] = (self.may_have_single_active_consumer() && random.bool()).into();
        json!({"arguments": arguments, "force": true})
    }
}

pub async fn run(simulation: Arc<Simulation>, name: String) {
    let mut random = simulation.new_random();
    let pipeline = Pipeline {
        simulation: simulation.clone(),
        branches: (0..random.u8(1..=2)).map(|number| Branch::new(format!("{name}.{number}"), &mut random)).collect(),
        name,
        redrives: random.u8(..3) == 0,
        sent: Mutex::default(),
        copies: Mutex::default(),
    };
    while simulation.attempt(&pipeline.name, pipeline.declare()).await.is_none() {}
    let consumers =
        pipeline.branches.iter().flat_map(|branch| [branch; 2]).map(|branch| pipeline.keep_consuming(branch));
    tokio::join!(pipeline.keep_publishing(), pipeline.keep_operating(), join_all(consumers));
    simulation.faults.recovery().await;
    for branch in &pipeline.branches {
        simulation.require(&branch.work, pipeline.drain(branch)).await;
    }
}

impl Pipeline {
    async fn declare(&self) -> ClientResult {
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        let checks = format!("{}.checks", self.name);
        client.declare_queue(&checks, &json!({"x-max-length": 5})).await?;
        let arguments = json!({"x-delayed-exchange": true, "x-transaction-check-queue": checks,
            "x-transaction-timeout": 50, "x-transaction-check-interval": 300, "x-transaction-check-limit": 3});
        client.declare_exchange(&self.name, "fanout", &arguments).await?;
        for branch in &self.branches {
            self.simulation.trace.note(format_args!("{} has {}", branch.work, branch.arguments));
            client.declare_queue(&branch.dead, &json!({})).await?;
            client.declare_queue(&branch.work, &branch.arguments).await?;
            client.bind(&branch.work, &self.name, "").await?;
        }
        Ok(())
    }

    async fn keep_publishing(&self) {
        // The half messages whose `prepare` has been confirmed. They outlast connections.
        let mut prepared = Vec::new();
        while self.simulation.is_busy() {
            self.simulation.attempt(&self.name, self.publish_on_one_connection(&mut prepared)).await;
        }
    }

    fn new_message(&self, random: &mut fastrand::Rng) -> Outgoing {
        let mut message = self.simulation.new_message(random);
        message.is_persistent = random.u8(..5) > 0;
        message.priority = random.bool().then(|| random.u8(..10));
        // A message that is moved to the dead-letter queue keeps its expiration, and would be dropped there.
        message.expiration = (random.u8(..5) == 0 && !self.redrives).then(|| pick(random, &[0, 0, 50, 1500]));
        message.headers.push("colour", Value::text(pick(random, &COLOURS)));
        message.headers.push("x-group-id", Value::I32(random.i32(0..6)));
        let sent = Sent { is_persistent: message.is_persistent, is_confirmed: false, not_before: None };
        self.sent.lock().insert(message.id, sent);
        message
    }

    fn update(&self, id: MessageId, change: impl FnOnce(&mut Sent)) {
        self.sent.lock().entry(id).and_modify(change);
    }

    async fn publish_on_one_connection(&self, prepared: &mut Vec<MessageId>) -> ClientResult {
        let mut random = self.simulation.new_random();
        let mut client = SimulatedClient::connect_publisher(&self.simulation).await?;
        while self.simulation.is_busy() {
            match random.u8(..8) {
                0 => {
                    let message = self.new_message(&mut random);
                    let id = message.id;
                    let message = as_step(message, "prepare", id);
                    if client.publish_confirmed(&self.name, "", &message).await? == Confirmation::Accepted {
                        prepared.push(id);
                    }
                }
                1 if !prepared.is_empty() => self.decide(&mut client, prepared, &mut random).await?,
                _ => self.publish_batch(&mut client, &mut random).await?,
            }
            sleep(span(&mut random, 0..80)).await;
        }
        Ok(())
    }

    /// Commits one of the `prepared` half messages or rolls it back. After a commit with no answer, it stays among them.
    async fn decide(
        &self,
        client: &mut SimulatedClient,
        prepared: &mut Vec<MessageId>,
        random: &mut fastrand::Rng,
    ) -> ClientResult {
        let id = prepared.swap_remove(random.usize(..prepared.len()));
        let commits = random.u8(..4) > 0;
        let step = if commits { "commit" } else { "rollback" };
        if commits {
            self.update(id, |sent| sent.not_before = Some(Instant::now()));
        }
        self.simulation.trace.note_message(id, step);
        let decision = as_step(self.simulation.new_message(random), step, id);
        let confirmation = client.publish_confirmed(&self.name, "", &decision).await;
        prepared.extend((commits && confirmation.is_err()).then_some(id));
        let confirmation = confirmation?;
        self.simulation.trace.note_message(id, format_args!("{step}: {confirmation:?}"));
        // A commit that is returned has found no half message, and then the message will be missed.
        self.update(id, |sent| sent.is_confirmed = commits && confirmation != Confirmation::Nacked);
        Ok(())
    }

    async fn publish_batch(&self, client: &mut SimulatedClient, random: &mut fastrand::Rng) -> ClientResult {
        for _ in 0..random.u8(1..8) {
            let mut message = self.new_message(random);
            let delay = if random.u8(..4) == 0 { pick(random, &[1, 200, 3000]) } else { 0 };
            if delay > 0 {
                message.headers.push("x-delay", Value::I64(delay as i64));
            }
            self.update(message.id, |sent| sent.not_before = Some(Instant::now() + Duration::from_millis(delay)));
            client.publish(&self.name, "", &message);
        }
        while let Some((id, confirmation)) = client.next_confirmation().await? {
            self.update(id, |sent| sent.is_confirmed = confirmation != Confirmation::Nacked);
        }
        Ok(())
    }

    async fn keep_operating(&self) {
        let mut random = self.simulation.new_random();
        while self.simulation.is_busy() {
            self.simulation.attempt(&self.name, self.operate(&mut random)).await;
            sleep(span(&mut random, 0..1200)).await;
        }
    }

    /// Does one thing that an operator might.
    async fn operate(&self, random: &mut fastrand::Rng) -> ClientResult {
        let node = self.simulation.random_node();
        let branch = &self.branches[random.usize(..self.branches.len())];
        let Branch { work, dead, .. } = branch;
        let path = format!("/api/queues/%2F/{work}");
        match random.u8(..9) {
            0 if self.redrives => {
                allow_refusal(request(node, "POST", &format!("/api/queues/%2F/{dead}/redrive"), &json!({})).await)
            }
            1 if self.redrives => {
                let [from, to] = if random.bool() { [work, dead] } else { [dead, work] };
                let selection = json!({"to_queue": to, "filter": "colour <> 'red'", "count": 30});
                allow_refusal(request(node, "POST", &format!("/api/queues/%2F/{from}/move"), &selection).await)
            }
            2 if branch.keeps_dead_letters => {
                let limit = pick(random, &[json!({}), json!({"max-length": 2, "overflow": "reject-publish"})]);
                self.simulation.trace.note(format_args!("{dead} gets the policy {limit}"));
                set_policy(node, dead, "queues", limit).await
            }
            3 => {
                let alteration = branch.random_alteration(random);
                self.simulation.trace.note(format_args!("{work} is altered to {alteration}"));
                request(node, "PATCH", &path, &alteration).await.map(drop)
            }
            4 => {
                self.simulation.trace.note(format_args!("{work} is paused for a moment"));
                request(node, "PUT", &format!("{path}/pause"), &Json::Null).await?;
                sleep(span(random, 0..500)).await;
                request(node, "PUT", &format!("{path}/resume"), &Json::Null).await.map(drop)
            }
            5 => request(node, "GET", &format!("{path}/unacked"), &Json::Null).await.map(drop),
            _ => {
                let mut settings = random_settings(random, branch.is_quorum);
                if branch.times_out && random.bool() {
                    settings.insert("ack-timeout".into(), pick(random, &[1, 30, 400]).into());
                }
                if branch.keeps_dead_letters {
                    settings.remove("overflow");
                }
                self.simulation.trace.note(format_args!("{work} gets the policy {}", Json::from(settings.clone())));
                set_policy(node, work, apply_to(branch.is_quorum), settings.into()).await
            }
        }
    }

    async fn keep_consuming(&self, branch: &Branch) {
        let mut random = self.simulation.new_random();
        while self.simulation.is_busy() {
            self.simulation.attempt(&branch.work, self.consume_for_a_while(branch, &mut random)).await;
            sleep(span(&mut random, 0..1500)).await;
        }
    }

    async fn consume_for_a_while(&self, branch: &Branch, random: &mut fastrand::Rng) -> ClientResult {
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        let queue = if random.u8(..4) == 0 { &branch.dead } else { &branch.work };
        let in_transactions = random.u8(..4) == 0;
        if in_transactions {
            client.call(Method::TxSelect(TxSelect {})).await?;
        }
        // With no prefetch it uses `basic.get`, which a quorum queue with a single active consumer refuses.
        let may_get = !branch.may_have_single_active_consumer();
        let prefetch = pick(random, &[(!may_get).then_some(2), Some(1), Some(5), Some(50)]);
        let colour = (prefetch.is_some() && random.u8(..4) == 0).then(|| pick(random, &COLOURS));
        if let Some(prefetch) = prefetch {
            let filter = colour.map(|colour| json!({"x-filter-jms-selector": format!("colour = '{colour}'")}));
            client.consume(queue, prefetch, &filter.unwrap_or_default()).await?;
        }
        let mut held = Vec::new();
        let mut acked = Vec::new();
        let end = Instant::now() + span(random, 0..2500);
        while Instant::now() < end {
            let pause = span(random, 1..100);
            let received =
                if prefetch.is_some() { client.next_delivery(pause).await? } else { client.get(queue).await? };
            if let Some(received) = received {
                self.note_delivery(branch, &received);
                if colour.is_some_and(|colour| received.headers.get("colour") != Some(Value::text(colour))) {
                    self.simulation.broken_for(
                        received.id,
                        Promise::Compatibility,
                        "does not match its consumer's filter",
                    );
                }
                held.push(received);
            } else if prefetch.is_none() {
                sleep(pause).await;
            }
            if !branch.times_out
                && prefetch.is_some_and(|prefetch| held.len() + client.deliveries_waiting() > prefetch.into())
            {
                self.simulation.broken(Promise::Compatibility, format_args!("{queue} delivers past the prefetch"));
            }
            while !held.is_empty() && random.u8(..3) > 0 {
                let received = held.swap_remove(random.usize(..held.len()));
                acked.extend(self.settle(&mut client, branch, &received, random));
            }
            if in_transactions && random.bool() {
                client.call(Method::TxCommit(TxCommit {})).await?;
                self.note_gone(branch, std::mem::take(&mut acked));
            }
        }
        if in_transactions {
            client.call(Method::TxCommit(TxCommit {})).await?;
        } else if random.bool() {
            // The connection just ends, as when an application crashes.
            return client.flush().await;
        }
        client.close().await?;
        if in_transactions || self.simulation.faults.are_absent() {
            self.note_gone(branch, acked);
        }
        Ok(())
    }

    /// Acks or rejects a message. Returns its id if it was acked.
    fn settle(
        &self,
        client: &mut SimulatedClient,
        branch: &Branch,
        received: &Received,
        random: &mut fastrand::Rng,
    ) -> Option<MessageId> {
        let choice = random.u8(..10);
        if choice < 4 {
            if random.bool() {
                client.give_reason(received, self.simulation.new_message(random));
            }
            client.reject(received, choice < 2 || received.queue == branch.dead);
            return None;
        }
        client.ack(received);
        self.copies.lock().entry((received.id, branch.work.clone())).or_default().is_acked = true;
        Some(received.id)
    }

    fn note_gone(&self, branch: &Branch, ids: Vec<MessageId>) {
        for id in ids.into_iter().filter(|_| !branch.times_out) {
            self.simulation.trace.note_message(id, format_args!("its ack in {} is final", branch.work));
            self.copies.lock().entry((id, branch.work.clone())).or_default().is_gone = true;
        }
    }

    fn note_delivery(&self, branch: &Branch, received: &Received) {
        let broken = |promise, how: &str| self.simulation.broken_for(received.id, promise, how);
        match self.sent.lock()[&received.id].not_before {
            None => broken(Promise::OneChangeOneCommit, "is a half message, and was never committed"),
            Some(due) if Instant::now() + CLOCK_TOLERANCE < due => broken(Promise::Compatibility, "is early"),
            Some(_) => {}
        }
        let mut copies = self.copies.lock();
        let copy = copies.entry((received.id, branch.work.clone())).or_default();
        // During a fault this may be an old delivery, from a leader that was cut off or over a link that was.
        if copy.is_gone && !self.simulation.faults.disturbed_since(Instant::now()) {
            broken(Promise::ConfirmMeansSynced, "is back, although its ack was final");
        }
        if !received.is_redelivered && !self.redrives {
            if copy.first_deliveries.contains(&received.queue) {
                broken(Promise::Compatibility, "comes from one queue twice without `redelivered`");
            }
            copy.first_deliveries.push(received.queue.clone());
        }
    }

    /// The messages that have to be in the branch still.
    fn owed(&self, branch: &Branch) -> BTreeSet<MessageId> {
        let keeps_transient = self.simulation.faults.are_absent();
        let copies = self.copies.lock();
        let is_acked = |id| copies.get(&(id, branch.work.clone())).is_some_and(|copy| copy.is_acked);
        let is_kept = |sent: &Sent| sent.is_confirmed && (sent.is_persistent || keeps_transient);
        self.sent.lock().iter().filter(|(id, sent)| is_kept(sent) && !is_acked(**id)).map(|(id, _)| *id).collect()
    }

    async fn drain(&self, branch: &Branch) -> ClientResult {
        let node = self.simulation.random_node();
        request(node, "PUT", &format!("/api/queues/%2F/{}/resume", branch.work), &Json::Null).await?;
        if branch.times_out {
            set_policy(node, &branch.work, "queues", json!({})).await?;
        }
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        client.consume(&branch.work, 100, &Json::Null).await?;
        client.consume(&branch.dead, 100, &Json::Null).await?;
        let mut owed = self.owed(branch);
        let mut drained = BTreeSet::new();
        loop {
            let limit = if owed.is_empty() { 2 * QUIET_TIME } else { CHECK_TIMEOUT };
            let Some(received) = client.next_delivery(limit).await? else { break };
            self.note_delivery(branch, &received);
            if !drained.insert(received.id) {
                let how = format_args!("was in the branch {} twice", branch.work);
                self.simulation.broken_for(received.id, Promise::OneChangeOneCommit, how);
            }
            owed.remove(&received.id);
            client.ack(&received);
        }
        if let Some(id) = owed.first() {
            let promise =
                if self.simulation.faults.are_absent() { Promise::Accounting } else { Promise::ConfirmMeansSynced };
            self.simulation.broken_for(
                *id,
                promise,
                format_args!("was confirmed, and is missing from {}", branch.work),
            );
        }
        Ok(())
    }
}

/// Makes `message` a step of the half message `id`.
fn as_step(message: Outgoing, step: &str, id: MessageId) -> Outgoing {
    message
        .with_header("x-transaction", Value::text(step))
        .with_header("x-transaction-id", Value::text(&id.0.to_string()))
}
