//! What a migration from another broker does to queues: it adds messages as they were there, and takes messages out to
//! send them there.
//!
//! An *outbox* is a queue that takes the messages for a queue of the other broker: for one that has no counterpart
//! here, or for a stream, whose offsets only one broker can give out. Its name says which, and no client can declare it.

use std::sync::Arc;
use std::task::Waker;

use super::hosted::HostedQueue;
use crate::arguments::QueueType;
use crate::ids::{Seq, Ticket};
use crate::message::Message;
use crate::queue::{Admission, Admitted, BrowseChoice, Lease, Settlement};
use crate::resource::ResourceKind;
use crate::time::WallTime;
use crate::vhost::topology::Topology;
use crate::vhost::{Result, Vhost};

pub const OUTBOX_PREFIX: &str = "amq.migration.";

/// A message of another broker's stream.
pub struct StreamEntry {
    pub message: Message,
    pub offset: u64,
    pub time: WallTime,
}

/// Messages that have left the ready state of their queue. Those that are not removed go back when this is dropped.
pub struct LeasedMessages {
    vhost: Arc<Vhost>,
    queue: Arc<HostedQueue>,
    leases: Vec<Lease>,
}

impl LeasedMessages {
    pub fn messages(&self) -> impl ExactSizeIterator<Item = &Message> {
        self.leases.iter().map(|lease| &lease.message)
    }

    /// Removes from the queue each message for which `is_done` has a true.
    pub fn remove(mut self, is_done: &[bool]) {
        let mut flags = is_done.iter();
        let done: Vec<_> = self.leases.extract_if(.., |_| flags.next() == Some(&true)).collect();
        self.vhost.change().with(&self.queue, |queue, turn| queue.settle(None, done, Settlement::Ack, turn));
    }
}

impl Drop for LeasedMessages {
    fn drop(&mut self) {
        let leases = std::mem::take(&mut self.leases);
        if !leases.is_empty() {
            self.vhost.change().with(&self.queue, |queue, turn| queue.settle(None, leases, Settlement::Restore, turn));
        }
    }
}

impl Topology {
    /// The outbox that takes the messages of `queue` in its place, if that is a stream.
    pub(in crate::vhost) fn outbox_of(&self, queue: &HostedQueue) -> Option<&Arc<HostedQueue>> {
        let outbox = self.queues.get(self.outbox_ids.get(&queue.name)?)?;
        (queue.kind() == QueueType::Stream).then_some(&outbox.queue)
    }
}

impl Vhost {
    /// The outbox for the other broker's queue `name`.
    pub fn outbox(&self, name: &str) -> Option<Arc<HostedQueue>> {
        let topology = self.topology();
        Some(topology.queues.get(topology.outbox_ids.get(name)?)?.queue.clone())
    }

    pub fn outbox_count(&self) -> usize {
        self.topology().outbox_ids.len()
    }

    /// Leases up to `limit` of the first ready messages. It can give none while they are being read from disk.
    pub fn lease_first(self: &Arc<Self>, queue: &Arc<HostedQueue>, limit: usize) -> LeasedMessages {
        let mut count = 0;
        let choose = |_| {
            count += 1;
            if count > limit { BrowseChoice::Stop } else { BrowseChoice::Take }
        };
        let leases = self
            .change()
            .with(queue, |queue, turn| queue.browse(&mut queue.start_browsing(), Waker::noop(), turn, None, choose));
        LeasedMessages { vhost: self.clone(), queue: queue.clone(), leases: leases.unwrap_or_default() }
    }

    /// Adds messages to `queue` as they are: up to the first that it refuses, or all if it `may_overfill`. Returns how
    /// many, and their ticket.
    pub fn import(
        &self,
        queue: &Arc<HostedQueue>,
        messages: &[Message],
        may_overfill: bool,
    ) -> Result<(usize, Ticket)> {
        let admission = Admission { after_commit: true, resent: true, migrated: true, ..Admission::default() };
        let mut change = self.change();
        let count = change.with(queue, |queue, turn| {
            let is_taken = |message: &&Message| {
                (may_overfill || queue.accepts(&[message], turn))
                    && queue.enqueue((*message).clone(), admission, turn) != Admitted::Refused
            };
            messages.iter().take_while(is_taken).count()
        });
        Ok((count.ok_or_else(|| self.not_found(ResourceKind::Queue, &queue.name))?, change.finish().ticket))
    }

    /// See [`Queue::is_used_elsewhere`](crate::queue::Queue::is_used_elsewhere).
    pub fn note_use_elsewhere(&self, queue: &Arc<HostedQueue>, is_used: bool) {
        if queue.inspect(|queue| queue.is_used_elsewhere) != is_used {
            self.change().with(queue, |queue, _| queue.is_used_elsewhere = is_used);
        }
    }

    /// Adds messages to a stream with their offsets and times. Those before its end are there already, and are skipped.
    pub fn import_entries(&self, stream: &Arc<HostedQueue>, entries: Vec<StreamEntry>) -> Result<Ticket> {
        let clock = &self.services.clock;
        let mut change = self.change();
        let added = change.with(stream, |stream, turn| {
            for StreamEntry { message, offset, time } in entries {
                stream.append_at(message, Seq::new(offset), clock.at_wall(time).min(turn.now), turn);
            }
        });
        added.ok_or_else(|| self.not_found(ResourceKind::Queue, &stream.name))?;
        Ok(change.finish().ticket)
    }

    /// Moves the first messages of a stream's outbox into the stream, in one commit. Returns how many.
    pub fn empty_outbox(self: &Arc<Self>, outbox: &Arc<HostedQueue>, stream: &Arc<HostedQueue>) -> Result<usize> {
        let mut leased = self.lease_first(outbox, usize::MAX);
        let mut change = self.change();
        change.enter();
        let added = change.with(stream, |stream, turn| {
            let admission = Admission { reserved: true, resent: true, ..Admission::default() };
            leased
                .messages()
                .filter(|message| stream.enqueue((*message).clone(), admission, turn) != Admitted::Refused)
                .count()
        });
        if added.is_some() {
            let leases = std::mem::take(&mut leased.leases);
            change.with(outbox, |outbox, turn| outbox.settle(None, leases, Settlement::Ack, turn));
        }
        drop(change);
        added.ok_or_else(|| self.not_found(ResourceKind::Queue, &stream.name))
    }
}
