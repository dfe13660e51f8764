//! Adding and removing bindings. One is stored when both of its ends are.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::declare_exchange::check_not_default;
use super::topology::{Destination, Topology};
use super::{Result, Vhost};
use crate::message::{FieldTable, Table};
use crate::resource::ResourceKind;
use crate::services::Section;
use crate::store::OwnerId;

/// What a binding leads to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Endpoint {
    Queue(Arc<str>),
    Exchange(Arc<str>),
}

impl Endpoint {
    pub fn kind(&self) -> ResourceKind {
        match self {
            Self::Queue(_) => ResourceKind::Queue,
            Self::Exchange(_) => ResourceKind::Exchange,
        }
    }

    pub fn name(&self) -> &str {
        let (Self::Queue(name) | Self::Exchange(name)) = self;
        name
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub source: Arc<str>,
    pub destination: Endpoint,
    pub key: Box<[u8]>,
    pub arguments: FieldTable,
}

/// A binding as it is stored.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredBinding<B> {
    #[serde(flatten)]
    pub binding: B,
    /// Rises with each binding of the virtual host. Data format 1 has none.
    #[serde(default)]
    pub number: u64,
}

impl Binding {
    pub fn check_ends(&self) -> Result<()> {
        check_not_default(&self.source)?;
        if let Endpoint::Exchange(name) = &self.destination { check_not_default(name) } else { Ok(()) }
    }
}

impl Topology {
    fn resolve(&self, endpoint: &Endpoint) -> Option<Destination> {
        match endpoint {
            Endpoint::Queue(name) => self.queue_ids.get(name).map(|&id| Destination::Queue(id)),
            Endpoint::Exchange(name) => self.exchange_ids.get(name).map(|&id| Destination::Exchange(id)),
        }
    }

    /// A destination's name, and whether it is stored.
    pub(super) fn endpoint(&self, destination: Destination) -> Option<(Endpoint, bool)> {
        match destination {
            Destination::Queue(id) => {
                self.queues.get(&id).map(|node| (Endpoint::Queue(node.queue.name.clone()), node.queue.journaled))
            }
            Destination::Exchange(id) => self
                .exchanges
                .get(&id)
                .map(|node| (Endpoint::Exchange(node.exchange.name.clone()), node.exchange.durable)),
        }
    }

    /// A binding by names, and whether it is stored.
    fn describe(
        &self,
        source: OwnerId,
        destination: Destination,
        key: &[u8],
        arguments: Table<'_>,
    ) -> Option<(Binding, bool)> {
        let (source, (destination, stored)) = (&self.exchanges.get(&source)?.exchange, self.endpoint(destination)?);
        let binding =
            Binding { source: source.name.clone(), destination, key: key.into(), arguments: arguments.to_owned() };
        Some((binding, stored && source.durable))
    }

    /// The bindings of `source`: all, or those to one destination.
    fn bindings_of(&self, source: OwnerId, to: Option<Destination>) -> Vec<(Binding, bool)> {
        let Some(node) = self.exchanges.get(&source) else { return Vec::new() };
        let describe = |bound: &crate::exchange::RouterBinding<Destination>| {
            self.describe(source, bound.destination, &bound.key, bound.arguments.view())
        };
        match to {
            Some(destination) => node.router.bindings_to(&destination).filter_map(describe).collect(),
            None => node.router.bindings().filter_map(describe).collect(),
        }
    }
}

impl Vhost {
    /// Every binding but the default exchange's, which has none of its own.
    pub fn bindings(&self) -> Vec<Binding> {
        let _long_read = self.lock_catalog();
        let topology = self.topology();
        topology
            .exchanges
            .keys()
            .flat_map(|&source| topology.bindings_of(source, None))
            .map(|(binding, _)| binding)
            .collect()
    }

    pub fn bindings_from(&self, exchange: &str) -> Vec<Binding> {
        let _long_read = self.lock_catalog();
        let topology = self.topology();
        let source = topology.exchange_ids.get(exchange).into_iter();
        source.flat_map(|&source| topology.bindings_of(source, None)).map(|(binding, _)| binding).collect()
    }

