//! The bytes on their way to one client. Large bodies are queued by reference, and an empty
//! outbox holds no memory.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use crate::message::{Message, Properties};
use crate::protocol::amqp091::codec::frame::{self, FrameKind};

/// The bytes of a content header frame apart from its properties.
const HEADER_OVERHEAD: usize = frame::OVERHEAD + 12;

/// A smaller body is cheaper to copy than to write as a part of its own.
const BY_REFERENCE: usize = 16 * 1024;

#[derive(Debug, Default)]
pub struct Outbox {
    /// These go out before `buffer`.
    parts: VecDeque<Bytes>,
    parts_size: usize,
    buffer: Vec<u8>,
}

impl Outbox {
    #[inline]
    pub fn buffer(&mut self) -> &mut Vec<u8> {
        &mut self.buffer
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.parts_size + self.buffer.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Adds the content header and body frames of `message`, whose outgoing `properties` these are.
    #[inline]
    pub fn content(&mut self, channel: u16, message: &Message, properties: &[u8], frame_max: usize) {
        let limit = frame_max - HEADER_OVERHEAD;
        let fitted = if properties.len() > limit {
            super::fit::fit(message, Properties::trusted(properties), limit)
        } else {
            None
        };
        let (properties, body) = (fitted.as_deref().unwrap_or(properties), message.body());
        // In small frames a body goes by reference only if it is so large that a copy would count.
        if body.len() < BY_REFERENCE || frame_max < BY_REFERENCE && body.len() < 64 * BY_REFERENCE {
            return frame::write_content(&mut self.buffer, channel, properties, body, frame_max);
        }
        frame::write_header(&mut self.buffer, channel, properties, body.len());
        for piece in body.chunks(frame_max - frame::OVERHEAD) {
            frame::write_head(&mut self.buffer, FrameKind::Body, channel, piece.len());
            self.seal();
            self.push(message.bytes().slice_ref(piece));
            self.buffer.push(frame::END);
        }
    }

    fn push(&mut self, part: Bytes) {
        self.parts_size += part.len();
        self.parts.push_back(part);
    }

    fn seal(&mut self) {
        let mut buffer = std::mem::take(&mut self.buffer);
        if buffer.len() < buffer.capacity() / 4 {
            buffer.shrink_to_fit();
        }
        self.push(buffer.into());
    }

    /// Fills `slices` with what goes out next, and returns how many it used.
    pub fn slices<'a>(&'a self, slices: &mut [IoSlice<'a>]) -> usize {
        let parts = self.parts.iter().map(|part| &part[..]).chain([&self.buffer[..]]).filter(|part| !part.is_empty());
        slices.iter_mut().zip(parts).map(|(slice, part)| *slice = IoSlice::new(part)).count()
    }

    /// Drops the first `written` bytes.
    pub fn advance(&mut self, mut written: usize) {
        if written == self.len() {
            *self = Self::default();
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
