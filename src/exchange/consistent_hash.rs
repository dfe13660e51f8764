//! `x-consistent-hash`: a message goes to one destination, chosen by a hash. A binding's key is its weight.
//!
//! This is rendezvous hashing: every destination draws a time from the hash and its own identity, and the
//! earliest wins. So shares follow the weights exactly, a weight costs no memory, the order of the destinations
//! makes no difference, and adding or removing one moves only the keys that it gains or had.
//!
//! A destination that is bound more than once has the weight of its oldest binding, as in RabbitMQ. With filters,
//! that is the oldest that accepts the message.

use std::collections::BTreeMap;
use std::hash::{Hash, Hasher};

use indexmap::IndexMap;
use indexmap::map::Entry;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_64_with_seed};

use super::RouterError;
use super::binding::BindingId;
use crate::arguments::{HASH_HEADER, HASH_PROPERTY};
use crate::message::{Properties, Property, Table, Value};
use crate::sys::hash::{HashMap, RandomState};

/// The part of a message that is hashed.
#[derive(Debug)]
enum HashSource {
    RoutingKey,
    Header(Box<[u8]>),
    Property(Property),
}

/// A destination's identity, hashed.
type Seed = u64;
/// Counts the bindings in the order in which they were made, which ids do not, since they are reused.
type Sequence = u64;

#[derive(Clone, Copy, Debug)]
struct WeightedBinding {
    id: BindingId,
    inverse_weight: f64,
}

/// The bindings of one destination. Most have only one, and that costs no allocation.
#[derive(Debug)]
struct Candidate {
    oldest: WeightedBinding,
    later: BTreeMap<Sequence, WeightedBinding>,
}

#[derive(Debug)]
pub struct ConsistentHash {
    source: HashSource,
    candidates: IndexMap<Seed, Candidate, RandomState>,
    places: HashMap<BindingId, (Seed, Sequence)>,
    next_sequence: Sequence,
}

pub fn weight(key: &[u8]) -> Result<f64, RouterError> {
    match str::from_utf8(key).ok().and_then(|key| key.parse::<i128>().ok()) {
        Some(weight @ 1..) => Ok(weight as f64),
        Some(_) => Err(RouterError::WeightNotPositive),
        None => Err(RouterError::WeightNotInteger(key.into())),
    }
}

impl HashSource {
    fn of(arguments: Table<'_>) -> Result<Self, RouterError> {
        match (HASH_HEADER.raw(arguments), HASH_PROPERTY.raw(arguments)) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(Value::Text(name)), None) => Ok(Self::Header(name.into())),
            (Some(other), None) => Err(RouterError::HashHeaderType { type_name: other.type_name() }),
            (None, Some(Value::Text(b"correlation_id"))) => Ok(Self::Property(Property::CorrelationId)),
            (None, Some(Value::Text(b"message_id"))) => Ok(Self::Property(Property::MessageId)),
            (None, Some(Value::Text(b"timestamp"))) => Ok(Self::Property(Property::Timestamp)),
            (None, Some(other)) => Err(RouterError::UnsupportedHashProperty(other.to_string())),
            (Some(_), Some(_)) => Err(RouterError::TwoHashSources),
        }
    }

    /// Messages that lack the header or the property all hash alike.
    fn hash(&self, key: &[u8], properties: Properties<'_>) -> u64 {
        match self {
            Self::RoutingKey => xxh3_64(key),
            Self::Property(property) => xxh3_64(properties.get(*property).unwrap_or_default()),
            Self::Header(name) => match properties.header(name).unwrap_or(Value::Text(b"")) {
                Value::Text(bytes) | Value::Bytes(bytes) => xxh3_64(bytes),
                other => match other.as_integer() {
                    Some(integer) => xxh3_64(&integer.to_be_bytes()),
                    None => xxh3_64(other.to_string().as_bytes()),
                },
            },
        }
    }
}

impl ConsistentHash {
    pub fn new(arguments: Table<'_>) -> Result<Self, RouterError> {
        Ok(Self {
            source: HashSource::of(arguments)?,
            candidates: IndexMap::default(),
            places: HashMap::default(),
            next_sequence: 0,
        })
    }

