//! An AMQP client with one channel. It checks every frame that it gets against the rules of the protocol.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use serde_json::Value as Json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::machine::{AMQP_PORT, PASSWORD, USER};
use super::messages::{self, MessageId, Outgoing, field_table};
use super::run::Simulation;
use super::trace::Promise;
use crate::message::{FieldTable, Properties, Property, Value};
use crate::protocol::amqp091::codec::frame::{self, ContentHeader, Frame};
use crate::protocol::amqp091::codec::method::*;
use crate::session::DELIVERY_EXCHANGE;
use crate::sys::clock::timeout;
use crate::sys::net::TcpStream;

pub const CHANNEL: u16 = 1;
const FRAME_MAX: usize = 131_072;
/// A client gives up on a connection that leaves it waiting this long.
pub const REPLY_TIMEOUT: Duration = Duration::from_secs(8);
/// The codes with which a node closes connections when it stops, or cannot use its disk.
const CODES_OF_FAULTS: [u16; 3] = [320, 506, 541];

#[derive(Debug, thiserror::Error)]
pub enum ClientError {
    /// Nothing is known of the requests that were under way.
    #[error("lost its connection: {0}")]
    Lost(String),
    #[error("was refused with {code}: {text}")]
    Refused { code: u16, text: String },
}

impl From<std::io::Error> for ClientError {
    fn from(error: std::io::Error) -> Self {
        Self::Lost(error.to_string())
    }
}

impl From<crate::sys::clock::TimedOut> for ClientError {
    fn from(_: crate::sys::clock::TimedOut) -> Self {
        Self::Lost("no answer came in time".into())
    }
}

pub type ClientResult<T = ()> = Result<T, ClientError>;

/// A delivery, or a message from `basic.get`.
#[derive(Debug)]
pub struct Received {
    pub id: MessageId,
    pub tag: u64,
    pub is_redelivered: bool,
    /// The consumer's tag, which is the name of its queue.
    pub queue: String,
    pub headers: FieldTable,
    pub reply_to: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Confirmation {
    Accepted,
    Nacked,
    /// It was returned as unroutable, and then confirmed.
    Returned,
}

pub struct SimulatedClient {
    simulation: Arc<Simulation>,
    pub node: Ipv4Addr,
    stream: TcpStream,
    input: BytesMut,
    /// Frames that go out with the next [`Self::flush`].
    pub output: Vec<u8>,
    /// The number of the next publish, in confirm mode.
    next_publish: Option<u64>,
    unconfirmed: BTreeMap<u64, MessageId>,
    /// The messages that have been returned, until they are confirmed.
    pub returned: Vec<MessageId>,
    confirmations: VecDeque<(MessageId, Confirmation)>,
    deliveries: VecDeque<Received>,
    /// The payloads of method frames that answer a request.
    replies: VecDeque<Vec<u8>>,
    last_delivery_tag: u64,
    pub is_blocked: bool,
    /// How long it waits for a reply.
    pub patience: Duration,
}

impl SimulatedClient {
    /// Connects to any node, and opens the channel.
    pub async fn connect(simulation: &Arc<Simulation>) -> ClientResult<Self> {
        Self::connect_to(simulation, simulation.random_node(), "/").await
    }

    pub async fn connect_to(simulation: &Arc<Simulation>, node: Ipv4Addr, vhost: &str) -> ClientResult<Self> {
        Self::connect_as(simulation, node, vhost, USER).await
    }

    pub async fn connect_as(
        simulation: &Arc<Simulation>,
        node: Ipv4Addr,
        vhost: &str,
        user: &str,
    ) -> ClientResult<Self> {
        let stream = timeout(REPLY_TIMEOUT, TcpStream::connect(&format!("{node}:{AMQP_PORT}"))).await??;
        let mut client = Self {
            simulation: simulation.clone(),
            node,
            stream,
            input: BytesMut::new(),
            output: frame::PROTOCOL_HEADER.to_vec(),
            next_publish: None,
            unconfirmed: BTreeMap::new(),
            returned: Vec::new(),
            confirmations: VecDeque::new(),
            deliveries: VecDeque::new(),
            replies: VecDeque::new(),
            last_delivery_tag: 0,
            is_blocked: false,
            patience: REPLY_TIMEOUT,
        };
        client.log_in(vhost, user).await?;
        client.call(Method::ChannelOpen(ChannelOpen::default())).await?;
        Ok(client)
    }

    /// As [`Self::connect`], in confirm mode.
    pub async fn connect_publisher(simulation: &Arc<Simulation>) -> ClientResult<Self> {
        let mut client = Self::connect(simulation).await?;
        client.enable_confirms().await.map(|()| client)
    }

    pub async fn enable_confirms(&mut self) -> ClientResult {
        self.call(Method::ConfirmSelect(ConfirmSelect::default())).await?;
        self.next_publish = Some(1);
        Ok(())
    }

