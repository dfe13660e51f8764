//! What a consumer says about a message that it rejects or requeues: a reason, which goes into the header
//! `x-reject-reason`, and annotations, which are the headers of AMQP 1.0's `modified` outcome.
//!
//! The store cannot change a message in its place. So these are a record of their own, and are put into the headers of
//! the message in memory, and again whenever the message is read back. The reason is that of the latest failure, so an
//! empty one takes an older one away. Annotations accumulate.

use std::ops::RangeInclusive;

use bytes::Bytes;

use super::{Lease, Place, Queue, Settings, Settlement, Turn};
use crate::message::{FieldTable, Mark, Message, Parts, Properties, Table, Value};
use crate::sys::hash::HashMap;
use crate::wire::{Malformed, Reader, put_long};

pub const HEADER: &str = "x-reject-reason";
/// An annotation is ignored if a message's annotations, its publisher's included, would come to more than this.
pub const MAX_ANNOTATION_BYTES: usize = 64 << 10;
/// How many reasons one turn of a purge removes.
const MAX_PURGED_AT_ONCE: usize = 2048;
/// Begins a report that has annotations. No text in UTF-8 has this byte.
const ANNOTATED: u8 = 0xff;

/// The headers that route, delay, group or deduplicate a message, or that a broker writes.
const RESERVED_NAMES: [&str; 15] = [
    HEADER,
    "x-cache-ttl",
    "x-cc",
    "x-death",
    "x-deduplication-header",
    "x-delay",
    "x-delay-level",
    "x-deliver-at",
    "x-delivery-count",
    "x-exchange",
    "x-group-id",
    "x-omitted-headers",
    "x-received-from",
    "x-routing-key",
    "x-transaction",
];
const RESERVED_PREFIXES: [&str; 7] =
    ["x-basic-", "x-first-death-", "x-last-death-", "x-original-", "x-shovelled", "x-stream-", "x-transaction-"];

/// What a consumer says about one failure.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FailureReport<'a> {
    /// Text in UTF-8, or nothing.
    pub reason: &'a [u8],
    /// Its annotations. Only those count whose names begin with `x-`, and are not the broker's own.
    pub headers: Table<'a>,
}

impl<'a> FailureReport<'a> {
    /// The form in which a session and the store keep it, which is part of the data format: a byte of 255, the length
    /// of the headers in 4 bytes, the headers and the reason. Without headers it is the reason alone.
    pub fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        if !self.headers.is_empty() || self.reason.first() == Some(&ANNOTATED) {
            bytes.push(ANNOTATED);
            put_long(&mut bytes, self.headers.as_bytes());
        }
        bytes.extend_from_slice(self.reason);
        bytes
    }

    /// Bytes that [`Self::encode`] did not make say nothing.
    pub fn decode(bytes: &'a [u8]) -> Self {
        let [ANNOTATED, rest @ ..] = bytes else { return Self { reason: bytes, ..Self::default() } };
        let read = |mut reader: Reader<'a>| {
            let headers = Table::parse(reader.long()?)?;
            Ok::<_, Malformed>(Self { reason: reader.rest(), headers })
        };
        read(Reader::new(rest)).unwrap_or_default()
    }

    /// The encoded report that does what `earlier` and then this one do.
    pub fn after(self, earlier: FailureReport<'_>) -> Vec<u8> {
        FailureReport { reason: self.reason, headers: annotated(earlier.headers, self.headers).view() }.encode()
    }

    /// `message` with these in its headers. Without a reason, it loses that header if this broker has set it.
    pub fn apply(self, message: &Message) -> Message {
        let changes_reason = !self.reason.is_empty() || message.has(Mark::RejectReason);
        if !changes_reason && self.headers.is_empty() {
            return message.clone();
        }
        let mut headers = annotated(message.properties().headers(), self.headers);
        if changes_reason {
            headers = headers.view().without(HEADER);
        }
        if !self.reason.is_empty() {
            headers.push(HEADER, Value::Text(self.reason));
        }
        let properties = message.properties().with_headers(headers.view());
        let parts = Parts { properties: Properties::trusted(&properties), ..message.parts() };
        let changed = message.derive(parts, &[Mark::RejectReason], message.lineage());
        if self.reason.is_empty() { changed } else { changed.marked(Mark::RejectReason) }
    }
}

