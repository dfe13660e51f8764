//! From the protocol header to `connection.open-ok`: login, tuning and the virtual host.

use std::sync::Arc;

use super::session::{End, unexpected_frame};
use crate::auth::{Authorizer, LoginError};
use crate::broker::{Broker, CloseReason, Negotiated, Peer, RABBITMQ_VERSION};
use crate::config::Config;
use crate::message::{FieldTable, Table, Value};
use crate::protocol::amqp091::channel::{ConnectionContext, Fault, parse_method};
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind, PROTOCOL_HEADER};
use crate::protocol::amqp091::codec::method::{self, *};
use crate::protocol::amqp091::codec::{ReplyCode, Result};
use crate::queue::Mailbox;

/// The least that a client may ask for, and the most that it may send until it has asked.
const MIN_FRAME_MAX: u32 = 8192;
/// AMQP's own minimum, which older clients ask for by default, is let through too.
const LEGACY_FRAME_MAX: u32 = 4096;

const MECHANISMS: [&str; 3] = ["PLAIN", "AMQPLAIN", "ANONYMOUS"];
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
enum Awaiting {
    Header,
    StartOk,
    TuneOk,
    Open,
}

pub enum Progress {
    Incomplete,
    Open(Box<ConnectionContext>),
}

pub struct Handshake {
    broker: Arc<Broker>,
    /// Taken once, so that the client is held to what it was offered.
    config: Arc<Config>,
    peer: Peer,
    mailbox: Arc<Mailbox>,
    awaiting: Awaiting,
    negotiated: Negotiated,
}

impl Handshake {
    pub fn new(broker: Arc<Broker>, peer: Peer, mailbox: Arc<Mailbox>) -> Self {
        let negotiated = Negotiated { frame_max: MIN_FRAME_MAX, ..Negotiated::default() };
        Self { config: broker.current_config(), broker, peer, mailbox, awaiting: Awaiting::Header, negotiated }
    }

    /// The name that the client gave, if it got that far.
    pub fn into_user(self) -> String {
        self.negotiated.user
    }

    pub fn input(&mut self, rest: &mut &[u8], out: &mut Vec<u8>) -> Result<Progress, End> {
        if self.awaiting == Awaiting::Header {
            let Some(header) = rest.split_off(..PROTOCOL_HEADER.len()) else { return Ok(Progress::Incomplete) };
            // The second is how AMQP 0-9 clients say it.
            if header != PROTOCOL_HEADER && header != b"AMQP\x01\x01\x00\x09" {
                out.extend_from_slice(PROTOCOL_HEADER);
                return Err(End::HangUp(format!("the protocol header {} is not AMQP 0-9-1's", header.escape_ascii())));
            }
            self.start(out);
        }
        while let Some(frame) = Frame::parse(rest, self.negotiated.frame_max as usize).map_err(Fault::from)? {
            *rest = &rest[frame.size()..];
            match (frame.kind, frame.channel) {
                (FrameKind::Heartbeat, 0) => continue,
                (FrameKind::Method, 0) => {}
                _ => return Err(unexpected_frame(frame).into()),
            }
            match (self.awaiting, parse_method(frame.payload)?) {
                (Awaiting::StartOk, Method::ConnectionStartOk(start_ok)) => self.log_in(start_ok, out)?,
                (Awaiting::TuneOk, Method::ConnectionTuneOk(tune_ok)) => self.tune(tune_ok)?,
                (Awaiting::Open, Method::ConnectionOpen(open)) => {
                    let context = self.open(open).map_err(|error| Fault { error, method: ConnectionOpen::ID })?;
                    ConnectionOpenOk::default().write(0, out);
                    return Ok(Progress::Open(Box::new(context)));
                }
                (_, Method::ConnectionClose(_)) => return Err(End::Requested),
                _ => {
                    let error = ReplyCode::ChannelError.because("unexpected method in connection state starting");
                    return Err(Fault { error, method: method::id_of(frame.payload) }.into());
                }
            }
        }
        Ok(Progress::Incomplete)
    }

