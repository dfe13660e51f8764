//! `basic.publish`: assembling a message from its frames, checking it, and publishing in batches.

use super::assembly::{Partial, Stored};
use super::{Channel, ConnectionContext, Fault, Parked, during, text};
use crate::broker::access::Permission;
use crate::message::{Message, Properties, Property};
use crate::protocol::amqp091::codec::frame::{BASIC_CLASS, ContentHeader, Frame, FrameKind};
use crate::protocol::amqp091::codec::method::{BasicPublish, BasicReturn};
use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode, Result};
use crate::resource::ResourceKind;
use crate::services::Count;
use crate::store::Extent;
use crate::vhost::{Publication, REPLY_TO};

/// A message whose head is larger than this counts as unfinished from its header on.
const LARGE_HEAD: usize = 4096;
/// A larger buffer for message heads is not kept between batches.
const KEPT_HEAD: usize = 256;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
enum Expecting {
    #[default]
    Method,
    Header,
    Body {
        remaining: usize,
    },
}

#[derive(Debug, Default)]
pub struct Publisher {
    expecting: Expecting,
    mandatory: bool,
    /// The message so far, without its body.
    head: Vec<u8>,
    /// The message so far, when its body comes in several frames.
    partial: Option<Box<Partial>>,
    /// The exchange of every message in `batch`.
    exchange: String,
    /// The generation of the permissions that were found to allow `exchange`.
    permitted_in: Option<u64>,
    batch: Vec<Publication>,
    /// How many of them have been published, and how many traced.
    published: usize,
    traced: usize,
    /// A finished message that follows the batch, and whether it is mandatory.
    spooled: Option<Box<(Extent, bool)>>,
}

fn unexpected(text: impl Into<String>) -> Fault {
    during(BasicPublish::ID)(ReplyCode::UnexpectedFrame.because(text))
}

impl Publisher {
    /// Fails if a message is half assembled.
    #[inline]
    pub fn check_idle(&self) -> Result<(), Fault> {
        if self.expecting == Expecting::Method { Ok(()) } else { Err(self.out_of_order()) }
    }

    #[cold]
    fn out_of_order(&self) -> Fault {
        match self.expecting {
            Expecting::Method => {
                ReplyCode::UnexpectedFrame.because("expected method frame, got non method frame instead").into()
            }
            Expecting::Header => {
                unexpected("expected content header for class 60, got non content header frame instead")
            }
            Expecting::Body { .. } => unexpected("expected content body, got non content body frame instead"),
        }
    }

    pub fn abandon(&mut self, context: &mut ConnectionContext) {
        self.drop_batch(context);
        if let Some(partial) = std::mem::take(self).partial {
            partial.abandon(context);
        }
    }

    fn drop_batch(&mut self, context: &mut ConnectionContext) {
        self.clear_batch();
        if let Some(spooled) = self.spooled.take() {
            context.intake.free(spooled.0);
        }
    }

    fn clear_batch(&mut self) {
        self.batch = Vec::new();
        self.published = 0;
        self.traced = 0;
    }

    fn shrink_head(&mut self) {
        if self.head.capacity() > KEPT_HEAD {
            self.head = Vec::new();
        }
    }
}

impl Channel {
    /// If this parks the channel, the method has not been taken.
    #[inline]
    pub(super) fn begin_publish(&mut self, publish: BasicPublish<'_>, context: &mut ConnectionContext) -> Result<()> {
        if publish.immediate {
            return Err(ReplyCode::NotImplemented.because("immediate=true"));
        }
        // The default exchange is tested apart: memcmp is slow on an empty string that has no allocation.
        let last = self.publisher.exchange.as_bytes();
        if publish.exchange.len() != last.len() || (!last.is_empty() && publish.exchange != last) {
            if !self.flush_publishes(context)? {
                self.leave_unfinished(Parked::Batch(None), context);
                return Ok(());
            }
            text(publish.exchange)?.clone_into(&mut self.publisher.exchange);
            self.publisher.permitted_in = None;
        }
        let publisher = &mut self.publisher;
        if publisher.batch.is_empty() {
            context.authorizer.refresh(&context.broker);
            if publisher.permitted_in != Some(context.authorizer.generation()) {
                context.authorizer.check(Permission::Write, ResourceKind::Exchange, &publisher.exchange)?;
                publisher.permitted_in = Some(context.authorizer.generation());
            }
        }
        context.authorizer.check_topic(Permission::Write, &publisher.exchange, publish.routing_key)?;
        publisher.head.clear();
        Message::write_address(&mut publisher.head, publish.exchange, publish.routing_key);
        (publisher.expecting, publisher.mandatory) = (Expecting::Header, publish.mandatory);
        Ok(())
    }

