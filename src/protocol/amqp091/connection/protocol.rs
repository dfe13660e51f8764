//! One connection's life, without I/O: the handshake, the open session, and the close.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use super::handshake::{Handshake, Progress};
use super::session::{End, Session};
use crate::broker::{Broker, Peer};
use crate::log::clip;
use crate::protocol::amqp091::channel::{Fault, Outbox};
use crate::protocol::amqp091::codec::frame::{Frame, FrameKind};
use crate::protocol::amqp091::codec::method::{self, ConnectionClose, ConnectionCloseOk};
use crate::queue::Mailbox;
use crate::sys::clock::Instant;

/// How long the client gets to answer a close or to hang up, and to read what it is still owed after its own.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(3);
const FLUSH_TIMEOUT: Duration = Duration::from_secs(30);

enum Phase {
    Handshake(Box<Handshake>),
    Open(Box<Session>),
    /// The broker has sent `connection.close`, and reads on only to find the answer. Hanging up on
    /// unread input would reset the socket, and the client might never see why it was closed.
    Closing,
    /// The socket closes once the outbox is empty.
    Flushing,
    /// The client's own close has been answered, and it hangs up first. Some clients report an end of
    /// the stream as a failure if it comes before they have dealt with the `close-ok`.
    Parting,
}

pub struct Connection {
    phase: Phase,
    peer: Peer,
    mailbox: Arc<Mailbox>,
    /// The outbox and the deadline of every phase but the open one.
    out: Outbox,
    deadline: Instant,
    frame_max: usize,
}

impl Connection {
    pub fn new(broker: Arc<Broker>, peer: Peer, now: Instant) -> Self {
        let (deadline, frame_max) =
            (now + broker.config.handshake_timeout.to_duration(), broker.config.frame_max as usize);
        let mailbox = Arc::<Mailbox>::default();
        let phase = Phase::Handshake(Box::new(Handshake::new(broker, peer.clone(), mailbox.clone())));
        Self { phase, peer, mailbox, out: Outbox::default(), deadline, frame_max }
    }

    pub fn mailbox(&self) -> &Mailbox {
        &self.mailbox
    }

    pub fn outbox(&mut self) -> &mut Outbox {
        if let Phase::Open(session) = &mut self.phase { &mut session.context.out } else { &mut self.out }
    }

    /// Begins a round: finds out whether input is wanted.
    pub fn prepare(&mut self, now: Instant) {
        if let Phase::Open(session) = &mut self.phase {
            session.prepare(now);
        }
    }

    pub fn wants_input(&self) -> bool {
        match &self.phase {
            Phase::Open(session) => session.wants_input(),
            Phase::Handshake(_) | Phase::Closing => true,
            Phase::Flushing => false,
            Phase::Parting => self.out.is_empty(),
        }
    }

    /// Whether the last [`Self::input`] left whole frames, which have to be given again.
    pub fn take_interruption(&mut self) -> bool {
        if let Phase::Open(session) = &mut self.phase { std::mem::take(&mut session.interrupted) } else { false }
    }

    /// Whether what the last [`Self::input`] left is the start of one acceptable frame.
    pub fn awaits_rest_of_frame(&self) -> bool {
        matches!(&self.phase, Phase::Open(session) if !session.interrupted)
    }

    /// Handles the frames at the start of `bytes`, and returns how many bytes it used.
    pub fn input(&mut self, bytes: &[u8], now: Instant) -> usize {
        let mut rest = bytes;
        if let Phase::Handshake(handshake) = &mut self.phase {
            match handshake.input(&mut rest, self.out.buffer()) {
                Ok(Progress::Incomplete) => {}
                Ok(Progress::Open(mut context)) => {
                    context.out = std::mem::take(&mut self.out);
                    self.phase = Phase::Open(Box::new(Session::new(*context, now)));
                }
                Err(end) => self.end(end, now),
            }
        }
        self.in_session(now, |session| session.input(&mut rest));
        match self.phase {
            Phase::Closing => self.await_close_ok(&mut rest),
            Phase::Parting => rest = &[],
            _ => {}
        }
        bytes.len() - rest.len()
    }

