//! From the sections that a client has sent to the stored message.

use std::borrow::Cow;

use super::ORIGIN_HEADER;
use super::annotations::{
    COPIES, DEATHS, DEATHS_HEADER, DELAY, DELIVER_AT, EntryFinder, RECEIVED_TIME, deaths_header, header_value,
    is_annotation_name, is_header,
};
use super::body::SplitBody;
use super::values::{ConvertedField, short_text, urn_of};
use crate::message::amqp10::{AmqpProperty, AmqpValue, CORRELATION_DATA, ENCODED_BODY_TYPE, MESSAGE_ID, Sections};
use crate::message::{FieldTable, Mark, Message, NativeFormat, Parts, Properties, Property, Value};
use crate::protocol::amqp10::address::{JmsDestination, MAX_NAME_LENGTH, QUEUES_PREFIX, unquote};
use crate::protocol::amqp10::error::{AmqpError, ErrorCondition};

/// The most that the sections before the body may come to.
const MAX_METADATA_BYTES: usize = 1 << 20;
/// JMS clients leave the priority out when it is this.
const JMS_DEFAULT_PRIORITY: u8 = 4;

/// Room that one conversion leaves to the next.
#[derive(Default)]
pub struct ConversionBuffers {
    headers: FieldTable,
    pub bytes: Vec<u8>,
}

/// What the annotations say besides headers.
#[derive(Default)]
struct AnnotatedFacts<'a> {
    kind: Option<&'a [u8]>,
    is_persistent: bool,
    priority: Option<u8>,
    expiration: Option<&'a [u8]>,
    delay: Option<(&'static [u8], i64)>,
}

/// A message whose sections have been checked.
pub struct IncomingMessage<'a> {
    sections: Sections<'a>,
    properties: [AmqpValue<'a>; AmqpProperty::ALL.len()],
    body: SplitBody<'a>,
    is_jms: bool,
}

impl<'a> IncomingMessage<'a> {
    #[inline(always)]
    pub fn parse(payload: &'a [u8]) -> Result<Self, AmqpError> {
        let sections = Sections::read(payload)?;
        if payload.len() - sections.rest.len() > MAX_METADATA_BYTES {
            let text = format!("the sections before the message's body exceed {MAX_METADATA_BYTES} bytes");
            return Err(ErrorCondition::MessageSizeExceeded.because(text));
        }
        AmqpValue::List(sections.header).check()?;
        AmqpValue::Map(sections.annotations).check()?;
        AmqpValue::List(sections.properties).check()?;
        AmqpValue::Map(sections.application_properties).check()?;
        let body = SplitBody::of(sections.rest)?;
        let is_jms = sections.annotations.get("x-opt-jms-msg-type").is_some();
        // JMS has a kind of message without a body.
        if body.is_missing() && !is_jms {
            return Err(ErrorCondition::DecodeError.because("message has no body"));
        }
        Ok(Self { sections, properties: sections.properties.fields(), body, is_jms })
    }