    /// The bytes that `destination` gives its hasher decide which keys it gets. So that an upgrade moves no key,
    /// its `Hash` has to write them explicitly: what a derived one writes may change with the compiler.
    pub fn insert(&mut self, destination: &impl Hash, weight: f64, id: BindingId) {
        let mut hasher = Xxh3Default::new();
        destination.hash(&mut hasher);
        let seed = hasher.finish();
        let sequence = self.next_sequence;
        self.next_sequence += 1;
        self.places.insert(id, (seed, sequence));
        let binding = WeightedBinding { id, inverse_weight: weight.recip() };
        match self.candidates.entry(seed) {
            Entry::Occupied(mut candidate) => {
                candidate.get_mut().later.insert(sequence, binding);
            }
            Entry::Vacant(place) => {
                place.insert(Candidate { oldest: binding, later: BTreeMap::new() });
            }
        }
    }

    /// The destination keeps a share for as long as it has a binding.
    pub fn remove(&mut self, id: BindingId) {
        let Some((seed, sequence)) = self.places.remove(&id) else { return };
        let Some(candidate) = self.candidates.get_mut(&seed) else { return };
        if candidate.oldest.id != id {
            candidate.later.remove(&sequence);
        } else if let Some((_, next)) = candidate.later.pop_first() {
            candidate.oldest = next;
        } else {
            self.candidates.swap_remove(&seed);
        }
    }

    pub fn choose(
        &self,
        key: &[u8],
        properties: Properties<'_>,
        accepts: impl Fn(BindingId) -> bool,
    ) -> Option<BindingId> {
        let hash = self.source.hash(key, properties).to_be_bytes();
        let mut winner = None;
        let mut earliest = f64::INFINITY;
        for (seed, Candidate { oldest, later }) in &self.candidates {
            let uniform = (xxh3_64_with_seed(&hash, *seed) >> 11) as f64 / (1u64 << 53) as f64;
            // The time is never less than this, which rules out most candidates without a logarithm or a filter.
            if later.is_empty() && uniform * oldest.inverse_weight >= earliest {
                continue;
            }
            let mut bindings = std::iter::once(oldest).chain(later.values());
            let Some(binding) = bindings.find(|binding| accepts(binding.id)) else { continue };
            let time = -(-uniform).ln_1p() * binding.inverse_weight;
            if time < earliest {
                winner = Some(binding.id);
                earliest = time;
            }
        }
        winner
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Binds each destination with its weight. A binding's id is its place in the list.
    fn index(bindings: &[(char, f64)]) -> ConsistentHash {
        let mut index = ConsistentHash::new(Table::default()).unwrap();
        for (id, (destination, weight)) in bindings.iter().enumerate() {
            index.insert(destination, *weight, id);
        }
        index
    }

    /// The share of each of the first four bindings, to the nearest tenth.
    fn tenths(index: &ConsistentHash, accepts: impl Fn(BindingId) -> bool) -> [u32; 4] {
        let mut counts = [0; 4];
        for key in 0..5000u32 {
            counts[index.choose(&key.to_be_bytes(), Properties::default(), &accepts).unwrap()] += 1;
        }
        counts.map(|count| (count + 250) / 500)
    }

    #[test]
    fn the_oldest_binding_of_a_destination_gives_its_weight() {
        let mut index = index(&[('b', 10.0), ('a', 10.0), ('a', 90.0), ('a', 40.0)]);
        assert_eq!(tenths(&index, |_| true), [5, 5, 0, 0]);
        index.remove(1);
        assert_eq!(tenths(&index, |_| true), [1, 0, 9, 0]);
        index.insert(&'a', 10.0, 1);
        index.remove(2);
        assert_eq!(tenths(&index, |_| true), [2, 0, 0, 8]);
        index.remove(1);
        assert_eq!(tenths(&index, |_| true), [2, 0, 0, 8]);
        index.remove(3);
        assert_eq!(tenths(&index, |_| true), [10, 0, 0, 0]);
    }

    #[test]
    fn a_binding_whose_filter_refuses_the_message_gives_way_to_the_next() {
        let index = index(&[('b', 10.0), ('a', 1.0), ('a', 40.0), ('a', 90.0)]);
        assert_eq!(tenths(&index, |id| id != 1), [2, 0, 8, 0]);
    }
}
