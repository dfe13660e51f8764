//! Why a consumer rejected or requeued a message, in the header `x-reject-reason`.
//!
//! The store cannot change a message in its place. So the reason is a record of its own, and is put into the headers of
//! the message in memory, and again whenever the message is read back. An empty reason takes an older one away.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{Lease, Place, Queue, Settlement, Turn};
use crate::message::{Mark, Message, Parts, Properties, Value};

pub const HEADER: &str = "x-reject-reason";
/// How many reasons one turn of a purge removes.
const MAX_PURGED_AT_ONCE: usize = 2048;

/// What a turn asks of the store.
#[derive(Debug)]
pub enum ReasonRecord {
    Put { place: Place, persistent: bool, reason: Bytes },
    Delete(Place),
}

/// `message` with `reason` in its header. With an empty one, it loses the header if this broker has set it.
pub fn with_reason(message: &Message, reason: &[u8]) -> Message {
    if reason.is_empty() && !message.has(Mark::RejectReason) {
        return message.clone();
    }
    let mut headers = message.properties().headers().without(HEADER);
    if !reason.is_empty() {
        headers.push(HEADER, Value::Text(reason));
    }
    let properties = message.properties().with_headers(headers.view());
    let parts = Parts { properties: Properties::trusted(&properties), ..message.parts() };
    let changed = message.derive(parts, &[Mark::RejectReason], message.lineage());
    if reason.is_empty() { changed } else { changed.marked(Mark::RejectReason) }
}

impl Queue {
    /// Gives a message that has failed its `reason`, which may be empty, in place of that of an earlier failure.
    pub(super) fn replace_reason(&mut self, lease: &mut Lease, outcome: Settlement, reason: &Bytes, turn: &mut Turn) {
        let place = lease.place();
        let has_old =
            if lease.detached { self.with_reason.contains(&place) } else { lease.message.has(Mark::RejectReason) };
        let is_dropped = outcome == Settlement::Reject && self.settings.dead_letter.is_none();
        if is_dropped || (reason.is_empty() && !has_old) {
            return;
        }
        if !lease.detached {
            lease.message = with_reason(&lease.message, reason);
        }
        self.with_reason.insert(place);
        turn.reasons.push(ReasonRecord::Put { place, persistent: lease.persistent, reason: reason.clone() });
    }

    /// The first and the last of `places` that may have a stored reason.
    pub fn reasons_within(&self, places: RangeInclusive<Place>) -> Option<RangeInclusive<Place>> {
        let mut found = self.with_reason.range(places);
        let first = *found.next()?;
        Some(first..=*found.next_back().unwrap_or(&first))
    }

    /// Takes note of a stored reason, once the lanes are recovered and before any message is set aside. Returns false
    /// if its message did not survive.
    pub fn recover_reason(&mut self, place: Place) -> bool {
        self.is_ready(place) && self.with_reason.insert(place)
    }

    #[inline(always)]
    pub(super) fn forget_reason(&mut self, place: Place, turn: &mut Turn) {
        if !self.with_reason.is_empty() && self.with_reason.remove(&place) {
            turn.reasons.push(ReasonRecord::Delete(place));
        }
    }

    /// Forgets the reasons of ready messages. Returns false if it has to be called again, in another turn.
    pub(super) fn purge_reasons(&mut self, turn: &mut Turn) -> bool {
        let ready = self.with_reason.iter().copied().filter(|place| self.is_ready(*place));
        let places: Vec<_> = ready.take(MAX_PURGED_AT_ONCE).collect();
        for place in &places {
            self.forget_reason(*place, turn);
        }
        places.len() < MAX_PURGED_AT_ONCE
    }
}