/// Whether a consumer may set the header `name`.
fn is_annotation(name: &[u8]) -> bool {
    name.starts_with(b"x-")
        && !RESERVED_NAMES.iter().any(|reserved| name == reserved.as_bytes())
        && !RESERVED_PREFIXES.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
}

/// `headers` with each of `annotations` that is allowed and has room, in place of any header of its name.
fn annotated(headers: Table<'_>, annotations: Table<'_>) -> FieldTable {
    if annotations.is_empty() {
        return headers.to_owned();
    }
    let size_of = |name, value| FieldTable::new().with(name, value).view().as_bytes().len();
    let mut sizes: HashMap<&[u8], usize> = HashMap::default();
    for (name, value) in headers.iter().filter(|(name, _)| is_annotation(name)) {
        *sizes.entry(name).or_default() += size_of(name, value);
    }
    let mut total: usize = sizes.values().sum();
    let mut taken = HashMap::default();
    for (name, value) in annotations.iter().filter(|(name, _)| is_annotation(name)) {
        if taken.contains_key(name) {
            continue;
        }
        let grown = total - sizes.get(name).unwrap_or(&0) + size_of(name, value);
        if grown <= MAX_ANNOTATION_BYTES {
            total = grown;
            taken.insert(name, value);
        }
    }
    let mut merged = headers.retaining(|name| !taken.contains_key(name));
    for (name, value) in annotations.iter().filter_map(|(name, _)| taken.remove_entry(name)) {
        merged.push(name, value);
    }
    merged
}

/// What a turn asks of the store.
#[derive(Debug)]
pub enum ReasonRecord {
    /// `report` is an encoded [`FailureReport`]. With `has_earlier`, it follows one that may be stored.
    Put {
        place: Place,
        persistent: bool,
        report: Bytes,
        has_earlier: bool,
    },
    Delete(Place),
}

impl Settings {
    /// The encoded `report` with only the annotations that a message of this queue may get.
    fn admitted(&self, report: &Bytes) -> Bytes {
        let FailureReport { reason, headers } = FailureReport::decode(report);
        if headers.is_empty() {
            return report.clone();
        }
        let keys = [self.groups.as_deref(), self.dedup.as_ref().map(|rule| &*rule.by)];
        let headers = headers.retaining(|name| !keys.iter().flatten().any(|key| key.as_bytes() == name));
        FailureReport { reason, headers: headers.view() }.after(FailureReport::default()).into()
    }
}

impl Queue {
    /// Gives a message that has failed its encoded [`FailureReport`], which may be empty.
    pub(super) fn replace_reason(&mut self, lease: &mut Lease, outcome: Settlement, report: &Bytes, turn: &mut Turn) {
        let place = lease.place();
        let has_old =
            if lease.detached { self.with_reason.contains(&place) } else { lease.message.has(Mark::RejectReason) };
        let is_dropped = outcome == Settlement::Reject && self.settings.dead_letter.is_none();
        if is_dropped || (report.is_empty() && !has_old) {
            return;
        }
        let report = self.settings.admitted(report);
        if !lease.detached {
            lease.message = FailureReport::decode(&report).apply(&lease.message);
        }
        let has_earlier = !self.with_reason.insert(place);
        turn.reasons.push(ReasonRecord::Put { place, persistent: lease.persistent, report, has_earlier });
    }

    /// The first and the last of `places` that may have a stored reason.
    pub fn reasons_within(&self, places: RangeInclusive<Place>) -> Option<RangeInclusive<Place>> {
        let mut found = self.with_reason.range(places);
        let first = *found.next()?;
        Some(first..=*found.next_back().unwrap_or(&first))
    }

