//! What a consumer says about a delivery, by publishing to [`DELIVERY_EXCHANGE`]: that it needs more time, or why it is
//! about to reject the message.
//!
//! Such a publish takes effect as soon as it is complete, even in a transaction. It is never routed.

use bytes::Bytes;

use super::deliver::{DeliveryState, Unacked};
use super::{DeliveryId, RecordUpdate, Result, SessionChannel, SessionContext, SessionError};
use crate::message::Message;
use crate::queue::Place;
use crate::sys::hash::HashMap;
use crate::time::Timestamp;

pub const DELIVERY_EXCHANGE: &str = "amq.delivery";
const TAG_HEADER: &str = "x-delivery-tag";
const MAX_REASON_BYTES: usize = 4096;
/// The most that a session keeps of reasons whose deliveries have not been settled.
const MAX_PENDING_REASON_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
struct DeliveryNote {
    extended_at: Option<Timestamp>,
    reason: Bytes,
}

/// A channel's notes. They are kept apart from its deliveries, few of which have one.
#[derive(Debug, Default)]
pub(super) struct DeliveryNotes(HashMap<(u32, Place), DeliveryNote>);

impl DeliveryNotes {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn key(delivery: &Unacked) -> (u32, Place) {
        (delivery.source, delivery.lease.place())
    }

    #[inline]
    pub fn extended_at(&self, delivery: &Unacked) -> Option<Timestamp> {
        if self.is_empty() { None } else { self.0.get(&Self::key(delivery))?.extended_at }
    }

    pub fn has(&self, delivery: &Unacked) -> bool {
        self.0.contains_key(&Self::key(delivery))
    }

    /// Forgets the note of a delivery that is being settled, and returns its reason, which may be empty.
    pub fn take(&mut self, delivery: &Unacked, context: &mut SessionContext) -> Bytes {
        let reason = self.0.remove(&Self::key(delivery)).unwrap_or_default().reason;
        context.reason_bytes -= reason.len();
        reason
    }

    pub fn release(self, context: &mut SessionContext) {
        context.reason_bytes -= self.0.values().map(|note| note.reason.len()).sum::<usize>();
    }
}

impl DeliveryState {
    /// `None` if the delivery has been settled.
    fn note_of(&mut self, id: DeliveryId) -> Option<&mut DeliveryNote> {
        Some(self.notes.0.entry(DeliveryNotes::key(self.unacked.get(id.0)?)).or_default())
    }
}

fn reason_in(body: &[u8]) -> Bytes {
    // A character that is cut here lies past the limit, so it is not taken for invalid text.
    let text = String::from_utf8_lossy(&body[..body.len().min(MAX_REASON_BYTES + char::MAX_LEN_UTF8)]);
    Bytes::copy_from_slice(&text.as_bytes()[..text.floor_char_boundary(MAX_REASON_BYTES)])
}

impl SessionChannel<'_> {
    #[cold]
    pub(super) fn take_note(&mut self, message: &Message) -> Result<()> {
        let reason = match message.routing_key() {
            b"extend" => None,
            b"reason" => Some(reason_in(message.body())),
            other => return Err(SessionError::UnknownDeliveryRequest(String::from_utf8_lossy(other).into())),
        };
        let tag = message.properties().header(TAG_HEADER).and_then(|tag| u64::try_from(tag.as_integer()?).ok());
        let tag = tag.ok_or(SessionError::NoDeliveryTag)?;
        self.resume_overdue();
        if let Some(reason) = reason {
            return self.note_reason(DeliveryId(tag), reason);
        }
        let now = self.context.delivery_time();
        if let Some(note) = self.state.deliveries.as_mut().and_then(|deliveries| deliveries.note_of(DeliveryId(tag))) {
            note.extended_at = Some(now);
        }
        Ok(())
    }

    pub fn note_reason(&mut self, id: DeliveryId, reason: Bytes) -> Result<()> {
        let Some(note) = self.state.deliveries.as_mut().and_then(|deliveries| deliveries.note_of(id)) else {
            return Ok(());
        };
        let pending = self.context.reason_bytes - note.reason.len() + reason.len();
        if pending > MAX_PENDING_REASON_BYTES {
            return Err(SessionError::TooManyReasons { limit: MAX_PENDING_REASON_BYTES });
        }
        self.context.reason_bytes = pending;
        self.context.record(|| RecordUpdate::Reason(self.state.number, id, reason.to_vec()));
        note.reason = reason;
        Ok(())
    }
}
