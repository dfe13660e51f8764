//! An ordered map in short sorted chunks: as quick as a deque at its ends, and logarithmic between.

use std::collections::VecDeque;
use std::ops::Sub;

const CHUNK: usize = 64;

#[derive(Debug)]
struct Chunk<K, T> {
    /// The keys of this chunk are at least this, and those of earlier chunks are lower. With it, a search need not read
    /// the entries of the chunks that it passes.
    floor: K,
    /// Never empty.
    entries: VecDeque<(K, T)>,
}

impl<K: Copy, T> Chunk<K, T> {
    fn new(key: K, value: T, capacity: usize) -> Self {
        let mut entries = VecDeque::with_capacity(capacity);
        entries.push_back((key, value));
        Self { floor: key, entries }
    }

    #[inline(always)]
    fn last_key(&self) -> K {
        self.entries[self.entries.len() - 1].0
    }
}

#[derive(Debug)]
pub struct SeqMap<K, T> {
    chunks: VecDeque<Chunk<K, T>>,
    len: usize,
}

impl<K, T> Default for SeqMap<K, T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), len: 0 }
    }
}

/// The keys are sequence numbers or delivery tags.
impl<K: Copy + Ord + Sub<Output = u64>, T> SeqMap<K, T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn first(&self) -> Option<(K, &T)> {
        self.chunks.front()?.entries.front().map(|(key, value)| (*key, value))
    }

    /// The chunk that `key` belongs to, and the place in it of the first key that is no lower.
    #[inline(always)]
    fn locate(&self, key: K) -> (usize, usize) {
        if self.first().is_none_or(|(first, _)| key <= first) { (0, 0) } else { self.search(key) }
    }

    fn search(&self, key: K) -> (usize, usize) {
        // Keys are mostly consecutive, and chunks full.
        let last = self.chunks.len() - 1;
        let floor_of = |number: usize| self.chunks[number].floor;
        let behind = if key < floor_of(last) { ((floor_of(last) - key) as usize).div_ceil(CHUNK) } else { 0 };
        let mut number = last.saturating_sub(behind);
        if key < floor_of(number) || number < last && floor_of(number + 1) <= key {
            number = self.chunks.partition_point(|chunk| chunk.floor <= key) - 1;
        }
        let entries = &self.chunks[number].entries;
        let guess = if key < entries[0].0 { 0 } else { (key - entries[0].0) as usize };
        let at = match entries.get(guess) {
            Some((found, _)) if *found == key => guess,
            None if self.chunks[number].last_key() < key => entries.len(),
            _ => entries.partition_point(|(found, _)| *found < key),
        };
        (number, at)
    }

    #[inline(always)]
    pub fn get(&self, key: K) -> Option<&T> {
        let (number, at) = self.locate(key);
        self.chunks.get(number)?.entries.get(at).filter(|(found, _)| *found == key).map(|(_, value)| value)
    }

    /// Adds a key that is not in the map.
    #[inline(always)]
    pub fn insert(&mut self, key: K, value: T) {
        self.len += 1;
        match self.chunks.back_mut() {
            Some(last) if key < last.last_key() => self.insert_between(key, value),
            Some(last) if last.entries.len() < CHUNK => last.entries.push_back((key, value)),
            Some(_) => self.chunks.push_back(Chunk::new(key, value, CHUNK)),
            None => self.chunks.push_back(Chunk::new(key, value, 1)),
        }
    }

    fn insert_between(&mut self, key: K, value: T) {
        let (number, at) = self.locate(key);
        let Chunk { floor, entries } = &mut self.chunks[number];
        *floor = key.min(*floor);
        if entries.len() < CHUNK {
            entries.insert(at, (key, value));
        } else if at == CHUNK {
            self.chunks.insert(number + 1, Chunk::new(key, value, CHUNK));
        } else {
            let upper = entries.split_off(at);
            entries.push_back((key, value));
            self.chunks.insert(number + 1, Chunk { floor: upper[0].0, entries: upper });
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: K) -> Option<T> {
        let (number, at) = self.locate(key);
        let entries = &mut self.chunks.get_mut(number)?.entries;
        if entries.get(at).is_none_or(|(found, _)| *found != key) {
            return None;
        }
        if at > 0 {
            move_to_front(entries, at);
        }
        let (_, value) = entries.pop_front()?;
        self.len -= 1;
        if entries.is_empty() {
            self.remove_chunk(number);
        }
        Some(value)
    }

    #[inline(never)]
    fn remove_chunk(&mut self, number: usize) {
        self.chunks.remove(number);
        if self.chunks.len() < self.chunks.capacity() / 8 {
            self.chunks.shrink_to((self.chunks.len() * 2).max(4));
        }
    }

    #[inline(always)]
    pub fn pop_first_if(&mut self, wanted: impl FnOnce(K, &T) -> bool) -> Option<(K, T)> {
        let entries = &mut self.chunks.front_mut()?.entries;
        // The deque's own `pop_front_if` is not inlined, and passing the entry through the stack stalls the processor.
        entries.front().filter(|(key, value)| wanted(*key, value))?;
        let first = entries.pop_front()?;
        self.len -= 1;
        if entries.is_empty() {
            self.remove_chunk(0);
        }
        Some(first)
    }

    pub fn iter(&self) -> impl Iterator<Item = (K, &T)> {
        self.chunks.iter().flat_map(|chunk| &chunk.entries).map(|(key, value)| (*key, value))
    }

    /// The entries whose keys are at least `from`.
    pub fn iter_from(&self, from: K) -> impl Iterator<Item = (K, &T)> {
        let (number, at) = self.locate(from);
        let chunks = self.chunks.range(number..).enumerate();
        let entries = chunks.flat_map(move |(index, chunk)| chunk.entries.range(if index == 0 { at } else { 0 }..));
        entries.map(|(key, value)| (*key, value))
    }

    #[inline]
    pub fn get_mut(&mut self, key: K) -> Option<&mut T> {
        let (number, at) = self.locate(key);
        self.chunks.get_mut(number)?.entries.get_mut(at).filter(|(found, _)| *found == key).map(|(_, value)| value)
    }

    /// Visits the entries in order, and keeps those that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(K, &mut T) -> bool) {
        self.chunks.retain_mut(|Chunk { entries, .. }| {
            entries.retain_mut(|(key, value)| keep(*key, value));
            entries.shrink_to(entries.len() * 2);
            !entries.is_empty()
        });
        self.len = self.chunks.iter().map(|chunk| chunk.entries.len()).sum();
    }
}

