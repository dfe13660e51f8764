//! A front end's open session: its requests, and the work that no request has asked for.

use std::sync::Arc;
use std::time::Duration;

use super::round::{RequestProgress, RequestRound, RequestStep};
use super::runner::{CHANNEL, EventTarget, OUTBOX_LOW, RequestQueue};
use super::verdicts::{EventTranslator, OwedVerdicts};
use super::{CallReply, Dismissal, FrontEndEvent, PublishFlags, RequestErrorKind, SessionCall, SessionRequest};
use crate::auth::Authenticator;
use crate::broker::Client;
use crate::protocol::amqp091::connection::Renewal;
use crate::session::{DELIVERY_EXCHANGE, Session, SessionError};
use crate::sys::clock::Instant;

/// How long a front end that has been dismissed gets for its last requests.
const DISMISSAL_TIMEOUT: Duration = Duration::from_secs(2);

pub struct OpenSession {
    pub session: Session,
    pub client: Arc<Client>,
    authenticator: Arc<Authenticator>,
    owed: OwedVerdicts,
    progress: RequestProgress,
    renewal: Option<Box<Renewal>>,
    /// Once the front end has been dismissed, when the session ends without it.
    last_moment: Option<Instant>,
    pub blocked_by: Option<&'static str>,
    /// Mail may have been left in the mailbox, since the client is behind with its reading.
    pub mail_waits: bool,
    is_channel_listed: bool,
}

impl OpenSession {
    pub fn new(mut session: Session, client: Arc<Client>, authenticator: Arc<Authenticator>) -> Self {
        Self {
            is_channel_listed: session.channel(CHANNEL).is_some(),
            session,
            client,
            authenticator,
            owed: OwedVerdicts::default(),
            progress: RequestProgress::default(),
            renewal: None,
            last_moment: None,
            blocked_by: None,
            mail_waits: false,
        }
    }

