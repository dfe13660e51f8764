//! The data directory as a cluster uses it. A journal entry is no longer committed by being
//! synced here, so appending and folding are separate steps, and the tables can be copied whole.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bytes::BufMut;

use super::directory::remove_environment;
use super::journal::{self, JournalEntry};
use super::lmdb::{Durability, Lmdb, Pair, View, checksum};
use super::overlay::Overlay;
use super::pressure::WriteTarget;
use super::tables::{self, record_key, record_value};
use super::{Disk, Ops, OwnerId, Payload, Result, Space, StoreError, Ticket};
use crate::sys::failure::Failure;
use crate::sys::fs;
use crate::wire::Reader;

/// Marks a directory as a cluster member's, and holds what only that member knows.
pub(super) const MEMBER_FILE: &str = "cluster.json";
/// The cluster's own records in the tables, each keyed by the index of the entry that made it.
const MEMBERSHIP_MARKS: Space = Space { owner: OwnerId::BROKER, kind: u8::MAX };
const CHUNK_SIZE: usize = 1 << 20;
/// Mapped pages are released after this many chunks.
const CHUNKS_PER_RELEASE: usize = 8;

/// How far one state of the tables has got.
#[derive(Debug, Default)]
pub struct FoldProgress {
    pub folded: u64,
    pub format: u32,
    /// The membership marks through `folded`, oldest first.
    pub membership_marks: Vec<(u64, Vec<u8>)>,
}

impl FoldProgress {
    fn of(view: View<'_>) -> Result<Self> {
        let folded = tables::folded_in(view)?;
        let prefix = record_key(MEMBERSHIP_MARKS, &[]);
        let mut membership_marks = Vec::new();
        for pair in view.scan(&prefix, prefix.len())? {
            let (key, stored) = pair?;
            let membership_mark =
                Reader::new(&key[prefix.len()..]).u64().ok().zip(record_value(view, key, stored)?.ok());
            let (index, value) =
                membership_mark.ok_or_else(|| StoreError::Damaged("the list of cluster members".into()))?;
            // A fold may write the records of entries that do not count as folded yet.
            if index <= folded {
                membership_marks.push((index, value.into_owned()));
            }
        }
        Ok(Self { folded, format: tables::format_in(view)?, membership_marks })
    }
}

#[derive(Clone)]
pub struct Replica(Arc<Disk>);

impl Replica {
    pub fn new(disk: Arc<Disk>) -> Self {
        Self(disk)
    }

    pub fn disk(&self) -> &Arc<Disk> {
        &self.0
    }

    /// See [`Disk::failure`].
    pub fn failure(&self) -> &Failure {
        &self.0.failure
    }

    /// See [`Disk::fold_now`].
    pub fn fold_now(&self) -> Result<()> {
        self.0.fold_now()
    }

    pub fn read_member_file(&self) -> Result<Option<Vec<u8>>> {
        Ok(fs::read_if_present(&self.0.directory().join(MEMBER_FILE))?)
    }

    /// Replaces the member file, or removes it, whole and synced.
    pub fn write_member_file(&self, contents: Option<&[u8]>) -> Result<()> {
        if let Some(contents) = contents {
            return Ok(fs::replace(self.0.directory(), MEMBER_FILE, contents)?);
        }
        fs::remove_if_present(&self.0.directory().join(MEMBER_FILE))?;
        self.sync_directory()
    }

    fn sync_directory(&self) -> Result<()> {
        Ok(fs::sync(self.0.directory())?)
    }

