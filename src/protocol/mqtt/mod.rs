//! MQTT 3.1, 3.1.1 and 5, as a [front end](super::front_end). [`crate::session`] keeps what outlasts a connection.
//!
//! | Files | Job |
//! |---|---|
//! | `codec` | Packets as bytes |
//! | `convert` | Messages in AMQP 0-9-1's form, and back |
//! | `connect`, `disconnect` | The start of a connection, and its end with the will |
//! | `publish` | Messages from the client |
//! | `subscribe`, `subscriptions` | Changing the subscriptions, and matching deliveries to them |
//! | `subscriber`, `outgoing`, `in_flight` | Messages to the client: their order, their packets, and their acknowledgements |
//! | `calls`, `answers` | What it asks of the broker, and what it does with each answer |

mod answers;
mod calls;
pub mod codec;
mod connect;
mod convert;
mod disconnect;
mod in_flight;
mod outgoing;
mod publish;
mod subscribe;
mod subscriber;
mod subscriptions;

use std::sync::Arc;

pub use calls::{MqttCall, MqttReply};

use super::front_end::{ClientLoss, ClientOrigin, FrontEnd, FrontEndContext, FrontEndEvent, InputUse};
use crate::config::Config;
use crate::session::MqttSession;
use crate::sys::clock::Instant;
use answers::MqttAwaited;
use codec::packets::{CONNECT, ClientPacket, PINGRESP};
use codec::write::PacketWriter;
use codec::{FixedHeader, MAX_VARINT, MqttError, MqttResult, ReasonCode};
use disconnect::Will;
use publish::PublisherState;
use subscriber::MqttSubscriber;

/// The largest CONNECT.
const MAX_CONNECT_SIZE: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum MqttPhase {
    AwaitingConnect,
    Connecting,
    Connected,
}

/// What is the same for all that a connection does, once its CONNECT has come.
struct MqttTerms {
    config: Arc<Config>,
    writer: PacketWriter,
    session: MqttSession,
    /// How many messages the client takes before it acknowledges one.
    receive_maximum: u16,
    /// How many aliases may be used toward the client.
    topic_alias_maximum: u16,
}

pub struct MqttFrontEnd {
    phase: MqttPhase,
    terms: MqttTerms,
    is_websocket: bool,
    has_certificate_login: bool,
    /// The next packet waits until the subscriptions have been changed, and their first retained messages read.
    holds_input: bool,
    awaited: MqttAwaited,
    will: Option<Box<Will>>,
    publisher: Option<Box<PublisherState>>,
    subscriber: Option<Box<MqttSubscriber>>,
    /// The DISCONNECT that follows the last answer.
    last_packet: Option<Box<MqttError>>,
}

const _: () = assert!(size_of::<MqttFrontEnd>() <= 160);

impl MqttFrontEnd {
    /// How long the body of a packet may be, after the login.
    fn max_packet_size(&self) -> usize {
        self.terms.config.max_message_size.min(MAX_VARINT)
    }

