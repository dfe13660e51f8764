//! Start-up from the store, and the note that a clean stop leaves for it.
//!
//! It reads the definitions and a summary of each lane, so its time does not depend on the backlog.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashSet;

use super::definitions::Numbered;
use super::hosted_exchange::Holdings;
use super::hosted_queue::Shelves;
use super::policy::Subject;
use super::{Binding, ExchangeDeclaration, HostedQueue, Profile, QueueDeclaration, Section, Services, Vhost};
use crate::codec::ProtocolError;
use crate::queue::{QueueType, dedup};
use crate::store::{Inventory, LaneId, OwnerId, Result, Seq, Space, StoreError, Ticket};

/// Holds, for each lane with messages that may have been delivered uncounted, the place below which they are.
const CLEAN_STOP: Space = Space { owner: 0, kind: Section::CleanStop as u8 };
type Watermarks = BTreeMap<LaneId, Seq>;

pub struct Recovered {
    pub vhosts: Vec<Arc<Vhost>>,
    /// Nothing may be delivered until this passes, or a crash would pass for a clean stop.
    pub ticket: Ticket,
}

struct Recovery<'a> {
    services: &'a Arc<Services>,
    inventory: &'a Inventory,
    /// `None` after a crash, when any message may have been delivered.
    watermarks: Option<Watermarks>,
    /// The owners that have data, and no definition so far.
    orphans: HashSet<OwnerId>,
}

fn refused(error: ProtocolError) -> StoreError {
    StoreError::Damaged(format!("a stored definition is refused: {}", error.text))
}

impl Services {
    pub fn recover(self: &Arc<Self>, inventory: &Inventory) -> Result<Recovered> {
        self.check_definition_counts(inventory)?;
        let (mut watermarks, mut ticket) = (None, 0);
        self.store.scan(CLEAN_STOP, &[], |_, note| {
            watermarks = note.and_then(|note| postcard::from_bytes(note).ok());
            false
        })?;
        if watermarks.is_some() {
            ticket = self.store.delete(CLEAN_STOP, &[]);
        }
        let mut recovery = Recovery { services: self, inventory, watermarks, orphans: inventory.owners() };
        recovery.claim(0);
        let stored = self.definitions(Section::Vhosts).load()?;
        let vhosts: Vec<_> = stored.into_iter().map(|vhost| recovery.vhost(vhost)).collect::<Result<_>>()?;
        recovery.orphans.into_iter().for_each(|owner| _ = self.store.drop_owner(owner));

        for (lane, damage) in self.store.disk().take_unreported() {
            let queue = self.queues.read().get(&lane.owner).and_then(std::sync::Weak::upgrade);
            if let Some(queue) = queue.filter(|_| lane.lane != dedup::LANE) {
                queue.on_its_own(|_, turn| turn.damage.push((lane, damage)));
            }
        }

        // Timers start only now that every exchange and queue that a message may go to is there.
        for vhost in &vhosts {
            vhost.queues().iter().for_each(|queue| queue.on_its_own(|_, _| {}));
            for exchange in vhost.exchanges().iter().filter(|exchange| exchange.held_counts() != (0, 0)) {
                exchange.with_holdings(self, |_| {});
            }
        }
        Ok(Recovered { vhosts, ticket })
    }

    /// A definition with a damaged key is not found at all, and what it owns would pass for left over.
    fn check_definition_counts(&self, inventory: &Inventory) -> Result<()> {
        for (&space, &count) in inventory.record_counts.iter().filter(|(space, _)| space.kind < Section::Retries as u8)
        {
            let mut found = 0;
            self.store.scan(space, &[], |_, _| {
                found += 1;
                true
            })?;
            if found < count {
                return Err(StoreError::Damaged(format!("a definition of kind {} is missing", space.kind)));
            }
        }
        Ok(())
    }

    /// Notes that every delivery has been settled or counted, so that the next start need not mark all as redelivered.
    pub fn note_clean_stop(&self) {
        let queues: Vec<_> = self.queues.read().values().filter_map(std::sync::Weak::upgrade).collect();
        let mut watermarks = Watermarks::new();
        for queue in queues.iter().filter(|queue| queue.journaled) {
            queue.inspect(|queue| watermarks.extend(queue.watermarks().filter(|(_, below)| *below > 0)));
        }
        self.store.put(CLEAN_STOP, &[], postcard::to_stdvec(&watermarks).expect("watermarks are numbers"));
    }
}

