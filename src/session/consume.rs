//! Subscribing to queues, cancelling, and the credit that consumers have.

use std::sync::Arc;

use super::deliver::DeliverySource;
use super::failover::ConsumerRecord;
use super::{EventSink, RecordUpdate, Result, SessionChannel, SessionError};
use crate::arguments::QueueType;
use crate::broker::Gauge;
use crate::ids::Seq;
use crate::message::{FieldTable, Table};
use crate::queue::{ConsumerAddress, ConsumerKey, GrantedCredit, Subscription};
use crate::time::Millis;
use crate::vhost::{HostedQueue, REPLY_PREFIX, REPLY_TO, unique_name};

/// How many deliveries may be unsettled at once. 0 means no limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Credit {
    /// For each consumer that subscribes from now on. This also lifts a shared limit.
    PerConsumer(u16),
    /// For all of the channel's consumers together.
    Shared(u16),
}

#[derive(Clone, Debug, Default)]
pub struct ConsumerArguments {
    /// How long a delivery may wait for its ack, if the consumer chooses that itself.
    pub consumer_timeout: Option<Millis>,
    /// All the arguments. The queue reads those whose meaning depends on its type, and operators see them.
    pub table: FieldTable,
}

impl ConsumerArguments {
    /// A timeout that is not a count of milliseconds is ignored.
    pub fn parse(table: Table<'_>) -> Self {
        let timeout =
            crate::arguments::CONSUMER_TIMEOUT.raw(table).and_then(|value| value.as_integer()?.try_into().ok());
        Self { consumer_timeout: timeout.map(Millis::new), table: table.to_owned() }
    }
}

#[derive(Clone, Debug, Default)]
pub struct SubscribeRequest<'a> {
    /// The name of a queue, or [`REPLY_TO`] for direct replies.
    pub queue: &'a str,
    /// The broker makes one up if this is empty.
    pub tag: &'a str,
    /// Deliveries count as acknowledged when they are sent.
    pub no_ack: bool,
    pub exclusive: bool,
    /// It gets only what [`SessionChannel::grant`] allows.
    pub waits_for_credit: bool,
    pub arguments: ConsumerArguments,
}

