//! Keeping each group in order when a policy switches groups on, or changes their header.
//!
//! The messages that are with a receiver or waiting for a retry at that moment are outstanding, as later deliveries are.
//! The queue delivers nothing until it knows their groups: receivers report theirs, and the others are read back from
//! the store.

use std::collections::BTreeMap;

use super::groups::Groups;
use super::paging::PagePurpose;
use super::{Lease, Place, Queue, Turn};
use crate::collections::RangeSet;
use crate::ids::Seq;
use crate::sys::hash::{HashMap, HashSet};

/// What has been read of an outstanding message. Its group is 0 if it has none, or if it could not be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct GroupAndArrival {
    pub group: u64,
    pub arrival: u64,
}

#[derive(Debug, Default)]
pub struct OutstandingMessages {
    /// How many leases have not been reported.
    unreported: u64,
    /// By priority, those whose groups have to be read from the store. No set is empty.
    unread: BTreeMap<u8, RangeSet>,
    groups: HashMap<Place, GroupAndArrival>,
    /// Those that have come back and joined their groups before the scan reached them.
    pub joined: HashSet<Place>,
    /// The latest arrival among those from before the groups changed. Only they can be newer than a waiting message.
    pub newest_from_before: u64,
}

impl OutstandingMessages {
    pub fn add(&mut self, place: Place, found: GroupAndArrival) {
        self.groups.insert(place, found);
    }

    pub fn add_unread(&mut self, place: Place) {
        self.unread.entry(place.priority).or_default().insert(place.seq..place.seq + 1);
    }

    pub fn is_unread(&self, place: Place) -> bool {
        self.unread.get(&place.priority).is_some_and(|unread| unread.contains(place.seq))
    }

    fn remove_unread(&mut self, place: Place) -> bool {
        let Some(unread) = self.unread.get_mut(&place.priority) else { return false };
        let removed = unread.remove(place.seq);
        if unread.is_empty() {
            self.unread.remove(&place.priority);
        }
        removed
    }

    /// Forgets an outstanding message, and returns what is known of it.
    #[inline]
    pub fn take(&mut self, place: Place) -> Option<GroupAndArrival> {
        if self.groups.is_empty() && self.unread.is_empty() {
            return None;
        }
        if let Some(known) = self.groups.remove(&place) {
            return Some(known);
        }
        if self.remove_unread(place) { Some(GroupAndArrival::default()) } else { None }
    }

    pub fn are_known(&self) -> bool {
        self.unreported == 0 && self.unread.is_empty()
    }
}

impl Queue {
    /// Starts the groups over, if the settings have changed what a group is.
    pub(super) fn configure_groups(&mut self, turn: &mut Turn) {
        if self.settings.groups.as_deref() == self.groups.as_ref().map(|groups| groups.header()) {
            return;
        }
        if let Some(old) = self.groups.take() {
            turn.discard(old.len(), old);
        }
        for lane in &mut self.lanes {
            lane.eligible = RangeSet::default();
            lane.scanned = Seq::FIRST;
            lane.peeked = None;
        }
        self.rewind_scans();
        let Some(header) = &self.settings.groups else { return };
        let mut groups = Box::new(Groups::new(header));
        self.grouping = self.grouping.wrapping_add(1);
        groups.outstanding.unreported = self.unacked.count;
        for lane in self.lanes.iter().filter(|lane| !lane.delayed.is_empty()) {
            groups.outstanding.unread.insert(lane.priority(), lane.delayed.clone());
        }
        self.groups = Some(groups);
        self.apply_group_limits();
        // With groups a requeued message keeps its place, so these need no page any more.
        for (lease, outcome) in std::mem::take(&mut self.paging.awaiting).into_values() {
            self.report_lease(&lease);
            self.conclude(lease, outcome, turn);
        }
    }

    /// Whether it delivers nothing until those who hold its leases have called [`Self::report_lease`].
    pub fn awaits_reports(&self) -> bool {
        self.groups.as_ref().is_some_and(|groups| groups.outstanding.unreported > 0)
    }

    /// Records the group of a lease from before the groups changed. Any other lease, or a second report, is ignored.
    #[inline]
    pub fn report_lease(&mut self, lease: &Lease) {
        if lease.grouping != self.grouping {
            self.report_outstanding_lease(lease);
        }
    }

    fn report_outstanding_lease(&mut self, lease: &Lease) {
        let place = lease.place();
        let Some(groups) = &mut self.groups else { return };
        if groups.outstanding.groups.contains_key(&place) || groups.outstanding.is_unread(place) {
            return;
        }
        groups.outstanding.unreported = groups.outstanding.unreported.saturating_sub(1);
        groups.outstanding.add_unread(place);
        if !lease.detached {
            let group = groups.group_of(&lease.message);
            self.record_group(place, GroupAndArrival { group, arrival: lease.arrival });
        }
    }

    /// Notes the group of an outstanding message, if that was still to be read.
    pub(super) fn record_group(&mut self, place: Place, found: GroupAndArrival) {
        let Some(groups) = &mut self.groups else { return };
        if groups.outstanding.remove_unread(place) {
            groups.outstanding.newest_from_before = found.arrival.max(groups.outstanding.newest_from_before);
            groups.add_outstanding(place, found);
        }
    }

    /// Reads the groups of outstanding messages, as far as one turn allows.
    pub(super) fn read_outstanding_groups(&mut self, turn: &mut Turn) {
        let Some(groups) = &mut self.groups else { return };
        groups.outstanding.unreported = groups.outstanding.unreported.min(self.unacked.count);
        while let Some(groups) = &self.groups
            && let Some((&priority, unread)) = groups.outstanding.unread.first_key_value()
            && let Some(seq) = unread.first()
            && let Ok(index) = self.lane_index(priority)
            && turn.step()
        {
            let Some(entry) = self.lanes[index].cache.get(seq) else {
                return self.request_page(index, seq, PagePurpose::Scan, turn);
            };
            let found = GroupAndArrival { group: groups.group_of(&entry.message), arrival: entry.arrival };
            self.record_group(Place { priority, seq }, found);
        }
        if self.groups.as_mut().is_some_and(|groups| groups.open()) {
            self.wake_waiters();
        }
    }
}