    #[inline]
    fn read_packet(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> MqttResult<InputUse> {
        let is_first = self.phase == MqttPhase::AwaitingConnect;
        if is_first && bytes.first() != Some(&CONNECT) {
            return Err(ReasonCode::ProtocolError.because("the first packet is not a CONNECT"));
        }
        let Some(header) = FixedHeader::parse(bytes)? else { return Ok(InputUse::NeedsLength(bytes.len() + 1)) };
        let limit = if is_first { MAX_CONNECT_SIZE } else { self.max_packet_size() };
        if header.remaining > limit {
            let text = format!("a packet of {} bytes exceeds the limit of {limit}", header.remaining);
            return Err(ReasonCode::PacketTooLarge.because(text));
        }
        let size = header.length + header.remaining;
        let Some(body) = bytes.get(header.length..size) else { return Ok(InputUse::NeedsLength(size)) };
        if is_first {
            self.connect(body, context)?;
        } else {
            self.handle(ClientPacket::parse(header.first_byte, body, self.terms.writer.version)?, context)?;
        }
        Ok(InputUse::Used(size))
    }

    #[inline(always)]
    fn handle(&mut self, packet: ClientPacket<'_>, context: &mut FrontEndContext) -> MqttResult<()> {
        match packet {
            ClientPacket::Publish(message, packet_id) => self.publish(message, packet_id, context)?,
            ClientPacket::Pubrel(packet) => self.release(packet.packet_id, context),
            ClientPacket::Puback(packet) => self.with_subscriber(context, |own, io| own.sent.puback(packet, io)),
            ClientPacket::Pubrec(packet) => self.with_subscriber(context, |own, io| own.sent.pubrec(packet, io)),
            ClientPacket::Pubcomp(packet) => self.with_subscriber(context, |own, io| own.sent.pubcomp(packet, io)),
            ClientPacket::Subscribe(packet_id, filters) => self.subscribe(packet_id, &filters, context)?,
            ClientPacket::Unsubscribe(packet_id, filters) => self.unsubscribe(packet_id, &filters, context),
            ClientPacket::Pingreq => context.output().extend_from_slice(&[PINGRESP, 0]),
            ClientPacket::Disconnect { is_normal, session_expiry } => {
                self.disconnect(is_normal, session_expiry, context)?;
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn with_subscriber<T>(
        &mut self,
        context: &mut FrontEndContext,
        act: impl FnOnce(&mut MqttSubscriber, &mut MqttIo<'_>) -> T,
    ) -> T {
        let mut io = MqttIo { terms: &self.terms, awaited: &mut self.awaited, context };
        act(self.subscriber.get_or_insert_default(), &mut io)
    }
}

/// What the parts of a front end reach their client and their session through.
struct MqttIo<'a> {
    terms: &'a MqttTerms,
    awaited: &'a mut MqttAwaited,
    context: &'a mut FrontEndContext,
}

impl FrontEnd for MqttFrontEnd {
    fn new(origin: &ClientOrigin<'_>) -> Self {
        let certificate = origin.peer.tls.as_ref().and_then(|tls| tls.certificate.as_ref());
        let names_user = certificate.is_some_and(|certificate| certificate.user.is_some());
        Self {
            phase: MqttPhase::AwaitingConnect,
            terms: MqttTerms {
                config: origin.config.clone(),
                writer: PacketWriter::default(),
                session: MqttSession::default(),
                receive_maximum: 0,
                topic_alias_maximum: 0,
            },
            is_websocket: origin.is_websocket,
            has_certificate_login: origin.config.mqtt_certificate_login && names_user,
            holds_input: false,
            awaited: MqttAwaited::default(),
            will: None,
            publisher: None,
            subscriber: None,
            last_packet: None,
        }
    }

    #[inline]
    fn input(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> InputUse {
        self.read_packet(bytes, context).unwrap_or_else(|error| {
            self.fail(error, context);
            InputUse::Used(bytes.len())
        })
    }

    #[inline]
    fn wants_input(&self) -> bool {
        self.phase != MqttPhase::Connecting && !self.holds_input
    }

    #[inline]
    fn event(&mut self, event: FrontEndEvent<'_>, context: &mut FrontEndContext) {
        match event {
            // The session gives it back when it closes.
            FrontEndEvent::Delivered(_) if context.is_closed() => {}
            FrontEndEvent::Delivered(delivery) => {
                let may_send = self.phase == MqttPhase::Connected && !self.holds_input;
                self.with_subscriber(context, |own, io| own.deliver(&delivery, may_send, io));
            }
            FrontEndEvent::Published { count, verdict } => self.take_verdict(count, &verdict, context),
            FrontEndEvent::Replied(reply) => self.take_reply(reply, context),
            FrontEndEvent::Cancelled { .. } => {
                let text = "the queue of a subscription has been deleted, or may no longer be read";
                self.fail(ReasonCode::AdministrativeAction.because(text), context);
            }
            FrontEndEvent::Dismissed(dismissal) => self.dismiss(&dismissal, context),
            FrontEndEvent::Closed => {
                if let Some(error) = self.last_packet.take() {
                    self.terms.writer.disconnect(context.output(), error.code, &error.text);
                }
            }
        }
    }

    fn advance(&mut self, context: &mut FrontEndContext) {
        if self.subscriber.is_some() && self.phase == MqttPhase::Connected && !self.holds_input && !context.is_closed()
        {
            self.with_subscriber(context, MqttSubscriber::advance);
        }
        self.awaited.shrink();
    }

    fn awaits_room(&self) -> bool {
        self.subscriber.as_ref().is_some_and(|subscriber| subscriber.awaits_room())
    }

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn lose_client(&mut self, loss: ClientLoss, context: &mut FrontEndContext) {
        if loss == ClientLoss::Silent && self.phase == MqttPhase::Connected {
            let text = "nothing has come for one and a half times the keep alive";
            self.last_packet = Some(ReasonCode::KeepAliveTimeout.because(text).into());
        }
        self.make_last_requests(context);
    }
}