    async fn log_in(&mut self, vhost: &str, user: &str) -> ClientResult {
        self.reply().await?;
        let capabilities = FieldTable::new().with("connection.blocked", Value::Bool(true));
        let properties = FieldTable::new().with("capabilities", Value::Table(capabilities.view()));
        let response = format!("\0{user}\0{PASSWORD}");
        let response = response.as_bytes();
        ConnectionStartOk { properties: properties.view(), mechanism: b"PLAIN", response, locale: b"en_US" }
            .write(0, &mut self.output);
        self.reply().await?;
        ConnectionTuneOk { channel_max: 16, frame_max: FRAME_MAX as u32, heartbeat: 0 }.write(0, &mut self.output);
        ConnectionOpen { vhost: vhost.as_bytes(), ..ConnectionOpen::default() }.write(0, &mut self.output);
        self.reply().await.map(drop)
    }

    pub fn send(&mut self, method: Method<'_>) {
        method.write(CHANNEL, &mut self.output);
    }

    pub async fn flush(&mut self) -> ClientResult {
        let output = std::mem::take(&mut self.output);
        Ok(timeout(self.patience, self.stream.write_all(&output)).await??)
    }

    /// Sends a request, and returns the payload of its reply.
    pub async fn call(&mut self, method: Method<'_>) -> ClientResult<Vec<u8>> {
        self.send(method);
        self.reply().await
    }

    async fn reply(&mut self) -> ClientResult<Vec<u8>> {
        loop {
            if let Some(reply) = self.replies.pop_front() {
                return Ok(reply);
            }
            self.receive_within(self.patience).await?.ok_or(crate::sys::clock::TimedOut)?;
        }
    }

    /// Returns once the node has handled everything sent so far.
    pub async fn round_trip(&mut self) -> ClientResult {
        let declare = ExchangeDeclare { exchange: b"amq.direct", passive: true, ..ExchangeDeclare::default() };
        self.call(Method::ExchangeDeclare(declare)).await.map(drop)
    }

    /// Closes the channel, so that the node has taken back its deliveries when this returns.
    pub async fn close(mut self) -> ClientResult {
        self.call(Method::ChannelClose(ChannelClose { code: 200, ..ChannelClose::default() })).await.map(drop)
    }

    /// Declares a durable queue.
    pub async fn declare_queue(&mut self, name: &str, arguments: &Json) -> ClientResult {
        let arguments = field_table(arguments);
        let declare =
            QueueDeclare { queue: name.as_bytes(), durable: true, arguments: arguments.view(), ..Default::default() };
        self.call(Method::QueueDeclare(declare)).await.map(drop)
    }

    /// Declares a queue that goes with this connection, and returns its name.
    pub async fn declare_exclusive_queue(&mut self, arguments: &Json) -> ClientResult<String> {
        let arguments = field_table(arguments);
        let declare = QueueDeclare { exclusive: true, arguments: arguments.view(), ..Default::default() };
        let reply = self.call(Method::QueueDeclare(declare)).await?;
        Ok(String::from_utf8_lossy(QueueDeclareOk::parse(&reply).unwrap_or_default().queue).into())
    }

    pub async fn ready_count(&mut self, queue: &str) -> ClientResult<u32> {
        let declare = QueueDeclare { queue: queue.as_bytes(), passive: true, ..Default::default() };
        let reply = self.call(Method::QueueDeclare(declare)).await?;
        Ok(QueueDeclareOk::parse(&reply).unwrap_or_default().message_count)
    }

    pub async fn delete_queue(&mut self, name: &str) -> ClientResult {
        self.call(Method::QueueDelete(QueueDelete { queue: name.as_bytes(), ..Default::default() })).await.map(drop)
    }

    /// Declares a durable exchange.
    pub async fn declare_exchange(&mut self, name: &str, kind: &str, arguments: &Json) -> ClientResult {
        let arguments = field_table(arguments);
        let declare = ExchangeDeclare {
            exchange: name.as_bytes(),
            kind: kind.as_bytes(),
            durable: true,
            arguments: arguments.view(),
            ..Default::default()
        };
        self.call(Method::ExchangeDeclare(declare)).await.map(drop)
    }

    pub async fn bind(&mut self, queue: &str, exchange: &str, key: &str) -> ClientResult {
        let bind = QueueBind {
            queue: queue.as_bytes(),
            exchange: exchange.as_bytes(),
            routing_key: key.as_bytes(),
            ..Default::default()
        };
        self.call(Method::QueueBind(bind)).await.map(drop)
    }

