//! Deliveries that wait too long for their ack.
//!
//! Past its queue's `x-ack-timeout`, a delivery is requeued and its channel stays open. Without one, the consumer timeout
//! holds, and closes the channel.

use super::deliver::{DeliveryState, Unacked};
use super::settle::{PER_CHANGE, load_of_settling};
use super::{
    ChannelFailure, DeliveryId, DeliveryRange, RecordUpdate, Result, Session, SessionChannel, SessionContext,
    SessionError,
};
use crate::queue::Settlement;
use crate::queue::retry::RequeueCause;
use crate::sys::blocking::in_place_if;
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;
use crate::time::{Deadline, Millis, Timestamp};
use crate::vhost::HostedQueue;

/// A later deadline for an ack is looked at again after this long, since it could overflow the system's clock.
const LONGEST_ACK_WAIT: Millis = Millis::new(u32::MAX as u64);
/// A check looks at every delivery. So the next waits a millisecond for each this many, and checks take little time.
const CHECKED_PER_MILLISECOND: u64 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Timeouts {
    /// The consumer timeout that the consumer has chosen itself.
    chosen: Option<Millis>,
    pub consumer: Millis,
    pub ack: Option<Millis>,
}

impl Timeouts {
    pub const NEVER: Self = Self { chosen: None, consumer: crate::arguments::MAX_TIME, ack: None };

    #[inline]
    pub fn span(self) -> Millis {
        self.ack.unwrap_or(self.consumer)
    }
}

impl SessionContext {
    /// The timeouts of deliveries from `queue`, for a consumer that may have `chosen` its own consumer timeout.
    pub(super) fn timeouts_for(&mut self, queue: &HostedQueue, chosen: Option<Millis>) -> Timeouts {
        // A link holds its deliveries for as long as its destination is full, and ends by itself if that is gone.
        if self.client.as_ref().is_some_and(|client| client.peer.link.is_some()) {
            return Timeouts { chosen, ..Timeouts::NEVER };
        }
        let (of_queue, ack) = queue.inspect(|queue| (queue.settings().consumer_timeout, queue.settings().ack_timeout));
        self.has_ack_timeouts |= ack.is_some();
        let consumer = chosen.or(of_queue).unwrap_or_else(|| self.broker.current_config().consumer_timeout);
        Timeouts { chosen, consumer, ack }
    }
}

impl DeliveryState {
    pub fn deadline_of(&self, delivery: &Unacked) -> Deadline {
        let start = self.notes.extended_at(delivery).unwrap_or(delivery.delivered_at);
        start + self.sources[delivery.source as usize].timeouts.span()
    }

    /// Fails unless `id`, which is not among the unsettled deliveries, may be one that has timed out. Only the latest
    /// of those is remembered, since a client may never settle them.
    #[cold]
    pub fn check_timed_out(&self, id: DeliveryId) -> Result<()> {
        if (1..=self.last_timed_out).contains(&id.0) { Ok(()) } else { Err(SessionError::UnknownDelivery(id)) }
    }
}

impl Session {
    /// Requeues the deliveries whose ack timeout has passed. Returns the channels on which a consumer timeout has.
    /// The caller has to release those.
    pub fn overdue_channels(&mut self, now: Instant) -> Vec<ChannelFailure> {
        let context = &mut self.context;
        let mut failures = Vec::new();
        let was_skipped_past = context.is_under_test && context.ack_deadline < context.now();
        if was_skipped_past || self.ack_check.is_some_and(|check| check <= now) {
            self.ack_check = None;
            context.ack_deadline = Deadline::NEVER;
            let broker_time = context.now();
            for (number, state) in self.channels.iter_mut() {
                if let Err(error) = (SessionChannel { state, context }).check_ack_deadlines(broker_time) {
                    failures.push(ChannelFailure { channel: number, error });
                }
            }
        }
        if std::mem::take(&mut context.ack_deadline_moved) {
            let shortest = Millis::new(context.unacked as u64 / CHECKED_PER_MILLISECOND);
            let wait = context.ack_deadline.remaining(context.now()).max(shortest).min(LONGEST_ACK_WAIT);
            self.ack_check = Some(now + (wait + Millis::TICK).to_duration());
        }
        failures
    }
}

