//! From the protocol header to `connection.open-ok`: login, tuning and the virtual host.
//!
//! A frame that has to wait for a backend is left in the input, and is handled again when the wait is over.

use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::open::{ConnectionEnd, unexpected_frame};
use crate::audit::Interface;
use crate::auth::{Authenticator, Credentials, Login, LoginError, Principal, Users};
use crate::broker::access::LinkUser;
use crate::broker::{Broker, Client, Negotiated, Peer, RABBITMQ_VERSION};
use crate::config::Config;
use crate::message::{FieldTable, Table, Value};
use crate::protocol::amqp091::channel::{MethodError, parse_method};
use crate::protocol::amqp091::codec::ReplyCode;
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind, PROTOCOL_HEADER};
use crate::protocol::amqp091::codec::method::{self, *};
use crate::queue::Mailbox;
use crate::session::{Session, SessionLogin, SessionOrigin};
use crate::sys::clock::Instant;

const PROTOCOL_NAME: &str = "AMQP 0-9-1";
/// The least that a client may ask for, and the most that it may send until it has asked.
const MIN_FRAME_MAX: u32 = 8192;
/// Takes the place of that until then, if the login may be a token.
const TOKEN_FRAME_MAX: u32 = 72 * 1024;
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

pub enum LoginMode {
    ByLogin(Arc<Authenticator>),
    /// The client counts as this user, whatever it says of itself.
    AsLink(LinkUser),
}

type LoginOutcome = Result<Arc<Principal>, LoginError>;

