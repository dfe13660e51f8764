//! A queue's consumers, and which of them gets the next message.
//!
//! Consumers that can take a message wait in a round-robin *rotation*, and there is one rotation for each consumer
//! priority. A consumer that is full leaves its rotation, so it costs nothing until an ack or a resume brings it back.
//! Adding or removing a consumer takes no longer when there are many.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use indexmap::IndexSet;

use super::consumer_slab::ConsumerSlab;
use super::overdue::OverdueConsumers;
use super::scan::Scan;
use super::unacked::HeldWithoutConsumer;
use super::{ConsumerKey, Notice, Place, Queue, StreamStart, Subscription, Turn};
use crate::arguments::QueueType;
use crate::selector::Filter;
use crate::sys::hash::RandomState;
use crate::time::Timestamp;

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

#[derive(Debug)]
pub struct Consumer {
    pub subscription: Subscription,
    pub unacked: u32,
    /// Since when it has had unacknowledged deliveries and has settled none.
    pub(super) holding_since: Timestamp,
    pub(super) latest_timeout: Timestamp,
    /// How often it has been left out for a timeout since its connection last resumed it.
    pub(super) suspensions: u8,
    /// How many consumers the queue had had when this one came, itself included.
    arrival: u64,
    in_rotation: bool,
    /// Its mailbox or its channel's prefetch window was full, or it is overdue, and it has not been resumed yet.
    pub(super) stalled: bool,
    /// How far it has read, if it has a filter or reads a stream. Any other consumer takes the head of the queue.
    pub(super) scan: Option<Box<Scan>>,
    /// See [`Turn::mail_for`].
    pub(super) mail_hint: usize,
}

impl Consumer {
    #[inline]
    pub fn has_credit(&self) -> bool {
        let Subscription { prefetch, granted, .. } = self.subscription;
        (prefetch == 0 || self.unacked < prefetch.into()) && granted.used < granted.limit
    }

    #[inline(always)]
    pub(super) fn note_deliveries(&mut self, count: u32, now: Timestamp) {
        if self.unacked == 0 {
            self.holding_since = now;
        }
        self.unacked += if self.subscription.ack_mode.is_no_ack() { 0 } else { count };
        self.subscription.granted.used += u64::from(count);
    }

    /// How many more messages it has room for. With a filter or a channel-wide limit, it may take fewer.
    #[inline]
    pub(super) fn credit(&self) -> u64 {
        let Subscription { prefetch, ack_mode, window, granted, .. } = &self.subscription;
        let room = match prefetch {
            _ if ack_mode.is_no_ack() => u32::MAX,
            0 => window.room(),
            prefetch => u32::from(*prefetch).saturating_sub(self.unacked).min(window.room()),
        };
        granted.left().min(room.into())
    }

    /// Whether it takes that many whatever they are, and whatever other consumers do.
    #[inline]
    pub(super) fn is_sure_to_take(&self) -> bool {
        self.scan.is_none() && self.subscription.window.limit() == 0
    }
}

#[derive(Debug)]
pub(super) struct Rotation {
    priority: i64,
    /// How many consumers have this priority, whether or not they are in the rotation now.
    members: usize,
    /// The first is served next. This may still name consumers that have left.
    pub keys: VecDeque<ConsumerKey>,
}

#[derive(Debug, Default)]
pub(super) struct Consumers {
    pub all: ConsumerSlab,
    /// The highest priority comes first.
    pub rotations: Vec<Rotation>,
    /// The consumers that have a [`Scan`].
    pub scanning: IndexSet<ConsumerKey, RandomState>,
    /// The places that have become available again since the scanning consumers were last told.
    pub reoffered: Vec<Place>,
    pub overdue: Option<Box<OverdueConsumers>>,
    pub held_by_others: HeldWithoutConsumer,
    /// On a queue with a single active consumer, this has every consumer. The first is the next to become active.
    candidates: BTreeSet<Rank>,
    has_exclusive: bool,
    /// The single active consumer, if the queue has one.
    active: Option<ConsumerKey>,
    /// The active consumer has been outranked, and gives way once it has settled its deliveries.
    handing_over: bool,
    /// How many consumers the queue has ever had.
    arrivals: u64,
}

/// Orders the candidates for single active consumer: by priority where that counts, and then by how long they have waited.
type Rank = (Reverse<i64>, u64, ConsumerKey);

impl Consumers {
    fn rotation_index(&self, priority: i64) -> Result<usize, usize> {
        self.rotations.binary_search_by(|rotation| priority.cmp(&rotation.priority))
    }

    pub fn is_empty(&self) -> bool {
        self.all.len() == 0
    }

    /// Adds a consumer. It gets no message until it is offered.
    fn add(&mut self, subscription: Subscription, scan: Option<Scan>) -> ConsumerKey {
        let priority = subscription.priority;
        match self.rotation_index(priority) {
            Ok(index) => self.rotations[index].members += 1,
            Err(index) => self.rotations.insert(index, Rotation { priority, members: 1, keys: VecDeque::new() }),
        }
        self.arrivals += 1;
        self.has_exclusive |= subscription.exclusive;
        let key = self.all.insert(Consumer {
            subscription,
            unacked: 0,
            holding_since: Timestamp::EARLIEST,
            latest_timeout: Timestamp::EARLIEST,
            suspensions: 0,
            arrival: self.arrivals,
            in_rotation: false,
            stalled: false,
            scan: scan.map(Box::new),
            mail_hint: 0,
        });
        if self.all[key].scan.is_some() {
            self.scanning.insert(key);
        }
        key
    }

