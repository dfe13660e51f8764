//! An open connection: its frames go to its channels, and its mail comes out as deliveries.
//!
//! It stops reading, which pushes back on the client through TCP, when its flow control says so, or
//! while the client leaves too many replies unread.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::heartbeat::{Beat, Heartbeat};
use crate::protocol::amqp091::channel::{BrokerLoad, Channel, ConnectionContext, Fault, State, parse_method};
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind, HEARTBEAT};
use crate::protocol::amqp091::codec::method::{self, *};
use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode};
use crate::queue::Mail;
use crate::sys::blocking::in_place_if;
use crate::sys::clock::Instant;
use crate::sys::hash::HashMap;
use crate::time::{Deadline, Millis};

/// Mail is taken only while the outbox is below this.
const OUTBOX_LOW: usize = 128 * 1024;
/// How many bytes of returns, confirms and other replies may wait for the client to read them.
const MAX_UNREAD_REPLIES: usize = 8 << 20;
/// How many bytes of frames may wait in parked channels.
const MAX_PARKED_BYTES: usize = 1 << 20;

/// A client that leaves this much unread, and reads nothing for [`UNREAD_TIMEOUT`], is cut off during a memory alarm.
const MUCH_UNREAD: usize = 2 << 20;
const UNREAD_TIMEOUT: Duration = Duration::from_secs(15);

/// A later deadline for an ack is looked at again after this long, since it could overflow the system's clock.
const LONGEST_ACK_WAIT: Millis = Millis::new(u32::MAX as u64);
/// Work on more consumers, deliveries or queues than this is done off the connections' threads.
const MANY: usize = 2048;

/// Why a connection ends.
pub enum End {
    /// The client asked.
    Requested,
    /// The broker closes it, and says why.
    Fault(Fault),
    /// The broker closes the socket without a word. The reason is for the log.
    HangUp(String),
    /// The broker says nothing for a while, and then closes the socket.
    Ignore,
}

impl From<Fault> for End {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

pub fn unexpected_frame(frame: Frame<'_>) -> Fault {
    ReplyCode::UnexpectedFrame
        .because(format!("type {}, all octets = <<>> on channel {}", frame.kind as u8, frame.channel))
        .into()
}

pub struct Session {
    pub context: ConnectionContext,
    channels: HashMap<u16, Box<Channel>>,
    /// The channels that wait for a commit, a page or room.
    waiting: Vec<u16>,
    heartbeat: Option<Heartbeat>,
    ack_check: Option<Instant>,
    /// When the client will have read nothing for too long.
    unread_check: Option<Instant>,
    /// The last input stopped before its end for some other reason than an incomplete frame.
    pub interrupted: bool,

    /// The client has sent `connection.close`, which waits for parked channels.
    leaving: bool,
    /// The outbox's size after the last mail, which is the part that deliveries account for.
    delivered_bytes: usize,
    /// Mail may have been left in the mailbox, for lack of room in the outbox.
    mail_waits: bool,
    released: bool,
}

impl Session {
    pub fn new(context: ConnectionContext, now: Instant) -> Self {
        Self {
            heartbeat: Heartbeat::new(context.client.negotiated.heartbeat, now),
            context,
            channels: HashMap::default(),
            waiting: Vec::new(),
            ack_check: None,
            unread_check: None,
            interrupted: false,

            leaving: false,
            delivered_bytes: 0,
            mail_waits: false,
            released: false,
        }
    }

    fn is_backed_up(&self) -> bool {
        self.context.out.len() > self.delivered_bytes + MAX_UNREAD_REPLIES
            || self.context.parked_bytes > MAX_PARKED_BYTES
    }

    pub fn wants_input(&self) -> bool {
        self.context.flow.wants_input() && !self.leaving && !self.is_backed_up()
    }

    pub fn has_more_to_do(&self, wrote: bool) -> bool {
        (self.interrupted && self.wants_input()) || (wrote && self.mail_waits && self.context.out.len() < OUTBOX_LOW)
    }

