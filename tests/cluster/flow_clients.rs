//! What the publisher and the consumer of a flow do on one connection. Neither has a timeout: a pause is no error.

use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use lapin::options::{BasicConsumeOptions, BasicGetOptions, QueueDeclareOptions};
use lapin::{BasicProperties, PublisherConfirm};
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::flows::{BATCH, Consuming, Destination, FlowKind, PREFETCH, Publishing};
use crate::history::{Delivery, History, Publish};
use crate::support::{Client, NONE, TestResult, header, json, with_headers};

/// It is not durable.
const EXCHANGE: &str = "flows";
const REPLY_TO: &str = "amq.rabbitmq.reply-to";
/// The number of every message that is rolled back, which no history has.
const ROLLED_BACK: usize = usize::MAX;
const EMPTY_QUEUE_PAUSE: Duration = Duration::from_millis(80);

/// How far the test has got.
#[derive(Clone, Debug, Default)]
pub struct Stage {
    pub round: usize,
    /// The nodes that this round's fault has hit.
    pub victims: Vec<usize>,
    pub is_mended: bool,
    /// Each message carries this, so that the test can wait for one that was sent after a given moment.
    pub checkpoint: usize,
    pub is_finishing: bool,
}

pub struct Flow {
    /// Also the name of its queue, and its routing key.
    pub name: String,
    pub kind: FlowKind,
    pub publisher_node: usize,
    pub consumer_node: usize,
    /// The mean time between batches.
    pub pace: Duration,
    pub seed: u64,
    pub stage: watch::Receiver<Stage>,
    pub history: Mutex<History>,
    /// The latest checkpoint of a message that has come through.
    pub progress: watch::Sender<usize>,
    /// Whether the publisher has sent its last message.
    pub has_finished: watch::Sender<bool>,
    pub reply_address: Mutex<String>,
    pub next_stream_offset: Mutex<u64>,
}

impl Flow {
    fn body(&self, number: usize, checkpoint: usize) -> Vec<u8> {
        [number, checkpoint].map(usize::to_be_bytes).concat().repeat(if self.kind.accumulates() { 2 } else { 64 })
    }

    /// Returns the name of the queue. A full restart drops what is not durable, so each connection declares it again.
    async fn declare(&self, client: &Client) -> Result<String> {
        let durable = QueueDeclareOptions::durable();
        let (name, options, arguments) = match self.kind.destination {
            Destination::Classic => (&*self.name, durable, NONE),
            Destination::Quorum => (&*self.name, durable, json!({ "x-queue-type": "quorum" })),
            Destination::Stream => (&*self.name, durable, json!({ "x-queue-type": "stream" })),
            Destination::NonDurable => (&*self.name, QueueDeclareOptions::default(), NONE),
            Destination::Deduplicating => (
                &*self.name,
                durable,
                json!({ "x-message-deduplication": true, "x-deduplicate-by": "x-deduplication-header", "x-cache-ttl": 3_600_000 }),
            ),
            Destination::Exclusive | Destination::ReplyTo => ("", QueueDeclareOptions::exclusive(), NONE),
        };
        let queue = client.declare(name, options, arguments).await?.name().to_string();
        if self.kind.destination != Destination::ReplyTo {
            client.bind(&queue, EXCHANGE, &self.name, NONE).await?;
        }
        Ok(queue)
    }

    pub async fn publish(&self, client: &Client, publisher: usize) -> TestResult {
        let has_confirms = matches!(self.kind.publishing, Publishing::Confirmed | Publishing::Resending);
        let channel = if has_confirms { client.channel().await? } else { client.plain_channel().await? };
        channel.declare_exchange(EXCHANGE, "direct", Default::default(), NONE).await?;
        if !self.kind.ends_with_consumer() {
            self.declare(&channel).await?;
        }
        if self.kind.publishing == Publishing::Transactions {
            channel.tx_select().await?;
        } else if self.kind.publishing == Publishing::Resending {
            let unconfirmed = {
                let publishes = &self.history.lock().publishes;
                publishes.partition_point(|publish| publish.is_confirmed)..publishes.len()
            };
            self.send_batch(&channel, unconfirmed).await?;
        }
        let mut random = fastrand::Rng::with_seed(self.seed);
        let mut stage = self.stage.clone();
        while !stage.borrow_and_update().is_finishing {
            let numbers = {
                let publish = Publish { publisher, round: self.stage.borrow().round, is_confirmed: false };
                let publishes = &mut self.history.lock().publishes;
                publishes.extend([publish; BATCH]);
                publishes.len() - BATCH..publishes.len()
            };
            self.send_batch(&channel, numbers).await?;
            if self.kind.publishing == Publishing::Transactions && random.u8(..4) == 0 {
                self.send(&channel, ROLLED_BACK, 0).await?;
                channel.tx_rollback().await?;
            }
            // A new stage ends the wait. So each fault meets a burst, and the test need not wait for the next batch.
            while timeout(self.pace.mul_f64(0.5 + random.f64()), stage.changed()).await.is_err() && self.is_backed_up()
            {
            }
        }
        self.has_finished.send_replace(true);
        std::future::pending().await
    }

    /// Whether a consumer that needs a round trip for each message is behind. On a slow machine it might never catch up.
    fn is_backed_up(&self) -> bool {
        let history = self.history.lock();
        let backlog = history.publishes.len().saturating_sub(history.deliveries.last().map_or(0, |last| last.number));
        matches!(self.kind.consuming, Consuming::Get | Consuming::AcksInTransactions) && backlog > 2 * BATCH
    }

