//! The journal: numbered, checksummed entries, each synced before it counts.
//!
//! An entry's pieces are keyed by its index. The first piece opens with the checksum, the length
//! and the term, so a small entry is one record.

use std::path::Path;

use bytes::{BufMut, Bytes};

use super::lmdb::{Durability, Lmdb, PIECE_SIZE, View, checksum};
use super::{Result, StoreError};
use crate::codec::Reader;

const HEAD_SIZE: usize = 20;

#[derive(Clone, Debug)]
pub struct Entry {
    pub index: u64,
    /// The Raft term; 0 on a node that is not in a cluster.
    pub term: u64,
    pub payload: Bytes,
}

impl Entry {
    fn checksum(&self) -> u32 {
        checksum(&self.payload) ^ checksum(&[self.index.to_be_bytes(), self.term.to_be_bytes()].concat())
    }
}

pub struct Journal {
    pub(super) lmdb: Lmdb,
}

impl Journal {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        Ok(Self { lmdb: Lmdb::open(path, durability)? })
    }

    /// Appends and syncs `entries`. The same commit deletes some of the entries through `spent`:
    /// more than it adds, and few enough not to hold up the confirms that wait for it.
    pub fn append(&self, entries: &[Entry], spent: u64) -> Result<()> {
        self.lmdb.write(|edit| {
            let mut allowance = 64 + 2 * entries.iter().map(|entry| entry.payload.len()).sum::<usize>() / PIECE_SIZE;
            while allowance > 0
                && let Some(oldest) = first_index(edit.view(), 0)?.filter(|oldest| *oldest <= spent)
            {
                let deleted = edit.delete_range(&oldest.to_be_bytes(), &(oldest + 1).to_be_bytes())?;
                allowance = allowance.saturating_sub(deleted.max(1));
            }
            for entry in entries {
                let (key, next) = (entry.index.to_be_bytes(), (entry.index + 1).to_be_bytes());
                // A commit that reported failure may have reached the disk all the same.
                edit.delete_range(&key, &next)?;
                let (start, rest) = entry.payload.split_at(entry.payload.len().min(PIECE_SIZE - HEAD_SIZE));
                let mut first = Vec::with_capacity(HEAD_SIZE + start.len());
                first.put_u32(entry.checksum());
                first.put_u64(entry.payload.len() as u64);
                first.put_u64(entry.term);
                first.extend_from_slice(start);
                edit.append_pieces(&key, 0, &first)?;
                edit.append_pieces(&key, 1, rest)?;
            }
            Ok(())
        })
    }

    /// The first entry at or after `index`.
    pub fn read_from(&self, index: u64) -> Result<Option<Entry>> {
        match self.inspect_from(index)? {
            Some((Entry { index, .. }, false)) => {
                Err(StoreError::Damaged(format!("journal entry {index} fails its checksum")))
            }
            found => Ok(found.map(|(entry, _)| entry)),
        }
    }

    /// What there is of the first entry at or after `index`, and whether it is intact.
    pub fn inspect_from(&self, index: u64) -> Result<Option<(Entry, bool)>> {
        self.lmdb.read(|view| {
            let Some(index) = first_index(view, index)? else { return Ok(None) };
            let mut bytes = Vec::new();
            view.read_pieces(&index.to_be_bytes(), &mut bytes)?;
            let mut head = Reader::new(&bytes);
            let (sum, length, term) = (head.u32(), head.u64(), head.u64().unwrap_or(0));
            let start = HEAD_SIZE.min(bytes.len());
            let entry = Entry { index, term, payload: Bytes::from(bytes).slice(start..) };
            let intact = (sum, length) == (Ok(entry.checksum()), Ok(entry.payload.len() as u64));
            Ok(Some((entry, intact)))
        })
    }
}

fn first_index(view: View<'_>, from: u64) -> Result<Option<u64>> {
    Ok(view.first(&from.to_be_bytes(), 0)?.and_then(|(key, _)| Reader::new(key).u64().ok()))
}
