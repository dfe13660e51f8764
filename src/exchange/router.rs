//! The bindings of one exchange, kept in step with the index of its type.

use std::hash::{BuildHasher, Hash};

use hashbrown::HashTable;
use slab::Slab;

use super::binding::{BindingId, BindingSet, RouterBinding};
use super::consistent_hash::{self, ConsistentHash};
use super::direct::Direct;
use super::federation_upstream::HopLimit;
use super::headers::{self, Headers};
use super::modulus_hash::ModulusHash;
use super::topic::Topic;
use super::{ExchangeType, RouterError, local_random};
use crate::budget::Budget;
use crate::message::{FieldTable, Message, Table};
use crate::selector::Filter;
use crate::sys::hash::{HashMap, RandomState};
use crate::sys::random;

/// Routes to destinations of type `D`. The hashing types choose by `D`'s order and hash, so a key keeps its
/// destination across a restart as long as the destinations keep their values.
#[derive(Debug)]
pub struct Router<D> {
    pub(super) bindings: Slab<RouterBinding<D>>,
    by_identity: HashTable<BindingId>,
    hasher: RandomState,
    by_destination: HashMap<D, BindingSet>,
    pub(super) index: RouterIndex<D>,
    /// Where [`Self::any_destination`] looks first.
    search_from: BindingId,
    /// How many bindings have a filter.
    filtered: usize,
    /// Rises with every binding that is added or removed.
    pub version: u64,
}

#[derive(Debug)]
pub(super) enum RouterIndex<D> {
    Direct(Direct),
    /// Every binding matches, so the set of them is the whole index.
    Fanout(BindingSet),
    Topic(Topic),
    Headers(Headers),
    ConsistentHash(ConsistentHash),
    ModulusHash(ModulusHash<D>),
    LocalRandom(BindingSet),
    /// Only the bindings' filters decide.
    JmsTopic(BindingSet),
    FederationUpstream(BindingSet, Box<HopLimit>),
}

impl<D: Clone + Eq + Hash + Ord> Router<D> {
    /// `arguments` are those of the exchange.
    pub fn new(kind: ExchangeType, arguments: Table<'_>) -> Result<Self, RouterError> {
        let index = match kind {
            ExchangeType::Direct => RouterIndex::Direct(Direct::default()),
            ExchangeType::Fanout => RouterIndex::Fanout(BindingSet::default()),
            ExchangeType::Topic => RouterIndex::Topic(Topic::new()),
            ExchangeType::Headers => RouterIndex::Headers(Headers::default()),
            ExchangeType::ConsistentHash => RouterIndex::ConsistentHash(ConsistentHash::new(arguments)?),
            ExchangeType::ModulusHash => RouterIndex::ModulusHash(ModulusHash::new()),
            ExchangeType::LocalRandom => RouterIndex::LocalRandom(BindingSet::default()),
            ExchangeType::JmsTopic => RouterIndex::JmsTopic(BindingSet::default()),
            ExchangeType::FederationUpstream => {
                RouterIndex::FederationUpstream(BindingSet::default(), HopLimit::new(arguments).into())
            }
        };
        Ok(Self {
            bindings: Slab::new(),
            by_identity: HashTable::new(),
            hasher: RandomState::default(),
            by_destination: HashMap::default(),
            index,
            search_from: 0,
            filtered: 0,
            version: 0,
        })
    }

    /// Fails exactly when [`Self::bind`] would.
    pub fn check_binding(&self, key: &[u8], arguments: Table<'_>) -> Result<(), RouterError> {
        self.checked_filter(key, arguments).map(drop)
    }

    fn checked_filter(&self, key: &[u8], arguments: Table<'_>) -> Result<Option<Filter>, RouterError> {
        match self.index {
            RouterIndex::Headers(_) => {
                headers::MatchMode::of(arguments)?;
            }
            RouterIndex::ConsistentHash(_) => {
                consistent_hash::weight(key)?;
            }
            RouterIndex::LocalRandom(_) => local_random::check_key(key)?,
            RouterIndex::JmsTopic(_) => return Ok(Filter::from_jms_topic_arguments(arguments)?),
            _ => {}
        }
        Ok(Filter::from_arguments(arguments)?)
    }

