//! MQTT's packets as bytes: reading those that clients send, and writing those that a server sends.
//!
//! The codec is Leveret's own because a packet has to be read in place, and its properties passed on as the bytes that
//! arrived. The crate mqttbytes copies each topic into a `String`, and each property into a field that it encodes again.

pub mod packets;
pub mod properties;
pub mod write;

use std::borrow::Cow;

use crate::wire::{Malformed, Reader};

/// The largest number that a variable byte integer holds.
pub const MAX_VARINT: usize = (1 << 28) - 1;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MqttVersion {
    V31,
    #[default]
    V311,
    V5,
}

/// The reason codes of MQTT 5 that Leveret sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReasonCode {
    Success = 0,
    GrantedQos1 = 1,
    GrantedQos2 = 2,
    NoMatchingSubscribers = 0x10,
    NoSubscriptionExisted = 0x11,
    UnspecifiedError = 0x80,
    MalformedPacket = 0x81,
    ProtocolError = 0x82,
    ImplementationSpecificError = 0x83,
    UnsupportedProtocolVersion = 0x84,
    ClientIdentifierNotValid = 0x85,
    BadUserNameOrPassword = 0x86,
    NotAuthorized = 0x87,
    ServerUnavailable = 0x88,
    ServerShuttingDown = 0x8B,
    BadAuthenticationMethod = 0x8C,
    KeepAliveTimeout = 0x8D,
    SessionTakenOver = 0x8E,
    TopicFilterInvalid = 0x8F,
    TopicNameInvalid = 0x90,
    PacketIdentifierNotFound = 0x92,
    ReceiveMaximumExceeded = 0x93,
    TopicAliasInvalid = 0x94,
    PacketTooLarge = 0x95,
    QuotaExceeded = 0x97,
    AdministrativeAction = 0x98,
    MaximumConnectTime = 0xA0,
}

impl ReasonCode {
    #[cold]
    pub fn because(self, text: impl Into<Cow<'static, str>>) -> MqttError {
        MqttError { code: self, text: text.into() }
    }
}

/// Why a packet is refused or a connection is ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct MqttError {
    pub code: ReasonCode,
    pub text: Cow<'static, str>,
}

pub type MqttResult<T> = Result<T, MqttError>;

impl From<Malformed> for MqttError {
    #[cold]
    fn from(error: Malformed) -> Self {
        ReasonCode::MalformedPacket.because(format!("the packet is malformed: {error}"))
    }
}

/// The first bytes of every packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FixedHeader {
    /// The packet's type and flags.
    pub first_byte: u8,
    /// The length of this header, and of what follows it.
    pub length: usize,
    pub remaining: usize,
}

impl FixedHeader {
    /// `None` if `bytes` end within it.
    #[inline]
    pub fn parse(bytes: &[u8]) -> MqttResult<Option<Self>> {
        let Some((&first_byte, rest)) = bytes.split_first() else { return Ok(None) };
        Ok(parse_varint(rest)?.map(|(remaining, length)| Self { first_byte, length: 1 + length, remaining }))
    }
}

/// A number and how many bytes it takes, unless `bytes` end within it.
#[inline]
fn parse_varint(bytes: &[u8]) -> MqttResult<Option<(usize, usize)>> {
    let mut number = 0;
    for index in 0..4 {
        let Some(&byte) = bytes.get(index) else { return Ok(None) };
        number |= usize::from(byte & 0x7F) << (7 * index);
        if byte < 0x80 {
            return Ok(Some((number, index + 1)));
        }
    }
    Err(ReasonCode::MalformedPacket.because("a variable byte integer is longer than four bytes"))
}

#[inline]
fn read_varint(reader: &mut Reader<'_>) -> MqttResult<usize> {
    let (number, length) = parse_varint(reader.rest())?.ok_or(Malformed::Truncated)?;
    reader.take(length)?;
    Ok(number)
}

#[inline]
fn read_binary<'a>(reader: &mut Reader<'a>) -> MqttResult<&'a [u8]> {
    let length = reader.u16()?;
    Ok(reader.take(length.into())?)
}

#[inline]
fn read_string<'a>(reader: &mut Reader<'a>) -> MqttResult<&'a str> {
    as_string(read_binary(reader)?)
        .ok_or_else(|| ReasonCode::MalformedPacket.because("a string is not UTF-8, or has a null character"))
}

/// `bytes` as a string, if MQTT allows them as one.
#[inline]
pub fn as_string(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|_| bytes.len() <= u16::MAX.into() && !bytes.contains(&0))
}

#[inline]
pub fn varint_length(number: usize) -> usize {
    1 + usize::from(number >= 1 << 7) + usize::from(number >= 1 << 14) + usize::from(number >= 1 << 21)
}

#[inline]
pub fn put_varint(out: &mut Vec<u8>, mut number: usize) {
    while number >= 0x80 {
        out.push(number as u8 | 0x80);
        number >>= 7;
    }
    out.push(number as u8);
}

/// Appends a string or binary data, which is at most 65,535 bytes long.
#[inline]
pub fn put_binary(out: &mut Vec<u8>, bytes: &[u8]) {
    out.extend_from_slice(&(bytes.len() as u16).to_be_bytes());
    out.extend_from_slice(bytes);
}
