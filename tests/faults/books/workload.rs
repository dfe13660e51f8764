//! The random steps of clients and operators, each entered in the ledger.

use anyhow::{Result, ensure};
use fastrand::Rng;
use futures::{FutureExt, StreamExt};
use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::options::*;
use rustix::process::Signal;
use serde_json::Value;

use super::choices::*;
use super::ledger::{Drops, Ledger};
use crate::rig::*;

/// The clients' channels, and what they have been given. A restart ends them.
struct Session {
    publisher: Client,
    worker: Client,
    /// Each with the place of its queue in [`QUEUES`].
    consumers: Vec<(usize, Inbox)>,
    unsettled: Vec<(usize, Delivery)>,
}

impl Session {
    async fn open(publisher: Client) -> Result<Self> {
        let worker = publisher.with_prefetch(20).await?;
        Ok(Self { publisher, worker, consumers: Vec::new(), unsettled: Vec::new() })
    }
}

/// A message that is about to be published.
struct Outgoing {
    exchange: &'static str,
    key: &'static str,
    properties: BasicProperties,
    number: usize,
    body: Vec<u8>,
    copies: u64,
}

impl Outgoing {
    async fn send(&self, client: &Client) -> Result<lapin::PublisherConfirm> {
        let exchange = self.exchange.into();
        let key = self.key.into();
        let properties = self.properties.clone();
        Ok(client.basic_publish(exchange, key, Default::default(), &self.body, properties).await?)
    }
}

pub struct Workload {
    pub has_transient_messages: bool,
    random: Rng,
    ledger: Ledger,
    session: Session,
    definitions: [Value; QUEUES.len()],
}

impl Workload {
    pub async fn start(broker: &Process, random: Rng) -> Result<Self> {
        let session = Session::open(broker.client().await?).await?;
        let client = &session.publisher;
        client.declare_exchange(EVERYONE, "fanout", durable(), NONE).await?;
        declare(client, STREAM, json!({ "x-queue-type": "stream", "x-max-length-bytes": 300_000 })).await?;
        client.bind(STREAM, EVERYONE, "", NONE).await?;
        declare(client, GRAVEYARD, NONE).await?;
        declare(client, CHECKS, NONE).await?;
        client.declare_exchange(HOLDING, "direct", durable(), holding_arguments()).await?;
        let (ledger, definitions) = Default::default();
        let mut workload = Self { has_transient_messages: false, random, ledger, session, definitions };
        for queue in 0..QUEUES.len() {
            workload.declare_queue(queue).await?;
            workload.change_policy(broker, queue).await?;
        }
        Ok(workload)
    }

    pub async fn step(&mut self, broker: &Process) -> TestResult {
        let queue = self.random.usize(..QUEUES.len());
        match self.random.u32(..100) {
            0..25 => self.publish(queue).await,
            25..31 => self.decide().await,
            31..46 => self.get(queue).await,
            46..52 => self.consume(queue).await,
            52..72 => self.settle().await,
            72..78 => self.transact(queue).await,
            78..87 => self.change_policy(broker, queue).await,
            87..92 => self.move_messages(broker, queue),
            92..94 => self.lose_channel().await,
            94..96 => self.session.publisher.purge(QUEUES[queue]).await.map(drop),
            96..98 => self.replace_queue(queue).await,
            98 => self.cancel_scheduled(broker),
            _ => self.replace_exchange().await,
        }
    }

    pub async fn balance(&self, broker: &Process) -> TestResult {
        self.ledger.balance(broker).await.map(drop)
    }

    /// Timers go on until the broker stops, and what they drop after the last reading would go uncounted. So first
    /// every queue is made to keep its dead letters.
    pub async fn restart(&mut self, broker: &mut Process, signal: Signal) -> TestResult {
        self.session.worker.round_trip().await?;
        self.send_dead_letters_to_graveyard(broker).await?;
        let reading = self.ledger.balance(broker).await?;
        self.ledger.carry_over(reading);
        // Its confirm shows that the settlements before it are synced.
        let (number, body) = self.ledger.create(16);
        self.session.publisher.publish("", GRAVEYARD, body, persistent()).await?;
        self.ledger.enter(number, 1);

        self.session = Session::open(broker.restart(signal).await?).await?;
        self.balance(broker).await?;
        for queue in 0..QUEUES.len() {
            self.change_policy(broker, queue).await?;
        }
        Ok(())
    }

