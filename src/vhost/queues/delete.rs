//! Deleting queues.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::hosted::{HostedQueue, QueueState};
use crate::arguments::QueueType;
use crate::queue::{DropCause, Queue, Settings, Turn};
use crate::resource::Resource;
use crate::services::Section;
use crate::store::Ops;
use crate::time::Timestamp;
use crate::vhost::topology::Destination;
use crate::vhost::topology::catalog::CatalogGuard;
use crate::vhost::{Change, Result, Vhost, VhostError};

/// What must hold for a queue to be deleted.
#[derive(Clone, Copy, Debug, Default)]
pub struct DeleteConditions {
    pub if_unused: bool,
    pub if_empty: bool,
    /// Its `x-expires` has run out.
    pub expired: bool,
}

impl DeleteConditions {
    /// `state` is that of `queue`.
    fn check(self, vhost: &Vhost, queue: &HostedQueue, state: &Queue, now: Timestamp) -> Result<()> {
        let refuse = |error: fn(Resource) -> VhostError| Err(error(vhost.queue_resource(queue)).into());
        let is_empty = state.ready.count + state.delayed.count + state.unsent().count == 0;
        match self {
            _ if queue.kind() == QueueType::Stream => Ok(()),
            Self { if_empty: true, .. } if !is_empty => refuse(VhostError::NotEmpty),
            Self { if_unused: true, .. } if state.consumer_count() > 0 => refuse(VhostError::InUse),
            Self { expired: true, .. } if state.expires_at() > now => refuse(VhostError::InUse),
            _ => Ok(()),
        }
    }
}

impl Vhost {
    /// Fails as deleting the queue would.
    pub fn check_queue_deletion(&self, queue: &HostedQueue, conditions: DeleteConditions) -> Result<()> {
        queue.inspect(|state| conditions.check(self, queue, state, self.services.clock.now()))
    }

    /// Deletes a queue with its bindings, and returns how many messages were ready in it.
    pub fn delete_queue(&self, queue: &Arc<HostedQueue>, conditions: DeleteConditions) -> Result<u64> {
        self.delete_queue_and(queue, conditions, &mut |_| {})
    }

    /// As [`Self::delete_queue`]. What `also` stores, given that count, is in the same commit.
    pub fn delete_queue_and(
        &self,
        queue: &Arc<HostedQueue>,
        conditions: DeleteConditions,
        also: &mut dyn FnMut(u64),
    ) -> Result<u64> {
        self.lock_catalog().delete_queue(queue, conditions, also)
    }

    /// Deletes an auto-delete queue that has lost its last consumer.
    pub fn auto_delete_if_unused(&self, queue: &Arc<HostedQueue>) {
        if queue.auto_delete && queue.inspect(|queue| queue.has_lost_its_consumers() && !queue.is_used_elsewhere) {
            // A refusal means that a new consumer has just arrived.
            self.delete_queue(queue, DeleteConditions { if_unused: true, ..DeleteConditions::default() }).ok();
        }
    }
}

impl CatalogGuard<'_> {
    pub fn delete_queue(
        &self,
        queue: &Arc<HostedQueue>,
        conditions: DeleteConditions,
        also: &mut dyn FnMut(u64),
    ) -> Result<u64> {
        let vhost = self.vhost;
        let mut change = vhost.change();
        let now = change.now;
        let destroyed = change.destroy_queue(queue, |state| conditions.check(vhost, queue, state, now));
        let Some(count) = destroyed? else { return Ok(0) };
        if queue.journaled {
            vhost.delete_definition(Section::Queues, &queue.id.to_be_bytes());
        }
        also(count);
        // A consumer that is cancelled may declare the queue again at once, and then waits for the catalog.
        drop(change);
        if queue.is_for_replies() {
            vhost.close_reply_address(&queue.name);
        } else {
            self.remove_destination(Destination::Queue(queue.id));
        }
        Ok(count)
    }
}

impl Change<'_> {
    /// Marks a queue deleted, if `check` agrees, and drops its messages. `None` means that it was gone already.
    pub(in crate::vhost) fn destroy_queue(
        &mut self,
        queue: &Arc<HostedQueue>,
        check: impl FnOnce(&Queue) -> Result<()>,
    ) -> Result<Option<u64>> {
        let Vhost { services, registry, .. } = self.vhost;
        let destroy = |state: &mut QueueState, _: &mut Turn| -> Result<Queue> {
            check(&state.queue)?;
            state.deleted = true;
            let unsent = state.queue.unsent().count.saturating_sub(state.dead_letters_in_flight);
            services.drops.count(DropCause::DeadLetterDeleted, unsent);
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
            services.queue_churn.deleted.fetch_add((!queue.is_for_replies()).into(), Relaxed);
            let empty = Queue::new(queue.id, false, Settings::default(), Timestamp::EARLIEST);
            Ok(std::mem::replace(&mut state.queue, empty))
        };
        let Some(gone) = self.with_state(queue, destroy).transpose()? else { return Ok(None) };

        if !queue.is_for_replies() {
            self.vhost.report_queue_deleted(queue);
        }
        services.drops.count(DropCause::QueueDeleted, gone.ready.count + gone.unacked.count + gone.delayed.count);

        let count = gone.ready.count;
        self.deleted.push(gone);
        Ok(Some(count))
    }
}
