//! Purging, in turns of bounded work.

use super::lane::{Lane, weight};
use super::{DropCause, Dropped, Place, Queue, Turn};
use crate::collections::RangeSet;

/// How far a purge has got.
#[derive(Debug, Default)]
pub struct Purge {
    /// The deduplication keys before this have been looked at.
    next_key: Place,
    pub removed: u64,
}

impl Queue {
    /// Removes the ready messages. Returns false if it has to be called again, in another turn.
    ///
    /// Their keys go first, since a key that outlived its message would keep that message out for good.
    pub fn purge(&mut self, purge: &mut Purge, turn: &mut Turn) -> bool {
        if !self.purge_reasons(turn) {
            return false;
        }
        let lanes = &self.lanes;
        let is_ready = |place: Place| {
            let index = lanes.binary_search_by(|lane| place.priority.cmp(&lane.priority()));
            index.is_ok_and(|index| lanes[index].ready.contains(place.seq))
        };
        if let Some(keys) = &mut self.dedup {
            if let Some(next) = keys.forget_messages(purge.next_key, is_ready, &mut turn.journal) {
                purge.next_key = next;
                return false;
            }
            // A second pass takes the keys of messages that were enqueued or requeued behind the first one.
            let mut next = Some(Place::default());
            while let Some(from) = next {
                next = keys.forget_messages(from, is_ready, &mut turn.journal);
            }
        }
        if let Some(groups) = &mut self.groups {
            groups.purge(is_ready);
        }
        for lane in &mut self.lanes {
            for range in lane.ready.ranges() {
                if self.journaled {
                    turn.journal.settle(lane.id, range.clone());
                }
                if self.paging.has_spilled {
                    turn.scratch.settle(lane.id, range);
                }
            }
            forget_ready(lane, turn);
        }
        self.returned.clear();
        self.wake_waiters();
        let count = std::mem::take(&mut self.ready).count;
        turn.count(Dropped::Because(DropCause::Purged), count);
        purge.removed += count;
        true
    }
}

/// Drops a lane's ready messages from memory. Its dead letters and its delayed messages stay.
fn forget_ready(lane: &mut Lane, turn: &mut Turn) {
    lane.ready = RangeSet::default();
    lane.eligible = RangeSet::default();
    lane.returns.retain(|seq, _| lane.delayed.contains(*seq));
    let old_cache = std::mem::take(&mut lane.cache);
    lane.resident = 0;
    for range in lane.dead.ranges().chain(lane.delayed.ranges()) {
        for (seq, entry) in old_cache.iter_from(range.start).take_while(|(seq, _)| *seq < range.end) {
            lane.resident += weight(&entry.message);
            lane.cache.insert(seq, entry.clone());
        }
    }
    turn.discard(old_cache.len(), old_cache);
}
