//! Declaring queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use serde::{Deserialize, Serialize};

use super::hosted::HostedQueue;
use crate::arguments::{self, ArgumentTarget, QueueType};
use crate::ids::ConnectionId;
use crate::message::{FieldTable, Value};
use crate::queue::Settings;
use crate::resource::{Resource, ResourceKind};
use crate::sys::hash::HashMap;
use crate::vhost::topology::catalog::CatalogGuard;
use crate::vhost::topology::{QueueNode, Topology};
use crate::vhost::{Applied, Result, Vhost, VhostError, unique_name};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct QueueDeclaration {
    /// Empty to have the broker choose.
    pub name: Arc<str>,
    pub durable: bool,
    pub auto_delete: bool,
    pub arguments: FieldTable,
    /// The connection that it is exclusive to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub owner: Option<ConnectionId>,
}

/// The part of a queue's declaration that can be altered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueueOptions {
    pub kind: QueueType,
    pub arguments: FieldTable,
}

impl QueueOptions {
    pub fn settings(&self, applied: &Applied) -> Settings {
        Settings::new(self.kind, self.arguments.view(), applied.definition().view())
    }

    /// Neither the order of the arguments nor the width of a number matters, nor whether the type is among them.
    pub fn is_same(&self, other: &Self) -> bool {
        let [own, others] = [self, other].map(|options| options.arguments.view().without(arguments::QUEUE_TYPE.name()));
        let covers = |one: &FieldTable, other: &FieldTable| {
            let others: HashMap<_, _> = other.view().iter().collect();
            one.view().iter().all(|(name, value)| others.get(name).is_some_and(|other| other.equivalent(&value)))
        };
        self.kind == other.kind && covers(&own, &others) && covers(&others, &own)
    }

    /// Compares a redeclaration, which asks for the type `kind`.
    fn check_equivalent(&self, kind: QueueType, received: &FieldTable, what: &Resource) -> Result<()> {
        arguments::check_same(
            arguments::QUEUE_TYPE.name(),
            Value::text(self.kind.name()),
            Value::text(kind.name()),
            what,
        )?;
        Ok(arguments::check_equivalent(ArgumentTarget::Queue(kind), self.arguments.view(), received.view(), what)?)
    }
}

/// Refuses the names that belong to the broker.
pub fn check_unreserved(kind: ResourceKind, name: &str) -> Result<()> {
    if name.starts_with("amq.") {
        return Err(VhostError::ReservedName { kind, name: name.into() }.into());
    }
    Ok(())
}

impl Vhost {
    pub fn queue_resource(&self, queue: &HostedQueue) -> Resource {
        self.resource(ResourceKind::Queue, &queue.name)
    }

    fn exclusive_error(&self, queue: &HostedQueue) -> Box<VhostError> {
        VhostError::ExclusiveQueue(self.queue_resource(queue)).into()
    }

    /// A queue that `connection` may use: one that is not exclusive to another.
    pub fn queue_for(&self, name: &str, connection: Option<ConnectionId>) -> Result<Arc<HostedQueue>> {
        let queue = self.queue(name)?;
        if queue.owner.is_some() && queue.owner != connection { Err(self.exclusive_error(&queue)) } else { Ok(queue) }
    }

    /// Checks a declaration without making it, and returns the queue's type.
    /// `default_type` stands in for the virtual host's own.
    pub fn check_queue(&self, declaration: &QueueDeclaration, default_type: QueueType) -> Result<QueueType> {
        let existing = self.topology().queue(&declaration.name).cloned();
        self.check_against(declaration, default_type, existing.as_deref())
    }

    /// Checks a declaration against the `existing` queue, or as a new one if there is none.
    fn check_against(
        &self,
        declaration: &QueueDeclaration,
        default_type: QueueType,
        existing: Option<&HostedQueue>,
    ) -> Result<QueueType> {
        let what = self.resource(ResourceKind::Queue, &declaration.name);
        let kind = declaration.queue_type(default_type, &what)?;
        let Some(queue) = existing else { return declaration.check_new(kind, &what).map(|()| kind) };
        if queue.owner != declaration.owner {
            return Err(self.exclusive_error(queue));
        }
        let compare = |name, current, received| arguments::check_same(name, current, received, &what);
        if queue.owner.is_none() {
            compare("durable", Value::Bool(queue.durable), Value::Bool(declaration.durable))?;
        }
        compare("auto_delete", Value::Bool(queue.auto_delete), Value::Bool(declaration.auto_delete))?;
        let current = queue.options();
        let Err(mismatch) = current.check_equivalent(kind, &declaration.arguments, &what) else { return Ok(kind) };
        // An alteration that names no type keeps the queue's, so the same arguments have to declare it too.
        let has_type = |arguments: &FieldTable| arguments::QUEUE_TYPE.raw(arguments.view()).is_some();
        let agrees = |options: &QueueOptions| {
            let kind =
                if has_type(&options.arguments) || has_type(&declaration.arguments) { kind } else { options.kind };
            options.check_equivalent(kind, &declaration.arguments, &what).is_ok()
        };
        let is_accepted = queue.previous_options().is_some_and(|previous| agrees(&current) || agrees(&previous));
        if is_accepted { Ok(current.kind) } else { Err(mismatch) }
    }
}

impl QueueDeclaration {
    /// The type asked for. The default holds only for a queue that could be of any type.
    pub fn queue_type(&self, default: QueueType, what: &Resource) -> Result<QueueType> {
        let can_be_any_type = self.durable && !self.auto_delete && self.owner.is_none();
        let default = if can_be_any_type { default } else { QueueType::Classic };
        Ok(arguments::queue_type(self.arguments.view(), what)?.unwrap_or(default))
    }

