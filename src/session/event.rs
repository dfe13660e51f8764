//! What a session has to tell its client.

use serde::{Deserialize, Serialize};

use crate::message::Message;
use crate::queue::Lease;
use crate::time::Timestamp;
use crate::vhost::PublishReport;

/// A channel numbers its deliveries from 1, in the order in which they go out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DeliveryId(pub u64);

#[derive(Clone, Copy, Debug)]
pub struct DeliveredMessage<'a> {
    pub id: DeliveryId,
    pub message: &'a Message,
    /// The message's properties as its receiver gets them, which can differ from the stored ones.
    pub properties: &'a [u8],
    pub redelivered: bool,
    /// How often it has been requeued.
    pub returns: u32,
    pub enqueued_at: Timestamp,
}

impl<'a> DeliveredMessage<'a> {
    #[inline(always)]
    pub(super) fn new(id: u64, lease: &'a Lease, properties: &'a [u8]) -> Self {
        let Lease { message, redelivered, .. } = lease;
        let (returns, enqueued_at) = (lease.returns(), lease.enqueued_at());
        Self { id: DeliveryId(id), message, properties, redelivered: *redelivered, returns, enqueued_at }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum SessionEvent<'a> {
    /// A message for the consumer with this tag.
    Delivered { consumer: &'a str, delivery: DeliveredMessage<'a> },
    /// The answer to a get, with the number of messages that are left in the queue.
    Got { delivery: DeliveredMessage<'a>, remaining: u64 },
    /// The answer to a get that found no message.
    GotNothing,
    /// A mandatory message reached no queue. This comes before its confirm, which has this `number`.
    Returned { message: &'a Message, properties: &'a [u8], number: u64 },
    /// The `count` publishes that end with number `last` are accepted, and synced if they are durable. A channel
    /// numbers its publishes from 1, beginning when confirms are enabled.
    Confirmed { last: u64, count: u64 },
    /// A queue refused each of the `count` publishes that end with number `last`.
    Refused { last: u64, count: u64 },
    /// The broker has cancelled the consumer with this tag.
    Cancelled { consumer: &'a str },
}

/// Takes a session's events as they happen, in the order in which the client is to see them.
pub trait EventSink {
    fn event(&mut self, channel: u16, event: SessionEvent<'_>);

    /// Says that deliveries of about this many bytes follow, so that a buffer can grow once for all of them.
    fn expect_deliveries(&mut self, _bytes: usize) {}

    /// Where to note what becomes of a message, for a client that publishes one at a time and wants to know.
    #[inline]
    fn publish_report(&mut self) -> Option<&mut PublishReport> {
        None
    }
}

/// Discards the events, for a client that has gone.
impl EventSink for () {
    fn event(&mut self, _: u16, _: SessionEvent<'_>) {}
}
