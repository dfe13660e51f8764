//! How many addresses an LMDB file's map takes.
//!
//! A map only reserves addresses, so it is made large enough that it seldom has to grow. Where the process's
//! addresses are limited, as by `ulimit -v`, it follows the file instead, and leaves some for the heap.

use super::lmdb::Durability;
use crate::sys::memory;

const USUAL: usize = 1 << 40;
/// For files that are not kept. A process has addresses for only about a hundred of the usual size, and one that runs
/// tests may have more brokers than that.
const TEMPORARY: usize = 16 << 30;
/// What a map starts with under a limit.
const SMALLEST: usize = 256 << 20;
/// The addresses that a map does not grow into.
const HEADROOM: usize = 128 << 20;
/// Sizes are multiples of this, and so of any page size.
const STEP: usize = 8 << 20;

/// The size for a map that has outgrown, or has to hold, `needed` bytes. It replaces one of `replaced` bytes.
pub fn choose(needed: usize, replaced: usize, durability: Durability) -> usize {
    let available = memory::address_limit().map(|limit| (limit + replaced).saturating_sub(memory::addresses_in_use()));
    let size = within(needed, available);
    if durability == Durability::Synced { size } else { size.min(TEMPORARY.max(2 * needed).next_multiple_of(STEP)) }
}

fn within(needed: usize, available: Option<usize>) -> usize {
    let size = match available {
        None => USUAL.max(2 * needed),
        Some(available) => (2 * needed).min(available.saturating_sub(HEADROOM)).max(SMALLEST),
    };
    (size / STEP * STEP).max(needed.next_multiple_of(STEP))
}

/// The size to try after the system has refused `size`, unless that would not hold `needed` bytes.
pub fn next_smaller(size: usize, needed: usize) -> Option<usize> {
    let least = needed.max(1).next_multiple_of(STEP);
    (size > least).then(|| least + (size - least) / 2 / STEP * STEP)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn a_map_doubles_as_far_as_its_addresses_allow() {
        assert_eq!(within(0, None), USUAL);
        assert_eq!(within(USUAL, None), 2 * USUAL);
        assert_eq!(within(0, Some(8192 * MIB)), SMALLEST);
        assert_eq!(within(512 * MIB, Some(8192 * MIB)), 1024 * MIB);
        assert_eq!(within(512 * MIB, Some(801 * MIB)), 672 * MIB);
        assert_eq!(within(512 * MIB, Some(0)), 512 * MIB);
    }

    #[test]
    fn refused_sizes_fall_to_what_is_needed_and_no_further() {
        let sizes: Vec<_> = std::iter::successors(Some(USUAL), |size| next_smaller(*size, 100 * MIB)).collect();
        assert!(sizes.len() < 20 && sizes.iter().all(|size| size.is_multiple_of(STEP)), "{sizes:?}");
        assert_eq!(sizes.last(), Some(&(104 * MIB)));
    }
}
