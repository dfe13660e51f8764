//! A channel's state machine. It turns frames into a session's requests, and keeps their replies in order.
//!
//! A method whose reply has to wait, for a sync, a page or a backend, suspends the channel: its later frames are kept in a
//! backlog until then, and the connection's other channels go on. So does a batch that is too much for one change.

mod content;
mod methods;
mod run;

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;

use super::codec::frame::{Frame, FrameKind};
use super::codec::method::{self, *};
use super::codec::{ProtocolError, ReplyCode, Result};
use super::writer::FrameWriter;
use crate::broker::Client;
use crate::log::clip;
use crate::queue::Settlement;
use crate::queue::retry::RequeueCause;
use crate::session::{DeliveryId, DeliveryRange, SessionChannel, SessionError};
use crate::store::Ticket;
use crate::sys::clock::Instant;
use crate::wire::Malformed;
use content::ExpectedFrame;

/// How long the refusal of a method that has no reply is held back. Programs written for RabbitMQ
/// expect their next call to be under way by then, and to be the one that fails.
const REFUSAL_DELAY: Duration = Duration::from_millis(5);

/// An error, with the class and method numbers of what caused it.
#[derive(Debug)]
pub struct MethodError {
    pub error: ProtocolError,
    pub method: (u16, u16),
}

impl From<ProtocolError> for MethodError {
    fn from(error: ProtocolError) -> Self {
        Self { error, method: (0, 0) }
    }
}

impl From<SessionError> for MethodError {
    fn from(error: SessionError) -> Self {
        ProtocolError::from(error).into()
    }
}

/// Blames `method` for an error, unless it is about the frame's text rather than the method.
fn during(method: (u16, u16)) -> impl Fn(ProtocolError) -> MethodError {
    move |error| MethodError { method: if error.names_method { method } else { (0, 0) }, error }
}

#[inline]
fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| ProtocolError::malformed_text())
}

/// Decodes a method frame.
#[inline]
pub fn parse_method(payload: &[u8]) -> Result<Method<'_>, MethodError> {
    Method::parse(payload).map_err(|cause| {
        let unknown = matches!(cause, Malformed::UnknownMethod(..));
        let error = if unknown { ReplyCode::CommandInvalid.because(cause.to_string()) } else { cause.into() };
        MethodError { error, method: method::id_of(payload) }
    })
}

