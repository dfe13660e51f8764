//! The packets that a client sends.

use super::properties::{self as property, PropertyList, PropertySet};
use super::{MqttResult, MqttVersion, ReasonCode, read_binary, read_string};
use crate::message::mqtt_section::MqttQos;
use crate::session::{MqttSubscriptionOptions, RetainHandling};
use crate::wire::Reader;

pub const CONNECT: u8 = 0x10;
pub const CONNACK: u8 = 0x20;
pub const PUBLISH: u8 = 0x30;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const SUBSCRIBE: u8 = 0x82;
pub const SUBACK: u8 = 0x90;
pub const UNSUBSCRIBE: u8 = 0xA2;
pub const UNSUBACK: u8 = 0xB0;
pub const PINGREQ: u8 = 0xC0;
pub const PINGRESP: u8 = 0xD0;
pub const DISCONNECT: u8 = 0xE0;
/// The flag of a packet that is sent again.
pub const DUP: u8 = 0x08;

/// How many filters one SUBSCRIBE or UNSUBSCRIBE may have.
pub const MAX_FILTERS_PER_PACKET: usize = 100_000;

const IN_CONNECT: PropertySet = PropertySet::of(&[
    property::SESSION_EXPIRY,
    property::AUTHENTICATION_METHOD,
    property::AUTHENTICATION_DATA,
    property::REQUEST_PROBLEM_INFORMATION,
    property::REQUEST_RESPONSE_INFORMATION,
    property::RECEIVE_MAXIMUM,
    property::TOPIC_ALIAS_MAXIMUM,
    property::MAXIMUM_PACKET_SIZE,
]);
pub const IN_WILL: PropertySet = PropertySet::FORWARDED.and(&[property::MESSAGE_EXPIRY, property::WILL_DELAY]);
const IN_PUBLISH: PropertySet = PropertySet::FORWARDED.and(&[property::MESSAGE_EXPIRY, property::TOPIC_ALIAS]);
const IN_ACKNOWLEDGEMENT: PropertySet = PropertySet::of(&[property::REASON_STRING]);
const IN_SUBSCRIBE: PropertySet = PropertySet::of(&[property::SUBSCRIPTION_IDENTIFIER]);
const IN_UNSUBSCRIBE: PropertySet = PropertySet::of(&[]);
const IN_DISCONNECT: PropertySet = IN_ACKNOWLEDGEMENT.and(&[property::SESSION_EXPIRY, property::SERVER_REFERENCE]);

/// What a PUBLISH or a will carries.
#[derive(Clone, Copy)]
pub struct ApplicationMessage<'a> {
    /// It has no wildcard. It is empty if a topic alias stands for it.
    pub topic: &'a str,
    pub qos: MqttQos,
    pub retain: bool,
    pub properties: PropertyList<'a>,
    pub payload: &'a [u8],
}

pub struct ConnectPacket<'a> {
    pub clean_start: bool,
    /// In seconds; 0 for none.
    pub keep_alive: u16,
    pub properties: PropertyList<'a>,
    pub client_id: &'a str,
    pub will: Option<ApplicationMessage<'a>>,
    pub user: Option<&'a str>,
    pub password: Option<&'a [u8]>,
}

/// A PUBACK, PUBREC, PUBREL or PUBCOMP.
#[derive(Clone, Copy)]
pub struct AcknowledgementPacket {
    pub packet_id: u16,
    pub is_failure: bool,
}

