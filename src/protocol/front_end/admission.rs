//! A front end's requests until its session is open: the login, and entering a virtual host.

use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::runner::{CHANNEL, EventTarget, RequestQueue};
use super::{
    CallReply, ClientCredentials, FrontEndEvent, OpenRequest, PublishVerdict, RequestError, RequestErrorKind,
    SessionCall, SessionRequest,
};
use crate::audit::Interface;
use crate::auth::{Authenticator, Credentials, Login, LoginError, Principal, Users};
use crate::broker::{Broker, Client, Negotiated, Peer, known_mechanism, known_protocol};
use crate::queue::Mailbox;
use crate::session::{Session, SessionLogin, SessionOrigin};

type CheckedLogin = Result<Arc<Principal>, LoginError>;

pub struct SessionAdmission {
    broker: Arc<Broker>,
    pub authenticator: Arc<Authenticator>,
    peer: Peer,
    origin: Option<SessionOrigin>,
    mechanism: &'static str,
    principal: Option<Arc<Principal>>,
    /// What the first request waits for. It is made again with the result.
    wait: Option<BoxFuture<'static, CheckedLogin>>,
    /// How many answers it has given, and how many of those an earlier leader had sent already.
    answers: u8,
    sent_earlier: u8,
    input_bytes: usize,
}

pub enum AdmissionProgress {
    Waiting,
    Opened(Box<Session>, Arc<Client>),
    Closed,
}

impl SessionAdmission {
    pub fn new(broker: Arc<Broker>, authenticator: Arc<Authenticator>, peer: Peer) -> Self {
        Self {
            broker,
            authenticator,
            peer,
            origin: None,
            mechanism: "",
            principal: None,
            wait: None,
            answers: 0,
            sent_earlier: 0,
            input_bytes: 0,
        }
    }

    /// For a relayed client, to which an earlier leader has sent `answers`.
    #[cfg(feature = "cluster")]
    pub fn relayed_from(self, origin: SessionOrigin, answers: u8) -> Self {
        Self { origin: Some(origin), sent_earlier: answers, ..self }
    }

    #[cfg(feature = "cluster")]
    pub fn answers(&self) -> u8 {
        self.answers.max(self.sent_earlier)
    }

    pub fn run(
        &mut self,
        queue: &mut RequestQueue,
        mailbox: &Arc<Mailbox>,
        target: &mut dyn EventTarget,
    ) -> AdmissionProgress {
        let not_open = || RequestErrorKind::AccessRefused.because("the connection is not open");
        while let Some((request, size)) = queue.first() {
            let waker = mailbox.clone().into();
            let waited = match self.wait.as_mut().map(|wait| wait.as_mut().poll(&mut Context::from_waker(&waker))) {
                Some(Poll::Pending) => break,
                Some(Poll::Ready(checked)) => self.wait.take().map(|_| checked),
                None => None,
            };
            let mut opened = None;
            let answer = match request {
                SessionRequest::Close => return AdmissionProgress::Closed,
                SessionRequest::Publish(..) => {
                    Some(FrontEndEvent::Published { count: 1, verdict: PublishVerdict::Failed(not_open().into()) })
                }
                SessionRequest::Call(call) => {
                    let reply = match (&**call, self.principal.clone()) {
                        (SessionCall::LogIn { credentials, mechanism, via }, None) => {
                            self.log_in(credentials, mechanism, *via, waited)
                        }
                        (SessionCall::Open(open), Some(principal)) => {
                            self.open(open, principal, size, mailbox, &mut opened)
                        }
                        _ => Some(Err(not_open())),
                    };
                    let Some(reply) = reply else { continue };
                    Some(FrontEndEvent::Replied(reply))
                }
                _ => None,
            };
            queue.remove_first();
            self.input_bytes += size;
            self.answers = self.answers.saturating_add(answer.is_some().into());
            if let Some(answer) = answer.filter(|_| self.answers > self.sent_earlier) {
                target.event(answer);
            }
            if let Some((session, client)) = opened {
                return AdmissionProgress::Opened(Box::new(session), client);
            }
        }
        AdmissionProgress::Waiting
    }

