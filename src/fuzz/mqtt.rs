//! MQTT's packets and conversations. The input is used as it is, and also as the choices that build a plausible one.

use super::front_end;
use crate::protocol::mqtt::MqttFrontEnd;
use crate::protocol::mqtt::codec::packets::{self as kind, ClientPacket, ConnectPacket};
use crate::protocol::mqtt::codec::properties::{self as property, PropertySet};
use crate::protocol::mqtt::codec::write::{PacketWriter, PublishHead};
use crate::protocol::mqtt::codec::{FixedHeader, MqttVersion, put_binary, put_varint};
use crate::wire::Reader;

const TOPICS: [&str; 8] = ["a", "a", "a/b", "a.b", "/", "$a/b", "*/b", "é"];
const FILTERS: [&str; 10] = ["a", "#", "#", "+/b", "a.b", "*/+", "$a/#", "$share/g/#", "$share/g/a", "a#"];
const CONNECT_PROPERTIES: [&[u8]; 6] =
    [b"\x11\0\0\0\x09", b"\x11\xff\xff\xff\xff", b"\x21\0\x01", b"\x22\0\x02", b"\x27\0\0\0\x20", b"\x17\0"];
const MESSAGE_PROPERTIES: [&[u8]; 8] = [
    b"\x01\x01",
    b"\x02\0\0\0\0",
    b"\x02\xff\xff\xff\xff",
    b"\x03\0\x01t",
    b"\x08\0\x03a/b",
    b"\x09\0\x02\0\xff",
    b"\x26\0\x02CC\0\x01v",
    b"\x26\0\x07x-delay\0\x011",
];

struct MqttScript<'a> {
    choices: Reader<'a>,
    is_v5: bool,
    out: Vec<u8>,
}

impl MqttScript<'_> {
    fn below(&mut self, end: usize) -> usize {
        usize::from(self.choices.u8().unwrap_or(0)) % end
    }

    fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[self.below(all.len())]
    }

    fn properties(&mut self, body: &mut Vec<u8>, all: &[&[u8]], more: &[u8]) {
        let mut chosen: Vec<&[u8]> = (0..self.below(3)).map(|_| self.pick(all)).collect();
        chosen.dedup_by_key(|property| property.first().copied());
        chosen.push(more);
        if self.is_v5 {
            put_varint(body, chosen.concat().len());
            body.extend(chosen.concat());
        }
    }

    fn topic(&mut self, body: &mut Vec<u8>, all: &[&str]) {
        let start = if self.below(16) == 0 { "long".repeat(110) + "/" } else { String::new() };
        put_binary(body, (start + self.pick(all)).as_bytes());
    }

    fn finish(&mut self, first_byte: u8, mut body: Vec<u8>) {
        if self.below(64) == 63 && !body.is_empty() {
            let place = self.below(body.len());
            body[place] = self.below(256) as u8;
        }
        self.out.push(first_byte);
        put_varint(&mut self.out, body.len());
        self.out.extend(body);
    }

    fn connect(&mut self) {
        let flags = self.pick(&[0, 2, 0x04, 0x0E, 0x34]);
        let mut body = vec![0, 4, b'M', b'Q', b'T', b'T', 4 + u8::from(self.is_v5), flags, 0, 0];
        self.properties(&mut body, &CONNECT_PROPERTIES, &[]);
        put_binary(&mut body, b"c");
        if flags & 4 != 0 {
            let delay = self.pick(&[&b""[..], b"\x18\0\0\0\x09"]);
            self.properties(&mut body, &MESSAGE_PROPERTIES, delay);
            self.topic(&mut body, &TOPICS);
            put_binary(&mut body, b"w");
        }
        self.finish(kind::CONNECT, body);
    }

    fn packet(&mut self) {
        let mut body = vec![0, 1 + self.below(3) as u8];
        let first_byte = match self.below(12) {
            0..5 => {
                let flags = self.below(6) as u8;
                let id = std::mem::take(&mut body);
                self.topic(&mut body, &TOPICS);
                body.extend(id.iter().filter(|_| flags >= 2));
                let alias = self.pick(&[&b""[..], b"\x23\0\x01"]);
                self.properties(&mut body, &MESSAGE_PROPERTIES, alias);
                body.resize(body.len() + self.pick(&[0, 1, 40]), b'm');
                kind::PUBLISH | flags
            }
            5..8 => self.pick(&[kind::PUBACK, kind::PUBREC, kind::PUBREL, kind::PUBCOMP]),
            8..11 => {
                self.properties(&mut body, &[b"\x0b\x07"], &[]);
                for _ in 0..1 + self.below(3) {
                    self.topic(&mut body, &FILTERS);
                    let options = if self.is_v5 { self.pick(&[0, 0, 0, 8, 0x10, 0x20, 0x18, 4]) } else { 0 };
                    body.push(self.below(3) as u8 | options);
                }
                kind::SUBSCRIBE
            }
            _ => {
                self.properties(&mut body, &[b""], &[]);
                self.topic(&mut body, &FILTERS);
                kind::UNSUBSCRIBE
            }
        };
        self.finish(first_byte, body);
    }

    fn conversation(input: &[u8]) -> Vec<u8> {
        let mut script = MqttScript { choices: Reader::new(input), is_v5: false, out: Vec::new() };
        script.is_v5 = script.below(3) > 0;
        let ending = script.pick(&[&b""[..], b"\xe0\0", b"\xe0\x01\x04", b"\xe0\x07\0\x05\x11\0\0\0\0"]);
        script.connect();
        while !script.choices.rest().is_empty() {
            script.packet();
        }
        [&script.out, ending].concat()
    }
}

