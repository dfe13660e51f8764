//! Requests and events as bytes: each is four bytes of length, and then itself in postcard.

use serde::{Deserialize, Serialize};

const HEAD_SIZE: usize = 4;

pub fn encode(value: &impl Serialize, out: &mut Vec<u8>) {
    let start = out.len();
    out.extend_from_slice(&[0; HEAD_SIZE]);
    postcard::to_io(value, &mut *out).expect("requests and events are numbers, text and bytes");
    let length = (out.len() - start - HEAD_SIZE) as u32;
    out[start..start + HEAD_SIZE].copy_from_slice(&length.to_be_bytes());
}

/// The length of the first item, if `bytes` have all of it.
pub fn whole_length(bytes: &[u8]) -> Option<usize> {
    let length = HEAD_SIZE + u32::from_be_bytes(*bytes.first_chunk()?) as usize;
    (length <= bytes.len()).then_some(length)
}

/// Takes the first item off `bytes`, if it is whole.
pub fn decode<'a, T: Deserialize<'a>>(bytes: &mut &'a [u8]) -> Option<postcard::Result<T>> {
    let item = bytes.split_off(..whole_length(bytes)?)?;
    Some(postcard::from_bytes(&item[HEAD_SIZE..]))
}
