//! One connection's life, without I/O: the handshake, the open connection, and the close.

use std::io;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::handshake::{Handshake, HandshakeProgress, LoginMode};
use super::open::{ConnectionEnd, OpenConnection};
use crate::auth::Authenticator;
use crate::broker::access::LinkUser;
use crate::broker::{Broker, Peer};
use crate::log::clip;
use crate::net::{Outbox, Protocol};
use crate::protocol::amqp091::channel::MethodError;
use crate::protocol::amqp091::codec::frame::{self, Frame, FrameKind};
use crate::protocol::amqp091::codec::method::{self, ConnectionClose, ConnectionCloseOk};
use crate::queue::Mailbox;
use crate::sys::clock::Instant;

/// How long the client gets to answer a close or to hang up, and to read what it is still owed after its own.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) enum ConnectionPhase {
    Handshake(Box<Handshake>),
    Open(Box<OpenConnection>),
    /// The broker has sent `connection.close`, and reads on only to find the answer. Hanging up on
    /// unread input would reset the socket, and the client might never see why it was closed.
    Closing,
    /// The socket closes once the outbox is empty.
    Flushing,
    /// The client's own close has been answered, and it hangs up first. Some clients report an end of
    /// the stream as a failure if it comes before they have dealt with the `close-ok`.
    AwaitingEof,
}

pub struct Connection {
    pub(super) phase: ConnectionPhase,
    peer: Peer,
    mailbox: Arc<Mailbox>,
    /// The outbox and the deadline of every phase but the open one.
    pub(super) out: Outbox,
    deadline: Instant,
    frame_max: usize,
    /// Its entry node has been told that it has ended.
    pub(super) is_end_recorded: bool,
}

impl Connection {
    pub fn new(broker: Arc<Broker>, authenticator: Arc<Authenticator>, peer: Peer, now: Instant) -> Self {
        Self::begin(broker, LoginMode::ByLogin(authenticator), peer, now)
    }

    fn begin(broker: Arc<Broker>, admission: LoginMode, peer: Peer, now: Instant) -> Self {
        let deadline = now + broker.config.handshake_timeout.to_duration();
        let frame_max = broker.config.frame_max as usize;
        let mailbox = Arc::<Mailbox>::default();
        let phase =
            ConnectionPhase::Handshake(Box::new(Handshake::new(broker, admission, peer.clone(), mailbox.clone())));
        Self { phase, peer, mailbox, out: Outbox::default(), deadline, frame_max, is_end_recorded: false }
    }

    pub(super) fn from_open(open: OpenConnection, now: Instant) -> Self {
        Self {
            peer: open.client.peer.clone(),
            mailbox: open.client.mailbox.clone(),
            out: Outbox::default(),
            deadline: now,
            frame_max: open.writer.frame_max,
            is_end_recorded: false,
            phase: ConnectionPhase::Open(Box::new(open)),
        }
    }

    /// For the local end of a link, which needs no login.
    pub fn for_link(broker: Arc<Broker>, peer: Peer, user: LinkUser, now: Instant) -> Self {
        Self::begin(broker, LoginMode::AsLink(user), peer, now)
    }

    /// Whether what the last [`Self::input`] left is the start of one acceptable frame.
    pub fn awaits_rest_of_frame(&self) -> bool {
        matches!(&self.phase, ConnectionPhase::Open(open) if !open.interrupted)
    }

    fn while_open(&mut self, now: Instant, act: impl FnOnce(&mut OpenConnection) -> Result<(), ConnectionEnd>) {
        if let ConnectionPhase::Open(open) = &mut self.phase
            && let Err(end) = act(open)
        {
            self.end(end, now);
        }
    }

