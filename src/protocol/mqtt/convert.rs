//! A message from MQTT in AMQP 0-9-1's form, and the MQTT properties of a message from any other protocol. Both follow
//! RabbitMQ's conversions.

use std::borrow::Cow;

use percent_encoding::percent_decode;

use super::codec::packets::ApplicationMessage;
use super::codec::properties::{self as property, PropertyList, PropertySet, put_bytes_property};
use super::codec::{as_string, put_binary};
use crate::arguments::MAX_TIME;
use crate::message::amqp10::{CORRELATION_DATA, ENCODED_BODY_TYPE, RESPONSE_TOPIC};
use crate::message::mqtt_section::{MqttQos, MqttSection};
use crate::message::mqtt_topic::{follows_from_key, key_form, routing_key, topic_of_key};
use crate::message::{FieldTable, Message, NativeFormat, Parts, Properties, Property, Value};
use crate::time::Millis;

/// The content type of a message whose body is AMQP 1.0's sections.
const AMQP10_CONTENT_TYPE: &[u8] = b"message/vnd.rabbitmq.amqp";
const MAX_SHORT_STRING: usize = 255;

/// Properties with only a delivery mode.
const TRANSIENT: &[u8] = &[0x10, 0, 1];
const PERSISTENT: &[u8] = &[0x10, 0, 2];

#[inline(always)]
pub(super) fn to_message(
    exchange: &str,
    message: &ApplicationMessage<'_>,
    is_will: bool,
    skipped_queues: &[[u8; 8]],
) -> Message {
    let &ApplicationMessage { topic, qos, retain, properties, payload } = message;
    let delivery_mode = if qos == MqttQos::AtMostOnce { TRANSIENT } else { PERSISTENT };
    let (converted, forwarded): (Cow<'_, [u8]>, Cow<'_, [u8]>) = if properties.as_bytes().is_empty() {
        (delivery_mode.into(), Cow::default())
    } else {
        (
            amqp_properties(Properties::trusted(delivery_mode), properties).into(),
            properties.only(PropertySet::FORWARDED),
        )
    };
    let section = MqttSection {
        qos,
        retain,
        is_will,
        topic: Some(topic).filter(|topic| !follows_from_key(topic)),
        expiry: properties.number(property::MESSAGE_EXPIRY),
        skipped_queues,
        properties: &forwarded,
    };
    section.attach_to(Parts {
        exchange: exchange.as_bytes(),
        routing_key: &routing_key(topic),
        properties: Properties::trusted(&converted),
        body: payload,
    })
}

fn amqp_properties(base: Properties<'_>, properties: PropertyList<'_>) -> Vec<u8> {
    let is_short = |bytes: &&[u8]| bytes.len() <= MAX_SHORT_STRING;
    let content_type = properties.bytes(property::CONTENT_TYPE).filter(is_short).filter(|text| text.is_ascii());
    let correlation = properties.bytes(property::CORRELATION_DATA);
    let correlation_id = correlation.filter(is_short).filter(|bytes| as_string(bytes).is_some());
    let response_key = properties.bytes(property::RESPONSE_TOPIC).map(key_form);
    let expiry = properties.number(property::MESSAGE_EXPIRY);
    let expiration = expiry.map(|seconds| Millis::from_secs(seconds.into()).min(MAX_TIME).to_string());

    let mut headers = Vec::new();
    headers.extend(correlation.filter(|_| correlation_id.is_none()).map(|bytes| (CORRELATION_DATA, bytes)));
    headers.extend(response_key.as_deref().map(|key| (RESPONSE_TOPIC, key)));
    // As headers, `CC` and `BCC` have to be lists of routing keys.
    let fits = |(name, _): &(&str, &str)| name.len() <= MAX_SHORT_STRING && !matches!(*name, "CC" | "BCC");
    headers.extend(properties.user_properties().filter(fits).map(|(name, text)| (name.as_bytes(), text.as_bytes())));
    headers.sort_by_key(|(name, _)| *name);
    headers.dedup_by_key(|(name, _)| *name);
    let table: FieldTable = headers.into_iter().map(|(name, text)| (name, header_value(name, text))).collect();

    base.with(&[
        (Property::ContentType, content_type),
        (Property::Headers, Some(table.view().as_bytes()).filter(|bytes| !bytes.is_empty())),
        (Property::CorrelationId, correlation_id),
        (Property::Expiration, expiration.as_deref().map(str::as_bytes)),
    ])
}

