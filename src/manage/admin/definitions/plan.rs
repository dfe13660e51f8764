//! Reads a file of definitions, and checks it against itself and the running broker.
//!
//! As in RabbitMQ, a queue or an exchange that exists stays as it is, and names that begin with
//! `amq.` are the broker's own and are ignored. One that does not say otherwise is durable.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde_json::Value as Json;

use crate::broker::Broker;
use crate::broker::access::{AccessChange, Permissions, TopicPermissions, User};
use crate::exchange::Router;
use crate::limits::Limits;
use crate::manage::admin::bindings::BindingSpec;
use crate::manage::admin::exchanges::ExchangeSpec;
use crate::manage::admin::input::{self, Object, convert};
use crate::manage::admin::parameters::{Component, check_global, vhost_limits};
use crate::manage::admin::policies::PolicySpec;
use crate::manage::admin::queues::QueueSpec;
use crate::manage::admin::users::UserSpec;
use crate::manage::admin::vhosts::VhostSpec;
use crate::manage::admin::{Error, PolicyKind, Result};
use crate::protocol::amqp091::codec::ProtocolError;
use crate::resource::{Resource, ResourceKind};
use crate::vhost::{Binding, ExchangeDeclaration, Policy, Profile, QueueDeclaration, Vhost, VhostError};

/// What is to be put in one virtual host.
#[derive(Default)]
pub struct VhostImport {
    name: String,
    existing: Option<Arc<Vhost>>,
    /// The profile as it will be after the import.
    profile: Profile,
    pub spec: Option<VhostSpec>,
    pub limits: Option<Limits>,
    pub policies: Vec<Policy>,
    /// Only the new ones.
    pub exchanges: BTreeMap<Arc<str>, ExchangeDeclaration>,
    pub queues: BTreeMap<Arc<str>, QueueDeclaration>,
    pub bindings: Vec<Binding>,
}

impl VhostImport {
    fn of(name: &str, existing: Option<Arc<Vhost>>) -> Self {
        Self {
            name: name.into(),
            profile: existing.as_ref().map(|vhost| vhost.profile()).unwrap_or_default(),
            existing,
            ..Self::default()
        }
    }

    fn exchange(&self, name: &str) -> Result<ExchangeDeclaration> {
        let existing = || match &self.existing {
            Some(vhost) => vhost.exchange(name).ok().map(|exchange| ExchangeDeclaration::clone(&exchange)),
            None => ExchangeDeclaration::built_in(&self.name).find(|exchange| *exchange.name == *name),
        };
        self.exchanges.get(name).cloned().or_else(existing).ok_or_else(|| {
            Error::Invalid(format!(
                "there is no exchange '{name}' in the file or the broker (rabbitmqctl leaves internal exchanges out \
                 of its exports: declare it first, or export over HTTP)"
            ))
        })
    }

    fn has_queue(&self, name: &str) -> bool {
        self.queues.contains_key(name) || self.existing.as_ref().is_some_and(|vhost| vhost.queue(name).is_ok())
    }
}

#[derive(Default)]
pub struct ImportPlan {
    pub vhosts: BTreeMap<String, VhostImport>,
    pub users: BTreeSet<String>,
    pub access: Vec<AccessChange>,
    pub globals: Vec<(String, Json)>,
}

struct ImportReader<'a> {
    broker: &'a Broker,
    /// The virtual host that takes everything, whatever the entries say.
    only: Option<&'a str>,
    /// `rabbitmqctl` writes the objects in global parameters as lists of pairs.
    by_rabbitmqctl: bool,
    plan: ImportPlan,
}

