//! A minimal client of MQTT 5.

use anyhow::{Context, Result, bail, ensure};

use super::{BrokerRefusal, ClientCodec, ClientNews, ClientOutput, ClientPlan, ClientPurpose};
use crate::wire::Reader;

const CONNECT: u8 = 1;
const CONNACK: u8 = 2;
const PUBLISH: u8 = 3;
const PUBACK: u8 = 4;
const PUBREC: u8 = 5;
const PUBREL: u8 = 6;
const PUBCOMP: u8 = 7;
const SUBSCRIBE: u8 = 8;
const SUBACK: u8 = 9;
const PINGREQ: u8 = 12;
const PINGRESP: u8 = 13;
const DISCONNECT: u8 = 14;

const SESSION_EXPIRY: u8 = 0x11;
const RECEIVE_MAXIMUM: u8 = 0x21;
const SESSION_SECONDS: u32 = 3600;
/// Reason codes from here on are failures.
const FAILURE: u8 = 0x80;

pub struct MqttClient {
    plan: ClientPlan,
    last_id: u16,
    /// How many more messages with a QoS above 0 the broker takes.
    quota: u64,
    has_disconnected: bool,
}

fn put_length(out: &mut Vec<u8>, mut length: usize) {
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
}

fn read_length(reader: &mut Reader<'_>) -> Option<usize> {
    let mut length = 0;
    for shift in [0, 7, 14, 21] {
        let byte = reader.u8().ok()?;
        length |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            break;
        }
    }
    Some(length)
}

#[inline]
fn put_packet(out: &mut Vec<u8>, first: u8, parts: &[&[u8]]) {
    out.push(first);
    put_length(out, parts.iter().map(|part| part.len()).sum());
    parts.iter().for_each(|part| out.extend_from_slice(part));
}

fn text(text: &str) -> Vec<u8> {
    [&(text.len() as u16).to_be_bytes(), text.as_bytes()].concat()
}

fn skip_text(reader: &mut Reader<'_>) -> Result<()> {
    let length = reader.u16()?;
    Ok(reader.take(length.into()).map(drop)?)
}

fn properties<'a>(reader: &mut Reader<'a>) -> Result<Reader<'a>> {
    let length = read_length(reader).context("a packet has no properties")?;
    Ok(Reader::new(reader.take(length)?))
}

fn receive_maximum(mut properties: Reader<'_>) -> Result<u16> {
    while let Ok(id) = properties.u8() {
        match id {
            RECEIVE_MAXIMUM => return Ok(properties.u16()?),
            0x24 | 0x25 | 0x28..=0x2a => _ = properties.u8()?,
            0x13 | 0x22 => _ = properties.u16()?,
            SESSION_EXPIRY | 0x27 => _ = properties.u32()?,
            0x26 => skip_text(&mut properties).and(skip_text(&mut properties))?,
            _ => skip_text(&mut properties)?,
        }
    }
    Ok(u16::MAX)
}

fn check_reason(packet: &str, reason: u8) -> Result<()> {
    ensure!(reason < FAILURE, BrokerRefusal(format!("{packet} with the reason code {reason:#04x}")));
    Ok(())
}

impl MqttClient {
    pub fn new(plan: ClientPlan) -> Self {
        Self { plan, last_id: 0, quota: 0, has_disconnected: false }
    }

    fn connected(&mut self, mut packet: Reader<'_>, out: &mut Vec<u8>) -> Result<bool> {
        let [_has_session, reason] = packet.array()?;
        check_reason("CONNACK", reason)?;
        self.quota = receive_maximum(properties(&mut packet)?)?.into();
        let ClientPlan { role, destination, qos, .. } = &self.plan;
        if *role == ClientPurpose::Receiver {
            put_packet(out, SUBSCRIBE << 4 | 2, &[&[0, 1, 0], &text(destination), &[*qos]]);
        }
        Ok(*role != ClientPurpose::Receiver)
    }

