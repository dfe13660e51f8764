//! The operations that a journal entry is made of, and their bytes.
//!
//! An entry is its ticket, the length of its operations, the operations, and then the large or
//! shared payloads that they refer to, each once however many queues took it. Numbers are big-endian.

mod decode;

use std::ops::Range;

use bytes::{BufMut, Bytes};

pub use decode::{Op, decode_entry, messages_of};

use super::{LaneId, MESSAGE_WEIGHT, OwnerId, Payload, Seq, Ticket};
use crate::sys::hash::HashMap;
use crate::wire::Malformed;
use decode::decode_ops;

/// Payloads of this size are passed by reference and stored once.
pub const LARGE: usize = 16 * 1024;
/// So are those of this size that several queues hold. A smaller one costs less than a reference to it.
const SHARED: usize = 64;
/// An attachment of this size is a part of its entry's [`Payload`], not a copy.
const APART: usize = 8 * 1024;
/// So are the operations of one turn, from this size on.
const CHUNK: usize = 16 * 1024;

/// Sets the lane, sequence number and time for the `ENQUEUE`s that follow, each of which takes the next number.
const POSITION: u8 = 1;
const ENQUEUE: u8 = 2;
const SETTLE: u8 = 3;
const RETURNS: u8 = 4;
const PUT: u8 = 5;
const DELETE: u8 = 6;
const DROP_OWNER: u8 = 7;
/// In place of a payload's length: the payload is the next attachment.
const ATTACHED: u32 = u32::MAX;
/// In place of an attachment's length: the number of an earlier attachment follows.
const REPEATED: u32 = u32::MAX;
/// In place of the length of the operations: a length of 8 bytes follows.
const WIDE: u32 = u32::MAX;
const SETTLE_SIZE: usize = 27;

/// A length or a count as it is written.
///
/// The limits on messages and definitions keep these far below 4 GiB. If one did not, stopping here
/// is better than committing an entry that no start could read.
#[inline]
pub(super) fn narrow(length: usize) -> u32 {
    u32::try_from(length).ok().filter(|length| *length < u32::MAX).expect("a stored length fits in 32 bits")
}

/// Operations on their way to the journal or to scratch.
#[derive(Debug, Default)]
pub struct Ops {
    /// Whole operations that come before `bytes`. Only an entry's buffer has any.
    chunks: Vec<Vec<u8>>,
    chunks_size: usize,
    bytes: Vec<u8>,
    attached: Vec<Bytes>,
    attached_size: usize,
    messages: usize,
    /// Where an enqueue would go without a new `POSITION`.
    position: Option<(LaneId, Seq, u64)>,
    /// The last operation, if it is a settle, which the next one may extend.
    settled: Option<(LaneId, Range<Seq>)>,
}

impl Ops {
    pub fn is_empty(&self) -> bool {
        self.size() == 0
    }

    pub fn size(&self) -> usize {
        self.chunks_size + self.bytes.len() + self.attached_size
    }

    /// See [`MESSAGE_WEIGHT`].
    pub(super) fn weight(&self) -> usize {
        self.size() + self.messages * MESSAGE_WEIGHT
    }

    /// The bytes of its last stretch of operations that were copied into it.
    pub(super) fn copied_size(&self) -> usize {
        self.bytes.len()
    }

    pub(super) fn is_one_settlement(&self) -> bool {
        self.settled.is_some() && self.size() == SETTLE_SIZE
    }

    /// Whether any of them adds a message.
    pub fn has_messages(&self) -> bool {
        self.position.is_some()
    }

    fn begin(&mut self, tag: u8, lane: LaneId, seq: Seq) {
        self.settled = None;
        self.bytes.put_u8(tag);
        self.bytes.put_u64(lane.owner.get());
        self.bytes.put_u16(lane.lane);
        self.bytes.put_u64(seq.get());
    }

    #[inline]
    pub fn enqueue(&mut self, lane: LaneId, seq: Seq, time: u64, size: u32, payload: &Bytes) {
        if self.position.replace((lane, seq + 1, time)) != Some((lane, seq, time)) {
            self.begin(POSITION, lane, seq);
            self.bytes.put_u64(time);
        }
        self.settled = None;
        self.messages += 1;
        let attach = payload.len() >= LARGE || payload.len() >= SHARED && !payload.is_unique();
        let size = size.to_be_bytes();
        let length = if attach { ATTACHED } else { narrow(payload.len()) }.to_be_bytes();
        let head = [ENQUEUE, size[0], size[1], size[2], size[3], length[0], length[1], length[2], length[3]];
        self.bytes.extend_from_slice(&head);
        if attach {
            self.attach(payload);
        } else {
            self.bytes.extend_from_slice(payload);
        }
    }

    fn attach(&mut self, payload: &Bytes) {
        self.attached_size += payload.len();
        self.attached.push(payload.clone());
    }

