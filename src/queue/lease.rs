//! A message that has left the ready state. Whoever holds the lease hands it back to settle it.

use std::borrow::Cow;

use super::Place;
use super::lane::{CachedMessage, time_of_arrival};
use crate::ids::Seq;
use crate::message::{Mark, Message, Properties, Value};
use crate::time::Timestamp;

/// A header that is added on the way out.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Annotation {
    #[default]
    None,
    DeliveryCount,
    StreamOffset,
}

#[derive(Debug, Default)]
pub struct Lease {
    /// Not to be read after [`Self::sent`].
    pub message: Message,
    pub(super) seq: Seq,
    pub(super) arrival: u64,
    /// The digest of its message group; 0 for none.
    pub(super) group: u64,
    pub(super) size: u32,
    pub(super) returns: u32,
    pub(super) priority: u8,
    /// The queue's `grouping` when `group` was read. If that has changed since, `group` means nothing.
    pub(super) grouping: u8,
    pub(super) persistent: bool,
    pub(super) spilled: bool,
    /// The store has a copy, so the message need not be kept while it is unacknowledged.
    pub(super) detached: bool,
    pub(super) annotation: Annotation,
    pub redelivered: bool,
    /// It took a place in its channel's prefetch window.
    pub windowed: bool,
}

impl Lease {
    /// A lease on a message that no queue holds, for a consumer that does not acknowledge.
    pub fn unqueued(message: Message) -> Self {
        Self { message, ..Self::default() }
    }

    #[inline]
    pub(super) fn new(Place { priority, seq }: Place, entry: CachedMessage) -> Self {
        let CachedMessage { message, arrival, size, returns, persistent, spilled } = entry;
        Self { message, seq, arrival, size, returns, priority, persistent, spilled, ..Self::default() }
    }

    pub(super) fn into_entry(self) -> CachedMessage {
        let Self { message, arrival, size, returns, persistent, spilled, .. } = self;
        CachedMessage { message, arrival, size, returns, persistent, spilled }
    }

    #[inline]
    pub fn place(&self) -> Place {
        Place { priority: self.priority, seq: self.seq }
    }

    /// How often the message had been requeued. With its place, that tells this delivery of it from any other.
    #[inline]
    pub fn returns(&self) -> u32 {
        self.returns
    }

    /// Whether its message may have been read from the store, with a page.
    #[inline]
    pub fn is_stored(&self) -> bool {
        self.persistent || self.spilled || self.is_from_stream()
    }

    /// Whether it is on a copy that a stream keeps.
    #[inline]
    pub fn is_from_stream(&self) -> bool {
        self.annotation == Annotation::StreamOffset
    }

    /// Stands for a stream's delivery under an earlier leader.
    pub fn of_stream() -> Self {
        Self { detached: true, annotation: Annotation::StreamOffset, ..Self::default() }
    }

    pub fn enqueued_at(&self) -> Timestamp {
        time_of_arrival(self.arrival)
    }

    /// The properties as its receiver gets them.
    #[inline(always)]
    pub fn outgoing_properties(&self) -> Cow<'_, [u8]> {
        if self.annotation == Annotation::None && !self.message.has(Mark::BlindCopied) {
            Cow::Borrowed(self.message.properties().as_bytes())
        } else {
            self.rewritten_properties()
        }
    }

    fn rewritten_properties(&self) -> Cow<'_, [u8]> {
        let outgoing = self.message.outgoing_properties();
        let (name, number) = match self.annotation {
            Annotation::None => return outgoing,
            Annotation::DeliveryCount => ("x-delivery-count", self.returns.into()),
            Annotation::StreamOffset => ("x-stream-offset", self.seq.get() as i64),
        };
        let properties = Properties::trusted(&outgoing);
        Cow::Owned(properties.with_headers(properties.headers().without(name).with(name, Value::I64(number)).view()))
    }

    /// Lets go of the message, if the queue can do without it, once it has been written out.
    #[inline]
    pub fn sent(&mut self) {
        if self.detached {
            self.message = Message::default();
        }
    }
}
