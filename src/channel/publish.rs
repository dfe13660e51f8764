//! `basic.publish`: assembling a message from its frames, checking it, and publishing in batches.

use super::link::FAIR_COPIES;
use super::{Channel, Fault, Link, during, text};
use crate::access::Permission;
use crate::codec::frame::{BASIC_CLASS, ContentHeader, Frame, Kind};
use crate::codec::method::{BasicPublish, BasicReturn};
use crate::codec::{Properties, Property, ProtocolError, ReplyCode};
use crate::message::Message;
use crate::vhost::{Count, Publication, REPLY_TO, Result};

/// Room is made for at most this many times the bytes that have arrived, whatever size was declared.
const GROWTH: usize = 16;
/// A larger buffer for message heads is not kept between batches.
const KEPT_HEAD: usize = 256;
/// The size of the first batch for an exchange, which shows how widely it fans out.
const FIRST_BATCH: usize = 32;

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
    partial: Vec<u8>,
    /// The exchange of every message in `batch`.
    exchange: String,
    /// The generation of the permissions that were found to allow `exchange`.
    permitted_in: Option<u64>,
    batch: Vec<Publication>,
    /// How long a batch may grow, going by how many copies the last one made. 0 before the first.
    batch_limit: usize,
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

    pub fn abandon(&mut self, link: &mut Link) {
        link.assembling_bytes -= std::mem::take(self).partial.len();
    }

    /// Adds a part of a body that is not the whole of it. Returns the message if that was the last part.
    fn extend(&mut self, part: &[u8], remaining: usize, link: &mut Link) -> Result<Option<Vec<u8>>> {
        let before = self.partial.len();
        let head = if before == 0 { &self.head[..] } else { &[] };
        let needed = before + head.len() + part.len();
        if needed > self.partial.capacity() {
            self.partial.reserve_exact((needed + remaining).min(needed * GROWTH) - before);
        }
        self.partial.extend_from_slice(head);
        self.partial.extend_from_slice(part);
        link.assembling_bytes += needed - before;
        // One channel is held to the message size already; this holds many of them together.
        let limit = 2 * link.broker.config.max_message_size.max(16 << 20);
        if link.assembling_bytes > limit {
            return Err(ReplyCode::ResourceError
                .because(format!("unfinished messages on this connection exceed {limit} bytes")));
        }
        Ok((remaining == 0).then(|| {
            link.assembling_bytes -= needed;
            std::mem::take(&mut self.partial)
        }))
    }
}

impl Channel {
    #[inline]
    pub(super) fn begin_publish(&mut self, publish: BasicPublish<'_>, link: &mut Link) -> Result<()> {
        if publish.immediate {
            return Err(ReplyCode::NotImplemented.because("immediate=true"));
        }
        // The default exchange is tested apart: memcmp is slow on an empty string that has no allocation.
        let last = self.publisher.exchange.as_bytes();
        if publish.exchange.len() != last.len() || (!last.is_empty() && publish.exchange != last) {
            self.flush_publishes(link)?;
            text(publish.exchange)?.clone_into(&mut self.publisher.exchange);
            self.publisher.batch_limit = FIRST_BATCH;
            self.publisher.permitted_in = None;
        }
        let publisher = &mut self.publisher;
        if publisher.batch.is_empty() {
            link.permit.refresh(&link.broker);
            if publisher.permitted_in != Some(link.permit.generation()) {
                link.permit.check(Permission::Write, "exchange", &publisher.exchange)?;
                publisher.permitted_in = Some(link.permit.generation());
            }
        }
        link.permit.check_topic(Permission::Write, &publisher.exchange, publish.routing_key)?;
        publisher.head.clear();
        Message::write_address(&mut publisher.head, publish.exchange, publish.routing_key);
        (publisher.expecting, publisher.mandatory) = (Expecting::Header, publish.mandatory);
        Ok(())
    }

    #[inline]
    pub(super) fn handle_content(&mut self, frame: Frame<'_>, link: &mut Link) -> Result<(), Fault> {
        let result = match (self.publisher.expecting, frame.kind) {
            (Expecting::Header, Kind::Header) => self.take_header(frame.payload, link),
            (Expecting::Body { remaining }, Kind::Body) => self.take_body(frame.payload, remaining, link),
            _ => return Err(self.publisher.out_of_order()),
        };
        result.map_err(during(BasicPublish::ID))
    }

