//! Dead letters go to a queue with a TTL of 0, whose consumer is always ready. A crash must not show one twice as new.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::{Value as Json, json};

use crate::simulator::client::{ClientResult, SimulatedClient};
use crate::simulator::messages::MessageId;
use crate::simulator::run::{Simulation, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::sleep;

const SOURCE: &str = "zero-ttl.source";
const TARGET: &str = "zero-ttl";

pub async fn run(simulation: Arc<Simulation>) {
    let mut seen_unmarked = BTreeSet::new();
    while simulation.is_busy() {
        simulation.attempt(TARGET, reject_on_one_connection(&simulation, &mut seen_unmarked)).await;
    }
}

async fn reject_on_one_connection(
    simulation: &Arc<Simulation>,
    seen_unmarked: &mut BTreeSet<MessageId>,
) -> ClientResult {
    let mut random = simulation.new_random();
    let mut client = SimulatedClient::connect_publisher(simulation).await?;
    client.declare_queue(TARGET, &json!({"x-message-ttl": 0})).await?;
    client.declare_queue(SOURCE, &json!({"x-dead-letter-exchange": "", "x-dead-letter-routing-key": TARGET})).await?;
    client.consume(TARGET, 50, &Json::Null).await?;
    client.consume(SOURCE, 1, &Json::Null).await?;
    while simulation.is_busy() {
        match client.next_delivery(Duration::from_millis(100)).await? {
            None => {
                for _ in 0..20 {
                    client.publish("", SOURCE, &simulation.new_message(&mut random));
                }
                while client.next_confirmation().await?.is_some() {}
            }
            Some(received) if received.queue == SOURCE => {
                sleep(span(&mut random, 0..80)).await;
                client.reject(&received, false);
            }
            Some(received) => {
                if !received.is_redelivered && !seen_unmarked.insert(received.id) {
                    simulation.broken_for(received.id, Promise::Compatibility, "has died twice without `redelivered`");
                }
                client.ack(&received);
            }
        }
    }
    Ok(())
}
