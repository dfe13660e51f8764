//! A channel's state machine: content assembly, confirms, consumers, acks and transactions. No I/O.
//!
//! Publishes and acks gather while their frames are read, and [`Channel::flush`] applies them as
//! one batch. A method whose reply has to wait, for a sync or for a page, *parks* the channel: its
//! later frames are kept in order until then, and the connection's other channels go on. So does a
//! batch that is too much for one change: the rest of it is applied in the connection's later rounds.

mod assembly;
mod confirms;
mod consume;
mod context;
mod declare;
mod deliver;
mod fit;
mod flow;
mod intake;
mod outbox;
mod publish;
mod review;
mod settle;
mod trace;
mod transaction;

use std::sync::Arc;
use std::time::Duration;

pub use context::ConnectionContext;
pub use flow::{BrokerLoad, FlowControl};
pub use outbox::Outbox;

use super::codec::frame::{Frame, FrameKind};
use super::codec::method::{self, *};
use super::codec::{ProtocolError, ReplyCode, Result};
use crate::broker::access::Permission;
use crate::broker::{ChannelStats, Gauge};
use crate::log::clip;
use crate::queue::Settlement;
use crate::queue::retry::RequeueCause;
use crate::resource::ResourceKind;
use crate::store::Ticket;
use crate::sys::clock::Instant;
use crate::vhost::HostedQueue;
use crate::wire::Malformed;

/// How long the refusal of a method that has no reply is held back. Programs written for RabbitMQ
/// expect their next call to be under way by then, and to be the one that fails.
const REFUSAL_DELAY: Duration = Duration::from_millis(5);

/// An error, with the class and method numbers of what caused it.
#[derive(Debug)]
pub struct Fault {
    pub error: ProtocolError,
    pub method: (u16, u16),
}

impl From<ProtocolError> for Fault {
    fn from(error: ProtocolError) -> Self {
        Self { error, method: (0, 0) }
    }
}

/// Blames `method` for an error, unless it is about the frame's text rather than the method.
fn during(method: (u16, u16)) -> impl Fn(ProtocolError) -> Fault {
    move |error| Fault { method: if error.names_method { method } else { (0, 0) }, error }
}

#[inline]
fn text(bytes: &[u8]) -> Result<&str> {
    str::from_utf8(bytes).map_err(|_| ProtocolError::malformed_text())
}

/// Decodes a method frame.
#[inline]
pub fn parse_method(payload: &[u8]) -> Result<Method<'_>, Fault> {
    Method::parse(payload).map_err(|cause| {
        let unknown = matches!(cause, Malformed::UnknownMethod(..));
        let error = if unknown { ReplyCode::CommandInvalid.because(cause.to_string()) } else { cause.into() };
        Fault { error, method: method::id_of(payload) }
    })
}

/// What a parked channel waits to do.
enum Parked {
    /// Send these frames once the ticket passes.
    Reply(Ticket, Vec<u8>),
    /// Try `basic.get` again.
    Get { queue: Arc<HostedQueue>, no_ack: bool },
    /// Send this `channel.close` at that time.
    Close(Instant, Vec<u8>),
    /// Apply the rest of the batch, and then fail with this fault, if there is one.
    Batch(Option<Box<Fault>>),
    /// Try `tx.commit` again.
    Commit,
}

impl Parked {
    /// Whether it waits only for its connection's next round.
    fn is_unfinished_work(&self) -> bool {
        matches!(self, Self::Batch(_) | Self::Commit)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    /// The broker has closed it, and discards frames until the client agrees.
    Closing,
    Closed,
}

pub struct Channel {
    number: u16,
    state: State,
    stats: Arc<ChannelStats>,
    publisher: publish::Publisher,
    confirms: Option<Box<confirms::Confirms>>,
    transaction: Option<Box<transaction::Transaction>>,
    /// Made by the first consume, get or qos.
    receiver: Option<Box<deliver::Receiver>>,
    last_queue: Option<Arc<str>>,
    parked: Option<Parked>,
    /// The frames that arrived while it was parked.
    backlog: Vec<u8>,
}

impl Channel {
    /// Answers `channel.open`.
    pub fn open(number: u16, context: &mut ConnectionContext) -> Result<Self> {
        let limit = context.authorizer.user().and_then(|user| user.max_channels());
        let stats = context.broker.clients.open_channel(&context.client, number, limit)?;
        ChannelOpenOk::default().write(number, context.out.buffer());
        Ok(Self {
            number,
            state: State::Open,
            stats,
            publisher: Default::default(),
            confirms: None,
            transaction: None,
            receiver: None,
            last_queue: None,
            parked: None,
            backlog: Vec::new(),
        })
    }

