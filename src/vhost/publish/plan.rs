//! A plan: where the messages of a batch go.
//!
//! A plan covers as many messages from the start of the batch as its limits allow. It sorts them by queue, so
//! that carrying it out visits each queue once.

use std::sync::Arc;

use super::intercept::{Interception, Stage};
use super::report::ExchangeOutcome;
use crate::budget;
use crate::ids::OwnerId;
use crate::message::Message;
use crate::queue::Admission;
use crate::sys::hash::HashMap;
use crate::vhost::topology::Topology;
use crate::vhost::topology::walk::WalkBuffers;
use crate::vhost::{HostedExchange, HostedQueue};

/// Set in the index of a half message that the batch commits, rather than of a message of the batch.
pub const COMMITTED: u32 = 1 << 31;
/// How many queues' lists of indexes keep their buffers between batches.
const SPARE_LISTS: usize = 1024;
/// About how many indexes those buffers keep room for together.
const SPARE_INDEXES: usize = 8192;

/// A message being published, and what became of it.
#[derive(Debug, Default)]
pub struct Publication {
    /// The last queue that it reaches takes this. If it was not routed, it is still here to be returned.
    pub message: Message,
    /// The size of its body, which is still known when the message has been taken.
    pub size: u32,
    pub mandatory: bool,
    /// A queue took it or refused it, or an exchange held or dropped it.
    pub routed: bool,
    pub refused: bool,
    /// Its confirm waits for the change's ticket.
    pub durable: bool,
    /// An exchange or a queue dropped it as a duplicate.
    pub(in crate::vhost) is_duplicate: bool,
    pub(in crate::vhost) admission: Admission,
    /// It is a message's first dead letter, whose first copy is made whatever its lineage has made already.
    pub(in crate::vhost) is_first_death: bool,
    /// How many queues have yet to take it. The last gets the message itself, the others a reference.
    pub(in crate::vhost) copies: u32,
}

impl Publication {
    #[inline]
    pub fn new(message: Message, mandatory: bool) -> Self {
        let size = message.body().len() as u32;
        Self::sized(message, size, mandatory)
    }

    /// `size` is that of the body.
    #[inline(always)]
    pub fn sized(message: Message, size: u32, mandatory: bool) -> Self {
        Self { message, size, mandatory, ..Self::default() }
    }

    /// A message that an exchange has held. It was confirmed, so no length limit may lose it.
    pub(in crate::vhost) fn released(message: Message) -> Self {
        let admission =
            Admission { after_commit: true, released: true, reserved: true, resent: false, migrated: false };
        Self { admission, ..Self::new(message, false) }
    }
}

/// How a batch enters the virtual host.
#[derive(Clone, Copy, Debug, Default)]
pub struct PublishOptions<'a> {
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

/// The messages of a batch that go to one queue.
#[derive(Default)]
struct QueueList {
    queue: OwnerId,
    /// Their indexes in the batch, in order.
    indexes: Vec<u32>,
}

/// What a plan adds to the statistics of an exchange that messages are published to.
pub struct ExchangeCounts {
    pub exchange: Arc<HostedExchange>,
    pub published: u64,
    pub copies: u64,
}

#[derive(Default)]
pub struct Plan {
    /// Only the first `used` are part of the plan. The others keep their buffers for later plans.
    lists: Vec<QueueList>,
    used: usize,
    /// Where each queue's list is in `lists`.
    by_queue: HashMap<OwnerId, usize>,
    /// The list that was last added to.
    last: usize,
    /// The lists that the last message was added to.
    pub reached: Vec<usize>,
    /// The queue of each list, unless it has been deleted.
    queues: Vec<Option<Arc<HostedQueue>>>,
    /// The outbox that takes the messages of each queue. It is empty unless a migration is under way.
    outboxes: Vec<Option<Arc<HostedQueue>>>,
    /// How many indexes all the lists have.
    pub copies: u64,
    /// The messages that go to direct reply-to addresses, by index.
    pub replies: Vec<(u32, String)>,
    pub exchange_counts: Vec<ExchangeCounts>,
    pub interception: Interception,
    /// The half messages that the batch commits.
    pub committed: Vec<Publication>,
    /// For each of those, the index of the message that commits it.
    pub committed_by: Vec<u32>,
    /// The exchanges that passed a message to their alternate, if that is to be reported.
    pub alternates: Option<Vec<ExchangeOutcome>>,
    pub buffers: WalkBuffers,
}

/// The message with this index in a plan.
#[inline(always)]
pub fn publication_at<'p>(
    batch: &'p mut [Publication],
    committed: &'p mut [Publication],
    index: u32,
) -> &'p mut Publication {
    if index & COMMITTED == 0 { &mut batch[index as usize] } else { &mut committed[(index & !COMMITTED) as usize] }
}