    /// Takes every message out, to see that those which are counted as held are there. Returns all drops.
    pub async fn finish(mut self, broker: &Process) -> Result<Drops> {
        self.lose_channel().await?;
        self.definitions = Default::default();
        self.send_dead_letters_to_graveyard(broker).await?;
        let client = &self.session.publisher;
        client.exchange_delete(HOLDING.into(), Default::default()).await?;
        client.delete(STREAM).await?;
        let deadline = std::time::Instant::now() + WAIT_TIMEOUT;
        loop {
            for queue in QUEUES.into_iter().chain([GRAVEYARD]) {
                client.drain(queue).await?.iter().try_for_each(|message| self.ledger.settle(&message.data))?;
            }
            let waiting = total(broker, "messages_delayed").await?;
            let reading = self.ledger.balance(broker).await?;
            if reading.held == waiting {
                self.ledger.carry_over(reading);
                return Ok(self.ledger.dropped_before);
            }
            ensure!(std::time::Instant::now() < deadline, "{waiting} wait for a retry, and no more come: {reading:?}");
        }
    }

    async fn send_dead_letters_to_graveyard(&self, broker: &Process) -> TestResult {
        let safe = |(queue, old): (usize, &Value)| policy(queue, &merged(old.clone(), dead_lettering(GRAVEYARD)));
        set_policies(broker, self.definitions.iter().enumerate().map(safe).collect()).await?;
        eventually(0, async || total(broker, "messages_dlx").await).await
    }

    async fn declare_queue(&mut self, queue: usize) -> TestResult {
        let client = &self.session.publisher;
        let name = QUEUES[queue];
        declare(client, name, queue_arguments(&mut self.random, queue)).await?;
        client.bind(name, EVERYONE, "", NONE).await?;
        client.bind(name, HOLDING, name, NONE).await
    }

    async fn change_policy(&mut self, broker: &Process, queue: usize) -> TestResult {
        self.definitions[queue] = definition(&mut self.random, queue);
        set_policies(broker, vec![policy(queue, &self.definitions[queue])]).await
    }

    fn compose(&mut self, queue: usize) -> Outgoing {
        let random = &mut self.random;
        let name = QUEUES[queue];
        let delay = json!({ "x-delay": pick(random, &[0, 5, 100, FOREVER]) });
        let half = json!({ "x-transaction": "prepare", "x-transaction-id": random.u8(..30).to_string() });
        // A key is checked when a delay ends, which may be at any moment of a restart.
        let (exchange, key, headers, keyed) = match random.u8(..20) {
            0..10 => ("", name, NONE, true),
            10..14 => (EVERYONE, "", NONE, true),
            14 => (HOLDING, name, NONE, true),
            15..17 => (HOLDING, name, delay, false),
            17 => (HOLDING, pick(random, &[name, "nowhere"]), half, true),
            18 => (HOLDING, name, merged(half, delay), false),
            _ => (HOLDING, "nowhere", json!({ "x-delay": FOREVER }), false),
        };
        let mode = if self.has_transient_messages && random.bool() { 1 } else { 2 };
        let id = random.u8(..4).to_string();
        let properties = properties(random, headers, keyed).with_delivery_mode(mode).with_message_id(id.into());
        let (number, body) = self.ledger.create(size(random));
        let copies = if exchange == EVERYONE { QUEUES.len() as u64 + 1 } else { 1 };
        Outgoing { exchange, key, properties, number, body, copies }
    }

    /// A nacked message enters too: it has to be counted as refused.
    async fn publish(&mut self, queue: usize) -> TestResult {
        let mut confirms = Vec::new();
        for _ in 0..pick(&mut self.random, &[1, 5, 20, 60]) {
            let message = self.compose(queue);
            confirms.push(message.send(&self.session.publisher).await?);
            self.ledger.enter(message.number, message.copies);
        }
        within("confirms", futures::future::try_join_all(confirms)).await??;
        Ok(())
    }

    async fn decide(&mut self) -> TestResult {
        for _ in 0..5 {
            let verb = pick(&mut self.random, &["commit", "commit", "rollback"]);
            let headers = json!({ "x-transaction": verb, "x-transaction-id": self.random.u8(..30).to_string() });
            self.session.publisher.publish(HOLDING, "", "", with_headers(headers)).await?;
        }
        Ok(())
    }

    async fn get(&mut self, queue: usize) -> TestResult {
        let no_ack = self.random.u8(..4) == 0;
        for _ in 0..self.random.u8(1..15) {
            let got = self.session.worker.basic_get(QUEUES[queue].into(), BasicGetOptions { no_ack });
            match within("a get", got).await?? {
                Some(message) if no_ack => self.ledger.settle(&message.data)?,
                Some(message) => self.session.unsettled.push((queue, message.delivery)),
                None => break,
            }
        }
        Ok(())
    }

    async fn consume(&mut self, queue: usize) -> TestResult {
        let arguments = filter(&mut self.random).map_or(NONE, |filter| json!({ "x-filter-jms-selector": filter }));
        let Session { worker, consumers, .. } = &mut self.session;
        if consumers.len() >= 3 {
            worker.cancel(&consumers.remove(0).1).await?;
        }
        consumers.push((queue, worker.consume(QUEUES[queue], arguments).await?));
        Ok(())
    }

