//! Locks for threads. They are `parking_lot`'s, wrapped in a build with the simulator so that it can switch threads there.

#[cfg(feature = "simulator")]
pub use super::simulated::locks::{Condvar, Mutex, RwLock};
#[cfg(not(feature = "simulator"))]
pub use parking_lot::{Condvar, Mutex, RwLock};
pub use parking_lot::{
    MappedRwLockReadGuard, MutexGuard, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard,
};

/// A value that every thread writes to, in a cache line of its own so that it does not slow reads of its neighbours.
#[derive(Default)]
#[repr(align(128))]
pub struct CachePadded<T>(pub T);
