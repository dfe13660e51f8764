//! The state of one STOMP connection, and which frame or event goes where.

use std::sync::Arc;

use super::answers::{ReceiptId, StompAnswer, StompAnswers};
use super::error::{StompError, StompResult};
use super::frame::{FrameProgress, StompCommand, StompFrame, StompVersion};
use super::login::StompLogin;
use super::message::MessageBuilder;
use super::output::put_receipt;
use super::send::DeclaredQueues;
use super::settle::StompTransactions;
use super::setup::FrameSetup;
use super::subscribe::StompSubscription;
use crate::config::Config;
use crate::protocol::front_end::{
    CallReply, ClientLoss, ClientOrigin, FrontEnd, FrontEndContext, FrontEndEvent, InputUse, RequestError, SessionCall,
};
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;

/// Before its login, a client has no use for a body.
const MAX_BODY_BEFORE_LOGIN: usize = 4096;

/// The last frame. It is written when the session has closed, after the messages that were already on their way.
enum LastFrame {
    Receipt(ReceiptId),
    Error(Box<StompError>),
}

/// Whether a frame has been handled.
#[derive(PartialEq, Eq)]
pub(super) enum FrameUse {
    Done,
    /// It is to be offered again, once the calls that it has made are answered.
    Again,
}

pub struct StompFrontEnd {
    pub(super) config: Arc<Config>,
    /// Present until the session is open.
    pub(super) login: Option<Box<StompLogin>>,
    pub(super) version: Option<StompVersion>,
    /// It is a part of each message's id.
    pub(super) session_id: String,
    pub(super) awaited: StompAnswers,
    pub(super) setup: Option<Box<FrameSetup>>,
    /// By their consumers' tags.
    pub(super) subscriptions: HashMap<Arc<str>, StompSubscription>,
    /// As in RabbitMQ, the last `prefetch-count` holds for later subscriptions too.
    pub(super) prefetch: u16,
    pub(super) declared: DeclaredQueues,
    pub(super) transactions: StompTransactions,
    pub(super) builder: MessageBuilder,
    last_frame: Option<LastFrame>,
    /// The session has refused a request, so no later frame gets its receipt.
    has_been_refused: bool,
}

impl StompFrontEnd {
    #[inline]
    pub(super) fn escapes_colon(&self) -> bool {
        self.version != Some(StompVersion::V10)
    }

    #[inline]
    fn handle(&mut self, frame: &mut StompFrame<'_>, context: &mut FrontEndContext) -> StompResult<FrameUse> {
        match frame.command {
            StompCommand::Connect => self.connect(frame, context)?,
            _ if self.login.is_some() => {
                return Err(StompError::new("Illegal command", "You must log in using CONNECT first"));
            }
            StompCommand::Send => return self.send(frame, context),
            StompCommand::Ack | StompCommand::Nack => self.settle(frame, context)?,
            StompCommand::Subscribe => self.subscribe(frame, context)?,
            StompCommand::Unsubscribe => self.unsubscribe(frame, context)?,
            StompCommand::Begin => self.begin(frame)?,
            StompCommand::Commit => self.commit(frame, context)?,
            StompCommand::Abort => self.abort(frame, context)?,
            StompCommand::Disconnect => {
                if let Some(id) = frame.receipt() {
                    self.call(SessionCall::Sync, None, context);
                    self.last_frame = Some(LastFrame::Receipt(id.into()));
                }
                context.close();
            }
        }
        Ok(FrameUse::Done)
    }

