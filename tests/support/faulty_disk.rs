//! A disk that fails when a test says so.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;
use tempfile::TempDir;

use super::preload;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    SyncsFail,
    SyncsHang,
    /// Writes fail, although the file system shows free space.
    Full,
    /// Reads of large journal entries fail.
    ReadsFail,
    /// One write of LMDB's meta page fails, which ends the fault.
    MetaWriteFails,
}

pub struct FaultyDisk(TempDir);

impl FaultyDisk {
    /// Has later runs of `command` use it.
    pub fn under(command: &mut Command) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        command.env("DISK_FAULTS", directory.path());
        preload(command, "faulty_disk").map(|()| Self(directory))
    }

    fn file(&self, fault: Fault) -> PathBuf {
        self.0.path().join(match fault {
            Fault::SyncsFail => "syncs-fail",
            Fault::SyncsHang => "syncs-hang",
            Fault::Full => "full",
            Fault::ReadsFail => "reads-fail",
            Fault::MetaWriteFails => "meta-write-fails",
        })
    }

    pub fn begin(&self, fault: Fault) -> Result<()> {
        Ok(fs::write(self.file(fault), "")?)
    }

    pub fn end(&self, fault: Fault) -> Result<()> {
        Ok(fs::remove_file(self.file(fault))?)
    }
}
