//! Keeping a queue's memory bounded: which messages stay cached, and reading the others back.
//!
//! A window of messages stays ahead of each reader. Outside the windows, a persistent message is
//! forgotten once the tables hold it, and transient ones go to scratch past the turn's allowance.

mod load;
mod trim;

use std::collections::{BTreeMap, VecDeque};

use super::lane::weight;
use super::turn::CONGESTION_PAUSE;
use super::{Lease, PageRequest, Place, Queue, Settlement, Turn};
use crate::ids::Seq;
use crate::message::Mark;
use crate::time::Millis;

/// How many bytes of messages stay in memory ahead of each reader.
const WINDOW: usize = 2 << 20;
/// The window of a lazy queue, and the most that any queue gets when memory is short.
pub const SMALL_WINDOW: usize = 256 << 10;
/// How many pages one queue may be waiting for.
const PAGES_AT_ONCE: usize = 4;

/// Why a page is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PagePurpose {
    /// To take messages from the head, so the next page is read ahead.
    Head,
    /// To look through messages without taking them in order.
    Scan,
    /// To see one message.
    Quick,
}

#[derive(Debug, Default)]
pub struct Paging {
    /// The pages that have been asked for and have not come yet.
    loading: Vec<(Place, PagePurpose)>,
    /// Requeued leases that go to the back of the queue once their message has been read.
    pub awaiting: BTreeMap<Place, (Lease, Settlement)>,
    /// The weight of the messages that leases hold.
    pub leased: usize,
    /// Where `basic.get` or an operator last read.
    reader: Option<Place>,
    /// A dead letter on a shelf waits for its page.
    pub awaits_dead_letter: bool,
    /// Where the latest pages begin. Whoever asked for one may come for it only in a later turn.
    recent_loads: VecDeque<Place>,
    /// The last trim left messages to write to scratch.
    wants_trim: bool,
    /// The weight of the caches after the last trim, or less if it has fallen since.
    trimmed: usize,
    /// The last trim had to keep messages that were not folded.
    wants_fold: bool,
    /// The queue has written to scratch at some time.
    pub has_spilled: bool,
    /// Damage has left the number of ready messages unknown, and the count is the most it can be.
    count_is_a_guess: bool,
}

impl Paging {
    pub fn note_reader(&mut self, place: Option<Place>) {
        self.reader = place;
    }

    /// Whether leases hold so much memory already that this one should let go of its message once it is sent.
    #[inline]
    pub fn should_detach(&self, lease: &Lease, turn: &Turn) -> bool {
        self.leased + weight(&lease.message) > turn.allowance.max(turn.share)
    }
}

impl Queue {
    /// The bytes of messages that the queue and its leases keep in memory.
    pub fn memory(&self) -> usize {
        self.resident() + self.paging.leased
    }

    /// How many ready and delayed messages are in memory.
    pub fn cached_count(&self) -> usize {
        self.lanes.iter().map(|lane| lane.cache.len()).sum()
    }

    fn resident(&self) -> usize {
        self.lanes.iter().map(|lane| lane.resident).sum()
    }

    fn keeps_little(&self, turn: &Turn) -> bool {
        self.settings.lazy || turn.allowance == 0
    }

    fn window(&self, turn: &Turn) -> usize {
        match turn.allowance {
            0 => turn.share,
            _ if self.settings.lazy => SMALL_WINDOW,
            _ => WINDOW,
        }
    }

    pub(super) fn request_page(&mut self, index: usize, from: Seq, purpose: PagePurpose, turn: &mut Turn) {
        let lane = &self.lanes[index];
        let place = lane.place(from);
        turn.awaits_just_shown |= lane.just_shown.contains(&from);
        let loading = &self.paging.loading;
        // One more is kept for the head, so that scans cannot hold up the other consumers.
        let limit = PAGES_AT_ONCE + usize::from(purpose == PagePurpose::Head);
        if loading.len() < limit && !loading.iter().any(|(other, _)| *other == place) {
            let max_bytes = if purpose == PagePurpose::Quick { 1 } else { self.window(turn) / 4 };
            turn.loads.push(PageRequest { lane: lane.id, from, max_bytes });
            self.paging.loading.push((place, purpose));
        }
    }

    /// Makes sure that the store has a leased message, so that its holder can let go of it.
    pub(super) fn detach(&mut self, index: usize, mut lease: Lease, turn: &mut Turn) -> Lease {
        let lane = &self.lanes[index];
        if !(lease.spilled || lease.persistent && lease.seq < lane.folded) {
            turn.scratch.enqueue(lane.id, lease.seq, lease.arrival, lease.size, lease.message.bytes());
            lease.spilled = true;
            self.paging.has_spilled = true;
        }
        if lease.message.has(Mark::RejectReason) {
            self.with_reason.insert(lease.place());
        }
        Lease { detached: true, ..lease }
    }

    /// Notes that a lane's persistent messages before `end` can be paged in.
    pub fn folded(&mut self, lane: u16, end: Seq, turn: &mut Turn) {
        if let Some(index) = u8::try_from(lane).ok().and_then(|priority| self.lane_index(priority).ok()) {
            self.lanes[index].folded = end.max(self.lanes[index].folded);
            if self.paging.wants_fold || self.settings.lazy {
                self.trim(turn);
            }
        }
    }

    /// Frees all the memory that it can, when the broker is short of it.
    pub fn shed(&mut self, turn: &mut Turn) {
        if self.waiters.is_empty() {
            self.paging.reader = None;
        }
        if self.paging.reader.is_none() && !self.paging.awaits_dead_letter {
            self.paging.recent_loads = VecDeque::new();
        }
        self.trim(turn);
    }

    /// The paging that ends a turn.
    pub(super) fn page(&mut self, turn: &mut Turn) {
        if self.ready.count > 0 && self.lanes.iter().all(|lane| lane.ready.is_empty()) {
            self.write_off_missing(turn);
        }
        match self.paging.awaiting.keys().next().copied() {
            // Moving a message to the back writes it again, which would add to the congestion.
            Some(_) if turn.congested => self.due_by(turn.after_pause(CONGESTION_PAUSE)),
            Some(place) => {
                let index = self.lane_for(place.priority);
                self.request_page(index, place.seq, PagePurpose::Scan, turn);
            }
            None => {}
        }
        // With less than a full window, a page that was read ahead would not be kept.
        if self.paging.loading.is_empty() && !self.consumers.is_empty() && self.window(turn) >= SMALL_WINDOW {
            for index in 0..self.lanes.len() {
                self.read_ahead(index, turn);
            }
        }
        let resident = self.resident();
        self.paging.trimmed = self.paging.trimmed.min(resident);
        if self.paging.wants_trim || resident - self.paging.trimmed > self.window(turn).max(self.paging.trimmed / 4) {
            self.trim(turn);
        }
        if self.paging.wants_trim {
            self.due_by(turn.after_pause(if turn.congested { Millis::TICK } else { Millis::ZERO }));
        }
    }

    /// Asks for the next page as soon as the head has entered the last one.
    fn read_ahead(&mut self, index: usize, turn: &mut Turn) {
        let lane = &mut self.lanes[index];
        if lane.last_page.is_empty() || lane.ready.first().is_some_and(|head| head < lane.last_page.start) {
            return;
        }
        let end = std::mem::take(&mut lane.last_page).end;
        if let Some(next) = lane.ready.first_from(end).filter(|&next| lane.cache.get(next).is_none()) {
            self.request_page(index, next, PagePurpose::Head, turn);
        }
    }
}