    fn handle(
        &mut self,
        first: u8,
        mut packet: Reader<'_>,
        out: &mut ClientOutput,
        news: &mut dyn FnMut(ClientNews<'_>),
    ) -> Result<()> {
        match first >> 4 {
            PUBLISH => {
                skip_text(&mut packet)?;
                let qos = first >> 1 & 3;
                if qos > 0 {
                    let [high, low] = packet.array()?;
                    out.acks.extend_from_slice(&[if qos == 1 { PUBACK } else { PUBREC } << 4, 2, high, low]);
                }
                properties(&mut packet)?;
                news(ClientNews::Delivery { body: packet.rest(), redelivered: first & 8 != 0 });
            }
            kind @ (PUBACK | PUBREC) => {
                let id: [u8; 2] = packet.array()?;
                let is_accepted = packet.u8().unwrap_or(0) < FAILURE;
                if kind == PUBREC && is_accepted {
                    put_packet(&mut out.frames, PUBREL << 4 | 2, &[&id]);
                } else {
                    self.quota += 1;
                }
                news(ClientNews::Answered { count: 1, is_accepted });
            }
            PUBREL => put_packet(&mut out.frames, PUBCOMP << 4, &[&packet.array::<2>()?]),
            PUBCOMP => self.quota += 1,
            CONNACK => {
                if self.connected(packet, &mut out.frames)? {
                    news(ClientNews::Ready);
                }
            }
            SUBACK => {
                check_reason("SUBACK", packet.rest().last().copied().unwrap_or(FAILURE))?;
                news(ClientNews::Ready);
            }
            PINGRESP => {
                put_packet(&mut out.frames, DISCONNECT << 4, &[]);
                self.has_disconnected = true;
            }
            DISCONNECT => bail!(BrokerRefusal(format!("DISCONNECT with {}", packet.rest().escape_ascii()))),
            kind => bail!("the broker has sent a packet of type {kind}"),
        }
        Ok(())
    }
}

impl ClientCodec for MqttClient {
    fn greet(&mut self, out: &mut Vec<u8>) {
        let ClientPlan { user, password, vhost, name, role, is_persistent, prefetch, .. } = &self.plan;
        let keeps_session = *is_persistent && *role == ClientPurpose::Receiver;
        let [a, b, c, d] = if keeps_session { SESSION_SECONDS } else { 0 }.to_be_bytes();
        let [high, low] = if *prefetch == 0 { u16::MAX } else { *prefetch }.to_be_bytes();
        let properties = [8, SESSION_EXPIRY, a, b, c, d, RECEIVE_MAXIMUM, high, low];
        let user = if vhost == "/" { user.clone() } else { format!("{vhost}:{user}") };
        let flags = 0xc0 | if keeps_session { 0 } else { 2 };
        let parts = [&text("MQTT"), &[5, flags, 0, 0][..], &properties, &text(name), &text(&user), &text(password)];
        put_packet(out, CONNECT << 4, &parts);
    }

    fn receive(
        &mut self,
        input: &mut &[u8],
        out: &mut ClientOutput,
        news: &mut dyn FnMut(ClientNews<'_>),
    ) -> Result<()> {
        loop {
            let mut reader = Reader::new(input);
            let Some((first, length)) = reader.u8().ok().zip(read_length(&mut reader)) else { return Ok(()) };
            let Ok(packet) = reader.take(length) else { return Ok(()) };
            *input = reader.rest();
            self.handle(first, Reader::new(packet), out, news)?;
        }
    }

    fn room(&self, _: usize) -> u64 {
        if self.plan.qos == 0 { u64::MAX } else { self.quota }
    }

    fn send(&mut self, body: &[u8], out: &mut Vec<u8>) {
        let ClientPlan { destination, qos, .. } = &self.plan;
        self.last_id = self.last_id % u16::MAX + 1;
        self.quota -= u64::from(*qos > 0);
        let id = &self.last_id.to_be_bytes()[..if *qos > 0 { 2 } else { 0 }];
        let length = (destination.len() as u16).to_be_bytes();
        put_packet(out, PUBLISH << 4 | qos << 1, &[&length, destination.as_bytes(), id, &[0], body]);
    }

    /// The ping's answer shows that the broker has read all before it.
    fn close(&mut self, out: &mut Vec<u8>) {
        put_packet(out, PINGREQ << 4, &[]);
    }

    fn ends_by_hanging_up(&self) -> bool {
        self.has_disconnected
    }
}
