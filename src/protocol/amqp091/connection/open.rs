//! An open connection: its frames go to its channels, and its mail comes out as deliveries.
//!
//! It stops reading, which pushes back on the client through TCP, when its flow control says so, or
//! while the client leaves too many replies unread.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::renewal::Renewal;
use crate::auth::Authenticator;
use crate::broker::Client;
use crate::collections::ChannelMap;
use crate::net::{Heartbeat, HeartbeatAction, Outbox};
use crate::protocol::amqp091::channel::{AmqpChannel, ChannelContext, ChannelPhase, MethodError, parse_method};
use crate::protocol::amqp091::codec::ReplyCode;
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind, HEARTBEAT};
use crate::protocol::amqp091::codec::method::{self, *};
use crate::protocol::amqp091::writer::FrameWriter;
use crate::session::{ChannelFailure, Checkpoint, DELIVERY_EXCHANGE, Session};
use crate::sys::clock::Instant;

/// Mail is taken only while the outbox is below this.
const OUTBOX_LOW: usize = 128 * 1024;
/// How many bytes of returns, confirms and other replies may wait for the client to read them.
const MAX_UNREAD_REPLIES: usize = 8 << 20;
/// How many bytes of frames may wait in suspended channels.
const MAX_BACKLOG_BYTES: usize = 1 << 20;

/// Why a connection ends.
pub enum ConnectionEnd {
    /// The client asked.
    Requested,
    /// The broker closes it, and says why.
    Error(MethodError),
    /// The broker closes the socket without a word. The reason is for the log.
    HangUp(String),
    /// The broker says nothing for a while, and then closes the socket.
    Ignore,
    /// The client has gone, or the node that relays it has.
    Gone,
}

impl From<MethodError> for ConnectionEnd {
    fn from(error: MethodError) -> Self {
        Self::Error(error)
    }
}

pub fn unexpected_frame(frame: Frame<'_>) -> MethodError {
    ReplyCode::UnexpectedFrame
        .because(format!("type {}, all octets = <<>> on channel {}", frame.kind as u8, frame.channel))
        .into()
}

pub struct OpenConnection {
    pub session: Session,
    pub client: Arc<Client>,
    pub writer: FrameWriter,
    channels: ChannelMap<Box<AmqpChannel>>,
    /// The channels that are suspended, or have a backlog.
    waiting: Vec<u16>,
    backlog_bytes: usize,
    heartbeat: Option<Heartbeat>,
    /// The last input stopped before its end for some other reason than an incomplete frame.
    pub interrupted: bool,

    /// The client has sent `connection.close`, which waits for suspended channels.
    leaving: bool,
    /// Present if the client has hung up without that. Its requests may wait for a backend until this time.
    hang_up_deadline: Option<Instant>,
    /// The outbox's size after the last mail, which is the part that deliveries account for.
    delivered_bytes: usize,
    /// Mail may have been left in the mailbox, for lack of room in the outbox.
    mail_waits: bool,
    /// How many bytes the mail has added to the outbox since the last checkpoint.
    mail_bytes: usize,
    pub blocked_by: Option<&'static str>,
    /// `None` for a link.
    authenticator: Option<Arc<Authenticator>>,
    /// No input is read while a new token is checked.
    renewal: Option<Box<Renewal>>,
}

impl OpenConnection {
    pub fn new(
        session: Session,
        client: Arc<Client>,
        authenticator: Option<Arc<Authenticator>>,
        outbox: Outbox,
        now: Instant,
    ) -> Self {
        let negotiated = &client.negotiated;
        Self {
            heartbeat: Heartbeat::new(negotiated.heartbeat, now).filter(|_| !session.is_recorded()),
            writer: FrameWriter {
                outbox,
                frame_max: negotiated.frame_max as usize,
                sends_cancels: negotiated.has_capability("consumer_cancel_notify"),
                held_replies: BTreeMap::new(),
            },
            session,
            client,
            channels: ChannelMap::default(),
            waiting: Vec::new(),
            backlog_bytes: 0,
            interrupted: false,
            leaving: false,
            hang_up_deadline: None,
            delivered_bytes: 0,
            mail_waits: false,
            mail_bytes: 0,
            blocked_by: None,
            authenticator,
            renewal: None,
        }
    }

    /// Adds a channel that the resumed session has.
    pub fn restore_channel(&mut self, number: u16, is_closing: bool, last_queue: Option<Arc<str>>) {
        self.channels.insert(number, Box::new(AmqpChannel::restored(number, is_closing, last_queue)));
    }

