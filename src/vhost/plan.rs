//! The first half of publishing: finding out, without changing anything, where a batch goes.
//!
//! A plan covers as many messages from the start of the batch as its limits allow. It sorts them by queue, so
//! that carrying it out visits each queue once.

use std::sync::Arc;

use super::intercept::{Interception, Stage};
use super::topology::{ExchangeNode, RouteVisitor, Topology, WalkBuffers};
use super::{HostedExchange, HostedQueue, Result, Vhost, VhostError};
use crate::budget::{self, Budget};
use crate::message::Message;
use crate::queue::Admission;
use crate::store::OwnerId;
use crate::sys::hash::HashMap;
use crate::time::Timestamp;

/// Set in the index of a half message that the batch commits, rather than of a message of the batch.
const COMMITTED: u32 = 1 << 31;
/// The most parcels whose buffers are kept between batches, and the most indexes that each keeps room for.
const SPARE_PARCELS: usize = 1024;
const SPARE_INDEXES: usize = 8192;

/// A message being published, and what became of it.
#[derive(Debug, Default)]
pub struct Publication {
    /// It is left here at least if it was not routed.
    pub message: Message,
    pub mandatory: bool,
    /// A queue took it or refused it, or an exchange held or dropped it.
    pub routed: bool,
    pub refused: bool,
    /// Its confirm waits for the change's ticket.
    pub durable: bool,
    pub(super) admission: Admission,
    /// It is a message's first dead letter, whose first copy is made whatever its lineage has made already.
    pub(super) is_first_death: bool,
    /// How many queues have yet to take it. The last gets the message itself, the others a reference.
    pub(super) copies: u32,
}

impl Publication {
    #[inline]
    pub fn new(message: Message, mandatory: bool) -> Self {
        Self { message, mandatory, ..Self::default() }
    }

    /// A message that an exchange has held. It was confirmed, so no length limit may lose it.
    pub(super) fn released(message: Message) -> Self {
        Self { message, admission: Admission { after_commit: true, reserved: true, resent: false }, ..Self::default() }
    }
}

/// How a batch enters the virtual host.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct PublishOptions<'a> {
    /// Where it begins. Without this, each message begins at the exchange that it names.
    pub exchange: Option<&'a str>,
    /// Where in its first exchange it begins.
    pub stage: Stage,
    /// The exchange may be internal or missing.
    pub any_exchange: bool,
    /// The broker is sending it on, so there is no publisher to refuse it to.
    pub internal: bool,
    pub dead_letter: bool,
    /// A message that a queue refuses is kept by its sender, and so is not dropped.
    pub keeps_refused: bool,
}

/// Where a plan ends.
#[derive(Clone, Copy)]
pub(super) struct PlanLimits<'a> {
    /// For finding the queues.
    pub routing: &'a Budget,
    /// The steps that carrying it out may take.
    pub cost: u64,
    /// The first message is taken whatever that costs, since it cannot be split.
    pub first_is_free: bool,
}

/// Why a walk was given up.
pub(super) enum Stop {
    /// It met an exchange that intercepts, without the interception lock.
    NeedsLock,
    Refused(Box<VhostError>),
}

#[derive(Default)]
pub(super) struct Plan {
    /// A queue and the indexes of its messages. Those past `used` keep their capacity for later.
    parcels: Vec<(OwnerId, Vec<u32>)>,
    used: usize,
    by_queue: HashMap<OwnerId, usize>,
    last: usize,
    /// The queue of each parcel, unless it has been deleted.
    pub queues: Vec<Option<Arc<HostedQueue>>>,
    copies: u64,
    pub replies: Vec<(u32, String)>,
    /// Each exchange that messages enter by, with how many do and how many copies they make.
    pub entrances: Vec<(Arc<HostedExchange>, u64, u64)>,
    pub interception: Interception,
    /// The half messages that the batch commits.
    pub committed: Vec<Publication>,
    buffers: WalkBuffers,
}

/// The message with this index in a plan.
#[inline(always)]
pub(super) fn publication_at<'p>(
    batch: &'p mut [Publication],
    committed: &'p mut [Publication],
    index: u32,
) -> &'p mut Publication {
    if index & COMMITTED == 0 { &mut batch[index as usize] } else { &mut committed[(index & !COMMITTED) as usize] }
}

