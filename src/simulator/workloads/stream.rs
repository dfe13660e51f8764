//! A stream is read from random offsets. An offset must always give the same message, whatever happens in between.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::json;

use super::QUIET_TIME;
use crate::simulator::client::{ClientResult, SimulatedClient};
use crate::simulator::messages::MessageId;
use crate::simulator::run::{Simulation, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::sleep;

const QUEUE: &str = "stream";

struct StreamReaders {
    simulation: Arc<Simulation>,
    confirmed: Mutex<BTreeSet<MessageId>>,
    by_offset: Mutex<BTreeMap<i64, MessageId>>,
}

pub async fn run(simulation: Arc<Simulation>) {
    let arguments = json!({"x-queue-type": "stream", "x-max-age": "30m"});
    let declare = async || SimulatedClient::connect(&simulation).await?.declare_queue(QUEUE, &arguments).await;
    while simulation.attempt(QUEUE, declare()).await.is_none() {}

    let workload =
        StreamReaders { simulation: simulation.clone(), confirmed: Mutex::default(), by_offset: Mutex::default() };
    let publish = async {
        while simulation.is_busy() {
            simulation.attempt(QUEUE, workload.publish()).await;
        }
    };
    let read = async {
        let mut random = simulation.new_random();
        while simulation.is_busy() {
            let known = workload.by_offset.lock().keys().last().copied().unwrap_or(0);
            let start = if random.u8(..4) == 0 { random.i64(0..=known) } else { known };
            simulation.attempt(QUEUE, workload.read(start, random.usize(1..200))).await;
            sleep(span(&mut random, 0..500)).await;
        }
    };
    tokio::join!(publish, read);

    simulation.faults.recovery().await;
    let stored = simulation.require(QUEUE, workload.read(0, usize::MAX)).await;
    let read_earlier = workload.by_offset.lock().values().copied().collect();
    if let Some(id) = workload.confirmed.lock().union(&read_earlier).find(|id| !stored.contains(id)) {
        simulation.broken_for(
            *id,
            Promise::ConfirmMeansSynced,
            "was confirmed or read, and is missing from its stream",
        );
    }
}

impl StreamReaders {
    async fn publish(&self) -> ClientResult {
        let mut random = self.simulation.new_random();
        let mut client = SimulatedClient::connect_publisher(&self.simulation).await?;
        while self.simulation.is_busy() {
            for _ in 0..random.u8(1..6) {
                // A stream keeps transient messages too.
                let mut message = self.simulation.new_message(&mut random);
                message.is_persistent = random.bool();
                client.publish("", QUEUE, &message);
            }
            while let Some((id, _)) = client.next_confirmation().await? {
                self.confirmed.lock().insert(id);
            }
            sleep(span(&mut random, 0..150)).await;
        }
        Ok(())
    }

    /// Reads up to `count` messages from the offset `start`.
    async fn read(&self, start: i64, count: usize) -> ClientResult<BTreeSet<MessageId>> {
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        client.consume(QUEUE, 30, &json!({"x-stream-offset": start})).await?;
        let mut read = BTreeSet::new();
        for offset in (start..).take(count) {
            let Some(received) = client.next_delivery(QUIET_TIME).await? else { break };
            let broken = |promise, how: &str| self.simulation.broken_for(received.id, promise, how);
            if received.headers.get("x-stream-offset").and_then(|offset| offset.as_integer()) != Some(offset) {
                broken(Promise::Compatibility, &format!("comes in place of the offset {offset}"));
            }
            if *self.by_offset.lock().entry(offset).or_insert(received.id) != received.id || !read.insert(received.id) {
                broken(Promise::ConfirmMeansSynced, &format!("is at the offset {offset}, where another was read"));
            }
            client.ack(&received);
        }
        Ok(read)
    }
}
