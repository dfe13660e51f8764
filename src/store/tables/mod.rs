//! The tables: the state that the journal's entries add up to, in one LMDB map.
//!
//! | Key | Value |
//! |---|---|
//! | `C` owner, kind | how many records the space holds |
//! | `D` owner | nothing: the owner was dropped, and its runs and records wait to be swept |
//! | `G` blob | nothing: the blob waits to be swept |
//! | `H` blob | how many references it has beyond the first |
//! | `K` owner, kind, key | a record |
//! | `M` | the [`Marks`] |
//! | `R` owner, lane, last and first sequence number | a run: a blob, and which of its messages are unsettled |
//! | `S` owner, lane | the lane's [`Summary`] |
//! | `Z` blob, piece | one page of a blob |
//!
//! Values are in postcard, which knows fields and variants only by their order: a later format adds
//! its own at the end.
//!
//! Every operation but an enqueue can be applied twice, or early, to the same effect. So a fold
//! applies all that it knows of, and the folded mark only says which enqueues are in.

mod blobs;
mod loaded;
mod records;
mod runs;
#[cfg(test)]
mod tests;
mod verify;

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use serde::{Deserialize, Serialize};

pub use records::{record_key, record_value, space_of};

use super::directory::{NEWEST_FORMAT, OLDEST_WRITTEN_FORMAT};
use super::lmdb::{Durability, Edit, Lmdb, View};
use super::unfolded::Unfolded;
use super::{LaneId, Page, Result, Space, StoreError};
use crate::store::{OwnerId, Seq};
use crate::sys::hash::{HashMap, HashSet};
use crate::wire::Reader;
use blobs::{BlobRef, ContentAddress};
use loaded::LoadedBlobs;

const COUNT: u8 = b'C';
const DROPPED: u8 = b'D';
const GARBAGE: u8 = b'G';
const SHARES: u8 = b'H';
const RECORD: u8 = b'K';
const MARKS: u8 = b'M';
const RUN: u8 = b'R';
const SUMMARY: u8 = b'S';
const PIECE: u8 = b'Z';

/// Each record can dirty a page of its own, and LMDB keeps the memory of its largest transaction.
const RECORDS_PER_COMMIT: usize = 2000;
/// How many keys one commit sweeps away, beyond as many as it adds.
const SWEEP_SLICE: usize = 2000;
const RELEASE_BYTES: usize = 2 << 20;

/// A table's tag and a number.
fn key(table: u8, number: u64) -> [u8; 9] {
    let mut key = [table; 9];
    key[1..].copy_from_slice(&number.to_be_bytes());
    key
}

/// The number that follows a key's tag, and a reader of the rest.
fn split_key(key: &[u8]) -> Result<(u64, Reader<'_>)> {
    let mut reader = Reader::new(key.get(1..).unwrap_or_default());
    Ok((reader.u64().map_err(|_| damaged_key(key))?, reader))
}

