//! A test broker whose clock moves only when a test skips time.

use std::fmt::Debug;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use leveret::testing::TestBroker;

use super::{Client, TestResult};

pub const MINUTE_MS: u64 = 60_000;
pub const HOUR_MS: u64 = 60 * MINUTE_MS;
pub const MINUTE: Duration = Duration::from_millis(MINUTE_MS);
pub const HOUR: Duration = Duration::from_millis(HOUR_MS);
/// The smallest step of the broker's clock.
pub const TICK: Duration = Duration::from_millis(1);

/// A broker whose clock stands still, and a first connection to it.
pub async fn frozen() -> Result<(TestBroker, Client)> {
    frozen_with(&[]).await
}

/// As [`frozen`], with settings that are named as in the configuration file.
pub async fn frozen_with(settings: &[(&str, &str)]) -> Result<(TestBroker, Client)> {
    let broker = TestBroker::start_with(settings)?;
    broker.freeze().await?;
    let client = connect(&broker).await?;
    Ok((broker, client))
}

pub async fn connect(broker: &TestBroker) -> Result<Client> {
    Client::connect(broker.amqp_url()).await
}

/// Skips `span`. `probe` has to answer `before` one millisecond short of its end, and `after` at its end.
pub async fn assert_changes_after<T: Debug + PartialEq<E>, E: Debug>(
    broker: &TestBroker,
    span: Duration,
    [before, after]: [E; 2],
    probe: impl AsyncFn() -> Result<T>,
) -> TestResult {
    for (step, expected, moment) in [(span - TICK, before, "1 ms before"), (TICK, after, "at")] {
        broker.advance(step).await?;
        let seen = probe().await?;
        ensure!(seen == expected, "expected {expected:?} {moment} the end of {span:?}, but it was {seen:?}");
    }
    Ok(())
}

/// Skips `span`. `queue` has to have nothing ready until its last millisecond, and `count` messages then.
pub async fn assert_ready_after(
    broker: &TestBroker,
    span: Duration,
    client: &Client,
    queue: &str,
    count: u32,
) -> TestResult {
    assert_changes_after(broker, span, [0, count], async || client.depth(queue).await).await.context("ready messages")
}