    /// Whether the binding is new. The order of its arguments makes no difference.
    pub fn bind(&mut self, key: &[u8], arguments: Table<'_>, destination: D) -> Result<bool, RouterError> {
        let filter = self.checked_filter(key, arguments)?.map(Box::new);
        let binding = RouterBinding { key: key.into(), arguments: arguments.sorted(), destination, filter };
        if self.find(binding.identity()).is_some() {
            return Ok(false);
        }
        self.version += 1;
        let id = self.bindings.vacant_key();
        match &mut self.index {
            RouterIndex::Direct(index) => index.insert(key, id),
            RouterIndex::Fanout(index)
            | RouterIndex::LocalRandom(index)
            | RouterIndex::JmsTopic(index)
            | RouterIndex::FederationUpstream(index, _) => index.insert(id),
            RouterIndex::Topic(index) => index.insert(key, id),
            RouterIndex::Headers(index) => index.insert(binding.arguments.view(), id),
            RouterIndex::ConsistentHash(index) => index.insert(&binding.destination, consistent_hash::weight(key)?, id),
            RouterIndex::ModulusHash(index) => index.insert(&binding, id),
        }
        self.by_destination.entry(binding.destination.clone()).or_default().insert(id);
        self.filtered += usize::from(binding.filter.is_some());
        self.bindings.insert(binding);
        let hash = |id: &BindingId| self.hasher.hash_one(self.bindings[*id].identity());
        self.by_identity.insert_unique(hash(&id), id, hash);
        Ok(true)
    }

    pub fn has_binding(&self, key: &[u8], arguments: Table<'_>, destination: &D) -> bool {
        self.find((key, &arguments.sorted(), destination)).is_some()
    }

    /// Whether there was such a binding.
    pub fn unbind(&mut self, key: &[u8], arguments: Table<'_>, destination: &D) -> bool {
        let Some(id) = self.find((key, &arguments.sorted(), destination)) else { return false };
        self.remove(id);
        true
    }

    /// Removes and returns up to `limit` of the bindings to `destination`.
    pub fn remove_bindings_to(&mut self, destination: &D, limit: usize) -> Vec<RouterBinding<D>> {
        let ids = self.by_destination.get(destination).into_iter().flat_map(BindingSet::iter);
        let ids: Vec<_> = ids.take(limit).collect();
        let mut removed = Vec::with_capacity(ids.len());
        for id in ids {
            removed.push(self.remove(id));
        }
        removed
    }

    /// The destination of some binding, unless there is none.
    pub fn any_destination(&mut self) -> Option<D> {
        // Emptying a large router this way stays linear, since the search goes on from where the last one ended.
        while self.search_from < self.bindings.capacity() && !self.bindings.contains(self.search_from) {
            self.search_from += 1;
        }
        let found = self.bindings.get(self.search_from).or_else(|| self.bindings().next());
        found.map(|binding| binding.destination.clone())
    }

    fn find(&self, identity: (&[u8], &FieldTable, &D)) -> Option<BindingId> {
        self.by_identity.find(self.hasher.hash_one(identity), |id| self.bindings[*id].identity() == identity).copied()
    }

    fn remove(&mut self, id: BindingId) -> RouterBinding<D> {
        self.version += 1;
        let binding = self.bindings.remove(id);
        self.filtered -= usize::from(binding.filter.is_some());
        if let Ok(entry) = self.by_identity.find_entry(self.hasher.hash_one(binding.identity()), |other| *other == id) {
            entry.remove();
        }
        BindingSet::remove_from(&mut self.by_destination, binding.destination.clone(), id);
        match &mut self.index {
            RouterIndex::Direct(index) => index.remove(&binding.key, id),
            RouterIndex::Fanout(index)
            | RouterIndex::LocalRandom(index)
            | RouterIndex::JmsTopic(index)
            | RouterIndex::FederationUpstream(index, _) => index.remove(id),
            RouterIndex::Topic(index) => index.remove(&binding.key, id),
            RouterIndex::Headers(index) => index.remove(binding.arguments.view(), id),
            RouterIndex::ConsistentHash(index) => index.remove(id),
            RouterIndex::ModulusHash(index) => index.remove(&binding, id),
        }
        binding
    }

