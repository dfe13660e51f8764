//! An open data directory, with its journal, its tables and the thread that folds one into the other.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::directory::{FILES, SCRATCH, TABLES, lock, mark_format, marked_format, remove_environment};
use super::folder::Folder;
use super::format::format_at_start;
use super::journal::Journal;
use super::lmdb::Durability;
use super::pressure::{Pressure, WriteTarget};
use super::replica::Replica;
use super::structure::{self, Depth};
use super::tables::Tables;
use super::{Damage, LaneId, Result, StoreError};
use crate::sys::clock;
use crate::sys::clock::Instant;
use crate::sys::failure::Failure;
use crate::sys::fs::{self, File, TempDir};
use crate::sys::sync::Mutex;

/// LMDB writes over the pages that a commit has freed only this many commits later.
const COMMITS_UNTIL_REUSE: u32 = 2;
/// With less free space than this, a failed fold is reported as a full disk.
const FULL_BELOW: u64 = 1 << 20;
const TEMPORARY_PREFIX: &str = "leveret-";

/// `directory`, or its parent if it is removed once the files are open.
fn existing_part(directory: &Path, durability: Durability) -> &Path {
    directory.parent().filter(|_| durability == Durability::Unlinked).unwrap_or(directory)
}

pub struct Disk {
    // The fields drop in this order: the folder's thread, the files, then the lock.
    pub(super) folder: Folder,
    pub(super) tables: Arc<Tables>,
    pub(super) journal: Journal,
    pub(super) pressure: Arc<Pressure>,
    /// Where a fatal error of the node that uses this directory is reported.
    pub failure: Failure,
    /// Both clocks as they were when it was opened, which shows whether the wall clock has stepped since.
    pub opened: (Instant, Duration),
    /// What the file `FORMAT` says. A temporary directory has none.
    pub(super) marked_format: Mutex<Option<u32>>,
    damaged: AtomicU64,
    /// The messages of damaged journal entries, until their queues are known.
    pub(super) unreported: Mutex<Vec<(LaneId, Damage)>>,
    directory: PathBuf,
    lock: File,
    durability: Durability,
    /// Removes the directory when it is dropped.
    _temporary: Option<TempDir>,
}

