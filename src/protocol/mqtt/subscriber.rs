//! A client's consumers, and the order in which their deliveries and the retained messages go out.
//!
//! A delivery is written at once, unless the client's Receive Maximum is reached or other messages come before it. Those
//! are the unfinished messages of a resumed session, and the retained messages of a new subscription. A delivery that
//! has to wait is held here, and the consumers are stopped while much is held.

use std::collections::VecDeque;
use std::sync::Arc;

use super::MqttIo;
use super::answers::MqttAnswer;
use super::calls::MqttRequest;
use super::codec::MqttResult;
use super::in_flight::SentMessages;
use super::outgoing::{HeldMessage, OutgoingMessage};
use super::subscriptions::{MqttSource, SubscriptionMatch, SubscriptionTable, check_filter_quota};
use crate::message::mqtt_section::{MqttQos, MqttSection, topic_of};
use crate::protocol::front_end::{ConsumerRequest, FrontEndDelivery, SessionCall, SessionRequest};
use crate::queue::Settlement;
use crate::session::{MqttSubscription, MqttSubscriptionOptions};
use crate::vhost::{RetainedPage, RetainedQuery};

/// The tags of the consumers of a session's own queues. That of a shared subscription's consumer is its filter.
const QOS_0_TAG: &str = "mqtt-qos0";
const QOS_1_TAG: &str = "mqtt";
/// A member of a shared subscription takes no more than this ahead, so that a slow one leaves the rest to the others.
const MAX_SHARED_PREFETCH: u16 = 128;
/// The consumers are stopped while this much is held.
const MAX_HELD_BYTES: usize = 256 << 10;
/// More retained messages are read only while the client has less than this to read.
const MAX_UNREAD_RETAINED: usize = 128 << 10;
/// How many filters one read of retained messages is for.
const QUERIES_PER_READ: usize = 256;

#[derive(Default)]
pub(super) struct MqttSubscriber {
    pub subscriptions: SubscriptionTable,
    pub sent: SentMessages,
    /// Whether it consumes from its own queue for QoS 0, and from that for QoS 1.
    consumes_own: [bool; 2],
    is_stopped: bool,
    backlog: Option<Box<SubscriberBacklog>>,
}

/// What waits to go out, in the order of the fields.
#[derive(Default)]
struct SubscriberBacklog {
    /// Unfinished and retained messages.
    first: VecDeque<HeldMessage>,
    /// A read of retained messages is under way, for queries that are not among the next.
    is_reading: bool,
    queries: VecDeque<RetainedQuery>,
    query_bytes: usize,
    deliveries: VecDeque<HeldMessage>,
    delivery_bytes: usize,
}

impl SubscriberBacklog {
    fn awaits_retained(&self) -> bool {
        self.is_reading || !self.queries.is_empty()
    }

    fn read_retained(&mut self, io: &mut MqttIo<'_>) {
        if self.may_read() && io.context.outbox.len() < MAX_UNREAD_RETAINED {
            let queries: Vec<_> = self.queries.drain(..self.queries.len().min(QUERIES_PER_READ)).collect();
            self.query_bytes -= queries.iter().map(|query| query.filter.len()).sum::<usize>();
            self.is_reading = true;
            io.request(MqttRequest::ReadRetained(queries), MqttAnswer::RetainedPages);
        }
    }

    fn may_read(&self) -> bool {
        !self.is_reading && !self.queries.is_empty() && self.first.is_empty()
    }
}

fn own_tag(qos: MqttQos) -> &'static str {
    if qos == MqttQos::AtMostOnce { QOS_0_TAG } else { QOS_1_TAG }
}

