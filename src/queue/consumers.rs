//! A queue's consumers, and whose turn it is.
//!
//! Consumers that can take a message wait in a ring, one ring for each consumer priority. One that
//! is full leaves its ring, so it costs nothing until an ack or a resume brings it back.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use slotmap::SlotMap;

use super::dispatch::Scan;
use super::stream::Start;
use super::{Address, Lease, Mailbox, Notice, Queue, QueueType, Turn};
use crate::codec::FieldTable;
use crate::selector::Filter;

slotmap::new_key_type! { pub struct ConsumerKey; }

/// A channel's prefetch limit, which its consumers on all queues share.
#[derive(Debug, Default)]
pub struct Window {
    /// 0 for no limit.
    limit: AtomicU32,
    used: AtomicU32,
}

impl Window {
    pub fn set_limit(&self, limit: u16) {
        self.limit.store(limit.into(), SeqCst);
    }

    #[inline]
    pub fn limit(&self) -> u32 {
        self.limit.load(SeqCst)
    }

    pub fn is_open(&self) -> bool {
        self.limit() == 0 || self.used.load(SeqCst) < self.limit()
    }

    pub(super) fn try_acquire(&self) -> bool {
        self.used.try_update(SeqCst, SeqCst, |used| (used < self.limit()).then_some(used + 1)).is_ok()
    }

    /// Gives a place to a delivery that was made before there was a limit.
    pub fn adopt(&self, lease: &mut Lease) {
        if !std::mem::replace(&mut lease.windowed, true) {
            self.used.fetch_add(1, SeqCst);
        }
    }

    pub fn release(&self, count: u32) {
        self.used.fetch_sub(count, SeqCst);
    }
}

/// What `basic.consume` asked for.
#[derive(Debug)]
pub struct Subscription {
    pub mailbox: Arc<Mailbox>,
    pub address: Address,
    /// The connection's number, for those who list consumers.
    pub connection: u64,
    pub tag: Arc<str>,
    pub no_ack: bool,
    pub exclusive: bool,
    /// 0 for no limit.
    pub prefetch: u16,
    pub window: Arc<Window>,
    pub priority: i64,
    pub arguments: FieldTable,
}

#[derive(Debug)]
pub struct Consumer {
    pub subscription: Subscription,
    pub unacked: u32,
    arrival: u64,
    in_ring: bool,
    stalled: bool,
    /// Its place in the queue, if it does not simply take the head.
    pub(super) scan: Option<Box<Scan>>,
    pub(super) post_hint: usize,
}

impl Consumer {
    #[inline]
    pub fn has_credit(&self) -> bool {
        self.subscription.prefetch == 0 || self.unacked < self.subscription.prefetch.into()
    }
}

#[derive(Debug)]
pub(super) struct Ring {
    priority: i64,
    pub keys: VecDeque<ConsumerKey>,
}

#[derive(Debug, Default)]
pub(super) struct Consumers {
    /// Boxed, since most queues have no consumer or one, and the map keeps spare slots.
    pub all: SlotMap<ConsumerKey, Box<Consumer>>,
    /// Highest priority first.
    pub rings: Vec<Ring>,
    /// Those that have a [`Scan`].
    pub scanning: Vec<ConsumerKey>,
    /// With a single active consumer: which, and whether it is finishing its work to make way.
    active: Option<ConsumerKey>,
    handing_over: bool,
    arrivals: u64,
    ever_had_one: bool,
}

impl Consumers {
    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    /// Takes the first of a ring out of it.
    pub fn rest(&mut self, ring: usize) -> Option<&mut Consumer> {
        let consumer = self.all.get_mut(self.rings[ring].keys.pop_front()?)?;
        consumer.in_ring = false;
        Some(consumer)
    }

    /// Takes the first of a ring out of it until its connection resumes it.
    pub fn stall(&mut self, ring: usize, turn: &mut Turn) {
        let Some(consumer) = self.rest(ring) else { return };
        consumer.stalled = true;
        let Subscription { mailbox, address, .. } = &consumer.subscription;
        turn.mail_for(mailbox, &mut consumer.post_hint).notices.push((*address, Notice::Stalled));
    }

    /// Puts a consumer in its ring, if it can take a message.
    pub fn offer(&mut self, key: ConsumerKey) {
        let may_receive = self.active.is_none_or(|active| active == key && !self.handing_over);
        let Some(consumer) = self.all.get_mut(key) else { return };
        if consumer.in_ring || consumer.stalled || !consumer.has_credit() || !may_receive {
            return;
        }
        consumer.in_ring = true;
        let priority = consumer.subscription.priority;
        let ring = self.rings.binary_search_by(|ring| priority.cmp(&ring.priority)).unwrap_or_else(|index| {
            self.rings.insert(index, Ring { priority, keys: VecDeque::new() });
            index
        });
        self.rings[ring].keys.push_back(key);
    }

