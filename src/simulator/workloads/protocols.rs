//! A sender and a receiver of AMQP 1.0, MQTT or STOMP, which may be on different nodes.
//!
//! Every message that the sender has had acknowledged arrives, whatever fails. While both connections last, each
//! message arrives once and in order, and a connection may be lost only through a fault of its own node.

use std::collections::{BTreeMap, VecDeque};
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::perf::minimal::{BrokerRefusal, ClientNews, ClientPlan, ClientPurpose, MinimalClient, OtherProtocol};
use crate::simulator::client::{ClientError, ClientResult, REPLY_TIMEOUT, SimulatedClient};
use crate::simulator::login_service::OUTSIDE_USER;
use crate::simulator::machine::{AMQP_PORT, MQTT_PORT, PASSWORD, STOMP_PORT, USER};
use crate::simulator::messages::{MessageId, identify_body};
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep, timeout};
use crate::sys::net::TcpStream;

/// Longer than a client waits for a leader.
const PATIENCE: Duration = Duration::from_secs(40);

type ProtocolClient = MinimalClient<TcpStream>;

struct ProtocolWorkload {
    simulation: Arc<Simulation>,
    random: fastrand::Rng,
    protocol: OtherProtocol,
    /// The present queue or topic. Each pair of clients has its own, since a lost receiver can stay subscribed for a while.
    name: String,
    qos: u8,
    /// The messages that have been acknowledged to a sender, and have not arrived, each with its queue or topic.
    owed: BTreeMap<MessageId, String>,
    /// What the present sender has sent, in order, that has not arrived.
    expected: VecDeque<MessageId>,
    /// The faults are over, and what was not acknowledged may come again.
    is_collecting: bool,
}

pub async fn run(simulation: Arc<Simulation>, protocol: OtherProtocol) {
    let mut random = simulation.new_random();
    let mut workload = ProtocolWorkload {
        simulation: simulation.clone(),
        protocol,
        name: format!("{protocol:?}").to_lowercase(),
        qos: random.u8(1..=2),
        owed: BTreeMap::new(),
        expected: VecDeque::new(),
        is_collecting: false,
        random,
    };
    let name = workload.name.clone();
    for number in (0..).take_while(|_| simulation.is_busy()) {
        workload.name = format!("{name}-{number}");
        simulation.attempt(&name, workload.work()).await;
    }
    simulation.faults.recovery().await;
    simulation.require(&name, workload.collect_the_rest()).await;
}

impl ProtocolWorkload {
    /// A node that is stopping, or has no leader, words its close as an error.
    fn failure(&self, error: anyhow::Error) -> ClientError {
        if !error.is::<std::io::Error>() && !error.is::<BrokerRefusal>() {
            self.simulation.broken(Promise::Compatibility, format_args!("{}: {error:#}", self.name));
        }
        ClientError::Lost(error.to_string())
    }

    async fn connect(&mut self, node: Ipv4Addr, role: ClientPurpose) -> ClientResult<ProtocolClient> {
        let port = match self.protocol {
            OtherProtocol::Amqp10 => AMQP_PORT,
            OtherProtocol::Mqtt => MQTT_PORT,
            OtherProtocol::Stomp => STOMP_PORT,
        };
        let plan = ClientPlan {
            protocol: self.protocol,
            user: pick(&mut self.random, &[USER, OUTSIDE_USER]).into(),
            password: PASSWORD.into(),
            vhost: "/".into(),
            name: format!("{}-{role:?}", self.name),
            destination: self.name.clone(),
            role,
            qos: self.qos,
            is_persistent: true,
            prefetch: pick(&mut self.random, &[4, 100]),
        };
        let stream = timeout(REPLY_TIMEOUT, TcpStream::connect(&format!("{node}:{port}"))).await??;
        let mut client = MinimalClient::new(stream, plan);
        while !client.is_ready {
            self.exchange(&mut client, REPLY_TIMEOUT).await?;
        }
        Ok(client)
    }

