//! Acks, nacks and rejects, and giving everything back when the channel closes.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::deliver::{Receiver, Source, Unacked};
use super::{Channel, ConnectionContext};
use crate::broker::{ChannelStats, Gauge};
use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode, Result};
use crate::queue::retry::RequeueCause;
use crate::queue::{ConsumerKey, DropCause, Lease, Queue, Settlement, Turn};
use crate::services::Count;
use crate::store::{OwnerId, Ticket};
use crate::sys::blocking::in_place_if;
use crate::vhost::{Change, Finished, HostedQueue, Vhost};

/// How many deliveries one change settles, or how many consumers it cancels.
const SLICE: usize = 2048;
/// About what a requeue or a reject adds to the journal, apart from any dead letter.
const SETTLEMENT_BYTES: usize = 64;

impl Receiver {
    /// Hands the settled leases back, visiting a queue once for each run with one source and outcome.
    pub fn apply_settles(
        &mut self,
        mut settling: Vec<(Unacked, Settlement)>,
        change: &mut Change<'_>,
        stats: &ChannelStats,
        context: &mut ConnectionContext,
    ) {
        context.unacked -= settling.len();
        context.limit_unacked();
        self.window.release(settling.iter().filter(|(unacked, _)| unacked.lease.windowed).count() as u32);
        // Acks commute, so those for many consumers can be brought together.
        if self.sources.len() > 1 && settling.iter().all(|(_, outcome)| *outcome == Settlement::Ack) {
            settling.sort_by_key(|(unacked, _)| unacked.source);
        }
        let mut rest = settling.into_iter();
        while let Some(&(Unacked { source: index, .. }, outcome)) = rest.as_slice().first() {
            let count = rest
                .as_slice()
                .iter()
                .take_while(|(unacked, other)| (unacked.source, *other) == (index, outcome))
                .count();
            let mut leases = rest.by_ref().take(count).map(|(unacked, _)| unacked.lease);
            let source = &mut self.sources[index as usize];
            if let Some(queue) = &source.queue {
                change.with(queue, |queue, turn| queue.settle(source.key, &mut leases, outcome, turn));
            }
            leases.for_each(drop);
            source.outstanding -= count as u32;
            self.free_if_done(index);
            stats.traffic.count(Count::Acked, if outcome == Settlement::Ack { count as u64 } else { 0 });
        }
        stats.set(Gauge::Unacked, self.unacked.len() as u64);
    }
}

impl Channel {
    #[inline]
    pub(super) fn settle(&mut self, tag: u64, multiple: bool, outcome: Settlement) -> Result<()> {
        let unknown = || ProtocolError::precondition(format!("unknown delivery tag {tag}"));
        let everything = multiple && tag == 0;
        let Some(Receiver { unacked, settling, .. }) = self.receiver.as_deref_mut() else {
            return if everything { Ok(()) } else { Err(unknown()) };
        };
        let mut settle = |tag, entry| match &mut self.transaction {
            None => settling.push_back((entry, outcome)),
            Some(transaction) => {
                transaction.settles.push((tag, entry, outcome));
                self.stats.set(Gauge::UncommittedAcks, transaction.settles.len() as u64);
            }
        };
        if !multiple {
            settle(tag, unacked.remove(tag).ok_or_else(unknown)?);
        } else if everything || unacked.get(tag).is_some() {
            while let Some((tag, entry)) = unacked.pop_first_if(|first, _| everything || first <= tag) {
                settle(tag, entry);
            }
        } else {
            return Err(unknown());
        }
        Ok(())
    }

    /// Applies a slice of the settlements that have gathered. Returns whether that was all.
    pub(super) fn flush_settles(&mut self, context: &mut ConnectionContext) -> bool {
        let Some(receiver) = self.receiver.as_mut().filter(|receiver| !receiver.settling.is_empty()) else {
            return true;
        };
        let slice: Vec<_> = match receiver.settling.len() {
            ..=SLICE => std::mem::take(&mut receiver.settling).into(),
            _ => receiver.settling.drain(..SLICE).collect(),
        };
        // A consumer that makes dead letters or requeues can outrun the store as a publisher can. One that acks cannot.
        let others = slice.iter().filter(|(_, outcome)| *outcome != Settlement::Ack).count();
        let vhost = context.vhost.clone();
        let mut change = vhost.change();
        receiver.apply_settles(slice, &mut change, &self.stats, context);
        let finished = change.finish();
        let journaled_bytes =
            finished.journaled_bytes + if finished.ticket != Ticket::NONE { others * SETTLEMENT_BYTES } else { 0 };
        context.flow.note(if others > 0 {
            Finished { journaled_bytes, outruns_consumers: false, ..finished }
        } else {
            Finished::default()
        });
        receiver.settling.is_empty()
    }

