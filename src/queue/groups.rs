//! Message groups: the messages of a group start in order, and only so many of them are out at a time.
//!
//! Each lane is scanned once, as far as consumers need. A group that is under its limits has one *next*
//! message, which is eligible for delivery. Its others wait behind that one, as places rather than messages. A message
//! that has been delivered is *outstanding* until it is settled or ready again, so also while it waits for a retry.
//!
//! With the usual limit of one message and no rate, a delivered message instead stays its group's next until it is
//! settled. That holds the group just as well, and saves a queue with plain groups the record of each delivery.

use std::collections::hash_map::Entry;
use std::ops::ControlFlow;

use xxhash_rust::xxh3::xxh3_64;

use super::dedup::digest;
use super::dispatch::NextMessage;
use super::group_backlog::{GroupBacklog, WaitingMessage};
use super::lane::Peeked;
use super::paging::PagePurpose;
use super::rate::RecentDeliveries;
use super::regroup::{GroupAndArrival, OutstandingMessages};
use super::{Lease, Place, Queue, Turn};
use crate::budget;
use crate::ids::Seq;
use crate::message::amqp10::{AmqpProperty, Sections};
use crate::message::{Message, NativeFormat, Value};
use crate::sys::hash::HashMap;

/// How many runs of messages may wait behind busy groups before the scan goes no further.
const MAX_BLOCKED_RUNS: usize = 1_000_000;
/// How many groups of other priorities the scan may pass.
const MAX_PASSED_GROUPS: usize = 250_000;
/// While no consumer needs it to, the scan stops at this many groups and runs together.
const MAX_SCANNED_AHEAD: usize = 16_384;
/// A table of groups that is no larger than this is never shrunk.
const KEPT_CAPACITY: usize = 4096;
/// These bits of a group's digest say which header it was read from, so a stored digest is trusted only while the queue
/// uses the same header. The lowest bit is clear, which tells it from a digest of data format 1.
const HEADER_BITS: u64 = 0xFFFF;

/// AMQP 1.0's `group-id`.
fn native_group(message: &Message) -> Option<Value<'_>> {
    let sections = Sections::read(message.native(NativeFormat::Amqp10)?).ok()?;
    sections.property(AmqpProperty::GroupId).as_text().map(Value::Text)
}

#[derive(Debug, Default)]
struct Group {
    next: Option<WaitingMessage>,
    behind: GroupBacklog,
    outstanding: u64,
}

impl Group {
    fn is_next(&self, place: Place) -> bool {
        self.next.is_some_and(|next| next.place == place)
    }

    fn is_under(&self, concurrency: u64, recent: Option<&RecentDeliveries>, digest: u64) -> bool {
        self.outstanding < concurrency && recent.is_none_or(|recent| recent.allows_group(digest))
    }
}