impl Plan {
    pub fn clear(&mut self) {
        self.parcels.truncate(SPARE_PARCELS);
        for (_, indexes) in self.parcels.iter_mut().take(self.used) {
            indexes.clear();
            indexes.shrink_to(SPARE_INDEXES / self.used.min(SPARE_INDEXES / 16));
        }
        self.by_queue.clear();
        self.by_queue.shrink_to(SPARE_PARCELS.min(self.used * 4));
        self.queues.clear();
        self.replies.clear();
        self.entrances.clear();
        self.used = 0;
        self.copies = 0;
        if self.interception.is_used {
            self.interception = Interception::default();
            self.committed = Vec::new();
        }
    }

    /// The steps that carrying it out takes.
    #[inline]
    pub fn cost(&self) -> u64 {
        self.copies * budget::COPY + self.used as u64 * budget::QUEUE_VISIT + self.interception.cost
    }

    /// Each queue's messages, in the order of [`Self::queues`].
    pub fn parcels(&self) -> impl Iterator<Item = &[u32]> {
        self.parcels[..self.used].iter().map(|(_, indexes)| &indexes[..])
    }

    /// Returns whether the message was not yet going to that queue.
    #[inline]
    fn add(&mut self, queue: OwnerId, index: u32) -> bool {
        if self.last >= self.used || self.parcels[self.last].0 != queue {
            // A fan-out reaches its queues in the same order for every message.
            let next = if self.last + 1 < self.used { self.last + 1 } else { 0 };
            let is_next = next < self.used && self.parcels[next].0 == queue;
            self.last = if is_next { next } else { *self.by_queue.entry(queue).or_insert(self.used) };
            if self.last == self.used {
                self.used += 1;
                if self.parcels.len() < self.used {
                    self.parcels.push(Default::default());
                }
                self.parcels[self.last].0 = queue;
            }
        }
        let indexes = &mut self.parcels[self.last].1;
        let new = indexes.last() != Some(&index);
        if new {
            indexes.push(index);
        }
        new
    }

    /// Takes out the last message, and the half messages from `committed` on.
    #[cold]
    fn withdraw(&mut self, index: u32, committed: usize) {
        let is_withdrawn = |other: u32| other == index || other >= COMMITTED | committed as u32;
        for (_, indexes) in &mut self.parcels[..self.used] {
            while indexes.pop_if(|other| is_withdrawn(*other)).is_some() {}
        }
        while self.used > 0 && self.parcels[self.used - 1].1.is_empty() {
            self.used -= 1;
        }
        self.copies = self.parcels().map(|indexes| indexes.len() as u64).sum();
        self.replies.retain(|(other, _)| !is_withdrawn(*other));
        self.committed.truncate(committed);
        self.interception.withdraw();
    }
}

/// Makes a plan. It is the traveller of its own walks.
pub(super) struct Planner<'a> {
    pub vhost: &'a Vhost,
    pub topology: &'a Topology,
    pub plan: &'a mut Plan,
    pub now: Timestamp,
    /// Whether the interception lock is held.
    pub is_locked: bool,
    pub limits: PlanLimits<'a>,
    pub walk: Walk,
}

/// One message's way through the exchanges.
#[derive(Default)]
pub(super) struct Walk {
    pub index: u32,
    pub start: OwnerId,
    pub stage: Stage,
    pub internal: bool,
    /// It is not a publish, and so is never a duplicate.
    pub resent: bool,
    pub copies: u32,
    pub is_reply: bool,
    /// It met an exchange that intercepts.
    pub is_intercepted: bool,
    /// Such an exchange held it or dropped it.
    pub is_taken: bool,
    pub stop: Option<Stop>,
}

impl RouteVisitor for Planner<'_> {
    #[inline]
    fn reach_queue(&mut self, queue: OwnerId) {
        self.walk.copies += u32::from(self.plan.add(queue, self.walk.index));
    }

    fn reach_reply(&mut self, key: &str) {
        self.walk.is_reply = true;
        self.plan.replies.push((self.walk.index, key.to_owned()));
    }

    fn pass_through(&mut self, node: &ExchangeNode, message: &Message) -> bool {
        if !self.is_locked {
            self.walk.stop = Some(Stop::NeedsLock);
            return false;
        }
        self.walk.is_intercepted = true;
        self.plan.interception.is_used = true;
        self.intercept(node, message).unwrap_or_else(|error| {
            if self.walk.internal {
                tracing::warn!(
                    exchange = &*node.exchange.name,
                    error = &*crate::log::clip(&error.to_string()),
                    "routing a message at once"
                );
            } else {
                self.walk.stop = Some(Stop::Refused(error));
            }
            self.walk.internal
        })
    }
}

