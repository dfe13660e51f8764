//! Letting busy consumers catch up.
//!
//! A publisher that is only a little faster than the consumers would build a backlog, which then
//! has to be paged out and in, and slows both. So it is asked to pause until they have caught up, or for a moment. Consumers that
//! are far slower, or absent, hold no publisher back.

use std::sync::Arc;

use super::{Mailbox, Queue, Turn};
use crate::arguments::QueueType;

/// The consumers are behind once the backlog has more than this many bytes and more than `BEHIND_MESSAGES` messages.
const BEHIND_BYTES: u64 = 1 << 20;
/// The bytes that each message is taken to need besides its body.
const OVERHEAD: u64 = 128;
const BEHIND_MESSAGES: u64 = 16;
/// Consumers count as busy while they take at least one message for every this many published.
const WITHIN_REACH: u64 = 4;
/// The rates are compared over the last one to two times this many publishes.
const SPAN: u64 = 8192;
/// So many publishers are told when the consumers have caught up. Any others wait out their pause.
const MAX_PACED: usize = 16;

/// The queue's counts at one moment.
#[derive(Clone, Copy, Debug, Default)]
struct PacingSample {
    published: u64,
    delivered: u64,
}

/// Two past samples, from which the recent rates follow.
#[derive(Debug, Default)]
pub struct Pacing {
    older: PacingSample,
    newer: PacingSample,
    paced: Vec<Arc<Mailbox>>,
}

impl Queue {
    /// Whether a publisher that has just added messages should pause. Its mailbox is notified when it may go on.
    #[inline]
    pub fn pace(&mut self, publisher: &Arc<Mailbox>) -> bool {
        if !self.wants_pause() {
            return false;
        }
        publisher.set_paced(true);
        let paced = &mut self.pacing.paced;
        if paced.len() < MAX_PACED && !paced.iter().any(|known| Arc::ptr_eq(known, publisher)) {
            paced.push(publisher.clone());
        }
        true
    }

    /// Lets the publishers go on while the consumers still have something to take.
    #[inline]
    pub(super) fn end_pacing(&mut self, turn: &mut Turn) {
        if !self.pacing.paced.is_empty() && !self.has_backlog_over(BEHIND_BYTES / 2) {
            for publisher in std::mem::take(&mut self.pacing.paced) {
                publisher.set_paced(false);
                turn.unnotified.push(publisher);
            }
        }
    }

    #[inline]
    fn has_backlog_over(&self, bytes: u64) -> bool {
        self.ready.count > BEHIND_MESSAGES && self.ready.bytes + self.ready.count * OVERHEAD > bytes
    }

    #[inline]
    fn wants_pause(&mut self) -> bool {
        let delivered = self.counters.delivered + self.counters.delivered_no_ack;
        let current = PacingSample { published: self.counters.published, delivered };
        let Pacing { older, newer, .. } = &mut self.pacing;
        if current.published - newer.published > SPAN {
            *older = std::mem::replace(newer, current);
        }
        let older = *older;
        self.has_backlog_over(BEHIND_BYTES)
            && (current.delivered - older.delivered) * WITHIN_REACH >= current.published - older.published
            && !self.consumers.is_empty()
            && self.recent.is_none()
            && !self.is_paused
            && self.settings.kind != QueueType::Stream
    }
}
