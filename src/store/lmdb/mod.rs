//! One LMDB environment, seen as one ordered map of bytes.
//!
//! Large values are cut into pieces of one page, which LMDB can place in a fragmented free list
//! without searching or growing the file.
//!
//! The environment is opened again when its map has to grow, and after a failed write of its meta page, which
//! makes LMDB refuse every transaction.

#[cfg(test)]
mod tests;
mod transaction;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use heed::types::Bytes as Raw;
use heed::{CommitOrAbort, Database, Env, EnvFlags, EnvOpenOptions, MdbError, WithoutTls};

pub use transaction::{Edit, Pair, View, is_sealed, unseal};

use super::{Result, StoreError, Watchdog, map_size};
use crate::sys::fs::{self, File};
use crate::sys::memory;
use crate::sys::sync::{MappedRwLockReadGuard, RwLock, RwLockReadGuard, RwLockWriteGuard};

/// What one page holds after its header. Pieces of any size can be read, so a file can move to another system.
pub const PIECE_SIZE: usize = memory::USUAL_PAGE_SIZE - 16;
/// How long a reopening waits for the readers, if the next write can succeed without it.
const BRIEF_WAIT: Duration = Duration::from_millis(20);
/// How long it waits if the next write cannot.
const LONG_WAIT: Duration = Duration::from_secs(10);
const LARGEST_RESERVE: usize = 64 << 20;
/// Each reader at one time takes 64 bytes of this.
const LOCK_FILE_SIZE: usize = 32 * 1024;

pub fn checksum(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    Synced,
    /// For files that no later start reads.
    Unsynced,
    /// Unsynced, and removed from its directory as soon as it is open, so that it goes with the process. It cannot be
    /// opened again, and so its map does not grow.
    Unlinked,
}

struct Opened {
    env: Env<WithoutTls>,
    map: Database<'static, Raw, Raw>,
    /// Where the file is mapped, on systems where its pages have to be released.
    address: Option<usize>,
    /// That of the system that made the file, which may not be this one.
    page_size: usize,
    /// LMDB has answered `MDB_PANIC`.
    broken: AtomicBool,
    /// Shared with each copy under way, which keeps the environment open.
    copies: Arc<()>,
}

enum EnvState {
    Open(Opened),
    /// An attempt to open it again has failed, and the next use makes another.
    Lost,
    Closed,
}

impl EnvState {
    fn opened(&self) -> Option<&Opened> {
        if let Self::Open(opened) = self { Some(opened) } else { None }
    }

    fn usable(&self) -> Option<&Opened> {
        self.opened().filter(|opened| !opened.broken.load(SeqCst))
    }
}

pub struct Lmdb {
    path: PathBuf,
    durability: Durability,
    state: RwLock<EnvState>,
    /// How many threads cannot go on until the readers have finished.
    waiting: AtomicUsize,
    /// The size at which the map last failed to grow. It is tried again only once the map is full.
    ceiling: AtomicUsize,
    pub commits: Watchdog,
}

impl Lmdb {
    pub fn open(path: &Path, durability: Durability) -> Result<Self> {
        let state = RwLock::new(EnvState::Lost);
        let lmdb = Self {
            path: path.to_owned(),
            durability,
            state,
            waiting: 0.into(),
            ceiling: 0.into(),
            commits: Watchdog::default(),
        };
        lmdb.open_file(&mut lmdb.state.write())?;
        Ok(lmdb)
    }

