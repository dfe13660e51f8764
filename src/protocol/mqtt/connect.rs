//! From the CONNECT to the CONNACK: the login, the takeover, and resuming the session.

use std::sync::Arc;
use std::time::Duration;

use super::answers::MqttAnswer;
use super::calls::MqttRequest;
use super::codec::packets::ConnectPacket;
use super::codec::properties::{self as property, put_bytes_property, put_number_property};
use super::codec::{MqttResult, MqttVersion, ReasonCode};
use super::disconnect::Will;
use super::in_flight::MAX_IN_FLIGHT;
use super::publish::MAX_UNRELEASED;
use super::{MqttFrontEnd, MqttPhase};
use crate::audit::Interface;
use crate::message::{FieldTable, Value};
use crate::protocol::front_end::{ClientCredentials, FrontEndContext, OpenRequest, SessionCall};
use crate::session::{MqttPacketKey, MqttSession, StoredMqttSession};
use crate::vhost::unique_name;
use crate::wire::Reader;

impl MqttFrontEnd {
    #[cold]
    pub(super) fn connect(&mut self, body: &[u8], context: &mut FrontEndContext) -> MqttResult<()> {
        let mut reader = Reader::new(body);
        self.terms.writer.version = ConnectPacket::read_version(&mut reader)?;
        let packet = ConnectPacket::read(reader, self.terms.writer.version)?;
        self.agree_terms(&packet)?;
        let (vhost, credentials, mechanism) = self.credentials(&packet)?;
        self.will = packet.will.map(|will| Will::new(will).into());
        self.phase = MqttPhase::Connecting;
        let keep_alive = Duration::from_millis(u64::from(packet.keep_alive) * 1500);
        context.keep_alive(Some(keep_alive).filter(|span| !span.is_zero()), None);

        let open = self.open_request(&packet, vhost);
        let mut io = self.io(context);
        io.call(
            SessionCall::LogIn { credentials, mechanism: mechanism.into(), via: Interface::Mqtt },
            MqttAnswer::Nothing,
        );
        if packet.client_id.is_empty() {
            io.call(SessionCall::Open(open), MqttAnswer::Connack { is_session_present: false, is_id_assigned: true });
        } else {
            io.call(SessionCall::Open(open), MqttAnswer::Nothing);
            io.call(SessionCall::TakeOver { ends_session: packet.clean_start }, MqttAnswer::Nothing);
            io.request(MqttRequest::Resume { clean_start: packet.clean_start }, MqttAnswer::Resume);
        }
        Ok(())
    }

    fn agree_terms(&mut self, packet: &ConnectPacket<'_>) -> MqttResult<()> {
        let number = |identifier| packet.properties.number(identifier);
        let is_v5 = self.terms.writer.is_v5();
        let expiry = self.granted_expiry(match number(property::SESSION_EXPIRY) {
            None if !is_v5 && !packet.clean_start => MqttSession::NEVER_EXPIRES,
            asked => asked.unwrap_or(0),
        });
        let terms = &mut self.terms;
        terms.writer.maximum_packet_size = number(property::MAXIMUM_PACKET_SIZE).unwrap_or(u32::MAX);
        terms.writer.gives_reasons = number(property::REQUEST_PROBLEM_INFORMATION) != Some(0);
        let receive_maximum =
            number(property::RECEIVE_MAXIMUM).map_or(terms.config.mqtt_prefetch, |given| given as u16);
        terms.receive_maximum = receive_maximum.min(MAX_IN_FLIGHT);
        let aliases = number(property::TOPIC_ALIAS_MAXIMUM).unwrap_or(0) as u16;
        terms.topic_alias_maximum = aliases.min(terms.config.mqtt_topic_alias_maximum);

        if packet.properties.bytes(property::AUTHENTICATION_METHOD).is_some() {
            return Err(ReasonCode::BadAuthenticationMethod.because("enhanced authentication is not supported"));
        }
        let client_id: Arc<str> = match packet.client_id {
            "" if is_v5 || packet.clean_start => unique_name("").into(),
            "" => return Err(ReasonCode::ClientIdentifierNotValid.because("a session that is kept needs a client id")),
            given => given.into(),
        };
        terms.session = MqttSession { client_id, expiry, is_stored: expiry > 0 };
        Ok(())
    }

