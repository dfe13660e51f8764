//! A message whose body comes in several frames, while it is unfinished.

use super::ConnectionContext;
use crate::protocol::amqp091::codec::{ReplyCode, Result};
use crate::store::Extent;

#[derive(Debug)]
pub enum Stored {
    /// Its capacity is the whole message's size.
    InMemory(Vec<u8>),
    Spooled(Extent),
}

#[derive(Debug)]
pub struct Partial {
    stored: Stored,
    size: usize,
    arrived: usize,
}

impl Partial {
    /// `size` counts the head and the body.
    pub fn new(size: usize, context: &mut ConnectionContext) -> Result<Self> {
        let stored = match context.intake.reserve(size) {
            true => Stored::InMemory(Vec::with_capacity(size)),
            false => Stored::Spooled(context.intake.allocate(size)?),
        };
        Ok(Self { stored, size, arrived: 0 })
    }

    pub fn extend(&mut self, part: &[u8], context: &mut ConnectionContext) -> Result<()> {
        match &mut self.stored {
            Stored::InMemory(bytes) => bytes.extend_from_slice(part),
            Stored::Spooled(extent) => context.intake.write(extent, self.arrived, part)?,
        }
        self.arrived += part.len();
        context.assembling_bytes += part.len();
        // One channel is held to the message size already; this holds many of them together.
        let limit = 2 * context.broker.config.max_message_size.max(16 << 20);
        if context.assembling_bytes > limit {
            let text = format!("unfinished messages on this connection exceed {limit} bytes");
            return Err(ReplyCode::ResourceError.because(text));
        }
        Ok(())
    }

    /// Stops counting it as unfinished.
    pub fn finish(self, context: &mut ConnectionContext) -> Stored {
        context.assembling_bytes -= self.arrived;
        if let Stored::InMemory(_) = self.stored {
            context.intake.release(self.size);
        }
        self.stored
    }

    pub fn abandon(self, context: &mut ConnectionContext) {
        if let Stored::Spooled(extent) = self.finish(context) {
            context.intake.free(extent);
        }
    }
}
