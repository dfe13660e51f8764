//! The end of a connection: telling the client why, publishing its will, and ending a session that does not outlast it.

use super::answers::MqttAnswer;
use super::calls::MqttRequest;
use super::codec::packets::{ApplicationMessage, IN_WILL};
use super::codec::properties::{self as property, PropertyList};
use super::codec::{MqttError, MqttResult, ReasonCode};
use super::{MqttFrontEnd, MqttPhase};
use crate::broker::CloseReason;
use crate::message::mqtt_section::MqttQos;
use crate::protocol::front_end::{Dismissal, FrontEndContext, SessionCall};
use crate::time::Millis;

pub(super) struct Will {
    topic: Box<str>,
    qos: MqttQos,
    retain: bool,
    properties: Box<[u8]>,
    payload: Box<[u8]>,
    /// In seconds.
    delay: u32,
}

impl Will {
    pub fn new(ApplicationMessage { topic, qos, retain, properties, payload }: ApplicationMessage<'_>) -> Self {
        let delay = properties.number(property::WILL_DELAY).unwrap_or(0);
        Self {
            topic: topic.into(),
            qos,
            retain,
            properties: properties.as_bytes().into(),
            payload: payload.into(),
            delay,
        }
    }

    fn message(&self) -> ApplicationMessage<'_> {
        let properties = PropertyList::parse(&self.properties, IN_WILL).unwrap_or_default();
        ApplicationMessage {
            topic: &self.topic,
            qos: self.qos,
            retain: self.retain,
            properties,
            payload: &self.payload,
        }
    }
}

impl MqttFrontEnd {
    /// Handles the client's DISCONNECT.
    pub(super) fn disconnect(
        &mut self,
        is_normal: bool,
        session_expiry: Option<u32>,
        context: &mut FrontEndContext,
    ) -> MqttResult<()> {
        let present = self.terms.session.expiry;
        let expiry = session_expiry.map_or(present, |asked| self.granted_expiry(asked));
        if present == 0 && expiry > 0 {
            return Err(ReasonCode::ProtocolError.because("DISCONNECT has a session expiry, though CONNECT had none"));
        }
        self.terms.session.expiry = expiry;
        if expiry != present && expiry > 0 {
            self.io(context).request(MqttRequest::SetExpiry, MqttAnswer::Nothing);
        }
        self.will.take_if(|_| is_normal);
        self.make_last_requests(context);
        context.close();
        Ok(())
    }

    /// Ends the connection because of something that the client has sent, or that the broker has refused.
    #[cold]
    pub(super) fn fail(&mut self, error: MqttError, context: &mut FrontEndContext) {
        if !context.is_closed() {
            self.say_why(error.clone(), context);
            self.make_last_requests(context);
            context.close_for(error);
        }
    }

    #[cold]
    pub(super) fn dismiss(&mut self, dismissal: &Dismissal, context: &mut FrontEndContext) {
        let code = match dismissal {
            Dismissal::Failed(error) => MqttError::from(error).code,
            _ if self.phase != MqttPhase::Connected => ReasonCode::ServerUnavailable,
            Dismissal::Closed(CloseReason::TakenOver { ends_session }) => {
                if let Some(will) = self.will.as_mut().filter(|_| *ends_session) {
                    will.delay = 0;
                }
                ReasonCode::SessionTakenOver
            }
            Dismissal::Closed(CloseReason::Shutdown) => ReasonCode::ServerShuttingDown,
            Dismissal::Closed(CloseReason::TokenExpired) => ReasonCode::MaximumConnectTime,
            Dismissal::Closed(CloseReason::SessionLost | CloseReason::NoLeader) => ReasonCode::UnspecifiedError,
            Dismissal::Closed(_) => ReasonCode::AdministrativeAction,
        };
        if self.phase != MqttPhase::AwaitingConnect {
            self.say_why(code.because(dismissal.to_string()), context);
        }
        self.make_last_requests(context);
        context.close();
    }

    fn say_why(&mut self, mut error: MqttError, context: &mut FrontEndContext) {
        if self.phase != MqttPhase::Connected {
            return self.terms.writer.refuse_connection(context.output(), error.code, &error.text);
        }
        // These two are only for a CONNACK.
        if matches!(error.code, ReasonCode::ServerUnavailable | ReasonCode::BadUserNameOrPassword) {
            error.code = ReasonCode::UnspecifiedError;
        }
        self.last_packet = Some(error.into());
    }

    pub(super) fn make_last_requests(&mut self, context: &mut FrontEndContext) {
        if self.phase != MqttPhase::Connected {
            return;
        }
        if let Some(will) = self.will.take() {
            let message = self.convert(&will.message(), true);
            // The session's end cuts the delay short.
            match will.delay.min(self.terms.session.expiry) {
                0 => self.pass_on(message, &will.message(), MqttAnswer::Unacknowledged(1), true, context),
                delay => {
                    let request = MqttRequest::DelayWill(message, Millis::from_secs(delay.into()));
                    self.io(context).request(request, MqttAnswer::Nothing);
                }
            }
        }
        if self.terms.session.expiry > 0 {
            return;
        }
        let shares: Vec<_> = self.subscriber.iter().flat_map(|own| own.subscriptions.shares().cloned()).collect();
        let mut io = self.io(context);
        for share in &shares {
            io.call(SessionCall::Cancel(share.filter.clone()), MqttAnswer::Nothing);
        }
        if io.terms.session.is_stored || !shares.is_empty() {
            io.request(MqttRequest::End { shares }, MqttAnswer::Nothing);
        }
    }
}
