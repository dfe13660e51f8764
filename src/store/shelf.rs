//! "Hold this until then": values that wait on disk, in order of due time, in constant memory.
//!
//! Scheduled messages, retries, half messages and undeliverable dead letters each use a shelf.
//! Values due at the same time come out in the order they went in. A value can have a label, by
//! which it is found without a scan.

use std::collections::VecDeque;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_128;

use super::{Inventory, Result, Space, Store, Ticket};
use crate::ids::number_type;
use crate::time::{Deadline, Timestamp, WallTime};
use crate::wire::Reader;

/// The due time, a ticket and a counter. Tickets rise across restarts, so keys are never reused.
pub type ShelfKey = [u8; 20];
type ShelfLabel = [u8; 16];

/// The most that one call reads.
const SLICE_BYTES: usize = 1 << 20;
const FOUND_AT_ONCE: usize = 256;

number_type! {
    /// When a value is due. A shelf goes by the broker's clock or by the wall clock, and only its owner knows which.
    pub struct ShelfTime;
}

impl ShelfTime {
    /// For a shelf that goes by the broker's clock.
    pub fn deadline(self) -> Deadline {
        Deadline::new(self.0)
    }

    /// For a shelf that goes by the wall clock.
    pub fn date(self) -> WallTime {
        WallTime::new(self.0)
    }
}

impl From<Deadline> for ShelfTime {
    fn from(deadline: Deadline) -> Self {
        Self(deadline.get())
    }
}

impl From<Timestamp> for ShelfTime {
    fn from(time: Timestamp) -> Self {
        Self(time.get())
    }
}

impl From<WallTime> for ShelfTime {
    fn from(date: WallTime) -> Self {
        Self(date.get())
    }
}

#[derive(Clone, Debug)]
pub struct Held {
    key: ShelfKey,
    label: Option<ShelfLabel>,
    pub value: Bytes,
}

impl Held {
    /// Tells it from every other value that its shelf ever has.
    pub fn key(&self) -> ShelfKey {
        self.key
    }

    pub fn due(&self) -> ShelfTime {
        due_of(&self.key)
    }

    fn decode(key: &[u8], stored: Bytes) -> Option<Self> {
        let mut reader = Reader::new(&stored);
        let label = reader.short().ok()?.try_into().ok();
        Some(Self { key: key.try_into().ok()?, label, value: stored.slice_ref(reader.rest()) })
    }
}

/// A value in the form that is stored. Packing copies it, so that holding it is quick whatever its size.
#[derive(Debug)]
pub struct Packed {
    label: Option<ShelfLabel>,
    stored: Bytes,
}

impl Packed {
    /// The concatenation of `parts`, to be found by `label`.
    pub fn new(label: Option<&[u8]>, parts: &[&[u8]]) -> Self {
        Self::labelled(label.map(|label| xxh3_128(label).to_be_bytes()), parts)
    }

    pub fn size(&self) -> usize {
        self.stored.len()
    }

    pub fn value(&self) -> Bytes {
        self.stored.slice(1 + self.label.map_or(0, |label| label.len())..)
    }

    fn labelled(label: Option<ShelfLabel>, parts: &[&[u8]]) -> Self {
        let label_bytes = label.as_ref().map_or(&[][..], |label| label);
        Self { label, stored: [&[&[label_bytes.len() as u8][..], label_bytes], parts].concat().concat().into() }
    }
}

/// The first values that were due on a shelf. They are still on it.
#[derive(Debug, Default)]
pub struct Due {
    pub values: Vec<Held>,
    /// The key after them.
    next: Option<ShelfKey>,
    /// The shelf's counter when they were read.
    counter: u32,
}

/// Reads a shelf without its owner's lock, for scans that may be long.
#[derive(Clone, Copy, Debug)]
pub struct ShelfReader {
    space: Space,
    floor: Option<ShelfKey>,
}

impl ShelfReader {
    /// Leaves out `held` and all before it.
    pub fn after(self, held: &Held) -> Self {
        let mut floor = held.key;
        for byte in floor.iter_mut().rev() {
            *byte = byte.wrapping_add(1);
            if *byte != 0 {
                break;
            }
        }
        Self { floor: Some(floor), ..self }
    }

