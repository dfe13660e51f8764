//! Declaring and deleting exchanges.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::hosted::HostedExchange;
use super::settings::ExchangeSettings;
use crate::arguments::{self, ArgumentTarget, Sources, ValueProblem};
use crate::exchange::{ExchangeType, Router};
use crate::ids::OwnerId;
use crate::message::{FieldTable, Table, Value};
use crate::queue::dedup;
use crate::resource::{Resource, ResourceKind};
use crate::services::{Numbered, Section, SystemExchange};
use crate::vhost::queues::declare::check_unreserved;
use crate::vhost::topology::{Destination, ExchangeNode, Topology};
use crate::vhost::{Applied, Result, Vhost, VhostError};

/// The exchange types of RabbitMQ's plugins for delayed messages and for deduplication.
pub const DELAYED_EXCHANGE_TYPE: &str = "x-delayed-message";

const DEDUPLICATING_TYPE: &str = "x-message-deduplication";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ExchangeDeclaration {
    pub name: Arc<str>,
    /// The type as declared, which may be more than a way of routing.
    pub type_name: Box<str>,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: FieldTable,
}

impl ExchangeDeclaration {
    pub const DELAYED_TYPE: &str = DELAYED_EXCHANGE_TYPE;
    /// The types that are more than a way of routing.
    pub const OTHER_TYPES: [&str; 2] = [DELAYED_EXCHANGE_TYPE, DEDUPLICATING_TYPE];

    /// How it routes. `what` names it in errors.
    pub fn routing(&self, what: &Resource) -> Result<ExchangeType> {
        match &*self.type_name {
            _ if self.has_deduplicating_type() => Ok(ExchangeType::Fanout),
            DELAYED_EXCHANGE_TYPE => {
                let kind =
                    arguments::DELAYED_TYPE.get(self.arguments.view()).and_then(|name| ExchangeType::from_name(&name));
                kind.ok_or_else(|| ValueProblem::UnknownExchangeType.of(arguments::DELAYED_TYPE.name(), what).into())
            }
            name => ExchangeType::from_name(name).ok_or_else(|| VhostError::UnknownExchangeType(name.into()).into()),
        }
    }

    pub fn check_arguments(&self, what: &Resource) -> Result<()> {
        arguments::check_exchange(self.arguments.view(), what)?;
        let sources = Sources { arguments: self.arguments.view(), policy: Table::default(), kind: None };
        // No message stays in an exchange, so its keys need a time or a size to bound them.
        if self.deduplicates(sources) && dedup::Rule::new(sources).follows_message() {
            return Err(ValueProblem::UnboundedDeduplication.of(arguments::MESSAGE_DEDUPLICATION.name(), what).into());
        }
        Ok(())
    }

    pub fn deduplicates(&self, sources: Sources<'_>) -> bool {
        self.has_deduplicating_type() || sources.get_or_default(arguments::MESSAGE_DEDUPLICATION)
    }

    /// Whether it has the deduplicating type, or is a delayed exchange that routes as one of that type.
    pub(super) fn has_deduplicating_type(&self) -> bool {
        match &*self.type_name {
            DELAYED_EXCHANGE_TYPE => {
                arguments::DELAYED_TYPE.get(self.arguments.view()).as_deref() == Some(DEDUPLICATING_TYPE)
            }
            name => name == DEDUPLICATING_TYPE,
        }
    }
}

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

pub fn check_not_default(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(VhostError::DefaultExchange.into());
    }
    Ok(())
}

impl ExchangeDeclaration {
    /// The exchanges that a virtual host has from the start. One virtual host `has_events`.
    pub fn built_in(has_events: bool) -> impl Iterator<Item = Self> {
        let system = SystemExchange::ALL.into_iter().filter(move |_| has_events);
        BUILT_IN.into_iter().chain(system.map(|exchange| (exchange.name(), "topic", true))).map(
            |(name, type_name, internal)| Self {
                name: name.into(),
                type_name: type_name.into(),
                durable: true,
                internal,
                ..Self::default()
            },
        )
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
        arguments::check_same("type", Value::text(&current.type_name), Value::text(&self.type_name), what)?;
        let check_flag =
            |name, current, received| arguments::check_same(name, Value::Bool(current), Value::Bool(received), what);
        check_flag("durable", current.durable, self.durable)?;
        check_flag("auto_delete", current.auto_delete, self.auto_delete)?;
        check_flag("internal", current.internal, self.internal)?;
        Ok(arguments::check_equivalent(
            ArgumentTarget::Exchange,
            current.arguments.view(),
            self.arguments.view(),
            what,
        )?)
    }
}

impl Topology {
    pub(in crate::vhost) fn add_exchange(&mut self, node: ExchangeNode) {
        self.exchange_ids.insert(node.exchange.name.clone(), node.exchange.id);
        self.exchanges.insert(node.exchange.id, node);
    }
}

impl Vhost {
    /// Adds the built-in exchanges that the virtual host lacks. No client may be using it yet.
    pub(in crate::vhost) fn add_built_in_exchanges(&self) {
        let policies = self.catalog.lock().policies.clone();
        let mut topology = self.topology.write();
        for declaration in ExchangeDeclaration::built_in(self.name == self.services.events.vhost) {
            if topology.exchange(&declaration.name).is_none() {
                let applied = policies.applied_to(ArgumentTarget::Exchange, &declaration.name);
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
        if exchange.is_stored {
            let record = Numbered { id: exchange.id, definition: &exchange.declaration };
            self.store_definition(Section::Exchanges, &exchange.id.to_be_bytes(), &record);
        }
        self.report_exchange_created(exchange);
        Ok(node)
    }

    pub(in crate::vhost) fn exchange_node(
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
        // A redeclaration has needed no lock so far. Another client may create the exchange before this one has it.
        let catalog = self.lock_catalog();
        if let Some(exchange) = existing() {
            return declaration.check_equivalent(&exchange, &what).map(|()| false);
        } else if self.is_deleted() {
            return Err(self.not_found(ResourceKind::Exchange, &declaration.name));
        }
        may_create(&declaration)?;
        declaration.check_new(&what)?;
        let applied = catalog.policies.applied_to(ArgumentTarget::Exchange, &declaration.name);
        let node = self.create_exchange(declaration, applied)?;
        catalog.topology_mut().add_exchange(node);
        self.note_new_routes();
        Ok(true)
    }

    /// Deletes an exchange with its bindings and whatever it holds. Returns whether it existed.
    pub fn delete_exchange(&self, name: &str, if_unused: bool) -> Result<bool> {
        let catalog = self.lock_catalog();
        let Some(id) = self.check_exchange_deletion(name, if_unused)? else { return Ok(false) };
        catalog.remove_destination(Destination::Exchange(id));
        Ok(true)
    }

    /// Fails as deleting the exchange would. Returns its id, if it exists.
    pub fn check_exchange_deletion(&self, name: &str, if_unused: bool) -> Result<Option<OwnerId>> {
        let what = self.resource(ResourceKind::Exchange, name);
        check_not_default(name)?;
        if name.starts_with("amq.") {
            return Err(VhostError::BuiltInExchange(what).into());
        }
        match self.topology().exchange(name) {
            Some(node) if if_unused && !node.router.is_empty() => Err(VhostError::InUse(what).into()),
            found => Ok(found.map(|node| node.exchange.id)),
        }
    }
}