    pub fn state(&self) -> State {
        self.state
    }

    pub fn is_parked(&self) -> bool {
        self.parked.is_some()
    }

    /// Whether [`Self::poll`] has anything to do, now or later.
    pub fn is_waiting(&self) -> bool {
        self.is_parked() || self.confirms.as_ref().is_some_and(|confirms| confirms.is_waiting()) || self.has_stalled()
    }

    /// When [`Self::poll`] has something to do, if nothing else will wake the connection for it.
    pub fn deadline(&self) -> Option<Instant> {
        if let Some(Parked::Close(time, _)) = self.parked { Some(time) } else { None }
    }

    /// Whether a consumer waits for room.
    pub fn has_stalled(&self) -> bool {
        self.receiver.as_ref().is_some_and(|receiver| !receiver.stalled.is_empty())
    }

    /// Takes one frame. An error here, or from any other method, is one that closes the connection.
    #[inline]
    pub fn handle(&mut self, frame: Frame<'_>, context: &mut ConnectionContext) -> Result<(), Fault> {
        if self.parked.is_some() {
            self.keep_for_later(frame, context);
            return Ok(());
        }
        let result = match (self.state, frame.kind) {
            (State::Open, FrameKind::Method) => self.handle_method(frame, context),
            (State::Open, _) => self.handle_content(frame, context),
            _ => self.handle_while_closing(frame, context),
        };
        result.or_else(|fault| self.fail(fault, context))
    }

    fn keep_for_later(&mut self, frame: Frame<'_>, context: &mut ConnectionContext) {
        context.parked_bytes += frame.size();
        frame.write(&mut self.backlog);
    }

    /// Parks the channel until a later round of its connection.
    fn leave_unfinished(&mut self, work: Parked, context: &mut ConnectionContext) {
        context.flow.add_unfinished();
        self.parked = Some(work);
    }

    /// Has the frames that follow wait for the connection's next round, unless they wait already.
    pub fn step_aside(&mut self, context: &mut ConnectionContext) {
        if !self.is_parked() {
            self.leave_unfinished(Parked::Batch(None), context);
        }
    }

    fn unpark(&mut self, context: &mut ConnectionContext) -> Option<Parked> {
        self.parked.take().inspect(|parked| {
            if parked.is_unfinished_work() {
                context.flow.remove_unfinished();
            }
        })
    }

    /// Applies the publishes and acks that have gathered, or parks the channel to go on with them later.
    pub fn flush(&mut self, context: &mut ConnectionContext) -> Result<(), Fault> {
        if self.is_parked() {
            return Ok(());
        }
        match self.apply_batch(context) {
            Ok(true) => {}
            Ok(false) => self.leave_unfinished(Parked::Batch(None), context),
            Err(fault) => self.fail(fault, context)?,
        }
        Ok(())
    }

    /// Returns whether all has been applied. Publishes come first, so that a crash never keeps an ack and loses
    /// what was published before it.
    fn apply_batch(&mut self, context: &mut ConnectionContext) -> Result<bool, Fault> {
        Ok(self.flush_publishes(context).map_err(during(BasicPublish::ID))? && self.flush_settles(context))
    }

    /// Sends the confirms and replies that have become due, and resumes stalled consumers.
    pub fn poll(&mut self, context: &mut ConnectionContext) -> Result<(), Fault> {
        self.send_confirms(context);
        self.resume_stalled(context);
        if self.parked.as_ref().is_some_and(Parked::is_unfinished_work) && !context.flow.may_go_on() {
            return Ok(());
        }
        match self.unpark(context) {
            None => return Ok(()),
            Some(Parked::Batch(None)) => self.flush(context)?,
            Some(Parked::Batch(Some(fault))) => self.fail(*fault, context)?,
            Some(Parked::Commit) => {
                self.commit(context).or_else(|error| self.fail(during(TxCommit::ID)(error), context))?
            }
            Some(Parked::Close(time, close)) if time <= Instant::now() => {
                context.out.buffer().extend_from_slice(&close)
            }
            close @ Some(Parked::Close(..)) => self.parked = close,
            Some(Parked::Reply(ticket, reply)) => self.reply_with(ticket, reply, context),
            Some(Parked::Get { queue, no_ack }) => {
                context.authorizer.refresh(&context.broker);
                let permitted = context.authorizer.check(Permission::Read, ResourceKind::Queue, &queue.name);
                permitted
                    .map_err(ProtocolError::from)
                    .and_then(|()| self.get_from(queue, no_ack, context))
                    .or_else(|error| self.fail(during(BasicGet::ID)(error), context))?;
            }
        }
        Ok(())
    }

