//! A `SEND` as a message, and a message's properties as the headers of a `MESSAGE`.

use std::io::Write;

use super::destination::{MAX_NAME_BYTES, REPLY_QUEUE_PREFIX, is_sendable};
use super::error::{StompError, StompResult, quoted};
use super::frame::{StompFrame, header_number, parse_flag, parse_number};
use super::output::{put_escaped, put_number};
use super::settle::AckId;
use crate::message::{Message, Properties, Property, Value};
use crate::session::DELIVERY_EXCHANGE;
use crate::wire::{put_long, put_short};

const PROPERTY_HEADERS: [(Property, &str); 12] = [
    (Property::ContentType, "content-type"),
    (Property::ContentEncoding, "content-encoding"),
    (Property::DeliveryMode, "persistent"),
    (Property::Priority, "priority"),
    (Property::CorrelationId, "correlation-id"),
    (Property::ReplyTo, "reply-to"),
    (Property::Expiration, "expiration"),
    (Property::MessageId, "amqp-message-id"),
    (Property::Timestamp, "timestamp"),
    (Property::Type, "type"),
    (Property::UserId, "user-id"),
    (Property::AppId, "app-id"),
];

/// Builds messages. It keeps its buffers from one to the next, until it is replaced.
#[derive(Default)]
pub struct MessageBuilder {
    headers: Vec<u8>,
    properties: Vec<u8>,
}

impl MessageBuilder {
    /// `reply_queue` takes the place of the header `reply-to`.
    pub fn build(
        &mut self,
        frame: &StompFrame<'_>,
        (exchange, key): (&str, &str),
        reply_queue: Option<&str>,
    ) -> StompResult<Message> {
        let mut values = [None; Property::ALL.len()];
        let (priority, timestamp);
        self.headers.clear();
        for (name, value) in frame.headers() {
            match PROPERTY_HEADERS.iter().find(|(_, header)| header.as_bytes() == name) {
                Some((_, header)) if value.len() > MAX_NAME_BYTES => {
                    return Err(StompError::invalid_header(header, "at most 255 bytes", value));
                }
                Some((property, _)) => values[*property as usize] = Some(value),
                None => self.add_header(name, value, exchange)?,
            }
        }

        let mode = &mut values[Property::DeliveryMode as usize];
        *mode = mode.filter(|text| parse_flag(text) == Some(true)).map(|_| &[2][..]);
        if let Some(text) = &mut values[Property::Priority as usize] {
            priority = [header_number::<u8>("priority", text)?];
            *text = &priority;
        }
        if let Some(text) = &mut values[Property::Timestamp as usize] {
            timestamp = header_number::<u64>("timestamp", text)?.to_be_bytes();
            *text = &timestamp;
        }
        if let Some(queue) = reply_queue {
            values[Property::ReplyTo as usize] = Some(queue.as_bytes());
        }
        values[Property::Headers as usize] = Some(&self.headers);
        let properties = Properties::write(&mut self.properties, values);
        Ok(Message::new(exchange.as_bytes(), key.as_bytes(), properties, frame.body))
    }

    /// A header is text, unless the broker reads it and takes only a number.
    #[inline]
    fn add_header(&mut self, name: &[u8], value: &[u8], exchange: &str) -> StompResult {
        let number = match name {
            b"destination" | b"content-length" | b"receipt" | b"transaction" => return Ok(()),
            b"message-id" => return Err(StompError::new("Invalid header", "'message-id' is not allowed on 'SEND'.\n")),
            b"x-deliver-at" | b"x-delay-level" => parse_number::<i64>(value),
            b"x-delivery-tag" if exchange == DELIVERY_EXCHANGE => AckId::parse(value).map(|id| id.delivery.0 as i64),
            _ if name.len() > MAX_NAME_BYTES => {
                let detail = format!("the name {} is longer than {MAX_NAME_BYTES} bytes", quoted(name));
                return Err(StompError::new("Invalid header", detail));
            }
            _ => None,
        };
        put_short(&mut self.headers, name);
        if let Some(number) = number {
            self.headers.push(b'l');
            self.headers.extend_from_slice(&number.to_be_bytes());
        } else {
            self.headers.push(b'S');
            put_long(&mut self.headers, value);
        }
        Ok(())
    }
}

/// A frame cannot have a NUL among its headers, and STOMP has no escape for one.
#[inline]
fn is_writable(text: &[u8]) -> bool {
    !text.contains(&0)
}

#[inline]
pub fn put_properties(out: &mut Vec<u8>, properties: Properties<'_>, escapes_colon: bool) {
    for (property, name) in PROPERTY_HEADERS {
        let Some(value) = properties.get(property) else { continue };
        let start = out.len();
        out.extend_from_slice(name.as_bytes());
        out.push(b':');
        match property {
            Property::DeliveryMode => out.extend_from_slice(if value == [2] { b"true" } else { b"false" }),
            Property::Priority | Property::Timestamp => {
                put_number(out, value.iter().fold(0, |number: u64, byte| number << 8 | u64::from(*byte)));
            }
            _ if !is_writable(value) => {
                out.truncate(start);
                continue;
            }
            Property::ReplyTo if !is_sendable(value) => {
                out.extend_from_slice(REPLY_QUEUE_PREFIX.as_bytes());
                put_escaped(out, value, escapes_colon);
            }
            _ => put_escaped(out, value, escapes_colon),
        }
        out.push(b'\n');
    }
    for (name, value) in properties.headers().iter() {
        put_field(out, name, value, escapes_colon);
    }
}

/// Leaves out what has no form as text, and what would pass for one of the frame's own headers.
#[inline]
fn put_field(out: &mut Vec<u8>, name: &[u8], value: Value<'_>, escapes_colon: bool) {
    let is_reserved = matches!(
        name,
        b"" | b"ack" | b"content-length" | b"destination" | b"message-id" | b"redelivered" | b"subscription"
    );
    let has_text = match value {
        Value::Text(text) => is_writable(text),
        Value::Bytes(_) | Value::Array(_) | Value::Table(_) | Value::Decimal { .. } | Value::Void => false,
        _ => true,
    };
    if is_reserved || !has_text || !is_writable(name) {
        return;
    }
    put_escaped(out, name, true);
    out.push(b':');
    match (value, value.as_integer()) {
        (Value::Text(text), _) => put_escaped(out, text, escapes_colon),
        (_, Some(integer)) => put_number(out, integer),
        _ => drop(write!(out, "{value}")),
    }
    out.push(b'\n');
}
