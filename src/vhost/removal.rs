//! Taking a queue or an exchange out of the graph with its bindings, a slice at a time.
//!
//! Its own record is deleted first. A stored binding that a crash leaves without an end is dropped at the next
//! start, and the catalog's lock keeps the name from being declared again meanwhile.

use std::sync::Arc;

use super::catalog::Locked;
use super::topology::{Destination, ExchangeNode, Topology};
use super::{Binding, Endpoint, HostedExchange};
use crate::services::Section;
use crate::store::OwnerId;
use crate::sys::blocking::in_place;

/// How many bindings are removed under one hold of the topology.
const SLICE: usize = 500;

/// What has been taken out of the graph, and may still have bindings.
struct Removed {
    destination: Destination,
    endpoint: Endpoint,
    is_stored: bool,
    /// The exchanges that are bound to it.
    sources: Vec<OwnerId>,
    /// For an exchange, its own bindings.
    node: Option<ExchangeNode>,
}

#[derive(Default)]
struct Removal {
    /// Those that have yet to be taken out. An auto-delete exchange joins them when it loses its last binding.
    doomed: Vec<Destination>,
    current: Option<Removed>,
    /// What the slice under way has taken out, for the store.
    exchanges: Vec<Arc<HostedExchange>>,
    bindings: Vec<Binding>,
}

impl Topology {
    fn take_out(&mut self, destination: Destination) -> Option<Removed> {
        let (endpoint, is_stored) = self.endpoint(destination)?;
        let sources = self.sources_mut(destination).map(std::mem::take)?.into_iter().collect();
        let node = match destination {
            Destination::Queue(id) => {
                self.queues.remove(&id);
                self.queue_ids.remove(endpoint.name());
                None
            }
            Destination::Exchange(id) => {
                self.exchange_ids.remove(endpoint.name());
                self.exchanges.remove(&id)
            }
        };
        Some(Removed { destination, endpoint, is_stored, sources, node })
    }
}

impl Removal {
    /// Removes up to `room` bindings, and returns how much work that was: 0 once nothing is left.
    fn step(&mut self, topology: &mut Topology, room: usize) -> usize {
        let Some(removed) = &mut self.current else {
            let Some(next) = self.doomed.pop() else { return 0 };
            self.current = topology.take_out(next);
            self.exchanges
                .extend(self.current.iter().flat_map(|removed| &removed.node).map(|node| node.exchange.clone()));
            return 1;
        };
        let mut forget = |source: &HostedExchange,
                          (destination, is_stored): (Endpoint, bool),
                          all: Vec<crate::exchange::RouterBinding<_>>| {
            let count = all.len();
            for binding in all.into_iter().filter(|_| is_stored && source.durable) {
                let (key, arguments) = (binding.key, binding.arguments);
                self.bindings.push(Binding {
                    source: source.name.clone(),
                    destination: destination.clone(),
                    key,
                    arguments,
                });
            }
            count + 1
        };
        let own_end = (removed.endpoint.clone(), removed.is_stored);
        if let Some(&source) = removed.sources.last() {
            // An exchange that is bound to itself has left the graph, and its own bindings come next.
            let Some(node) = topology.exchanges.get_mut(&source) else {
                removed.sources.pop();
                return 1;
            };
            let work = forget(&node.exchange, own_end, node.router.remove_bindings_to(&removed.destination, room));
            if !node.router.is_bound_to(&removed.destination) {
                removed.sources.pop();
            }
            if node.exchange.auto_delete && node.router.is_empty() {
                self.doomed.push(Destination::Exchange(source));
            }
            return work;
        }
        if let Some(node) = &mut removed.node
            && let Some(destination) = node.router.any_destination()
        {
            if let Some(sources) = topology.sources_mut(destination) {
                sources.remove(&node.exchange.id);
            }
            let end = topology.endpoint(destination).unwrap_or(own_end);
            return forget(&node.exchange, end, node.router.remove_bindings_to(&destination, room));
        }
        self.current = None;
        1
    }
}

impl Locked<'_> {
    /// Removes a queue or an exchange from the graph, with its bindings, and then every auto-delete
    /// exchange that this leaves with none. A queue's own record is for the caller to delete first.
    pub fn remove_destination(&self, destination: Destination) {
        let mut removal = Removal { doomed: vec![destination], ..Removal::default() };
        if self.remove_slice(&mut removal) {
            in_place(|| {
                while self.remove_slice(&mut removal) {
                    self.vhost.services.store.wait_while_congested();
                }
            });
        }
    }

    /// Returns whether there is more.
    fn remove_slice(&self, removal: &mut Removal) -> bool {
        let mut topology = self.topology_mut();
        let mut work = 0;
        while work < SLICE
            && let more @ 1.. = removal.step(&mut topology, SLICE - work)
        {
            work += more;
        }
        drop(topology);
        let mut change = self.vhost.change();
        if !removal.exchanges.is_empty() {
            change.await_interception();
        }
        for exchange in removal.exchanges.drain(..) {
            change.enter();
            change.destroy_exchange(&exchange);
            if exchange.durable {
                self.vhost.define(Section::Exchanges, exchange.id.to_be_bytes(), None::<()>);
            }
        }
        for binding in removal.bindings.drain(..) {
            change.enter();
            self.vhost.store_binding(&binding, None);
        }
        work >= SLICE
    }
}