/// The first byte and the body of each whole packet, and what is left after them.
fn split(mut bytes: &[u8]) -> (Vec<(u8, &[u8])>, &[u8]) {
    let mut packets = Vec::new();
    while let Ok(Some(header)) = FixedHeader::parse(bytes)
        && let Some(packet) = bytes.split_off(..header.length + header.remaining)
    {
        packets.push((header.first_byte, &packet[header.length..]));
    }
    (packets, bytes)
}

/// Any packet is refused or read, and a PUBLISH that is read is written back as one with the same contents.
pub fn mqtt_codec(input: &[u8]) {
    let plausible = MqttScript::conversation(input);
    for (first_byte, body) in [input, &plausible].into_iter().flat_map(|bytes| split(bytes).0) {
        let mut reader = Reader::new(body);
        drop(ConnectPacket::read_version(&mut reader).and_then(|version| ConnectPacket::read(reader, version)));
        for version in [MqttVersion::V31, MqttVersion::V311, MqttVersion::V5] {
            let Ok(ClientPacket::Publish(sent, packet_id)) = ClientPacket::parse(first_byte, body, version) else {
                continue;
            };
            let forwarded = sent.properties.only(PropertySet::FORWARDED);
            let expiry = sent.properties.number(property::MESSAGE_EXPIRY);
            let (topic, qos, retain, properties) = (sent.topic.as_bytes(), sent.qos, sent.retain, &forwarded);
            let head = PublishHead { topic, qos, retain, packet_id, expiry, properties, ..PublishHead::default() };
            let mut written = Vec::new();
            assert!(PacketWriter { version, ..PacketWriter::default() }.publish_head(
                &mut written,
                &head,
                sent.payload.len()
            ));
            written.extend_from_slice(sent.payload);

            let (first_byte, body) = split(&written).0[0];
            let Ok(ClientPacket::Publish(read, read_id)) = ClientPacket::parse(first_byte, body, version) else {
                panic!("what has been written is no PUBLISH")
            };
            assert_eq!((read.topic, read.qos, read.retain, read.payload), (sent.topic, qos, retain, sent.payload));
            assert_eq!((read_id, read.properties.number(property::MESSAGE_EXPIRY)), (packet_id, expiry));
            assert_eq!(read.properties.only(PropertySet::FORWARDED), forwarded);
        }
    }
}

/// A connection answers in whole packets, with a CONNACK only at the start and a DISCONNECT only at the end.
pub fn mqtt(input: &[u8]) {
    let plausible = MqttScript::conversation(input);
    for conversation in [input, &plausible] {
        let output = front_end::<MqttFrontEnd>(conversation);
        let (packets, rest) = split(&output);
        assert!(rest.is_empty(), "the output ends within a packet");
        assert!(packets.iter().skip(1).all(|(first_byte, _)| *first_byte != kind::CONNACK));
        assert!(packets.iter().rev().skip(1).all(|(first_byte, _)| *first_byte != kind::DISCONNECT));
    }
}
