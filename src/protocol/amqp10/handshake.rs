//! From the first protocol header to the broker's `open`.

use std::sync::Arc;
use std::time::Duration;

use super::codec::{
    AMQP_HEADER, EMPTY_FRAME, FrameStart, MIN_MAX_FRAME_SIZE, OpenFields, Performative, SASL_HEADER, has_symbol,
    write_close, write_frame, write_sasl_frame,
};
use super::convert::table_of;
use super::error::{AmqpError, ErrorCondition, ErrorInfo};
use super::{Amqp10Call, Amqp10Reply};
use crate::audit::Interface;
use crate::broker::RABBITMQ_VERSION;
use crate::config::{BackendKind, Config};
use crate::message::Value;
use crate::message::amqp10::{AmqpValue, Descriptor};
use crate::protocol::front_end::{
    CallReply, ClientCredentials, ClientOrigin, FrontEndContext, FrontEndEvent, InputUse, OpenRequest,
    RequestErrorKind, SessionCall,
};

const PROTOCOL_NAME: &str = "AMQP 1-0";
/// The largest frame before the login, and the same where the password may be a token.
const MAX_SASL_FRAME: u32 = 8192;
const MAX_TOKEN_FRAME: u32 = 72 * 1024;
/// In milliseconds. A client cannot ask for more frequent heartbeats than this takes.
const MIN_IDLE_TIMEOUT: u32 = 100;
const SOLE_CONNECTION: &str = "sole-connection-for-container";
const CAPABILITIES: [&str; 5] =
    ["LINK_PAIR_V1_0", "ANONYMOUS-RELAY", "DELAYED_DELIVERY", "SHARED-SUBS", SOLE_CONNECTION];

const SASL_OK: u8 = 0;
const SASL_REFUSED: u8 = 1;
const SASL_TRY_LATER: u8 = 4;

/// What the handshake has settled.
pub struct ConnectionTerms {
    pub config: Arc<Config>,
    pub user: String,
    pub vhost: Arc<str>,
    pub container_id: Box<str>,
    /// The largest frame that the client takes.
    pub max_frame_size: u32,
    pub channel_max: u16,
    /// The client is Qpid JMS. It marks as failed each delivery that its application has seen and not accepted, so
    /// those that it releases, or leaves unsettled when it closes a link, were only prefetched.
    pub releases_only_unseen: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Amqp10HandshakeStep {
    SaslHeader,
    SaslInit,
    PlainResponse,
    LoggingIn,
    AmqpHeader,
    Open,
    Opening,
}

use Amqp10HandshakeStep as Step;

/// What is known between the client's `open` and the broker's.
struct ProposedConnection {
    terms: ConnectionTerms,
    idle_timeout: u32,
    wants_to_be_sole: bool,
    cluster_name: String,
}

pub struct Amqp10Handshake {
    config: Arc<Config>,
    has_certificate: bool,
    step: Step,
    user: String,
    proposed: Option<ProposedConnection>,
}

impl Amqp10Handshake {
    pub fn new(origin: &ClientOrigin<'_>) -> Self {
        Self {
            config: origin.config.clone(),
            has_certificate: origin.peer.certificate().is_some(),
            step: Step::SaslHeader,
            user: String::new(),
            proposed: None,
        }
    }

    pub fn wants_input(&self) -> bool {
        !matches!(self.step, Step::LoggingIn | Step::Opening)
    }

