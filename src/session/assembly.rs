//! A message whose body comes in several parts, while it is unfinished.

use super::{Result, SessionContext, SessionError};
use crate::store::Extent;

#[derive(Debug)]
pub(super) enum MessageBuffer {
    /// Its capacity is the whole message's size.
    InMemory(Vec<u8>),
    Spooled(Extent),
}

#[derive(Debug)]
pub(super) struct PartialMessage {
    buffer: MessageBuffer,
    size: usize,
    arrived: usize,
}

impl PartialMessage {
    /// `size` counts the head and the body.
    pub fn new(size: usize, context: &mut SessionContext) -> Result<Self> {
        let buffer = if context.intake.reserve(size) {
            MessageBuffer::InMemory(Vec::with_capacity(size))
        } else {
            MessageBuffer::Spooled(context.intake.allocate(size)?)
        };
        Ok(Self { buffer, size, arrived: 0 })
    }

    pub fn extend(&mut self, part: &[u8], context: &mut SessionContext) -> Result<()> {
        match &mut self.buffer {
            MessageBuffer::InMemory(bytes) => bytes.extend_from_slice(part),
            MessageBuffer::Spooled(extent) => context.intake.write(extent, self.arrived, part)?,
        }
        self.arrived += part.len();
        context.unfinished_bytes += part.len();
        // The limit on a message's size bounds one channel. This bounds all of a session's channels together.
        let limit = 2 * context.broker.config.max_message_size.max(16 << 20);
        if context.unfinished_bytes > limit {
            return Err(SessionError::TooMuchUnfinished { limit });
        }
        Ok(())
    }

    /// Stops counting it as unfinished.
    pub fn finish(self, context: &mut SessionContext) -> MessageBuffer {
        context.unfinished_bytes -= self.arrived;
        if let MessageBuffer::InMemory(_) = self.buffer {
            context.intake.release(self.size);
        }
        self.buffer
    }

    pub fn abandon(self, context: &mut SessionContext) {
        if let MessageBuffer::Spooled(extent) = self.finish(context) {
            context.intake.free(extent);
        }
    }
}
