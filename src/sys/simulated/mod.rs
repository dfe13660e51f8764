//! A simulated system: hosts with their own clocks and disks, a network between them, and one source of randomness.
//!
//! The code under test keeps its real threads and Tokio runtimes. The [`scheduler`] lets only one thread run at a
//! time, and makes every choice from the seed, so a seed always gives the same run.

pub mod channel;
mod disk;
mod host;
pub mod locks;
pub mod network;
mod scheduler;
#[cfg(test)]
mod tests;

use std::hash::BuildHasher;
use std::net::Ipv4Addr;
use std::sync::{Arc, PoisonError};

use foldhash::SharedSeed;
use foldhash::fast::{FoldHasher, SeedableRandomState};

pub use disk::SimulatedDisk;
pub use host::{Crash, Host, Timer};
pub use scheduler::{Preemption, ThreadId};

use network::Network;
use scheduler::Scheduler;

/// The simulation's own locks are the standard library's. They are never held while threads switch.
type PlainMutex<T> = std::sync::Mutex<T>;

fn lock<T>(mutex: &PlainMutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// One simulation.
pub struct World {
    pub scheduler: Scheduler,
    pub network: Network,
}

impl World {
    /// Begins a simulation, and makes the calling thread the first thread of the host that is returned.
    pub fn enter(seed: u64, preemption: Preemption, address: Ipv4Addr) -> Arc<Host> {
        let world = Arc::new(Self { scheduler: Scheduler::new(seed, preemption), network: Network::default() });
        let host = Host::new(world, address, None);
        host.adopt_this_thread();
        host
    }
}

/// Keeps this thread and all that it starts on one processor. Only one of a simulation's threads runs at a time, and
/// a switch between them is several times quicker there.
pub fn stay_on_this_processor() {
    super::platform::stay_on_this_processor();
}

/// A hasher's seed, which inside a simulation comes from that of the simulation.
#[derive(Clone, Debug)]
pub struct RandomState(SeedableRandomState);

impl Default for RandomState {
    fn default() -> Self {
        if_simulated!(host => Self(SeedableRandomState::with_seed(host.hash_seed(), SharedSeed::global_fixed())));
        Self(SeedableRandomState::random())
    }
}

impl BuildHasher for RandomState {
    type Hasher = FoldHasher<'static>;

    #[inline]
    fn build_hasher(&self) -> Self::Hasher {
        self.0.build_hasher()
    }
}
