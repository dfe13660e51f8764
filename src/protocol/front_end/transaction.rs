//! A transaction while it is open. Its front end keeps it, so a connection can have many at once beside its other work.

use bytes::Bytes;

use super::{FrontEndContext, Pieces, RequestError, RequestErrorKind, SessionCall};
use crate::message::Message;
use crate::queue::Settlement;
use crate::session::{DeliveryId, MAX_UNCOMMITTED_BYTES};
use crate::wire::Reader;

/// End it with [`Self::commit`] or [`Self::roll_back`].
#[derive(Default)]
pub struct PendingTransaction {
    /// Each behind its length.
    messages: Pieces,
    settlements: Vec<(DeliveryId, Settlement)>,
}

impl PendingTransaction {
    /// After an error, roll it back. The last message may pass the limit, so that any one message fits.
    pub fn publish(&mut self, message: &Message, context: &mut FrontEndContext) -> Result<(), RequestError> {
        if self.messages.len() > MAX_UNCOMMITTED_BYTES {
            let text = format!("the transaction's messages exceed {MAX_UNCOMMITTED_BYTES} bytes: commit sooner");
            return Err(RequestErrorKind::LimitReached.because(text));
        }
        context.keep(&mut self.messages, &(message.bytes().len() as u32).to_be_bytes())?;
        context.keep(&mut self.messages, message.bytes())
    }

    /// The caller sees to it that a delivery is settled once, in one transaction.
    pub fn settle(&mut self, id: DeliveryId, outcome: Settlement) {
        self.settlements.push((id, outcome));
    }

    /// Makes the call. If this fails or the call is refused, the deliveries are still unsettled.
    pub fn commit(self, context: &mut FrontEndContext) -> Result<(), RequestError> {
        let bytes = context.join(self.messages)?;
        let mut reader = Reader::new(&bytes);
        let messages = std::iter::from_fn(|| reader.long().ok().map(Bytes::copy_from_slice).map(Message::from_bytes));
        context.call(SessionCall::Commit { messages: messages.collect(), settlements: self.settlements });
        Ok(())
    }

    pub fn roll_back(self, context: &mut FrontEndContext) {
        context.discard(self.messages);
    }
}
