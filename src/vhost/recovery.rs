//! Start-up from the store, and the note that a clean stop leaves for it.
//!
//! It reads the definitions and a summary of each lane, so its time does not depend on the backlog.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::bindings::StoredBinding;
use super::dead_letters::Letters;
use super::hosted_queue::Shelves;
use super::policy::Subject;
use super::policy_set::PolicySet;
use super::topology::{Destination, Topology};
use super::{Binding, ExchangeRecord, HostedQueue, QueueRecord, Registry, Vhost, VhostError, VhostRecord, migration};
use crate::queue::{QueueType, TtlHistory, dedup};
use crate::services::{Numbered, Section, Services};
use crate::store::{FORMAT, Inventory, LaneId, OwnerId, Result, Seq, ShelfCursor, Space, StoreError, Ticket};
use crate::sys::hash::HashSet;
use crate::time::Deadline;

/// Holds, for each lane with messages that may have been delivered uncounted, the place below which they are.
const CLEAN_STOP: Space = Space { owner: OwnerId::BROKER, kind: Section::CleanStop as u8 };
type Watermarks = BTreeMap<LaneId, Seq>;

pub struct Recovered {
    pub vhosts: Vec<Arc<Vhost>>,
    /// Nothing may be delivered until this passes, or a crash would pass for a clean stop.
    pub ticket: Ticket,
}

struct Recovery<'a> {
    services: &'a Services,
    registry: &'a Arc<Registry>,
    inventory: &'a Inventory,
    /// `None` after a crash, when any message may have been delivered.
    watermarks: Option<Watermarks>,
    /// The owners that have data, and no definition so far.
    orphans: HashSet<OwnerId>,
    /// The format that the definitions have been brought to.
    format: u32,
}

fn refused(error: Box<VhostError>) -> StoreError {
    StoreError::Damaged(format!("a stored definition is refused: {error}"))
}

impl Registry {
    pub fn recover(self: &Arc<Self>, inventory: &Inventory) -> Result<Recovered> {
        let services = &*self.services;
        self.check_definition_counts(inventory)?;
        let mut watermarks = None;
        let mut ticket = Ticket::NONE;
        services.store.scan(CLEAN_STOP, &[], |_, note| {
            watermarks = note.and_then(|note| postcard::from_bytes(&note).ok());
            false
        })?;
        if watermarks.is_some() {
            ticket = services.store.delete(CLEAN_STOP, &[]);
        }
        let format = migration::definitions_format(services)?;
        let mut recovery =
            Recovery { services, registry: self, inventory, watermarks, orphans: inventory.owners(), format };
        recovery.claim(OwnerId::BROKER);
        let stored = services.definitions(Section::Vhosts).load()?;
        let vhosts: Vec<_> = stored.into_iter().map(|vhost| recovery.vhost(vhost)).collect::<Result<_>>()?;
        recovery.orphans.into_iter().for_each(|owner| _ = services.store.drop_owner(owner));

        for (lane, damage) in services.store.disk().take_unreported() {
            if let Some(queue) = self.queue(lane.owner).filter(|_| lane.lane != dedup::LANE) {
                queue.with_own_change(|_, turn| turn.damage.push((lane, damage)));
            }
        }

        // No stored number can be given out again from here on.
        vhosts.iter().for_each(|vhost| vhost.add_built_in_exchanges());
        // Timers start only now that every exchange and queue that a message may go to is there.
        for vhost in &vhosts {
            for queue in &vhost.queues() {
                if format == 1 {
                    vhost.tie_keys_to_messages(queue, inventory)?;
                }
                vhost.adopt_copied_dead_letters(queue, inventory)?;
                vhost.change().with_state(queue, |state, _| {
                    if state.queue.unsent().count > 0 {
                        services.background.arm(&mut state.background_armed, Deadline::AT_ONCE, queue);
                    }
                });
            }
            for exchange in vhost.exchanges().iter().filter(|exchange| exchange.has_held_messages()) {
                exchange.with_held(services, |_| {});
            }
        }
        if format < FORMAT {
            migration::note_definitions_format(services);
        }
        Ok(Recovered { vhosts, ticket })
    }

