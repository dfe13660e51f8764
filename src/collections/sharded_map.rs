//! A map from digests that grows and shrinks a small part at a time, so that no insertion stalls on a large rehash.

use crate::sys::hash::HashMap;

/// One table serves up to this many entries. Past that there is one for each value of the first byte.
const SPLIT_AT: usize = 1 << 14;
const SHARDS: usize = 256;

/// 128 evenly spread bits. They are bytes rather than `u128`, whose alignment would pad every entry.
pub type Digest = [u8; 16];

#[derive(Debug)]
pub struct ShardedMap<T> {
    shards: Vec<HashMap<Digest, T>>,
}

impl<T> Default for ShardedMap<T> {
    fn default() -> Self {
        Self { shards: vec![HashMap::default()] }
    }
}

impl<T> ShardedMap<T> {
    #[inline]
    fn shard(&self, digest: &Digest) -> usize {
        usize::from(digest[0]) & (self.shards.len() - 1)
    }

    #[inline]
    pub fn get(&self, digest: &Digest) -> Option<&T> {
        self.shards[self.shard(digest)].get(digest)
    }

    #[inline]
    pub fn insert(&mut self, digest: Digest, value: T) -> Option<T> {
        if self.shards.len() == 1 && self.shards[0].len() >= SPLIT_AT {
            self.split();
        }
        let shard = self.shard(&digest);
        self.shards[shard].insert(digest, value)
    }

    #[cold]
    fn split(&mut self) {
        let all = std::mem::take(&mut self.shards[0]);
        self.shards.resize_with(SHARDS, HashMap::default);
        for (digest, value) in all {
            self.insert(digest, value);
        }
    }

    #[inline]
    pub fn remove(&mut self, digest: &Digest) -> Option<T> {
        let shard = self.shard(digest);
        let shard = &mut self.shards[shard];
        let value = shard.remove(digest);
        // A table that has just grown is half full, and one that has just shrunk three quarters.
        if shard.capacity() > 64 && shard.len() < shard.capacity() / 8 * 3 {
            shard.shrink_to_fit();
        }
        value
    }
}

#[test]
fn it_keeps_its_entries_through_a_split_and_gives_their_room_back() {
    let digest = |number: usize| xxhash_rust::xxh3::xxh3_128(&number.to_be_bytes()).to_be_bytes();
    let mut map = ShardedMap::default();
    for number in 0..10 * SPLIT_AT {
        assert_eq!(map.insert(digest(number), number), None);
    }
    assert!(map.shards.iter().all(|shard| shard.len() < SPLIT_AT));
    for number in 0..10 * SPLIT_AT {
        assert_eq!(map.remove(&digest(number)), Some(number));
        if number % SPLIT_AT == 0 {
            assert!(map.shards.iter().all(|shard| shard.capacity() <= 64.max(3 * shard.len())));
        }
    }
    assert!(map.shards.iter().map(HashMap::capacity).sum::<usize>() <= 64 * SHARDS);
}
