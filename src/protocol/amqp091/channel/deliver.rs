//! Writing deliveries out, and keeping the unacknowledged ones.

use std::collections::VecDeque;
use std::sync::Arc;

use slab::Slab;

use super::{Channel, ConnectionContext, Fault, Parked};
use crate::broker::{ChannelStats, Gauge};
use crate::collections::SeqMap;
use crate::protocol::amqp091::codec::ProtocolError;
use crate::protocol::amqp091::codec::method::{BasicCancel, BasicDeliver};
use crate::queue::{ConsumerKey, Delivery, DropCause, Lease, Mail, Notice, PrefetchWindow, Settlement};
use crate::services::Count;
use crate::sys::hash::HashMap;
use crate::time::{Deadline, Millis, Timestamp};
use crate::vhost::HostedQueue;

/// A delivery that is still unacknowledged this many deliveries later gets an allocation of its own.
const STRAGGLER_AGE: u64 = 4096;

/// Where deliveries come from: a consumer, or one `basic.get`. It lasts until its last delivery is settled.
pub struct Source {
    /// `None` for direct reply-to.
    pub queue: Option<Arc<HostedQueue>>,
    /// Its tag while it is consuming.
    pub tag: Option<Arc<str>>,
    pub key: Option<ConsumerKey>,
    pub no_ack: bool,
    pub timeout: Millis,
    pub outstanding: u32,
}

pub struct Unacked {
    pub source: u32,
    /// When it has waited too long for its ack.
    deadline: Deadline,
    pub lease: Lease,
}

/// The receiving half of a channel.
#[derive(Default)]
pub struct Receiver {
    pub sources: Slab<Source>,
    pub by_tag: HashMap<Arc<str>, u32>,
    pub last_tag: u64,
    pub unacked: SeqMap<u64, Unacked>,
    /// Settled by the client, and not yet handed back to their queues.
    pub settling: VecDeque<(Unacked, Settlement)>,
    /// For the consumers to come; 0 for no limit.
    pub prefetch: u16,
    pub window: Arc<PrefetchWindow>,
    /// The sources that wait to be resumed, in turn, and perhaps some that have ended.
    pub stalled: VecDeque<u32>,
    pub reply_address: Option<String>,
}

impl Receiver {
    /// Keeps a lease that has just been written out under `last_tag`.
    #[inline]
    pub fn track(&mut self, index: u32, mut lease: Lease, now: Timestamp, context: &mut ConnectionContext) {
        let source = &mut self.sources[index as usize];
        let deadline = now + source.timeout;
        source.outstanding += 1;
        context.unacked += 1;
        context.expect_ack_by(deadline);
        lease.sent();
        self.unacked.insert(self.last_tag, Unacked { source: index, deadline, lease });
        if self.last_tag.is_multiple_of(STRAGGLER_AGE) {
            self.unshare_stragglers();
        }
    }

    /// A message that was read with a page keeps all of the page in memory, which is not counted for it.
    #[cold]
    fn unshare_stragglers(&mut self) {
        let end = self.last_tag - STRAGGLER_AGE;
        let stragglers = self.unacked.iter_from(end.saturating_sub(2 * STRAGGLER_AGE)).map(|(tag, _)| tag);
        for tag in stragglers.take_while(|tag| *tag <= end).collect::<Vec<_>>() {
            if let Some(unacked) = self.unacked.get_mut(tag) {
                unacked.lease.message.unshare();
            }
        }
    }

    pub fn free_if_done(&mut self, index: u32) {
        if self.sources.get(index as usize).is_some_and(|source| source.tag.is_none() && source.outstanding == 0) {
            self.sources.remove(index as usize);
        }
    }

    /// Ends a source's consuming. Its unacknowledged deliveries remain.
    pub fn retire(&mut self, index: u32, stats: &ChannelStats) -> Option<Arc<str>> {
        let tag = self.sources.get_mut(index as usize)?.tag.take()?;
        self.by_tag.remove(&tag);
        if self.stalled.len() > 2 * self.by_tag.len() {
            let mut seen = crate::sys::hash::HashSet::default();
            let is_consuming = |index: u32| self.sources.get(index as usize).is_some_and(|source| source.tag.is_some());
            self.stalled.retain(|index| is_consuming(*index) && seen.insert(*index));
        }
        self.free_if_done(index);
        stats.set(Gauge::Consumers, self.by_tag.len() as u64);
        Some(tag)
    }
}