/// A packet that follows the CONNECT.
pub enum ClientPacket<'a> {
    /// The packet id is 0 at QoS 0.
    Publish(ApplicationMessage<'a>, u16),
    Puback(AcknowledgementPacket),
    Pubrec(AcknowledgementPacket),
    Pubrel(AcknowledgementPacket),
    Pubcomp(AcknowledgementPacket),
    Subscribe(u16, Vec<(&'a str, MqttSubscriptionOptions)>),
    Unsubscribe(u16, Vec<&'a str>),
    Pingreq,
    Disconnect {
        is_normal: bool,
        session_expiry: Option<u32>,
    },
}

fn malformed<T>(text: &'static str) -> MqttResult<T> {
    Err(ReasonCode::MalformedPacket.because(text))
}

#[inline]
fn qos_of(bits: u8) -> MqttResult<MqttQos> {
    MqttQos::from_number(bits & 3).map_or_else(|| malformed("there is no QoS 3"), Ok)
}

#[inline]
fn read_packet_id(reader: &mut Reader<'_>) -> MqttResult<u16> {
    match reader.u16()? {
        0 => Err(ReasonCode::ProtocolError.because("a packet identifier is 0")),
        id => Ok(id),
    }
}

#[inline]
fn read_topic<'a>(reader: &mut Reader<'a>) -> MqttResult<&'a str> {
    let topic = read_string(reader)?;
    if topic.bytes().any(|byte| matches!(byte, b'+' | b'#')) {
        return Err(ReasonCode::TopicNameInvalid.because("a topic name has a wildcard"));
    }
    Ok(topic)
}

impl<'a> ConnectPacket<'a> {
    /// Reads the start of a CONNECT's body, which says in which version to answer.
    pub fn read_version(reader: &mut Reader<'_>) -> MqttResult<MqttVersion> {
        match (read_binary(reader)?, reader.u8()?) {
            (b"MQIsdp", 3) => Ok(MqttVersion::V31),
            (b"MQTT", 4) => Ok(MqttVersion::V311),
            (b"MQTT", 5) => Ok(MqttVersion::V5),
            (b"MQTT" | b"MQIsdp", level) => {
                Err(ReasonCode::UnsupportedProtocolVersion.because(format!("protocol level {level} is not supported")))
            }
            _ => malformed("the protocol's name is not MQTT"),
        }
    }

    /// Reads the rest of it.
    pub fn read(mut reader: Reader<'a>, version: MqttVersion) -> MqttResult<Self> {
        let flags = reader.u8()?;
        let [is_reserved, clean_start, has_will, retain, has_password, has_user] =
            [0x01, 0x02, 0x04, 0x20, 0x40, 0x80].map(|flag| flags & flag != 0);
        let qos = qos_of(flags >> 3)?;
        if is_reserved {
            return malformed("the reserved flag of CONNECT is set");
        } else if !has_will && (retain || qos != MqttQos::AtMostOnce) && version != MqttVersion::V31 {
            return malformed("CONNECT has flags for a will, but no will");
        }
        let keep_alive = reader.u16()?;
        let properties = PropertyList::read(&mut reader, version, IN_CONNECT)?;
        let client_id = read_string(&mut reader)?;
        let mut will = None;
        if has_will {
            let properties = PropertyList::read(&mut reader, version, IN_WILL)?;
            let topic = read_topic(&mut reader)?;
            if topic.is_empty() {
                return Err(ReasonCode::TopicNameInvalid.because("the will's topic is empty"));
            }
            will = Some(ApplicationMessage { topic, qos, retain, properties, payload: read_binary(&mut reader)? });
        }
        let user = has_user.then(|| read_string(&mut reader)).transpose()?;
        let password = has_password.then(|| read_binary(&mut reader)).transpose()?;
        reader.finish()?;
        Ok(Self { clean_start, keep_alive, properties, client_id, will, user, password })
    }
}

impl<'a> ClientPacket<'a> {
    #[inline(always)]
    pub fn parse(first_byte: u8, body: &'a [u8], version: MqttVersion) -> MqttResult<Self> {
        let mut reader = Reader::new(body);
        if first_byte & 0xF0 != PUBLISH {
            let packet = Self::read_other(first_byte, &mut reader, version)?;
            reader.finish()?;
            return Ok(packet);
        }
        let qos = qos_of(first_byte >> 1)?;
        let topic = read_topic(&mut reader)?;
        let packet_id = if qos == MqttQos::AtMostOnce { 0 } else { read_packet_id(&mut reader)? };
        let properties = PropertyList::read(&mut reader, version, IN_PUBLISH)?;
        let retain = first_byte & 1 != 0;
        Ok(Self::Publish(ApplicationMessage { topic, qos, retain, properties, payload: reader.rest() }, packet_id))
    }

    #[inline]
    fn read_other(first_byte: u8, reader: &mut Reader<'a>, version: MqttVersion) -> MqttResult<Self> {
        // In MQTT 3.1, any packet that is sent again may say so.
        Ok(match if version == MqttVersion::V31 { first_byte & !DUP } else { first_byte } {
            PUBACK => Self::Puback(read_acknowledgement(reader, version)?),
            PUBREC => Self::Pubrec(read_acknowledgement(reader, version)?),
            PUBREL => Self::Pubrel(read_acknowledgement(reader, version)?),
            PUBCOMP => Self::Pubcomp(read_acknowledgement(reader, version)?),
            SUBSCRIBE => {
                let packet_id = read_packet_id(reader)?;
                let properties = PropertyList::read(reader, version, IN_SUBSCRIBE)?;
                let identifier = properties.number(property::SUBSCRIPTION_IDENTIFIER);
                let read = |reader: &mut Reader<'a>| {
                    Ok((read_string(reader)?, subscription_options(reader.u8()?, identifier, version)?))
                };
                Self::Subscribe(packet_id, read_filters(reader, read)?)
            }
            UNSUBSCRIBE => {
                let packet_id = read_packet_id(reader)?;
                PropertyList::read(reader, version, IN_UNSUBSCRIBE)?;
                Self::Unsubscribe(packet_id, read_filters(reader, read_string)?)
            }
            PINGREQ => Self::Pingreq,
            DISCONNECT => {
                let (code, properties) = read_reason(reader, version, IN_DISCONNECT)?;
                Self::Disconnect { is_normal: code == 0, session_expiry: properties.number(property::SESSION_EXPIRY) }
            }
            CONNECT => return Err(ReasonCode::ProtocolError.because("a second CONNECT has come")),
            other => {
                let has_right_flags = matches!(other, CONNACK | SUBACK | UNSUBACK | PINGRESP | 0xF0);
                let code = if has_right_flags { ReasonCode::ProtocolError } else { ReasonCode::MalformedPacket };
                return Err(code.because(format!("a client's packet cannot begin with {first_byte:#04x}")));
            }
        })
    }
}