    pub fn received(&mut self, bytes: usize) {
        self.context.flow.received(bytes);
        self.context.client.received_bytes.fetch_add(bytes as u64, Relaxed);
        self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.heard = true);
    }

    pub fn sent(&mut self, bytes: usize) {
        self.context.client.sent_bytes.fetch_add(bytes as u64, Relaxed);
        self.delivered_bytes = self.delivered_bytes.min(self.context.out.len());
        self.unread_check.take_if(|_| bytes > 0);
        self.heartbeat.iter_mut().for_each(|heartbeat| heartbeat.sent |= bytes > HEARTBEAT.len());
    }

    pub fn deadline(&self) -> Option<Instant> {
        let channels = self.waiting.iter().filter_map(|number| self.channels.get(number)?.deadline());
        self.heartbeat
            .iter()
            .map(Heartbeat::deadline)
            .chain(self.ack_check)
            .chain(self.unread_check)
            .chain(self.context.flow.deadline())
            .chain(self.context.intake.deadline())
            .chain(channels)
            .min()
    }

    /// Follows the alarms, the store's congestion and the consumers' pace.
    pub fn prepare(&mut self, now: Instant) {
        let ConnectionContext { broker, client, waker, flow, .. } = &mut self.context;
        let store = broker.store();
        let mut load = BrokerLoad { committed: store.committed(), ..BrokerLoad::default() };
        if flow.is_blocked() || flow.has_fed_lately() && store.is_congested() {
            // The load is read again once the waker is there, since it may have just changed.
            broker.alarms.wake_on_change(client.id, waker.clone());
            load.congested = store.is_congested();
            load.overloaded = store.is_overloaded();
            load.alarmed = broker.alarms.raised().next().is_some();
        }
        if flow.begin_round(now, load) {
            self.tell_blocked(None);
        }
    }

    fn tell_blocked(&mut self, reason: Option<&str>) {
        self.context.client.blocked.store(reason.is_some(), Relaxed);
        if self.context.client.negotiated.has_capability("connection.blocked") {
            match reason {
                Some(reason) => ConnectionBlocked { reason: reason.as_bytes() }.write(0, self.context.out.buffer()),
                None => ConnectionUnblocked {}.write(0, self.context.out.buffer()),
            }
        }
    }

    pub fn input(&mut self, rest: &mut &[u8]) -> Result<(), End> {
        self.handle_frames(rest, true)
    }

    /// Handles the frames in `rest`. Those that are `fresh` from the socket may be left for later.
    fn handle_frames(&mut self, rest: &mut &[u8], fresh: bool) -> Result<(), End> {
        let alarm = self.context.broker.alarms.raised().next().filter(|_| fresh);
        let is_publish =
            |frame: &Frame<'_>| frame.kind == FrameKind::Method && method::id_of(frame.payload) == BasicPublish::ID;
        while !rest.is_empty() {
            // Even a bad frame waits its turn, since the connection's end would drop the work that is unfinished.
            if fresh && self.context.flow.has_had_its_share() {
                self.interrupted = true;
                break;
            }
            let Some(first) = Frame::parse(rest, self.context.frame_max).map_err(Fault::from)? else { break };
            if let Some(alarm) = alarm.filter(|_| is_publish(&first) && !self.context.flow.is_blocked()) {
                self.context.flow.block();
                self.tell_blocked(Some(alarm.reason()));
            }
            if fresh && (self.context.flow.is_blocked() || self.leaving || self.is_backed_up()) {
                self.interrupted = true;
                break;
            }
            *rest = &rest[first.size()..];
            let Some(channel) = self.channels.get_mut(&first.channel).filter(|_| first.kind != FrameKind::Heartbeat)
            else {
                self.handle_unowned(first)?;
                continue;
            };

            // The run of frames for this channel. A bad frame ends it, and is reported by the outer loop.
            let (context, room) = (&mut self.context, self.delivered_bytes + MAX_UNREAD_REPLIES);
            if context.flow.has_had_its_share() {
                // Frames from a backlog cannot be left unread, so they go back to it.
                channel.step_aside(context);
            }
            channel.handle(first, context)?;
            while let Ok(Some(frame)) = Frame::parse(rest, context.frame_max)
                && frame.channel == first.channel
                && frame.kind != FrameKind::Heartbeat
                && channel.state() != State::Closed
                && context.out.len() <= room
                && !(context.flow.has_had_its_share() && (fresh || !channel.is_parked()))
                && !(alarm.is_some() && is_publish(&frame))
            {
                *rest = &rest[frame.size()..];
                channel.handle(frame, context)?;
            }
            channel.flush(context)?;
            if channel.state() == State::Closed {
                self.channels.remove(&first.channel);
            } else if channel.is_waiting() && !self.waiting.contains(&first.channel) {
                self.waiting.push(first.channel);
            }
        }
        // Input that is not read now is looked for again as soon as it is wanted.
        self.interrupted |= !self.wants_input();
        Ok(())
    }