    /// Whether no broker has ever run on it.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.0.folder.folded() == 0 && self.0.journal.read_from(0)?.is_none())
    }

    /// The folded values of `space`, leaving out any that are damaged.
    pub fn records(&self, space: Space) -> Result<Vec<Vec<u8>>> {
        let mut values = Vec::new();
        Overlay::default().scan(&self.0.tables, space, &[], 0, |_, value| {
            values.extend(value.map(Vec::from));
            true
        })?;
        Ok(values)
    }

    /// Makes the journal ready for a new writer.
    pub fn resume(&self) -> Result<()> {
        self.0.journal.resume()
    }

    /// Appends and syncs `entries`, and may write over those through `spent`.
    pub fn append(&self, entries: &[JournalEntry], spent: u64) -> Result<()> {
        self.0.journal.append(entries, spent)
    }

    /// Deletes the entries from `index` on.
    pub fn truncate(&self, index: u64) -> Result<()> {
        self.0.journal.truncate(index)
    }

    /// Shows `visit` each entry from `index` on, until it returns false.
    pub fn read(&self, mut index: u64, mut visit: impl FnMut(JournalEntry) -> Result<bool>) -> Result<()> {
        while let Some(entry) = self.0.journal.read_from(index)? {
            index = entry.index + 1;
            if !visit(entry)? {
                break;
            }
        }
        Ok(())
    }

    /// Raises the disk alarm while writes to the journal fail.
    pub fn report(&self, result: &Result<()>) {
        self.0.pressure.report(WriteTarget::Replica, result);
    }

    /// Whether the last write that was [reported](Self::report) failed. This does not block.
    pub fn journal_is_failing(&self) -> bool {
        self.0.pressure.is_failing(WriteTarget::Replica)
    }

    /// Whether the last fold failed, or the commit of one is late by more than `limit`. This does not block.
    pub fn tables_are_failing(&self, limit: Duration) -> bool {
        self.0.pressure.is_failing(WriteTarget::Tables) || self.0.tables.lmdb.commits.is_overdue(limit)
    }

    /// The last entry that is in the tables. This does not block.
    pub fn folded(&self) -> u64 {
        self.0.folder.folded()
    }

    /// The bytes of the journal's files.
    pub fn journal_size(&self) -> u64 {
        journal::FILES.into_iter().map(|name| fs::size(&self.0.directory().join(name))).sum()
    }

    /// Gives back the room of journal files that are larger than usual, and have no entry after `spent`.
    pub fn shrink_journal(&self, spent: u64) -> Result<()> {
        self.0.journal.shrink(spent)
    }

    /// About how many bytes an [`Import`] of the tables takes.
    pub fn export_size(&self) -> u64 {
        self.0.tables.lmdb.used_bytes()
    }

    /// Hands the next committed entry to the folder. `None` stands for one with no operations.
    pub fn fold(&self, index: u64, payload: Option<Payload>) {
        let payload = payload.unwrap_or_else(|| Ops::for_entry(0).seal(Ticket::NONE));
        self.0.folder.submit(JournalEntry { index, term: 0, payload });
    }

    /// Gives entry `index`, which is the next to be folded, a membership mark, and drops those in `spent`.
    pub fn mark(&self, index: u64, value: &[u8], spent: impl Iterator<Item = u64>) {
        let mut ops = Ops::for_entry(0);
        let key = |index: u64| record_key(MEMBERSHIP_MARKS, &index.to_be_bytes());
        ops.put(&key(index), value);
        for index in spent {
            ops.delete(&key(index));
        }
        self.fold(index - 1, Some(ops.seal(Ticket::NONE)));
    }

    /// Whether committed entries arrive faster than they are folded.
    pub fn is_congested(&self) -> bool {
        self.0.pressure.is_congested()
    }

    pub fn progress(&self) -> Result<FoldProgress> {
        self.0.tables.lmdb.read(FoldProgress::of)
    }

    /// Copies one state of the tables to `send`, in chunks for an [`Import`].
    pub fn export(&self, mut send: impl FnMut(Vec<u8>) -> Result<()>) -> Result<()> {
        let lmdb = &self.0.tables.lmdb;
        lmdb.read(|view| {
            let mut pairs = view.scan(&[0], 0)?.fuse();
            for number in 1.. {
                let Some(chunk) = next_chunk(&mut pairs)? else { break };
                send(chunk)?;
                if lmdb.is_awaited() {
                    return Err(std::io::Error::other("the tables have to be opened again").into());
                }
                if number % CHUNKS_PER_RELEASE == 0 {
                    lmdb.release_pages();
                }
            }
            Ok(())
        })
    }

    /// Begins new tables beside those in use. There can be one import at a time.
    pub fn import(&self) -> Result<Import> {
        let path = self.discard_import()?;
        Ok(Import { lmdb: Lmdb::open(&path, Durability::Unsynced)?, path })
    }

    /// Removes what an interrupted import left, and returns where that was.
    pub fn discard_import(&self) -> Result<PathBuf> {
        let path = self.0.directory().join("incoming.mdb");
        remove_environment(&path).map(|()| path)
    }

    /// Puts imported tables in the place of those in use, and drops whatever was waiting to be folded.
    pub fn install(&self, import: &Import) -> Result<()> {
        import.lmdb.close();
        if fs::exists(&import.path)? {
            fs::sync(&import.path)?;
        }
        self.0.folder.replace_tables(import.path.clone())?;
        self.sync_directory()
    }
}

/// Encodes about [`CHUNK_SIZE`] bytes of `pairs`, followed by their checksum. `None` if there are no more.
fn next_chunk<'t>(pairs: &mut impl Iterator<Item = Result<Pair<'t>>>) -> Result<Option<Vec<u8>>> {
    let mut chunk = Vec::with_capacity(CHUNK_SIZE + CHUNK_SIZE / 8);
    while chunk.len() < CHUNK_SIZE
        && let Some(pair) = pairs.next()
    {
        let (key, value) = pair?;
        for part in [key, value] {
            chunk.put_u32(u32::try_from(part.len()).map_err(std::io::Error::other)?);
            chunk.extend_from_slice(part);
        }
    }
    if chunk.is_empty() {
        return Ok(None);
    }
    chunk.put_u32(checksum(&chunk));
    Ok(Some(chunk))
}

/// Tables that are being copied from another node. Dropping it removes them.
pub struct Import {
    lmdb: Lmdb,
    path: PathBuf,
}

impl Import {
    pub fn add(&self, chunk: &[u8]) -> Result<()> {
        let damaged = || StoreError::Damaged("a chunk of a snapshot".into());
        let whole = |(pairs, sum): &(&[u8], &[u8; 4])| checksum(pairs) == u32::from_be_bytes(**sum);
        let (pairs, _) = chunk.split_last_chunk().filter(whole).ok_or_else(damaged)?;
        self.lmdb.write(|edit| {
            let mut reader = Reader::new(pairs);
            while !reader.rest().is_empty() {
                edit.append(reader.long().map_err(|_| damaged())?, reader.long().map_err(|_| damaged())?)?;
            }
            Ok(())
        })?;
        self.lmdb.release_pages();
        // Syncing as it comes keeps the last sync, which the node has to wait for, short.
        Ok(fs::sync(&self.path)?)
    }

    pub fn progress(&self) -> Result<FoldProgress> {
        self.lmdb.read(FoldProgress::of)
    }
}

impl Drop for Import {
    fn drop(&mut self) {
        self.lmdb.close();
        remove_environment(&self.path).ok();
    }
}