    /// See [`Session::checkpoint`]. Any output but deliveries answers a request, and waits for that to be committed.
    pub fn checkpoint(&mut self) -> Option<Checkpoint> {
        if self.delayed_closes().next().is_some() {
            return None;
        }
        let mut checkpoint = self.session.checkpoint()?;
        checkpoint.output_awaits_commit |= self.writer.outbox.own_bytes() > std::mem::take(&mut self.mail_bytes);
        Some(checkpoint)
    }

    fn delayed_closes(&self) -> impl Iterator<Item = Instant> {
        self.waiting.iter().filter_map(|number| self.channels.get(*number)?.deadline())
    }

    pub fn note_reading(&mut self) {
        self.session.note_reading();
        self.delivered_bytes = self.delivered_bytes.min(self.writer.outbox.len());
    }

    #[inline]
    fn channel(&mut self, number: u16, now: Instant) -> Option<(&mut AmqpChannel, ChannelContext<'_>)> {
        let channel = self.channels.get_mut(number)?;
        let session = self.session.channel(number)?;
        Some((
            channel,
            ChannelContext {
                session,
                writer: &mut self.writer,
                client: &self.client,
                backlog_bytes: &mut self.backlog_bytes,
                now,
            },
        ))
    }

    pub fn has_had_its_share(&self) -> bool {
        self.session.flow().has_had_its_share()
    }

    pub fn has_backlog(&self) -> bool {
        self.backlog_bytes > 0
    }

    fn is_backed_up(&self) -> bool {
        self.writer.outbox.len() > self.delivered_bytes + MAX_UNREAD_REPLIES
            || self.backlog_bytes > MAX_BACKLOG_BYTES
            || self.renewal.is_some()
    }

    /// What a client has sent before it hung up still counts if only a backend has delayed it.
    pub fn end_input(&mut self) -> bool {
        if self.hang_up_deadline.is_none() && self.channels.values().any(|channel| channel.awaits_backend()) {
            self.hang_up_deadline = Some(Instant::now() + self.session.broker().config.auth_timeout.to_duration());
            self.leaving = true;
        }
        self.hang_up_deadline.is_some()
    }

    pub fn wants_input(&self) -> bool {
        self.session.flow().wants_input() && !self.leaving && !self.is_backed_up()
    }

    pub fn has_more_to_do(&self, wrote: bool) -> bool {
        (self.interrupted && self.wants_input()) || (wrote && self.mail_waits && self.writer.outbox.len() < OUTBOX_LOW)
    }

