//! The bindings of one exchange, and which of them a message matches. No I/O, no locks and no clock.
//!
//! [`Router`] owns the bindings. Each exchange type has a file with its index over them.

mod binding;
mod consistent_hash;
mod direct;
mod explain;
mod headers;
mod local_random;
mod modulus_hash;
mod router;
#[cfg(test)]
mod tests;
mod topic;

pub use binding::Binding;
pub use router::Router;

/// How an exchange routes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Direct,
    Fanout,
    Topic,
    Headers,
    ConsistentHash,
    ModulusHash,
    LocalRandom,
}

impl Kind {
    pub const ALL: [Self; 7] = [
        Self::Direct,
        Self::Fanout,
        Self::Topic,
        Self::Headers,
        Self::ConsistentHash,
        Self::ModulusHash,
        Self::LocalRandom,
    ];

    pub fn from_name(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| kind.name() == name)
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
        }
    }
}

/// Bytes as RabbitMQ's error texts show them.
fn erlang_binary(bytes: &[u8]) -> String {
    match String::from_utf8_lossy(bytes) {
        text if text.is_empty() => "<<>>".into(),
        text if text.is_ascii() => format!("<<{text:?}>>"),
        text => format!("<<{text:?}/utf8>>"),
    }
}
