//! The quick way through a run of whole publishes or single acks. Anything else is left to [`AmqpChannel::handle`].

use super::content::ExpectedFrame;
use super::{AmqpChannel, ChannelContext, ChannelPhase};
use crate::protocol::amqp091::codec::frame::{BASIC_CLASS, ContentHeader, FrameKind, OVERHEAD, split_frame};
use crate::protocol::amqp091::codec::method::{self, BasicAck, BasicPublish};
use crate::session::{BatchFiller, SessionChannel};

/// The frame of a `basic.ack`: two numbers for the method, the tag and a flag.
const ACK_SIZE: usize = OVERHEAD + 4 + 8 + 1;
const ACKS_AT_ONCE: usize = 32;

impl AmqpChannel {
    /// Handles what it can from the start of `input`, and returns the rest.
    #[inline]
    pub fn handle_run<'a>(&mut self, input: &'a [u8], may_publish: bool, context: &mut ChannelContext<'_>) -> &'a [u8] {
        let is_ready = self.state == ChannelPhase::Open
            && self.expected == ExpectedFrame::Method
            && self.suspended.is_none()
            && self.asking_since.is_none()
            && !context.session.flow().has_had_its_share();
        let frame_max = context.writer.frame_max;
        let first = split_frame(input, FrameKind::Method, self.number, frame_max).filter(|_| is_ready);
        match first.map(|(payload, _)| method::id_of(payload)) {
            Some(BasicPublish::ID) if may_publish => match context.session.publish_run() {
                Some(run) => take_publishes(input, self.number, frame_max, run),
                None => input,
            },
            Some(BasicAck::ID) => take_acks(input, self.number, frame_max, &mut context.session),
            _ => input,
        }
    }
}

#[inline(never)]
fn take_publishes<'a>(mut input: &'a [u8], channel: u16, frame_max: usize, mut run: BatchFiller<'_>) -> &'a [u8] {
    while let Some((method, rest)) = split_frame(input, FrameKind::Method, channel, frame_max)
        && method::id_of(method) == BasicPublish::ID
        && let Ok(BasicPublish { exchange, routing_key, mandatory, immediate: false, .. }) = BasicPublish::parse(method)
        && let Some((header, rest)) = split_frame(rest, FrameKind::Header, channel, frame_max)
        && let Ok(ContentHeader { class: BASIC_CLASS, body_size: size @ 1.., properties }) =
            ContentHeader::parse(header)
        && let Some((body, rest)) = split_frame(rest, FrameKind::Body, channel, frame_max)
        && body.len() as u64 == size
        && run.add([exchange, routing_key, properties, body], mandatory, input.len() - rest.len())
    {
        input = rest;
        run.expect(input.len());
    }
    input
}

#[inline(never)]
fn take_acks<'a>(mut input: &'a [u8], channel: u16, frame_max: usize, session: &mut SessionChannel<'_>) -> &'a [u8] {
    loop {
        let mut tags = [0; ACKS_AT_ONCE];
        let mut count = 0;
        while count < tags.len()
            && let Some((method, _)) = split_frame(&input[count * ACK_SIZE..], FrameKind::Method, channel, frame_max)
            && method::id_of(method) == BasicAck::ID
            && let Ok(BasicAck { delivery_tag, multiple: false }) = BasicAck::parse(method)
        {
            tags[count] = delivery_tag;
            count += 1;
        }
        let taken = session.ack_run(&tags[..count], ACK_SIZE);
        input = &input[taken * ACK_SIZE..];
        if taken < tags.len() {
            return input;
        }
    }
}
