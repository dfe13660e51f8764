//! Taking one message from a queue without subscribing to it.

use std::sync::Arc;

use super::deliver::DeliverySource;
use super::{DeliveredMessage, DeliveryId, EventSink, Result, SessionChannel, SessionError, SessionEvent};
use crate::broker::Gauge;
use crate::broker::access::Permission;
use crate::queue::{GetOutcome, Lease};
use crate::resource::ResourceKind;
use crate::services::Count;
use crate::vhost::HostedQueue;

pub(super) struct PendingGet {
    queue: Arc<HostedQueue>,
    no_ack: bool,
    /// The generation of the permissions that were found to allow it.
    permitted_in: u64,
}

impl SessionChannel<'_> {
    /// Checks a request for one message. [`Self::poll_get`] carries it out.
    pub fn begin_get(&mut self, queue: &str, no_ack: bool) -> Result<()> {
        let queue = self.context.readable_queue(queue)?;
        self.state.pending_get = Some(PendingGet { queue, no_ack, permitted_in: self.context.authorizer.generation() });
        Ok(())
    }

    /// Answers the get with [`SessionEvent::GetOutcome`] or [`SessionEvent::GotNothing`]. Returns false if the queue's next
    /// message is not at hand. The mailbox is then notified when to call this again.
    pub fn poll_get(&mut self, sink: &mut impl EventSink) -> Result<bool> {
        let Some(get) = self.state.pending_get.take() else { return Ok(true) };
        self.context.refresh_permissions();
        if self.context.authorizer.generation() != get.permitted_in {
            self.context.authorizer.check(Permission::Read, ResourceKind::Queue, &get.queue.name)?;
        }
        let (got, remaining) = self.context.vhost.change().get(&get.queue, get.no_ack, &self.context.waker)?;
        match got {
            GetOutcome::Wait => {
                self.state.pending_get = Some(get);
                return Ok(false);
            }
            GetOutcome::Empty => {
                self.state.stats.traffic.count(Count::GotEmpty, 1);
                sink.event(self.state.number, SessionEvent::GotNothing);
            }
            GetOutcome::Message(lease) => {
                let deliveries = self.state.deliveries.get_or_insert_default();
                deliveries.last_id += 1;
                let delivery = DeliveredMessage {
                    id: DeliveryId(deliveries.last_id),
                    message: &lease.message,
                    properties: &lease.outgoing_properties(),
                    redelivered: lease.redelivered,
                };
                sink.event(self.state.number, SessionEvent::Got { delivery, remaining });
                self.record_get(get, lease)?;
            }
        }
        Ok(true)
    }

    /// Counts and traces the message that a get has taken, and keeps it if it has to be settled.
    fn record_get(&mut self, PendingGet { queue, no_ack, .. }: PendingGet, lease: Lease) -> Result<()> {
        let stats = &self.state.stats;
        stats.traffic.count(if no_ack { Count::GotNoAck } else { Count::Got }, 1);
        stats.traffic.count(Count::Redelivered, lease.redelivered.into());
        if self.context.vhost.is_tracing() {
            self.context.trace_delivery(self.state.number, &lease, &queue.name);
        }
        if no_ack {
            return Ok(());
        }
        let deliveries = self.state.deliveries.get_or_insert_default();
        let timeouts = self.context.timeouts_for(&queue, None);
        let source = DeliverySource { queue: Some(queue), timeouts, ..DeliverySource::default() };
        let source = deliveries.sources.insert(source) as u32;
        deliveries.keep_unacked(source, lease, self.context.delivery_time(), self.context);
        stats.set(Gauge::Unacked, deliveries.unacked.len() as u64);
        if self.context.is_full_of_unacked() { Err(SessionError::TooManyUnacked) } else { Ok(()) }
    }
}