    /// A definition with a damaged key is not found at all, and what it owns would pass for left over.
    fn check_definition_counts(&self, inventory: &Inventory) -> Result<()> {
        for (&space, &count) in inventory.record_counts.iter().filter(|(space, _)| space.kind < Section::Retries as u8)
        {
            let mut found = 0;
            self.services.store.scan(space, &[], |_, _| {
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
        let queues = self.queues();
        let mut watermarks = Watermarks::new();
        for queue in queues.iter().filter(|queue| queue.journaled) {
            queue.inspect(|queue| watermarks.extend(queue.watermarks().filter(|(_, below)| *below > Seq::FIRST)));
        }
        self.services.store.put(CLEAN_STOP, &[], postcard::to_stdvec(&watermarks).expect("watermarks are numbers"));
    }
}

impl Recovery<'_> {
    fn claim(&mut self, owner: OwnerId) -> bool {
        self.services.store.reserve_owner(owner);
        self.orphans.remove(&owner)
    }

    fn vhost(&mut self, Numbered { id, definition: (name, profile) }: VhostRecord) -> Result<Arc<Vhost>> {
        self.claim(id);
        let vhost = Vhost::empty(self.registry, id, &name, profile);
        let mut policies = PolicySet::default();
        vhost.definitions(Section::Policies).load()?.into_iter().for_each(|policy| _ = policies.insert(policy));
        let once_for_classic: Vec<_> =
            policies.iter().filter(|policy| self.format == 1 && policy.is_for_quorum_queues_alone()).collect();
        let mut topology = vhost.topology.write();
        for Numbered { id, definition } in vhost.definitions(Section::Exchanges).load::<ExchangeRecord>()? {
            let applied = policies.applied_to(Subject::Exchange, &definition.name);
            let node = vhost.exchange_node(id, definition, applied).map_err(refused)?;
            if self.claim(id) {
                node.exchange.recover(self.registry, self.inventory, self.keys(id)?);
            }
            topology.add_exchange(node);
        }
        for Numbered { id, definition: (kind, declaration) } in
            vhost.definitions(Section::Queues).load::<QueueRecord>()?
        {
            let applied = policies.applied_to(Subject::Queue(kind), &declaration.name);
            let queue = HostedQueue::new(&vhost, id, kind, declaration, applied);
            if self.claim(id) {
                self.fill(&queue)?;
            }
            // In format 1 every message had the time to live of the moment, if the same policy applies now as then.
            let ttl_is_unrecorded = self.format == 1
                && !once_for_classic
                    .iter()
                    .any(|policy| policy.pattern.is_match(&queue.name) && kind == QueueType::Classic);
            self.recover_ttls(&queue, ttl_is_unrecorded)?;
            topology.add_queue(&queue);
        }
        let (last_binding, deserted) = Self::bind(&vhost, &mut topology)?;
        drop(topology);
        let mut catalog = vhost.lock_catalog();
        catalog.policies = policies.into();
        catalog.last_binding = last_binding;
        deserted.into_iter().for_each(|exchange| catalog.remove_destination(Destination::Exchange(exchange)));
        drop(catalog);
        Ok(vhost)
    }

    /// Adds the stored bindings, and drops those that have lost an end to a deletion that a crash cut short.
    /// Returns the highest number, and the auto-delete exchanges that such a deletion would have taken too.
    fn bind(vhost: &Vhost, topology: &mut Topology) -> Result<(u64, Vec<OwnerId>)> {
        let mut stored = vhost.definitions(Section::Bindings).load::<StoredBinding<Binding>>()?;
        // Format 1 has no numbers, and in a consistent hash it went by the heaviest of a queue's bindings.
        stored.sort_by_cached_key(|StoredBinding { binding, number }| {
            let weight = str::from_utf8(&binding.key).ok().and_then(|key| key.parse::<i128>().ok());
            (*number, std::cmp::Reverse(weight))
        });
        let mut sources = Vec::new();
        for StoredBinding { binding, .. } in &stored {
            match vhost.add_binding(topology, binding) {
                Err(error) if error.is_not_found() => {
                    vhost.store_binding(binding, None);
                    sources.push(&binding.source);
                }
                added => _ = added.map_err(refused)?,
            }
        }
        let sources = sources.into_iter().filter_map(|name| topology.exchange(name));
        let deserted = sources.filter(|node| node.exchange.auto_delete && node.router.is_empty());
        Ok((stored.last().map_or(0, |last| last.number), deserted.map(|node| node.exchange.id).collect()))
    }

    /// A crash may have come between storing a policy and applying it to this queue.
    fn recover_ttls(&self, hosted: &HostedQueue, is_unrecorded: bool) -> Result<()> {
        let (queue, store) = (&mut hosted.state.lock().queue, &self.services.store);
        let found = match self.inventory.count(Section::TtlHistory.of(hosted.id)) {
            0 => None,
            _ => Section::TtlHistory.of_owner(hosted.id, store).load::<TtlHistory>()?.pop(),
        };
        let is_unrecorded = is_unrecorded && found.is_none();
        let stored = found.unwrap_or_else(|| hosted.ttl_history_by_arguments());
        if !is_unrecorded {
            queue.recover_ttls(stored.clone(), self.services.clock.now());
        }
        hosted.store_ttl_history(queue, &stored, store);
        Ok(())
    }

    fn fill(&self, queue: &HostedQueue) -> Result<()> {
        let (state, store) = (&mut *queue.state.lock(), &self.services.store);
        for (lane, first, summary) in self.inventory.lanes_of(queue.id) {
            let Ok(priority) = u8::try_from(lane) else { continue };
            let below = match &self.watermarks {
                _ if queue.kind == QueueType::Stream => Seq::FIRST,
                Some(watermarks) => watermarks.get(&LaneId { owner: queue.id, lane }).copied().unwrap_or(Seq::FIRST),
                None => summary.end,
            };
            state.queue.recover_lane(priority, first, summary, below);
        }
        if let Some(keys) = self.keys(queue.id)? {
            state.queue.recover_keys(keys);
        }

        let mut shelves = Shelves::new(queue.id, Some(self.inventory));
        let mut stale = Vec::new();
        shelves.retries.reader().visit(store, |held| {
            if !postcard::from_bytes(&held.value).is_ok_and(|retry| state.queue.recover_retry(retry)) {
                stale.push(held);
            }
            true
        })?;
        stale.iter().for_each(|held| _ = shelves.retries.remove(store, held));
        for shelf in [&mut shelves.pending, &mut shelves.kept] {
            let mut cursor = ShelfCursor::new(shelf.reader());
            while cursor.next_due(store)?.is_some()
                && let Some(held) = cursor.take()
            {
                let mut letters = Letters::decode(&held);
                let count = letters.pointers.len();
                letters.pointers.retain(|pointer| state.queue.recover_dead_letter(*pointer));
                if letters.pointers.is_empty() {
                    shelf.remove(store, &held);
                } else if letters.pointers.len() < count {
                    shelf.replace(store, &held, &letters.encode());
                }
            }
        }
        let count = shelves.retries.count() + shelves.pending.count() + shelves.kept.count();
        state.shelves = (count > 0).then_some(shelves);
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
                tracing::error!(owner = owner.get(), range = ?damage.range, ?set_aside, "deduplication keys are damaged, and forgotten");
            }
            from = page.covers.end;
        }
        Ok(Some(keys))
    }
}
