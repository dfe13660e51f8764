//! Taking one message from a queue without subscribing to it.

use std::sync::Arc;

use super::deliver::DeliverySource;
use super::{DeliveredMessage, EventSink, Result, SessionChannel, SessionError, SessionEvent};
use crate::broker::Gauge;
use crate::broker::access::Permission;
use crate::queue::{Acking, DropCause, GetOutcome, Lease, Settlement};
use crate::resource::ResourceKind;
use crate::services::Count;
use crate::store::Ticket;
use crate::vhost::{HostedQueue, Vhost};

pub(super) struct PendingGet {
    queue: Arc<HostedQueue>,
    ack_mode: Acking,
    /// The generation of the permissions that were found to allow it.
    permitted_in: u64,
    taken: Option<Box<TakenMessage>>,
}

/// A message that a get has taken, and that its client may see once its watermark is synced.
struct TakenMessage {
    lease: Lease,
    remaining: u64,
    watermark: Ticket,
}

impl PendingGet {
    /// Gives back the message that the client has not been sent.
    pub fn abandon(self, vhost: &Vhost) {
        let Some(taken) = self.taken else { return };
        if self.ack_mode == Acking::OnSend {
            return vhost.services.drops.count(DropCause::Undelivered, 1);
        }
        vhost.change().with(&self.queue, |queue, turn| queue.settle(None, [taken.lease], Settlement::Restore, turn));
    }
}

impl SessionChannel<'_> {
    /// Checks a request for one message. [`Self::poll_get`] carries it out.
    pub fn begin_get(&mut self, queue: &str, no_ack: bool) -> Result<()> {
        let queue = self.context.readable_queue(queue)?;
        self.context.note_receiver();
        self.state.input.begin_request();
        let permitted_in = self.context.authorizer.generation();
        let ack_mode = self.context.ack_mode(no_ack);
        self.state.pending_get = Some(PendingGet { queue, ack_mode, permitted_in, taken: None });
        Ok(())
    }

    /// Answers the get with [`SessionEvent::Got`] or [`SessionEvent::GotNothing`]. Returns false if the queue's next
    /// message is not at hand. The mailbox is then notified when to call this again.
    pub fn poll_get(&mut self, sink: &mut impl EventSink) -> Result<bool> {
        let Some(mut get) = self.state.pending_get.take() else { return Ok(true) };
        let has_waited = get.taken.is_some();
        let taken = match get.taken.take() {
            Some(taken) => *taken,
            None => match self.ask_queue(&get)? {
                (GetOutcome::Message(lease), remaining, watermark) => TakenMessage { lease, remaining, watermark },
                (GetOutcome::Wait, ..) => {
                    self.state.pending_get = Some(get);
                    return Ok(false);
                }
                (GetOutcome::Empty, ..) => {
                    self.state.stats.traffic.count(Count::GotEmpty, 1);
                    sink.event(self.state.number, SessionEvent::GotNothing);
                    return Ok(true);
                }
            },
        };
        let listed = self.context.receiver.as_deref().map_or(Ticket::NONE, |(_, ticket)| *ticket);
        if !self.context.is_watermark_synced(taken.watermark.max(listed)) {
            self.state.pending_get = Some(PendingGet { taken: Some(Box::new(taken)), ..get });
            return Ok(false);
        }
        if has_waited {
            // The queue may have begun to regroup meanwhile, and has not been told of this lease.
            self.context.vhost.change().with(&get.queue, |queue, _| queue.report_lease(&taken.lease));
        }
        self.answer_get(get, taken, sink).map(|()| true)
    }

    fn ask_queue(&mut self, get: &PendingGet) -> Result<(GetOutcome, u64, Ticket)> {
        self.context.refresh_permissions();
        if self.context.authorizer.generation() != get.permitted_in {
            self.context.authorizer.check_again(Permission::Read, ResourceKind::Queue, &get.queue.name)?;
        }
        Ok(self.context.vhost.change().get(&get.queue, get.ack_mode, &self.context.waker)?)
    }

    /// Sends, counts and traces the message, and keeps it if it has to be settled.
    fn answer_get(&mut self, get: PendingGet, taken: TakenMessage, sink: &mut impl EventSink) -> Result<()> {
        let PendingGet { queue, ack_mode, .. } = get;
        let TakenMessage { lease, remaining, .. } = taken;
        let no_ack = ack_mode.is_no_ack();
        let deliveries = self.state.deliveries.get_or_insert_default();
        deliveries.last_id += 1;
        let properties = lease.outgoing_properties();
        let delivery = DeliveredMessage::new(deliveries.last_id, &lease, &properties);
        sink.event(self.state.number, SessionEvent::Got { delivery, remaining });
        let stats = &self.state.stats;
        stats.traffic.count(if no_ack { Count::GotNoAck } else { Count::Got }, 1);
        stats.traffic.count(Count::Redelivered, lease.redelivered.into());
        if self.context.vhost.is_tracing() {
            self.context.trace_delivery(self.state.number, &lease, &queue.name);
        }
        if let Some(recorder) = &mut self.context.recorder {
            recorder.record_delivery(self.state.number, deliveries.last_id, (0, &queue), &lease, no_ack);
            if no_ack {
                recorder.await_receipt(&queue, lease);
                return Ok(());
            }
        } else if no_ack {
            return Ok(());
        }
        let timeouts = self.context.timeouts_for(&queue, None);
        let source = DeliverySource { queue: Some(queue), timeouts, ..DeliverySource::default() };
        let source = deliveries.sources.insert(source) as u32;
        deliveries.keep_unacked(source, lease, self.context.delivery_time(), self.context);
        stats.set(Gauge::Unacked, deliveries.unacked.len() as u64);
        if self.context.is_full_of_unacked() { Err(SessionError::TooManyUnacked) } else { Ok(()) }
    }
}
