//! A front end as a protocol of the socket loop: it gathers frames that come in parts, watches the client's silence,
//! and closes.

use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use bytes::{Buf, Bytes};

use super::runner::{EventTarget, MAX_UNREAD_ANSWERS, MAX_WAITING_WEIGHT, OUTBOX_LOW};
use super::{
    CallReply, ClientLoss, ClientOrigin, Dismissal, FrontEnd, FrontEndContext, FrontEndEvent, InputUse, Pieces,
    RequestError, SessionRequest,
};
use crate::broker::{CloseReason, Peer};
use crate::log::clip;
use crate::net::{Outbox, Protocol, SharedRoom};
use crate::sys::clock::Instant;
use crate::time::Millis;

/// How long a client gets to read what it is still owed, after its own close and after any other.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
/// Hanging up on unread input would reset the socket, and the client might never see why it was closed. So the socket
/// stays open until the client has sent nothing for this long.
const LINGER: Duration = Duration::from_millis(20);
/// The same for a client that has gone on sending since the close. Its next bytes may wait for a delayed TCP ack.
const LONG_LINGER: Duration = Duration::from_millis(250);
/// The most that the output's buffer grows by ahead of a batch of deliveries.
const MAX_RESERVED: usize = 640 << 10;

/// The way from a front end to its session.
pub trait SessionAccess: Send + 'static {
    fn begin_round(&mut self, now: Instant);
    /// Passes on the requests that there is room for, and hands over the events that have come.
    fn exchange(&mut self, client: &mut dyn FrontEndClient, now: Instant);
    /// Whether an exchange would take requests.
    fn takes_requests(&self) -> bool;
    /// The weight of the requests that it has taken, and still keeps in this node's memory.
    fn waiting_weight(&self) -> usize;
    /// Whether events wait until the client has read more.
    fn has_events_waiting(&self) -> bool;
    fn has_had_its_share(&self) -> bool;
    fn note_traffic(&mut self, received: usize, sent: usize);
    fn deadline(&self) -> Option<Instant>;
    fn register_waker(&self, waker: &Waker) -> bool;
}

/// A front end, as the way to its session sees it.
pub trait FrontEndClient: EventTarget {
    fn context(&mut self) -> &mut FrontEndContext;
}

/// Input that the front end has not used yet.
enum KeptInput {
    Incomplete(Pieces, InputUse),
    Complete(Bytes),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum FrontEndPhase {
    /// It has to be open by this time, unless it waits for the replies to this many calls.
    Opening(Instant, u16),
    Open,
    /// The session has closed. The socket closes once the output has been written, or at this time.
    Flushing(Instant),
}

struct ServedClient<F> {
    front_end: F,
    context: FrontEndContext,
    phase: FrontEndPhase,
    peer: Peer,
    user: Box<str>,
    handshake_timeout: Millis,
    /// The outbox's size after the last delivery, which is the part that deliveries account for.
    delivered_bytes: usize,
    /// The close is not the client's wish.
    is_dismissed: bool,
    /// A test has cut the connection, so the client is told nothing more.
    is_cut: bool,
}

pub struct FrontEndConnection<F, S> {
    client: ServedClient<F>,
    session: S,
    kept: Option<Box<KeptInput>>,
    last_heard: Instant,
    last_sent: Instant,
    /// When to look at the silence of both sides. It does not move with each byte, which would keep resetting a timer.
    next_check: Option<Instant>,
    /// It wanted input at the start of this round, so the socket has been read or will wake it.
    was_reading: bool,
    is_interrupted: bool,
    has_hung_up: bool,
    has_sent_since_close: bool,
}

impl<F: FrontEnd> ServedClient<F> {
    fn note_reply(&mut self, reply: &Result<CallReply, RequestError>) {
        let FrontEndPhase::Opening(_, calls) = self.phase else { return };
        self.phase = match reply {
            Ok(CallReply::Opened { .. }) => FrontEndPhase::Open,
            // The time that the broker has kept the client waiting does not count against it.
            _ => {
                FrontEndPhase::Opening(self.context.now + self.handshake_timeout.to_duration(), calls.saturating_sub(1))
            }
        };
        if let Ok(CallReply::LoggedIn { user }) = reply {
            self.user = user.as_str().into();
        }
    }

