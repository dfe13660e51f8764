//! Building a session again from its entry node's record.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::record::{ChannelRecord, DeliveryRecord, LoginRecord};
use super::{ConsumerRecord, DeliveryKind, RecordUpdate, RepeatedInput, SessionOrigin, SessionRecord};
use crate::auth::{Authenticator, Principal};
use crate::broker::access::Permission;
use crate::broker::{
    Broker, Client, EarlierConnection, Gauge, Negotiated, Peer, SessionStanding, StoredSession, known_mechanism,
    known_protocol,
};
use crate::ids::OwnerId;
use crate::queue::retry::RequeueCause;
use crate::queue::{ConsumerAddress, Lease, Mail, Notice, Settlement};
use crate::resource::ResourceKind;
use crate::session::channel::ChannelState;
use crate::session::confirms::Confirms;
use crate::session::deliver::{DeliverySource, Unacked};
use crate::session::{
    ConsumerArguments, Credit, DeliveryId, Result, Session, SessionChannel, SessionContext, SessionLogin,
};
use crate::sys::hash::HashMap;
use crate::vhost::{DeleteConditions, HostedQueue, RecoveredLeases, Vhost};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ResumeRefusal {
    /// The session has been closed, or what it held has gone to others.
    Lost,
    /// It has been closed as its client asked.
    ClosedOnRequest,
}

impl Session {
    /// Opens the session of `record`, whose input goes on with `repeated`. Its consumers get nothing until
    /// [`resubscribe`].
    pub fn resume(
        broker: &Arc<Broker>,
        authenticator: &Authenticator,
        origin: SessionOrigin,
        peer: Peer,
        record: &SessionRecord,
        repeated: &[RepeatedInput],
    ) -> Result<(Self, Arc<Client>), ResumeRefusal> {
        let login = record.login.as_ref().ok_or(ResumeRefusal::Lost)?;
        let earlier = broker.sessions.take_detached(origin.id).ok_or(ResumeRefusal::Lost)?;
        let connection = EarlierConnection { id: earlier.stored.connection, connected_at: login.connected_at };
        let opened = match earlier.stored.standing {
            SessionStanding::ClosedOnRequest => Err(ResumeRefusal::ClosedOnRequest),
            SessionStanding::Closed => Err(ResumeRefusal::Lost),
            SessionStanding::Released if has_lost_deliveries_or_queues(broker, login, record) => {
                Err(ResumeRefusal::Lost)
            }
            SessionStanding::Open | SessionStanding::Released => {
                let principal = authenticator.restore(Principal::clone(&login.principal)).into();
                let client = SessionLogin { peer, negotiated: login.negotiated(), principal };
                Self::admit(broker.clone(), client, &login.vhost, Arc::default(), Some(connection), true)
                    .map_err(|_| ResumeRefusal::Lost)
            }
        };
        let (mut session, client) = match opened {
            Ok(opened) => opened,
            Err(refusal) => {
                give_up(broker, login, record, &earlier.exclusive_queues, earlier.stored.standing);
                broker.sessions.detach(earlier);
                return Err(refusal);
            }
        };
        let stored = StoredSession { node: origin.node, standing: SessionStanding::Open, ..earlier.stored };
        let was_released = earlier.stored.standing == SessionStanding::Released;
        session.adopt(stored, Some(earlier));
        session.restore(record, repeated);
        if was_released {
            session.report_as_created(&client, record);
        }
        Ok((session, client))
    }

    /// The events of a session that was released have said that it was closed.
    fn report_as_created(&self, client: &Client, record: &SessionRecord) {
        client.report_connection("connection.created");
        for (&number, channel) in record.channels.iter().filter(|(_, channel)| !channel.is_released) {
            client.report_channel("channel.created", number);
            let Some(deliveries) = self.channels.get(number).and_then(|state| state.deliveries.as_ref()) else {
                continue;
            };
            for (_, source) in &deliveries.sources {
                if let Some(consumer) = channel.consumers.get(&source.subscription) {
                    self.context.report_new_consumer(number, source, consumer);
                }
            }
        }
    }

    fn restore(&mut self, record: &SessionRecord, repeated: &[RepeatedInput]) {
        let context = &mut self.context;
        let broker = context.broker.clone();
        // It is set aside, so that nothing which the record has already is recorded again.
        let Some(mut recorder) = context.recorder.take() else { return };
        let leases = &mut *broker.sessions.leases.lock();
        for input in repeated {
            recorder.positions.insert(input.channel, input.start);
            if let Some(channel) = record.channels.get(&input.channel).filter(|_| input.start < input.end) {
                recorder.repeated.insert(input.channel, (*input, channel.last_delivery));
            }
        }
        for (&number, channel) in &record.channels {
            let stats = context.register_channel(number, false).unwrap_or_default();
            let mut state = Box::new(ChannelState::new(number, stats, recorder.open_channel(number)));
            SessionChannel { state: &mut state, context }.restore(channel, leases);
            self.channels.insert(number, state);
        }
        for delivery in &record.received {
            if let Some((queue, lease)) = context.vhost.queue_by_id(delivery.queue).zip(take_lease(leases, delivery)) {
                recorder.await_receipt(&queue, lease);
            }
        }
        recorder.settle_unreceived(u64::MAX, Settlement::Received, &context.vhost);
        recorder.receipts_applied = record.received_count();
        recorder.record_progress(RecordUpdate::ReceiptsApplied(recorder.receipts_applied));
        context.recorder = Some(recorder);
    }
}

