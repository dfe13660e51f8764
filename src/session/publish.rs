//! Publishing: putting a message together from its parts, checking it, and routing messages in batches.
//!
//! A message that is at hand goes to [`SessionChannel::publish`]. One that arrives piece by piece goes to
//! [`SessionChannel::begin_publish`], [`SessionChannel::add_properties`] and [`SessionChannel::add_body`], in that
//! order, so that it can be refused early and is copied only once.

use super::assembly::{MessageBuffer, PartialMessage};
use super::failover::InputPosition;
use super::{
    BatchFiller, DELIVERY_EXCHANGE, EventSink, RecordUpdate, Result, SessionChannel, SessionContext, SessionError,
    SessionEvent,
};
use crate::broker::access::Permission;
use crate::message::{Message, Parts, Properties, Property};
use crate::resource::ResourceKind;
use crate::services::Count;
use crate::store::{Extent, Ticket};
use crate::vhost::{Finished, Publication, REPLY_TO};

/// A message whose head is larger than this counts as unfinished as soon as its properties have come.
const LARGE_HEAD: usize = 4096;
/// A larger buffer for message heads is not kept between batches.
const KEPT_HEAD: usize = 256;
/// The properties that the broker has to check.
const MEANINGFUL: [Property; 4] = [Property::Headers, Property::ReplyTo, Property::Expiration, Property::UserId];

/// How far the message that is being published has got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyProgress {
    Incomplete,
    Complete,
    /// It is complete, and in the spool file. Flush the channel before its next request.
    Spooled,
}

/// A complete message in the spool file.
#[derive(Debug)]
struct SpooledPublish {
    extent: Extent,
    mandatory: bool,
}

#[derive(Debug, Default)]
pub(super) struct PublishState {
    /// A message has been begun and is not complete. The next four fields are about it.
    is_assembling: bool,
    mandatory: bool,
    /// Its exchange, routing key and properties, in the stored form.
    head: Vec<u8>,
    missing_body_bytes: usize,
    /// All that has arrived of it, if its body comes in several parts.
    partial: Option<Box<PartialMessage>>,

    /// The exchange of every message in `batch`.
    exchange: String,
    /// `exchange` is [`DELIVERY_EXCHANGE`].
    is_for_notes: bool,
    /// The generation of the permissions that were found to allow `exchange`.
    permitted_in: Option<u64>,
    /// Each routing key has to be checked too.
    checks_keys: bool,
    batch: Vec<Publication>,
    /// In a recorded session, where in the input each of them ends, and then the spooled one.
    positions: Vec<u64>,
    /// How many messages of `batch` have been routed.
    routed_count: usize,
    traced_count: usize,
    /// A message that follows the batch.
    spooled: Option<Box<SpooledPublish>>,
}

impl PublishState {
    pub fn is_assembling(&self) -> bool {
        self.is_assembling
    }

    pub fn unrouted_count(&self) -> usize {
        self.batch.len() - self.routed_count
    }

    /// Forgets every message that has not been routed.
    pub fn abandon(&mut self, context: &mut SessionContext) {
        self.drop_batch(context);
        if let Some(partial) = std::mem::take(self).partial {
            partial.abandon(context);
        }
    }

    fn drop_batch(&mut self, context: &mut SessionContext) {
        self.clear_batch();
        self.positions = Vec::new();
        if let Some(spooled) = self.spooled.take() {
            context.intake.free(spooled.extent);
        }
    }

    fn clear_batch(&mut self) {
        self.positions = self.positions.split_off(self.batch.len().min(self.positions.len()));
        self.batch = Vec::new();
        self.routed_count = 0;
        self.traced_count = 0;
    }

    fn shrink_head(&mut self) {
        if self.head.capacity() > KEPT_HEAD {
            self.head = Vec::new();
        }
    }
}

