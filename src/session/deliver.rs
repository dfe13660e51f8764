//! Handing deliveries to the client, and keeping the unacknowledged ones.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

use slab::Slab;

use super::notes::DeliveryNotes;
use super::timeouts::Timeouts;
use super::{DeliveredMessage, EventSink, RecordUpdate, SessionChannel, SessionContext, SessionEvent};
use crate::broker::{ChannelStats, Gauge};
use crate::collections::TagMap;
use crate::queue::{ConsumerKey, Delivery, DropCause, Lease, Mail, Notice, PrefetchWindow, Settlement};
use crate::services::Count;
use crate::services::testing::ExchangeDigest;
use crate::sys::clock::Instant;
use crate::sys::hash::{HashMap, HashSet};
use crate::time::Timestamp;
use crate::vhost::HostedQueue;

/// A delivery that is still unacknowledged this many deliveries later gets an allocation of its own.
const UNSHARE_AFTER: u64 = 4096;

/// Where deliveries come from: a consumer, or one get. It lasts until its last delivery is settled.
#[derive(Default)]
pub(super) struct DeliverySource {
    /// `None` for direct replies.
    pub queue: Option<Arc<HostedQueue>>,
    /// The consumer's tag, until it is cancelled.
    pub tag: Option<Arc<str>>,
    /// The tag that it had, once it is cancelled.
    pub former_tag: Option<Arc<str>>,
    /// The queue's own key for the consumer.
    pub key: Option<ConsumerKey>,
    /// The number by which the entry node knows the consumer.
    pub subscription: u64,
    pub no_ack: bool,
    pub timeouts: Timeouts,
    /// How many of its deliveries have not been handed back to the queue.
    pub outstanding: u32,
}

pub(super) struct Unacked {
    /// An index into [`DeliveryState::sources`].
    pub source: u32,
    /// Only a test broker fills this in.
    pub exchange: ExchangeDigest,
    pub delivered_at: Timestamp,
    pub lease: Lease,
}

/// A channel's consumers, and the deliveries that it holds.
#[derive(Default)]
pub(super) struct DeliveryState {
    pub sources: Slab<DeliverySource>,
    pub by_tag: HashMap<Arc<str>, u32>,
    /// The number of the latest delivery.
    pub last_id: u64,
    pub unacked: TagMap<Unacked>,
    /// The deliveries before this have been given allocations of their own.
    unshared_below: u64,
    /// Settled by the client, and not yet handed back to their queues.
    pub settling: VecDeque<(Unacked, Settlement)>,
    /// The limit for each consumer that is yet to subscribe; 0 for none.
    pub prefetch: u16,
    pub window: Arc<PrefetchWindow>,
    /// The sources that wait to be resumed, in order, and perhaps some that have ended.
    pub stalled: VecDeque<u32>,
    /// The sources that have let a delivery time out since the client last settled one.
    pub overdue: BTreeSet<u32>,
    /// The highest number of a delivery that has timed out; 0 for none.
    pub last_timed_out: u64,
    pub notes: DeliveryNotes,
    pub reply_address: Option<String>,
}

impl DeliveryState {
    /// Keeps the lease of the delivery that has just gone out under `last_id`.
    #[inline(always)]
    pub fn keep_unacked(&mut self, index: u32, mut lease: Lease, now: Timestamp, context: &mut SessionContext) {
        let source = &mut self.sources[index as usize];
        source.outstanding += 1;
        context.unacked += 1;
        context.expect_ack_by(now + source.timeouts.span());
        let exchange = if context.is_under_test {
            ExchangeDigest::of(lease.message.exchange())
        } else {
            ExchangeDigest::default()
        };
        lease.sent();
        self.unacked.insert(self.last_id, Unacked { source: index, exchange, delivered_at: now, lease });
        if self.last_id >= self.unshared_below + 2 * UNSHARE_AFTER {
            self.unshare_old_messages();
        }
    }

    /// A message that was read with a page keeps the whole page in memory, though only its own size is counted.
    #[cold]
    fn unshare_old_messages(&mut self) {
        let ids = self.unshared_below..self.last_id - UNSHARE_AFTER;
        self.unshared_below = ids.end;
        let old = self.unacked.iter_from(ids.start).take_while(|(id, _)| *id < ids.end);
        let old_ids: Vec<_> = old.filter(|(_, unacked)| unacked.lease.is_stored()).map(|(id, _)| id).collect();
        for id in old_ids {
            if let Some(unacked) = self.unacked.get_mut(id) {
                unacked.lease.message.unshare();
            }
        }
    }

    /// Has the deliveries that were made before there was a shared limit count against it.
    pub fn count_unacked_in_window(&mut self) {
        for unacked in self.unacked.values_mut() {
            self.window.adopt(&mut unacked.lease);
        }
    }

    pub fn remove_source_if_done(&mut self, index: u32) {
        if self.sources.get(index as usize).is_some_and(|source| source.tag.is_none() && source.outstanding == 0) {
            self.sources.remove(index as usize);
        }
    }

