//! Declaring and deleting exchanges.

use super::declare_queue::check_unreserved;
use super::hosted_exchange::{ARGUMENTS, ExchangeSettings};
use super::policy::Subject;
use super::topology::{Destination, ExchangeNode, Topology};
use super::{Applied, ExchangeDeclaration, HostedExchange, Result, Vhost, VhostError};
use crate::exchange::Router;
use crate::message::Value;
use crate::queue::arguments::check_same;
use crate::resource::{Resource, ResourceKind};
use crate::services::{Numbered, Section};
use crate::store::OwnerId;

/// Name, type, and whether it is internal.
const BUILT_IN: [(&str, &str, bool); 7] = [
    ("", "direct", false),
    ("amq.direct", "direct", false),
    ("amq.fanout", "fanout", false),
    ("amq.topic", "topic", false),
    ("amq.headers", "headers", false),
    ("amq.match", "headers", false),
    ("amq.rabbitmq.trace", "topic", true),
];

/// RabbitMQ has this one in `/` alone. Nothing is published to it here, but it can be bound to.
const LOG_EXCHANGE: (&str, &str, bool) = ("amq.rabbitmq.log", "topic", true);

pub fn check_not_default(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(VhostError::DefaultExchange.into());
    }
    Ok(())
}

impl ExchangeDeclaration {
    /// The exchanges that a virtual host of this name has from the start.
    pub fn built_in(vhost: &str) -> impl Iterator<Item = Self> + use<> {
        BUILT_IN.into_iter().chain((vhost == "/").then_some(LOG_EXCHANGE)).map(|(name, type_name, internal)| Self {
            name: name.into(),
            type_name: type_name.into(),
            durable: true,
            internal,
            ..Self::default()
        })
    }

    /// Checks the declaration of an exchange that does not exist yet. `what` names it in errors.
    pub fn check_new(&self, what: &Resource) -> Result<()> {
        check_not_default(&self.name)?;
        Router::<Destination>::new(self.routing(what)?, self.arguments.view())?;
        check_unreserved(ResourceKind::Exchange, &self.name)?;
        self.check_arguments(what)
    }

    /// Checks that a redeclaration agrees with `current`.
    pub fn check_equivalent(&self, current: &Self, what: &Resource) -> Result<()> {
        check_not_default(&self.name)?;
        self.routing(what)?;
        let flags = |exchange: &Self| {
            [("durable", exchange.durable), ("auto_delete", exchange.auto_delete), ("internal", exchange.internal)]
        };
        check_same("type", Some(Value::text(&current.type_name)), Some(Value::text(&self.type_name)), what)?;
        for ((name, current), (_, received)) in flags(current).into_iter().zip(flags(self)) {
            check_same(name, Some(Value::Bool(current)), Some(Value::Bool(received)), what)?;
        }
        let mut names =
            ["alternate-exchange", "x-delayed-type"].into_iter().chain(ARGUMENTS.iter().map(|(name, _)| *name));
        Ok(names.try_for_each(|name| check_same(name, current.arguments.get(name), self.arguments.get(name), what))?)
    }
}

impl Topology {
    pub(super) fn add_exchange(&mut self, node: ExchangeNode) {
        self.exchange_ids.insert(node.exchange.name.clone(), node.exchange.id);
        self.exchanges.insert(node.exchange.id, node);
    }
}

impl Vhost {
    /// Adds those that it lacks, before any client can use it.
    pub(super) fn add_built_in_exchanges(&self) {
        let policies = self.catalog.lock().policies.clone();
        let mut topology = self.topology.write();
        for declaration in ExchangeDeclaration::built_in(&self.name) {
            if topology.exchange(&declaration.name).is_none() {
                let applied = policies.applied_to(Subject::Exchange, &declaration.name);
                topology.add_exchange(
                    self.create_exchange(declaration, applied).expect("the built-in declarations are valid"),
                );
            }
        }
    }

    /// Makes and stores an exchange that is not yet in the graph.
    fn create_exchange(&self, declaration: ExchangeDeclaration, applied: Applied) -> Result<ExchangeNode> {
        let node = self.exchange_node(self.services.store.new_owner(), declaration, applied)?;
        let exchange = &node.exchange;
        if exchange.durable {
            let record = Numbered { id: exchange.id, definition: &***exchange };
            self.define(Section::Exchanges, exchange.id.to_be_bytes(), Some(record));
        }
        Ok(node)
    }

    pub(super) fn exchange_node(
        &self,
        id: OwnerId,
        declaration: ExchangeDeclaration,
        applied: Applied,
    ) -> Result<ExchangeNode> {
        let routing = declaration.routing(&self.resource(ResourceKind::Exchange, &declaration.name))?;
        let router = Router::new(routing, declaration.arguments.view())?;
        let settings = ExchangeSettings::new(&declaration, &applied);
        let exchange = HostedExchange::new(self, id, routing, declaration, applied, settings.clone());
        Ok(ExchangeNode { exchange, sources: Default::default(), router, settings })
    }

    /// Creates an exchange, or checks that the one that exists is the same. Returns whether it is new.
    /// `may_create` is asked only if it is, and nobody can create it meanwhile.
    pub fn declare_exchange(
        &self,
        declaration: ExchangeDeclaration,
        may_create: impl FnOnce(&ExchangeDeclaration) -> Result<()>,
    ) -> Result<bool> {
        let what = self.resource(ResourceKind::Exchange, &declaration.name);
        let existing = || self.topology().exchange(&declaration.name).map(|node| node.exchange.clone());
        if let Some(exchange) = existing() {
            return declaration.check_equivalent(&exchange, &what).map(|()| false);
        }
        let catalog = self.lock_catalog();
        if let Some(exchange) = existing() {
            return declaration.check_equivalent(&exchange, &what).map(|()| false);
        } else if self.is_deleted() {
            return Err(self.not_found(ResourceKind::Exchange, &declaration.name));
        }
        may_create(&declaration)?;
        declaration.check_new(&what)?;
        let applied = catalog.policies.applied_to(Subject::Exchange, &declaration.name);
        let node = self.create_exchange(declaration, applied)?;
        catalog.topology_mut().add_exchange(node);
        self.note_new_routes();
        Ok(true)
    }

    /// Deletes an exchange with its bindings and whatever it holds. Returns whether it existed.
    pub fn delete_exchange(&self, name: &str, if_unused: bool) -> Result<bool> {
        let what = self.resource(ResourceKind::Exchange, name);
        check_not_default(name)?;
        if name.starts_with("amq.") {
            return Err(VhostError::BuiltInExchange(what).into());
        }
        let catalog = self.lock_catalog();
        let found = self.topology().exchange(name).map(|node| (node.exchange.id, node.router.is_empty()));
        let Some((id, is_unused)) = found else { return Ok(false) };
        if if_unused && !is_unused {
            return Err(VhostError::InUse(what).into());
        }
        catalog.remove_destination(Destination::Exchange(id));
        Ok(true)
    }
}
