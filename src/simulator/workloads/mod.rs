//! The clients of a run. Each workload has queues of its own, keeps a record of what it has been promised, and
//! checks that record when the faults are over.

mod accounting;
mod alarms;
mod atomicity;
mod controls;
mod definitions;
mod events;
mod failover;
mod groups;
mod isolation;
mod links;
mod memory;
mod migration;
mod pipeline;
mod policies;
mod protocols;
mod stream;
mod zero_ttl;

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;
use tokio::task::JoinSet;

use super::client::{ClientResult, Received, SimulatedClient};
use super::run::Simulation;
use crate::perf::minimal::OtherProtocol;

/// A queue that has ready messages delivers one within this time.
const QUIET_TIME: Duration = Duration::from_secs(2);
/// How long the checks wait for a message that is delayed, or for counts to add up.
const CHECK_TIMEOUT: Duration = Duration::from_secs(90);

/// The broker's time may gain this much in a restart, since it stores only larger steps of the wall clock.
const CLOCK_TOLERANCE: Duration = Duration::from_millis(300);

/// Runs a random choice of the workloads together.
pub async fn run_all(simulation: &Arc<Simulation>) {
    let mut random = simulation.new_random();
    let mut running = JoinSet::new();
    running.spawn(atomicity::run(simulation.clone()));
    running.spawn(memory::run(simulation.clone()));
    if random.bool() {
        running.spawn(definitions::run(simulation.clone()));
    }
    if random.bool() {
        running.spawn(controls::run(simulation.clone()));
    }
    // The metrics count drops for the whole broker, so `accounting` cannot run beside workloads that drop messages.
    if random.u8(..4) == 0 {
        running.spawn(accounting::run(simulation.clone()));
    } else {
        for number in 0..if simulation.machines.len() > 1 { 4 } else { 1 } {
            running.spawn(failover::run(simulation.clone(), format!("failover{number}")));
        }
        for protocol in [OtherProtocol::Amqp10, OtherProtocol::Mqtt, OtherProtocol::Stomp] {
            if random.bool() {
                running.spawn(protocols::run(simulation.clone(), protocol));
            }
        }
        for number in 0..random.u8(1..=2) {
            running.spawn(pipeline::run(simulation.clone(), format!("pipeline{number}")));
        }
        if random.bool() {
            running.spawn(groups::run(simulation.clone()));
        }
        if random.bool() {
            running.spawn(stream::run(simulation.clone()));
        }
        if random.bool() {
            running.spawn(isolation::run(simulation.clone()));
        }
        if random.bool() {
            running.spawn(events::run(simulation.clone()));
        }
        if random.u8(..3) == 0 {
            running.spawn(links::run(simulation.clone()));
        }
        if random.u8(..4) == 0 {
            running.spawn(migration::run(simulation.clone()));
        }
        if random.u8(..4) == 0 {
            running.spawn(zero_ttl::run(simulation.clone()));
        }
    }
    running.join_all().await;
    alarms::run(simulation).await;
}

/// Takes every message out of a queue that has no delays, and returns them in order.
async fn drain(simulation: &Arc<Simulation>, queue: &str) -> ClientResult<Vec<Received>> {
    let mut client = SimulatedClient::connect(simulation).await?;
    let expected = client.ready_count(queue).await?;
    client.consume(queue, 500, &json!({})).await?;
    let mut messages = Vec::new();
    while let Some(received) = client.next_delivery(QUIET_TIME).await? {
        client.ack(&received);
        messages.push(received);
    }
    if messages.len() < expected as usize {
        let how = format!("{queue} has reported {expected} ready messages, and delivered {}", messages.len());
        simulation.broken(super::trace::Promise::Accounting, how);
    }
    client.close().await.map(|()| messages)
}
