//! A queue and a stream move here from another broker, which crashes too. Their clients change sides again and again.
//! No confirmed message may be lost, and an offset of the stream means the same message on both sides.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::{CHECK_TIMEOUT, QUIET_TIME};
use crate::simulator::client::{ClientError, ClientResult, Confirmation, SimulatedClient};
use crate::simulator::machine::{Ending, HTTP_PORT, OLD_VHOST, PASSWORD, USER};
use crate::simulator::management::request;
use crate::simulator::messages::MessageId;
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};
use crate::sys::simulated::Crash;

const WHO: &str = "migration";
const EXCHANGE: &str = "amq.fanout";
const QUEUE: &str = "moving";
const STREAM: &str = "moving.stream";
const RETRY_PAUSE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy)]
enum ClientRole {
    Publisher,
    Consumer(&'static str),
}

struct MovingSystem {
    simulation: Arc<Simulation>,
    confirmed: Mutex<BTreeSet<MessageId>>,
    consumed: Mutex<BTreeSet<MessageId>>,
    by_offset: Mutex<BTreeMap<i64, MessageId>>,
}

pub async fn run(simulation: Arc<Simulation>) {
    let own = simulation.clone();
    tokio::spawn(async move { own.old_broker.keep_running(&own).await });
    let system = MovingSystem {
        simulation: simulation.clone(),
        confirmed: Mutex::default(),
        consumed: Mutex::default(),
        by_offset: Mutex::default(),
    };
    while system.start().await.is_err() {
        sleep(RETRY_PAUSE).await;
    }
    let crash_old_broker = async {
        let mut random = simulation.new_random();
        while simulation.is_busy() {
            sleep(span(&mut random, 1000..10_000)).await;
            let ending = pick(
                &mut random,
                &[Ending::Stop, Ending::Crash(Crash::ProcessKilled), Ending::Crash(Crash::PowerLost)],
            );
            simulation.old_broker.interrupt(ending, span(&mut random, 0..1000)).await;
        }
    };
    tokio::join!(
        crash_old_broker,
        system.on_changing_sides(ClientRole::Publisher),
        system.on_changing_sides(ClientRole::Consumer(QUEUE)),
        system.on_changing_sides(ClientRole::Consumer(STREAM)),
    );

    simulation.faults.recovery().await;
    system.finish().await;
    for queue in [QUEUE, STREAM] {
        simulation.require(WHO, async { system.consume(system.connect(false).await?, queue, None).await }).await;
    }
    let in_stream = system.by_offset.lock().values().copied().collect();
    for (found, place) in [(&*system.consumed.lock(), "queue"), (&in_stream, "stream")] {
        if let Some(id) = system.confirmed.lock().difference(found).next() {
            simulation.broken_for(
                *id,
                Promise::ConfirmMeansSynced,
                format!("is missing from its {place} after a migration"),
            );
        }
    }
}

impl MovingSystem {
    async fn connect(&self, to_old: bool) -> ClientResult<SimulatedClient> {
        let node = if to_old { self.simulation.old_broker.address } else { self.simulation.random_node() };
        SimulatedClient::connect_to(&self.simulation, node, OLD_VHOST).await
    }

    async fn start(&self) -> ClientResult {
        let mut client = self.connect(true).await?;
        for (queue, kind) in [(QUEUE, "classic"), (STREAM, "stream")] {
            client.declare_queue(queue, &json!({ "x-queue-type": kind })).await?;
            client.bind(queue, EXCHANGE, "").await?;
        }
        let url = format!("http://{USER}:{PASSWORD}@{}:{HTTP_PORT}", client.node);
        self.publish(client, Instant::after(Duration::from_millis(500))).await?;
        request(self.simulation.random_node(), "POST", "/api/migration/start", &json!({ "url": url })).await.map(drop)
    }

    /// The old broker's crashes are not among the run's faults, so here a lost connection is always expected.
    async fn on_changing_sides(&self, role: ClientRole) {
        let mut random = self.simulation.new_random();
        while self.simulation.is_busy() {
            let until = Instant::after(span(&mut random, 500..5000));
            let outcome = match (self.connect(random.bool()).await, role) {
                (Ok(client), ClientRole::Publisher) => self.publish(client, until).await,
                (Ok(client), ClientRole::Consumer(queue)) => self.consume(client, queue, Some(until)).await,
                (Err(error), _) => Err(error),
            };
            if let Err(error @ ClientError::Refused { .. }) = outcome {
                self.simulation.broken(Promise::Compatibility, format_args!("{WHO} {error}"));
            }
            sleep(span(&mut random, 0..400)).await;
        }
    }

    async fn publish(&self, mut client: SimulatedClient, until: Instant) -> ClientResult {
        let mut random = self.simulation.new_random();
        client.enable_confirms().await?;
        while Instant::now() < until {
            let message = self.simulation.new_message(&mut random);
            if client.publish_confirmed(EXCHANGE, "key", &message).await? == Confirmation::Accepted {
                self.confirmed.lock().insert(message.id);
            }
            sleep(span(&mut random, 0..150)).await;
        }
        Ok(())
    }

    /// Without `until`, it reads all that there is.
    async fn consume(&self, mut client: SimulatedClient, queue: &str, until: Option<Instant>) -> ClientResult {
        let arguments = if queue == STREAM { json!({ "x-stream-offset": "first" }) } else { Json::Null };
        client.consume(queue, 20, &arguments).await?;
        let mut by_offset = BTreeMap::new();
        while until.is_none_or(|until| Instant::now() < until) {
            let Some(received) = client.next_delivery(QUIET_TIME).await? else { break };
            match received.headers.get("x-stream-offset").and_then(|offset| offset.as_integer()) {
                Some(offset) if *self.by_offset.lock().entry(offset).or_insert(received.id) != received.id => {
                    self.simulation.broken_for(
                        received.id,
                        Promise::Compatibility,
                        "has an offset that another message had",
                    );
                }
                Some(offset) => drop(by_offset.insert(offset, received.id)),
                None => drop(self.consumed.lock().insert(received.id)),
            }
            client.ack(&received);
        }
        if until.is_none() && queue == STREAM {
            *self.by_offset.lock() = by_offset;
        }
        Ok(())
    }

    /// The old broker may still be starting, and may still list a client that has gone.
    async fn finish(&self) {
        let deadline = Instant::after(CHECK_TIMEOUT);
        loop {
            match request(self.simulation.random_node(), "POST", "/api/migration/finish", &json!({})).await {
                Ok(_) | Err(ClientError::Refused { code: 404, .. }) => return,
                Err(error) if Instant::now() > deadline => {
                    self.simulation.broken(Promise::AlarmsEnd, format_args!("the migration does not finish: {error}"))
                }
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }
}
