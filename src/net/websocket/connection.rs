//! An open WebSocket, as a protocol that carries another.
//!
//! The inner protocol sees a stream of bytes. What the client has not read counts as its own unread output, so it holds
//! back as it would on a plain socket.

use std::collections::VecDeque;
use std::io;
use std::task::Waker;
use std::time::Duration;

use bytes::{Buf, Bytes};
use smallvec::SmallVec;

use super::frames::{ControlFrame, FrameDecoder, FrameViolation, NORMAL_CLOSE, Opcode, put_frame_header};
use crate::broker::Peer;
use crate::net::{Outbox, Protocol};
use crate::sys::clock::Instant;

/// How long a client gets to read the close, and to answer it.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(1);
/// With this much unread, only the client's last ping is answered, and only once it has read more.
const MAX_UNREAD_FOR_PONG: usize = 1 << 20;
/// A smaller part of the output is cheaper to copy than to write by itself.
const BY_REFERENCE: usize = 16 << 10;

/// How the inner protocol's output becomes messages.
#[derive(Clone, Copy)]
pub enum MessageFraming {
    /// All messages are binary, both ways, and each has whatever was ready.
    Stream,
    /// One message for each of its frames, which is text if that is allowed and it is UTF-8. `length_of` gives the
    /// length of the first frame in a part of the output. The parts must not be cut within a character.
    Frames { length_of: fn(&[u8]) -> usize, allows_text: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ClientSide {
    Open,
    /// It has sent a close, with this code.
    Closed(Option<u16>),
    Broken(FrameViolation),
    HungUp,
}

pub struct WebSocket<P> {
    inner: P,
    framing: MessageFraming,
    decoder: FrameDecoder,
    peer: Peer,
    client: ClientSide,
    /// Unmasked input that the inner protocol has not used.
    unused: Bytes,
    /// It has stopped within that input, and not for want of more.
    is_interrupted: bool,
    /// It has been told that no more input will come, and has said whether it has work left.
    inner_goes_on: Option<bool>,
    /// The time of this round, and whether it wanted input at the start.
    now: Instant,
    was_reading: bool,
    outbox: Outbox,
    /// How much of the outbox is pongs, which do not stand for the inner protocol's heartbeats.
    unsent_pong_bytes: usize,
    owed_pong: Option<Vec<u8>>,
    /// The close has been written, and the socket closes at this time at the latest.
    close_deadline: Option<Instant>,
}

impl<P: Protocol> WebSocket<P> {
    pub fn new(inner: P, framing: MessageFraming, peer: &Peer, now: Instant) -> Self {
        Self {
            inner,
            framing,
            decoder: FrameDecoder::new(matches!(framing, MessageFraming::Frames { .. })),
            peer: peer.clone(),
            client: ClientSide::Open,
            unused: Bytes::new(),
            is_interrupted: false,
            inner_goes_on: None,
            now,
            was_reading: true,
            outbox: Outbox::default(),
            unsent_pong_bytes: 0,
            owed_pong: None,
            close_deadline: None,
        }
    }

    /// Whether the inner protocol can be given input that has been read, or be told that there is no more.
    fn can_feed(&self) -> bool {
        (self.is_interrupted || self.client != ClientSide::Open && self.inner_goes_on.is_none())
            && self.inner.wants_input()
    }

    fn feed(&mut self, now: Instant) {
        if self.is_interrupted && self.can_feed() {
            let used = self.inner.input(&self.unused, now);
            self.unused = if used == self.unused.len() { Bytes::new() } else { self.unused.slice(used..) };
            self.is_interrupted = self.inner.take_interruption() && !self.unused.is_empty();
        }
        if !self.is_interrupted && self.can_feed() {
            self.inner_goes_on = Some(self.inner.end_input());
        }
    }

    fn write_owed_pong(&mut self) {
        let can_write = self.outbox.len() < MAX_UNREAD_FOR_PONG && self.close_deadline.is_none();
        if let Some(payload) = self.owed_pong.take_if(|_| can_write) {
            put_frame_header(self.outbox.buffer(), Opcode::Pong, payload.len());
            self.outbox.buffer().extend_from_slice(&payload);
            self.unsent_pong_bytes += 2 + payload.len();
        }
    }

    fn write_message(&mut self, opcode: Opcode, parts: &[Bytes]) {
        put_frame_header(self.outbox.buffer(), opcode, parts.iter().map(Bytes::len).sum());
        for part in parts {
            if part.len() < BY_REFERENCE {
                self.outbox.buffer().extend_from_slice(part);
            } else {
                self.outbox.push_shared(part.clone());
            }
        }
    }

    fn write_output(&mut self) {
        let parts = self.inner.outbox().take();
        if parts.is_empty() {
            return;
        }
        let MessageFraming::Frames { length_of, allows_text } = self.framing else {
            return self.write_message(Opcode::Binary, &parts);
        };
        let opcode = |is_utf8: bool| if is_utf8 { Opcode::Text } else { Opcode::Binary };
        let mut parts = VecDeque::from(parts);
        while let Some(first) = parts.front_mut() {
            let mut length = length_of(first);
            if let Some(frame) = first.get(..length).filter(|_| length < BY_REFERENCE.min(first.len())) {
                put_frame_header(self.outbox.buffer(), opcode(allows_text && str::from_utf8(frame).is_ok()), length);
                self.outbox.buffer().extend_from_slice(frame);
                first.advance(length);
                continue;
            }
            let mut frame = SmallVec::<[Bytes; 3]>::new();
            while let Some(part) = parts.pop_front_if(|part| part.len() <= length) {
                length -= part.len();
                frame.push(part);
            }
            frame.extend(parts.front_mut().map(|part| part.split_to(length)));
            self.write_message(opcode(allows_text && frame.iter().all(|part| str::from_utf8(part).is_ok())), &frame);
        }
    }

    fn write_close(&mut self) {
        let (code, reason) = match self.client {
            ClientSide::Open | ClientSide::HungUp => (Some(NORMAL_CLOSE), String::new()),
            ClientSide::Closed(code) => (code, String::new()),
            ClientSide::Broken(violation) => (Some(violation.close_code()), violation.to_string()),
        };
        let payload = Vec::from_iter(code.into_iter().flat_map(u16::to_be_bytes).chain(reason.bytes()));
        self.write_message(Opcode::Close, &[payload.into()]);
    }
}

impl<P: Protocol> Protocol for WebSocket<P> {
    fn begin_round(&mut self, now: Instant) {
        self.now = now;
        if self.close_deadline.is_none() {
            self.inner.begin_round(now);
            self.feed(now);
        }
        self.was_reading = self.wants_input();
    }

    /// After either side's close, input is read only to see the socket end.
    fn wants_input(&self) -> bool {
        match self.client {
            ClientSide::Open => self.close_deadline.is_some() || !self.is_interrupted && self.inner.wants_input(),
            ClientSide::Closed(_) | ClientSide::Broken(_) => true,
            ClientSide::HungUp => false,
        }
    }

    fn input(&mut self, bytes: &[u8], now: Instant) -> usize {
        let mut rest = bytes;
        let mut data = Vec::new();
        while !rest.is_empty() && self.client == ClientSide::Open {
            data.reserve(rest.len());
            match self.decoder.decode(&mut rest, &mut data) {
                Ok(None) => {}
                Ok(Some(ControlFrame::Ping(payload))) => {
                    self.owed_pong = Some(payload);
                    self.write_owed_pong();
                }
                Ok(Some(ControlFrame::Close(code))) => self.client = ClientSide::Closed(code),
                Err(violation) => {
                    tracing::warn!(connection = %self.peer, reason = %violation, "closing a connection");
                    self.client = ClientSide::Broken(violation);
                }
            }
        }
        if self.close_deadline.is_none() {
            if !data.is_empty() {
                self.inner.received(data.len());
                self.unused = if self.unused.is_empty() { data } else { [&self.unused[..], &data].concat() }.into();
                self.is_interrupted = true;
            }
            self.feed(now);
        }
        bytes.len()
    }

    fn take_interruption(&mut self) -> bool {
        false
    }

    fn input_partial(&mut self, _: &mut [u8], _: Instant) -> Option<Vec<u8>> {
        None
    }

    fn advance(&mut self, now: Instant) {
        if self.close_deadline.is_some() {
            return;
        }
        self.inner.outbox().set_unread_elsewhere(self.outbox.len());
        self.inner.advance(now);
        self.write_output();
        self.write_owed_pong();
        self.inner.outbox().set_unread_elsewhere(self.outbox.len());
        if self.inner_goes_on == Some(false) || self.inner.is_finished(now) {
            self.write_close();
            self.close_deadline = Some(now + CLOSE_TIMEOUT);
        }
    }

    fn outbox(&mut self) -> &mut Outbox {
        &mut self.outbox
    }

    fn received(&mut self, _: usize) {}

    fn sent(&mut self, bytes: usize) {
        let pongs = self.unsent_pong_bytes.min(bytes);
        self.unsent_pong_bytes -= pongs;
        self.inner.outbox().set_unread_elsewhere(self.outbox.len());
        if bytes > pongs {
            self.inner.sent(bytes - pongs);
        }
    }

    fn has_more_to_do(&self, wrote: bool) -> bool {
        // An inner protocol that has closed waits for its output to be written.
        let has_finished = wrote && self.inner.is_finished(self.now);
        !self.was_reading && self.wants_input()
            || self.close_deadline.is_none() && (has_finished || self.can_feed() || self.inner.has_more_to_do(wrote))
    }

    fn has_had_its_share(&self) -> bool {
        self.close_deadline.is_none() && self.inner.has_had_its_share()
    }

    fn register_waker(&self, waker: &Waker) -> bool {
        self.close_deadline.is_some() || self.inner.register_waker(waker)
    }

    fn deadline(&self) -> Option<Instant> {
        self.close_deadline.or_else(|| self.inner.deadline())
    }

    fn is_finished(&self, now: Instant) -> bool {
        let is_done = matches!(self.client, ClientSide::Closed(_) | ClientSide::HungUp) && self.outbox.is_empty();
        self.close_deadline.is_some_and(|deadline| is_done || deadline <= now)
    }

    fn end_input(&mut self) -> bool {
        self.client = ClientSide::HungUp;
        true
    }

    fn go_on_alone(&mut self) -> bool {
        self.client = ClientSide::HungUp;
        self.close_deadline.is_none() && *self.inner_goes_on.insert(self.inner.go_on_alone())
    }

    fn lost(&self, error: &io::Error) {
        self.inner.lost(error);
    }
}
