//! Declaring, purging and deleting queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::catalog::Locked;
use super::hosted_queue::State;
use super::policy::Subject;
use super::topology::{Destination, QueueNode, Topology};
use super::{Change, HostedQueue, QueueDeclaration, Result, Vhost, VhostError, unique_name};
use crate::ids::ConnectionId;
use crate::message::Value;
use crate::queue::{DropCause, Purge, Queue, QueueType, Settings, Turn, arguments};
use crate::resource::{Resource, ResourceKind};
use crate::services::{Numbered, Section};
use crate::store::{Ops, Ticket};
use crate::sys::blocking::in_place;
use crate::time::{Deadline, Timestamp};

/// What must hold for a queue to be deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeleteConditions {
    pub if_unused: bool,
    pub if_empty: bool,
    /// Its `x-expires` has run out.
    pub expired: bool,
}

/// Refuses the names that belong to the broker.
pub(super) fn check_unreserved(kind: ResourceKind, name: &str) -> Result<()> {
    if name.starts_with("amq.") {
        return Err(VhostError::ReservedName { kind, name: name.into() }.into());
    }
    Ok(())
}

impl Vhost {
    pub fn queue_resource(&self, queue: &HostedQueue) -> Resource {
        self.resource(ResourceKind::Queue, &queue.name)
    }

    fn locked(&self, queue: &HostedQueue) -> Box<VhostError> {
        VhostError::ExclusiveQueue(self.queue_resource(queue)).into()
    }

    /// A queue that `connection` may use: one that is not exclusive to another.
    pub fn queue_for(&self, name: &str, connection: Option<ConnectionId>) -> Result<Arc<HostedQueue>> {
        let queue = self.queue(name)?;
        if queue.owner.is_some() && queue.owner != connection { Err(self.locked(&queue)) } else { Ok(queue) }
    }

    /// Checks a declaration without making it, and returns the queue's type.
    /// `default_type` stands in for the virtual host's own.
    pub fn check_queue(&self, declaration: &QueueDeclaration, default_type: QueueType) -> Result<QueueType> {
        let existing = self.topology().queue(&declaration.name).cloned();
        self.check_against(declaration, default_type, existing.as_deref())
    }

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
            return Err(self.locked(queue));
        }
        let compare = |name, current, received| arguments::check_same(name, Some(current), Some(received), &what);
        if queue.owner.is_none() {
            compare("durable", Value::Bool(queue.durable), Value::Bool(declaration.durable))?;
        }
        compare("auto_delete", Value::Bool(queue.auto_delete), Value::Bool(declaration.auto_delete))?;
        compare("x-queue-type", Value::text(queue.kind.name()), Value::text(kind.name()))?;
        arguments::check_equivalent(kind, queue.arguments.view(), declaration.arguments.view(), &what)?;
        Ok(kind)
    }
}

impl QueueDeclaration {
    /// The type asked for. The default holds only for a queue that could be of any type.
    pub fn queue_type(&self, default: QueueType, what: &Resource) -> Result<QueueType> {
        let any_type = self.durable && !self.auto_delete && self.owner.is_none();
        Ok(arguments::queue_type(self.arguments.view(), what)?.unwrap_or(if any_type {
            default
        } else {
            QueueType::Classic
        }))
    }

