//! The graph of a virtual host's exchanges and queues, and the routing walk over it.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use super::hosted_exchange::ExchangeSettings;
use super::reply::REPLY_PREFIX;
use super::{HostedExchange, HostedQueue};
use crate::budget::Budget;
use crate::exchange::Router;
use crate::message::{Mark, Message};
use crate::store::OwnerId;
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
    pub exchanges: HashMap<OwnerId, ExchangeNode>,
    pub exchange_ids: HashMap<Arc<str>, OwnerId>,
}

/// What a walk tells, and asks.
pub trait RouteVisitor {
    /// May be called more than once for a queue.
    fn reach_queue(&mut self, queue: OwnerId);

    /// The message is addressed to a direct reply-to consumer.
    fn reach_reply(&mut self, _key: &str) {}

    /// Whether the message goes on through an exchange that may hold or drop it.
    fn pass_through(&mut self, node: &ExchangeNode, message: &Message) -> bool;
}

/// Room for a walk's bookkeeping, kept between walks so that none allocates.
#[derive(Default)]
pub struct WalkBuffers {
    ahead: Vec<OwnerId>,
    /// Those that are ahead or have been visited, apart from the first.
    seen: HashSet<OwnerId>,
}

impl WalkBuffers {
    fn add(&mut self, exchange: OwnerId) {
        if self.seen.insert(exchange) {
            self.ahead.push(exchange);
        }
    }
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

    /// Follows `message` from `start` through bindings and alternate exchanges, visiting each exchange once.
    /// If that exceeds `budget` it stops, and what the traveller has been told means nothing.
    #[inline]
    pub fn walk(
        &self,
        start: &ExchangeNode,
        message: &Message,
        buffers: &mut WalkBuffers,
        budget: &Budget,
        visitor: &mut impl RouteVisitor,
    ) {
        self.visit(start, message, buffers, budget, visitor);
        if buffers.ahead.is_empty() {
            return;
        }
        while let Some(id) = buffers.ahead.pop() {
            if let Some(node) = self.exchanges.get(&id).filter(|_| id != start.exchange.id && budget.spend(4)) {
                self.visit(node, message, buffers, budget, visitor);
            }
        }
        buffers.seen.clear();
        buffers.seen.shrink_to(64);
    }

    #[inline]
    fn visit(
        &self,
        node: &ExchangeNode,
        message: &Message,
        buffers: &mut WalkBuffers,
        budget: &Budget,
        visitor: &mut impl RouteVisitor,
    ) {
        if node.settings.intercepts && !visitor.pass_through(node, message) {
            return;
        }
        let mut matched = self.route(node, message.routing_key(), message, buffers, budget, visitor);
        if (message.has(Mark::Copied) || message.has(Mark::BlindCopied)) && node.router.uses_key() {
            matched |= self.route_copies(node, message, buffers, budget, visitor);
        }
        if !matched && let Some(alternate) = self.alternate_of(node) {
            buffers.add(alternate);
        }
    }

    /// Routes by each different key of `CC` and `BCC`. Returns whether any binding matched.
    #[inline(never)]
    fn route_copies(
        &self,
        node: &ExchangeNode,
        message: &Message,
        buffers: &mut WalkBuffers,
        budget: &Budget,
        visitor: &mut impl RouteVisitor,
    ) -> bool {
        let mut seen = HashSet::from_iter([message.routing_key()]);
        let mut matched = false;
        budget.spend(message.properties().as_bytes().len() as u64 / 16);
        for key in message.copy_keys().take_while(|_| budget.spend(2)).filter(|key| seen.insert(*key)) {
            matched |= self.route(node, key, message, buffers, budget, visitor);
        }
        matched
    }

    /// Returns whether any binding matched.
    #[inline]
    fn route(
        &self,
        node: &ExchangeNode,
        key: &[u8],
        message: &Message,
        buffers: &mut WalkBuffers,
        budget: &Budget,
        visitor: &mut impl RouteVisitor,
    ) -> bool {
        if node.exchange.name.is_empty() {
            let name = str::from_utf8(key).unwrap_or_default();
            match self.queue_ids.get(name) {
                Some(&queue) => visitor.reach_queue(queue),
                None if name.starts_with(REPLY_PREFIX) => visitor.reach_reply(name),
                None => {}
            }
            return true;
        }
        let mut matched = false;
        node.router.route(key, message.properties(), budget, &mut |destination| {
            matched = true;
            match *destination {
                Destination::Queue(queue) => visitor.reach_queue(queue),
                Destination::Exchange(exchange) => buffers.add(exchange),
            }
        });
        matched
    }
}

#[cfg(test)]
mod tests {
    use super::*;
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
        let mut reached = String::new();
        for key in 0..64 {
            router.route(key.to_string().as_bytes(), Properties::default(), &Budget::new(1000), &mut |found| {
                reached.extend(bindings.iter().find(|(_, destination, _)| destination == found).map(|(name, ..)| name));
            });
        }
        assert_eq!(reached, "dcbccdcbdbcddccdbcadbaabddccbcccdccbbbbabcacdbdccddddcabbbbaacbc");
    }
}