    /// The frames to handle again, once the channel is no longer parked.
    pub fn take_backlog(&mut self, context: &mut ConnectionContext) -> Vec<u8> {
        let backlog = if self.is_parked() { Vec::new() } else { std::mem::take(&mut self.backlog) };
        context.parked_bytes -= backlog.len();
        backlog
    }

    #[cold]
    fn fail(&mut self, fault: Fault, context: &mut ConnectionContext) -> Result<(), Fault> {
        let fault = if let Some(Parked::Batch(Some(earlier))) = self.unpark(context) { *earlier } else { fault };
        // What came before the offending frame still counts, and may have failed first.
        let fault = match self.apply_batch(context) {
            Ok(true) => fault,
            Ok(false) => {
                self.leave_unfinished(Parked::Batch(Some(fault.into())), context);
                return Ok(());
            }
            Err(earlier) => earlier,
        };
        if fault.error.code.closes_connection() {
            return Err(fault);
        }
        let Fault { error, method: (class, method) } = fault;
        let (client, reason) = (&context.client, error.to_string());
        tracing::warn!(connection = %client.peer, user = client.negotiated.user, vhost = &*client.vhost.name, channel = self.number, reason = &*clip(&reason), "closing a channel");
        self.release(context);
        self.state = State::Closing;
        let mut close = Vec::new();
        ChannelClose { code: error.code as u16, text: error.reply_text().as_bytes(), class, method }
            .write(self.number, &mut close);
        if matches!((class, method), BasicPublish::ID | BasicAck::ID | BasicNack::ID | BasicReject::ID) {
            self.parked = Some(Parked::Close(Instant::now() + REFUSAL_DELAY, close));
        } else {
            context.out.buffer().extend_from_slice(&close);
        }
        Ok(())
    }

    /// Gives back everything that the channel holds.
    pub fn release(&mut self, context: &mut ConnectionContext) {
        self.send_confirms(context);
        self.roll_back(context);
        self.release_deliveries(context);
        self.publisher.abandon(context);
        self.unpark(context);
        self.confirms = None;
        self.transaction = None;
        context.broker.clients.close_channel(&context.client, self.number);
    }

