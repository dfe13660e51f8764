//! MQTT 5's properties, checked once and read in place.

use super::{MqttResult, MqttVersion, ReasonCode, put_binary, read_binary, read_string, read_varint};
use crate::wire::Reader;

pub const PAYLOAD_FORMAT: u8 = 0x01;
pub const MESSAGE_EXPIRY: u8 = 0x02;
pub const CONTENT_TYPE: u8 = 0x03;
pub const RESPONSE_TOPIC: u8 = 0x08;
pub const CORRELATION_DATA: u8 = 0x09;
pub const SUBSCRIPTION_IDENTIFIER: u8 = 0x0B;
pub const SESSION_EXPIRY: u8 = 0x11;
pub const ASSIGNED_CLIENT_IDENTIFIER: u8 = 0x12;
pub const AUTHENTICATION_METHOD: u8 = 0x15;
pub const AUTHENTICATION_DATA: u8 = 0x16;
pub const REQUEST_PROBLEM_INFORMATION: u8 = 0x17;
pub const WILL_DELAY: u8 = 0x18;
pub const REQUEST_RESPONSE_INFORMATION: u8 = 0x19;
pub const SERVER_REFERENCE: u8 = 0x1C;
pub const REASON_STRING: u8 = 0x1F;
pub const RECEIVE_MAXIMUM: u8 = 0x21;
pub const TOPIC_ALIAS_MAXIMUM: u8 = 0x22;
pub const TOPIC_ALIAS: u8 = 0x23;
pub const USER_PROPERTY: u8 = 0x26;
pub const MAXIMUM_PACKET_SIZE: u8 = 0x27;

/// A set of identifiers. Every packet may have user properties.
#[derive(Clone, Copy)]
pub struct PropertySet(u64);

impl PropertySet {
    /// Those of a message that its subscribers get unaltered.
    pub const FORWARDED: Self = Self::of(&[PAYLOAD_FORMAT, CONTENT_TYPE, RESPONSE_TOPIC, CORRELATION_DATA]);

    pub const fn of(identifiers: &[u8]) -> Self {
        Self(1 << USER_PROPERTY).and(identifiers)
    }

    pub const fn and(self, identifiers: &[u8]) -> Self {
        match identifiers {
            [] => self,
            [first, rest @ ..] => Self(self.0 | 1 << *first).and(rest),
        }
    }

    #[inline]
    fn has(self, identifier: u8) -> bool {
        identifier < 64 && self.0 >> identifier & 1 == 1
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PropertyValue<'a> {
    Number(u32),
    /// A string or binary data.
    Bytes(&'a [u8]),
    Pair(&'a str, &'a str),
}

impl<'a> PropertyValue<'a> {
    fn read(identifier: u8, reader: &mut Reader<'a>) -> MqttResult<Self> {
        Ok(match identifier {
            PAYLOAD_FORMAT | REQUEST_PROBLEM_INFORMATION | REQUEST_RESPONSE_INFORMATION => {
                Self::Number(reader.u8()?.into())
            }
            RECEIVE_MAXIMUM | TOPIC_ALIAS_MAXIMUM | TOPIC_ALIAS => Self::Number(reader.u16()?.into()),
            MESSAGE_EXPIRY | SESSION_EXPIRY | WILL_DELAY | MAXIMUM_PACKET_SIZE => Self::Number(reader.u32()?),
            SUBSCRIPTION_IDENTIFIER => Self::Number(read_varint(reader)? as u32),
            CORRELATION_DATA | AUTHENTICATION_DATA => Self::Bytes(read_binary(reader)?),
            USER_PROPERTY => Self::Pair(read_string(reader)?, read_string(reader)?),
            _ => Self::Bytes(read_string(reader)?.as_bytes()),
        })
    }

    fn is_valid_for(self, identifier: u8) -> bool {
        match (identifier, self) {
            (PAYLOAD_FORMAT | REQUEST_PROBLEM_INFORMATION | REQUEST_RESPONSE_INFORMATION, Self::Number(2..)) => false,
            (RECEIVE_MAXIMUM | MAXIMUM_PACKET_SIZE | SUBSCRIPTION_IDENTIFIER, Self::Number(0)) => false,
            (RESPONSE_TOPIC, Self::Bytes(topic)) => !topic.iter().any(|byte| matches!(byte, b'+' | b'#')),
            _ => true,
        }
    }
}

#[derive(Clone, Copy, Default)]
pub struct PropertyList<'a> {
    bytes: &'a [u8],
    /// A bit for each identifier that it has.
    present: u64,
}

impl<'a> PropertyList<'a> {
    /// Reads a packet's properties, which older versions do not have.
    #[inline]
    pub fn read(reader: &mut Reader<'a>, version: MqttVersion, allowed: PropertySet) -> MqttResult<Self> {
        if version != MqttVersion::V5 {
            return Ok(Self::default());
        }
        let length = read_varint(reader)?;
        if length == 0 { Ok(Self::default()) } else { Self::parse(reader.take(length)?, allowed) }
    }