    /// The session expiry, in seconds, that a client gets if it has `asked` for this.
    pub(super) fn granted_expiry(&self, asked: u32) -> u32 {
        let longest = self.terms.config.mqtt_max_session_expiry.and_then(|span| (span.get() / 1000).try_into().ok());
        asked.min(longest.unwrap_or(MqttSession::NEVER_EXPIRES))
    }

    /// The virtual host if the login names one, the credentials, and their mechanism.
    fn credentials(&self, packet: &ConnectPacket<'_>) -> MqttResult<(Option<String>, ClientCredentials, &'static str)> {
        let refuse = |text| Err(ReasonCode::BadUserNameOrPassword.because(text));
        match (packet.user, packet.password) {
            (Some(login), Some(password @ [_, ..])) => {
                let (vhost, user) = login.rsplit_once(':').map_or((None, login), |(vhost, user)| (Some(vhost), user));
                let credentials = ClientCredentials::Password { user: user.into(), password: password.into() };
                Ok((vhost.map(String::from), credentials, "PLAIN"))
            }
            (Some(_), _) => refuse("the login has no password"),
            (None, Some(_)) => refuse("the login has no user name"),
            (None, None) if self.has_certificate_login => Ok((None, ClientCredentials::Certificate, "EXTERNAL")),
            (None, None) if self.terms.config.mqtt_allow_anonymous => {
                Ok((None, ClientCredentials::Anonymous, "ANONYMOUS"))
            }
            (None, None) => refuse("a login is required"),
        }
    }

    fn open_request(&self, packet: &ConnectPacket<'_>, vhost: Option<String>) -> OpenRequest {
        let client_id = &self.terms.session.client_id;
        let mut properties = FieldTable::new().with("client_id", Value::text(client_id));
        let given: FieldTable =
            packet.properties.user_properties().map(|(name, text)| (name, Value::text(text))).collect();
        if !given.view().is_empty() {
            properties.push("user_property", Value::Table(given.view()));
        }
        let version = match self.terms.writer.version {
            MqttVersion::V31 => "3-1",
            MqttVersion::V311 => "3-1-1",
            MqttVersion::V5 => "5-0",
        };
        OpenRequest {
            vhost,
            protocol: format!("{}MQTT {version}", if self.is_websocket { "Web " } else { "" }),
            client_id: Some(client_id.clone()),
            properties,
            heartbeat: packet.keep_alive,
            frame_max: 0,
        }
    }

    pub(super) fn resume(&mut self, stored: Option<StoredMqttSession>, context: &mut FrontEndContext) {
        let Some(StoredMqttSession { queues, subscriptions, packets }) = stored else {
            return self.accept(false, false, context);
        };
        self.terms.session.is_stored = true;
        let mut sent = Vec::new();
        for (key, record) in packets {
            match key {
                MqttPacketKey::FromClient(id) => drop(self.publisher.get_or_insert_default().unreleased.insert(id)),
                MqttPacketKey::ToClient(id) => sent.push((id, record)),
            }
        }
        self.with_subscriber(context, |subscriber, io| {
            subscriber.resume(&queues, subscriptions, sent, io);
            io.request(MqttRequest::SetExpiry, MqttAnswer::Connack { is_session_present: true, is_id_assigned: false });
        });
    }

    pub(super) fn accept(&mut self, is_session_present: bool, is_id_assigned: bool, context: &mut FrontEndContext) {
        let terms = &self.terms;
        let mut properties = Vec::new();
        let out = &mut properties;
        put_number_property(out, property::SESSION_EXPIRY, terms.session.expiry.to_be_bytes());
        put_number_property(out, property::RECEIVE_MAXIMUM, MAX_UNRELEASED.to_be_bytes());
        put_number_property(out, property::MAXIMUM_PACKET_SIZE, (self.max_packet_size() as u32).to_be_bytes());
        put_number_property(out, property::TOPIC_ALIAS_MAXIMUM, terms.config.mqtt_topic_alias_maximum.to_be_bytes());
        if is_id_assigned {
            put_bytes_property(out, property::ASSIGNED_CLIENT_IDENTIFIER, terms.session.client_id.as_bytes());
        }
        terms.writer.accept_connection(context.output(), is_session_present, &properties);
        self.phase = MqttPhase::Connected;
        if self.subscriber.is_some() {
            self.with_subscriber(context, |subscriber, io| subscriber.sent.repeat_pubrels(io));
        }
    }
}
