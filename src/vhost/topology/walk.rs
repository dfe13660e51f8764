//! The routing walk: following one message through exchanges and bindings to its queues.

use super::{Destination, ExchangeNode, Topology};
use crate::budget::{self, Budget};
use crate::ids::OwnerId;
use crate::message::mqtt_section::MqttSection;
use crate::message::{Mark, Message};
use crate::sys::hash::HashSet;
use crate::vhost::publish::reply::REPLY_PREFIX;
use crate::vhost::{MQTT_SHARED_PREFIX, MQTT_SUBSCRIPTION_PREFIX};

/// Is told where a walk leads, and decides at the exchanges that may hold or drop the message.
pub trait RouteVisitor {
    /// May be called more than once for a queue.
    fn reach_queue(&mut self, queue: OwnerId);

    /// The message is addressed to a direct reply-to consumer.
    fn reach_reply(&mut self, _key: &str) {}

    /// No binding of `node` matches, so the message goes to its alternate exchange.
    fn take_alternate(&mut self, _node: &ExchangeNode) {}

    /// Whether the message goes on through an exchange that may hold or drop it.
    fn pass_through(&mut self, node: &ExchangeNode, message: &Message) -> bool;
}

/// Room for a walk's bookkeeping, kept between walks so that none allocates.
#[derive(Default)]
pub struct WalkBuffers {
    /// The exchanges that the message has reached, and that have yet to be visited.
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
    /// Follows `message` from `start` through bindings and alternate exchanges, visiting each exchange once.
    /// If that exceeds `budget` it stops, and what the visitor has been told means nothing. Returns whether it
    /// visited only `start`.
    #[inline]
    pub fn walk(
        &self,
        start: &ExchangeNode,
        message: &Message,
        buffers: &mut WalkBuffers,
        budget: &Budget,
        visitor: &mut impl RouteVisitor,
    ) -> bool {
        self.visit(start, message, buffers, budget, visitor);
        if buffers.ahead.is_empty() {
            return true;
        }
        while let Some(id) = buffers.ahead.pop() {
            if let Some(node) = self.exchanges.get(&id).filter(|_| id != start.exchange.id && budget.spend(4)) {
                self.visit(node, message, buffers, budget, visitor);
            }
        }
        buffers.seen.clear();
        buffers.seen.shrink_to(64);
        false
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
        if (node.settings.intercepts || message.has(Mark::Delayed)) && !visitor.pass_through(node, message) {
            return;
        }
        let mut matched = match MqttSection::of(message).filter(MqttSection::affects_routing) {
            Some(section) if !node.exchange.name.is_empty() => {
                self.route_mqtt(node, &section, message, buffers, budget, visitor)
            }
            _ => self.route(node, message.routing_key(), message, buffers, budget, visitor),
        };
        if (message.has(Mark::Copied) || message.has(Mark::BlindCopied)) && node.router.uses_key() {
            matched |= self.route_copies(node, message, buffers, budget, visitor);
        }
        if !matched && let Some(alternate) = self.alternate_of(node) {
            visitor.take_alternate(node);
            buffers.add(alternate);
        }
    }

    /// Routes by the key, and to the queues of MQTT's subscriptions also by the topic. Returns whether any binding matched.
    #[inline(never)]
    fn route_mqtt(
        &self,
        node: &ExchangeNode,
        section: &MqttSection<'_>,
        message: &Message,
        buffers: &mut WalkBuffers,
        budget: &Budget,
        visitor: &mut impl RouteVisitor,
    ) -> bool {
        let name_of = |queue| self.queues.get(&queue).map_or("", |node| &node.queue.name);
        let is_skipped = |queue| {
            !section.skipped_queues.is_empty()
                && section.skipped_queues.contains(&MqttSection::digest_of(name_of(queue)))
        };
        let mut matched = false;
        let mut reach = |destination: &Destination| {
            matched = true;
            match *destination {
                Destination::Queue(queue) if is_skipped(queue) => {}
                Destination::Queue(queue) => visitor.reach_queue(queue),
                Destination::Exchange(exchange) => buffers.add(exchange),
            }
        };
        node.router.route(message.routing_key(), message, budget, &mut reach);
        if let Some(topic) = section.topic {
            node.router.route_levels(topic.as_bytes(), message, budget, &mut |destination| {
                if let Destination::Queue(queue) = *destination
                    && [MQTT_SUBSCRIPTION_PREFIX, MQTT_SHARED_PREFIX]
                        .iter()
                        .any(|start| name_of(queue).starts_with(start))
                {
                    reach(destination);
                }
            });
        }
        matched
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
        budget.spend(budget::finding_header(message.properties().as_bytes().len()));
        for key in message.copy_keys() {
            if !budget.spend(2) {
                break;
            }
            if seen.insert(key) {
                matched |= self.route(node, key, message, buffers, budget, visitor);
            }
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
            match self.queue_ids.get(name).or_else(|| self.outbox_ids.get(name)) {
                Some(&queue) => visitor.reach_queue(queue),
                None if name.starts_with(REPLY_PREFIX) => visitor.reach_reply(name),
                None => {}
            }
            return true;
        }
        let mut matched = false;
        node.router.route(key, message, budget, &mut |destination| {
            matched = true;
            match *destination {
                Destination::Queue(queue) => visitor.reach_queue(queue),
                Destination::Exchange(exchange) => buffers.add(exchange),
            }
        });
        matched
    }
}
