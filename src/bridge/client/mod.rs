//! An AMQP 0-9-1 client for one end of a link. It has no task of its own: whoever owns it polls it.
//!
//! Messages use the channel [`DATA`]. Declarations use [`CONTROL`], which is opened again after a refusal.

mod handshake;
mod inbox;
mod requests;

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWrite};

pub use inbox::{Inbound, PeerConfirm};
pub use requests::ConsumeRequest;

use super::error::{LinkError, Result};
use crate::message::Parts;
use crate::message::hops::FederationSite;
use crate::net::ClientStream;
use crate::net::{Heartbeat, HeartbeatAction};
use crate::protocol::amqp091::codec::frame::{self, Frame, HEARTBEAT};
use crate::protocol::amqp091::codec::method::*;
use crate::sys::clock::{Instant, Sleep, sleep_until, timeout};
use inbox::ClientInbox;

pub const DATA: u16 = 1;
pub const CONTROL: u16 = 2;

const MAX_FRAME: usize = 128 << 10;
/// A read asks for twice as much as the last one brought, within these bounds. So an idle link has small buffers.
const READ_SIZES: std::ops::RangeInclusive<usize> = (4 << 10)..=(256 << 10);
/// With this much unsent, it takes no further message.
const MAX_UNSENT: usize = 256 << 10;
const REPLY_TIMEOUT: Duration = Duration::from_secs(60);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

pub struct AmqpClient {
    stream: Box<dyn ClientStream>,
    input: Vec<u8>,
    read_size: usize,
    output: Vec<u8>,
    written: usize,
    is_flushed: bool,
    frame_max: usize,
    heartbeat: Option<Heartbeat>,
    timer: Sleep,
    pub inbox: ClientInbox,
    /// The broker and the virtual host that it is connected to.
    pub site: FederationSite,
    /// Where its socket is on this machine. It is shared, so that others can tell whether the connection still exists.
    pub local_address: Option<std::sync::Arc<std::net::SocketAddr>>,
}

impl AmqpClient {
    fn new(stream: Box<dyn ClientStream>, uri: String, max_body: usize) -> Self {
        Self {
            stream,
            input: Vec::new(),
            read_size: *READ_SIZES.start(),
            output: Vec::new(),
            written: 0,
            is_flushed: true,
            frame_max: MAX_FRAME,
            heartbeat: None,
            timer: sleep_until(Instant::now()),
            inbox: ClientInbox::new(uri, max_body),
            site: FederationSite::default(),
            local_address: None,
        }
    }

    /// Without its login.
    pub fn uri(&self) -> &str {
        &self.inbox.uri
    }

    /// Writes and reads once. Returns whether that got anywhere; if not, the task is woken when it can.
    pub fn exchange_bytes(&mut self, task: &mut Context<'_>) -> Result<bool> {
        let moved = self.beat(task).and_then(|()| Ok(self.write(task)? | self.read(task)?));
        moved.map_err(|error| error.at(self.uri()))
    }

    fn beat(&mut self, task: &mut Context<'_>) -> Result<()> {
        let Some(heartbeat) = &mut self.heartbeat else { return Ok(()) };
        while Pin::new(&mut self.timer).poll(task).is_ready() {
            match heartbeat.check(Instant::now(), !self.inbox.is_full()) {
                HeartbeatAction::Missed => return Err(LinkError::new("it has missed its heartbeats")),
                HeartbeatAction::Send if self.output.is_empty() => self.output.extend_from_slice(HEARTBEAT),
                _ => {}
            }
            self.timer.reset(heartbeat.deadline());
        }
        Ok(())
    }

    fn write(&mut self, task: &mut Context<'_>) -> Result<bool> {
        let before = (self.written, self.output.len(), self.is_flushed);
        while self.written < self.output.len() {
            match Pin::new(&mut self.stream).poll_write(task, &self.output[self.written..])? {
                Poll::Pending => break,
                Poll::Ready(0) => return Err(LinkError::new("it has hung up")),
                Poll::Ready(count) => self.written += count,
            }
            self.is_flushed = false;
        }
        // Moving the rest to the front only when it is the smaller part keeps a large message from being copied often.
        if self.written >= self.output.len() / 2 {
            self.output.drain(..std::mem::take(&mut self.written));
            self.output.shrink_to(4 * MAX_UNSENT);
        }
        if !self.is_flushed {
            self.is_flushed = Pin::new(&mut self.stream).poll_flush(task)?.is_ready();
        }
        Ok(before != (self.written, self.output.len(), self.is_flushed))
    }

