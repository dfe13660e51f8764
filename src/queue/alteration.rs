//! What a queue has to remember about the messages that it held when its type or its priorities were altered.
//!
//! No message is rewritten, so each stays in its lane, and stays as durable as it was. If later messages of its priority
//! go to a higher lane, a *barrier* keeps them from overtaking it: a place in each lane. A message that is ahead of more
//! barriers than another goes first, whatever their lanes.

use std::cmp::Reverse;
use std::ops::Range;

use super::dispatch::NextMessage;
use super::{Browsed, Place, Queue, Settings, Turn};
use crate::arguments::QueueType;
use crate::ids::Seq;

/// How many places a queue remembers from its alterations. They are forgotten as the messages before them leave.
const MAX_REMEMBERED: usize = 10_000;

/// Both lists are in order.
#[derive(Debug, Default)]
pub(super) struct Alterations {
    /// Where each lane ended whenever the type changed.
    type_changes: Vec<Place>,
    barriers: Vec<Place>,
}

/// Those of `places` that come after `place` in its lane.
fn after(places: &[Place], place: Place) -> &[Place] {
    let end = places.partition_point(|other| other.priority <= place.priority);
    &places[places.partition_point(|other| *other <= place)..end]
}

impl Settings {
    /// Whether a message would go to a higher lane than it is in.
    pub fn would_raise(&self, browsed: &Browsed) -> bool {
        self.lane_of(&browsed.message) > browsed.lane
    }
}

impl Queue {
    fn remember(&mut self, list: fn(&mut Alterations) -> &mut Vec<Place>, places: Vec<Place>) {
        let list = list(self.alterations.get_or_insert_default());
        list.extend(places);
        list.sort_unstable();
    }

    pub(super) fn note_type_change(&mut self) {
        let ends = self.lanes.iter().map(|lane| lane.place(lane.end)).collect();
        self.remember(|alterations| &mut alterations.type_changes, ends);
    }

    /// Whether the queue was a quorum queue or a stream when the message at `place` came.
    pub(super) fn stored_every_message_at(&self, place: Place) -> bool {
        let later = self.alterations.as_ref().map_or(0, |alterations| after(&alterations.type_changes, place).len());
        (self.settings.kind != QueueType::Classic) != (later % 2 == 1)
    }

    /// Whether `settings` would send some priority to a higher lane than the present ones do.
    pub fn would_gain_levels(&self, settings: &Settings) -> bool {
        (0..=u8::MAX).any(|priority| self.settings.lane_for(priority) < settings.lane_for(priority))
    }

    pub fn has_room_for_alteration(&self) -> bool {
        self.alterations.as_ref().is_none_or(|known| known.type_changes.len() + known.barriers.len() < MAX_REMEMBERED)
    }

    /// Has the messages that are out go before all later ones if they come back, and the ready ones too if it
    /// `covers_ready`.
    pub fn add_barrier(&mut self, covers_ready: bool) {
        let places =
            self.lanes.iter().map(|lane| lane.place(lane.ready.first().filter(|_| !covers_ready).unwrap_or(lane.end)));
        self.remember(|alterations| &mut alterations.barriers, places.collect());
    }

    #[inline(always)]
    pub fn barriers(&self) -> &[Place] {
        self.alterations.as_ref().map_or(&[], |alterations| &alterations.barriers)
    }

    /// Takes stored barriers back. The places of transient messages are used again, so none may lie past its lane's end.
    pub fn recover_barriers(&mut self, stored: &[Place]) {
        let within_lane = |place: &Place| {
            let lane = &self.lanes[self.lane_index(place.priority).ok()?];
            Some(lane.place(place.seq.min(lane.end)))
        };
        let places = stored.iter().filter_map(within_lane).collect();
        self.remember(|alterations| &mut alterations.barriers, places);
    }

    /// Forgets the places that no message is before. That is known only while every message is in a lane's ranges.
    pub(super) fn forget_alterations(&mut self) {
        let is_known = self.unacked.count + self.unsent().count == 0;
        let Some(mut alterations) = self.alterations.take_if(|_| is_known) else { return };
        let is_needed = |place: &Place| {
            let Ok(index) = self.lane_index(place.priority) else { return false };
            let lane = &self.lanes[index];
            [&lane.ready, &lane.delayed].iter().any(|held| held.first().is_some_and(|seq| seq < place.seq))
        };
        for list in [&mut alterations.type_changes, &mut alterations.barriers] {
            // In each lane, the first place is the first to lose its use.
            if self
                .lanes
                .iter()
                .any(|lane| after(list, lane.place(Seq::FIRST)).first().is_some_and(|first| !is_needed(first)))
            {
                list.retain(is_needed);
            }
        }
        if alterations.type_changes.iter().chain(&alterations.barriers).any(is_needed) {
            self.alterations = Some(alterations);
        }
    }

    /// Of two messages in different lanes, the one with the lower key goes first.
    pub(super) fn order_of(&self, place: Place) -> Reverse<(usize, u8)> {
        Reverse((after(self.barriers(), place).len(), place.priority))
    }

    /// All places of the lanes, in stretches that are in the order of delivery.
    pub(super) fn stretches(&self) -> Vec<(u8, Range<Seq>)> {
        let mut stretches = Vec::new();
        for lane in &self.lanes {
            let mut start = Seq::FIRST;
            for end in after(self.barriers(), lane.place(start)).iter().map(|barrier| barrier.seq).chain([lane.end]) {
                stretches.push((lane.priority(), start..end));
                start = end;
            }
        }
        stretches.sort_by_key(|(priority, range)| self.order_of(Place { priority: *priority, seq: range.start }));
        stretches
    }

    /// Of the messages that `next` finds in each lane, the one that goes first, if it is ahead of a barrier.
    #[cold]
    pub(super) fn next_ahead_of_barrier(
        &mut self,
        turn: &mut Turn,
        next: &mut dyn FnMut(&mut Self, usize, &mut Turn) -> NextMessage,
    ) -> NextMessage {
        let mut found = Vec::new();
        for index in 0..self.lanes.len() {
            let lane = &self.lanes[index];
            if lane.ready.first().is_none_or(|head| after(self.barriers(), lane.place(head)).is_empty()) {
                continue;
            }
            match next(self, index, turn) {
                NextMessage::Found(index, seq) => found.push((index, self.lanes[index].place(seq))),
                NextMessage::Nothing => {}
                NextMessage::Later => return NextMessage::Later,
            }
        }
        let ahead = found.into_iter().filter(|(_, place)| !after(self.barriers(), *place).is_empty());
        let first = ahead.min_by_key(|(_, place)| self.order_of(*place));
        first.map_or(NextMessage::Nothing, |(index, place)| NextMessage::Found(index, place.seq))
    }
}