    /// Checks the declaration of a queue that does not exist yet. `what` names it in errors.
    pub fn check_new(&self, kind: QueueType, what: &Resource) -> Result<()> {
        check_unreserved(ResourceKind::Queue, &self.name)?;
        arguments::check(kind, self.arguments.view(), what)?;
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
    pub(super) fn add_queue(&mut self, queue: &Arc<HostedQueue>) {
        self.queue_ids.insert(queue.name.clone(), queue.id);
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
        let (default_type, max_queues) = {
            let profile = self.profile.read();
            (profile.default_queue_type, profile.max_queues())
        };
        if let Some(queue) = self.redeclare_queue(&declaration, default_type)? {
            return Ok((queue, false));
        }
        let catalog = self.lock_catalog();
        if let Some(queue) = self.redeclare_queue(&declaration, default_type)? {
            return Ok((queue, false));
        }
        may_create(&declaration)?;
        let kind = self.check_against(&declaration, default_type, None)?;
        if declaration.name.is_empty() {
            declaration.name = generated_name.map_or_else(|| unique_name("amq.gen-").into(), Arc::from);
        }
        if self.is_deleted() {
            return Err(self.not_found(ResourceKind::Queue, &declaration.name));
        } else if let Some(limit) = max_queues.filter(|limit| self.queue_count() as u64 >= *limit) {
            return Err(VhostError::QueueLimit { queue: declaration.name, vhost: self.name.clone(), limit }.into());
        }
        let applied = catalog.policies.applied_to(Subject::Queue(kind), &declaration.name);
        let queue = HostedQueue::new(self, self.services.store.new_owner(), kind, declaration, applied);
        // It is stored before anything can be routed to it.
        self.change().with(&queue, |state, _| {
            if queue.journaled {
                let record = Numbered { id: queue.id, definition: (kind, &**queue) };
                self.define(Section::Queues, queue.id.to_be_bytes(), Some(record));
            }
            queue.store_ttl_history(state, &queue.ttl_history_by_arguments(), &self.services.store);
        });
        catalog.topology_mut().add_queue(&queue);
        self.note_new_routes();
        self.services.queue_churn.created.fetch_add(1, Relaxed);
        self.services.queue_churn.declared.fetch_add(1, Relaxed);
        Ok((queue, true))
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
        let touched = self.change().with(&queue, |queue, turn| queue.touch(turn.now));
        self.services.queue_churn.declared.fetch_add(touched.is_some().into(), Relaxed);
        Ok(touched.map(|()| queue))
    }

    /// Deletes a queue with its bindings, and returns how many messages were ready in it.
    pub fn delete_queue(&self, queue: &Arc<HostedQueue>, conditions: DeleteConditions) -> Result<u64> {
        self.lock_catalog().delete_queue(queue, conditions)
    }

    /// Deletes an auto-delete queue that has lost its last consumer.
    pub fn auto_delete_if_unused(&self, queue: &Arc<HostedQueue>) {
        if queue.auto_delete && queue.inspect(Queue::has_lost_its_consumers) {
            // A refusal means that a new consumer has just arrived.
            self.delete_queue(queue, DeleteConditions { if_unused: true, ..DeleteConditions::default() }).ok();
        }
    }

    /// Removes the ready and delayed messages. Returns how many there were, and the ticket that covers it.
    pub fn purge(&self, queue: &Arc<HostedQueue>) -> Result<(u64, Ticket)> {
        if queue.kind == QueueType::Stream {
            return Err(VhostError::PurgeOfStream(self.queue_resource(queue)).into());
        }
        let store = &self.services.store;
        let mut purge = Purge::default();
        let mut purge_slice = || {
            let is_done = self.change().with_state(queue, |state, turn| {
                let retries = state.take_retries(store, Deadline::NEVER.time())?;
                purge.removed +=
                    retries.into_iter().filter(|retry| state.queue.purge_delayed(*retry, turn)).count() as u64;
                let has_retries =
                    state.shelves.as_ref().is_some_and(|shelves| shelves.retries.next_due() != Deadline::NEVER);
                Ok(!has_retries && state.queue.purge(&mut purge, turn))
            });
            is_done.unwrap_or_else(|| Err(self.not_found(ResourceKind::Queue, &queue.name)))
        };
        if !purge_slice()? {
            in_place(|| {
                while !purge_slice()? {
                    store.wait_while_congested();
                }
                Ok::<_, Box<VhostError>>(())
            })?;
        }
        // An earlier purge may have emptied it, and not be synced yet.
        Ok((purge.removed, if queue.journaled { store.latest() } else { Ticket::NONE }))
    }
}

impl Locked<'_> {
    pub fn delete_queue(&self, queue: &Arc<HostedQueue>, conditions: DeleteConditions) -> Result<u64> {
        let vhost = self.vhost;
        let mut change = vhost.change();
        let now = change.now;
        let refuse = |error: fn(Resource) -> VhostError| Err(error(vhost.queue_resource(queue)).into());
        let is_empty = |queue: &Queue| queue.ready.count + queue.delayed.count + queue.unsent().count == 0;
        let destroyed = change.destroy_queue(queue, |state| match conditions {
            _ if queue.kind == QueueType::Stream => Ok(()),
            DeleteConditions { if_empty: true, .. } if !is_empty(state) => refuse(VhostError::NotEmpty),
            DeleteConditions { if_unused: true, .. } if state.consumer_count() > 0 => refuse(VhostError::InUse),
            DeleteConditions { expired: true, .. } if state.expires_at() > now => refuse(VhostError::InUse),
            _ => Ok(()),
        });
        let Some(count) = destroyed? else { return Ok(0) };
        if queue.journaled {
            vhost.define(Section::Queues, queue.id.to_be_bytes(), None::<()>);
        }
        // A consumer that is cancelled may declare the queue again at once, and then waits for the catalog.
        drop(change);
        self.remove_destination(Destination::Queue(queue.id));
        Ok(count)
    }
}

impl Change<'_> {
    /// Marks a queue deleted, if `check` agrees, and drops its messages. `None` means that it was gone already.
    pub(super) fn destroy_queue(
        &mut self,
        queue: &Arc<HostedQueue>,
        check: impl FnOnce(&Queue) -> Result<()>,
    ) -> Result<Option<u64>> {
        let Vhost { services, registry, .. } = self.vhost;
        let destroy = |state: &mut State, _: &mut Turn| {
            check(&state.queue)?;
            state.deleted = true;
            services
                .drops
                .count(DropCause::DeadLetterDeleted, state.queue.unsent().count.saturating_sub(state.letters_out));
            services.background.disarm(&mut state.background_armed, &**queue);
            services.timers.disarm(&mut state.armed, &**queue);
            if state.shelves.take().is_some() || queue.journaled {
                services.store.drop_owner(queue.id);
            }
            if state.spilled {
                let mut ops = Ops::default();
                ops.drop_owner(queue.id);
                services.store.write_scratch(ops);
            }
            registry.remove_queue(queue.id);
            services.queue_churn.deleted.fetch_add(1, Relaxed);
            Ok::<_, Box<VhostError>>(std::mem::replace(
                &mut state.queue,
                Queue::new(queue.id, false, Settings::default(), Timestamp::EARLIEST),
            ))
        };
        let Some(gone) = self.with_state(queue, destroy).transpose()? else { return Ok(None) };

        services.drops.count(DropCause::QueueDeleted, gone.ready.count + gone.unacked.count + gone.delayed.count);

        let count = gone.ready.count;
        self.deleted.push(gone);
        Ok(Some(count))
    }
}
