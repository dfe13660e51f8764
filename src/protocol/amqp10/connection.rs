//! An open connection: its state, and which frame, event and reply goes where.

use std::collections::VecDeque;
use std::sync::Arc;

use super::attach::PendingAttach;
use super::codec::{AmqpFrame, FrameStart, Performative, write_close};
use super::convert::ConversionBuffers;
use super::error::{AmqpError, ErrorCondition, FrameFault};
use super::handshake::ConnectionTerms;
use super::incoming::IncomingLink;
use super::management::ManagementExchange;
use super::outgoing::{OutgoingLink, OutgoingWork};
use super::publishing::PublishRun;
use super::session::AmqpSession;
use super::transactions::{OpenTransactions, PendingCommit, TransactionId};
use crate::protocol::front_end::{CallReply, FrontEndContext, FrontEndEvent, InputUse, RequestError, SessionCall};
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;

/// Numbers a connection's links. Unlike a handle it is never used again, and in decimal it is the consumer's tag.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct LinkNumber(pub u64);

impl LinkNumber {
    #[inline]
    pub fn of_consumer(tag: &str) -> Self {
        Self(tag.parse().unwrap_or_default())
    }

    pub fn consumer_tag(self) -> Arc<str> {
        self.0.to_string().into()
    }
}

pub type CallResult = Result<CallReply, RequestError>;

/// What a call was made for.
pub enum CallPurpose {
    Unheeded,
    Attach(Box<PendingAttach>),
    Management(Box<ManagementExchange>),
    /// Frames to send once the earlier requests are synced.
    Answer {
        frames: Vec<u8>,
        holds_input: bool,
    },
    /// Deleting a durable subscription, whose link has this channel and handle.
    Unsubscribe((u16, u32)),
    Close,
    Commit(Box<PendingCommit>),
    Drain(LinkNumber),
    Browse(LinkNumber),
    Echo(LinkNumber),
    Watch(LinkNumber),
    /// Checking that a queue to which a link has sent in a transaction exists.
    TransactionTarget(TransactionId, LinkNumber),
}

impl CallPurpose {
    fn holds_input(&self) -> bool {
        matches!(
            self,
            Self::Attach(_)
                | Self::TransactionTarget(..)
                | Self::Management(_)
                | Self::Unsubscribe(_)
                | Self::Close
                | Self::Answer { holds_input: true, .. }
        )
    }
}

/// The calls that have not been answered, in their order.
#[derive(Default)]
pub struct OpenCalls {
    purposes: VecDeque<CallPurpose>,
    holding_input: usize,
}

impl OpenCalls {
    pub fn make(&mut self, call: SessionCall, purpose: CallPurpose, context: &mut FrontEndContext) {
        if !context.is_closed() {
            context.call(call);
            self.note(purpose);
        }
    }

    /// For a call that has just been made.
    pub fn note(&mut self, purpose: CallPurpose) {
        self.holding_input += usize::from(purpose.holds_input());
        self.purposes.push_back(purpose);
    }

    /// Sends what `write` writes once all that has been requested so far is done and synced.
    pub fn answer_when_synced(
        &mut self,
        holds_input: bool,
        write: impl FnOnce(&mut Vec<u8>),
        context: &mut FrontEndContext,
    ) {
        let mut frames = Vec::new();
        write(&mut frames);
        self.make(SessionCall::Sync, CallPurpose::Answer { frames, holds_input }, context);
    }

    fn take_next(&mut self) -> Option<CallPurpose> {
        self.purposes.pop_front().inspect(|purpose| self.holding_input -= usize::from(purpose.holds_input()))
    }
}

pub struct Amqp10Connection {
    pub terms: ConnectionTerms,
    /// By channel. The broker answers on the channel and with the handle that the client has chosen.
    pub sessions: HashMap<u16, AmqpSession>,
    pub incoming: HashMap<LinkNumber, IncomingLink>,
    pub outgoing: HashMap<LinkNumber, OutgoingLink>,
    pub last_link: LinkNumber,
    /// How many handles its sessions have in use.
    pub handle_count: usize,
    pub calls: OpenCalls,
    /// The publishes that wait for their verdicts, in their order.
    pub publishes: VecDeque<PublishRun>,
    pub transactions: OpenTransactions,
    pub work: OutgoingWork,
    /// When to check that the queues of idle incoming links still exist.
    pub next_watch: Option<Instant>,
    /// Stands for the container in the header that the no-local filter reads.
    pub origin: Box<str>,
    /// It has had a subscription with that filter.
    pub has_no_local: bool,
    pub buffers: ConversionBuffers,
    /// The `close` to send once the broker's session has given everything back.
    closing: Option<Option<AmqpError>>,
}

impl Amqp10Connection {
    pub fn new(terms: ConnectionTerms) -> Self {
        Self {
            origin: super::attach::digest_of(&terms.container_id).into(),
            terms,
            sessions: HashMap::default(),
            incoming: HashMap::default(),
            outgoing: HashMap::default(),
            last_link: LinkNumber::default(),
            handle_count: 0,
            calls: OpenCalls::default(),
            publishes: VecDeque::new(),
            transactions: OpenTransactions::default(),
            work: OutgoingWork::default(),
            next_watch: None,
            has_no_local: false,
            buffers: ConversionBuffers::default(),
            closing: None,
        }
    }

    #[inline]
    pub fn wants_input(&self) -> bool {
        self.calls.holding_input == 0
    }