    fn read(&mut self, task: &mut Context<'_>) -> Result<bool> {
        if self.inbox.is_full() {
            return Ok(false);
        }
        self.input.reserve(self.read_size);
        let count = match pin!(self.stream.read_buf(&mut self.input)).poll(task)? {
            Poll::Pending => return Ok(false),
            Poll::Ready(0) => return Err(LinkError::new("it has hung up")),
            Poll::Ready(count) => count,
        };
        self.read_size = (2 * count).clamp(*READ_SIZES.start(), *READ_SIZES.end());
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.heard = true;
        }
        let mut used = 0;
        let mut outcome = Ok(true);
        let not_amqp =
            |_| LinkError::new("what it sends is not AMQP 0-9-1: check the port, and whether it needs amqps");
        while let Some(frame) = Frame::parse(&self.input[used..], MAX_FRAME).map_err(not_amqp)? {
            used += frame.size();
            outcome = outcome.and(self.inbox.handle(frame, &mut self.output).map(|()| true));
        }
        self.input.drain(..used);
        outcome
    }

    pub fn has_room(&self) -> bool {
        self.output.len() - self.written < MAX_UNSENT && !self.inbox.is_blocked
    }

    pub fn has_sent_all(&self) -> bool {
        self.output.is_empty() && self.is_flushed
    }

    /// A mandatory message that comes back is an error of the connection.
    pub fn publish(&mut self, message: Parts<'_>, mandatory: bool) {
        let Parts { exchange, routing_key, properties, body } = message;
        BasicPublish { exchange, routing_key, mandatory, ..Default::default() }.write(DATA, &mut self.output);
        frame::write_content(&mut self.output, DATA, properties.as_bytes(), body, self.frame_max);
    }

    pub fn ack(&mut self, delivery_tag: u64, multiple: bool) {
        BasicAck { delivery_tag, multiple }.write(DATA, &mut self.output);
    }

    /// Sends a method that has a reply, without waiting for that.
    pub fn request(&mut self, channel: u16, method: Method<'_>) {
        method.write(channel, &mut self.output);
        self.inbox.awaited_replies += 1;
    }

    /// Serves the connection until `is_done`. It can be cancelled.
    pub async fn serve_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Result<()> {
        poll_fn(|task| {
            while !is_done(self) {
                if !self.exchange_bytes(task)? {
                    return Poll::Pending;
                }
            }
            Poll::Ready(Ok(()))
        })
        .await
    }

    /// Returns whether a delivery has come within `limit`.
    pub async fn await_delivery(&mut self, limit: Duration) -> Result<bool> {
        let arrived = timeout(limit, self.serve_until(|client| client.inbox.delivery_count() > 0)).await;
        arrived.map_or(Ok(false), |outcome| outcome.map(|()| true))
    }

    /// Serves the connection until `work` ends.
    pub async fn serve_during<T>(&mut self, work: impl Future<Output = T>) -> Result<T> {
        tokio::select! {
            biased;
            Err(error) = self.serve_until(|_| false) => Err(error),
            outcome = work => Ok(outcome),
        }
    }

    /// Waits for the replies to all requests. Deliveries have to be few meanwhile, since a full inbox stops the reading.
    pub async fn replies(&mut self) -> Result<()> {
        let answered = timeout(REPLY_TIMEOUT, self.serve_until(|client| client.inbox.awaited_replies == 0)).await;
        let outcome = answered.map_err(|_| LinkError::new("it does not answer").at(self.uri()))?;
        if outcome.as_ref().is_err_and(LinkError::is_of_request) {
            self.request(CONTROL, Method::ChannelOpen(ChannelOpen::default()));
        }
        outcome
    }

    pub async fn call(&mut self, channel: u16, method: Method<'_>) -> Result<()> {
        self.request(channel, method);
        self.replies().await
    }

    /// Once the broker has answered, it has handled all that was sent. Deliveries that are not settled go back.
    pub async fn close(mut self) -> Result<()> {
        self.inbox.discard_deliveries();
        // RabbitMQ does not wait for a channel to handle what it has, if the connection is closed first.
        let (code, text) = (200, &b"OK"[..]);
        let closed = async {
            self.call(DATA, Method::ChannelClose(ChannelClose { code, text, ..Default::default() })).await?;
            self.call(0, Method::ConnectionClose(ConnectionClose { code, text, ..Default::default() })).await
        };
        timeout(CLOSE_TIMEOUT, closed).await.map_err(|_| LinkError::new("it does not answer").at(self.uri()))?
    }
}
