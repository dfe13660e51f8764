//! The clients' side of the books, and the reading of the broker's.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::choices::CHECKS;
use crate::rig::*;

/// Counts of dropped messages, by reason.
pub type Drops = BTreeMap<String, u64>;

/// What the broker says that it holds, and has dropped since it started.
#[derive(Debug, Default)]
pub struct Reading {
    pub held: u64,
    pub dropped: Drops,
}

impl Reading {
    async fn take(broker: &Process) -> Result<Self> {
        let mut reading = Self::default();
        for line in http(broker, "/metrics/per-object", None).await?.lines().filter(|line| !line.starts_with('#')) {
            let (series, value) = line.rsplit_once(' ').context("a sample has no value")?;
            let (name, labels) = series.split_once('{').unwrap_or((series, ""));
            let reason = match name.strip_prefix("rabbitmq_global_messages_dead_lettered_") {
                Some(reason) if labels.contains("\"disabled\"") => reason.strip_suffix("_total"),
                _ if name == "leveret_messages_dropped_total" => labels.split('"').nth(1),
                _ => None,
            };
            // A check is a copy that the broker makes of a half message.
            let is_queue = name == "rabbitmq_queue_messages" && !labels.contains(CHECKS);
            if is_queue || ["leveret_scheduled_messages", "leveret_half_messages"].contains(&name) {
                reading.held += value.parse::<u64>()?;
            } else if let Some(reason) = reason.filter(|_| value != "0") {
                *reading.dropped.entry(reason.into()).or_default() += value.parse::<u64>()?;
            }
        }
        Ok(reading)
    }
}

#[derive(Default)]
pub struct Ledger {
    /// For each message by its number: its size, and how many of its copies have entered and not been settled.
    messages: Vec<(usize, u64)>,
    unsettled: u64,
    /// What earlier runs of the broker dropped.
    pub dropped_before: Drops,
}

impl Ledger {
    /// A new message's number and body. It has not entered yet.
    pub fn create(&mut self, size: usize) -> (usize, Vec<u8>) {
        self.messages.push((size, 0));
        let number = self.messages.len() - 1;
        (number, body(number as u64, size))
    }

    pub fn enter(&mut self, number: usize, copies: u64) {
        self.messages[number].1 += copies;
        self.unsettled += copies;
    }

    /// Notes that a receiver has taken a copy for good.
    pub fn settle(&mut self, received: &[u8]) -> TestResult {
        let number: u64 = str::from_utf8(received.get(1..11).context("a body is cut short")?)?.parse()?;
        let (size, copies) = self.messages.get_mut(number as usize).context("a message was never published")?;
        ensure!(received == body(number, *size), "message {number} is altered");
        *copies = copies.checked_sub(1).with_context(|| format!("message {number} came too often"))?;
        self.unsettled -= 1;
        Ok(())
    }

    /// Waits for a reading that accounts for everything. One that is taken while messages move may not.
    pub async fn balance(&self, broker: &Process) -> Result<Reading> {
        let deadline = Instant::now() + WAIT_TIMEOUT;
        let unsettled = self.unsettled;
        loop {
            let reading = Reading::take(broker).await?;
            let accounted = reading.held + reading.dropped.values().chain(self.dropped_before.values()).sum::<u64>();
            if accounted == unsettled {
                return Ok(reading);
            }
            ensure!(Instant::now() < deadline, "of {unsettled} copies, {accounted} are accounted for: {reading:?}");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    /// Keeps the counts that a restart will reset.
    pub fn carry_over(&mut self, reading: Reading) {
        for (reason, count) in reading.dropped {
            *self.dropped_before.entry(reason).or_default() += count;
        }
    }
}
