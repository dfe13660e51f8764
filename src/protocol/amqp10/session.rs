//! Sessions, and their windows.

use std::collections::VecDeque;

use super::codec::{BeginFields, FlowFields, write_frame};
use super::connection::{Amqp10Connection, LinkNumber};
use super::error::{AmqpError, ErrorCondition, FrameFault};
use super::settling::{LinkEnding, UnsettledDelivery};
use super::transmit::QueuedTransfer;
use crate::collections::SeqMap;
use crate::message::amqp10::{AmqpValue, AmqpWriter, Descriptor};
use crate::protocol::front_end::FrontEndContext;
use crate::sys::hash::HashMap;

/// The highest handle of a session.
const HANDLE_MAX: u32 = 4095;
/// In frames. A sender is slowed by its links' credit and by the socket, so this only has to be out of the way.
const INCOMING_WINDOW: u32 = 1 << 20;
/// Some clients take a window for a signed number.
const OUTGOING_WINDOW: u32 = i32::MAX as u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HandleUse {
    Incoming(LinkNumber),
    Outgoing(LinkNumber),
    /// The broker has detached the link, and the client has yet to.
    Detached,
}

/// A link's part of a `flow`.
#[derive(Clone, Copy, Default)]
pub struct LinkFlow {
    pub handle: u32,
    pub delivery_count: u32,
    pub credit: u32,
    pub available: Option<u32>,
    pub drain: bool,
}

#[derive(Default)]
pub struct AmqpSession {
    pub channel: u16,
    pub handle_max: u32,
    pub handles: HashMap<u32, HandleUse>,
    next_incoming_id: u32,
    /// How many transfers have come since the client was last told its window.
    window_used: u32,
    next_outgoing_id: u32,
    /// How many more transfers the client takes.
    pub remote_window: u32,
    /// How many deliveries it has begun. A delivery's id is the low 32 bits of its number.
    pub delivery_count: u64,
    /// By number.
    pub unsettled: SeqMap<u64, UnsettledDelivery>,
    /// What waits for the window to open. Only the first can have been begun.
    pub queued: VecDeque<QueuedTransfer>,
    /// The links that have credit which the window does not let them use.
    pub starved: Vec<LinkNumber>,
    /// The links on which management's responses go, by name.
    pub management: HashMap<Box<str>, LinkNumber>,
}

/// What is left of an allowance of `granted`, which the client gave when it had seen `seen` of the `sent`.
pub fn remaining(granted: u32, seen: u32, sent: u32) -> u32 {
    granted.saturating_sub((sent.wrapping_sub(seen) as i32).max(0) as u32)
}

impl AmqpSession {
    #[inline]
    pub fn handle_use(&self, handle: u32) -> Result<HandleUse, FrameFault> {
        let unknown = || ErrorCondition::UnattachedHandle.because(format!("Unattached link handle: {handle}"));
        self.handles.get(&handle).copied().ok_or_else(|| FrameFault::Session(unknown()))
    }

    #[inline]
    pub fn count_received_transfer(&mut self, out: &mut Vec<u8>) {
        self.next_incoming_id = self.next_incoming_id.wrapping_add(1);
        self.window_used += 1;
        if self.window_used >= INCOMING_WINDOW / 2 {
            self.write_flow(None, out);
        }
    }

    #[inline]
    pub fn count_sent_transfer(&mut self) {
        self.next_outgoing_id = self.next_outgoing_id.wrapping_add(1);
        self.remote_window -= 1;
    }

    /// How many transfers could go at once.
    #[inline]
    pub fn room(&self) -> u32 {
        if self.queued.is_empty() { self.remote_window } else { 0 }
    }

