//! Settling deliveries: acknowledging, rejecting and requeueing them.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::deliver::{DeliveryState, Unacked};
use super::failover::Recorder;
use super::{DeliveryId, RecordUpdate, Result, SessionChannel, SessionContext, SessionError};
use crate::broker::{ChannelStats, Gauge};
use crate::queue::Settlement;
use crate::queue::retry::RequeueCause;
use crate::services::Count;
use crate::store::Ticket;
use crate::sys::blocking::in_place_if;
use crate::vhost::{Change, Finished};

/// How many deliveries one change settles, or how many consumers it cancels.
pub(super) const PER_CHANGE: usize = 2048;
/// About what a requeue or a reject adds to the journal, apart from any dead letter.
const SETTLEMENT_BYTES: usize = 64;

/// Which of a channel's unsettled deliveries a settlement is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeliveryRange {
    One(DeliveryId),
    /// This one and all before it.
    Through(DeliveryId),
    All,
}

impl DeliveryState {
    /// Records a settlement that is about to be gathered. It has an `uncommitted` outcome if it is a transaction's.
    fn record_settlement(
        &self,
        recorder: &mut Recorder,
        channel: u16,
        range: DeliveryRange,
        uncommitted: Option<Settlement>,
    ) {
        let oldest = self.unacked.first_key();
        let range = match range {
            DeliveryRange::One(id) if self.unacked.get(id.0).is_none() => return,
            DeliveryRange::Through(id) if oldest.is_none_or(|oldest| oldest > id.0) => return,
            DeliveryRange::All => {
                // If it were repeated for another leader, it would cover the deliveries that had overtaken it.
                recorder.hold_output();
                if oldest.is_none() {
                    return;
                }
                DeliveryRange::Through(DeliveryId(self.last_id))
            }
            range => range,
        };
        match uncommitted {
            Some(outcome) => recorder.record_progress(RecordUpdate::SettledInTransaction(channel, range, outcome)),
            None => recorder.record_settlement(
                channel,
                range,
                oldest.is_some_and(|id| range == DeliveryRange::One(DeliveryId(id))),
            ),
        }
    }

    /// Hands settled leases back, visiting a queue once for each run with one source and outcome.
    pub fn apply_settlements(
        &mut self,
        mut settled: Vec<(Unacked, Settlement)>,
        change: &mut Change<'_>,
        stats: &ChannelStats,
        context: &mut SessionContext,
    ) {
        if context.is_under_test {
            self.lose_acks(&mut settled, context);
        }
        context.unacked -= settled.len();
        context.limit_unacked();
        self.window.release(settled.iter().filter(|(unacked, _)| unacked.lease.windowed).count() as u32);
        // The order of acks does not matter, so those for one consumer can be brought together.
        if self.sources.len() > 1 && settled.iter().all(|(_, outcome)| *outcome == Settlement::Ack) {
            settled.sort_by_key(|(unacked, _)| unacked.source);
        }
        let mut rest = settled.into_iter();
        while let Some(&(ref first @ Unacked { source: index, .. }, outcome)) = rest.as_slice().first() {
            let is_in_run = |(unacked, other): &&(Unacked, Settlement)| unacked.source == index && *other == outcome;
            let run = rest.as_slice().iter().take_while(is_in_run);
            // A delivery with a note is a run of its own.
            let (count, reason) = if self.notes.is_empty() {
                (run.count(), Bytes::new())
            } else if self.notes.has(first) {
                (1, self.notes.take(first, context))
            } else {
                (run.take_while(|(unacked, _)| !self.notes.has(unacked)).count(), Bytes::new())
            };
            let mut leases = rest.by_ref().take(count).map(|(unacked, _)| unacked.lease);
            let source = &mut self.sources[index as usize];
            if let Some(queue) = &source.queue {
                change.with(queue, |queue, turn| {
                    queue.settle_with_reason(source.key, &mut leases, outcome, &reason, turn)
                });
            }
            // A queue that has been deleted takes none of them.
            leases.for_each(drop);
            source.outstanding -= count as u32;
            self.remove_source_if_done(index);
            if outcome == Settlement::Ack {
                stats.traffic.count(Count::Acked, count as u64);
            }
        }
        self.unacked.shrink();
        stats.set(Gauge::Unacked, self.unacked.len() as u64);
    }
}

