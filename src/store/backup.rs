//! Backups. A backup is one state of the tables, taken just after a fold, as a compact LMDB file.

use std::io::{self, BufRead, BufReader, PipeReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::check::{Findings, check};
use super::directory::{self, TABLES};
use super::journal::Journal;
use super::lmdb::Durability;
use super::structure::{self, Depth};
use super::tables::Tables;
use super::unmarked::note_unmarked_deliveries;
use super::{Disk, Result, Space, StoreError};
use crate::sys::failure::Failure;
use crate::sys::fs::{self, File};
use crate::sys::thread::Thread;
use crate::sys::{channel, process};

/// A backup being read. Until it is dropped, the pages that the tables free are not reused.
pub struct Backup {
    /// About how many bytes it has.
    pub size: u64,
    bytes: BufReader<PipeReader>,
    copier: Option<Thread<Result<()>>>,
    failure: Failure,
}

impl Disk {
    /// Begins a backup of everything committed so far. This blocks.
    pub fn backup(self: &Arc<Self>) -> Result<Backup> {
        let disk = self.clone();
        let (reply, replied) = channel::channel();
        self.folder.fold_then(move |folded| drop(reply.send(folded.and_then(|()| disk.begin_copy()))));
        replied.recv().unwrap_or(Err(StoreError::Stopped))
    }

    fn begin_copy(&self) -> Result<Backup> {
        let (reader, mut writer) = fs::pipe()?;
        let copy = self.tables.lmdb.copier()?;
        let copier = self.failure.spawn_thread("backup", move || copy(&mut writer))?;
        let mut bytes = BufReader::new(reader);
        // Its first bytes show that it has its view of the tables, so that the folder may go on.
        bytes.fill_buf()?;
        Ok(Backup { size: self.tables.lmdb.used_bytes(), bytes, copier: Some(copier), failure: self.failure.clone() })
    }
}

impl Read for Backup {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.bytes.read(buffer)?;
        if let Some(copier) = self.copier.take_if(|_| count == 0 && !buffer.is_empty()) {
            copier.join().unwrap_or(Err(StoreError::Stopped)).map_err(io::Error::other)?;
        }
        Ok(count)
    }
}

impl Backup {
    /// Has a thread read the rest of the copy, so that its pipe does not break.
    fn discard_rest(&self) -> io::Result<()> {
        let mut rest = self.bytes.get_ref().try_clone()?;
        self.failure.spawn_thread("backup", move || io::copy(&mut rest, &mut io::sink())).map(drop)
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        // If its pipe breaks, LMDB waits for SIGPIPE, which Rust programs ignore. That wait may never end.
        if process::DISCARDS_IGNORED_SIGNALS
            && self.copier.is_some()
            && let Err(error) = self.discard_rest()
        {
            tracing::warn!(%error, "cannot end an abandoned backup: the tables may grow until the next start");
        }
    }
}

/// Makes a data directory of a backup's bytes. Dropping it unfinished removes them.
pub struct BackupWriter {
    directory: PathBuf,
    file: File,
    lock: File,
}

impl BackupWriter {
    const PARTIAL: &str = "tables.partial";

    /// `directory` must be empty, or not exist.
    pub fn create(directory: &Path) -> Result<Self> {
        fs::create_directory(directory)?;
        let lock = directory::lock(directory)?;
        let mut names = fs::read_dir(directory)?.flatten().map(|file| file.file_name());
        if names.any(|name| name != Self::PARTIAL && name != "lost+found") {
            return Err(io::Error::other("it is not empty").into());
        }
        let file = fs::create(&directory.join(Self::PARTIAL))?;
        Ok(Self { directory: directory.into(), file, lock })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all(bytes)?)
    }

    /// Syncs the directory, and reads it back as [`check`] does.
    pub fn finish(self, visit: &mut dyn FnMut(Space, &[u8])) -> Result<Findings> {
        self.file.sync_all()?;
        let partial = self.directory.join(Self::PARTIAL);
        let tables = self.directory.join(TABLES);
        structure::verify(&partial, Depth::Quick)?;
        fs::rename(partial, &tables)?;
        // The broker may be of another version than this program.
        let format = Tables::open(&tables, Durability::Synced)?.format()?;
        Journal::create(&self.directory)?;
        note_unmarked_deliveries(&self.directory)?;
        directory::mark_format(&self.directory, format)?;
        self.lock.unlock()?;
        check(&self.directory, visit)
    }
}

impl Drop for BackupWriter {
    fn drop(&mut self) {
        fs::remove_file(self.directory.join(Self::PARTIAL)).ok();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_whose_rest_is_discarded_ends_without_a_broken_pipe() {
        let disk = Disk::temporary().unwrap();
        disk.tables.lmdb.write(|edit| edit.put(b"more than a pipe holds", &vec![0; 4 << 20])).unwrap();
        let mut backup = disk.begin_copy().unwrap();
        backup.discard_rest().unwrap();
        let copier = backup.copier.take().unwrap();
        drop(backup);
        copier.join().unwrap().unwrap();
    }
}