#[derive(Debug, Default)]
pub struct Groups {
    /// The header that names a message's group. It is empty if the usual headers do.
    header: Box<str>,
    header_bits: u64,
    /// How many messages of one group may be outstanding.
    pub concurrency: u64,
    /// The groups that have a waiting or an outstanding message, by digest.
    busy: HashMap<u64, Group>,
    /// How many runs of messages wait behind those groups.
    blocked: usize,
    /// Every ready message with a group that arrived before this has joined it.
    newest_scanned: u64,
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
            "" => headers.get("x-group-id").or_else(|| headers.get("JMSXGroupID")).or_else(|| native_group(message)),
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
        if stored & HEADER_BITS != self.header_bits {
            self.outstanding.add_unread(place);
        } else if Self::from_stored(stored) != 0 {
            self.add_outstanding(place, GroupAndArrival { group: stored, arrival: 0 });
        }
    }

    pub fn add_outstanding(&mut self, place: Place, found: GroupAndArrival) {
        self.outstanding.add(place, found);
        if found.group != 0 {
            self.busy.entry(found.group).or_default().outstanding += 1;
        }
    }

    /// Adds a message as its group's newest. Returns whether it is the next one.
    fn join(&mut self, digest: u64, message: WaitingMessage, recent: Option<&RecentDeliveries>) -> bool {
        let group = self.busy.entry(digest).or_default();
        if group.next.is_none() && group.behind.is_empty() && group.is_under(self.concurrency, recent, digest) {
            group.next = Some(message);
        } else if !group.is_next(message.place) {
            group.behind.push_back(message, self.outstanding.newest_from_before, &mut self.blocked);
        }
        group.is_next(message.place)
    }

    /// Returns whether `place`, which has joined before, may be delivered. If it was skipped
    /// while it was out of the queue, it joins again, as the newest.
    fn rejoin(&mut self, digest: u64, place: Place, recent: Option<&RecentDeliveries>) -> bool {
        let is_behind = |group: &Group| !group.is_next(place) && group.behind.contains(place);
        !self.busy.get(&digest).is_some_and(is_behind)
            && self.join(digest, WaitingMessage { place, arrival: 0 }, recent)
    }

    /// Forgets all but the messages that a purge spares.
    pub fn purge(&mut self, purged: impl Fn(Place) -> bool) {
        self.blocked = 0;
        self.outstanding.joined.retain(|place| !purged(*place));
        self.busy.retain(|_, group| {
            group.behind = GroupBacklog::default();
            group.next.take_if(|next| purged(next.place));
            group.next.is_some() || group.outstanding > 0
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
            match self.scan_one(index, turn) {
                ControlFlow::Break(next) => return next,
                ControlFlow::Continue(Some(seq)) if seq >= from => return NextMessage::Found(index, seq),
                ControlFlow::Continue(_) if !turn.step() => return NextMessage::Later,
                ControlFlow::Continue(_) => {}
            }
        }
    }

    /// Sorts one more message into its group, on the way through a lane. Gives its place if it is of that lane and has
    /// become eligible.
    #[inline]
    fn scan_one(&mut self, index: usize, turn: &mut Turn) -> ControlFlow<NextMessage, Option<Seq>> {
        let lane = &self.lanes[index];
        let Some(seq) = lane.ready.first_from(lane.scanned).filter(|&seq| lane.is_visible(seq)) else {
            return ControlFlow::Break(NextMessage::Nothing);
        };
        if turn.is_spent() {
            return ControlFlow::Break(NextMessage::Later);
        }
        let Some((at, Peeked { seq, arrival, group })) = self.oldest_unscanned(index, seq, turn) else {
            return ControlFlow::Break(NextMessage::Later);
        };
        let lane = &mut self.lanes[at];
        let has_room = |groups: &Groups| {
            groups.blocked < MAX_BLOCKED_RUNS && (at == index || groups.busy.len() < MAX_PASSED_GROUPS)
        };
        let Some(groups) = self.groups.as_mut().filter(|groups| lane.is_visible(seq) && has_room(groups)) else {
            return ControlFlow::Break(NextMessage::Nothing);
        };
        lane.scanned = seq + 1;
        let headers = lane.cache.get(seq).map_or(0, |entry| entry.message.properties().as_bytes().len());
        turn.charge(budget::finding_header(headers));
        let place = lane.place(seq);
        let has_joined = !groups.outstanding.joined.is_empty() && groups.outstanding.joined.remove(&place);
        if group != 0 {
            groups.newest_scanned = groups.newest_scanned.max(arrival);
        }
        let is_eligible = match group {
            0 => true,
            _ if has_joined => groups.rejoin(group, place, self.recent.as_deref()),
            _ => groups.join(group, WaitingMessage { place, arrival }, self.recent.as_deref()),
        };
        if is_eligible {
            lane.make_eligible(seq);
        }
        ControlFlow::Continue((is_eligible && at == index).then_some(seq))
    }

    /// Scans on for as long as that takes little memory, as it does in a flood. Otherwise another group's next message
    /// would have to wait while the whole flood is read back.
    pub(super) fn scan_ahead(&mut self, turn: &mut Turn) {
        let may_go_on =
            |groups: &Groups| groups.outstanding.are_known() && groups.blocked + groups.busy.len() < MAX_SCANNED_AHEAD;
        for index in 0..self.lanes.len() {
            while self.groups.as_deref().is_some_and(may_go_on) && self.scan_one(index, turn).is_continue() {
                turn.step();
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

    /// Makes a message that is being delivered outstanding, and lets the next of its group follow if that may.
    #[inline]
    pub(super) fn start_in_group(&mut self, digest: u64, place: Place, arrival: u64) {
        if self.settings.has_group_limits() {
            self.make_outstanding(digest, WaitingMessage { place, arrival });
            self.choose_next(digest);
        }
    }

    fn make_outstanding(&mut self, digest: u64, WaitingMessage { place, arrival }: WaitingMessage) {
        let Some(groups) = &mut self.groups else { return };
        groups.add_outstanding(place, GroupAndArrival { group: digest, arrival });
        groups.busy.entry(digest).or_default().next = None;
    }

    /// Puts a message that has become ready again back in its group.
    pub(super) fn return_to_group(&mut self, index: usize, place: Place, group: u64) {
        let Some(groups) = &mut self.groups else { return };
        let lane = &mut self.lanes[index];
        let is_scanned = place.seq < lane.scanned;
        match groups.outstanding.take(place) {
            None if is_scanned && (group == 0 || groups.rejoin(group, place, self.recent.as_deref())) => {
                lane.make_eligible(place.seq)
            }
            Some(GroupAndArrival { group: 0, .. }) if is_scanned => lane.make_eligible(place.seq),
            None | Some(GroupAndArrival { group: 0, .. }) => {}
            Some(GroupAndArrival { group, arrival }) => {
                self.withdraw_next(group);
                self.wait_again(group, WaitingMessage { place, arrival }, is_scanned);
                self.release_outstanding(group);
            }
        }
    }

    fn wait_again(&mut self, digest: u64, message: WaitingMessage, is_scanned: bool) {
        let Some(groups) = &mut self.groups else { return };
        let behind = &mut groups.busy.entry(digest).or_default().behind;
        // Unless a newer one has joined already, it is left to the scan, which may find older ones first.
        if is_scanned || (1..groups.newest_scanned).contains(&message.arrival) || behind.has_newer_than(message) {
            behind.insert(message, &mut groups.blocked);
            if !is_scanned {
                groups.outstanding.joined.insert(message.place);
            }
        }
    }

    /// Puts a group's next message back among those that wait.
    fn withdraw_next(&mut self, digest: u64) {
        let Some(groups) = &mut self.groups else { return };
        let Some(group) = groups.busy.get_mut(&digest) else { return };
        let Some(next) = group.next.take() else { return };
        group.behind.push_front(next, &mut groups.blocked);
        if let Ok(index) = self.lane_index(next.place.priority) {
            self.lanes[index].eligible.remove(next.place.seq);
        }
    }

    /// Takes a message that is gone out of its group, and lets the next one go if that may.
    pub(super) fn release_group(&mut self, lease: &Lease) {
        let Some(groups) = &mut self.groups else { return };
        let place = lease.place();
        if let Some(GroupAndArrival { group, .. }) = groups.outstanding.take(place) {
            return self.release_outstanding(group);
        }
        let has_joined = !groups.outstanding.joined.is_empty() && groups.outstanding.joined.remove(&place);
        let Some(group) = groups.busy.get_mut(&lease.group) else { return };
        let is_scanned = || self.lanes.iter().any(|lane| lane.priority() == place.priority && place.seq < lane.scanned);
        if group.next.take_if(|next| next.place == place).is_none() && (has_joined || is_scanned()) {
            group.behind.remove(place, &mut groups.blocked);
        }
        self.choose_next(lease.group);
    }

    fn release_outstanding(&mut self, digest: u64) {
        if let Some(group) = self.groups.as_mut().and_then(|groups| groups.busy.get_mut(&digest)) {
            group.outstanding = group.outstanding.saturating_sub(1);
            self.choose_next(digest);
        }
    }

    /// Gives a group a next message, if it is under its limits. A group that has no message left is forgotten.
    pub(super) fn choose_next(&mut self, digest: u64) {
        let Some(groups) = &mut self.groups else { return };
        let Entry::Occupied(mut entry) = groups.busy.entry(digest) else { return };
        let group = entry.get_mut();
        if group.next.is_some() {
            return;
        }
        if group.is_under(groups.concurrency, self.recent.as_deref(), digest) {
            // Messages that are damaged, or that an operator is moving, are skipped here.
            while let Some(next) = group.behind.pop_front(&mut groups.blocked) {
                if let Some(lane) = self.lanes.iter_mut().find(|lane| lane.priority() == next.place.priority)
                    && lane.ready.contains(next.place.seq)
                {
                    group.next = Some(next);
                    lane.make_eligible(next.place.seq);
                    return self.reoffer(next.place);
                }
            }
        }
        if group.outstanding == 0 && group.behind.is_empty() {
            entry.remove();
            if groups.busy.len() < groups.busy.capacity() / 16 && groups.busy.capacity() > KEPT_CAPACITY {
                groups.busy.shrink_to(groups.busy.len() * 2);
            }
        }
    }

    /// Holds every group to limits that have changed.
    pub(super) fn apply_group_limits(&mut self) {
        let Some(groups) = &mut self.groups else { return };
        groups.concurrency = self.settings.group_concurrency.unwrap_or(1);
        let busy = self.groups.iter().flat_map(|groups| &groups.busy);
        let next = busy.filter_map(|(digest, group)| Some((*digest, group.next?)));
        for (digest, message) in Vec::from_iter(next.filter(|(_, message)| !self.is_ready(message.place))) {
            self.make_outstanding(digest, message);
        }
        let Some(groups) = &self.groups else { return };
        let is_affected = |digest: u64, group: &Group| {
            group.next.is_some() != group.is_under(groups.concurrency, self.recent.as_deref(), digest)
        };
        let affected = groups.busy.iter().filter(|(digest, group)| is_affected(**digest, group));
        for digest in Vec::from_iter(affected.map(|(digest, _)| *digest)) {
            self.withdraw_next(digest);
            self.choose_next(digest);
        }
    }

    /// Goes on with the groups whose next messages are among `lost`, which is sorted.
    pub(super) fn release_groups_of(&mut self, lost: &[Place]) {
        let busy = self.groups.iter().flat_map(|groups| &groups.busy);
        let next = busy.filter_map(|(digest, group)| Some((*digest, group.next?.place)));
        let next: Vec<_> = next.filter(|(_, place)| lost.binary_search(place).is_ok()).collect();
        for (group, Place { priority, seq }) in next {
            self.release_group(&Lease { priority, seq, group, ..Lease::default() });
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
            assert_eq!(
                matches!(
                    queue.get(crate::queue::Acking::ByClient, std::task::Waker::noop(), turn),
                    GetOutcome::Message(_)
                ),
                number == 0
            );
            queue.advance(turn);
        }
        assert_eq!((queue.ready.count, queue.groups.unwrap().blocked), (3, 1));
    }
}
