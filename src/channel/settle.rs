//! Acks, nacks and rejects, and giving everything back when the channel closes.

use std::collections::BTreeMap;

use super::deliver::{Receiver, Unacked};
use super::{Channel, Link};
use crate::broker::{ChannelStats, Gauge};
use crate::codec::{ProtocolError, ReplyCode};
use crate::queue::retry::Cause;
use crate::queue::{Lease, Outcome};
use crate::vhost::{Change, Count, Result};

impl Receiver {
    /// Hands the settled leases back, visiting a queue once for each run with one source and outcome.
    pub fn apply_settles(&mut self, change: &mut Change<'_>, stats: &ChannelStats, link: &mut Link) {
        let mut settling = std::mem::take(&mut self.settling);
        link.unacked -= settling.len();
        link.limit_unacked();
        self.window.release(settling.iter().filter(|(unacked, _)| unacked.lease.windowed).count() as u32);
        // Acks commute, so those for many consumers can be brought together.
        if self.sources.len() > 1 && settling.iter().all(|(_, outcome)| *outcome == Outcome::Ack) {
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
            stats.traffic.count(Count::Acked, if outcome == Outcome::Ack { count as u64 } else { 0 });
        }
        stats.set(Gauge::Unacked, self.unacked.len() as u64);
    }
}

impl Channel {
    #[inline]
    pub(super) fn settle(&mut self, tag: u64, multiple: bool, outcome: Outcome) -> Result<()> {
        let unknown = || ProtocolError::precondition(format!("unknown delivery tag {tag}"));
        let everything = multiple && tag == 0;
        let Some(Receiver { unacked, settling, .. }) = self.receiver.as_deref_mut() else {
            return if everything { Ok(()) } else { Err(unknown()) };
        };
        let mut settle = |tag, entry| match &mut self.transaction {
            None => settling.push((entry, outcome)),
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

    pub(super) fn flush_settles(&mut self, link: &mut Link) {
        if let Some(receiver) = self.receiver.as_mut().filter(|receiver| !receiver.settling.is_empty()) {
            let vhost = link.vhost.clone();
            receiver.apply_settles(&mut vhost.change(), &self.stats, link);
        }
    }

    /// Requeues every unacknowledged delivery, at once even in a transaction.
    pub(super) fn recover(&mut self, requeue: bool, link: &mut Link) -> Result<()> {
        if !requeue {
            return Err(ReplyCode::NotImplemented.because("requeue=false"));
        }
        if let Some(Receiver { unacked, settling, .. }) = self.receiver.as_deref_mut() {
            let all = std::iter::from_fn(|| unacked.pop_first_if(|_, _| true));
            settling.extend(all.map(|(_, entry)| (entry, Outcome::Requeue(Cause::Returned))));
        }
        self.flush_settles(link);
        Ok(())
    }

    /// Cancels the consumers and requeues the deliveries. Each queue sees both in one turn, so that
    /// its next consumer gets the messages in their order.
    pub(super) fn release_deliveries(&mut self, link: &mut Link) {
        let Some(receiver) = self.receiver.take() else { return };
        let Receiver { sources, mut unacked, reply_address, .. } = *receiver;
        let (vhost, mailbox) = (&link.vhost, &link.client.mailbox);
        link.unacked -= unacked.len();
        link.limit_unacked();
        reply_address.inspect(|address| vhost.close_reply_address(address));

        let mut by_queue: BTreeMap<_, (_, Vec<_>, Vec<Lease>)> = BTreeMap::new();
        for (index, source) in &sources {
            if let Some(queue) = &source.queue {
                by_queue.entry(queue.id).or_insert((queue, Vec::new(), Vec::new())).1.push((index, source));
            }
        }
        while let Some((_, Unacked { source, lease, .. })) = unacked.pop_first_if(|_, _| true) {
            let group = sources[source as usize].queue.as_ref().and_then(|queue| by_queue.get_mut(&queue.id));
            group.into_iter().zip([lease]).for_each(|((.., leases), lease)| leases.push(lease));
        }
        let mut unsent: BTreeMap<usize, Vec<Lease>> = BTreeMap::new();
        for (hosted, sources, leases) in by_queue.into_values() {
            let mut change = vhost.change();
            change.with(hosted, |queue, turn| {
                sources
                    .iter()
                    .filter(|(_, source)| source.tag.is_some())
                    .filter_map(|(_, source)| source.key)
                    .for_each(|key| queue.unsubscribe(key, turn));
                for delivery in mailbox.take_for(self.number).deliveries {
                    unsent.entry(delivery.to.source as usize).or_default().push(delivery.lease);
                }
                queue.settle(None, leases, Outcome::Requeue(Cause::Failed), turn);
                for (index, _) in sources.iter().filter(|(_, source)| !source.no_ack) {
                    queue.settle(None, unsent.remove(index).unwrap_or_default(), Outcome::Restore, turn);
                }
            });
            change.delete_if_deserted(hosted);
        }
        mailbox.take_for(self.number);
    }
}
