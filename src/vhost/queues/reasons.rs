//! Storing what consumers say about the messages that they reject, and putting it back into what is read from disk.

use std::collections::BTreeMap;

use bytes::Bytes;

use crate::ids::{OwnerId, Seq};
use crate::message::Message;
use crate::queue::reject_reason::{FailureReport, ReasonRecord};
use crate::queue::{PageRequest, Place, Queue};
use crate::services::Section;
use crate::store::{self, Page, Space, Store};

/// A record's key is its message's place. Its value is a byte that says whether the message is persistent, and an
/// encoded [`FailureReport`].
fn key_of(place: Place) -> Vec<u8> {
    [&[place.priority][..], &place.seq.get().to_be_bytes()].concat()
}

fn place_of(key: &[u8]) -> Option<Place> {
    let (&priority, seq) = key.split_first()?;
    Some(Place { priority, seq: Seq::new(u64::from_be_bytes(seq.try_into().ok()?)) })
}

pub(in crate::vhost) fn write(store: &Store, queue: OwnerId, record: ReasonRecord) {
    let space = Section::RejectReasons.of(queue);
    match record {
        ReasonRecord::Put { place, persistent, mut report, has_earlier } => {
            if has_earlier && let Some(earlier) = stored_report(store, space, place) {
                report = FailureReport::decode(&report).after(FailureReport::decode(&earlier)).into();
            }
            store.put(space, &key_of(place), [&[persistent.into()][..], &report].concat())
        }
        ReasonRecord::Delete(place) => store.delete(space, &key_of(place)),
    };
}

/// A record that cannot be read counts as none, and the settlement is not held up.
fn stored_report(store: &Store, space: Space, place: Place) -> Option<Bytes> {
    let mut report = None;
    let scanned = store.scan_prefix(space, &key_of(place), |_, value| {
        report = value.filter(|value| !value.is_empty()).map(|value| value.slice(1..));
        false
    });
    if let Err(error) = scanned {
        tracing::error!(%error, "cannot read a reject reason");
    }
    report
}

/// Gives the messages of `page` their reasons, and ends the page early if those come to more than it was asked for. A
/// reason that cannot be read is left out, and the message is not held up.
pub(in crate::vhost) fn add_to_page(store: &Store, queue: &Queue, request: PageRequest, page: &mut Page) {
    let PageRequest { lane, from, max_bytes } = request;
    let place = |seq| Place { priority: lane.lane as u8, seq };
    let seqs = || [&page.durable, &page.scratch].into_iter().flat_map(|items| [items.first(), items.last()]).flatten();
    let Some((first, last)) = seqs().map(|item| item.seq).min().zip(seqs().map(|item| item.seq).max()) else { return };
    let Some(wanted) = queue.reasons_within(place(first)..=place(last)) else { return };
    let mut reasons: BTreeMap<Seq, Bytes> = BTreeMap::new();
    let mut bytes = 0;
    let mut end = page.covers.end;
    let scanned = store.scan(Section::RejectReasons.of(lane.owner), &key_of(*wanted.start()), |key, value| {
        let Some(found) = place_of(key).filter(|found| wanted.contains(found)) else { return false };
        if bytes >= max_bytes && found.seq > from {
            end = found.seq;
            return false;
        }
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            bytes += value.len();
            reasons.insert(found.seq, value.slice(1..));
        }
        found < *wanted.end()
    });
    if let Err(error) = scanned {
        tracing::error!(owner = lane.owner.get(), %error, "cannot read reject reasons");
    }
    page.covers.end = end;
    for items in [&mut page.durable, &mut page.scratch] {
        items.retain(|item| item.seq < end);
        for item in items {
            if let Some(reason) = reasons.get(&item.seq) {
                let message = Message::from_bytes(item.payload.clone());
                item.payload = FailureReport::decode(reason).apply(&message).bytes().clone();
            }
        }
    }
}

/// Tells a queue whose lanes have been recovered which messages have reasons, and drops the reasons of the others.
pub(in crate::vhost) fn recover(store: &Store, owner: OwnerId, queue: &mut Queue) -> store::Result<()> {
    let space = Section::RejectReasons.of(owner);
    let mut stale = Vec::new();
    store.scan(space, &[], |key, value| {
        let is_persistent = value.is_some_and(|value| value.first() == Some(&1));
        if !(is_persistent && place_of(key).is_some_and(|place| queue.recover_reason(place))) {
            stale.push(key.to_vec());
        }
        true
    })?;
    for key in stale {
        store.delete(space, &key);
    }
    Ok(())
}