    /// Handles a frame that no open channel takes.
    fn handle_unowned(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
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
        let blame = |error| Fault { error, method: method::id_of(frame.payload) };
        match (frame.channel, method) {
            (0, Method::ConnectionClose(_)) => self.leaving = true,
            (0, Method::ConnectionUpdateSecret(_)) => ConnectionUpdateSecretOk {}.write(0, self.context.out.buffer()),
            (0, _) => {
                return Err(blame(ReplyCode::ChannelError.because("unexpected method in connection state running")));
            }
            (number, Method::ChannelOpen(_)) => {
                let (open, limit) = (self.channels.len(), usize::from(self.context.client.negotiated.channel_max));
                if limit != 0 && open >= limit {
                    let text =
                        format!("number of channels opened ({open}) has reached the negotiated channel_max ({limit})");
                    return Err(ReplyCode::NotAllowed.because(text).into());
                }
                self.context.authorizer.refresh(&self.context.broker);
                self.channels.insert(number, Box::new(Channel::open(number, &mut self.context)?));
            }
            // The end of two closes that crossed.
            (_, Method::ChannelCloseOk(_)) => {}
            _ => return Err(blame(ReplyCode::ChannelError.because("expected 'channel.open'"))),
        }
        Ok(())
    }

    pub fn advance(&mut self, instant: Instant) -> Result<(), End> {
        if let Some(reason) = self.context.client.close_request() {
            return Err(Fault::from(ProtocolError::from(reason)).into());
        }
        self.context.intake.check_stall(instant).map_err(Fault::from)?;
        self.review()?;
        self.poll_channels()?;
        if self.leaving && !self.channels.values().any(|channel| channel.is_parked()) {
            return Err(End::Requested);
        }
        self.take_mail();
        self.check_unread(instant)?;
        self.check_ack_deadlines(instant)?;
        let listening = self.wants_input();
        match self.heartbeat.as_mut().map(|heartbeat| heartbeat.check(instant, listening)) {
            Some(Beat::Missed) => return Err(End::HangUp("missed heartbeats from the client".into())),
            Some(Beat::Send) if self.context.out.is_empty() => self.context.out.buffer().extend_from_slice(HEARTBEAT),
            _ => {}
        }
        Ok(())
    }

    /// Large messages that clients do not read could keep a memory alarm up for ever.
    fn check_unread(&mut self, now: Instant) -> Result<(), End> {
        if self.context.out.len() + self.context.client.mailbox.bytes() < MUCH_UNREAD {
            self.unread_check = None;
        } else if *self.unread_check.get_or_insert(now + UNREAD_TIMEOUT) <= now {
            if self.context.broker.services.memory.is_alarmed() {
                return Err(End::HangUp("it does not read its deliveries, whose memory is needed".into()));
            }
            self.unread_check = Some(now + UNREAD_TIMEOUT);
        }
        Ok(())
    }

    /// How much work going through all that it holds is.
    fn held_messages(&self) -> usize {
        self.channels.values().map(|channel| 1 + channel.held_messages()).sum::<usize>()
            + 16 * self.context.exclusive_queue_count()
    }