    fn lose(&mut self, loss: ClientLoss) {
        if !self.context.is_closed {
            self.front_end.lose_client(loss, &mut self.context);
            self.context.close();
        }
    }

    fn log_close(&mut self, reason: &str) {
        self.is_dismissed = true;
        tracing::warn!(connection = %self.peer, user = &*clip(&self.user), reason = &*clip(reason), "closing a connection");
    }

    #[inline(never)]
    fn rare_event(&mut self, event: FrontEndEvent<'_>) {
        let is_dismissal = matches!(event, FrontEndEvent::Dismissed(_));
        match &event {
            FrontEndEvent::Replied(reply) => self.note_reply(reply),
            FrontEndEvent::Dismissed(Dismissal::Closed(CloseReason::Cut)) => {
                self.is_cut = true;
                self.lose(ClientLoss::HungUp);
            }
            FrontEndEvent::Dismissed(_) if self.context.is_closed => return,
            FrontEndEvent::Dismissed(dismissal) => self.log_close(&dismissal.to_string()),
            FrontEndEvent::Closed => {
                let is_at_fault = self.is_dismissed || self.context.fault.is_some();
                let timeout = if is_at_fault { CLOSE_TIMEOUT } else { FLUSH_TIMEOUT };
                self.phase =
                    FrontEndPhase::Flushing(self.context.now + if self.is_cut { Duration::ZERO } else { timeout });
                self.context.is_closed = true;
            }
            _ => {}
        }
        if !self.is_cut {
            self.front_end.event(event, &mut self.context);
        }
        if is_dismissal {
            self.context.close();
        }
    }

    fn advance(&mut self) {
        if !self.is_cut {
            self.front_end.advance(&mut self.context);
        }
        if let Some(fault) = self.context.fault.take().filter(|_| !self.is_dismissed) {
            self.log_close(&fault);
        }
    }
}

impl<F: FrontEnd> EventTarget for ServedClient<F> {
    #[inline]
    fn event(&mut self, event: FrontEndEvent<'_>) {
        if matches!(event, FrontEndEvent::Delivered(_)) && !self.is_cut {
            self.front_end.event(event, &mut self.context);
            self.delivered_bytes = self.context.outbox.len();
        } else {
            self.rare_event(event);
        }
    }

    fn unsent_bytes(&self) -> usize {
        self.context.outbox.len()
    }

    fn expect_deliveries(&mut self, bytes: usize) {
        self.context.output().reserve(bytes.min(MAX_RESERVED));
    }
}

impl<F: FrontEnd> FrontEndClient for ServedClient<F> {
    fn context(&mut self) -> &mut FrontEndContext {
        &mut self.context
    }
}

impl<F: FrontEnd, S: SessionAccess> FrontEndConnection<F, S> {
    pub fn new(origin: &ClientOrigin<'_>, session: S, room: Arc<SharedRoom>, now: Instant) -> Self {
        let handshake_timeout = origin.config.handshake_timeout;
        let client = ServedClient {
            front_end: F::new(origin),
            context: FrontEndContext::new(room, now),
            phase: FrontEndPhase::Opening(now + handshake_timeout.to_duration(), 0),
            peer: origin.peer.clone(),
            user: Box::default(),
            handshake_timeout,
            delivered_bytes: 0,
            is_dismissed: false,
            is_cut: false,
        };
        Self {
            client,
            session,
            kept: None,
            last_heard: now,
            last_sent: now,
            next_check: None,
            was_reading: true,
            is_interrupted: false,
            has_hung_up: false,
            has_sent_since_close: false,
        }
    }

    #[cfg(feature = "websocket")]
    pub fn front_end(&mut self) -> &mut F {
        &mut self.client.front_end
    }

    #[inline]
    fn takes_frame(&self) -> bool {
        let ServedClient { front_end, context, delivered_bytes, .. } = &self.client;
        context.batch.weight + self.session.waiting_weight() < MAX_WAITING_WEIGHT
            && context.outbox.len() <= delivered_bytes + MAX_UNREAD_ANSWERS
            && front_end.wants_input()
    }

    fn has_complete_input(&self) -> bool {
        matches!(self.kept.as_deref(), Some(KeptInput::Complete(_)))
    }

