//! A file with no name, for the parts of messages that a connection has received and cannot publish yet.

use std::io;

use super::Disk;
use crate::sys::fs::BlockFile;

/// A stretch of a [`Spool`]. It has to be given back with [`Spool::free`].
#[derive(Debug)]
pub struct Extent {
    offset: u64,
    pub length: usize,
}

#[derive(Debug)]
pub struct Spool {
    file: BlockFile,
    end: u64,
    extents: usize,
}

impl Disk {
    pub fn spool(&self) -> io::Result<Spool> {
        Ok(Spool { file: BlockFile::unnamed(self.spool_directory())?, end: 0, extents: 0 })
    }
}

impl Spool {
    /// It takes no room on the disk until it is written to.
    pub fn allocate(&mut self, length: usize) -> Extent {
        let offset = self.end;
        self.end += length as u64;
        self.extents += 1;
        Extent { offset, length }
    }

    pub fn write(&self, extent: &Extent, at: usize, bytes: &[u8]) -> io::Result<()> {
        self.file.write_all_at(bytes, extent.offset + at as u64)
    }

    pub fn read(&self, extent: &Extent) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; extent.length];
        self.file.read_exact_at(&mut bytes, extent.offset).map(|()| bytes)
    }

    pub fn free(&mut self, Extent { offset, length }: Extent) {
        self.extents -= 1;
        // Where the file system has no holes, the room comes back when the spool is dropped.
        self.file.punch_hole(offset, length as u64).ok();
    }

    pub fn is_empty(&self) -> bool {
        self.extents == 0
    }
}
