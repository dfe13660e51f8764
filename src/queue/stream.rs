//! Streams: one lane that consumers read at their own offsets without removing anything.
//!
//! A message's offset is its place. Retention is the queue's expiry and byte limit.

use super::lane::{CachedMessage, first_arrival_at};
use super::lease::Annotation;
use super::scan::Scan;
use super::{ConsumerKey, Lease, Queue};
use crate::arguments::{self, ArgumentError, QueueType};
use crate::budget;
use crate::ids::Seq;
use crate::message::{Table, Value};
use crate::resource::Resource;
use crate::selector::Filter;
use crate::time::{Timestamp, WallTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StreamOffset {
    At(Seq),
    Last,
    Next,
}

/// Which of a stream's messages a consumer wants, apart from any selector.
#[derive(Debug, Default)]
pub struct StreamSelection {
    not_before: Timestamp,
    /// The wanted values of `x-stream-filter-value`, sorted; any message if empty.
    values: Vec<Box<[u8]>>,
    match_unfiltered: bool,
}

impl StreamSelection {
    /// The steps that [`Self::accepts`] takes.
    pub(super) fn cost(&self, entry: &CachedMessage) -> u64 {
        if self.values.is_empty() { 0 } else { budget::finding_header(entry.message.properties().as_bytes().len()) }
    }

    pub(super) fn accepts(&mut self, entry: &CachedMessage) -> bool {
        if entry.time() < self.not_before {
            return false;
        }
        self.not_before = Timestamp::EARLIEST;
        self.values.is_empty()
            || match entry.message.properties().header("x-stream-filter-value").and_then(|value| value.as_text()) {
                Some(value) => self.values.binary_search_by(|wanted| (**wanted).cmp(value)).is_ok(),
                None => self.match_unfiltered,
            }
    }
}

/// Where a stream's consumer begins, and what it wants.
#[derive(Debug)]
pub struct StreamStart {
    offset: StreamOffset,
    selection: StreamSelection,
}

impl StreamStart {
    /// Reads a consumer's arguments. `stream` names the queue in errors, and `from_wall` converts a time that the client
    /// names to the broker's clock.
    pub fn parse(
        given: Table<'_>,
        stream: &Resource,
        now: Timestamp,
        from_wall: impl Fn(WallTime) -> Timestamp,
    ) -> Result<Self, ArgumentError> {
        let mut selection = StreamSelection::default();
        let mut offset = StreamOffset::At(Seq::FIRST);
        match arguments::STREAM_OFFSET.checked(given, stream)? {
            None | Some(Value::Text(b"next")) => offset = StreamOffset::Next,
            Some(Value::Text(b"first")) => {}
            Some(Value::Text(b"last")) => offset = StreamOffset::Last,
            Some(Value::Timestamp(seconds)) => selection.not_before = from_wall(WallTime::from_secs(seconds)),
            Some(value) => {
                if let Some(number) = value.as_integer() {
                    offset = StreamOffset::At(Seq::new(number.max(0) as u64));
                } else if let Some(age) = value.as_str().and_then(arguments::parse_age) {
                    selection.not_before = now - age;
                }
            }
        }
        match arguments::STREAM_FILTER.checked(given, stream)? {
            None => {}
            Some(Value::Array(values)) => {
                selection.values.extend(values.iter().filter_map(|value| value.as_text().map(Box::from)))
            }
            Some(value) => selection.values.extend(value.as_text().map(Box::from)),
        }
        selection.values.sort_unstable();
        selection.match_unfiltered = arguments::STREAM_MATCH_UNFILTERED.try_get(given, stream)?.unwrap_or(false);
        Ok(Self { offset, selection })
    }

    /// If the consumer starts at a time, this calls `seek` with the first arrival at that time to find the place.
    pub fn seek(&mut self, seek: impl FnOnce(u64) -> Seq) {
        if self.is_by_time() {
            self.offset = StreamOffset::At(seek(first_arrival_at(self.selection.not_before)));
        }
    }

    /// Has a consumer go on from where it was under an earlier leader.
    pub fn resume_at(&mut self, offset: Seq) {
        self.offset = StreamOffset::At(offset);
        self.selection.not_before = Timestamp::EARLIEST;
    }

    fn is_by_time(&self) -> bool {
        self.selection.not_before > Timestamp::EARLIEST
    }
}

impl Queue {
    /// The offset that a stream's next message gets.
    pub fn next_offset(&self) -> Seq {
        self.lanes.first().map_or(Seq::FIRST, |lane| lane.end)
    }

    /// The offset that a stream's consumer looks at next.
    pub fn offset_of(&self, consumer: ConsumerKey) -> Option<Seq> {
        let scan = self.consumers.all.get(consumer)?.scan.as_ref().filter(|_| self.settings.kind == QueueType::Stream);
        Some(scan?.places().next()?.seq)
    }

    pub(super) fn stream_scan(&self, mut start: StreamStart, filter: Option<Filter>) -> Scan {
        let end = self.next_offset();
        let last_message = self.lanes.first().and_then(|lane| lane.cache.get(end.previous()?));
        let is_past_end = match last_message {
            Some(last) => last.time() < start.selection.not_before,
            None => start.offset == StreamOffset::At(end),
        };
        // A time past the end means the next message, whereas an offset past the end is waited for.
        if start.is_by_time() && is_past_end {
            start.offset = StreamOffset::Next;
            start.selection.not_before = Timestamp::EARLIEST;
        }
        let mut scan = Scan::new(filter, Some(start.selection));
        scan.cursor(0).next = match start.offset {
            StreamOffset::At(offset) => offset,
            StreamOffset::Last => self.arrivals.last_batch.or(end.previous()).unwrap_or(Seq::FIRST),
            StreamOffset::Next => end,
        };
        scan
    }

    /// A lease on a copy of a message. The message stays in the stream, and settling the lease only frees a prefetch slot.
    #[inline(always)]
    pub(super) fn read(&self, index: usize, seq: Seq) -> Option<Lease> {
        let lane = &self.lanes[index];
        let lease = Lease::new(lane.place(seq), lane.cache.get(seq)?.clone());
        Some(Lease { detached: true, annotation: Annotation::StreamOffset, ..lease })
    }
}
