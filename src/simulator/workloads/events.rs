//! Every event of the other workloads is published, and those of this one are counted.

use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::QUIET_TIME;
use crate::services::SystemExchange;
use crate::simulator::client::{ClientResult, SimulatedClient};
use crate::simulator::run::{Simulation, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};

const WORKLOAD: &str = "events";
const COUNTED: &str = "events.counted";

pub async fn run(simulation: Arc<Simulation>) {
    while simulation.is_busy() {
        simulation.attempt(WORKLOAD, watch(&simulation)).await;
    }
}

async fn watch(simulation: &Arc<Simulation>) -> ClientResult {
    let mut client = SimulatedClient::connect(simulation).await?;
    for (queue, arguments, key) in
        [("events.all", json!({"x-max-length": 50}), "#"), (COUNTED, json!({}), "queue.deleted")]
    {
        client.declare_queue(queue, &arguments).await?;
        client.bind(queue, SystemExchange::Event.name(), key).await?;
    }
    while simulation.is_busy() {
        let start = Instant::now();
        let before = client.ready_count(COUNTED).await?;
        client.declare_queue("events.passing", &json!({})).await?;
        client.delete_queue("events.passing").await?;
        let deleted = Instant::now();
        while client.ready_count(COUNTED).await? <= before && !simulation.faults.disturbed_since(start) {
            if deleted.elapsed() > QUIET_TIME {
                simulation.broken(Promise::Compatibility, "a queue has been deleted, and no event says so");
            }
            sleep(Duration::from_millis(50)).await;
        }
        sleep(span(&mut simulation.new_random(), 0..500)).await;
    }
    Ok(())
}
