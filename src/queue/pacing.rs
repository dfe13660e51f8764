//! Letting busy consumers catch up.
//!
//! A publisher that is only a little faster than the consumers would build a backlog, which then
//! has to be paged out and in, and slows both. So it is asked to pause for a moment. Consumers that
//! are far slower, or absent, hold no publisher back.

use super::{Queue, QueueType};

/// A backlog counts from this many bytes, with each message taken to cost `OVERHEAD` besides its body.
const BEHIND_BYTES: u64 = 3 << 20;
const OVERHEAD: u64 = 128;
const BEHIND_MESSAGES: u64 = 16;
/// Consumers count as busy while they take at least one message for every this many published.
const WITHIN_REACH: u64 = 4;
/// The rates are compared over the last one to two times this many publishes.
const SPAN: u64 = 8192;

/// Earlier totals of messages published and delivered: the older first.
#[derive(Debug, Default)]
pub struct Pacing([(u64, u64); 2]);

impl Queue {
    /// Whether a publisher that has just added messages should pause.
    #[inline]
    pub fn wants_pause(&mut self) -> bool {
        let totals = (self.counters.published, self.counters.delivered + self.counters.delivered_no_ack);
        let [older, newer] = &mut self.pacing.0;
        if totals.0 - newer.0 > SPAN {
            *older = std::mem::replace(newer, totals);
        }
        self.ready.count > BEHIND_MESSAGES
            && self.ready.bytes + self.ready.count * OVERHEAD > BEHIND_BYTES
            && (totals.1 - older.1) * WITHIN_REACH >= totals.0 - older.0
            && !self.consumers.is_empty()
            && self.settings.kind != QueueType::Stream
    }
}
