//! A lapin channel with short forms of what most tests do.
//!
//! Most messages have a one-letter body, so that a run of them reads as a word. Backlogs are numbered.

use std::ops::{Deref, Range};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::{BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, Consumer, ExchangeKind, Queue};
use serde_json::Value;

use super::{NONE, TestResult, persistent, refusal, table, unique, within};

/// The size of a numbered message's body.
const NUMBERED_SIZE: usize = 1024;

/// The bodies as one string.
pub fn letters(messages: &[Delivery]) -> String {
    messages.iter().map(|message| String::from_utf8_lossy(&message.data)).collect()
}

/// The number of a message that [`Client::fill`] published, after checking its whole body.
pub fn number_of(message: &Delivery) -> u32 {
    let number = u32::from_be_bytes(*message.data.first_chunk().unwrap());
    assert!(message.data == numbered(number), "message {number} is damaged");
    number
}

fn numbered(number: u32) -> Vec<u8> {
    number.to_be_bytes().repeat(NUMBERED_SIZE / 4)
}

/// A channel, in confirm mode unless it came from [`Client::plain_channel`]. Dropping it closes it.
pub struct Client {
    channel: Channel,
    pub connection: Arc<Connection>,
}

impl Deref for Client {
    type Target = Channel;

    fn deref(&self) -> &Channel {
        &self.channel
    }
}

impl Client {
    pub async fn connect(url: &str) -> Result<Self> {
        let connection = within("a connection", Connection::connect(url, ConnectionProperties::default())).await??;
        let client = Self { channel: connection.create_channel().await?, connection: Arc::new(connection) };
        client.confirm_select(Default::default()).await?;
        Ok(client)
    }

    /// Another channel on the same connection.
    pub async fn channel(&self) -> Result<Self> {
        let client = self.plain_channel().await?;
        client.confirm_select(Default::default()).await?;
        Ok(client)
    }

    /// Another channel on the same connection, not in confirm mode.
    pub async fn plain_channel(&self) -> Result<Self> {
        Ok(Self { channel: self.connection.create_channel().await?, connection: self.connection.clone() })
    }

    /// Another channel on the same connection, with a prefetch for each consumer.
    pub async fn with_prefetch(&self, count: u16) -> Result<Self> {
        let client = self.channel().await?;
        client.basic_qos(count, Default::default()).await?;
        Ok(client)
    }

    pub async fn close_channel(&self) -> TestResult {
        Ok(self.channel.close(200, "done".into()).await?)
    }

    pub async fn disconnect(&self) -> TestResult {
        Ok(self.connection.close(200, "done".into()).await?)
    }

    /// A round trip, which brings up the error of an earlier method that has no reply.
    pub async fn round_trip(&self) -> TestResult {
        let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
        self.declare_exchange("amq.direct", "direct", options, NONE).await
    }

    /// Waits until everything that this channel has done is on disk, acks included.
    pub async fn sync(&self) -> TestResult {
        self.put(&self.queue(NONE).await?, "s").await
    }

    pub async fn declare(&self, name: &str, options: QueueDeclareOptions, arguments: Value) -> Result<Queue> {
        Ok(self.queue_declare(name.into(), options, table(&arguments)).await?)
    }

    /// A new durable queue.
    pub async fn queue(&self, arguments: Value) -> Result<String> {
        self.queue_with(QueueDeclareOptions::durable(), arguments).await
    }

    pub async fn queue_with(&self, options: QueueDeclareOptions, arguments: Value) -> Result<String> {
        Ok(self.declare(&unique("queue"), options, arguments).await?.name().to_string())
    }

    pub async fn declare_exchange(
        &self,
        name: &str,
        kind: &str,
        options: ExchangeDeclareOptions,
        arguments: Value,
    ) -> TestResult {
        Ok(self.exchange_declare(name.into(), ExchangeKind::Custom(kind.into()), options, table(&arguments)).await?)
    }

