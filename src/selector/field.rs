//! What a filter can name in a message, and how each of those is read, whichever protocol the message came by.

use std::cell::OnceCell;

use super::scalar::{Number, Scalar};
use crate::message::amqp10::{
    AmqpProperty, AmqpValue, CORRELATION_DATA, RESPONSE_TOPIC, Sections, exchange_address, queue_address, uuid_of_urn,
};
use crate::message::{Message, NativeFormat, Properties, Property, Table, Value};

/// In JMS and in AMQP 1.0 every message has a priority, and it is this one unless its sender sets another.
const DEFAULT_PRIORITY: u8 = 4;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MessageField {
    Header(Box<[u8]>),
    Jms(JmsField),
    /// A field of AMQP 1.0's `properties` section.
    Amqp(AmqpProperty),
    ApplicationProperty(Box<[u8]>),
}

/// What JMS has a name of its own for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JmsField {
    Priority,
    MessageId,
    CorrelationId,
    Type,
    Timestamp,
    DeliveryMode,
    GroupId,
    GroupSequence,
    UserId,
}

impl JmsField {
    const ALL: [(Self, &'static str); 9] = [
        (Self::Priority, "JMSPriority"),
        (Self::MessageId, "JMSMessageID"),
        (Self::CorrelationId, "JMSCorrelationID"),
        (Self::Type, "JMSType"),
        (Self::Timestamp, "JMSTimestamp"),
        (Self::DeliveryMode, "JMSDeliveryMode"),
        (Self::GroupId, "JMSXGroupID"),
        (Self::GroupSequence, "JMSXGroupSeq"),
        (Self::UserId, "JMSXUserID"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }
}

impl MessageField {
    /// A name that a JMS selector has without quotes: one of JMS's own, or else a header.
    pub fn named(name: &str) -> Self {
        match JmsField::ALL.iter().find(|(_, each)| *each == name) {
            Some((field, _)) => Self::Jms(*field),
            None => Self::Header(name.as_bytes().into()),
        }
    }

    /// The name of the header or the application property that reading it may look for.
    #[inline]
    pub fn key(&self) -> Option<&[u8]> {
        match self {
            Self::Header(name) | Self::ApplicationProperty(name) => Some(name),
            Self::Jms(field @ (JmsField::GroupId | JmsField::GroupSequence | JmsField::UserId)) => {
                Some(field.name().as_bytes())
            }
            Self::Jms(_) | Self::Amqp(_) => None,
        }
    }
}

/// The parts of a message that filters read.
#[derive(Clone, Copy, Debug, Default)]
pub struct FilterInput<'a> {
    pub properties: Properties<'a>,
    /// Its native section, if it came by AMQP 1.0.
    pub native: Option<&'a [u8]>,
    /// Its exchange, if it came by MQTT.
    pub mqtt_exchange: Option<&'a [u8]>,
}

/// Keeps the properties of a converted message that have to be built or searched for.
#[derive(Default)]
pub struct ConvertedProperties {
    reply_to: OnceCell<Option<String>>,
    correlation_data: OnceCell<Option<Vec<u8>>>,
}

impl<'a> FilterInput<'a> {
    #[inline]
    pub fn of(message: &'a Message) -> Self {
        let parts = message.parts();
        let mqtt_exchange = message.native(NativeFormat::Mqtt).map(|_| parts.exchange);
        Self { properties: parts.properties, native: message.native(NativeFormat::Amqp10), mqtt_exchange }
    }

    #[inline]
    pub fn size(self) -> usize {
        self.properties.as_bytes().len() + self.native.map_or(0, <[u8]>::len)
    }

    fn sections(self) -> Option<Sections<'a>> {
        Some(Sections::read(self.native?).unwrap_or_default())
    }