    pub fn begin_round(&mut self, now: Instant) {
        if self.session.begin_round(now) {
            self.blocked_by = None;
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        match self.last_moment {
            // The session's own deadlines are no longer seen to, but for a pause in its flow.
            Some(last) => self.session.flow().deadline().into_iter().chain([last]).min(),
            None => self.session.deadline(),
        }
    }

    pub fn is_dismissed(&self) -> bool {
        self.last_moment.is_some()
    }

    /// Returns false once the session has to end.
    pub fn advance(&mut self, queue: &mut RequestQueue, now: Instant, target: &mut dyn EventTarget) -> bool {
        let client = self.client.clone();
        let mut owed = std::mem::take(&mut self.owed);
        let mut sink = EventTranslator::new(target, &mut owed, &client.vhost.services.clock);
        let goes_on = self.advance_with(queue, now, &mut sink);
        self.owed = owed;
        goes_on
    }

    fn advance_with(&mut self, queue: &mut RequestQueue, now: Instant, sink: &mut EventTranslator<'_>) -> bool {
        self.check_health(now, sink);
        self.session.poll(sink);
        let may_close = match self.is_channel_listed {
            true => self.run_requests(queue, now, sink),
            false => self.run_first_requests(queue, now, sink),
        };
        if may_close && self.session.may_close() || self.last_moment.is_some_and(|last| last <= now) {
            self.session.note_close_request();
            self.session.close(sink);
            return false;
        }
        // Acks may have made room for a stalled consumer.
        self.session.poll(sink);
        self.mail_waits = false;
        if self.is_dismissed() || queue.ends_with_close() {
            self.stop_receiving(sink);
        } else if !self.progress.holds_replies() {
            self.take_mail(now, sink);
        }
        true
    }

    fn check_health(&mut self, now: Instant, sink: &mut EventTranslator<'_>) {
        match self.session.check_health(now) {
            Ok(()) => {}
            Err(SessionError::Closed(reason)) => self.dismiss(Dismissal::Closed(reason), now, sink),
            Err(error) => self.dismiss(Dismissal::Failed(error.into()), now, sink),
        }
    }

    fn dismiss(&mut self, dismissal: Dismissal, now: Instant, sink: &mut EventTranslator<'_>) {
        if self.last_moment.is_none() {
            self.last_moment = Some(now + DISMISSAL_TIMEOUT);
            sink.target.event(FrontEndEvent::Dismissed(dismissal));
        }
    }

    /// An alarm can hold a close up for long, and other consumers are to have the messages meanwhile.
    fn stop_receiving(&mut self, sink: &mut EventTranslator<'_>) {
        if let Some(mut channel) = self.session.channel(CHANNEL).filter(|_| self.blocked_by.is_some()) {
            channel.cancel_all(sink);
        }
    }

    fn take_mail(&mut self, now: Instant, sink: &mut EventTranslator<'_>) {
        // The front end hears of each consumer that this cancels, so the channel can stay.
        self.session.review(sink);
        self.mail_waits = sink.target.unsent_bytes() >= OUTBOX_LOW;
        if self.mail_waits {
            self.session.hold_back_mail(sink);
        } else {
            self.session.take_mail(sink);
        }
        if self.session.must_cut_off_reader(sink.target.unsent_bytes(), now) {
            let text = "the client does not read its deliveries, whose memory is needed";
            self.dismiss(Dismissal::Failed(RequestErrorKind::LimitReached.because(text)), now, sink);
        }
        if let Some(overdue) = self.session.overdue_channels(now).pop() {
            self.dismiss(Dismissal::Failed(overdue.error.into()), now, sink);
        }
    }

    /// As [`Self::run_requests`], until the client has published or subscribed.
    #[cold]
    fn run_first_requests(&mut self, queue: &mut RequestQueue, now: Instant, sink: &mut EventTranslator<'_>) -> bool {
        if queue.first().is_none() && self.session.channel(CHANNEL).is_none() {
            return false;
        }
        self.session.open_unlisted_channel(CHANNEL);
        let may_close = self.run_requests(queue, now, sink);
        self.is_channel_listed = self.session.list_channel_if_used(CHANNEL);
        let is_deferred = self.session.channel(CHANNEL).is_some_and(|channel| channel.is_deferred());
        let is_busy = is_deferred || queue.first().is_some() || self.progress.is_waiting() || sink.owed.count > 0;
        if !self.is_channel_listed && !is_busy {
            self.session.drop_unlisted_channel(CHANNEL);
        }
        may_close
    }

    /// Returns whether nothing is left but the close.
    fn run_requests(&mut self, queue: &mut RequestQueue, now: Instant, sink: &mut EventTranslator<'_>) -> bool {
        let alarm = queue.first().and_then(|_| self.session.alarm());
        let is_dismissed = self.is_dismissed();
        let is_cut = is_dismissed && self.client.is_cut();
        let Some(channel) = self.session.channel(CHANNEL) else { return false };
        let mut round = RequestRound { channel, sink, progress: &mut self.progress, now };
        if !round.finish_earlier_work() {
            return false;
        }
        let mut is_blocked = false;
        while round.channel.flow().may_go_on()
            && let Some((request, size)) = queue.first()
        {
            let weight = request.weight();
            let step = match request {
                SessionRequest::Close => break,
                // These have followed the request at which a test has cut the connection.
                SessionRequest::Publish(_, PublishFlags { is_will: false, .. }) if is_cut => RequestStep::Done,
                SessionRequest::Call(call) if is_cut && matches!(**call, SessionCall::Commit { .. }) => {
                    RequestStep::Done
                }
                SessionRequest::Call(call) if matches!(**call, SessionCall::RenewToken(_)) => break,
                request => match alarm.filter(|_| adds_message(request)) {
                    None => round.run(request, size),
                    Some(alarm) if is_dismissed => {
                        round.refuse(request, size, RequestErrorKind::Unavailable.because(alarm.reason()))
                    }
                    Some(_) => {
                        is_blocked = true;
                        RequestStep::Postponed
                    }
                },
            };
            if step != RequestStep::Postponed {
                queue.remove_first_of(weight);
            }
            if step != RequestStep::Done {
                break;
            }
        }
        let is_idle = round.conclude();
        if let Some(alarm) = alarm.filter(|_| is_blocked && self.blocked_by.is_none()) {
            self.session.block();
            self.blocked_by = Some(alarm.reason());
            // The next round asks to be woken when the alarm ends.
            self.client.mailbox.notify();
        }
        match queue.first().filter(|_| is_idle && sink.owed.count == 0) {
            Some((SessionRequest::Close, _)) => return true,
            Some((SessionRequest::Call(call), size)) => {
                if let SessionCall::RenewToken(token) = &**call
                    && self.renew(token, size, sink)
                {
                    queue.remove_first();
                    self.client.mailbox.notify();
                }
            }
            _ => {}
        }
        false
    }

    /// Returns whether it has been answered. A client that has logged in with a password has nothing to renew.
    #[cold]
    fn renew(&mut self, token: &[u8], size: usize, sink: &mut EventTranslator<'_>) -> bool {
        let renewal = self.renewal.take().or_else(|| Renewal::begin(&self.session, &self.authenticator, token, 0));
        let mut reply = Ok(CallReply::Done);
        if let Some(mut renewal) = renewal {
            match renewal.poll(&mut self.session, &self.client) {
                Ok(true) => {}
                Ok(false) => {
                    self.renewal = Some(renewal);
                    return false;
                }
                Err(error) => reply = Err(RequestErrorKind::LoginRefused.because(error.text)),
            }
        }
        sink.target.event(FrontEndEvent::Replied(reply));
        if let Some(mut channel) = self.session.channel(CHANNEL) {
            channel.note_input(size);
            channel.ask_for_receipt();
        }
        true
    }
}

/// Whether an alarm has to hold it back. What a consumer says about a delivery is no message.
fn adds_message(request: &SessionRequest) -> bool {
    match request {
        SessionRequest::Publish(message, flags) => !flags.is_will && message.exchange() != DELIVERY_EXCHANGE.as_bytes(),
        SessionRequest::Call(call) => call.adds_message(),
        _ => false,
    }
}