    fn end_consumer(&mut self, index: u32, stats: &ChannelStats) -> Option<Arc<str>> {
        let source = self.sources.get_mut(index as usize)?;
        let tag = source.tag.take()?;
        source.former_tag = Some(tag.clone());
        self.overdue.remove(&index);
        self.by_tag.remove(&tag);
        if self.stalled.len() > 2 * self.by_tag.len() {
            let mut seen = HashSet::default();
            let is_consuming = |index: u32| self.sources.get(index as usize).is_some_and(|source| source.tag.is_some());
            self.stalled.retain(|index| is_consuming(*index) && seen.insert(*index));
        }
        self.remove_source_if_done(index);
        stats.set(Gauge::Consumers, self.by_tag.len() as u64);
        Some(tag)
    }
}

impl SessionChannel<'_> {
    /// Hands over the deliveries from the start of `mail` that are addressed to this channel, and returns how many.
    /// It takes the leases that have to be settled.
    #[inline]
    pub(super) fn deliver(&mut self, mail: &mut [Delivery], now: Timestamp, sink: &mut impl EventSink) -> usize {
        let Some(deliveries) = self.state.deliveries.as_deref_mut() else { return 0 };
        let context = &mut *self.context;
        let number = self.state.number;
        let stats = &*self.state.stats;
        let is_tracing = context.vhost.is_tracing();
        let mut count = 0;
        for Delivery { to, lease } in mail.iter_mut().take_while(|delivery| delivery.to.channel == number) {
            count += 1;
            let Some(DeliverySource { tag: Some(tag), no_ack, queue, subscription, .. }) =
                deliveries.sources.get(to.source as usize)
            else {
                context.vhost.services.drops.count(DropCause::Undelivered, 1);
                continue;
            };
            deliveries.last_id += 1;
            let properties = lease.outgoing_properties();
            let delivery = DeliveredMessage::new(deliveries.last_id, lease, &properties);
            sink.event(number, SessionEvent::Delivered { consumer: tag, delivery });
            stats.traffic.count(if *no_ack { Count::DeliveredNoAck } else { Count::Delivered }, 1);
            if lease.redelivered {
                stats.traffic.count(Count::Redelivered, 1);
            }
            if is_tracing && let Some(queue) = queue {
                context.trace_delivery(number, lease, &queue.name);
            }
            if let Some((recorder, queue)) = context.recorder.as_mut().zip(queue.as_ref()) {
                recorder.record_delivery(number, deliveries.last_id, (*subscription, queue), lease, *no_ack);
                if *no_ack {
                    recorder.await_receipt(queue, std::mem::take(lease));
                    continue;
                }
            }
            if !no_ack {
                deliveries.keep_unacked(to.source, std::mem::take(lease), now, context);
            }
        }
        stats.set(Gauge::Unacked, deliveries.unacked.len() as u64);
        context.limit_unacked();
        count
    }

    pub(super) fn handle_notice(&mut self, source: u32, notice: Notice, sink: &mut impl EventSink) {
        let Some(deliveries) = &mut self.state.deliveries else { return };
        match notice {
            Notice::Stalled => {
                deliveries.stalled.push_back(source);
                self.context.note_waiting(self.state.number);
            }
            Notice::Cancelled => {
                if let Some(tag) = self.end_consumer(source) {
                    sink.event(self.state.number, SessionEvent::Cancelled { consumer: &tag });
                }
            }
        }
    }

    /// Forgets a consumer, and returns its tag. Its unacknowledged deliveries remain.
    pub(super) fn end_consumer(&mut self, source: u32) -> Option<Arc<str>> {
        let deliveries = self.state.deliveries.as_mut()?;
        let ended = deliveries.sources.get(source as usize)?;
        let subscription = ended.subscription;
        self.context.report_consumer("consumer.deleted", self.state.number, ended, Default::default);
        let tag = deliveries.end_consumer(source, &self.state.stats)?;
        self.context.record(|| RecordUpdate::Unsubscribed(self.state.number, subscription));
        Some(tag)
    }

    /// Handles this channel's mail now, so that none is left for a consumer that is about to go.
    pub(super) fn take_own_mail(&mut self, sink: &mut impl EventSink) {
        let mail = self.context.mailbox.take_for(self.state.number);
        if !mail.deliveries.is_empty() {
            self.context.await_watermark(mail.watermark_ticket);
            self.context.hold_output_for(&mail);
        }
        let Mail { mut deliveries, notices, .. } = mail;
        self.deliver(&mut deliveries, self.context.now(), sink);
        for (to, notice) in notices {
            self.handle_notice(to.source, notice, sink);
        }
    }

    /// Resumes stalled consumers one at a time, so that they take turns at the room that there is.
    pub(super) fn resume_stalled(&mut self) {
        let Some(deliveries) = self.state.deliveries.as_deref_mut() else { return };
        let context = &mut *self.context;
        let has_room = |context: &SessionContext| {
            deliveries.window.is_open()
                && context.mailbox.has_room(&Mail::default())
                && !context.flow.has_had_its_share()
        };
        while let Some(index) = deliveries.stalled.pop_front_if(|_| has_room(context)) {
            let source = deliveries.sources.get(index as usize);
            if let Some(DeliverySource { queue: Some(queue), key: Some(key), .. }) = source {
                context.vhost.change().divisible().with(queue, |queue, _| queue.resume(*key));
                context.flow.note_time(Instant::now());
            }
        }
    }
}