    /// Hands over the frames at the start of `rest`, and keeps an incomplete one at its end.
    #[inline]
    fn offer(&mut self, rest: &mut &[u8]) {
        while !rest.is_empty() && !self.client.context.is_closed && self.takes_frame() {
            match self.client.front_end.input(rest, &mut self.client.context) {
                InputUse::Used(length) => *rest = &rest[length..],
                need => return self.keep(Pieces::default(), need, std::mem::take(rest), false),
            }
        }
    }

    fn keep(&mut self, mut pieces: Pieces, need: InputUse, bytes: &[u8], is_complete: bool) {
        let context = &mut self.client.context;
        let kept = context.keep(&mut pieces, bytes).and_then(|()| match is_complete {
            true => context.join(pieces).map(|frame| KeptInput::Complete(frame.into())),
            false => Ok(KeptInput::Incomplete(pieces, need)),
        });
        match kept {
            Ok(kept) => self.kept = Some(kept.into()),
            Err(error) => self.client.rare_event(FrontEndEvent::Dismissed(Dismissal::Failed(error))),
        }
    }

    /// Goes on with the input that has been kept, and adds to it what it lacks from `rest`.
    fn resume(&mut self, rest: &mut &[u8]) {
        while let Some(kept) = self.kept.take() {
            match *kept {
                KeptInput::Incomplete(pieces, need) if !rest.is_empty() => {
                    let (length, is_complete) = match need {
                        InputUse::NeedsByte { byte, limit } => {
                            (rest.len(), memchr::memchr(byte, rest).is_some() || pieces.len() + rest.len() > limit)
                        }
                        InputUse::NeedsLength(length) | InputUse::Used(length) => {
                            let missing = length.saturating_sub(pieces.len()).max(1);
                            (missing.min(rest.len()), missing <= rest.len())
                        }
                    };
                    self.keep(pieces, need, &rest[..length], is_complete);
                    *rest = &rest[length..];
                }
                KeptInput::Complete(mut bytes) if !self.client.context.is_closed && self.takes_frame() => {
                    let mut unused = &bytes[..];
                    self.offer(&mut unused);
                    bytes.advance(bytes.len() - unused.len());
                    if !bytes.is_empty() {
                        self.kept = Some(KeptInput::Complete(bytes).into());
                    }
                }
                kept => {
                    self.kept = Some(kept.into());
                    return;
                }
            }
        }
    }

    fn check_silence(&mut self, now: Instant) {
        if !self.was_reading {
            self.last_heard = now;
        }
        let client = &mut self.client;
        if client.context.is_closed {
            self.next_check = None;
            return;
        }
        if matches!(client.phase, FrontEndPhase::Opening(deadline, 0) if deadline <= now) {
            client.log_close("the handshake timed out");
            return client.lose(ClientLoss::Silent);
        }
        let keep_alive = &mut client.context.keep_alive;
        if !std::mem::take(&mut keep_alive.has_changed) && self.next_check.is_none_or(|check| now < check) {
            return;
        }
        let given_up = keep_alive.longest_silence.map(|span| self.last_heard + span);
        if let Some(&(interval, heartbeat)) = keep_alive.heartbeat.as_deref()
            && self.last_sent + interval <= now
        {
            self.last_sent = now;
            if client.context.outbox.is_empty() {
                client.context.outbox.buffer().extend_from_slice(heartbeat);
            }
        }
        let next_heartbeat =
            client.context.keep_alive.heartbeat.as_deref().map(|(interval, _)| self.last_sent + *interval);
        self.next_check = given_up.into_iter().chain(next_heartbeat).min();
        if given_up.is_some_and(|time| time <= now) {
            client.log_close("missed heartbeats from the client");
            client.lose(ClientLoss::Silent);
        }
    }

    /// When the socket may close, if nothing is left to write.
    fn linger_end(&self) -> Option<Instant> {
        let linger = if self.has_sent_since_close { LONG_LINGER } else { LINGER };
        (self.client.is_dismissed && !self.has_hung_up).then(|| self.last_heard + linger)
    }
}

impl<F: FrontEnd, S: SessionAccess> Protocol for FrontEndConnection<F, S> {
    fn begin_round(&mut self, now: Instant) {
        self.client.context.now = now;
        self.session.begin_round(now);
        self.was_reading = self.wants_input();
    }

