//! What a front end works with: its output, its requests, and room for input that it cannot pass on yet.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::requests::{PublishFlags, SessionCall, SessionRequest};
use super::{RequestError, RequestErrorKind};
use crate::message::Message;
use crate::net::{ClientRoom, KeptBytes, Outbox, SharedRoom};
use crate::queue::Settlement;
use crate::session::DeliveryId;
use crate::sys::clock::Instant;

/// A smaller body is cheaper to copy than to write as a part of its own.
const BY_REFERENCE: usize = 16 << 10;
/// Shorter pieces are joined, so that a client cannot make them cost more than their bytes.
const SHORTEST_PIECE: usize = 4096;
/// The most that one connection keeps of unfinished messages and transactions, in memory and on disk.
const MAX_KEPT_BYTES: usize = 256 << 20;

/// Bytes that arrive bit by bit. They are in memory while the node has room for them, and otherwise in a spool file.
/// Give them back with [`FrontEndContext::join`] or [`FrontEndContext::discard`].
#[derive(Default)]
pub struct Pieces {
    kept: Vec<KeptBytes>,
    tail: Vec<u8>,
    length: usize,
}

impl Pieces {
    pub fn len(&self) -> usize {
        self.length
    }
}

/// Requests that have been made and not yet passed on.
#[derive(Default)]
pub(super) struct RequestBatch {
    pub requests: Vec<SessionRequest>,
    pub weight: usize,
}

/// What the client's silence, and the front end's, is allowed to come to.
#[derive(Default)]
pub(super) struct KeepAlive {
    pub longest_silence: Option<Duration>,
    pub heartbeat: Option<Box<(Duration, &'static [u8])>>,
    pub has_changed: bool,
}

pub struct FrontEndContext {
    pub outbox: Outbox,
    /// The time of this round.
    pub now: Instant,
    pub(super) batch: RequestBatch,
    pub(super) keep_alive: KeepAlive,
    /// The front end has closed, and perhaps has said why that is the client's fault.
    pub(super) is_closed: bool,
    pub(super) fault: Option<Box<str>>,
    shared_room: Arc<SharedRoom>,
    room: Option<Box<ClientRoom>>,
    kept_bytes: usize,
}

impl FrontEndContext {
    pub fn new(shared_room: Arc<SharedRoom>, now: Instant) -> Self {
        Self {
            outbox: Outbox::default(),
            now,
            batch: RequestBatch::default(),
            keep_alive: KeepAlive::default(),
            is_closed: false,
            fault: None,
            shared_room,
            room: None,
            kept_bytes: 0,
        }
    }

    /// Where to write the next bytes for the client.
    #[inline]
    pub fn output(&mut self) -> &mut Vec<u8> {
        self.outbox.buffer()
    }

    /// Writes `part`, which is a slice of `message`. A large one is not copied.
    #[inline]
    pub fn write_part(&mut self, message: &Message, part: &[u8]) {
        if part.len() < BY_REFERENCE {
            self.outbox.buffer().extend_from_slice(part);
        } else {
            self.outbox.push_shared(message.bytes().slice_ref(part));
        }
    }

    /// Requests that are made after the close are ignored.
    #[inline]
    pub fn request(&mut self, request: SessionRequest) {
        if !self.is_closed {
            self.batch.weight += request.weight();
            self.batch.requests.push(request);
        }
    }

    #[inline]
    pub fn publish(&mut self, message: Message, flags: PublishFlags) {
        self.request(SessionRequest::Publish(message, flags));
    }

    #[inline]
    pub fn settle(&mut self, id: DeliveryId, outcome: Settlement) {
        match self.batch.requests.last_mut() {
            Some(SessionRequest::Settle { first, count, outcome: same })
                if first.0 + u64::from(*count) == id.0 && *same == outcome =>
            {
                *count += 1
            }
            _ => self.request(SessionRequest::Settle { first: id, count: 1, outcome }),
        }
    }

    pub fn call(&mut self, call: SessionCall) {
        self.request(SessionRequest::Call(Box::new(call)));
    }

    /// Closes the session once the earlier requests are done, and then the socket once the output has been written. No
    /// more input is offered.
    pub fn close(&mut self) {
        self.request(SessionRequest::Close);
        self.is_closed = true;
    }

    /// As [`Self::close`], and logs what the client has done wrong.
    pub fn close_for(&mut self, fault: impl std::fmt::Display) {
        if !self.is_closed {
            self.fault = Some(fault.to_string().into());
            self.close();
        }
    }

    pub fn is_closed(&self) -> bool {
        self.is_closed
    }

    /// Gives the client up after `longest_silence`, and sends it the `heartbeat` whenever nothing else has been sent for
    /// that long. Time in which the broker does not read is not held against the client.
    pub fn keep_alive(&mut self, longest_silence: Option<Duration>, heartbeat: Option<(Duration, &'static [u8])>) {
        self.keep_alive = KeepAlive { longest_silence, heartbeat: heartbeat.map(Box::new), has_changed: true };
    }

    pub(super) fn room(&mut self) -> &mut ClientRoom {
        self.room.get_or_insert_with(|| Box::new(ClientRoom::new(self.shared_room.clone())))
    }

    /// Adds `bytes` to `pieces`, unless the connection keeps too much already.
    pub fn keep(&mut self, pieces: &mut Pieces, bytes: &[u8]) -> Result<(), RequestError> {
        if self.kept_bytes + bytes.len() > MAX_KEPT_BYTES {
            let text = format!("unfinished messages on this connection exceed {MAX_KEPT_BYTES} bytes");
            return Err(RequestErrorKind::LimitReached.because(text));
        }
        self.kept_bytes += bytes.len();
        pieces.length += bytes.len();
        pieces.tail.extend_from_slice(bytes);
        if pieces.tail.len() >= SHORTEST_PIECE {
            let piece = Bytes::from(std::mem::take(&mut pieces.tail).into_boxed_slice());
            pieces.kept.push(self.room().keep(piece));
        }
        Ok(())
    }

    pub fn join(&mut self, mut pieces: Pieces) -> Result<Vec<u8>, RequestError> {
        let joined = if pieces.kept.is_empty() { Ok(std::mem::take(&mut pieces.tail)) } else { self.read(&pieces) };
        self.discard(pieces);
        joined.map_err(|error| {
            RequestErrorKind::Unavailable.because(format!("cannot read an unfinished message back: {error}"))
        })
    }

    fn read(&mut self, pieces: &Pieces) -> std::io::Result<Vec<u8>> {
        let mut joined = Vec::with_capacity(pieces.length);
        for piece in &pieces.kept {
            joined.extend_from_slice(&self.room().read(piece)?);
        }
        joined.extend_from_slice(&pieces.tail);
        Ok(joined)
    }

    pub fn discard(&mut self, pieces: Pieces) {
        self.kept_bytes -= pieces.length;
        for piece in pieces.kept {
            self.room().free(piece);
        }
    }
}

#[cfg(test)]
impl FrontEndContext {
    /// The requests that have been made since the last call.
    pub fn take_requests(&mut self) -> Vec<SessionRequest> {
        std::mem::take(&mut self.batch).requests
    }
}
