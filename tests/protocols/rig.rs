//! A test broker with every listener on, and a raw socket to it.

#![allow(dead_code, reason = "the tests of each protocol use their own part of this")]

use anyhow::{Context, Result};
use leveret::testing::TestBroker;
use serde_json::Value;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::{Client, Process, TestResult, within};

/// The settings that switch on the listeners which this build has.
pub fn listeners() -> Vec<(&'static str, &'static str)> {
    let (mqtt, stomp, websocket) = (cfg!(feature = "mqtt"), cfg!(feature = "stomp"), cfg!(feature = "websocket"));
    let all = [
        ("mqtt_port", mqtt),
        ("stomp_port", stomp),
        ("web_mqtt_port", mqtt && websocket),
        ("web_stomp_port", stomp && websocket),
    ];
    all.into_iter().filter(|(_, is_built)| *is_built).map(|(setting, _)| (setting, "0")).collect()
}

/// The broker has a test's controls: its clock, its faults and crashes.
pub struct Rig {
    pub broker: TestBroker,
}

impl Rig {
    pub fn start() -> Result<Self> {
        Self::start_with(&[])
    }

    pub fn start_with(settings: &[(&str, &str)]) -> Result<Self> {
        Ok(Self { broker: TestBroker::start_with(&[&listeners(), settings].concat())? })
    }

    /// A client of AMQP 0-9-1.
    pub async fn client(&self) -> Result<Client> {
        Client::connect(self.broker.amqp_url()).await
    }

    /// `setting` is `amqp_port`, `mqtt_port`, `stomp_port`, `web_mqtt_port` or `web_stomp_port`.
    pub fn port(&self, setting: &str) -> u16 {
        if setting == "amqp_port" { self.broker.amqp_port() } else { self.broker.port_of(setting).expect("it is on") }
    }

    /// A request to the HTTP API, as guest. `path` follows `/api/`, and a `body` of null is not sent.
    pub async fn api(&self, method: &str, path: &str, body: Value) -> Result<Value> {
        let url = format!("{}/api/{path}", self.broker.http_url());
        let request = reqwest::Client::new().request(method.parse()?, url).basic_auth("guest", Some("guest"));
        let reply = if body.is_null() { request } else { request.json(&body) }.send().await?.error_for_status()?;
        Ok(serde_json::from_slice(&reply.bytes().await?).unwrap_or_default())
    }
}

/// A broker that clients can connect to. `setting` is as for [`Rig::port`].
pub trait Listening {
    async fn socket(&self, setting: &str) -> Result<RawSocket>;
}

impl Listening for Rig {
    async fn socket(&self, setting: &str) -> Result<RawSocket> {
        RawSocket::connect(self.port(setting)).await
    }
}

impl Listening for Process {
    async fn socket(&self, setting: &str) -> Result<RawSocket> {
        RawSocket::connect(self.listener(&setting.trim_end_matches("_port").to_uppercase()).await?.port()).await
    }
}

pub struct RawSocket(BufReader<TcpStream>);

impl RawSocket {
    pub async fn connect(port: u16) -> Result<Self> {
        let stream = TcpStream::connect(("127.0.0.1", port)).await?;
        stream.set_nodelay(true)?;
        Ok(Self(BufReader::new(stream)))
    }

    pub async fn write(&mut self, bytes: &[u8]) -> TestResult {
        Ok(within("the broker to read", self.0.write_all(bytes)).await??)
    }

    pub async fn read(&mut self, count: usize) -> Result<Vec<u8>> {
        let mut bytes = vec![0; count];
        within("bytes from the broker", self.0.read_exact(&mut bytes)).await?.context("the broker has hung up")?;
        Ok(bytes)
    }

    /// The bytes before `end`, which is taken too.
    pub async fn read_to(&mut self, end: u8) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        within("bytes from the broker", self.0.read_until(end, &mut bytes)).await??;
        bytes.pop_if(|last| *last == end).context("the broker has hung up")?;
        Ok(bytes)
    }

    /// All that comes until the broker hangs up.
    pub async fn rest(&mut self) -> Result<Vec<u8>> {
        let mut bytes = Vec::new();
        within("the broker to hang up", self.0.read_to_end(&mut bytes)).await?.ok();
        Ok(bytes)
    }
}
