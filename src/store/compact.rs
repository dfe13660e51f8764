//! Shrinking a stopped data directory. The tables are replaced by a copy only once that is whole and synced.

use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use super::disk::{self, FILES, TABLES};
use super::replica::MEMBER_FILE;
use super::structure::{self, Scrutiny};
use super::unfolded::Unfolded;
use super::{Disk, Result};

/// Returns the size of the files before and after.
pub fn compact(directory: &Path) -> Result<(u64, u64)> {
    let size = || FILES.into_iter().flat_map(|name| directory.join(name).metadata()).map(|file| file.len()).sum();
    let lock = disk::lock_existing(directory)?;
    structure::verify(&directory.join(TABLES), Scrutiny::Full)?;
    let before = size();
    drop(lock);

    let disk = Disk::open(directory)?;
    let shrunk = disk.shrink();
    disk.close();
    shrunk.map(|()| (before, size()))
}

impl Disk {
    fn shrink(self: &std::sync::Arc<Self>) -> Result<()> {
        // Only its cluster knows which of a member's entries are committed, and which other nodes still need.
        let is_member = self.directory().join(MEMBER_FILE).exists();
        if !is_member {
            self.local_log()?;
        }
        self.fold_now()?;
        self.folder.stop();
        let folded = self.folder.folded();
        while self.tables.fold(&Unfolded::default(), folded)? {}
        if !is_member {
            self.journal.truncate(0)?;
        }
        self.remove_scratch()?;
        self.replace_tables_with_copy()
    }

    fn replace_tables_with_copy(&self) -> Result<()> {
        let path = self.directory().join(TABLES);
        let (copy, original) = (path.with_extension("partial"), path.metadata()?);
        let write = || {
            let mut file = File::options().write(true).create(true).truncate(true).mode(0o600).open(&copy)?;
            // Whoever runs this may not be the user that the broker runs as.
            fchown(&file, Some(original.uid()), Some(original.gid()))?;
            self.tables.lmdb.copier()?(&mut file)?;
            file.sync_all()?;
            structure::verify(&copy, Scrutiny::Full)
        };
        write().inspect_err(|_| drop(fs::remove_file(&copy)))?;
        fs::rename(copy, path)?;
        Ok(File::open(self.directory())?.sync_all()?)
    }
}