    /// The value that a JMS client would see. JMS's name for a property that is not set may still be that of a header.
    pub fn jms(self, field: JmsField) -> Option<Value<'a>> {
        let text = |property| self.properties.get(property).map(Value::Text);
        let native = |property| self.sections().map(|sections| sections.property(property));
        // A UUID or a number is compared as the text that it is in AMQP 0-9-1.
        let id = |native: Option<AmqpValue<'a>>, property| match native {
            Some(AmqpValue::String(bytes) | AmqpValue::Binary(bytes)) => Some(Value::Text(bytes)),
            _ => text(property),
        };
        match field {
            JmsField::Priority => Some(Value::U8(self.properties.priority().unwrap_or(DEFAULT_PRIORITY))),
            JmsField::MessageId => id(native(AmqpProperty::MessageId), Property::MessageId),
            JmsField::CorrelationId => id(native(AmqpProperty::CorrelationId), Property::CorrelationId),
            JmsField::Type => match native(AmqpProperty::Subject) {
                Some(subject) => subject.as_text().map(Value::Text),
                None => text(Property::Type),
            },
            JmsField::Timestamp => match native(AmqpProperty::CreationTime) {
                Some(AmqpValue::Timestamp(millis)) => Some(Value::I64(millis)),
                _ => self.properties.timestamp().map(Value::Timestamp),
            },
            JmsField::DeliveryMode if self.properties.is_persistent() => Some(Value::text("PERSISTENT")),
            JmsField::DeliveryMode => Some(Value::text("NON_PERSISTENT")),
            JmsField::GroupId => native(AmqpProperty::GroupId)?.as_text().map(Value::Text),
            // A JMS client sends its signed number as the same bits.
            JmsField::GroupSequence => Some(Value::I32(native(AmqpProperty::GroupSequence)?.as_integer()? as i32)),
            JmsField::UserId => text(Property::UserId),
        }
    }

    fn reply_address(self) -> Option<String> {
        match self.mqtt_exchange {
            Some(exchange) => Some(exchange_address(exchange, self.properties.header(RESPONSE_TOPIC)?.as_text()?)),
            None => self.properties.get(Property::ReplyTo).map(queue_address),
        }
    }

    fn correlation_data(self) -> Option<Vec<u8>> {
        self.mqtt_exchange.and_then(|_| self.properties.header(CORRELATION_DATA)?.as_text()).map(Vec::from)
    }

    /// The value that an AMQP 1.0 client would see.
    pub fn amqp(self, property: AmqpProperty, converted: &'a ConvertedProperties) -> Option<Scalar<'a>> {
        if let Some(sections) = self.sections() {
            return Scalar::of_amqp(sections.property(property));
        }
        let text = |property| self.properties.get(property).map(Scalar::Text);
        let id = |id| uuid_of_urn(id).map_or(Scalar::Text(id), Scalar::Uuid);
        match property {
            AmqpProperty::MessageId => self.properties.get(Property::MessageId).map(id),
            AmqpProperty::UserId => text(Property::UserId),
            AmqpProperty::ReplyTo => {
                Some(Scalar::Text(converted.reply_to.get_or_init(|| self.reply_address()).as_ref()?.as_bytes()))
            }
            AmqpProperty::CorrelationId => {
                let data = || converted.correlation_data.get_or_init(|| self.correlation_data()).as_deref();
                self.properties.get(Property::CorrelationId).or_else(data).map(id)
            }
            AmqpProperty::ContentType => text(Property::ContentType),
            AmqpProperty::ContentEncoding => text(Property::ContentEncoding),
            AmqpProperty::CreationTime => Some(Scalar::Number(Number::of_seconds(self.properties.timestamp()?))),
            AmqpProperty::GroupId => text(Property::AppId),
            AmqpProperty::To
            | AmqpProperty::Subject
            | AmqpProperty::AbsoluteExpiryTime
            | AmqpProperty::GroupSequence
            | AmqpProperty::ReplyToGroupId => None,
        }
    }

    /// The application properties that are null or of a simple type. For a message of another protocol, those are its
    /// headers whose names do not begin with `x-`.
    pub fn application_properties(self) -> impl Iterator<Item = (&'a [u8], Option<Scalar<'a>>)> {
        let own = self.sections().unwrap_or_default().application_properties.iter();
        let own = own.filter_map(|(name, value)| Some((name.as_text()?, Scalar::of_amqp(value))));
        let headers = if self.native.is_some() { Table::default() } else { self.properties.headers() };
        let converted = headers.iter().filter(|(name, _)| !name.starts_with(b"x-"));
        let converted = converted.map(|(name, value)| (name, Scalar::of(value)));
        own.chain(converted).filter(|(_, value)| !matches!(value, Some(Scalar::Compound)))
    }
}
