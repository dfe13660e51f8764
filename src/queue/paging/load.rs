//! Taking in the pages that the store has read, and giving up the messages that it could not read.

use std::ops::Range;

use super::{PAGES_AT_ONCE, PagePurpose};
use crate::ids::Seq;
use crate::message::Message;
use crate::queue::failover::TransientMessages;
use crate::queue::lane::{CachedMessage, Lane};
use crate::queue::regroup::GroupAndArrival;
use crate::queue::{DropCause, Dropped, Lease, PageRequest, Place, Queue, Turn};
use crate::store::{Damage, Item, Page};

impl Queue {
    /// Takes in the page that `load` asked for.
    pub fn loaded(&mut self, load: PageRequest, page: Page, turn: &mut Turn) {
        let index = self.lane_for(load.lane.lane as u8);
        let place = self.lanes[index].place(load.from);
        self.end_request(index, place, &page);
        turn.has_loaded_dead_letters = self.paging.awaits_dead_letter;
        self.wake_waiters();

        let gaps = gaps_in(&page, self.lanes[index].recovered_end);
        for item in page.scratch {
            self.restore(index, item, true, turn);
        }
        for item in page.durable {
            self.restore(index, item, false, turn);
        }
        for damage in page.damaged {
            self.write_off(index, damage, turn);
        }
        for gap in gaps {
            self.lanes[index].ready.remove_range(gap);
        }
        if !page.covers.is_empty() {
            self.give_up_if_missing(index, place, turn);
        }
    }

    fn end_request(&mut self, index: usize, place: Place, page: &Page) {
        let mut purpose = None;
        if let Some(position) = self.paging.loading.iter().position(|(other, _)| *other == place) {
            let (_, requested_for) = self.paging.loading.swap_remove(position);
            purpose = Some(requested_for);
        }
        if purpose == Some(PagePurpose::Head) {
            self.lanes[index].last_page = page.covers.clone();
        }
        if purpose != Some(PagePurpose::Quick) {
            self.paging.recent_loads.truncate(PAGES_AT_ONCE);
            self.paging.recent_loads.push_front(place);
        }
    }

    /// Stops waiting for the message at `place` if the page that should have had it did not. Otherwise the queue would
    /// ask for the same page for ever.
    fn give_up_if_missing(&mut self, index: usize, place: Place, turn: &mut Turn) {
        let lane = &self.lanes[index];
        let seq = place.seq;
        let is_wanted = lane.ready.contains(seq) || lane.dead.contains(seq);
        if (is_wanted && lane.cache.get(seq).is_none()) || self.paging.awaiting.contains_key(&place) {
            self.write_off(index, Damage { range: seq..seq + 1, lost: vec![(seq, 0)], bytes: Vec::new() }, turn);
        }
        // If it is an outstanding message whose group is still unknown, it is taken to have none.
        self.record_group(place, GroupAndArrival::default());
    }

    /// Takes in one message of a page, if the queue still needs it.
    #[inline]
    fn restore(&mut self, index: usize, item: Item, spilled: bool, turn: &mut Turn) {
        let message = Message::from_bytes(item.payload);
        let place = self.lanes[index].place(item.seq);
        let is_stored = || {
            self.transient_messages != TransientMessages::InMemory
                || message.properties().is_persistent()
                || self.stored_every_message_at(place)
        };
        let persistent = !spilled || self.journaled && is_stored();
        if let Some(groups) = self.groups.as_ref().filter(|groups| groups.outstanding.is_unread(place)) {
            self.record_group(place, GroupAndArrival { group: groups.group_of(&message), arrival: item.time });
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
            } else if lane.cache.get(seq).is_some() {
                continue;
            } else if lane.ready.remove(seq) {
                lane.eligible.remove(seq);
                self.ready.subtract(size);
            } else if !lane.dead.remove(seq) {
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
            // It is unknown how many were lost. A count that is too low would hide those that remain, so it errs high.
            self.paging.count_is_a_guess = true;
            self.ready.count =
                self.lanes.iter().flat_map(|lane| lane.ready.ranges()).map(|range| range.end - range.start).sum();
        }
        if !lost.is_empty() {
            turn.count(Dropped::Because(DropCause::Damaged), lost.len() as u64);
            self.release_groups_of(&lost);
            for place in lost {
                self.forget_reason(place, turn);
            }
            turn.damage.push((self.lanes[index].id, damage));
        }
    }

    /// Corrects the count of a queue that has run out of messages before its count has.
    #[cold]
    pub(super) fn write_off_missing(&mut self, turn: &mut Turn) {
        let missing = std::mem::take(&mut self.ready).count;
        if !std::mem::take(&mut self.paging.count_is_a_guess) {
            turn.count(Dropped::Because(DropCause::Damaged), missing);
            let missing =
                |lane: &Lane| Damage { range: Seq::FIRST..lane.recovered_end, lost: Vec::new(), bytes: Vec::new() };
            turn.damage.extend(self.lanes.iter().map(|lane| (lane.id, missing(lane))));
        }
    }
}

/// The places that `page` covers and that hold no message. A restart takes every place between a lane's first and last
/// message to be ready, up to `recovered_end`, and only reading them shows which had been settled.
fn gaps_in(page: &Page, recovered_end: Seq) -> Vec<Range<Seq>> {
    let mut gaps = Vec::new();
    let mut start = page.covers.start;
    for end in page.durable.iter().map(|item| item.seq).chain([page.covers.end]) {
        let gap = start..end.min(recovered_end);
        if !gap.is_empty() {
            gaps.push(gap);
        }
        start = end.saturating_add(1);
    }
    gaps
}
