//! Everything that Leveret asks of the operating system: time, randomness, files, memory, sockets and threads.
//!
//! No other module reads these itself. So this is the place for code that differs by platform, and the place where
//! a simulation stands in for the system. Without the `simulator` feature, none of that is compiled.

/// Returns `$answer` if this thread belongs to a simulated host.
macro_rules! if_simulated {
    ($host:pat => $answer:expr) => {
        #[cfg(feature = "simulator")]
        if let Some($host) = $crate::sys::simulated::Host::current() {
            return $answer;
        }
    };
}

#[cfg(feature = "program")]
pub mod allocator;
pub mod blocking;
pub mod channel;
pub mod clock;
pub mod failure;
pub mod fs;
pub mod hash;
pub mod heap;
pub mod memory;
pub mod net;
mod platform;
pub mod process;
pub mod random;
pub mod runtime;
#[cfg(feature = "simulator")]
pub mod simulated;
pub mod sync;
pub mod thread;
