//! A message on its way to the client, and its PUBLISH.

use super::codec::write::PublishHead;
use super::subscriptions::SubscriptionMatch;
use super::{MqttIo, convert};
use crate::message::mqtt_section::{MqttSection, topic_of};
use crate::message::{Message, Parts, Properties, Property};
use crate::session::DeliveryId;
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;
use crate::time::Millis;

pub(super) struct OutgoingMessage<'a> {
    pub message: &'a Message,
    /// In place of the message's own.
    pub properties: Properties<'a>,
    pub section: Option<&'a MqttSection<'a>>,
    pub topic: &'a [u8],
    pub wanted: &'a SubscriptionMatch,
    pub is_duplicate: bool,
    pub age: Millis,
    /// Its delivery, if that has to be settled.
    pub delivery: Option<DeliveryId>,
}

/// A message that cannot be sent yet.
pub(super) struct HeldMessage {
    pub message: Message,
    pub wanted: SubscriptionMatch,
    pub is_duplicate: bool,
    /// Its age at the time `since`.
    age: Millis,
    since: Instant,
    pub delivery: Option<DeliveryId>,
    /// The packet id under which the session has stored it.
    pub stored_as: Option<u16>,
}

#[derive(Default)]
pub(super) struct PublishWriter {
    aliases: HashMap<Box<[u8]>, u16>,
}

impl OutgoingMessage<'_> {
    #[inline(never)]
    pub fn to_held(&self, now: Instant) -> HeldMessage {
        let Self { message, properties, is_duplicate, delivery, .. } = *self;
        let mut message = message.clone();
        if self.section.is_none() && properties != message.properties() {
            message = message.derive(Parts { properties, ..message.parts() }, &[], message.lineage());
        }
        HeldMessage { is_duplicate, delivery, ..HeldMessage::new(message, self.wanted.clone(), self.age, now) }
    }
}

impl HeldMessage {
    pub fn new(message: Message, wanted: SubscriptionMatch, age: Millis, now: Instant) -> Self {
        Self { message, wanted, is_duplicate: false, age, since: now, delivery: None, stored_as: None }
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.message.bytes().len() + size_of_val(&self.wanted.identifiers[..])
    }

    pub fn age(&self, now: Instant) -> Millis {
        self.age + Millis::from_duration(now - self.since)
    }

    /// An expiration of 0 lets a message go out on arrival, so a wait of less than MQTT's second does not end it.
    pub fn has_expired(&self, now: Instant) -> bool {
        self.message.expiration().is_some_and(|span| self.age(now) > span.max(Millis::from_secs(1)))
    }

    pub fn as_outgoing<T>(&self, now: Instant, act: impl FnOnce(&OutgoingMessage<'_>) -> T) -> T {
        let Self { message, wanted, is_duplicate, delivery, .. } = self;
        let section = MqttSection::of(message);
        act(&OutgoingMessage {
            message,
            properties: message.properties(),
            section: section.as_ref(),
            topic: &topic_of(message, section.as_ref()),
            wanted,
            is_duplicate: *is_duplicate,
            age: self.age(now),
            delivery: *delivery,
        })
    }
}

impl PublishWriter {
    /// Returns false if the packet is larger than the client takes.
    #[inline(always)]
    pub fn write(&mut self, outgoing: &OutgoingMessage<'_>, packet_id: u16, io: &mut MqttIo<'_>) -> bool {
        let &OutgoingMessage { message, properties, section, topic, wanted, is_duplicate, age, .. } = outgoing;
        let writer = io.terms.writer;
        let mut head = PublishHead {
            topic,
            qos: wanted.qos,
            retain: wanted.retain,
            is_duplicate,
            packet_id,
            ..Default::default()
        };
        let converted;
        if writer.is_v5() {
            head.subscription_identifiers = &wanted.identifiers;
            if let Some(section) = section {
                head.properties = section.properties;
                // A dead letter has lost its expiration.
                let expiry = section.expiry.filter(|_| properties.has_any(&[Property::Expiration]));
                head.expiry = expiry.map(|seconds| u64::from(seconds).saturating_sub(age.get() / 1000) as u32);
            } else {
                converted = convert::foreign_properties(message, properties, &io.terms.config.mqtt_exchange);
                head.properties = &converted;
            }
        }
        let body = message.body();
        let is_written = io.terms.topic_alias_maximum > 0 && self.write_aliased(head, body.len(), io)
            || writer.publish_head(io.context.output(), &head, body.len());
        if is_written {
            io.context.write_part(message, body);
        }
        is_written
    }

    /// The first topics that are longer than an alias get one each, and keep it.
    #[inline(never)]
    fn write_aliased(&mut self, head: PublishHead<'_>, payload_size: usize, io: &mut MqttIo<'_>) -> bool {
        let mut write = |head| io.terms.writer.publish_head(io.context.output(), &head, payload_size);
        if let Some(&alias) = self.aliases.get(head.topic) {
            return write(PublishHead { topic: &[], topic_alias: Some(alias), ..head });
        } else if self.aliases.len() >= io.terms.topic_alias_maximum.into() || head.topic.len() < 2 {
            return false;
        }
        let alias = self.aliases.len() as u16 + 1;
        let is_written = write(PublishHead { topic_alias: Some(alias), ..head });
        if is_written {
            self.aliases.insert(head.topic.into(), alias);
        }
        is_written
    }
}
