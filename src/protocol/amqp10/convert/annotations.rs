//! Message annotations, which AMQP 0-9-1 has as the headers that begin with `x-`.
//!
//! The broker and consumers change only those headers. So on the way out the headers decide which annotations there
//! are, and the native section gives back the exact value of each that is unchanged.

use super::values::{ConvertedField, is_text, short_text, text_of, timestamp_of, write_field};
use super::{FAILURES_HEADER, ORIGIN_HEADER, RELEASES_HEADER};
use crate::message::amqp10::{AmqpMap, AmqpValue, AmqpWriter, CORRELATION_DATA, MESSAGE_ID, Sections};
use crate::message::{Array, FieldArray, FieldTable, Table, Value};
use crate::sys::hash::HashMap;

pub(super) const DELAY: &[u8] = b"x-delay";
pub(super) const DELIVER_AT: &[u8] = b"x-deliver-at";
pub(super) const COPIES: &[u8] = b"x-cc";
pub(super) const DEATHS: &[u8] = b"x-opt-deaths";
pub(super) const DEATHS_HEADER: &[u8] = b"x-death";
pub(super) const RECEIVED_TIME: &[u8] = b"x-opt-rabbitmq-received-time";
const EXCHANGE: &[u8] = b"x-exchange";
const ROUTING_KEY: &[u8] = b"x-routing-key";

/// A map with more entries than this is searched through a hash table.
const MAX_SCANNED_ENTRIES: usize = 16;

#[inline]
pub(super) fn is_annotation_name(name: &[u8]) -> bool {
    name.starts_with(b"x-")
}

/// Whether the annotation `name` is the header of the same name.
#[inline]
pub(super) fn is_header(name: &[u8]) -> bool {
    is_annotation_name(name)
        && !name.starts_with(b"x-basic-")
        && ![COPIES, DEATHS, DEATHS_HEADER, RECEIVED_TIME, EXCHANGE, ROUTING_KEY].contains(&name)
}

/// The value of the header that stands for an annotation or an application property.
#[inline]
pub(super) fn header_value<'a>(name: &[u8], value: AmqpValue<'a>) -> Option<ConvertedField<'a>> {
    match value {
        // As a header's timestamp it would lose its milliseconds, and the message would come early.
        AmqpValue::Timestamp(millis) if name == DELIVER_AT => Some(ConvertedField::Plain(Value::I64(millis))),
        _ => ConvertedField::of(value),
    }
}

/// The annotations of a `modified` outcome. No native section keeps them, so a binary must not become a string.
pub fn headers_of(annotations: AmqpMap<'_>) -> FieldTable {
    let mut headers = FieldTable::new();
    for (name, value) in annotations.iter().filter_map(|(key, value)| Some((short_text(key)?, value))) {
        if let AmqpValue::Binary(bytes) = value {
            headers.push(name, Value::Bytes(bytes));
        } else if let Some(field) = ConvertedField::of(value) {
            headers.push(name, field.view());
        }
    }
    headers
}

/// Finds the entries of a map by name, in constant time however large it is.
pub(super) enum EntryFinder<'a> {
    Scanned(AmqpMap<'a>),
    Hashed(HashMap<&'a [u8], AmqpValue<'a>>),
}

impl<'a> EntryFinder<'a> {
    #[inline]
    pub fn new(map: AmqpMap<'a>) -> Self {
        if map.len() <= MAX_SCANNED_ENTRIES {
            return Self::Scanned(map);
        }
        let named = map.iter().filter_map(|(key, value)| Some((key.as_text()?, value)));
        Self::Hashed(named.filter(|(name, _)| is_annotation_name(name)).collect())
    }

    /// `name` begins with `x-`. An entry of a large map is found only once, so repeated names cannot multiply the work.
    pub fn take(&mut self, name: &[u8]) -> Option<AmqpValue<'a>> {
        match self {
            Self::Scanned(map) => map.get(name),
            Self::Hashed(entries) => entries.remove(name),
        }
    }

    fn take_if_same(&mut self, name: &[u8], header: Value<'_>) -> Option<AmqpValue<'a>> {
        self.take(name).filter(|value| header_value(name, *value).is_some_and(|own| own.view().equivalent(&header)))
    }
}

/// Whether a header is for the broker alone, or is written from something else.
#[inline]
fn is_hidden(name: &[u8]) -> bool {
    let own = [ORIGIN_HEADER, RELEASES_HEADER, FAILURES_HEADER].map(str::as_bytes);
    own.contains(&name) || [EXCHANGE, ROUTING_KEY].contains(&name) || !is_text(name)
}

