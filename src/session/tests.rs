//! Sessions used in process, with no socket and no protocol.

use std::time::Duration;

use super::*;
use crate::config::Config;
use crate::message::{FieldTable, Message, Properties, Value};
use crate::queue::Settlement;
use crate::store::{CommitLog, CommitReport, Disk, Payload};

/// Each event, as a line of text.
#[derive(Default)]
struct EventLog(Vec<String>);

impl EventSink for EventLog {
    fn event(&mut self, _: u16, event: SessionEvent<'_>) {
        let describe = |delivery: DeliveredMessage<'_>| {
            let again = if delivery.redelivered { " again" } else { "" };
            format!("{} as {}{again}", delivery.message.body().escape_ascii(), delivery.id.0)
        };
        self.0.push(match event {
            SessionEvent::Delivered { delivery, .. } => format!("delivered {}", describe(delivery)),
            SessionEvent::Got { delivery, .. } => format!("got {}", describe(delivery)),
            SessionEvent::GotNothing => "got nothing".into(),
            SessionEvent::Returned { message, .. } => format!("returned {}", message.body().escape_ascii()),
            SessionEvent::Confirmed { last, count } => format!("confirmed {count} through {last}"),
            SessionEvent::Refused { last, count } => format!("refused {count} through {last}"),
            SessionEvent::Cancelled { consumer } => format!("cancelled {consumer}"),
        });
    }
}

/// A session with one channel, on which the durable queue `orders` has been declared.
struct InProcessClient {
    session: Session,
    events: EventLog,
}

impl InProcessClient {
    fn connect(broker: &Arc<Broker>) -> Self {
        let address = ([127, 0, 0, 1], 1).into();
        let peer = Peer::new(address, address);
        let negotiated = Negotiated { user: "guest".into(), ..Negotiated::default() };
        let login = SessionLogin { peer, negotiated, principal: Principal::named("guest").into() };
        let (mut session, _) = Session::open(broker.clone(), login, "/", Arc::default(), None).unwrap();
        let orders = QueueRequest { name: "orders".into(), durable: true, ..QueueRequest::default() };
        session.open_channel(1).unwrap().declare_queue(orders).unwrap();
        Self { session, events: EventLog::default() }
    }

    fn channel(&mut self) -> SessionChannel<'_> {
        self.session.channel(1).unwrap()
    }

    /// Publishes persistent, mandatory messages as one batch.
    fn publish(&mut self, queue: &str, bodies: &[&str]) {
        let persistent = Properties::parse(&[0x10, 0, 2]).unwrap();
        let mut channel = self.session.channel(1).unwrap();
        for body in bodies {
            let message = Message::new(b"", queue.as_bytes(), persistent, body.as_bytes());
            assert!(channel.publish(&mut message.clone(), true, &mut self.events).unwrap());
        }
        assert!(channel.flush(&mut self.events).unwrap());
    }

    fn subscribe(&mut self, credit: u16) {
        let mut channel = self.session.channel(1).unwrap();
        channel.set_credit(Credit::PerConsumer(credit), &mut self.events);
        channel.subscribe(SubscribeRequest { queue: "orders", tag: "worker", ..SubscribeRequest::default() }).unwrap();
    }

    fn ack(&mut self, id: u64) -> Result<()> {
        let mut channel = self.session.channel(1).unwrap();
        channel.settle(DeliveryRange::One(DeliveryId(id)), Settlement::Ack)?;
        channel.flush(&mut self.events).map(drop)
    }

    fn get(&mut self) {
        let mut channel = self.session.channel(1).unwrap();
        channel.begin_get("orders", false).unwrap();
        assert!(channel.poll_get(&mut self.events).unwrap());
    }

    /// Runs rounds until as many events have come as are expected.
    async fn expect(&mut self, expected: &[&str]) {
        loop {
            self.session.begin_round(Instant::now());
            self.session.poll(&mut self.events);
            self.session.take_mail(&mut self.events);
            if self.events.0.len() >= expected.len() {
                return assert_eq!(std::mem::take(&mut self.events.0), expected);
            }
            let woken = crate::sys::clock::timeout(Duration::from_secs(30), self.session.notified()).await;
            assert!(woken.is_ok(), "only {:?} came", self.events.0);
        }
    }
}

struct TemporaryBroker(Arc<Broker>);

impl TemporaryBroker {
    fn open() -> Self {
        let disk = Disk::temporary().unwrap();
        let log = disk.local_log().unwrap();
        Self(
            Broker::open(
                Config::in_memory().into(),
                disk,
                log,
                &crate::broker::BrokerStart::Alone,
                Arc::default(),
                None,
            )
            .unwrap(),
        )
    }

    fn connect(&self) -> InProcessClient {
        InProcessClient::connect(&self.0)
    }
}

impl Drop for TemporaryBroker {
    fn drop(&mut self) {
        self.0.close().ok();
    }
}

/// A log whose commits wait while its lock is held.
struct PausableLog(Box<dyn CommitLog>, Arc<tokio::sync::Mutex<()>>);

