//! Going through the ready messages in order, a slice at a time, for operators who peek and move.

use std::task::Waker;

use super::lane::{time_of_arrival, weight};
use super::paging::PagePurpose;
use super::{Lease, Place, Queue, Turn};
use crate::ids::Seq;
use crate::message::Message;
use crate::selector::Filter;
use crate::time::Timestamp;

/// The most bytes that one slice takes out.
const SLICE_BYTES: usize = 1 << 20;

/// A position in the messages that a queue held when the browsing began.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Browse {
    /// What is left of the lanes. The last stretch comes next.
    remaining: Vec<(u8, std::ops::Range<Seq>)>,
}

/// A ready message as an operator sees it.
#[derive(Clone, Debug)]
pub struct Browsed {
    pub message: Message,
    /// The priority of its lane.
    pub lane: u8,
    pub redelivered: bool,
    pub enqueued_at: Timestamp,
}

/// What to do with a message that is browsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrowseChoice {
    Leave,
    /// Lease it, to be settled with `Ack` or `Restore` at once.
    Take,
    /// End the slice, and begin the next with this message.
    Pause,
    Stop,
}

impl Browse {
    pub fn is_done(&self) -> bool {
        self.remaining.is_empty()
    }

    /// Leaves out the places before `start`, in a queue that has one lane.
    pub fn skipping_to(mut self, start: Seq) -> Self {
        for (_, range) in &mut self.remaining {
            range.start = start.min(range.end);
        }
        self
    }
}

impl Queue {
    pub fn start_browsing(&self) -> Browse {
        Browse { remaining: self.stretches().into_iter().rev().collect() }
    }

    /// When the oldest of the lanes' first messages was enqueued.
    pub fn oldest_head(&self) -> Option<Timestamp> {
        self.lanes
            .iter()
            .filter_map(|lane| lane.head.filter(|head| lane.ready.first() == Some(head.seq)))
            .map(|head| time_of_arrival(head.arrival))
            .min()
    }

    /// The earliest `timestamp` property of the lanes' first messages that are in memory.
    pub fn head_timestamp(&self) -> Option<u64> {
        self.lanes.iter().filter_map(|lane| lane.cache.get(lane.ready.first()?)?.message.properties().timestamp()).min()
    }

    /// Shows `choose` what `filter` accepts of the next slice. Unless that was the last, `waker` is woken when there is more.
    pub fn browse(
        &mut self,
        browse: &mut Browse,
        waker: &Waker,
        turn: &mut Turn,
        filter: Option<&Filter>,
        mut choose: impl FnMut(Browsed) -> BrowseChoice,
    ) -> Vec<Lease> {
        let mut taken = Vec::new();
        let mut bytes = 0;
        while let Some((priority, range)) = browse.remaining.last_mut() {
            let index = self.lane_for(*priority);
            let lane = &self.lanes[index];
            let Some(seq) = lane.ready.first_from(range.start).filter(|seq| range.contains(seq)) else {
                browse.remaining.pop();
                continue;
            };
            self.paging.note_reader(Some(Place { priority: *priority, seq }));
            let Some(entry) = lane.cache.get(seq).filter(|_| lane.is_visible(seq)) else {
                if lane.is_visible(seq) {
                    self.request_page(index, seq, PagePurpose::Scan, turn);
                }
                self.wait(waker);
                break;
            };
            if bytes >= SLICE_BYTES || !turn.step() {
                waker.wake_by_ref();
                break;
            }
            range.start = seq + 1;
            if let Some(filter) = filter {
                turn.charge(filter.cost(&entry.message));
                if !filter.matches_message(&entry.message) {
                    continue;
                }
            }
            let redelivered = entry.returns > 0 || seq < lane.redelivered_below;
            match choose(Browsed {
                message: entry.message.clone(),
                lane: *priority,
                redelivered,
                enqueued_at: entry.time(),
            }) {
                BrowseChoice::Leave => {}
                BrowseChoice::Pause => {
                    range.start = seq;
                    waker.wake_by_ref();
                    break;
                }
                BrowseChoice::Stop => browse.remaining.clear(),
                BrowseChoice::Take => {
                    let Some(lease) = self.take(index, seq) else { continue };
                    bytes += weight(&lease.message);
                    self.unacked.add(lease.size);
                    self.consumers.held_by_others.add(1, turn.now);
                    self.paging.leased += weight(&lease.message);
                    taken.push(lease);
                }
            }
        }
        taken
    }
}
