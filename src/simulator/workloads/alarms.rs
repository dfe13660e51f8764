//! Raises an alarm after all other work has ended. Publishers have to be told, and it has to end without an operator.

use std::sync::Arc;
use std::time::Duration;

use serde_json::Value as Json;

use super::drain;
use crate::simulator::client::{ClientResult, SimulatedClient};
use crate::simulator::machine::DISK_FREE_LIMIT;
use crate::simulator::run::Simulation;
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};

const QUEUE: &str = "alarms";
/// How long a node may take to raise an alarm, or to clear one.
const REACTION_TIME: Duration = Duration::from_secs(6);
/// Room for both files of the journal at their usual size, and for some backlog.
const ROOM: u64 = 28 << 20;

pub async fn run(simulation: &Arc<Simulation>) {
    simulation.faults.recovery().await;
    simulation.require(QUEUE, raise_an_alarm(simulation)).await;
}

async fn raise_an_alarm(simulation: &Arc<Simulation>) -> ClientResult {
    let mut random = simulation.new_random();
    let mut client = SimulatedClient::connect_publisher(simulation).await?;
    client.declare_queue(QUEUE, &Json::Null).await?;
    // A cluster answers a bad disk with a failover, which the other workloads have seen.
    let is_alone = simulation.machines.len() == 1;
    let disk = &simulation.machines[0].disk;
    match random.u8(..12) {
        0 if is_alone => {
            simulation.trace.note("a backlog fills the disk");
            let quota = disk.used() + ROOM + DISK_FREE_LIMIT;
            disk.change_faults(|faults| faults.quota = Some(quota));
            fill_until_blocked(simulation, &mut client, &mut random).await?;
            drain(simulation, QUEUE).await?;
        }
        1..5 if is_alone => {
            simulation.trace.note("every write fails");
            disk.change_faults(|faults| faults.failure_percent = 100);
            // The first message meets the fault, and the second the alarm.
            client.publish("", QUEUE, &simulation.new_message(&mut random));
            client.receive_within(Duration::from_secs(2)).await?;
            client.publish("", QUEUE, &simulation.new_message(&mut random));
            await_blocked(simulation, &mut client, true).await?;
            if client.unconfirmed_count() < 2 {
                simulation.broken(Promise::ConfirmMeansSynced, "a message is confirmed although every write fails");
            }
            disk.change_faults(|faults| faults.failure_percent = 0);
        }
        _ => {
            simulation.trace.note("memory runs out");
            set_memory_exhausted(simulation, true);
            sleep(Duration::from_secs(2)).await;
            client.publish("", QUEUE, &simulation.new_message(&mut random));
            await_blocked(simulation, &mut client, true).await?;
            set_memory_exhausted(simulation, false);
        }
    }
    await_blocked(simulation, &mut client, false).await?;
    while client.next_confirmation().await?.is_some() {}
    client.publish_confirmed("", QUEUE, &simulation.new_message(&mut random)).await.map(drop)
}

fn set_memory_exhausted(simulation: &Simulation, exhausted: bool) {
    for machine in &simulation.machines {
        machine.host().set_memory_exhausted(exhausted);
    }
}

async fn await_blocked(simulation: &Simulation, client: &mut SimulatedClient, blocked: bool) -> ClientResult {
    let deadline = Instant::now() + REACTION_TIME;
    while client.is_blocked != blocked {
        if client.receive_within(deadline - Instant::now()).await?.is_none() {
            let how =
                if blocked { "a publisher is not told that it is blocked" } else { "an alarm outlasts its cause" };
            simulation.broken(Promise::AlarmsEnd, how);
        }
    }
    Ok(())
}

async fn fill_until_blocked(
    simulation: &Simulation,
    client: &mut SimulatedClient,
    random: &mut fastrand::Rng,
) -> ClientResult {
    // Transient messages reach the disk only if they do not fit in memory.
    let is_persistent = simulation.memory_budget as u64 > ROOM || random.bool();
    for _ in 0..1000 {
        let mut message = simulation.new_message(random);
        message.size = 100_000;
        message.is_persistent = is_persistent;
        client.publish("", QUEUE, &message);
        while client.unconfirmed_count() > 0 && !client.is_blocked {
            client.receive_within(REACTION_TIME).await?.ok_or(crate::sys::clock::TimedOut)?;
        }
        if client.is_blocked {
            return Ok(());
        }
        sleep(Duration::from_millis(20)).await;
    }
    simulation.broken(Promise::AlarmsEnd, "a full disk does not block publishers")
}