    /// Sends the first consumer of a rotation to its end after a delivery, or out of it.
    #[inline(always)]
    pub fn end_visit(&mut self, rotation: usize, has_credit: bool) {
        let keys = &mut self.rotations[rotation].keys;
        if !has_credit {
            self.leave_rotation(rotation);
        } else if let Some(key) = keys.pop_front() {
            keys.push_back(key);
        }
    }

    /// Takes the first consumer of a rotation out of it.
    pub fn leave_rotation(&mut self, rotation: usize) -> Option<&mut Consumer> {
        let consumer = self.all.get_mut(self.rotations[rotation].keys.pop_front()?)?;
        consumer.in_rotation = false;
        Some(consumer)
    }

    /// Takes any consumer out of its rotation.
    pub fn take_out_of_rotation(&mut self, key: ConsumerKey) {
        let Some(consumer) = self.all.get_mut(key) else { return };
        let priority = consumer.subscription.priority;
        if std::mem::take(&mut consumer.in_rotation)
            && let Ok(rotation) = self.rotation_index(priority)
        {
            self.rotations[rotation].keys.retain(|other| *other != key);
        }
    }

    /// Takes the first consumer of a rotation out of it until its connection resumes it.
    pub fn stall(&mut self, rotation: usize, turn: &mut Turn) {
        let Some(consumer) = self.leave_rotation(rotation) else { return };
        consumer.stalled = true;
        let Subscription { mailbox, address, .. } = &consumer.subscription;
        turn.mail_for(mailbox, &mut consumer.mail_hint).notices.push((*address, Notice::Stalled));
    }

    /// Puts a consumer in its rotation, if it can take a message.
    pub fn offer(&mut self, key: ConsumerKey) {
        let may_receive = self.active.is_none_or(|active| active == key && !self.handing_over);
        let Some(consumer) = self.all.get_mut(key) else { return };
        if consumer.in_rotation || consumer.stalled || !consumer.has_credit() || !may_receive {
            return;
        }
        consumer.in_rotation = true;
        let priority = consumer.subscription.priority;
        if let Ok(rotation) = self.rotation_index(priority) {
            self.rotations[rotation].keys.push_back(key);
        }
    }

    pub fn unstall(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.all.get_mut(key) {
            consumer.stalled = false;
            self.offer(key);
        }
    }

    fn end_overdue(&mut self, key: ConsumerKey) {
        if let Some(overdue) = &mut self.overdue {
            overdue.until.remove(&key);
        }
    }

    /// Notes that a consumer of this priority has gone for good.
    fn remove_member(&mut self, priority: i64) {
        let Ok(index) = self.rotation_index(priority) else { return };
        let rotation = &mut self.rotations[index];
        rotation.members -= 1;
        if rotation.members == 0 {
            self.rotations.remove(index);
        } else if rotation.keys.len() > 2 * rotation.members {
            rotation.keys.retain(|key| self.all.get(*key).is_some());
        }
    }

    /// Chooses the single active consumer. One that is outranked first settles what it has.
    fn elect(&mut self, by_priority: bool) {
        let best = self.candidates.first().map(|&(Reverse(priority), _, key)| (priority, key));
        let mut chosen = best.map(|(_, key)| key);
        self.handing_over = false;
        if let Some(key) = self.active
            && let Some(active) = self.all.get(key)
        {
            let priority = active.subscription.priority;
            let outranked = by_priority && best.is_some_and(|(best, _)| best > priority);
            self.handing_over = outranked && active.unacked > 0;
            if self.handing_over || !outranked {
                chosen = Some(key);
            }
            if outranked {
                self.take_out_of_rotation(key);
            }
        }
        self.active = chosen;
        if let Some(key) = chosen {
            self.offer(key);
        }
    }

