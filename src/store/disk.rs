//! The data directory: its lock, its format version and its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use super::folder::Folder;
use super::journal::{self, Journal, JournalEntry};
use super::lmdb::Durability;
use super::pressure::{Part, Pressure};
use super::replica::{MEMBER_FILE, Replica};
use super::structure::{self, Depth};
use super::tables::Tables;
use super::{CommitLog, Damage, LaneId, Payload, Result, StoreError, Ticket, ops};
use crate::sys::clock;
use crate::sys::clock::Instant;
use crate::sys::failure::Failure;
use crate::sys::fs::{self, File, TempDir};
use crate::sys::sync::Mutex;

/// The version of everything in the data directory. A change to any stored form raises it, and
/// comes with a migration and with new samples in `tests/faults/upgrades`.
pub const FORMAT: u32 = 2;
pub(super) const TABLES: &str = "tables.mdb";
pub(super) const SCRATCH: &str = "scratch.mdb";
pub(super) const FILES: [&str; 3] = [journal::FILES[0], journal::FILES[1], TABLES];
/// LMDB writes over the pages that a commit has freed only this many commits later.
const COMMITS_UNTIL_REUSE: u32 = 2;
const NEARLY_NOTHING: u64 = 1 << 20;

pub struct Disk {
    // The fields drop in this order: the folder's thread, the files, then the lock.
    pub(super) folder: Folder,
    pub(super) tables: Arc<Tables>,
    pub(super) journal: Journal,
    pub(super) pressure: Arc<Pressure>,
    /// That of the node which runs on it.
    pub failure: Failure,
    /// Both clocks as they were when it was opened, which shows whether the wall clock has stepped since.
    pub opened: (Instant, Duration),
    damaged: AtomicU64,
    /// The messages of damaged journal entries, until their queues are known.
    unreported: Mutex<Vec<(LaneId, Damage)>>,
    directory: PathBuf,
    lock: File,
    temporary: Option<TempDir>,
}

