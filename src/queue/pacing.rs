//! Letting busy consumers catch up.
//!
//! A publisher that is only a little faster than the consumers would build a backlog, which then
//! has to be paged out and in, and slows both. So it is asked to pause for a moment. Consumers that
//! are far slower, or absent, hold no publisher back.

use super::Queue;
use crate::arguments::QueueType;

/// The consumers are behind once the backlog has more than this many bytes and more than `BEHIND_MESSAGES` messages.
const BEHIND_BYTES: u64 = 3 << 20;
/// The bytes that each message is taken to need besides its body.
const OVERHEAD: u64 = 128;
const BEHIND_MESSAGES: u64 = 16;
/// Consumers count as busy while they take at least one message for every this many published.
const WITHIN_REACH: u64 = 4;
/// The rates are compared over the last one to two times this many publishes.
const SPAN: u64 = 8192;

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
}

impl Queue {
    /// Whether a publisher that has just added messages should pause.
    #[inline]
    pub fn wants_pause(&mut self) -> bool {
        let delivered = self.counters.delivered + self.counters.delivered_no_ack;
        let current = PacingSample { published: self.counters.published, delivered };
        let Pacing { older, newer } = &mut self.pacing;
        if current.published - newer.published > SPAN {
            *older = std::mem::replace(newer, current);
        }
        self.ready.count > BEHIND_MESSAGES
            && self.ready.bytes + self.ready.count * OVERHEAD > BEHIND_BYTES
            && (current.delivered - older.delivered) * WITHIN_REACH >= current.published - older.published
            && !self.consumers.is_empty()
            && self.recent.is_none()
            && !self.is_paused
            && self.settings.kind != QueueType::Stream
    }
}
