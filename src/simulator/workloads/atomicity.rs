//! Fan-outs and transactions go to queues that nobody reads until the end. Each must then be there whole or not at
//! all, in order, and certainly if it was confirmed. The backlog also makes the queues page.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::drain;
use crate::protocol::amqp091::codec::method::{Method, TxCommit, TxRollback, TxSelect};
use crate::simulator::client::{ClientResult, Confirmation, Received, SimulatedClient};
use crate::simulator::messages::MessageId;
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::sleep;

const EXCHANGE: &str = "atomic";
/// Longer than any run, and shorter than a step of the wall clock, which must not expire anything.
const TTL: u64 = 30 * 60_000;

#[derive(Clone, Copy, PartialEq)]
enum Answer {
    None,
    Confirmed,
    RolledBack,
}

struct Publish {
    /// The first message on the same connection.
    connection: MessageId,
    /// The first message of the same transaction, or this message.
    transaction: MessageId,
    is_persistent: bool,
    answer: Answer,
}

struct Atomicity {
    simulation: Arc<Simulation>,
    queues: Vec<(String, Json)>,
    publishes: Mutex<BTreeMap<MessageId, Publish>>,
}

pub async fn run(simulation: Arc<Simulation>) {
    let mut random = simulation.new_random();
    let kinds = [
        json!({}),
        json!({"x-message-ttl": TTL}),
        json!({"x-queue-mode": "lazy"}),
        json!({"x-queue-type": "quorum", "x-message-ttl": TTL}),
    ];
    let queues = (0..random.u8(2..=4)).map(|number| (format!("atomic.{number}"), pick(&mut random, &kinds))).collect();
    let workload = Atomicity { simulation: simulation.clone(), queues, publishes: Mutex::default() };
    while simulation.attempt(EXCHANGE, workload.declare()).await.is_none() {}
    tokio::join!(workload.keep_publishing(false), workload.keep_publishing(true));

    simulation.faults.recovery().await;
    let mut first_queue = None;
    for (queue, _) in &workload.queues {
        let messages = simulation.require(EXCHANGE, drain(&simulation, queue)).await;
        let persistent = workload.check(queue, &messages);
        let first_queue = first_queue.get_or_insert_with(|| persistent.clone());
        if let Some(id) = persistent.symmetric_difference(first_queue).next() {
            simulation.broken_for(*id, Promise::OneChangeOneCommit, "is in only some of the queues of its fan-out");
        }
    }
}

impl Atomicity {
    async fn declare(&self) -> ClientResult {
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        client.declare_exchange(EXCHANGE, "fanout", &json!({})).await?;
        for (queue, arguments) in &self.queues {
            client.declare_queue(queue, arguments).await?;
            client.bind(queue, EXCHANGE, "").await?;
        }
        Ok(())
    }

    async fn keep_publishing(&self, in_transactions: bool) {
        while self.simulation.is_busy() {
            self.simulation.attempt(EXCHANGE, self.publish_on_one_connection(in_transactions)).await;
        }
    }

    async fn publish_on_one_connection(&self, in_transactions: bool) -> ClientResult {
        let simulation = &self.simulation;
        let mut random = simulation.new_random();
        let mut client;
        if in_transactions {
            client = SimulatedClient::connect(simulation).await?;
            client.call(Method::TxSelect(TxSelect {})).await?;
        } else {
            client = SimulatedClient::connect_publisher(simulation).await?;
        }
        let mut connection = None;
        while simulation.is_busy() {
            let mut batch = Vec::new();
            for _ in 0..random.u8(1..12) {
                let mut message = simulation.new_message(&mut random);
                message.is_persistent = random.u8(..4) > 0;
                batch.push(message.id);
                let publish = Publish {
                    connection: *connection.get_or_insert(message.id),
                    transaction: if in_transactions { batch[0] } else { message.id },
                    is_persistent: message.is_persistent,
                    answer: Answer::None,
                };
                self.publishes.lock().insert(message.id, publish);
                client.publish(EXCHANGE, "", &message);
            }
            if !in_transactions {
                self.await_confirms(&mut client).await?;
            } else if random.u8(..8) == 0 {
                self.note(&batch, Answer::RolledBack);
                client.call(Method::TxRollback(TxRollback {})).await?;
            } else {
                client.call(Method::TxCommit(TxCommit {})).await?;
                self.note(&batch, Answer::Confirmed);
            }
            sleep(span(&mut random, 0..120)).await;
        }
        Ok(())
    }

    async fn await_confirms(&self, client: &mut SimulatedClient) -> ClientResult {
        while let Some((id, confirmation)) = client.next_confirmation().await? {
            if confirmation != Confirmation::Accepted {
                self.simulation.broken_for(id, Promise::ConfirmMeansSynced, "finds its durable queues gone or full");
            }
            self.note(&[id], Answer::Confirmed);
        }
        Ok(())
    }

    fn note(&self, ids: &[MessageId], answer: Answer) {
        let mut publishes = self.publishes.lock();
        for id in ids {
            publishes.entry(*id).and_modify(|publish| publish.answer = answer);
        }
    }

    /// Checks what one queue held, and returns its persistent messages.
    fn check(&self, queue: &str, messages: &[Received]) -> BTreeSet<MessageId> {
        let publishes = self.publishes.lock();
        let broken = |id, promise, how: &str| self.simulation.broken_for(id, promise, format_args!("{how} in {queue}"));
        let mut last_of_connection = BTreeMap::new();
        for Received { id, .. } in messages {
            let publish = &publishes[id];
            if publish.answer == Answer::RolledBack {
                broken(*id, Promise::OneChangeOneCommit, "was rolled back, and is");
            }
            if last_of_connection.insert(publish.connection, *id).is_some_and(|last| last >= *id) {
                broken(*id, Promise::Compatibility, "is doubled or out of order");
            }
        }
        let present: BTreeSet<_> = messages.iter().map(|received| received.id).collect();
        let persistent: BTreeSet<_> = present.iter().copied().filter(|id| publishes[id].is_persistent).collect();
        let stored_transactions: BTreeSet<_> = persistent.iter().map(|id| publishes[id].transaction).collect();
        for (id, publish) in publishes.iter().filter(|(id, _)| !present.contains(id)) {
            let is_confirmed = publish.answer == Answer::Confirmed;
            if is_confirmed && self.simulation.faults.are_absent() {
                broken(*id, Promise::Accounting, "has vanished without a fault");
            } else if is_confirmed && publish.is_persistent {
                broken(*id, Promise::ConfirmMeansSynced, "was confirmed, and is missing");
            } else if publish.is_persistent && stored_transactions.contains(&publish.transaction) {
                broken(*id, Promise::OneChangeOneCommit, "is missing from the rest of its transaction");
            }
        }
        persistent
    }
}