    /// A new durable exchange.
    pub async fn exchange(&self, kind: &str, arguments: Value) -> Result<String> {
        let name = unique("exchange");
        let options = ExchangeDeclareOptions { durable: true, ..Default::default() };
        self.declare_exchange(&name, kind, options, arguments).await.map(|()| name)
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str, arguments: Value) -> TestResult {
        Ok(self.queue_bind(queue.into(), exchange.into(), key.into(), Default::default(), table(&arguments)).await?)
    }

    pub async fn unbind(&self, queue: &str, exchange: &str, key: &str, arguments: Value) -> TestResult {
        Ok(self.queue_unbind(queue.into(), exchange.into(), key.into(), table(&arguments)).await?)
    }

    pub async fn bind_exchange(&self, destination: &str, source: &str, key: &str) -> TestResult {
        Ok(self.exchange_bind(destination.into(), source.into(), key.into(), Default::default(), table(&NONE)).await?)
    }

    /// A new durable queue with one binding.
    pub async fn bound(&self, exchange: &str, key: &str) -> Result<String> {
        let queue = self.queue(NONE).await?;
        self.bind(&queue, exchange, key, NONE).await.map(|()| queue)
    }

    /// Returns how many messages the queue held.
    pub async fn delete(&self, queue: &str) -> Result<u32> {
        Ok(self.queue_delete(queue.into(), Default::default()).await?)
    }

    pub async fn purge(&self, queue: &str) -> Result<u32> {
        Ok(self.queue_purge(queue.into(), Default::default()).await?)
    }

    /// A passive declare.
    pub async fn inspect(&self, queue: &str) -> Result<Queue> {
        self.declare(queue, QueueDeclareOptions::default().passive(), NONE).await
    }

    /// How many messages are ready.
    pub async fn depth(&self, queue: &str) -> Result<u32> {
        Ok(self.inspect(queue).await?.message_count())
    }

    pub async fn has_queue(&self, queue: &str) -> Result<bool> {
        exists(self.plain_channel().await?.inspect(queue).await.map(drop))
    }

    pub async fn has_exchange(&self, exchange: &str) -> Result<bool> {
        let options = ExchangeDeclareOptions { passive: true, ..Default::default() };
        exists(self.plain_channel().await?.declare_exchange(exchange, "direct", options, NONE).await)
    }

