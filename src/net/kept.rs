//! Bytes that a node keeps for one of the clients whose sockets it has. All its clients share a bounded room in memory, and what does not fit
//! goes to a spool file.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use bytes::Bytes;

use crate::store::{Disk, Extent, Spool};
use crate::sys::blocking::in_place;

/// Each client may keep this much in memory, and more while the shared room is not full.
pub const OWN_ROOM: usize = 256 << 10;

/// What the clients of one node share. Input has one, and output another.
pub struct SharedRoom {
    disk: Arc<Disk>,
    size: usize,
    in_memory: AtomicUsize,
}

impl SharedRoom {
    pub fn new(disk: Arc<Disk>, size: usize) -> Arc<Self> {
        Arc::new(Self { disk, size, in_memory: 0.into() })
    }
}

/// It has to be given back with [`ClientRoom::free`].
pub enum KeptBytes {
    InMemory(Bytes),
    Spooled(Extent),
}

impl KeptBytes {
    pub fn len(&self) -> usize {
        match self {
            Self::InMemory(bytes) => bytes.len(),
            Self::Spooled(extent) => extent.length,
        }
    }
}

pub struct ClientRoom {
    shared: Arc<SharedRoom>,
    in_memory: usize,
    spool: Option<Spool>,
}

impl ClientRoom {
    pub fn new(shared: Arc<SharedRoom>) -> Self {
        Self { shared, in_memory: 0, spool: None }
    }

    pub fn fits(&self, length: usize) -> bool {
        self.in_memory + length <= OWN_ROOM || self.shared.in_memory.load(Relaxed) < self.shared.size
    }

    pub fn keep(&mut self, bytes: Bytes) -> KeptBytes {
        if self.fits(bytes.len()) { self.keep_in_memory(bytes) } else { self.keep_on_disk(bytes) }
    }

    pub fn keep_in_memory(&mut self, bytes: Bytes) -> KeptBytes {
        self.in_memory += bytes.len();
        self.shared.in_memory.fetch_add(bytes.len(), Relaxed);
        KeptBytes::InMemory(bytes)
    }

    /// If the disk takes nothing, the leader's limits for each client bound what stays in memory.
    pub fn keep_on_disk(&mut self, bytes: Bytes) -> KeptBytes {
        in_place(|| self.write_to_spool(&bytes)).map_or_else(|_| self.keep_in_memory(bytes), KeptBytes::Spooled)
    }

    fn write_to_spool(&mut self, bytes: &[u8]) -> io::Result<Extent> {
        let spool = match &mut self.spool {
            Some(spool) => spool,
            none => none.insert(self.shared.disk.spool()?),
        };
        let extent = spool.allocate(bytes.len());
        if let Err(error) = spool.write(&extent, 0, bytes) {
            spool.free(extent);
            return Err(error);
        }
        Ok(extent)
    }

    pub fn read(&self, kept: &KeptBytes) -> io::Result<Bytes> {
        match (kept, &self.spool) {
            (KeptBytes::InMemory(bytes), _) => Ok(bytes.clone()),
            (KeptBytes::Spooled(extent), Some(spool)) => in_place(|| spool.read(extent)).map(Bytes::from),
            (KeptBytes::Spooled(_), None) => Err(io::ErrorKind::NotFound.into()),
        }
    }

    /// Brings `kept` into memory, whether or not it fits.
    #[cfg(feature = "cluster")]
    pub fn load(&mut self, kept: &mut KeptBytes) -> io::Result<Bytes> {
        let bytes = self.read(kept)?;
        if let KeptBytes::Spooled(_) = kept {
            let spooled = std::mem::replace(kept, self.keep_in_memory(bytes.clone()));
            self.free(spooled);
        }
        Ok(bytes)
    }

    pub fn free(&mut self, kept: KeptBytes) {
        match (kept, &mut self.spool) {
            (KeptBytes::Spooled(extent), Some(spool)) => in_place(|| spool.free(extent)),
            (kept, _) => {
                self.in_memory -= kept.len();
                self.shared.in_memory.fetch_sub(kept.len(), Relaxed);
            }
        }
        self.spool.take_if(|spool| spool.is_empty());
    }
}

impl Drop for ClientRoom {
    fn drop(&mut self) {
        self.shared.in_memory.fetch_sub(self.in_memory, Relaxed);
    }
}
