//! A lane: the messages of one priority, numbered in order of arrival.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::watermark::{StoredWatermark, Watermark};
use crate::collections::{RangeSet, SeqMap};
use crate::ids::{Seq, Ticket};
use crate::message::Message;
use crate::store::LaneId;
use crate::time::{Millis, Timestamp};

/// An arrival is a time in milliseconds, shifted by this to make room for order within one.
const ARRIVAL_SHIFT: u32 = 10;

/// The first arrival that a message enqueued at `time` can have.
#[inline(always)]
pub fn first_arrival_at(time: Timestamp) -> u64 {
    time.get().saturating_mul(1 << ARRIVAL_SHIFT)
}

#[inline(always)]
pub fn time_of_arrival(arrival: u64) -> Timestamp {
    Timestamp::new(arrival >> ARRIVAL_SHIFT)
}

/// Where a message is in its queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Place {
    pub priority: u8,
    pub seq: Seq,
}

/// A message in memory.
#[derive(Clone, Debug)]
pub struct CachedMessage {
    pub message: Message,
    pub arrival: u64,
    /// The size of its body.
    pub size: u32,
    /// How often it has been requeued.
    pub returns: u32,
    /// It is in the journal or the tables.
    pub persistent: bool,
    /// It is in scratch.
    pub spilled: bool,
}

impl CachedMessage {
    #[inline]
    pub fn time(&self) -> Timestamp {
        time_of_arrival(self.arrival)
    }
}

/// The memory that keeping `message` in a queue takes.
#[inline]
pub fn weight(message: &Message) -> usize {
    message.bytes().len() + size_of::<(Seq, CachedMessage)>()
}

/// What is remembered of a lane's first message, so that it need not stay in memory.
#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub seq: Seq,
    pub arrival: u64,
    pub expiration: Option<Millis>,
}

/// What is remembered of a message that is compared with those of other lanes, so that it need not stay in memory.
#[derive(Clone, Copy, Debug)]
pub struct Peeked {
    pub seq: Seq,
    pub arrival: u64,
    pub group: u64,
}

#[derive(Debug)]
pub struct Lane {
    pub id: LaneId,
    /// Below `recovered_end` this may include places that hold nothing, until they are paged in.
    pub ready: RangeSet,
    /// The messages that wait for a retry.
    pub delayed: RangeSet,
    /// Dead letters that wait on a shelf.
    pub dead: RangeSet,
    /// The next place to use.
    pub end: Seq,
    /// What `end` was when the broker started.
    pub recovered_end: Seq,
    /// The messages before this may have been delivered before a crash, so they are flagged as redelivered.
    pub redelivered_below: Seq,
    pub watermark: Watermark,
    /// The persistent messages before this can be paged in.
    pub folded: Seq,
    pub cache: SeqMap<Seq, CachedMessage>,
    /// The weight of the cache.
    pub resident: usize,
    /// The return counts of messages that are not in the cache.
    pub returns: BTreeMap<Seq, u32>,
    pub head: Option<Head>,
    pub peeked: Option<Peeked>,
    /// The last page read for the head of the lane.
    pub last_page: Range<Seq>,
    /// Messages from a place on are hidden until a ticket passes.
    fences: VecDeque<(Seq, Ticket)>,
    /// The messages that have come into view and have not been offered to the consumers yet. They do not expire.
    pub just_shown: Range<Seq>,
    /// With message groups, the ready messages that may be delivered because their groups are free.
    pub eligible: RangeSet,
    /// With message groups, the messages before this have been sorted into their groups.
    pub scanned: Seq,
}

impl Lane {
    pub fn new(id: LaneId) -> Self {
        Self {
            id,
            ready: RangeSet::default(),
            delayed: RangeSet::default(),
            dead: RangeSet::default(),
            end: Seq::FIRST,
            recovered_end: Seq::FIRST,
            redelivered_below: Seq::FIRST,
            watermark: Watermark::default(),
            folded: Seq::FIRST,
            cache: SeqMap::default(),
            resident: 0,
            returns: BTreeMap::new(),
            head: None,
            peeked: None,
            last_page: Seq::FIRST..Seq::FIRST,
            fences: VecDeque::new(),
            just_shown: Range::default(),
            eligible: RangeSet::default(),
            scanned: Seq::FIRST,
        }
    }

    pub fn recover(&mut self, places: Range<Seq>, stored: StoredWatermark) {
        self.end = places.end;
        self.recovered_end = places.end;
        self.folded = places.end;
        self.redelivered_below = stored.flagged_below;
        self.watermark = Watermark::recovered(stored.watermark);
        self.ready.insert(places);
    }

    #[inline]
    pub fn priority(&self) -> u8 {
        self.id.lane as u8
    }

    #[inline]
    pub fn place(&self, seq: Seq) -> Place {
        Place { priority: self.priority(), seq }
    }

    #[inline(always)]
    pub fn keep(&mut self, seq: Seq, entry: CachedMessage) {
        self.resident += weight(&entry.message);
        self.cache.insert(seq, entry);
    }

    #[inline(always)]
    pub fn uncache(&mut self, seq: Seq) -> Option<CachedMessage> {
        let entry = self.cache.remove(seq)?;
        self.resident -= weight(&entry.message);
        Some(entry)
    }

    pub fn make_eligible(&mut self, seq: Seq) {
        if !self.eligible.contains(seq) {
            self.eligible.insert(seq..seq + 1);
        }
    }

    /// Hides the messages from `seq` on until `ticket` passes.
    #[inline]
    pub fn fence(&mut self, seq: Seq, ticket: Ticket) {
        if self.fences.back().is_none_or(|&(_, last)| last < ticket) {
            self.fences.push_back((seq, ticket));
        }
    }

    /// Returns whether any messages have just come into view.
    #[inline]
    pub fn lift_fences(&mut self, committed: Ticket) -> bool {
        while let Some((seq, _)) = self.fences.pop_front_if(|(_, ticket)| *ticket <= committed) {
            let start = if self.just_shown.is_empty() { seq } else { self.just_shown.start };
            self.just_shown = start..self.fences.front().map_or(self.end, |&(hidden, _)| hidden);
        }
        !self.just_shown.is_empty()
    }

    #[inline]
    pub fn first_hidden(&self) -> Option<Seq> {
        self.fences.front().map(|&(hidden, _)| hidden)
    }

    /// How many places are hidden.
    pub fn hidden_count(&self) -> u64 {
        self.first_hidden().map_or(0, |hidden| self.end - hidden)
    }

    pub fn awaited_ticket(&self) -> Option<Ticket> {
        self.fences.front().map(|&(_, ticket)| ticket)
    }

    #[inline]
    pub fn is_visible(&self, seq: Seq) -> bool {
        self.first_hidden().is_none_or(|hidden| seq < hidden)
    }
}
