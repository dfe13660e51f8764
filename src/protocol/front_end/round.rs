//! One round of a front end's requests. Publishes and settlements gather into a batch, and calls share their sync.
//!
//! In a cluster, a refusal or the reply to a call leaves no trace in the journal. So the next request waits until the
//! entry node has it, and a failover cannot repeat it with another result.

use futures_util::future::BoxFuture;

use super::verdicts::EventTranslator;
use super::{
    CallReply, FrontEndEvent, PublishFlags, PublishVerdict, RequestError, RequestErrorKind, SessionCall, SessionRequest,
};
use crate::broker::CloseReason;
use crate::message::Message;
use crate::session::{DeliveryId, DeliveryRange, SessionChannel, SessionError};
use crate::store::Ticket;
use crate::sys::clock::Instant;

/// What has to come before the next request.
enum RequestWait {
    /// The verdict on the publishes that have failed, which follows those on the earlier ones.
    Failure(RequestError),
    Replies(Vec<Result<CallReply, RequestError>>, Ticket),
    Backend(BoxFuture<'static, ()>),
}

/// What has become of a request.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum RequestStep {
    Done,
    /// It is done, and the round has to end.
    DoneForNow,
    /// It has to be made again in a later round.
    Postponed,
}

/// What one round leaves to the next.
#[derive(Default)]
pub struct RequestProgress {
    wait: Option<Box<RequestWait>>,
    /// When the first request was first found to need a backend's answer.
    asking_since: Option<Instant>,
}

impl RequestProgress {
    pub fn is_waiting(&self) -> bool {
        self.wait.is_some()
    }

    pub fn holds_replies(&self) -> bool {
        matches!(self.wait.as_deref(), Some(RequestWait::Replies(..)))
    }
}

pub struct RequestRound<'a, 's> {
    pub channel: SessionChannel<'a>,
    pub sink: &'a mut EventTranslator<'s>,
    pub progress: &'a mut RequestProgress,
    pub now: Instant,
}

impl RequestRound<'_, '_> {
    /// Returns whether requests may be made.
    pub fn finish_earlier_work(&mut self) -> bool {
        if self.channel.is_deferred() && !self.channel.flow().may_go_on() {
            return false;
        }
        self.channel.end_deferral();
        self.conclude()
    }

    /// Applies the batch, and gives the answers that are due. Returns whether the next request may be made.
    pub fn conclude(&mut self) -> bool {
        if self.channel.is_deferred() || !self.flush() {
            return false;
        }
        let Some(mut wait) = self.progress.wait.take() else { return !self.channel.awaits_receipt() };
        let is_due = match &mut *wait {
            RequestWait::Failure(_) => self.channel.unconfirmed_count() == 0,
            RequestWait::Replies(_, ticket) => self.channel.is_synced(*ticket),
            RequestWait::Backend(answer) => self.channel.has_completed(answer),
        };
        if !is_due {
            self.progress.wait = Some(wait);
            return false;
        }
        // The round may be at its end, and requests wait.
        self.channel.notify();
        match *wait {
            RequestWait::Failure(error) => {
                self.sink.give_verdict(self.sink.owed.count, PublishVerdict::Failed(error.into()))
            }
            RequestWait::Replies(replies, _) => {
                replies.into_iter().for_each(|reply| self.sink.target.event(FrontEndEvent::Replied(reply)))
            }
            RequestWait::Backend(_) => return !self.channel.awaits_receipt(),
        }
        !self.channel.ask_for_receipt()
    }

    /// Returns whether all that had gathered has been applied.
    fn flush(&mut self) -> bool {
        loop {
            match self.channel.flush(self.sink) {
                Ok(true) => return true,
                Ok(false) => {
                    self.channel.defer();
                    return false;
                }
                Err(error) => self.fail_publishes(error),
            }
        }
    }

    /// `size` is how many bytes of input it was, if it has been relayed.
    #[inline]
    pub fn run(&mut self, request: &mut SessionRequest, size: usize) -> RequestStep {
        let is_ready = match request {
            SessionRequest::Call(call) => self.prepare_for(call),
            _ => self.progress.wait.is_none() || self.conclude(),
        };
        if !is_ready {
            return RequestStep::Postponed;
        }
        self.channel.note_input(size);
        let asking_since = self.progress.asking_since.take();
        self.channel.set_request_start(asking_since);
        let step = self.carry_out(request);
        self.channel.set_request_start(None);
        if step == RequestStep::Postponed {
            self.channel.unread_input();
            self.progress.asking_since = asking_since.or(self.progress.asking_since);
        }
        step
    }

    /// A call follows the verdicts on all earlier publishes.
    fn prepare_for(&mut self, call: &SessionCall) -> bool {
        let joins_earlier_calls = self.progress.holds_replies() && !call.delivers();
        joins_earlier_calls || self.conclude() && self.sink.owed.count == 0
    }

