//! Taking a queue or an exchange out of the graph with its bindings, a slice at a time.
//!
//! Its own record is deleted first. A stored binding that a crash leaves without an end is dropped at the next
//! start, and the catalog's lock keeps the name from being declared again meanwhile.

use std::iter::repeat;
use std::sync::Arc;

use super::bindings::{Binding, Endpoint};
use super::catalog::CatalogGuard;
use super::{Destination, ExchangeNode, Topology};
use crate::exchange::RouterBinding;
use crate::ids::OwnerId;
use crate::services::{Section, SystemExchange};
use crate::sys::blocking::in_place;
use crate::vhost::HostedExchange;

/// How many bindings are removed under one hold of the topology.
const SLICE: usize = 500;

/// A queue or an exchange that has been taken out of the graph, and may still have bindings.
struct Removed {
    destination: Destination,
    endpoint: Endpoint,
    is_stored: bool,
    /// The exchanges that are still bound to it.
    sources: Vec<OwnerId>,
    /// For an exchange, this has the bindings that lead from it.
    node: Option<ExchangeNode>,
}

#[derive(Default)]
struct Removal {
    /// What has yet to be taken out. An auto-delete exchange is added when it loses its last binding.
    pending: Vec<Destination>,
    current: Option<Removed>,
    /// The exchanges that the current slice has taken out, which have yet to be deleted from the store.
    exchanges: Vec<Arc<HostedExchange>>,
    /// Likewise the bindings, each with whether it is stored. Those that are not are here only if they are to be reported.
    bindings: Vec<(Binding, bool)>,
    is_reported: bool,
}

impl Topology {
    fn take_out(&mut self, destination: Destination) -> Option<Removed> {
        let (endpoint, is_stored) = self.endpoint(destination)?;
        let sources = self.sources_mut(destination).map(std::mem::take)?.into_iter().collect();
        let node = match destination {
            Destination::Queue(id) => {
                self.queues.remove(&id);
                self.queue_ids.remove(endpoint.name());
                if let Some(name) = endpoint.name().strip_prefix(crate::vhost::OUTBOX_PREFIX) {
                    self.outbox_ids.remove(name);
                }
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
    /// Removes up to `room` bindings, and returns how much work that was. It returns 0 once nothing is left.
    fn step(&mut self, topology: &mut Topology, room: usize) -> usize {
        if self.current.is_none() {
            let Some(next) = self.pending.pop() else { return 0 };
            self.current = topology.take_out(next);
            if let Some(Removed { node: Some(node), .. }) = &self.current {
                self.exchanges.push(node.exchange.clone());
            }
            return 1;
        }
        if let Some(count) = self.remove_incoming(topology, room) {
            return count + 1;
        }
        if let Some(count) = self.remove_outgoing(topology, room) {
            return count + 1;
        }
        self.current = None;
        1
    }

    /// Removes bindings from one exchange to the current destination, and returns how many. `None` means that no
    /// exchange is bound to it.
    fn remove_incoming(&mut self, topology: &mut Topology, room: usize) -> Option<usize> {
        let removed = self.current.as_mut()?;
        let source = *removed.sources.last()?;
        let Some(node) = topology.exchanges.get_mut(&source) else {
            // This is an exchange that is bound to itself. Those bindings go with its outgoing ones.
            removed.sources.pop();
            return Some(0);
        };
        let bindings = node.router.remove_bindings_to(&removed.destination, room);
        let count = bindings.len();
        let is_stored = removed.is_stored && node.exchange.is_stored;
        if is_stored || self.is_reported {
            self.bindings.extend(named_bindings(&node.exchange, &removed.endpoint, bindings).zip(repeat(is_stored)));
        }
        if !node.router.is_bound_to(&removed.destination) {
            removed.sources.pop();
        }
        if node.exchange.auto_delete && node.router.is_empty() {
            self.pending.push(Destination::Exchange(source));
        }
        Some(count)
    }

    /// Removes bindings from the current exchange to one destination, and returns how many. `None` means that it has none.
    fn remove_outgoing(&mut self, topology: &mut Topology, room: usize) -> Option<usize> {
        let removed = self.current.as_mut()?;
        let node = removed.node.as_mut()?;
        let destination = node.router.any_destination()?;
        if let Some(sources) = topology.sources_mut(destination) {
            sources.remove(&node.exchange.id);
        }
        // The only destination that is not in the graph is the exchange itself.
        let (endpoint, is_stored) =
            topology.endpoint(destination).unwrap_or_else(|| (removed.endpoint.clone(), removed.is_stored));
        let bindings = node.router.remove_bindings_to(&destination, room);
        let count = bindings.len();
        let is_stored = is_stored && node.exchange.is_stored;
        if is_stored || self.is_reported {
            self.bindings.extend(named_bindings(&node.exchange, &endpoint, bindings).zip(repeat(is_stored)));
        }
        Some(count)
    }
}

/// A router's bindings as the store knows them, by the names of their ends.
fn named_bindings(
    source: &HostedExchange,
    destination: &Endpoint,
    bindings: Vec<RouterBinding<Destination>>,
) -> impl Iterator<Item = Binding> {
    bindings.into_iter().map(|RouterBinding { key, arguments, .. }| Binding {
        source: source.name.clone(),
        destination: destination.clone(),
        key,
        arguments,
    })
}

impl CatalogGuard<'_> {
    /// Removes a queue or an exchange from the graph, with its bindings, and then every auto-delete
    /// exchange that this leaves with none. A queue's own record is for the caller to delete first.
    pub fn remove_destination(&self, destination: Destination) {
        let is_reported = self.vhost.services.events.is_bound(SystemExchange::Event);
        let mut removal = Removal { pending: vec![destination], is_reported, ..Removal::default() };
        if self.remove_slice(&mut removal) {
            in_place(|| {
                while self.remove_slice(&mut removal) {
                    self.vhost.services.store.wait_while_congested();
                }
            });
        }
        self.vhost.note_lost_bindings();
    }

    /// Returns whether there is more.
    fn remove_slice(&self, removal: &mut Removal) -> bool {
        let mut topology = self.topology_mut();
        let mut work = 0;
        while work < SLICE {
            match removal.step(&mut topology, SLICE - work) {
                0 => break,
                more => work += more,
            }
        }
        drop(topology);
        let mut change = self.vhost.change();
        if !removal.exchanges.is_empty() {
            change.await_interception();
        }
        for exchange in removal.exchanges.drain(..) {
            change.enter();
            change.destroy_exchange(&exchange);
            if exchange.is_stored {
                self.vhost.delete_definition(Section::Exchanges, &exchange.id.to_be_bytes());
            }
        }
        for (binding, is_stored) in removal.bindings.drain(..) {
            self.vhost.report_binding("binding.deleted", &binding);
            if is_stored {
                change.enter();
                self.vhost.delete_stored_binding(&binding);
            }
        }
        work >= SLICE
    }
}
