//! Making a message's properties fit its receiver's `frame_max`, since a content header cannot be split.
//!
//! The headers that the broker has added give way first. A dead letter always fits, if need be without its largest
//! headers of its own, which `x-omitted-headers` counts, so that it cannot break each consumer of a dead-letter queue in turn. Any other message
//! whose own properties are too large goes out as it is, as in RabbitMQ. The stored message is never changed.

use crate::message::{FieldArray, FieldTable, Mark, Message, Properties, Value};
use crate::queue::reject_reason;

/// Most wanted first.
const ADDED: [&str; 3] = ["x-stream-offset", "x-delivery-count", "x-transaction-checks"];
const ADDED_BY_DEATH: [&str; 7] = [
    "x-death",
    "x-last-death-queue",
    "x-last-death-reason",
    "x-last-death-exchange",
    "x-first-death-queue",
    "x-first-death-reason",
    "x-first-death-exchange",
];

fn size_of(name: &[u8], value: Value<'_>) -> usize {
    FieldTable::new().with(name, value).view().as_bytes().len()
}

/// `properties`, which are those of `message` on its way out, in at most `limit` bytes. `None` if that is not to be had.
#[cold]
pub fn fit(message: &Message, properties: Properties<'_>, limit: usize) -> Option<Vec<u8>> {
    let is_dead = message.has(Mark::Died);
    let reason = message.has(Mark::RejectReason).then_some(reject_reason::HEADER);
    let added = || ADDED.into_iter().chain(ADDED_BY_DEATH.into_iter().filter(|_| is_dead)).chain(reason);
    let headers = properties.headers();
    let mut kept = headers.retaining(|name| !added().any(|added| added.as_bytes() == name));
    let room = limit.checked_sub(properties.as_bytes().len() - headers.as_bytes().len())?;
    if kept.view().as_bytes().len() > room {
        if !is_dead {
            return None;
        }

        // Half of the room stays for its history.
        let mut smallest_first: Vec<_> = kept.view().iter().collect();
        smallest_first.sort_by_cached_key(|(name, value)| size_of(name, *value));
        let mut size = 0;
        let fitting = smallest_first.into_iter().take_while(|(name, value)| {
            size += size_of(name, *value);
            size <= room / 2
        });
        let fitting: FieldTable = fitting.collect();
        let omitted = kept.view().iter().count() - fitting.view().iter().count();
        kept = fitting.with("x-omitted-headers", Value::I64(omitted as i64));
    }
    for (name, value) in added().filter_map(|name| Some((name, headers.get(name)?))) {
        let left = room.saturating_sub(kept.view().as_bytes().len());
        match value {
            _ if size_of(name.as_bytes(), value) <= left => kept.push(name, value),
            Value::Array(deaths) => {
                let mut size = size_of(name.as_bytes(), Value::Array(Default::default()));
                let newest = deaths.iter().take_while(|death| {
                    size += size_of(b"", *death);
                    size <= left
                });
                let newest: FieldArray = newest.collect();
                if newest.view().iter().next().is_some() {
                    kept.push(name, Value::Array(newest.view()));
                }
            }
            Value::Text(text) if Some(name) == reason => {
                let text = String::from_utf8_lossy(text);
                if let Some(room) = left.checked_sub(size_of(name.as_bytes(), Value::text(""))) {
                    kept.push(name, Value::text(&text[..text.floor_char_boundary(room)]));
                }
            }
            _ => {}
        }
    }
    Some(properties.with_headers(kept.view()))
}
