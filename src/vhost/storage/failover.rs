//! What only a cluster stores: transient messages, and the queues and exchanges that are not durable. A failover keeps
//! them, and any other start drops them.

use std::sync::Arc;

use crate::arguments::QueueType;
use crate::ids::{ConnectionId, OwnerId, Seq};
use crate::queue::{Lease, Place};
use crate::services::Section;
use crate::store::{Inventory, LaneId, Ops, Result};
use crate::sys::hash::{HashMap, HashSet};
use crate::vhost::{HostedQueue, QueueDeclaration, Vhost};

const PAGE_BYTES: usize = 1 << 20;

/// What the clients that outlive a leader still have.
#[derive(Default)]
pub struct Survivors {
    pub connections: HashSet<ConnectionId>,
    /// The deliveries that they hold, by queue: each one's place, and how often it had been requeued.
    pub claims: HashMap<OwnerId, Vec<(Place, u32)>>,
}

/// The claims that the store has borne out. A message that has been settled or requeued since is not among them.
pub type RecoveredLeases = HashMap<(OwnerId, Place), Lease>;

impl QueueDeclaration {
    /// Whether its queue is kept at a start, which is a failover if there are `survivors`.
    pub(super) fn is_kept(&self, survivors: Option<&Survivors>) -> bool {
        match self.owner {
            Some(owner) => survivors.is_some_and(|survivors| survivors.connections.contains(&owner)),
            None => self.durable || survivors.is_some(),
        }
    }
}

impl Vhost {
    /// Takes the messages that clients still hold out of a queue that has not had a turn yet.
    pub(super) fn recover_leases(
        &self,
        queue: &HostedQueue,
        claims: &[(Place, u32)],
        leases: &mut RecoveredLeases,
    ) -> Result<()> {
        let mut claims = claims.to_vec();
        claims.sort_unstable();
        for in_lane in claims.chunk_by(|(one, _), (next, _)| one.priority == next.priority) {
            let priority = in_lane[0].0.priority;
            let seqs: Vec<Seq> = in_lane.iter().map(|(place, _)| place.seq).collect();
            for item in self.services.store.describe(LaneId { owner: queue.id, lane: priority.into() }, &seqs)? {
                let place = Place { priority, seq: item.seq };
                if in_lane.binary_search(&(place, item.returns)).is_ok()
                    && let Some(lease) = queue.state.lock().queue.recover_lease(priority, &item)
                {
                    leases.insert((queue.id, place), lease);
                }
            }
        }
        Ok(())
    }

    /// Reads through a queue that has stored transient messages and has not had a turn yet, and drops those.
    ///
    /// They stay if they may have been confirmed as safe: by a queue that was of another type, or in the place of a
    /// persistent duplicate.
    pub(super) fn drop_transient_messages(
        &self,
        hosted: &HostedQueue,
        inventory: &Inventory,
        exchanges_deduplicate: bool,
    ) -> Result<()> {
        let store = &self.services.store;
        if inventory.count(Section::HasTransientMessages.of(hosted.id)) == 0 {
            return Ok(());
        }
        let was_always_classic = hosted.kind() == QueueType::Classic && hosted.previous_options().is_none();
        let queue = &mut hosted.state.lock().queue;
        let may_drop = was_always_classic && !exchanges_deduplicate && queue.settings().dedup.is_none();
        for (lane, mut from, summary) in inventory.lanes_of(hosted.id).filter(|_| may_drop) {
            let Ok(priority) = u8::try_from(lane) else { continue };
            while from < summary.end {
                let page = store.read(LaneId { owner: hosted.id, lane }, from, PAGE_BYTES)?;
                let mut journal = Ops::default();
                for item in page.durable {
                    queue.drop_if_transient(priority, item, &mut journal);
                }
                if !journal.is_empty() {
                    store.submit(&mut journal);
                }
                from = page.covers.end;
            }
        }
        store.delete(Section::HasTransientMessages.of(hosted.id), &[]);
        Ok(())
    }

    /// Stores that an auto-delete queue has had a consumer, so that the next leader deletes it if none comes back.
    pub(in crate::vhost) fn note_first_consumer(&self, queue: &HostedQueue) {
        if queue.auto_delete && queue.journaled && !queue.durable && !queue.is_for_replies() {
            self.services.store.put(Section::HasHadConsumer.of(queue.id), &[], Vec::new());
        }
    }

    /// Deletes the auto-delete queues whose consumers have not come back after a failover.
    pub fn delete_abandoned_queues(&self) {
        for queue in self.queues().iter().filter(|queue| !queue.durable) {
            self.auto_delete_if_unused(queue);
        }
    }

    /// The queue with this number, even if it is one for direct replies.
    pub fn queue_by_id(&self, id: OwnerId) -> Option<Arc<HostedQueue>> {
        self.registry.queue(id)
    }
}
