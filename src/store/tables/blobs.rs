//! Blobs: immutable bytes in pieces of one page, checksummed and counted by reference.

use std::borrow::Cow;
use std::ops::Range;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::Xxh3Default;

use super::{Fold, GARBAGE, PIECE, SHARES, Tables, key, marks};
use crate::store::lmdb::{PIECE_SIZE, View, checksum};
use crate::store::ops::narrow;
use crate::store::{Result, StoreError};
use crate::sys::hash::{HashMap, HashSet};
use crate::sys::memory::USUAL_PAGE_SIZE;

/// LMDB keeps a transaction's pages in memory, so a fold with more bytes of blobs than this writes them beforehand.
const STAGE_FROM: usize = 16 << 20;
/// How many bytes of them one commit then takes.
const STAGE_BYTES: usize = (4 << 20) / USUAL_PAGE_SIZE * PIECE_SIZE;

/// What a blob is to hold: one payload, or a pack of them.
pub(super) struct Content<'a>(pub Vec<&'a [u8]>);

/// A hash of where a content lies in memory. The lanes that a fan-out reached share their bytes, and so this hash.
pub(super) type ContentAddress = u128;

/// A blob's number, its bytes, and those of them that one commit writes.
type BlobSlice<'a> = (u64, Cow<'a, [u8]>, Range<usize>);

impl<'a> Content<'a> {
    fn len(&self) -> usize {
        self.0.iter().map(|part| part.len()).sum()
    }

    fn address(&self) -> ContentAddress {
        let mut digest = Xxh3Default::new();
        for part in &self.0 {
            digest.update([part.as_ptr().addr(), part.len()].map(usize::to_ne_bytes).as_flattened());
        }
        digest.digest128()
    }

    fn bytes(&self) -> Cow<'a, [u8]> {
        if let [only] = self.0[..] { only.into() } else { self.0.concat().into() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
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

impl Tables {
    /// Writes `contents` in commits of their own, if they are too large for one. Until a fold claims them they
    /// are garbage, so a crash or a failure leaves nothing behind.
    pub(super) fn stage<'a>(
        &self,
        contents: impl Iterator<Item = Content<'a>>,
    ) -> Result<HashMap<ContentAddress, BlobRef>> {
        let mut seen = HashSet::default();
        let distinct: Vec<_> = contents.filter(|content| seen.insert(content.address())).collect();
        let mut staged = HashMap::default();
        if distinct.iter().map(Content::len).sum::<usize>() <= STAGE_FROM {
            return Ok(staged);
        }
        let first_id = self.lmdb.read(marks)?.next_blob;
        let mut stretches = Vec::new();
        let mut waiting = 0;
        for (id, content) in (first_id..).zip(&distinct) {
            let bytes = content.bytes();
            staged.insert(content.address(), BlobRef { id, length: narrow(bytes.len()), checksum: checksum(&bytes) });
            for start in (0..bytes.len()).step_by(STAGE_BYTES) {
                let range = start..bytes.len().min(start + STAGE_BYTES);
                waiting += range.len();
                stretches.push((id, bytes.clone(), range));
                if waiting >= STAGE_BYTES {
                    self.stage_stretches(&std::mem::take(&mut stretches))?;
                    waiting = 0;
                }
            }
        }
        self.stage_stretches(&stretches).map(|()| staged)
    }

    fn stage_stretches(&self, stretches: &[BlobSlice<'_>]) -> Result<()> {
        self.change(|fold| {
            for (id, bytes, range) in stretches {
                fold.marks.next_blob = id + 1;
                fold.edit.put(&key(GARBAGE, *id), &[])?;
                fold.append_pieces(*id, range.start / PIECE_SIZE, &bytes[range.clone()])?;
            }
            Ok(())
        })
    }
}

impl Fold<'_, '_> {
    /// Stores a blob with one reference, or adds a reference if this fold has stored the same content already.
    pub(super) fn write_blob(
        &mut self,
        content: &Content<'_>,
        staged: &HashMap<ContentAddress, BlobRef>,
    ) -> Result<BlobRef> {
        let address = content.address();
        if let Some(&blob) = self.written.get(&address) {
            return self.share_blob(blob).map(|()| blob);
        }
        let blob = match staged.get(&address) {
            Some(&blob) if self.edit.delete(&key(GARBAGE, blob.id))? => blob,
            // An earlier commit of this fold has claimed it.
            Some(&blob) => self.share_blob(blob).map(|()| blob)?,
            None => {
                let id = self.marks.next_blob;
                let bytes = content.bytes();
                self.marks.next_blob += 1;
                self.append_pieces(id, 0, &bytes)?;
                BlobRef { id, length: narrow(bytes.len()), checksum: checksum(&bytes) }
            }
        };
        self.pieces_written += (blob.length as usize).div_ceil(PIECE_SIZE);
        self.written.insert(address, blob);
        Ok(blob)
    }

    /// Stores `bytes` as the pieces of a blob from `first` on. They must sort after every other key.
    fn append_pieces(&mut self, id: u64, first: usize, bytes: &[u8]) -> Result<()> {
        let mut piece_key = [0; 13];
        piece_key[..9].copy_from_slice(&key(PIECE, id));
        for (number, piece) in (first..).zip(bytes.chunks(PIECE_SIZE)) {
            piece_key[9..].copy_from_slice(&narrow(number).to_be_bytes());
            self.edit.append(&piece_key, piece)?;
        }
        Ok(())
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
