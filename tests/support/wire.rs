//! A raw AMQP socket, for the frames that a client library will not send and the ones that it hides.

use amq_protocol::frame::{AMQPFrame, WriteContext, gen_frame, parse_frame};
use amq_protocol::protocol::{AMQPClass, basic, channel, connection};
use amq_protocol::uri::AMQPUri;
use anyhow::{Context, Result, anyhow, bail, ensure};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use super::{TestResult, table, within};

pub const METHOD: u8 = 1;
pub const HEADER: u8 = 2;
pub const BODY: u8 = 3;
pub const HEARTBEAT: u8 = 8;
/// The properties of a message that has none.
pub const NO_PROPERTIES: &[u8] = &[0, 0];

/// The frame of a method, as in `method!(1, Basic basic::Qos { prefetch_count: 1 })`. Other fields are empty.
#[macro_export]
macro_rules! method {
    ($channel:expr, $class:ident $module:ident::$name:ident { $($field:ident: $value:expr),* }) => {{
        use amq_protocol::protocol::{AMQPClass, $module};
        #[allow(clippy::needless_update, reason = "some callers give every field")]
        let method = $module::$name { $($field: $value,)* ..Default::default() };
        $crate::support::wire::method_frame($channel, AMQPClass::$class($module::AMQPMethod::$name(method)))
    }};
}

pub fn method_frame(channel: u16, method: AMQPClass) -> Vec<u8> {
    // amq-protocol refuses to write a method on the wrong channel, which tests need to do.
    let proper = u16::from(!matches!(method, AMQPClass::Connection(_)));
    let mut bytes = gen_frame(&AMQPFrame::Method(proper, method))(WriteContext::from(Vec::new())).unwrap().write;
    bytes[1..3].copy_from_slice(&channel.to_be_bytes());
    bytes
}

pub fn frame(kind: u8, channel: u16, payload: &[u8]) -> Vec<u8> {
    [&[kind][..], &channel.to_be_bytes(), &(payload.len() as u32).to_be_bytes(), payload, &[0xce]].concat()
}

pub fn header_frame(channel: u16, body_size: u64, properties: &[u8]) -> Vec<u8> {
    frame(HEADER, channel, &[&[0, 60, 0, 0][..], &body_size.to_be_bytes(), properties].concat())
}

/// A `basic.publish` straight to `queue`, without its content.
pub fn publish_method(channel: u16, queue: &str) -> Vec<u8> {
    method!(channel, Basic basic::Publish { routing_key: queue.into() })
}

/// A whole message for `queue`.
pub fn publish_frames(channel: u16, queue: &str, properties: &[u8], body: &[u8]) -> Vec<u8> {
    let mut frames = [publish_method(channel, queue), header_frame(channel, body.len() as u64, properties)].concat();
    frames.extend(body.chunks(4000).flat_map(|part| frame(BODY, channel, part)));
    frames
}

/// What RabbitMQ offers, without heartbeats.
pub fn usual_tuning() -> connection::TuneOk {
    connection::TuneOk { channel_max: 2047, frame_max: 131_072, heartbeat: 0 }
}

#[derive(Debug, PartialEq)]
pub struct RawFrame {
    pub kind: u8,
    pub channel: u16,
    pub payload: Vec<u8>,
}

pub struct Wire {
    pub socket: TcpStream,
    uri: AMQPUri,
}

impl Wire {
    /// A socket that has sent nothing.
    pub async fn connect(url: &str) -> Result<Self> {
        let uri: AMQPUri = url.parse().map_err(|error| anyhow!("{url}: {error}"))?;
        let socket = TcpStream::connect((uri.authority.host.as_str(), uri.authority.port)).await?;
        socket.set_nodelay(true)?;
        Ok(Self { socket, uri })
    }

    /// A connection with channel 1 open.
    pub async fn open(url: &str) -> Result<Self> {
        Self::open_tuned(url, usual_tuning()).await
    }

    pub async fn open_tuned(url: &str, tuning: connection::TuneOk) -> Result<Self> {
        let mut wire = Self::connect(url).await?;
        wire.tune(tuning).await?;
        wire.call(&method!(0, Connection connection::Open { virtual_host: wire.uri.vhost.as_str().into() })).await?;
        wire.call(&method!(1, Channel channel::Open {})).await?;
        Ok(wire)
    }

    /// Sends the protocol header.
    pub async fn greet(&mut self) -> Result<connection::Start> {
        match self.call(b"AMQP\0\0\x09\x01").await? {
            AMQPClass::Connection(connection::AMQPMethod::Start(start)) => Ok(start),
            other => bail!("expected connection.start, got {other:?}"),
        }
    }

    /// Greets and sends `connection.start-ok`.
    pub async fn log_in(&mut self, mechanism: &str, response: &[u8]) -> TestResult {
        self.greet().await?;
        self.write(&method!(0, Connection connection::StartOk {
            client_properties: table(&json!({ "capabilities": { "authentication_failure_close": true, "connection.blocked": true } })),
            mechanism: mechanism.into(),
            response: response.into(),
            locale: "en_US".into()
        }))
        .await
    }

