//! Looking over a session's consumers and deliveries, after a change of permissions or of a queue's groups.

use std::sync::Arc;

use super::deliver::Unacked;
use super::{ChannelFailure, EventSink, LONG_WORK, Result, Session, SessionChannel};
use crate::broker::access::Permission;
use crate::queue::{Notice, Queue};
use crate::resource::ResourceKind;
use crate::sys::blocking::in_place_if;
use crate::sys::hash::HashMap;
use crate::vhost::HostedQueue;

/// How many deliveries are reported in one turn.
const REPORTS_AT_ONCE: usize = 2048;

impl Session {
    /// Answers the broker's requests for a review, which have stopped the session's deliveries.
    ///
    /// Returns the channels that have lost a consumer because its user may no longer read the queue. They are still
    /// usable, but a caller that cannot pass on [`super::SessionEvent::Cancelled`] should close them.
    pub fn review(&mut self, sink: &mut impl EventSink) -> Vec<ChannelFailure> {
        let mut failures = Vec::new();
        let requests = self.context.mailbox.reviews();
        if requests == 0 {
            return failures;
        }
        self.context.refresh_permissions();
        in_place_if(self.held_count() > LONG_WORK, || {
            for (&number, state) in &mut self.channels {
                let mut channel = SessionChannel { state, context: &mut self.context };
                channel.report_deliveries(sink);
                if let Err(error) = channel.cancel_forbidden(sink) {
                    failures.push(ChannelFailure { channel: number, error });
                }
            }
        });
        self.context.mailbox.end_reviews(requests);
        failures
    }
}

impl SessionChannel<'_> {
    /// Cancels the consumers whose user may no longer read their queues, and returns one of the refusals.
    fn cancel_forbidden(&mut self, sink: &mut impl EventSink) -> Result<()> {
        let Some(deliveries) = &self.state.deliveries else { return Ok(()) };
        let mut verdicts = HashMap::default();
        let mut forbidden = Vec::new();
        for (index, source) in deliveries.sources.iter().filter(|(_, source)| source.tag.is_some()) {
            let Some(queue) = &source.queue else { continue };
            let check = || self.context.authorizer.check(Permission::Read, ResourceKind::Queue, &queue.name);
            if verdicts.entry(queue.id).or_insert_with(check).is_err() {
                forbidden.push(index as u32);
            }
        }
        let Some(refusal) = verdicts.into_values().find_map(Result::err) else { return Ok(()) };
        for &source in &forbidden {
            self.unsubscribe(source);
        }
        self.take_own_mail(sink);
        for source in forbidden {
            self.handle_notice(source, Notice::Cancelled, sink);
        }
        Err(refusal.into())
    }

    /// Tells each queue that is regrouping its messages which of them this channel holds. Such a queue delivers
    /// nothing until it knows. The broker asks only listed clients for a review, so an operator's request has to call
    /// this itself before it waits for a get.
    pub fn report_deliveries(&mut self, sink: &mut impl EventSink) {
        let awaits_reports = |queue: &Arc<HostedQueue>| queue.inspect(Queue::awaits_reports);
        let sources = self.state.deliveries.iter().flat_map(|deliveries| &deliveries.sources);
        if !sources.filter_map(|(_, source)| source.queue.as_ref()).any(awaits_reports) {
            return;
        }
        self.take_own_mail(sink);
        let Some(deliveries) = &self.state.deliveries else { return };
        let unacked = deliveries.unacked.iter().map(|(_, delivery)| delivery);
        let settling = deliveries.settling.iter().map(|(delivery, _)| delivery);
        let uncommitted = self.state.transaction.iter().flat_map(|transaction| transaction.settled_deliveries());
        let mut by_queue: HashMap<_, (&Arc<HostedQueue>, Vec<&Unacked>)> = HashMap::default();
        for delivery in unacked.chain(settling).chain(uncommitted) {
            if let Some(queue) = &deliveries.sources[delivery.source as usize].queue {
                let (_, held) = by_queue.entry(queue.id).or_insert((queue, Vec::new()));
                held.push(delivery);
            }
        }
        for (queue, held) in by_queue.into_values().filter(|(queue, _)| awaits_reports(queue)) {
            for chunk in held.chunks(REPORTS_AT_ONCE) {
                self.context.vhost.change().with(queue, |queue, _| {
                    for delivery in chunk {
                        queue.report_lease(&delivery.lease);
                    }
                });
            }
        }
    }
}
