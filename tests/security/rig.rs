//! Logging in, and looking at what a broker has made of it.

use amq_protocol::protocol::{AMQPClass, connection};
use anyhow::{Context, Result, bail};
use serde_json::Value;

use crate::api::{Api, managed};
use crate::support::{Process, Wire};

pub type Settings = Vec<(&'static str, String)>;

/// A broker with the settings of a mock, and then `more`.
pub async fn start(settings: &Settings, more: &[(&str, &str)]) -> Result<(Process, Api)> {
    let settings = settings.iter().map(|(name, value)| (*name, value.as_str()));
    managed(&Vec::from_iter(settings.chain(more.iter().copied()))).await
}

/// Sends `first`, such as a PROXY header, and then a login, whose answer is left to read.
pub async fn begin_login(broker: &Process, first: &[u8], user: &str, password: &str) -> Result<Wire> {
    let mut wire = Wire::connect(&broker.url()).await?;
    wire.write(first).await?;
    wire.log_in("PLAIN", format!("\0{user}\0{password}").as_bytes()).await?;
    Ok(wire)
}

pub async fn is_accepted(wire: &mut Wire) -> Result<bool> {
    match wire.method().await? {
        AMQPClass::Connection(connection::AMQPMethod::Tune(_)) => Ok(true),
        AMQPClass::Connection(connection::AMQPMethod::Close(close)) if close.reply_code == 403 => Ok(false),
        other => bail!("expected the answer to a login, got {other:?}"),
    }
}

pub async fn admits(broker: &Process, user: &str, password: &str) -> Result<bool> {
    is_accepted(&mut begin_login(broker, b"", user, password).await?).await
}

/// A PROXY header for a client at this IPv4 address.
pub fn from(address: &str) -> Vec<u8> {
    format!("PROXY TCP4 {address} 192.0.2.1 40000 5672\r\n").into()
}

pub async fn admits_from(broker: &Process, address: &str, user: &str, password: &str) -> Result<bool> {
    is_accepted(&mut begin_login(broker, &from(address), user, password).await?).await
}

/// The sum of the samples whose line begins with `name`.
pub async fn metric(api: &Api, name: &str) -> Result<u64> {
    let Value::String(text) = api.get("/metrics").await? else { bail!("the metrics are no text") };
    let samples = text.lines().filter(|line| line.starts_with(name)).filter_map(|line| line.rsplit(' ').next());
    samples
        .map(|value| value.parse::<u64>())
        .reduce(|sum, next| Ok(sum? + next?))
        .context("no such metric")?
        .context("no number")
}