    /// Does what does not depend on input: mail, confirms and timers.
    pub fn advance(&mut self, now: Instant) {
        self.in_session(now, |session| session.advance(now));
        if matches!(self.phase, Phase::Handshake(_)) && now >= self.deadline {
            self.end(End::HangUp("the handshake timed out".into()), now);
        } else if matches!(self.phase, Phase::Parting) && self.out.is_empty() {
            self.deadline = self.deadline.min(now + CLOSE_TIMEOUT);
        }
    }

    /// Whether another round would get further with no new event. `wrote` says that the outbox has shrunk.
    pub fn has_more_to_do(&self, wrote: bool) -> bool {
        match &self.phase {
            Phase::Open(session) => session.has_more_to_do(wrote),
            phase => wrote && matches!(phase, Phase::Parting),
        }
    }

    /// Whether this round was so much work that other connections should have the thread.
    pub fn has_had_its_share(&self) -> bool {
        matches!(&self.phase, Phase::Open(session) if session.context.flow.has_had_its_share())
    }

    pub fn received(&mut self, bytes: usize) {
        if let Phase::Open(session) = &mut self.phase {
            session.received(bytes);
        }
    }

    pub fn sent(&mut self, bytes: usize) {
        if let Phase::Open(session) = &mut self.phase {
            session.sent(bytes);
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        if let Phase::Open(session) = &self.phase { session.deadline() } else { Some(self.deadline) }
    }

    pub fn is_finished(&self, now: Instant) -> bool {
        match self.phase {
            Phase::Handshake(_) | Phase::Open(_) => false,
            Phase::Closing | Phase::Parting => now >= self.deadline,
            Phase::Flushing => now >= self.deadline || self.out.is_empty(),
        }
    }

    /// The socket failed or was closed.
    pub fn lost(&self, error: &io::Error) {
        if let Phase::Open(session) = &self.phase {
            let user = &session.context.client.negotiated.user;
            tracing::info!(connection = %self.peer, user, %error, "a client went away without closing");
        }
    }

    fn in_session(&mut self, now: Instant, act: impl FnOnce(&mut Session) -> Result<(), End>) {
        if let Phase::Open(session) = &mut self.phase
            && let Err(end) = act(session)
        {
            self.end(end, now);
        }
    }

    #[cold]
    fn end(&mut self, end: End, now: Instant) {
        let user = match std::mem::replace(&mut self.phase, Phase::Flushing) {
            Phase::Open(mut session) => {
                session.release();
                self.out = std::mem::take(&mut session.context.out);
                session.context.client.negotiated.user.clone()
            }
            Phase::Handshake(handshake) => handshake.into_user(),
            _ => String::new(),
        };
        let user = &*clip(&user);
        self.deadline = now + CLOSE_TIMEOUT;
        match end {
            End::Requested => {
                ConnectionCloseOk {}.write(0, self.out.buffer());
                (self.phase, self.deadline) = (Phase::Parting, now + FLUSH_TIMEOUT);
            }
            End::HangUp(reason) => {
                tracing::warn!(connection = %self.peer, user, reason = &*clip(&reason), "hanging up on a connection")
            }
            End::Ignore => self.phase = Phase::Closing,
            End::Fault(Fault { error, method: (class, method) }) => {
                tracing::warn!(connection = %self.peer, user, reason = &*clip(&error.to_string()), "closing a connection");
                ConnectionClose { code: error.code as u16, text: error.reply_text().as_bytes(), class, method }
                    .write(0, self.out.buffer());
                self.phase = Phase::Closing;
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
                    self.phase = Phase::Flushing;
                }
                return;
            };
            *rest = &rest[frame.size()..];
            match (frame.kind, frame.channel, method::id_of(frame.payload)) {
                (FrameKind::Method, 0, ConnectionCloseOk::ID) => self.phase = Phase::Flushing,
                (FrameKind::Method, 0, ConnectionClose::ID) => {
                    ConnectionCloseOk {}.write(0, self.out.buffer());
                    self.phase = Phase::Flushing;
                }
                _ => {}
            }
        }
    }
}
