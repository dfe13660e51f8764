//! A binding, and the sets of bindings that the indexes are made of.

use std::collections::hash_map::Entry;
use std::hash::Hash;

use indexmap::IndexSet;

use crate::budget::Budget;
use crate::message::{FieldTable, Message};
use crate::selector::Filter;
use crate::sys::hash::{HashMap, RandomState};

/// A binding's place in its router. It is reused once the binding is gone.
pub type BindingId = usize;

#[derive(Clone, Debug)]
pub struct RouterBinding<D> {
    pub key: Box<[u8]>,
    /// In order of name.
    pub arguments: FieldTable,
    pub destination: D,
    pub(super) filter: Option<Box<Filter>>,
}

impl<D> RouterBinding<D> {
    /// What makes two bindings the same.
    pub(super) fn identity(&self) -> (&[u8], &FieldTable, &D) {
        (&self.key, &self.arguments, &self.destination)
    }

    #[inline]
    pub(super) fn filter_accepts(&self, message: &Message, budget: &Budget) -> bool {
        self.filter.as_ref().is_none_or(|filter| budget.spend(filter.cost(message)) && filter.matches(message))
    }
}

/// A set that changes in constant time. Most hold one binding, and that costs no allocation.
#[derive(Debug, Default)]
pub enum BindingSet {
    #[default]
    Empty,
    One(BindingId),
    Many(Box<IndexSet<BindingId, RandomState>>),
}

impl BindingSet {
    pub fn insert(&mut self, id: BindingId) {
        match self {
            Self::Empty => *self = Self::One(id),
            Self::One(first) => *self = Self::Many(Box::new([*first, id].into_iter().collect())),
            Self::Many(ids) => {
                ids.insert(id);
            }
        }
    }

    pub fn remove(&mut self, id: BindingId) {
        let was_last = match self {
            Self::Empty => false,
            Self::One(only) => *only == id,
            Self::Many(ids) => ids.swap_remove(&id) && ids.is_empty(),
        };
        if was_last {
            *self = Self::Empty;
        }
    }

    /// Removes `id` from the set at `key`, and the set from `sets` if that empties it.
    pub fn remove_from<K: Eq + Hash>(sets: &mut HashMap<K, Self>, key: K, id: BindingId) {
        if let Entry::Occupied(mut set) = sets.entry(key) {
            set.get_mut().remove(id);
            if set.get().is_empty() {
                set.remove();
            }
        }
    }

    pub fn len(&self) -> usize {
        self.iter().size_hint().0
    }

    pub fn is_empty(&self) -> bool {
        matches!(self, Self::Empty)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = BindingId> {
        let (one, many) = match self {
            Self::Empty => (None, Default::default()),
            Self::One(id) => (Some(id), Default::default()),
            Self::Many(ids) => (None, ids.iter()),
        };
        one.into_iter().chain(many).copied()
    }
}
