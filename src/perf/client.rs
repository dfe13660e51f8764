//! A connection with one channel. It reads and writes at once, so that neither direction can block the other.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{self, Poll};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, interval_at, timeout};

use super::address::BrokerUrl;
use super::envelope::Stamp;
use super::options::LoadOptions;
use crate::message::{FieldTable, Value};
use crate::net::{ClientStream, ClientTls, dial};
use crate::protocol::amqp091::codec::frame::{self, ContentHeader, Frame, FrameKind};
use crate::protocol::amqp091::codec::method::*;

pub const CHANNEL: u16 = 1;
const FRAME_MAX: u32 = 128 << 10;
/// The read buffer starts small, for idle connections, and grows whenever a read fills it.
const READ_SIZES: (usize, usize) = (1 << 10, 512 << 10);

#[derive(Clone, Copy, Default)]
pub struct ReceivedMessage {
    /// The consumer tag, read as a number.
    pub subscription: usize,
    pub tag: u64,
    pub redelivered: bool,
    pub size: u64,
    /// `None` if the body is too short to have one.
    pub stamp: Option<Stamp>,
}

pub enum LoadEvent<'a> {
    /// A whole message has arrived.
    Delivery(&'a ReceivedMessage),
    Method(Method<'a>),
}

pub struct LoadClient {
    socket: Box<dyn ClientStream>,
    input: Vec<u8>,
    /// How much of `input` has been read and not yet handled.
    filled: usize,
    delivery: ReceivedMessage,
    body_received: u64,
    /// Frames to send. They go out during [`Self::transfer`].
    pub output: Vec<u8>,
    heartbeats: Option<Interval>,
    reply_timeout: Duration,
    pub frame_max: usize,
    /// Whether the broker has asked for no more publishes.
    pub blocked: bool,
}

impl LoadClient {
    /// `number` chooses among the brokers.
    pub async fn connect(options: &LoadOptions, number: usize) -> Result<Self> {
        let (address, reply_timeout) = (options.address(number), options.timeout);
        let tls = address.has_tls.then(|| ClientTls { ca_file: options.ca.clone(), ..ClientTls::default() });
        let dialled = timeout(reply_timeout, dial(&address.host, address.port, tls.as_ref())).await;
        let socket = dialled.with_context(|| format!("cannot connect to {address}"))??.stream;
        let connect = async {
            let mut client = Self {
                socket,
                input: vec![0; READ_SIZES.0],
                filled: 0,
                delivery: ReceivedMessage::default(),
                body_received: 0,
                output: frame::PROTOCOL_HEADER.to_vec(),
                heartbeats: None,
                reply_timeout,
                frame_max: FRAME_MAX as usize,
                blocked: false,
            };
            client.handshake(address).await?;
            anyhow::Ok(client)
        };
        connect.await.with_context(|| format!("cannot connect to {address}"))
    }

    async fn handshake(&mut self, address: &BrokerUrl) -> Result<()> {
        self.reply(|method| matches!(method, Method::ConnectionStart(_)).then_some(())).await?;
        let capabilities = ["connection.blocked", "authentication_failure_close", "consumer_cancel_notify"];
        let capabilities: FieldTable = capabilities.map(|name| (name, Value::Bool(true))).into_iter().collect();
        let properties = FieldTable::new()
            .with("product", Value::text("leveret-perf"))
            .with("capabilities", Value::Table(capabilities.view()));
        let response = &[&[][..], &address.user, &address.password].join(&0);
        ConnectionStartOk { properties: properties.view(), mechanism: b"PLAIN", response, locale: b"en_US" }
            .write(0, &mut self.output);

        let tune =
            self.reply(|method| if let Method::ConnectionTune(tune) = method { Some(tune) } else { None }).await?;
        let frame_max = if tune.frame_max == 0 { FRAME_MAX } else { tune.frame_max.clamp(4096, FRAME_MAX) };
        self.frame_max = frame_max as usize;
        let period = Duration::from_secs(tune.heartbeat.into()) / 2;
        self.heartbeats = (!period.is_zero()).then(|| interval_at(Instant::now() + period, period));
        ConnectionTuneOk { channel_max: tune.channel_max, frame_max, heartbeat: tune.heartbeat }
            .write(0, &mut self.output);
        ConnectionOpen { vhost: &address.vhost, ..Default::default() }.write(0, &mut self.output);
        self.reply(|method| matches!(method, Method::ConnectionOpenOk(_)).then_some(())).await?;
        self.call(Method::ChannelOpen(ChannelOpen::default())).await
    }

    /// Sends a method and waits for its answer.
    pub async fn call(&mut self, method: Method<'_>) -> Result<()> {
        method.write(CHANNEL, &mut self.output);
        self.reply(|_| Some(())).await
    }

    /// Waits for the first method that `pick` takes. Anything else that arrives meanwhile is dropped.
    pub async fn reply<T>(&mut self, pick: impl Fn(Method<'_>) -> Option<T>) -> Result<T> {
        let reply_timeout = self.reply_timeout;
        let mut picked = None;
        let wait = async {
            loop {
                self.transfer(&mut &[][..]).await?;
                self.receive(|event, _| {
                    if let (LoadEvent::Method(method), None) = (event, &picked) {
                        picked = pick(method);
                    }
                })?;
                if let Some(picked) = picked.take() {
                    return Ok(picked);
                }
            }
        };
        timeout(reply_timeout, wait).await.map_err(|_| anyhow!("the broker has not answered in {reply_timeout:?}"))?
    }

    /// Returns once the broker has handled everything that was sent.
    pub async fn close(mut self) -> Result<()> {
        ChannelClose { code: 200, ..Default::default() }.write(CHANNEL, &mut self.output);
        self.reply(|method| matches!(method, Method::ChannelCloseOk(_)).then_some(())).await?;
        ConnectionClose { code: 200, ..Default::default() }.write(0, &mut self.output);
        self.reply(|method| matches!(method, Method::ConnectionCloseOk(_)).then_some(())).await
    }

    /// Sends `output` and then `bulk`, until something has been read or the last of `bulk` has gone.
    /// Nothing is lost if it is cancelled. Until `bulk` is empty, nothing may be added to `output`.
    pub async fn transfer(&mut self, bulk: &mut &[u8]) -> Result<()> {
        let had_bulk = !bulk.is_empty();
        poll_fn(|context| {
            while self.heartbeats.as_mut().is_some_and(|heartbeats| heartbeats.poll_tick(context).is_ready()) {
                if bulk.is_empty() {
                    self.output.extend_from_slice(frame::HEARTBEAT);
                }
            }
            // A broker that refuses something says why before it hangs up, so a failed write still reads.
            let written = self.write_some(context, bulk);
            if self.read_some(context)? {
                return Poll::Ready(Ok(()));
            }
            written?;
            if had_bulk && bulk.is_empty() { Poll::Ready(Ok(())) } else { Poll::Pending }
        })
        .await
    }

    fn write_some(&mut self, context: &mut task::Context<'_>, bulk: &mut &[u8]) -> Result<()> {
        while !(self.output.is_empty() && bulk.is_empty()) {
            let bytes = if self.output.is_empty() { *bulk } else { &self.output };
            let Poll::Ready(written) = Pin::new(&mut self.socket).poll_write(context, bytes)? else { break };
            if self.output.is_empty() {
                *bulk = &bulk[written..];
            } else {
                self.output.drain(..written);
            }
        }
        // TLS may have kept some of it back. If the socket is full, this task is woken to go on.
        _ = Pin::new(&mut self.socket).poll_flush(context)?;
        Ok(())
    }

    fn read_some(&mut self, context: &mut task::Context<'_>) -> Result<bool> {
        let mut free = ReadBuf::new(&mut self.input[self.filled..]);
        if Pin::new(&mut self.socket).poll_read(context, &mut free)?.is_pending() {
            return Ok(false);
        }
        ensure!(!free.filled().is_empty(), "the broker has hung up");
        self.filled += free.filled().len();
        if self.filled == self.input.len() {
            self.input.resize((self.filled * 2).min(READ_SIZES.1), 0);
        }
        Ok(true)
    }

    /// Handles every whole frame that has been read. `handle` also gets `output`. A close or a cancel is an error.
    #[inline]
    pub fn receive(&mut self, mut handle: impl FnMut(LoadEvent<'_>, &mut Vec<u8>)) -> Result<()> {
        let mut unread = &self.input[..self.filled];
        while let Some(frame) = Frame::parse(unread, self.frame_max).context("the broker does not speak AMQP 0-9-1")? {
            unread = &unread[frame.size()..];
            match frame.kind {
                FrameKind::Method => {
                    match Method::parse(frame.payload)? {
                        Method::BasicDeliver(BasicDeliver { consumer_tag, delivery_tag, redelivered, .. }) => {
                            let digits = consumer_tag.iter().map(|digit| usize::from(digit & 0xf));
                            self.delivery.subscription = digits.fold(0, |sum, digit| sum.wrapping_mul(10) + digit);
                            self.delivery.tag = delivery_tag;
                            self.delivery.redelivered = redelivered;
                        }
                        Method::ConnectionClose(ConnectionClose { code, text, .. })
                        | Method::ChannelClose(ChannelClose { code, text, .. }) => {
                            bail!("the broker says {code} {:?}", String::from_utf8_lossy(text))
                        }
                        Method::BasicCancel(_) => bail!("the broker has cancelled a consumer"),
                        Method::ConnectionBlocked(_) => self.blocked = true,
                        Method::ConnectionUnblocked(_) => self.blocked = false,
                        other => handle(LoadEvent::Method(other), &mut self.output),
                    }
                    continue;
                }
                FrameKind::Header => {
                    self.delivery.size = ContentHeader::parse(frame.payload)?.body_size;
                    self.delivery.stamp = None;
                    self.body_received = 0;
                }
                FrameKind::Body => {
                    if self.body_received == 0 {
                        self.delivery.stamp = Stamp::read(frame.payload);
                    }
                    self.body_received += frame.payload.len() as u64;
                }
                FrameKind::Heartbeat => continue,
            }
            if self.body_received == self.delivery.size {
                handle(LoadEvent::Delivery(&self.delivery), &mut self.output);
            }
        }
        let handled = self.filled - unread.len();
        self.input.copy_within(handled..self.filled, 0);
        self.filled -= handled;
        Ok(())
    }
}