fn damaged_key(key: &[u8]) -> StoreError {
    StoreError::Damaged(format!("the key {} is malformed", key.escape_ascii()))
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Marks {
    /// Backups and snapshots carry the tables alone, so they say their format too. It stays the first field.
    format: u32,
    /// The last journal entry whose messages are in the tables.
    folded: u64,
    next_blob: u64,
    highest_owner: OwnerId,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Summary {
    pub count: u64,
    pub bytes: u64,
    /// The sequence number after the last one ever used.
    pub end: Seq,
}

/// What the tables hold, in a size that does not depend on the backlog.
#[derive(Debug, Default)]
pub struct Inventory {
    pub folded: u64,
    pub highest_owner: OwnerId,
    /// For each lane, a sequence number with no message before it, and its summary.
    pub lanes: BTreeMap<LaneId, (Seq, Summary)>,
    pub record_counts: HashMap<Space, u64>,
}

impl Inventory {
    pub fn lanes_of(&self, owner: OwnerId) -> impl Iterator<Item = (u16, Seq, Summary)> {
        let lanes = self.lanes.range(LaneId { owner, lane: 0 }..=LaneId { owner, lane: u16::MAX });
        lanes.map(|(id, &(first, summary))| (id.lane, first, summary))
    }

    pub fn count(&self, space: Space) -> u64 {
        self.record_counts.get(&space).copied().unwrap_or(0)
    }

    pub fn owners(&self) -> HashSet<OwnerId> {
        self.lanes.keys().map(|lane| lane.owner).chain(self.record_counts.keys().map(|space| space.owner)).collect()
    }
}

/// One transaction that changes the tables.
struct Fold<'a, 'e> {
    edit: &'a mut Edit<'e>,
    marks: Marks,
    /// The blobs written so far, so that a fan-out stores each once.
    written: HashMap<ContentAddress, BlobRef>,
    pieces_written: usize,
    lmdb: &'a Lmdb,
    /// About how many bytes of the file it has passed over since mapped pages were last released.
    passed_bytes: usize,
}

impl Fold<'_, '_> {
    /// Keeps the pages that a long fold reads from adding up in the process's memory.
    fn note_passing(&mut self, bytes: usize) {
        self.passed_bytes += bytes;
        if self.passed_bytes >= RELEASE_BYTES {
            self.passed_bytes = 0;
            self.lmdb.release_pages();
        }
    }
}

pub struct Tables {
    pub(super) lmdb: Lmdb,
    /// See [`super::Disk::format`]. Each fold stores it.
    pub(super) format_in_force: AtomicU32,
    loaded: LoadedBlobs,
}

impl Tables {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        Ok(Self {
            lmdb: Lmdb::open(path, durability)?,
            format_in_force: OLDEST_WRITTEN_FORMAT.into(),
            loaded: LoadedBlobs::default(),
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Fold<'_, '_>) -> Result<T>) -> Result<T> {
        self.lmdb.write(|edit| {
            let marks = marks(edit.view())?;
            let lmdb = &self.lmdb;
            let mut fold = Fold { edit, marks, written: HashMap::default(), pieces_written: 0, lmdb, passed_bytes: 0 };
            let result = change(&mut fold)?;
            fold.edit.put_sealed(&[MARKS], &fold.marks)?;
            Ok(result)
        })
    }

    /// Writes `changes`, but of their messages only those of the entries through `index`, and
    /// sweeps a slice of what was dropped. Returns whether there is more to sweep.
    pub fn fold(&self, changes: &Unfolded, index: u64) -> Result<bool> {
        if changes.is_empty() && self.lmdb.read(|view| is_settled_at(view, index))? {
            return Ok(false);
        }
        let dropped: HashSet<_> = changes.dropped.iter().copied().collect();
        let kept = changes.lanes.iter().filter(|(lane, _)| !dropped.contains(&lane.owner));
        let lanes: Vec<_> = kept.map(|(&lane, changes)| (lane, changes, runs::packs(changes, index))).collect();
        let records: Vec<_> = changes.records.iter().collect();
        let packs = lanes.iter().flat_map(|(.., packs)| packs).map(|pack| runs::content(pack));
        let values = changes.records.values().flatten().filter_map(|value| records::content(value));
        let staged = self.stage(packs.chain(values))?;

        let mut slices = records.rchunks(RECORDS_PER_COMMIT);
        let last_slice = slices.next().unwrap_or_default();
        for slice in slices {
            self.change(|fold| fold.write_records(slice, &staged))?;
        }
        self.change(|fold| {
            fold.write_records(last_slice, &staged)?;
            for (lane, changes, packs) in &lanes {
                fold.write_lane(*lane, changes, packs, &staged)?;
            }
            for &owner in &dropped {
                fold.marks.highest_owner = fold.marks.highest_owner.max(owner);
                fold.edit.delete_range(&key(SUMMARY, owner.get()), &key(SUMMARY, owner.get() + 1))?;
                fold.edit.delete_range(&key(COUNT, owner.get()), &key(COUNT, owner.get() + 1))?;
                fold.edit.put(&key(DROPPED, owner.get()), &[])?;
            }
            fold.marks.folded = index;
            fold.marks.format = fold.marks.format.max(self.format_in_force.load(SeqCst));
            fold.sweep(SWEEP_SLICE + fold.pieces_written)
        })
    }

    /// Fails if it is newer than this version reads.
    pub fn format(&self) -> Result<u32> {
        self.lmdb.read(format_in)
    }

    /// The last journal entry that has been folded.
    pub fn folded(&self) -> Result<u64> {
        self.lmdb.read(folded_in)
    }

    pub fn holds_messages(&self) -> Result<bool> {
        self.lmdb.read(|view| Ok(view.first(&[RUN], 1)?.is_some()))
    }

    pub fn inventory(&self) -> Result<Inventory> {
        self.lmdb.read(|view| {
            let Marks { folded, highest_owner, .. } = marks(view)?;
            verify::check_directory(view)?;
            Ok(Inventory {
                folded,
                highest_owner,
                lanes: runs::summaries(view)?,
                record_counts: records::counts(view)?,
            })
        })
    }

    /// Reads from the start of `within` until `max_bytes` are read, in whole runs.
    pub fn page(&self, lane: LaneId, within: Range<Seq>, max_bytes: usize) -> Result<Page> {
        self.lmdb.read(|view| runs::page(view, &self.loaded, lane, within, max_bytes))
    }

    pub fn describe(&self, lane: LaneId, seqs: &[Seq]) -> Result<Vec<super::Item>> {
        self.lmdb.read(|view| runs::describe(view, lane, seqs))
    }

    pub fn seek(&self, lane: LaneId, time: u64) -> Result<Seq> {
        self.lmdb.read(|view| runs::seek(view, lane, time))
    }

    pub fn last_time(&self, lane: LaneId, end: Seq) -> Result<Option<u64>> {
        self.lmdb.read(|view| runs::last_time(view, lane, end))
    }
}

pub fn format_in(view: View<'_>) -> Result<u32> {
    Ok(marks(view)?.format)
}

pub fn folded_in(view: View<'_>) -> Result<u64> {
    Ok(marks(view)?.folded)
}

/// Whether the tables hold the entries through `index`, and nothing that is to be swept.
fn is_settled_at(view: View<'_>, index: u64) -> Result<bool> {
    Ok(folded_in(view)? == index && view.first(&[GARBAGE], 1)?.is_none() && view.first(&[DROPPED], 1)?.is_none())
}

fn marks(view: View<'_>) -> Result<Marks> {
    if let Some(found) = view.get_sealed(&[MARKS])?.filter(|format| *format > NEWEST_FORMAT) {
        return Err(StoreError::TooNew { found });
    }
    match view.get_sealed(&[MARKS])? {
        None if view.first(&[0], 0)?.is_some() => Err(StoreError::Damaged("the tables have lost their marks".into())),
        marks => Ok(marks.unwrap_or(Marks {
            format: OLDEST_WRITTEN_FORMAT,
            folded: 0,
            next_blob: 0,
            highest_owner: OwnerId::BROKER,
        })),
    }
}

impl Fold<'_, '_> {
    /// The number in the first key of `table`.
    fn first_in(&self, table: u8) -> Result<Option<u64>> {
        self.edit.view().first(&[table], 1)?.map(|(key, _)| Ok(split_key(key)?.0)).transpose()
    }

    /// Deletes about `allowance` keys that nothing needs. Returns whether more may remain.
    fn sweep(&mut self, allowance: usize) -> Result<bool> {
        let mut swept = 0;
        while swept < allowance {
            if let Some(blob) = self.first_in(GARBAGE)? {
                let pieces = self.delete_blob(blob)?;
                self.note_passing(pieces * super::lmdb::PIECE_SIZE);
                swept += pieces;
            } else if let Some(owner) = self.first_in(DROPPED)?.map(OwnerId::new) {
                if !self.sweep_run(owner)? && !self.sweep_record(owner)? {
                    self.edit.delete(&key(DROPPED, owner.get()))?;
                }
            } else {
                return Ok(false);
            }
            swept += 1;
        }
        Ok(true)
    }
}
