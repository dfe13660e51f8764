//! Giving back everything that a channel holds, so that no message is stranded when its client goes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::deliver::{DeliverySource, DeliveryState, Unacked};
use super::settle::PER_CHANGE;
use super::{EventSink, RecordUpdate, SessionChannel};
use crate::queue::retry::RequeueCause;
use crate::queue::{Acking, ConsumerKey, DropCause, Lease, Queue, Settlement, Turn};
use crate::store::OwnerId;
use crate::sys::blocking::in_place_if;
use crate::vhost::{HostedQueue, Vhost};

impl SessionChannel<'_> {
    /// Sends the confirms that are due, drops what has not been routed or committed, cancels the consumers and
    /// requeues the deliveries. The channel keeps its number until it is closed, and must be given no more requests.
    pub fn release(&mut self, sink: &mut impl EventSink) {
        if !self.state.is_released {
            self.state.is_released = true;
            self.send_confirms(sink);
            self.give_back();
            self.context.record(|| RecordUpdate::ChannelReleased(self.state.number));
        }
        self.end_deferral();
    }

    fn give_back(&mut self) {
        self.discard_transaction();
        in_place_if(self.state.held_count() > PER_CHANGE, || {
            self.flush_all_settlements();
            if let Some(deliveries) = self.state.deliveries.take() {
                self.return_to_queues(*deliveries);
            }
        });
        self.state.publishing.abandon(self.context);
        self.state.confirms = None;
        self.state.transaction = None;
        if let Some(get) = self.state.pending_get.take() {
            get.abandon(&self.context.vhost);
        }
        self.context.unregister_channel(self.state.number, &self.state.stats);
    }

    fn return_to_queues(&mut self, DeliveryState { sources, mut unacked, notes, reply_address, .. }: DeliveryState) {
        notes.release(self.context);
        self.context.unacked -= unacked.len();
        self.context.limit_unacked();
        let vhost = &*self.context.vhost;
        if let Some(address) = reply_address {
            vhost.close_reply_address(&address);
        }

        let mut by_queue = BTreeMap::new();
        for (_, source) in &sources {
            let Some(queue) = &source.queue else { continue };
            self.context.report_consumer("consumer.deleted", self.state.number, source, Default::default);
            let release = by_queue.entry(queue.id).or_insert_with(|| QueueRelease::new(queue));
            release.consumers.extend(source.key.filter(|_| source.tag.is_some()));
        }
        while let Some((_, Unacked { source, lease, .. })) = unacked.pop_through(u64::MAX) {
            if let Some(queue) = &sources[source as usize].queue
                && let Some(release) = by_queue.get_mut(&queue.id)
            {
                release.sent.push(lease);
            }
        }

        // The mailbox is emptied again after each queue's consumers are cancelled, since it can add more until then.
        let mut unsent: BTreeMap<OwnerId, Vec<Lease>> = BTreeMap::new();
        let collect_unsent = |unsent: &mut BTreeMap<OwnerId, Vec<Lease>>| {
            for delivery in self.context.mailbox.take_for(self.state.number).deliveries {
                match sources.get(delivery.to.source as usize) {
                    Some(DeliverySource { queue: Some(queue), no_ack, .. })
                        if self.context.ack_mode(*no_ack) != Acking::OnSend =>
                    {
                        unsent.entry(queue.id).or_default().push(delivery.lease)
                    }
                    _ => vhost.services.drops.count(DropCause::Undelivered, 1),
                }
            }
        };
        for (id, release) in by_queue {
            release.cancel_consumers(vhost);
            collect_unsent(&mut unsent);
            release.requeue(vhost, unsent.remove(&id).unwrap_or_default());
        }
        // Only direct replies can be left, and this counts them as dropped.
        collect_unsent(&mut unsent);
    }
}

/// What a closing channel gives back to one queue. The queue delivers nothing from the first step to the last, so
/// that its next consumer gets the messages in their order.
struct QueueRelease<'a> {
    queue: &'a Arc<HostedQueue>,
    consumers: Vec<ConsumerKey>,
    /// The deliveries that the client may have seen.
    sent: Vec<Lease>,
}

impl<'a> QueueRelease<'a> {
    fn new(queue: &'a Arc<HostedQueue>) -> Self {
        Self { queue, consumers: Vec::new(), sent: Vec::new() }
    }

    fn in_turn(&self, vhost: &Vhost, act: &mut dyn FnMut(&mut Queue, &mut Turn)) {
        vhost.change().with(self.queue, act);
    }

    fn cancel_consumers(&self, vhost: &Vhost) {
        self.in_turn(vhost, &mut |queue, _| queue.begin_release());
        for keys in self.consumers.chunks(PER_CHANGE) {
            self.in_turn(vhost, &mut |queue, turn| {
                for key in keys {
                    queue.unsubscribe(*key, turn);
                }
            });
        }
    }

    /// `unsent` are the deliveries that never left the mailbox, which do not count as delivered.
    fn requeue(mut self, vhost: &Vhost, unsent: Vec<Lease>) {
        let sent = std::mem::take(&mut self.sent);
        self.settle(vhost, sent, Settlement::Requeue(RequeueCause::Failed));
        self.settle(vhost, unsent, Settlement::Restore);
        self.in_turn(vhost, &mut |queue, _| queue.end_release());
        vhost.auto_delete_if_unused(self.queue);
    }

    fn settle(&self, vhost: &Vhost, leases: Vec<Lease>, outcome: Settlement) {
        let mut leases = leases.into_iter();
        for number in 0..leases.len().div_ceil(PER_CHANGE) {
            if number > 0 {
                vhost.services.store.wait_while_congested();
            }
            self.in_turn(vhost, &mut |queue, turn| queue.settle(None, leases.by_ref().take(PER_CHANGE), outcome, turn));
        }
    }
}
