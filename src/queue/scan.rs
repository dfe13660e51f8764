//! Finding messages for the consumers that do not take the head: those that have a filter, and those that read a stream.

use super::dispatch::NextMessage;
use super::lane::CachedMessage;
use super::paging::PagePurpose;
use super::stream::StreamSelection;
use super::{ConsumerKey, Place, Queue, Turn};
use crate::collections::RangeSet;
use crate::ids::Seq;
use crate::selector::Filter;

/// When reoffered places times scanning consumers is more than this, each consumer's cursor moves back to the first
/// such place instead of noting every one.
const MAX_REOFFERS: usize = 50_000;

/// How far a consumer that skips messages has looked, so that it reads each only once.
#[derive(Debug)]
pub(super) struct Scan {
    filter: Option<Filter>,
    stream: Option<StreamSelection>,
    cursors: Vec<ScanCursor>,
}

/// A scan's position in one lane.
#[derive(Debug, Default)]
pub(super) struct ScanCursor {
    pub priority: u8,
    pub next: Seq,
    /// Places before `next` that have become available since it passed them.
    again: RangeSet,
}

impl Scan {
    pub fn new(filter: Option<Filter>, stream: Option<StreamSelection>) -> Self {
        Self { filter, stream, cursors: Vec::new() }
    }

    pub fn cursor(&mut self, priority: u8) -> &mut ScanCursor {
        let index = self.cursors.binary_search_by_key(&priority, |cursor| cursor.priority).unwrap_or_else(|index| {
            self.cursors.insert(index, ScanCursor { priority, ..ScanCursor::default() });
            index
        });
        &mut self.cursors[index]
    }

    /// Whether the consumer wants this message. The work of deciding is charged to `turn`.
    #[inline]
    fn accepts(&mut self, entry: &CachedMessage, turn: &mut Turn) -> bool {
        turn.charge(self.filter.as_ref().map_or(0, |filter| filter.cost(&entry.message)));
        turn.charge(self.stream.as_ref().map_or(0, |selection| selection.cost(entry)));
        self.stream.as_mut().is_none_or(|selection| selection.accepts(entry))
            && self.filter.as_ref().is_none_or(|filter| filter.matches(&entry.message))
    }

    /// Where it reads next in each lane.
    pub fn places(&self) -> impl Iterator<Item = Place> {
        self.cursors
            .iter()
            .map(|cursor| Place { priority: cursor.priority, seq: cursor.again.first().unwrap_or(cursor.next) })
    }
}

impl ScanCursor {
    /// Moves past a message that has been delivered or skipped.
    pub fn pass(&mut self, seq: Seq) {
        if seq < self.next {
            self.again.remove(seq);
        } else {
            self.next = seq + 1;
        }
    }
}

impl Queue {
    /// The next message that a scanning consumer accepts. Its cursor stops on that message.
    pub(super) fn next_scanned(&mut self, key: ConsumerKey, turn: &mut Turn) -> NextMessage {
        let Some(mut scan) = self.consumers.all[key].scan.take() else { return NextMessage::Nothing };
        let mut next = NextMessage::Nothing;
        if !self.barriers().is_empty() {
            next = self.next_ahead_of_barrier(turn, &mut |queue, index, turn| queue.scan_lane(&mut scan, index, turn));
        }
        if next == NextMessage::Nothing {
            let mut lanes = (0..self.lanes.len()).map(|index| self.scan_lane(&mut scan, index, turn));
            next = lanes.find(|next| *next != NextMessage::Nothing).unwrap_or(NextMessage::Nothing);
        }
        self.consumers.all[key].scan = Some(scan);
        next
    }

    fn scan_lane(&mut self, scan: &mut Scan, index: usize, turn: &mut Turn) -> NextMessage {
        let priority = self.lanes[index].priority();
        loop {
            let cursor = scan.cursor(priority);
            let lane = &self.lanes[index];
            let available = if self.groups.is_some() { &lane.eligible } else { &lane.ready };
            let seq = match cursor.again.first() {
                Some(seq) if available.contains(seq) => seq,
                Some(seq) => {
                    cursor.pass(seq);
                    continue;
                }
                None => match self.available_from(index, cursor.next, turn) {
                    NextMessage::Found(_, seq) => seq,
                    next => return next,
                },
            };
            match self.examine(index, seq, PagePurpose::Scan, turn) {
                NextMessage::Found(..) => {}
                NextMessage::Nothing => continue,
                NextMessage::Later => return NextMessage::Later,
            }
            if turn.is_spent() {
                return NextMessage::Later;
            }
            if self.lanes[index].cache.get(seq).is_some_and(|entry| scan.accepts(entry, turn)) {
                return NextMessage::Found(index, seq);
            }
            scan.cursor(priority).pass(seq);
            if !turn.step() {
                return NextMessage::Later;
            }
        }
    }

    /// Has the scanning consumers that are past `place` look at it again.
    pub(super) fn reoffer(&mut self, place: Place) {
        if !self.consumers.scanning.is_empty() {
            self.consumers.reoffered.push(place);
        }
    }

    pub(super) fn apply_reoffers(&mut self) {
        let mut places = std::mem::take(&mut self.consumers.reoffered);
        let goes_back =
            self.consumers.scanning.len() > 1 && places.len() * self.consumers.scanning.len() > MAX_REOFFERS;
        if goes_back {
            places.sort_unstable();
            places.dedup_by_key(|place| place.priority);
        }
        for &key in &self.consumers.scanning {
            let Some(scan) = &mut self.consumers.all[key].scan else { continue };
            for &Place { priority, seq } in &places {
                let cursor = scan.cursor(priority);
                if goes_back {
                    let first_noted = std::mem::take(&mut cursor.again).first().unwrap_or(seq);
                    cursor.next = cursor.next.min(seq).min(first_noted);
                } else if seq < cursor.next && !cursor.again.contains(seq) {
                    cursor.again.insert(seq..seq + 1);
                }
            }
        }
    }

    /// Has every scanning consumer start over, as when the meaning of "available" changes.
    pub(super) fn rewind_scans(&mut self) {
        for &key in &self.consumers.scanning {
            if let Some(scan) = &mut self.consumers.all[key].scan {
                scan.cursors.clear();
            }
        }
    }
}