    /// Removes whichever messages `range` holds.
    #[inline]
    pub fn settle(&mut self, lane: LaneId, range: Range<Seq>) {
        if let Some((last_lane, last)) = &mut self.settled
            && (*last_lane, last.end) == (lane, range.start)
        {
            last.end = range.end;
            let at = self.bytes.len() - 8;
            self.bytes[at..].copy_from_slice(&range.end.get().to_be_bytes());
        } else {
            self.begin(SETTLE, lane, range.start);
            self.bytes.put_u64(range.end.get());
            self.settled = Some((lane, range));
        }
    }

    /// Sets how often a message has been requeued.
    pub fn set_returns(&mut self, lane: LaneId, seq: Seq, returns: u32) {
        self.begin(RETURNS, lane, seq);
        self.bytes.put_u32(returns);
    }

    fn sized(&mut self, tag: u8, parts: &[&[u8]]) {
        self.settled = None;
        self.bytes.put_u8(tag);
        for part in parts {
            self.bytes.put_u32(narrow(part.len()));
            self.bytes.extend_from_slice(part);
        }
    }

    pub(super) fn put(&mut self, key: &[u8], value: &[u8]) {
        self.sized(PUT, &[key, value]);
    }

    /// As [`Self::put`], without copying a large value.
    pub(super) fn put_shared(&mut self, key: &[u8], value: &Bytes) {
        if value.len() < LARGE {
            return self.put(key, value);
        }
        self.sized(PUT, &[key]);
        self.bytes.put_u32(ATTACHED);
        self.attach(value);
    }

    pub(super) fn delete(&mut self, key: &[u8]) {
        self.sized(DELETE, &[key]);
    }

    pub fn drop_owner(&mut self, owner: OwnerId) {
        self.sized(DROP_OWNER, &[]);
        self.bytes.put_u64(owner.get());
    }

    /// Moves `other`'s operations to the end of these.
    pub(super) fn append(&mut self, other: &mut Self) {
        match other.settled.take() {
            Some((lane, range)) if other.bytes.len() == SETTLE_SIZE => self.settle(lane, range),
            settled => {
                let size = other.bytes.len();
                if size >= CHUNK.max(other.bytes.capacity() / 2) {
                    // The next turn is likely to be as large.
                    let chunk =
                        std::mem::replace(&mut other.bytes, Vec::with_capacity(size.next_power_of_two().min(1 << 20)));
                    self.chunks_size += self.bytes.len() + size;
                    self.chunks
                        .extend([std::mem::take(&mut self.bytes), chunk].into_iter().filter(|part| !part.is_empty()));
                    self.settled = None;
                } else {
                    self.bytes.extend_from_slice(&other.bytes);
                    self.settled = settled;
                }
                self.attached.append(&mut other.attached);
                self.attached_size += std::mem::take(&mut other.attached_size);
                self.position = None;
            }
        }
        other.bytes.clear();
        other.position = None;
        self.messages += std::mem::take(&mut other.messages);
    }

    /// An empty buffer that [`Self::seal`] can turn into an entry without copying.
    pub(super) fn for_entry(capacity: usize) -> Self {
        let mut bytes = Vec::with_capacity((ENTRY_HEAD + capacity).next_power_of_two());
        bytes.resize(ENTRY_HEAD, 0);
        Self { bytes, ..Self::default() }
    }

    /// The bytes of an entry, from a buffer made by [`Self::for_entry`].
    pub(super) fn seal(self, ticket: Ticket) -> Payload {
        let (mut chunks, mut bytes) = (self.chunks, self.bytes);
        let length = (self.chunks_size + bytes.len() - ENTRY_HEAD) as u64;
        let head = chunks.first_mut().unwrap_or(&mut bytes);
        head[..8].copy_from_slice(&ticket.get().to_be_bytes());
        head[8..12].copy_from_slice(&WIDE.to_be_bytes());
        head[12..ENTRY_HEAD].copy_from_slice(&length.to_be_bytes());
        let mut written = HashMap::default();
        let mut parts: Vec<Bytes> = chunks.into_iter().map(Bytes::from).collect();
        for (number, payload) in self.attached.iter().enumerate() {
            let first = *written.entry((payload.as_ptr(), payload.len())).or_insert(number);
            if first != number {
                bytes.put_u32(REPEATED);
                bytes.put_u32(narrow(first));
                continue;
            }
            bytes.put_u32(narrow(payload.len()));
            if payload.len() < APART {
                bytes.extend_from_slice(payload);
            } else {
                parts.extend([std::mem::take(&mut bytes).into(), payload.clone()]);
            }
        }
        parts.push(bytes.into());
        Payload { first: parts.remove(0), rest: parts, messages: self.messages }
    }

    /// Shows `visit` each operation, without the detour through an entry.
    pub(super) fn replay(self, visit: impl FnMut(Op)) -> Result<(), Malformed> {
        decode_ops(&[self.bytes.into()], self.attached, visit)
    }
}

const ENTRY_HEAD: usize = 20;