    /// Takes note of a stored reason, once the lanes are recovered and before any message is set aside. Returns false
    /// if its message did not survive.
    pub fn recover_reason(&mut self, place: Place) -> bool {
        self.is_ready(place) && self.with_reason.insert(place)
    }

    #[inline(always)]
    pub(super) fn forget_reason(&mut self, place: Place, turn: &mut Turn) {
        if !self.with_reason.is_empty() && self.with_reason.remove(&place) {
            turn.reasons.push(ReasonRecord::Delete(place));
        }
    }

    /// Forgets the reasons of ready messages. Returns false if it has to be called again, in another turn.
    pub(super) fn purge_reasons(&mut self, turn: &mut Turn) -> bool {
        let ready = self.with_reason.iter().copied().filter(|place| self.is_ready(*place));
        let places: Vec<_> = ready.take(MAX_PURGED_AT_ONCE).collect();
        for place in &places {
            self.forget_reason(*place, turn);
        }
        places.len() < MAX_PURGED_AT_ONCE
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(fields: &[(&str, &str)]) -> FieldTable {
        fields.iter().map(|(name, text)| (name, Value::text(text))).collect()
    }

    fn message(headers: &[(&str, &str)]) -> Message {
        Message::new(b"", b"jobs", Properties::default(), b"body").with_headers(table(headers).view())
    }

    fn report(reason: &str, headers: &[(&str, &str)]) -> Vec<u8> {
        FailureReport { reason: reason.as_bytes(), headers: table(headers).view() }.encode()
    }

    fn headers_after(message: &Message, reports: &[Vec<u8>]) -> FieldTable {
        let reports = reports.iter().map(|report| FailureReport::decode(report));
        let in_memory = reports.clone().fold(message.clone(), |message, report| report.apply(&message));
        let record = reports.fold(Vec::new(), |record, report| report.after(FailureReport::decode(&record)));
        let from_disk = FailureReport::decode(&record).apply(message);
        let headers = in_memory.properties().headers().sorted();
        assert_eq!(headers, from_disk.properties().headers().sorted());
        headers
    }

    #[test]
    fn a_report_without_annotations_is_its_reason() {
        assert_eq!(report("timed out", &[]), b"timed out");
        assert_eq!(FailureReport::decode(b"timed out").reason, b"timed out");
        let not_text = FailureReport { reason: &[ANNOTATED, 0], ..FailureReport::default() };
        assert_eq!(FailureReport::decode(&not_text.encode()), not_text);
    }

    #[test]
    fn annotations_accumulate_and_the_reason_is_the_latest() {
        let published = message(&[("x-a", "0"), ("x-own", "0")]);
        let reports = [report("first", &[("x-a", "1"), ("x-b", "1")]), report("", &[("x-b", "2")]), report("", &[])];
        assert_eq!(headers_after(&published, &reports), table(&[("x-a", "1"), ("x-b", "2"), ("x-own", "0")]));
        let after_first = headers_after(&published, &reports[..1]);
        assert_eq!(after_first.get(HEADER), Some(Value::text("first")));
    }

    #[test]
    fn annotations_cannot_set_the_headers_that_the_broker_reads() {
        let names = ["CC", "BCC", "JMSXGroupID", "x-death", "x-first-death-queue", "x-group-id", "x-delay", HEADER];
        let published = message(&[("x-group-id", "mine"), (HEADER, "mine")]);
        let headers = headers_after(&published, &[report("", &names.map(|name| (name, "forged")))]);
        assert_eq!(headers, published.properties().headers().sorted());
    }

    #[test]
    fn an_annotation_without_room_is_ignored_and_the_others_are_not() {
        let half = "h".repeat(MAX_ANNOTATION_BYTES / 2);
        let reports = [report("", &[("x-a", &half), ("x-b", "1")]), report("", &[("x-b", &half), ("x-c", "2")])];
        assert_eq!(headers_after(&message(&[]), &reports), table(&[("x-a", &half), ("x-b", "1"), ("x-c", "2")]));
    }
}