impl MqttSubscriber {
    pub fn resume(
        &mut self,
        queues: &[MqttQos],
        subscriptions: Vec<MqttSubscription>,
        packets: Vec<(u16, Vec<u8>)>,
        io: &mut MqttIo<'_>,
    ) {
        for qos in queues {
            self.consume_own(*qos, io);
        }
        for mut subscription in subscriptions {
            if !io.terms.writer.is_v5() {
                subscription.options = MqttSubscriptionOptions { qos: subscription.options.qos, ..Default::default() };
            }
            if subscription.is_shared() {
                self.consume_shared(&subscription, io);
            }
            self.subscriptions.insert(subscription);
        }
        self.backlog.get_or_insert_default().first = self.sent.resume(packets, io.context.now);
    }

    /// Starts the consumer of one of the session's own queues, unless it has been started.
    pub fn consume_own(&mut self, qos: MqttQos, io: &mut MqttIo<'_>) {
        let no_ack = qos == MqttQos::AtMostOnce;
        if !std::mem::replace(&mut self.consumes_own[usize::from(!no_ack)], true) {
            let (queue, tag) = (io.terms.session.queue_name(qos).into(), own_tag(qos).into());
            let prefetch = if no_ack { 0 } else { io.terms.receive_maximum };
            self.consume(
                ConsumerRequest { queue, tag, no_ack, prefetch, ..Default::default() },
                MqttAnswer::Nothing,
                io,
            );
        }
    }

    pub fn consume_shared(&self, share: &MqttSubscription, io: &mut MqttIo<'_>) {
        let (queue, tag) = (share.queue_name(&io.terms.session).into(), share.filter.clone());
        let prefetch = io.terms.receive_maximum.min(MAX_SHARED_PREFETCH);
        let answer = MqttAnswer::SharedConsumer(tag.clone().into());
        self.consume(ConsumerRequest { queue, tag, prefetch, ..Default::default() }, answer, io);
    }

    fn consume(&self, request: ConsumerRequest, answer: MqttAnswer, io: &mut MqttIo<'_>) {
        let tag = request.tag.clone();
        io.call(SessionCall::Subscribe(ConsumerRequest { waits_for_credit: true, ..request }), answer);
        self.grant(tag, io);
    }

    fn grant(&self, consumer: Arc<str>, io: &mut MqttIo<'_>) {
        io.context.request(SessionRequest::Grant { consumer, limit: if self.is_stopped { 0 } else { u64::MAX } });
    }

    fn set_stopped(&mut self, is_stopped: bool, io: &mut MqttIo<'_>) {
        if std::mem::replace(&mut self.is_stopped, is_stopped) == is_stopped {
            return;
        }
        let own = [QOS_0_TAG, QOS_1_TAG].into_iter().zip(self.consumes_own).filter(|(_, is_used)| *is_used);
        let shared = self.subscriptions.shares().map(|share| share.filter.clone());
        for tag in own.map(|(tag, _)| tag.into()).chain(shared) {
            self.grant(tag, io);
        }
    }

    /// The last other member has left, and has deleted the queue, just as this one joined.
    pub fn rejoin(&self, filter: &str, io: &mut MqttIo<'_>) {
        if let Some(share) = self.subscriptions.get(filter) {
            io.request(MqttRequest::Subscribe { changes: vec![(share.clone(), None)], added: 0 }, MqttAnswer::Rejoin);
            self.consume_shared(share, io);
        }
    }

