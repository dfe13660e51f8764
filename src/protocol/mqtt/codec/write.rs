//! The packets that a server sends.

use super::packets::{CONNACK, DISCONNECT, DUP, PUBLISH, SUBACK, UNSUBACK};
use super::properties::{self as property, put_bytes_property, put_number_property};
use super::{MAX_VARINT, MqttVersion, ReasonCode, put_binary, put_varint, varint_length};
use crate::message::mqtt_section::MqttQos;

/// A reason string is cut to this many bytes.
const MAX_REASON: usize = 1024;

/// Writes packets in one client's version, and within the limits that it has set.
#[derive(Clone, Copy, Debug)]
pub struct PacketWriter {
    pub version: MqttVersion,
    pub maximum_packet_size: u32,
    /// Acknowledgements may have reason strings.
    pub gives_reasons: bool,
}

impl Default for PacketWriter {
    fn default() -> Self {
        Self { version: MqttVersion::default(), maximum_packet_size: u32::MAX, gives_reasons: true }
    }
}

/// A PUBLISH without its payload. Older versions leave out what follows `packet_id`.
#[derive(Clone, Copy, Default)]
pub struct PublishHead<'a> {
    pub topic: &'a [u8],
    pub qos: MqttQos,
    pub retain: bool,
    pub is_duplicate: bool,
    pub packet_id: u16,
    pub topic_alias: Option<u16>,
    pub expiry: Option<u32>,
    pub subscription_identifiers: &'a [u32],
    /// The other properties, encoded.
    pub properties: &'a [u8],
}

impl PacketWriter {
    #[inline]
    pub fn is_v5(self) -> bool {
        self.version == MqttVersion::V5
    }

    #[inline]
    fn fits(self, remaining: usize) -> bool {
        remaining <= MAX_VARINT && 1 + varint_length(remaining) + remaining <= self.maximum_packet_size as usize
    }

    /// Writes a packet whose properties are between `before` and `after`, unless it is too large.
    fn packet(self, out: &mut Vec<u8>, first_byte: u8, before: &[u8], properties: &[u8], after: &[u8]) -> bool {
        let properties_size = if self.is_v5() { varint_length(properties.len()) + properties.len() } else { 0 };
        let remaining = before.len() + properties_size + after.len();
        if !self.fits(remaining) {
            return false;
        }
        out.push(first_byte);
        put_varint(out, remaining);
        out.extend_from_slice(before);
        if self.is_v5() {
            put_varint(out, properties.len());
            out.extend_from_slice(properties);
        }
        out.extend_from_slice(after);
        true
    }

    /// The same with only a reason string, which is left out if it is empty or would make the packet too large.
    fn packet_with_reason(self, out: &mut Vec<u8>, first_byte: u8, before: &[u8], reason: &str, after: &[u8]) {
        let mut properties = Vec::new();
        if !reason.is_empty() {
            let text = reason[..reason.floor_char_boundary(MAX_REASON)].replace(char::is_control, " ");
            put_bytes_property(&mut properties, property::REASON_STRING, text.as_bytes());
        }
        if !self.packet(out, first_byte, before, &properties, after) {
            self.packet(out, first_byte, before, &[], after);
        }
    }

    fn allowed_reason(self, reason: &str) -> &str {
        if self.gives_reasons { reason } else { "" }
    }

    pub fn accept_connection(self, out: &mut Vec<u8>, is_session_present: bool, properties: &[u8]) {
        self.packet(out, CONNACK, &[is_session_present.into(), 0], properties, &[]);
    }

    /// Older versions have no answer to a CONNECT that breaks the protocol.
    pub fn refuse_connection(self, out: &mut Vec<u8>, code: ReasonCode, reason: &str) {
        use ReasonCode as Code;
        let number = match code {
            _ if self.is_v5() => code as u8,
            Code::MalformedPacket | Code::ProtocolError | Code::TopicNameInvalid | Code::PacketTooLarge => return,
            Code::UnsupportedProtocolVersion => 1,
            Code::ClientIdentifierNotValid => 2,
            Code::BadUserNameOrPassword => 4,
            Code::NotAuthorized | Code::QuotaExceeded => 5,
            _ => 3,
        };
        self.packet_with_reason(out, CONNACK, &[0, number], reason, &[]);
    }

