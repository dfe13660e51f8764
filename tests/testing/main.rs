//! The test broker: its controls, embedded and as `leveret --test`.

#[path = "../support/mod.rs"]
mod support;

mod clock;
mod crashes;
mod embedding;
mod faults;
mod idle;
mod manual;
mod model;
mod program;
mod publishes;

use std::time::Duration;

use anyhow::Result;
use lapin::message::Delivery;
use lapin::options::*;
use leveret::testing::{Fault, PublishOutcome, TestBroker};
use serde_json::Value;
use support::*;

async fn ack(message: &Delivery) -> TestResult {
    Ok(message.ack(Default::default()).await.map(drop)?)
}

/// Asserts that the connection has gone without a `connection.close`.
async fn assert_cut(client: &Client) -> TestResult {
    let error = within("the cut", client.round_trip()).await?.expect_err("the connection is still open");
    assert_eq!(refusal(&error), None);
    Ok(())
}
