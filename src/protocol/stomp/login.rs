//! `CONNECT`: the version, the login, the virtual host and the heart-beats.

use std::time::Duration;

use super::connection::StompFrontEnd;
use super::error::{StompError, StompResult, quoted};
use super::frame::{StompFrame, StompVersion, parse_number};
use super::output::{HEARTBEAT, end_frame, put_header};
use crate::audit::Interface;
use crate::message::{FieldTable, Value};
use crate::protocol::front_end::{
    CallReply, ClientCredentials, ClientOrigin, FrontEndContext, OpenRequest, RequestError, RequestErrorKind,
    SessionCall,
};
use crate::vhost::unique_name;

pub struct StompLogin {
    is_websocket: bool,
    has_certificate: bool,
    /// From the upgrade to WebSocket. They take the place of the frame's.
    http_credentials: Option<ClientCredentials>,
    attempt: Option<StompAttempt>,
}

/// A login that the session has not finished answering.
struct StompAttempt {
    /// For errors.
    user: String,
    vhost: String,
    heartbeats: HeartbeatSeconds,
    is_implicit: bool,
}

/// How often each side sends something; 0 for no promise. As in RabbitMQ, it is rounded down to seconds, but not to 0.
#[derive(Clone, Copy, Default)]
struct HeartbeatSeconds {
    client: u32,
    broker: u32,
}

impl HeartbeatSeconds {
    fn parse(text: &[u8]) -> StompResult<Self> {
        let seconds = |millis: u32| if millis == 0 { 0 } else { (millis / 1000).max(1) };
        let mut parts = text.split(|byte| *byte == b',').map(parse_number);
        match [parts.next(), parts.next(), parts.next()] {
            [Some(Some(client)), Some(Some(broker)), None] => {
                Ok(Self { client: seconds(client), broker: seconds(broker) })
            }
            _ => Err(StompError::invalid_header("heart-beat", "two numbers of milliseconds, such as 0,0", text)),
        }
    }

    fn start(self, context: &mut FrontEndContext) {
        let span = |seconds: u32| (seconds > 0).then(|| Duration::from_secs(seconds.into()));
        // RabbitMQ gives a client up after two to three intervals.
        let longest_silence = span(self.client).map(|interval| interval * 5 / 2);
        context.keep_alive(longest_silence, span(self.broker).map(|interval| (interval / 2, HEARTBEAT)));
    }
}

impl StompLogin {
    pub fn new(origin: &ClientOrigin<'_>) -> Self {
        let has_certificate = origin.peer.certificate().is_some();
        Self { is_websocket: origin.is_websocket, has_certificate, http_credentials: None, attempt: None }
    }

    pub fn has_begun(&self) -> bool {
        self.attempt.is_some()
    }
}

fn bad_connect(detail: impl Into<String>) -> Box<StompError> {
    StompError::new("Bad CONNECT", detail)
}

fn agreed_version(frame: &StompFrame<'_>) -> StompResult<StompVersion> {
    let accepted = frame.header("accept-version").unwrap_or(b"1.0");
    let is_accepted = |version: &StompVersion| {
        accepted.split(|byte| *byte == b',').any(|name| name.trim_ascii() == version.name().as_bytes())
    };
    let highest = StompVersion::ALL.into_iter().rfind(is_accepted);
    highest.ok_or_else(|| StompError::new("Version mismatch", "Supported versions are 1.0,1.1,1.2\n"))
}

impl StompFrontEnd {
    #[cfg(feature = "websocket")]
    pub fn set_http_login(&mut self, given: Option<(Vec<u8>, Vec<u8>)>) {
        if let Some(login) = &mut self.login {
            login.http_credentials = given.map(|(user, password)| ClientCredentials::Password { user, password });
        }
    }

    pub(super) fn connect(&mut self, frame: &mut StompFrame<'_>, context: &mut FrontEndContext) -> StompResult {
        let version = agreed_version(frame)?;
        if version == StompVersion::V10 {
            frame.trim_values();
        }
        self.log_in(version, Some(frame), context)
    }

