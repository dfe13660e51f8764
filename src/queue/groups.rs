//! Message groups: at most one message of a group is out at a time.
//!
//! Each lane is scanned once, and only as far as consumers need. A message whose group is free
//! becomes the group's *owner* and is eligible for delivery; any other waits behind the owner, as a
//! place rather than a message. The owner stays the owner through requeues and retries.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use foldhash::HashMap;

use super::dedup::digest;
use super::dispatch::Next;
use super::lane::Place;
use super::paging::Purpose;
use super::{Queue, Turn};
use crate::collections::RangeSet;
use crate::message::Message;
use crate::store::Seq;

/// How many messages may wait behind busy groups before the scan goes no further.
const MAX_BLOCKED: usize = 250_000;

#[derive(Debug)]
struct Group {
    owner: Place,
    behind: VecDeque<Place>,
}

#[derive(Debug, Default)]
pub struct Groups {
    busy: HashMap<u64, Group>,
    blocked: usize,
}

impl Groups {
    /// Returns whether `place` is now its group's owner.
    pub fn join(&mut self, group: u64, place: Place) -> bool {
        match self.busy.entry(group) {
            Entry::Vacant(free) => free.insert(Group { owner: place, behind: VecDeque::new() }).owner == place,
            Entry::Occupied(busy) if busy.get().owner == place => true,
            Entry::Occupied(busy) => {
                busy.into_mut().behind.push_back(place);
                self.blocked += 1;
                false
            }
        }
    }

    /// Returns whether `place`, which has joined before, may be delivered. If it was passed over
    /// while it was out of the queue, it joins again.
    pub fn rejoin(&mut self, group: u64, place: Place) -> bool {
        let waits = self.busy.get(&group).is_some_and(|group| group.owner != place && group.behind.contains(&place));
        !waits && self.join(group, place)
    }

    /// Forgets all but the owners that a purge spares.
    pub fn purge(&mut self, purged: impl Fn(Place) -> bool) {
        self.blocked = 0;
        self.busy.retain(|_, group| {
            group.behind = VecDeque::new();
            !purged(group.owner)
        });
    }
}

impl Queue {
    pub(super) fn configure_groups(&mut self) {
        if self.settings.groups.is_some() != self.groups.is_some() {
            self.groups = self.settings.groups.as_ref().map(|_| Box::default());
            for lane in &mut self.lanes {
                (lane.eligible, lane.scanned) = (RangeSet::default(), 0);
            }
            self.rewind_scans();
        }
    }

    /// The digest of a message's group; 0 if it has none. Groups with one digest just share their turn.
    pub(super) fn group_of(&self, message: &Message) -> u64 {
        let headers = message.properties().headers();
        let name = match self.settings.groups.as_deref() {
            Some("") | None => headers.get("x-group-id").or_else(|| headers.get("JMSXGroupID")),
            Some(header) => headers.get(header),
        };
        name.and_then(digest).map_or(0, |digest| digest as u64 | 1)
    }

    /// The first eligible place from `from` on, scanning further if there is none yet.
    pub(super) fn eligible_from(&mut self, index: usize, from: Seq, turn: &mut Turn) -> Next {
        if let Some(seq) = self.lanes[index].eligible.first_from(from) {
            return Next::Found(index, seq);
        }
        loop {
            let lane = &self.lanes[index];
            let has_room = self.groups.as_ref().is_some_and(|groups| groups.blocked < MAX_BLOCKED);
            let Some(seq) = lane.ready.first_from(lane.scanned).filter(|&seq| has_room && lane.is_visible(seq)) else {
                return Next::Nothing;
            };
            let Some(entry) = lane.cache.get(seq) else {
                self.request_page(index, seq, Purpose::Scan, turn);
                return Next::Later;
            };
            let (group, lane) = (self.group_of(&entry.message), &mut self.lanes[index]);
            lane.scanned = seq + 1;
            if group == 0 || self.groups.as_mut().is_some_and(|groups| groups.join(group, lane.place(seq))) {
                lane.eligible.insert(seq..seq + 1);
                return Next::Found(index, seq);
            } else if !turn.step() {
                return Next::Later;
            }
        }
    }

    /// Passes a group to its next message, if `place` owned it.
    pub(super) fn release_group(&mut self, group: u64, place: Place) {
        let Some(groups) = &mut self.groups else { return };
        let Entry::Occupied(mut busy) = groups.busy.entry(group) else { return };
        if busy.get().owner != place {
            return;
        }
        // Messages that expired or were moved while they waited are skipped here.
        while let Some(next) = busy.get_mut().behind.pop_front() {
            groups.blocked -= 1;
            if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.priority() == next.priority)
                && lane.ready.contains(next.seq)
            {
                busy.get_mut().owner = next;
                lane.eligible.insert(next.seq..next.seq + 1);
                return self.reoffer(next);
            }
        }
        busy.remove();
    }

    /// Passes on the groups whose owners are among `lost`, which is sorted.
    pub(super) fn release_groups_of(&mut self, lost: &[Place]) {
        let busy = self.groups.iter().flat_map(|groups| &groups.busy);
        let owners: Vec<_> = busy
            .map(|(key, group)| (*key, group.owner))
            .filter(|(_, owner)| lost.binary_search(owner).is_ok())
            .collect();
        owners.into_iter().for_each(|(group, owner)| self.release_group(group, owner));
    }
}
