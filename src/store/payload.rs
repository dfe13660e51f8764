//! The bytes of a journal entry.

use bytes::Bytes;

use super::{MESSAGE_WEIGHT, Ticket};

/// An entry's bytes, in one part or several. Large messages and long runs of operations are parts of their own, so that a commit does
/// not copy them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Payload {
    pub(super) first: Bytes,
    pub(super) rest: Vec<Bytes>,
    /// How many messages it adds, if this broker has made it. Otherwise 0.
    pub(super) messages: usize,
}

impl Payload {
    pub fn parts(&self) -> impl Iterator<Item = &Bytes> {
        std::iter::once(&self.first).chain(&self.rest)
    }

    pub fn size(&self) -> usize {
        self.parts().map(Bytes::len).sum()
    }

    /// See [`MESSAGE_WEIGHT`].
    pub(super) fn weight(&self) -> usize {
        self.size() + self.messages * MESSAGE_WEIGHT
    }

    /// Copies the bytes only if they are in several parts.
    pub fn joined(&self) -> Bytes {
        if self.rest.is_empty() {
            return self.first.clone();
        }
        self.parts().map(|part| &part[..]).collect::<Vec<_>>().concat().into()
    }

    /// The ticket that a broker's entry opens with.
    pub fn ticket(&self) -> Option<Ticket> {
        self.first.first_chunk().map(|bytes| Ticket::new(u64::from_be_bytes(*bytes)))
    }

    /// The same as [`super::lmdb::checksum`] gives for the joined bytes.
    pub(super) fn checksum(&self) -> u32 {
        let mut digest = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
        for part in self.parts() {
            digest.update(part);
        }
        digest.finalize() as u32
    }
}

impl<T: Into<Bytes>> From<T> for Payload {
    fn from(bytes: T) -> Self {
        Self { first: bytes.into(), rest: Vec::new(), messages: 0 }
    }
}
