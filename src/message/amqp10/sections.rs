//! The sections of a message that come before its body.

use super::{AmqpDecodeError, AmqpList, AmqpMap, AmqpReader, AmqpValue, Descriptor};

/// The fields of the `properties` section, in wire order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum AmqpProperty {
    MessageId,
    UserId,
    To,
    Subject,
    ReplyTo,
    CorrelationId,
    ContentType,
    ContentEncoding,
    AbsoluteExpiryTime,
    CreationTime,
    GroupId,
    GroupSequence,
    ReplyToGroupId,
}

impl AmqpProperty {
    /// Every field, with the name that the specification gives it.
    pub const ALL: [(Self, &'static str); 13] = [
        (Self::MessageId, "message-id"),
        (Self::UserId, "user-id"),
        (Self::To, "to"),
        (Self::Subject, "subject"),
        (Self::ReplyTo, "reply-to"),
        (Self::CorrelationId, "correlation-id"),
        (Self::ContentType, "content-type"),
        (Self::ContentEncoding, "content-encoding"),
        (Self::AbsoluteExpiryTime, "absolute-expiry-time"),
        (Self::CreationTime, "creation-time"),
        (Self::GroupId, "group-id"),
        (Self::GroupSequence, "group-sequence"),
        (Self::ReplyToGroupId, "reply-to-group-id"),
    ];
}

/// A section that is absent is empty.
#[derive(Clone, Copy, Debug, Default)]
pub struct Sections<'a> {
    pub header: AmqpList<'a>,
    pub annotations: AmqpMap<'a>,
    pub properties: AmqpList<'a>,
    pub application_properties: AmqpMap<'a>,
    /// The bytes of the message annotations.
    pub encoded_annotations: &'a [u8],
    /// The bytes of the properties and the application properties.
    pub encoded_properties: &'a [u8],
    /// Everything from the first section of the body on.
    pub rest: &'a [u8],
}

impl<'a> Sections<'a> {
    /// Finds the sections of a message or of a native section, without looking inside them.
    #[inline(always)]
    pub fn read(bytes: &'a [u8]) -> Result<Self, AmqpDecodeError> {
        let mut sections = Self::default();
        let mut reader = AmqpReader::new(bytes);
        let mut bare = bytes;
        let mut previous = 0;
        loop {
            let start = reader.rest();
            let kind = if start.is_empty() { Some(Descriptor::Footer) } else { reader.descriptor() };
            let kind = kind.filter(|kind| *kind as u8 > previous).ok_or(AmqpDecodeError::Section)?;
            previous = kind as u8;
            if previous >= Descriptor::Data as u8 {
                sections.encoded_properties = &bare[..bare.len() - start.len()];
                sections.rest = start;
                return Ok(sections);
            }
            match (kind, reader.value()?) {
                (Descriptor::Header, AmqpValue::List(list)) => sections.header = list,
                (Descriptor::DeliveryAnnotations, AmqpValue::Map(_)) => {}
                (Descriptor::MessageAnnotations, AmqpValue::Map(map)) => {
                    sections.annotations = map;
                    sections.encoded_annotations = &start[..start.len() - reader.rest().len()];
                }
                (Descriptor::Properties, AmqpValue::List(list)) => sections.properties = list,
                (Descriptor::ApplicationProperties, AmqpValue::Map(map)) => sections.application_properties = map,
                (_, AmqpValue::Null) if previous >= Descriptor::Header as u8 => {}
                _ => return Err(AmqpDecodeError::Section),
            }
            if previous < Descriptor::Properties as u8 {
                bare = reader.rest();
            }
        }
    }

    /// Null if it is not set.
    pub fn property(&self, property: AmqpProperty) -> AmqpValue<'a> {
        self.properties.iter().nth(property as usize).unwrap_or_default()
    }
}
