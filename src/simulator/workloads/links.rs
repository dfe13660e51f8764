//! Messages pass a shovel, a federated exchange and a federated queue in a row. Each end is a session of the leader, or a
//! connection to any node. None may be lost, and without faults none comes twice or out of order.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value as Json, json};

use super::CHECK_TIMEOUT;
use crate::simulator::client::{ClientResult, Confirmation, SimulatedClient};
use crate::simulator::machine::{AMQP_PORT, PASSWORD, USER};
use crate::simulator::management::{request, set_policy};
use crate::simulator::messages::MessageId;
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};

const WHO: &str = "links";
/// The way of a message, in order. The second and third are exchanges.
const FIRST: &str = "links.first";
const UPSTREAM_EXCHANGE: &str = "links.upstream";
const FEDERATED_EXCHANGE: &str = "links.federated";
const UPSTREAM_QUEUE: &str = "links.waiting";
const LAST: &str = "links.last";
const SHOVEL_PATH: &str = "/api/parameters/shovel/%2F/links";

struct LinkChain {
    simulation: Arc<Simulation>,
    confirmed: Mutex<BTreeSet<MessageId>>,
    received: Mutex<BTreeSet<MessageId>>,
}

pub async fn run(simulation: Arc<Simulation>) {
    let chain = LinkChain { simulation: simulation.clone(), confirmed: Mutex::default(), received: Mutex::default() };
    let mut random = simulation.new_random();
    let upstream = json!({
        "uri": chain.random_uris(&mut random),
        "exchange": UPSTREAM_EXCHANGE,
        "queue": UPSTREAM_QUEUE,
        "prefetch-count": pick(&mut random, &[1, 10, 1000]),
        "reconnect-delay": 0.2,
    });
    while simulation.attempt(WHO, chain.define(&upstream)).await != Some(true) {
        sleep(Duration::from_millis(200)).await;
    }
    let publish = async {
        while simulation.is_busy() {
            simulation.attempt(WHO, chain.publish()).await;
        }
    };
    let consume = async {
        while simulation.is_busy() {
            let until = Instant::after(span(&mut random, 200..4000));
            simulation.attempt(WHO, chain.consume(|| Instant::now() > until)).await;
            // A shovel that is replaced settles what it has in flight.
            simulation.attempt(WHO, chain.define_shovel()).await;
            sleep(span(&mut random, 0..500)).await;
        }
    };
    tokio::join!(publish, consume);

    simulation.faults.recovery().await;
    let missing = || chain.confirmed.lock().difference(&chain.received.lock()).next().copied();
    let deadline = Instant::after(CHECK_TIMEOUT);
    simulation.require(WHO, chain.consume(|| missing().is_none() || Instant::now() > deadline)).await;
    if let Some(id) = missing() {
        simulation.broken_for(id, Promise::ConfirmMeansSynced, "was confirmed, and has not come through the links");
    }
}

impl LinkChain {
    fn random_uris(&self, random: &mut fastrand::Rng) -> Json {
        let machines = self.simulation.machines.iter();
        let remote = machines.map(|node| {
            format!("amqp://{USER}:{PASSWORD}@{}:{AMQP_PORT}?heartbeat=2&connection_timeout=2000", node.address)
        });
        if random.bool() { "amqp://".into() } else { remote.collect() }
    }

    async fn define_shovel(&self) -> ClientResult {
        let random = &mut self.simulation.new_random();
        let value = json!({
            "src-uri": self.random_uris(random),
            "src-queue": FIRST,
            "src-prefetch-count": pick(random, &[1, 10, 1000]),
            "dest-uri": self.random_uris(random),
            "dest-exchange": UPSTREAM_EXCHANGE,
            "reconnect-delay": 0.2,
        });
        request(self.simulation.random_node(), "PUT", SHOVEL_PATH, &json!({ "value": value })).await.map(drop)
    }

    /// Returns whether both federation links run, so that no message can miss a binding that is still on its way.
    async fn define(&self, upstream: &Json) -> ClientResult<bool> {
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        for queue in [FIRST, UPSTREAM_QUEUE, LAST] {
            client.declare_queue(queue, &Json::Null).await?;
        }
        client.declare_exchange(FEDERATED_EXCHANGE, "topic", &Json::Null).await?;
        client.bind(UPSTREAM_QUEUE, FEDERATED_EXCHANGE, "#").await?;
        request(client.node, "PUT", "/api/parameters/federation-upstream/%2F/links", &json!({ "value": upstream }))
            .await?;
        for (name, kind) in [(FEDERATED_EXCHANGE, "exchanges"), (LAST, "queues")] {
            set_policy(client.node, name, kind, json!({ "federation-upstream": "links" })).await?;
        }
        let links = request(client.node, "GET", "/api/federation-links", &Json::Null).await?;
        if links.matches(r#""status":"running""#).count() < 2 {
            return Ok(false);
        }
        self.define_shovel().await.map(|()| true)
    }

    async fn publish(&self) -> ClientResult {
        let mut random = self.simulation.new_random();
        let mut client = SimulatedClient::connect_publisher(&self.simulation).await?;
        while self.simulation.is_busy() {
            for _ in 0..random.u8(1..5) {
                client.publish("", FIRST, &self.simulation.new_message(&mut random));
            }
            while let Some((id, confirmation)) = client.next_confirmation().await? {
                self.confirmed.lock().extend((confirmation == Confirmation::Accepted).then_some(id));
            }
            sleep(span(&mut random, 0..300)).await;
        }
        Ok(())
    }

    async fn consume(&self, is_done: impl Fn() -> bool) -> ClientResult {
        let mut client = SimulatedClient::connect(&self.simulation).await?;
        client.consume(LAST, 20, &Json::Null).await?;
        while !is_done() {
            let Some(delivery) = client.next_delivery(Duration::from_millis(200)).await? else { continue };
            let mut received = self.received.lock();
            if self.simulation.faults.are_absent() && received.last() >= Some(&delivery.id) {
                self.simulation.broken_for(delivery.id, Promise::Compatibility, "comes twice or late, with no fault");
            }
            received.insert(delivery.id);
            client.ack(&delivery);
        }
        client.close().await
    }
}
