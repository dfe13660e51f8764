//! What a message from MQTT carries beside its AMQP 0-9-1 form. The layout is part of the data format:
//!
//! | bytes | field |
//! |---|---|
//! | 1 | the QoS in the two lowest bits, and the flags |
//! | 2 and n, with `HAS_TOPIC` | the topic behind its length |
//! | 4, with `HAS_EXPIRY` | the message expiry interval |
//! | 1 and n, with `SKIPS_QUEUES` | the digests of the skipped queues behind their length |
//! | rest | the properties that subscribers get unaltered, as MQTT 5 encodes them |

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::{Message, NativeFormat, Parts, mqtt_topic};
use crate::wire::{Malformed, Reader};

const QOS: u8 = 3;
const RETAIN: u8 = 4;
const IS_WILL: u8 = 8;
const HAS_TOPIC: u8 = 16;
const HAS_EXPIRY: u8 = 32;
const SKIPS_QUEUES: u8 = 64;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[allow(clippy::enum_variant_names, reason = "these are the names in the specification")]
pub enum MqttQos {
    #[default]
    AtMostOnce,
    AtLeastOnce,
    ExactlyOnce,
}

impl MqttQos {
    #[inline]
    pub fn from_number(number: u8) -> Option<Self> {
        [Self::AtMostOnce, Self::AtLeastOnce, Self::ExactlyOnce].get(usize::from(number)).copied()
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MqttSection<'a> {
    pub qos: MqttQos,
    pub retain: bool,
    pub is_will: bool,
    /// Only a topic that does not [follow from the routing key](mqtt_topic::follows_from_key).
    pub topic: Option<&'a str>,
    /// In seconds.
    pub expiry: Option<u32>,
    /// The [digests](Self::digest_of) of its publisher's own queues that No Local keeps it from.
    pub skipped_queues: &'a [[u8; 8]],
    pub properties: &'a [u8],
}

impl<'a> MqttSection<'a> {
    #[inline]
    pub fn of(message: &'a Message) -> Option<Self> {
        let mut section = Self::read(message.native(NativeFormat::Mqtt)?).ok()?;
        // A dead letter may have been given another routing key.
        section.topic.take_if(|topic| *mqtt_topic::routing_key(topic) != *message.routing_key());
        Some(section)
    }

    #[inline]
    fn read(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let flags = reader.u8()?;
        let mut section = Self {
            qos: MqttQos::from_number(flags & QOS).unwrap_or_default(),
            retain: flags & RETAIN != 0,
            is_will: flags & IS_WILL != 0,
            ..Self::default()
        };
        if flags & HAS_TOPIC != 0 {
            let length = reader.u16()?;
            section.topic = str::from_utf8(reader.take(length.into())?).ok();
        }
        if flags & HAS_EXPIRY != 0 {
            section.expiry = Some(reader.u32()?);
        }
        if flags & SKIPS_QUEUES != 0 {
            section.skipped_queues = reader.short()?.as_chunks().0;
        }
        section.properties = reader.rest();
        Ok(section)
    }

    /// A message of `parts` that carries this section.
    #[inline]
    pub fn attach_to(&self, parts: Parts<'_>) -> Message {
        let flag = |is_set: bool, flag: u8| if is_set { flag } else { 0 };
        let optional = flag(self.topic.is_some(), HAS_TOPIC)
            | flag(self.expiry.is_some(), HAS_EXPIRY)
            | flag(!self.skipped_queues.is_empty(), SKIPS_QUEUES);
        let flags = [self.qos as u8 | flag(self.retain, RETAIN) | flag(self.is_will, IS_WILL) | optional];
        if optional == 0 {
            return Message::with_native(parts, NativeFormat::Mqtt, &[&flags, self.properties]);
        }
        let topic_length = self.topic.map(|topic| (topic.len() as u16).to_be_bytes());
        let expiry = self.expiry.map(u32::to_be_bytes);
        let skipped = self.skipped_queues.as_flattened();
        let skipped_length = (!skipped.is_empty()).then_some(skipped.len() as u8);
        let pieces = [
            &flags,
            topic_length.as_slice().as_flattened(),
            self.topic.unwrap_or_default().as_bytes(),
            expiry.as_slice().as_flattened(),
            skipped_length.as_slice(),
            skipped,
            self.properties,
        ];
        Message::with_native(parts, NativeFormat::Mqtt, &pieces)
    }

    pub fn digest_of(queue: &str) -> [u8; 8] {
        xxh3_64(queue.as_bytes()).to_be_bytes()
    }

    /// Whether its routing key alone would take the message to the wrong queues.
    #[inline]
    pub fn affects_routing(&self) -> bool {
        self.topic.is_some() || !self.skipped_queues.is_empty()
    }
}

/// The topic at which MQTT's subscribers get a message that has this `section`, or none.
#[inline(always)]
pub fn topic_of(message: &Message, section: Option<&MqttSection<'_>>) -> mqtt_topic::TopicBytes {
    match section.and_then(|section| section.topic) {
        Some(topic) => topic.as_bytes().into(),
        None => mqtt_topic::topic_of_key(message.routing_key()),
    }
}
