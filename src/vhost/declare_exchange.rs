//! Declaring and deleting exchanges.

use std::sync::Arc;

use super::declare_queue::check_unreserved;
use super::definitions::Numbered;
use super::hosted_exchange::{ARGUMENTS, ExchangeSettings};
use super::policy::Subject;
use super::topology::{Destination, ExchangeNode, Topology};
use super::{Change, ExchangeDeclaration, HostedExchange, Result, Section, Vhost};
use crate::codec::{ProtocolError, ReplyCode, Value};
use crate::exchange::Router;
use crate::queue::arguments::check_same;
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

pub fn check_not_default(name: &str) -> Result<()> {
    if name.is_empty() {
        return Err(ReplyCode::AccessRefused.because("operation not permitted on the default exchange"));
    }
    Ok(())
}

impl ExchangeDeclaration {
    /// The exchanges that every virtual host has.
    pub fn built_in() -> impl Iterator<Item = Self> {
        BUILT_IN.into_iter().map(|(name, type_name, internal)| Self {
            name: name.into(),
            type_name: type_name.into(),
            durable: true,
            internal,
            ..Self::default()
        })
    }

    /// Checks the declaration of an exchange that does not exist yet. `what` names it in errors.
    pub fn check_new(&self, what: &str) -> Result<()> {
        check_not_default(&self.name)?;
        Router::<Destination>::new(self.routing(what)?, self.arguments.view())?;
        check_unreserved("exchange", &self.name)?;
        self.check_arguments(what)
    }

    /// Checks that a redeclaration agrees with `current`.
    pub fn check_equivalent(&self, current: &Self, what: &str) -> Result<()> {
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
        names.try_for_each(|name| check_same(name, current.arguments.get(name), self.arguments.get(name), what))
    }
}

impl Vhost {
    pub(super) fn add_built_in_exchanges(&self) {
        let mut topology = self.topology.write();
        for declaration in ExchangeDeclaration::built_in() {
            self.create_exchange(&mut topology, declaration).expect("the built-in declarations are valid");
        }
    }

    fn create_exchange(&self, topology: &mut Topology, declaration: ExchangeDeclaration) -> Result<()> {
        let exchange = self.add_exchange(topology, self.services.store.new_owner(), declaration)?;
        if exchange.durable {
            self.define(
                Section::Exchanges,
                exchange.id.to_be_bytes(),
                Some(Numbered { id: exchange.id, definition: &**exchange }),
            );
        }
        Ok(())
    }

    pub(super) fn add_exchange(
        &self,
        topology: &mut Topology,
        id: OwnerId,
        declaration: ExchangeDeclaration,
    ) -> Result<Arc<HostedExchange>> {
        let routing = declaration.routing(&self.describe("exchange", &declaration.name))?;
        let router = Router::new(routing, declaration.arguments.view())?;
        let applied = topology.applied_to(Subject::Exchange, &declaration.name);
        let settings = ExchangeSettings::new(&declaration, &applied);
        let exchange = HostedExchange::new(self, id, routing, declaration, applied);
        topology.exchange_ids.insert(exchange.name.clone(), id);
        topology
            .exchanges
            .insert(id, ExchangeNode { exchange: exchange.clone(), sources: Default::default(), router, settings });
        Ok(exchange)
    }
}

impl Change<'_> {
    /// Creates an exchange, or checks that the one that exists is the same. Returns whether it is new.
    pub fn declare_exchange(&mut self, declaration: ExchangeDeclaration) -> Result<bool> {
        let (vhost, what) = (self.vhost, self.vhost.describe("exchange", &declaration.name));
        self.enter();
        let mut topology = vhost.topology.write();
        if let Some(node) = topology.exchange(&declaration.name) {
            return declaration.check_equivalent(&node.exchange, &what).map(|()| false);
        } else if topology.deleted {
            return Err(vhost.not_found("exchange", &declaration.name));
        }
        declaration.check_new(&what)?;
        vhost.create_exchange(&mut topology, declaration).map(|()| true)
    }

    /// Deletes an exchange with its bindings and whatever it holds. Returns whether it existed.
    pub fn delete_exchange(&mut self, name: &str, if_unused: bool) -> Result<bool> {
        let (vhost, what) = (self.vhost, self.vhost.describe("exchange", name));
        check_not_default(name)?;
        if name.starts_with("amq.") {
            return Err(ReplyCode::AccessRefused.because(format!("deletion of system {what} not allowed")));
        }
        self.enter();
        let mut topology = vhost.topology.write();
        let Some(node) = topology.exchange(name) else { return Ok(false) };
        if if_unused && !node.router.is_empty() {
            return Err(ProtocolError::precondition(format!("{what} in use")));
        }
        let id = node.exchange.id;
        vhost.remove_destination(&mut topology, Destination::Exchange(id));
        Ok(true)
    }
}