    pub fn read<T>(&self, reader: impl FnOnce(View<'_>) -> Result<T>) -> Result<T> {
        loop {
            let opened = self.usable()?;
            if let Some(txn) = opened.unless_broken(opened.env.read_txn())? {
                return reader(View { txn: &txn, map: opened.map });
            }
        }
    }

    /// Runs `writer` in one transaction and commits it. After an error the call can be repeated.
    pub fn write<T>(&self, writer: impl FnOnce(&mut Edit<'_>) -> Result<T>) -> Result<T> {
        if self.is_nearly_full()? {
            self.grow(self.state.try_write_for(BRIEF_WAIT))?;
        }
        let result = self.write_once(writer);
        if let Err(StoreError::Lmdb(heed::Error::Mdb(MdbError::MapFull))) = result {
            self.grow(self.exclusively(|state| state.try_write_for(LONG_WAIT)))?;
        }
        result
    }

    fn write_once<T>(&self, writer: impl FnOnce(&mut Edit<'_>) -> Result<T>) -> Result<T> {
        loop {
            let opened = self.usable()?;
            if let Some(txn) = opened.unless_broken(opened.env.write_txn())? {
                let mut edit = Edit { txn, map: opened.map, written: 0, appended: 0 };
                let result = writer(&mut edit)?;
                if edit.appended > 0 && opened.used_bytes() + edit.appended > opened.room() {
                    return Err(heed::Error::Mdb(MdbError::MapFull).into());
                }
                let size = edit.written + edit.appended;
                self.commits.watch(size, || -> Result<()> {
                    fs::admit_write(|| (size as u64).saturating_sub(opened.reusable_bytes()))?;
                    Ok(edit.txn.commit()?)
                })?;
                return Ok(result);
            }
        }
    }

    /// The environment, opened again first if it has to be.
    fn usable(&self) -> Result<MappedRwLockReadGuard<'_, Opened>> {
        if let Ok(opened) = RwLockReadGuard::try_map(self.state.read(), EnvState::usable) {
            return Ok(opened);
        }
        let mut state =
            self.exclusively(|state| state.try_write_for(LONG_WAIT)).ok_or(heed::Error::Mdb(MdbError::Panic))?;
        if state.usable().is_none() && !matches!(*state, EnvState::Closed) {
            self.open_file(&mut state)?;
            tracing::debug!(file = %self.path.display(), "opened a data file again after a failure");
        }
        RwLockReadGuard::try_map(RwLockWriteGuard::downgrade(state), EnvState::usable).map_err(|_| StoreError::Stopped)
    }

    /// Takes the lock with `lock`, and asks long readers to give way meanwhile.
    fn exclusively<'s, T>(&'s self, lock: impl FnOnce(&'s RwLock<EnvState>) -> T) -> T {
        self.waiting.fetch_add(1, SeqCst);
        let locked = lock(&self.state);
        self.waiting.fetch_sub(1, SeqCst);
        locked
    }

    /// Whether a long read should be given up, since every other use of the file waits for it to end.
    pub fn is_awaited(&self) -> bool {
        self.waiting.load(SeqCst) > 0
    }

    fn is_nearly_full(&self) -> Result<bool> {
        let opened = self.usable()?;
        let size = opened.env.info().map_size;
        Ok(opened.extent() > size / 4 * 3 && size != self.ceiling.load(SeqCst))
    }

    /// Makes the map larger, if the lock was had and there are addresses for it.
    fn grow(&self, state: Option<RwLockWriteGuard<'_, EnvState>>) -> Result<()> {
        let Some(mut state) = state.filter(|_| self.durability != Durability::Unlinked) else { return Ok(()) };
        let Some(opened) = state.opened().filter(|opened| Arc::strong_count(&opened.copies) == 1) else {
            return Ok(());
        };
        let before = opened.env.info().map_size;
        let wanted = map_size::choose(before, before, self.durability);
        let size = if wanted > before { self.reopen(&mut state, before, wanted)? } else { before };
        let file = self.path.display();
        if size > before {
            tracing::info!(%file, size, "the map of a data file has grown");
        } else if self.ceiling.swap(size, SeqCst) != size {
            tracing::warn!(%file, size, "the map of a data file cannot grow: raise the limit on virtual memory");
        }
        Ok(())
    }

    fn open_file(&self, state: &mut EnvState) -> Result<()> {
        let length = fs::size(&self.path);
        let needed = usize::try_from(length).map_err(std::io::Error::other)?;
        let replaced = state.opened().map_or(0, |opened| opened.env.info().map_size);
        self.reopen(state, needed, map_size::choose(needed, replaced, self.durability)).map(drop)
    }

    /// Returns the size of the new map: `wanted`, or as near to it as the system allows.
    fn reopen(&self, state: &mut EnvState, needed: usize, wanted: usize) -> Result<usize> {
        // A process may have a file open only once.
        *state = EnvState::Lost;
        let opened = Opened::new(&self.path, self.durability, needed, wanted)?;
        let size = opened.env.info().map_size;
        *state = EnvState::Open(opened);
        Ok(size)
    }

    /// Moves the file at `source`, if it is still there, into this one's place.
    /// After an error the call can be repeated.
    pub fn replace(&self, source: &Path) -> Result<()> {
        let mut state = self.exclusively(RwLock::write);
        *state = EnvState::Lost;
        if fs::exists(source)? {
            fs::rename(source, &self.path)?;
        }
        self.open_file(&mut state)
    }

    pub fn close(&self) {
        *self.exclusively(RwLock::write) = EnvState::Closed;
    }

    /// A function that writes the map as it then is to a new LMDB file, with no free pages.
    pub fn copier(&self) -> Result<impl FnOnce(&mut File) -> Result<()> + Send + use<>> {
        let opened = self.usable()?;
        let env = opened.env.clone();
        let copy = opened.copies.clone();
        Ok(move |file: &mut File| {
            let copied = env.copy_to_file(file, heed::CompactionOption::Enabled);
            drop(env);
            drop(copy);
            Ok(copied?)
        })
    }

    /// The bytes of the pages that hold data.
    pub fn used_bytes(&self) -> u64 {
        self.state.read().opened().map_or(0, |opened| opened.used_bytes() as u64)
    }

    /// The bytes of the file that later writes take before it grows.
    pub fn reusable_bytes(&self) -> u64 {
        self.state.read().opened().map_or(0, Opened::reusable_bytes)
    }

    /// Stops the pages read so far from counting as the process's memory. They stay in the page cache.
    #[allow(unsafe_code, reason = "madvise has no safe wrapper")]
    pub fn release_pages(&self) {
        // A long read calls this as it goes, so it must not wait behind a close.
        let Some(state) = self.state.try_read() else { return };
        let Some(opened @ Opened { env, address: Some(address), .. }) = state.opened() else { return };
        let length = opened.extent().min(env.info().map_size);
        // SAFETY: the range lies in LMDB's read-only shared mapping of the file, which lives while
        // the lock is held. Its pages fault back in with the same contents.
        let advised = unsafe { memory::release_mapped(*address, length) };
        if let Err(error) = advised {
            tracing::debug!(%error, "cannot release mapped pages");
        }
    }
}

impl Opened {
    #[allow(unsafe_code, reason = "heed cannot promise that no one else changes a mapped file")]
    fn new(path: &Path, durability: Durability, needed: usize, wanted: usize) -> Result<Self> {
        let unsynced =
            if durability == Durability::Synced && fs::needs_syncs() { EnvFlags::empty() } else { EnvFlags::NO_SYNC };
        // LMDB would leave its lock file sparse and write to it through a map: SIGBUS, on a full disk.
        let mut lock_file = path.as_os_str().to_owned();
        lock_file.push("-lock");
        if fs::size(lock_file.as_ref()) < LOCK_FILE_SIZE as u64 {
            std::io::Write::write_all(&mut fs::create(lock_file.as_ref())?, &[0; LOCK_FILE_SIZE])?;
        }
        let mut size = wanted;
        let env = loop {
            let mut options = EnvOpenOptions::new().read_txn_without_tls();
            // SAFETY: the data directory's lock keeps other brokers out, and NO_SYNC is set only on
            // files that are not read after a crash.
            match unsafe { options.map_size(size).flags(EnvFlags::NO_SUB_DIR | unsynced).open(path) } {
                Err(heed::Error::Io(error)) if error.kind() == std::io::ErrorKind::OutOfMemory => {
                    size = map_size::next_smaller(size, needed).ok_or(error)?;
                }
                opened => break opened?,
            }
        };
        fs::unlink_lmdb_locks(lock_file.as_ref());
        let map = env.open_databases_and_commit(env.read_txn()?, |opener, txn| {
            let map = opener.open_database::<Raw, Raw>(txn, None)?;
            Ok::<_, heed::Error>(map.map_or(CommitOrAbort::Abort(()), CommitOrAbort::Commit))
        })?;
        let map = map.commit().ok_or_else(|| StoreError::Damaged(format!("{} has no root", path.display())))?;
        // Finding the address takes a look at every mapping of a process, which may hold hundreds of test brokers.
        let address = if durability == Durability::Unlinked { None } else { memory::mapped_address(path) };
        let page_size = env.unnamed_database_stat().page_size as usize;
        Ok(Self { address, page_size, env, map, broken: false.into(), copies: Arc::default() })
    }

    /// A transaction that has begun, or `None` if the environment has to be opened again first.
    fn unless_broken<T>(&self, begun: heed::Result<T>) -> Result<Option<T>> {
        if let Err(heed::Error::Mdb(MdbError::Panic)) = begun {
            self.broken.store(true, SeqCst);
            return Ok(None);
        }
        Ok(Some(begun?))
    }

    fn used_bytes(&self) -> usize {
        let stat = self.env.unnamed_database_stat();
        (stat.branch_pages + stat.leaf_pages + stat.overflow_pages) * stat.page_size as usize
    }

    fn reusable_bytes(&self) -> u64 {
        self.env.real_disk_size().unwrap_or(0).saturating_sub(self.used_bytes() as u64)
    }

    /// How much of the map appends may fill. LMDB needs fresh pages even to delete, so a map that cannot grow
    /// could otherwise never be emptied.
    fn room(&self) -> usize {
        let size = self.env.info().map_size;
        size - LARGEST_RESERVE.min(size / 8)
    }

    /// The bytes of the map up to the end of the last page that has been used.
    fn extent(&self) -> usize {
        (self.env.info().last_page_number + 1) * self.page_size
    }
}
