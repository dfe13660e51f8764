//! Message groups: at most one message of a group is out at a time.
//!
//! Each lane is scanned once, and only as far as consumers need. A message whose group is free
//! becomes the group's *owner* and is eligible for delivery; any other waits behind the owner, as a
//! place rather than a message. The owner stays the owner through requeues and retries.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use xxhash_rust::xxh3::xxh3_64;

use super::dedup::digest;
use super::dispatch::NextMessage;
use super::lane::Peeked;
use super::paging::PagePurpose;
use super::regroup::{GroupAndArrival, OutstandingMessages};
use super::{Place, Queue, Turn};
use crate::budget;
use crate::ids::Seq;
use crate::message::Message;
use crate::sys::hash::HashMap;

/// How many messages may wait behind busy groups before the scan goes no further, and how many
/// groups of other priorities it may pass.
const MAX_AHEAD: usize = 250_000;
/// These bits of a group's digest say which header it was read from, so a stored digest is trusted only while the queue
/// uses the same header. The lowest bit is clear, which tells it from a digest of data format 1.
const HEADER_BITS: u64 = 0xFFFF;

#[derive(Debug, Default)]
struct Group {
    /// `None` only while the group waits for outstanding messages.
    owner: Option<Place>,
    /// The messages that wait for the owner to be settled, oldest first.
    behind: VecDeque<BlockedMessage>,
    /// How many of its messages are out from before the groups changed.
    outstanding: u32,
}

#[derive(Clone, Copy, Debug)]
struct BlockedMessage {
    place: Place,
    arrival: u64,
}

impl BlockedMessage {
    fn is_before(self, other: Self) -> bool {
        if self.place.priority == other.place.priority {
            self.place < other.place
        } else {
            self.arrival < other.arrival
        }
    }
}

impl Group {
    /// Where `place` waits. The places are in order unless their priorities differ.
    fn position(&self, place: Place) -> Option<usize> {
        let found = self.behind.binary_search_by_key(&place, |waiting| waiting.place).ok();
        found.or_else(|| self.behind.iter().position(|waiting| waiting.place == place))
    }
}

#[derive(Debug, Default)]
pub struct Groups {
    /// The header that names a message's group. It is empty if the usual headers do.
    header: Box<str>,
    header_bits: u64,
    /// The groups that have an owner or wait for outstanding messages, by digest.
    busy: HashMap<u64, Group>,
    /// How many messages wait behind those groups.
    blocked: usize,
    pub outstanding: OutstandingMessages,
    /// The groups of all outstanding messages are known.
    is_open: bool,
}

impl Groups {
    pub fn new(header: &str) -> Self {
        let header_bits = xxh3_64(header.as_bytes()) & HEADER_BITS & !1 | 2;
        Self { header: header.into(), header_bits, ..Self::default() }
    }

    pub fn header(&self) -> &str {
        &self.header
    }

    pub fn len(&self) -> usize {
        self.busy.len()
    }

    /// Returns true once: when the groups of the outstanding messages have become known, and deliveries can begin.
    pub fn open(&mut self) -> bool {
        let opens = !self.is_open && self.outstanding.are_known();
        self.is_open |= opens;
        opens
    }

    /// The digest of a message's group, or 0 if it has none. Two groups that happen to have one digest are served as one.
    pub fn group_of(&self, message: &Message) -> u64 {
        let headers = message.properties().headers();
        let name = match &*self.header {
            "" => headers.get("x-group-id").or_else(|| headers.get("JMSXGroupID")),
            header => headers.get(header),
        };
        name.and_then(digest).map_or(0, |digest| (digest as u64 | 1 << 63) & !HEADER_BITS | self.header_bits)
    }

    /// A group as a retry stores it. The header's bits are added even for a message with no group, since a stored 0
    /// means that the group is not known.
    pub fn to_stored(&self, group: u64) -> u64 {
        group | self.header_bits
    }

    pub fn from_stored(stored: u64) -> u64 {
        if stored > HEADER_BITS { stored } else { 0 }
    }

    /// Takes in a message that was waiting for a retry when the broker stopped.
    pub fn recover_delayed(&mut self, stored: u64, place: Place) {
        if stored & HEADER_BITS != self.header_bits || self.busy.contains_key(&stored) {
            self.outstanding.add_unread(place);
        } else if Self::from_stored(stored) != 0 {
            self.join(stored, place, 0);
        }
    }

    /// Makes a group wait for one more outstanding message.
    pub fn add_outstanding(&mut self, group: u64) {
        if group != 0 {
            self.busy.entry(group).or_default().outstanding += 1;
        }
    }

