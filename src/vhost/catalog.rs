//! The lock that every change of a virtual host's definitions holds.
//!
//! It is taken before the topology and before the gate, and may be waited for at length. So the topology's write
//! lock and the gate are each held only for a moment, and never together. A long read of the topology holds it
//! too: no writer can then be waiting for the topology, and so no other reader has to wait.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Vhost;
use super::change::holds_gate;
use super::policy_set::PolicySet;
use super::topology::Topology;
use crate::sys::blocking::{SHORT_WAIT, in_place};
use crate::sys::sync::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};

#[derive(Default)]
pub(super) struct Catalog {
    pub policies: Arc<PolicySet>,
    /// Stored bindings are numbered, since the first of two can count for more than the second.
    pub last_binding: u64,
}

/// Proof that the lock is held.
pub(super) struct Locked<'v> {
    pub vhost: &'v Vhost,
    catalog: MutexGuard<'v, Catalog>,
}

impl Deref for Locked<'_> {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Catalog {
        &mut self.catalog
    }
}

impl<'v> Locked<'v> {
    pub fn topology_mut(&self) -> RwLockWriteGuard<'v, Topology> {
        debug_assert!(!holds_gate());
        let topology = &self.vhost.topology;
        topology.try_write_for(SHORT_WAIT).unwrap_or_else(|| in_place(|| topology.write()))
    }
}

impl Vhost {
    pub(super) fn lock_catalog(&self) -> Locked<'_> {
        debug_assert!(!holds_gate());
        let catalog = self.catalog.try_lock_for(SHORT_WAIT).unwrap_or_else(|| in_place(|| self.catalog.lock()));
        Locked { vhost: self, catalog }
    }

    pub(super) fn try_lock_catalog(&self) -> Option<Locked<'_>> {
        Some(Locked { vhost: self, catalog: self.catalog.try_lock()? })
    }

    /// Not for a change that holds the gate, which must not wait.
    #[inline]
    pub(super) fn topology(&self) -> RwLockReadGuard<'_, Topology> {
        debug_assert!(!holds_gate());
        self.topology.try_read_for(SHORT_WAIT).unwrap_or_else(|| in_place(|| self.topology.read()))
    }

    /// For those who must not wait.
    pub(super) fn try_topology(&self) -> Option<RwLockReadGuard<'_, Topology>> {
        self.topology.try_read_for(SHORT_WAIT)
    }
}
