//! Keeping a queue's memory bounded: which messages stay cached, and reading the others back.
//!
//! A window of messages stays ahead of each reader. Outside the windows, a persistent message is
//! forgotten once the tables hold it, and transient ones go to scratch past the turn's allowance.

use std::collections::{BTreeMap, VecDeque};

use super::lane::{CachedMessage, Lane, Place, weight};
use super::regroup::Learnt;
use super::turn::CONGESTION_PAUSE;
use super::{DropCause, Dropped, Lease, PageRequest, Queue, Settlement, Turn};
use crate::message::Message;
use crate::store::{Damage, Item, Page, Seq};
use crate::time::Millis;

const WINDOW: usize = 2 << 20;
/// The window of a lazy queue, and the most that any queue gets when memory is short.
pub const SMALL_WINDOW: usize = 256 << 10;
/// How many bytes one turn writes to scratch, beyond the message that passes this.
const SPILL_BYTES: usize = 4 << 20;
const PAGES_AT_ONCE: usize = 4;

/// Why a page is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Purpose {
    /// To take messages from the head, so the next page is read ahead.
    Head,
    Scan,
    /// To see one message.
    Quick,
}

#[derive(Debug, Default)]
pub struct Paging {
    loading: Vec<(Place, Purpose)>,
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
    pub has_spilled: bool,
    /// Damage has left the number of ready messages unknown, and the count is the most it can be.
    count_is_a_guess: bool,
}

impl Paging {
    pub fn note_reader(&mut self, place: Option<Place>) {
        self.reader = place;
    }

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

    fn is_frugal(&self, turn: &Turn) -> bool {
        self.settings.lazy || turn.allowance == 0
    }

    fn window(&self, turn: &Turn) -> usize {
        match turn.allowance {
            0 => turn.share,
            _ if self.settings.lazy => SMALL_WINDOW,
            _ => WINDOW,
        }
    }

    pub(super) fn request_page(&mut self, index: usize, from: Seq, purpose: Purpose, turn: &mut Turn) {
        let lane = &self.lanes[index];
        let (place, loading) = (lane.place(from), &self.paging.loading);
        // One more is kept for the head, so that scans cannot hold up the other consumers.
        let limit = PAGES_AT_ONCE + usize::from(purpose == Purpose::Head);
        if loading.len() < limit && !loading.iter().any(|(other, _)| *other == place) {
            let max_bytes = if purpose == Purpose::Quick { 1 } else { self.window(turn) / 4 };
            turn.loads.push(PageRequest { lane: lane.id, from, max_bytes });
            self.paging.loading.push((place, purpose));
        }
    }