    #[inline]
    fn read_frame(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> StompResult<InputUse> {
        if self.login.is_some() && self.connect_implicitly(bytes, context)? {
            return Ok(InputUse::Used(0));
        }
        let max_body = if self.login.is_some() { MAX_BODY_BEFORE_LOGIN } else { self.config.max_message_size };
        Ok(match &mut StompFrame::parse(bytes, self.version, max_body)? {
            FrameProgress::NeedsEnd(limit) => InputUse::NeedsByte { byte: 0, limit: *limit },
            FrameProgress::NeedsLength(length) => InputUse::NeedsLength(*length),
            FrameProgress::Whole(frame, length) => {
                let handled = self.handle(frame, context).map_err(|error| error.answering(frame.receipt()))?;
                self.write_due_receipts(context);
                InputUse::Used(if handled == FrameUse::Done { *length } else { 0 })
            }
        })
    }

    /// Makes a call whose reply has nothing to read.
    pub(super) fn call(&mut self, call: SessionCall, receipt: Option<&[u8]>, context: &mut FrontEndContext) {
        context.call(call);
        self.awaited.push(StompAnswer::Call, receipt);
    }

    #[inline]
    pub(super) fn write_receipt(&self, receipt: Option<ReceiptId>, context: &mut FrontEndContext) {
        if let Some(id) = receipt.filter(|_| !self.has_been_refused) {
            put_receipt(context.output(), &id, self.escapes_colon());
        }
    }

    #[inline]
    pub(super) fn write_due_receipts(&mut self, context: &mut FrontEndContext) {
        while let Some(id) = self.awaited.pop_due() {
            self.write_receipt(Some(id), context);
        }
    }

    /// Ends the connection. The frames before still get their receipts.
    #[cold]
    pub(super) fn fail(&mut self, error: Box<StompError>, context: &mut FrontEndContext) {
        if !context.is_closed() {
            self.abandon_setup(context);
            context.close_for(&error);
            self.last_frame = Some(LastFrame::Error(error));
        }
    }

    /// Ends the connection for an answer. The first refusal is of an earlier frame than any other error or `DISCONNECT`,
    /// and takes its place.
    #[cold]
    pub(super) fn refuse(&mut self, error: Box<StompError>, context: &mut FrontEndContext) {
        if !std::mem::replace(&mut self.has_been_refused, true) {
            self.abandon_setup(context);
            context.close_for(&error);
            self.last_frame = Some(LastFrame::Error(error));
        }
    }

    fn replied(&mut self, reply: Result<CallReply, RequestError>, context: &mut FrontEndContext) {
        if self.login.is_some() {
            return self.login_replied(reply, context);
        }
        match (self.awaited.pop(), reply) {
            (Some((StompAnswer::Setup, _)), reply) => self.setup_replied(reply, context),
            (Some((_, receipt)), Ok(_)) => self.write_receipt(receipt, context),
            (Some((_, receipt)), Err(error)) => {
                self.refuse(Box::<StompError>::from(error).answering(receipt.as_deref()), context);
            }
            (None, _) => {}
        }
        self.write_due_receipts(context);
    }
}

impl FrontEnd for StompFrontEnd {
    fn new(origin: &ClientOrigin<'_>) -> Self {
        Self {
            config: origin.config.clone(),
            login: Some(StompLogin::new(origin).into()),
            version: None,
            session_id: String::new(),
            awaited: StompAnswers::default(),
            setup: None,
            subscriptions: HashMap::default(),
            prefetch: 0,
            declared: DeclaredQueues::default(),
            transactions: StompTransactions::default(),
            builder: MessageBuilder::default(),
            last_frame: None,
            has_been_refused: false,
        }
    }

    #[inline]
    fn input(&mut self, bytes: &[u8], context: &mut FrontEndContext) -> InputUse {
        let between_frames = bytes.iter().take_while(|byte| matches!(byte, b'\n' | b'\r' | 0)).count();
        if between_frames > 0 {
            return InputUse::Used(between_frames);
        }
        self.read_frame(bytes, context).unwrap_or_else(|error| {
            self.fail(error, context);
            InputUse::Used(bytes.len())
        })
    }

    #[inline]
    fn wants_input(&self) -> bool {
        self.setup.is_none() && self.awaited.has_room() && self.login.as_ref().is_none_or(|login| !login.has_begun())
    }

    #[inline]
    fn event(&mut self, event: FrontEndEvent<'_>, context: &mut FrontEndContext) {
        match event {
            FrontEndEvent::Delivered(delivery) => self.deliver(&delivery, context),
            FrontEndEvent::Published { count, verdict } => self.published(count, &verdict, context),
            FrontEndEvent::Replied(reply) => self.replied(reply, context),
            FrontEndEvent::Cancelled { consumer } => self.cancelled(consumer, context),
            FrontEndEvent::Dismissed(dismissal) => self.fail(dismissal.into(), context),
            FrontEndEvent::Closed => match self.last_frame.take() {
                // The receipt promises that every earlier frame has been carried out.
                Some(LastFrame::Receipt(id)) if self.awaited.pop().is_none() => self.write_receipt(Some(id), context),
                Some(LastFrame::Error(error)) => error.write(context.output()),
                _ => {}
            },
        }
    }

    fn advance(&mut self, _: &mut FrontEndContext) {
        self.builder = MessageBuilder::default();
        self.awaited.release_memory();
    }

    fn deadline(&self) -> Option<Instant> {
        None
    }

    fn lose_client(&mut self, loss: ClientLoss, context: &mut FrontEndContext) {
        self.abandon_setup(context);
        if loss == ClientLoss::Silent {
            let detail = if self.login.is_some() { "no CONNECT has come in time" } else { "heart-beats have stopped" };
            self.last_frame = Some(LastFrame::Error(StompError::new("Timeout", detail)));
        }
        context.close();
    }
}