pub struct Handshake {
    broker: Arc<Broker>,
    admission: LoginMode,
    /// What it waits for, and since when. That ends by giving the login's outcome.
    wait: Option<(BoxFuture<'static, LoginOutcome>, Instant)>,
    login: Option<LoginOutcome>,
    /// A wait is over, so the input that is left can be handled.
    pub is_interrupted: bool,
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
    pub fn new(broker: Arc<Broker>, admission: LoginMode, peer: Peer, mailbox: Arc<Mailbox>) -> Self {
        let mut negotiated = Negotiated { protocol: PROTOCOL_NAME, frame_max: MIN_FRAME_MAX, ..Negotiated::default() };
        let mut login = None;
        match &admission {
            LoginMode::ByLogin(authenticator) if authenticator.takes_tokens() => {
                negotiated.frame_max = TOKEN_FRAME_MAX.min(broker.config.frame_max)
            }
            LoginMode::ByLogin(_) => {}
            LoginMode::AsLink(user) => {
                negotiated.link_user = Some(user.clone());
                login = Some(Ok(Principal::named(user.name()).into()));
            }
        }
        Self {
            admission,
            wait: None,
            login,
            is_interrupted: false,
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

    pub fn authenticator(&self) -> Option<&Arc<Authenticator>> {
        if let LoginMode::ByLogin(authenticator) = &self.admission { Some(authenticator) } else { None }
    }

    /// It wants no input meanwhile. Every wait has a bound of its own.
    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    /// Returns how long the wait has taken, if it has just ended. Otherwise the mailbox is notified when it does.
    pub fn poll(&mut self, now: Instant) -> Duration {
        let Some((wait, since)) = &mut self.wait else { return Duration::ZERO };
        let waker = self.mailbox.clone().into();
        let Poll::Ready(login) = wait.as_mut().poll(&mut Context::from_waker(&waker)) else { return Duration::ZERO };
        let waited = now - *since;
        self.wait = None;
        self.login = Some(login);
        self.is_interrupted = true;
        waited
    }

    fn begin_wait(&mut self, wait: BoxFuture<'static, LoginOutcome>, now: Instant) {
        self.wait = Some((wait, now));
        self.poll(now);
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

    pub fn input(
        &mut self,
        rest: &mut &[u8],
        out: &mut Vec<u8>,
        now: Instant,
    ) -> Result<HandshakeProgress, ConnectionEnd> {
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
        while !self.is_waiting()
            && let Some(frame) = Frame::parse(rest, self.negotiated.frame_max as usize).map_err(MethodError::from)?
        {
            let progress = self.handle(frame, out, now);
            if !matches!(progress, Ok(None)) {
                *rest = &rest[frame.size()..];
                self.input_bytes += frame.size();
            }
            if let Some(HandshakeProgress::Open(mut session, client)) = progress? {
                session.note_input(0, self.input_bytes);
                return Ok(HandshakeProgress::Open(session, client));
            }
        }
        Ok(HandshakeProgress::Incomplete)
    }

    /// `None` if it has begun a wait, after which the frame has to be handled again.
    fn handle(
        &mut self,
        frame: Frame<'_>,
        out: &mut Vec<u8>,
        now: Instant,
    ) -> Result<Option<HandshakeProgress>, ConnectionEnd> {
        match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => return Ok(Some(HandshakeProgress::Incomplete)),
            (FrameKind::Method, 0) => {}
            _ => return Err(unexpected_frame(frame).into()),
        }
        match (self.awaiting, parse_method(frame.payload)?, self.login.clone()) {
            (HandshakeStep::StartOk, Method::ConnectionStartOk(start_ok), login) => {
                self.negotiated.properties = start_ok.properties.to_owned();
                let Some(login) = login else { return self.begin_login(start_ok, now).map(|()| None) };
                self.conclude_login(login, out)?
            }
            (HandshakeStep::TuneOk, Method::ConnectionTuneOk(tune_ok), _) => self.tune(tune_ok)?,
            (HandshakeStep::Open, Method::ConnectionOpen(open), Some(Ok(principal))) => {
                return self.open(open, principal, out, now);
            }
            (_, Method::ConnectionClose(_), _) => return Err(ConnectionEnd::Requested),
            _ => {
                let error = ReplyCode::ChannelError.because("unexpected method in connection state starting");
                return Err(MethodError { error, method: method::id_of(frame.payload) }.into());
            }
        }
        Ok(Some(HandshakeProgress::Incomplete))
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

    fn begin_login(&mut self, start_ok: ConnectionStartOk<'_>, now: Instant) -> Result<(), ConnectionEnd> {
        let mechanism = self.mechanisms().find(|name| name.as_bytes() == start_ok.mechanism);
        let Some((mechanism, authenticator)) = mechanism.zip(self.authenticator().cloned()) else {
            return Err(ConnectionEnd::HangUp(format!(
                "unknown authentication mechanism {}",
                start_ok.mechanism.escape_ascii()
            )));
        };
        let credentials = read_credentials(mechanism, start_ok.response, &self.config, &self.peer);
        let login = Login {
            credentials: credentials.clone().unwrap_or_default(),
            via: Interface::Amqp,
            address: self.peer.remote,
            connection: Some((self.peer.clone(), mechanism)),
        };
        self.negotiated.mechanism = mechanism;
        self.negotiated.user = login.credentials.shown_user().into();
        let users = Users::Of(self.broker.clone());
        let outcome = async move {
            credentials.inspect_err(|error| authenticator.conclude(&users, &login, Err(error)))?;
            authenticator.log_in(&users, &login).await.map(|principal| authenticator.share(principal))
        };
        self.begin_wait(outcome.boxed(), now);
        Ok(())
    }

    fn conclude_login(&mut self, login: LoginOutcome, out: &mut Vec<u8>) -> Result<(), ConnectionEnd> {
        let principal = login.map_err(|why| {
            let mechanism = self.negotiated.mechanism;
            let text = format!(
                "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
            );
            match self.negotiated.has_capability("authentication_failure_close") {
                _ if why == LoginError::Malformed => ConnectionEnd::Ignore,
                true => MethodError::from(ReplyCode::AccessRefused.because(text)).into(),
                false => ConnectionEnd::HangUp(text),
            }
        })?;
        self.negotiated.user = principal.name.clone();
        let Config { channel_max, frame_max, heartbeat, .. } = *self.config;
        self.reply(Method::ConnectionTune(ConnectionTune { channel_max, frame_max, heartbeat }), out);
        self.awaiting = HandshakeStep::TuneOk;
        Ok(())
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

    fn open(
        &mut self,
        open: ConnectionOpen<'_>,
        principal: Arc<Principal>,
        out: &mut Vec<u8>,
        now: Instant,
    ) -> Result<Option<HandshakeProgress>, ConnectionEnd> {
        let login =
            SessionLogin { peer: self.peer.clone(), negotiated: self.negotiated.clone(), principal: principal.clone() };
        let vhost = String::from_utf8_lossy(open.vhost);
        match Session::open(self.broker.clone(), login, &vhost, self.mailbox.clone(), self.origin) {
            Ok((session, client)) => {
                ConnectionOpenOk::default().write(0, out);
                Ok(Some(HandshakeProgress::Open(Box::new(session), client)))
            }
            Err(error) if error.is_undecided() => {
                let decided = async move {
                    principal.decided().await;
                    Ok(principal)
                };
                self.begin_wait(decided.boxed(), now);
                Ok(None)
            }
            Err(error) => Err(MethodError { error: error.into(), method: ConnectionOpen::ID }.into()),
        }
    }
}

fn read_credentials(mechanism: &str, response: &[u8], config: &Config, peer: &Peer) -> Result<Credentials, LoginError> {
    let name_and_password = match mechanism {
        // Clients fill the response to this mechanism with anything, so it is not read.
        EXTERNAL => return Credentials::of_certificate(peer),
        "PLAIN" => response.splitn(3, |byte| *byte == 0).skip(1).collect::<Vec<_>>().try_into().ok(),
        "AMQPLAIN" => Table::parse(response)
            .ok()
            .and_then(|fields| Some([fields.get("LOGIN")?.as_text()?, fields.get("PASSWORD")?.as_text()?])),
        _ => Some([config.anonymous_user.as_bytes(), config.anonymous_pass.as_bytes()]),
    };
    let [user, password] = name_and_password.ok_or(LoginError::Malformed)?;
    Credentials::of_password(user, password)
}