    /// Logs in as the URL's user, answers the broker's offer with `tuning`, and returns the offer.
    pub async fn tune(&mut self, tuning: connection::TuneOk) -> Result<connection::Tune> {
        let user = &self.uri.authority.userinfo;
        self.log_in("PLAIN", format!("\0{}\0{}", user.username, user.password).as_bytes()).await?;
        let AMQPClass::Connection(connection::AMQPMethod::Tune(offer)) = self.method().await? else {
            bail!("expected connection.tune");
        };
        self.write(&method_frame(0, AMQPClass::Connection(connection::AMQPMethod::TuneOk(tuning)))).await?;
        Ok(offer)
    }

    pub async fn write(&mut self, bytes: &[u8]) -> TestResult {
        Ok(within("the broker to read", self.socket.write_all(bytes)).await??)
    }

    /// The next frame, or `None` once the broker has hung up.
    pub async fn read(&mut self) -> Result<Option<RawFrame>> {
        let mut head = [0; 7];
        if within("a frame", self.socket.read_exact(&mut head)).await?.is_err() {
            return Ok(None);
        }
        let [kind, high, low, size @ ..] = head;
        let mut payload = vec![0; u32::from_be_bytes(size) as usize + 1];
        within("the rest of a frame", self.socket.read_exact(&mut payload)).await??;
        ensure!(payload.pop() == Some(0xce), "a frame has no end marker");
        Ok(Some(RawFrame { kind, channel: u16::from_be_bytes([high, low]), payload }))
    }

    pub async fn method(&mut self) -> Result<AMQPClass> {
        let raw = self.read().await?.context("the broker hung up")?;
        match parse_frame(frame(raw.kind, raw.channel, &raw.payload).as_slice()) {
            Ok((_, AMQPFrame::Method(_, method))) => Ok(method),
            _ => bail!("expected a method, got {raw:?}"),
        }
    }

    /// Sends `bytes` and returns the reply, which must not be a close.
    pub async fn call(&mut self, bytes: &[u8]) -> Result<AMQPClass> {
        self.write(bytes).await?;
        let reply = self.method().await?;
        ensure!(close_of(&reply).is_none(), "refused: {reply:?}");
        Ok(reply)
    }

    /// Reads a message's properties, and the payload of each of its body frames.
    pub async fn content(&mut self) -> Result<(Vec<u8>, Vec<Vec<u8>>)> {
        let header = self.read().await?.filter(|frame| frame.kind == HEADER).context("expected a content header")?;
        let mut missing = u64::from_be_bytes(header.payload[4..12].try_into()?);
        let mut parts = Vec::new();
        while missing > 0 {
            let part = self.read().await?.filter(|frame| frame.kind == BODY).context("expected a body frame")?;
            missing -= part.payload.len() as u64;
            parts.push(part.payload);
        }
        Ok((header.payload[12..].to_vec(), parts))
    }

    /// Expects a close with `code` and a text that contains `text`: of the channel for 4xx, else of the connection.
    pub async fn closed(&mut self, code: u16, text: &str) -> TestResult {
        let method = self.method().await?;
        let matches = close_of(&method).is_some_and(|close| close.0 == code && close.1.contains(text));
        ensure!(matches, "expected {code} {text:?}, got {method:?}");
        Ok(())
    }

    /// Reads until the broker hangs up.
    pub async fn hung_up(&mut self) -> TestResult {
        within("the broker to hang up", async {
            while self.read().await?.is_some() {}
            Ok(())
        })
        .await?
    }
}

fn close_of(method: &AMQPClass) -> Option<(u16, &str)> {
    match method {
        AMQPClass::Channel(channel::AMQPMethod::Close(close)) => Some((close.reply_code, close.reply_text.as_str())),
        AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
            Some((close.reply_code, close.reply_text.as_str()))
        }
        _ => None,
    }
}

impl Wire {
    /// As [`Wire::open`], for a client that describes itself with `properties`.
    pub async fn open_as(url: &str, properties: serde_json::Value) -> Result<Self> {
        let mut wire = Self::connect(url).await?;
        wire.greet().await?;
        let user = &wire.uri.authority.userinfo;
        let login = method!(0, Connection connection::StartOk {
            client_properties: table(&properties),
            mechanism: "PLAIN".into(),
            response: format!("\0{}\0{}", user.username, user.password).into(),
            locale: "en_US".into()
        });
        wire.call(&login).await?;
        wire.write(&method_frame(0, AMQPClass::Connection(connection::AMQPMethod::TuneOk(usual_tuning())))).await?;
        wire.call(&method!(0, Connection connection::Open { virtual_host: wire.uri.vhost.as_str().into() })).await?;
        wire.call(&method!(1, Channel channel::Open {})).await?;
        Ok(wire)
    }
}
