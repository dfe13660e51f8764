//! Streams: one lane that consumers read at their own offsets without removing anything.
//!
//! A message's offset is its place. Retention is the queue's expiry and byte limit.

use super::arguments::parse_age;
use super::dispatch::Scan;
use super::lane::{CachedMessage, first_arrival_at};
use super::lease::Annotation;
use super::{ArgumentError, Lease, Queue, ValueProblem};
use crate::budget;
use crate::message::{Table, Value};
use crate::resource::Resource;
use crate::selector::Filter;
use crate::store::Seq;
use crate::time::{Timestamp, WallTime};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Offset {
    At(Seq),
    Last,
    Next,
}

/// Which of a stream's messages a consumer wants, apart from any selector.
#[derive(Debug, Default)]
pub struct Reader {
    not_before: Timestamp,
    /// The wanted values of `x-stream-filter-value`, sorted; any message if empty.
    values: Vec<Box<[u8]>>,
    match_unfiltered: bool,
}

impl Reader {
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
pub struct Start {
    offset: Offset,
    reader: Reader,
}

impl Start {
    /// Reads the arguments of `basic.consume`. `stream` names the queue in errors.
    /// `from_wall` turns a time that the client names into the broker's own.
    pub fn parse(
        arguments: Table<'_>,
        stream: &Resource,
        now: Timestamp,
        from_wall: impl Fn(WallTime) -> Timestamp,
    ) -> Result<Self, ArgumentError> {
        let wrong_type =
            |name, value: Value<'_>| ValueProblem::WrongType { type_name: value.type_name() }.of(name, stream);
        let mut reader = Reader::default();
        let mut since = |time| {
            reader.not_before = time;
            Offset::At(Seq::FIRST)
        };
        let offset = match arguments.get("x-stream-offset") {
            None | Some(Value::Text(b"next")) => Offset::Next,
            Some(Value::Text(b"first")) => Offset::At(Seq::FIRST),
            Some(Value::Text(b"last")) => Offset::Last,
            Some(Value::Timestamp(seconds)) => since(from_wall(WallTime::from_secs(seconds))),
            Some(value) => match (value.as_integer(), value.as_str().and_then(parse_age)) {
                (Some(offset), _) => Offset::At(Seq::new(offset.max(0) as u64)),
                (_, Some(age)) => since(now - age),
                _ => return Err(ValueProblem::NotAnOffset(value.into()).of("x-stream-offset", stream)),
            },
        };
        let text =
            |value: Value<'_>| value.as_text().map(Box::from).ok_or_else(|| wrong_type("x-stream-filter", value));
        reader.values = match arguments.get("x-stream-filter") {
            None => Vec::new(),
            Some(Value::Array(values)) => values.iter().map(text).collect::<Result<_, _>>()?,
            Some(value) => vec![text(value)?],
        };
        reader.values.sort_unstable();
        reader.match_unfiltered = match arguments.get("x-stream-match-unfiltered") {
            None => false,
            Some(Value::Bool(flag)) => flag,
            Some(value) => return Err(wrong_type("x-stream-match-unfiltered", value)),
        };
        Ok(Self { offset, reader })
    }

    /// For a start by time, has `seek` find a place to begin at: it is given a time as the lane stores it.
    pub fn seek(&mut self, seek: impl FnOnce(u64) -> Seq) {
        if self.reader.not_before > Timestamp::EARLIEST {
            self.offset = Offset::At(seek(first_arrival_at(self.reader.not_before)));
        }
    }
}

impl Queue {
    pub(super) fn stream_scan(&self, mut start: Start, filter: Option<Filter>) -> Scan {
        let end = self.lanes.first().map_or(Seq::FIRST, |lane| lane.end);
        // A time past the end means the next message. An offset past the end is waited for.
        if self
            .lanes
            .first()
            .and_then(|lane| lane.cache.get(end.previous()?))
            .map_or(start.offset == Offset::At(end), |last| last.time() < start.reader.not_before)
            && start.reader.not_before > Timestamp::EARLIEST
        {
            start.offset = Offset::Next;
            start.reader.not_before = Timestamp::EARLIEST;
        }
        let mut scan = Scan::new(filter, Some(start.reader));
        scan.cursor(0).next = match start.offset {
            Offset::At(offset) => offset,
            Offset::Last => self.arrivals.last_batch.or(end.previous()).unwrap_or(Seq::FIRST),
            Offset::Next => end,
        };
        scan
    }

    /// A lease on a copy of a message, which only stands for the consumer's credit.
    pub(super) fn read(&self, index: usize, seq: Seq) -> Option<Lease> {
        let lane = &self.lanes[index];
        let lease = Lease::new(lane.place(seq), lane.cache.get(seq)?.clone());
        Some(Lease { detached: true, annotation: Annotation::StreamOffset, ..lease })
    }
}
