//! A client of MQTT that writes its packets by hand, and acknowledges only when it is told to.

use anyhow::{Result, ensure};

use crate::rig::{Listening, RawSocket};
use crate::support::TestResult;

pub const CONNACK: u8 = 0x20;
pub const PUBACK: u8 = 0x40;
pub const PUBREC: u8 = 0x50;
pub const PUBREL: u8 = 0x62;
pub const PUBCOMP: u8 = 0x70;
pub const DISCONNECT: u8 = 0xE0;
pub const NO_SUBSCRIBERS: u8 = 0x10;

/// The flags of a PUBLISH. A subscription's options begin with its plain QoS.
pub const QOS_0: u8 = 0;
pub const QOS_1: u8 = 2;
pub const QOS_2: u8 = 4;
pub const RETAIN: u8 = 1;
pub const DUP: u8 = 8;

pub fn text(bytes: impl AsRef<[u8]>) -> Vec<u8> {
    [&(bytes.as_ref().len() as u16).to_be_bytes(), bytes.as_ref()].concat()
}

/// `bytes` behind their length as a variable byte integer.
fn sized(bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    let mut length = bytes.len();
    while length >= 128 {
        out.push(length as u8 | 128);
        length >>= 7;
    }
    out.push(length as u8);
    [&out, bytes].concat()
}

pub fn packet(first_byte: u8, parts: &[&[u8]]) -> Vec<u8> {
    [vec![first_byte], sized(&parts.concat())].concat()
}

/// A property whose value is a number of four bytes.
pub fn number(identifier: u8, value: u32) -> Vec<u8> {
    [&[identifier][..], &value.to_be_bytes()].concat()
}

pub fn string(identifier: u8, value: impl AsRef<[u8]>) -> Vec<u8> {
    [vec![identifier], text(value)].concat()
}

pub fn user_property(name: &str, value: &str) -> Vec<u8> {
    [string(0x26, name), text(value)].concat()
}

/// A CONNECT.
#[derive(Clone)]
pub struct Connect {
    pub id: String,
    pub level: u8,
    pub clean: bool,
    pub keep_alive: u16,
    pub properties: Vec<u8>,
    pub login: Option<(&'static str, &'static str)>,
    /// Its topic, its flags as those of a PUBLISH, and its properties. Its payload is `w`.
    pub will: Option<(&'static str, u8, Vec<u8>)>,
}

impl Connect {
    pub fn new(id: &str) -> Self {
        Self { id: id.into(), level: 5, clean: true, keep_alive: 0, properties: Vec::new(), login: None, will: None }
    }

    /// One that resumes a session, and keeps it for an hour.
    pub fn lasting(id: &str) -> Self {
        Self { clean: false, ..Self::new(id) }.with(&number(0x11, 3600))
    }

    pub fn with(mut self, property: &[u8]) -> Self {
        self.properties.extend_from_slice(property);
        self
    }

    pub fn bytes(&self) -> Vec<u8> {
        let properties = |bytes: &[u8]| if self.level == 5 { sized(bytes) } else { Vec::new() };
        let mut flags = u8::from(self.clean) << 1;
        let mut rest = Vec::new();
        if let Some((topic, will_flags, will_properties)) = &self.will {
            flags |= 4 | (will_flags & 6) << 2 | (will_flags & RETAIN) << 5;
            rest.extend([properties(will_properties), text(topic), text("w")].concat());
        }
        if let Some((user, password)) = self.login {
            flags |= 0xC0;
            rest.extend([text(user), text(password)].concat());
        }
        let name = text(if self.level == 3 { "MQIsdp" } else { "MQTT" });
        let keep_alive = self.keep_alive.to_be_bytes();
        packet(0x10, &[&name, &[self.level, flags], &keep_alive, &properties(&self.properties), &text(&self.id), &rest])
    }

