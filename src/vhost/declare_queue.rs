//! Declaring, purging and deleting queues, and adding consumers to them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::definitions::Numbered;
use super::hosted_queue::State;
use super::policy::Subject;
use super::topology::{Destination, QueueNode, Topology};
use super::{Change, HostedQueue, QueueDeclaration, Result, Section, Vhost, unique_name, unreadable};
use crate::codec::{ProtocolError, ReplyCode, Value};
use crate::message::Millis;
use crate::queue::{ConsumerKey, Queue, QueueType, Settings, Start, Subscription, arguments};
use crate::selector::Filter;
use crate::store::{LaneId, Ops};

pub type ConnectionId = u64;

/// What must hold for a queue to be deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    pub if_unused: bool,
    pub if_empty: bool,
    /// Its `x-expires` has run out.
    pub expired: bool,
}

/// Refuses the names that belong to the broker.
pub(super) fn check_unreserved(kind: &str, name: &str) -> Result<()> {
    if name.starts_with("amq.") {
        return Err(ReplyCode::AccessRefused.because(format!("{kind} name '{name}' contains reserved prefix 'amq.*'")));
    }
    Ok(())
}

impl Vhost {
    pub fn describe_queue(&self, queue: &HostedQueue) -> String {
        self.describe("queue", &queue.name)
    }

    fn locked(&self, queue: &HostedQueue) -> ProtocolError {
        ReplyCode::ResourceLocked.because(format!(
            "cannot obtain exclusive access to locked {}. It could be originally declared on another connection or \
             the exclusive property value does not match that of the original declaration.",
            self.describe_queue(queue)
        ))
    }

    /// A queue that `connection` may use: one that is not exclusive to another.
    pub fn queue_for(&self, name: &str, connection: Option<ConnectionId>) -> Result<Arc<HostedQueue>> {
        let queue = self.queue(name)?;
        if queue.owner.is_some() && queue.owner != connection { Err(self.locked(&queue)) } else { Ok(queue) }
    }

    /// Checks a declaration without making it, and returns the queue's type.
    /// `default_type` stands in for the virtual host's own.
    pub fn check_queue(&self, declaration: &QueueDeclaration, default_type: QueueType) -> Result<QueueType> {
        let existing = self.topology.read().queue(&declaration.name).cloned();
        self.check_against(declaration, default_type, existing.as_deref())
    }

    fn check_against(
        &self,
        declaration: &QueueDeclaration,
        default_type: QueueType,
        existing: Option<&HostedQueue>,
    ) -> Result<QueueType> {
        let what = self.describe("queue", &declaration.name);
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
        arguments::check_equivalent(kind, queue.arguments.view(), declaration.arguments.view(), &what).map(|()| kind)
    }
}

impl QueueDeclaration {
    /// The type asked for. The default holds only for a queue that could be of any type.
    pub fn queue_type(&self, default: QueueType, what: &str) -> Result<QueueType> {
        let any_type = self.durable && !self.auto_delete && self.owner.is_none();
        Ok(arguments::queue_type(self.arguments.view(), what)?.unwrap_or(if any_type {
            default
        } else {
            QueueType::Classic
        }))
    }

