//! A file that holds disk space back for when the disk fills.
//!
//! LMDB needs fresh pages even to delete, so without it consumers could not free a full disk.

use std::path::{Path, PathBuf};

use crate::sys::fs;

const LARGEST: u64 = 16 << 20;
/// On a small disk it takes no more than one part in this many.
const SHARE: u64 = 16;

#[derive(Debug, Default)]
pub struct Reserve {
    path: PathBuf,
    size: u64,
    held: bool,
    /// It was given up, and has not been taken again.
    spent: bool,
}

impl Reserve {
    pub fn new(directory: &Path) -> Self {
        let disk = fs::space(directory).map_or(0, |space| space.total);
        let path = directory.join("reserve");
        let size = LARGEST.min(disk / SHARE);
        Self { held: size > 0 && fs::size(&path) >= size, path, size, spent: false }
    }

    /// The free space that belongs to the reserve, and is not for publishers to use up.
    pub fn owed(&self) -> u64 {
        if self.spent { self.size } else { 0 }
    }

    pub fn spend(&mut self) {
        if std::mem::take(&mut self.held) {
            self.spent = true;
            fs::remove_file(&self.path).ok();
        }
    }

    /// Takes the space, if it is not held and `spare` bytes cover it. Returns how many bytes that took.
    pub fn replenish(&mut self, spare: u64) -> u64 {
        if self.held || self.size == 0 || spare <= self.size {
            return 0;
        }
        if let Err(error) = fs::allocate(&self.path, self.size) {
            tracing::debug!(%error, "cannot reserve disk space");
            return 0;
        }
        self.held = true;
        self.spent = false;
        self.size
    }
}
