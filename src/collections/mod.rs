//! Containers for very many entries, in which no single operation takes long.

mod range_set;
mod seq_map;
mod sharded_map;
mod tag_map;

pub use range_set::RangeSet;
pub use seq_map::SeqMap;
pub use sharded_map::{Digest, ShardedMap};
pub use tag_map::TagMap;
