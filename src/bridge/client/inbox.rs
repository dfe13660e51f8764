//! What a broker has sent to a link's client, until the link takes it.

use std::collections::VecDeque;

use super::{CONTROL, DATA};
use crate::bridge::error::{LinkError, Result};
use crate::message::{Message, Properties};
use crate::protocol::amqp091::codec::frame::{ContentHeader, Frame, FrameKind};
use crate::protocol::amqp091::codec::method::*;

/// With this many bytes of deliveries waiting, the connection is not read from.
const MAX_WAITING_BYTES: usize = 4 << 20;

pub struct Inbound {
    pub tag: u64,
    /// The consumer's tag, if that is a number.
    pub consumer: u64,
    pub redelivered: bool,
    pub message: Message,
}

impl Inbound {
    /// The memory that it takes.
    pub fn weight(&self) -> usize {
        self.message.bytes().len() + size_of::<Self>()
    }
}

/// A `basic.ack` or a `basic.nack`.
#[derive(Clone, Copy)]
pub struct PeerConfirm {
    pub last: u64,
    pub multiple: bool,
    pub is_accepted: bool,
}

/// What a `queue.declare-ok` says.
#[derive(Clone, Debug, Default)]
pub struct RemoteQueue {
    pub name: String,
    pub messages: u64,
    pub consumers: u64,
}

enum AwaitedContent {
    Nothing,
    Header(Inbound),
    Body { delivery: Inbound, bytes: Vec<u8>, missing: usize },
}

pub struct ClientInbox {
    pub(super) uri: String,
    max_body: usize,
    content: AwaitedContent,
    /// The exchange and the routing key of the delivery whose header is to come.
    address: Vec<u8>,
    deliveries: VecDeque<Inbound>,
    /// The tag of the latest delivery that has begun to arrive.
    pub last_tag: u64,
    waiting_bytes: usize,
    is_closing: bool,
    pub confirmations: VecDeque<PeerConfirm>,
    pub awaited_replies: usize,
    /// The payload of the latest method of the handshake.
    pub(super) greeting: Vec<u8>,
    pub declared: Option<RemoteQueue>,
    /// An alarm keeps the broker from taking publishes.
    pub is_blocked: bool,
}

