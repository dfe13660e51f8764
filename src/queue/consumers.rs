//! A queue's consumers, and whose turn it is.
//!
//! Consumers that can take a message wait in a ring, one ring for each consumer priority. One that
//! is full leaves its ring, so it costs nothing until an ack or a resume brings it back. Adding or
//! removing a consumer takes no longer when there are many.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use indexmap::IndexSet;
use slotmap::SlotMap;

use super::dispatch::Scan;
use super::lane::Place;
use super::stream::Start;
use super::{ConsumerAddress, Lease, Mailbox, Notice, Queue, QueueType, Turn};
use crate::ids::ConnectionId;
use crate::message::FieldTable;
use crate::selector::Filter;
use crate::sys::hash::RandomState;

slotmap::new_key_type! { pub struct ConsumerKey; }

/// Every turn may have to visit each consumer that has a filter or reads a stream, and each priority.
const MAX_SCANNING: usize = 10_000;
const MAX_PRIORITIES: usize = 10_000;
/// Such a consumer looks at each of the queue's lanes, so a queue with many takes fewer of them.
const MAX_SCANNING_TIMES_LANES: usize = 110_000;

/// Why a queue takes no further consumer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SubscribeRefusal {
    ExclusiveUse,
    /// It has this many with a filter or a stream offset.
    Scanning(usize),
    /// Its consumers have this many different priorities.
    Priorities(usize),
}

/// A channel's prefetch limit, which its consumers on all queues share.
#[derive(Debug, Default)]
pub struct PrefetchWindow {
    /// 0 for no limit.
    limit: AtomicU32,
    used: AtomicU32,
}

impl PrefetchWindow {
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
    pub address: ConsumerAddress,
    /// The connection's number, for those who list consumers.
    pub connection: ConnectionId,
    pub tag: Arc<str>,
    pub no_ack: bool,
    pub exclusive: bool,
    /// 0 for no limit.
    pub prefetch: u16,
    pub window: Arc<PrefetchWindow>,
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
    /// How many consumers have this priority, in the ring or not.
    members: usize,
    /// This may still name consumers that have left.
    pub keys: VecDeque<ConsumerKey>,
}

#[derive(Debug, Default)]
pub(super) struct Consumers {
    /// Boxed, since most queues have no consumer or one, and the map keeps spare slots.
    pub all: SlotMap<ConsumerKey, Box<Consumer>>,
    /// Highest priority first.
    pub rings: Vec<Ring>,
    /// Those that have a [`Scan`].
    pub scanning: IndexSet<ConsumerKey, RandomState>,
    /// The places that have become available again since the scanning consumers were last told.
    pub reoffered: Vec<Place>,
    /// With a single active consumer: all of them, the next to be active first.
    candidates: BTreeSet<Rank>,
    has_exclusive: bool,
    /// With a single active consumer: which, and whether it is finishing its work to make way.
    active: Option<ConsumerKey>,
    handing_over: bool,
    arrivals: u64,
    ever_had_one: bool,
}

/// The longest waiting consumer comes first, of the highest priority if that counts.
type Rank = (Reverse<i64>, u64, ConsumerKey);

