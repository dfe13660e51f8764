//! The topic exchange: a trie of patterns, in which `*` stands for one word and `#` for any number.
//!
//! Routing enters each node at most once. Below a `#` it carries every place in the key that the node can be
//! reached at, so its time is bounded by nodes times words, however the wildcards are arranged.

use std::hash::{BuildHasher, Hasher};
use std::iter;

use hashbrown::HashTable;
use slab::Slab;
use smallvec::SmallVec;

use super::binding::{BindingId, BindingSet};
use crate::budget::Budget;
use crate::sys::hash::{HashSet, RandomState};

type TrieNodeId = u32;

/// The root is no node's child, so its id also stands for "no such child".
const ROOT: TrieNodeId = 0;

/// The words of a key that are still to be matched, or `None` past the last.
type RemainingWords<'a> = Option<&'a [u8]>;

/// Places in one key, earliest first. Only a key of more than 15 words can need the heap.
type Places<'a> = SmallVec<[RemainingWords<'a>; 16]>;

/// An empty key has no words, though `.` has two empty ones.
fn whole(key: &[u8]) -> RemainingWords<'_> {
    (!key.is_empty()).then_some(key)
}

#[inline]
fn split_word(rest: &[u8]) -> (&[u8], RemainingWords<'_>) {
    match rest.iter().position(|byte| *byte == b'.') {
        Some(dot) => (&rest[..dot], Some(&rest[dot + 1..])),
        None => (rest, None),
    }
}

fn words(key: &[u8]) -> impl Iterator<Item = &[u8]> {
    whole(key).into_iter().flat_map(|key| key.split(|byte| *byte == b'.'))
}

#[derive(Debug, Default)]
struct TrieNode {
    parent: TrieNodeId,
    /// Inline if it is short, which spares each step of a route a fetch from memory.
    word: SmallVec<[u8; 16]>,
    star: TrieNodeId,
    hash: TrieNodeId,
    literal_children: u32,
    /// Those whose pattern ends here.
    bindings: BindingSet,
}

impl TrieNode {
    #[inline]
    fn is_leaf(&self) -> bool {
        self.star == ROOT && self.hash == ROOT && self.literal_children == 0
    }
}

#[derive(Debug)]
pub struct Topic {
    nodes: Slab<TrieNode>,
    /// Every node that is not a wildcard, by its parent and word. One table is far smaller than one for each node.
    literals: HashTable<TrieNodeId>,
    hasher: RandomState,
}

#[inline]
fn edge_hash(hasher: &RandomState, parent: TrieNodeId, word: &[u8]) -> u64 {
    let mut hasher = hasher.build_hasher();
    hasher.write(word);
    hasher.write_u32(parent);
    hasher.finish()
}

impl Topic {
    pub fn new() -> Self {
        let nodes = Slab::from_iter([(ROOT as usize, TrieNode::default())]);
        Self { nodes, literals: HashTable::new(), hasher: RandomState::default() }
    }

    #[inline]
    fn node(&self, id: TrieNodeId) -> &TrieNode {
        &self.nodes[id as usize]
    }

    #[inline]
    fn literal_child(&self, parent: TrieNodeId, word: &[u8]) -> Option<TrieNodeId> {
        if self.node(parent).literal_children == 0 {
            return None;
        }
        let is_it = |id: &TrieNodeId| self.node(*id).parent == parent && *self.node(*id).word == *word;
        self.literals.find(edge_hash(&self.hasher, parent, word), is_it).copied()
    }

    /// The child for a word of a pattern.
    fn child(&self, parent: TrieNodeId, word: &[u8]) -> Option<TrieNodeId> {
        match word {
            b"*" => Some(self.node(parent).star),
            b"#" => Some(self.node(parent).hash),
            _ => self.literal_child(parent, word),
        }
        .filter(|child| *child != ROOT)
    }

    pub fn insert(&mut self, pattern: &[u8], id: BindingId) {
        let end = words(pattern).fold(ROOT, |at, word| self.child(at, word).unwrap_or_else(|| self.add_node(at, word)));
        self.nodes[end as usize].bindings.insert(id);
    }

    fn add_node(&mut self, parent: TrieNodeId, word: &[u8]) -> TrieNodeId {
        let child = self.nodes.insert(TrieNode { parent, word: word.into(), ..TrieNode::default() }) as TrieNodeId;
        let parent = &mut self.nodes[parent as usize];
        match word {
            b"*" => parent.star = child,
            b"#" => parent.hash = child,
            _ => {
                parent.literal_children += 1;
                let hash = |id: &TrieNodeId| {
                    let node = &self.nodes[*id as usize];
                    edge_hash(&self.hasher, node.parent, &node.word)
                };
                self.literals.insert_unique(hash(&child), child, hash);
            }
        }
        child
    }

    pub fn remove(&mut self, pattern: &[u8], id: BindingId) {
        let Some(mut at) = words(pattern).try_fold(ROOT, |at, word| self.child(at, word)) else { return };
        self.nodes[at as usize].bindings.remove(id);
        while at != ROOT && self.node(at).is_leaf() && self.node(at).bindings.is_empty() {
            at = self.remove_node(at);
        }
    }

