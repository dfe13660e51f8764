//! Hash maps with a quick, randomly seeded hash. The seed decides their order, so a simulation has to supply it.

#[cfg(feature = "simulator")]
pub use super::simulated::RandomState;
#[cfg(not(feature = "simulator"))]
pub use foldhash::fast::RandomState;

pub type HashMap<K, V> = std::collections::HashMap<K, V, RandomState>;
pub type HashSet<T> = std::collections::HashSet<T, RandomState>;
