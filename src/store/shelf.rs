//! "Hold this until then": values that wait on disk, in order of due time, in constant memory.
//!
//! Scheduled messages, retries, half messages and undeliverable dead letters each use a shelf.
//! Values due at the same time come out in the order they went in. A value can have a label, by
//! which it is found without a scan.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use super::{Inventory, Result, Space, Store, Ticket};
use crate::codec::Reader;
use crate::message::Millis;

/// The due time, a ticket and a counter. Tickets rise across restarts, so keys are never reused.
type Key = [u8; 20];
type Label = [u8; 16];

/// The most that one call reads.
const SLICE_BYTES: usize = 1 << 20;

#[derive(Clone, Debug)]
pub struct Held {
    key: Key,
    label: Option<Label>,
    pub value: Bytes,
}

impl Held {
    pub fn due(&self) -> Millis {
        due_of(&self.key)
    }

    fn decode(key: &[u8], stored: &[u8]) -> Option<Self> {
        let mut reader = Reader::new(stored);
        let label = reader.short().ok()?.try_into().ok();
        Some(Self { key: key.try_into().ok()?, label, value: Bytes::copy_from_slice(reader.rest()) })
    }
}

fn due_of(key: &[u8]) -> Millis {
    Reader::new(key).u64().unwrap_or(0)
}

#[derive(Debug)]
pub struct Shelf {
    /// The values. The next kind holds their labels.
    space: Space,
    count: u64,
    /// No value has a lower key; `None` when the shelf is empty.
    floor: Option<Key>,
    counter: u32,
    /// The due time and the remains of each value that was found damaged and removed.
    damaged: Vec<(Millis, Vec<u8>)>,
}

impl Shelf {
    /// A shelf takes two kinds: that of `space`, and the next.
    pub fn new(space: Space, recovered: Option<&Inventory>) -> Self {
        let count = recovered.map_or(0, |inventory| inventory.count(space));
        Self { space, count, floor: (count > 0).then_some([0; 20]), counter: 0, damaged: Vec::new() }
    }

    fn labels(&self) -> Space {
        Space { kind: self.space.kind + 1, ..self.space }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Nothing is due before this. A value held until `Millis::MAX` is never due.
    pub fn next_due(&self) -> Option<Millis> {
        self.floor.map(|key| due_of(&key)).filter(|due| *due < Millis::MAX)
    }

    /// Holds the concatenation of `value`'s parts.
    pub fn hold(&mut self, store: &Store, due: Millis, label: Option<&[u8]>, value: &[&[u8]]) -> Ticket {
        let mut key = [0; 20];
        key[..8].copy_from_slice(&due.to_be_bytes());
        key[8..16].copy_from_slice(&(store.open_ticket()).to_be_bytes());
        key[16..].copy_from_slice(&self.counter.to_be_bytes());
        self.counter = self.counter.wrapping_add(1);
        self.count += 1;
        self.floor = Some(self.floor.map_or(key, |floor| floor.min(key)));

        let mut stored = Vec::with_capacity(17 + value.iter().map(|part| part.len()).sum::<usize>());
        stored.push(if label.is_some() { 16 } else { 0 });
        if let Some(label) = label.map(|label| xxh3_128(label).to_be_bytes()) {
            stored.extend(label);
            store.put(self.labels(), &[&label[..], &key].concat(), Vec::new());
        }
        value.iter().for_each(|part| stored.extend_from_slice(part));
        store.put(self.space, &key, stored)
    }

    pub fn remove(&mut self, store: &Store, held: &Held) -> Ticket {
        if let Some(label) = held.label {
            store.delete(self.labels(), &[&label[..], &held.key].concat());
        }
        self.count = self.count.saturating_sub(1);
        store.delete(self.space, &held.key)
    }

    /// Removes and returns up to `limit` of the values due by `now`, soonest first.
    pub fn take_due(&mut self, store: &Store, now: Millis, limit: usize) -> Result<Vec<Held>> {
        let Some(floor) = self.floor.filter(|floor| due_of(floor) <= now) else { return Ok(Vec::new()) };
        let (mut due, mut damaged, mut next, mut bytes) = (Vec::new(), Vec::new(), None, 0);
        store.scan(self.space, &floor, |key, stored| {
            if due_of(key) > now || due.len() >= limit || bytes >= SLICE_BYTES {
                next = key.try_into().ok();
                return false;
            }
            bytes += stored.map_or(0, <[u8]>::len);
            match stored.and_then(|stored| Held::decode(key, stored)) {
                Some(held) => due.push(held),
                None => damaged.push(key.to_vec()),
            }
            true
        })?;
        self.floor = next;
        damaged.iter().for_each(|key| self.write_off(store, key));
        for held in &due {
            self.remove(store, held);
        }
        Ok(due)
    }

    fn write_off(&mut self, store: &Store, key: &[u8]) {
        self.damaged.push((due_of(key), store.remains(self.space, key).unwrap_or_default()));
        self.count = self.count.saturating_sub(1);
        store.delete(self.space, key);
    }

    pub fn has_damaged(&self) -> bool {
        !self.damaged.is_empty()
    }

    /// What [`Self::take_due`] and [`Self::find`] have found damaged, for the owner to report.
    pub fn take_damaged(&mut self) -> Vec<(Millis, Vec<u8>)> {
        std::mem::take(&mut self.damaged)
    }

    /// Shows `visit` each value after the first `skip`, soonest first, until it returns false.
    pub fn visit(&self, store: &Store, mut skip: usize, mut visit: impl FnMut(Held) -> bool) -> Result<()> {
        let Some(floor) = self.floor else { return Ok(()) };
        store.scan(self.space, &floor, |key, stored| match skip.checked_sub(1) {
            Some(left) => {
                skip = left;
                true
            }
            None => stored.and_then(|stored| Held::decode(key, stored)).is_none_or(&mut visit),
        })
    }

    /// The values that have `label`.
    pub fn find(&mut self, store: &Store, label: &[u8]) -> Result<Vec<Held>> {
        let (label, mut keys, mut found) = (xxh3_128(label).to_be_bytes(), Vec::new(), Vec::new());
        store.scan_prefix(self.labels(), &label, |entry, _| {
            keys.push(entry[label.len()..].to_vec());
            true
        })?;
        for wanted in keys {
            let mut damaged = false;
            store.scan_prefix(self.space, &wanted, |key, stored| {
                damaged = stored.is_none();
                found.extend(stored.and_then(|stored| Held::decode(key, stored)));
                false
            })?;
            if damaged {
                self.write_off(store, &wanted);
                store.delete(self.labels(), &[&label[..], &wanted].concat());
            }
        }
        Ok(found)
    }
}
