//! The properties that change their form when a message of another protocol is read as one of AMQP 1.0.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, PercentEncode, percent_encode};

/// The headers in which a message from MQTT has its response topic, and correlation data that is not a short text.
pub const RESPONSE_TOPIC: &[u8] = b"x-reply-to-topic";
pub const CORRELATION_DATA: &[u8] = b"x-correlation-id";
/// The `type` of a message whose body is encoded sections.
pub const ENCODED_BODY_TYPE: &[u8] = b"amqp-1.0";
/// The header in which a message from AMQP 1.0 has an id that is binary or long.
pub const MESSAGE_ID: &[u8] = b"x-message-id";
/// All but the unreserved characters of RFC 3986.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

/// The UUID in an id such as `urn:uuid:f81d4fae-7dec-11d0-a765-00a0c91e6bf6`.
pub fn uuid_of_urn(id: &[u8]) -> Option<[u8; 16]> {
    let text = id.strip_prefix(b"urn:uuid:")?;
    let mut groups = text.split(|byte| *byte == b'-');
    if text.len() != 36 || !groups.clone().map(<[u8]>::len).eq([8, 4, 4, 4, 12]) {
        return None;
    }
    let push = |bits: u128, digit: &u8| Some(bits << 4 | u128::from(char::from(*digit).to_digit(16)?));
    groups.try_fold(0, |bits, group| group.iter().try_fold(bits, push)).map(u128::to_be_bytes)
}

/// Percent-encodes a part of an address.
pub fn quote(bytes: &[u8]) -> PercentEncode<'_> {
    percent_encode(bytes, ESCAPED)
}

/// The address of a queue, which is what AMQP 0-9-1's `reply_to` becomes.
pub fn queue_address(queue: &[u8]) -> String {
    format!("/queues/{}", quote(queue))
}

/// The address of a routing key on an exchange, which is what MQTT's response topic becomes.
pub fn exchange_address(exchange: &[u8], key: &[u8]) -> String {
    format!("/exchanges/{}/{}", quote(exchange), quote(key))
}