impl Disk {
    /// Opens a data directory, creating it if need be. One that is in use or too new is left untouched.
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        fs::create_directory(directory)?;
        Self::open_in(directory.to_owned(), Durability::Synced, None, Failure::default())
    }

    /// A directory that is never synced, and is removed when the last user lets go.
    pub fn temporary() -> Result<Arc<Self>> {
        Self::open_temporary(Durability::Unsynced, Failure::default())
    }

    /// A test broker's disk. It keeps what a data directory keeps from one broker to the next, but its files have no
    /// names, so that even a process that is killed leaves nothing behind.
    pub fn unlinked() -> Result<Arc<Self>> {
        Self::open_temporary(Durability::Unlinked, Failure::default())
    }

    fn open_temporary(durability: Durability, failure: Failure) -> Result<Arc<Self>> {
        let directory = TempDir::with_prefix(TEMPORARY_PREFIX)?;
        let path = directory.path().to_owned();
        if durability == Durability::Unlinked {
            // `directory` is removed on return, when the files are open.
            Self::open_in(path, durability, None, failure)
        } else {
            Self::open_in(path, durability, Some(directory), failure)
        }
    }

    fn open_in(
        directory: PathBuf,
        durability: Durability,
        temporary: Option<TempDir>,
        failure: Failure,
    ) -> Result<Arc<Self>> {
        let lock = lock(&directory)?;
        let marked = marked_format(&directory)?;
        let established = marked.is_some();
        let path = directory.join(TABLES);
        let is_backup = !established && fs::size(&path) > 0;
        // LMDB would take a missing or empty file for a new one.
        if established || is_backup {
            structure::verify(&path, Depth::Quick)?;
        }
        let tables = Arc::new(Tables::open(&path, durability)?);
        let format = format_at_start(&directory, &tables)?;
        tables.format_in_force.store(format, Relaxed);
        if is_backup {
            super::unmarked::note_unmarked_deliveries(&directory)?;
        }
        if !established {
            Journal::create(&directory)?;
        }
        let journal = Journal::open(&directory, durability)?;
        // From here on it may be written in that format, which an older version has to refuse.
        let marked_format = marked.max(Some(format)).filter(|_| durability == Durability::Synced);
        if marked_format > marked {
            mark_format(&directory, format)?;
        }
        let pressure = Arc::new(Pressure::new(existing_part(&directory, durability).to_owned(), durability));
        pressure.set_reusable(WriteTarget::Tables, Some(tables.lmdb.reusable_bytes()));
        let folder = Folder::start(tables.clone(), pressure.clone(), &failure)?;

        Ok(Arc::new(Self {
            folder,
            tables,
            journal,
            pressure,
            failure,
            opened: (Instant::now(), clock::since_1970()),
            marked_format: marked_format.into(),
            damaged: AtomicU64::new(0),
            unreported: Mutex::default(),
            directory,
            lock,
            durability,
            _temporary: temporary,
        }))
    }

    /// Stops folding, closes the files and gives up the lock, whoever still holds the disk.
    pub fn close(&self) {
        self.close_files();
        self.lock.unlock().ok();
    }

    fn close_files(&self) {
        self.folder.stop();
        self.tables.lmdb.close();
        self.journal.close();
    }

    /// Closes the disk, deletes what it holds, and opens the empty directory again. No store may be using it.
    pub fn erase(self: &Arc<Self>) -> Result<Arc<Self>> {
        if self.durability != Durability::Synced {
            self.close();
            return Self::open_temporary(self.durability, self.failure.clone());
        }
        Replica::new(self.clone()).write_member_file(None)?;
        self.close_files();
        // An unmarked directory may lack files, and the tables are whole without the journal. So a
        // crash at any point leaves a usable directory.
        for name in ["FORMAT"].into_iter().chain(FILES) {
            remove_environment(&self.directory.join(name))?;
            fs::sync(&self.directory)?;
        }
        self.lock.unlock()?;
        Self::open_in(self.directory.clone(), self.durability, None, self.failure.clone())
    }

    /// Moves every committed entry into the tables.
    ///
    /// A failure frees what space it can, so this goes on for as long as that gains room.
    pub fn fold_now(&self) -> Result<()> {
        let mut room = self.tables.lmdb.reusable_bytes();
        let mut fruitless = 0;
        loop {
            let Err(error) = self.folder.fold_now() else { return Ok(()) };
            let now = self.tables.lmdb.reusable_bytes();
            if now > room {
                room = now;
                fruitless = 0;
            } else {
                fruitless += 1;
            }
            if fruitless > COMMITS_UNTIL_REUSE {
                // LMDB reports a short write as an I/O error.
                let is_full = self.pressure.free_space().is_some_and(|free| free < FULL_BELOW);
                return Err(if is_full { StoreError::Full } else { error });
            }
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Where to make files that have no name.
    pub(super) fn spool_directory(&self) -> &Path {
        existing_part(&self.directory, self.durability)
    }

    /// Whether the next broker is to find what this one writes.
    pub fn is_durable(&self) -> bool {
        self.durability != Durability::Unsynced
    }

    pub(super) fn is_unlinked(&self) -> bool {
        self.durability == Durability::Unlinked
    }

    pub(super) fn create_scratch(&self) -> Result<Tables> {
        if self.is_unlinked() {
            return Tables::open(&TempDir::with_prefix(TEMPORARY_PREFIX)?.path().join(SCRATCH), self.durability);
        }
        // An earlier attempt may have left half a file.
        self.remove_scratch()?;
        Tables::open(&self.scratch_path(), Durability::Unsynced)
    }

    pub(super) fn scratch_path(&self) -> PathBuf {
        self.directory.join(SCRATCH)
    }

    pub(super) fn scratch_copy_path(&self) -> PathBuf {
        self.scratch_path().with_extension("partial")
    }

    pub(super) fn remove_scratch(&self) -> Result<()> {
        if self.is_unlinked() {
            return Ok(());
        }
        remove_environment(&self.scratch_copy_path())?;
        remove_environment(&self.scratch_path())
    }

    pub(super) fn set_aside(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        self.damaged.fetch_add(1, Relaxed);
        let folder = self.directory.join("damaged");
        fs::create_directory(&folder)?;
        fs::append(&folder, name, bytes)?;
        Ok(folder.join(name))
    }

    /// How many damaged runs and records have been found since the start.
    pub fn damage_found(&self) -> u64 {
        self.damaged.load(Relaxed)
    }
}