impl SessionChannel<'_> {
    pub fn set_credit(&mut self, credit: Credit, sink: &mut impl EventSink) {
        self.take_own_mail(sink);
        self.apply_credit(credit);
    }

    /// As [`Self::set_credit`], for a limit that only later consumers have.
    pub fn apply_credit(&mut self, credit: Credit) {
        let deliveries = self.state.deliveries.get_or_insert_default();
        match credit {
            Credit::PerConsumer(limit) => {
                deliveries.prefetch = limit;
                deliveries.window.set_limit(0);
            }
            Credit::Shared(limit) => {
                if limit > 0 && deliveries.window.limit() == 0 {
                    deliveries.count_unacked_in_window();
                    self.state.transaction.iter_mut().for_each(|open| open.count_in(&deliveries.window));
                }
                deliveries.window.set_limit(limit);
            }
        }
        self.state.stats.set(Gauge::Prefetch, deliveries.prefetch.into());
        self.state.stats.set(Gauge::GlobalPrefetch, deliveries.window.limit().into());
    }

    /// Adds a consumer, and returns its tag. Its messages come from [`super::Session::take_mail`].
    pub fn subscribe(&mut self, request: SubscribeRequest<'_>) -> Result<Arc<str>> {
        let tag: Arc<str> = if request.tag.is_empty() { unique_name("amq.ctag-").into() } else { request.tag.into() };
        let deliveries = self.state.deliveries.get_or_insert_default();
        if deliveries.by_tag.contains_key(&tag) {
            return Err(SessionError::ConsumerTagInUse(tag));
        }
        let address = ConsumerAddress { channel: self.state.number, source: deliveries.sources.vacant_key() as u32 };
        let source = if request.queue == REPLY_TO {
            self.subscribe_to_replies(request.no_ack, &tag, address)?
        } else {
            let volatile = request.waits_for_credit.then(|| self.context.own_reply_queue(request.queue)).flatten();
            let queue = volatile.map_or_else(|| self.context.readable_queue(request.queue), Ok)?;
            self.subscribe_to_queue(queue, request, &tag, address)?
        };
        let deliveries = self.state.deliveries.get_or_insert_default();
        deliveries.sources.insert(source);
        deliveries.by_tag.insert(tag.clone(), address.source);
        self.state.stats.set(Gauge::Consumers, deliveries.by_tag.len() as u64);
        Ok(tag)
    }

    fn subscribe_to_queue(
        &mut self,
        queue: Arc<HostedQueue>,
        request: SubscribeRequest<'_>,
        tag: &Arc<str>,
        address: ConsumerAddress,
    ) -> Result<DeliverySource> {
        let SubscribeRequest { no_ack, exclusive, waits_for_credit, arguments, .. } = request;
        let consumer = ConsumerRecord {
            tag: tag.clone(),
            queue: queue.id,
            no_ack,
            exclusive: exclusive && queue.kind() == QueueType::Classic,
            prefetch: self.state.deliveries.get_or_insert_default().prefetch,
            granted: if waits_for_credit { GrantedCredit::NONE } else { GrantedCredit::UNLIMITED },
            arguments: arguments.table,
            offset: None,
        };
        let (key, offset) = self.add_consumer(&queue, &consumer, address, false)?;
        let broker = &self.context.broker;
        let subscription = broker.sessions.next_subscription(broker.store());
        let source = DeliverySource {
            timeouts: self.context.timeouts_for(&queue, arguments.consumer_timeout),
            queue: Some(queue),
            tag: Some(tag.clone()),
            key: Some(key),
            subscription,
            no_ack,
            ..DeliverySource::default()
        };
        self.context.report_new_consumer(address.channel, &source, &consumer);
        let consumer = ConsumerRecord { offset, ..consumer };
        self.context.record(|| RecordUpdate::Subscribed(address.channel, subscription, Box::new(consumer)));
        Ok(source)
    }

    /// Returns the queue's key for the consumer, and the offset at which it begins in a stream.
    pub(super) fn add_consumer(
        &mut self,
        queue: &Arc<HostedQueue>,
        consumer: &ConsumerRecord,
        address: ConsumerAddress,
        is_resumed: bool,
    ) -> Result<(ConsumerKey, Option<Seq>)> {
        self.context.note_receiver();
        let subscription = Subscription {
            mailbox: self.context.mailbox.clone(),
            address,
            connection: self.context.connection_id().unwrap_or_default(),
            tag: consumer.tag.clone(),
            ack_mode: self.context.ack_mode(consumer.no_ack),
            exclusive: consumer.exclusive,
            is_resumed,
            prefetch: consumer.prefetch,
            granted: consumer.granted,
            window: self.state.deliveries.get_or_insert_default().window.clone(),
            priority: 0,
            arguments: consumer.arguments.clone(),
        };
        Ok(self.context.vhost.subscribe(queue, subscription, consumer.offset)?)
    }

    fn subscribe_to_replies(
        &mut self,
        no_ack: bool,
        tag: &Arc<str>,
        address: ConsumerAddress,
    ) -> Result<DeliverySource> {
        let deliveries = self.state.deliveries.get_or_insert_default();
        if deliveries.reply_address.is_some() {
            return Err(SessionError::SecondReplyConsumer);
        }
        if !no_ack {
            return Err(SessionError::ReplyConsumerWithAcks);
        }
        let Some(owner) = self.context.connection_id().filter(|_| self.context.recorder.is_some()) else {
            deliveries.reply_address =
                Some(self.context.vhost.open_reply_address(self.context.mailbox.clone(), address));
            return Ok(DeliverySource { tag: Some(tag.clone()), no_ack, ..DeliverySource::default() });
        };
        let queue = self.context.vhost.open_reply_queue(&self.generated_name(REPLY_PREFIX), owner);
        self.context.add_exclusive_queue(queue.clone());
        self.state.deliveries.get_or_insert_default().reply_address = Some(queue.name.to_string());
        self.subscribe_to_queue(queue, SubscribeRequest { no_ack, ..SubscribeRequest::default() }, tag, address)
    }

    /// Ends a consumer, after handing over the messages that were on their way to it. An unknown tag is ignored.
    pub fn cancel(&mut self, tag: &str, sink: &mut impl EventSink) {
        let Some(&source) = self.state.deliveries.as_ref().and_then(|deliveries| deliveries.by_tag.get(tag)) else {
            return;
        };
        self.unsubscribe(source);
        self.take_own_mail(sink);
        self.end_consumer(source);
    }

    pub fn cancel_all(&mut self, sink: &mut impl EventSink) {
        let tags = Vec::from_iter(self.state.deliveries.iter().flat_map(|all| all.by_tag.keys().cloned()));
        for tag in tags {
            self.cancel(&tag, sink);
        }
    }

    /// Stops new deliveries to a consumer. Those that are in the mailbox are still its own.
    pub(super) fn unsubscribe(&mut self, source: u32) {
        let deliveries = self.state.deliveries.get_or_insert_default();
        let vhost = &self.context.vhost;
        if let DeliverySource { queue: Some(queue), key: Some(key), .. } = &deliveries.sources[source as usize] {
            vhost.change().with(queue, |queue, turn| queue.unsubscribe(*key, turn));
            vhost.auto_delete_if_unused(queue);
            deliveries.reply_address.take_if(|_| queue.is_for_replies());
        } else if let Some(address) = deliveries.reply_address.take_if(|_| self.context.recorder.is_none()) {
            vhost.close_reply_address(&address);
        }
    }
}
