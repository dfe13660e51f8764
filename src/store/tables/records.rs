//! Records: ordered keys and values, counted for each space.

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::blobs::{BlobRef, Content, ContentAddress};
use super::{COUNT, Fold, RECORD, damaged_key, key, split_key};
use crate::store::lmdb::{View, unseal};
use crate::store::{OwnerId, Result, Space};
use crate::sys::hash::HashMap;

/// Longer values go to a blob.
const LONGEST_INLINE: usize = 4000;
pub const SPACE_PREFIX: usize = 10;

#[derive(Serialize, Deserialize)]
enum StoredValue<'a> {
    Inline(&'a [u8]),
    Blob(BlobRef),
}

fn space_key(table: u8, space: Space, rest: &[u8]) -> Vec<u8> {
    [&key(table, space.owner.get())[..], &[space.kind], rest].concat()
}

pub fn space_of(key: &[u8]) -> Result<Space> {
    let (owner, mut rest) = split_key(key)?;
    Ok(Space { owner: OwnerId::new(owner), kind: rest.u8().map_err(|_| damaged_key(key))? })
}

/// A record's whole key, which must stay within LMDB's 511 bytes.
pub fn record_key(space: Space, key: &[u8]) -> Vec<u8> {
    space_key(RECORD, space, key)
}

/// A record's value: `Err` holds what could be read of a damaged one.
pub fn record_value<'t>(view: View<'t>, key: &[u8], stored: &'t [u8]) -> Result<Result<Cow<'t, [u8]>, Vec<u8>>> {
    Ok(match unseal(key, stored) {
        Some(StoredValue::Inline(value)) => Ok(value.into()),
        Some(StoredValue::Blob(blob)) => blob.read(view)?.map(Cow::Owned),
        None => Err(stored.to_vec()),
    })
}

/// What goes to a blob, if `value` is too long to stay with its key.
pub(super) fn content(value: &[u8]) -> Option<Content<'_>> {
    (value.len() > LONGEST_INLINE).then(|| Content(vec![value]))
}

pub fn counts(view: View<'_>) -> Result<HashMap<Space, u64>> {
    let count = |key| Ok((space_of(key)?, view.get_sealed(key)?.unwrap_or(0)));
    view.scan(&[COUNT], 1)?.map(|pair| count(pair?.0)).collect()
}

impl Fold<'_, '_> {
    pub(super) fn write_records(
        &mut self,
        records: &[(&Vec<u8>, &Option<Bytes>)],
        staged: &HashMap<ContentAddress, BlobRef>,
    ) -> Result<()> {
        let mut growth: HashMap<Space, i64> = HashMap::default();
        for &(key, value) in records {
            let existed = self.delete_record(key)?;
            if let Some(value) = value {
                let stored = match content(value) {
                    Some(content) => StoredValue::Blob(self.write_blob(&content, staged)?),
                    None => StoredValue::Inline(value),
                };
                self.edit.put_sealed(key, &stored)?;
            }
            *growth.entry(space_of(key)?).or_default() += i64::from(value.is_some()) - i64::from(existed);
        }
        for (space, growth) in growth {
            self.marks.highest_owner = self.marks.highest_owner.max(space.owner);
            let key = space_key(COUNT, space, &[]);
            match self.edit.view().get_sealed::<u64>(&key)?.unwrap_or(0).saturating_add_signed(growth) {
                0 => {
                    self.edit.delete(&key)?;
                }
                count => self.edit.put_sealed(&key, &count)?,
            }
        }
        Ok(())
    }

    /// Returns whether it existed.
    fn delete_record(&mut self, key: &[u8]) -> Result<bool> {
        let Some(stored) = self.edit.view().get(key)? else { return Ok(false) };
        if let Some(StoredValue::Blob(blob)) = unseal(key, stored) {
            self.release_blob(blob)?;
        }
        self.edit.delete(key)
    }

    /// Deletes one record of a dropped owner, if it has any.
    pub(super) fn sweep_record(&mut self, owner: OwnerId) -> Result<bool> {
        let first = self.edit.view().first(&key(RECORD, owner.get()), 9)?.map(|(key, _)| key.to_vec());
        first.map_or(Ok(false), |key| self.delete_record(&key))
    }
}
