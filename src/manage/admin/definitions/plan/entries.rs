//! Reads each kind of entry into the plan.
//!
//! As in RabbitMQ, a queue or an exchange that exists stays as it is, and names that begin with
//! `amq.` are the broker's own and are ignored. One that does not say otherwise is durable.

use serde_json::Value as Json;

use super::{EntryOutcome, ImportReader, VhostImport};
use crate::broker::access::{AccessChange, Permissions, TopicPermissions, User};
use crate::exchange::Router;
use crate::manage::admin::bindings::BindingSpec;
use crate::manage::admin::definitions::mirroring;
use crate::manage::admin::error_text;
use crate::manage::admin::exchanges::ExchangeSpec;
use crate::manage::admin::input::{self, convert};
use crate::manage::admin::parameters::{Component, bridge_parameter, check_global, vhost_limits};
use crate::manage::admin::policies::PolicySpec;
use crate::manage::admin::queues::QueueSpec;
use crate::manage::admin::users::UserSpec;
use crate::manage::admin::vhosts::VhostSpec;
use crate::manage::admin::{Error, PolicyKind, Result};
use crate::resource::{Resource, ResourceKind};
use crate::vhost::{Profile, QueueDeclaration, VhostError};

const RESERVED: &str = "it is left out, since names that begin with amq. are the broker's own";

fn text<'e>(entry: &'e Json, field: &str) -> Result<&'e str> {
    entry[field].as_str().ok_or_else(|| Error::Invalid(format!("'{field}' is missing, or not a string")))
}

fn is_reserved(name: &str) -> bool {
    name.starts_with("amq.")
}

