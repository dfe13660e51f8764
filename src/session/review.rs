//! Looking over a session's consumers and deliveries, after a change of permissions or of a queue's settings, or for an
//! operator who lists them.

use std::sync::Arc;

use super::channel::ChannelState;
use super::deliver::Unacked;
use super::{ChannelFailure, EventSink, LONG_WORK, Result, Session, SessionChannel};
use crate::broker::access::Permission;
use crate::broker::{HeldDelivery, HeldQuery};
use crate::ids::OwnerId;
use crate::queue::LeaseSummary;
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
        let queries = self.context.client.as_ref().map(|client| client.take_held_queries()).unwrap_or_default();
        in_place_if(self.held_count() > LONG_WORK, || {
            for (number, state) in self.channels.iter_mut() {
                let mut channel = SessionChannel { state, context: &mut self.context };
                channel.refresh_timeouts();
                channel.report_deliveries(sink);
                if let Err(error) = channel.cancel_forbidden(sink) {
                    failures.push(ChannelFailure { channel: number, error });
                }
            }
            for query in queries {
                self.hand_over_mail(sink);
                self.answer(query);
            }
        });
        self.context.mailbox.end_reviews(requests);
        failures
    }

    fn answer(&self, query: HeldQuery) {
        match query {
            HeldQuery::Oldest { queue, limit, answer } => answer.send(self.oldest_deliveries(queue, limit)).ok(),
            HeldQuery::Summaries(answer) => answer.send(self.lease_summaries()).ok(),
        };
    }

    fn lease_summaries(&self) -> Vec<(OwnerId, LeaseSummary)> {
        let mut summaries = Vec::new();
        for state in self.channels.values() {
            let Some(deliveries) = &state.deliveries else { continue };
            summaries.extend(state.held_deliveries().filter_map(|(_, delivery)| {
                let queue = deliveries.sources[delivery.source as usize].queue.as_ref()?;
                let since = deliveries.notes.extended_at(delivery).unwrap_or(delivery.delivered_at);
                Some((queue.id, delivery.lease.summary(since)))
            }));
        }
        summaries
    }

    fn oldest_deliveries(&self, queue: OwnerId, limit: usize) -> Vec<HeldDelivery> {
        let mut found = Vec::new();
        for (channel, state) in self.channels.iter() {
            let Some(deliveries) = &state.deliveries else { continue };
            let source = |delivery: &Unacked| &deliveries.sources[delivery.source as usize];
            let is_from_queue = |delivery| source(delivery).queue.as_ref().is_some_and(|from| from.id == queue);
            let held = state.held_deliveries().filter(|(_, delivery)| is_from_queue(delivery));
            // A channel's numbered deliveries are in order of age.
            let oldest = held.enumerate().filter(|(index, (tag, _))| *index < limit || tag.is_none());
            found.extend(oldest.map(|(_, (tag, delivery))| (channel, tag, delivery, source(delivery))));
        }
        found.sort_by_key(|(channel, tag, delivery, _)| (delivery.delivered_at, *channel, *tag));
        let held = found.into_iter().take(limit).map(|(channel, delivery_tag, delivery, source)| HeldDelivery {
            delivered_at: delivery.delivered_at,
            channel,
            delivery_tag,
            consumer_tag: source.tag.clone().or_else(|| source.former_tag.clone()),
            place: delivery.lease.place(),
            enqueued_at: delivery.lease.enqueued_at(),
            redelivered: delivery.lease.redelivered,
            message: Some(delivery.lease.message.clone()).filter(|message| !message.bytes().is_empty()),
        });
        held.collect()
    }
}

impl ChannelState {
    /// The deliveries that have not been handed back to their queues, with the numbers of those that are not settled.
    fn held_deliveries(&self) -> impl Iterator<Item = (Option<u64>, &Unacked)> {
        let unacked = self.deliveries.iter().flat_map(|deliveries| deliveries.unacked.iter());
        let settling = self.deliveries.iter().flat_map(|deliveries| &deliveries.settling).map(|(delivery, _)| delivery);
        let uncommitted = self.transaction.iter().flat_map(|transaction| transaction.settled_deliveries());
        unacked.map(|(id, delivery)| (Some(id), delivery)).chain(settling.chain(uncommitted).map(|each| (None, each)))
    }
}

impl SessionChannel<'_> {
    /// Cancels the consumers whose user may no longer read their queues, and returns one of the refusals.
    fn cancel_forbidden(&mut self, sink: &mut impl EventSink) -> Result<()> {
        let Some(deliveries) = &self.state.deliveries else { return Ok(()) };
        let mut verdicts = HashMap::default();
        let mut forbidden = Vec::new();
        for (index, source) in deliveries.sources.iter().filter(|(_, source)| source.tag.is_some()) {
            let Some(queue) = source.queue.as_ref().filter(|queue| !queue.is_for_replies()) else { continue };
            let check = || self.context.authorizer.check_again(Permission::Read, ResourceKind::Queue, &queue.name);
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
        let mut by_queue: HashMap<_, (&Arc<HostedQueue>, Vec<&Unacked>)> = HashMap::default();
        for (_, delivery) in self.state.held_deliveries() {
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