impl SessionChannel<'_> {
    /// Also notes when the next delivery will have waited too long.
    fn check_ack_deadlines(&mut self, now: Timestamp) -> Result<()> {
        let Some(deliveries) = &self.state.deliveries else { return Ok(()) };
        let mut timed_out = Vec::new();
        for (id, delivery) in deliveries.unacked.iter() {
            let deadline = deliveries.deadline_of(delivery);
            let timeouts = deliveries.sources[delivery.source as usize].timeouts;
            if deadline >= now {
                self.context.expect_ack_by(deadline);
            } else if timeouts.ack.is_some() {
                timed_out.push(id);
            } else {
                return Err(SessionError::ConsumerTimeout { channel: self.state.number, timeout: timeouts.consumer });
            }
        }
        if !timed_out.is_empty() {
            in_place_if(timed_out.len() > PER_CHANGE, || self.requeue_timed_out(&timed_out));
        }
        Ok(())
    }

    fn requeue_timed_out(&mut self, ids: &[u64]) {
        let Some(deliveries) = self.state.deliveries.as_deref_mut() else { return };
        let vhost = self.context.vhost.clone();
        for (number, ids) in ids.chunks(PER_CHANGE).enumerate() {
            if number > 0 {
                vhost.services.store.wait_while_congested();
            }
            let mut change = vhost.change();
            let mut settled = Vec::with_capacity(ids.len());
            for &id in ids {
                let Some(delivery) = deliveries.unacked.remove(id) else { continue };
                self.context.record(|| RecordUpdate::Settled(self.state.number, DeliveryRange::One(DeliveryId(id))));
                deliveries.last_timed_out = deliveries.last_timed_out.max(id);
                let source = &deliveries.sources[delivery.source as usize];
                let is_new = settled.last().is_none_or(|(last, _): &(Unacked, _)| last.source != delivery.source);
                if let Some(queue) = source.queue.as_ref().filter(|_| is_new) {
                    change.with(queue, |queue, turn| queue.note_timeout(source.key, turn));
                    deliveries.overdue.extend(source.tag.is_some().then_some(delivery.source));
                }
                settled.push((delivery, Settlement::Requeue(RequeueCause::Failed)));
            }
            deliveries.apply_settlements(settled, &mut change, &self.state.stats, self.context);
            self.context.flow.note(load_of_settling(change.finish(), ids.len()));
        }
        self.activate();
        // Consumers that waited for room in the channel's prefetch are resumed in the next round.
        self.context.mailbox.notify();
    }

    /// Lets the consumers that have let a delivery time out receive again, since their client has shown that it lives.
    #[cold]
    pub(super) fn resume_overdue(&mut self) {
        let Some(deliveries) = self.state.deliveries.as_deref_mut() else { return };
        deliveries.stalled.extend(std::mem::take(&mut deliveries.overdue));
        self.context.note_waiting(self.state.number);
    }

    /// Follows queues whose timeouts have changed. That holds for the deliveries that have been made too.
    pub(super) fn refresh_timeouts(&mut self) {
        let Some(deliveries) = self.state.deliveries.as_deref_mut() else { return };
        let mut by_queue = HashMap::default();
        for (_, source) in &mut deliveries.sources {
            let Some(queue) = &source.queue else { continue };
            let chosen = source.timeouts.chosen;
            let timeouts =
                *by_queue.entry((queue.id, chosen)).or_insert_with(|| self.context.timeouts_for(queue, chosen));
            if std::mem::replace(&mut source.timeouts, timeouts) != timeouts {
                self.context.expect_ack_by(Deadline::AT_ONCE);
            }
        }
    }
}