    #[inline]
    pub(super) fn handle_content(&mut self, frame: Frame<'_>, context: &mut ConnectionContext) -> Result<(), Fault> {
        let result = match (self.publisher.expecting, frame.kind) {
            (Expecting::Header, FrameKind::Header) => self.take_header(frame.payload, context),
            (Expecting::Body { remaining }, FrameKind::Body) => self.take_body(frame.payload, remaining, context),
            _ => return Err(self.publisher.out_of_order()),
        };
        result.map_err(during(BasicPublish::ID))
    }

    #[inline]
    fn take_header(&mut self, payload: &[u8], context: &mut ConnectionContext) -> Result<()> {
        let ContentHeader { class, body_size, properties } = ContentHeader::parse(payload)?;
        if class != BASIC_CLASS {
            let text = format!("expected content header for class 60, got one for class {class} instead");
            return Err(ReplyCode::UnexpectedFrame.because(text));
        }
        context.broker.check_size(body_size)?;
        Message::write_properties(&mut self.publisher.head, Properties::parse(properties)?);
        self.publisher.expecting = Expecting::Body { remaining: body_size as usize };
        if self.publisher.head.len() > LARGE_HEAD && body_size > 0 {
            self.begin_partial(body_size as usize, context)?;
        }
        if body_size == 0 { self.take_body(&[], 0, context) } else { Ok(()) }
    }

    #[inline]
    fn take_body(&mut self, part: &[u8], expected: usize, context: &mut ConnectionContext) -> Result<()> {
        let publisher = &mut self.publisher;
        let Some(remaining) = expected.checked_sub(part.len()) else {
            let text =
                format!("a body frame of {} bytes is longer than the {expected} that its header leaves", part.len());
            return Err(ReplyCode::FrameError.because(text));
        };
        if remaining > 0 || publisher.partial.is_some() {
            return self.take_part(part, remaining, context);
        }
        let mut bytes = Vec::with_capacity(publisher.head.len() + part.len());
        bytes.extend_from_slice(&publisher.head);
        bytes.extend_from_slice(part);
        let message = self.validate(Message::from_bytes(bytes.into()), context)?;
        self.take_message(message, context)
    }

    /// Checks the head of a message whose body is to come, so that the body need not be copied for that.
    fn begin_partial(&mut self, body_size: usize, context: &mut ConnectionContext) -> Result<()> {
        let head = self.validate(Message::from_bytes(self.publisher.head.clone().into()), context)?;
        self.publisher.shrink_head();
        let partial = Partial::new(head.bytes().len() + body_size, context)?;
        self.publisher.partial.insert(Box::new(partial)).extend(head.bytes(), context)
    }

    /// Adds a part of a body that is not the whole of it.
    #[inline(never)]
    fn take_part(&mut self, part: &[u8], remaining: usize, context: &mut ConnectionContext) -> Result<()> {
        if self.publisher.partial.is_none() {
            self.begin_partial(part.len() + remaining, context)?;
        }
        let publisher = &mut self.publisher;
        publisher.expecting = Expecting::Body { remaining };
        publisher.partial.as_mut().map_or(Ok(()), |partial| partial.extend(part, context))?;
        let extent = match publisher.partial.take_if(|_| remaining == 0).map(|partial| partial.finish(context)) {
            None => return Ok(()),
            Some(Stored::InMemory(bytes)) => return self.take_message(Message::from_bytes(bytes.into()), context),
            Some(Stored::Spooled(extent)) => extent,
        };
        publisher.expecting = Expecting::Method;
        if let Some(transaction) = &mut self.transaction {
            transaction.add_spooled(extent, publisher.mandatory, &self.stats, context)?;
            return Ok(context.vhost.check_publishable(&publisher.exchange)?);
        }
        publisher.spooled = Some(Box::new((extent, publisher.mandatory)));
        self.leave_unfinished(Parked::Batch(None), context);
        Ok(())
    }

