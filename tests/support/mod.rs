//! What the integration tests share: a broker of their own, a lapin client and a raw socket.
//!
//! With `LEVERET_TEST_URL` set, [`start`] uses the broker at that URL instead, so the same tests can
//! be run against RabbitMQ. They leave their queues behind: give them a virtual host to throw away.
//! A test that needs a [`Process`] or a [`frozen()`] clock always runs against Leveret.

#![allow(dead_code, unused_imports, reason = "each test binary uses its own part of this")]

mod client;
mod faulty_disk;
mod fields;
mod frozen;
#[cfg(feature = "perf")]
pub mod load;
mod preload;
mod process;
pub mod wire;

use std::fmt::Debug;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
pub use client::{Client, Inbox, letters, number_of};
pub use faulty_disk::{Fault, FaultyDisk};
pub use fields::{NONE, dead_letter_to, deaths, header, headers, merged, persistent, table, with_headers};
pub use frozen::{
    HOUR, HOUR_MS, MINUTE, MINUTE_MS, TICK, assert_changes_after, assert_ready_after, connect, frozen, frozen_with,
};
pub use preload::{WallClock, preload};
pub use process::{Process, leveret, status_bytes};
pub use serde_json::json;
pub use wire::Wire;

pub type TestResult = Result<()>;

/// How long to wait for something that has to happen.
pub const WAIT_TIMEOUT: Duration = Duration::from_secs(30);

/// A broker for a test that does not stop or configure it.
pub struct Broker {
    url: String,
    process: Option<Process>,
}

impl Broker {
    pub async fn start() -> Result<Self> {
        if let Ok(url) = std::env::var("LEVERET_TEST_URL") {
            return Ok(Self { url, process: None });
        }
        let process = Process::start(&[]).await?;
        Ok(Self { url: process.url(), process: Some(process) })
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// A new connection.
    pub async fn client(&self) -> Result<Client> {
        Client::connect(&self.url).await
    }
}

/// A broker, which lives until it is dropped, and a first connection to it.
pub async fn start() -> Result<(Broker, Client)> {
    let broker = Broker::start().await?;
    let client = broker.client().await?;
    Ok((broker, client))
}

/// A name that nothing else has.
pub fn unique(prefix: &str) -> String {
    format!("{prefix}-{:x}", fastrand::u64(..))
}

/// Waits for `future`, and fails with `what` if it takes too long.
pub async fn within<T>(what: &str, future: impl Future<Output = T>) -> Result<T> {
    tokio::time::timeout(WAIT_TIMEOUT, future).await.with_context(|| format!("gave up waiting for {what}"))
}

/// Asks `probe` until it answers `expected`.
pub async fn eventually<T: PartialEq + Debug>(expected: T, probe: impl AsyncFn() -> Result<T>) -> TestResult {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        let seen = probe().await?;
        if seen == expected {
            return Ok(());
        }
        ensure!(Instant::now() < deadline, "expected {expected:?}, but it stayed {seen:?}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// The reply code and text with which the broker closed the channel or the connection.
pub fn refusal(error: &anyhow::Error) -> Option<(u16, String)> {
    match error.downcast_ref::<lapin::Error>()?.kind() {
        lapin::ErrorKind::ProtocolError(error) => Some((error.get_id(), error.get_message().to_string())),
        _ => None,
    }
}

/// Asserts that the broker refused with `code`, and a text that contains `text`.
#[track_caller]
pub fn assert_refused<T>(outcome: Result<T, impl Into<anyhow::Error>>, code: u16, text: &str) {
    let Err(error) = outcome.map_err(Into::into) else { panic!("accepted, instead of {code} {text:?}") };
    let matches = refusal(&error).is_some_and(|refusal| refusal.0 == code && refusal.1.contains(text));
    assert!(matches, "expected {code} {text:?}, got: {error:#}");
}
