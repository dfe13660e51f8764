//! `x-consistent-hash`: a message goes to one destination, chosen by a hash. A binding's key is its weight.
//!
//! This is rendezvous hashing: every destination draws a time from the hash and its own identity, and the
//! earliest wins. So shares follow the weights exactly, a weight costs no memory, the order of binding makes
//! no difference, and adding or removing a destination moves only the keys that it gains or had.

use std::hash::{Hash, Hasher};

use foldhash::fast::RandomState;
use indexmap::IndexMap;
use xxhash_rust::xxh3::{Xxh3Default, xxh3_64, xxh3_64_with_seed};

use super::binding::BindingId;
use super::erlang_binary;
use crate::codec::{Properties, Property, ProtocolError, Table, Value};

/// The part of a message that is hashed.
#[derive(Debug)]
enum Source {
    RoutingKey,
    Header(Box<[u8]>),
    Property(Property),
}

#[derive(Debug)]
struct Contender {
    /// The same for every binding to a destination, so that only the heaviest of them counts.
    seed: u64,
    inverse_weight: f64,
}

#[derive(Debug)]
pub struct ConsistentHash {
    source: Source,
    contenders: IndexMap<BindingId, Contender, RandomState>,
}

pub fn weight(key: &[u8]) -> Result<f64, ProtocolError> {
    match str::from_utf8(key).ok().and_then(|key| key.parse::<i128>().ok()) {
        Some(weight @ 1..) => Ok(weight as f64),
        Some(_) => Err(ProtocolError::precondition("The binding key must be greater than 0")),
        None => Err(ProtocolError::precondition(format!("The binding key must be an integer: {}", erlang_binary(key)))),
    }
}

impl Source {
    fn of(arguments: Table<'_>) -> Result<Self, String> {
        match (arguments.get("hash-header"), arguments.get("hash-property")) {
            (None, None) => Ok(Self::RoutingKey),
            (Some(Value::Text(name)), None) => Ok(Self::Header(name.into())),
            (Some(other), None) => Err(format!("hash-header must be a string, not {}", other.type_name())),
            (None, Some(Value::Text(b"correlation_id"))) => Ok(Self::Property(Property::CorrelationId)),
            (None, Some(Value::Text(b"message_id"))) => Ok(Self::Property(Property::MessageId)),
            (None, Some(Value::Text(b"timestamp"))) => Ok(Self::Property(Property::Timestamp)),
            (None, Some(other)) => Err(format!("Unsupported property: {other}")),
            (Some(_), Some(_)) => Err("hash-header and hash-property are mutually exclusive".into()),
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
    pub fn new(arguments: Table<'_>) -> Result<Self, ProtocolError> {
        Ok(Self {
            source: Source::of(arguments).map_err(ProtocolError::precondition)?,
            contenders: IndexMap::default(),
        })
    }

    pub fn insert(&mut self, destination: &impl Hash, weight: f64, id: BindingId) {
        let mut hasher = Xxh3Default::new();
        destination.hash(&mut hasher);
        self.contenders.insert(id, Contender { seed: hasher.finish(), inverse_weight: weight.recip() });
    }

    pub fn remove(&mut self, id: BindingId) {
        self.contenders.swap_remove(&id);
    }

    pub fn choose(
        &self,
        key: &[u8],
        properties: Properties<'_>,
        accepts: impl Fn(BindingId) -> bool,
    ) -> Option<BindingId> {
        let hash = self.source.hash(key, properties).to_be_bytes();
        let (mut winner, mut earliest) = (None, f64::INFINITY);
        for (id, contender) in &self.contenders {
            let uniform = (xxh3_64_with_seed(&hash, contender.seed) >> 11) as f64 / (1u64 << 53) as f64;
            // The time is never less than this, which rules out most contenders without a logarithm.
            if uniform * contender.inverse_weight < earliest {
                let time = -(-uniform).ln_1p() * contender.inverse_weight;
                if time < earliest && accepts(*id) {
                    (winner, earliest) = (Some(*id), time);
                }
            }
        }
        winner
    }
}
