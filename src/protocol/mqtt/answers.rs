//! What a front end does with the answer to each of its requests. The answers come in the order of the requests.

use std::collections::VecDeque;
use std::sync::Arc;

use super::calls::{MqttCall, MqttReply, MqttRequest};
use super::codec::packets::PUBCOMP;
use super::codec::{MqttError, ReasonCode};
use super::subscribe::{PendingSuback, PendingUnsuback};
use super::{MqttFrontEnd, MqttIo};
use crate::protocol::front_end::{
    CallReply, FrontEndContext, PublishVerdict, RequestError, RequestErrorKind, SessionCall,
};

/// What an answer leads to. A refusal ends the connection, unless its handler has a use for it.
pub(super) enum MqttAnswer {
    Nothing,
    /// The CONNACK.
    Connack {
        is_session_present: bool,
        is_id_assigned: bool,
    },
    Resume,
    /// Nothing either, for this many publishes at QoS 0.
    Unacknowledged(u64),
    Puback(u16),
    Pubrec(u16),
    /// The PUBREC of a PUBLISH that has come before.
    RepeatedPubrec(u16),
    Pubcomp(u16, ReasonCode),
    Suback(Box<PendingSuback>),
    Unsuback(Box<PendingUnsuback>),
    /// The consumer of this shared subscription has started.
    SharedConsumer(Box<Arc<str>>),
    /// Nothing, unless a shared subscription has been refused at the second try.
    Rejoin,
    RetainedPages,
    /// The PUBLISH of the next message that the session has stored.
    Publish,
    Pubrel(u16),
}

#[derive(Default)]
pub(super) struct MqttAwaited(VecDeque<MqttAnswer>);

impl MqttAwaited {
    #[inline]
    pub fn push(&mut self, answer: MqttAnswer) {
        match (self.0.back_mut(), answer) {
            (Some(MqttAnswer::Unacknowledged(count)), MqttAnswer::Unacknowledged(more)) => *count += more,
            (_, answer) => self.0.push_back(answer),
        }
    }

    /// Whether a SUBSCRIBE or an UNSUBSCRIBE has yet to be answered.
    pub fn changes_subscriptions(&self) -> bool {
        self.0.iter().any(|answer| matches!(answer, MqttAnswer::Suback(_) | MqttAnswer::Unsuback(_)))
    }

    #[inline]
    pub fn shrink(&mut self) {
        if self.0.is_empty() {
            self.0 = VecDeque::new();
        }
    }
}

impl MqttIo<'_> {
    pub fn call(&mut self, call: SessionCall, answer: MqttAnswer) {
        if !self.context.is_closed() {
            self.context.call(call);
            self.awaited.push(answer);
        }
    }

    pub fn request(&mut self, request: MqttRequest, answer: MqttAnswer) {
        self.call(
            SessionCall::Mqtt(MqttCall { session: self.terms.session.clone(), request, is_refused: false }),
            answer,
        );
    }
}

impl From<&RequestError> for MqttError {
    fn from(error: &RequestError) -> Self {
        let code = match error.kind {
            RequestErrorKind::LoginRefused | RequestErrorKind::NoSuchVhost => ReasonCode::BadUserNameOrPassword,
            RequestErrorKind::AccessRefused => ReasonCode::NotAuthorized,
            RequestErrorKind::TooLarge => ReasonCode::PacketTooLarge,
            RequestErrorKind::LimitReached => ReasonCode::QuotaExceeded,
            RequestErrorKind::Unavailable => ReasonCode::ServerUnavailable,
            _ => ReasonCode::UnspecifiedError,
        };
        code.because(error.text.clone())
    }
}

impl MqttFrontEnd {
    pub(super) fn io<'a>(&'a mut self, context: &'a mut FrontEndContext) -> MqttIo<'a> {
        MqttIo { terms: &self.terms, awaited: &mut self.awaited, context }
    }

    /// Takes the answer to the next `count` publishes.
    #[inline]
    pub(super) fn take_verdict(&mut self, mut count: u64, verdict: &PublishVerdict, context: &mut FrontEndContext) {
        while count > 0
            && let Some(mut answer) = self.awaited.0.pop_front()
        {
            let mut answered = 1;
            if let MqttAnswer::Unacknowledged(waiting) = answer
                && waiting > 1
            {
                answered = waiting.min(count);
                answer = MqttAnswer::Unacknowledged(answered);
                if waiting > answered {
                    self.awaited.0.push_front(MqttAnswer::Unacknowledged(waiting - answered));
                }
            }
            count -= answered;
            self.conclude_publish(&answer, verdict, context);
        }
    }

    #[inline(never)]
    pub(super) fn take_reply(&mut self, reply: Result<CallReply, RequestError>, context: &mut FrontEndContext) {
        use MqttAnswer as Answer;
        // A publish that is a call has the same answers as any other.
        let is_publish =
            |answer: &Answer| matches!(answer, Answer::Unacknowledged(_) | Answer::Puback(_) | Answer::Pubrec(_));
        let reply = match reply {
            Ok(CallReply::Mqtt(MqttReply::Published(verdict))) => return self.take_verdict(1, &verdict, context),
            Err(error) if self.awaited.0.front().is_some_and(is_publish) => {
                return self.take_verdict(1, &PublishVerdict::Failed(error.into()), context);
            }
            Ok(CallReply::Mqtt(reply)) => Ok(reply),
            other => other.map(|_| MqttReply::Done),
        };
        let Some(answer) = self.awaited.0.pop_front() else { return };
        let writer = self.terms.writer;
        match (answer, reply) {
            (Answer::SharedConsumer(filter), Err(error)) if error.kind == RequestErrorKind::NotFound => {
                self.with_subscriber(context, |own, io| own.rejoin(&filter, io));
            }
            (_, Err(error)) | (Answer::Rejoin, Ok(MqttReply::Subscribed { failure: Some(error), .. })) => {
                self.fail((&error).into(), context)
            }
            (Answer::RepeatedPubrec(packet_id), _) => self.repeat_pubrec(packet_id, context),
            (Answer::Pubcomp(packet_id, code), _) => writer.acknowledge(context.output(), PUBCOMP, packet_id, code),
            (Answer::Suback(pending), Ok(MqttReply::Subscribed { added, failure, last_retained })) => {
                self.conclude_subscribe(*pending, added, failure, last_retained, context);
            }
            (Answer::Unsuback(pending), Ok(MqttReply::Unsubscribed(failures))) => {
                self.conclude_unsubscribe(*pending, failures, context);
            }
            _ if context.is_closed() => {}
            (Answer::Connack { is_session_present, is_id_assigned }, _) => {
                self.accept(is_session_present, is_id_assigned, context);
            }
            (Answer::Resume, Ok(MqttReply::Resumed(stored))) => self.resume(stored, context),
            (Answer::RetainedPages, Ok(MqttReply::Retained(pages))) => {
                self.with_subscriber(context, |own, io| own.take_retained(pages, io));
                self.retained_pages_have_come(context);
            }
            (Answer::Publish, _) => self.with_subscriber(context, |own, io| own.sent.send_stored(io)),
            (Answer::Pubrel(packet_id), _) => self.with_subscriber(context, |own, io| own.sent.pubrel(packet_id, io)),
            _ => {}
        }
    }
}