impl LoginRecord {
    fn negotiated(&self) -> Negotiated {
        let Self { channel_max, frame_max, heartbeat, .. } = *self;
        Negotiated {
            is_outsider: self.principal.is_outsider(),
            protocol: known_protocol(&self.protocol),
            user: self.principal.name.clone(),
            link_user: None,
            mechanism: known_mechanism(&self.mechanism),
            client_id: self.client_id.clone(),
            properties: self.properties.clone(),
            channel_max,
            frame_max,
            heartbeat,
        }
    }
}

/// Whether a released session held deliveries, or consumed from a queue that has gone, as an auto-delete one does.
fn has_lost_deliveries_or_queues(broker: &Broker, login: &LoginRecord, record: &SessionRecord) -> bool {
    let Some(vhost) = broker.vhost(&login.vhost) else { return true };
    let mut consumers = record.channels.values().flat_map(|channel| channel.consumers.values());
    record.held().next().is_some() || consumers.any(|consumer| vhost.queue_by_id(consumer.queue).is_none())
}

/// The lease for a delivery, unless its message has been settled or requeued since.
fn take_lease(leases: &mut RecoveredLeases, delivery: &DeliveryRecord) -> Option<Lease> {
    let key = (delivery.queue, delivery.place);
    leases.get(&key).filter(|lease| lease.returns() == delivery.returns)?;
    leases.remove(&key)
}

/// Gives back what was kept for a session that cannot be opened, as when its user has gone.
fn give_up(
    broker: &Broker,
    login: &LoginRecord,
    record: &SessionRecord,
    queues: &[OwnerId],
    standing: SessionStanding,
) {
    let Some(vhost) = broker.vhost(&login.vhost).filter(|_| standing == SessionStanding::Open) else { return };
    for delivery in record.held() {
        let lease = take_lease(&mut broker.sessions.leases.lock(), delivery);
        if let Some(queue) = vhost.queue_by_id(delivery.queue) {
            let outcome = Settlement::Requeue(RequeueCause::Failed);
            vhost.change().with(&queue, |queue, turn| queue.settle(None, lease, outcome, turn));
        }
    }
    for queue in queues.iter().filter_map(|id| vhost.queue_by_id(*id)) {
        vhost.delete_queue(&queue, DeleteConditions::default()).ok();
    }
}

