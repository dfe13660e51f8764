//! From a stored message to the sections that a receiver gets.

use super::annotations::{self, DEATHS_HEADER, is_annotation_name};
use super::body::{SplitBody, join_body};
use super::values::{is_text, text_of, timestamp_of, write_field};
use crate::message::amqp10::{
    AmqpProperty, AmqpValue, AmqpWriter, CORRELATION_DATA, Descriptor, ENCODED_BODY_TYPE, RESPONSE_TOPIC, Sections,
    exchange_address, queue_address, uuid_of_urn,
};
use crate::message::{Mark, Message, NativeFormat, Properties, Property, Value};

#[derive(Clone, Copy, Debug, Default)]
pub struct DeliveryHistory {
    pub is_redelivered: bool,
    pub failures: u32,
}

#[derive(Clone, Copy)]
pub struct StoredMessage<'a> {
    pub message: &'a Message,
    /// With what is added on the way out.
    pub properties: Properties<'a>,
    pub history: DeliveryHistory,
    pub mqtt_exchange: &'a str,
    /// The receiver rejects a message whose `absolute-expiry-time` has passed, without showing it to its application.
    pub rejects_expired: bool,
}

impl<'a> StoredMessage<'a> {
    /// Writes the start of the encoded message. The rest is the two slices of the message that it returns.
    #[inline]
    pub fn write_start(self, out: &mut Vec<u8>) -> [&'a [u8]; 2] {
        let native = self.message.native(NativeFormat::Amqp10).and_then(|native| Sections::read(native).ok());
        let is_mqtt = self.message.native(NativeFormat::Mqtt).is_some();
        let mut sections = AmqpWriter::new(out);
        self.write_header(&mut sections, is_mqtt);
        self.write_annotations(&mut sections, native.as_ref(), is_mqtt);
        let body = self.message.body();
        if let Some(native) = native {
            if self.rejects_expired && self.message.has(Mark::Died) {
                write_without_expiry(&mut sections, &native);
            } else {
                out.extend_from_slice(native.encoded_properties);
            }
            return join_body(native.rest, body, out);
        }
        if is_mqtt {
            self.write_mqtt_properties(&mut sections);
        } else {
            self.write_properties(&mut sections);
        }
        self.write_application_properties(&mut sections, is_mqtt);
        let is_encoded = self.properties.get(Property::Type) == Some(ENCODED_BODY_TYPE)
            && SplitBody::of(body).is_ok_and(|body| !body.is_missing());
        if !is_encoded {
            sections.described(Descriptor::Data).binary_start(body.len());
        }
        [body, &[]]
    }

    #[inline]
    fn write_header(self, out: &mut AmqpWriter<'_>, is_mqtt: bool) {
        let DeliveryHistory { is_redelivered, failures } = self.history;
        let ttl = self.message.expiration().filter(|_| !is_mqtt).map(|ttl| ttl.get().try_into().unwrap_or(u32::MAX));
        out.composite(Descriptor::Header, |fields| {
            fields.bool(self.properties.is_persistent());
            fields.value(self.properties.priority().map(AmqpValue::Ubyte).unwrap_or_default());
            fields.optional(ttl, AmqpWriter::uint);
            fields.bool(!is_redelivered && failures == 0 && !self.message.has(Mark::Died)).uint(failures);
        });
    }

    #[inline]
    fn write_annotations(self, out: &mut AmqpWriter<'_>, native: Option<&Sections<'_>>, is_mqtt: bool) {
        let headers = self.properties.headers();
        let has_died = self.message.has(Mark::Died);
        out.described(Descriptor::MessageAnnotations).map(|entries| {
            if let Some(sections) = native {
                annotations::write_native(entries, sections, headers, has_died);
            } else {
                let kind = self.properties.get(Property::Type).map(|kind| (&b"x-basic-type"[..], Value::Text(kind)));
                let is_own = |name| match name {
                    RESPONSE_TOPIC | CORRELATION_DATA => !is_mqtt,
                    b"x-basic-type" => kind.is_none(),
                    _ => true,
                };
                let own = headers.iter().filter(|(name, _)| is_own(*name));
                annotations::write_converted(entries, kind.into_iter().chain(own), has_died);
            }
            if has_died && let Some(Value::Array(deaths)) = headers.get(DEATHS_HEADER) {
                annotations::write_deaths(entries, deaths);
            }
            annotations::write_route(entries, self.message.exchange(), self.message.routing_key());
        });
    }

