//! The data directory: its lock, its format version and its files.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use tempfile::{NamedTempFile, TempDir};

use super::folder::Folder;
use super::journal::{Entry, Journal};
use super::lmdb::Durability;
use super::pressure::Pressure;
use super::replica::{MEMBER_FILE, Replica};
use super::tables::Tables;
use super::{Log, Result, StoreError};

/// The version of everything in the data directory. A change to any stored form raises it, and
/// comes with a migration.
pub const FORMAT: u32 = 1;

pub struct Disk {
    // The fields drop in this order: the folder's thread, the files, then the lock.
    pub(super) folder: Folder,
    pub(super) tables: Arc<Tables>,
    pub(super) journal: Arc<Journal>,
    pub pressure: Arc<Pressure>,
    damaged: AtomicU64,
    directory: PathBuf,
    lock: File,
    temporary: Option<TempDir>,
}

impl Disk {
    /// Opens a data directory, creating it if need be. One that is in use or too new is left untouched.
    pub fn open(directory: &Path) -> Result<Arc<Self>> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
        Self::open_in(directory.to_owned(), None)
    }

    /// A directory that is never synced, and is removed when the last user lets go.
    pub fn temporary() -> Result<Arc<Self>> {
        let directory = TempDir::with_prefix("leveret-")?;
        Self::open_in(directory.path().to_owned(), Some(directory))
    }

    fn open_in(directory: PathBuf, temporary: Option<TempDir>) -> Result<Arc<Self>> {
        let lock = File::open(&directory)?;
        lock.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => StoreError::InUse,
            TryLockError::Error(error) => error.into(),
        })?;
        let durability = if temporary.is_some() { Durability::Unsynced } else { Durability::Synced };
        if durability == Durability::Synced {
            check_format(&directory)?;
        }
        let journal = Arc::new(Journal::open(&directory.join("journal.mdb"), durability)?);
        let tables = Arc::new(Tables::open(&directory.join("tables.mdb"), durability)?);
        if durability == Durability::Synced {
            // A commit syncs a file's contents, but not its name.
            lock.sync_all()?;
        }
        let pressure = Arc::new(Pressure::new(directory.clone()));
        let folder = Folder::start(tables.clone(), journal.clone(), pressure.clone())?;
        Ok(Arc::new(Self { folder, tables, journal, pressure, damaged: 0.into(), directory, lock, temporary }))
    }

    /// Stops folding, closes the files and gives up the lock, whoever still holds the disk.
    pub fn close(&self) {
        self.close_files();
        self.lock.unlock().ok();
    }

    fn close_files(&self) {
        self.folder.stop();
        self.tables.lmdb.close();
        self.journal.lmdb.close();
    }

    /// Closes the disk, deletes what it holds, and opens the empty directory again. No store may be using it.
    pub fn erase(self: &Arc<Self>) -> Result<Arc<Self>> {
        Replica(self.clone()).write_member_file(None)?;
        self.close_files();
        // The tables are whole without the journal, so a crash between the two leaves a usable directory.
        for name in ["journal.mdb", "tables.mdb"] {
            remove_environment(&self.directory.join(name))?;
            self.lock.sync_all()?;
        }
        self.lock.unlock()?;
        if self.is_durable() { Self::open(&self.directory) } else { Self::temporary() }
    }

    /// Moves every committed entry into the tables.
    pub fn fold_now(&self) -> Result<()> {
        self.folder.fold_now()
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    /// Whether anything written here outlives the process.
    pub fn is_durable(&self) -> bool {
        self.temporary.is_none()
    }

    /// Replays the unfolded journal, and returns the log of a node that stands alone.
    pub fn local_log(self: &Arc<Self>) -> Result<Box<dyn Log>> {
        if self.directory.join(MEMBER_FILE).exists() {
            return Err(StoreError::Replicated);
        }
        self.folder.fold_now()?;
        let mut next = self.folder.folded() + 1;
        while let Some(entry) = self.journal.read_from(next)? {
            if entry.index != next {
                return Err(StoreError::Damaged(format!("journal entries {next} to {} are missing", entry.index - 1)));
            }
            self.folder.submit(entry);
            next += 1;
        }
        Ok(Box::new(LocalLog { disk: self.clone(), next }))
    }

    pub(super) fn scratch_path(&self) -> PathBuf {
        self.directory.join("scratch.mdb")
    }

    pub(super) fn remove_scratch(&self) -> Result<()> {
        remove_environment(&self.scratch_path())
    }

    pub(super) fn set_aside(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        self.damaged.fetch_add(1, Relaxed);
        let folder = self.directory.join("damaged");
        fs::create_dir_all(&folder)?;
        fs::write(folder.join(name), bytes)?;
        Ok(folder.join(name))
    }

    /// How many damaged runs and records have been found since the start.
    pub fn damage_found(&self) -> u64 {
        self.damaged.load(Relaxed)
    }
}

pub(super) fn remove_environment(path: &Path) -> Result<()> {
    for path in [path, &path.with_extension("mdb-lock")] {
        fs::remove_file(path).or_else(|error| if error.kind() == ErrorKind::NotFound { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}

/// Refuses a format that this version does not know, and marks a new directory with its own.
fn check_format(directory: &Path) -> Result<()> {
    let path = directory.join("FORMAT");
    match fs::read_to_string(&path) {
        Ok(text) => match text.trim().parse() {
            Ok(1..=FORMAT) => Ok(()),
            Ok(found @ 1..) => Err(StoreError::TooNew { found }),
            _ => Err(StoreError::Damaged("the file FORMAT does not hold a version number".into())),
        },
        Err(error) if error.kind() == ErrorKind::NotFound => {
            let mut file = NamedTempFile::new_in(directory)?;
            writeln!(file, "{FORMAT}")?;
            file.as_file().sync_all()?;
            file.persist(path).map_err(std::io::Error::from)?;
            Ok(())
        }
        Err(error) => Err(error.into()),
    }
}

/// The log of a node that stands alone: an entry is committed once it is synced here.
struct LocalLog {
    disk: Arc<Disk>,
    next: u64,
}

impl Log for LocalLog {
    fn commit(&mut self, entry: &Bytes) -> Result<()> {
        let entry = Entry { index: self.next, term: 0, payload: entry.clone() };
        self.disk.journal.append(std::slice::from_ref(&entry), self.disk.folder.folded())?;
        self.next += 1;
        self.disk.folder.submit(entry);
        Ok(())
    }
}