    #[inline]
    fn take_header(&mut self, payload: &[u8], link: &mut Link) -> Result<()> {
        let ContentHeader { class, body_size, properties } = ContentHeader::parse(payload)?;
        if class != BASIC_CLASS {
            let text = format!("expected content header for class 60, got one for class {class} instead");
            return Err(ReplyCode::UnexpectedFrame.because(text));
        }
        link.broker.check_size(body_size)?;
        Message::write_properties(&mut self.publisher.head, Properties::parse(properties)?);
        self.publisher.expecting = Expecting::Body { remaining: body_size as usize };
        if body_size == 0 { self.take_body(&[], 0, link) } else { Ok(()) }
    }

    #[inline]
    fn take_body(&mut self, part: &[u8], expected: usize, link: &mut Link) -> Result<()> {
        let publisher = &mut self.publisher;
        let Some(remaining) = expected.checked_sub(part.len()) else {
            let text =
                format!("a body frame of {} bytes is longer than the {expected} that its header leaves", part.len());
            return Err(ReplyCode::FrameError.because(text));
        };
        let bytes = if remaining == 0 && publisher.partial.is_empty() {
            let mut bytes = Vec::with_capacity(publisher.head.len() + part.len());
            bytes.extend_from_slice(&publisher.head);
            bytes.extend_from_slice(part);
            bytes
        } else if let Some(bytes) = publisher.extend(part, remaining, link)? {
            bytes
        } else {
            publisher.expecting = Expecting::Body { remaining };
            return Ok(());
        };
        publisher.expecting = Expecting::Method;
        let mut message = Message::from_bytes(bytes.into());
        if message.properties().has_any(&[Property::Headers, Property::ReplyTo, Property::Expiration, Property::UserId])
        {
            message = self.vet(message, link)?;
        }
        let publication = Publication::new(message, self.publisher.mandatory);
        if let Some(transaction) = &mut self.transaction {
            link.vhost.check_publishable(&self.publisher.exchange)?;
            return transaction.add(publication, &self.stats, link);
        }
        self.publisher.batch.push(publication);
        if self.publisher.batch.len() >= self.publisher.batch_limit { self.flush_publishes(link) } else { Ok(()) }
    }

    /// Checks the properties that mean something to the broker, and returns the message to route.
    fn vet(&self, message: Message, link: &Link) -> Result<Message> {
        let message = link.permit.vet(&self.publisher.exchange, message)?;
        if message.properties().get(Property::ReplyTo) != Some(REPLY_TO.as_bytes()) {
            return Ok(message);
        }
        let address = self.receiver.as_ref().and_then(|receiver| receiver.reply_address.as_ref());
        let address = address.ok_or_else(|| ProtocolError::precondition("fast reply consumer does not exist"))?;
        Ok(message.with_properties(&[(Property::ReplyTo, Some(address.as_bytes()))]))
    }

    pub(super) fn flush_publishes(&mut self, link: &mut Link) -> Result<()> {
        if self.publisher.batch.is_empty() {
            return Ok(());
        }
        if self.publisher.expecting == Expecting::Method && self.publisher.head.capacity() > KEPT_HEAD {
            self.publisher.head = Vec::new();
        }
        let mut batch = std::mem::take(&mut self.publisher.batch);
        link.trace_publishes(self.number, &batch);
        let mut change = link.vhost.change();
        change.publish(&self.publisher.exchange, &mut batch)?;
        (link.feeds_store, link.outruns_consumers) = (change.stored, change.outruns_consumers);
        let extra_copies = change.copies.saturating_sub(batch.len());
        link.extra_copies += extra_copies;
        self.publisher.batch_limit = (FAIR_COPIES * batch.len()).div_ceil(extra_copies.max(1));
        let ticket = change.finish();
        self.return_unroutable(&batch, link);
        if let Some(confirms) = &mut self.confirms {
            confirms.note(&batch, ticket);
            self.send_confirms(link);
        }
        Ok(())
    }

    /// Counts a batch that has been published, and returns its mandatory messages that reached nothing.
    pub(super) fn return_unroutable(&self, batch: &[Publication], link: &mut Link) {
        self.stats.traffic.count(Count::Published, batch.len() as u64);
        let mut last = None;
        for Publication { message, mandatory, .. } in batch.iter().filter(|publication| !publication.routed) {
            last = Some(message);
            self.stats.traffic.count(if *mandatory { Count::Returned } else { Count::Dropped }, 1);
            if *mandatory {
                let (exchange, routing_key) = (message.exchange(), message.routing_key());
                BasicReturn { code: 312, text: b"NO_ROUTE", exchange, routing_key }
                    .write(self.number, link.out.buffer());
                link.out.content(self.number, &message.outgoing(), link.frame_max);
            }
        }
        if let Some(message) = last {
            link.vhost.last_unroutable.note(message);
        }
    }
}