    pub fn parse(bytes: &'a [u8], allowed: PropertySet) -> MqttResult<Self> {
        let mut reader = Reader::new(bytes);
        let mut present = 0;
        while let Ok(identifier) = reader.u8() {
            let refuse = |code: ReasonCode, fault| Err(code.because(format!("property {identifier:#04x} {fault}")));
            if !allowed.has(identifier) {
                let is_the_servers = identifier == SUBSCRIPTION_IDENTIFIER;
                let code = if is_the_servers { ReasonCode::ProtocolError } else { ReasonCode::MalformedPacket };
                return refuse(code, "does not belong in this packet");
            } else if PropertySet(present).has(identifier) && identifier != USER_PROPERTY {
                return refuse(ReasonCode::ProtocolError, "is given twice");
            } else if !PropertyValue::read(identifier, &mut reader)?.is_valid_for(identifier) {
                return refuse(ReasonCode::ProtocolError, "has a value that is not allowed");
            }
            present |= 1 << identifier;
        }
        Ok(Self { bytes, present })
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.bytes
    }

    /// Each one's identifier, value and encoding, in the order sent.
    fn iter(self) -> impl Iterator<Item = (u8, PropertyValue<'a>, &'a [u8])> {
        let mut reader = Reader::new(self.bytes);
        std::iter::from_fn(move || {
            let start = reader.rest();
            let identifier = reader.u8().ok()?;
            let value = PropertyValue::read(identifier, &mut reader).ok()?;
            Some((identifier, value, &start[..start.len() - reader.rest().len()]))
        })
    }

    #[inline]
    fn get(self, wanted: u8) -> Option<PropertyValue<'a>> {
        if !PropertySet(self.present).has(wanted) {
            return None;
        }
        self.iter().find_map(|(identifier, value, _)| (identifier == wanted).then_some(value))
    }

    #[inline]
    pub fn number(self, identifier: u8) -> Option<u32> {
        if let PropertyValue::Number(number) = self.get(identifier)? { Some(number) } else { None }
    }

    pub fn bytes(self, identifier: u8) -> Option<&'a [u8]> {
        if let PropertyValue::Bytes(bytes) = self.get(identifier)? { Some(bytes) } else { None }
    }

    pub fn user_properties(self) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pair = |(_, value, _)| if let PropertyValue::Pair(name, text) = value { Some((name, text)) } else { None };
        self.iter().filter_map(pair)
    }

    /// The encoding of those that are in `kept`.
    pub fn only(self, kept: PropertySet) -> std::borrow::Cow<'a, [u8]> {
        if self.present & !kept.0 == 0 {
            return self.bytes.into();
        }
        self.iter().filter(|(identifier, ..)| kept.has(*identifier)).flat_map(|(.., bytes)| bytes).copied().collect()
    }
}

/// Appends a property whose value is a string or binary data.
pub fn put_bytes_property(out: &mut Vec<u8>, identifier: u8, value: &[u8]) {
    out.push(identifier);
    put_binary(out, value);
}

/// Appends a property whose value is these bytes of a number.
#[inline]
pub fn put_number_property<const N: usize>(out: &mut Vec<u8>, identifier: u8, value: [u8; N]) {
    out.push(identifier);
    out.extend_from_slice(&value);
}
