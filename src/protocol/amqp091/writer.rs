//! Turns a session's events into frames.

use std::collections::BTreeMap;

use super::codec::frame::{self, FrameKind};
use super::codec::method::*;
use crate::message::{Message, Parts, Properties};
use crate::net::Outbox;
use crate::session::{DeliveredMessage, EventSink, SessionEvent};

/// The bytes of a content header frame apart from its properties.
const HEADER_OVERHEAD: usize = frame::OVERHEAD + 12;

/// A smaller body is cheaper to copy than to write as a part of its own.
const BY_REFERENCE: usize = 16 * 1024;

/// The most that the buffer grows by ahead of a batch of deliveries.
const MAX_RESERVED: usize = 640 * 1024;

/// A count as a method carries it.
pub fn wire_count(count: u64) -> u32 {
    count.try_into().unwrap_or(u32::MAX)
}

pub struct FrameWriter {
    pub outbox: Outbox,
    pub frame_max: usize,
    /// The client understands a `basic.cancel` from the broker.
    pub sends_cancels: bool,
    /// The frames of each channel whose reply waits for a sync.
    pub held_replies: BTreeMap<u16, Vec<u8>>,
}

impl FrameWriter {
    /// Adds the content header and body frames of `message`, whose outgoing `properties` these are.
    fn write_content(&mut self, channel: u16, message: &Message, properties: &[u8]) {
        let frame_max = self.frame_max;
        let limit = frame_max - HEADER_OVERHEAD;
        let fitted = if properties.len() > limit {
            super::fit::fit(message, Properties::trusted(properties), limit)
        } else {
            None
        };
        let properties = fitted.as_deref().unwrap_or(properties);
        let body = message.body();
        // In small frames a body goes by reference only if it is so large that a copy would count.
        if body.len() < BY_REFERENCE || frame_max < BY_REFERENCE && body.len() < 64 * BY_REFERENCE {
            return frame::write_content(self.outbox.buffer(), channel, properties, body, frame_max);
        }
        frame::write_header(self.outbox.buffer(), channel, properties, body.len());
        for piece in body.chunks(frame_max - frame::OVERHEAD) {
            frame::write_head(self.outbox.buffer(), FrameKind::Body, channel, piece.len());
            self.outbox.push_shared(message.bytes().slice_ref(piece));
            self.outbox.buffer().push(frame::END);
        }
    }
}

impl EventSink for FrameWriter {
    // Each caller passes one kind of event, so inlining removes the match.
    #[inline(always)]
    fn event(&mut self, channel: u16, event: SessionEvent<'_>) {
        let out = self.outbox.buffer();
        match event {
            SessionEvent::Delivered {
                consumer,
                delivery: DeliveredMessage { id, message, properties, redelivered, .. },
            } => {
                let Parts { exchange, routing_key, body, .. } = message.parts();
                let consumer_tag = consumer.as_bytes();
                let method = BasicDeliver { consumer_tag, delivery_tag: id.0, redelivered, exchange, routing_key };
                let room = BY_REFERENCE.min(self.frame_max - HEADER_OVERHEAD);
                if (1..room).contains(&body.len()) && properties.len() < room {
                    return frame::write_delivery(out, channel, method, properties, body);
                }
                method.write(channel, out);
                self.write_content(channel, message, properties);
            }
            SessionEvent::Got {
                delivery: DeliveredMessage { id, message, properties, redelivered, .. },
                remaining,
            } => {
                BasicGetOk {
                    delivery_tag: id.0,
                    redelivered,
                    exchange: message.exchange(),
                    routing_key: message.routing_key(),
                    message_count: wire_count(remaining),
                }
                .write(channel, out);
                self.write_content(channel, message, properties);
            }
            SessionEvent::GotNothing => BasicGetEmpty::default().write(channel, out),
            SessionEvent::Returned { message, properties, .. } => {
                BasicReturn {
                    code: 312,
                    text: b"NO_ROUTE",
                    exchange: message.exchange(),
                    routing_key: message.routing_key(),
                }
                .write(channel, out);
                self.write_content(channel, message, properties);
            }
            SessionEvent::Confirmed { last, count } => {
                BasicAck { delivery_tag: last, multiple: count > 1 }.write(channel, out)
            }
            SessionEvent::Refused { last, count } => {
                BasicNack { delivery_tag: last, multiple: count > 1, requeue: false }.write(channel, out)
            }
            SessionEvent::Cancelled { consumer } if self.sends_cancels => {
                // It follows a reply that is waiting, which may be the one to the deletion of its queue.
                let out = self.held_replies.get_mut(&channel).unwrap_or(out);
                BasicCancel { consumer_tag: consumer.as_bytes(), no_wait: true }.write(channel, out);
            }
            SessionEvent::Cancelled { .. } => {}
        }
    }

    fn expect_deliveries(&mut self, bytes: usize) {
        self.outbox.reserve(bytes.min(MAX_RESERVED));
    }
}