    /// Returns whether `place` is now its group's owner.
    fn join(&mut self, group: u64, place: Place, arrival: u64) -> bool {
        match self.busy.entry(group) {
            Entry::Vacant(free) => {
                free.insert(Group { owner: Some(place), ..Group::default() });
                true
            }
            Entry::Occupied(busy) if busy.get().owner == Some(place) => true,
            Entry::Occupied(busy) => {
                let behind = &mut busy.into_mut().behind;
                let arrival = behind.back().map_or(arrival, |last| last.arrival.max(arrival));
                behind.push_back(BlockedMessage { place, arrival });
                self.blocked += 1;
                false
            }
        }
    }

    /// Returns whether `place`, which has joined before, may be delivered. If it was skipped
    /// while it was out of the queue, it joins again, as the newest.
    fn rejoin(&mut self, group: u64, place: Place) -> bool {
        let is_behind = |group: &Group| group.owner != Some(place) && group.position(place).is_some();
        !self.busy.get(&group).is_some_and(is_behind) && self.join(group, place, 0)
    }

    /// Forgets all but the messages that a purge spares.
    pub fn purge(&mut self, purged: impl Fn(Place) -> bool) {
        self.blocked = 0;
        self.outstanding.joined.retain(|place| !purged(*place));
        self.busy.retain(|_, group| {
            group.behind = VecDeque::new();
            group.owner.take_if(|owner| purged(*owner));
            group.owner.is_some() || group.outstanding > 0
        });
    }
}

impl Queue {
    /// The first eligible place from `from` on, scanning further if there is none yet.
    pub(super) fn eligible_from(&mut self, index: usize, from: Seq, turn: &mut Turn) -> NextMessage {
        if self.groups.as_ref().is_some_and(|groups| !groups.outstanding.are_known()) {
            return if self.ready.count > 0 { NextMessage::Later } else { NextMessage::Nothing };
        } else if let Some(seq) = self.lanes[index].eligible.first_from(from) {
            return NextMessage::Found(index, seq);
        }
        loop {
            let lane = &self.lanes[index];
            let Some(seq) = lane.ready.first_from(lane.scanned).filter(|&seq| lane.is_visible(seq)) else {
                return NextMessage::Nothing;
            };
            if turn.is_spent() {
                return NextMessage::Later;
            }
            let Some((at, Peeked { seq, arrival, group })) = self.oldest_unscanned(index, seq, turn) else {
                return NextMessage::Later;
            };
            let lane = &mut self.lanes[at];
            let has_room =
                |groups: &Groups| groups.blocked < MAX_AHEAD && (at == index || groups.busy.len() < MAX_AHEAD);
            let Some(groups) = self.groups.as_mut().filter(|groups| lane.is_visible(seq) && has_room(groups)) else {
                return NextMessage::Nothing;
            };
            lane.scanned = seq + 1;
            let headers = lane.cache.get(seq).map_or(0, |entry| entry.message.properties().as_bytes().len());
            turn.charge(budget::finding_header(headers));
            let place = lane.place(seq);
            let has_joined = !groups.outstanding.joined.is_empty() && groups.outstanding.joined.remove(&place);
            let is_eligible = match group {
                0 => true,
                _ if has_joined => groups.rejoin(group, place),
                _ => groups.join(group, place, arrival),
            };
            if is_eligible {
                lane.make_eligible(seq);
                if at == index && seq >= from {
                    return NextMessage::Found(index, seq);
                }
            }
            if !turn.step() {
                return NextMessage::Later;
            }
        }
    }

    /// What to scan on the way to `seq`: a lane's index and a message of it. A message joins its group after all
    /// older ones, whatever their priorities. `None` means that a page is on its way.
    fn oldest_unscanned(&mut self, index: usize, seq: Seq, turn: &mut Turn) -> Option<(usize, Peeked)> {
        let mut oldest_lane = index;
        let mut oldest = self.peek_or_request(index, seq, turn)?;
        if oldest.group != 0 && self.lanes.len() > 1 {
            turn.charge(self.lanes.len() as u64);
            for other in 0..self.lanes.len() {
                let Some(seq) = self.lanes[other].ready.first_from(self.lanes[other].scanned) else { continue };
                let peeked = self.peek_or_request(other, seq, turn)?;
                if (peeked.arrival, other) < (oldest.arrival, oldest_lane) {
                    oldest_lane = other;
                    oldest = peeked;
                }
            }
        }
        Some((oldest_lane, oldest))
    }

    fn peek_or_request(&mut self, index: usize, seq: Seq, turn: &mut Turn) -> Option<Peeked> {
        let peeked = self.peek(index, seq);
        if peeked.is_none() {
            self.request_page(index, seq, PagePurpose::Scan, turn);
        }
        peeked
    }

