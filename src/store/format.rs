//! The data format that a directory is written in.
//!
//! A node that is alone writes the newest. A member of a cluster writes the one that its cluster has in force. The file
//! `FORMAT` is raised before anything of a newer format is stored, so that an older version refuses the directory.

use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use super::directory::{NEWEST_FORMAT, OLDEST_WRITTEN_FORMAT, write_format};
use super::replica::MEMBER_FILE;
use super::tables::Tables;
use super::{Disk, Result};
use crate::sys::fs;

/// The format in force when `directory` is opened. It fails if the tables are too new.
pub(super) fn format_at_start(directory: &Path, tables: &Tables) -> Result<u32> {
    let stored = tables.format()?;
    Ok(if fs::exists(&directory.join(MEMBER_FILE))? { stored.max(OLDEST_WRITTEN_FORMAT) } else { NEWEST_FORMAT })
}

impl Disk {
    /// The format in force. Nothing may be stored in a newer one. It can rise while a broker runs.
    pub fn format(&self) -> u32 {
        self.tables.format_in_force.load(SeqCst)
    }

    /// Keeps versions that cannot read `format` out of the directory. This blocks.
    pub fn mark_format(&self, format: u32) -> Result<()> {
        if let Some(marked) = &mut *self.marked_format.lock()
            && *marked < format
        {
            write_format(self.directory(), format)?;
            *marked = format;
        }
        Ok(())
    }

    /// Puts a format in force that has been [marked](Self::mark_format), unless a newer one is.
    pub fn use_format(&self, format: u32) {
        if self.tables.format_in_force.fetch_max(format, SeqCst) < format {
            tracing::info!(format, "the data format has been raised");
        }
    }

    /// Gives an empty directory the format of the cluster that it joins, which may be an older one. This blocks.
    pub fn adopt_format(&self, format: u32) -> Result<()> {
        if let Some(marked) = &mut *self.marked_format.lock() {
            write_format(self.directory(), format)?;
            *marked = format;
        }
        self.tables.format_in_force.store(format, SeqCst);
        Ok(())
    }
}