    /// The client, and the code of its CONNACK.
    pub async fn attempt(&self, rig: &impl Listening) -> Result<(MqttClient, u8)> {
        let socket = rig.socket("mqtt_port").await?;
        let mut client = MqttClient { socket, is_v5: self.level == 5, is_session_present: false };
        client.socket.write(&self.bytes()).await?;
        let body = client.expect(CONNACK).await?;
        client.is_session_present = body[0] == 1;
        Ok((client, body[1]))
    }

    pub async fn open(&self, rig: &impl Listening) -> Result<MqttClient> {
        let (client, code) = self.attempt(rig).await?;
        ensure!(code == 0, "the connection is refused with {code:#x}");
        Ok(client)
    }

    pub async fn subscribed(&self, rig: &impl Listening, filter: &str, options: u8) -> Result<MqttClient> {
        let mut client = self.open(rig).await?;
        ensure!(client.subscribe(filter, options).await? == options & 3, "the subscription is refused");
        Ok(client)
    }
}

/// A client of MQTT 5 with an id that the broker chooses.
pub async fn client(rig: &impl Listening) -> Result<MqttClient> {
    Connect::new("").open(rig).await
}

pub async fn subscriber(rig: &impl Listening, filter: &str, options: u8) -> Result<MqttClient> {
    Connect::new("").subscribed(rig, filter, options).await
}

#[derive(Debug, PartialEq, Eq)]
pub struct Received {
    pub flags: u8,
    pub topic: String,
    pub id: u16,
    pub properties: Vec<u8>,
    pub payload: String,
}

pub struct MqttClient {
    pub socket: RawSocket,
    is_v5: bool,
    pub is_session_present: bool,
}

impl MqttClient {
    fn properties(&self, bytes: &[u8]) -> Vec<u8> {
        if self.is_v5 { sized(bytes) } else { Vec::new() }
    }

    /// The first byte and the body of the next packet.
    pub async fn read(&mut self) -> Result<(u8, Vec<u8>)> {
        let first_byte = self.socket.read(1).await?[0];
        let mut length = 0;
        for shift in [0, 7, 14, 21] {
            let byte = self.socket.read(1).await?[0];
            length |= usize::from(byte & 127) << shift;
            if byte < 128 {
                break;
            }
        }
        Ok((first_byte, self.socket.read(length).await?))
    }

    pub async fn expect(&mut self, wanted: u8) -> Result<Vec<u8>> {
        let (first_byte, body) = self.read().await?;
        ensure!(first_byte == wanted, "{first_byte:#x} has come in place of {wanted:#x}: {}", body.escape_ascii());
        Ok(body)
    }

    /// The reason code of the next packet, which has to be an acknowledgement of this kind for `id`.
    pub async fn answer(&mut self, kind: u8, id: u16) -> Result<u8> {
        let body = self.expect(kind).await?;
        ensure!(body[..2] == id.to_be_bytes(), "the answer is for another packet than {id}: {body:?}");
        Ok(body.get(2).copied().unwrap_or(0))
    }

    pub async fn acknowledge(&mut self, kind: u8, id: u16) -> TestResult {
        self.socket.write(&packet(kind, &[&id.to_be_bytes()])).await
    }

    /// Sends a PUBLISH, and waits for nothing.
    pub async fn send(&mut self, flags: u8, id: u16, topic: &str, properties: &[u8], payload: &str) -> TestResult {
        let id = if flags & 6 == 0 { Vec::new() } else { id.to_be_bytes().into() };
        let parts = [&text(topic), &id, &self.properties(properties), payload.as_bytes()];
        self.socket.write(&packet(0x30 | flags, &parts)).await
    }

    /// Publishes at QoS 1 with any more `flags`, and returns the code of the PUBACK.
    pub async fn publish_with(&mut self, flags: u8, topic: &str, properties: &[u8], payload: &str) -> Result<u8> {
        self.send(QOS_1 | flags, 1, topic, properties, payload).await?;
        self.answer(PUBACK, 1).await
    }

