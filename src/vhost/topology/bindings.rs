//! Adding and removing bindings. A binding is stored if both of its ends are.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Destination, Topology};
use crate::exchange::RouterBinding;
use crate::ids::OwnerId;
use crate::message::FieldTable;
use crate::resource::ResourceKind;
use crate::services::{Section, acting_as_broker};
use crate::vhost::{Result, Vhost, check_not_default};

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
pub struct StoredBinding<B> {
    #[serde(flatten)]
    pub binding: B,
    /// Rises with each binding of the virtual host. Data format 1 has none.
    #[serde(default)]
    pub number: u64,
}

/// The outcome of adding a binding to the graph.
pub struct AddedBinding {
    is_new: bool,
    /// Both of its ends are stored, so it has to be stored too.
    is_stored: bool,
}

impl Binding {
    /// The name of its record. This is part of the data format, so it must not follow changes to the type.
    pub fn stored_name(&self) -> Vec<u8> {
        let Self { source, destination, key, arguments } = self;
        let arguments = arguments.view().sorted();
        let identity = (source, destination.kind().name(), destination.name(), key, arguments.view().as_bytes());
        postcard::to_stdvec(&identity).expect("a binding is text and bytes")
    }

    /// Refuses a binding from or to the default exchange.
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

    fn has_binding(&self, Binding { source, destination, key, arguments }: &Binding) -> bool {
        let ends = self.exchange(source).zip(self.resolve(destination));
        ends.is_some_and(|(node, destination)| node.router.has_binding(key, arguments.view(), &destination))
    }

    /// A destination's name, and whether it is stored.
    pub(in crate::vhost) fn endpoint(&self, destination: Destination) -> Option<(Endpoint, bool)> {
        match destination {
            Destination::Queue(id) => {
                self.queues.get(&id).map(|node| (Endpoint::Queue(node.queue.name.clone()), node.queue.journaled))
            }
            Destination::Exchange(id) => self
                .exchanges
                .get(&id)
                .map(|node| (Endpoint::Exchange(node.exchange.name.clone()), node.exchange.is_stored)),
        }
    }

    /// The bindings of the exchange `source`: all of them, or only those `to` one destination.
    fn bindings_of(&self, source: OwnerId, to: Option<Destination>) -> Vec<Binding> {
        let Some(node) = self.exchanges.get(&source) else { return Vec::new() };
        let describe = |bound: &RouterBinding<Destination>| {
            let (destination, _) = self.endpoint(bound.destination)?;
            let source = node.exchange.name.clone();
            Some(Binding { source, destination, key: bound.key.clone(), arguments: bound.arguments.clone() })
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
        topology.exchanges.keys().flat_map(|&source| topology.bindings_of(source, None)).collect()
    }

    /// Whether the exchange exists, and has neither a binding nor an alternate exchange that exists.
    pub fn is_dead_end(&self, exchange: &str) -> bool {
        let topology = self.topology();
        topology.exchange(exchange).is_some_and(|node| node.router.is_empty() && topology.alternate_of(node).is_none())
    }

    /// Differs whenever the bindings from `exchange` do.
    pub fn bindings_version(&self, exchange: OwnerId) -> Option<u64> {
        self.topology().exchanges.get(&exchange).map(|node| node.router.version)
    }

    pub fn bindings_from(&self, exchange: &str) -> Vec<Binding> {
        let _long_read = self.lock_catalog();
        let topology = self.topology();
        topology.exchange_ids.get(exchange).map_or_else(Vec::new, |&source| topology.bindings_of(source, None))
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
        sources.iter().flat_map(|&source| topology.bindings_of(source, destination)).collect()
    }

    pub(in crate::vhost) fn delete_stored_binding(&self, binding: &Binding) {
        self.delete_definition(Section::Bindings, &binding.stored_name());
    }

    /// Adds a binding to the graph, without storing it.
    pub(in crate::vhost) fn add_binding(&self, topology: &mut Topology, binding: &Binding) -> Result<AddedBinding> {
        let no_source = || self.not_found(ResourceKind::Exchange, &binding.source);
        let no_destination = || self.not_found(binding.destination.kind(), binding.destination.name());
        let source = *topology.exchange_ids.get(&binding.source).ok_or_else(no_source)?;
        let destination = topology.resolve(&binding.destination).ok_or_else(no_destination)?;
        let (_, is_destination_stored) = topology.endpoint(destination).ok_or_else(no_destination)?;
        let node = topology.exchanges.get_mut(&source).ok_or_else(no_source)?;
        let is_stored = is_destination_stored && node.exchange.is_stored;
        let is_new = node.router.bind(&binding.key, binding.arguments.view(), destination)?;
        if let Some(sources) = topology.sources_mut(destination) {
            sources.insert(source);
        }
        self.note_binding_from(&binding.source);
        Ok(AddedBinding { is_new, is_stored })
    }

    /// Returns whether the binding is new.
    pub fn bind(&self, binding: &Binding) -> Result<bool> {
        binding.check_ends()?;
        let mut catalog = self.lock_catalog();
        // Binding again stops no publisher. The catalog's lock makes sure that the first one has been stored.
        if self.topology().has_binding(binding) {
            return Ok(false);
        }
        let AddedBinding { is_new, is_stored } = self.add_binding(&mut catalog.topology_mut(), binding)?;
        if is_new {
            self.note_new_routes();
            self.report_binding("binding.created", binding);
        }
        if is_new && is_stored {
            catalog.last_binding += 1;
            let record = StoredBinding { binding, number: catalog.last_binding };
            self.store_definition(Section::Bindings, &binding.stored_name(), &record);
        }
        Ok(is_new)
    }

    /// Returns whether the binding existed.
    pub fn unbind(&self, binding: &Binding) -> Result<bool> {
        binding.check_ends()?;
        let catalog = self.lock_catalog();
        let mut topology = catalog.topology_mut();
        let Some(&source) = topology.exchange_ids.get(&binding.source) else { return Ok(false) };
        let Some(destination) = topology.resolve(&binding.destination) else { return Ok(false) };
        let is_destination_stored = topology.endpoint(destination).is_some_and(|(_, is_stored)| is_stored);
        let Some(node) = topology.exchanges.get_mut(&source) else { return Ok(false) };
        if !node.router.unbind(&binding.key, binding.arguments.view(), &destination) {
            return Ok(false);
        }
        let is_stored = is_destination_stored && node.exchange.is_stored;
        let deletes_source = node.exchange.auto_delete && node.router.is_empty();
        if !node.router.is_bound_to(&destination)
            && let Some(sources) = topology.sources_mut(destination)
        {
            sources.remove(&source);
        }
        drop(topology);
        self.report_binding("binding.deleted", binding);
        self.note_lost_bindings();
        // An alternate exchange may now get what the binding took.
        self.note_new_routes();
        // The exchange goes first in case of a crash in between. A start drops a binding that has lost its exchange, but
        // would keep an auto-delete exchange that has no bindings.
        if deletes_source {
            acting_as_broker(|| catalog.remove_destination(Destination::Exchange(source)));
        }
        if is_stored {
            self.delete_stored_binding(binding);
        }
        Ok(true)
    }
}