    /// Notes that `count` deliveries have been settled, by a consumer or by someone else.
    pub fn give_credit(&mut self, key: Option<ConsumerKey>, count: u32, now: Timestamp) {
        let Some((key, consumer)) = key.and_then(|key| Some((key, self.all.get_mut(key)?))) else {
            return self.held_by_others.settle(count.into(), now);
        };
        consumer.holding_since = now;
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

    /// The single active consumer if the queue has one, and otherwise all consumers.
    pub fn active_consumers(&self) -> impl Iterator<Item = &Consumer> {
        let Consumers { all, active, .. } = &self.consumers;
        let others = all.values().take(if active.is_some() { 0 } else { usize::MAX });
        active.and_then(|key| all.get(key)).into_iter().chain(others)
    }

    pub fn consumer_count(&self) -> usize {
        self.consumers.all.len()
    }

    /// Whether it has had consumers and has none now, which is when an auto-delete queue goes.
    pub fn has_lost_its_consumers(&self) -> bool {
        self.consumers.arrivals > 0 && self.consumers.is_empty()
    }

    /// Adds a consumer. Only the consumer of a stream has a `start`.
    pub fn subscribe(
        &mut self,
        subscription: Subscription,
        filter: Option<Filter>,
        start: Option<StreamStart>,
    ) -> Result<ConsumerKey, SubscribeRefusal> {
        self.check_subscription(&subscription, start.is_some() || filter.is_some())?;
        let scan = match start {
            Some(start) => Some(self.stream_scan(start, filter)),
            None => filter.map(|filter| Scan::new(Some(filter), None)),
        };
        let key = self.consumers.add(subscription, scan);
        if self.settings.single_active {
            self.consumers.candidates.insert(self.rank(key, &self.consumers.all[key]));
        }
        self.elect();
        self.consumers.offer(key);
        Ok(key)
    }

    fn check_subscription(&self, subscription: &Subscription, scans: bool) -> Result<(), SubscribeRefusal> {
        let consumers = &self.consumers;
        let is_shared = !consumers.is_empty() || self.settings.single_active;
        if !subscription.is_resumed && (consumers.has_exclusive || subscription.exclusive && is_shared) {
            return Err(SubscribeRefusal::ExclusiveUse);
        }
        let max_lanes = usize::from(self.settings.max_priority) + 1;
        let max_scanning = MAX_SCANNING.min(MAX_SCANNING_TIMES_LANES / max_lanes);
        if scans && consumers.scanning.len() >= max_scanning {
            return Err(SubscribeRefusal::Scanning(max_scanning));
        }
        let is_new_priority = consumers.rotation_index(subscription.priority).is_err();
        if is_new_priority && consumers.rotations.len() >= MAX_PRIORITIES {
            return Err(SubscribeRefusal::Priorities(MAX_PRIORITIES));
        }
        Ok(())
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

    /// Starts over after the queue has gained or lost a single active consumer, or has changed its type.
    pub(super) fn choose_active_consumers(&mut self) {
        let mut keys: Vec<_> = self.consumer_keys().collect();
        keys.sort_unstable_by_key(|key| self.consumers.all[*key].arrival);
        let candidates = keys.iter().filter(|_| self.settings.single_active);
        self.consumers.candidates = candidates.map(|key| self.rank(*key, &self.consumers.all[*key])).collect();
        self.consumers.active.take_if(|_| !self.settings.single_active);
        self.consumers.handing_over = false;
        for rotation in 0..self.consumers.rotations.len() {
            while !self.consumers.rotations[rotation].keys.is_empty() {
                self.consumers.leave_rotation(rotation);
            }
        }
        self.elect();
        for key in keys {
            self.consumers.offer(key);
        }
    }

    /// Removes a consumer. Its unacknowledged deliveries stay leased.
    pub fn unsubscribe(&mut self, key: ConsumerKey, turn: &mut Turn) {
        let Some(consumer) = self.consumers.all.remove(key) else { return };
        self.consumers.remove_member(consumer.subscription.priority);
        self.consumers.scanning.swap_remove(&key);
        self.consumers.candidates.remove(&self.rank(key, &consumer));
        self.consumers.has_exclusive = false;
        self.consumers.held_by_others.add(consumer.unacked.into(), consumer.holding_since);
        self.consumers.end_overdue(key);
        self.elect();
        self.touch(turn.now);
        if self.consumers.is_empty() {
            for lane in &mut self.lanes {
                lane.watermark.note_last_consumer_left();
            }
        }
    }

    /// Counts `count` recovered leases as those of a consumer that has subscribed again.
    pub fn give_recovered_leases(&mut self, key: ConsumerKey, count: u32, now: Timestamp) {
        let Some(consumer) = self.consumers.all.get_mut(key) else { return };
        consumer.unacked += count;
        consumer.holding_since = now;
        if !consumer.has_credit() {
            self.consumers.take_out_of_rotation(key);
        }
        self.consumers.held_by_others.settle(count.into(), now);
    }

    /// Takes note that it had a consumer under an earlier leader.
    pub fn recover_past_consumer(&mut self) {
        self.consumers.arrivals += 1;
    }

    pub fn has_had_consumers(&self) -> bool {
        self.consumers.arrivals > 0
    }

    /// Lets a stalled consumer receive again.
    pub fn resume(&mut self, key: ConsumerKey) {
        if let Some(consumer) = self.consumers.all.get_mut(key) {
            consumer.suspensions = 0;
            self.consumers.end_overdue(key);
            self.consumers.unstall(key);
        }
    }

    /// Tells every consumer and waiter that the queue is gone. No lock needs to be held for it.
    pub fn cancel_all(mut self) {
        let mut turn = Turn::default();
        for consumer in self.consumers.all.values() {
            let Subscription { mailbox, address, .. } = &consumer.subscription;
            turn.mail_for(mailbox, &mut 0).notices.push((*address, Notice::Cancelled));
        }
        turn.post_mail();
        turn.notify_receivers();
        self.wake_waiters();
    }
}