    /// Publishes a mandatory message and waits for its confirm, which holds it if it was returned.
    pub async fn publish(
        &self,
        exchange: &str,
        key: &str,
        body: impl AsRef<[u8]>,
        properties: BasicProperties,
    ) -> Result<Confirmation> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let confirm = self.basic_publish(exchange.into(), key.into(), options, body.as_ref(), properties).await?;
        Ok(within("a confirm", confirm).await??)
    }

    /// Publishes a persistent message, and says whether it reached a queue.
    pub async fn send(&self, exchange: &str, key: &str, body: &str) -> Result<bool> {
        Ok(self.publish(exchange, key, body, persistent()).await?.take_message().is_none())
    }

    /// Publishes a persistent message for each letter straight to `queue`.
    pub async fn put(&self, queue: &str, letters: &str) -> TestResult {
        self.put_with(queue, letters, persistent()).await
    }

    pub async fn put_with(&self, queue: &str, letters: &str, properties: BasicProperties) -> TestResult {
        let accepted = self.offer(queue, letters, properties).await?;
        ensure!(accepted == letters, "of {letters:?}, only {accepted:?} was accepted");
        Ok(())
    }

    /// Publishes a message for each letter, and returns the letters that were not nacked.
    pub async fn offer(&self, queue: &str, letters: &str, properties: BasicProperties) -> Result<String> {
        let mut accepted = String::new();
        for letter in letters.chars() {
            if !self.publish("", queue, letter.to_string(), properties.clone()).await?.is_nack() {
                accepted.push(letter);
            }
        }
        Ok(accepted)
    }

    /// Publishes a 1 KiB message for each number straight to `queue`, and waits for the confirms.
    pub async fn fill(&self, queue: &str, numbers: Range<u32>, properties: BasicProperties) -> TestResult {
        self.fill_through("", queue, numbers, properties).await
    }

    /// As [`Self::fill`], through an exchange.
    pub async fn fill_through(
        &self,
        exchange: &str,
        key: &str,
        numbers: Range<u32>,
        properties: BasicProperties,
    ) -> TestResult {
        let bodies: Vec<_> = numbers.map(numbered).collect();
        for batch in bodies.chunks(500) {
            let publish =
                |body| self.basic_publish(exchange.into(), key.into(), Default::default(), body, properties.clone());
            let mut confirms = Vec::new();
            for body in batch {
                confirms.push(publish(body).await?);
            }
            for confirm in confirms {
                ensure!(!within("a confirm", confirm).await??.is_nack(), "a message was nacked");
            }
        }
        Ok(())
    }

    /// Waits for a message with `basic.get`, and leaves it unacknowledged.
    pub async fn get(&self, queue: &str) -> Result<Delivery> {
        let polling = async {
            loop {
                if let Some(message) = self.basic_get(queue.into(), Default::default()).await? {
                    return Ok(message.delivery);
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        within("a message", polling).await?
    }

    /// Gets the next message, rejects it and returns it.
    pub async fn reject_next(&self, queue: &str, requeue: bool) -> Result<Delivery> {
        let message = self.get(queue).await?;
        message.reject(BasicRejectOptions { requeue }).await?;
        Ok(message)
    }

    /// Takes every ready message.
    pub async fn drain(&self, queue: &str) -> Result<Vec<Delivery>> {
        let mut messages = Vec::new();
        while let Some(message) = self.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await? {
            messages.push(message.delivery);
        }
        Ok(messages)
    }

    /// Takes every ready message, and returns their bodies as one string.
    pub async fn contents(&self, queue: &str) -> Result<String> {
        Ok(letters(&self.drain(queue).await?))
    }

    /// Consumes `count` numbered messages, acknowledging each, and returns their numbers.
    pub async fn numbers(&self, queue: &str, count: usize, arguments: Value) -> Result<Vec<u32>> {
        let channel = self.with_prefetch(200).await?;
        let mut inbox = channel.consume(queue, arguments).await?;
        let mut numbers = Vec::new();
        while numbers.len() < count {
            let message = inbox.next().await.with_context(|| format!("after {} messages", numbers.len()))?;
            message.ack(Default::default()).await?;
            numbers.push(number_of(&message));
        }
        channel.close_channel().await.map(|()| numbers)
    }

    /// Starts a consumer that acknowledges.
    pub async fn consume(&self, queue: &str, arguments: Value) -> Result<Inbox> {
        self.consume_with(queue, Default::default(), arguments).await
    }

    pub async fn consume_with(&self, queue: &str, options: BasicConsumeOptions, arguments: Value) -> Result<Inbox> {
        Ok(Inbox(self.basic_consume(queue.into(), "".into(), options, table(&arguments)).await?))
    }

    pub async fn cancel(&self, inbox: &Inbox) -> TestResult {
        Ok(self.basic_cancel(inbox.0.tag(), Default::default()).await?)
    }
}

fn exists(declared: TestResult) -> Result<bool> {
    match declared.as_ref().err().and_then(refusal) {
        Some((404, _)) => Ok(false),
        Some((405, _)) => Ok(true),
        _ => declared.map(|()| true),
    }
}

/// A consumer's deliveries. Dropping it cancels the consumer.
pub struct Inbox(pub Consumer);

impl Inbox {
    pub async fn next(&mut self) -> Result<Delivery> {
        Ok(within("a delivery", self.0.next()).await?.context("the consumer was cancelled")??)
    }

    pub async fn take(&mut self, count: usize) -> Result<Vec<Delivery>> {
        let mut messages = Vec::new();
        while messages.len() < count {
            messages.push(self.next().await.with_context(|| format!("after {} messages", messages.len()))?);
        }
        Ok(messages)
    }

    /// The bodies of the next `count` deliveries as one string.
    pub async fn letters(&mut self, count: usize) -> Result<String> {
        Ok(letters(&self.take(count).await?))
    }

    /// Waits for the broker to cancel the consumer.
    pub async fn cancelled(&mut self) -> TestResult {
        let next = within("the cancel", self.0.next()).await?;
        ensure!(next.is_none(), "expected a cancel, got {next:?}");
        Ok(())
    }
}