    #[inline]
    pub fn property(&self, property: AmqpProperty) -> AmqpValue<'a> {
        self.properties[property as usize]
    }

    /// What kind of destination its `to` is.
    pub fn jms_destination(&self) -> Option<JmsDestination> {
        match self.sections.annotations.get("x-opt-jms-dest")?.as_integer()? {
            0 | 2 => Some(JmsDestination::Queue),
            1 | 3 => Some(JmsDestination::Topic),
            _ => None,
        }
    }

    #[inline]
    pub fn user_id(&self) -> Option<&'a [u8]> {
        match self.property(AmqpProperty::UserId) {
            AmqpValue::Binary(name) | AmqpValue::String(name) | AmqpValue::Symbol(name) => {
                Some(name).filter(|name| !name.is_empty())
            }
            _ => None,
        }
    }

    /// Without a `key`, the subject is the routing key. `origin` is for the no-local filter.
    #[inline]
    pub fn to_stored(
        &self,
        (exchange, key): (&str, Option<&str>),
        origin: Option<&str>,
        ConversionBuffers { headers, bytes }: &mut ConversionBuffers,
    ) -> Result<Message, AmqpError> {
        let routing_key = key.map(str::as_bytes).or(self.property(AmqpProperty::Subject).as_text()).unwrap_or_default();
        if routing_key.len() > MAX_NAME_LENGTH {
            let text = format!("the subject is the routing key, which has at most {MAX_NAME_LENGTH} bytes");
            return Err(ErrorCondition::InvalidField.because(text));
        }
        if self.user_id().is_some_and(|name| name.len() > MAX_NAME_LENGTH) {
            return Err(ErrorCondition::UnauthorizedAccess.because("the user-id is longer than any user's name"));
        }
        headers.clear();
        if let Some(origin) = origin {
            headers.push(ORIGIN_HEADER, Value::text(origin));
        }
        let facts = self.convert_annotations(headers)?;
        self.convert_application_properties(headers);
        if let Some((name, millis)) = facts.delay {
            // A message that is sent on still has the header that delayed it before.
            *headers = headers.view().iter().filter(|(name, _)| ![DELIVER_AT, DELAY].contains(name)).collect();
            headers.push(name, Value::I64(millis));
        }
        let properties = self.write_properties(&facts, headers, bytes);

        let Self { sections, body, .. } = self;
        let parts = Parts { exchange: exchange.as_bytes(), routing_key, properties, body: &body.content };
        let native = [sections.encoded_annotations, sections.encoded_properties, &body.starts, body.footer];
        let message = Message::with_native(parts, NativeFormat::Amqp10, &native);
        Ok(if facts.delay.is_some() { message.marked(Mark::Delayed) } else { message })
    }

    #[inline]
    fn convert_annotations(&self, headers: &mut FieldTable) -> Result<AnnotatedFacts<'a>, AmqpError> {
        let mut facts = AnnotatedFacts::default();
        for (key, value) in self.sections.annotations.iter() {
            let Some(name) = short_text(key) else { continue };
            let millis = || if let AmqpValue::Timestamp(millis) = value { Some(millis) } else { value.as_integer() };
            let delay = |header| millis().filter(|millis| *millis > 0).map(|millis| (header, millis));
            match name {
                COPIES => headers.push("CC", copy_keys(value)?.view()),
                DEATHS => {
                    if let Some(deaths) = deaths_header(value) {
                        headers.push(DEATHS_HEADER, Value::Array(deaths.view()));
                    }
                }
                RECEIVED_TIME => {
                    if let Some(millis) = millis() {
                        headers.push("timestamp_in_ms", Value::I64(millis));
                    }
                }
                b"x-basic-type" => facts.kind = short_text(value),
                b"x-basic-delivery-mode" => facts.is_persistent = value.as_integer() == Some(2),
                b"x-basic-priority" => facts.priority = value.as_integer().and_then(|number| number.try_into().ok()),
                b"x-basic-expiration" => facts.expiration = short_text(value),
                b"x-opt-delivery-time" => facts.delay = facts.delay.or(delay(DELIVER_AT)),
                // Its receivers do not get it, or sending the message on would delay it again.
                b"x-opt-delivery-delay" => {
                    facts.delay = delay(DELAY).or(facts.delay);
                    continue;
                }
                _ => {}
            }
            if is_header(name)
                && let Some(field) = header_value(name, value)
            {
                headers.push(name, field.view());
            }
        }
        Ok(facts)
    }

    #[inline]
    fn convert_application_properties(&self, headers: &mut FieldTable) {
        let mut annotations = None;
        for (key, value) in self.sections.application_properties.iter() {
            // As headers, these two would route the message.
            let Some(name) = short_text(key).filter(|name| !matches!(*name, b"CC" | b"BCC")) else { continue };
            let is_annotated = is_annotation_name(name)
                && annotations.get_or_insert_with(|| EntryFinder::new(self.sections.annotations)).take(name).is_some();
            if !is_annotated && let Some(field) = header_value(name, value) {
                headers.push(name, field.view());
            }
        }
    }

    #[inline]
    fn write_properties<'o>(
        &self,
        facts: &AnnotatedFacts<'_>,
        headers: &mut FieldTable,
        out: &'o mut Vec<u8>,
    ) -> Properties<'o> {
        let [durable, priority, ttl] = self.sections.header.fields();
        let is_persistent = if let AmqpValue::Bool(durable) = durable { durable } else { facts.is_persistent };
        let priority = if let AmqpValue::Ubyte(priority) = priority { Some(priority) } else { facts.priority };
        let priority = priority.or(self.is_jms.then_some(JMS_DEFAULT_PRIORITY)).map(|priority| [priority]);
        let mut digits = [itoa::Buffer::new(); 3];
        let [ttl_digits, id_digits, correlation_digits] = &mut digits;
        let expiration =
            if let AmqpValue::Uint(ttl) = ttl { Some(ttl_digits.format(ttl).as_bytes()) } else { facts.expiration };
        let message_id = id_of(self.property(AmqpProperty::MessageId), id_digits, MESSAGE_ID, headers);
        let correlation_id =
            id_of(self.property(AmqpProperty::CorrelationId), correlation_digits, CORRELATION_DATA, headers);
        let timestamp = match self.property(AmqpProperty::CreationTime) {
            AmqpValue::Timestamp(millis @ 0..) => Some((millis / 1000).to_be_bytes()),
            _ => None,
        };
        let reply_to = self.reply_to();
        let text = |property| short_text(self.property(property));
        let values = Property::ALL.map(|(property, _)| match property {
            Property::ContentType => text(AmqpProperty::ContentType),
            Property::ContentEncoding => text(AmqpProperty::ContentEncoding),
            Property::Headers => Some(headers.view().as_bytes()).filter(|bytes| !bytes.is_empty()),
            Property::DeliveryMode => is_persistent.then_some(&[2][..]),
            Property::Priority => priority.as_ref().map(|bytes| &bytes[..]),
            Property::CorrelationId => correlation_id.as_deref(),
            Property::ReplyTo => reply_to.as_deref().map(str::as_bytes),
            Property::Expiration => expiration,
            Property::MessageId => message_id.as_deref(),
            Property::Timestamp => timestamp.as_ref().map(|bytes| &bytes[..]),
            Property::Type if self.body.is_encoded => Some(ENCODED_BODY_TYPE),
            Property::Type => facts.kind,
            Property::UserId => self.user_id(),
            Property::AppId => text(AmqpProperty::GroupId),
            Property::ClusterId => None,
        });
        Properties::write(out, values)
    }

    #[inline]
    fn reply_to(&self) -> Option<Cow<'a, str>> {
        let address = self.property(AmqpProperty::ReplyTo).as_str()?;
        let name = address.strip_prefix(QUEUES_PREFIX).map_or(Some(address.into()), unquote)?;
        (name.len() <= MAX_NAME_LENGTH).then_some(name)
    }
}

