//! The file that says that messages may have been delivered above their stored watermarks.
//!
//! Consumers do not wait for a journal that hangs or fails. If the broker crashes afterwards, it must not trust the
//! watermarks, and this file is the one thing that it can still try to write. A backup has it too, since the broker has
//! gone on delivering.

use std::io;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use super::Store;
use crate::sys::fs;

/// The kind of the records that hold watermarks. A damaged entry of the journal may be dropped with those in it.
pub const WATERMARKS: u8 = 38;
const FILE: &str = "unmarked-deliveries";

pub(super) fn note_unmarked_deliveries(directory: &Path) -> io::Result<()> {
    fs::append(directory, FILE, &[])
}

impl Store {
    /// Whether deliveries have stopped waiting for their watermarks.
    #[inline]
    pub fn allows_unmarked_deliveries(&self) -> bool {
        self.allows_unmarked_deliveries.load(SeqCst)
    }

    /// This blocks.
    pub fn allow_unmarked_deliveries(&self) {
        if let Err(error) = note_unmarked_deliveries(self.disk.directory()) {
            tracing::warn!(%error, "after a crash, some redeliveries may not be flagged");
        }
        self.allows_unmarked_deliveries.store(true, SeqCst);
    }

    /// Whether the last broker on this directory allowed them. A test broker says so always, because watermarks depend
    /// on timing.
    pub fn had_unmarked_deliveries(&self) -> bool {
        self.disk.is_unlinked() || fs::exists(&self.disk.directory().join(FILE)).unwrap_or(true)
    }

    /// Call it before any delivery, once the watermarks of this start are synced.
    pub fn forget_unmarked_deliveries(&self) {
        fs::remove_if_present(&self.disk.directory().join(FILE)).ok();
    }
}