impl Consumers {
    fn ring_index(&self, priority: i64) -> Result<usize, usize> {
        self.rings.binary_search_by(|ring| priority.cmp(&ring.priority))
    }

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
        if let Ok(ring) = self.ring_index(priority) {
            self.rings[ring].keys.push_back(key);
        }
    }

    fn leave_ring(&mut self, priority: i64) {
        let Ok(index) = self.ring_index(priority) else { return };
        let ring = &mut self.rings[index];
        ring.members -= 1;
        if ring.members == 0 {
            self.rings.remove(index);
        } else if ring.keys.len() > 2 * ring.members {
            ring.keys.retain(|key| self.all.contains_key(*key));
        }
    }

    /// Chooses the single active consumer. One that is outranked first settles what it has.
    fn elect(&mut self, by_priority: bool) {
        let best = self.candidates.first().map(|&(Reverse(priority), _, key)| (priority, key));
        let mut chosen = best.map(|(_, key)| key);
        self.handing_over = false;
        if let Some(key) = self.active
            && let Some(active) = self.all.get_mut(key)
        {
            let priority = active.subscription.priority;
            let outranked = by_priority && best.is_some_and(|(best, _)| best > priority);
            self.handing_over = outranked && active.unacked > 0;
            if self.handing_over || !outranked {
                chosen = Some(key);
            }
            if outranked
                && std::mem::take(&mut active.in_ring)
                && let Ok(ring) = self.ring_index(priority)
            {
                self.rings[ring].keys.retain(|other| *other != key);
            }
        }
        self.active = chosen;
        if let Some(key) = chosen {
            self.offer(key);
        }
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
    pub fn consumer_keys(&self) -> impl Iterator<Item = ConsumerKey> {
        self.consumers.all.keys()
    }

    /// A consumer, and whether it is active rather than waiting for the single active one.
    pub fn consumer(&self, key: ConsumerKey) -> Option<(&Consumer, bool)> {
        Some((self.consumers.all.get(key)?, self.consumers.active.is_none_or(|active| active == key)))
    }

    /// The consumers that do not wait for a single active one.
    pub fn active_consumers(&self) -> impl Iterator<Item = &Consumer> {
        let Consumers { all, active, .. } = &self.consumers;
        let others = all.values().take(if active.is_some() { 0 } else { usize::MAX });
        active.and_then(|key| all.get(key)).into_iter().chain(others).map(|consumer| &**consumer)
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.all.len()
    }

    /// Whether it has had consumers and has none now, which is when an auto-delete queue goes.
    pub fn has_lost_its_consumers(&self) -> bool {
        self.consumers.ever_had_one && self.consumers.is_empty()
    }

    /// Adds a consumer. `start` is for streams.
    pub fn subscribe(
        &mut self,
        subscription: Subscription,
        filter: Option<Filter>,
        start: Option<Start>,
    ) -> Result<ConsumerKey, SubscribeRefusal> {
        let Subscription { exclusive, priority, .. } = subscription;
        let ring = self.consumers.ring_index(priority);
        let max_scanning = MAX_SCANNING.min(MAX_SCANNING_TIMES_LANES / (usize::from(self.settings.max_priority) + 1));
        if self.consumers.has_exclusive || exclusive && (!self.consumers.is_empty() || self.settings.single_active) {
            return Err(SubscribeRefusal::ExclusiveUse);
        } else if (start.is_some() || filter.is_some()) && self.consumers.scanning.len() >= max_scanning {
            return Err(SubscribeRefusal::Scanning(max_scanning));
        } else if ring.is_err() && self.consumers.rings.len() >= MAX_PRIORITIES {
            return Err(SubscribeRefusal::Priorities(MAX_PRIORITIES));
        }
        let scan = match start {
            Some(start) => Some(self.stream_scan(start, filter)),
            None => filter.map(|filter| Scan::new(Some(filter), None)),
        };
        let consumers = &mut self.consumers;
        consumers.arrivals += 1;
        consumers.ever_had_one = true;
        consumers.has_exclusive = exclusive;
        match ring {
            Ok(index) => consumers.rings[index].members += 1,
            Err(index) => consumers.rings.insert(index, Ring { priority, members: 1, keys: VecDeque::new() }),
        }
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
            consumers.scanning.insert(key);
        }
        if self.settings.single_active {
            self.consumers.candidates.insert(self.rank(key, &self.consumers.all[key]));
        }
        self.elect();
        self.consumers.offer(key);
        Ok(key)
    }

    fn rank(&self, key: ConsumerKey, consumer: &Consumer) -> Rank {
        let priority = if self.settings.kind == QueueType::Quorum { consumer.subscription.priority } else { 0 };
        (Reverse(priority), consumer.arrival, key)
    }

    fn elect(&mut self) {
        if self.settings.single_active {
            self.consumers.elect(self.settings.kind == QueueType::Quorum);
        }
    }

    /// Removes a consumer. Its unacknowledged deliveries stay leased.
    pub fn unsubscribe(&mut self, key: ConsumerKey, turn: &mut Turn) {
        let Some(consumer) = self.consumers.all.remove(key) else { return };
        self.consumers.leave_ring(consumer.subscription.priority);
        self.consumers.scanning.swap_remove(&key);
        self.consumers.candidates.remove(&self.rank(key, &consumer));
        self.consumers.has_exclusive = false;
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

    /// Tells every consumer and waiter that the queue is gone. No lock needs to be held for it.
    pub fn cancel_all(mut self) {
        let mut turn = Turn::default();
        for (_, consumer) in std::mem::take(&mut self.consumers).all {
            let Subscription { mailbox, address, .. } = consumer.subscription;
            turn.mail_for(&mailbox, &mut 0).notices.push((address, Notice::Cancelled));
        }
        turn.posts.into_iter().for_each(|post| post.mailbox.post(post.mail));
        self.wake_waiters();
    }
}