    /// `None` if it has begun a wait.
    fn log_in(
        &mut self,
        credentials: &ClientCredentials,
        mechanism: &str,
        via: Interface,
        checked: Option<CheckedLogin>,
    ) -> Option<Result<CallReply, RequestError>> {
        self.mechanism = known_mechanism(mechanism);
        let Some(checked) = checked else {
            self.wait = Some(self.check(credentials, via));
            return None;
        };
        self.principal = checked.ok();
        let refusal = || RequestErrorKind::LoginRefused.because("the login was refused; the broker's log says why");
        Some(self.principal.as_ref().map(|user| CallReply::LoggedIn { user: user.name.clone() }).ok_or_else(refusal))
    }

    fn check(&self, credentials: &ClientCredentials, via: Interface) -> BoxFuture<'static, CheckedLogin> {
        let config = &self.broker.config;
        let credentials = match credentials {
            ClientCredentials::Password { user, password } => Credentials::of_password(user, password),
            ClientCredentials::Certificate => Credentials::of_certificate(&self.peer),
            ClientCredentials::Anonymous => {
                Credentials::of_password(config.anonymous_user.as_bytes(), config.anonymous_pass.as_bytes())
            }
        };
        let login = Login {
            credentials: credentials.clone().unwrap_or_default(),
            via,
            address: self.peer.remote,
            connection: Some((self.peer.clone(), self.mechanism)),
        };
        let (authenticator, users) = (self.authenticator.clone(), Users::Of(self.broker.clone()));
        let checked = async move {
            credentials.inspect_err(|error| authenticator.conclude(&users, &login, Err(error)))?;
            authenticator.log_in(&users, &login).await.map(|principal| authenticator.share(principal))
        };
        checked.boxed()
    }

    /// `None` if it has begun a wait.
    fn open(
        &mut self,
        request: &OpenRequest,
        principal: Arc<Principal>,
        size: usize,
        mailbox: &Arc<Mailbox>,
        opened: &mut Option<(Session, Arc<Client>)>,
    ) -> Option<Result<CallReply, RequestError>> {
        let negotiated = Negotiated {
            protocol: known_protocol(&request.protocol),
            user: principal.name.clone(),
            mechanism: self.mechanism,
            client_id: request.client_id.clone(),
            properties: request.properties.clone(),
            frame_max: request.frame_max,
            heartbeat: request.heartbeat,
            ..Negotiated::default()
        };
        let login = SessionLogin { peer: self.peer.clone(), negotiated, principal: principal.clone() };
        let vhost = request.vhost.clone().unwrap_or_else(|| self.default_vhost(request));
        let (mut session, client) =
            match Session::open(self.broker.clone(), login, &vhost, mailbox.clone(), self.origin) {
                Ok(opened) => opened,
                Err(error) if error.is_undecided() => {
                    let decided = async move {
                        principal.decided().await;
                        Ok(principal)
                    };
                    self.wait = Some(decided.boxed());
                    return None;
                }
                Err(error) => return Some(Err(error.into())),
            };
        session.note_input(CHANNEL, self.input_bytes + size);
        // Otherwise it is unlisted at first.
        let needs_channel = self.origin.is_some() || request.client_id.is_none();
        if needs_channel
            && let Err(error) = session.open_channel(CHANNEL).and_then(|mut channel| channel.enable_confirms())
        {
            return Some(Err(error.into()));
        }
        let reply = CallReply::Opened { vhost: client.vhost.name.clone(), cluster_name: self.broker.cluster_name() };
        *opened = Some((session, client));
        Some(Ok(reply))
    }

    /// RabbitMQ's global parameters can give an MQTT client its virtual host, by its certificate or else by its port.
    fn default_vhost(&self, request: &OpenRequest) -> String {
        let config = &self.broker.config;
        if request.client_id.is_none() {
            return config.default_vhost.clone();
        }
        let mapped =
            |parameter: &str, key: &str| Some(self.broker.globals.get(parameter)?.get(key)?.as_str()?.to_owned());
        let of_certificate = self.peer.certificate().and_then(|shown| mapped("mqtt_default_vhosts", &shown.subject));
        of_certificate
            .or_else(|| mapped("mqtt_port_to_vhost_mapping", &self.peer.local.port().to_string()))
            .or_else(|| config.mqtt_vhost.clone())
            .unwrap_or_else(|| config.default_vhost.clone())
    }
}
