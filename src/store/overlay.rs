//! The records that are written but not yet folded, so that a read sees every write before it.

use std::collections::BTreeMap;

use parking_lot::Mutex;

use super::tables::{Tables, record_key, record_value};
use super::{Result, Space, Ticket};

struct Write {
    ticket: Ticket,
    /// `None` for a deletion.
    value: Option<Vec<u8>>,
}

#[derive(Default)]
pub struct Overlay(Mutex<BTreeMap<Vec<u8>, Write>>);

impl Overlay {
    pub fn set(&self, key: Vec<u8>, value: Option<Vec<u8>>, ticket: Ticket) {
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
        mut visit: impl FnMut(&[u8], Option<&[u8]>) -> bool,
    ) -> Result<()> {
        let start = record_key(space, from);
        let prefix = &start[..start.len() - from.len()];
        let bound = &start[..prefix.len() + shared];
        // Locked first: whatever has been forgotten by now is in the view taken next.
        let writes = self.0.lock();
        let mut recent = writes.range(start.clone()..).take_while(|(key, _)| key.starts_with(bound)).peekable();
        tables.lmdb.read(|view| {
            let mut stored = view.scan(&start, bound.len())?;
            let mut next_stored = stored.next().transpose()?;
            loop {
                let go_on = match (
                    recent.next_if(|(key, _)| next_stored.is_none_or(|(other, _)| &key[..] <= other)),
                    next_stored,
                ) {
                    (Some((key, write)), _) => {
                        if next_stored.is_some_and(|(other, _)| other == key) {
                            next_stored = stored.next().transpose()?;
                        }
                        write.value.as_ref().is_none_or(|value| visit(&key[prefix.len()..], Some(value)))
                    }
                    (None, Some((key, value))) => {
                        next_stored = stored.next().transpose()?;
                        visit(&key[prefix.len()..], record_value(view, key, value)?.ok().as_deref())
                    }
                    (None, None) => false,
                };
                if !go_on {
                    return Ok(());
                }
            }
        })
    }
}
