//! What the log keeps in memory: the id and size of every entry, and the newest entries whole.

use std::collections::VecDeque;
use std::ops::Range;

use super::REQUEST_BYTES;
use crate::cluster::identity::MemberIdentity;
use crate::cluster::types::{LogId, RaftEntry, size_of_entry};

/// How much of the synced journal stays in memory.
const RECENT_BYTES: u64 = 2 << 20;
/// The smallest entry takes this much on the disk, and every other a multiple of it.
const LEAST_WEIGHT: u64 = 4096;

/// About how many bytes of the journal `entry` takes.
pub fn weight(entry: &RaftEntry) -> u64 {
    (size_of_entry(entry) as u64).max(1).next_multiple_of(LEAST_WEIGHT)
}

#[derive(Default)]
pub struct LogIndex {
    pub identity: MemberIdentity,
    /// Every entry's id, and the total weight up to and including it. A weight is the room taken on the disk.
    pub outline: VecDeque<(LogId, u64)>,
    /// The total weight before the first of those.
    pub weight_before: u64,
    /// The newest entries, which include all that are not synced.
    pub recent: VecDeque<RaftEntry>,
    pub recent_weight: u64,
    /// The indexes after the last entry that is synced, and after the last that was read to be applied.
    pub synced_end: u64,
    pub applied_end: u64,
}

impl LogIndex {
    pub fn push(&mut self, entry: &RaftEntry) {
        let total = self.weight_up_to(self.outline.len());
        self.outline.push_back((entry.log_id, total + weight(entry)));
    }

    pub fn position(&self, index: u64) -> usize {
        self.outline.partition_point(|(id, _)| id.index < index)
    }

    /// The total weight before the entry at `position` in the outline.
    pub fn weight_up_to(&self, position: usize) -> u64 {
        position.checked_sub(1).map_or(self.weight_before, |before| self.outline[before].1)
    }

    pub fn weight_of(&self, indexes: &Range<u64>) -> u64 {
        self.weight_up_to(self.position(indexes.end)).saturating_sub(self.weight_up_to(self.position(indexes.start)))
    }

    /// The first entry that does not fit in a request which begins at `start`. `None` if they all fit.
    pub fn end_of_request(&self, start: u64) -> Option<u64> {
        let room = self.outline.get(self.position(start)).map_or(0, |(_, total)| total + REQUEST_BYTES);
        let fitting = self.outline.partition_point(|(_, total)| *total <= room);
        self.outline.get(fitting).map(|(id, _)| id.index)
    }

    /// Drops the oldest entries from memory, once they are synced and applied and there are too many.
    pub fn forget_recent(&mut self) {
        let unneeded_end = self.synced_end.min(self.applied_end);
        while self.recent_weight > RECENT_BYTES
            && let Some(entry) = self.recent.pop_front_if(|entry| entry.log_id.index < unneeded_end)
        {
            self.recent_weight -= weight(&entry);
        }
    }
}