    pub fn is_bound_to(&self, destination: &D) -> bool {
        self.by_destination.contains_key(destination)
    }

    pub fn is_empty(&self) -> bool {
        self.bindings.is_empty()
    }

    pub fn len(&self) -> usize {
        self.bindings.len()
    }

    /// In no particular order.
    pub fn bindings(&self) -> impl Iterator<Item = &RouterBinding<D>> {
        self.bindings.iter().map(|(_, binding)| binding)
    }

    pub fn bindings_to<'a>(&'a self, destination: &D) -> impl Iterator<Item = &'a RouterBinding<D>> + use<'a, D> {
        self.by_destination.get(destination).into_iter().flat_map(BindingSet::iter).map(|id| &self.bindings[id])
    }

    /// Whether two messages with the same routing key always match the same bindings.
    pub fn goes_by_key_alone(&self) -> bool {
        self.filtered == 0
            && matches!(self.index, RouterIndex::Direct(_) | RouterIndex::Fanout(_) | RouterIndex::Topic(_))
    }

    /// Whether the routing key makes a difference.
    pub fn uses_key(&self) -> bool {
        !matches!(
            self.index,
            RouterIndex::Fanout(_)
                | RouterIndex::Headers(_)
                | RouterIndex::JmsTopic(_)
                | RouterIndex::FederationUpstream(..)
        )
    }

    /// Reports the destination of every binding that the message matches, perhaps more than once.
    /// If that exceeds `budget`, what has been reported means nothing.
    #[inline]
    pub fn route(&self, key: &[u8], message: &Message, budget: &Budget, found: &mut impl FnMut(&D)) {
        self.each_match(key, message, budget, |id| self.report_if_accepted(id, message, budget, found));
    }

    /// The same for an MQTT topic that its routing key does not spell out. Only a topic exchange reports anything.
    pub fn route_levels(&self, topic: &[u8], message: &Message, budget: &Budget, found: &mut impl FnMut(&D)) {
        if let RouterIndex::Topic(index) = &self.index {
            index.route_levels(topic, budget, &mut |id| self.report_if_accepted(id, message, budget, found));
        }
    }

    #[inline(always)]
    fn report_if_accepted(&self, id: BindingId, message: &Message, budget: &Budget, found: &mut impl FnMut(&D)) {
        let binding = &self.bindings[id];
        if budget.spend(1) && binding.filter_accepts(message, budget) {
            found(&binding.destination);
        }
    }

    /// The bindings that the exchange's type picks, before their filters are applied.
    #[inline]
    pub(super) fn each_match(&self, key: &[u8], message: &Message, budget: &Budget, mut found: impl FnMut(BindingId)) {
        // The types that pick one binding skip those that would then refuse the message.
        let accepts = |id: BindingId| budget.spend(1) && self.bindings[id].filter_accepts(message, budget);
        let arguments = |id: BindingId| self.bindings[id].arguments.view();
        match &self.index {
            RouterIndex::Direct(index) => index.route(key, found),
            RouterIndex::Fanout(index) | RouterIndex::JmsTopic(index) => index.iter().for_each(found),
            RouterIndex::FederationUpstream(index, limit) => {
                let properties = message.properties();
                budget.spend(crate::budget::finding_header(properties.as_bytes().len()));
                if limit.admits(properties.headers()) {
                    index.iter().for_each(found);
                }
            }
            RouterIndex::Topic(index) => index.route(key, budget, &mut found),
            RouterIndex::Headers(index) => index.route(message.properties().headers(), arguments, budget, found),
            RouterIndex::ConsistentHash(index) => {
                let properties = message.properties();
                budget.spend(self.len() as u64 / 2 + properties.as_bytes().len() as u64 / 64);
                if let Some(id) = index.choose(key, properties, accepts) {
                    found(id);
                }
            }
            RouterIndex::ModulusHash(index) => {
                if let Some(id) = index.choose(key, accepts) {
                    found(id);
                }
            }
            RouterIndex::LocalRandom(index) => {
                if let Some(id) = local_random::choose(index, random::number(), accepts) {
                    found(id);
                }
            }
        }
    }
}
