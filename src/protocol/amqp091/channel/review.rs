//! Looking over a channel's consumers and deliveries, after a change of permissions or of a queue's groups.

use std::sync::Arc;

use super::deliver::Unacked;
use super::{Channel, ConnectionContext, Fault};
use crate::broker::access::Permission;
use crate::protocol::amqp091::codec::ProtocolError;
use crate::queue::{Notice, Queue};
use crate::resource::ResourceKind;
use crate::sys::hash::HashMap;
use crate::vhost::HostedQueue;

/// How many deliveries are reported in one turn.
const REPORTS_AT_ONCE: usize = 2048;

impl Channel {
    /// The connection's permissions must be up to date.
    pub fn review(&mut self, context: &mut ConnectionContext) -> Result<(), Fault> {
        self.report_deliveries(context);
        self.cancel_forbidden(context)
    }

    /// Cancels the consumers whose user may no longer read their queues. A client that would not hear of a
    /// cancellation has its channel closed.
    fn cancel_forbidden(&mut self, context: &mut ConnectionContext) -> Result<(), Fault> {
        let Some(receiver) = &self.receiver else { return Ok(()) };
        let mut verdicts = HashMap::default();
        let mut forbidden = Vec::new();
        for (index, source) in receiver.sources.iter().filter(|(_, source)| source.tag.is_some()) {
            let Some(queue) = &source.queue else { continue };
            let check = || context.authorizer.check(Permission::Read, ResourceKind::Queue, &queue.name);
            if verdicts.entry(queue.id).or_insert_with(check).is_err() {
                forbidden.push(index as u32);
            }
        }
        let Some(refusal) = verdicts.into_values().find_map(Result::err) else { return Ok(()) };
        for &index in &forbidden {
            self.stop_consuming(index, context);
        }
        self.catch_up(context);
        if !context.client.negotiated.has_capability("consumer_cancel_notify") {
            return self.fail(ProtocolError::from(refusal).into(), context);
        }
        forbidden.into_iter().for_each(|index| self.notice(index, Notice::Cancelled, context));
        Ok(())
    }

    /// Tells each queue that waits for it which of its messages this channel has.
    fn report_deliveries(&mut self, context: &mut ConnectionContext) {
        let awaits = |queue: &Arc<HostedQueue>| queue.inspect(Queue::awaits_reports);
        let sources = self.receiver.iter().flat_map(|receiver| &receiver.sources);
        if !sources.filter_map(|(_, source)| source.queue.as_ref()).any(awaits) {
            return;
        }
        self.catch_up(context);
        let Some(receiver) = &self.receiver else { return };
        let unacked = receiver.unacked.iter().map(|(_, unacked)| unacked);
        let settling = receiver.settling.iter().map(|(unacked, _)| unacked);
        let uncommitted =
            self.transaction.iter().flat_map(|transaction| &transaction.settles).map(|(_, unacked, _)| unacked);
        let mut by_queue: HashMap<_, (&Arc<HostedQueue>, Vec<&Unacked>)> = HashMap::default();
        for unacked in unacked.chain(settling).chain(uncommitted) {
            if let Some(queue) = &receiver.sources[unacked.source as usize].queue {
                by_queue.entry(queue.id).or_insert((queue, Vec::new())).1.push(unacked);
            }
        }
        for (queue, all) in by_queue.into_values().filter(|(queue, _)| awaits(queue)) {
            for slice in all.chunks(REPORTS_AT_ONCE) {
                context
                    .vhost
                    .change()
                    .with(queue, |queue, _| slice.iter().for_each(|each| queue.report_lease(&each.lease)));
            }
        }
    }
}