    /// After the close, input is read only to be discarded.
    fn wants_input(&self) -> bool {
        !self.has_hung_up && (self.client.context.is_closed || self.takes_frame() && !self.has_complete_input())
    }

    fn input(&mut self, bytes: &[u8], _: Instant) -> usize {
        self.has_sent_since_close |= self.client.context.is_closed;
        let mut rest = bytes;
        self.resume(&mut rest);
        if self.kept.is_none() {
            self.offer(&mut rest);
        }
        if self.client.context.is_closed {
            return bytes.len();
        }
        self.is_interrupted = !rest.is_empty();
        bytes.len() - rest.len()
    }

    fn take_interruption(&mut self) -> bool {
        std::mem::take(&mut self.is_interrupted)
    }

    fn input_partial(&mut self, _: &mut [u8], _: Instant) -> Option<Vec<u8>> {
        None
    }

    fn advance(&mut self, now: Instant) {
        self.resume(&mut &[][..]);
        self.check_silence(now);
        self.client.advance();
        let ServedClient { phase, context, .. } = &mut self.client;
        match phase {
            FrontEndPhase::Opening(_, calls) if self.session.takes_requests() => {
                let is_call = |request: &&SessionRequest| matches!(request, SessionRequest::Call(_));
                *calls = calls.saturating_add(context.batch.requests.iter().filter(is_call).count() as u16);
            }
            FrontEndPhase::Flushing(_) => context.batch = Default::default(),
            _ => {}
        }
        self.session.exchange(&mut self.client, now);
        self.client.advance();
        // An event may have set the heartbeats.
        self.check_silence(now);
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.client.context.outbox
    }

    fn received(&mut self, bytes: usize) {
        self.last_heard = self.client.context.now;
        self.session.note_traffic(bytes, 0);
    }

    fn sent(&mut self, bytes: usize) {
        self.last_sent = self.client.context.now;
        self.client.delivered_bytes = self.client.delivered_bytes.min(self.client.context.outbox.len());
        self.session.note_traffic(0, bytes);
    }

    fn has_more_to_do(&self, wrote: bool) -> bool {
        let ServedClient { front_end, context, .. } = &self.client;
        self.is_interrupted && self.wants_input()
            || self.has_complete_input() && self.takes_frame() && !context.is_closed
            || !context.batch.requests.is_empty() && self.session.takes_requests()
            || wrote
                && (self.session.has_events_waiting() || front_end.awaits_room())
                && context.outbox.len() < OUTBOX_LOW
            || !self.was_reading && self.wants_input()
    }

    fn has_had_its_share(&self) -> bool {
        self.session.has_had_its_share()
    }

    fn register_waker(&self, waker: &Waker) -> bool {
        self.session.register_waker(waker)
    }

    fn deadline(&self) -> Option<Instant> {
        let ServedClient { front_end, context, phase, .. } = &self.client;
        let opening = match *phase {
            FrontEndPhase::Flushing(deadline) => {
                return self.linger_end().filter(|_| context.outbox.is_empty()).into_iter().chain([deadline]).min();
            }
            _ if context.is_closed => return self.session.deadline(),
            FrontEndPhase::Opening(deadline, 0) => Some(deadline),
            _ => None,
        };
        [opening, self.next_check, front_end.deadline(), self.session.deadline()].into_iter().flatten().min()
    }

    fn is_finished(&self, now: Instant) -> bool {
        let FrontEndPhase::Flushing(deadline) = self.client.phase else { return false };
        deadline <= now || self.client.context.outbox.is_empty() && self.linger_end().is_none_or(|end| end <= now)
    }

    fn end_input(&mut self) -> bool {
        if !std::mem::replace(&mut self.has_hung_up, true) {
            self.lost(&io::ErrorKind::UnexpectedEof.into());
            self.client.lose(ClientLoss::HungUp);
        }
        true
    }

    fn go_on_alone(&mut self) -> bool {
        self.has_hung_up = true;
        self.client.lose(ClientLoss::HungUp);
        true
    }

    fn lost(&self, error: &io::Error) {
        let ServedClient { peer, user, phase, context, .. } = &self.client;
        if *phase == FrontEndPhase::Open && !context.is_closed {
            tracing::info!(connection = %peer, user = &**user, %error, "a client went away without closing");
        }
    }
}