/// What a suspended channel waits to do.
enum Suspension {
    /// Send the held reply once the ticket passes.
    Reply(Ticket),
    /// Try `basic.get` again.
    Get,
    /// Send this `channel.close` at that time.
    Close(Instant, Vec<u8>),
    /// Apply the rest of the batch, and then fail with this failure, if there is one.
    Batch(Option<Box<MethodError>>),
    /// Go on once the client's node has had the answer to a request that reads.
    Receipt,
    /// Try `tx.commit` again.
    Commit,
    /// Try the first frame of the backlog again, once a backend has said whether it is allowed.
    Authorization(BoxFuture<'static, ()>),
}

impl Suspension {
    /// Whether it waits only for its connection's next round.
    fn is_unfinished_work(&self) -> bool {
        matches!(self, Self::Batch(_) | Self::Commit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChannelPhase {
    Open,
    /// The broker has closed it, and discards frames until the client agrees.
    Closing,
    Closed,
}

/// What a channel borrows from its connection while it handles frames.
pub struct ChannelContext<'a> {
    pub session: SessionChannel<'a>,
    pub writer: &'a mut FrameWriter,
    pub client: &'a Client,
    /// The size of the backlogs of all the connection's channels.
    pub backlog_bytes: &'a mut usize,
    pub now: Instant,
}

pub struct AmqpChannel {
    number: u16,
    state: ChannelPhase,
    expected: ExpectedFrame,
    /// The queue that an empty name stands for.
    last_queue: Option<Arc<str>>,
    suspended: Option<Suspension>,
    /// The frames that arrived while it was suspended.
    backlog: Vec<u8>,
    /// When the first of those was first found to need a backend's answer.
    asking_since: Option<Instant>,
}

impl AmqpChannel {
    pub fn new(number: u16) -> Self {
        Self {
            number,
            state: ChannelPhase::Open,
            expected: ExpectedFrame::Method,
            last_queue: None,
            suspended: None,
            backlog: Vec::new(),
            asking_since: None,
        }
    }

    pub fn restored(number: u16, is_closing: bool, last_queue: Option<Arc<str>>) -> Self {
        let state = if is_closing { ChannelPhase::Closing } else { ChannelPhase::Open };
        Self { state, last_queue, ..Self::new(number) }
    }

    pub fn state(&self) -> ChannelPhase {
        self.state
    }

    pub fn is_suspended(&self) -> bool {
        self.suspended.is_some()
    }

    /// When [`Self::poll`] has something to do, if nothing else will wake the connection for it.
    pub fn deadline(&self) -> Option<Instant> {
        if let Some(Suspension::Close(time, _)) = self.suspended { Some(time) } else { None }
    }

    /// Takes one frame. An error here, or from any other method, is one that closes the connection.
    #[inline]
    pub fn handle(&mut self, frame: Frame<'_>, context: &mut ChannelContext<'_>) -> Result<(), MethodError> {
        if self.suspended.is_some() && !self.lets_pass(frame) {
            self.keep_for_later(frame, context);
            return Ok(());
        }
        if self.asking_since.is_some() {
            return self.handle_again(frame, context);
        }
        context.session.note_input(frame.size());
        let result = match (self.state, frame.kind) {
            (ChannelPhase::Open, FrameKind::Method) => self.handle_method(frame, context),
            (ChannelPhase::Open, _) => self.handle_content(frame, context),
            _ => self.handle_while_closing(frame, context),
        };
        result.or_else(|failure| self.fail_or_retry(failure, frame, context))
    }

    #[cold]
    #[inline(never)]
    fn handle_again(&mut self, frame: Frame<'_>, context: &mut ChannelContext<'_>) -> Result<(), MethodError> {
        let since = self.asking_since.take();
        context.session.set_request_start(since);
        let result = self.handle(frame, context);
        context.session.set_request_start(None);
        self.asking_since = self.asking_since.and(since);
        result
    }

    pub fn awaits_backend(&self) -> bool {
        self.asking_since.is_some() && self.is_suspended()
    }

    #[cold]
    fn fail_or_retry(
        &mut self,
        failure: MethodError,
        frame: Frame<'_>,
        context: &mut ChannelContext<'_>,
    ) -> Result<(), MethodError> {
        let Some(answer) = context.session.take_awaited_answer().filter(|_| failure.error.is_undecided) else {
            return self.fail(failure, context);
        };
        self.asking_since = Some(context.now);
        let mut answer: BoxFuture<'static, ()> = Box::pin(answer.arrived());
        match self.apply_batch(context) {
            // Asking now has the answer wake the connection, which may not poll the channel again before that.
            Ok(true) if !context.session.has_completed(&mut answer) => {
                self.suspended = Some(Suspension::Authorization(answer));
                context.session.unread_input();
                self.keep_for_later(frame, context);
            }
            Ok(_) => self.retry_after_batch(frame, context),
            Err(earlier) => return self.fail(earlier, context),
        }
        Ok(())
    }

    /// A run of `basic.consume` shares one receipt, since none of them changes what another finds.
    #[cold]
    fn lets_pass(&mut self, frame: Frame<'_>) -> bool {
        let is_consume = frame.kind == FrameKind::Method && method::id_of(frame.payload) == BasicConsume::ID;
        let is_next = is_consume && self.backlog.is_empty();
        self.suspended.take_if(|suspension| is_next && matches!(suspension, Suspension::Receipt)).is_some()
    }

    fn keep_for_later(&mut self, frame: Frame<'_>, context: &mut ChannelContext<'_>) {
        *context.backlog_bytes += frame.size();
        frame.write(&mut self.backlog);
    }

    /// Suspends the channel until a later round of its connection.
    fn leave_unfinished(&mut self, work: Suspension, context: &mut ChannelContext<'_>) {
        context.session.defer();
        self.suspended = Some(work);
    }

    /// Has the frames that follow wait for the connection's next round, unless they wait already.
    pub fn wait_for_next_round(&mut self, context: &mut ChannelContext<'_>) {
        if !self.is_suspended() {
            self.leave_unfinished(Suspension::Batch(None), context);
        }
    }

    fn resume(&mut self, context: &mut ChannelContext<'_>) -> Option<Suspension> {
        context.session.end_deferral();
        self.suspended.take()
    }

    /// Applies the publishes and acks that have gathered, or suspends the channel to go on with them later.
    pub fn flush(&mut self, context: &mut ChannelContext<'_>) -> Result<(), MethodError> {
        if self.is_suspended() {
            return Ok(());
        }
        match self.apply_batch(context) {
            Ok(true) => {}
            Ok(false) => self.leave_unfinished(Suspension::Batch(None), context),
            Err(failure) => self.fail(failure, context)?,
        }
        Ok(())
    }

    /// Returns whether all has been applied.
    fn apply_batch(&mut self, context: &mut ChannelContext<'_>) -> Result<bool, MethodError> {
        context.session.flush(context.writer).map_err(|error| during(BasicPublish::ID)(error.into()))
    }

    /// Goes on with what the channel was suspended for, if it can.
    pub fn poll(&mut self, context: &mut ChannelContext<'_>) -> Result<(), MethodError> {
        if self.suspended.as_ref().is_some_and(Suspension::is_unfinished_work) && !context.session.flow().may_go_on() {
            return Ok(());
        }
        match self.resume(context) {
            None => return Ok(()),
            Some(Suspension::Batch(None)) => self.flush(context)?,
            Some(Suspension::Batch(Some(failure))) => self.fail(*failure, context)?,
            Some(Suspension::Commit) => {
                self.commit(context).or_else(|error| self.fail(during(TxCommit::ID)(error), context))?
            }
            Some(Suspension::Close(time, close)) if time <= context.now => {
                context.writer.outbox.buffer().extend_from_slice(&close)
            }
            close @ Some(Suspension::Close(..)) => self.suspended = close,
            Some(Suspension::Reply(ticket)) if context.session.is_synced(ticket) => {
                let frames = context.writer.held_replies.remove(&self.number).unwrap_or_default();
                context.writer.outbox.buffer().extend_from_slice(&frames);
            }
            reply @ Some(Suspension::Reply(_)) => self.suspended = reply,
            Some(Suspension::Receipt) => {
                self.suspended = context.session.awaits_receipt().then_some(Suspension::Receipt)
            }
            Some(Suspension::Authorization(mut answer)) => {
                self.suspended =
                    (!context.session.has_completed(&mut answer)).then_some(Suspension::Authorization(answer))
            }
            Some(Suspension::Get) => {
                self.poll_get(context).or_else(|error| self.fail(during(BasicGet::ID)(error), context))?
            }
        }
        Ok(())
    }

    /// The frames to handle again, once the channel is no longer suspended.
    pub fn take_backlog(&mut self, context: &mut ChannelContext<'_>) -> Vec<u8> {
        let backlog = if self.is_suspended() { Vec::new() } else { std::mem::take(&mut self.backlog) };
        *context.backlog_bytes -= backlog.len();
        backlog
    }

    /// Closes the channel, or returns the error if it is one that closes the connection.
    #[cold]
    pub fn fail(&mut self, failure: MethodError, context: &mut ChannelContext<'_>) -> Result<(), MethodError> {
        context.writer.held_replies.remove(&self.number);
        let failure =
            if let Some(Suspension::Batch(Some(earlier))) = self.resume(context) { *earlier } else { failure };
        // What came before the offending frame still counts, and may have failed first.
        let failure = match self.apply_batch(context) {
            Ok(true) => failure,
            Ok(false) => {
                self.leave_unfinished(Suspension::Batch(Some(failure.into())), context);
                return Ok(());
            }
            Err(earlier) => earlier,
        };
        if failure.error.code.closes_connection() {
            return Err(failure);
        }
        let MethodError { error, method: (class, method) } = failure;
        let client = context.client;
        let reason = error.to_string();
        tracing::warn!(connection = %client.peer, user = client.negotiated.user, vhost = &*client.vhost.name, channel = self.number, reason = &*clip(&reason), "closing a channel");
        if error.code == ReplyCode::AccessRefused {
            context.session.note_refusal(&error.text);
        }
        context.session.release(context.writer);
        self.state = ChannelPhase::Closing;
        let mut close = Vec::new();
        ChannelClose { code: error.code as u16, text: error.reply_text().as_bytes(), class, method }
            .write(self.number, &mut close);
        if matches!((class, method), BasicPublish::ID | BasicAck::ID | BasicNack::ID | BasicReject::ID) {
            self.suspended = Some(Suspension::Close(context.now + REFUSAL_DELAY, close));
        } else {
            context.writer.outbox.buffer().extend_from_slice(&close);
        }
        Ok(())
    }

    fn handle_while_closing(&mut self, frame: Frame<'_>, context: &mut ChannelContext<'_>) -> Result<(), MethodError> {
        match (frame.kind, method::id_of(frame.payload)) {
            (FrameKind::Method, ChannelCloseOk::ID) => self.state = ChannelPhase::Closed,
            // The two closes crossed: the client's close-ok is still to come.
            (FrameKind::Method, ChannelClose::ID) => {
                ChannelCloseOk {}.write(self.number, context.writer.outbox.buffer())
            }
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn handle_method(&mut self, frame: Frame<'_>, context: &mut ChannelContext<'_>) -> Result<(), MethodError> {
        if self.expected != ExpectedFrame::Method {
            return Err(self.expected.violation());
        }
        let id = method::id_of(frame.payload);
        let result = match id {
            BasicPublish::ID => self.publish(frame, context),
            BasicAck::ID => ack(frame.payload, context),
            _ => return self.handle_rare_method(frame, context),
        };
        result.map_err(during(id))
    }

    #[inline(never)]
    fn handle_rare_method(&mut self, frame: Frame<'_>, context: &mut ChannelContext<'_>) -> Result<(), MethodError> {
        let outcome = |requeue, cause| if requeue { Settlement::Requeue(cause) } else { Settlement::Reject };
        let result = match parse_method(frame.payload)? {
            Method::BasicNack(nack) => {
                settle(nack.delivery_tag, nack.multiple, outcome(nack.requeue, RequeueCause::Returned), context)
            }
            Method::BasicReject(reject) => {
                settle(reject.delivery_tag, false, outcome(reject.requeue, RequeueCause::Failed), context)
            }
            method if self.apply_batch(context)? => {
                let result = self.call(method, context);
                context.session.note_work();
                result
            }
            _ => {
                self.retry_after_batch(frame, context);
                Ok(())
            }
        };
        result.map_err(during(method::id_of(frame.payload)))
    }

    /// Has `frame` handled again once the batch before it has been applied.
    fn retry_after_batch(&mut self, frame: Frame<'_>, context: &mut ChannelContext<'_>) {
        self.leave_unfinished(Suspension::Batch(None), context);
        context.session.unread_input();
        self.keep_for_later(frame, context);
    }

    fn conclude_read(&mut self, context: &mut ChannelContext<'_>) {
        if context.session.ask_for_receipt() {
            self.suspended = Some(Suspension::Receipt);
        }
    }

    /// Sends `reply` once `ticket` has passed.
    fn reply(&mut self, ticket: Ticket, reply: Method<'_>, context: &mut ChannelContext<'_>) {
        if context.session.is_synced(ticket) {
            reply.write(self.number, context.writer.outbox.buffer());
        } else {
            reply.write(self.number, context.writer.held_replies.entry(self.number).or_default());
            self.suspended = Some(Suspension::Reply(ticket));
        }
    }
}

#[inline]
fn ack(payload: &[u8], context: &mut ChannelContext<'_>) -> Result<()> {
    let ack = BasicAck::parse(payload)?;
    settle(ack.delivery_tag, ack.multiple, Settlement::Ack, context)
}

#[inline]
fn settle(tag: u64, multiple: bool, outcome: Settlement, context: &mut ChannelContext<'_>) -> Result<()> {
    let range = match tag {
        _ if !multiple => DeliveryRange::One(DeliveryId(tag)),
        0 => DeliveryRange::All,
        _ => DeliveryRange::Through(DeliveryId(tag)),
    };
    Ok(context.session.settle(range, outcome)?)
}
