//! The journal: numbered, checksummed entries, each synced before it counts.
//!
//! It is two plain files that are rotated. Entries go to the newer one, and once it is large and nothing
//! needs the older one's, that is written over. So a commit is one sync of blocks that the file already
//! has, where LMDB needs two.

mod segment;
#[cfg(test)]
mod tests;

use std::path::Path;

use super::lmdb::Durability;
use super::{Payload, Result, StoreError};
use crate::sys::sync::{RwLock, RwLockUpgradableReadGuard};
use segment::{BLOCK, Segment};

pub(super) const FILES: [&str; 2] = ["journal.0", "journal.1"];
/// The files are rotated once the newer one has at least this many bytes of entries.
const ROTATION_SIZE: u64 = if cfg!(test) { 64 << 10 } else { 8 << 20 };

/// The most that the two files take, as a rule, while `kept` bytes of entries are not spent.
pub fn usual_size(kept: u64) -> u64 {
    4 * kept.max(ROTATION_SIZE)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JournalEntry {
    pub index: u64,
    /// The Raft term; 0 on a node that is not in a cluster.
    pub term: u64,
    pub payload: Payload,
}

/// The older file and the newer one, until they are closed.
pub struct Journal(RwLock<Option<[Segment; 2]>>);

impl Journal {
    /// Writes an empty journal in `directory`, unless it has one with entries. It is not yet synced.
    pub fn create(directory: &Path) -> Result<()> {
        if FILES.iter().any(|name| crate::sys::fs::size(&directory.join(name)) > BLOCK) {
            return Ok(());
        }
        Segment::create(&directory.join(FILES[1]), 0)?;
        Segment::create(&directory.join(FILES[0]), 1)
    }

    /// This changes nothing. [`Self::resume`] has to come before any write.
    pub fn open(directory: &Path, durability: Durability) -> Result<Self> {
        let [one, other] = FILES.map(|name| Segment::open(&directory.join(name), durability));
        let mut segments = [one?, other?];
        if segments[0].generation() > segments[1].generation() {
            segments.swap(0, 1);
        }
        segments[1].find_unmarked()?;
        Ok(Self(Some(segments).into()))
    }

    /// Syncs the whole entries that a crash left, and removes whatever else it did, or a write that was given up.
    pub fn resume(&self) -> Result<()> {
        self.truncate(u64::MAX)
    }

    pub fn close(&self) {
        *self.0.write() = None;
    }

    /// Appends and syncs `entries`. Those through `spent` may be written over. After an error the call can be repeated.
    pub fn append(&self, entries: &[JournalEntry], spent: u64) -> Result<()> {
        let mut segments = self.0.upgradable_read();
        let [older, newer] = segments.as_ref().ok_or(StoreError::Stopped)?;
        // On a full disk, the older file may be the only room there is.
        let is_due = (newer.size() >= ROTATION_SIZE || newer.has_failed()) && older.last_index() <= spent;
        if is_due || is_half_rotated(older, newer) {
            segments.with_upgraded(|segments| segments.as_mut().map_or(Ok(()), rotate))?;
        }
        // Readers carry on during the sync.
        let written = segments.as_ref().ok_or(StoreError::Stopped)?[1].write(entries);
        RwLockUpgradableReadGuard::upgrade(segments).as_mut().ok_or(StoreError::Stopped)?[1].mark(entries, written)
    }

    /// Cuts back the files that have grown large and have no entry after `spent`. A large file that is still
    /// needed is rotated out, so that a later call can. After an error the call can be repeated.
    pub fn shrink(&self, spent: u64) -> Result<()> {
        let mut segments = self.0.write();
        let segments = segments.as_mut().ok_or(StoreError::Stopped)?;
        loop {
            let [older, newer] = &mut *segments;
            if older.last_index() > spent {
                return Ok(());
            }
            if older.length() > 2 * ROTATION_SIZE {
                older.start_over(older.generation(), ROTATION_SIZE)?;
            }
            if newer.length() <= 2 * ROTATION_SIZE {
                return Ok(());
            }
            rotate(segments)?;
        }
    }

    /// Deletes the entries from `index` on.
    pub fn truncate(&self, index: u64) -> Result<()> {
        let mut segments = self.0.write();
        let [older, newer] = segments.as_mut().ok_or(StoreError::Stopped)?;
        newer.truncate(index)?;
        older.truncate(index)
    }

    /// The first entry at or after `index`.
    pub fn read_from(&self, index: u64) -> Result<Option<JournalEntry>> {
        match self.inspect_from(index)? {
            Some((JournalEntry { index, .. }, false)) => {
                Err(StoreError::Damaged(format!("journal entry {index} fails its checksum")))
            }
            found => Ok(found.map(|(entry, _)| entry)),
        }
    }

    /// What there is of the first entry at or after `index`, and whether it is intact.
    pub fn inspect_from(&self, index: u64) -> Result<Option<(JournalEntry, bool)>> {
        let segments = self.0.read();
        segments.as_ref().ok_or(StoreError::Stopped)?.iter().find_map(|segment| segment.read_from(index)).transpose()
    }
}

/// Whether a rotation failed when the disk may already have had it. A start would then look in the
/// wrong file for entries past the mark, so none may be written until the rotation is finished.
fn is_half_rotated(older: &Segment, newer: &Segment) -> bool {
    older.generation() > newer.generation()
}

fn rotate([older, newer]: &mut [Segment; 2]) -> Result<()> {
    // An older file is read only as far as its mark, so that has to be on the disk first.
    newer.sync_mark()?;
    older.start_over(newer.generation() + 1, 2 * newer.size().max(ROTATION_SIZE))?;
    std::mem::swap(older, newer);
    Ok(())
}