impl ImportReader<'_> {
    fn skip(&mut self, reason: String) -> EntryOutcome {
        self.notes.push(reason);
        EntryOutcome::Skipped
    }

    /// For an entry that has been `compared` with the queue or exchange that exists.
    fn keep_existing(&mut self, compared: Result<(), Box<VhostError>>) -> EntryOutcome {
        let Err(error) = compared else { return EntryOutcome::Unchanged };
        let how = error_text::of_difference(&error).map(|how| format!(": {how}")).unwrap_or_default();
        self.skip(format!("it differs from what exists, which is kept{how}"))
    }

    /// The virtual host that an entry belongs to.
    fn contents(&mut self, entry: &Json) -> Result<&mut VhostImport> {
        let name = self.only.map_or_else(|| text(entry, "vhost"), Ok)?;
        if self.broker.vhost(name).is_none() && !self.plan.vhosts.contains_key(name) {
            return Err(Error::Invalid(format!("there is no virtual host '{name}' in the file or the broker")));
        }
        Ok(self.plan.vhosts.entry(name.into()).or_insert_with(|| VhostImport::of(name, self.broker)))
    }

    pub(super) fn user(&mut self, entry: &Json) -> Result<EntryOutcome> {
        let name = text(entry, "name")?;
        let limits = self.broker.access().user(name).map(|user| user.limits.clone()).unwrap_or_default();
        let user = convert::<UserSpec>(entry)?.apply(User { name: name.into(), limits, ..User::default() })?;
        let outcome = EntryOutcome::of(self.broker.access().user(name).as_deref(), &user);
        self.plan.users.insert(name.into());
        self.plan.access.push(AccessChange::PutUser(user));
        Ok(outcome)
    }

    pub(super) fn vhost(&mut self, entry: &Json) -> Result<EntryOutcome> {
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
        let contents = self.plan.vhosts.entry(name.into()).or_insert_with(|| VhostImport::of(name, self.broker));
        spec.clone().apply(&mut contents.profile, self.broker.default_queue_type());
        contents.spec = Some(spec);
        contents.limits = Some(limits).filter(|limits| !limits.0.is_empty()).or(contents.limits.take());
        let limits = contents.limits.as_ref().unwrap_or(&contents.profile.limits).clone();
        let current = contents.existing.as_ref().map(|vhost| vhost.profile());
        Ok(EntryOutcome::of(current.as_ref(), &Profile { limits, ..contents.profile.clone() }))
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

    pub(super) fn permissions(&mut self, entry: &Json) -> Result<EntryOutcome> {
        let new = convert::<Permissions>(entry)?;
        let current = self.broker.access().grant(&new.user, &new.vhost);
        let outcome = EntryOutcome::of(current.as_ref().map(|grant| grant.permissions()), &new);
        self.grant(entry, AccessChange::PutPermissions(new))?;
        Ok(outcome)
    }

    pub(super) fn topic_permissions(&mut self, entry: &Json) -> Result<EntryOutcome> {
        let new = convert::<TopicPermissions>(entry)?;
        let outcome = EntryOutcome::of(self.broker.access().topic_grant(&new.user, &new.vhost, &new.exchange), &new);
        self.grant(entry, AccessChange::PutTopicPermissions(new))?;
        Ok(outcome)
    }

    pub(super) fn global_parameter(&mut self, entry: &Json) -> Result<EntryOutcome> {
        let name = text(entry, "name")?;
        let value = entry.get("value").ok_or_else(|| Error::invalid("'value' is missing"))?;
        let pairs = input::as_object(value.clone()).filter(|object| self.by_rabbitmqctl && !object.is_empty());
        check_global(name, value)?;
        // These are RabbitMQ's notes about itself, and not settings.
        if ["internal_cluster_id", "imported_definition_hash_value"].contains(&name) {
            return Ok(EntryOutcome::Unchanged);
        }
        let value = pairs.map_or_else(|| value.clone(), Json::from);
        let outcome = EntryOutcome::of(self.broker.globals.get(name).as_ref(), &value);
        self.plan.globals.push((name.into(), value));
        Ok(outcome)
    }

    pub(super) fn parameter(&mut self, entry: &Json) -> Result<EntryOutcome> {
        let value = entry["value"].clone();
        self.contents(entry)?;
        let component = text(entry, "component")?;
        match Component::named(component)? {
            Component::Limits => {
                let contents = self.contents(entry)?;
                let current = Some(&contents.profile.limits).filter(|limits| !limits.0.is_empty());
                Ok(EntryOutcome::of(current, &*contents.limits.insert(vhost_limits(value)?)))
            }
            Component::Policies(kind) => {
                let value = input::as_object(value).ok_or_else(|| Error::invalid("value: expected an object"))?;
                self.add_policy(kind, entry, &value.into())
            }
            Component::Bridge => {
                // Only administrators import, and an import can grant any permission. So a link that names no user is not limited.
                let set_by = entry["set_by"].as_str().map(String::from);
                let parameter = bridge_parameter(component, text(entry, "name")?, value, set_by)?;
                if let Err(fault) = crate::bridge::check_definition(&parameter) {
                    self.notes.push(format!("{component}: it is stored, but cannot run: {fault}"));
                }
                let contents = self.contents(entry)?;
                let mut existing = contents.existing.iter().flat_map(|vhost| vhost.parameters(component));
                let current = existing.find(|each| each.name == parameter.name).map(|each| each.value);
                let outcome = EntryOutcome::of(current.as_ref(), &parameter.value);
                contents.parameters.push(parameter);
                Ok(outcome)
            }
        }
    }

    pub(super) fn policy(&mut self, entry: &Json) -> Result<EntryOutcome> {
        self.add_policy(PolicyKind::Policy, entry, entry)
    }

    fn add_policy(&mut self, kind: PolicyKind, entry: &Json, spec: &Json) -> Result<EntryOutcome> {
        let mut spec = convert::<PolicySpec>(spec)?;
        if let Some(note) = mirroring::remove_keys(&mut spec) {
            self.notes.push(note);
            if spec.definition.is_empty() {
                return Ok(EntryOutcome::Skipped);
            }
        }
        let policy = spec.check(kind, text(entry, "name")?)?;
        let contents = self.contents(entry)?;
        let all = contents.existing.as_ref().map(|vhost| vhost.policies_after(&[]));
        let current = all.as_ref().and_then(|all| all.get(policy.operator, &policy.name));
        let outcome = EntryOutcome::of(current.map(|current| &**current), &policy);
        contents.policies.push(policy);
        Ok(outcome)
    }

    pub(super) fn exchange(&mut self, entry: &Json) -> Result<EntryOutcome> {
        let name = text(entry, "name")?;
        let contents = self.contents(entry)?;
        if name.is_empty() || is_reserved(name) {
            let is_built_in = contents.exchange(name).is_ok();
            return Ok(if is_built_in { EntryOutcome::Unchanged } else { self.skip(RESERVED.into()) });
        }
        text(entry, "type")?;
        let mut spec = convert::<ExchangeSpec>(entry)?;
        spec.durable.get_or_insert(true);
        let declaration = spec.declaration(name)?;
        let what = Resource::without_vhost(ResourceKind::Exchange, name);
        declaration.check_new(&what)?;
        match contents.exchange(name) {
            Ok(earlier) if contents.exchanges.contains_key(name) => {
                declaration.check_equivalent(&earlier, &what)?;
                Ok(EntryOutcome::Unchanged)
            }
            Ok(existing) => Ok(self.keep_existing(declaration.check_equivalent(&existing, &what))),
            Err(_) => {
                contents.exchanges.insert(name.into(), declaration);
                Ok(EntryOutcome::Added)
            }
        }
    }

    pub(super) fn queue(&mut self, entry: &Json) -> Result<EntryOutcome> {
        let name = text(entry, "name")?;
        let contents = self.contents(entry)?;
        if is_reserved(name) {
            return Ok(self.skip(RESERVED.into()));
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
            let compared = existing.check_queue(&declaration, default_type).map(drop);
            return Ok(self.keep_existing(compared));
        }
        declaration.check_new(declaration.queue_type(default_type, &what)?, &what)?;
        let identity = |queue: &QueueDeclaration| (queue.durable, queue.auto_delete, queue.arguments.clone());
        // As in RabbitMQ, the first of two definitions holds.
        match contents.queues.get(name).map(|first| identity(first) == identity(&declaration)) {
            Some(true) => return Ok(EntryOutcome::Unchanged),
            Some(false) => return Ok(self.skip("it is defined twice, in different ways: the first is kept".into())),
            None => contents.queues.insert(name.into(), declaration),
        };
        let count = contents.queues.len() + contents.existing.as_ref().map_or(0, |vhost| vhost.queue_count());
        match contents.limits.as_ref().unwrap_or(&contents.profile.limits).get("max-queues") {
            Some(limit) if count as u64 > limit => {
                Err(Error::Invalid(format!("queue limit in vhost '{}' ({limit}) is reached", contents.name)))
            }
            _ => Ok(EntryOutcome::Added),
        }
    }

    pub(super) fn binding(&mut self, entry: &Json) -> Result<EntryOutcome> {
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
            ResourceKind::Queue if source.is_empty() => return Ok(EntryOutcome::Unchanged),
            ResourceKind::Queue if contents.has_queue(destination) => {}
            ResourceKind::Queue if is_reserved(destination) => return Ok(self.skip(RESERVED.into())),
            ResourceKind::Queue => {
                return Err(Error::Invalid(format!("there is no queue '{destination}' in the file or the broker")));
            }
        }
        binding.check_ends()?;
        if source.starts_with("amq.rabbitmq.") && contents.exchange(source).is_err() {
            return Ok(self.skip(format!("it is left out, since this virtual host has no '{source}'")));
        }
        let exchange = contents.exchange(source)?;
        let routing = exchange.routing(&Resource::without_vhost(ResourceKind::Exchange, source))?;
        Router::<()>::new(routing, exchange.arguments.view())?.check_binding(&binding.key, binding.arguments.view())?;
        Ok(if contents.add_binding(binding) { EntryOutcome::Added } else { EntryOutcome::Unchanged })
    }
}
