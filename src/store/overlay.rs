//! The records that are written but not yet folded, so that a read sees every write before it.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::lmdb::View;
use super::tables::{Tables, record_key, record_value};
use super::{Result, Space, StoreError, Ticket};
use crate::sys::sync::Mutex;

/// How many recent writes a scan copies at first, and at most.
const FIRST_STRETCH: usize = 16;
const LONGEST_STRETCH: usize = 1024;

/// Reads a record's value: `None` if it is damaged.
pub type Read<'a> = &'a dyn Fn() -> Result<Option<Bytes>>;

struct Write {
    ticket: Ticket,
    /// `None` for a deletion.
    value: Option<Bytes>,
}

#[derive(Default)]
pub struct Overlay(Mutex<BTreeMap<Vec<u8>, Write>>);

impl Overlay {
    pub fn set(&self, key: Vec<u8>, value: Option<Bytes>, ticket: Ticket) {
        self.0.lock().insert(key, Write { ticket, value });
    }

    /// Forgets the writes that the tables now hold.
    pub fn forget_through(&self, ticket: Ticket) {
        self.0.lock().retain(|_, write| write.ticket > ticket);
    }

    /// See [`super::Store::scan`]. It ends with the keys that share the first `shared` bytes of `from`.
    pub fn scan(
        &self,
        tables: &Tables,
        space: Space,
        from: &[u8],
        shared: usize,
        mut visit: impl FnMut(&[u8], Option<Bytes>) -> bool,
    ) -> Result<()> {
        self.scan_lazily(tables, space, from, shared, |key, read| Ok(visit(key, read()?)))
    }

    /// The lock is held only to copy a stretch of the recent writes, so a long scan holds up no writer.
    pub fn scan_lazily(
        &self,
        tables: &Tables,
        space: Space,
        from: &[u8],
        shared: usize,
        mut visit: impl FnMut(&[u8], Read<'_>) -> Result<bool>,
    ) -> Result<()> {
        let mut start = record_key(space, from);
        let prefix = start.len() - from.len();
        let bound = start[..prefix + shared].to_vec();
        let mut length = FIRST_STRETCH;
        loop {
            // Copied first: whatever has been forgotten by now is in the view taken next.
            let mut recent = self.copy(&start, &bound, length + 1);
            let end = if recent.len() > length { recent.pop().map(|(key, _)| key) } else { None };
            let goes_on = tables.lmdb.read(|view| {
                let stretch = KeyRange { start: &start, shared: bound.len(), end: end.as_deref(), recent: &recent };
                stretch.merge(view, |key, read| visit(&key[prefix..], read))
            })?;
            let Some(end) = end.filter(|_| goes_on) else { return Ok(()) };
            start = end;
            length = (length * 2).min(LONGEST_STRETCH);
        }
    }

    fn copy(&self, start: &[u8], bound: &[u8], count: usize) -> Vec<(Vec<u8>, Option<Bytes>)> {
        let writes = self.0.lock();
        let within = writes.range(start.to_vec()..).take_while(|(key, _)| key.starts_with(bound));
        within.take(count).map(|(key, write)| (key.clone(), write.value.clone())).collect()
    }
}

/// The keys from `start` that share its first bytes, up to `end`, and the recent writes among them.
struct KeyRange<'a> {
    start: &'a [u8],
    shared: usize,
    end: Option<&'a [u8]>,
    recent: &'a [(Vec<u8>, Option<Bytes>)],
}

impl KeyRange<'_> {
    /// Returns whether `visit` wants more.
    fn merge(&self, view: View<'_>, mut visit: impl FnMut(&[u8], Read<'_>) -> Result<bool>) -> Result<bool> {
        let mut recent = self.recent.iter().peekable();
        let mut stored = view.scan(self.start, self.shared)?;
        let mut advance =
            || Ok::<_, StoreError>(stored.next().transpose()?.filter(|(key, _)| self.end.is_none_or(|end| *key < end)));
        let mut next_stored = advance()?;
        loop {
            let write = recent.next_if(|(key, _)| next_stored.is_none_or(|(other, _)| &key[..] <= other));
            let goes_on = match (write, next_stored) {
                (Some((key, value)), _) => {
                    if next_stored.is_some_and(|(other, _)| other == key) {
                        next_stored = advance()?;
                    }
                    value.is_none() || visit(key, &|| Ok(value.clone()))?
                }
                (None, Some((key, value))) => {
                    next_stored = advance()?;
                    visit(key, &|| Ok(record_value(view, key, value)?.ok().map(|value| value.into_owned().into())))?
                }
                (None, None) => return Ok(true),
            };
            if !goes_on {
                return Ok(false);
            }
        }
    }
}