    #[inline]
    fn carry_out(&mut self, request: &mut SessionRequest) -> RequestStep {
        match request {
            SessionRequest::Publish(message, flags) => return self.publish(message, *flags),
            SessionRequest::Call(call) => return self.call(call),
            SessionRequest::Settle { first, count, outcome } => {
                for id in (first.0..).take(*count as usize) {
                    self.channel.settle(DeliveryRange::One(DeliveryId(id)), *outcome).ok();
                }
            }
            // Past the bound on all of a session's reasons, the delivery is settled without this one.
            SessionRequest::GiveReason(id, reason) => {
                drop(self.channel.note_reason(*id, std::mem::take(reason).into()))
            }
            SessionRequest::Grant { consumer, limit } => {
                // What the client has released comes first, so that it is delivered in its order.
                if !self.flush() || self.progress.wait.is_some() {
                    return RequestStep::Postponed;
                }
                self.channel.grant(consumer, *limit);
            }
            SessionRequest::Close => return RequestStep::Postponed,
        }
        RequestStep::Done
    }

    #[inline]
    fn publish(&mut self, message: &mut Message, flags: PublishFlags) -> RequestStep {
        #[cfg(feature = "mqtt")]
        let taken = if flags.retain {
            self.channel
                .publish_and(message, flags.reports_unroutable, self.sink, |channel, message| channel.retain(message))
        } else {
            self.channel.publish(message, flags.reports_unroutable, self.sink)
        };
        #[cfg(not(feature = "mqtt"))]
        let taken = self.channel.publish(message, flags.reports_unroutable, self.sink);
        match taken {
            Ok(true) => {
                self.sink.owed.count += 1;
                RequestStep::Done
            }
            Ok(false) => {
                self.channel.defer();
                RequestStep::Postponed
            }
            Err(error) => self.fail_publish(error),
        }
    }

    #[cold]
    fn fail_publish(&mut self, error: SessionError) -> RequestStep {
        if error.is_undecided() {
            return self.await_backend();
        }
        // The error may be about the batch before it, which had to be routed first.
        let is_its_own = self.channel.unconfirmed_count() == self.sink.owed.count;
        self.sink.owed.count += u64::from(is_its_own);
        self.fail_publishes(error);
        if is_its_own { RequestStep::DoneForNow } else { RequestStep::Postponed }
    }

    /// The publishes that the session will never confirm get `error` as their verdict.
    #[cold]
    fn fail_publishes(&mut self, error: SessionError) {
        if matches!(error, SessionError::Closed(CloseReason::Cut)) {
            // The client is to hear nothing of them.
            self.sink.owed.count = self.channel.unconfirmed_count();
            self.channel.defer();
        } else {
            self.progress.wait = Some(RequestWait::Failure(self.refusal(error)).into());
        }
    }

    fn refusal(&self, error: SessionError) -> RequestError {
        let refusal = RequestError::from(error);
        if refusal.kind == RequestErrorKind::AccessRefused {
            self.channel.note_refusal(&refusal.text);
        }
        refusal
    }

    fn await_backend(&mut self) -> RequestStep {
        self.progress.asking_since = Some(self.now);
        // If earlier replies have to be sent first, the request is made again after them, and waits then.
        match self.channel.take_awaited_answer().filter(|_| self.progress.wait.is_none()) {
            Some(answer) => self.progress.wait = Some(RequestWait::Backend(Box::pin(answer.arrived())).into()),
            None => self.channel.notify(),
        }
        RequestStep::Postponed
    }

    fn call(&mut self, call: &mut SessionCall) -> RequestStep {
        let outcome = call.run(&mut self.channel, self.sink);
        self.channel.note_work();
        let (reply, ticket) = match outcome {
            Ok(Some((reply, ticket))) => (Ok(reply), ticket),
            Ok(None) => {
                self.channel.back_off();
                return RequestStep::Postponed;
            }
            Err(error) if error.is_undecided() => return self.await_backend(),
            Err(SessionError::Closed(CloseReason::Cut)) => return RequestStep::DoneForNow,
            Err(error) => (Err(self.refusal(error)), Ticket::NONE),
        };
        let is_last = self.channel.is_recorded() && (reply.is_err() || call.reads());
        self.add_reply(reply, ticket);
        if is_last { RequestStep::DoneForNow } else { RequestStep::Done }
    }

    fn add_reply(&mut self, reply: Result<CallReply, RequestError>, ticket: Ticket) {
        if let Some(RequestWait::Replies(replies, awaited)) = self.progress.wait.as_deref_mut() {
            replies.push(reply);
            *awaited = ticket.max(*awaited);
        } else {
            self.progress.wait = Some(RequestWait::Replies(vec![reply], ticket).into());
        }
    }

    /// Answers a publish or a call with `error`, in its turn.
    #[cold]
    pub fn refuse(&mut self, request: &SessionRequest, size: usize, error: RequestError) -> RequestStep {
        if !self.conclude() || self.sink.owed.count > 0 {
            return RequestStep::Postponed;
        }
        self.channel.note_input(size);
        if let SessionRequest::Call(_) = request {
            self.add_reply(Err(error), Ticket::NONE);
        } else {
            self.sink.owed.count += 1;
            self.progress.wait = Some(RequestWait::Failure(error).into());
        }
        if self.conclude() { RequestStep::Done } else { RequestStep::DoneForNow }
    }
}
