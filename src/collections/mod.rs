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

/// Makes room for `more` in a list that lasts for one batch. Few sizes are used, since the allocator keeps pages for each.
#[inline]
pub fn reserve_for_batch<T>(list: &mut Vec<T>, more: usize) {
    if list.capacity() - list.len() < more {
        let bytes = ((list.len() + more) * size_of::<T>()).next_power_of_two();
        list.reserve_exact(bytes / size_of::<T>() - list.len());
    }
}
