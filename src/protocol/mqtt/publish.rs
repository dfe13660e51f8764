//! Messages from the client. A PUBACK or a PUBREC is written once the message is synced.
//!
//! The packet id of a QoS 2 message is remembered from its PUBLISH to its PUBREL, and a PUBLISH with that id is not
//! passed on meanwhile. A stored session has the id in the same commit as the message.

use std::sync::Arc;

use smallvec::SmallVec;

use super::answers::MqttAnswer;
use super::calls::MqttRequest;
use super::codec::packets::{ApplicationMessage, PUBACK, PUBCOMP, PUBREC};
use super::codec::properties as property;
use super::codec::{MqttError, MqttResult, ReasonCode};
use super::{MqttFrontEnd, convert};
use crate::message::Message;
use crate::message::mqtt_section::{MqttQos, MqttSection};
use crate::message::mqtt_topic::fits_routing_key;
use crate::protocol::front_end::{FrontEndContext, PublishFlags, PublishVerdict, RequestErrorKind, SessionCall};
use crate::session::MqttPacketKey;
use crate::sys::hash::{HashMap, HashSet};

/// The Receive Maximum that clients of MQTT 5 are given. They are held to it only at QoS 2, where each message is a record.
pub(super) const MAX_UNRELEASED: u16 = 4096;

/// What only a publisher that uses aliases or QoS 2 needs.
#[derive(Default)]
pub(super) struct PublisherState {
    aliases: HashMap<u16, Arc<str>>,
    pub unreleased: HashSet<u16>,
}

impl MqttFrontEnd {
    #[inline(always)]
    pub(super) fn publish(
        &mut self,
        message: ApplicationMessage<'_>,
        packet_id: u16,
        context: &mut FrontEndContext,
    ) -> MqttResult<()> {
        let aliased;
        let topic = match message.properties.number(property::TOPIC_ALIAS) {
            Some(alias) => {
                aliased = self.resolve_alias(alias as u16, message.topic)?;
                &*aliased
            }
            None if message.topic.is_empty() => return Err(ReasonCode::ProtocolError.because("a topic name is empty")),
            None => message.topic,
        };
        let message = ApplicationMessage { topic, ..message };
        let answer = match message.qos {
            MqttQos::AtMostOnce => MqttAnswer::Unacknowledged(1),
            MqttQos::AtLeastOnce => MqttAnswer::Puback(packet_id),
            MqttQos::ExactlyOnce => return self.publish_once(&message, packet_id, context),
        };
        self.pass_on(self.convert(&message, false), &message, answer, false, context);
        Ok(())
    }

    fn resolve_alias(&mut self, alias: u16, topic: &str) -> MqttResult<Arc<str>> {
        let highest = self.terms.config.mqtt_topic_alias_maximum;
        if !(1..=highest).contains(&alias) {
            return Err(
                ReasonCode::TopicAliasInvalid.because(format!("topic alias {alias} is not from 1 to {highest}"))
            );
        }
        let aliases = &mut self.publisher.get_or_insert_default().aliases;
        if !topic.is_empty() {
            aliases.insert(alias, topic.into());
        }
        let unknown = || ReasonCode::ProtocolError.because(format!("topic alias {alias} has not been set"));
        aliases.get(&alias).cloned().ok_or_else(unknown)
    }

    #[inline(always)]
    pub(super) fn convert(&self, message: &ApplicationMessage<'_>, is_will: bool) -> Message {
        let mut skipped = SmallVec::<[[u8; 8]; 2]>::new();
        if let Some(subscriber) = self.subscriber.as_ref().filter(|own| own.subscriptions.has_no_local()) {
            let queues = subscriber.subscriptions.skipped_queues(message.topic);
            skipped.extend(queues.map(|qos| MqttSection::digest_of(&self.terms.session.queue_name(qos))));
        }
        convert::to_message(&self.terms.config.mqtt_exchange, message, is_will, &skipped)
    }

    /// Publishes `converted`, which is what `original` has become.
    #[inline(always)]
    pub(super) fn pass_on(
        &mut self,
        converted: Message,
        original: &ApplicationMessage<'_>,
        answer: MqttAnswer,
        is_will: bool,
        context: &mut FrontEndContext,
    ) {
        let retain = original.retain;
        if fits_routing_key(original.topic) {
            let reports_unroutable = self.terms.writer.is_v5() && matches!(answer, MqttAnswer::Puback(_));
            context.publish(converted, PublishFlags { reports_unroutable, retain, is_will });
            self.awaited.push(answer);
        } else {
            self.io(context)
                .request(MqttRequest::Publish { message: converted, retain, packet_id: None, is_will }, answer);
        }
    }