    fn mechanisms(&self) -> impl Iterator<Item = &'static str> + use<> {
        MECHANISMS.into_iter().chain(self.peer.certificate().map(|_| EXTERNAL))
    }

    fn start(&mut self, out: &mut Vec<u8>) {
        let capabilities: FieldTable = CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let properties = FieldTable::new()
            .with("capabilities", Value::Table(capabilities.view()))
            .with("cluster_name", Value::text(&self.broker.cluster_name()))
            .with("copyright", Value::text("The Leveret authors"))
            .with("information", Value::text(concat!("Leveret ", env!("CARGO_PKG_VERSION"))))
            .with("platform", Value::text("Rust"))
            // Clients and frameworks choose their behaviour by these two.
            .with("product", Value::text("RabbitMQ"))
            .with("version", Value::text(RABBITMQ_VERSION));
        let mechanisms = self.mechanisms().collect::<Vec<_>>().join(" ");
        let (properties, mechanisms) = (properties.view(), mechanisms.as_bytes());
        ConnectionStart { version_major: 0, version_minor: 9, properties, mechanisms, locales: b"en_US" }.write(0, out);
        self.awaiting = Awaiting::StartOk;
    }

    fn log_in(&mut self, start_ok: ConnectionStartOk<'_>, out: &mut Vec<u8>) -> Result<(), End> {
        let Some(mechanism) = self.mechanisms().find(|name| name.as_bytes() == start_ok.mechanism) else {
            return Err(End::HangUp(format!("unknown authentication mechanism {}", start_ok.mechanism.escape_ascii())));
        };
        (self.negotiated.mechanism, self.negotiated.properties) = (mechanism, start_ok.properties.to_owned());
        if let Err(why) = self.authenticate(mechanism, start_ok.response) {
            tracing::warn!(connection = %self.peer, user = &*crate::log::clip(&self.negotiated.user), mechanism, why = why.to_string(), "login refused");
            let text = format!(
                "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
            );
            return Err(match self.negotiated.has_capability("authentication_failure_close") {
                _ if why == LoginError::Malformed => End::Ignore,
                true => Fault::from(ReplyCode::AccessRefused.because(text)).into(),
                false => End::HangUp(text),
            });
        }
        let config = &self.config;
        ConnectionTune { channel_max: config.channel_max, frame_max: config.frame_max, heartbeat: config.heartbeat }
            .write(0, out);
        self.awaiting = Awaiting::TuneOk;
        Ok(())
    }

    fn authenticate(&mut self, mechanism: &str, response: &[u8]) -> Result<(), LoginError> {
        if mechanism == EXTERNAL { self.check_certificate() } else { self.check_password(mechanism, response) }?;
        let admitted = self.config.admits_from(&self.negotiated.user, self.peer.is_loopback());
        if admitted { Ok(()) } else { Err(LoginError::NotFromLocalhost) }
    }

    /// The certificate alone names the user. Clients fill the response with anything, so it is not read.
    fn check_certificate(&mut self) -> Result<(), LoginError> {
        let user = self.peer.certificate().and_then(|certificate| certificate.user.clone());
        self.negotiated.user = user.ok_or(LoginError::CertificateWithoutName)?;
        self.broker.access().user(&self.negotiated.user).map(drop).ok_or(LoginError::UnknownCertificateName)
    }

    fn check_password(&mut self, mechanism: &str, response: &[u8]) -> Result<(), LoginError> {
        let credentials = match mechanism {
            "PLAIN" => response.splitn(3, |byte| *byte == 0).skip(1).collect::<Vec<_>>().try_into().ok(),
            "AMQPLAIN" => Table::parse(response)
                .ok()
                .and_then(|fields| Some([fields.get("LOGIN")?.as_text()?, fields.get("PASSWORD")?.as_text()?])),
            _ => Some([&b"guest"[..], b"guest"]),
        };
        let [user, password] = credentials.ok_or(LoginError::Malformed)?;
        self.negotiated.user = str::from_utf8(user).map_err(|_| LoginError::NameNotUtf8)?.into();
        self.broker.access().login(&self.negotiated.user, password).map(drop).ok_or(LoginError::InvalidCredentials)
    }

    fn tune(&mut self, ConnectionTuneOk { channel_max, frame_max, heartbeat }: ConnectionTuneOk) -> Result<(), End> {
        let config = &self.config;
        if !(MIN_FRAME_MAX..=config.frame_max).contains(&frame_max) && frame_max != LEGACY_FRAME_MAX {
            return Err(End::HangUp(format!(
                "frame_max {frame_max} is not between {MIN_FRAME_MAX} and {}",
                config.frame_max
            )));
        } else if config.channel_max != 0 && !(1..=config.channel_max).contains(&channel_max) {
            return Err(End::HangUp(format!("channel_max {channel_max} is not between 1 and {}", config.channel_max)));
        }
        (self.negotiated.channel_max, self.negotiated.frame_max, self.negotiated.heartbeat) =
            (channel_max, frame_max, heartbeat);
        self.awaiting = Awaiting::Open;
        Ok(())
    }

    fn open(&self, open: ConnectionOpen<'_>) -> Result<ConnectionContext> {
        let (broker, user, name) = (&self.broker, &self.negotiated.user, String::from_utf8_lossy(open.vhost));
        let vhost =
            broker.vhost(&name).ok_or_else(|| ReplyCode::NotAllowed.because(format!("vhost {name} not found")))?;
        let authorizer = Authorizer::new(broker, user, vhost.clone());
        let refused = || ReplyCode::NotAllowed.because(format!("access to vhost '{name}' refused for user '{user}'"));
        let client = broker.clients.admit(
            self.peer.clone(),
            self.negotiated.clone(),
            authorizer.user().ok_or_else(refused)?,
            vhost,
            self.mailbox.clone(),
        )?;
        // Its deletion closes the connections that it finds, and may have come before this one was there to find.
        if client.vhost.is_deleted() {
            client.close(CloseReason::VhostDeleted(client.vhost.name.clone()));
        }
        tracing::debug!(connection = %self.peer, user, vhost = &*name, "connection opened");
        Ok(ConnectionContext::new(broker.clone(), client, authorizer))
    }
}
