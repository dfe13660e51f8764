//! Reading and writing the map within one transaction. A *sealed* value carries a checksum of itself and its key.

use std::ops::Bound;

use heed::types::Bytes as Raw;
use heed::{Database, PutFlags, RoTxn, RwTxn};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{PIECE_SIZE, checksum};
use crate::store::{Result, StoreError};

pub type Pair<'t> = (&'t [u8], &'t [u8]);

/// A consistent view of the map.
#[derive(Clone, Copy)]
pub struct View<'t> {
    pub(super) txn: &'t RoTxn<'t>,
    pub(super) map: Database<'static, Raw, Raw>,
}

impl<'t> View<'t> {
    pub fn get(self, key: &[u8]) -> Result<Option<&'t [u8]>> {
        Ok(self.map.get(self.txn, key)?)
    }

    /// The pairs from `from` on that share its first `prefix` bytes.
    pub fn scan(self, from: &[u8], prefix: usize) -> Result<impl Iterator<Item = Result<Pair<'t>>> + use<'t>> {
        let pairs = self.map.range(self.txn, &(Bound::Included(from), Bound::Unbounded))?;
        let prefix = from[..prefix].to_vec();
        let within =
            move |pair: &heed::Result<Pair<'t>>| pair.as_ref().map_or(true, |(key, _)| key.starts_with(&prefix));
        Ok(pairs.take_while(within).map(|pair| Ok(pair?)))
    }

    /// The first pair from `from` on that shares its first `prefix` bytes.
    pub fn first(self, from: &[u8], prefix: usize) -> Result<Option<Pair<'t>>> {
        let found = self.map.get_greater_than_or_equal_to(self.txn, from)?;
        Ok(found.filter(|(key, _)| key.starts_with(&from[..prefix])))
    }

    /// Appends the pieces stored under `prefix` to `out`.
    pub fn read_pieces(self, prefix: &[u8], out: &mut Vec<u8>) -> Result<()> {
        for pair in self.scan(prefix, prefix.len())? {
            out.extend_from_slice(pair?.1);
        }
        Ok(())
    }

    /// A value written by [`Edit::put_sealed`].
    pub fn get_sealed<T: DeserializeOwned>(self, key: &[u8]) -> Result<Option<T>> {
        let damaged = || StoreError::Damaged(format!("the record {} fails its checksum", key.escape_ascii()));
        self.get(key)?.map(|value| unseal(key, value).ok_or_else(damaged)).transpose()
    }
}

/// Whether a pair is as [`Edit::put_sealed`] wrote it.
pub fn is_sealed((key, value): Pair<'_>) -> bool {
    unseal::<()>(key, value).is_some()
}

/// Decodes a value written by [`Edit::put_sealed`], unless it or its key is damaged.
pub fn unseal<'a, T: serde::Deserialize<'a>>(key: &[u8], value: &'a [u8]) -> Option<T> {
    let (encoded, sum) = value.split_last_chunk()?;
    (u32::from_be_bytes(*sum) == checksum(key) ^ checksum(encoded)).then(|| postcard::from_bytes(encoded).ok())?
}

/// A write transaction.
pub struct Edit<'e> {
    pub(super) txn: RwTxn<'e>,
    pub(super) map: Database<'static, Raw, Raw>,
    /// At most about how many bytes the commit writes: for pairs that are put, and for those that are appended.
    pub(super) written: usize,
    pub(super) appended: usize,
}

impl Edit<'_> {
    pub fn view(&self) -> View<'_> {
        View { txn: &self.txn, map: self.map }
    }

    pub fn put(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.written += value.len().max(PIECE_SIZE);
        Ok(self.map.put(&mut self.txn, key, value)?)
    }

    /// Stores a pair whose key sorts after every other.
    pub fn append(&mut self, key: &[u8], value: &[u8]) -> Result<()> {
        self.appended += value.len();
        Ok(self.map.put_with_flags(&mut self.txn, PutFlags::APPEND, key, value)?)
    }

    /// Stores `value` with a checksum that covers its key too.
    pub fn put_sealed(&mut self, key: &[u8], value: &impl Serialize) -> Result<()> {
        let mut encoded = postcard::to_stdvec(value).map_err(|error| heed::Error::Encoding(error.into()))?;
        let sum = checksum(key) ^ checksum(&encoded);
        encoded.extend_from_slice(&sum.to_be_bytes());
        self.put(key, &encoded)
    }

    /// Returns whether the key was there.
    pub fn delete(&mut self, key: &[u8]) -> Result<bool> {
        Ok(self.map.delete(&mut self.txn, key)?)
    }

    /// Deletes the keys from `from` up to, not including, `to`. Returns how many.
    pub fn delete_range(&mut self, from: &[u8], to: &[u8]) -> Result<usize> {
        Ok(self.map.delete_range(&mut self.txn, &(Bound::Included(from), Bound::Excluded(to)))?)
    }
}