    #[cold]
    pub(super) fn end(&mut self, end: ConnectionEnd, now: Instant) {
        let is_cut = matches!(&self.phase, ConnectionPhase::Open(open) if open.client.is_cut());
        let user = match std::mem::replace(&mut self.phase, ConnectionPhase::Flushing) {
            ConnectionPhase::Open(mut open) => {
                if let ConnectionEnd::Requested = end {
                    open.session.note_close_request();
                }
                open.release();
                self.out = std::mem::take(&mut open.writer.outbox);
                open.client.negotiated.user.clone()
            }
            ConnectionPhase::Handshake(handshake) => handshake.into_user(),
            _ => String::new(),
        };
        let user = &*clip(&user);
        self.deadline = now + CLOSE_TIMEOUT;
        match end {
            _ if is_cut => self.deadline = now,
            ConnectionEnd::Gone => self.deadline = now,
            ConnectionEnd::Requested => {
                ConnectionCloseOk {}.write(0, self.out.buffer());
                self.phase = ConnectionPhase::AwaitingEof;
                self.deadline = now + FLUSH_TIMEOUT;
            }
            ConnectionEnd::HangUp(reason) => {
                tracing::warn!(connection = %self.peer, user, reason = &*clip(&reason), "hanging up on a connection")
            }
            ConnectionEnd::Ignore => self.phase = ConnectionPhase::Closing,
            ConnectionEnd::Error(MethodError { error, method: (class, method) }) => {
                tracing::warn!(connection = %self.peer, user, reason = &*clip(&error.to_string()), "closing a connection");
                ConnectionClose { code: error.code as u16, text: error.reply_text().as_bytes(), class, method }
                    .write(0, self.out.buffer());
                self.phase = ConnectionPhase::Closing;
            }
        }
    }

    fn await_close_ok(&mut self, rest: &mut &[u8]) {
        while let Some(frame) = Frame::parse(rest, self.frame_max).transpose() {
            let Ok(frame) = frame else {
                // The framing is lost, but an answer would still be the last thing that the client sends.
                let mut answer = Vec::new();
                ConnectionCloseOk {}.write(0, &mut answer);
                if std::mem::take(rest).ends_with(&answer) {
                    self.phase = ConnectionPhase::Flushing;
                }
                return;
            };
            *rest = &rest[frame.size()..];
            match (frame.kind, frame.channel, method::id_of(frame.payload)) {
                (FrameKind::Method, 0, ConnectionCloseOk::ID) => self.phase = ConnectionPhase::Flushing,
                (FrameKind::Method, 0, ConnectionClose::ID) => {
                    ConnectionCloseOk {}.write(0, self.out.buffer());
                    self.phase = ConnectionPhase::Flushing;
                }
                _ => {}
            }
        }
    }
}

impl Protocol for Connection {
    fn outbox(&mut self) -> &mut Outbox {
        if let ConnectionPhase::Open(open) = &mut self.phase { &mut open.writer.outbox } else { &mut self.out }
    }

    fn begin_round(&mut self, now: Instant) {
        self.mailbox.clear_notification();
        match &mut self.phase {
            ConnectionPhase::Open(open) => open.begin_round(now),
            // The time that the broker has kept the client waiting does not count against it.
            ConnectionPhase::Handshake(handshake) => self.deadline += handshake.poll(now),
            _ => {}
        }
    }

    fn wants_input(&self) -> bool {
        match &self.phase {
            ConnectionPhase::Open(open) => open.wants_input(),
            ConnectionPhase::Handshake(handshake) => !handshake.is_waiting(),
            ConnectionPhase::Closing => true,
            ConnectionPhase::Flushing => false,
            ConnectionPhase::AwaitingEof => self.out.is_empty(),
        }
    }

    fn batch_size(&self) -> usize {
        if let ConnectionPhase::Open(open) = &self.phase { open.session.flow().batch_size() } else { 0 }
    }

    fn take_interruption(&mut self) -> bool {
        match &mut self.phase {
            ConnectionPhase::Open(open) => std::mem::take(&mut open.interrupted),
            ConnectionPhase::Handshake(handshake) => std::mem::take(&mut handshake.is_interrupted),
            _ => false,
        }
    }

