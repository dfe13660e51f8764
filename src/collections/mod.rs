//! Containers keyed by rising numbers, tuned for adding at the end and taking from the front.

mod range_set;
mod seq_map;

pub use range_set::RangeSet;
pub use seq_map::SeqMap;
