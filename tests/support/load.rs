//! `leveret-perf` as a client of AMQP 1.0, MQTT or STOMP.

use std::net::SocketAddr;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Process, within};

/// Each scheme of `--via`, and what the broker's log calls its listener.
pub const OTHER_PROTOCOLS: [(&str, &str); 3] = [("amqp10", "AMQP"), ("mqtt", "MQTT"), ("stomp", "STOMP")];
pub const OTHER_LISTENERS: [(&str, &str); 2] = [("mqtt_port", "0"), ("stomp_port", "0")];

/// A run of `leveret-perf`. Its queue, or its topic, is the scheme with `-0`.
pub struct LoadRun(Child);

impl LoadRun {
    pub fn start(url: &str, scheme: &str, via: SocketAddr, flags: &str) -> Result<Self> {
        let mut command = Command::new(env!("CARGO_BIN_EXE_leveret-perf"));
        command.args(["--quiet", "--url", url, "--via", &format!("{scheme}://{via}"), "--name", scheme]);
        Ok(Self(command.args(flags.split(' ')).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()?))
    }

    pub async fn against(broker: &Process, (scheme, listener): (&str, &str), flags: &str) -> Result<Self> {
        Self::start(&broker.url(), scheme, broker.listener(listener).await?, flags)
    }

    /// Whether it has succeeded, what it has printed, and its complaint.
    async fn end(&mut self) -> Result<(bool, String, String)> {
        let exit = async {
            loop {
                match self.0.try_wait().transpose() {
                    Some(status) => return status,
                    None => tokio::time::sleep(Duration::from_millis(5)).await,
                }
            }
        };
        let status = within("the end of the load", exit).await??;
        let printed = std::io::read_to_string(self.0.stdout.take().context("it has ended before")?)?;
        let complaint = std::io::read_to_string(self.0.stderr.take().context("it has ended before")?)?;
        Ok((status.success(), printed, complaint))
    }

    /// Fails if a message was lost, repeated or out of order.
    pub async fn result(mut self) -> Result<Value> {
        let (has_succeeded, printed, complaint) = self.end().await?;
        ensure!(has_succeeded, "{complaint}");
        Ok(serde_json::from_str(&printed)?)
    }

    /// How many messages the broker had acknowledged when the run failed.
    pub async fn confirms_before_failure(mut self) -> Result<usize> {
        let (has_succeeded, _, complaint) = self.end().await?;
        ensure!(!has_succeeded, "the run has not failed");
        let count = complaint.split_once("after ").and_then(|(_, rest)| rest.split_once(" confirms"));
        Ok(count.map_or(Ok(0), |(count, _)| count.parse())?)
    }
}

impl Drop for LoadRun {
    fn drop(&mut self) {
        self.0.kill().and_then(|()| self.0.wait()).ok();
    }
}
