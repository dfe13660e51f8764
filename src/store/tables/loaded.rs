//! The large blobs that are in memory, so that all the lanes which share one on disk share it there too.

use std::sync::{Arc, Weak};

use bytes::Bytes;

use super::blobs::BlobRef;
use crate::store::Result;
use crate::store::lmdb::View;
use crate::sys::hash::HashMap;
use crate::sys::sync::Mutex;

/// A smaller blob is no more than the page that any reader may have.
const SHARED_FROM: u32 = 256 << 10;

#[derive(Default)]
pub(super) struct LoadedBlobs(Mutex<BlobIndex>);

#[derive(Default)]
struct BlobIndex {
    blobs: HashMap<BlobRef, Weak<Vec<u8>>>,
    /// The length at which dropped blobs are next removed. It is twice what the last removal left, so that the cost of
    /// walking the map is spread over as many additions.
    prune_at: usize,
}

struct SharedBlob(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedBlob {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl LoadedBlobs {
    /// As [`BlobRef::read`], unless someone still has the bytes from an earlier read.
    pub fn read(&self, blob: BlobRef, view: View<'_>) -> Result<Result<Bytes, Vec<u8>>> {
        if blob.length < SHARED_FROM {
            return Ok(blob.read(view)?.map(Bytes::from));
        }
        let known = self.0.lock().blobs.get(&blob).and_then(Weak::upgrade);
        let bytes = match known {
            Some(bytes) => Ok(bytes),
            None => blob.read(view)?.map(|bytes| self.add(blob, bytes)),
        };
        Ok(bytes.map(|bytes| Bytes::from_owner(SharedBlob(bytes))))
    }

    fn add(&self, blob: BlobRef, bytes: Vec<u8>) -> Arc<Vec<u8>> {
        let bytes = Arc::new(bytes);
        let mut loaded = self.0.lock();
        if loaded.blobs.len() >= loaded.prune_at {
            loaded.blobs.retain(|_, bytes| bytes.strong_count() > 0);
            loaded.prune_at = 2 * loaded.blobs.len();
        }
        loaded.blobs.insert(blob, Arc::downgrade(&bytes));
        bytes
    }
}