type ImportSection<'a> = (&'static str, fn(&mut ImportReader<'a>, &Json) -> Result<()>);

impl ImportPlan {
    pub fn read<'a>(broker: &'a Broker, only: Option<&'a str>, bytes: &[u8]) -> Result<Self> {
        // Each may refer to those before it. The first five are not part of any one virtual host.
        let sections: [ImportSection<'a>; 10] = [
            ("users", ImportReader::user),
            ("vhosts", ImportReader::vhost),
            ("permissions", ImportReader::permissions),
            ("topic_permissions", ImportReader::topic_permissions),
            ("global_parameters", ImportReader::global_parameter),
            ("parameters", ImportReader::parameter),
            ("policies", ImportReader::policy),
            ("exchanges", ImportReader::exchange),
            ("queues", ImportReader::queue),
            ("bindings", ImportReader::binding),
        ];
        if bytes.trim_ascii().is_empty() {
            return Err(Error::invalid("the file is empty"));
        }
        let file: Object = input::parse(bytes)?;
        check_keys(&file, &sections.map(|(name, _)| name))?;
        let by_rabbitmqctl = file.contains_key("rabbit_version") && !file.contains_key("product_name");
        let mut reader = ImportReader { broker, only, by_rabbitmqctl, plan: Self::default() };
        for (section, read) in &sections[if only.is_some() { 5 } else { 0 }..] {
            let Some(entries) = file.get(*section).filter(|entries| !entries.is_null()) else { continue };
            let entries = entries.as_array().ok_or_else(|| Error::Invalid(format!("{section}: expected a list")))?;
            for (index, entry) in entries.iter().enumerate() {
                let read = if entry.is_object() {
                    read(&mut reader, entry)
                } else {
                    Err(Error::invalid("expected an object"))
                };
                read.map_err(|error| locate_error(section, index, entry, &error))?;
            }
        }
        Ok(reader.plan)
    }
}

/// Exports carry notes beside their sections, so only a key that looks like a misspelt section is refused.
fn check_keys(file: &Object, sections: &[&str]) -> Result<()> {
    let is_stray = |(key, value): &(&String, &Json)| {
        !sections.contains(&key.as_str())
            && value.as_array().is_some_and(|list| list.first().is_some_and(Json::is_object))
    };
    match file.iter().find(is_stray) {
        Some((key, _)) => {
            Err(Error::Invalid(format!("unknown section '{key}': expected one of {}", sections.join(", "))))
        }
        None => Ok(()),
    }
}

/// Adds to an error the entry that caused it.
fn locate_error(section: &str, index: usize, entry: &Json, error: &Error) -> Error {
    let fields = ["name", "user", "source", "destination", "vhost"].into_iter();
    let names: Vec<_> = fields.filter_map(|field| Some(format!("{field} '{}'", entry[field].as_str()?))).collect();
    let reason = error.to_string().replace("\n\n", ": ");
    Error::Invalid(format!("{section}[{index}] ({}): {}", names.join(", "), reason.trim_end()))
}

fn text<'e>(entry: &'e Json, field: &str) -> Result<&'e str> {
    entry[field].as_str().ok_or_else(|| Error::Invalid(format!("'{field}' is missing, or not a string")))
}

fn is_reserved(name: &str) -> bool {
    name.starts_with("amq.")
}

fn warn_if_different(checked: Result<(), Box<VhostError>>) {
    if let Err(difference) = checked.map_err(ProtocolError::from) {
        tracing::warn!(
            reason = &*crate::log::clip(&difference.text),
            "a definition differs from what exists, which is kept"
        );
    }
}

