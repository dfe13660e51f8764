//! The test broker: its controls, embedded and as `leveret --test`.

#[path = "../support/mod.rs"]
mod support;

mod clock;
mod crashes;
mod embedding;
mod faults;
mod idle;
mod manual;
mod program;
mod publishes;

use std::time::Duration;

use anyhow::Result;
use lapin::message::Delivery;
use lapin::options::*;
use leveret::testing::{Fault, PublishOutcome, TestBroker};
use serde_json::Value;
use support::*;

const HOUR_MS: u64 = 3_600_000;
const HOUR: Duration = Duration::from_millis(HOUR_MS);
const TICK: Duration = Duration::from_millis(1);

/// A broker whose clock stands still, and a first connection to it.
async fn frozen_with(settings: &[(&str, &str)]) -> Result<(TestBroker, Client)> {
    let broker = TestBroker::start_with(settings)?;
    broker.freeze().await?;
    let client = connect(&broker).await?;
    Ok((broker, client))
}

async fn still() -> Result<(TestBroker, Client)> {
    frozen_with(&[]).await
}

async fn connect(broker: &TestBroker) -> Result<Client> {
    Client::connect(broker.amqp_url()).await
}

async fn ack(message: &Delivery) -> TestResult {
    Ok(message.ack(Default::default()).await.map(drop)?)
}

/// Asserts that the connection has gone without a `connection.close`.
async fn assert_cut(client: &Client) -> TestResult {
    let error = within("the cut", client.round_trip()).await?.expect_err("the connection is still open");
    assert_eq!(refusal(&error), None);
    Ok(())
}