    fn publish_once(
        &mut self,
        original: &ApplicationMessage<'_>,
        packet_id: u16,
        context: &mut FrontEndContext,
    ) -> MqttResult<()> {
        let unreleased = &mut self.publisher.get_or_insert_default().unreleased;
        if !unreleased.insert(packet_id) {
            self.io(context).call(SessionCall::Sync, MqttAnswer::RepeatedPubrec(packet_id));
            return Ok(());
        } else if unreleased.len() > MAX_UNRELEASED.into() && self.terms.writer.is_v5() {
            let text = format!("more than {MAX_UNRELEASED} messages wait for their PUBREL");
            return Err(ReasonCode::ReceiveMaximumExceeded.because(text));
        }
        let (message, retain) = (self.convert(original, false), original.retain);
        let request = MqttRequest::Publish { message, retain, packet_id: Some(packet_id), is_will: false };
        self.io(context).request(request, MqttAnswer::Pubrec(packet_id));
        if self.terms.session.is_stored {
            // The packet id is a record of that queue, which would expire without a consumer.
            self.with_subscriber(context, |subscriber, io| subscriber.consume_own(MqttQos::AtLeastOnce, io));
        }
        Ok(())
    }

    #[inline]
    pub(super) fn conclude_publish(
        &mut self,
        answer: &MqttAnswer,
        verdict: &PublishVerdict,
        context: &mut FrontEndContext,
    ) {
        let acknowledgement = match *answer {
            MqttAnswer::Puback(packet_id) => Some((PUBACK, packet_id)),
            MqttAnswer::Pubrec(packet_id) => Some((PUBREC, packet_id)),
            _ => None,
        };
        let code = match verdict {
            PublishVerdict::Accepted => ReasonCode::Success,
            PublishVerdict::Unroutable => ReasonCode::NoMatchingSubscribers,
            refusal => return self.refuse_publish(acknowledgement, refusal, context),
        };
        if let Some((kind, packet_id)) = acknowledgement {
            self.terms.writer.acknowledge(context.output(), kind, packet_id, code);
        }
    }

    /// A full queue costs the client only its acknowledgement, as does any limit if MQTT 5 can name it.
    #[cold]
    fn refuse_publish(
        &mut self,
        acknowledgement: Option<(u8, u16)>,
        verdict: &PublishVerdict,
        context: &mut FrontEndContext,
    ) {
        let writer = self.terms.writer;
        if let Some(((PUBREC, packet_id), publisher)) = acknowledgement.zip(self.publisher.as_mut()) {
            publisher.unreleased.remove(&packet_id);
        }
        let may_go_on = |kind| kind == RequestErrorKind::LimitReached && writer.is_v5() && acknowledgement.is_some();
        let error = match verdict {
            PublishVerdict::Failed(error) if may_go_on(error.kind) => MqttError::from(&**error),
            PublishVerdict::Failed(error) => return self.fail(MqttError::from(&**error), context),
            _ => ReasonCode::ImplementationSpecificError.because("a queue has refused the message"),
        };
        if let Some((kind, packet_id)) = acknowledgement {
            writer.refuse_message(context.output(), kind, packet_id, error.code, &error.text);
        }
    }

    /// If the first PUBLISH has been refused meanwhile, that was the answer to both.
    pub(super) fn repeat_pubrec(&self, packet_id: u16, context: &mut FrontEndContext) {
        if self.publisher.as_ref().is_some_and(|publisher| publisher.unreleased.contains(&packet_id)) {
            self.terms.writer.acknowledge(context.output(), PUBREC, packet_id, ReasonCode::Success);
        }
    }

    /// Handles a PUBREL. After the PUBCOMP the client may use the id for another message, so no crash may bring it back.
    pub(super) fn release(&mut self, packet_id: u16, context: &mut FrontEndContext) {
        let is_known = self.publisher.as_mut().is_some_and(|publisher| publisher.unreleased.remove(&packet_id));
        let code = if is_known { ReasonCode::Success } else { ReasonCode::PacketIdentifierNotFound };
        let answer = MqttAnswer::Pubcomp(packet_id, code);
        let mut io = self.io(context);
        if !io.terms.session.is_stored {
            io.terms.writer.acknowledge(io.context.output(), PUBCOMP, packet_id, code);
        } else if is_known {
            io.request(
                MqttRequest::StorePacket { key: MqttPacketKey::FromClient(packet_id), value: None, delivery: None },
                answer,
            );
        } else {
            io.call(SessionCall::Sync, answer);
        }
    }
}