    /// Checks the declaration of a queue that does not exist yet. `what` names it in errors.
    pub fn check_new(&self, kind: QueueType, what: &Resource) -> Result<()> {
        check_unreserved(ResourceKind::Queue, &self.name)?;
        self.check_type_and_arguments(kind, what)
    }

    pub(super) fn check_type_and_arguments(&self, kind: QueueType, what: &Resource) -> Result<()> {
        arguments::check_queue(kind, self.arguments.view(), what)?;
        if kind == QueueType::Classic {
            return Ok(());
        } else if self.name.is_empty() {
            return Err(VhostError::UnnamedQueue(kind).into());
        }
        let faults = [
            (self.auto_delete, "auto-delete"),
            (self.owner.is_some(), "exclusive-owner"),
            (!self.durable, "non-durable"),
        ];
        match faults.into_iter().find(|(faulty, _)| *faulty) {
            Some((_, property)) => Err(VhostError::ClassicOnlyProperty { property, queue: what.clone() }.into()),
            None => Ok(()),
        }
    }
}

impl Topology {
    pub(in crate::vhost) fn add_queue(&mut self, queue: &Arc<HostedQueue>) {
        self.queue_ids.insert(queue.name.clone(), queue.id);
        if let Some(name) = queue.name.strip_prefix(crate::vhost::OUTBOX_PREFIX) {
            self.outbox_ids.insert(name.into(), queue.id);
        }
        self.queues.insert(queue.id, QueueNode { queue: queue.clone(), sources: Default::default() });
    }
}

impl Vhost {
    /// Creates a queue, or checks that the one that exists is the same. Returns it, and whether it is new.
    /// `generated_name` is used if the declaration has none. `may_create` is asked only if the queue is new, and
    /// nobody can create it meanwhile.
    pub fn declare_queue(
        &self,
        mut declaration: QueueDeclaration,
        generated_name: Option<&str>,
        may_create: impl FnOnce(&QueueDeclaration) -> Result<()>,
    ) -> Result<(Arc<HostedQueue>, bool)> {
        let default_type = self.profile.read().default_queue_type;
        if let Some(queue) = self.redeclare_queue(&declaration, default_type)? {
            return Ok((queue, false));
        }
        // A redeclaration has needed no lock so far. Another client may create the queue before this one has it.
        let catalog = self.lock_catalog();
        if let Some(queue) = self.redeclare_queue(&declaration, default_type)? {
            return Ok((queue, false));
        }
        may_create(&declaration)?;
        let kind = self.check_against(&declaration, default_type, None)?;
        if declaration.name.is_empty() {
            declaration.name = generated_name.map_or_else(|| unique_name("amq.gen-").into(), Arc::from);
        }
        Ok((self.create_queue(&catalog, kind, declaration)?, true))
    }

    /// Creates a queue unless its name is taken. The name may begin with `amq.`, as no client's may.
    pub fn ensure_queue(&self, declaration: QueueDeclaration) -> Result<()> {
        let default_type = self.profile.read().default_queue_type;
        let catalog = self.lock_catalog();
        if self.queue(&declaration.name).is_err() {
            let name = declaration.name.trim_start_matches("amq.").into();
            let kind = self.check_against(&QueueDeclaration { name, ..declaration.clone() }, default_type, None)?;
            self.create_queue(&catalog, kind, declaration)?;
        }
        Ok(())
    }

    fn create_queue(
        &self,
        catalog: &CatalogGuard<'_>,
        kind: QueueType,
        declaration: QueueDeclaration,
    ) -> Result<Arc<HostedQueue>> {
        let max_queues = self.profile.read().max_queues();
        if self.is_deleted() {
            return Err(self.not_found(ResourceKind::Queue, &declaration.name));
        } else if let Some(limit) = max_queues.filter(|limit| self.queue_count() as u64 >= *limit) {
            return Err(VhostError::QueueLimit { queue: declaration.name, vhost: self.name.clone(), limit }.into());
        }
        let applied = catalog.policies.applied_to(ArgumentTarget::Queue(kind), &declaration.name);
        let queue = HostedQueue::new(self, self.services.store.new_owner(), kind, declaration, applied);
        // It is stored before anything can be routed to it.
        self.change().with(&queue, |state, _| {
            if queue.journaled {
                self.store_queue(&queue);
            }
            queue.store_ttl_history(state, Some(&queue.ttl_history_by_arguments()), &self.services.store);
        });
        catalog.topology_mut().add_queue(&queue);
        self.note_new_routes();
        self.report_queue_created(&queue);
        self.services.queue_churn.created.fetch_add(1, Relaxed);
        self.services.queue_churn.declared.fetch_add(1, Relaxed);
        Ok(queue)
    }

    /// The queue of that name, if there is one and the declaration agrees with it.
    fn redeclare_queue(
        &self,
        declaration: &QueueDeclaration,
        default_type: QueueType,
    ) -> Result<Option<Arc<HostedQueue>>> {
        let Some(queue) = self.topology().queue(&declaration.name).cloned().filter(|queue| !queue.is_deleted()) else {
            return Ok(None);
        };
        self.check_against(declaration, default_type, Some(&queue))?;
        let touched = self.change().divisible().with(&queue, |queue, turn| queue.touch(turn.now));
        if touched.is_none() {
            return Ok(None);
        }
        self.services.queue_churn.declared.fetch_add(1, Relaxed);
        Ok(Some(queue))
    }
}
