//! Containers that are smaller than the standard ones, or in which no single operation takes long.

mod channel_map;
mod range_set;
mod seq_map;
mod sharded_map;
mod tag_map;

pub use channel_map::ChannelMap;
pub use range_set::RangeSet;
pub use seq_map::SeqMap;
pub use sharded_map::{Digest, ShardedMap};
pub use tag_map::TagMap;
