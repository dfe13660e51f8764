//! What a queue should do, as plainly as it can be said.

use std::collections::VecDeque;

use crate::queue::Settlement;
use crate::queue::dead_letter::Reason;
use crate::queue::retry::RequeueCause;

pub const RATE_INTERVAL: u64 = 50;

#[derive(Clone, Debug)]
pub struct Rules {
    pub ttl: Option<u64>,
    pub max_length: Option<u64>,
    pub reject: bool,
    pub max_priority: u8,
    pub delivery_limit: Option<u64>,
    pub retry_step: Option<u64>,
    pub dedup_size: Option<u64>,
    pub groups: bool,
    pub concurrency: Option<u64>,
    /// Both rates are for [`RATE_INTERVAL`].
    pub rate: Option<u64>,
    pub group_rate: Option<u64>,
    pub lazy: bool,
    /// The consumer takes only red messages.
    pub filter: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Item {
    pub id: u32,
    pub priority: u8,
    /// 0 for none.
    pub group: u8,
    pub key: u8,
    pub red: bool,
    pub time: u64,
    pub returns: u64,
    /// The number of the consumer that has it.
    pub holder: Option<u32>,
}

/// What has happened since the last look, and the counts now.
#[derive(Debug, Default, PartialEq)]
pub struct Observed {
    /// Each id, and whether it was marked redelivered.
    pub delivered: Vec<(u32, bool)>,
    pub dead: Vec<(u32, Reason)>,
    pub ready_unacked_delayed: [u64; 3],
}

pub struct Model {
    rules: Rules,
    now: u64,
    ready: Vec<Item>,
    pub unacked: Vec<Item>,
    delayed: Vec<(u64, Item)>,
    keys: VecDeque<u8>,
    /// The time and the group of each delivery.
    deliveries: Vec<(u64, u8)>,
    consumer: u32,
    pub credit: Option<u16>,
    observed: Observed,
}

impl Model {
    pub fn new(rules: Rules, now: u64) -> Self {
        Self {
            rules,
            now,
            ready: Vec::new(),
            unacked: Vec::new(),
            delayed: Vec::new(),
            keys: VecDeque::new(),
            deliveries: Vec::new(),
            consumer: 0,
            credit: None,
            observed: Observed::default(),
        }
    }

    pub fn observe(&mut self) -> Observed {
        self.observed.dead.sort_by_key(|(id, _)| *id);
        self.observed.ready_unacked_delayed =
            [self.ready.len(), self.unacked.len(), self.delayed.len()].map(|count| count as u64);
        std::mem::take(&mut self.observed)
    }

    /// Returns whether the publish is acked.
    pub fn publish(&mut self, item: Item) -> bool {
        if self.keys.contains(&item.key) {
            return true;
        } else if self.rules.reject && self.rules.max_length.is_some_and(|limit| self.ready.len() as u64 >= limit) {
            self.observed.dead.push((item.id, Reason::MaxLength));
            return false;
        }
        self.keys.push_back(item.key);
        if self.keys.len() as u64 > self.rules.dedup_size.unwrap_or(0) {
            self.keys.pop_front();
        }
        self.ready.push(Item { time: self.now, priority: item.priority.min(self.rules.max_priority), ..item });
        self.advance();
        true
    }

    pub fn get(&mut self) {
        self.deliver(None);
        self.advance();
    }

    pub fn settle(&mut self, id: u32, outcome: Settlement) {
        let mut item = self.unacked.extract_if(.., |item| item.id == id).next().unwrap();
        if item.holder == Some(self.consumer) {
            self.credit = self.credit.map(|credit| credit + 1);
        }
        item.returns += 1;
        match (outcome, self.rules.retry_step) {
            (Settlement::Ack, _) => {}
            (Settlement::Reject, _) => self.observed.dead.push((id, Reason::Rejected)),
            _ if self.rules.delivery_limit.is_some_and(|limit| item.returns > limit) => {
                self.observed.dead.push((id, Reason::DeliveryLimit))
            }
            (Settlement::Requeue(RequeueCause::Failed), Some(step)) => {
                self.delayed.push((self.now + step * item.returns.min(2) + 1, item))
            }
            _ => self.ready.push(item),
        }
        if let Settlement::Requeue(_) = outcome {
            self.sort();
            self.enforce_limits();
        }
        self.advance();
    }

    pub fn set_consumer(&mut self, prefetch: Option<u16>) {
        self.consumer += 1;
        self.credit = prefetch;
        self.advance();
    }

    pub fn purge(&mut self) -> u64 {
        (self.ready.drain(..).count() + self.delayed.drain(..).count()) as u64
    }

    pub fn tick(&mut self) {
        self.now += 1;
        self.ready.extend(self.delayed.extract_if(.., |(due, _)| *due <= self.now).map(|(_, item)| item));
        self.advance();
    }

    fn has_expired(&self, item: &Item) -> bool {
        self.rules.ttl.is_some_and(|ttl| item.time + ttl < self.now)
    }

    fn is_blocked(&self, at: usize) -> bool {
        let Item { id, group, .. } = self.ready[at];
        let out = self.unacked.iter().chain(self.delayed.iter().map(|(_, item)| item));
        let is_waiting = self.ready.iter().any(|other| other.group == group && other.id < id)
            || out.filter(|other| other.group == group).count() as u64 >= self.rules.concurrency.unwrap_or(1)
            || self.is_at_rate(self.rules.group_rate, Some(group));
        self.rules.groups && group != 0 && is_waiting
    }

    fn is_at_rate(&self, rate: Option<u64>, only: Option<u8>) -> bool {
        let counts =
            |(time, group): &&(u64, u8)| time + RATE_INTERVAL >= self.now && only.is_none_or(|only| only == *group);
        rate.is_some_and(|rate| self.deliveries.iter().filter(counts).count() as u64 >= rate)
    }

    fn deliver(&mut self, holder: Option<u32>) -> bool {
        if self.is_at_rate(self.rules.rate, None) {
            return false;
        }
        let wanted = |model: &Self, at: usize| {
            !model.is_blocked(at) && (holder.is_none() || !model.rules.filter || model.ready[at].red)
        };
        while let Some(at) = (0..self.ready.len()).find(|&at| wanted(self, at)) {
            let item = self.ready.remove(at);
            if self.has_expired(&item) {
                self.observed.dead.push((item.id, Reason::Expired));
                continue;
            }
            self.observed.delivered.push((item.id, item.returns > 0));
            self.deliveries.push((self.now, item.group));
            self.unacked.push(Item { holder, ..item });
            return true;
        }
        false
    }

    fn sort(&mut self) {
        self.ready.sort_by_key(|item| (std::cmp::Reverse(item.priority), item.id));
    }

    fn advance(&mut self) {
        self.sort();
        while self.credit > Some(0) && self.deliver(Some(self.consumer)) {
            self.credit = self.credit.map(|credit| credit - 1);
        }
        self.enforce_limits();
    }

    fn enforce_limits(&mut self) {
        let is_head = |ready: &[Item], at: usize| at == 0 || ready[at - 1].priority != ready[at].priority;
        while let Some(at) =
            (0..self.ready.len()).find(|&at| is_head(&self.ready, at) && self.has_expired(&self.ready[at]))
        {
            self.observed.dead.push((self.ready.remove(at).id, Reason::Expired));
        }
        while !self.rules.reject && self.rules.max_length.is_some_and(|limit| self.ready.len() as u64 > limit) {
            self.observed.dead.push((self.ready.remove(0).id, Reason::MaxLength));
        }
    }
}