    #[inline(always)]
    fn take_message(&mut self, message: Message, context: &mut ConnectionContext) -> Result<()> {
        self.publisher.expecting = Expecting::Method;
        let publication = Publication::new(message, self.publisher.mandatory);
        if let Some(transaction) = &mut self.transaction {
            context.vhost.check_publishable(&self.publisher.exchange)?;
            return transaction.add(publication, &self.stats, context);
        }
        self.publisher.batch.push(publication);
        Ok(())
    }

    /// Checks the properties that mean something to the broker, and returns the message to route.
    #[inline(always)]
    fn validate(&self, message: Message, context: &ConnectionContext) -> Result<Message> {
        let meaningful = [Property::Headers, Property::ReplyTo, Property::Expiration, Property::UserId];
        if message.properties().has_any(&meaningful) { self.vet_properties(message, context) } else { Ok(message) }
    }

    fn vet_properties(&self, message: Message, context: &ConnectionContext) -> Result<Message> {
        let message = context.authorizer.validate(&self.publisher.exchange, message)?;
        if message.properties().get(Property::ReplyTo) != Some(REPLY_TO.as_bytes()) {
            return Ok(message);
        }
        let address = self.receiver.as_ref().and_then(|receiver| receiver.reply_address.as_ref());
        let address = address.ok_or_else(|| ProtocolError::precondition("fast reply consumer does not exist"))?;
        Ok(message.with_properties(&[(Property::ReplyTo, Some(address.as_bytes()))]))
    }

    /// Publishes as many of the messages that have gathered as one change takes. Returns whether that was all.
    pub(super) fn flush_publishes(&mut self, context: &mut ConnectionContext) -> Result<bool> {
        if self.publisher.expecting == Expecting::Method {
            self.publisher.shrink_head();
        }
        let flushed = match &self.publisher {
            Publisher { batch, .. } if !batch.is_empty() => self.publish_slice(context),
            Publisher { spooled: Some(_), .. } => self.publish_spooled(context),
            _ => return Ok(true),
        };
        flushed.inspect_err(|_| self.publisher.drop_batch(context))?;
        Ok(self.publisher.batch.is_empty() && self.publisher.spooled.is_none())
    }

    #[cold]
    fn publish_spooled(&mut self, context: &mut ConnectionContext) -> Result<()> {
        let services = context.vhost.services.clone();
        let turn = services.store.try_large_write();
        let Some((extent, mandatory)) = self.publisher.spooled.take_if(|_| turn.is_some()).map(|spooled| *spooled)
        else {
            context.flow.back_off();
            return Ok(());
        };
        self.publisher
            .batch
            .push(Publication::new(Message::from_bytes(context.intake.take(extent)?.into()), mandatory));
        self.publish_slice(context)
    }

    fn publish_slice(&mut self, context: &mut ConnectionContext) -> Result<()> {
        let publisher = &mut self.publisher;
        context.trace_publishes(self.number, &publisher.batch[publisher.traced..]);
        publisher.traced = publisher.batch.len();
        let first = publisher.published;
        let mut change = context.vhost.change();
        publisher.published += change.publish(&publisher.exchange, &mut publisher.batch[first..])?;
        let finished = change.finish();
        context.flow.note(finished);
        let slice = &self.publisher.batch[first..self.publisher.published];
        if slice.is_empty() {
            context.flow.back_off();
        }
        self.return_unroutable(slice, context);
        if let Some(confirms) = &mut self.confirms {
            confirms.note(slice, finished.ticket);
            self.send_confirms(context);
        }
        if self.publisher.published == self.publisher.batch.len() {
            self.publisher.clear_batch();
        }
        Ok(())
    }

    /// Counts a batch that has been published, and returns its mandatory messages that reached nothing.
    pub(super) fn return_unroutable(&self, batch: &[Publication], context: &mut ConnectionContext) {
        self.stats.traffic.count(Count::Published, batch.len() as u64);
        let mut last = None;
        for Publication { message, mandatory, .. } in batch.iter().filter(|publication| !publication.routed) {
            last = Some(message);
            self.stats.traffic.count(if *mandatory { Count::Returned } else { Count::Dropped }, 1);
            if *mandatory {
                let (exchange, routing_key) = (message.exchange(), message.routing_key());
                BasicReturn { code: 312, text: b"NO_ROUTE", exchange, routing_key }
                    .write(self.number, context.out.buffer());
                context.out.content(self.number, message, &message.outgoing_properties(), context.frame_max);
            }
        }
        if let Some(message) = last {
            context.vhost.last_unroutable.note(message);
        }
    }
}