impl ImportReader<'_> {
    /// The virtual host that an entry belongs to.
    fn contents(&mut self, entry: &Json) -> Result<&mut VhostImport> {
        let name = self.only.map_or_else(|| text(entry, "vhost"), Ok)?;
        let existing = self.broker.vhost(name);
        if existing.is_none() && !self.plan.vhosts.contains_key(name) {
            return Err(Error::Invalid(format!("there is no virtual host '{name}' in the file or the broker")));
        }
        Ok(self.plan.vhosts.entry(name.into()).or_insert_with(|| VhostImport::of(name, existing)))
    }

    fn user(&mut self, entry: &Json) -> Result<()> {
        let name = text(entry, "name")?;
        let limits = self.broker.access().user(name).map(|user| user.limits.clone()).unwrap_or_default();
        let user = convert::<UserSpec>(entry)?.apply(User { name: name.into(), limits, ..User::default() })?;
        self.plan.users.insert(name.into());
        self.plan.access.push(AccessChange::PutUser(user));
        Ok(())
    }

    fn vhost(&mut self, entry: &Json) -> Result<()> {
        let name = text(entry, "name")?;
        input::name("virtual host's name", name)?;
        // Its fields are at the top, in `metadata`, or in both.
        let mut fields = input::as_object(entry["metadata"].clone())
            .ok_or_else(|| Error::invalid("metadata: expected an object"))?;
        let given =
            entry.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null() && *value != "undefined");
        fields.extend(given.map(|(name, value)| (name.clone(), value.clone())));
        let spec = convert::<VhostSpec>(&fields.into())?;
        let limits = vhost_limits(entry["limits"].clone())?;
        let contents =
            self.plan.vhosts.entry(name.into()).or_insert_with(|| VhostImport::of(name, self.broker.vhost(name)));
        spec.clone().apply(&mut contents.profile);
        contents.spec = Some(spec);
        contents.limits = Some(limits).filter(|limits| !limits.0.is_empty());
        Ok(())
    }

    fn grant(&mut self, entry: &Json, change: AccessChange) -> Result<()> {
        self.contents(entry)?;
        let user = text(entry, "user")?;
        if !self.plan.users.contains(user) && self.broker.access().user(user).is_none() {
            return Err(Error::Invalid(format!("there is no user '{user}' in the file or the broker")));
        }
        self.plan.access.push(change);
        Ok(())
    }

    fn permissions(&mut self, entry: &Json) -> Result<()> {
        self.grant(entry, AccessChange::PutPermissions(convert::<Permissions>(entry)?))
    }

    fn topic_permissions(&mut self, entry: &Json) -> Result<()> {
        self.grant(entry, AccessChange::PutTopicPermissions(convert::<TopicPermissions>(entry)?))
    }

    fn global_parameter(&mut self, entry: &Json) -> Result<()> {
        let name = text(entry, "name")?;
        let value = entry.get("value").ok_or_else(|| Error::invalid("'value' is missing"))?;
        let pairs = input::as_object(value.clone()).filter(|object| self.by_rabbitmqctl && !object.is_empty());
        check_global(name, value)?;
        // This one tells RabbitMQ's clusters apart, and is not a setting.
        if name != "internal_cluster_id" {
            self.plan.globals.push((name.into(), pairs.map_or_else(|| value.clone(), Json::from)));
        }
        Ok(())
    }

    fn parameter(&mut self, entry: &Json) -> Result<()> {
        let contents = self.contents(entry)?;
        let value = &entry["value"];
        match Component::named(text(entry, "component")?)? {
            Component::Limits => contents.limits = Some(vhost_limits(value.clone())?),
            Component::Policies(kind) => {
                let value =
                    input::as_object(value.clone()).ok_or_else(|| Error::invalid("value: expected an object"))?;
                contents.policies.push(convert::<PolicySpec>(&value.into())?.check(kind, text(entry, "name")?)?);
            }
        }
        Ok(())
    }

    fn policy(&mut self, entry: &Json) -> Result<()> {
        let policy = convert::<PolicySpec>(entry)?.check(PolicyKind::Policy, text(entry, "name")?)?;
        self.contents(entry)?.policies.push(policy);
        Ok(())
    }

    fn exchange(&mut self, entry: &Json) -> Result<()> {
        let name = text(entry, "name")?;
        let contents = self.contents(entry)?;
        if name.is_empty() || is_reserved(name) {
            return Ok(());
        }
        text(entry, "type")?;
        let mut spec = convert::<ExchangeSpec>(entry)?;
        spec.durable.get_or_insert(true);
        let declaration = spec.declaration(name)?;
        let what = Resource::without_vhost(ResourceKind::Exchange, name);
        declaration.check_new(&what)?;
        match contents.exchange(name) {
            Ok(earlier) if contents.exchanges.contains_key(name) => declaration.check_equivalent(&earlier, &what)?,
            Ok(existing) => warn_if_different(declaration.check_equivalent(&existing, &what)),
            Err(_) => {
                contents.exchanges.insert(name.into(), declaration);
            }
        }
        Ok(())
    }

    fn queue(&mut self, entry: &Json) -> Result<()> {
        let name = text(entry, "name")?;
        let contents = self.contents(entry)?;
        if is_reserved(name) {
            return Ok(());
        }
        let mut spec = convert::<QueueSpec>(entry)?;
        spec.durable.get_or_insert(true);
        // rabbitmqctl gives the type a field of its own.
        if let Some(kind) = entry["type"].as_str().filter(|kind| !kind.is_empty()) {
            spec.arguments.entry(crate::arguments::QUEUE_TYPE.name()).or_insert(input::queue_type_name(kind).into());
        }
        let declaration = spec.declaration(name)?;
        let what = Resource::without_vhost(ResourceKind::Queue, name);
        let default_type = contents.profile.default_queue_type;
        if let Some(existing) = contents.existing.as_ref().filter(|vhost| vhost.queue(name).is_ok()) {
            warn_if_different(existing.check_queue(&declaration, default_type).map(drop));
            return Ok(());
        }
        declaration.check_new(declaration.queue_type(default_type, &what)?, &what)?;
        let identity = |queue: &QueueDeclaration| (queue.durable, queue.auto_delete, queue.arguments.clone());
        let wanted = identity(&declaration);
        // As in RabbitMQ, the first of two definitions holds.
        if identity(contents.queues.entry(name.into()).or_insert(declaration)) != wanted {
            tracing::warn!(queue = name, "the file defines a queue twice, in different ways: keeping the first");
        }
        let count = contents.queues.len() + contents.existing.as_ref().map_or(0, |vhost| vhost.queue_count());
        match contents.limits.as_ref().unwrap_or(&contents.profile.limits).get("max-queues") {
            Some(limit) if count as u64 > limit => {
                Err(Error::Invalid(format!("queue limit in vhost '{}' ({limit}) is reached", contents.name)))
            }
            _ => Ok(()),
        }
    }

    fn binding(&mut self, entry: &Json) -> Result<()> {
        let source = text(entry, "source")?;
        let destination = text(entry, "destination")?;
        let contents = self.contents(entry)?;
        let kind = match entry["destination_type"].as_str() {
            Some("queue") => ResourceKind::Queue,
            Some("exchange") => ResourceKind::Exchange,
            _ => return Err(Error::invalid("'destination_type' must be queue or exchange")),
        };
        let binding = convert::<BindingSpec>(entry)?.binding(source, (kind, destination))?;
        match kind {
            ResourceKind::Exchange => drop(contents.exchange(destination)?),
            // Every queue has its binding from the default exchange.
            ResourceKind::Queue if source.is_empty() => return Ok(()),
            ResourceKind::Queue if contents.has_queue(destination) => {}
            ResourceKind::Queue if is_reserved(destination) => return Ok(()),
            ResourceKind::Queue => {
                return Err(Error::Invalid(format!("there is no queue '{destination}' in the file or the broker")));
            }
        }
        binding.check_ends()?;
        let exchange = contents.exchange(source)?;
        let routing = exchange.routing(&Resource::without_vhost(ResourceKind::Exchange, source))?;
        Router::<()>::new(routing, exchange.arguments.view())?.check_binding(&binding.key, binding.arguments.view())?;
        contents.bindings.push(binding);
        Ok(())
    }
}