    /// Makes sure that the store has a leased message, so that its holder can let go of it.
    pub(super) fn detach(&mut self, index: usize, lease: &mut Lease, turn: &mut Turn) {
        let lane = &self.lanes[index];
        if !(lease.spilled || lease.persistent && lease.seq < lane.folded) {
            turn.scratch.enqueue(lane.id, lease.seq, lease.arrival, lease.size, lease.message.bytes());
            (lease.spilled, self.paging.has_spilled) = (true, true);
        }
        lease.detached = true;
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
        self.paging.reader.take_if(|_| self.waiters.is_empty());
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
            // Each is written again as it goes to the back.
            Some(_) if turn.congested => self.due_by(turn.now + CONGESTION_PAUSE),
            Some(place) => {
                let index = self.lane_for(place.priority);
                self.request_page(index, place.seq, Purpose::Scan, turn);
            }
            None => {}
        }
        // With less than a full window, a page that was read ahead would not be kept.
        if self.paging.loading.is_empty() && !self.consumers.is_empty() && self.window(turn) >= SMALL_WINDOW {
            (0..self.lanes.len()).for_each(|index| self.read_ahead(index, turn));
        }
        let resident = self.resident();
        self.paging.trimmed = self.paging.trimmed.min(resident);
        if self.paging.wants_trim || resident - self.paging.trimmed > self.window(turn).max(self.paging.trimmed / 4) {
            self.trim(turn);
        }
        if self.paging.wants_trim {
            self.due_by(turn.now + if turn.congested { Millis::TICK } else { Millis::ZERO });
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
            self.request_page(index, next, Purpose::Head, turn);
        }
    }

    /// Where messages stay cached, in order, each with how many bytes from there on.
    fn windows(&self, turn: &Turn) -> Vec<(Place, usize)> {
        let window = self.window(turn);
        let scans = self.consumers.scanning.iter().filter_map(|&key| self.consumers.all[key].scan.as_ref());
        let readers = scans.flat_map(|scan| scan.places()).chain(self.paging.reader);
        let mut windows: Vec<_> = readers.map(|place| (place, window)).collect();
        if !self.is_frugal(turn) || !self.consumers.is_empty() {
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
        windows.iter_mut().for_each(|(_, size)| *size = each.min(*size));
        windows
    }

    fn trim(&mut self, turn: &mut Turn) {
        let mut allowance = if self.is_frugal(turn) { 0 } else { turn.allowance };
        let mut windows = self.windows(turn);
        // Whoever asked for a page gets its first message, however large. Consumers have had their chance at it.
        let is_awaited = self.paging.reader.is_some() || self.paging.awaits_dead_letter || turn.is_spent();
        let awaited = if is_awaited { &self.paging.recent_loads } else { &VecDeque::new() };
        windows.extend(awaited.iter().map(|place| (*place, 0)));
        windows.sort_unstable();
        let is_short = turn.allowance == 0;
        // A few messages would keep the whole of the page that they were read with.
        let unshares = self.window(turn) < SMALL_WINDOW;
        let mut spill_room = SPILL_BYTES;
        self.paging.wants_fold = false;
        self.paging.wants_trim = false;
        for lane in self.lanes.iter_mut().filter(|lane| lane.resident > 0) {
            let priority = lane.priority();
            let before = windows.partition_point(|(place, _)| place.priority < priority);
            let mut windows = windows[before..].iter().take_while(|(place, _)| place.priority == priority).peekable();
            let Lane { id, cache, resident, returns, folded, .. } = lane;
            let mut room = 0;
            cache.retain(|seq, entry| {
                let mut is_awaited = false;
                while let Some((start, size)) = windows.next_if(|(start, _)| start.seq <= seq) {
                    room = room.max(*size);
                    is_awaited |= start.seq == seq && awaited.contains(start);
                }
                let weight = weight(&entry.message);
                let fits = if is_short { room >= weight } else { room > 0 };
                room = room.saturating_sub(weight);
                if fits || is_awaited {
                    if unshares {
                        entry.message.unshare();
                    }
                    return true;
                }
                if entry.persistent && !entry.spilled && seq >= *folded {
                    self.paging.wants_fold = true;
                    return true;
                } else if !entry.persistent && !entry.spilled {
                    if let Some(left) = allowance.checked_sub(weight) {
                        allowance = left;
                        return true;
                    } else if spill_room == 0 {
                        self.paging.wants_trim = true;
                        return true;
                    }
                    turn.scratch.enqueue(*id, seq, entry.arrival, entry.size, entry.message.bytes());
                    spill_room = spill_room.saturating_sub(weight);
                    allowance = 0;
                    self.paging.has_spilled = true;
                }
                if entry.returns > 0 {
                    returns.insert(seq, entry.returns);
                }
                *resident -= weight;
                false
            });
        }
        self.paging.trimmed = self.resident();
    }

    /// Takes in the page that `load` asked for.
    pub fn loaded(&mut self, load: PageRequest, page: Page, turn: &mut Turn) {
        let index = self.lane_for(load.lane.lane as u8);
        let place = self.lanes[index].place(load.from);
        let request = self.paging.loading.iter().position(|(other, _)| *other == place);
        let purpose = request.map(|at| self.paging.loading.swap_remove(at).1);
        if purpose == Some(Purpose::Head) {
            self.lanes[index].last_page = page.covers.clone();
        }
        if purpose != Some(Purpose::Quick) {
            self.paging.recent_loads.truncate(PAGES_AT_ONCE);
            self.paging.recent_loads.push_front(place);
        }
        turn.has_dead_letters_at_hand = self.paging.awaits_dead_letter;
        self.wake_waiters();

        // After a restart, the places between the stored messages turn out to hold nothing.
        let (mut gaps, mut gap_start) = (Vec::new(), page.covers.start);
        for gap_end in page.durable.iter().map(|item| item.seq).chain([page.covers.end]) {
            gaps.extend(Some(gap_start..gap_end.min(self.lanes[index].recovered_end)).filter(|gap| !gap.is_empty()));
            gap_start = gap_end.saturating_add(1);
        }
        page.scratch.into_iter().for_each(|item| self.restore(index, item, true, turn));
        page.durable.into_iter().for_each(|item| self.restore(index, item, false, turn));
        page.damaged.into_iter().for_each(|damage| self.write_off(index, damage, turn));
        gaps.into_iter().for_each(|gap| _ = self.lanes[index].ready.remove_range(gap));

        let lane = &self.lanes[index];
        let is_wanted = lane.ready.contains(load.from) || lane.dead.contains(load.from);
        let still_missing = is_wanted && lane.cache.get(load.from).is_none();
        if !page.covers.is_empty() && (still_missing || self.paging.awaiting.contains_key(&place)) {
            let damage = Damage { range: load.from..load.from + 1, lost: vec![(load.from, 0)], bytes: Vec::new() };
            self.write_off(index, damage, turn);
        }
        if !page.covers.is_empty() {
            // If it was an earlier message whose group is still unknown, it was not in the page.
            self.learn_group(place, Learnt::default());
        }
    }

    /// Corrects the count of a queue that has run out of messages before its count has.
    #[cold]
    fn write_off_missing(&mut self, turn: &mut Turn) {
        let missing = std::mem::take(&mut self.ready).count;
        if !std::mem::take(&mut self.paging.count_is_a_guess) {
            turn.count(Dropped::Because(DropCause::Damaged), missing);
            let missing =
                |lane: &Lane| Damage { range: Seq::FIRST..lane.recovered_end, lost: Vec::new(), bytes: Vec::new() };
            turn.damage.extend(self.lanes.iter().map(|lane| (lane.id, missing(lane))));
        }
    }

    #[inline]
    fn restore(&mut self, index: usize, item: Item, spilled: bool, turn: &mut Turn) {
        let message = Message::from_bytes(item.payload);
        let persistent = !spilled || self.is_persistent(&message);
        let place = self.lanes[index].place(item.seq);
        if let Some(groups) = self.groups.as_ref().filter(|groups| groups.earlier.is_unread(place)) {
            self.learn_group(place, Learnt { group: groups.group_of(&message), arrival: item.time });
        }
        let lane = &mut self.lanes[index];
        if let Some((lease, outcome)) = self.paging.awaiting.remove(&place) {
            self.conclude(Lease { message, detached: false, ..lease }, outcome, turn);
        } else if (lane.ready.contains(item.seq) || lane.dead.contains(item.seq)) && lane.cache.get(item.seq).is_none()
        {
            let returns = lane.returns.remove(&item.seq).unwrap_or(item.returns);
            lane.keep(
                item.seq,
                CachedMessage { message, arrival: item.time, size: item.size, returns, persistent, spilled },
            );
        }
    }

    /// Gives up the messages that `damage` covers and that are not in memory, and has it reported.
    fn write_off(&mut self, index: usize, damage: Damage, turn: &mut Turn) {
        let lane = &mut self.lanes[index];
        let listed = damage.lost.iter().copied();
        let unlisted = Seq::each_in(&damage.range).filter(|_| damage.lost.is_empty()).map(|seq| (seq, 0));
        let mut lost = Vec::new();
        for (seq, size) in listed.chain(unlisted) {
            if let Some((lease, _)) = self.paging.awaiting.remove(&lane.place(seq)) {
                self.unacked.subtract(lease.size);
            } else if lane.cache.get(seq).is_none() && lane.ready.remove(seq) {
                lane.eligible.remove(seq);
                self.ready.subtract(size);
            } else if !(lane.cache.get(seq).is_none() && lane.dead.remove(seq)) {
                continue;
            }
            if let Some(keys) = &mut self.dedup {
                keys.forget_message(lane.place(seq), &mut turn.journal);
            }
            turn.journal.settle(lane.id, seq..seq + 1);
            turn.scratch.settle(lane.id, seq..seq + 1);
            lost.push(lane.place(seq));
        }
        if damage.lost.is_empty() {
            // Nothing says how many went, and a count that is too low would hide those that remain.
            self.paging.count_is_a_guess = true;
            self.ready.count =
                self.lanes.iter().flat_map(|lane| lane.ready.ranges()).map(|range| range.end - range.start).sum();
        }
        if !lost.is_empty() {
            turn.count(Dropped::Because(DropCause::Damaged), lost.len() as u64);
            self.release_groups_of(&lost);
            turn.damage.push((self.lanes[index].id, damage));
        }
    }
}