    #[inline]
    pub fn input(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> InputUse {
        let frame = match FrameStart::read(bytes, false, self.terms.config.frame_max) {
            Ok(FrameStart::Whole(frame)) => frame,
            Ok(FrameStart::Needs(length)) => return InputUse::NeedsLength(length),
            Err(error) => {
                self.fail(error, context);
                return InputUse::Used(bytes.len());
            }
        };
        match self.handle(frame, context) {
            Ok(()) => {}
            Err(FrameFault::Session(error)) => self.end_session(frame.channel, Some(&error), context),
            Err(FrameFault::Connection(error)) => self.fail(error, context),
        }
        InputUse::Used(frame.size)
    }

    #[inline]
    fn handle(&mut self, frame: AmqpFrame<'_>, context: &mut FrontEndContext) -> Result<(), FrameFault> {
        let AmqpFrame { channel, body, .. } = frame;
        if body.is_empty() {
            return Ok(());
        }
        if channel > self.terms.channel_max {
            let text =
                format!("channel number ({channel}) exceeds maximum channel number ({})", self.terms.channel_max);
            return Err(FrameFault::Connection(ErrorCondition::FramingError.because(text)));
        }
        // A frame on a channel without a session is ignored, since the broker may just have ended that.
        match Performative::parse(body).map_err(|error| FrameFault::Connection(error.into()))? {
            Performative::Transfer(transfer) => self.receive_transfer(channel, &transfer, context)?,
            Performative::Disposition(disposition) => self.receive_disposition(channel, &disposition, context)?,
            Performative::Flow(flow) => self.receive_flow(channel, &flow, context)?,
            Performative::Attach(attach) => self.attach(channel, &attach, body, context)?,
            Performative::Detach { handle, is_closed } => self.receive_detach((channel, handle), is_closed, context),
            Performative::Begin(begin) => self.begin_session(channel, begin, context)?,
            Performative::End => self.end_session(channel, None, context),
            Performative::Close if self.outgoing.is_empty() => self.close(None, context),
            // The consumers end first, so that deliveries which are on their way go back without counting as failed.
            Performative::Close => {
                for channel in Vec::from_iter(self.sessions.keys().copied()) {
                    self.release_session(channel, true, context);
                }
                self.calls.make(SessionCall::Sync, CallPurpose::Close, context);
            }
            Performative::Open(_) | Performative::SaslInit { .. } | Performative::SaslResponse(_) => {
                return Err(FrameFault::Connection(
                    ErrorCondition::IllegalState.because("the connection is open already"),
                ));
            }
        }
        Ok(())
    }

    /// Closes the connection for the client's fault.
    #[cold]
    pub fn fail(&mut self, error: AmqpError, context: &mut FrontEndContext) {
        context.close_for(&error);
        self.close(Some(error), context);
    }

    pub fn close(&mut self, error: Option<AmqpError>, context: &mut FrontEndContext) {
        self.closing.get_or_insert(error);
        context.close();
    }

    #[inline]
    pub fn event(&mut self, event: FrontEndEvent<'_>, context: &mut FrontEndContext) {
        match event {
            FrontEndEvent::Published { count, verdict } => self.conclude_publishes(count, &verdict, context),
            FrontEndEvent::Replied(result) => self.take_reply(result, context),
            FrontEndEvent::Closed => {
                if let Some(error) = self.closing.take() {
                    write_close(context.output(), error.as_ref());
                }
            }
            // What is not settled goes back to its queue when the session closes.
            _ if context.is_closed() => {}
            FrontEndEvent::Delivered(delivery) => self.deliver(&delivery, context),
            FrontEndEvent::Cancelled { consumer } => {
                let text = "the queue has been deleted, or may no longer be read";
                self.fail_link(
                    LinkNumber::of_consumer(consumer),
                    &ErrorCondition::ResourceDeleted.because(text),
                    context,
                );
            }
            FrontEndEvent::Dismissed(dismissal) => self.close(Some(dismissal.into()), context),
        }
    }

    fn take_reply(&mut self, result: CallResult, context: &mut FrontEndContext) {
        let Some(purpose) = self.calls.take_next() else { return };
        match purpose {
            CallPurpose::Answer { frames, .. } => context.output().extend_from_slice(&frames),
            CallPurpose::Commit(commit) => self.conclude_commit(*commit, result.map(drop).map_err(Into::into), context),
            CallPurpose::Close => self.close(None, context),
            CallPurpose::Unheeded => {}
            _ if context.is_closed() => {}
            CallPurpose::Attach(attach) => self.continue_attach(attach, result, context),
            CallPurpose::Management(exchange) => self.continue_management(*exchange, result, context),
            CallPurpose::Unsubscribe(place) => super::detach::conclude_unsubscribe(place, result, context),
            CallPurpose::Drain(link) => self.conclude_drain(link, result, context),
            CallPurpose::Browse(link) => self.take_browsed(link, result, context),
            CallPurpose::Echo(link) => self.conclude_echo(link, result, context),
            CallPurpose::Watch(link) => self.conclude_watch(link, result, context),
            CallPurpose::TransactionTarget(id, link) => self.conclude_target_check(id, link, result, context),
        }
    }

    pub fn advance(&mut self, context: &mut FrontEndContext) {
        self.buffers = ConversionBuffers::default();
        if !context.is_closed() {
            self.serve_links(context);
            self.watch_queues(context);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.work.deadline().into_iter().chain(self.next_watch).min()
    }
}
