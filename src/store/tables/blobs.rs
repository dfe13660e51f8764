//! Blobs: immutable bytes in pieces of one page, checksummed and counted by reference.

use serde::{Deserialize, Serialize};

use super::{Fold, GARBAGE, PIECE, SHARES, key};
use crate::store::lmdb::{PIECE_SIZE, View, checksum};
use crate::store::{Result, StoreError};

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct BlobRef {
    id: u64,
    pub length: u32,
    checksum: u32,
}

impl BlobRef {
    /// The blob's bytes: `Err` holds what could be read of a damaged one.
    pub fn read(&self, view: View<'_>) -> Result<Result<Vec<u8>, Vec<u8>>> {
        let mut bytes = Vec::with_capacity(self.length as usize);
        view.read_pieces(&key(PIECE, self.id), &mut bytes)?;
        let intact = bytes.len() == self.length as usize && checksum(&bytes) == self.checksum;
        Ok(if intact { Ok(bytes) } else { Err(bytes) })
    }
}

impl Fold<'_, '_> {
    /// Stores a blob with one reference.
    pub(super) fn write_blob(&mut self, bytes: &[u8]) -> Result<BlobRef> {
        let id = self.marks.next_blob;
        self.marks.next_blob += 1;
        self.pieces_written += bytes.len().div_ceil(PIECE_SIZE);
        self.edit.append_pieces(&key(PIECE, id), bytes)?;
        Ok(BlobRef { id, length: bytes.len() as u32, checksum: checksum(bytes) })
    }

    /// Stores a large payload, or adds a reference if this fold has stored it already.
    pub(super) fn write_shared_blob(&mut self, bytes: &[u8]) -> Result<BlobRef> {
        let address = (bytes.as_ptr(), bytes.len());
        if let Some(&blob) = self.shared.get(&address) {
            return self.share_blob(blob).map(|()| blob);
        }
        let blob = self.write_blob(bytes)?;
        self.shared.insert(address, blob);
        Ok(blob)
    }

    pub(super) fn share_blob(&mut self, blob: BlobRef) -> Result<()> {
        let shares: u64 = self.edit.view().get_sealed(&key(SHARES, blob.id))?.unwrap_or(0);
        self.edit.put_sealed(&key(SHARES, blob.id), &(shares + 1))
    }

    /// Takes a reference away. A blob with none left waits for the sweep.
    pub(super) fn release_blob(&mut self, blob: BlobRef) -> Result<()> {
        match self.edit.view().get_sealed::<u64>(&key(SHARES, blob.id)) {
            Ok(None) => self.edit.put(&key(GARBAGE, blob.id), &[]),
            Ok(Some(..=1)) => self.edit.delete(&key(SHARES, blob.id)).map(drop),
            Ok(Some(shares)) => self.edit.put_sealed(&key(SHARES, blob.id), &(shares - 1)),
            // With no count to trust, the blob is kept for good.
            Err(StoreError::Damaged(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// Returns how many pieces it had.
    pub(super) fn delete_blob(&mut self, id: u64) -> Result<usize> {
        self.edit.delete(&key(GARBAGE, id))?;
        self.edit.delete_range(&key(PIECE, id), &key(PIECE, id + 1))
    }
}