    pub async fn consume(&mut self, queue: &str, prefetch: u16, arguments: &Json) -> ClientResult {
        self.call(Method::BasicQos(BasicQos { prefetch_count: prefetch, ..Default::default() })).await?;
        let arguments = field_table(arguments);
        let queue = queue.as_bytes();
        let consume = BasicConsume { queue, consumer_tag: queue, arguments: arguments.view(), ..Default::default() };
        self.call(Method::BasicConsume(consume)).await.map(drop)
    }

    pub async fn consume_without_acks(&mut self, queue: &str) -> ClientResult {
        let queue = queue.as_bytes();
        let consume = BasicConsume { queue, consumer_tag: queue, no_ack: true, ..Default::default() };
        self.call(Method::BasicConsume(consume)).await.map(drop)
    }

    /// Only for a client that has no consumer.
    pub async fn get(&mut self, queue: &str) -> ClientResult<Option<Received>> {
        self.call(Method::BasicGet(BasicGet { queue: queue.as_bytes(), ..Default::default() })).await?;
        Ok(self.deliveries.pop_front().map(|received| Received { queue: queue.into(), ..received }))
    }

    pub fn ack(&mut self, received: &Received) {
        self.simulation.trace.note_message(received.id, format_args!("acked in {}", received.queue));
        self.send(Method::BasicAck(BasicAck { delivery_tag: received.tag, multiple: false }));
    }

    pub fn reject(&mut self, received: &Received, requeue: bool) {
        self.simulation
            .trace
            .note_message(received.id, format_args!("rejected in {}, requeue {requeue}", received.queue));
        let delivery_tag = received.tag;
        // The two methods differ for a queue that delays only some of its retries.
        self.send(match delivery_tag % 2 {
            0 => Method::BasicReject(BasicReject { delivery_tag, requeue }),
            _ => Method::BasicNack(BasicNack { delivery_tag, multiple: false, requeue }),
        });
    }

    /// Says why `received` is about to be rejected. The reason is the body of `note`.
    pub fn give_reason(&mut self, received: &Received, note: Outgoing) {
        self.publish(DELIVERY_EXCHANGE, "reason", &note.with_header("x-delivery-tag", Value::I64(received.tag as i64)));
    }

    /// Publishes with `mandatory`.
    pub fn publish(&mut self, exchange: &str, key: &str, message: &Outgoing) {
        self.simulation.trace.note_message(message.id, format_args!("to {exchange:?} {key:?}: {message:?}"));
        let publish = BasicPublish {
            exchange: exchange.as_bytes(),
            routing_key: key.as_bytes(),
            mandatory: true,
            ..Default::default()
        };
        self.send(Method::BasicPublish(publish));
        frame::write_content(&mut self.output, CHANNEL, &message.properties(), &message.body(), FRAME_MAX);
        if let Some(number) = &mut self.next_publish {
            self.unconfirmed.insert(*number, message.id);
            *number += 1;
        }
    }

    /// The next confirm, or `None` if every publish has had its own.
    pub async fn next_confirmation(&mut self) -> ClientResult<Option<(MessageId, Confirmation)>> {
        while self.confirmations.is_empty() && !self.unconfirmed.is_empty() {
            self.receive_within(self.patience).await?.ok_or(crate::sys::clock::TimedOut)?;
        }
        Ok(self.confirmations.pop_front())
    }

    /// Publishes one message, and waits for its confirm.
    pub async fn publish_confirmed(
        &mut self,
        exchange: &str,
        key: &str,
        message: &Outgoing,
    ) -> ClientResult<Confirmation> {
        self.publish(exchange, key, message);
        Ok(self.next_confirmation().await?.expect("the channel is in confirm mode").1)
    }

    pub fn unconfirmed_count(&self) -> usize {
        self.unconfirmed.len()
    }

    /// The next delivery, unless none comes within `limit`.
    pub async fn next_delivery(&mut self, limit: Duration) -> ClientResult<Option<Received>> {
        while self.deliveries.is_empty() && self.receive_within(limit).await?.is_some() {}
        Ok(self.deliveries.pop_front())
    }

    /// How many deliveries have arrived that [`Self::next_delivery`] has not returned yet.
    pub fn deliveries_waiting(&self) -> usize {
        self.deliveries.len()
    }

    /// Sends what is waiting, and handles what arrives next. `None` if nothing does within `limit`.
    pub async fn receive_within(&mut self, limit: Duration) -> ClientResult<Option<()>> {
        self.flush().await?;
        self.input.reserve(64 << 10);
        match timeout(limit, self.stream.read_buf(&mut self.input)).await {
            Err(_) => return Ok(None),
            Ok(read) if *read.as_ref().unwrap_or(&0) == 0 => return Err(ClientError::Lost(format!("{read:?}"))),
            Ok(_) => {}
        }
        let mut input = std::mem::take(&mut self.input);
        while let Some(used) = self.handle_first_command(&input)? {
            input.advance(used);
        }
        self.input = input;
        Ok(Some(()))
    }

