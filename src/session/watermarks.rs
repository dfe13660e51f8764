//! Keeping deliveries from the client until their watermarks are synced, so that after a crash none comes a second time
//! without the `redelivered` flag. The watermarks run ahead, so this seldom takes any time.

use std::time::Duration;

use super::SessionContext;
use crate::store::Ticket;
use crate::sys::blocking::in_place;
use crate::sys::clock::Instant;

/// Consumers wait this long for a disk that hangs.
const LONGEST_WAIT: Duration = Duration::from_secs(1);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

impl SessionContext {
    /// The last commit whose watermarks need no waiting for.
    #[inline]
    pub(super) fn synced_watermarks(&self) -> Ticket {
        let store = self.broker.store();
        if self.recorder.is_some() || store.allows_unmarked_deliveries() { Ticket::MAX } else { store.committed() }
    }

    /// Whether deliveries that wait for `ticket` may go out. If not, the session gets a round when they may.
    pub(super) fn is_watermark_synced(&mut self, ticket: Ticket) -> bool {
        if ticket <= self.synced_watermarks() || self.has_passed(ticket) {
            self.watermark_deadline = None;
            return true;
        }
        let now = Instant::now();
        let (_, deadline) = *self.watermark_deadline.insert(match self.watermark_deadline {
            Some((awaited, deadline)) if awaited > self.broker.store().committed() => (awaited, deadline),
            _ => (ticket, now + LONGEST_WAIT),
        });
        if now < deadline && !self.broker.store().disk().is_failing_to_write() {
            return false;
        }
        self.watermark_deadline = None;
        if !self.broker.services.is_replicated {
            in_place(|| self.broker.store().allow_unmarked_deliveries());
        }
        true
    }

    /// For the rare request that has to hand deliveries over before it is answered.
    pub(super) fn await_watermark(&mut self, ticket: Ticket) {
        if !self.is_watermark_synced(ticket) {
            in_place(|| {
                while !self.is_watermark_synced(ticket) {
                    crate::sys::thread::sleep(POLL_INTERVAL);
                }
            });
        }
    }
}