    pub fn write_flow(&mut self, link: Option<LinkFlow>, out: &mut Vec<u8>) {
        self.window_used = 0;
        write_frame(out, self.channel, Descriptor::Flow, |fields| {
            fields.uint(self.next_incoming_id).uint(INCOMING_WINDOW).uint(self.next_outgoing_id).uint(OUTGOING_WINDOW);
            if let Some(LinkFlow { handle, delivery_count, credit, available, drain }) = link {
                fields.uint(handle).uint(delivery_count).uint(credit).optional(available, AmqpWriter::uint).bool(drain);
            }
        });
    }
}

impl Amqp10Connection {
    pub fn begin_session(
        &mut self,
        channel: u16,
        begin: BeginFields,
        context: &mut FrontEndContext,
    ) -> Result<(), FrameFault> {
        if begin.remote_channel.is_some() || self.sessions.contains_key(&channel) {
            let text = format!("channel {channel} has a session already, or its begin answers none of the broker's");
            return Err(FrameFault::Connection(ErrorCondition::IllegalState.because(text)));
        }
        let handle_max = begin.handle_max.min(HANDLE_MAX);
        write_frame(context.output(), channel, Descriptor::Begin, |fields| {
            fields
                .value(AmqpValue::Ushort(channel))
                .uint(0)
                .uint(INCOMING_WINDOW)
                .uint(OUTGOING_WINDOW)
                .uint(handle_max);
        });
        let session = AmqpSession {
            channel,
            handle_max,
            next_incoming_id: begin.next_outgoing_id,
            remote_window: begin.incoming_window,
            ..AmqpSession::default()
        };
        self.sessions.insert(channel, session);
        Ok(())
    }

    pub fn receive_flow(
        &mut self,
        channel: u16,
        flow: &FlowFields,
        context: &mut FrontEndContext,
    ) -> Result<(), FrameFault> {
        let Some(session) = self.sessions.get_mut(&channel) else { return Ok(()) };
        let (seen, sent) = (flow.next_incoming_id, session.next_outgoing_id);
        if seen.wrapping_sub(sent) as i32 > 0 {
            let text = format!("next-incoming-id from FLOW ({seen}) leads next-outgoing-id ({sent})");
            return Err(FrameFault::Session(ErrorCondition::WindowViolation.because(text)));
        }
        session.remote_window = remaining(flow.incoming_window, seen, sent);
        match flow.handle.map(|handle| session.handle_use(handle)).transpose()? {
            Some(HandleUse::Outgoing(link)) => self.take_credit(link, flow),
            Some(HandleUse::Incoming(link)) => self.take_sender_flow(link, flow, context),
            None if flow.echo => session.write_flow(None, context.output()),
            Some(HandleUse::Detached) | None => {}
        }
        self.send_queued(channel, context);
        Ok(())
    }

    /// With an `error` the broker ends the session, and without one it answers the client's `end`.
    pub fn end_session(&mut self, channel: u16, error: Option<&AmqpError>, context: &mut FrontEndContext) {
        if !self.release_session(channel, error.is_none(), context) {
            return;
        }
        let write_end = |out: &mut Vec<u8>| {
            write_frame(out, channel, Descriptor::End, |fields| {
                fields.optional(error, |field, error| error.write(field));
            });
        };
        self.calls.answer_when_synced(true, write_end, context);
    }

    /// Ends its links and returns its deliveries. `is_orderly` if the client has asked for that. Returns whether there
    /// was such a session.
    pub fn release_session(&mut self, channel: u16, is_orderly: bool, context: &mut FrontEndContext) -> bool {
        let Some(mut session) = self.sessions.remove(&channel) else { return false };
        self.handle_count -= session.handles.len();
        for used in session.handles.values() {
            if let HandleUse::Incoming(link) | HandleUse::Outgoing(link) = used {
                self.release_link(*link, context);
            }
        }
        let ending = if is_orderly && self.terms.releases_only_unseen { LinkEnding::Unseen } else { LinkEnding::Lost };
        self.work.queued_bytes -= session.return_deliveries(|_| true, ending, context);
        true
    }
}
