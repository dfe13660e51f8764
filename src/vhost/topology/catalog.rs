//! The lock that every change of a virtual host's definitions holds.
//!
//! It is taken before the topology and before the gate, and may be waited for at length. So the topology's write
//! lock and the gate are each held only for a moment, and never together. A long read of the topology holds it
//! too: no writer can then be waiting for the topology, and so no other reader has to wait.

use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::Topology;
use crate::sys::blocking::{SHORT_WAIT, in_place};
use crate::sys::sync::{MutexGuard, RwLockReadGuard, RwLockWriteGuard};
use crate::vhost::Vhost;
use crate::vhost::change::holds_gate;
use crate::vhost::policies::set::PolicySet;

#[derive(Default)]
pub struct Catalog {
    pub policies: Arc<PolicySet>,
    /// The number of the newest stored binding. A start restores bindings in this order, because a consistent-hash
    /// exchange takes a destination's weight from its oldest binding.
    pub last_binding: u64,
}

/// Proof that the lock is held.
pub struct CatalogGuard<'v> {
    pub vhost: &'v Vhost,
    catalog: MutexGuard<'v, Catalog>,
}

impl Deref for CatalogGuard<'_> {
    type Target = Catalog;

    fn deref(&self) -> &Catalog {
        &self.catalog
    }
}

impl DerefMut for CatalogGuard<'_> {
    fn deref_mut(&mut self) -> &mut Catalog {
        &mut self.catalog
    }
}

impl<'v> CatalogGuard<'v> {
    pub fn topology_mut(&self) -> RwLockWriteGuard<'v, Topology> {
        debug_assert!(!holds_gate());
        let topology = &self.vhost.topology;
        let locked = topology.try_write_for(SHORT_WAIT).unwrap_or_else(|| in_place(|| topology.write()));
        // Whoever this wakes has to wait for the lock, and so sees the change.
        self.vhost.note_change();
        locked
    }
}

impl Vhost {
    pub(in crate::vhost) fn lock_catalog(&self) -> CatalogGuard<'_> {
        debug_assert!(!holds_gate());
        let catalog = self.catalog.try_lock_for(SHORT_WAIT).unwrap_or_else(|| in_place(|| self.catalog.lock()));
        CatalogGuard { vhost: self, catalog }
    }

    pub(in crate::vhost) fn try_lock_catalog(&self) -> Option<CatalogGuard<'_>> {
        Some(CatalogGuard { vhost: self, catalog: self.catalog.try_lock()? })
    }

    /// Waits for the topology's read lock. A change that holds the gate must not wait, and uses [`Self::try_topology`].
    #[inline]
    pub(in crate::vhost) fn topology(&self) -> RwLockReadGuard<'_, Topology> {
        debug_assert!(!holds_gate());
        self.topology.try_read_for(SHORT_WAIT).unwrap_or_else(|| in_place(|| self.topology.read()))
    }

    /// Gives up after a short wait.
    pub(in crate::vhost) fn try_topology(&self) -> Option<RwLockReadGuard<'_, Topology>> {
        self.topology.try_read_for(SHORT_WAIT)
    }
}