    #[inline]
    pub fn deliver(&mut self, delivery: &FrontEndDelivery<'_>, may_send: bool, io: &mut MqttIo<'_>) {
        let source = match delivery.consumer {
            QOS_0_TAG => MqttSource::Own(MqttQos::AtMostOnce),
            QOS_1_TAG => MqttSource::Own(MqttQos::AtLeastOnce),
            filter => MqttSource::Shared(filter),
        };
        let unsettled = Some(delivery.id).filter(|_| !matches!(source, MqttSource::Own(MqttQos::AtMostOnce)));
        let message = &*delivery.message;
        let section = MqttSection::of(message);
        let topic = topic_of(message, section.as_ref());
        // At QoS 0, a message that this client may have had must not come again.
        let may_repeat =
            |found: &SubscriptionMatch| found.qos != MqttQos::AtMostOnce || matches!(source, MqttSource::Shared(_));
        let found = self.subscriptions.find(source, message, section.as_ref(), &topic);
        let Some(found) = found.filter(|found| !delivery.redelivered || may_repeat(found)) else {
            return unsettled.into_iter().for_each(|id| io.context.settle(id, Settlement::Ack));
        };
        let outgoing = OutgoingMessage {
            message,
            properties: delivery.properties,
            section: section.as_ref(),
            topic: &topic,
            // A message at QoS 2 leaves its queue before it is sent, so the client has not had this one.
            is_duplicate: delivery.redelivered && found.qos == MqttQos::AtLeastOnce,
            wanted: &found,
            age: delivery.age,
            delivery: unsettled,
        };
        if may_send && self.backlog.is_none() && self.sent.may_send_at_once(found.qos, io) {
            self.sent.send(&outgoing, io);
        } else {
            self.hold(outgoing.to_held(io.context.now), io);
        }
    }

    #[inline(never)]
    fn hold(&mut self, held: HeldMessage, io: &mut MqttIo<'_>) {
        let backlog = self.backlog.get_or_insert_default();
        backlog.delivery_bytes += held.weight();
        backlog.deliveries.push_back(held);
        if backlog.delivery_bytes > MAX_HELD_BYTES {
            self.set_stopped(true, io);
        }
    }

    /// Has the retained messages of `filters` sent before any more deliveries. Returns whether they are being read.
    pub fn ask_for_retained(
        &mut self,
        filters: impl Iterator<Item = Arc<str>>,
        last_retained: u64,
        io: &mut MqttIo<'_>,
    ) -> MqttResult<bool> {
        let backlog = self.backlog.get_or_insert_default();
        for filter in filters {
            backlog.query_bytes += filter.len();
            backlog.queries.push_back(RetainedQuery::new(filter, last_retained));
        }
        check_filter_quota(backlog.queries.len(), backlog.query_bytes)?;
        backlog.read_retained(io);
        Ok(backlog.is_reading)
    }

    pub fn take_retained(&mut self, pages: Vec<RetainedPage>, io: &MqttIo<'_>) {
        let backlog = self.backlog.get_or_insert_default();
        backlog.is_reading = false;
        let mut unfinished = Vec::new();
        for RetainedPage { query, messages, is_last } in pages {
            let Some(subscription) = self.subscriptions.get(&query.filter) else { continue };
            for (message, age) in messages {
                let mut wanted = SubscriptionMatch { retain: true, ..SubscriptionMatch::default() };
                wanted.add(subscription, &MqttSection::of(&message).unwrap_or_default());
                backlog.first.push_back(HeldMessage::new(message, wanted, age, io.context.now));
            }
            unfinished.extend((!is_last).then_some(query));
        }
        for query in unfinished.into_iter().rev() {
            backlog.query_bytes += query.filter.len();
            backlog.queries.push_front(query);
        }
    }

    /// Sends what has waited, as far as the client takes it.
    pub fn advance(&mut self, io: &mut MqttIo<'_>) {
        self.sent.shrink();
        let Some(backlog) = self.backlog.as_deref_mut() else { return };
        while let Some(held) = backlog.first.pop_front_if(|held| self.sent.has_room_for(held, io)) {
            self.sent.send_held(held, io);
        }
        backlog.read_retained(io);
        if !backlog.first.is_empty() || backlog.awaits_retained() {
            return;
        }
        while let Some(held) = backlog.deliveries.pop_front_if(|held| self.sent.has_room_for(held, io)) {
            backlog.delivery_bytes -= held.weight();
            self.sent.send_held(held, io);
        }
        if backlog.deliveries.is_empty() {
            self.backlog = None;
            self.set_stopped(false, io);
        }
    }

    pub fn awaits_room(&self) -> bool {
        self.backlog.as_ref().is_some_and(|backlog| backlog.may_read())
    }
}