    /// Returns the parent.
    fn remove_node(&mut self, id: TrieNodeId) -> TrieNodeId {
        let node = self.nodes.remove(id as usize);
        let parent = &mut self.nodes[node.parent as usize];
        match &*node.word {
            b"*" => parent.star = ROOT,
            b"#" => parent.hash = ROOT,
            word => {
                parent.literal_children -= 1;
                let hash = edge_hash(&self.hasher, node.parent, word);
                if let Ok(entry) = self.literals.find_entry(hash, |other| *other == id) {
                    entry.remove();
                }
            }
        }
        node.parent
    }

    #[inline]
    pub fn route(&self, key: &[u8], budget: &Budget, found: &mut impl FnMut(BindingId)) {
        self.walk(ROOT, whole(key), budget, found);
    }

    /// Matches an MQTT topic, in which both `/` and `.` end a word. Here a `*` stands for a whole level, dots and all.
    pub fn route_levels(&self, topic: &[u8], budget: &Budget, found: &mut impl FnMut(BindingId)) {
        let after = |rest: &[u8], length: usize| rest.len().checked_sub(length + 1);
        // Each is a node, and how much of the topic is left there.
        let mut ahead: SmallVec<[_; 16]> = [(ROOT, Some(topic.len()))].into_iter().collect();
        // Only a `*` in the topic can lead to the same place in two ways.
        let mut seen = topic.contains(&b'*').then(HashSet::default);
        while let Some((at, left)) = ahead.pop() {
            if seen.as_mut().is_some_and(|seen| !seen.insert((at, left))) {
                continue;
            }
            let node = self.node(at);
            if node.hash != ROOT {
                self.node(node.hash).bindings.iter().for_each(&mut *found);
            }
            let Some(rest) = left.map(|left| &topic[topic.len() - left..]) else {
                node.bindings.iter().for_each(&mut *found);
                continue;
            };
            let level = &rest[..memchr::memchr(b'/', rest).unwrap_or(rest.len())];
            let word = split_word(level).0;
            if !budget.spend(1 + level.len() as u64 / 64) {
                return;
            }
            ahead.extend(self.literal_child(at, word).map(|child| (child, after(rest, word.len()))));
            if node.star != ROOT {
                ahead.push((node.star, after(rest, level.len())));
                // The filter may have had a `*` as a character.
                ahead.extend((word == b"*" && word != level).then(|| (node.star, after(rest, 1))));
            }
        }
    }

    /// Matches below a node that is reached at just one place in the key.
    fn walk(
        &self,
        mut at: TrieNodeId,
        mut rest: RemainingWords<'_>,
        budget: &Budget,
        found: &mut impl FnMut(BindingId),
    ) {
        while budget.spend(1) {
            let node = self.node(at);
            if node.hash != ROOT {
                self.enter_hash(node.hash, rest, budget, found);
            }
            let Some((word, after)) = rest.map(split_word) else { return node.bindings.iter().for_each(found) };
            if node.star != ROOT {
                self.walk(node.star, after, budget, found);
            }
            let Some(child) = self.literal_child(at, word) else { return };
            at = child;
            rest = after;
        }
    }

    /// A `#` can end at any place from the earliest that it begins at, so later beginnings add nothing.
    fn enter_hash(
        &self,
        at: TrieNodeId,
        earliest: RemainingWords<'_>,
        budget: &Budget,
        found: &mut impl FnMut(BindingId),
    ) {
        if self.node(at).is_leaf() {
            return self.node(at).bindings.iter().for_each(found);
        }
        let places = iter::successors(Some(earliest), |rest| rest.map(|rest| split_word(rest).1));
        self.walk_many(at, &places.collect::<Places<'_>>(), budget, found);
    }

    /// Matches below a node that is reached at all of `places`.
    fn walk_many(
        &self,
        at: TrieNodeId,
        places: &[RemainingWords<'_>],
        budget: &Budget,
        found: &mut impl FnMut(BindingId),
    ) {
        let (earliest, latest) = match *places {
            [] => return,
            [only] => return self.walk(at, only, budget, found),
            [earliest, .., latest] => (earliest, latest),
        };
        if !budget.spend(places.len() as u64) {
            return;
        }
        let node = self.node(at);
        if latest.is_none() {
            node.bindings.iter().for_each(&mut *found);
        }
        if node.hash != ROOT {
            self.enter_hash(node.hash, earliest, budget, found);
        }
        let steps = || places.iter().flatten().map(|rest| split_word(rest));
        if node.star != ROOT {
            self.walk_many(node.star, &steps().map(|(_, after)| after).collect::<Places<'_>>(), budget, found);
        }
        let mut children: SmallVec<[_; 16]> =
            steps().filter_map(|(word, after)| Some((self.literal_child(at, word)?, after))).collect();
        // A word that the key repeats leads to one child, which must be entered once, with all its places.
        children.sort_by_key(|(child, _)| *child);
        for same in children.chunk_by(|a, b| a.0 == b.0) {
            self.walk_many(same[0].0, &same.iter().map(|(_, after)| *after).collect::<Places<'_>>(), budget, found);
        }
    }
}

#[test]
fn removing_every_pattern_leaves_only_the_root() {
    let mut topic = Topic::new();
    let patterns = ["a.b.c", "a.*.c", "a.#", "a", "", "#.b.#"];
    for (id, pattern) in patterns.iter().enumerate() {
        topic.insert(pattern.as_bytes(), id);
    }
    for (id, pattern) in patterns.iter().enumerate() {
        topic.remove(pattern.as_bytes(), id);
    }
    assert_eq!((topic.nodes.len(), topic.literals.len()), (1, 0));
}
