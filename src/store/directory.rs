//! The files of a data directory, its lock and its format version.

use std::path::Path;

use super::journal;
use super::{Result, StoreError};
use crate::sys::fs::{self, File};

/// The version of everything in the data directory. A change to any stored form raises it, and comes with a migration
/// and with new samples in `tests/faults/upgrades`. The new form may be written only once [`super::Disk::format`] has
/// reached it.
pub const NEWEST_FORMAT: u32 = 2 + cfg!(feature = "next-version") as u32;
/// An older directory is raised to this format when it is opened, even in a cluster.
pub(super) const OLDEST_WRITTEN_FORMAT: u32 = 2;
pub(super) const TABLES: &str = "tables.mdb";
pub(super) const SCRATCH: &str = "scratch.mdb";
pub(super) const FILES: [&str; 3] = [journal::FILES[0], journal::FILES[1], TABLES];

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

/// As [`lock`], but fails unless `directory` already is a data directory. The offline tools must not create one.
pub(super) fn lock_existing(directory: &Path) -> Result<File> {
    let lock = lock(directory)?;
    marked_format(directory)?.map(|_| lock).ok_or(StoreError::Foreign)
}

/// The format that `directory` has been marked with. One that this version does not know is refused.
pub(super) fn marked_format(directory: &Path) -> Result<Option<u32>> {
    let Some(text) = fs::read_if_present(&directory.join("FORMAT"))? else { return Ok(None) };
    match String::from_utf8_lossy(&text).trim_start_matches('\u{feff}').trim().parse() {
        Ok(format @ 1..=NEWEST_FORMAT) => Ok(Some(format)),
        Ok(found @ 1..) => Err(StoreError::TooNew { found }),
        _ => Err(StoreError::Damaged("the file FORMAT does not hold a version number".into())),
    }
}

pub(super) fn write_format(directory: &Path, format: u32) -> Result<()> {
    Ok(fs::replace(directory, "FORMAT", format!("{format}\n").as_bytes())?)
}

/// Marks a directory as complete: from now on, a file that is missing has been lost.
pub(super) fn mark_format(directory: &Path, format: u32) -> Result<()> {
    // A commit syncs a file's contents, but not its name.
    for name in FILES.into_iter().chain(["."]) {
        fs::sync(&directory.join(name))?;
    }
    write_format(directory, format)?;
    // A parent that cannot be read was not made by the broker.
    fs::sync(&directory.join("..")).ok();
    Ok(())
}