/// Reads a reason code and properties, either of which may be left out.
#[inline]
fn read_reason<'a>(
    reader: &mut Reader<'a>,
    version: MqttVersion,
    allowed: PropertySet,
) -> MqttResult<(u8, PropertyList<'a>)> {
    let code = if version == MqttVersion::V5 { reader.u8().unwrap_or(0) } else { 0 };
    let has_properties = !reader.rest().is_empty();
    Ok((code, if has_properties { PropertyList::read(reader, version, allowed)? } else { PropertyList::default() }))
}

#[inline]
fn read_acknowledgement(reader: &mut Reader<'_>, version: MqttVersion) -> MqttResult<AcknowledgementPacket> {
    let packet_id = read_packet_id(reader)?;
    let (code, _) = read_reason(reader, version, IN_ACKNOWLEDGEMENT)?;
    Ok(AcknowledgementPacket { packet_id, is_failure: code >= ReasonCode::UnspecifiedError as u8 })
}

fn read_filters<'a, T>(reader: &mut Reader<'a>, read: impl Fn(&mut Reader<'a>) -> MqttResult<T>) -> MqttResult<Vec<T>> {
    let mut filters = Vec::new();
    while !reader.rest().is_empty() {
        if filters.len() == MAX_FILTERS_PER_PACKET {
            let text = format!("the packet has more than {MAX_FILTERS_PER_PACKET} topic filters");
            return Err(ReasonCode::QuotaExceeded.because(text));
        }
        filters.push(read(reader)?);
    }
    if filters.is_empty() {
        Err(ReasonCode::ProtocolError.because("the packet has no topic filter"))
    } else {
        Ok(filters)
    }
}

fn subscription_options(
    bits: u8,
    identifier: Option<u32>,
    version: MqttVersion,
) -> MqttResult<MqttSubscriptionOptions> {
    if bits & if version == MqttVersion::V5 { 0xC0 } else { 0xFC } != 0 {
        return malformed("reserved bits of a subscription's options are set");
    }
    let retain_handling = RetainHandling::from_number(bits >> 4)
        .ok_or_else(|| ReasonCode::ProtocolError.because("there is no Retain Handling 3"))?;
    Ok(MqttSubscriptionOptions {
        qos: qos_of(bits)?,
        no_local: bits & 0x04 != 0,
        retain_as_published: bits & 0x08 != 0,
        retain_handling,
        identifier,
    })
}