impl Recovery<'_> {
    fn claim(&mut self, owner: OwnerId) -> bool {
        self.services.store.reserve_owner(owner);
        self.orphans.remove(&owner)
    }

    fn vhost(
        &mut self,
        Numbered { id, definition: (name, profile) }: Numbered<(String, Profile)>,
    ) -> Result<Arc<Vhost>> {
        self.claim(id);
        let vhost = Vhost::empty(self.services, id, &name, profile);
        let mut topology = vhost.topology.write();
        topology.policies = vhost.definitions(Section::Policies).load()?;
        for Numbered { id, definition } in
            vhost.definitions(Section::Exchanges).load::<Numbered<ExchangeDeclaration>>()?
        {
            let exchange = vhost.add_exchange(&mut topology, id, definition).map_err(refused)?;
            if self.claim(id) {
                let mut holdings = Holdings::new(id, Some(self.inventory));
                holdings.keys = self.keys(id)?.unwrap_or(holdings.keys);
                exchange.state.lock().holdings = Some(holdings);
            }
        }
        for Numbered { id, definition: (kind, declaration) } in
            vhost.definitions(Section::Queues).load::<Numbered<(QueueType, QueueDeclaration)>>()?
        {
            let applied = topology.applied_to(Subject::Queue(kind), &declaration.name);
            let queue = HostedQueue::new(&vhost, id, kind, declaration, applied);
            if self.claim(id) {
                self.fill(&queue)?;
            }
            topology.add_queue(&queue);
        }
        for binding in vhost.definitions(Section::Bindings).load::<Binding>()? {
            vhost.add_binding(&mut topology, &binding).map_err(refused)?;
        }
        drop(topology);
        Ok(vhost)
    }

    fn fill(&self, queue: &HostedQueue) -> Result<()> {
        let (state, store) = (&mut *queue.state.lock(), &self.services.store);
        for (lane, first, summary) in self.inventory.lanes_of(queue.id) {
            let Ok(priority) = u8::try_from(lane) else { continue };
            let below = match &self.watermarks {
                _ if queue.kind == QueueType::Stream => 0,
                Some(watermarks) => watermarks.get(&LaneId { owner: queue.id, lane }).copied().unwrap_or(0),
                None => summary.end,
            };
            state.queue.recover_lane(priority, first, summary, below);
        }
        if let Some(keys) = self.keys(queue.id)? {
            state.queue.recover_keys(keys);
        }

        let mut shelves = Shelves::new(queue.id, Some(self.inventory));
        let mut stale = Vec::new();
        shelves.retries.visit(store, 0, |held| {
            if !postcard::from_bytes(&held.value).is_ok_and(|retry| state.queue.recover_retry(retry)) {
                stale.push(held);
            }
            true
        })?;
        stale.iter().for_each(|held| _ = shelves.retries.remove(store, held));
        state.shelves = (shelves.retries.count() + shelves.dead_letters.count() > 0).then_some(shelves);
        Ok(())
    }

    /// Reads an owner's deduplication keys, if it has ever stored any.
    fn keys(&self, owner: OwnerId) -> Result<Option<dedup::Keys>> {
        let lane = LaneId { owner, lane: dedup::LANE };
        let Some(&(mut from, summary)) = self.inventory.lanes.get(&lane) else { return Ok(None) };
        let mut keys = dedup::Keys::new(owner, summary.end);
        while from < summary.end {
            let page = self.services.store.read(lane, from, 1 << 20)?;
            page.durable.iter().for_each(|item| keys.recover(item));
            for damage in &page.damaged {
                let set_aside =
                    self.services.store.set_aside(&format!("keys-{owner}-{}", damage.range.start), &damage.bytes);
                tracing::error!(owner, range = ?damage.range, ?set_aside, "deduplication keys are damaged, and forgotten");
            }
            from = page.covers.end;
        }
        Ok(Some(keys))
    }
}
