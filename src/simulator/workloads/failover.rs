//! Clients that never reconnect, on queues of their own. For as long as their connections last, they know exactly what
//! has to arrive: nothing is lost, doubled or reordered, and every request gets its true answer. A connection may be
//! lost only through a fault of its own node.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::protocol::amqp091::codec::method::*;
use crate::simulator::client::{ClientError, ClientResult, Confirmation, Received, SimulatedClient};
use crate::simulator::login_service::OUTSIDE_USER;
use crate::simulator::machine::USER;
use crate::simulator::messages::{MessageId, Outgoing};
use crate::simulator::run::{Simulation, pick, span};
use crate::simulator::trace::Promise;
use crate::sys::clock::{Instant, sleep};
use crate::vhost::REPLY_TO;

const WORKLOAD: &str = "failover";
/// Longer than a client waits for a leader.
const PATIENCE: Duration = Duration::from_secs(40);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Publishing {
    Plain,
    WithConfirms,
    InTransactions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Taking {
    WithAcks,
    WithoutAcks,
    ByGets,
    FromStream,
    DirectReplies,
}

/// A sender and a receiver, which may be on different nodes.
struct ClientPair {
    simulation: Arc<Simulation>,
    random: fastrand::Rng,
    sender: SimulatedClient,
    receiver: SimulatedClient,
    publishing: Publishing,
    taking: Taking,
    /// The exchange and the key that reach the receiver.
    route: (String, String),
    queue: String,
    expected: VecDeque<MessageId>,
    /// Deliveries that the receiver keeps for a while before it acks them.
    held: Vec<Received>,
}

pub async fn run(simulation: Arc<Simulation>, name: String) {
    for number in 0.. {
        if !simulation.is_busy() {
            break;
        }
        let nodes = [simulation.random_node(), simulation.random_node()];
        let start = Instant::now();
        let work = async {
            let mut pair = ClientPair::connect(&simulation, nodes, &format!("{name}.{number}")).await?;
            let outcome = pair.work().await;
            if let Err(error @ ClientError::Lost(_)) = &outcome
                && !simulation.faults.may_have_closed_clients(&nodes, start)
            {
                simulation.broken(Promise::Compatibility, format_args!("{name}.{number} on {nodes:?} {error}"));
            }
            outcome
        };
        simulation.attempt(WORKLOAD, work).await;
    }
}

impl ClientPair {
    async fn connect(simulation: &Arc<Simulation>, nodes: [std::net::Ipv4Addr; 2], name: &str) -> ClientResult<Self> {
        let mut random = simulation.new_random();
        let user = pick(&mut random, &[USER, OUTSIDE_USER]);
        let mut sender = SimulatedClient::connect_as(simulation, nodes[0], "/", user).await?;
        let mut receiver = SimulatedClient::connect_as(simulation, nodes[1], "/", user).await?;
        sender.patience = PATIENCE;
        receiver.patience = PATIENCE;
        let publishing = pick(&mut random, &[Publishing::Plain, Publishing::WithConfirms, Publishing::InTransactions]);
        let takings =
            [Taking::WithAcks, Taking::WithoutAcks, Taking::ByGets, Taking::FromStream, Taking::DirectReplies];
        let taking = pick(&mut random, &takings);
        simulation.trace.note(format_args!("{name} on {nodes:?} as {user}: {publishing:?}, {taking:?}"));
        Ok(Self {
            simulation: simulation.clone(),
            route: (name.into(), String::new()),
            queue: name.into(),
            expected: VecDeque::new(),
            held: Vec::new(),
            random,
            sender,
            receiver,
            publishing,
            taking,
        })
    }

    async fn work(&mut self) -> ClientResult {
        self.set_up().await?;
        while self.simulation.is_busy() {
            let count = self.random.u8(1..12);
            let (exchange, key) = self.route.clone();
            let sent = self.send(&exchange, &key, count, Confirmation::Accepted).await?;
            self.expected.extend(sent);
            match self.random.u8(..8) {
                0 => self.count_removed().await?,
                1 => drop(self.send("", "nowhere", 2, Confirmation::Returned).await?),
                _ => {}
            }
            while !self.expected.is_empty() && self.random.u8(..40) > 0 {
                self.take().await?;
            }
            sleep(span(&mut self.random, 0..30)).await;
        }
        while !self.expected.is_empty() {
            self.take().await?;
        }
        self.check_nothing_is_left().await
    }

    async fn set_up(&mut self) -> ClientResult {
        if self.taking == Taking::DirectReplies {
            self.route = (String::new(), self.open_reply_address().await?);
        } else {
            self.declare_route().await?;
        }
        match self.publishing {
            Publishing::Plain => Ok(()),
            Publishing::WithConfirms => self.sender.enable_confirms().await,
            Publishing::InTransactions => self.sender.call(Method::TxSelect(TxSelect {})).await.map(drop),
        }
    }

    /// The exchange is not durable, and the queue is exclusive unless it is a stream.
    async fn declare_route(&mut self) -> ClientResult {
        let exchange = self.route.0.as_bytes();
        let declare = ExchangeDeclare { exchange, kind: b"fanout", ..ExchangeDeclare::default() };
        self.receiver.call(Method::ExchangeDeclare(declare)).await?;
        if self.taking == Taking::FromStream {
            self.receiver.declare_queue(&self.queue, &json!({"x-queue-type": "stream"})).await?;
        } else {
            self.queue = self.receiver.declare_exclusive_queue(&json!({})).await?;
        }
        self.receiver.bind(&self.queue, &self.route.0, "").await?;
        match self.taking {
            Taking::WithAcks | Taking::FromStream => self.receiver.consume(&self.queue, 8, &json!({})).await,
            Taking::WithoutAcks => self.receiver.consume_without_acks(&self.queue).await,
            Taking::ByGets | Taking::DirectReplies => Ok(()),
        }
    }

    /// Has the receiver find out its own address, by sending itself a request.
    async fn open_reply_address(&mut self) -> ClientResult<String> {
        self.receiver.consume_without_acks(REPLY_TO).await?;
        let queue = self.receiver.declare_exclusive_queue(&json!({})).await?;
        let request = Outgoing { wants_direct_reply: true, ..self.simulation.new_message(&mut self.random) };
        self.receiver.publish("", &queue, &request);
        let Some(received) = self.receiver.get(&queue).await? else { self.broken(request.id, "is lost") };
        self.receiver.ack(&received);
        Ok(received.reply_to)
    }

    fn broken(&self, id: MessageId, how: impl std::fmt::Display) -> ! {
        self.simulation.broken_for(id, Promise::Accounting, format_args!("{how} in {}", self.queue))
    }

    /// Publishes `count` messages, which should each get `answer`. Returns those that have not been rolled back.
    async fn send(
        &mut self,
        exchange: &str,
        key: &str,
        count: u8,
        answer: Confirmation,
    ) -> ClientResult<Vec<MessageId>> {
        let mut sent = Vec::new();
        for _ in 0..count {
            let message =
                Outgoing { is_persistent: self.random.bool(), ..self.simulation.new_message(&mut self.random) };
            self.sender.publish(exchange, key, &message);
            sent.push(message.id);
            if self.random.u8(..10) == 0 {
                self.sender.round_trip().await?;
            }
        }
        match self.publishing {
            Publishing::Plain if answer == Confirmation::Accepted => self.sender.flush().await?,
            Publishing::Plain => self.sender.round_trip().await?,
            Publishing::WithConfirms => {
                while let Some((id, confirmation)) = self.sender.next_confirmation().await? {
                    if confirmation != answer {
                        // The queue may have gone with its owner.
                        self.receiver.round_trip().await?;
                        self.broken(id, format_args!("is {confirmation:?} and not {answer:?}"));
                    }
                }
                return Ok(sent);
            }
            Publishing::InTransactions if self.random.u8(..8) == 0 => {
                return self.sender.call(Method::TxRollback(TxRollback {})).await.map(|_| Vec::new());
            }
            Publishing::InTransactions => drop(self.sender.call(Method::TxCommit(TxCommit {})).await?),
        }
        let returned = std::mem::take(&mut self.sender.returned);
        if answer == Confirmation::Returned && returned != sent {
            self.receiver.round_trip().await?;
            self.broken(sent[0], format_args!("and the next are returned as {returned:?}"));
        }
        Ok(sent)
    }

    /// Fills a new queue, which then refuses more, and checks the counts of a purge and of its deletion.
    async fn count_removed(&mut self) -> ClientResult {
        let arguments = json!({"x-max-length": 3, "x-overflow": "reject-publish"});
        let queue = self.sender.declare_exclusive_queue(&arguments).await?;
        let name = queue.as_bytes();
        let sent = self.send("", &queue, 3, Confirmation::Accepted).await?;
        if self.publishing == Publishing::WithConfirms {
            self.send("", &queue, 2, Confirmation::Nacked).await?;
        }
        let purged = self.sender.call(Method::QueuePurge(QueuePurge { queue: name, ..Default::default() })).await?;
        let later = self.send("", &queue, 2, Confirmation::Accepted).await?;
        let deleted = self.sender.call(Method::QueueDelete(QueueDelete { queue: name, ..Default::default() })).await?;
        let purged = QueuePurgeOk::parse(&purged).unwrap_or_default().message_count as usize;
        let deleted = QueueDeleteOk::parse(&deleted).unwrap_or_default().message_count as usize;
        if (purged, deleted) != (sent.len(), later.len()) {
            let how = format_args!("{queue} has had {sent:?} and {later:?}, but counts {purged} and {deleted}");
            self.simulation.broken(Promise::Compatibility, how);
        }
        Ok(())
    }

    /// Takes the next message, which has to be the next that was sent.
    async fn take(&mut self) -> ClientResult {
        let Some(expected) = self.expected.pop_front() else { return Ok(()) };
        let received = self.next(expected).await?;
        if received.id != expected {
            self.broken(received.id, format_args!("has come in the place of {expected}"));
        } else if received.is_redelivered && self.simulation.faults.are_all_hand_overs() {
            self.broken(expected, "is flagged as redelivered");
        }
        match self.taking {
            Taking::WithoutAcks | Taking::DirectReplies => return Ok(()),
            Taking::ByGets if self.random.u8(..6) == 0 => {
                self.receiver.reject(&received, true);
                let again = self.next(expected).await?;
                if again.id != expected || !again.is_redelivered {
                    self.broken(expected, format_args!("has been requeued, and {again:?} has come"));
                }
                self.held.push(again);
            }
            _ => self.held.push(received),
        }
        while self.held.len() > self.random.usize(..6) {
            let settled = self.held.swap_remove(self.random.usize(..self.held.len()));
            self.receiver.ack(&settled);
        }
        self.receiver.flush().await
    }

    async fn next(&mut self, expected: MessageId) -> ClientResult<Received> {
        let mut has_been_sent = false;
        loop {
            let received = match self.taking {
                Taking::ByGets => self.receiver.get(&self.queue).await?,
                _ => self.receiver.next_delivery(Duration::from_secs(if has_been_sent { 20 } else { 1 })).await?,
            };
            match received {
                Some(received) => return Ok(received),
                None if has_been_sent => self.check_missing(expected).await?,
                // This fails if the message has been lost with the sender's connection.
                None => self.sender.round_trip().await?,
            }
            has_been_sent = true;
        }
    }

    /// Fails the run, unless a lost connection or a wait for a leader explains why a message has not come.
    async fn check_missing(&mut self, expected: MessageId) -> ClientResult {
        self.receiver.round_trip().await?;
        if self.taking == Taking::ByGets
            || !self.simulation.faults.disturbed_since(Instant::now()) && self.is_quiet().await?
        {
            self.broken(expected, "is lost");
        }
        Ok(())
    }

    async fn is_quiet(&mut self) -> ClientResult<bool> {
        self.receiver.receive_within(super::QUIET_TIME).await?;
        Ok(self.receiver.deliveries_waiting() == 0)
    }

    async fn check_nothing_is_left(&mut self) -> ClientResult {
        for held in std::mem::take(&mut self.held) {
            self.receiver.ack(&held);
        }
        self.sender.round_trip().await?;
        self.receiver.call(Method::BasicRecover(BasicRecover { requeue: true })).await?;
        let extra = match self.taking {
            Taking::ByGets => self.receiver.get(&self.queue).await?,
            _ => self.receiver.next_delivery(super::QUIET_TIME).await?,
        };
        extra.map_or(Ok(()), |extra| self.broken(extra.id, "has come again"))
    }
}