    async fn settle(&mut self) -> TestResult {
        let Session { consumers, unsettled, .. } = &mut self.session;
        for (queue, inbox) in consumers {
            while let Some(Some(message)) = inbox.0.next().now_or_never() {
                unsettled.push((*queue, message?));
            }
        }
        // How much has arrived depends on timing, and must not change the later choices.
        let mut random = self.random.fork();
        random.shuffle(unsettled);
        for (_, message) in unsettled.split_off(random.usize(..=unsettled.len() / 2)) {
            if settle_somehow(&mut random, &message).await? {
                self.ledger.settle(&message.data)?;
            }
        }
        Ok(())
    }

    async fn transact(&mut self, queue: usize) -> TestResult {
        let channel = self.session.publisher.plain_channel().await?;
        let mut random = self.random.fork();
        channel.tx_select().await?;
        let mut acknowledged = Vec::new();
        for _ in 0..random.u8(..10) {
            if let Some(message) =
                within("a get", channel.basic_get(QUEUES[queue].into(), Default::default())).await??
                && settle_somehow(&mut random, &message).await?
            {
                acknowledged.push(message);
            }
        }
        let target = self.random.usize(..QUEUES.len());
        let messages: Vec<_> = (0..self.random.u8(..10)).map(|_| self.compose(target)).collect();
        for message in &messages {
            message.send(&channel).await?;
        }
        if self.random.u8(..4) == 0 {
            channel.tx_rollback().await?;
        } else if let Err(error) = within("a commit", channel.tx_commit()).await? {
            assert_refused(Err::<(), _>(error), 406, "nothing was committed");
            return Ok(());
        } else {
            messages.iter().for_each(|message| self.ledger.enter(message.number, message.copies));
            acknowledged.iter().try_for_each(|message| self.ledger.settle(&message.data))?;
        }
        channel.close_channel().await
    }

    fn move_messages(&mut self, broker: &Process, queue: usize) -> TestResult {
        let mut command = control(broker);
        let target = QUEUES[(queue + 1) % QUEUES.len()];
        match self.random.u8(..3) {
            0 => command.args(["redrive_queue", GRAVEYARD]),
            1 => command.args(["redrive_queue", QUEUES[queue]]),
            _ => command.args(["move_messages", QUEUES[queue], target]),
        };
        command.args(["--count", "50"]);
        command.args(filter(&mut self.random).into_iter().flat_map(|filter| ["--filter", filter]));
        let (succeeded, text) = outcome(&mut command)?;
        ensure!(succeeded || text.contains("is full") || text.contains("would expire at once"), "{text}");
        Ok(())
    }

    fn cancel_scheduled(&mut self, broker: &Process) -> TestResult {
        outcome(control(broker).args(["cancel_scheduled", HOLDING, &self.random.u8(..4).to_string()])).map(drop)
    }

    async fn lose_channel(&mut self) -> TestResult {
        let session = &mut self.session;
        session.worker.close_channel().await?;
        session.worker = session.publisher.with_prefetch(20).await?;
        session.consumers.clear();
        session.unsettled.clear();
        Ok(())
    }

    /// Its unacknowledged messages go with it, so acknowledging those afterwards settles nothing.
    async fn replace_queue(&mut self, queue: usize) -> TestResult {
        let Session { worker, consumers, unsettled, .. } = &mut self.session;
        worker.delete(QUEUES[queue]).await?;
        consumers.retain(|(from, _)| *from != queue);
        let mut random = self.random.fork();
        for (_, message) in unsettled.extract_if(.., |(from, _)| *from == queue) {
            settle_somehow(&mut random, &message).await?;
        }
        self.declare_queue(queue).await
    }

    async fn replace_exchange(&mut self) -> TestResult {
        let client = &self.session.publisher;
        client.exchange_delete(HOLDING.into(), Default::default()).await?;
        client.declare_exchange(HOLDING, "direct", durable(), holding_arguments()).await?;
        for name in QUEUES {
            client.bind(name, HOLDING, name, NONE).await?;
        }
        Ok(())
    }
}

fn durable() -> ExchangeDeclareOptions {
    ExchangeDeclareOptions { durable: true, ..Default::default() }
}

/// Returns whether that was an ack.
async fn settle_somehow(random: &mut Rng, message: &Delivery) -> Result<bool> {
    let choice = random.u8(..4);
    let requeue = random.u8(..3) > 0;
    match choice {
        0 => message.reject(BasicRejectOptions { requeue }).await?,
        1 => message.nack(BasicNackOptions { requeue, multiple: false }).await?,
        _ => message.ack(Default::default()).await?,
    };
    Ok(choice > 1)
}

async fn set_policies(broker: &Process, policies: Vec<Value>) -> TestResult {
    http(broker, "/api/definitions", Some(json!({ "policies": policies }))).await.map(drop)
}

/// The sum of one figure over all queues.
async fn total(broker: &Process, figure: &str) -> Result<u64> {
    Ok(listed(broker, "queues").await?.iter().filter_map(|queue| queue[figure].as_u64()).sum())
}
