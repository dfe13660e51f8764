//! The graph of a virtual host's exchanges and queues, whose edges are its bindings.

pub mod bindings;
pub mod catalog;
mod removal;
pub mod walk;

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::{ExchangeSettings, HostedExchange, HostedQueue};
use crate::exchange::Router;
use crate::ids::OwnerId;
use crate::sys::hash::{HashMap, HashSet};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destination {
    Queue(OwnerId),
    Exchange(OwnerId),
}

/// A consistent-hash exchange shares out its keys by these bytes, so changing them moves keys between queues.
impl Hash for Destination {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        let (kind, id) = match *self {
            Self::Queue(id) => (0u64, id),
            Self::Exchange(id) => (1, id),
        };
        hasher.write([kind.to_le_bytes(), id.get().to_le_bytes()].as_flattened());
    }
}

pub struct QueueNode {
    pub queue: Arc<HostedQueue>,
    /// The exchanges that are bound to it.
    pub sources: HashSet<OwnerId>,
}

pub struct ExchangeNode {
    pub exchange: Arc<HostedExchange>,
    pub sources: HashSet<OwnerId>,
    pub router: Router<Destination>,
    pub settings: Arc<ExchangeSettings>,
}

#[derive(Default)]
pub struct Topology {
    pub queues: HashMap<OwnerId, QueueNode>,
    pub queue_ids: HashMap<Arc<str>, OwnerId>,
    /// A migration's outboxes, by the name of the queue that each stands for.
    pub outbox_ids: HashMap<Arc<str>, OwnerId>,
    pub exchanges: HashMap<OwnerId, ExchangeNode>,
    pub exchange_ids: HashMap<Arc<str>, OwnerId>,
}

impl Topology {
    pub fn queue(&self, name: &str) -> Option<&Arc<HostedQueue>> {
        Some(&self.queues.get(self.queue_ids.get(name)?)?.queue)
    }

    pub fn exchange(&self, name: &str) -> Option<&ExchangeNode> {
        self.exchanges.get(self.exchange_ids.get(name)?)
    }

    pub fn sources_mut(&mut self, destination: Destination) -> Option<&mut HashSet<OwnerId>> {
        match destination {
            Destination::Queue(id) => self.queues.get_mut(&id).map(|node| &mut node.sources),
            Destination::Exchange(id) => self.exchanges.get_mut(&id).map(|node| &mut node.sources),
        }
    }

    pub fn alternate_of(&self, node: &ExchangeNode) -> Option<OwnerId> {
        self.exchange_ids.get(&**node.settings.alternate.as_ref()?).copied()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::budget::Budget;
    use crate::exchange::ExchangeType;
    use crate::message::{Properties, Table};

    #[test]
    fn a_consistent_hash_sends_each_key_where_earlier_releases_did() {
        let bindings = [
            ('a', Destination::Queue(OwnerId::new(10)), "1"),
            ('b', Destination::Queue(OwnerId::new(11)), "2"),
            ('c', Destination::Queue(OwnerId::new(12)), "3"),
            ('d', Destination::Exchange(OwnerId::new(13)), "2"),
        ];
        let mut router = Router::new(ExchangeType::ConsistentHash, Table::default()).unwrap();
        for (_, destination, weight) in bindings {
            router.bind(weight.as_bytes(), Table::default(), destination).unwrap();
        }
        let message = crate::message::Message::new(b"", b"", Properties::default(), b"");
        let mut reached = String::new();
        for key in 0..64 {
            router.route(key.to_string().as_bytes(), &message, &Budget::new(1000), &mut |found| {
                reached.extend(bindings.iter().find(|(_, destination, _)| destination == found).map(|(name, ..)| name));
            });
        }
        assert_eq!(reached, "dcbccdcbdbcddccdbcadbaabddccbcccdccbbbbabcacdbdccddddcabbbbaacbc");
    }
}
