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

/// How many messages may wait behind busy groups before the scan goes no further, and how many
/// groups of other priorities it may pass.
const MAX_AHEAD: usize = 250_000;

#[derive(Debug)]
struct Group {
    owner: Place,
    behind: VecDeque<Place>,
}

impl Group {
    /// Where `place` waits. The places are in order unless their priorities differ.
    fn position(&self, place: Place) -> Option<usize> {
        self.behind.binary_search(&place).ok().or_else(|| self.behind.iter().position(|other| *other == place))
    }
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
        let waits = self.busy.get(&group).is_some_and(|group| group.owner != place && group.position(place).is_some());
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
            let Some(seq) = lane.ready.first_from(lane.scanned).filter(|&seq| lane.is_visible(seq)) else {
                return Next::Nothing;
            };
            let oldest = self.oldest_unscanned(index, seq, turn);
            let Next::Found(at, seq) = oldest else { return oldest };
            let lane = &self.lanes[at];
            let has_room =
                |groups: &Groups| groups.blocked < MAX_AHEAD && (at == index || groups.busy.len() < MAX_AHEAD);
            let Some(entry) =
                lane.cache.get(seq).filter(|_| lane.is_visible(seq) && self.groups.as_deref().is_some_and(has_room))
            else {
                return Next::Nothing;
            };
            let (group, lane) = (self.group_of(&entry.message), &mut self.lanes[at]);
            lane.scanned = seq + 1;
            if group == 0 || self.groups.as_mut().is_some_and(|groups| groups.join(group, lane.place(seq))) {
                lane.eligible.insert(seq..seq + 1);
                if at == index {
                    return Next::Found(index, seq);
                }
            }
            if !turn.step() {
                return Next::Later;
            }
        }
    }

    /// What to scan on the way to `seq`. A message joins its group after all older ones, whatever their priorities.
    fn oldest_unscanned(&mut self, index: usize, seq: Seq, turn: &mut Turn) -> Next {
        let Some(entry) = self.lanes[index].cache.get(seq) else {
            self.request_page(index, seq, Purpose::Scan, turn);
            return Next::Later;
        };
        if self.lanes.len() == 1 || self.group_of(&entry.message) == 0 {
            return Next::Found(index, seq);
        }
        let mut oldest = (entry.arrival, index, seq);
        for (other, lane) in self.lanes.iter().enumerate() {
            let Some(seq) = lane.ready.first_from(lane.scanned) else { continue };
            let Some(entry) = lane.cache.get(seq) else {
                self.request_page(other, seq, Purpose::Scan, turn);
                return Next::Later;
            };
            oldest = oldest.min((entry.arrival, other, seq));
        }
        Next::Found(oldest.1, oldest.2)
    }

    /// Takes a message that is gone out of its group. If it was the owner, the next one takes over.
    pub(super) fn release_group(&mut self, group: u64, place: Place) {
        let Some(groups) = &mut self.groups else { return };
        let Entry::Occupied(mut busy) = groups.busy.entry(group) else { return };
        if busy.get().owner != place {
            let scanned = self.lanes.iter().any(|lane| lane.priority() == place.priority && place.seq < lane.scanned);
            if scanned && let Some(position) = busy.get().position(place) {
                busy.get_mut().behind.remove(position);
                groups.blocked -= 1;
            }
            return;
        }
        // Messages that are damaged, or that an operator is moving, are skipped here.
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{FieldTable, Properties, Value};
    use crate::queue::{Admission, Got, Settings};

    #[test]
    fn messages_dropped_from_behind_a_stuck_group_stop_counting_towards_the_limit() {
        let settings = Settings { groups: Some("".into()), max_length: Some(3), ..Settings::default() };
        let (mut queue, turn) = (Queue::new(1, false, settings, 1), &mut Turn::default());
        turn.now = 1;
        let headers = FieldTable::new().with("x-group-id", Value::text("stuck"));
        let message = Message::new(b"", b"", Properties::trusted(&[0, 0]), b"").with_headers(headers.view());
        for number in 0..20 {
            queue.enqueue(message.clone(), Admission::default(), turn);
            assert_eq!(matches!(queue.get(false, std::task::Waker::noop(), turn), Got::Message(_)), number == 0);
            queue.advance(turn);
        }
        assert_eq!((queue.ready.count, queue.groups.unwrap().blocked), (3, 3));
    }
}