impl Plan {
    pub fn clear(&mut self) {
        self.lists.truncate(SPARE_LISTS);
        for list in self.lists.iter_mut().take(self.used) {
            list.indexes.clear();
            list.indexes.shrink_to(SPARE_INDEXES / self.used.min(SPARE_INDEXES / 16));
        }
        self.by_queue.clear();
        self.by_queue.shrink_to(SPARE_LISTS.min(self.used * 4));
        self.reached.clear();
        self.reached.shrink_to(SPARE_LISTS);
        self.queues.clear();
        self.outboxes.clear();
        self.replies.clear();
        self.exchange_counts.clear();
        self.used = 0;
        self.copies = 0;
        if self.interception.is_used {
            self.interception = Interception::default();
            self.committed = Vec::new();
            self.committed_by = Vec::new();
        }
    }

    /// The steps that carrying it out takes.
    #[inline]
    pub fn cost(&self) -> u64 {
        self.copies * budget::COPY + self.used as u64 * budget::QUEUE_VISIT + self.interception.cost
    }

    /// Ends planning by taking a reference to each queue, so that the plan can be carried out without the topology's lock.
    #[inline]
    pub fn resolve_queues(&mut self, topology: &Topology) {
        let find = |list: &QueueList| topology.queues.get(&list.queue).map(|node| node.queue.clone());
        self.queues.extend(self.lists[..self.used].iter().map(find));
        if !topology.outbox_ids.is_empty() {
            self.outboxes.extend(self.queues.iter().flatten().map(|queue| topology.outbox_of(queue).cloned()));
        }
    }

    /// The outbox of the queue that comes at this place in [`Self::by_target`].
    #[inline]
    pub fn outbox_at(&self, number: usize) -> Option<&Arc<HostedQueue>> {
        self.outboxes.get(number)?.as_ref()
    }

    /// As [`publication_at`], for reading the message.
    pub fn message_at<'p>(&'p self, batch: &'p [Publication], index: u32) -> &'p Message {
        let publications = if index & COMMITTED == 0 { batch } else { &self.committed };
        &publications[(index & !COMMITTED) as usize].message
    }

    /// Which message of the batch is the one with this index, or commits it.
    pub fn publisher_of(&self, index: u32) -> usize {
        if index & COMMITTED == 0 { index as usize } else { self.committed_by[(index & !COMMITTED) as usize] as usize }
    }

    /// Each queue that the batch reaches, with the indexes of its messages.
    #[inline]
    pub fn by_target(&self) -> impl Iterator<Item = (&Arc<HostedQueue>, &[u32])> {
        self.queues.iter().zip(&self.lists).filter_map(|(queue, list)| Some((queue.as_ref()?, &list.indexes[..])))
    }

    /// Sends the message with this index to `queue`. Returns false if it was going there already.
    #[inline]
    pub fn add(&mut self, queue: OwnerId, index: u32) -> bool {
        if self.last >= self.used || self.lists[self.last].queue != queue {
            // A fan-out reaches its queues in the same order for every message, so the next list is tried first.
            let next = if self.last + 1 < self.used { self.last + 1 } else { 0 };
            let is_next = next < self.used && self.lists[next].queue == queue;
            self.last = if is_next { next } else { *self.by_queue.entry(queue).or_insert(self.used) };
            if self.last == self.used {
                self.used += 1;
                if self.lists.len() < self.used {
                    self.lists.push(QueueList::default());
                }
                self.lists[self.last].queue = queue;
            }
        }
        let indexes = &mut self.lists[self.last].indexes;
        let is_new = indexes.last() != Some(&index);
        if is_new {
            indexes.push(index);
            self.reached.push(self.last);
        }
        is_new
    }

    /// Sends the messages with these indexes where the last one went.
    #[inline]
    pub fn repeat_last(&mut self, indexes: std::ops::Range<u32>) {
        self.copies += (indexes.len() * self.reached.len()) as u64;
        for &list in &self.reached {
            self.lists[list].indexes.extend(indexes.clone());
        }
    }

    /// Takes out the last message, which has this index, and the half messages from `committed` on.
    #[cold]
    pub fn withdraw(&mut self, index: u32, committed: usize) {
        let is_withdrawn = |other: u32| other == index || other >= COMMITTED | committed as u32;
        for list in &mut self.lists[..self.used] {
            while list.indexes.last().is_some_and(|last| is_withdrawn(*last)) {
                list.indexes.pop();
            }
        }
        while self.used > 0 && self.lists[self.used - 1].indexes.is_empty() {
            self.used -= 1;
        }
        self.copies = self.lists[..self.used].iter().map(|list| list.indexes.len() as u64).sum();
        self.replies.retain(|(other, _)| !is_withdrawn(*other));
        self.committed.truncate(committed);
        self.committed_by.truncate(committed);
        self.interception.withdraw();
    }
}
