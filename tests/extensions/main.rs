//! What Leveret offers beyond RabbitMQ, through lapin.

#[path = "../support/mod.rs"]
mod support;

mod deduplication;
mod deduplication_keys;
mod duplicates;
mod filters;
mod groups;
mod half_messages;
mod operators;
mod plugin_spellings;
mod real_time;
mod regrouping;
mod retries;
mod scheduling;

use std::process::Command;

use anyhow::Result;
use leveret::testing::TestBroker;
use serde_json::Value;
use support::*;

/// A broker that a test may crash, and a first connection to it.
async fn crashable() -> Result<(Process, Client)> {
    let broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    Ok((broker, client))
}

/// A broker that `leveretctl` can reach.
trait CtlTarget {
    fn add_address(&self, command: &mut Command);
}

impl CtlTarget for Process {
    fn add_address(&self, command: &mut Command) {
        command.arg("--data-dir").arg(self.data_dir());
    }
}

impl CtlTarget for TestBroker {
    fn add_address(&self, command: &mut Command) {
        command.args(["--url", self.http_url()]);
        command.envs([("LEVERETCTL_USERNAME", "guest"), ("LEVERETCTL_PASSWORD", "guest")]);
    }
}

/// Runs `leveretctl`, and returns what it printed.
fn ctl(broker: &impl CtlTarget, arguments: &[&str]) -> Result<String> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveretctl"));
    broker.add_address(command.env_clear());
    let output = command.args(arguments).output()?;
    anyhow::ensure!(output.status.success(), "{arguments:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// Sets a policy for the queue or the exchange `name`.
fn set_policy(broker: &impl CtlTarget, name: &str, definition: Value) -> TestResult {
    ctl(broker, &["set_policy", name, name, &definition.to_string()]).map(drop)
}

/// Publishes each body with its headers in one transaction, so that the exchange gets them as one batch.
async fn send_together(
    client: &Client,
    exchange: &str,
    messages: impl IntoIterator<Item = (String, Value)>,
) -> TestResult {
    let channel = client.plain_channel().await?;
    channel.tx_select().await?;
    for (body, headers) in messages {
        let properties = with_headers(headers);
        channel.basic_publish(exchange.into(), "".into(), Default::default(), body.as_bytes(), properties).await?;
    }
    Ok(channel.tx_commit().await?)
}

/// A new exchange, and a new queue that is bound to it with the empty key.
async fn exchange_and_queue(client: &Client, kind: &str, arguments: Value) -> Result<(String, String)> {
    let exchange = client.exchange(kind, arguments).await?;
    Ok((exchange.clone(), client.bound(&exchange, "").await?))
}

/// Publishes a persistent message with the empty key, and says whether it was kept rather than returned.
async fn send(client: &Client, exchange: &str, body: &str, headers: Value) -> Result<bool> {
    let confirmation = client.publish(exchange, "", body, with_headers(headers)).await?;
    anyhow::ensure!(!confirmation.is_nack(), "{body:?} was nacked");
    Ok(confirmation.take_message().is_none())
}

/// Asserts that a queue with `arguments` is refused with 406, by a text that names `name`.
async fn assert_bad_queue(client: &Client, arguments: Value, name: &str) -> TestResult {
    assert_refused(client.channel().await?.queue(arguments).await, 406, name);
    Ok(())
}