    /// Returns how many messages have been acknowledged.
    async fn exchange(&mut self, client: &mut ProtocolClient, patience: Duration) -> ClientResult<u64> {
        let (mut accepted, mut refused, mut arrived) = (0, 0, Vec::new());
        let mut take = |news: ClientNews<'_>| match news {
            ClientNews::Answered { count, is_accepted } => {
                *if is_accepted { &mut accepted } else { &mut refused } += count
            }
            ClientNews::Delivery { body, .. } => arrived.push(identify_body(body)),
            ClientNews::Ready | ClientNews::Closed => {}
        };
        let outcome = timeout(patience, client.exchange(&mut take)).await;
        arrived.into_iter().for_each(|id| self.note_arrival(id));
        outcome?.map_err(|error| self.failure(error))?;
        if refused > 0 {
            return Err(ClientError::Lost(format!("{refused} of its messages are refused")));
        }
        Ok(accepted)
    }

    fn note_arrival(&mut self, id: Option<MessageId>) {
        let Some(id) = id else {
            self.simulation.broken(Promise::Accounting, format_args!("{} has altered a body", self.name))
        };
        self.owed.remove(&id);
        if !self.is_collecting && self.expected.pop_front() != Some(id) {
            self.simulation.broken_for(id, Promise::Accounting, format_args!("has come out of turn in {}", self.name));
        }
    }

    async fn work(&mut self) -> ClientResult {
        if self.protocol != OtherProtocol::Mqtt {
            SimulatedClient::connect(&self.simulation).await?.declare_queue(&self.name, &json!({})).await?;
        }
        self.expected.clear();
        let nodes = [self.simulation.random_node(), self.simulation.random_node()];
        let start = Instant::now();
        let mut receiver = self.connect(nodes[0], ClientPurpose::Receiver).await?;
        let mut sender = self.connect(nodes[1], ClientPurpose::Sender).await?;
        self.simulation.trace.note(format_args!("{} on {nodes:?} at QoS {}", self.name, self.qos));
        let outcome = self.converse(&mut sender, &mut receiver).await;
        if let Err(error) = &outcome
            && !self.simulation.faults.may_have_closed_clients(&nodes, start)
        {
            self.simulation.broken(Promise::Compatibility, format_args!("{} on {nodes:?} {error}", self.name));
        }
        outcome
    }

    async fn converse(&mut self, sender: &mut ProtocolClient, receiver: &mut ProtocolClient) -> ClientResult {
        while self.simulation.is_busy() {
            self.send_some(sender).await?;
            while !self.expected.is_empty() {
                // The last acknowledgements wait for the next round, so that some are owed at a failover.
                receiver.acknowledge();
                self.exchange(receiver, PATIENCE).await?;
            }
            sleep(span(&mut self.random, 0..60)).await;
        }
        receiver.acknowledge();
        for client in [sender, receiver] {
            client.close();
            while !client.is_closed {
                self.exchange(client, PATIENCE).await?;
            }
        }
        Ok(())
    }

    async fn send_some(&mut self, sender: &mut ProtocolClient) -> ClientResult {
        let mut unanswered = VecDeque::new();
        let mut unsent = self.random.u8(1..12);
        while unsent > 0 || !unanswered.is_empty() {
            while unsent > 0
                && let message = self.simulation.new_message(&mut self.random)
                && sender.room(message.size) > 0
            {
                sender.send(&message.body());
                unanswered.push_back(message.id);
                self.expected.push_back(message.id);
                unsent -= 1;
            }
            let accepted = self.exchange(sender, PATIENCE).await?;
            self.owed.extend(unanswered.drain(..accepted as usize).map(|id| (id, self.name.clone())));
        }
        Ok(())
    }

    async fn collect_the_rest(&mut self) -> ClientResult {
        self.is_collecting = true;
        while let Some(name) = self.owed.values().next() {
            self.name = name.clone();
            let mut receiver = self.connect(self.simulation.random_node(), ClientPurpose::Receiver).await?;
            while let Some((&id, _)) = self.owed.iter().find(|(_, name)| **name == self.name) {
                receiver.acknowledge();
                if let Err(error) = self.exchange(&mut receiver, PATIENCE).await {
                    self.simulation.broken_for(
                        id,
                        Promise::ConfirmMeansSynced,
                        format_args!("is lost: {} {error}", self.name),
                    );
                }
            }
        }
        Ok(())
    }
}