    /// Checks the declaration of a queue that does not exist yet. `what` names it in errors.
    pub fn check_new(&self, kind: QueueType, what: &str) -> Result<()> {
        check_unreserved("queue", &self.name)?;
        arguments::check(kind, self.arguments.view(), what)?;
        if kind == QueueType::Classic {
            return Ok(());
        } else if self.name.is_empty() {
            let text = format!("Cannot declare a server-named queue for type rabbit_{}_queue", kind.name());
            return Err(ProtocolError::precondition(text));
        }
        let faults = [
            (self.auto_delete, "auto-delete"),
            (self.owner.is_some(), "exclusive-owner"),
            (!self.durable, "non-durable"),
        ];
        match faults.into_iter().find(|(faulty, _)| *faulty) {
            Some((_, property)) => {
                Err(ProtocolError::precondition(format!("invalid property '{property}' for {what}")))
            }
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

impl Change<'_> {
    /// Creates a queue, or checks that the one that exists is the same. Returns it, and whether it is new.
    /// `generated_name` is used if the declaration has none.
    pub fn declare_queue(
        &mut self,
        mut declaration: QueueDeclaration,
        generated_name: Option<&str>,
    ) -> Result<(Arc<HostedQueue>, bool)> {
        let vhost = self.vhost;
        let (default_type, max_queues) = {
            let profile = vhost.profile.read();
            (profile.default_queue_type, profile.max_queues())
        };
        self.enter();
        let mut topology = vhost.topology.write();
        let existing = topology.queue(&declaration.name).cloned();
        let kind = vhost.check_against(&declaration, default_type, existing.as_deref())?;
        let created = existing.is_none();
        let queue = if let Some(queue) = existing {
            queue
        } else {
            if declaration.name.is_empty() {
                declaration.name =
                    generated_name.map_or_else(|| unique_name("amq.gen-").map(Arc::from), |name| Ok(name.into()))?;
            }
            if topology.deleted {
                return Err(vhost.not_found("queue", &declaration.name));
            } else if let Some(limit) = max_queues.filter(|limit| topology.queues.len() as u64 >= *limit) {
                let (queue, vhost) = (&declaration.name, &vhost.name);
                let text =
                    format!("cannot declare queue '{queue}': queue limit in vhost '{vhost}' ({limit}) is reached");
                return Err(ProtocolError::precondition(text));
            }
            let applied = topology.applied_to(Subject::Queue(kind), &declaration.name);
            let queue = HostedQueue::new(vhost, vhost.services.store.new_owner(), kind, declaration, applied);
            if queue.journaled {
                let record = Numbered { id: queue.id, definition: (kind, &**queue) };
                vhost.define(Section::Queues, queue.id.to_be_bytes(), Some(record));
            }
            topology.add_queue(&queue);
            vhost.services.queue_churn.created.fetch_add(1, Relaxed);
            queue
        };
        vhost.services.queue_churn.declared.fetch_add(1, Relaxed);
        self.with(&queue, |queue, turn| queue.touch(turn.now));
        Ok((queue, created))
    }

    /// Deletes a queue with its bindings, and returns how many messages were ready in it.
    pub fn delete_queue(&mut self, queue: &Arc<HostedQueue>, conditions: Conditions) -> Result<u64> {
        let (vhost, now) = (self.vhost, self.now);
        self.enter();
        let mut topology = vhost.topology.write();
        let refuse = |reason| Err(ProtocolError::precondition(format!("{} {reason}", vhost.describe_queue(queue))));
        let Some(count) = self.destroy_queue(queue, |state| match conditions {
            _ if queue.kind == QueueType::Stream => Ok(()),
            Conditions { if_empty: true, .. } if state.ready.count + state.delayed.count > 0 => refuse("not empty"),
            Conditions { if_unused: true, .. } if state.consumer_count() > 0 => refuse("in use"),
            Conditions { expired: true, .. } if state.expires_at().is_none_or(|time| time > now) => refuse("in use"),
            _ => Ok(()),
        })?
        else {
            return Ok(0);
        };
        if queue.journaled {
            vhost.define(Section::Queues, queue.id.to_be_bytes(), None::<()>);
        }
        vhost.remove_destination(&mut topology, Destination::Queue(queue.id));
        Ok(count)
    }

    /// Marks a queue deleted, if `check` agrees, and drops its messages. `None` means that it was gone already.
    pub(super) fn destroy_queue(
        &mut self,
        queue: &Arc<HostedQueue>,
        check: impl FnOnce(&Queue) -> Result<()>,
    ) -> Result<Option<u64>> {
        let services = &self.vhost.services;
        let destroy = |state: &mut State, turn: &mut crate::queue::Turn| {
            check(&state.queue)?;
            state.deleted = true;
            state.queue.dismiss(turn);
            services.timers.disarm(&mut state.armed, &**queue);
            if state.shelves.take().is_some() || queue.journaled {
                services.store.drop_owner(queue.id);
            }
            if state.spilled {
                let mut ops = Ops::default();
                ops.drop_owner(queue.id);
                services.store.write_scratch(ops);
            }
            services.queues.write().remove(&queue.id);
            services.queue_churn.deleted.fetch_add(1, Relaxed);
            Ok(std::mem::replace(&mut state.queue, Queue::new(queue.id, false, Settings::default(), 0)).ready.count)
        };
        self.with_state(queue, destroy).transpose()
    }

    /// Removes the ready and delayed messages, and returns how many there were.
    pub fn purge(&mut self, queue: &Arc<HostedQueue>) -> Result<u64> {
        let (vhost, store) = (self.vhost, &self.vhost.services.store);
        if queue.kind == QueueType::Stream {
            let text = format!("queue.purge not supported by stream queues {}", vhost.describe_queue(queue));
            return Err(ReplyCode::NotImplemented.because(text));
        }
        let purged = self.with_state(queue, |state, turn| {
            while state.release_retries(store, Millis::MAX).map_err(unreadable)? > 0 {}
            Ok(state.queue.purge(turn))
        });
        // An earlier purge may have emptied it, and not be synced yet.
        if queue.journaled {
            self.recorded(store.latest());
        }
        purged.unwrap_or_else(|| Err(vhost.not_found("queue", &queue.name)))
    }

    /// Checks a consumer against its queue's type, and adds it.
    pub fn subscribe(&mut self, queue: &Arc<HostedQueue>, mut subscription: Subscription) -> Result<ConsumerKey> {
        let vhost = self.vhost;
        let (what, given) = (vhost.describe_queue(queue), subscription.arguments.view());
        let is_stream = queue.kind == QueueType::Stream;
        let foreign = if is_stream {
            &["x-priority"][..]
        } else {
            &["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"]
        };
        if let Some(name) = foreign.iter().find(|name| given.get(name).is_some()) {
            return Err(arguments::wrong_queue_type(name, &what, queue.kind));
        }
        if let Some(priority) = given.get("x-priority") {
            let reason = || format!("\"expected integer, got {}\"", priority.type_name());
            subscription.priority =
                priority.as_integer().ok_or_else(|| arguments::invalid("x-priority", &what, &reason()))?;
        }
        let filter = Filter::from_arguments(given)?;
        let start = is_stream.then(|| self.stream_start(queue, &subscription, &what)).transpose()?;
        if queue.kind != QueueType::Classic {
            subscription.exclusive = false;
            if subscription.window.limit() > 0 {
                return Err(ReplyCode::NotImplemented.because(format!("{what} does not support global qos")));
            }
        }
        let key = self.with(queue, |queue, _| queue.subscribe(subscription, filter, start));
        let key = key.ok_or_else(|| vhost.not_found("queue", &queue.name))?;
        key.ok_or_else(|| ReplyCode::AccessRefused.because(format!("{what} in exclusive use")))
    }

    fn stream_start(&self, queue: &HostedQueue, subscription: &Subscription, what: &str) -> Result<Start> {
        let start = Start::parse(subscription.arguments.view(), self.now);
        let mut start = start.map_err(|(name, reason)| arguments::invalid(name, what, &reason))?;
        if subscription.prefetch == 0 && !subscription.no_ack {
            return Err(ProtocolError::precondition(format!("consumer prefetch count is not set for stream {what}")));
        } else if subscription.no_ack {
            return Err(
                ReplyCode::NotImplemented.because(format!("automatic acknowledgement not supported by stream {what}"))
            );
        }
        // Reading from the beginning gives the same messages, only later.
        start.seek(|time| self.vhost.services.store.seek(LaneId { owner: queue.id, lane: 0 }, time).unwrap_or(0));
        Ok(start)
    }

    /// Deletes an auto-delete queue that has lost its last consumer.
    pub fn delete_if_deserted(&mut self, queue: &Arc<HostedQueue>) {
        if queue.auto_delete && queue.inspect(Queue::is_deserted) {
            // A refusal means that a new consumer has just arrived.
            self.delete_queue(queue, Conditions { if_unused: true, ..Conditions::default() }).ok();
        }
    }
}
