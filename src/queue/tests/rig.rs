//! A real queue with a real store, whose effects are carried out one at a time until it is at rest.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Waker;

use super::model::{Item, Observed};
use crate::arguments::{self, QueueType};
use crate::ids::ConnectionId;
use crate::message::{FieldTable, Message, Properties, Property, Table, Value};
use crate::queue::*;
use crate::resource::{Resource, ResourceKind};
use crate::selector::Filter;
use crate::store::{Disk, LaneId, OwnerId, Seq, Store};
use crate::sys::channel;
use crate::time::{Millis, Timestamp};

/// A few of these fill a small window, and a prefetch of them stays under a full mailbox.
const BODY_SIZE: usize = 40_000;

pub struct Rig {
    queue: Queue,
    store: Store,
    turn: Turn,
    folded: channel::Receiver<(LaneId, Seq)>,
    mailbox: Arc<Mailbox>,
    consumer: Option<ConsumerKey>,
    leases: BTreeMap<u32, (Option<ConsumerKey>, Lease)>,
    shelved: Vec<(DeadLetterPointer, dead_letter::Reason)>,
    observed: Observed,
    pub now: Timestamp,
    pub pages: usize,
}

fn id_of(message: &Message) -> u32 {
    assert_eq!(message.body().len(), BODY_SIZE);
    u32::from_be_bytes(*message.body().last_chunk().unwrap())
}

impl Rig {
    pub fn new(arguments: FieldTable, allowance: usize) -> Self {
        arguments::check_queue(
            QueueType::Classic,
            arguments.view(),
            &Resource::without_vhost(ResourceKind::Queue, "q"),
        )
        .unwrap();
        let disk = Disk::temporary().unwrap();
        let now = Timestamp::new(1_000_000);
        let (store, _) = Store::open(disk.clone(), disk.local_log().unwrap()).unwrap();
        let (report, folded) = channel::channel();
        store.on_fold(move |lane, end| _ = report.send((lane, end)));
        let queue = Queue::new(
            OwnerId::new(1),
            true,
            Settings::new(QueueType::Classic, arguments.view(), Table::default()),
            now,
        );
        let mut turn = Turn::default();
        turn.allowance = allowance;
        turn.share = SMALL_WINDOW;
        Self {
            queue,
            store,
            turn,
            folded,
            mailbox: Arc::default(),
            consumer: None,
            leases: BTreeMap::new(),
            shelved: Vec::new(),
            observed: Observed::default(),
            now,
            pages: 0,
        }
    }

    /// Gives the queue a turn, and then as many more as its effects call for.
    fn act<T>(&mut self, act: impl FnOnce(&mut Queue, &mut Turn) -> T) -> T {
        self.turn.now = self.now;
        self.turn.end_change();
        self.turn.begin();
        let result = act(&mut self.queue, &mut self.turn);
        loop {
            self.queue.advance(&mut self.turn);
            self.send_dead_letters();
            self.carry_out();
            self.turn.begin();
            if let Some(load) = self.turn.loads.pop() {
                let (reply, replied) = channel::channel();
                self.store.load(load.lane, load.from, load.max_bytes, move |page| reply.send(page).unwrap());
                self.queue.loaded(load, replied.recv().unwrap(), &mut self.turn);
                self.pages += 1;
            } else if self.queue.next_due() > self.now {
                return result;
            }
        }
    }

    fn send_dead_letters(&mut self) {
        let Self { queue, turn, .. } = self;
        for dead_letter in queue.take_new_dead_letters() {
            let reason = dead_letter.reason;
            if let Some(message) = dead_letter.message() {
                self.observed.dead.push((id_of(message), reason));
                queue.erase_dead_letter(&dead_letter, turn);
            } else {
                self.shelved.push((queue.shelve_dead_letter(dead_letter, turn), reason));
            }
        }
        self.shelved.retain(|&(pointer, reason)| {
            let FetchedDeadLetter::Message(message) = queue.fetch_dead_letter(pointer, turn) else { return true };
            self.observed.dead.push((id_of(&message), reason));
            queue.erase_shelved(pointer, turn);
            false
        });
    }

    fn carry_out(&mut self) {
        assert!(self.turn.damage.is_empty(), "a message that was paged out could not be read back");
        if !self.turn.journal.is_empty() {
            self.store.submit(&mut self.turn.journal);
        }
        self.store.write_scratch(std::mem::take(&mut self.turn.scratch));

        for outgoing in std::mem::take(&mut self.turn.outgoing) {
            for delivery in outgoing.mail.deliveries {
                self.receive(self.consumer, delivery.lease);
            }
        }
    }

    fn receive(&mut self, consumer: Option<ConsumerKey>, mut lease: Lease) {
        let id = id_of(&lease.message);
        self.observed.delivered.push((id, lease.redelivered));
        lease.sent();
        self.leases.insert(id, (consumer, lease));
    }

