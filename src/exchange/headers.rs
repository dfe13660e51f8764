//! The headers exchange: a binding's arguments are conditions on the message's headers.
//!
//! A binding is filed under a condition that a matching message must meet (under each of them, for `any`),
//! so routing looks only at the bindings that the message's headers lead to.

use std::hash::BuildHasher;

use super::RouterError;
use super::binding::{BindingId, BindingSet};
use crate::arguments::HEADER_MATCH;
use crate::budget::Budget;
use crate::message::{Table, Value};
use crate::sys::hash::{HashMap, HashSet};

/// Up to this many headers are searched in place. More are put in a map first, to keep routing linear.
const FEW_HEADERS: usize = 64;
/// An explanation names at most this many of a binding's conditions.
const MAX_MISMATCHES: usize = 10;

/// A binding's `x-match`.
#[derive(Clone, Copy, Default)]
pub struct MatchMode {
    any: bool,
    with_x: bool,
}

impl MatchMode {
    pub fn of(arguments: Table<'_>) -> Result<Self, RouterError> {
        match HEADER_MATCH.raw(arguments) {
            None | Some(Value::Text(b"all")) => Ok(Self { any: false, with_x: false }),
            Some(Value::Text(b"any")) => Ok(Self { any: true, with_x: false }),
            Some(Value::Text(b"all-with-x")) => Ok(Self { any: false, with_x: true }),
            Some(Value::Text(b"any-with-x")) => Ok(Self { any: true, with_x: true }),
            Some(Value::Text(other)) => Err(RouterError::UnknownMatchMode(other.into())),
            Some(Value::Bytes(other)) => Err(RouterError::BinaryMatchMode(other.into())),
            Some(other) => Err(RouterError::MatchModeType { type_name: other.type_name(), value: other.to_string() }),
        }
    }
}

/// A value as matching sees it: as in RabbitMQ, the type that it was sent in makes no difference.
#[derive(PartialEq, Eq, Hash)]
enum Comparable<'a> {
    /// In a condition, this asks only that the header be there.
    Void,
    Bool(bool),
    Integer(i64),
    FloatBits(u64),
    Decimal(u8, u32),
    Bytes(&'a [u8]),
    /// Compared in full by [`meets`].
    Compound,
}

impl<'a> Comparable<'a> {
    fn of(value: Value<'a>) -> Self {
        match value {
            Value::Bool(truth) => Self::Bool(truth),
            Value::F32(float) => Self::of(Value::F64(float.into())),
            Value::F64(float) if float as i64 as f64 == float => Self::Integer(float as i64),
            Value::F64(float) => Self::FloatBits(float.to_bits()),
            Value::Decimal { scale, digits } => Self::Decimal(scale, digits),
            Value::Timestamp(seconds) => Self::Integer(seconds as i64),
            Value::Text(bytes) | Value::Bytes(bytes) => Self::Bytes(bytes),
            Value::Array(_) | Value::Table(_) => Self::Compound,
            other => other.as_integer().map_or(Self::Void, Self::Integer),
        }
    }
}

fn meets(header: Option<Value<'_>>, wanted: Value<'_>) -> bool {
    header.is_some_and(|header| match Comparable::of(wanted) {
        Comparable::Void => true,
        Comparable::Compound => header == wanted,
        comparable => comparable == Comparable::of(header),
    })
}

/// Whether any one condition is enough, and the conditions.
fn conditions(arguments: Table<'_>) -> (bool, impl Iterator<Item = (&[u8], Value<'_>)>) {
    let mode = MatchMode::of(arguments).unwrap_or_default();
    let is_condition = move |name: &[u8]| {
        !name.starts_with(b"x-")
            || (mode.with_x && name != HEADER_MATCH.name().as_bytes() && !name.starts_with(b"x-filter-"))
    };
    (mode.any, arguments.iter().filter(move |(name, _)| is_condition(name)))
}

fn matches<'a>(arguments: Table<'_>, header: impl Fn(&[u8]) -> Option<Value<'a>>) -> bool {
    let (any, mut conditions) = conditions(arguments);
    let is_met = |(name, wanted)| meets(header(name), wanted);
    if any { conditions.any(is_met) } else { conditions.all(is_met) }
}