    /// Puts a message that has become ready again back in its group.
    pub(super) fn return_to_group(&mut self, index: usize, place: Place, group: u64) {
        let Some(groups) = &mut self.groups else { return };
        let lane = &mut self.lanes[index];
        let is_scanned = place.seq < lane.scanned;
        match groups.outstanding.take(place) {
            None if is_scanned && (group == 0 || groups.rejoin(group, place)) => lane.make_eligible(place.seq),
            Some(GroupAndArrival { group: 0, .. }) if is_scanned => lane.make_eligible(place.seq),
            None | Some(GroupAndArrival { group: 0, .. }) => {}
            Some(GroupAndArrival { group, arrival }) => {
                let behind = &mut groups.busy.entry(group).or_default().behind;
                let returned = BlockedMessage { place, arrival };
                // Unless a newer one waits already, it is left to the scan, which may find older ones first.
                if is_scanned || behind.back().is_some_and(|last| !last.is_before(returned)) {
                    behind.insert(behind.partition_point(|other| other.is_before(returned)), returned);
                    groups.blocked += 1;
                    if !is_scanned {
                        groups.outstanding.joined.insert(place);
                    }
                }
                self.release_outstanding(group);
            }
        }
    }

    /// Takes a message that is gone out of its group. If it was the owner, the next one takes over.
    pub(super) fn release_group(&mut self, group: u64, place: Place) {
        let Some(groups) = &mut self.groups else { return };
        if let Some(GroupAndArrival { group, .. }) = groups.outstanding.take(place) {
            return self.release_outstanding(group);
        }
        let has_joined = !groups.outstanding.joined.is_empty() && groups.outstanding.joined.remove(&place);
        let Some(busy) = groups.busy.get_mut(&group) else { return };
        if busy.owner.take_if(|owner| *owner == place).is_some() {
            return self.choose_owner(group);
        }
        let is_scanned = self.lanes.iter().any(|lane| lane.priority() == place.priority && place.seq < lane.scanned);
        if (is_scanned || has_joined)
            && let Some(position) = busy.position(place)
        {
            busy.behind.remove(position);
            groups.blocked -= 1;
        }
    }

    fn release_outstanding(&mut self, group: u64) {
        if let Some(busy) = self.groups.as_mut().and_then(|groups| groups.busy.get_mut(&group)) {
            busy.outstanding = busy.outstanding.saturating_sub(1);
            self.choose_owner(group);
        }
    }

    /// Lets a group's next message go, if the group waits for none. A group with no next message is forgotten.
    fn choose_owner(&mut self, group: u64) {
        let Some(groups) = &mut self.groups else { return };
        let Entry::Occupied(mut busy) = groups.busy.entry(group) else { return };
        if busy.get().owner.is_some() || busy.get().outstanding > 0 {
            return;
        }
        // Messages that are damaged, or that an operator is moving, are skipped here.
        while let Some(BlockedMessage { place: next, .. }) = busy.get_mut().behind.pop_front() {
            groups.blocked -= 1;
            if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.priority() == next.priority)
                && lane.ready.contains(next.seq)
            {
                busy.get_mut().owner = Some(next);
                lane.make_eligible(next.seq);
                return self.reoffer(next);
            }
        }
        busy.remove();
    }

    /// Passes on the groups whose owners are among `lost`, which is sorted.
    pub(super) fn release_groups_of(&mut self, lost: &[Place]) {
        let busy = self.groups.iter().flat_map(|groups| &groups.busy);
        let owners = busy.filter_map(|(key, group)| Some((*key, group.owner?)));
        let owners: Vec<_> = owners.filter(|(_, owner)| lost.binary_search(owner).is_ok()).collect();
        for (group, owner) in owners {
            self.release_group(group, owner);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{FieldTable, Properties, Value};
    use crate::queue::{Admission, Admitted, GetOutcome, Settings};
    use crate::store::OwnerId;
    use crate::time::Timestamp;

    #[test]
    fn messages_dropped_from_behind_a_stuck_group_stop_counting_towards_the_limit() {
        let settings = Settings { groups: Some("".into()), max_length: Some(3), ..Settings::default() };
        let mut queue = Queue::new(OwnerId::new(1), false, settings, Timestamp::new(1));
        let turn = &mut Turn::default();
        turn.now = Timestamp::new(1);
        turn.allowance = usize::MAX;
        let headers = FieldTable::new().with("x-group-id", Value::text("stuck"));
        let message = Message::new(b"", b"", Properties::trusted(&[0, 0]), b"").with_headers(headers.view());
        for number in 0..20 {
            assert_ne!(queue.enqueue(message.clone(), Admission::default(), turn), Admitted::Refused);
            assert_eq!(matches!(queue.get(false, std::task::Waker::noop(), turn), GetOutcome::Message(_)), number == 0);
            queue.advance(turn);
        }
        assert_eq!((queue.ready.count, queue.groups.unwrap().blocked), (3, 3));
    }
}