    /// A PUBACK, PUBREC, PUBREL or PUBCOMP.
    #[inline]
    pub fn acknowledge(self, out: &mut Vec<u8>, first_byte: u8, packet_id: u16, code: ReasonCode) {
        let [high, low] = packet_id.to_be_bytes();
        if self.is_v5() {
            out.extend_from_slice(&[first_byte, 4, high, low, code as u8, 0]);
        } else {
            out.extend_from_slice(&[first_byte, 2, high, low]);
        }
    }

    /// A PUBACK or PUBREC that refuses a message. Older versions cannot say that.
    pub fn refuse_message(self, out: &mut Vec<u8>, first_byte: u8, packet_id: u16, code: ReasonCode, reason: &str) {
        let [high, low] = packet_id.to_be_bytes();
        if self.is_v5() {
            self.packet_with_reason(out, first_byte, &[high, low, code as u8], self.allowed_reason(reason), &[]);
        }
    }

    pub fn suback(self, out: &mut Vec<u8>, packet_id: u16, codes: &[ReasonCode], reason: &str) {
        let highest = if self.is_v5() { u8::MAX } else { ReasonCode::UnspecifiedError as u8 };
        let codes: Vec<_> = codes.iter().map(|code| (*code as u8).min(highest)).collect();
        self.packet_with_reason(out, SUBACK, &packet_id.to_be_bytes(), self.allowed_reason(reason), &codes);
    }

    pub fn unsuback(self, out: &mut Vec<u8>, packet_id: u16, codes: &[ReasonCode], reason: &str) {
        let codes: Vec<_> = codes.iter().filter(|_| self.is_v5()).map(|code| *code as u8).collect();
        self.packet_with_reason(out, UNSUBACK, &packet_id.to_be_bytes(), self.allowed_reason(reason), &codes);
    }

    /// In older versions a server sends no DISCONNECT.
    pub fn disconnect(self, out: &mut Vec<u8>, code: ReasonCode, reason: &str) {
        if self.is_v5() {
            self.packet_with_reason(out, DISCONNECT, &[code as u8], reason, &[]);
        }
    }

    /// Writes a PUBLISH up to its payload, unless the whole would be too large.
    #[inline(always)]
    pub fn publish_head(self, out: &mut Vec<u8>, head: &PublishHead<'_>, payload_size: usize) -> bool {
        let has_id = head.qos != MqttQos::AtMostOnce;
        let identifiers = head.subscription_identifiers.iter().map(|identifier| *identifier as usize);
        let mut remaining = 2 + head.topic.len() + 2 * usize::from(has_id) + payload_size;
        let mut properties_size = 0;
        if self.is_v5() {
            properties_size = head.properties.len()
                + head.topic_alias.map_or(0, |_| 3)
                + head.expiry.map_or(0, |_| 5)
                + identifiers.clone().map(|identifier| 1 + varint_length(identifier)).sum::<usize>();
            remaining += varint_length(properties_size) + properties_size;
        }
        if !self.fits(remaining) {
            return false;
        }
        let duplicate = if head.is_duplicate && has_id { DUP } else { 0 };
        out.push(PUBLISH | duplicate | (head.qos as u8) << 1 | u8::from(head.retain));
        put_varint(out, remaining);
        put_binary(out, head.topic);
        if has_id {
            out.extend_from_slice(&head.packet_id.to_be_bytes());
        }
        if self.is_v5() {
            put_varint(out, properties_size);
        }
        if properties_size > 0 {
            out.extend_from_slice(head.properties);
            if let Some(alias) = head.topic_alias {
                put_number_property(out, property::TOPIC_ALIAS, alias.to_be_bytes());
            }
            if let Some(expiry) = head.expiry {
                put_number_property(out, property::MESSAGE_EXPIRY, expiry.to_be_bytes());
            }
            for identifier in identifiers {
                out.push(property::SUBSCRIPTION_IDENTIFIER);
                put_varint(out, identifier);
            }
        }
        true
    }
}