impl SessionChannel<'_> {
    fn restore(&mut self, record: &ChannelRecord, leases: &mut RecoveredLeases) {
        if record.is_released {
            return self.release(&mut ());
        }
        if let Some(confirmed) = record.mode.confirmed {
            self.state.confirms = Some(Box::new(Confirms::after(confirmed)));
            self.state.stats.set(Gauge::Confirming, 1);
        } else if record.mode.is_transactional {
            self.enable_transactions().ok();
        }
        if record.last_delivery == 0 && record.consumers.is_empty() && record.mode.prefetch == 0 {
            return;
        }
        self.apply_credit(Credit::PerConsumer(record.mode.prefetch));
        self.restore_deliveries(record, leases);
        for (&id, reason) in &record.reasons {
            self.note_reason(DeliveryId(id), reason.clone().into()).ok();
        }
        for &(range, outcome) in &record.uncommitted {
            self.gather_settlement(range, outcome).ok();
        }
    }

    fn restore_deliveries(&mut self, record: &ChannelRecord, leases: &mut RecoveredLeases) {
        let context = &mut *self.context;
        let deliveries = self.state.deliveries.get_or_insert_default();
        deliveries.last_id = record.last_delivery;
        deliveries.last_timed_out = record.mode.last_timed_out;
        // The sources by subscription and queue. One with no queue is for the deliveries whose messages have gone.
        let mut sources: HashMap<(u64, Option<OwnerId>), u32> = HashMap::default();
        for (&subscription, consumer) in &record.consumers {
            let source = DeliverySource {
                tag: Some(consumer.tag.clone()),
                subscription,
                no_ack: consumer.no_ack,
                ..context.restored_source(Some(consumer.queue), &ConsumerArguments::parse(consumer.arguments.view()))
            };
            let index = deliveries.sources.insert(source) as u32;
            deliveries.by_tag.insert(consumer.tag.clone(), index);
            sources.insert((subscription, Some(consumer.queue)), index);
        }
        let now = context.delivery_time();
        for (&id, delivery) in &record.unsettled {
            let is_consuming = record.consumers.contains_key(&delivery.subscription);
            let lease = match delivery.kind {
                DeliveryKind::FromStream => is_consuming.then(Lease::of_stream),
                DeliveryKind::ToAcknowledge | DeliveryKind::NoAck => take_lease(leases, delivery),
            };
            let queue = lease.as_ref().map(|_| delivery.queue);
            let key = (if is_consuming && lease.is_some() { delivery.subscription } else { 0 }, queue);
            let index = *sources.entry(key).or_insert_with(|| {
                deliveries.sources.insert(context.restored_source(queue, &ConsumerArguments::default())) as u32
            });
            let source = &mut deliveries.sources[index as usize];
            source.outstanding += 1;
            context.unacked += 1;
            context.expect_ack_by(now + source.timeouts.span());
            let lease = lease.unwrap_or_default();
            deliveries
                .unacked
                .insert(id, Unacked { source: index, exchange: Default::default(), delivered_at: now, lease });
        }
        self.state.stats.set(Gauge::Consumers, deliveries.by_tag.len() as u64);
        self.state.stats.set(Gauge::Unacked, deliveries.unacked.len() as u64);
        context.limit_unacked();
    }

    /// Subscribes a restored consumer, or has it cancelled if that fails.
    fn resubscribe(&mut self, consumer: &ConsumerRecord) {
        let deliveries = self.state.deliveries.get_or_insert_default();
        let Some(&source) = deliveries.by_tag.get(&consumer.tag) else { return };
        let address = ConsumerAddress { channel: self.state.number, source };
        let queue = deliveries.sources[source as usize].queue.clone();
        if queue.is_none_or(|queue| self.subscribe_again(&queue, consumer, address).is_err()) {
            let mut mail = Mail::default();
            mail.notices.push((address, Notice::Cancelled));
            self.context.mailbox.post(mail);
        }
    }

    fn subscribe_again(
        &mut self,
        queue: &Arc<HostedQueue>,
        consumer: &ConsumerRecord,
        at: ConsumerAddress,
    ) -> Result<()> {
        if queue.is_for_replies() {
            self.state.deliveries.get_or_insert_default().reply_address = Some(queue.name.to_string());
        } else {
            self.context.refresh_permissions();
            self.context.authorizer.check_again(Permission::Read, ResourceKind::Queue, &queue.name)?;
        }
        let (key, _) = self.add_consumer(queue, consumer, at, true)?;
        let source = &mut self.state.deliveries.get_or_insert_default().sources[at.source as usize];
        source.key = Some(key);
        let held = source.outstanding;
        self.context.vhost.change().with(queue, |queue, turn| queue.give_recovered_leases(key, held, turn.now));
        Ok(())
    }
}

impl SessionContext {
    fn restored_source(&mut self, queue: Option<OwnerId>, arguments: &ConsumerArguments) -> DeliverySource {
        let queue = queue.and_then(|id| self.vhost.queue_by_id(id));
        let timeouts = match &queue {
            Some(queue) => self.timeouts_for(queue, arguments.consumer_timeout),
            None => crate::session::timeouts::Timeouts::NEVER,
        };
        DeliverySource { queue, timeouts, ..DeliverySource::default() }
    }
}

/// Subscribes the consumers of resumed sessions in their old order, which decides the single active one. No queue
/// delivers until it has all of its consumers.
pub fn resubscribe(mut sessions: Vec<(&mut Session, &SessionRecord)>) {
    let mut consumers = Vec::new();
    let mut queues: BTreeMap<OwnerId, (Arc<Vhost>, Arc<HostedQueue>)> = BTreeMap::new();
    for (index, (session, record)) in sessions.iter().enumerate() {
        let vhost = &session.context.vhost;
        for (&channel, in_channel) in &record.channels {
            for (&subscription, consumer) in &in_channel.consumers {
                consumers.push((subscription, index, channel, consumer));
                queues.extend(vhost.queue_by_id(consumer.queue).map(|queue| (queue.id, (vhost.clone(), queue))));
            }
        }
    }
    consumers.sort_unstable_by_key(|&(subscription, ..)| subscription);
    for (vhost, queue) in queues.values() {
        vhost.change().with(queue, |queue, _| queue.begin_release());
    }
    for (_, index, channel, consumer) in consumers {
        if let Some(mut channel) = sessions[index].0.channel(channel) {
            channel.resubscribe(consumer);
        }
    }
    // A shared limit comes last, since a quorum queue refuses a consumer that has one from the start.
    for (session, record) in &mut sessions {
        for (&number, channel) in record.channels.iter().filter(|(_, channel)| channel.mode.shared_prefetch > 0) {
            if let Some(mut restored) = session.channel(number) {
                restored.apply_credit(Credit::Shared(channel.mode.shared_prefetch));
            }
        }
    }
    for (vhost, queue) in queues.values() {
        vhost.change().with(queue, |queue, _| queue.end_release());
    }
}