/// A header is text, unless the broker reads it and takes only a number.
fn header_value<'a>(name: &[u8], text: &'a [u8]) -> Value<'a> {
    let number = match name {
        b"x-deliver-at" | b"x-delay-level" => as_string(text).and_then(|text| text.parse().ok()),
        _ => None,
    };
    number.map_or(Value::Text(text), Value::I64)
}

/// The encoded MQTT properties of a message that has no [`MqttSection`], and is delivered with `properties`.
pub(super) fn foreign_properties(message: &Message, properties: Properties<'_>, exchange: &str) -> Vec<u8> {
    let mut out = Vec::new();
    let is_amqp10 = message.native(NativeFormat::Amqp10).is_some();

    let is_encoded = is_amqp10 && properties.get(Property::Type) == Some(ENCODED_BODY_TYPE);
    let content_type = if is_encoded { Some(AMQP10_CONTENT_TYPE) } else { properties.get(Property::ContentType) };
    if let Some(text) = content_type.and_then(as_string) {
        put_bytes_property(&mut out, property::CONTENT_TYPE, text.as_bytes());
    }
    let response_key = match properties.get(Property::ReplyTo).filter(|_| is_amqp10) {
        Some(address) => key_of_address(address, exchange),
        None => properties.header(RESPONSE_TOPIC).and_then(|value| value.as_text()).map(Cow::Borrowed),
    };
    if let Some(topic) = response_key.map(|key| topic_of_key(&key)).filter(|topic| topic.len() <= u16::MAX.into()) {
        put_bytes_property(&mut out, property::RESPONSE_TOPIC, &topic);
    }
    let correlation_id = properties.get(Property::CorrelationId);
    let correlation = correlation_id.or_else(|| match properties.header(CORRELATION_DATA)? {
        // A binary id of AMQP 1.0 is a byte string.
        Value::Text(bytes) | Value::Bytes(bytes) => Some(bytes),
        _ => None,
    });
    if let Some(bytes) = correlation.filter(|bytes| bytes.len() <= u16::MAX.into()) {
        put_bytes_property(&mut out, property::CORRELATION_DATA, bytes);
    }

    for (name, value) in properties.headers().iter() {
        let Some(text) = as_string(name).and_then(|_| text_of(value)) else { continue };
        if name != RESPONSE_TOPIC && (name != CORRELATION_DATA || correlation_id.is_some()) {
            put_bytes_property(&mut out, property::USER_PROPERTY, name);
            put_binary(&mut out, text.as_bytes());
        }
    }
    out
}

/// The routing key in an address of AMQP 1.0, if that is one of `exchange`.
fn key_of_address<'a>(address: &'a [u8], exchange: &str) -> Option<Cow<'a, [u8]>> {
    let key = address.strip_prefix(b"/exchanges/")?.strip_prefix(exchange.as_bytes())?.strip_prefix(b"/")?;
    Some(percent_decode(key).into())
}

/// A header's value as that of a user property, if it can be one.
fn text_of(value: Value<'_>) -> Option<Cow<'_, str>> {
    match value {
        Value::Text(bytes) => as_string(bytes).map(Cow::Borrowed),
        Value::Void => Some("".into()),
        Value::F32(number) => Some(scientific(number.into()).into()),
        Value::F64(number) => Some(scientific(number).into()),
        Value::Decimal { .. } | Value::Bytes(_) | Value::Array(_) | Value::Table(_) => None,
        _ => Some(value.to_string().into()),
    }
}

/// As C's `%.20e`.
fn scientific(number: f64) -> String {
    let text = format!("{number:.20e}");
    match text.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None => text,
    }
}