impl ClientInbox {
    pub(super) fn new(uri: String, max_body: usize) -> Self {
        Self {
            uri,
            max_body,
            content: AwaitedContent::Nothing,
            address: Vec::new(),
            deliveries: VecDeque::new(),
            last_tag: 0,
            waiting_bytes: 0,
            is_closing: false,
            confirmations: VecDeque::new(),
            awaited_replies: 0,
            greeting: Vec::new(),
            declared: None,
            is_blocked: false,
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.waiting_bytes >= MAX_WAITING_BYTES
    }

    /// Whether every request has its reply, with all of the message that belongs to that.
    pub fn is_answered(&self) -> bool {
        self.awaited_replies == 0 && matches!(self.content, AwaitedContent::Nothing)
    }

    pub fn delivery_count(&self) -> usize {
        self.deliveries.len()
    }

    pub fn take_delivery(&mut self) -> Option<Inbound> {
        self.deliveries.pop_front().inspect(|delivery| self.waiting_bytes -= delivery.weight())
    }

    /// Has `deliveries` taken again, before all others.
    pub fn put_back(&mut self, deliveries: impl DoubleEndedIterator<Item = Inbound>) {
        for delivery in deliveries.rev() {
            self.waiting_bytes += delivery.weight();
            self.deliveries.push_front(delivery);
        }
    }

    /// Forgets the deliveries that wait, and those to come.
    pub(super) fn discard_deliveries(&mut self) {
        self.is_closing = true;
        self.deliveries.clear();
        self.waiting_bytes = 0;
    }

    pub(super) fn handle(&mut self, frame: Frame<'_>, output: &mut Vec<u8>) -> Result<()> {
        if frame.kind == FrameKind::Heartbeat {
            return Ok(());
        } else if frame.kind == FrameKind::Method {
            return self.handle_method(frame, output);
        }
        let (mut delivery, bytes, missing) =
            match (std::mem::replace(&mut self.content, AwaitedContent::Nothing), frame.kind) {
                (AwaitedContent::Header(delivery), FrameKind::Header) => {
                    let ContentHeader { body_size, properties, .. } = ContentHeader::parse(frame.payload)?;
                    if body_size > self.max_body as u64 {
                        let limit = self.max_body;
                        return Err(LinkError::new(format!(
                            "a message of {body_size} bytes exceeds max_message_size ({limit})"
                        )));
                    }
                    let mut bytes = Vec::with_capacity(self.address.len() + properties.len() + body_size as usize);
                    bytes.extend_from_slice(&self.address);
                    Message::write_properties(&mut bytes, Properties::parse(properties)?);
                    (delivery, bytes, body_size as usize)
                }
                (AwaitedContent::Body { delivery, mut bytes, missing }, FrameKind::Body)
                    if frame.payload.len() <= missing =>
                {
                    bytes.extend_from_slice(frame.payload);
                    (delivery, bytes, missing - frame.payload.len())
                }
                _ => return Err(LinkError::new("it has sent content that belongs to no delivery")),
            };
        if missing > 0 {
            self.content = AwaitedContent::Body { delivery, bytes, missing };
        } else if !self.is_closing {
            delivery.message = Message::from_bytes(bytes.into());
            self.waiting_bytes += delivery.weight();
            self.deliveries.push_back(delivery);
        }
        Ok(())
    }

    fn handle_method(&mut self, frame: Frame<'_>, output: &mut Vec<u8>) -> Result<()> {
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        match Method::parse(frame.payload)? {
            Method::BasicDeliver(BasicDeliver {
                consumer_tag,
                delivery_tag: tag,
                redelivered,
                exchange,
                routing_key,
            }) => {
                let consumer = str::from_utf8(consumer_tag).ok().and_then(|tag| tag.parse().ok()).unwrap_or(0);
                let delivery = Inbound { tag, consumer, redelivered, message: Message::default() };
                self.begin_delivery(frame.channel, delivery, exchange, routing_key)?;
            }
            Method::BasicGetOk(BasicGetOk { delivery_tag: tag, redelivered, exchange, routing_key, .. }) => {
                self.awaited_replies = self.awaited_replies.saturating_sub(1);
                let delivery = Inbound { tag, consumer: 0, redelivered, message: Message::default() };
                self.begin_delivery(frame.channel, delivery, exchange, routing_key)?;
            }
            Method::BasicAck(BasicAck { delivery_tag: last, multiple }) => {
                self.confirm(PeerConfirm { last, multiple, is_accepted: true })?;
            }
            Method::BasicNack(BasicNack { delivery_tag: last, multiple, .. }) => {
                self.confirm(PeerConfirm { last, multiple, is_accepted: false })?;
            }
            Method::BasicReturn(_) => return Err(LinkError::new("the destination queue is gone")),
            Method::BasicCancel(_) => return Err(LinkError::new("the source queue is gone or has moved")),
            Method::ConnectionBlocked(_) => self.is_blocked = true,
            Method::ConnectionUnblocked(_) => self.is_blocked = false,
            Method::ChannelFlow(ChannelFlow { active }) => {
                self.is_blocked = !active;
                ChannelFlowOk { active }.write(frame.channel, output);
            }
            Method::ConnectionClose(ConnectionClose { code, text: reason, .. })
            | Method::ChannelClose(ChannelClose { code, text: reason, .. }) => {
                if frame.channel == CONTROL {
                    ChannelCloseOk {}.write(CONTROL, output);
                    self.awaited_replies = 0;
                }
                return Err(LinkError::Refused {
                    uri: self.uri.clone(),
                    channel: frame.channel,
                    code,
                    text: text(reason),
                });
            }
            reply => {
                self.awaited_replies = self.awaited_replies.saturating_sub(1);
                if let Method::QueueDeclareOk(QueueDeclareOk { queue, message_count, consumer_count }) = reply {
                    let (messages, consumers) = (message_count.into(), consumer_count.into());
                    self.declared = Some(RemoteQueue { name: text(queue), messages, consumers });
                } else if frame.channel == 0 {
                    self.greeting = frame.payload.into();
                }
            }
        }
        Ok(())
    }

    fn begin_delivery(&mut self, channel: u16, delivery: Inbound, exchange: &[u8], routing_key: &[u8]) -> Result<()> {
        if channel != DATA || !matches!(self.content, AwaitedContent::Nothing) {
            return Err(LinkError::new("it has sent a delivery out of turn"));
        }
        self.last_tag = delivery.tag;
        self.address.clear();
        Message::write_address(&mut self.address, exchange, routing_key);
        self.content = AwaitedContent::Header(delivery);
        Ok(())
    }

    fn confirm(&mut self, confirmation: PeerConfirm) -> Result<()> {
        /// More than any link has unconfirmed.
        const MAX_CONFIRMATIONS: usize = 1 << 20;
        if self.confirmations.len() >= MAX_CONFIRMATIONS {
            return Err(LinkError::new("it confirms messages that were not published"));
        }
        self.confirmations.push_back(confirmation);
        Ok(())
    }
}