impl Channel {
    /// Writes out deliveries that are addressed to this channel.
    #[inline]
    pub fn deliver(
        &mut self,
        deliveries: impl Iterator<Item = Delivery>,
        now: Timestamp,
        context: &mut ConnectionContext,
    ) {
        let Some(receiver) = self.receiver.as_deref_mut() else { return };
        let (traffic, tracing) = (&self.stats.traffic, context.vhost.is_tracing());
        for Delivery { to, lease } in deliveries {
            let Some(Source { tag: Some(tag), no_ack, queue, .. }) = receiver.sources.get(to.source as usize) else {
                context.vhost.services.drops.count(DropCause::Undelivered, 1);
                continue;
            };
            receiver.last_tag += 1;
            let message = &lease.message;
            let deliver = BasicDeliver {
                consumer_tag: tag.as_bytes(),
                delivery_tag: receiver.last_tag,
                redelivered: lease.redelivered,
                exchange: message.exchange(),
                routing_key: message.routing_key(),
            };
            deliver.write(self.number, context.out.buffer());
            context.out.content(self.number, message, &lease.outgoing_properties(), context.frame_max);
            traffic.count(if *no_ack { Count::DeliveredNoAck } else { Count::Delivered }, 1);
            traffic.count(Count::Redelivered, lease.redelivered.into());
            if tracing && let Some(queue) = queue {
                context.trace_delivery(self.number, &lease, &queue.name);
            }
            if !no_ack {
                receiver.track(to.source, lease, now, context);
            }
        }
        self.stats.set(Gauge::Unacked, receiver.unacked.len() as u64);
        context.limit_unacked();
    }

    pub fn notice(&mut self, source: u32, notice: Notice, context: &mut ConnectionContext) {
        let Some(receiver) = &mut self.receiver else { return };
        match notice {
            Notice::Stalled => receiver.stalled.push_back(source),
            Notice::Cancelled => {
                if let Some(tag) = receiver
                    .retire(source, &self.stats)
                    .filter(|_| context.client.negotiated.has_capability("consumer_cancel_notify"))
                {
                    // It follows a reply that is waiting, which may be the one to the deletion of its queue.
                    let out = match &mut self.parked {
                        Some(Parked::Reply(_, frames)) => frames,
                        _ => context.out.buffer(),
                    };
                    BasicCancel { consumer_tag: tag.as_bytes(), no_wait: true }.write(self.number, out);
                }
            }
        }
    }

    /// Handles this channel's mail now, so that none is left for a consumer that is about to go.
    pub(super) fn catch_up(&mut self, context: &mut ConnectionContext) {
        let Mail { deliveries, notices, .. } = context.client.mailbox.take_for(self.number);
        self.deliver(deliveries.into_iter(), context.now(), context);
        notices.into_iter().for_each(|(to, notice)| self.notice(to.source, notice, context));
    }

    /// Resumes stalled consumers one at a time, so that each gets its turn at the room there is.
    pub(super) fn resume_stalled(&mut self, context: &mut ConnectionContext) {
        let Some(receiver) = self.receiver.as_deref_mut() else { return };
        let has_room = |context: &ConnectionContext| {
            receiver.window.is_open()
                && context.client.mailbox.has_room(&Mail::default())
                && !context.flow.has_had_its_share()
        };
        while let Some(index) = receiver.stalled.pop_front_if(|_| has_room(context)) {
            if let Some(Source { queue: Some(queue), key: Some(key), .. }) = receiver.sources.get(index as usize) {
                context.vhost.change().with(queue, |queue, _| queue.resume(*key));
                context.flow.note_time(crate::sys::clock::Instant::now());
            }
        }
    }

    /// Closes the channel if a delivery has waited too long for its ack.
    pub fn check_ack_deadlines(&mut self, now: Timestamp, context: &mut ConnectionContext) -> Result<(), Fault> {
        let Some(receiver) = &self.receiver else { return Ok(()) };
        let Some((_, earliest)) = receiver.unacked.iter().min_by_key(|(_, unacked)| unacked.deadline) else {
            return Ok(());
        };
        if earliest.deadline >= now {
            context.expect_ack_by(earliest.deadline);
            return Ok(());
        }
        let text = format!(
            "delivery acknowledgement on channel {} timed out. Timeout value used: {} ms. This timeout value can be \
             configured, see consumers doc guide to learn more",
            self.number, receiver.sources[earliest.source as usize].timeout
        );
        self.fail(ProtocolError::precondition(text).into(), context)
    }
}