/// With this apart, a removed entry always comes from one place, and is not copied through the stack.
#[inline(never)]
fn move_to_front<T>(entries: &mut VecDeque<T>, at: usize) {
    if let Some(entry) = entries.remove(at) {
        entries.push_front(entry);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::SeqMap;

    #[test]
    fn it_behaves_as_an_ordered_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut map = SeqMap::default();
        let mut model = BTreeMap::new();
        for step in 0..60_000u64 {
            let key = if random.bool() { random.u64(0..1500) } else { step % 1500 };
            match random.u16(0..1000) {
                0 => {
                    map.retain(|key: u64, _| !key.is_multiple_of(7));
                    model.retain(|key: &u64, _| !key.is_multiple_of(7));
                    assert!(map.iter().eq(model.iter().map(|(key, value)| (*key, value))));
                }
                1..100 => assert_eq!(map.pop_first_if(|_, _| true), model.pop_first()),
                100..350 => assert_eq!(map.remove(key), model.remove(&key)),
                _ if model.contains_key(&key) => {}
                _ => {
                    map.insert(key, step);
                    model.insert(key, step);
                }
            }
            assert_eq!((map.get(key / 2), map.len()), (model.get(&(key / 2)), model.len()));
            assert!(map.iter_from(key).take(3).eq(model.range(key..).take(3).map(|(key, value)| (*key, value))));
        }
    }
}
