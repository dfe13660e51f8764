//! From the protocol header to `connection.open-ok`: login, tuning and the virtual host.

use std::sync::Arc;

use super::open::{ConnectionEnd, unexpected_frame};
use crate::auth::{LoginCredentials, LoginError};
use crate::broker::access::LinkUser;
use crate::broker::{Broker, Client, Negotiated, Peer, RABBITMQ_VERSION};
use crate::config::Config;
use crate::message::{FieldTable, Table, Value};
use crate::protocol::amqp091::channel::{MethodError, parse_method};
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind, PROTOCOL_HEADER};
use crate::protocol::amqp091::codec::method::{self, *};
use crate::protocol::amqp091::codec::{ReplyCode, Result};
use crate::queue::Mailbox;
use crate::session::{Session, SessionOrigin};

pub const PROTOCOL_NAME: &str = "AMQP 0-9-1";
/// The least that a client may ask for, and the most that it may send until it has asked.
const MIN_FRAME_MAX: u32 = 8192;
/// AMQP's own minimum, which older clients ask for by default, is let through too.
const LEGACY_FRAME_MAX: u32 = 4096;

/// Offered only to a client that has shown a certificate.
const EXTERNAL: &str = "EXTERNAL";
const CAPABILITIES: [&str; 9] = [
    "publisher_confirms",
    "exchange_exchange_bindings",
    "basic.nack",
    "consumer_cancel_notify",
    "connection.blocked",
    "consumer_priorities",
    "authentication_failure_close",
    "per_consumer_qos",
    "direct_reply_to",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum HandshakeStep {
    Header,
    StartOk,
    TuneOk,
    Open,
}

pub enum HandshakeProgress {
    Incomplete,
    Open(Box<Session>, Arc<Client>),
}

pub struct Handshake {
    broker: Arc<Broker>,
    /// Taken once, so that the client is held to what it was offered.
    config: Arc<Config>,
    peer: Peer,
    mailbox: Arc<Mailbox>,
    awaiting: HandshakeStep,
    negotiated: Negotiated,
    origin: Option<SessionOrigin>,
    /// How many replies it has made, and how many of those an earlier leader had sent already.
    replies: u8,
    sent_earlier: u8,
    input_bytes: usize,
}

impl Handshake {
    pub fn new(broker: Arc<Broker>, peer: Peer, mailbox: Arc<Mailbox>) -> Self {
        let negotiated = Negotiated { protocol: PROTOCOL_NAME, frame_max: MIN_FRAME_MAX, ..Negotiated::default() };
        Self {
            config: broker.current_config(),
            broker,
            peer,
            mailbox,
            awaiting: HandshakeStep::Header,
            negotiated,
            origin: None,
            replies: 0,
            sent_earlier: 0,
            input_bytes: 0,
        }
    }

    /// Has the client count as `user`, whatever it says of itself.
    pub fn admit_as(&mut self, user: LinkUser) {
        self.negotiated.user = user.name().into();
        self.negotiated.link_user = Some(user);
    }

    /// For a relayed client, to which an earlier leader has sent `replies`.
    pub fn relay_from(&mut self, origin: SessionOrigin, replies: u8) {
        self.origin = Some(origin);
        self.sent_earlier = replies;
    }

    pub fn replies(&self) -> u8 {
        self.replies.max(self.sent_earlier)
    }

    fn reply(&mut self, method: Method<'_>, out: &mut Vec<u8>) {
        self.replies += 1;
        if self.replies > self.sent_earlier {
            method.write(0, out);
        }
    }

    /// The name that the client gave, if it got that far.
    pub fn into_user(self) -> String {
        self.negotiated.user
    }

    pub fn input(&mut self, rest: &mut &[u8], out: &mut Vec<u8>) -> Result<HandshakeProgress, ConnectionEnd> {
        if self.awaiting == HandshakeStep::Header {
            let Some(header) = rest.split_off(..PROTOCOL_HEADER.len()) else {
                return Ok(HandshakeProgress::Incomplete);
            };
            // The second is how AMQP 0-9 clients say it.
            if header != PROTOCOL_HEADER && header != b"AMQP\x01\x01\x00\x09" {
                out.extend_from_slice(PROTOCOL_HEADER);
                return Err(ConnectionEnd::HangUp(format!(
                    "the protocol header {} is not AMQP 0-9-1's",
                    header.escape_ascii()
                )));
            }
            self.input_bytes += header.len();
            self.start(out);
        }
        while let Some(frame) = Frame::parse(rest, self.negotiated.frame_max as usize).map_err(MethodError::from)? {
            *rest = &rest[frame.size()..];
            self.input_bytes += frame.size();
            match (frame.kind, frame.channel) {
                (FrameKind::Heartbeat, 0) => continue,
                (FrameKind::Method, 0) => {}
                _ => return Err(unexpected_frame(frame).into()),
            }
            match (self.awaiting, parse_method(frame.payload)?) {
                (HandshakeStep::StartOk, Method::ConnectionStartOk(start_ok)) => self.log_in(start_ok, out)?,
                (HandshakeStep::TuneOk, Method::ConnectionTuneOk(tune_ok)) => self.tune(tune_ok)?,
                (HandshakeStep::Open, Method::ConnectionOpen(open)) => {
                    let (mut session, client) =
                        self.open(open).map_err(|error| MethodError { error, method: ConnectionOpen::ID })?;
                    session.note_input(0, self.input_bytes);
                    ConnectionOpenOk::default().write(0, out);
                    return Ok(HandshakeProgress::Open(Box::new(session), client));
                }
                (_, Method::ConnectionClose(_)) => return Err(ConnectionEnd::Requested),
                _ => {
                    let error = ReplyCode::ChannelError.because("unexpected method in connection state starting");
                    return Err(MethodError { error, method: method::id_of(frame.payload) }.into());
                }
            }
        }
        Ok(HandshakeProgress::Incomplete)
    }

    fn mechanisms(&self) -> impl Iterator<Item = &'static str> {
        let has_certificate = self.peer.certificate().is_some();
        self.config.auth_mechanisms.iter().copied().filter(move |name| *name != EXTERNAL || has_certificate)
    }

    fn start(&mut self, out: &mut Vec<u8>) {
        let capabilities: FieldTable = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = FieldTable::new()
            .with("capabilities", Value::Table(capabilities.view()))
            .with("cluster_name", Value::text(&self.broker.cluster_name()))
            .with("cluster_id", Value::text(&self.broker.cluster_id))
            .with("copyright", Value::text("The Leveret authors"))
            .with("information", Value::text(concat!("Leveret ", env!("CARGO_PKG_VERSION"))))
            .with("platform", Value::text("Rust"))
            // Clients and frameworks choose their behaviour by these two.
            .with("product", Value::text("RabbitMQ"))
            .with("version", Value::text(RABBITMQ_VERSION));
        let mechanisms = self.mechanisms().collect::<Vec<_>>().join(" ");
        let properties = properties.view();
        let mechanisms = mechanisms.as_bytes();
        let start = ConnectionStart { version_major: 0, version_minor: 9, properties, mechanisms, locales: b"en_US" };
        self.reply(Method::ConnectionStart(start), out);
        self.awaiting = HandshakeStep::StartOk;
    }

    fn log_in(&mut self, start_ok: ConnectionStartOk<'_>, out: &mut Vec<u8>) -> Result<(), ConnectionEnd> {
        self.negotiated.properties = start_ok.properties.to_owned();
        if self.negotiated.link_user.is_none() {
            self.check_login(start_ok)?;
        }
        let Config { channel_max, frame_max, heartbeat, .. } = *self.config;
        self.reply(Method::ConnectionTune(ConnectionTune { channel_max, frame_max, heartbeat }), out);
        self.awaiting = HandshakeStep::TuneOk;
        Ok(())
    }

    fn check_login(&mut self, start_ok: ConnectionStartOk<'_>) -> Result<(), ConnectionEnd> {
        let Some(mechanism) = self.mechanisms().find(|name| name.as_bytes() == start_ok.mechanism) else {
            return Err(ConnectionEnd::HangUp(format!(
                "unknown authentication mechanism {}",
                start_ok.mechanism.escape_ascii()
            )));
        };
        self.negotiated.mechanism = mechanism;
        let outcome = self.authenticate(mechanism, start_ok.response);
        self.broker.logins.count(outcome.is_ok());
        if let Err(why) = outcome {
            tracing::warn!(connection = %self.peer, user = &*crate::log::clip(&self.negotiated.user), mechanism, why = why.to_string(), "login refused");
            let text = format!(
                "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
            );
            return Err(match self.negotiated.has_capability("authentication_failure_close") {
                _ if why == LoginError::Malformed => ConnectionEnd::Ignore,
                true => MethodError::from(ReplyCode::AccessRefused.because(text)).into(),
                false => ConnectionEnd::HangUp(text),
            });
        }
        Ok(())
    }

    fn authenticate(&mut self, mechanism: &str, response: &[u8]) -> Result<(), LoginError> {
        let credentials = read_credentials(mechanism, response, &self.config).ok_or(LoginError::Malformed)?;
        self.negotiated.user = credentials.user(&self.peer)?;
        credentials.check(&self.broker, &self.config, &self.peer)
    }

    fn tune(
        &mut self,
        ConnectionTuneOk { channel_max, frame_max, heartbeat }: ConnectionTuneOk,
    ) -> Result<(), ConnectionEnd> {
        let config = &self.config;
        if !(MIN_FRAME_MAX..=config.frame_max).contains(&frame_max) && frame_max != LEGACY_FRAME_MAX {
            return Err(ConnectionEnd::HangUp(format!(
                "frame_max {frame_max} is not between {MIN_FRAME_MAX} and {}",
                config.frame_max
            )));
        } else if config.channel_max != 0 && !(1..=config.channel_max).contains(&channel_max) {
            return Err(ConnectionEnd::HangUp(format!(
                "channel_max {channel_max} is not between 1 and {}",
                config.channel_max
            )));
        }
        self.negotiated.channel_max = channel_max;
        self.negotiated.frame_max = frame_max;
        self.negotiated.heartbeat = heartbeat;
        self.awaiting = HandshakeStep::Open;
        Ok(())
    }

    fn open(&self, open: ConnectionOpen<'_>) -> Result<(Session, Arc<Client>)> {
        let vhost = String::from_utf8_lossy(open.vhost);
        Ok(Session::open(
            self.broker.clone(),
            self.peer.clone(),
            self.negotiated.clone(),
            &vhost,
            self.mailbox.clone(),
            self.origin,
        )?)
    }
}

/// `None` if the response is malformed.
fn read_credentials<'a>(mechanism: &str, response: &'a [u8], config: &'a Config) -> Option<LoginCredentials<'a>> {
    let [user, password] = match mechanism {
        // Clients fill the response to this mechanism with anything, so it is not read.
        EXTERNAL => return Some(LoginCredentials::Certificate),
        "PLAIN" => response.splitn(3, |byte| *byte == 0).skip(1).collect::<Vec<_>>().try_into().ok()?,
        "AMQPLAIN" => {
            let fields = Table::parse(response).ok()?;
            [fields.get("LOGIN")?.as_text()?, fields.get("PASSWORD")?.as_text()?]
        }
        _ => [config.anonymous_user.as_bytes(), config.anonymous_pass.as_bytes()],
    };
    Some(LoginCredentials::Password { user, password })
}
