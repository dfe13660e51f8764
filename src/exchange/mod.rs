//! The bindings of one exchange, and which of them a message matches. No I/O, no locks and no clock.
//!
//! [`Router`] owns the bindings. Each exchange type has a file with its index over them.

mod binding;
mod consistent_hash;
mod direct;
mod error;
mod explain;
pub mod federation_upstream;
mod headers;
mod local_random;
mod modulus_hash;
mod router;
#[cfg(test)]
mod tests;
mod topic;

pub use binding::RouterBinding;
pub use error::RouterError;
pub use router::Router;
pub use topic::Topic;

/// How an exchange routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExchangeType {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    ModulusHash,
    LocalRandom,
    /// It ignores the routing key, and routes by the selector that RabbitMQ's JMS client gives each binding.
    JmsTopic,
    FederationUpstream,
}

impl ExchangeType {
    /// Those that people declare. Only a federation link has a use for [`Self::FederationUpstream`].
    pub const ALL: [Self; 8] = [
        Self::Direct,
        Self::Fanout,
        Self::Topic,
        Self::Headers,
        Self::ConsistentHash,
        Self::ModulusHash,
        Self::LocalRandom,
        Self::JmsTopic,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().chain([Self::FederationUpstream]).find(|kind| kind.name() == name)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Direct => "direct",
            Self::Fanout => "fanout",
            Self::Topic => "topic",
            Self::Headers => "headers",
            Self::ConsistentHash => "x-consistent-hash",
            Self::ModulusHash => "x-modulus-hash",
            Self::LocalRandom => "x-local-random",
            Self::JmsTopic => "x-jms-topic",
            Self::FederationUpstream => "x-federation-upstream",
        }
    }
}