impl SessionChannel<'_> {
    /// Checks a whole message, and moves it to the batch or the transaction. Returns false, without taking it, if
    /// earlier work has to be flushed first.
    #[inline]
    pub fn publish(&mut self, message: &mut Message, mandatory: bool, sink: &mut impl EventSink) -> Result<bool> {
        self.publish_and(message, mandatory, sink, |_, _| Ok(Ticket::NONE))
    }

    /// As [`Self::publish`], and has `store` record something of a message that has passed the checks. Its confirm waits
    /// for the ticket that this gives.
    #[inline]
    pub fn publish_and(
        &mut self,
        message: &mut Message,
        mandatory: bool,
        sink: &mut impl EventSink,
        store: impl FnOnce(&mut Self, &Message) -> Result<Ticket>,
    ) -> Result<bool> {
        let Parts { exchange, routing_key, properties, body } = message.parts();
        if !self.prepare_publish(exchange, routing_key, sink)? {
            return Ok(false);
        }
        self.context.broker.check_size(body.len() as u64)?;
        if properties.has_any(&MEANINGFUL) {
            *message = self.validate(message.clone())?;
        }
        if !self.is_applied() {
            let ticket = store(self, message)?;
            self.state.confirms.iter_mut().for_each(|confirms| confirms.earliest = confirms.earliest.max(ticket));
        }
        self.state.publishing.mandatory = mandatory;
        self.add_message(std::mem::take(message))?;
        Ok(true)
    }

    /// Checks a message of [`Self::commit_all`], and returns the one to route.
    pub(super) fn check_for_transaction(&mut self, message: &Message) -> Result<Message> {
        let Parts { exchange, routing_key, body, .. } = message.parts();
        // The channel has been flushed, so nothing has to come first.
        self.prepare_publish(exchange, routing_key, &mut ())?;
        self.context.broker.check_size(body.len() as u64)?;
        self.check_publishable()?;
        self.validate(message.clone())
    }

    /// Begins a message. Returns false, without beginning it, if earlier work has to be flushed first.
    #[inline]
    pub fn begin_publish(
        &mut self,
        exchange: &[u8],
        routing_key: &[u8],
        mandatory: bool,
        sink: &mut impl EventSink,
    ) -> Result<bool> {
        if !self.prepare_publish(exchange, routing_key, sink)? {
            return Ok(false);
        }
        let publishing = &mut self.state.publishing;
        publishing.head.clear();
        Message::write_address(&mut publishing.head, exchange, routing_key);
        publishing.is_assembling = true;
        publishing.mandatory = mandatory;
        Ok(true)
    }

    /// A quicker way to add whole messages to a batch that has begun, if they need no check but of their own bytes.
    #[inline]
    pub fn publish_run(&mut self) -> Option<BatchFiller<'_>> {
        let own = &self.state.publishing;
        let is_special = own.checks_keys || own.is_for_notes || own.is_assembling || own.spooled.is_some();
        if own.batch.is_empty() || is_special || self.state.transaction.is_some() || self.must_settle_first() {
            return None;
        }
        let PublishState { batch, exchange, positions, .. } = &mut self.state.publishing;
        Some(BatchFiller {
            batch,
            exchange: exchange.as_bytes(),
            positions: self.context.recorder.is_some().then_some(positions),
            input: &mut self.state.input,
            max_body_size: self.context.broker.config.max_message_size,
        })
    }

    /// Makes the batch one for `exchange`, and checks the permissions. Returns false if earlier work has to be flushed first.
    #[inline(always)]
    fn prepare_publish(&mut self, exchange: &[u8], routing_key: &[u8], sink: &mut impl EventSink) -> Result<bool> {
        if self.must_settle_first() && !self.flush(sink)? {
            return Ok(false);
        }
        // The default exchange is tested apart: memcmp is slow on an empty string that has no allocation.
        let current = self.state.publishing.exchange.as_bytes();
        if exchange.len() != current.len() || (!current.is_empty() && exchange != current) {
            if !self.flush_publishes(sink)? {
                return Ok(false);
            }
            let name = str::from_utf8(exchange).map_err(|_| SessionError::ExchangeNotUtf8)?;
            name.clone_into(&mut self.state.publishing.exchange);
            self.state.publishing.is_for_notes = name == DELIVERY_EXCHANGE;
            self.state.publishing.permitted_in = None;
        }
        self.authorize_publish(routing_key).or_else(|error| self.unless_accepted(error))?;
        self.state.input.begin_request();
        Ok(true)
    }

    /// Whether a publish must not overtake the settlements that have gathered. They may free a deduplication key, or a
    /// test may cut the connection at the publish.
    #[inline]
    fn must_settle_first(&self) -> bool {
        self.state.deliveries.as_ref().is_some_and(|deliveries| !deliveries.settling.is_empty())
            && (self.context.vhost.deduplicates() || self.context.is_under_test)
    }

    /// Permissions are refreshed once for each batch, and the exchange is checked only if they have changed.
    #[inline(always)]
    fn authorize_publish(&mut self, routing_key: &[u8]) -> Result<()> {
        let publishing = &mut self.state.publishing;
        if publishing.batch.is_empty() {
            self.context.refresh_permissions();
            let generation = Some(self.context.authorizer.generation());
            if publishing.permitted_in != generation && !publishing.is_for_notes {
                self.context.authorizer.check(Permission::Write, ResourceKind::Exchange, &publishing.exchange)?;
                publishing.permitted_in = generation;
            }
            publishing.checks_keys = self.context.authorizer.restricts_keys(Permission::Write, &publishing.exchange);
        }
        if publishing.checks_keys {
            self.context.authorizer.check_key(Permission::Write, &publishing.exchange, routing_key)?;
        }
        Ok(())
    }

    /// Adds the properties, in the form that [`Properties::parse`] reads. They complete a message with no body.
    #[inline]
    pub fn add_properties(&mut self, properties: &[u8], body_size: u64) -> Result<BodyProgress> {
        self.context.broker.check_size(body_size)?;
        let properties = Properties::parse(properties).map_err(SessionError::MalformedProperties)?;
        let publishing = &mut self.state.publishing;
        let address_length = publishing.head.len();
        Message::write_properties(&mut publishing.head, properties);
        publishing.missing_body_bytes = body_size as usize;
        let progress = if body_size == 0 {
            self.add_body(&[])
        } else if publishing.head.len() > LARGE_HEAD {
            self.begin_partial(body_size as usize).map(|()| BodyProgress::Incomplete)
        } else {
            return Ok(BodyProgress::Incomplete);
        };
        // An undecided request is made again.
        progress.inspect_err(|_| self.state.publishing.head.truncate(address_length))
    }

    /// Adds the next part of the body.
    #[inline]
    pub fn add_body(&mut self, part: &[u8]) -> Result<BodyProgress> {
        let publishing = &mut self.state.publishing;
        let missing = publishing.missing_body_bytes;
        if part.len() > missing {
            return Err(SessionError::BodyTooLong { size: part.len(), missing });
        }
        if part.len() < missing || publishing.partial.is_some() {
            return self.add_to_partial(part);
        }
        let mut bytes = Vec::with_capacity(publishing.head.len() + part.len());
        bytes.extend_from_slice(&publishing.head);
        bytes.extend_from_slice(part);
        let message = self.validate(Message::from_bytes(bytes.into()))?;
        self.add_message(message)?;
        Ok(BodyProgress::Complete)
    }

    /// Checks the head of a message whose body is to come, so that the body need not be copied if the head changes.
    fn begin_partial(&mut self, body_size: usize) -> Result<()> {
        let head = self.validate(Message::from_bytes(self.state.publishing.head.clone().into()))?;
        self.state.publishing.shrink_head();
        let partial = PartialMessage::new(head.bytes().len() + body_size, self.context)?;
        self.state.publishing.partial.insert(Box::new(partial)).extend(head.bytes(), self.context)
    }

    /// Adds a part of a body that is not the whole of it.
    #[inline(never)]
    fn add_to_partial(&mut self, part: &[u8]) -> Result<BodyProgress> {
        if self.state.publishing.partial.is_none() {
            self.begin_partial(self.state.publishing.missing_body_bytes)?;
        }
        let publishing = &mut self.state.publishing;
        publishing.missing_body_bytes -= part.len();
        if let Some(partial) = &mut publishing.partial {
            partial.extend(part, self.context)?;
        }
        let Some(complete) = publishing.partial.take_if(|_| publishing.missing_body_bytes == 0) else {
            return Ok(BodyProgress::Incomplete);
        };
        match complete.finish(self.context) {
            MessageBuffer::InMemory(bytes) => {
                self.add_message(Message::from_bytes(bytes.into()))?;
                Ok(BodyProgress::Complete)
            }
            MessageBuffer::Spooled(extent) => self.add_spooled(extent),
        }
    }

    fn add_spooled(&mut self, extent: Extent) -> Result<BodyProgress> {
        let publishing = &mut self.state.publishing;
        publishing.is_assembling = false;
        if publishing.is_for_notes {
            let message = Message::from_bytes(self.context.intake.take(extent)?.into());
            return self.add_note(&message).map(|()| BodyProgress::Complete);
        }
        self.record_position();
        let publishing = &mut self.state.publishing;
        if let Some(transaction) = &mut self.state.transaction {
            transaction.add_spooled(extent, publishing.mandatory, &self.state.stats, self.context)?;
            return self.check_publishable().map(|()| BodyProgress::Complete);
        }
        publishing.spooled = Some(Box::new(SpooledPublish { extent, mandatory: publishing.mandatory }));
        Ok(BodyProgress::Spooled)
    }

    #[inline(always)]
    fn add_message(&mut self, message: Message) -> Result<()> {
        let publishing = &mut self.state.publishing;
        publishing.is_assembling = false;
        if publishing.is_for_notes {
            return self.add_note(&message);
        }
        self.record_position();
        let publication = Publication::new(message, self.state.publishing.mandatory);
        if self.state.transaction.is_some() {
            self.check_publishable()?;
        }
        if let Some(transaction) = &mut self.state.transaction {
            return transaction.add(publication, &self.state.stats, self.context);
        }
        self.state.publishing.batch.push(publication);
        Ok(())
    }

    fn check_publishable(&self) -> Result<()> {
        let checked = self.context.vhost.check_publishable(&self.state.publishing.exchange);
        checked.map(drop).or_else(|error| self.unless_accepted(error.into()))
    }

    #[cold]
    fn unless_accepted(&self, refusal: SessionError) -> Result<()> {
        if self.was_accepted() { Ok(()) } else { Err(refusal) }
    }

    /// Notes where in the input the message that has just been completed is.
    #[inline(always)]
    fn record_position(&mut self) {
        let Some(recorder) = &mut self.context.recorder else { return };
        let InputPosition { request_start, end, .. } = self.state.input;
        if self.state.transaction.is_some() {
            recorder.record_progress(RecordUpdate::PublishedInTransaction(self.state.number, request_start, end));
        } else {
            self.state.publishing.positions.push(end);
        }
    }

    /// No earlier publish is left to be routed, since the exchange has changed. So the confirm keeps its order.
    #[cold]
    fn add_note(&mut self, message: &Message) -> Result<()> {
        self.take_note(message)?;
        if let Some(confirms) = &mut self.state.confirms {
            self.state.stats.traffic.count(Count::PublishedToConfirm, 1);
            confirms.add(&[Publication::default()], Ticket::NONE);
            self.context.note_waiting(self.state.number);
        }
        Ok(())
    }

    /// Checks the properties that mean something to the broker, and returns the message to route.
    #[inline(always)]
    fn validate(&self, message: Message) -> Result<Message> {
        if !message.properties().has_any(&MEANINGFUL) {
            Ok(message)
        } else if self.context.recorder.is_some() && self.was_accepted() {
            Ok(self.validate_properties(message.clone()).unwrap_or(message))
        } else {
            self.validate_properties(message)
        }
    }

    fn validate_properties(&self, message: Message) -> Result<Message> {
        let message = self.context.authorizer.validate(&self.state.publishing.exchange, message)?;
        let wants_direct_reply = message.properties().get(Property::ReplyTo) == Some(REPLY_TO.as_bytes());
        // An operator's request ends before any reply could come, so its message is left as it is.
        if !wants_direct_reply || self.context.client.is_none() {
            return Ok(message);
        }
        let address = self.state.deliveries.as_ref().and_then(|deliveries| deliveries.reply_address.as_ref());
        let address = address.ok_or(SessionError::NoReplyConsumer)?;
        Ok(message.with_properties(&[(Property::ReplyTo, Some(address.as_bytes()))]))
    }

    /// Routes as many of the messages that have gathered as one change takes. Returns whether that was all.
    pub(super) fn flush_publishes(&mut self, sink: &mut impl EventSink) -> Result<bool> {
        let publishing = &mut self.state.publishing;
        if !publishing.is_assembling {
            publishing.shrink_head();
        }
        let routed = if !publishing.batch.is_empty() {
            self.route_batch(sink)
        } else if publishing.spooled.is_some() {
            self.route_spooled(sink)
        } else {
            return Ok(true);
        };
        let publishing = &mut self.state.publishing;
        if let Err(error) = routed {
            publishing.drop_batch(self.context);
            return Err(error);
        }
        Ok(publishing.batch.is_empty() && publishing.spooled.is_none())
    }

    /// Reads the spooled message into memory only when the store is ready to take it.
    #[cold]
    fn route_spooled(&mut self, sink: &mut impl EventSink) -> Result<()> {
        let services = self.context.vhost.services.clone();
        let Some(_large_write) = services.store.try_large_write() else {
            self.context.flow.back_off();
            return Ok(());
        };
        if let Some(spooled) = self.state.publishing.spooled.take() {
            let message = Message::from_bytes(self.context.intake.take(spooled.extent)?.into());
            self.state.publishing.batch.push(Publication::new(message, spooled.mandatory));
        }
        self.route_batch(sink)
    }

    fn route_batch(&mut self, sink: &mut impl EventSink) -> Result<()> {
        let publishing = &mut self.state.publishing;
        self.context.trace_publishes(self.state.number, &publishing.batch[publishing.traced_count..]);
        publishing.traced_count = publishing.batch.len();
        if self.context.is_under_test {
            return self.route_under_test(sink);
        }
        let batch = &mut publishing.batch[publishing.routed_count..];
        let positions = publishing.positions.get(publishing.routed_count..).unwrap_or_default();
        let number = self.state.number;
        let recorder = self.context.recorder.as_mut();
        if let Some(count @ 1..) = recorder.as_ref().map(|recorder| recorder.recall_published(number, batch, positions))
        {
            self.conclude_routing(count, Finished::default(), sink);
            return Ok(());
        }
        let mut change = self.context.vhost.change().divisible().reporting_to(sink.publish_report());
        change.pace(&self.context.mailbox);
        let count = change.publish(&publishing.exchange, batch)?;
        if let Some(recorder) = recorder.filter(|_| count > 0) {
            change.enter();
            recorder.store_published(self.context.broker.store(), number, &batch[..count], positions);
        }
        let finished = change.finish();
        self.conclude_routing(count, finished, sink);
        Ok(())
    }

    /// Each message is a change of its own, so that a fault can act on exactly one.
    #[cold]
    fn route_under_test(&mut self, sink: &mut impl EventSink) -> Result<()> {
        let vhost = self.context.vhost.clone();
        let Some(test) = &vhost.services.test else { return Ok(()) };
        loop {
            let PublishState { exchange, batch, routed_count, .. } = &mut self.state.publishing;
            let confirms = self.state.confirms.as_ref();
            let mut publisher = self.context.publisher_under_test(test, confirms.is_some());
            publisher.is_owed_confirms = confirms.is_some_and(|confirms| confirms.is_waiting());
            let mut change = vhost.change().reporting_to(sink.publish_report());
            let is_routed = change.publish_under_test(exchange, &mut batch[*routed_count], &mut publisher)?;
            let finished = change.finish();
            if publisher.has_lost_confirm {
                self.state.stats.traffic.count_published([batch[*routed_count].size as usize].into_iter());
                return Err(self.context.cut());
            }
            self.conclude_routing(is_routed.into(), finished, sink);
            if !is_routed || self.state.publishing.batch.is_empty() || self.context.flow.has_had_its_share() {
                return Ok(());
            }
        }
    }

    /// Reports and confirms the next `count` messages of the batch, which a change has routed.
    #[inline]
    fn conclude_routing(&mut self, count: usize, finished: Finished, sink: &mut impl EventSink) {
        self.context.flow.note(finished);
        let first = self.state.publishing.routed_count;
        self.state.publishing.routed_count += count;

        let publishing = &self.state.publishing;
        let routed = &publishing.batch[first..publishing.routed_count];
        let is_done = publishing.routed_count == publishing.batch.len();
        if routed.is_empty() {
            self.context.flow.back_off();
        }
        self.report_routed(routed, sink);
        if let Some(confirms) = &mut self.state.confirms {
            self.state.stats.traffic.count(Count::PublishedToConfirm, routed.len() as u64);
            confirms.add(routed, finished.ticket);
            self.send_confirms(sink);
            if self.state.is_waiting() {
                self.context.note_waiting(self.state.number);
            }
        }
        if is_done {
            self.state.publishing.clear_batch();
        }
    }

    /// Counts a batch that has been routed, and returns its mandatory messages that reached no queue.
    pub(super) fn report_routed(&self, batch: &[Publication], sink: &mut impl EventSink) {
        let traffic = &self.state.stats.traffic;
        traffic.count_published(batch.iter().map(|publication| publication.size as usize));
        let mut last_unroutable = None;
        for (index, Publication { message, mandatory, .. }) in batch.iter().enumerate().filter(|(_, each)| !each.routed)
        {
            last_unroutable = Some(message);
            if *mandatory {
                traffic.count(Count::Returned, 1);
                let properties = &message.outgoing_properties();
                let number = self.state.confirms.as_ref().map_or(0, |confirms| confirms.published() + index as u64 + 1);
                sink.event(self.state.number, SessionEvent::Returned { message, properties, number });
            } else {
                traffic.count(Count::Dropped, 1);
            }
        }
        if let Some(message) = last_unroutable {
            self.context.vhost.last_unroutable.note(message);
        }
    }
}