    async fn send_batch(&self, channel: &Client, numbers: Range<usize>) -> TestResult {
        let checkpoint = self.stage.borrow().checkpoint;
        let mut confirms = Vec::new();
        for number in numbers.clone() {
            confirms.push(self.send(channel, number, checkpoint).await?);
        }
        match self.kind.publishing {
            Publishing::Unconfirmed => return Ok(()),
            Publishing::Transactions => channel.tx_commit().await?,
            Publishing::Confirmed | Publishing::Resending => {}
        }
        for (number, confirm) in numbers.zip(confirms) {
            ensure!(!confirm.await?.is_nack(), "message {number} was nacked");
            self.history.lock().publishes[number].is_confirmed = true;
            if self.kind.consuming == Consuming::Afterwards {
                self.reach(checkpoint);
            }
        }
        Ok(())
    }

    async fn send(&self, channel: &Client, number: usize, checkpoint: usize) -> Result<PublisherConfirm> {
        let (exchange, key) = match self.kind.destination {
            Destination::ReplyTo => ("", self.reply_address.lock().clone()),
            _ => (EXCHANGE, self.name.clone()),
        };
        let properties = match self.kind.destination {
            Destination::Deduplicating => with_headers(json!({ "x-deduplication-header": number.to_string() })),
            _ => BasicProperties::default(),
        };
        let properties = properties.with_delivery_mode(if self.kind.is_persistent { 2 } else { 1 });
        let body = self.body(number, checkpoint);
        Ok(channel.basic_publish(exchange.into(), key.into(), Default::default(), &body, properties).await?)
    }

    pub async fn consume(&self, client: &Client, consumer: usize) -> TestResult {
        let channel = client.plain_channel().await?;
        channel.declare_exchange(EXCHANGE, "direct", Default::default(), NONE).await?;
        let queue = self.declare(&channel).await?;
        match self.kind.consuming {
            Consuming::Get | Consuming::GetNoAck => return self.poll(&channel, &queue, consumer).await,
            Consuming::AcksInTransactions => channel.tx_select().await?,
            Consuming::Afterwards => drop(self.stage.clone().wait_for(|stage| stage.is_finishing).await?),
            Consuming::Acks | Consuming::NoAck => {}
        }
        let prefetch = if self.kind.consuming == Consuming::Afterwards { 200 } else { PREFETCH };
        channel.basic_qos(prefetch, Default::default()).await?;
        let options = BasicConsumeOptions { no_ack: self.kind.consuming == Consuming::NoAck, ..Default::default() };
        let (source, arguments) = match self.kind.destination {
            Destination::Stream => (&*queue, json!({ "x-stream-offset": *self.next_stream_offset.lock() })),
            Destination::ReplyTo => (REPLY_TO, NONE),
            _ => (&*queue, NONE),
        };
        let mut inbox = channel.consume_with(source, options, arguments).await?;
        if self.kind.destination == Destination::ReplyTo {
            *self.reply_address.lock() = reply_address(&channel, &queue).await?;
        }
        self.subscribed(consumer);
        loop {
            let message = inbox.0.next().await.context("the consumer was cancelled")??;
            self.receive(&channel, &message, consumer).await?;
        }
    }

    async fn poll(&self, channel: &Client, queue: &str, consumer: usize) -> TestResult {
        let options = BasicGetOptions { no_ack: self.kind.consuming == Consuming::GetNoAck };
        self.subscribed(consumer);
        loop {
            match channel.basic_get(queue.into(), options).await? {
                Some(message) => self.receive(channel, &message, consumer).await?,
                None => sleep(EMPTY_QUEUE_PAUSE).await,
            }
        }
    }

    fn subscribed(&self, consumer: usize) {
        let mut history = self.history.lock();
        history.consumers[consumer].first_owed = Some(history.publishes.len());
    }

    async fn receive(&self, channel: &Client, message: &lapin::message::Delivery, consumer: usize) -> TestResult {
        let mut words = message.data.as_chunks().0.iter().map(|word| usize::from_be_bytes(*word));
        let (number, checkpoint) = words.next().zip(words.next()).unwrap_or_default();
        assert!(message.data == self.body(number, checkpoint), "{}: a body is damaged: {message:?}", self.name);
        let round = self.stage.borrow().round;
        let is_redelivered = message.redelivered;
        self.history.lock().deliveries.push(Delivery { number, consumer, round, is_redelivered, is_committed: false });
        if self.kind.destination == Destination::Stream {
            *self.next_stream_offset.lock() = header(message, "x-stream-offset").as_u64().context("no offset")? + 1;
        }
        if !matches!(self.kind.consuming, Consuming::NoAck | Consuming::GetNoAck) {
            message.ack(Default::default()).await?;
        }
        if self.kind.consuming == Consuming::AcksInTransactions {
            channel.tx_commit().await?;
            self.history.lock().deliveries.last_mut().context("no delivery")?.is_committed = true;
        }
        self.reach(checkpoint);
        Ok(())
    }

    fn reach(&self, checkpoint: usize) {
        if checkpoint > *self.progress.borrow() {
            self.progress.send_replace(checkpoint);
        }
    }
}

/// Finds out where replies to `channel` go, by sending a request to a `queue` of its own.
async fn reply_address(channel: &Client, queue: &str) -> Result<String> {
    let request = BasicProperties::default().with_reply_to(REPLY_TO.into());
    channel.basic_publish("".into(), queue.into(), Default::default(), b"", request).await?;
    let request = channel.get(queue).await?;
    request.ack(Default::default()).await?;
    Ok(request.properties.reply_to().as_ref().context("the request has no reply-to")?.to_string())
}
