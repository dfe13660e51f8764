//! The clients that run while the broker is killed. Each goes on until its connection fails.

use std::cell::RefCell;
use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::Value;

use super::ledger::{Seen, Sent, size_of};
use crate::method;
use crate::rig::*;

/// A transaction holds this many messages for each of its queues.
pub const TRANSACTION_SIZE: u64 = 3;

/// How messages get into the broker.
#[derive(Clone, Copy, PartialEq)]
pub enum Entry {
    Confirmed,
    Delayed,
    Transaction,
    Half,
}

/// Messages that go to a fanout exchange named `name`, and end up in each of `outlets`.
pub struct Flow {
    pub name: &'static str,
    entry: Entry,
    pub sent: RefCell<Sent>,
    pub outlets: Vec<(&'static str, RefCell<Seen>)>,
    /// A half message with no confirmed answer yet, and whether its prepare was confirmed.
    undecided: RefCell<Option<(u64, bool)>>,
}

impl Flow {
    /// Declares the exchange, the queues that are `bound` to it, and the `outlets` that are not among them.
    pub async fn declare(
        client: &Client,
        name: &'static str,
        entry: Entry,
        bound: &[(&str, Value)],
        outlets: &[&'static str],
    ) -> anyhow::Result<Self> {
        let arguments = match entry {
            Entry::Delayed => json!({ "x-delayed-exchange": true }),
            Entry::Half => json!({ "x-transaction-check-queue": "checks", "x-transaction-timeout": 3_600_000 }),
            _ => NONE,
        };
        let durable = lapin::options::ExchangeDeclareOptions { durable: true, ..Default::default() };
        client.declare_exchange(name, "fanout", durable, arguments).await?;
        for (queue, arguments) in bound {
            declare(client, queue, arguments.clone()).await?;
            client.bind(queue, name, "", NONE).await?;
        }
        for outlet in outlets.iter().filter(|outlet| bound.iter().all(|(queue, _)| queue != *outlet)) {
            declare(client, outlet, NONE).await?;
        }
        let outlets = outlets.iter().map(|&queue| (queue, RefCell::default())).collect();
        Ok(Self { name, entry, sent: RefCell::default(), outlets, undecided: RefCell::default() })
    }

    /// Publishes `batches` batches. The last message of each is one that is to be delivered.
    pub async fn publish(&self, url: &str, mut random: Rng, batches: usize) -> TestResult {
        let mut pipe = Pipe::open(url).await?;
        let transactions = method!(1, Tx tx::Select {});
        let confirms = method!(1, Confirm confirm::Select {});
        pipe.call(if self.entry == Entry::Transaction { &transactions } else { &confirms }).await?;
        for _ in 0..batches {
            match self.entry {
                Entry::Confirmed => self.publish_confirmed(&mut pipe, PERSISTENT, random.u64(1..40)).await?,
                Entry::Delayed => {
                    let delayed = encode(&with_headers(json!({ "x-delay": 15 })));
                    self.publish_confirmed(&mut pipe, &delayed, random.u64(1..10)).await?;
                }
                Entry::Transaction => {
                    let numbers = self.sent.borrow_mut().take(TRANSACTION_SIZE);
                    for number in numbers.clone() {
                        pipe.publish(self.name, "", PERSISTENT, number, size_of(number));
                        pipe.flush().await?;
                    }
                    pipe.call(&method!(1, Tx tx::Commit {})).await?;
                    self.sent.borrow_mut().promised.extend(numbers);
                }
                Entry::Half => while !self.publish_half(&mut pipe).await? {},
            }
        }
        Ok(())
    }

    async fn publish_confirmed(&self, pipe: &mut Pipe, properties: &[u8], count: u64) -> TestResult {
        let numbers = self.sent.borrow_mut().take(count);
        let before = pipe.confirmed;
        numbers.clone().for_each(|number| pipe.publish(self.name, "", properties, number, size_of(number)));
        let result = pipe.all_confirmed().await;
        self.sent.borrow_mut().promised.extend(numbers.take((pipe.confirmed - before) as usize));
        result
    }

    /// Takes one half message to its end, and returns whether that was a commit.
    async fn publish_half(&self, pipe: &mut Pipe) -> anyhow::Result<bool> {
        let mut send = async |verb: &str, number: u64| {
            let headers = json!({ "x-transaction": verb, "x-transaction-id": number.to_string() });
            pipe.publish(self.name, "", &encode(&with_headers(headers)), number, size_of(number));
            pipe.all_confirmed().await
        };
        if self.undecided.borrow().is_none() {
            let number = self.sent.borrow_mut().take(1).start;
            self.undecided.replace(Some((number, false)));
            send("prepare", number).await?;
            self.undecided.replace(Some((number, true)));
        }
        let (number, prepared) = self.undecided.borrow().unwrap();
        let commit = prepared && number % 3 != 0;
        if commit {
            self.sent.borrow_mut().promised.insert(number);
        } else {
            self.sent.borrow_mut().withdrawn.insert(number);
        }
        send(if commit { "commit" } else { "rollback" }, number).await?;
        self.undecided.take();
        Ok(commit)
    }

    /// Consumes an outlet: up to `last` and acknowledging all, or else for good and holding some back.
    pub async fn consume(&self, url: &str, outlet: usize, mut random: Rng, last: Option<u64>) -> TestResult {
        let (queue, seen) = &self.outlets[outlet];
        seen.borrow_mut().latest = None;
        let mut pipe = Pipe::consuming(url, queue, 300).await?;
        while last.is_none() || seen.borrow().latest < last {
            for message in pipe.receive().await? {
                let seen = &mut *seen.borrow_mut();
                seen.note(queue, &self.sent.borrow(), message.number, message.size, message.redelivered);
                if last.is_some() || random.u8(..30) > 0 {
                    seen.released.insert(message.number);
                    pipe.ack(message.tag, false);
                }
            }
        }
        pipe.round_trip().await
    }
}

/// Rejects every message of `queue`.
pub async fn reject(url: &str, queue: &str) -> TestResult {
    let mut pipe = Pipe::consuming(url, queue, 100).await?;
    loop {
        for message in pipe.receive().await? {
            pipe.push(&method!(1, Basic basic::Reject { delivery_tag: message.tag }));
        }
    }
}

/// Passes messages from one queue to another, with the publish and the ack in one transaction.
pub async fn relay(url: &str, from: &str, to: &str) -> TestResult {
    let mut pipe = Pipe::consuming(url, from, 100).await?;
    pipe.call(&method!(1, Tx tx::Select {})).await?;
    loop {
        for message in pipe.receive().await? {
            pipe.publish("", to, PERSISTENT, message.number, message.size);
            pipe.ack(message.tag, false);
        }
        pipe.call(&method!(1, Tx tx::Commit {})).await?;
    }
}

/// Moves messages as an operator does.
pub async fn move_messages(broker: &Process, from: &str, to: &str) -> TestResult {
    loop {
        http(broker, &format!("/api/queues/%2f/{from}/move"), Some(json!({ "to_queue": to }))).await?;
        tokio::time::sleep(std::time::Duration::from_millis(3)).await;
    }
}

/// Queues that come and go. Each is unknown from a request about it until the answer.
#[derive(Default)]
pub struct Declarations(RefCell<BTreeMap<String, bool>>);

impl Declarations {
    pub async fn change(&self, url: &str, mut random: Rng) -> TestResult {
        let mut pipe = Pipe::open(url).await?;
        loop {
            let name = format!("declared-{}", random.u8(..8));
            let queue = name.as_str();
            let exists = self.0.borrow_mut().remove(&name) != Some(true);
            if exists {
                pipe.call(&method!(1, Queue queue::Declare { queue: queue.into(), durable: true })).await?;
                let exchange = "amq.direct".into();
                pipe.call(&method!(1, Queue queue::Bind { queue: queue.into(), exchange: exchange, routing_key: queue.into() }))
                    .await?;
            } else {
                pipe.call(&method!(1, Queue queue::Delete { queue: queue.into() })).await?;
            }
            self.0.borrow_mut().insert(name, exists);
        }
    }

    pub async fn assert_held(&self, broker: &Process) -> TestResult {
        let bindings = listed(broker, "bindings").await?;
        for (name, &exists) in &*self.0.borrow() {
            // Every queue has a binding from the default exchange.
            let found = bindings.iter().filter(|binding| binding["destination"] == **name).count();
            assert_eq!(found, if exists { 2 } else { 0 }, "the last answer about {name} did not hold");
        }
        Ok(())
    }
}
