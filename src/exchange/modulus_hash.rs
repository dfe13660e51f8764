//! `x-modulus-hash`: the routing key's hash, modulo the number of bindings, picks one of them.
//! Binding keys are ignored, so binding a destination under two keys doubles its share.

use xxhash_rust::xxh3::xxh3_64;

use super::binding::{BindingId, RouterBinding};

#[derive(Debug)]
pub struct ModulusHash<D> {
    /// Sorted, so that the choice does not depend on the order of binding.
    slots: Vec<(D, BindingId)>,
    with_filters: usize,
}

impl<D: Clone + Ord> ModulusHash<D> {
    pub fn new() -> Self {
        Self { slots: Vec::new(), with_filters: 0 }
    }

    pub fn insert(&mut self, binding: &RouterBinding<D>, id: BindingId) {
        let slot = (binding.destination.clone(), id);
        self.slots.insert(self.slots.partition_point(|other| *other < slot), slot);
        self.with_filters += usize::from(binding.filter.is_some());
    }

    pub fn remove(&mut self, binding: &RouterBinding<D>, id: BindingId) {
        if let Ok(place) = self.slots.binary_search(&(binding.destination.clone(), id)) {
            self.slots.remove(place);
            self.with_filters -= usize::from(binding.filter.is_some());
        }
    }

    pub fn choose(&self, key: &[u8], accepts: impl Fn(BindingId) -> bool) -> Option<BindingId> {
        let place = |count: usize| Some(xxh3_64(key).checked_rem(count as u64)? as usize);
        if self.with_filters == 0 {
            return Some(self.slots[place(self.slots.len())?].1);
        }
        let accepting = || self.slots.iter().map(|(_, id)| *id).filter(|id| accepts(*id));
        accepting().nth(place(accepting().count())?)
    }
}
