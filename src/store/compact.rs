//! Shrinking a stopped data directory. The tables are replaced by a copy only once that is whole and synced.

use std::path::Path;

use super::directory::{self, FILES, TABLES};
use super::replica::MEMBER_FILE;
use super::structure::{self, Depth};
use super::unfolded::Unfolded;
use super::{Disk, Result};
use crate::sys::fs;

/// Returns the size of the files before and after.
pub fn compact(directory: &Path) -> Result<(u64, u64)> {
    let size = || FILES.into_iter().map(|name| fs::size(&directory.join(name))).sum();
    let lock = directory::lock_existing(directory)?;
    structure::verify(&directory.join(TABLES), Depth::Full)?;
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
        let is_member = fs::exists(&self.directory().join(MEMBER_FILE))?;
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
        let copy = path.with_extension("partial");
        let write = || {
            // Whoever runs this may not be the user that the broker runs as.
            let mut file = fs::create_for_owner_of(&copy, &path)?;
            self.tables.lmdb.copier()?(&mut file)?;
            file.sync_all()?;
            structure::verify(&copy, Depth::Full)
        };
        if let Err(error) = write() {
            fs::remove_file(&copy).ok();
            return Err(error);
        }
        fs::rename(copy, path)?;
        Ok(fs::sync(self.directory())?)
    }
}
