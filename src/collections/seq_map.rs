//! An ordered map in short sorted chunks: as quick as a deque at its ends, and logarithmic between.

use std::collections::VecDeque;

const CHUNK: usize = 128;

#[derive(Debug)]
pub struct SeqMap<T> {
    /// None is empty.
    chunks: VecDeque<VecDeque<(u64, T)>>,
    len: usize,
    /// The chunk that the last key between others fell in or before. Such keys come in runs.
    hint: usize,
}

impl<T> Default for SeqMap<T> {
    fn default() -> Self {
        Self { chunks: VecDeque::new(), len: 0, hint: 0 }
    }
}

impl<T> SeqMap<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn first(&self) -> Option<(u64, &T)> {
        self.chunks.front()?.front().map(|(key, value)| (*key, value))
    }

    /// The chunk and the place in it of the first key that is at least `key`.
    #[inline(always)]
    fn locate(&self, key: u64) -> (usize, usize) {
        if self.first().is_none_or(|(first, _)| key <= first) {
            return (0, 0);
        }
        self.search(key)
    }

    fn search(&self, key: u64) -> (usize, usize) {
        let is_before = |chunk: &VecDeque<(u64, T)>| chunk[chunk.len() - 1].0 < key;
        let is_at = |number: &usize| {
            self.chunks.get(number.wrapping_sub(1)).is_some_and(is_before)
                && !self.chunks.get(*number).is_some_and(is_before)
        };
        let likely = [self.chunks.len(), self.hint].into_iter().find(is_at);
        let number = likely.unwrap_or_else(|| self.chunks.partition_point(is_before));
        let Some(chunk) = self.chunks.get(number) else { return (number, 0) };
        // Keys are mostly consecutive.
        let guess = key.saturating_sub(chunk[0].0) as usize;
        let hit = chunk.get(guess).is_some_and(|(found, _)| guess == 0 || *found == key);
        (number, if hit { guess } else { chunk.partition_point(|(found, _)| *found < key) })
    }

    #[inline(always)]
    pub fn get(&self, key: u64) -> Option<&T> {
        let (chunk, at) = self.locate(key);
        self.chunks.get(chunk)?.get(at).filter(|(found, _)| *found == key).map(|(_, value)| value)
    }

    /// Adds a key that is not in the map.
    #[inline(always)]
    pub fn insert(&mut self, key: u64, value: T) {
        self.len += 1;
        match self.chunks.back_mut() {
            Some(last) if key < last[last.len() - 1].0 => self.insert_between(key, value),
            Some(last) if last.len() < CHUNK => last.push_back((key, value)),
            last => {
                let mut chunk = VecDeque::with_capacity(if last.is_some() { CHUNK } else { 1 });
                chunk.push_back((key, value));
                self.chunks.push_back(chunk);
            }
        }
    }

    fn insert_between(&mut self, key: u64, value: T) {
        let (number, at) = self.locate(key);
        self.hint = number;
        if at == 0 && number > 0 && self.chunks[number - 1].len() < CHUNK {
            self.chunks[number - 1].push_back((key, value));
        } else if self.chunks[number].len() < CHUNK {
            self.chunks[number].insert(at, (key, value));
        } else if at == 0 {
            self.chunks.insert(number, VecDeque::from([(key, value)]));
        } else {
            let upper = self.chunks[number].split_off(at);
            self.chunks[number].push_back((key, value));
            self.chunks.insert(number + 1, upper);
        }
    }

    #[inline(always)]
    pub fn remove(&mut self, key: u64) -> Option<T> {
        let (number, at) = self.locate(key);
        let chunk = self.chunks.get_mut(number).filter(|chunk| chunk[at].0 == key)?;
        let (_, value) = if at == 0 { chunk.pop_front() } else { chunk.remove(at) }?;
        self.len -= 1;
        if chunk.is_empty() {
            self.chunks.remove(number);
            if self.len == 0 {
                self.chunks.shrink_to(4);
            }
        }
        Some(value)
    }

    #[inline]
    pub fn pop_first_if(&mut self, wanted: impl FnOnce(u64, &T) -> bool) -> Option<(u64, T)> {
        let (key, _) = self.first().filter(|(key, value)| wanted(*key, value))?;
        Some((key, self.remove(key)?))
    }

    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.chunks.iter().flatten().map(|(key, value)| (*key, value))
    }

    /// Visits the entries in order, and keeps those that `keep` accepts.
    pub fn retain(&mut self, mut keep: impl FnMut(u64, &mut T) -> bool) {
        self.chunks.retain_mut(|chunk| {
            chunk.retain_mut(|(key, value)| keep(*key, value));
            chunk.shrink_to(chunk.len() * 2);
            !chunk.is_empty()
        });
        self.len = self.chunks.iter().map(VecDeque::len).sum();
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::SeqMap;

    #[test]
    fn it_behaves_as_an_ordered_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut map, mut model) = (SeqMap::default(), BTreeMap::new());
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
        }
    }
}