    pub async fn publish(&mut self, topic: &str, payload: &str) -> Result<u8> {
        self.publish_with(0, topic, &[], payload).await
    }

    pub async fn retain(&mut self, topic: &str, payload: &str) -> Result<u8> {
        self.publish_with(RETAIN, topic, &[], payload).await
    }

    /// Publishes at QoS 2, up to the PUBCOMP.
    pub async fn publish_once(&mut self, topic: &str, payload: &str) -> TestResult {
        self.send(QOS_2, 1, topic, &[], payload).await?;
        self.answer(PUBREC, 1).await?;
        self.acknowledge(PUBREL, 1).await?;
        self.answer(PUBCOMP, 1).await.map(drop)
    }

    /// Returns the code of the SUBACK.
    pub async fn subscribe_with(&mut self, filter: &str, options: u8, properties: &[u8]) -> Result<u8> {
        self.socket.write(&packet(0x82, &[&[0, 1], &self.properties(properties), &text(filter), &[options]])).await?;
        Ok(self.expect(0x90).await?.pop().unwrap_or_default())
    }

    pub async fn subscribe(&mut self, filter: &str, options: u8) -> Result<u8> {
        self.subscribe_with(filter, options, &[]).await
    }

    /// It also shows that the broker has handled all earlier packets, and has had nothing to send before its answer.
    pub async fn unsubscribe(&mut self, filter: &str) -> Result<u8> {
        self.socket.write(&packet(0xA2, &[&[0, 1], &self.properties(&[]), &text(filter)])).await?;
        Ok(self.expect(0xB0).await?.pop().unwrap_or_default())
    }

    pub async fn round_trip(&mut self) -> TestResult {
        self.unsubscribe("none").await.map(drop)
    }

    /// The next packet, which has to be a PUBLISH with less than 128 bytes of properties.
    pub async fn next(&mut self) -> Result<Received> {
        let (first_byte, body) = self.read().await?;
        ensure!(first_byte >> 4 == 3, "{first_byte:#x} has come in place of a PUBLISH: {}", body.escape_ascii());
        let (topic, rest) = body[2..].split_at(u16::from_be_bytes([body[0], body[1]]).into());
        let (id, rest) =
            if first_byte & 6 == 0 { (0, rest) } else { (u16::from_be_bytes([rest[0], rest[1]]), &rest[2..]) };
        let (properties, payload) = if self.is_v5 { rest[1..].split_at(rest[0].into()) } else { rest.split_at(0) };
        let [topic, payload] = [topic, payload].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        Ok(Received { flags: first_byte & 15, topic, id, properties: properties.into(), payload })
    }

    /// The payloads of the next messages, joined. Those at QoS 1 are acknowledged.
    pub async fn take(&mut self, count: usize) -> Result<String> {
        let mut payloads = String::new();
        for _ in 0..count {
            let message = self.next().await?;
            if message.flags & QOS_1 != 0 {
                self.acknowledge(PUBACK, message.id).await?;
            }
            payloads += &message.payload;
        }
        Ok(payloads)
    }

    /// The reason code of the DISCONNECT with which the broker hangs up.
    pub async fn ending(mut self) -> Result<u8> {
        let code = self.expect(DISCONNECT).await?[0];
        ensure!(self.socket.rest().await?.is_empty(), "more has come after the DISCONNECT");
        Ok(code)
    }

    /// Sends a DISCONNECT with this body, and waits until the broker has hung up.
    pub async fn close_with(mut self, body: &[u8]) -> TestResult {
        self.socket.write(&packet(DISCONNECT, &[body])).await?;
        self.socket.rest().await.map(drop)
    }

    pub async fn close(self) -> TestResult {
        self.close_with(&[]).await
    }

    /// Closes so that its will is published.
    pub async fn abort(self) -> TestResult {
        self.close_with(&[4]).await
    }
}
