//! Locks for threads. They are `parking_lot`'s, wrapped in a build with the simulator so that it can switch threads there.

#[cfg(feature = "simulator")]
pub use super::simulated::locks::{Condvar, Mutex, RwLock};
#[cfg(not(feature = "simulator"))]
pub use parking_lot::{Condvar, Mutex, RwLock};
pub use parking_lot::{
    MappedRwLockReadGuard, MutexGuard, RwLockReadGuard, RwLockUpgradableReadGuard, RwLockWriteGuard,
};