impl SessionChannel<'_> {
    /// Adds a settlement to the batch or the transaction.
    #[inline]
    pub fn settle(&mut self, range: DeliveryRange, outcome: Settlement) -> Result<()> {
        if self.state.deliveries.as_ref().is_some_and(|deliveries| !deliveries.overdue.is_empty()) {
            self.resume_overdue();
        }
        let last_seen = if range == DeliveryRange::All { self.last_seen_earlier() } else { None };
        let Some(deliveries) = self.state.deliveries.as_deref_mut() else {
            return match range {
                DeliveryRange::One(id) | DeliveryRange::Through(id) => Err(SessionError::UnknownDelivery(id)),
                DeliveryRange::All => Ok(()),
            };
        };
        if let DeliveryRange::Through(id) = range
            && deliveries.unacked.get(id.0).is_none()
        {
            deliveries.check_timed_out(id)?;
        }
        let range = last_seen.map_or(range, |id| DeliveryRange::Through(DeliveryId(id)));
        if let Some(recorder) = &mut self.context.recorder {
            if last_seen.is_some() {
                recorder.hold_output();
            }
            deliveries.record_settlement(
                recorder,
                self.state.number,
                range,
                self.state.transaction.as_ref().and(Some(outcome)),
            );
        }
        self.gather_settlement(range, outcome)
    }

    #[inline(always)]
    pub(super) fn gather_settlement(&mut self, range: DeliveryRange, outcome: Settlement) -> Result<()> {
        let deliveries = &mut **self.state.deliveries.get_or_insert_default();
        let DeliveryState { unacked, settling, .. } = deliveries;
        let mut gather = |id, delivery| match &mut self.state.transaction {
            None => settling.push_back((delivery, outcome)),
            Some(transaction) => transaction.add_settlement(id, delivery, outcome, &self.state.stats),
        };
        let last = match range {
            DeliveryRange::One(id) => {
                let Some(delivery) = unacked.remove(id.0) else { return deliveries.check_timed_out(id) };
                gather(id.0, delivery);
                return Ok(());
            }
            DeliveryRange::Through(id) => id.0,
            DeliveryRange::All => u64::MAX,
        };
        while let Some((id, delivery)) = unacked.pop_through(last) {
            gather(id, delivery);
        }
        Ok(())
    }

    /// Requeues every unsettled delivery at once, even in a transaction.
    pub fn requeue_all(&mut self) {
        let Some(DeliveryState { unacked, settling, .. }) = self.state.deliveries.as_deref_mut() else { return };
        self.context.recorder.iter_mut().for_each(|recorder| recorder.hold_output());
        while let Some((id, delivery)) = unacked.pop_through(u64::MAX) {
            self.context.record(|| RecordUpdate::Settled(self.state.number, DeliveryRange::One(DeliveryId(id))));
            settling.push_back((delivery, Settlement::Requeue(RequeueCause::Returned)));
        }
        in_place_if(settling.len() > PER_CHANGE, || self.flush_all_settlements());
    }

    /// Applies as many of the settlements that have gathered as one change takes. Returns whether that was all.
    pub(super) fn flush_settlements(&mut self) -> bool {
        let Some(deliveries) = self.state.deliveries.as_mut().filter(|deliveries| !deliveries.settling.is_empty())
        else {
            return true;
        };
        let settled: Vec<_> = match deliveries.settling.len() {
            ..=PER_CHANGE => std::mem::take(&mut deliveries.settling).into(),
            _ => deliveries.settling.drain(..PER_CHANGE).collect(),
        };
        let not_acked = settled.iter().filter(|(_, outcome)| *outcome != Settlement::Ack).count();
        let vhost = self.context.vhost.clone();
        let mut change = vhost.change().divisible();
        deliveries.apply_settlements(settled, &mut change, &self.state.stats, self.context);
        self.context.flow.note(load_of_settling(change.finish(), not_acked));
        deliveries.settling.is_empty()
    }

    /// Blocks the thread while the store is congested.
    pub(super) fn flush_all_settlements(&mut self) {
        while !self.flush_settlements() {
            self.context.broker.store().wait_while_congested();
        }
    }
}

/// What a change that settled deliveries counts as in flow control. A consumer that rejects or requeues can outrun
/// the store as a publisher can, but one that only acks cannot.
pub(super) fn load_of_settling(mut finished: Finished, not_acked: usize) -> Finished {
    if not_acked == 0 {
        return Finished::default();
    }
    if finished.ticket != Ticket::NONE {
        finished.journaled_bytes += not_acked * SETTLEMENT_BYTES;
    }
    finished.outruns_consumers = false;
    finished
}