    fn flush_all_settles(&mut self, context: &mut ConnectionContext) {
        while !self.flush_settles(context) {
            context.broker.store().wait_while_congested();
        }
    }

    /// Requeues every unacknowledged delivery, at once even in a transaction.
    pub(super) fn recover(&mut self, requeue: bool, context: &mut ConnectionContext) -> Result<()> {
        if !requeue {
            return Err(ReplyCode::NotImplemented.because("requeue=false"));
        }
        if let Some(Receiver { unacked, settling, .. }) = self.receiver.as_deref_mut() {
            let all = std::iter::from_fn(|| unacked.pop_first_if(|_, _| true));
            settling.extend(all.map(|(_, entry)| (entry, Settlement::Requeue(RequeueCause::Returned))));
        }
        let is_long = self.receiver.as_ref().is_some_and(|receiver| receiver.settling.len() > SLICE);
        in_place_if(is_long, || self.flush_all_settles(context));
        Ok(())
    }

    /// How much giving everything back has to do.
    pub fn held_messages(&self) -> usize {
        self.receiver
            .as_ref()
            .map_or(0, |receiver| receiver.sources.len() + receiver.unacked.len() + receiver.settling.len())
    }

    /// Cancels the consumers and requeues the deliveries.
    pub(super) fn release_deliveries(&mut self, context: &mut ConnectionContext) {
        in_place_if(self.held_messages() > SLICE, || {
            self.flush_all_settles(context);
            let Some(receiver) = self.receiver.take() else { return };
            let Receiver { sources, mut unacked, reply_address, .. } = *receiver;
            context.unacked -= unacked.len();
            context.limit_unacked();
            reply_address.inspect(|address| context.vhost.close_reply_address(address));

            let mut by_queue: BTreeMap<_, Release<'_>> = BTreeMap::new();
            for (_, source) in &sources {
                let Some(queue) = &source.queue else { continue };
                let release = by_queue.entry(queue.id).or_insert_with(|| Release::new(queue));
                release.consumers.extend(source.key.filter(|_| source.tag.is_some()));
            }
            while let Some((_, Unacked { source, lease, .. })) = unacked.pop_first_if(|_, _| true) {
                if let Some(release) =
                    sources[source as usize].queue.as_ref().and_then(|queue| by_queue.get_mut(&queue.id))
                {
                    release.sent.push(lease);
                }
            }
            // What is in the mailbox has not been seen. A queue adds no more once its consumers here are cancelled.
            let mut unsent: BTreeMap<_, Vec<Lease>> = BTreeMap::new();
            let mut take_unsent = |id| {
                for delivery in context.client.mailbox.take_for(self.number).deliveries {
                    match sources.get(delivery.to.source as usize) {
                        Some(Source { queue: Some(queue), no_ack: false, .. }) => {
                            unsent.entry(queue.id).or_default().push(delivery.lease)
                        }
                        _ => context.vhost.services.drops.count(DropCause::Undelivered, 1),
                    }
                }
                unsent.remove(&id).unwrap_or_default()
            };
            for (id, release) in by_queue {
                release.carry_out(&context.vhost, || take_unsent(id));
            }
            // No queue has this number, so this only counts what is left for direct replies.
            take_unsent(OwnerId::BROKER);
        });
    }
}

/// What a closing channel gives back to one queue.
struct Release<'a> {
    queue: &'a Arc<HostedQueue>,
    consumers: Vec<ConsumerKey>,
    sent: Vec<Lease>,
}

impl<'a> Release<'a> {
    fn new(queue: &'a Arc<HostedQueue>) -> Self {
        Self { queue, consumers: Vec::new(), sent: Vec::new() }
    }

    /// The queue delivers nothing in between, so that its next consumer gets the messages in their order.
    fn carry_out(self, vhost: &Vhost, take_unsent: impl FnOnce() -> Vec<Lease>) {
        let turn = |act: &mut dyn FnMut(&mut Queue, &mut Turn)| _ = vhost.change().with(self.queue, act);
        turn(&mut |queue, _| queue.begin_release());
        for keys in self.consumers.chunks(SLICE) {
            turn(&mut |queue, turn| keys.iter().for_each(|key| queue.unsubscribe(*key, turn)));
        }
        for (leases, outcome) in
            [(self.sent, Settlement::Requeue(RequeueCause::Failed)), (take_unsent(), Settlement::Restore)]
        {
            let mut leases = leases.into_iter();
            for number in 0..leases.len().div_ceil(SLICE) {
                if number > 0 {
                    vhost.services.store.wait_while_congested();
                }
                turn(&mut |queue, turn| queue.settle(None, leases.by_ref().take(SLICE), outcome, turn));
            }
        }
        turn(&mut |queue, _| queue.end_release());
        vhost.auto_delete_if_unused(self.queue);
    }
}