    fn broken(&self, rule: impl std::fmt::Display) -> ! {
        self.simulation.broken(Promise::Compatibility, format_args!("{} sent {rule}", self.node))
    }

    fn first_frame<'a>(&self, input: &'a [u8]) -> Option<Frame<'a>> {
        Frame::parse(input, FRAME_MAX).unwrap_or_else(|error| self.broken(format_args!("a bad frame: {error}")))
    }

    /// Handles a method with its content, if all of it has arrived, and returns how many bytes it took.
    fn handle_first_command(&mut self, input: &[u8]) -> ClientResult<Option<usize>> {
        let Some(frame) = self.first_frame(input) else { return Ok(None) };
        let method = Method::parse(frame.payload).unwrap_or_else(|error| self.broken(error));
        let (delivery_tag, is_redelivered, queue) = match method {
            Method::BasicDeliver(it) => (it.delivery_tag, it.redelivered, it.consumer_tag),
            Method::BasicGetOk(it) => (it.delivery_tag, it.redelivered, &b""[..]),
            Method::BasicReturn(_) => (0, false, &b""[..]),
            _ => return self.handle_method(method, frame.payload).map(|()| Some(frame.size())),
        };
        let Some((id, properties, content_size)) = self.read_content(&input[frame.size()..]) else { return Ok(None) };
        if let Method::BasicReturn(_) = method {
            self.returned.push(id);
            return Ok(Some(frame.size() + content_size));
        }
        self.last_delivery_tag += 1;
        if delivery_tag != self.last_delivery_tag {
            self.broken(format_args!("the delivery tag {delivery_tag} in place of {}", self.last_delivery_tag));
        }
        let queue = String::from_utf8_lossy(queue).into_owned();
        let event = format_args!("delivered from {queue:?} by {}, redelivered {is_redelivered}", self.node);
        self.simulation.trace.note_message(id, event);
        let headers = properties.headers().to_owned();
        let reply_to = String::from_utf8_lossy(properties.get(Property::ReplyTo).unwrap_or_default()).into();
        self.deliveries.push_back(Received { id, tag: delivery_tag, is_redelivered, queue, headers, reply_to });
        if let Method::BasicGetOk(_) = method {
            self.replies.push_back(frame.payload.into());
        }
        Ok(Some(frame.size() + content_size))
    }

    /// The id and properties of the message that `input` begins with, and how many bytes it takes.
    fn read_content<'a>(&self, input: &'a [u8]) -> Option<(MessageId, Properties<'a>, usize)> {
        let frame = self.first_frame(input)?;
        let header = ContentHeader::parse(frame.payload).unwrap_or_else(|error| self.broken(error));
        let properties = Properties::parse(header.properties).unwrap_or_else(|error| self.broken(error));
        let mut used = frame.size();
        let mut body = Vec::new();
        while (body.len() as u64) < header.body_size {
            let frame = self.first_frame(&input[used..])?;
            body.extend_from_slice(frame.payload);
            used += frame.size();
        }
        let id = messages::identify(properties, &body).unwrap_or_else(|| self.broken("a message that is altered"));
        Some((id, properties, used))
    }

    fn handle_method(&mut self, method: Method<'_>, payload: &[u8]) -> ClientResult {
        match method {
            Method::BasicAck(ack) => self.confirm(ack.delivery_tag, ack.multiple, Confirmation::Accepted),
            Method::BasicNack(nack) => self.confirm(nack.delivery_tag, nack.multiple, Confirmation::Nacked),
            Method::ConnectionBlocked(_) => self.is_blocked = true,
            Method::ConnectionUnblocked(_) => self.is_blocked = false,
            Method::ConnectionClose(ConnectionClose { code, text, .. })
            | Method::ChannelClose(ChannelClose { code, text, .. }) => {
                let text = String::from_utf8_lossy(text).into_owned();
                let is_fault = CODES_OF_FAULTS.contains(&code);
                return Err(if is_fault { ClientError::Lost(text) } else { ClientError::Refused { code, text } });
            }
            _ => self.replies.push_back(payload.into()),
        }
        Ok(())
    }

    fn confirm(&mut self, number: u64, multiple: bool, confirmation: Confirmation) {
        if !self.unconfirmed.contains_key(&number) {
            self.broken(format_args!("a confirm of publish {number}, which does not wait for one"));
        }
        let first = if multiple { 0 } else { number };
        for (_, id) in self.unconfirmed.extract_if(first..=number, |_, _| true) {
            let was_returned = self.returned.extract_if(.., |returned| *returned == id).count() > 0;
            let confirmation = if was_returned { Confirmation::Returned } else { confirmation };
            self.simulation.trace.note_message(id, format_args!("confirmed: {confirmation:?}"));
            self.confirmations.push_back((id, confirmation));
        }
    }
}