    /// The value with this key, if it is there and sound.
    pub fn get(self, store: &Store, key: ShelfKey) -> Result<Option<Held>> {
        let mut found = None;
        store.scan_prefix(self.space, &key, |key, stored| {
            found = stored.and_then(|stored| Held::decode(key, stored));
            false
        })?;
        Ok(found)
    }

    /// How many values have `label`. They are not read.
    pub fn count_labelled(self, store: &Store, label: &[u8]) -> Result<u64> {
        let mut count = 0;
        store.scan_prefix(labels_of(self.space), &xxh3_128(label).to_be_bytes(), |_, _| {
            count += 1;
            true
        })?;
        Ok(count)
    }

    /// Shows `visit` each sound value, soonest first, until it returns false.
    pub fn visit(self, store: &Store, mut visit: impl FnMut(Held) -> bool) -> Result<()> {
        let Some(floor) = self.floor else { return Ok(()) };
        store.scan(self.space, &floor, |key, stored| {
            stored.and_then(|stored| Held::decode(key, stored)).is_none_or(&mut visit)
        })
    }
}

/// Goes through a shelf one value at a time. It holds no view of the tables between its reads.
pub struct ShelfCursor {
    reader: ShelfReader,
    read: VecDeque<Held>,
    has_ended: bool,
}

impl ShelfCursor {
    pub fn new(reader: ShelfReader) -> Self {
        Self { reader, read: VecDeque::new(), has_ended: false }
    }

    /// When the next value is due, if there is one.
    pub fn next_due(&mut self, store: &Store) -> Result<Option<ShelfTime>> {
        if self.read.is_empty() && !self.has_ended {
            let mut bytes = 0;
            self.reader.visit(store, |held| {
                bytes += held.value.len();
                self.read.push_back(held);
                self.read.len() < FOUND_AT_ONCE && bytes < SLICE_BYTES
            })?;
            self.has_ended = self.read.is_empty();
            if let Some(last) = self.read.back() {
                self.reader = self.reader.after(last);
            }
        }
        Ok(self.read.front().map(Held::due))
    }

    /// The value that [`Self::next_due`] told of.
    pub fn take(&mut self) -> Option<Held> {
        self.read.pop_front()
    }
}

fn labels_of(values: Space) -> Space {
    Space { kind: values.kind + 1, ..values }
}

fn due_of(key: &[u8]) -> ShelfTime {
    ShelfTime(Reader::new(key).u64().unwrap_or(0))
}

#[derive(Debug)]
pub struct Shelf {
    /// The values. The next kind holds their labels.
    space: Space,
    count: u64,
    /// No value has a lower key; `None` when the shelf is empty.
    floor: Option<ShelfKey>,
    counter: u32,
    /// The due time and the remains of each value that was found damaged and removed.
    damaged: Vec<(ShelfTime, Vec<u8>)>,
}

impl Shelf {
    /// A shelf takes two kinds: that of `space`, and the next.
    pub fn new(space: Space, recovered: Option<&Inventory>) -> Self {
        let count = recovered.map_or(0, |inventory| inventory.count(space));
        Self { space, count, floor: (count > 0).then_some([0; 20]), counter: 0, damaged: Vec::new() }
    }

    pub fn count(&self) -> u64 {
        self.count
    }

    /// Nothing is due before this, on a shelf that goes by the broker's clock.
    pub fn next_due(&self) -> Deadline {
        self.floor.map_or(Deadline::NEVER, |key| due_of(&key).deadline())
    }

    /// The same on a shelf that goes by the wall clock. `None` if it is empty.
    pub fn next_date(&self) -> Option<WallTime> {
        self.floor.map(|key| due_of(&key).date())
    }

    pub fn hold(&mut self, store: &Store, due: ShelfTime, Packed { label, stored }: Packed) -> Ticket {
        let mut key = [0; 20];
        key[..8].copy_from_slice(&due.get().to_be_bytes());
        key[8..16].copy_from_slice(&store.open_ticket().get().to_be_bytes());
        key[16..].copy_from_slice(&self.counter.to_be_bytes());
        self.counter = self.counter.wrapping_add(1);
        self.count += 1;
        self.floor = Some(self.floor.map_or(key, |floor| floor.min(key)));

        if let Some(label) = label {
            store.put(labels_of(self.space), &[&label[..], &key].concat(), Bytes::new());
        }
        store.put(self.space, &key, stored)
    }