    pub fn received(&mut self, bytes: usize) {
        self.session.note_received(bytes);
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.heard = true;
        }
    }

    pub fn sent(&mut self, bytes: usize) {
        self.session.note_sent(bytes);
        self.delivered_bytes = self.delivered_bytes.min(self.writer.outbox.len());
        if let Some(heartbeat) = &mut self.heartbeat {
            heartbeat.sent |= bytes > HEARTBEAT.len();
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        let own = self.heartbeat.iter().map(Heartbeat::deadline).chain(self.hang_up_deadline);
        own.chain(self.session.deadline()).chain(self.delayed_closes()).min()
    }

    pub fn note_sleep(&self) {
        self.session.note_sleep();
    }

    pub fn begin_round(&mut self, now: Instant) {
        if self.session.begin_round(now) {
            self.tell_blocked(None);
        }
    }

    /// A relayed client is told by its entry node, since no commit must hold this up.
    fn tell_blocked(&mut self, reason: Option<&'static str>) {
        self.blocked_by = reason;
        if !self.session.is_recorded() && self.client.negotiated.has_capability("connection.blocked") {
            match reason {
                Some(reason) => ConnectionBlocked { reason: reason.as_bytes() }.write(0, self.writer.outbox.buffer()),
                None => ConnectionUnblocked {}.write(0, self.writer.outbox.buffer()),
            }
        }
    }

    pub fn input(&mut self, rest: &mut &[u8], now: Instant) -> Result<(), ConnectionEnd> {
        self.handle_frames(rest, true, now)
    }

    /// Handles the frames in `rest`. Those that are `fresh` from the socket may be left for later.
    fn handle_frames(&mut self, rest: &mut &[u8], fresh: bool, now: Instant) -> Result<(), ConnectionEnd> {
        let alarm = self.session.alarm().filter(|_| fresh);

        while !rest.is_empty() {
            let Some(first) = Frame::parse(rest, self.writer.frame_max).transpose() else { break };
            // Even a bad frame waits its turn, since the connection's end would drop the work that is unfinished.
            if fresh && self.has_had_its_share() {
                self.interrupted = true;
                break;
            }
            let first = first.map_err(MethodError::from)?;
            if let Some(alarm) = alarm.filter(|_| adds_message(&first) && !self.session.flow().is_blocked()) {
                self.session.block();
                self.tell_blocked(Some(alarm.reason()));
            }
            if fresh && (self.session.flow().is_blocked() || self.leaving || self.is_backed_up()) {
                self.interrupted = true;
                break;
            }
            *rest = &rest[first.size()..];
            let max_unsent = self.delivered_bytes + MAX_UNREAD_REPLIES;
            let Some((channel, mut context)) =
                self.channel(first.channel, now).filter(|_| first.kind != FrameKind::Heartbeat)
            else {
                self.handle_unowned(first)?;
                continue;
            };

            // The run of frames for this channel. A bad frame ends it, and is reported by the outer loop.
            let context = &mut context;
            if context.session.flow().has_had_its_share() {
                // Frames from a backlog cannot be left unread, so they go back to it.
                channel.wait_for_next_round(context);
            }
            channel.handle(first, context)?;
            *rest = channel.handle_run(rest, alarm.is_none(), context);
            while let Ok(Some(frame)) = Frame::parse(rest, context.writer.frame_max)
                && frame.channel == first.channel
                && frame.kind != FrameKind::Heartbeat
                && channel.state() != ChannelPhase::Closed
                && context.writer.outbox.len() <= max_unsent
                && !(context.session.flow().has_had_its_share() && (fresh || !channel.is_suspended()))
                && !(alarm.is_some() && is_publish(&frame))
            {
                *rest = &rest[frame.size()..];
                channel.handle(frame, context)?;
                *rest = channel.handle_run(rest, alarm.is_none(), context);
            }
            if channel.state() == ChannelPhase::Closed {
                self.channels.remove(first.channel);
                self.session.close_channel(first.channel, &mut self.writer);
                continue;
            }
            channel.flush(context)?;
            if channel.is_suspended() {
                self.note_waiting(first.channel);
            }
        }
        // Input that is not read now is looked for again as soon as it is wanted.
        self.interrupted |= !self.wants_input();
        Ok(())
    }

    fn note_waiting(&mut self, number: u16) {
        if !self.waiting.contains(&number) {
            self.waiting.push(number);
        }
    }

    /// Handles a frame that no open channel takes.
    fn handle_unowned(&mut self, frame: Frame<'_>) -> Result<(), MethodError> {
        let method = match (frame.kind, frame.channel) {
            (FrameKind::Heartbeat, 0) => return Ok(()),
            (FrameKind::Method, _) => parse_method(frame.payload)?,
            (FrameKind::Heartbeat, _) | (_, 0) => return Err(unexpected_frame(frame)),
            _ => {
                return Err(ReplyCode::UnexpectedFrame
                    .because("expected method frame, got non method frame instead")
                    .into());
            }
        };
        if let (0, Method::ConnectionUpdateSecret(update), Some(authenticator)) =
            (frame.channel, &method, &self.authenticator)
        {
            self.renewal = Renewal::begin(&self.session, authenticator, update.secret, frame.size());
            if self.renewal.is_some() {
                return self.poll_renewal();
            }
        }
        // A close is not done until the connection has ended.
        if !matches!(method, Method::ConnectionClose(_)) {
            self.session.note_input(frame.channel, frame.size());
        }
        let blame = |error| MethodError { error, method: method::id_of(frame.payload) };
        match (frame.channel, method) {
            (0, Method::ConnectionClose(_)) => self.leaving = true,
            // As in RabbitMQ, a client that has logged in with a password has nothing to renew.
            (0, Method::ConnectionUpdateSecret(_)) => ConnectionUpdateSecretOk {}.write(0, self.writer.outbox.buffer()),
            (0, _) => {
                return Err(blame(ReplyCode::ChannelError.because("unexpected method in connection state running")));
            }
            (number, Method::ChannelOpen(_)) => {
                let open = self.channels.len();
                let limit = usize::from(self.client.negotiated.channel_max);
                if limit != 0 && open >= limit {
                    let text =
                        format!("number of channels opened ({open}) has reached the negotiated channel_max ({limit})");
                    return Err(ReplyCode::NotAllowed.because(text).into());
                }
                self.session.open_channel(number)?;
                self.channels.insert(number, Box::new(AmqpChannel::new(number)));
                ChannelOpenOk::default().write(number, self.writer.outbox.buffer());
            }
            // The end of two closes that crossed.
            (_, Method::ChannelCloseOk(_)) => {}
            _ => return Err(blame(ReplyCode::ChannelError.because("expected 'channel.open'"))),
        }
        Ok(())
    }

    fn poll_renewal(&mut self) -> Result<(), MethodError> {
        if let Some(renewal) = &mut self.renewal
            && renewal
                .poll(&mut self.session, &self.client)
                .map_err(|error| MethodError { error, method: ConnectionUpdateSecret::ID })?
        {
            self.renewal = None;
            ConnectionUpdateSecretOk {}.write(0, self.writer.outbox.buffer());
        }
        Ok(())
    }

    pub fn advance(&mut self, now: Instant) -> Result<(), ConnectionEnd> {
        self.poll_renewal()?;
        self.session.check_health(now).map_err(MethodError::from)?;
        let revoked = self.session.review(&mut self.writer);
        // A client that would not hear that its consumer was cancelled has the channel closed instead.
        if !self.writer.sends_cancels {
            self.fail_channels(revoked, now)?;
        }
        self.session.poll(&mut self.writer);
        self.poll_channels(now)?;
        if let Some(deadline) = self.hang_up_deadline {
            return self.advance_without_client(now >= deadline);
        }
        if self.leaving && !self.channels.values().any(|channel| channel.is_suspended()) {
            return if self.session.may_close() { Err(ConnectionEnd::Requested) } else { Ok(()) };
        }
        self.take_mail();
        if self.session.must_cut_off_reader(self.writer.outbox.len(), now) {
            return Err(ConnectionEnd::HangUp("it does not read its deliveries, whose memory is needed".into()));
        }
        let overdue = self.session.overdue_channels(now);
        self.fail_channels(overdue, now)?;
        let listening = self.wants_input();
        match self.heartbeat.as_mut().map(|heartbeat| heartbeat.check(now, listening)) {
            Some(HeartbeatAction::Missed) => {
                return Err(ConnectionEnd::HangUp("missed heartbeats from the client".into()));
            }
            Some(HeartbeatAction::Send) if self.writer.outbox.is_empty() => {
                self.writer.outbox.buffer().extend_from_slice(HEARTBEAT)
            }
            _ => {}
        }
        Ok(())
    }

    /// Nobody would read a delivery, so the consumers end before the requests that wait are done.
    #[cold]
    fn advance_without_client(&mut self, is_overdue: bool) -> Result<(), ConnectionEnd> {
        if !self.channels.values().any(|channel| channel.is_suspended()) {
            return Err(ConnectionEnd::Gone);
        } else if is_overdue {
            return Err(ConnectionEnd::HangUp("it has gone, and its last requests still wait for a backend".into()));
        }
        for (number, _) in self.channels.iter() {
            if let Some(mut channel) = self.session.channel(number) {
                channel.cancel_all(&mut self.writer);
            }
        }
        self.take_mail();
        Ok(())
    }

    fn fail_channels(&mut self, failures: Vec<ChannelFailure>, now: Instant) -> Result<(), MethodError> {
        for ChannelFailure { channel: number, error } in failures {
            if let Some((channel, mut context)) = self.channel(number, now) {
                channel.fail(error.into(), &mut context)?;
                self.note_waiting(number);
            }
        }
        Ok(())
    }

    fn poll_channels(&mut self, now: Instant) -> Result<(), ConnectionEnd> {
        let mut index = 0;
        while let Some(&number) = self.waiting.get(index) {
            if let Some((channel, mut context)) = self.channel(number, now) {
                channel.poll(&mut context)?;
                let backlog = channel.take_backlog(&mut context);
                self.handle_frames(&mut &backlog[..], false, now)?;
                // The backlog may have held acks that make room for a stalled consumer.
                if !backlog.is_empty() {
                    self.session.poll(&mut self.writer);
                }
            }
            if self.channels.get(number).is_some_and(|channel| channel.is_suspended()) {
                index += 1;
            } else {
                self.waiting.remove(index);
            }
        }
        Ok(())
    }

    fn take_mail(&mut self) {
        let before = self.writer.outbox.len();
        self.mail_waits = before >= OUTBOX_LOW;
        if self.mail_waits {
            self.session.hold_back_mail(&mut self.writer);
        } else if self.session.take_mail(&mut self.writer) {
            self.delivered_bytes = self.writer.outbox.len();
        }
        self.mail_bytes += self.writer.outbox.len() - before;
    }

    /// Gives back everything that the connection holds.
    pub fn release(&mut self) {
        self.session.close(&mut self.writer);
    }
}

/// What a consumer says about a delivery is no message. If an alarm blocked it, the consumer could not end the alarm.
fn adds_message(frame: &Frame<'_>) -> bool {
    is_publish(frame)
        && !BasicPublish::parse(frame.payload).is_ok_and(|publish| publish.exchange == DELIVERY_EXCHANGE.as_bytes())
}

#[inline]
fn is_publish(frame: &Frame<'_>) -> bool {
    frame.kind == FrameKind::Method && method::id_of(frame.payload) == BasicPublish::ID
}
