//! Choosing which messages stay in memory, and dropping the others.

use std::collections::VecDeque;

use crate::ids::Seq;
use crate::queue::lane::{CachedMessage, Lane, weight};
use crate::queue::{Place, Queue, SMALL_WINDOW, Turn};
use crate::store::{LaneId, Ops};

/// How many bytes one turn writes to scratch, beyond the message that passes this.
const SPILL_BYTES: usize = 4 << 20;

impl Queue {
    /// Where messages stay cached, in order, each with how many bytes from there on.
    fn windows(&self, turn: &Turn) -> Vec<(Place, usize)> {
        let window = self.window(turn);
        let scans = self.consumers.scanning.iter().filter_map(|&key| self.consumers.all[key].scan.as_ref());
        let readers = scans.flat_map(|scan| scan.places()).chain(self.paging.reader);
        let mut windows: Vec<_> = readers.map(|place| (place, window)).collect();
        if !self.keeps_little(turn) || !self.consumers.is_empty() {
            // The head that is served next gets the full window; those of lower priorities wait their turn.
            let mut head_window = window;
            for lane in self.lanes.iter().filter(|lane| lane.resident > 0) {
                let heads = [lane.ready.first(), lane.eligible.first(), self.groups.as_ref().map(|_| lane.scanned)];
                windows.extend(heads.into_iter().flatten().map(|seq| (lane.place(seq), head_window)));
                head_window = window.min(SMALL_WINDOW);
            }
        }
        windows.sort_unstable();
        windows.dedup_by_key(|(place, _)| *place);
        // However many readers and priorities there are, together they stay within the queue's part of the budget.
        let each = turn.allowance.max(window) / windows.len().max(1);
        for (_, size) in &mut windows {
            *size = each.min(*size);
        }
        windows
    }

    /// Drops from memory the messages that are outside every window, as far as the store has them or can take them.
    pub(super) fn trim(&mut self, turn: &mut Turn) {
        // Whoever asked for a page gets its first message, however large. Consumers have taken theirs by now, unless
        // the turn was spent.
        let is_awaited = self.paging.reader.is_some() || self.paging.awaits_dead_letter || turn.is_spent();
        let awaited = if is_awaited { &self.paging.recent_loads } else { &VecDeque::new() };
        let mut windows = self.windows(turn);
        windows.extend(awaited.iter().map(|place| (*place, 0)));
        windows.sort_unstable();

        let mut pass = TrimPass {
            awaited,
            is_short: turn.allowance == 0,
            unshares: self.window(turn) < SMALL_WINDOW,
            allowance: if self.keeps_little(turn) { 0 } else { turn.allowance },
            spill_room: SPILL_BYTES,
            wants_fold: false,
            wants_trim: false,
            has_spilled: false,
        };
        for lane in self.lanes.iter_mut().filter(|lane| lane.resident > 0) {
            let first = windows.partition_point(|(place, _)| place.priority < lane.priority());
            let end = windows.partition_point(|(place, _)| place.priority <= lane.priority());
            pass.trim_lane(lane, &windows[first..end], &mut turn.scratch);
        }
        self.paging.wants_fold = pass.wants_fold;
        self.paging.wants_trim = pass.wants_trim;
        self.paging.has_spilled |= pass.has_spilled;
        self.paging.trimmed = self.resident();
    }
}

/// One pass over a queue's cached messages, which decides the ones that stay in memory.
struct TrimPass<'a> {
    /// The places whose messages stay even if they do not fit in a window.
    awaited: &'a VecDeque<Place>,
    /// Memory is short, so a message stays only if all of it fits in its window.
    is_short: bool,
    /// Messages that stay are copied, since a few of them would otherwise keep their whole page in memory.
    unshares: bool,
    /// How many more bytes of transient messages may stay outside the windows.
    allowance: usize,
    /// How many more bytes may be written to scratch.
    spill_room: usize,
    // These become the fields of the same names in `Paging`.
    wants_fold: bool,
    wants_trim: bool,
    has_spilled: bool,
}

impl TrimPass<'_> {
    /// `windows` are those of this lane, in order.
    fn trim_lane(&mut self, lane: &mut Lane, windows: &[(Place, usize)], scratch: &mut Ops) {
        let Lane { id, cache, resident, returns, folded, .. } = lane;
        let mut windows = windows.iter().peekable();
        let mut room = 0;
        cache.retain(|seq, entry| {
            let mut is_awaited = false;
            while let Some((start, size)) = windows.next_if(|(start, _)| start.seq <= seq) {
                room = room.max(*size);
                is_awaited |= start.seq == seq && self.awaited.contains(start);
            }
            let weight = weight(&entry.message);
            let fits = if self.is_short { room >= weight } else { room > 0 };
            room = room.saturating_sub(weight);
            if fits || is_awaited {
                if self.unshares {
                    entry.message.unshare();
                }
                return true;
            }
            if !self.leave_to_store(*id, seq, entry, *folded, scratch) {
                return true;
            }
            if entry.returns > 0 {
                returns.insert(seq, entry.returns);
            }
            *resident -= weight;
            false
        });
    }

    /// Returns whether the store has a message that is outside the windows, after writing it to scratch if need be.
    #[inline]
    fn leave_to_store(
        &mut self,
        lane: LaneId,
        seq: Seq,
        entry: &CachedMessage,
        folded: Seq,
        scratch: &mut Ops,
    ) -> bool {
        if entry.spilled {
            return true;
        }
        if entry.persistent {
            // Pages are read from the tables, so a message that is only in the journal cannot be read back yet.
            self.wants_fold |= seq >= folded;
            return seq < folded;
        }
        let weight = weight(&entry.message);
        if weight <= self.allowance {
            self.allowance -= weight;
            return false;
        }
        if self.spill_room == 0 {
            self.wants_trim = true;
            return false;
        }
        scratch.enqueue(lane, seq, entry.arrival, entry.size, entry.message.bytes());
        self.spill_room = self.spill_room.saturating_sub(weight);
        self.allowance = 0;
        self.has_spilled = true;
        true
    }
}