    fn withdraw(&mut self, key: ConsumerKey) {
        if self.all.get_mut(key).is_some_and(|consumer| std::mem::take(&mut consumer.in_ring)) {
            self.rings.iter_mut().for_each(|ring| ring.keys.retain(|other| *other != key));
        }
        self.rings.retain(|ring| !ring.keys.is_empty());
    }

    /// Chooses the single active consumer: the longest waiting, of the highest priority if that counts.
    fn elect(&mut self, by_priority: bool) {
        let priority = |consumer: &Consumer| if by_priority { consumer.subscription.priority } else { 0 };
        let best =
            self.all.iter().max_by_key(|(_, consumer)| (priority(consumer), std::cmp::Reverse(consumer.arrival)));
        let (mut chosen, mut handing_over) = (best.map(|(key, _)| key), false);
        if let Some((key, active)) = self.active.and_then(|key| Some((key, self.all.get(key)?))) {
            let outranked = best.is_some_and(|(_, best)| priority(best) > priority(active));
            handing_over = outranked && active.unacked > 0;
            if handing_over || !outranked {
                chosen = Some(key);
            }
            if outranked {
                self.withdraw(key);
            }
        }
        (self.active, self.handing_over) = (chosen, handing_over);
        chosen.inspect(|&key| self.offer(key));
    }

    /// Notes that a consumer has settled `count` deliveries.
    pub fn give_credit(&mut self, key: ConsumerKey, count: u32) {
        let Some(consumer) = self.all.get_mut(key) else { return };
        consumer.unacked = consumer.unacked.saturating_sub(count);
        if self.handing_over && consumer.unacked == 0 {
            self.elect(true);
        }
        self.offer(key);
    }
}

impl Queue {
    /// Each consumer, and whether it is active rather than waiting for the single active one.
    pub fn consumers(&self) -> impl Iterator<Item = (&Consumer, bool)> {
        self.consumers
            .all
            .iter()
            .map(|(key, consumer)| (&**consumer, self.consumers.active.is_none_or(|active| active == key)))
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.all.len()
    }

    /// Whether it has had consumers and has none now, which is when an auto-delete queue goes.
    pub fn is_deserted(&self) -> bool {
        self.consumers.ever_had_one && self.consumers.is_empty()
    }

    /// Adds a consumer, unless exclusive use forbids it. `start` is for streams.
    pub fn subscribe(
        &mut self,
        subscription: Subscription,
        filter: Option<Filter>,
        start: Option<Start>,
    ) -> Option<ConsumerKey> {
        let taken = self
            .consumers
            .all
            .values()
            .next()
            .is_some_and(|other| other.subscription.exclusive || subscription.exclusive);
        if taken || (subscription.exclusive && self.settings.single_active) {
            return None;
        }
        let scan = match start {
            Some(start) => Some(self.stream_scan(start, filter)),
            None => filter.map(|filter| Scan::new(Some(filter), None)),
        };
        let consumers = &mut self.consumers;
        consumers.arrivals += 1;
        consumers.ever_had_one = true;
        let key = consumers.all.insert(Box::new(Consumer {
            subscription,
            unacked: 0,
            arrival: consumers.arrivals,
            in_ring: false,
            stalled: false,
            scan: scan.map(Box::new),
            post_hint: 0,
        }));
        if consumers.all[key].scan.is_some() {
            consumers.scanning.push(key);
        }
        self.elect();
        self.consumers.offer(key);
        Some(key)
    }

    fn elect(&mut self) {
        if self.settings.single_active {
            self.consumers.elect(self.settings.kind == QueueType::Quorum);
        }
    }

    /// Removes a consumer. Its unacknowledged deliveries stay leased.
    pub fn unsubscribe(&mut self, key: ConsumerKey, turn: &mut Turn) {
        self.consumers.withdraw(key);
        self.consumers.all.remove(key);
        self.consumers.scanning.retain(|other| *other != key);
        self.elect();
        self.touch(turn.now);
    }

    /// Lets a stalled consumer receive again.
    pub fn resume(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.all.get_mut(key) {
            consumer.stalled = false;
            self.consumers.offer(key);
        }
    }

    /// Tells every consumer and waiter that the queue is gone.
    pub fn dismiss(&mut self, turn: &mut Turn) {
        for (_, consumer) in std::mem::take(&mut self.consumers).all {
            let Subscription { mailbox, address, .. } = consumer.subscription;
            turn.mail_for(&mailbox, &mut 0).notices.push((address, Notice::Cancelled));
        }
        self.wake_waiters();
    }
}
