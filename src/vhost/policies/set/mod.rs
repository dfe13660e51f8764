//! A virtual host's policies, indexed so that finding a name's does not try them all.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;

use crate::arguments::ArgumentTarget;
use crate::sys::hash::HashMap;
use crate::vhost::{Applied, Policy};

#[derive(Clone, Default)]
pub struct PolicySet {
    /// By whether it is an operator policy, and by name.
    by_name: BTreeMap<(bool, String), Arc<Policy>>,
    /// By the literal prefix of each pattern, which every name that the pattern matches begins with.
    by_prefix: HashMap<Box<[u8]>, Vec<Arc<Policy>>>,
}

impl PolicySet {
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Policy>> {
        self.by_name.values()
    }

    pub fn get(&self, operator: bool, name: &str) -> Option<&Arc<Policy>> {
        self.by_name.get(&(operator, name.into()))
    }

    /// Whether this very policy is in the set, rather than one that has replaced it.
    pub fn contains(&self, policy: &Arc<Policy>) -> bool {
        self.get(policy.operator, &policy.name).is_some_and(|other| Arc::ptr_eq(other, policy))
    }

    /// Adds a policy, in the place of any of its name. Returns whether there was one.
    pub fn insert(&mut self, policy: Arc<Policy>) -> bool {
        let existed = self.remove(policy.operator, &policy.name);
        self.by_prefix.entry(policy.pattern.prefix().into()).or_default().push(policy.clone());
        self.by_name.insert((policy.operator, policy.name.clone()), policy);
        existed
    }

    /// Returns whether it existed.
    pub fn remove(&mut self, operator: bool, name: &str) -> bool {
        let Some(policy) = self.by_name.remove(&(operator, name.into())) else { return false };
        let prefix = policy.pattern.prefix();
        if let Some(alike) = self.by_prefix.get_mut(&prefix[..]) {
            alike.retain(|other| !Arc::ptr_eq(other, &policy));
            if alike.is_empty() {
                self.by_prefix.remove(&prefix[..]);
            }
        }
        true
    }

    pub fn applied_to(&self, target: ArgumentTarget, name: &str) -> Applied {
        self.improve(Applied::default(), target, name)
    }

    /// `applied`, with each of its two policies replaced if a policy of this set matches and outranks it.
    pub fn improve(&self, mut applied: Applied, target: ArgumentTarget, name: &str) -> Applied {
        let lengths = if self.by_prefix.is_empty() { 0..0 } else { 0..name.len() + 1 };
        for policy in lengths.filter_map(|length| self.by_prefix.get(&name.as_bytes()[..length])).flatten() {
            let best = if policy.operator { &mut applied.operator_policy } else { &mut applied.policy };
            let goes_before =
                |best: &Arc<Policy>| (policy.priority, Reverse(&policy.name)) > (best.priority, Reverse(&best.name));
            if best.as_ref().is_none_or(goes_before) && policy.matches(target, name) {
                *best = Some(policy.clone());
            }
        }
        applied
    }
}

#[cfg(test)]
mod tests;
