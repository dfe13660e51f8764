//! A machine's disk, which outlives its crashes.
//!
//! The files are real ones, in a directory of the simulation's. For each [`crate::sys::fs::BlockFile`] the disk also
//! keeps what a power cut would leave of it. A commit of LMDB, and a change to a directory, count as atomic and as
//! synced at once.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use rustix::io::Errno;

use super::{Crash, PlainMutex, World, lock};
use crate::sys::fs::DiskSpace;

/// A power cut leaves each stretch of this many bytes either old or new.
const SECTOR: u64 = 512;
const CAPACITY: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, Default)]
pub struct DiskFaults {
    /// The longest that a sync takes.
    pub latency: Duration,
    /// How many writes and syncs in a hundred fail. A failed write may have been made in part.
    pub failure_percent: u8,
    /// Other programs take so much of the disk that this many bytes are left for the directory.
    pub quota: Option<u64>,
}

/// What the medium holds of a file, apart from the system's cache.
#[derive(Default)]
struct SyncedFile {
    bytes: Vec<u8>,
    /// The sectors that have been written since, and that the next sync writes out.
    dirty: BTreeSet<u64>,
}

impl SyncedFile {
    /// Writes out the dirty sectors for which `reaches_medium` holds, and forgets the others.
    fn write_out(&mut self, file: &File, mut reaches_medium: impl FnMut() -> bool) -> io::Result<()> {
        if reaches_medium() {
            self.bytes.resize(file.metadata()?.len() as usize, 0);
        }
        let written: Vec<_> = std::mem::take(&mut self.dirty).into_iter().filter(|_| reaches_medium()).collect();
        for run in written.chunk_by(|sector, next| sector + 1 == *next) {
            let end = ((run[run.len() - 1] + 1) * SECTOR).min(self.bytes.len() as u64);
            let start = (run[0] * SECTOR).min(end);
            // The file may have been cut short since, and then less is read.
            file.read_at(&mut self.bytes[start as usize..end as usize], start)?;
        }
        Ok(())
    }
}

struct Contents {
    /// How often the machine has crashed, which names its present directory.
    generation: u32,
    faults: DiskFaults,
    files: BTreeMap<PathBuf, SyncedFile>,
}

pub struct SimulatedDisk {
    world: Arc<World>,
    root: PathBuf,
    contents: PlainMutex<Contents>,
}

impl SimulatedDisk {
    /// The disk keeps its files under `root`.
    pub fn new(world: Arc<World>, root: PathBuf) -> Arc<Self> {
        let contents = Contents { generation: 0, faults: DiskFaults::default(), files: BTreeMap::new() };
        Arc::new(Self { world, root, contents: contents.into() })
    }

    /// The one directory that the machine may use. It changes with each crash, since the abandoned threads keep
    /// their locks on the old one.
    pub fn directory(&self) -> PathBuf {
        self.root.join(lock(&self.contents).generation.to_string())
    }

    pub fn change_faults(&self, change: impl FnOnce(&mut DiskFaults)) {
        change(&mut lock(&self.contents).faults);
    }

    fn faults(&self) -> DiskFaults {
        lock(&self.contents).faults
    }

    /// The bytes of the directory's files.
    pub fn used(&self) -> u64 {
        let files = fs::read_dir(self.directory()).into_iter().flatten().flatten();
        files.filter_map(|file| file.metadata().ok()).filter(fs::Metadata::is_file).map(|file| file.len()).sum()
    }

    pub fn space(&self) -> DiskSpace {
        DiskSpace { total: CAPACITY, free: self.faults().quota.unwrap_or(CAPACITY).saturating_sub(self.used()) }
    }

    fn chance(&self, percent: u8) -> bool {
        self.world.scheduler.with_random(|random| random.u8(..100)) < percent
    }

    fn take_time(&self) {
        let scheduler = &self.world.scheduler;
        scheduler.sleep(scheduler.random_delay(self.faults().latency));
    }

    /// How many bytes the directory can grow by. Adding up its files is left out while there is plenty.
    fn room(&self) -> u64 {
        if self.faults().quota.is_some() { self.space().free } else { CAPACITY }
    }

    pub fn admit_write(&self, growth: u64) -> io::Result<()> {
        self.take_time();
        if growth > self.room() {
            Err(Errno::NOSPC.into())
        } else if self.chance(self.faults().failure_percent) {
            Err(Errno::IO.into())
        } else {
            Ok(())
        }
    }

    /// `path` is `None` for a file that no later start can find.
    pub fn write_at(&self, file: &File, path: Option<&Path>, parts: &[IoSlice<'_>], offset: u64) -> io::Result<usize> {
        let mut bytes = parts.iter().map(|part| &part[..]).collect::<Vec<_>>().concat();
        let fitting = (file.metadata()?.len() + self.room()).saturating_sub(offset);
        if fitting == 0 {
            return Err(Errno::NOSPC.into());
        }
        bytes.truncate(fitting as usize);
        let fails = self.chance(self.faults().failure_percent);
        if fails {
            // The system's cache takes a write a page at a time.
            let pages = self.world.scheduler.with_random(|random| random.usize(..=bytes.len() / 4096));
            bytes.truncate(pages * 4096);
        }
        file.write_all_at(&bytes, offset)?;
        if let Some(path) = path {
            let sectors = offset / SECTOR..(offset + bytes.len() as u64).div_ceil(SECTOR);
            lock(&self.contents).files.entry(path.to_owned()).or_default().dirty.extend(sectors);
        }
        if fails { Err(Errno::IO.into()) } else { Ok(bytes.len()) }
    }

    /// As on Linux, what a failed sync has not written out stays in the cache and is not tried again.
    pub fn sync(&self, path: &Path) -> io::Result<()> {
        self.take_time();
        let fails = self.chance(self.faults().failure_percent);
        if let Some(synced) = lock(&self.contents).files.get_mut(path) {
            synced.write_out(&File::open(path)?, || !fails || self.chance(50))?;
        }
        if fails { Err(Errno::IO.into()) } else { Ok(()) }
    }

    /// Moves what `crash` leaves of the files to a new directory.
    pub fn recover_from(&self, crash: Crash) -> io::Result<()> {
        let old = self.directory();
        lock(&self.contents).generation += 1;
        let new = self.directory();
        fs::create_dir_all(&new)?;
        if !old.exists() {
            return Ok(());
        }
        for file in fs::read_dir(&old)? {
            let file = file?;
            if file.file_type()?.is_file() {
                copy_sparsely(&file.path(), &new.join(file.file_name()))?;
            }
        }
        let surviving_percent = self.world.scheduler.with_random(|random| [0, 50, 95, 100][random.usize(..4)]);
        let files = std::mem::take(&mut lock(&self.contents).files);
        for (path, mut synced) in files.into_iter().filter(|(path, _)| path.exists()) {
            let moved = new.join(path.file_name().unwrap_or_default());
            if crash == Crash::PowerLost {
                synced.write_out(&File::open(&path)?, || self.chance(surviving_percent))?;
                fs::write(&moved, &synced.bytes)?;
            }
            lock(&self.contents).files.insert(moved, synced);
        }
        fs::remove_dir_all(old)
    }
}

/// The store's reserve is a large file with nothing in it, which is not worth writing out.
fn copy_sparsely(from: &Path, to: &Path) -> io::Result<()> {
    let file = from.metadata()?;
    if std::os::unix::fs::MetadataExt::blocks(&file) == 0 {
        File::create(to)?.set_len(file.len())
    } else {
        fs::copy(from, to).map(drop)
    }
}
