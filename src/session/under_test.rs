//! A session's part in a test broker: suffering the faults that a test has armed, and showing when it has nothing to do.

use std::sync::atomic::Ordering::SeqCst;

use super::deliver::{DeliveryState, Unacked};
use super::{Session, SessionContext, SessionError};
use crate::arguments::QueueType;
use crate::broker::CloseReason;
use crate::queue::Settlement;
use crate::queue::retry::RequeueCause;
use crate::services::testing::{FaultTarget, TestFaultKind, TestState};
use crate::vhost::PublisherUnderTest;

impl Session {
    /// Says that the caller is about to sleep, having handled all the input that it may read.
    #[inline]
    pub fn note_sleep(&self) {
        let context = &self.context;
        if let Some(client) = context.client.as_ref().filter(|_| context.is_under_test) {
            client.ack_deadline.store(context.ack_deadline.get(), SeqCst);
            client.is_at_rest.store(!context.flow.is_held_up(), SeqCst);
        }
    }
}

impl SessionContext {
    pub fn publisher_under_test<'a>(&self, test: &'a TestState, expects_answer: bool) -> PublisherUnderTest<'a> {
        let connection = self.connection_id();
        let expects_answer = expects_answer && connection.is_some();
        PublisherUnderTest { test, connection, expects_answer, is_owed_confirms: false, has_lost_confirm: false }
    }

    /// Returns the error that ends the session.
    pub fn cut(&self) -> SessionError {
        if let Some(client) = &self.client {
            client.close(CloseReason::Cut);
        }
        SessionError::Closed(CloseReason::Cut)
    }
}

impl DeliveryState {
    /// Changes the outcome of the settlements that a fault loses.
    #[cold]
    pub fn lose_acks(&self, settled: &mut [(Unacked, Settlement)], context: &SessionContext) {
        let Some((test, client)) = context.vhost.services.test.as_ref().zip(context.client.as_ref()) else { return };
        if client.is_cut() {
            // These followed the publish at which the connection was cut.
            for (_, outcome) in settled {
                *outcome = Settlement::Requeue(RequeueCause::Failed);
            }
            return;
        }
        for (delivery, outcome) in settled.iter_mut().filter(|(_, outcome)| *outcome == Settlement::Ack) {
            let source = &self.sources[delivery.source as usize];
            let Some(queue) = source.queue.as_ref().filter(|queue| queue.kind() != QueueType::Stream) else { continue };
            let queues = std::slice::from_ref(&queue.name);
            let target = FaultTarget { vhost: &context.vhost.name, exchange: delivery.exchange, queues };
            // Without a count, a message that came again each time would never leave.
            let triggered = test.faults.trigger(target, |fault| {
                fault.kind == TestFaultKind::Redeliver && (fault.count.is_some() || !delivery.lease.redelivered)
            });
            if triggered.is_some() {
                *outcome = Settlement::LostAck;
            }
        }
    }
}