/// Why a binding does not match: the conditions that are not met.
pub fn mismatch(arguments: Table<'_>, headers: Table<'_>) -> String {
    let (any, conditions) = conditions(arguments);
    let mut unmet = conditions.filter(|(name, wanted)| !meets(headers.get(name), *wanted));
    let describe = |(name, wanted): (&[u8], Value<'_>)| {
        let found = headers.get(name).map(|found| format!("{}, not {}", found.described(), wanted.described()));
        format!("the header '{}' is {}", String::from_utf8_lossy(name), found.as_deref().unwrap_or("missing"))
    };
    let mut reasons: Vec<_> = unmet.by_ref().take(MAX_MISMATCHES).map(describe).collect();
    reasons.extend(unmet.next().map(|_| "and more".into()));
    match reasons.join("; ") {
        reasons if reasons.is_empty() => "the binding names no header that could match".into(),
        reasons if any => format!("no header matches: {reasons}"),
        reasons => reasons,
    }
}

#[derive(Debug, Default)]
pub struct Headers {
    /// By the hash of a name and a value. A collision costs only a needless check.
    by_condition: HashMap<u64, BindingSet>,
    /// The bindings with `all` and no conditions, which match every message.
    unconditional: BindingSet,
}

impl Headers {
    fn hash(&self, (name, value): (&[u8], Value<'_>)) -> u64 {
        self.by_condition.hasher().hash_one((name, Comparable::of(value)))
    }

    pub fn insert(&mut self, arguments: Table<'_>, id: BindingId) {
        let (any, conditions) = conditions(arguments);
        let mut hashes: Vec<_> = conditions.map(|condition| self.hash(condition)).collect();
        if !any {
            // All conditions must be met, so one is enough to find the binding. The rarest keeps the sets small.
            match hashes.iter().min_by_key(|hash| self.by_condition.get(hash).map_or(0, BindingSet::len)) {
                Some(rarest) => hashes = vec![*rarest],
                None => self.unconditional.insert(id),
            }
        }
        for hash in hashes {
            self.by_condition.entry(hash).or_default().insert(id);
        }
    }

    pub fn remove(&mut self, arguments: Table<'_>, id: BindingId) {
        self.unconditional.remove(id);
        let (_, conditions) = conditions(arguments);
        for condition in conditions {
            let hash = self.hash(condition);
            BindingSet::remove_from(&mut self.by_condition, hash, id);
        }
    }

    pub fn route<'a>(
        &self,
        headers: Table<'_>,
        arguments: impl Fn(BindingId) -> Table<'a>,
        budget: &Budget,
        mut found: impl FnMut(BindingId),
    ) {
        budget.spend(headers.as_bytes().len() as u64 / 8);
        self.unconditional.iter().for_each(&mut found);
        let candidates = |(name, value)| {
            let hashes = [self.hash((name, value)), self.hash((name, Value::Void))];
            hashes.into_iter().filter_map(|hash| self.by_condition.get(&hash)).flat_map(BindingSet::iter)
        };
        if headers.iter().nth(FEW_HEADERS).is_none() {
            // Each condition of a candidate is looked for among the headers.
            let lookup = 1 + headers.as_bytes().len().min(FEW_HEADERS * 16) as u64 / 128;
            let affordable = |id: &BindingId| budget.spend(lookup * (1 + arguments(*id).as_bytes().len() as u64 / 16));
            let candidates = headers.iter().flat_map(candidates).take_while(affordable);
            candidates.filter(|id| matches(arguments(*id), |name| headers.get(name))).for_each(found);
        } else {
            let mut by_name = HashMap::default();
            for (name, value) in headers.iter() {
                by_name.entry(name).or_insert(value);
            }
            let candidates = by_name.iter().flat_map(|(name, value)| candidates((name, *value)));
            let candidates: HashSet<_> = candidates.take_while(|_| budget.spend(1)).collect();
            let header = |name: &[u8]| by_name.get(name).copied();
            let affordable = |id: &BindingId| budget.spend(1 + arguments(*id).as_bytes().len() as u64 / 8);
            candidates.into_iter().take_while(affordable).filter(|id| matches(arguments(*id), header)).for_each(found);
        }
    }
}