    pub fn input(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> InputUse {
        if matches!(self.step, Step::SaslHeader | Step::AmqpHeader) {
            return self.read_header(bytes, context);
        }
        self.read_frame(bytes, context).unwrap_or_else(|error| {
            context.close_for(&error);
            self.refuse(&error, SASL_REFUSED, context);
            InputUse::Used(bytes.len())
        })
    }

    /// A client that has sent another header learns from the answer which one is needed.
    fn read_header(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> InputUse {
        let Some(header) = bytes.first_chunk() else { return InputUse::NeedsLength(SASL_HEADER.len()) };
        let expected = if self.step == Step::SaslHeader { SASL_HEADER } else { AMQP_HEADER };
        context.output().extend_from_slice(expected);
        if header != expected {
            let [header, expected] = [header, expected].map(|bytes| bytes.escape_ascii());
            context.close_for(format_args!("the protocol header is {header} and not {expected}; AMQP 1.0 needs SASL"));
        } else if self.step == Step::SaslHeader {
            write_sasl_frame(context.output(), Descriptor::SaslMechanisms, |fields| {
                fields.symbols(self.mechanisms());
            });
            self.step = Step::SaslInit;
        } else {
            self.step = Step::Open;
        }
        InputUse::Used(header.len())
    }

    fn mechanisms(&self) -> impl Iterator<Item = &'static str> {
        let is_offered =
            |name: &&str| matches!(*name, "PLAIN" | "ANONYMOUS") || *name == "EXTERNAL" && self.has_certificate;
        self.config.auth_mechanisms.iter().copied().filter(is_offered)
    }

    fn max_frame_size(&self) -> u32 {
        if self.step == Step::Open {
            self.config.frame_max
        } else if self.config.auth_backends.iter().any(|pair| pair.authentication == BackendKind::OAuth) {
            MAX_TOKEN_FRAME
        } else {
            MAX_SASL_FRAME
        }
    }

    fn read_frame(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> Result<InputUse, AmqpError> {
        let frame = match FrameStart::read(bytes, self.step != Step::Open, self.max_frame_size())? {
            FrameStart::Needs(length) => return Ok(InputUse::NeedsLength(length)),
            FrameStart::Whole(frame) if frame.body.is_empty() => return Ok(InputUse::Used(frame.size)),
            FrameStart::Whole(frame) => frame,
        };
        match (self.step, Performative::parse(frame.body)?) {
            (Step::SaslInit, Performative::SaslInit { mechanism, .. })
                if !self.mechanisms().any(|offered| offered == mechanism) =>
            {
                return Err(ErrorCondition::NotFound.because(format!("unknown authentication mechanism {mechanism:?}")));
            }
            (Step::SaslInit, Performative::SaslInit { mechanism: "PLAIN", response: None }) => {
                write_sasl_frame(context.output(), Descriptor::SaslChallenge, |fields| {
                    fields.binary(&[]);
                });
                self.step = Step::PlainResponse;
            }
            (Step::SaslInit, Performative::SaslInit { mechanism, response }) => {
                self.log_in(mechanism, response.unwrap_or_default(), context)?
            }
            (Step::PlainResponse, Performative::SaslResponse(response)) => self.log_in("PLAIN", response, context)?,
            (Step::Open, Performative::Open(open)) => self.open(open, context)?,
            _ => return Err(ErrorCondition::IllegalState.because("unexpected frame before the connection is open")),
        }
        Ok(InputUse::Used(frame.size))
    }

    fn log_in(&mut self, mechanism: &str, response: &[u8], context: &mut FrontEndContext) -> Result<(), AmqpError> {
        let credentials = match (mechanism, &*response.splitn(3, |byte| *byte == 0).collect::<Vec<_>>()) {
            ("PLAIN", [_, user, password]) => {
                ClientCredentials::Password { user: user.to_vec(), password: password.to_vec() }
            }
            ("PLAIN", _) => return Err(ErrorCondition::DecodeError.because("the response to PLAIN is malformed")),
            ("EXTERNAL", _) => ClientCredentials::Certificate,
            _ => ClientCredentials::Anonymous,
        };
        context.call(SessionCall::LogIn { credentials, mechanism: mechanism.into(), via: Interface::Amqp10 });
        self.step = Step::LoggingIn;
        Ok(())
    }

    fn open(&mut self, open: OpenFields<'_>, context: &mut FrontEndContext) -> Result<(), AmqpError> {
        let OpenFields { container_id, max_frame_size, idle_timeout, .. } = open;
        if max_frame_size < MIN_MAX_FRAME_SIZE {
            let text = format!("max_frame_size ({max_frame_size}) < minimum maximum frame size ({MIN_MAX_FRAME_SIZE})");
            return Err(ErrorCondition::FrameSizeTooSmall.because(text));
        }
        if (1..MIN_IDLE_TIMEOUT).contains(&idle_timeout) {
            let text = format!("idle-time-out ({idle_timeout} ms) < minimum idle-time-out ({MIN_IDLE_TIMEOUT} ms)");
            return Err(ErrorCondition::NotAllowed.because(text));
        }
        let properties = table_of(open.properties).view().without("container_id");
        context.call(SessionCall::Open(OpenRequest {
            vhost: open.hostname.strip_prefix("vhost:").map(String::from),
            protocol: PROTOCOL_NAME.into(),
            client_id: None,
            properties: properties.with("container_id", Value::text(container_id)),
            heartbeat: self.config.heartbeat,
            frame_max: max_frame_size,
        }));
        let own_channel_max = if self.config.channel_max == 0 { u16::MAX } else { self.config.channel_max };
        let terms = ConnectionTerms {
            config: self.config.clone(),
            user: std::mem::take(&mut self.user),
            vhost: Arc::default(),
            container_id: container_id.into(),
            max_frame_size,
            channel_max: open.channel_max.min(own_channel_max),
            releases_only_unseen: open.properties.get("product").and_then(AmqpValue::as_str) == Some("QpidJMS"),
        };
        // The check looks at every connection, so it is spared for the random ids that JMS clients make up.
        let wants_to_be_sole =
            has_symbol(open.desired_capabilities, SOLE_CONNECTION) && !container_id.starts_with("ID:");
        self.proposed = Some(ProposedConnection { terms, idle_timeout, wants_to_be_sole, cluster_name: String::new() });
        self.step = Step::Opening;
        Ok(())
    }

    /// Returns the terms once the connection is open.
    pub fn event(&mut self, event: FrontEndEvent<'_>, context: &mut FrontEndContext) -> Option<ConnectionTerms> {
        match event {
            _ if context.is_closed() => {}
            FrontEndEvent::Replied(Ok(CallReply::LoggedIn { user })) => {
                write_sasl_outcome(context.output(), SASL_OK);
                self.user = user;
                self.step = Step::AmqpHeader;
            }
            FrontEndEvent::Replied(Ok(CallReply::Opened { vhost, cluster_name })) => {
                let proposed = self.proposed.as_mut()?;
                proposed.terms.vhost = vhost;
                proposed.cluster_name = cluster_name;
                if !proposed.wants_to_be_sole {
                    return self.accept(context);
                }
                context.call(SessionCall::Amqp10(Amqp10Call::CheckContainer));
            }
            FrontEndEvent::Replied(Ok(CallReply::Amqp10(Amqp10Reply::IsSoleConnection(is_sole)))) => {
                if is_sole {
                    return self.accept(context);
                }
                let error = ErrorCondition::InvalidField.because("another connection has this container id");
                context.close_for(&error);
                self.refuse(
                    &AmqpError { info: Some(ErrorInfo::InvalidField("container-id")), ..error },
                    SASL_REFUSED,
                    context,
                );
            }
            FrontEndEvent::Replied(Err(error)) => {
                let code = if error.kind == RequestErrorKind::Unavailable { SASL_TRY_LATER } else { SASL_REFUSED };
                context.close_for(&error);
                self.refuse(&error.into(), code, context);
            }
            FrontEndEvent::Dismissed(dismissal) => self.refuse(&dismissal.into(), SASL_TRY_LATER, context),
            _ => {}
        }
        None
    }

    fn accept(&mut self, context: &mut FrontEndContext) -> Option<ConnectionTerms> {
        let ProposedConnection { terms, idle_timeout, cluster_name, .. } = self.proposed.take()?;
        self.write_open(&terms, &cluster_name, context.output());
        // As in RabbitMQ, a client is given up only well after the time that it was told.
        let silence = Duration::from_secs(2 * u64::from(self.config.heartbeat));
        let heartbeat = (Duration::from_millis(idle_timeout.into()) / 2, &EMPTY_FRAME[..]);
        context.keep_alive((!silence.is_zero()).then_some(silence), (idle_timeout > 0).then_some(heartbeat));
        Some(terms)
    }

    fn refuse(&self, error: &AmqpError, sasl_code: u8, context: &mut FrontEndContext) {
        let out = context.output();
        match self.step {
            Step::SaslHeader | Step::AmqpHeader => {}
            Step::SaslInit | Step::PlainResponse | Step::LoggingIn => write_sasl_outcome(out, sasl_code),
            // A close has to follow an open. Its property tells JMS clients to wait for the error.
            Step::Open | Step::Opening => {
                write_frame(out, 0, Descriptor::Open, |fields| {
                    fields.string("").null().null().null().null().null().null().null().null().map(|properties| {
                        properties.symbol("amqp:connection-establishment-failed").bool(true);
                    });
                });
                write_close(out, Some(error));
            }
        }
    }

    fn write_open(&self, terms: &ConnectionTerms, cluster_name: &str, out: &mut Vec<u8>) {
        write_frame(out, 0, Descriptor::Open, |fields| {
            fields.string(cluster_name).null().uint(self.config.frame_max).value(AmqpValue::Ushort(terms.channel_max));
            fields.uint(u32::from(self.config.heartbeat) * 500).null().null().symbols(CAPABILITIES).null();
            fields.map(|properties| {
                properties.symbol("node").string(self.config.node_name());
                properties.symbol("cluster_name").string(cluster_name);
                properties.symbol("copyright").string("The Leveret authors");
                properties.symbol("information").string(concat!("Leveret ", env!("CARGO_PKG_VERSION")));
                properties.symbol("platform").string("Rust");
                // RabbitMQ's own clients hang up without these two.
                properties.symbol("product").string("RabbitMQ");
                properties.symbol("version").string(RABBITMQ_VERSION);
            });
        });
    }
}

fn write_sasl_outcome(out: &mut Vec<u8>, code: u8) {
    write_sasl_frame(out, Descriptor::SaslOutcome, |fields| {
        fields.value(AmqpValue::Ubyte(code));
    });
}