impl Disk {
    /// Opens a data directory, creating it if need be. One that is in use or too new is left untouched.
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        fs::create_directory(directory)?;
        Self::open_in(directory.to_owned(), None, Failure::default())
    }

    /// A directory that is never synced, and is removed when the last user lets go.
    pub fn temporary() -> Result<Arc<Self>> {
        Self::open_temporary(Failure::default())
    }

    fn open_temporary(failure: Failure) -> Result<Arc<Self>> {
        let directory = TempDir::with_prefix("leveret-")?;
        Self::open_in(directory.path().to_owned(), Some(directory), failure)
    }

    fn open_in(directory: PathBuf, temporary: Option<TempDir>, failure: Failure) -> Result<Arc<Self>> {
        let lock = lock(&directory)?;
        let durability = if temporary.is_some() { Durability::Unsynced } else { Durability::Synced };
        let marked = marked_format(&directory)?;
        let established = marked.is_some();
        let path = directory.join(TABLES);
        // LMDB would take a missing or empty file for a new one.
        if established || fs::size(&path) > 0 {
            structure::verify(&path, Depth::Quick)?;
        }
        let tables = Arc::new(Tables::open(&path, durability)?);
        tables.format()?;
        if !established {
            Journal::create(&directory)?;
        }
        let journal = Journal::open(&directory, durability)?;
        // From here on it may be written in today's format, which an older version has to refuse.
        if durability == Durability::Synced && marked != Some(FORMAT) {
            mark_format(&directory, FORMAT)?;
        }
        let pressure = Arc::new(Pressure::new(directory.clone(), durability));
        pressure.set_reusable(Part::Tables, Some(tables.lmdb.reusable_bytes()));
        let folder = Folder::start(tables.clone(), pressure.clone(), &failure)?;
        let (damaged, unreported) = Default::default();
        Ok(Arc::new(Self {
            folder,
            tables,
            journal,
            pressure,
            failure,
            opened: (Instant::now(), clock::since_1970()),
            damaged,
            unreported,
            directory,
            lock,
            temporary,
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
        Replica::new(self.clone()).write_member_file(None)?;
        self.close_files();
        // An unmarked directory may lack files, and the tables are whole without the journal. So a
        // crash at any point leaves a usable directory.
        for name in ["FORMAT"].into_iter().chain(FILES) {
            remove_environment(&self.directory.join(name))?;
            fs::sync(&self.directory)?;
        }
        self.lock.unlock()?;
        let failure = self.failure.clone();
        if self.is_durable() {
            Self::open_in(self.directory.clone(), None, failure)
        } else {
            Self::open_temporary(failure)
        }
    }

    /// Moves every committed entry into the tables.
    ///
    /// A failure frees what space it can, so this goes on for as long as that gains room.
    pub fn fold_now(&self) -> Result<()> {
        let (mut room, mut fruitless) = (self.tables.lmdb.reusable_bytes(), 0);
        loop {
            let Err(error) = self.folder.fold_now() else { return Ok(()) };
            let now = self.tables.lmdb.reusable_bytes();
            (room, fruitless) = if now > room { (now, 0) } else { (room, fruitless + 1) };
            if fruitless > COMMITS_UNTIL_REUSE {
                // LMDB reports a short write as an I/O error.
                let is_full = self.pressure.free_space().is_some_and(|free| free < NEARLY_NOTHING);
                return Err(if is_full { StoreError::Full } else { error });
            }
        }
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Whether anything written here outlives the process.
    pub fn is_durable(&self) -> bool {
        self.temporary.is_none()
    }

    /// Replays the unfolded journal, and returns the log of a node that stands alone.
    pub fn local_log(self: &Arc<Self>) -> Result<Box<dyn CommitLog>> {
        if fs::exists(&self.directory.join(MEMBER_FILE))? {
            return Err(StoreError::Replicated);
        }
        self.journal.resume()?;
        self.fold_now()?;
        let mut next = self.folder.folded() + 1;
        while let Some((entry, intact)) = self.journal.inspect_from(next)? {
            if entry.index != next {
                return Err(StoreError::Damaged(format!("journal entries {next} to {} are missing", entry.index - 1)));
            }
            self.folder.submit(if intact { entry } else { self.write_off(entry)? });
            next += 1;
        }
        Ok(Box::new(LocalLog { disk: self.clone(), next }))
    }

    /// Sets a damaged entry aside, and returns an empty one to take its place. That loses the messages
    /// that it added, and brings back those that it settled. One that may define things cannot be done without.
    fn write_off(&self, entry: JournalEntry) -> Result<JournalEntry> {
        let index = entry.index;
        let unusable = || StoreError::Damaged(format!("journal entry {index} fails its checksum"));
        let lost = ops::messages_of(&entry.payload).ok_or_else(unusable)?;
        let set_aside = self.set_aside(&format!("journal-{index}"), &entry.payload.joined())?;
        tracing::error!(index, ?set_aside, "a journal entry is damaged, and is left out");
        self.unreported.lock().extend(lost);
        Ok(JournalEntry { payload: ops::Ops::for_entry(0).seal(Ticket::NONE), ..entry })
    }

    /// The messages that were lost with damaged journal entries.
    pub fn take_unreported(&self) -> Vec<(LaneId, Damage)> {
        std::mem::take(&mut self.unreported.lock())
    }

    pub(super) fn scratch_path(&self) -> PathBuf {
        self.directory.join(SCRATCH)
    }

    pub(super) fn scratch_copy_path(&self) -> PathBuf {
        self.scratch_path().with_extension("partial")
    }

    pub(super) fn remove_scratch(&self) -> Result<()> {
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

pub(super) fn remove_environment(path: &Path) -> Result<()> {
    for path in [path, &path.with_extension("mdb-lock")] {
        fs::remove_if_present(path)?;
    }
    Ok(())
}

/// Keeps every other broker and tool out of `directory` while the file is open.
pub(super) fn lock(directory: &Path) -> Result<File> {
    fs::lock_directory(directory)?.ok_or(StoreError::InUse)
}

/// For tools, which make nothing where there is nothing.
pub(super) fn lock_existing(directory: &Path) -> Result<File> {
    let lock = lock(directory)?;
    marked_format(directory)?.map(|_| lock).ok_or(StoreError::Foreign)
}

/// The format that `directory` has been marked with. One that this version does not know is refused.
fn marked_format(directory: &Path) -> Result<Option<u32>> {
    let Some(text) = fs::read_if_present(&directory.join("FORMAT"))? else { return Ok(None) };
    match String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').trim().parse() {
        Ok(format @ 1..=FORMAT) => Ok(Some(format)),
        Ok(found @ 1..) => Err(StoreError::TooNew { found }),
        _ => Err(StoreError::Damaged("the file FORMAT does not hold a version number".into())),
    }
}

/// Marks a directory as complete: from now on, a file that is missing has been lost.
pub(super) fn mark_format(directory: &Path, format: u32) -> Result<()> {
    // A commit syncs a file's contents, but not its name.
    for name in FILES.into_iter().chain(["."]) {
        fs::sync(&directory.join(name))?;
    }
    fs::replace(directory, "FORMAT", format!("{format}\n").as_bytes())?;
    // A parent that cannot be read was not made by the broker.
    fs::sync(&directory.join("..")).ok();
    Ok(())
}

/// The log of a node that stands alone: an entry is committed once it is synced here.
struct LocalLog {
    disk: Arc<Disk>,
    next: u64,
}

impl CommitLog for LocalLog {
    fn commit(&mut self, entry: &Payload) -> Result<()> {
        // What a failed broker holds in memory cannot be trusted, so it ends as a crash would.
        if self.disk.failure.has_happened() {
            return Err(StoreError::Stopped);
        }
        let entry = JournalEntry { index: self.next, term: 0, payload: entry.clone() };
        self.disk.journal.append(std::slice::from_ref(&entry), self.disk.folder.folded())?;
        self.next += 1;
        self.disk.folder.submit(entry);
        Ok(())
    }
}