    /// Answers the requests for a review, which have stopped its deliveries.
    fn review(&mut self) -> Result<(), Fault> {
        let requests = self.context.client.mailbox.reviews();
        if requests == 0 {
            return Ok(());
        }
        self.context.authorizer.refresh(&self.context.broker);
        in_place_if(self.held_messages() > MANY, || {
            self.channels.values_mut().try_for_each(|channel| channel.review(&mut self.context))
        })?;
        self.context.client.mailbox.end_reviews(requests);
        self.waiting = self.channels.keys().copied().collect();
        Ok(())
    }

    fn poll_channels(&mut self) -> Result<(), End> {
        let mut index = 0;
        while let Some(&number) = self.waiting.get(index) {
            if let Some(channel) = self.channels.get_mut(&number) {
                channel.poll(&mut self.context)?;
                let backlog = channel.take_backlog(&mut self.context);
                self.handle_frames(&mut &backlog[..], false)?;
            }
            if self.channels.get(&number).is_some_and(|channel| channel.is_waiting()) {
                index += 1;
            } else {
                self.waiting.remove(index);
            }
        }
        Ok(())
    }

    fn take_mail(&mut self) {
        self.mail_waits = self.context.out.len() >= OUTBOX_LOW;
        if self.mail_waits {
            return;
        }
        let mail = self.context.client.mailbox.take();
        in_place_if(mail.notices.len() > 4 * MANY, || self.handle_mail(mail));
    }

    fn handle_mail(&mut self, mail: Mail) {
        let made_room = mail.bytes() > 0 || !mail.notices.is_empty();
        if !mail.deliveries.is_empty() {
            let now = self.context.now();
            self.context.out.buffer().reserve(mail.bytes().min(OUTBOX_LOW * 5));
            let mut deliveries = mail.deliveries.into_iter();
            while let Some(number) = deliveries.as_slice().first().map(|first| first.to.channel) {
                let count = deliveries.as_slice().iter().take_while(|delivery| delivery.to.channel == number).count();
                let mut run = deliveries.by_ref().take(count);
                if let Some(channel) = self.channels.get_mut(&number) {
                    channel.deliver(&mut run, now, &mut self.context);
                }
                run.for_each(drop);
            }
            self.delivered_bytes = self.context.out.len();
        }
        for (to, notice) in mail.notices {
            if let Some(channel) = self.channels.get_mut(&to.channel) {
                channel.notice(to.source, notice, &mut self.context);
                if !self.waiting.contains(&to.channel) {
                    self.waiting.push(to.channel);
                }
            }
        }
        if made_room
            && self.waiting.iter().any(|number| self.channels.get(number).is_some_and(|channel| channel.has_stalled()))
        {
            // A different channel goes first each time, so that none starves.
            self.waiting.rotate_left(1);
            self.context.client.mailbox.notify();
        }
    }

    fn check_ack_deadlines(&mut self, instant: Instant) -> Result<(), End> {
        if self.ack_check.is_some_and(|check| check <= instant) {
            self.ack_check = None;
            self.context.ack_deadline = Deadline::NEVER;
            let now = self.context.now();
            self.channels.values_mut().try_for_each(|channel| channel.check_ack_deadlines(now, &mut self.context))?;
            self.waiting =
                self.channels.iter().filter(|(_, channel)| channel.is_waiting()).map(|(number, _)| *number).collect();
        }
        if std::mem::take(&mut self.context.ack_deadline_moved) {
            let wait = self.context.ack_deadline.remaining(self.context.now()).min(LONGEST_ACK_WAIT);
            self.ack_check = Some(instant + (wait + Millis::TICK).to_duration());
        }
        Ok(())
    }

    /// Gives back everything that the connection holds.
    pub fn release(&mut self) {
        if std::mem::replace(&mut self.released, true) {
            return;
        }
        let is_long = self.held_messages() > MANY;
        let context = &mut self.context;
        in_place_if(is_long, || {
            self.channels.drain().for_each(|(_, mut channel)| channel.release(context));
            context.delete_exclusive_queues();
        });
        context.broker.alarms.forget(context.client.id);
        context.broker.clients.remove(&context.client);
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.release();
    }
}
