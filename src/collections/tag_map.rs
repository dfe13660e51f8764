//! An ordered map for keys that are given out one after another, and removed in any order.
//!
//! The values stay where they are, in a slab. A block for each 64 keys says where. So a removal moves nothing, and finds
//! its value without a search unless the key is far older than the others.

use std::collections::VecDeque;

use slab::Slab;

const BLOCK_KEYS: u64 = u64::BITS as u64;
/// The slab keeps this much room however few values it has.
const KEPT_VALUES: usize = 4;

#[derive(Debug)]
struct TagBlock {
    /// Its keys, divided by [`BLOCK_KEYS`].
    number: u64,
    /// A bit for each key that is in the map. Never 0.
    present: u64,
    places: Box<[u32; BLOCK_KEYS as usize]>,
}

impl TagBlock {
    /// Its keys in order, each with its place in the slab.
    fn entries(&self) -> impl Iterator<Item = (u64, usize)> {
        let rests = std::iter::successors(Some(self.present), |rest| Some(rest & (rest - 1)).filter(|rest| *rest != 0));
        let bits = rests.map(u64::trailing_zeros);
        bits.map(|bit| (self.number * BLOCK_KEYS + u64::from(bit), self.places[bit as usize] as usize))
    }
}

#[derive(Debug)]
pub struct TagMap<T> {
    /// In order of number.
    blocks: VecDeque<TagBlock>,
    values: Slab<T>,
}

impl<T> Default for TagMap<T> {
    fn default() -> Self {
        Self { blocks: VecDeque::new(), values: Slab::new() }
    }
}

impl<T> TagMap<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub fn first_key(&self) -> Option<u64> {
        self.blocks.front().map(|block| block.number * BLOCK_KEYS + u64::from(block.present.trailing_zeros()))
    }

    /// Where the block of `key` is, or where it would go.
    #[inline(always)]
    fn find_block(&self, key: u64) -> Result<usize, usize> {
        let number = key / BLOCK_KEYS;
        let Some(last) = self.blocks.back().filter(|last| last.number >= number) else { return Err(self.blocks.len()) };
        // Among the newer blocks, seldom is one missing.
        let guess = (self.blocks.len() as u64 - 1).saturating_sub(last.number - number) as usize;
        if self.blocks[guess].number == number {
            return Ok(guess);
        }
        self.blocks.binary_search_by_key(&number, |block| block.number)
    }

    /// The index of the block that has `key`, and the value's place in the slab.
    #[inline(always)]
    fn find(&self, key: u64) -> Option<(usize, usize)> {
        let index = self.find_block(key).ok()?;
        let (block, bit) = (&self.blocks[index], key % BLOCK_KEYS);
        (block.present >> bit & 1 == 1).then(|| (index, block.places[bit as usize] as usize))
    }

    #[inline]
    pub fn get(&self, key: u64) -> Option<&T> {
        self.find(key).map(|(_, place)| &self.values[place])
    }

    pub fn get_mut(&mut self, key: u64) -> Option<&mut T> {
        self.find(key).map(|(_, place)| &mut self.values[place])
    }

    /// Adds a key that is not in the map.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: T) {
        let place = self.values.insert(value) as u32;
        let index = self.find_block(key).unwrap_or_else(|index| {
            self.blocks.insert(index, TagBlock { number: key / BLOCK_KEYS, present: 0, places: Box::new([0; _]) });
            index
        });
        let (block, bit) = (&mut self.blocks[index], key % BLOCK_KEYS);
        block.present |= 1 << bit;
        block.places[bit as usize] = place;
    }

    /// Call [`Self::shrink`] after a run of removals.
    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<T> {
        let (index, place) = self.find(key)?;
        let block = &mut self.blocks[index];
        block.present &= !(1 << (key % BLOCK_KEYS));
        if block.present == 0 {
            self.blocks.remove(index);
        }
        self.values.try_remove(place)
    }

    /// Removes the first entry, if its key is at most `last`.
    #[inline]
    pub fn pop_through(&mut self, last: u64) -> Option<(u64, T)> {
        let key = self.first_key().filter(|key| *key <= last)?;
        Some((key, self.remove(key)?))
    }

    /// Gives back the room of the values that have gone, once that is nearly all of it.
    #[inline]
    pub fn shrink(&mut self) {
        if self.values.capacity() > KEPT_VALUES.max(16 * self.values.len()) {
            self.rebuild();
        }
    }

    fn rebuild(&mut self) {
        let mut old = std::mem::take(self);
        while let Some((key, value)) = old.pop_through(u64::MAX) {
            self.insert(key, value);
        }
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.iter_from(0)
    }

    /// The entries whose keys are at least `from`, in order.
    pub fn iter_from(&self, from: u64) -> impl Iterator<Item = (u64, &T)> {
        let (Ok(first) | Err(first)) = self.find_block(from);
        let entries = self.blocks.range(first..).flat_map(TagBlock::entries).skip_while(move |(key, _)| *key < from);
        entries.map(|(key, place)| (key, &self.values[place]))
    }

    /// In no particular order.
    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.values.iter_mut().map(|(_, value)| value)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::{KEPT_VALUES, TagMap};

    #[test]
    fn it_behaves_as_an_ordered_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut map = TagMap::default();
        let mut model = BTreeMap::new();
        for step in 0..60_000u64 {
            let key = if random.bool() { random.u64(0..3000) } else { step % 3000 };
            // It fills and empties by turns, so that blocks go missing and the slab shrinks.
            let removals = if step / 5000 % 2 == 0 { 30 } else { 98 };
            match random.u8(0..100) {
                0..10 => {
                    let expected = model.first_entry().filter(|first| *first.key() <= key);
                    assert_eq!(map.pop_through(key), expected.map(|first| first.remove_entry()));
                }
                choice if choice < removals => {
                    let key = model.range(key..).next().map_or(key, |(key, _)| *key);
                    assert_eq!(map.remove(key), model.remove(&key));
                    map.shrink();
                    assert!(map.values.capacity() <= KEPT_VALUES.max(16 * map.len()));
                }
                _ if model.contains_key(&key) => {}
                _ => {
                    map.insert(key, step);
                    model.insert(key, step);
                }
            }
            assert_eq!((map.get(key / 2), map.len()), (model.get(&(key / 2)), model.len()));
            assert!(map.iter_from(key).take(3).eq(model.range(key..).take(3).map(|(key, value)| (*key, value))));
        }
        assert_eq!(map.get(u64::MAX), None);
    }
}