/// Writes the annotations of a message that came by AMQP 1.0.
#[inline]
pub(super) fn write_native(out: &mut AmqpWriter<'_>, sections: &Sections<'_>, headers: Table<'_>, has_died: bool) {
    for (key, value) in sections.annotations.iter() {
        let is_written_below = short_text(key).is_some_and(|name| {
            [EXCHANGE, ROUTING_KEY].contains(&name)
                || (name == DEATHS && has_died)
                || (is_header(name) && header_value(name, value).is_some())
        });
        if !is_written_below {
            out.value(key).value(value);
        }
    }
    let mut finders = None;
    for (name, header) in headers.iter().filter(|(name, _)| is_header(name) && !is_hidden(name)) {
        let [annotations, properties] = finders
            .get_or_insert_with(|| [sections.annotations, sections.application_properties].map(EntryFinder::new));
        if let Some(value) = annotations.take_if_same(name, header) {
            out.symbol(name).value(value);
        } else if ![MESSAGE_ID, CORRELATION_DATA].contains(&name) && properties.take_if_same(name, header).is_none() {
            if let Value::Text(text) = header {
                out.symbol(name).value(text_of(text));
            } else {
                write_field(out.symbol(name), header);
            }
        }
    }
}

/// Writes the annotations of a message that came by another protocol.
#[inline]
pub(super) fn write_converted<'a>(
    out: &mut AmqpWriter<'_>,
    headers: impl Iterator<Item = (&'a [u8], Value<'a>)>,
    has_died: bool,
) {
    for (name, value) in headers {
        match (name, value) {
            (b"CC", Value::Array(_)) => write_field(out.symbol(COPIES), value),
            (DEATHS | DEATHS_HEADER, _) if has_died => {}
            _ if is_annotation_name(name) && !is_hidden(name) => write_field(out.symbol(name), value),
            _ => {}
        }
    }
}

#[inline]
pub(super) fn write_route(out: &mut AmqpWriter<'_>, exchange: &[u8], routing_key: &[u8]) {
    out.symbol(EXCHANGE).string(exchange).symbol(ROUTING_KEY).value(text_of(routing_key));
}

/// Writes the header `x-death` as its annotation. The header has one time for each entry, which is the first.
pub(super) fn write_deaths(out: &mut AmqpWriter<'_>, deaths: Array<'_>) {
    let tables = deaths.iter().filter_map(|death| if let Value::Table(table) = death { Some(table) } else { None });
    out.symbol(DEATHS).maps(tables, |out, death| {
        let text = |name| death.get(name).and_then(|value| value.as_str());
        if let Some(ttl) = text("original-expiration").and_then(|text| text.parse::<u64>().ok()) {
            out.symbol("ttl").uint(ttl.try_into().unwrap_or(u32::MAX));
        }
        out.symbol("queue").string(text("queue").unwrap_or_default());
        out.symbol("reason").symbol(text("reason").unwrap_or_default());
        out.symbol("count").ulong(death.get("count").and_then(|count| count.as_integer()).unwrap_or(0) as u64);
        if let Some(Value::Timestamp(seconds)) = death.get("time") {
            out.symbol("first-time").value(timestamp_of(seconds)).symbol("last-time").value(timestamp_of(seconds));
        }
        out.symbol("exchange").string(text("exchange").unwrap_or_default());
        if let Some(Value::Array(keys)) = death.get("routing-keys") {
            out.symbol("routing-keys").strings(keys.iter().filter_map(|key| key.as_str()));
        }
    });
}

/// The header `x-death` for the annotation of a dead letter that is published again.
pub(super) fn deaths_header(deaths: AmqpValue<'_>) -> Option<FieldArray> {
    const NAMES: [(&str, &str); 6] = [
        ("count", "count"),
        ("reason", "reason"),
        ("queue", "queue"),
        ("first-time", "time"),
        ("exchange", "exchange"),
        ("routing-keys", "routing-keys"),
    ];
    let AmqpValue::Array(deaths) = deaths else { return None };
    let mut history = FieldArray::default();
    for death in deaths.iter() {
        let AmqpValue::Map(death) = death else { return None };
        let mut table = FieldTable::new();
        if let Some(AmqpValue::Uint(ttl)) = death.get("ttl") {
            table.push("original-expiration", Value::text(&ttl.to_string()));
        }
        for (key, name) in NAMES {
            table.push(name, ConvertedField::of(death.get(key)?)?.view());
        }
        history.push(Value::Table(table.view()));
    }
    Some(history)
}