    pub fn observe(&mut self) -> Observed {
        self.observed.dead.sort_by_key(|(id, _)| *id);
        self.observed.ready_unacked_delayed =
            [self.queue.ready, self.queue.unacked, self.queue.delayed].map(|tally| tally.count);
        assert_eq!(self.queue.ready.bytes, self.queue.ready.count * BODY_SIZE as u64);
        std::mem::take(&mut self.observed)
    }

    pub fn publish(&mut self, item: &Item, persistent: bool) -> bool {
        let group = if item.group == 0 { Value::Void } else { Value::U8(item.group) };
        let headers = [("x-group-id", group), ("key", Value::U8(item.key)), ("red", Value::Bool(item.red))];
        let headers: FieldTable = headers.into_iter().collect();
        let properties = Properties::default().with(&[
            (Property::Headers, Some(headers.view().as_bytes())),
            (Property::Priority, Some(&[item.priority])),
            (Property::DeliveryMode, Some(&[1 + u8::from(persistent)])),
        ]);
        let message =
            Message::new(b"", b"", Properties::trusted(&properties), &item.id.to_be_bytes().repeat(BODY_SIZE / 4));
        self.act(|queue, turn| queue.enqueue(message, Admission::default(), turn)) != Admitted::Refused
    }

    /// Takes in a transient message that an exchange has released, in a commit that has not passed yet.
    pub fn release_transient(&mut self, id: u32) -> bool {
        self.turn.ticket = self.store.open_ticket();
        let message = Message::new(b"", b"", Properties::default(), &id.to_be_bytes().repeat(BODY_SIZE / 4));
        let admission = Admission { after_commit: true, released: true, ..Admission::default() };
        self.act(|queue, turn| queue.enqueue(message, admission, turn)) != Admitted::Refused
    }

    pub fn pass_commit(&mut self) {
        self.turn.committed = self.turn.ticket;
        self.act(|_, _| {});
    }

    pub fn get(&mut self) {
        loop {
            let before = self.observed.delivered.len();
            match self.act(|queue, turn| queue.get(crate::queue::Acking::ByClient, Waker::noop(), turn)) {
                GetOutcome::Wait => {}
                GetOutcome::Empty => return,
                GetOutcome::Message(lease) => {
                    self.receive(None, lease);
                    return self.observed.delivered[before..].rotate_right(1);
                }
            }
        }
    }

    pub fn settle(&mut self, id: u32, outcome: Settlement) {
        let (consumer, lease) = self.leases.remove(&id).unwrap();
        self.act(|queue, turn| queue.settle(consumer, [lease], outcome, turn));
    }

    /// Replaces the consumer with one that has this prefetch, or with none.
    pub fn set_consumer(&mut self, prefetch: Option<u16>, filter: bool) {
        if let Some(key) = self.consumer.take() {
            self.act(|queue, turn| queue.unsubscribe(key, turn));
        }
        let Some(prefetch) = prefetch else { return };
        let subscription = Subscription {
            mailbox: self.mailbox.clone(),
            address: ConsumerAddress { channel: 1, source: 0 },
            connection: ConnectionId::new(1),
            tag: "tag".into(),
            ack_mode: crate::queue::Acking::ByClient,
            exclusive: false,
            is_resumed: false,
            prefetch,
            granted: crate::queue::GrantedCredit::UNLIMITED,
            window: Arc::default(),
            priority: 0,
            arguments: FieldTable::new(),
        };
        self.consumer =
            self.queue.subscribe(subscription, filter.then(|| Filter::from_selector("red = TRUE").unwrap()), None).ok();
        self.act(|_, _| {});
    }

    pub fn purge(&mut self) -> u64 {
        let retries = std::mem::take(&mut self.turn.retries);
        self.act(|queue, turn| {
            let mut purge = Purge::default();
            purge.removed = retries.into_iter().filter(|(_, retry)| queue.purge_delayed(*retry, turn)).count() as u64;
            while !queue.purge(&mut purge, turn) {}
            purge.removed
        })
    }

    /// Folds the journal, and then frees what memory that allows.
    pub fn fold(&mut self) {
        let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
        runtime.block_on(self.store.synced(self.store.latest())).unwrap();
        self.store.disk().fold_now().unwrap();
        let folded: Vec<_> = self.folded.try_iter().collect();
        self.act(|queue, turn| {
            for (lane, end) in folded {
                queue.folded(lane.lane, end, turn);
            }
            queue.shed(turn);
        });
    }

    /// Moves the clock on. The queue gets a turn only if it asked for one.
    pub fn tick(&mut self) {
        self.now = (self.now + Millis::TICK).time();
        let due: Vec<_> = self.turn.retries.extract_if(.., |(due, _)| *due <= self.now).collect();
        if !due.is_empty() || self.queue.next_due() <= self.now {
            self.act(|queue, _| {
                for (_, retry) in due {
                    queue.end_delay(retry);
                }
            });
        }
    }
}