    /// Logs in a client that begins with another command than `CONNECT`, if that is allowed. Returns whether it has.
    pub(super) fn connect_implicitly(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> StompResult<bool> {
        let may_be = |command: &[u8]| command.iter().zip(bytes).all(|(wanted, given)| wanted == given);
        let is_allowed =
            self.config.stomp_implicit_connect && self.login.as_ref().is_some_and(|login| !login.is_websocket);
        if !is_allowed || may_be(b"CONNECT") || may_be(b"STOMP") {
            return Ok(false);
        }
        self.log_in(StompVersion::V10, None, context).map(|()| true)
    }

    fn log_in(
        &mut self,
        version: StompVersion,
        frame: Option<&StompFrame<'_>>,
        context: &mut FrontEndContext,
    ) -> StompResult {
        let config = &self.config;
        let login = self.login.as_mut().ok_or_else(|| bad_connect("The client is connected already"))?;
        let header = |name| frame.and_then(|frame| frame.header(name));
        let heartbeats = header("heart-beat").map(HeartbeatSeconds::parse).transpose()?.unwrap_or_default();

        let default_user = config.stomp_default_user.as_deref().map(str::as_bytes);
        let credentials = match (login.http_credentials.take(), header("login")) {
            (Some(credentials), _) => credentials,
            (None, None) if login.has_certificate && config.stomp_certificate_login => ClientCredentials::Certificate,
            (None, user) => {
                let user = user.or(default_user).ok_or_else(|| bad_connect("Missing login or passcode header(s)"))?;
                let default_pass = (Some(user) == default_user).then_some(config.stomp_default_pass.as_bytes());
                let password = header("passcode").or(default_pass).unwrap_or_default();
                ClientCredentials::Password { user: user.into(), password: password.into() }
            }
        };
        let (mechanism, user) = match &credentials {
            ClientCredentials::Password { user, .. } => ("PLAIN", format!("user {}", quoted(user))),
            _ => ("EXTERNAL", "the user of the certificate".into()),
        };

        let host = header("host").map(|host| String::from_utf8_lossy(host).into_owned());
        let vhost = host.unwrap_or_else(|| config.stomp_vhost.as_ref().unwrap_or(&config.default_vhost).clone());
        self.session_id = unique_name("session-");
        let properties = [("product", "STOMP client"), ("session_id", &self.session_id)];
        context.call(SessionCall::LogIn { credentials, mechanism: mechanism.into(), via: Interface::Stomp });
        context.call(SessionCall::Open(OpenRequest {
            vhost: Some(vhost.clone()),
            protocol: format!("{}STOMP {}", if login.is_websocket { "Web " } else { "" }, version.name()),
            properties: FieldTable::from_iter(properties.map(|(name, text)| (name, Value::text(text)))),
            heartbeat: heartbeats.client.max(heartbeats.broker).try_into().unwrap_or(u16::MAX),
            ..OpenRequest::default()
        }));
        login.attempt = Some(StompAttempt { user, vhost, heartbeats, is_implicit: frame.is_none() });
        self.version = Some(version);
        Ok(())
    }

    pub(super) fn login_replied(&mut self, reply: Result<CallReply, RequestError>, context: &mut FrontEndContext) {
        let Some(attempt) = self.login.as_ref().and_then(|login| login.attempt.as_ref()) else { return };
        match reply {
            Ok(CallReply::Opened { .. }) => {
                attempt.heartbeats.start(context);
                if !attempt.is_implicit {
                    self.write_connected(attempt.heartbeats, context.output());
                }
                self.login = None;
            }
            Ok(_) => {}
            Err(error) => {
                let detail = match error.kind {
                    RequestErrorKind::LoginRefused => format!("Access refused for {}", attempt.user),
                    RequestErrorKind::NoSuchVhost | RequestErrorKind::AccessRefused => {
                        format!("Virtual host {} access denied", quoted(attempt.vhost.as_bytes()))
                    }
                    _ => error.text,
                };
                self.refuse(bad_connect(detail), context);
            }
        }
    }

    fn write_connected(&self, heartbeats: HeartbeatSeconds, out: &mut Vec<u8>) {
        out.extend_from_slice(b"CONNECTED\n");
        if !self.config.stomp_hide_server_info {
            put_header(out, "server", format!("RabbitMQ/{}", crate::broker::RABBITMQ_VERSION).as_bytes());
        }
        put_header(out, "session", self.session_id.as_bytes());
        put_header(out, "heart-beat", format!("{},{}", heartbeats.broker * 1000, heartbeats.client * 1000).as_bytes());
        put_header(out, "version", self.version.map_or("", StompVersion::name).as_bytes());
        end_frame(out, &[]);
    }
}
