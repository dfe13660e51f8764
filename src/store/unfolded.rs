//! Operations that have not reached the tables, merged: a message that is enqueued and settled
//! while it is here is never written.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use bytes::Bytes;

use super::ops::Op;
use super::{Item, LaneId, MESSAGE_WEIGHT, OwnerId, Seq};
use crate::sys::hash::HashMap;

#[derive(Debug)]
struct UnfoldedItem {
    /// The journal entry that enqueued it.
    index: u64,
    settled: bool,
    item: Item,
}

#[derive(Debug, Default)]
pub struct LaneChanges {
    /// In order of sequence number.
    waiting: VecDeque<UnfoldedItem>,
    /// The sequence number after the last one used.
    pub end: Seq,
    /// These two apply to what the tables already hold.
    pub settled: Vec<Range<Seq>>,
    pub returns: BTreeMap<Seq, u32>,
}

impl LaneChanges {
    /// The unsettled messages that entries through `index` enqueued.
    pub fn items_through(&self, index: u64) -> impl Iterator<Item = &Item> {
        let due = self.waiting.iter().take_while(move |waiting| waiting.index <= index);
        due.filter(|waiting| !waiting.settled).map(|waiting| &waiting.item)
    }

    fn position(&self, seq: Seq) -> usize {
        self.waiting.partition_point(|waiting| waiting.item.seq < seq)
    }
}

#[derive(Debug, Default)]
pub struct Unfolded {
    pub lanes: HashMap<LaneId, LaneChanges>,
    pub records: BTreeMap<Vec<u8>, Option<Bytes>>,
    pub dropped: Vec<OwnerId>,
    /// The weight of the messages that would be written.
    message_weight: usize,
    /// A message has been settled here since the last fold.
    pub has_spared_messages: bool,
}

impl Unfolded {
    pub fn is_empty(&self) -> bool {
        self.lanes.is_empty() && self.records.is_empty() && self.dropped.is_empty()
    }

    /// Roughly how much memory writing all of it would free.
    pub fn weight(&self) -> usize {
        self.message_weight + self.records.len() * 256
    }

    pub fn absorb(&mut self, index: u64, op: Op) {
        match op {
            Op::Enqueue(lane, item) => {
                self.message_weight += item.payload.len() + MESSAGE_WEIGHT;
                let changes = self.lanes.entry(lane).or_default();
                // Only scratch is written out of order.
                let at = if item.seq < changes.end { changes.position(item.seq) } else { changes.waiting.len() };
                changes.end = changes.end.max(item.seq + 1);
                changes.waiting.insert(at, UnfoldedItem { index, settled: false, item });
            }
            Op::Settle(lane, range) => {
                let changes = self.lanes.entry(lane).or_default();
                let within = changes.position(range.start)..changes.position(range.end);
                let found_all = within.len() as u64 == range.end - range.start;
                for waiting in changes.waiting.range_mut(within).filter(|waiting| !waiting.settled) {
                    waiting.settled = true;
                    self.has_spared_messages = true;
                    self.message_weight -= std::mem::take(&mut waiting.item.payload).len() + MESSAGE_WEIGHT;
                }
                while changes.waiting.pop_front_if(|waiting| waiting.settled).is_some() {}
                match changes.settled.last_mut() {
                    _ if found_all => {}
                    Some(last) if last.end == range.start => last.end = range.end,
                    _ => changes.settled.push(range),
                }
            }
            Op::Returns(lane, seq, returns) => {
                let changes = self.lanes.entry(lane).or_default();
                let at = changes.position(seq);
                match changes.waiting.get_mut(at).filter(|waiting| waiting.item.seq == seq) {
                    Some(waiting) => waiting.item.returns = returns,
                    None => {
                        changes.returns.insert(seq, returns);
                    }
                }
            }
            Op::Record(key, value) => {
                self.records.insert(key, value);
            }
            Op::DropOwner(owner) => self.dropped.push(owner),
        }
    }

    /// Forgets what the tables now hold: everything but the messages enqueued after entry `index`.
    /// Returns each lane that gained messages, with the sequence number after them.
    pub fn retire_through(&mut self, index: u64) -> Vec<(LaneId, Seq)> {
        let mut gained = Vec::new();
        let dropped = std::mem::take(&mut self.dropped);
        let dropped: crate::sys::hash::HashSet<_> = dropped.into_iter().collect();
        self.records.clear();
        self.has_spared_messages = false;
        self.lanes.retain(|lane, changes| {
            let mut end = None;
            let all = dropped.contains(&lane.owner);
            while let Some(waiting) = changes.waiting.pop_front_if(|waiting| all || waiting.index <= index) {
                self.message_weight -= if waiting.settled { 0 } else { waiting.item.payload.len() + MESSAGE_WEIGHT };
                end = Some(waiting.item.seq + 1);
            }
            if let Some(end) = end {
                gained.push((*lane, end));
            }
            changes.settled.clear();
            changes.returns.clear();
            !changes.waiting.is_empty()
        });
        self.lanes.shrink_to(64);
        gained
    }
}