    pub fn bindings_to(&self, endpoint: &Endpoint) -> Vec<Binding> {
        let _long_read = self.lock_catalog();
        let topology = self.topology();
        let destination = topology.resolve(endpoint);
        let sources = match destination {
            Some(Destination::Queue(id)) => &topology.queues[&id].sources,
            Some(Destination::Exchange(id)) => &topology.exchanges[&id].sources,
            None => return Vec::new(),
        };
        sources
            .iter()
            .flat_map(|&source| topology.bindings_of(source, destination))
            .map(|(binding, _)| binding)
            .collect()
    }

    /// Stores a binding with its number, or deletes it.
    pub(super) fn store_binding(&self, binding: &Binding, number: Option<u64>) {
        // Stored bindings are found by this name, so it must not follow changes to their type.
        let Binding { source, destination, key, arguments } = binding;
        let arguments = arguments.view().sorted();
        let identity = (source, destination.kind().name(), destination.name(), key, arguments.view().as_bytes());
        let name = postcard::to_stdvec(&identity).expect("a binding is text and bytes");
        self.define(Section::Bindings, name, number.map(|number| StoredBinding { binding, number }));
    }

    /// Returns whether the binding is new, and whether it is one to store.
    pub(super) fn add_binding(&self, topology: &mut Topology, binding: &Binding) -> Result<(bool, bool)> {
        let source = *topology
            .exchange_ids
            .get(&binding.source)
            .ok_or_else(|| self.not_found(ResourceKind::Exchange, &binding.source))?;
        let destination = topology.resolve(&binding.destination);
        let missing = || self.not_found(binding.destination.kind(), binding.destination.name());
        let (destination, (_, stored)) =
            destination.and_then(|found| Some((found, topology.endpoint(found)?))).ok_or_else(missing)?;
        let node = topology.exchanges.get_mut(&source).ok_or_else(missing)?;
        let stored = stored && node.exchange.durable;
        let new = node.router.bind(&binding.key, binding.arguments.view(), destination)?;
        topology.sources_mut(destination).map(|sources| sources.insert(source));
        Ok((new, stored))
    }

    /// Returns whether the binding is new.
    pub fn bind(&self, binding: &Binding) -> Result<bool> {
        binding.check_ends()?;
        let mut catalog = self.lock_catalog();
        let (new, stored) = self.add_binding(&mut catalog.topology_mut(), binding)?;
        if new {
            self.note_new_routes();
        }
        if new && stored {
            catalog.last_binding += 1;
            self.store_binding(binding, Some(catalog.last_binding));
        }
        Ok(new)
    }

    /// Returns whether the binding existed.
    pub fn unbind(&self, binding: &Binding) -> Result<bool> {
        binding.check_ends()?;
        let catalog = self.lock_catalog();
        let mut topology = catalog.topology_mut();
        let ends = topology.exchange_ids.get(&binding.source).copied().zip(topology.resolve(&binding.destination));
        let Some((source, destination)) = ends else { return Ok(false) };
        let described = topology.describe(source, destination, &binding.key, binding.arguments.view());
        let Some(node) = topology.exchanges.get_mut(&source) else { return Ok(false) };
        if !node.router.unbind(&binding.key, binding.arguments.view(), &destination) {
            return Ok(false);
        }
        let deserted = node.exchange.auto_delete && node.router.is_empty();
        if !node.router.is_bound_to(&destination) {
            topology.sources_mut(destination).map(|sources| sources.remove(&source));
        }
        drop(topology);
        // An alternate exchange may now get what the binding took.
        self.note_new_routes();
        // In this order, since a start drops a binding that has lost its exchange, but keeps an exchange with none.
        if deserted {
            catalog.remove_destination(Destination::Exchange(source));
        }
        if let Some((binding, true)) = described {
            self.store_binding(&binding, None);
        }
        Ok(true)
    }
}