impl<'a> Planner<'a> {
    /// Returns how many messages the plan covers, and what stopped it at the next, if not its limits.
    #[inline]
    pub fn plan(mut self, batch: &mut [Publication], options: PublishOptions<'_>) -> (usize, Option<Stop>) {
        let mut buffers = std::mem::take(&mut self.plan.buffers);
        let mut count = 0;
        while count < batch.len() {
            let (name, end) = match options.exchange {
                Some(name) => (name, batch.len()),
                None => {
                    let name = batch[count].message.exchange();
                    let run = batch[count..].iter().take_while(|other| other.message.exchange() == name).count();
                    (str::from_utf8(name).unwrap_or_default(), count + run)
                }
            };
            count = match self.start_at(name, options) {
                Ok(Some(start)) => self.plan_run(start, &mut batch[..end], count, options, &mut buffers),
                Ok(None) => end,
                Err(error) => {
                    self.walk.stop = Some(Stop::Refused(error));
                    count
                }
            };
            if count < end {
                break;
            }
        }
        self.plan.buffers = buffers;
        let queues = &self.topology.queues;
        let parcels = self.plan.parcels[..self.plan.used].iter();
        self.plan.queues.extend(parcels.map(|(id, _)| queues.get(id).map(|node| node.queue.clone())));
        (count, self.walk.stop)
    }

    #[inline]
    fn start_at(&self, name: &str, options: PublishOptions<'_>) -> Result<Option<&'a ExchangeNode>> {
        if options.any_exchange {
            return Ok(self.topology.exchange(name));
        }
        self.vhost.publishable(self.topology, name).map(Some)
    }

    /// Plans the messages from `first` on, and returns the index of the first that it leaves out.
    #[inline]
    fn plan_run(
        &mut self,
        start: &ExchangeNode,
        batch: &mut [Publication],
        first: usize,
        options: PublishOptions<'_>,
        buffers: &mut WalkBuffers,
    ) -> usize {
        let copies_before = self.plan.copies;
        let mut index = first;
        while let Some(publication) = batch.get_mut(index) {
            let committed = self.plan.committed.len();
            self.follow(start, publication, index as u32, options, buffers);
            if self.walk.is_intercepted {
                self.follow_committed(buffers);
            }
            let fits = self.plan.cost() <= self.limits.cost || index == 0 && self.limits.first_is_free;
            if self.walk.stop.is_some() || !fits || !self.limits.routing.spend(1) {
                self.plan.withdraw(index as u32, committed);
                publication.routed = false;
                publication.durable = false;
                break;
            }
            if self.is_locked {
                self.plan.interception.keep();
            }
            index += 1;
        }
        let entering = if options.stage == Stage::default() { index - first } else { 0 };
        self.plan.entrances.push((start.exchange.clone(), entering as u64, self.plan.copies - copies_before));
        index
    }

    #[inline(always)]
    fn follow(
        &mut self,
        start: &ExchangeNode,
        publication: &mut Publication,
        index: u32,
        PublishOptions { stage, internal, .. }: PublishOptions<'_>,
        buffers: &mut WalkBuffers,
    ) {
        let resent = publication.admission.resent;
        self.walk = Walk { index, start: start.exchange.id, stage, internal, resent, ..Walk::default() };
        let (topology, routing) = (self.topology, self.limits.routing);
        topology.walk(start, &publication.message, buffers, routing, self);
        publication.copies = self.walk.copies;
        self.plan.copies += u64::from(self.walk.copies);
        if self.walk.is_intercepted {
            publication.routed = self.walk.is_taken;
            // Even an instruction that finds nothing to do may follow one that is not yet synced.
            publication.durable = true;
            let went_somewhere = self.walk.is_taken || self.walk.is_reply || self.walk.copies > 0;
            publication.admission.after_commit |= self.plan.interception.conclude_keys(went_somewhere);
        }
    }

    /// Follows the half messages that the last message commits, so that they keep its place in the order.
    #[inline(never)]
    fn follow_committed(&mut self, buffers: &mut WalkBuffers) {
        while self.walk.stop.is_none()
            && let Some((exchange, message)) = self.plan.interception.commits.pop()
        {
            let mut publication = Publication::released(message);
            if let Some(start) = self.topology.exchanges.get(&exchange) {
                let options =
                    PublishOptions { stage: Stage::Deduplication, internal: true, ..PublishOptions::default() };
                self.follow(start, &mut publication, COMMITTED | self.plan.committed.len() as u32, options, buffers);
            }
            self.plan.committed.push(publication);
        }
    }
}