    fn symbol(self, property: Property) -> AmqpValue<'a> {
        self.properties.get(property).filter(|text| is_text(text)).map(AmqpValue::Symbol).unwrap_or_default()
    }

    #[inline]
    fn write_properties(self, out: &mut AmqpWriter<'_>) {
        use Property::*;
        let properties = self.properties;
        if !properties.has_any(&[
            MessageId,
            UserId,
            ReplyTo,
            CorrelationId,
            ContentType,
            ContentEncoding,
            Timestamp,
            AppId,
        ]) {
            return;
        }
        let id = |property| {
            properties.get(property).map(|id| uuid_of_urn(id).map_or(text_of(id), AmqpValue::Uuid)).unwrap_or_default()
        };
        out.composite(Descriptor::Properties, |fields| {
            fields.value(id(MessageId)).optional(properties.get(UserId), AmqpWriter::binary).null().null();
            fields.optional(properties.get(ReplyTo).map(queue_address), AmqpWriter::string).value(id(CorrelationId));
            fields.value(self.symbol(ContentType)).value(self.symbol(ContentEncoding)).null();
            fields.value(properties.timestamp().map(timestamp_of).unwrap_or_default());
            fields.optional(properties.get(AppId).filter(|text| is_text(text)), AmqpWriter::string);
        });
    }

    fn write_mqtt_properties(self, out: &mut AmqpWriter<'_>) {
        let header = |name| self.properties.header(name)?.as_text();
        let reply_to = header(RESPONSE_TOPIC).map(|key| exchange_address(self.mqtt_exchange.as_bytes(), key));
        let correlation_id = self.properties.get(Property::CorrelationId).or_else(|| header(CORRELATION_DATA));
        let content_type = self.symbol(Property::ContentType);
        if reply_to.is_none() && correlation_id.is_none() && content_type.is_null() {
            return;
        }
        out.composite(Descriptor::Properties, |fields| {
            fields.null().null().null().null().optional(reply_to, AmqpWriter::string);
            fields.value(
                correlation_id
                    .map(|id| uuid_of_urn(id).map_or(AmqpValue::Binary(id), AmqpValue::Uuid))
                    .unwrap_or_default(),
            );
            fields.value(content_type);
        });
    }

    #[inline]
    fn write_application_properties(self, out: &mut AmqpWriter<'_>, is_mqtt: bool) {
        let is_property = |(name, value): &(&[u8], Value<'_>)| {
            !is_annotation_name(name) && !matches!(value, Value::Array(_) | Value::Table(_)) && is_text(name)
        };
        let mut properties = self.properties.headers().iter().filter(is_property).peekable();
        if properties.peek().is_none() {
            return;
        }
        out.described(Descriptor::ApplicationProperties).map(|entries| {
            for (name, value) in properties {
                entries.string(name);
                if is_mqtt && let Some(text) = value.as_str() {
                    entries.string(text);
                } else {
                    write_field(entries, value);
                }
            }
        });
    }
}

/// Writes the properties and the application properties of a dead letter, which has lost its time to live.
#[cold]
fn write_without_expiry(out: &mut AmqpWriter<'_>, native: &Sections<'_>) {
    let mut properties: [_; AmqpProperty::ALL.len()] = native.properties.fields();
    properties[AmqpProperty::AbsoluteExpiryTime as usize] = AmqpValue::Null;
    out.composite(Descriptor::Properties, |fields| {
        for property in properties {
            fields.value(property);
        }
    });
    out.described(Descriptor::ApplicationProperties).value(AmqpValue::Map(native.application_properties));
}