    /// Gives `held` another value, and leaves it in its place.
    pub fn replace(&mut self, store: &Store, held: &Held, value: &[u8]) -> Ticket {
        store.put(self.space, &held.key, Packed::labelled(held.label, &[value]).stored)
    }

    pub fn remove(&mut self, store: &Store, held: &Held) -> Ticket {
        if let Some(label) = held.label {
            store.delete(labels_of(self.space), &[&label[..], &held.key].concat());
        }
        self.count = self.count.saturating_sub(1);
        if self.count == 0 {
            self.floor = None;
        }
        store.delete(self.space, &held.key)
    }

    /// Up to `limit` of the values due by `now`, soonest first. Damaged ones are removed on the way.
    pub fn due(&mut self, store: &Store, now: ShelfTime, limit: usize) -> Result<Due> {
        let mut due = Due { values: Vec::new(), next: self.floor, counter: self.counter };
        let Some(floor) = self.floor.filter(|floor| due_of(floor) <= now) else { return Ok(due) };
        let mut damaged = Vec::new();
        let mut bytes = 0;
        due.next = None;
        store.scan_lazily(self.space, &floor, |key, read| {
            if due_of(key) > now || due.values.len() >= limit || bytes >= SLICE_BYTES {
                due.next = key.try_into().ok();
                return Ok(false);
            }
            match read()?.and_then(|stored| Held::decode(key, stored)) {
                Some(held) => {
                    bytes += held.value.len();
                    due.values.push(held);
                }
                None => damaged.push(key.to_vec()),
            }
            Ok(true)
        })?;
        self.floor = due.values.first().map(|held| held.key).or(due.next);
        for key in &damaged {
            self.write_off(store, key);
        }
        Ok(due)
    }

    /// Removes the first `count` values of `due`, which nobody else has removed since they were read.
    pub fn remove_first(&mut self, store: &Store, due: &Due, count: usize) {
        // A value that was held meanwhile may lie before the next one that was seen.
        if due.counter == self.counter {
            self.floor = due.values.get(count).map(|held| held.key).or(due.next);
        }
        for held in &due.values[..count] {
            self.remove(store, held);
        }
    }

    /// Removes and returns up to `limit` of the values due by `now`, soonest first.
    pub fn take_due(&mut self, store: &Store, now: ShelfTime, limit: usize) -> Result<Vec<Held>> {
        let due = self.due(store, now, limit)?;
        self.remove_first(store, &due, due.values.len());
        Ok(due.values)
    }

    fn write_off(&mut self, store: &Store, key: &[u8]) {
        self.damaged.push((due_of(key), store.remains(self.space, key).unwrap_or_default()));
        self.count = self.count.saturating_sub(1);
        store.delete(self.space, key);
    }

    pub fn has_damaged(&self) -> bool {
        !self.damaged.is_empty()
    }

    /// What [`Self::due`] and [`Self::find`] have found damaged, for the owner to report.
    pub fn take_damaged(&mut self) -> Vec<(ShelfTime, Vec<u8>)> {
        std::mem::take(&mut self.damaged)
    }

    pub fn reader(&self) -> ShelfReader {
        ShelfReader { space: self.space, floor: self.floor }
    }

    /// Some of the values that have `label`: none only if there are none.
    pub fn find(&mut self, store: &Store, label: &[u8]) -> Result<Vec<Held>> {
        let label = xxh3_128(label).to_be_bytes();
        let mut keys = Vec::new();
        let mut found = Vec::new();
        store.scan_prefix(labels_of(self.space), &label, |entry, _| {
            keys.push(entry[label.len()..].to_vec());
            keys.len() < FOUND_AT_ONCE
        })?;
        for wanted in keys {
            if found.iter().map(|held: &Held| held.value.len()).sum::<usize>() >= SLICE_BYTES {
                break;
            }
            let mut damaged = false;
            store.scan_prefix(self.space, &wanted, |key, stored| {
                damaged = stored.is_none();
                found.extend(stored.and_then(|stored| Held::decode(key, stored)));
                false
            })?;
            if damaged {
                self.write_off(store, &wanted);
                store.delete(labels_of(self.space), &[&label[..], &wanted].concat());
            }
        }
        Ok(found)
    }
}