fn copy_keys(value: AmqpValue<'_>) -> Result<ConvertedField<'_>, AmqpError> {
    let is_key = |key| matches!(key, AmqpValue::String(_));
    let is_valid = matches!(value, AmqpValue::List(keys) if keys.iter().all(is_key));
    ConvertedField::of(value).filter(|_| is_valid).ok_or_else(|| {
        ErrorCondition::InvalidField.because("bad value for 'x-cc' message-annotation: expected a list of strings")
    })
}

/// A message id or a correlation id as a short string. One that cannot be such becomes the header `name`.
#[inline]
fn id_of<'a>(
    id: AmqpValue<'a>,
    digits: &'a mut itoa::Buffer,
    name: &[u8],
    headers: &mut FieldTable,
) -> Option<Cow<'a, [u8]>> {
    match id {
        AmqpValue::String(text) if text.len() <= MAX_NAME_LENGTH => return Some(text.into()),
        AmqpValue::Ulong(number) => return Some(digits.format(number).as_bytes().into()),
        AmqpValue::Uuid(uuid) => return Some(urn_of(uuid).into_bytes().into()),
        AmqpValue::String(text) => headers.push(name, Value::Text(text)),
        AmqpValue::Binary(bytes) => headers.push(name, Value::Bytes(bytes)),
        _ => {}
    }
    None
}
