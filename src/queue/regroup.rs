//! Keeping each group in order when a policy switches groups on, or changes their header.
//!
//! The messages that are out at that moment, with a receiver or waiting for a retry, are *earlier* messages. The
//! queue delivers nothing until it knows their groups: receivers report theirs, and the others are read back.
//! Then each of those groups waits until its earlier messages have been settled or have come back.

use std::collections::BTreeMap;

use super::groups::Groups;
use super::lane::Place;
use super::paging::Purpose;
use super::{Lease, Queue, Turn};
use crate::collections::RangeSet;
use crate::store::Seq;
use crate::sys::hash::{HashMap, HashSet};

/// What has been read of an earlier message. Its group is 0 if it has none, or if it could not be read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Learnt {
    pub group: u64,
    pub arrival: u64,
}

#[derive(Debug, Default)]
pub struct Earlier {
    /// How many leases have not been reported.
    unreported: u64,
    /// By priority, those whose groups have to be read from the store. No set is empty.
    unread: BTreeMap<u8, RangeSet>,
    groups: HashMap<Place, Learnt>,
    /// Those that have come back and joined their groups before the scan reached them.
    pub joined: HashSet<Place>,
}

impl Earlier {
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

    /// Forgets an earlier message, and returns what is known of it.
    #[inline]
    pub fn take(&mut self, place: Place) -> Option<Learnt> {
        if self.groups.is_empty() && self.unread.is_empty() {
            return None;
        }
        self.groups.remove(&place).or_else(|| self.remove_unread(place).then(Learnt::default))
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
        groups.earlier.unreported = self.unacked.count;
        let delayed = self.lanes.iter().filter(|lane| !lane.delayed.is_empty());
        groups.earlier.unread = delayed.map(|lane| (lane.priority(), lane.delayed.clone())).collect();
        self.groups = Some(groups);
        // With groups a requeued message keeps its place, so these need no page any more.
        for (lease, outcome) in std::mem::take(&mut self.paging.awaiting).into_values() {
            self.report_lease(&lease);
            self.conclude(lease, outcome, turn);
        }
    }

    /// Whether it delivers nothing until those who hold its leases have called [`Self::report_lease`].
    pub fn awaits_reports(&self) -> bool {
        self.groups.as_ref().is_some_and(|groups| groups.earlier.unreported > 0)
    }

    /// Learns the group of a lease from before the groups changed. Any other lease, or a second report, is ignored.
    #[inline]
    pub fn report_lease(&mut self, lease: &Lease) {
        if lease.grouping != self.grouping {
            self.report_earlier_lease(lease);
        }
    }

    fn report_earlier_lease(&mut self, lease: &Lease) {
        let place = lease.place();
        let Some(groups) = &mut self.groups else { return };
        if groups.earlier.groups.contains_key(&place) || groups.earlier.is_unread(place) {
            return;
        }
        groups.earlier.unreported = groups.earlier.unreported.saturating_sub(1);
        groups.earlier.add_unread(place);
        if !lease.detached {
            let group = groups.group_of(&lease.message);
            self.learn_group(place, Learnt { group, arrival: lease.arrival });
        }
    }

    /// Notes the group of an earlier message, if that was still to be read.
    pub(super) fn learn_group(&mut self, place: Place, learnt: Learnt) {
        let Some(groups) = &mut self.groups else { return };
        if groups.earlier.remove_unread(place) {
            groups.earlier.groups.insert(place, learnt);
            groups.hold_up(learnt.group);
        }
    }

    /// Reads the groups of earlier messages, as far as one turn allows.
    pub(super) fn read_earlier(&mut self, turn: &mut Turn) {
        let Some(groups) = &mut self.groups else { return };
        groups.earlier.unreported = groups.earlier.unreported.min(self.unacked.count);
        while let Some(groups) = &self.groups
            && let Some((&priority, unread)) = groups.earlier.unread.first_key_value()
            && let Some(seq) = unread.first()
            && let Ok(index) = self.lane_index(priority)
            && turn.step()
        {
            let Some(entry) = self.lanes[index].cache.get(seq) else {
                return self.request_page(index, seq, Purpose::Scan, turn);
            };
            let learnt = Learnt { group: groups.group_of(&entry.message), arrival: entry.arrival };
            self.learn_group(Place { priority, seq }, learnt);
        }
        if self.groups.as_mut().is_some_and(|groups| groups.open()) {
            self.wake_waiters();
        }
    }
}
