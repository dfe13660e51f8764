//! The bytes on their way to one client. Large bodies are queued by reference, and an empty
//! outbox holds no memory.

use std::cell::Cell;
use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

/// A thread keeps one buffer of such a size, which is then still in the processor's cache for the next outbox.
const SPARE_SIZES: std::ops::RangeInclusive<usize> = 1 << 10..=1 << 20;

thread_local! {
    static SPARE: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(super) fn drop_spare() {
    SPARE.take();
}

#[derive(Debug, Default)]
pub struct Outbox {
    /// These go out before `buffer`.
    parts: VecDeque<Bytes>,
    parts_size: usize,
    buffer: Vec<u8>,
    /// Bytes that have been passed on to another node, and still count as unread.
    unread_elsewhere: usize,
}

impl Outbox {
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    /// Makes room in the buffer for `bytes` more.
    pub fn reserve(&mut self, bytes: usize) {
        if self.buffer.capacity() == 0 {
            self.buffer = Some(SPARE.take()).filter(|spare| spare.capacity() >= bytes).unwrap_or_default();
        }
        crate::collections::reserve_for_batch(&mut self.buffer, bytes);
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.own_bytes() + self.unread_elsewhere
    }

    #[inline]
    pub fn own_bytes(&self) -> usize {
        self.parts_size + self.buffer.len()
    }

    pub fn set_unread_elsewhere(&mut self, bytes: usize) {
        self.unread_elsewhere = bytes;
    }

    /// Takes all its own bytes out.
    pub fn take(&mut self) -> Vec<Bytes> {
        if self.own_bytes() == 0 {
            return Vec::new();
        }
        self.seal();
        self.parts_size = 0;
        std::mem::take(&mut self.parts).into_iter().filter(|part| !part.is_empty()).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Queues `part` without copying it.
    pub fn push_shared(&mut self, part: Bytes) {
        self.seal();
        self.push(part);
    }

    fn push(&mut self, part: Bytes) {
        self.parts_size += part.len();
        self.parts.push_back(part);
    }

    /// Moves the buffer to the end of the parts.
    fn seal(&mut self) {
        self.shrink();
        let buffer = std::mem::take(&mut self.buffer);
        self.push(buffer.into());
    }

    /// Fills `slices` with what goes out next, and returns how many it used.
    pub fn slices<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let parts = self.parts.iter().map(|part| &part[..]).chain([&self.buffer[..]]).filter(|part| !part.is_empty());
        let mut used = 0;
        for (slice, part) in slices.iter_mut().zip(parts) {
            *slice = IoSlice::new(part);
            used += 1;
        }
        used
    }

    /// For an outbox whose socket is full. It lets go of a buffer that is far larger than what it holds.
    pub fn shrink(&mut self) {
        if self.buffer.len() < self.buffer.capacity() / 4 {
            self.buffer.shrink_to_fit();
        }
    }

    /// Drops the first `written` bytes.
    pub fn advance(&mut self, mut written: usize) {
        if written == self.len() {
            let mut buffer = std::mem::take(self).buffer;
            if SPARE_SIZES.contains(&buffer.capacity()) {
                buffer.clear();
                SPARE.set(std::cmp::max_by_key(SPARE.take(), buffer, Vec::capacity));
            }
            return;
        }
        if written > self.parts_size {
            self.seal();
        }
        self.parts_size -= written;
        while let Some(part) = self.parts.pop_front_if(|part| part.len() <= written) {
            written -= part.len();
        }
        if let Some(part) = self.parts.front_mut() {
            part.advance(written);
        }
    }
}