    fn handle_while_closing(&mut self, frame: Frame<'_>, context: &mut ConnectionContext) -> Result<(), Fault> {
        match (frame.kind, method::id_of(frame.payload)) {
            (FrameKind::Method, ChannelCloseOk::ID) => self.state = State::Closed,
            // The two closes crossed: the client's close-ok is still to come.
            (FrameKind::Method, ChannelClose::ID) => ChannelCloseOk {}.write(self.number, context.out.buffer()),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn handle_method(&mut self, frame: Frame<'_>, context: &mut ConnectionContext) -> Result<(), Fault> {
        self.publisher.check_idle()?;
        let payload = frame.payload;
        let id = method::id_of(payload);
        let result = match id {
            BasicPublish::ID if self.has_settled_keys(context) && !self.apply_batch(context)? => {
                self.leave_unfinished(Parked::Batch(None), context);
                Ok(Ok(()))
            }
            BasicPublish::ID => BasicPublish::parse(payload).map(|publish| self.begin_publish(publish, context)),
            BasicAck::ID => {
                BasicAck::parse(payload).map(|ack| self.settle(ack.delivery_tag, ack.multiple, Settlement::Ack))
            }
            _ => return self.handle_rare_method(frame, context),
        };
        if self.is_parked() {
            self.keep_for_later(frame, context);
        }
        result.unwrap_or_else(|cause| Err(cause.into())).map_err(during(id))
    }

    /// Whether a settlement that has gathered may free a deduplication key, so that a publish must not overtake it.
    #[inline]
    fn has_settled_keys(&self, context: &ConnectionContext) -> bool {
        self.receiver.as_ref().is_some_and(|receiver| !receiver.settling.is_empty()) && context.vhost.deduplicates()
    }

    #[inline(never)]
    fn handle_rare_method(&mut self, frame: Frame<'_>, context: &mut ConnectionContext) -> Result<(), Fault> {
        let payload = frame.payload;
        let outcome = |requeue, cause| if requeue { Settlement::Requeue(cause) } else { Settlement::Reject };
        let result = match parse_method(payload)? {
            Method::BasicNack(nack) => {
                self.settle(nack.delivery_tag, nack.multiple, outcome(nack.requeue, RequeueCause::Returned))
            }
            Method::BasicReject(reject) => {
                self.settle(reject.delivery_tag, false, outcome(reject.requeue, RequeueCause::Failed))
            }
            method if self.apply_batch(context)? => {
                let result = self.call(method, context);
                context.flow.note_time(Instant::now());
                result
            }
            _ => {
                self.leave_unfinished(Parked::Batch(None), context);
                self.keep_for_later(frame, context);
                Ok(())
            }
        };
        result.map_err(during(method::id_of(payload)))
    }

    /// The methods that are not batched.
    fn call(&mut self, method: Method<'_>, context: &mut ConnectionContext) -> Result<()> {
        context.authorizer.refresh(&context.broker);
        let reply = match method {
            Method::ExchangeDeclare(declare) => return self.declare_exchange(declare, context),
            Method::ExchangeDelete(delete) => return self.delete_exchange(delete, context),
            Method::ExchangeBind(bind) => return self.bind_exchange(bind, context),
            Method::ExchangeUnbind(unbind) => return self.unbind_exchange(unbind, context),
            Method::QueueDeclare(declare) => return self.declare_queue(declare, context),
            Method::QueueBind(bind) => return self.bind_queue(bind, context),
            Method::QueueUnbind(unbind) => return self.unbind_queue(unbind, context),
            Method::QueuePurge(purge) => return self.purge_queue(purge, context),
            Method::QueueDelete(delete) => return self.delete_queue(delete, context),
            Method::BasicConsume(consume) => return self.consume(consume, context),
            Method::BasicCancel(cancel) => return self.cancel(cancel, context),
            Method::BasicGet(get) => return self.get(get, context),
            Method::BasicRecoverAsync(recover) => return self.recover(recover.requeue, context),
            Method::BasicRecover(recover) => {
                self.recover(recover.requeue, context).map(|()| Method::BasicRecoverOk(BasicRecoverOk {}))?
            }
            Method::BasicQos(qos) => self.set_qos(qos, context).map(|()| Method::BasicQosOk(BasicQosOk {}))?,
            Method::ConfirmSelect(select) => return self.select_confirms(select, context),
            Method::TxSelect(_) => self.select_transactions().map(|()| Method::TxSelectOk(TxSelectOk {}))?,
            Method::TxCommit(_) => return self.commit(context),
            Method::TxRollback(_) => {
                self.check_transactional()?;
                self.roll_back(context);
                Method::TxRollbackOk(TxRollbackOk {})
            }
            Method::ChannelClose(_) => {
                self.release(context);
                self.state = State::Closed;
                Method::ChannelCloseOk(ChannelCloseOk {})
            }
            Method::ChannelFlow(ChannelFlow { active: true }) => Method::ChannelFlowOk(ChannelFlowOk { active: true }),
            Method::ChannelFlow(_) => return Err(ReplyCode::NotImplemented.because("active=false")),
            Method::AccessRequest(_) => Method::AccessRequestOk(AccessRequestOk { ticket: 1 }),
            // Some clients answer the broker's basic.cancel.
            Method::BasicCancelOk(_) => return Ok(()),
            Method::ChannelOpen(_) => return Err(ReplyCode::ChannelError.because("second 'channel.open' seen")),
            _ => return Err(ReplyCode::CommandInvalid.because("unimplemented method")),
        };
        reply.write(self.number, context.out.buffer());
        Ok(())
    }

    /// Sends `reply` once `ticket` has passed, unless the client asked for none.
    fn reply(&mut self, no_wait: bool, ticket: Ticket, reply: Method<'_>, context: &mut ConnectionContext) {
        if !no_wait {
            let mut frame = Vec::new();
            reply.write(self.number, &mut frame);
            self.reply_with(ticket, frame, context);
        }
    }

    fn reply_with(&mut self, ticket: Ticket, frames: Vec<u8>, context: &mut ConnectionContext) {
        if context.has_passed(ticket) {
            context.out.buffer().extend_from_slice(&frames);
        } else {
            self.parked = Some(Parked::Reply(ticket, frames));
        }
    }

    fn set_gauge(&self, gauge: Gauge, value: usize) {
        self.stats.set(gauge, value as u64);
    }
}