impl CommitLog for PausableLog {
    fn commit(&mut self, entry: &Payload, report: &CommitReport) -> crate::store::Result<()> {
        let _not_paused = self.1.blocking_lock();
        self.0.commit(entry, report)
    }
}

#[tokio::test]
async fn a_transient_dead_letter_from_a_quorum_queue_is_delivered_only_after_its_commit() {
    let directory = tempfile::tempdir().unwrap();
    let disk = Disk::open(directory.path()).unwrap();
    let commits = Arc::new(tokio::sync::Mutex::new(()));
    let log = Box::new(PausableLog(disk.local_log().unwrap(), commits.clone()));
    let broker = TemporaryBroker(
        Broker::open(Config::in_memory().into(), disk, log, &crate::broker::BrokerStart::Alone, Arc::default(), None)
            .unwrap(),
    );
    let mut client = broker.connect();
    let arguments = FieldTable::new()
        .with("x-queue-type", Value::text("quorum"))
        .with("x-message-ttl", Value::I32(0))
        .with("x-dead-letter-exchange", Value::text(""))
        .with("x-dead-letter-routing-key", Value::text("orders"));
    let source = QueueRequest { name: "source".into(), durable: true, arguments, ..QueueRequest::default() };
    client.channel().declare_queue(source).unwrap();
    client.subscribe(10);

    let paused = commits.lock().await;
    let mut channel = client.session.channel(1).unwrap();
    assert!(channel.publish(&mut Message::new(b"", b"source", Properties::default(), b"a"), true, &mut ()).unwrap());
    assert!(channel.flush(&mut ()).unwrap());
    assert!(!client.session.take_mail(&mut client.events), "a crash now would make it die again");
    drop(paused);
    client.expect(&["delivered a as 1"]).await;
}

#[tokio::test]
async fn a_batch_is_confirmed_as_one_and_an_unroutable_message_is_returned_first() {
    let broker = TemporaryBroker::open();
    let mut client = broker.connect();
    client.channel().enable_confirms().unwrap();

    client.publish("orders", &["a", "b"]);
    client.expect(&["confirmed 2 through 2"]).await;
    client.publish("nowhere", &["c"]);
    client.expect(&["returned c", "confirmed 1 through 3"]).await;
}

#[tokio::test]
async fn settling_a_delivery_gives_its_credit_back() {
    let broker = TemporaryBroker::open();
    let mut client = broker.connect();
    client.publish("orders", &["a", "b"]);
    client.subscribe(1);

    client.expect(&["delivered a as 1"]).await;
    client.ack(1).unwrap();
    client.expect(&["delivered b as 2"]).await;
    assert!(matches!(client.ack(1), Err(SessionError::UnknownDelivery(DeliveryId(1)))));
}

#[tokio::test]
async fn a_dropped_session_gives_back_what_it_got_and_what_it_never_took_from_its_mailbox() {
    let broker = TemporaryBroker::open();
    let mut first = broker.connect();
    first.publish("orders", &["a", "b"]);
    first.get();
    first.subscribe(0);
    let private = QueueRequest { name: "private".into(), exclusive: true, ..QueueRequest::default() };
    first.channel().declare_queue(private).unwrap();

    drop(first);

    assert!(broker.0.clients.all().is_empty());
    assert!(broker.0.vhost("/").unwrap().queue("private").is_err());
    let mut second = broker.connect();
    second.subscribe(0);
    second.expect(&["delivered a as 1 again", "delivered b as 2"]).await;
}

#[tokio::test]
async fn a_transaction_takes_effect_only_when_it_is_committed() {
    let broker = TemporaryBroker::open();
    let mut client = broker.connect();
    client.channel().enable_transactions().unwrap();
    client.publish("orders", &["dropped"]);
    client.channel().roll_back().unwrap();
    client.publish("orders", &["kept"]);
    client.get();
    client.expect(&["got nothing"]).await;

    assert!(client.channel().commit(&mut ()).unwrap().is_some());

    client.subscribe(0);
    client.expect(&["delivered kept as 1"]).await;
}

#[tokio::test]
async fn a_message_can_be_published_in_parts() {
    let broker = TemporaryBroker::open();
    let mut client = broker.connect();
    let mut channel = client.channel();

    assert!(channel.begin_publish(b"", b"orders", false, &mut ()).unwrap());
    assert_eq!(channel.add_properties(&[0, 0], 4).unwrap(), BodyProgress::Incomplete);
    assert_eq!(channel.add_body(b"ab").unwrap(), BodyProgress::Incomplete);
    assert_eq!(channel.add_body(b"cd").unwrap(), BodyProgress::Complete);
    assert!(channel.flush(&mut ()).unwrap());

    client.get();
    client.expect(&["got abcd as 1"]).await;
}

#[tokio::test]
async fn deleting_a_queue_cancels_its_consumers() {
    let broker = TemporaryBroker::open();
    let mut consumer = broker.connect();
    consumer.subscribe(0);

    broker.connect().channel().delete_queue("orders", Default::default()).unwrap();

    consumer.expect(&["cancelled worker"]).await;
}
