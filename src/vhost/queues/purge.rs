//! Purging a queue, in as many changes as that takes.

use std::sync::Arc;

use super::hosted::HostedQueue;
use crate::arguments::QueueType;
use crate::ids::Ticket;
use crate::queue::Purge;
use crate::resource::ResourceKind;
use crate::sys::blocking::in_place;
use crate::time::Deadline;
use crate::vhost::{Result, Vhost, VhostError};

impl Vhost {
    /// Removes the ready and delayed messages. Returns how many there were, and the ticket that covers it.
    pub fn purge(&self, queue: &Arc<HostedQueue>) -> Result<(u64, Ticket)> {
        self.purge_and(queue, &mut |_| {})
    }

    /// As [`Self::purge`]. What `also` stores, given the count, is in the commit that ends the purge.
    pub fn purge_and(&self, queue: &Arc<HostedQueue>, also: &mut dyn FnMut(u64)) -> Result<(u64, Ticket)> {
        if queue.kind() == QueueType::Stream {
            return Err(VhostError::PurgeOfStream(self.queue_resource(queue)).into());
        }
        let store = &self.services.store;
        let mut purge = Purge::default();
        if !self.purge_slice(queue, &mut purge, also)? {
            in_place(|| -> Result<()> {
                while !self.purge_slice(queue, &mut purge, also)? {
                    store.wait_while_congested();
                }
                Ok(())
            })?;
        }
        // An earlier purge may have emptied it, and not be synced yet.
        let ticket = if queue.journaled { store.latest() } else { Ticket::NONE };
        Ok((purge.removed, ticket))
    }

    /// Purges as much as one change may, the delayed messages first. Returns whether the purge is done.
    fn purge_slice(&self, queue: &Arc<HostedQueue>, purge: &mut Purge, also: &mut dyn FnMut(u64)) -> Result<bool> {
        let is_done = self.change().with_state(queue, |state, turn| {
            for retry in state.take_retries(&self.services.store, Deadline::NEVER.time())? {
                if state.queue.purge_delayed(retry, turn) {
                    purge.removed += 1;
                }
            }
            let has_retries =
                state.shelves.as_ref().is_some_and(|shelves| shelves.retries.next_due() != Deadline::NEVER);
            let is_done = !has_retries && state.queue.purge(purge, turn);
            if is_done {
                also(purge.removed);
            }
            Ok(is_done)
        });
        is_done.unwrap_or_else(|| Err(self.not_found(ResourceKind::Queue, &queue.name)))
    }
}
