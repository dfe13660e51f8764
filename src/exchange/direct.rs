//! The direct exchange: a binding matches when its key is the routing key.

use super::binding::{BindingId, BindingSet};
use crate::sys::hash::HashMap;

#[derive(Debug, Default)]
pub struct Direct(HashMap<Box<[u8]>, BindingSet>);

impl Direct {
    pub fn insert(&mut self, key: &[u8], id: BindingId) {
        self.0.entry(key.into()).or_default().insert(id);
    }

    pub fn remove(&mut self, key: &[u8], id: BindingId) {
        BindingSet::remove_from(&mut self.0, key.into(), id);
    }

    #[inline]
    pub fn route(&self, key: &[u8], found: impl FnMut(BindingId)) {
        if let Some(bindings) = self.0.get(key) {
            bindings.iter().for_each(found);
        }
    }
}
