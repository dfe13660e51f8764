//! The least that a client of AMQP 1.0, MQTT 5 or STOMP 1.2 needs to send to one destination, or to receive from one.
//! The simulator uses these too. They share no code with the broker's front ends, so each is a check of the other.

mod amqp10;
mod mqtt;
mod stomp;

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};

use anyhow::Result;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

/// The read buffer starts small, for idle connections, and grows whenever a read fills it.
const FIRST_READ_SIZE: usize = 1 << 10;
const USUAL_READ_SIZE: usize = 512 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OtherProtocol {
    Amqp10,
    Mqtt,
    Stomp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientPurpose {
    Idle,
    Sender,
    Receiver,
}

#[derive(Clone, Debug)]
pub struct ClientPlan {
    pub protocol: OtherProtocol,
    pub user: String,
    pub password: String,
    pub vhost: String,
    /// MQTT's client id, or AMQP's container id.
    pub name: String,
    /// A queue that exists, or in MQTT a topic.
    pub destination: String,
    pub role: ClientPurpose,
    /// 0 has nothing acknowledged. MQTT alone tells 1 from 2.
    pub qos: u8,
    /// Whether a sender's messages are persistent, or an MQTT receiver's session.
    pub is_persistent: bool,
    /// How many deliveries may be unacknowledged; 0 for the most that the protocol allows.
    pub prefetch: u16,
}

pub enum ClientNews<'a> {
    /// It has logged in, and may send or has subscribed.
    Ready,
    /// For the next `count` messages that it has sent.
    Answered {
        count: u64,
        is_accepted: bool,
    },
    Delivery {
        body: &'a [u8],
        redelivered: bool,
    },
    Closed,
}

/// An error that the broker has sent, as opposed to a lost socket or a breach of the protocol.
#[derive(Debug, thiserror::Error)]
#[error("the broker says {0:?}")]
pub struct BrokerRefusal(String);

#[derive(Default)]
pub struct ClientOutput {
    pub frames: Vec<u8>,
    /// The acknowledgements of the deliveries so far, until [`MinimalClient::acknowledge`].
    acks: Vec<u8>,
}

trait ClientCodec: Send {
    fn greet(&mut self, out: &mut Vec<u8>);
    /// Handles the whole frames at the start of `input`, and takes them off.
    fn receive(
        &mut self,
        input: &mut &[u8],
        out: &mut ClientOutput,
        news: &mut dyn FnMut(ClientNews<'_>),
    ) -> Result<()>;
    /// How many messages of `size` bytes the broker takes now.
    fn room(&self, size: usize) -> u64;
    fn send(&mut self, body: &[u8], out: &mut Vec<u8>);
    fn close(&mut self, out: &mut Vec<u8>);
    fn ends_by_hanging_up(&self) -> bool {
        false
    }
}

/// It reads and writes at once, so that neither direction can block the other.
pub struct MinimalClient<S> {
    stream: S,
    codec: Box<dyn ClientCodec>,
    input: Vec<u8>,
    filled: usize,
    output: ClientOutput,
    written: usize,
    pub is_ready: bool,
    pub is_closed: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> MinimalClient<S> {
    pub fn new(stream: S, plan: ClientPlan) -> Self {
        let mut codec: Box<dyn ClientCodec> = match plan.protocol {
            OtherProtocol::Amqp10 => Box::new(amqp10::Amqp10Client::new(plan)),
            OtherProtocol::Mqtt => Box::new(mqtt::MqttClient::new(plan)),
            OtherProtocol::Stomp => Box::new(stomp::StompClient::new(plan)),
        };
        let mut output = ClientOutput::default();
        codec.greet(&mut output.frames);
        let input = vec![0; FIRST_READ_SIZE];
        Self { stream, codec, input, filled: 0, output, written: 0, is_ready: false, is_closed: false }
    }

    pub fn room(&self, size: usize) -> u64 {
        self.codec.room(size)
    }

    #[inline]
    pub fn send(&mut self, body: &[u8]) {
        self.codec.send(body, &mut self.output.frames);
    }

    /// For every delivery so far.
    pub fn acknowledge(&mut self) {
        self.output.frames.append(&mut self.output.acks);
    }

    pub fn close(&mut self) {
        self.codec.close(&mut self.output.frames);
    }

    pub fn has_output(&self) -> bool {
        !self.output.frames.is_empty()
    }

    /// Writes until something has been read and handled, or the last of the output has gone. It can be cancelled.
    pub async fn exchange(&mut self, news: &mut (impl FnMut(ClientNews<'_>) + ?Sized)) -> Result<()> {
        let had_output = self.has_output();
        let has_read = poll_fn(|context| -> Poll<Result<bool>> {
            // A broker that refuses something says why before it hangs up, so a failed write still reads.
            let written = self.write_some(context);
            if self.read_some(context)? {
                return Poll::Ready(Ok(true));
            }
            written?;
            if had_output && !self.has_output() { Poll::Ready(Ok(false)) } else { Poll::Pending }
        });
        if has_read.await? { self.handle_input(news) } else { Ok(()) }
    }

    fn handle_input(&mut self, news: &mut (impl FnMut(ClientNews<'_>) + ?Sized)) -> Result<()> {
        let mut unread = &self.input[..self.filled];
        self.codec.receive(&mut unread, &mut self.output, &mut |each| match each {
            ClientNews::Ready => self.is_ready = true,
            ClientNews::Closed => self.is_closed = true,
            _ => news(each),
        })?;
        let handled = self.filled - unread.len();
        let was_full = self.filled == self.input.len();
        self.input.copy_within(handled..self.filled, 0);
        self.filled -= handled;
        if was_full && (handled == 0 || self.input.len() < USUAL_READ_SIZE) {
            self.input.resize(2 * self.input.len(), 0);
        }
        Ok(())
    }

    fn write_some(&mut self, context: &mut Context<'_>) -> Result<()> {
        let frames = &mut self.output.frames;
        while self.written < frames.len() {
            let Poll::Ready(count) = Pin::new(&mut self.stream).poll_write(context, &frames[self.written..])? else {
                return Ok(());
            };
            self.written += count;
        }
        frames.clear();
        self.written = 0;
        Ok(())
    }

    fn read_some(&mut self, context: &mut Context<'_>) -> Result<bool> {
        let mut free = ReadBuf::new(&mut self.input[self.filled..]);
        if Pin::new(&mut self.stream).poll_read(context, &mut free)?.is_pending() {
            return Ok(false);
        }
        let count = free.filled().len();
        // An MQTT broker answers a close by hanging up.
        self.is_closed |= count == 0 && self.codec.ends_by_hanging_up();
        if count == 0 && !self.is_closed {
            return Err(std::io::Error::new(std::io::ErrorKind::UnexpectedEof, "the broker has hung up").into());
        }
        self.filled += count;
        Ok(true)
    }
}