    fn input(&mut self, bytes: &[u8], now: Instant) -> usize {
        let mut rest = bytes;
        if let ConnectionPhase::Handshake(handshake) = &mut self.phase {
            match handshake.input(&mut rest, self.out.buffer(), now) {
                Ok(HandshakeProgress::Incomplete) => {}
                Ok(HandshakeProgress::Open(session, client)) => {
                    let outbox = std::mem::take(&mut self.out);
                    let open = OpenConnection::new(*session, client, handshake.authenticator().cloned(), outbox, now);
                    self.phase = ConnectionPhase::Open(Box::new(open));
                }
                Err(end) => self.end(end, now),
            }
        }
        self.while_open(now, |open| open.input(&mut rest, now));
        match self.phase {
            ConnectionPhase::Closing => self.await_close_ok(&mut rest),
            ConnectionPhase::AwaitingEof => rest = &[],
            _ => {}
        }
        bytes.len() - rest.len()
    }

    fn advance(&mut self, now: Instant) {
        self.while_open(now, |open| open.advance(now));
        if matches!(&self.phase, ConnectionPhase::Handshake(handshake) if !handshake.is_waiting())
            && now >= self.deadline
        {
            self.end(ConnectionEnd::HangUp("the handshake timed out".into()), now);
        } else if matches!(self.phase, ConnectionPhase::AwaitingEof) && self.out.is_empty() {
            self.deadline = self.deadline.min(now + CLOSE_TIMEOUT);
        }
    }

    fn is_in_lockstep(&self) -> bool {
        matches!(&self.phase, ConnectionPhase::Open(open) if open.session.is_in_lockstep())
    }

    fn has_more_to_do(&self, wrote: bool) -> bool {
        match &self.phase {
            ConnectionPhase::Open(open) => open.has_more_to_do(wrote),
            phase => wrote && matches!(phase, ConnectionPhase::AwaitingEof),
        }
    }

    fn has_had_its_share(&self) -> bool {
        matches!(&self.phase, ConnectionPhase::Open(open) if open.has_had_its_share())
    }

    fn received(&mut self, bytes: usize) {
        if let ConnectionPhase::Open(open) = &mut self.phase {
            open.received(bytes);
        }
    }

    fn sent(&mut self, bytes: usize) {
        if let ConnectionPhase::Open(open) = &mut self.phase {
            open.sent(bytes);
        }
    }

    fn deadline(&self) -> Option<Instant> {
        match &self.phase {
            ConnectionPhase::Open(open) => open.deadline(),
            ConnectionPhase::Handshake(handshake) if handshake.is_waiting() => None,
            _ => Some(self.deadline),
        }
    }

    fn is_finished(&self, now: Instant) -> bool {
        match self.phase {
            ConnectionPhase::Handshake(_) | ConnectionPhase::Open(_) => false,
            ConnectionPhase::Closing | ConnectionPhase::AwaitingEof => now >= self.deadline,
            ConnectionPhase::Flushing => now >= self.deadline || self.out.is_empty(),
        }
    }

    fn end_input(&mut self) -> bool {
        if let ConnectionPhase::Open(open) = &mut self.phase { open.end_input() } else { false }
    }

    fn lost(&self, error: &io::Error) {
        if let ConnectionPhase::Open(open) = &self.phase {
            let user = &open.client.negotiated.user;
            tracing::info!(connection = %self.peer, user, %error, "a client went away without closing");
        }
    }

    /// Cuts an incomplete body frame in two, and handles the part that has arrived.
    fn input_partial(&mut self, partial: &mut [u8], now: Instant) -> Option<Vec<u8>> {
        if !self.awaits_rest_of_frame() {
            return None;
        }
        let next_head = frame::cut_body(partial)?;
        let used = self.input(partial, now);
        Some([&partial[used..], &next_head].concat())
    }

    fn register_waker(&self, waker: &Waker) -> bool {
        if let ConnectionPhase::Open(open) = &self.phase {
            open.note_sleep();
        }
        self.mailbox.register_waker(waker)
    }
}
