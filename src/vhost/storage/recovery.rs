//! Start-up from the store, and the note that a clean stop leaves for it.
//!
//! It reads the definitions and a summary of each lane, so its time does not depend on the backlog.

use std::sync::Arc;

use super::definitions::{ExchangeRecord, QueueRecord, VhostRecord};
use super::failover::{RecoveredLeases, Survivors};
use super::migration;
use super::watermarks::{self, FlaggedBelow, PastDeliveries};
use crate::arguments::{ArgumentTarget, QueueType};
use crate::ids::{ConnectionId, OwnerId, Seq};
use crate::queue::{Queue, StoredWatermark, TtlHistory, dedup};
use crate::services::{Numbered, Section, Services};
use crate::store::{Inventory, LaneId, Result, Shelf, ShelfCursor, Space, StoreError};
use crate::sys::hash::{HashMap, HashSet};
use crate::time::Deadline;
use crate::vhost::dead_letters::DeadLetterGroup;
use crate::vhost::policies::set::PolicySet;
use crate::vhost::queues::hosted::Shelves;
use crate::vhost::queues::{delivery_log, reasons};
use crate::vhost::topology::bindings::StoredBinding;
use crate::vhost::topology::{Destination, Topology};
use crate::vhost::{Applied, Binding, HostedQueue, REPLY_PREFIX, Registry, Vhost, VhostError};

/// The record that a clean stop leaves. It holds the [`FlaggedBelow`].
const CLEAN_STOP: Space = Space { owner: OwnerId::BROKER, kind: Section::CleanStop as u8 };
/// What the broker knows about the last one's clients.
#[derive(Clone, Copy, Default)]
pub struct RecoveryPlan<'a> {
    /// `None` unless this is a failover.
    pub survivors: Option<&'a Survivors>,
    /// Every client that has taken messages is among those, or has closed.
    pub has_all_receivers: bool,
}

#[derive(Default)]
pub struct Recovered {
    pub vhosts: Vec<Arc<Vhost>>,
    pub leases: RecoveredLeases,
    /// The exclusive queues that were stored, whether or not they have been kept.
    pub exclusive_queues: HashMap<ConnectionId, Vec<OwnerId>>,
}

struct Recovery<'a> {
    services: &'a Services,
    registry: &'a Arc<Registry>,
    inventory: &'a Inventory,
    survivors: Option<&'a Survivors>,
    past_deliveries: PastDeliveries,
    /// The owners that have data, and no definition so far.
    orphans: HashSet<OwnerId>,
    /// The format that the definitions have been brought to.
    format: u32,
    recovered: Recovered,
}

fn refused(error: Box<VhostError>) -> StoreError {
    StoreError::Damaged(format!("a stored definition is refused: {error}"))
}

impl Registry {
    /// Rebuilds every virtual host from the store. Nothing may be delivered until what this stores is synced, or a crash
    /// would pass for a clean stop.
    pub fn recover(self: &Arc<Self>, inventory: &Inventory, plan: RecoveryPlan<'_>) -> Result<Recovered> {
        let services = &*self.services;
        self.check_definition_counts(inventory)?;
        let format = migration::definitions_format(services)?;
        let damaged = services.store.disk().take_unreported();
        let had_watermarks = inventory.count(watermarks::KEPT) > 0;
        let past_deliveries = match self.read_clean_stop()? {
            Some(flagged) => {
                services.store.delete(CLEAN_STOP, &[]);
                PastDeliveries::Settled(flagged)
            }
            None if !had_watermarks || !damaged.is_empty() || services.store.had_unmarked_deliveries() => {
                PastDeliveries::Unknown
            }
            None if plan.has_all_receivers => PastDeliveries::Claimed,
            None => PastDeliveries::BelowWatermarks,
        };
        let mut recovery = Recovery {
            services,
            registry: self,
            inventory,
            survivors: plan.survivors,
            past_deliveries,
            orphans: inventory.owners(),
            format,
            recovered: Recovered::default(),
        };
        recovery.claim(OwnerId::BROKER);
        let mut vhosts = Vec::new();
        for record in services.definitions(Section::Vhosts).load()? {
            vhosts.push(recovery.vhost(record)?);
        }
        for owner in recovery.orphans {
            services.store.drop_owner(owner);
        }
        for (lane, damage) in damaged {
            if let Some(queue) = self.queue(lane.owner).filter(|_| lane.lane != dedup::LANE) {
                queue.with_own_change(|_, turn| turn.damage.push((lane, damage)));
            }
        }
        // Every stored number has been reserved by now, so new exchanges can be numbered.
        for vhost in &vhosts {
            vhost.add_built_in_exchanges();
        }
        // Timers start only now that every exchange and queue that a message may go to is there.
        for vhost in &vhosts {
            vhost.resume(inventory, format)?;
        }
        if !had_watermarks {
            services.store.put(watermarks::KEPT, &[], Vec::new());
        }
        if format < services.store.disk().format() {
            migration::note_definitions_format(services);
        }
        Ok(Recovered { vhosts, ..recovery.recovered })
    }

    /// What the last stop noted, if it was a clean one.
    fn read_clean_stop(&self) -> Result<Option<FlaggedBelow>> {
        let mut watermarks = None;
        self.services.store.scan(CLEAN_STOP, &[], |_, note| {
            watermarks = note.and_then(|note| postcard::from_bytes(&note).ok());
            false
        })?;
        Ok(watermarks)
    }

    /// Fails if a definition is missing. One with a damaged key is not found at all, and its messages would otherwise be
    /// dropped as if it had been deleted.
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
        let mut watermarks = FlaggedBelow::new();
        for queue in queues.iter().filter(|queue| queue.journaled) {
            queue.inspect(|queue| watermarks.extend(queue.watermarks().filter(|(_, below)| *below > Seq::FIRST)));
        }
        self.services.store.put(CLEAN_STOP, &[], postcard::to_stdvec(&watermarks).expect("watermarks are numbers"));
    }
}

impl Vhost {
    /// Migrates the queues from an older data `format`, and starts the timers of queues and exchanges.
    fn resume(&self, inventory: &Inventory, format: u32) -> Result<()> {
        for queue in &self.queues() {
            if format == 1 {
                self.tie_keys_to_messages(queue, inventory)?;
            }
            self.adopt_copied_dead_letters(queue, inventory)?;
            self.change().with_state(queue, |state, _| {
                if state.queue.unsent().count > 0 {
                    self.services.background.arm(&mut state.background_armed, Deadline::AT_ONCE, queue);
                }
            });
        }
        for exchange in self.exchanges().iter().filter(|exchange| exchange.has_held_messages()) {
            // The call arms the exchange's timer.
            exchange.with_held(&self.services, |_| {});
        }
        Ok(())
    }
}

impl Recovery<'_> {
    /// Notes that `owner` has a definition. Returns whether the store has data for it.
    fn claim(&mut self, owner: OwnerId) -> bool {
        self.services.store.reserve_owner(owner);
        self.orphans.remove(&owner)
    }

    fn vhost(&mut self, Numbered { id, definition: (name, profile) }: VhostRecord) -> Result<Arc<Vhost>> {
        self.claim(id);
        let vhost = Vhost::empty(self.registry, id, &name, profile);
        vhost.load_parameters()?;
        let mut policies = PolicySet::default();
        for policy in vhost.definitions(Section::Policies).load()? {
            policies.insert(policy);
        }
        let mut topology = vhost.topology.write();
        self.add_exchanges(&vhost, &policies, &mut topology)?;
        self.add_queues(&vhost, &policies, &mut topology)?;
        let (last_binding, unused_exchanges) = Self::bind(&vhost, &mut topology)?;
        drop(topology);

        let mut catalog = vhost.lock_catalog();
        catalog.policies = policies.into();
        catalog.last_binding = last_binding;
        for exchange in unused_exchanges {
            catalog.remove_destination(Destination::Exchange(exchange));
        }
        drop(catalog);
        Ok(vhost)
    }

    fn add_exchanges(&mut self, vhost: &Vhost, policies: &PolicySet, topology: &mut Topology) -> Result<()> {
        for Numbered { id, definition } in vhost.definitions(Section::Exchanges).load::<ExchangeRecord>()? {
            if !definition.durable && self.survivors.is_none() {
                self.services.store.reserve_owner(id);
                vhost.delete_definition(Section::Exchanges, &id.to_be_bytes());
                continue;
            }
            let applied = policies.applied_to(ArgumentTarget::Exchange, &definition.name);
            let node = vhost.exchange_node(id, definition, applied).map_err(refused)?;
            if self.claim(id) {
                node.exchange.recover(self.registry, self.inventory, self.keys(id)?);
            }
            topology.add_exchange(node);
        }
        Ok(())
    }

    fn add_queues(&mut self, vhost: &Vhost, policies: &PolicySet, topology: &mut Topology) -> Result<()> {
        // Under data format 1 these policies matched classic queues too.
        let once_for_classic: Vec<_> =
            policies.iter().filter(|policy| self.format == 1 && policy.keys().is_for_quorum_queues_alone()).collect();
        let exchanges_deduplicate = topology.exchanges.values().any(|node| node.settings.dedup.is_some());
        for Numbered { id, definition: (kind, declaration) } in
            vhost.definitions(Section::Queues).load::<QueueRecord>()?
        {
            if let Some(owner) = declaration.owner {
                self.recovered.exclusive_queues.entry(owner).or_default().push(id);
            }
            if !declaration.is_kept(self.survivors) {
                self.services.store.reserve_owner(id);
                vhost.delete_definition(Section::Queues, &id.to_be_bytes());
                continue;
            }
            let applied = if declaration.name.starts_with(REPLY_PREFIX) {
                Applied::default()
            } else {
                policies.applied_to(ArgumentTarget::Queue(kind), &declaration.name)
            };
            let queue = HostedQueue::new(vhost, id, kind, declaration, applied);
            if self.claim(id) {
                self.fill(&queue)?;
                if self.inventory.count(Section::QueueControls.of(id)) > 0 {
                    let stored = Section::QueueControls.of_owner(id, &self.services.store).load()?.pop();
                    queue.recover_controls(stored.unwrap_or_default(), vhost);
                }
                match self.survivors.map(|survivors| survivors.claims.get(&id)) {
                    None => vhost.drop_transient_messages(&queue, self.inventory, exchanges_deduplicate)?,
                    Some(Some(claims)) => vhost.recover_leases(&queue, claims, &mut self.recovered.leases)?,
                    Some(None) => {}
                }
            }
            // Format 1 kept no history, and every message had the queue's current time to live. That is still the one in
            // its settings, unless the queue has lost a policy.
            let has_lost_policy = kind == QueueType::Classic
                && once_for_classic.iter().any(|policy| policy.pattern.is_match(&queue.name));
            self.recover_ttls(&queue, self.format == 1 && !has_lost_policy)?;
            if queue.is_for_replies() {
                vhost.add_reply_queue(&queue);
            } else {
                topology.add_queue(&queue);
            }
        }
        Ok(())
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
                Ok(_) => {}
                Err(error) if error.is_not_found() => {
                    vhost.delete_stored_binding(binding);
                    sources.push(&binding.source);
                }
                Err(error) => return Err(refused(error)),
            }
        }
        let sources = sources.into_iter().filter_map(|name| topology.exchange(name));
        let unused = sources.filter(|node| node.exchange.auto_delete && node.router.is_empty());
        Ok((stored.last().map_or(0, |last| last.number), unused.map(|node| node.exchange.id).collect()))
    }

    /// Restores a queue's TTL history, and brings it up to date, since a crash may have come between storing a policy
    /// and applying it to this queue.
    fn recover_ttls(&self, hosted: &HostedQueue, is_unrecorded: bool) -> Result<()> {
        let queue = &mut hosted.state.lock().queue;
        let store = &self.services.store;
        let found = match self.inventory.count(Section::TtlHistory.of(hosted.id)) {
            0 => None,
            _ => Section::TtlHistory.of_owner(hosted.id, store).load::<TtlHistory>()?.pop(),
        };
        let is_unrecorded = is_unrecorded && found.is_none();
        let stored = found.unwrap_or_else(|| hosted.ttl_history_by_arguments());
        if !is_unrecorded {
            queue.recover_ttls(stored.clone(), self.services.clock.now());
        }
        hosted.store_ttl_history(queue, Some(&stored), store);
        Ok(())
    }

    /// Gives a queue the lanes, the deduplication keys and the shelves that the store has for it.
    fn fill(&self, queue: &HostedQueue) -> Result<()> {
        let state = &mut *queue.state.lock();
        if self.inventory.count(Section::HasHadConsumer.of(queue.id)) > 0 {
            state.queue.recover_past_consumer();
        }
        let stored_watermarks = watermarks::load(&self.services.store, self.inventory, queue.id)?;
        for (lane, first, summary) in self.inventory.lanes_of(queue.id) {
            let Ok(priority) = u8::try_from(lane) else { continue };
            let id = LaneId { owner: queue.id, lane };
            let stored = stored_watermarks.get(&lane).copied().unwrap_or_default();
            let below = match queue.kind() {
                QueueType::Stream => Seq::FIRST,
                _ => self.past_deliveries.flagged_below(id, stored, summary.end),
            };
            // The deliveries that are claimed stay below the watermark.
            let watermark = if self.survivors.is_some() { stored.watermark.clamp(below, summary.end) } else { below };
            let recovered = StoredWatermark { flagged_below: below, watermark };
            if recovered != stored {
                watermarks::store(&self.services.store, id, recovered);
            }
            state.queue.recover_lane(priority, first, summary, recovered);
            // Damage must not prevent the start. It is reported when the messages are read.
            if summary.count > 0
                && let Ok(Some(arrival)) = self.services.store.last_time(id, summary.end)
            {
                state.queue.recover_arrival(arrival);
            }
        }
        if let Some(keys) = self.keys(queue.id)? {
            state.queue.recover_keys(keys);
        }

        let store = &self.services.store;
        if self.inventory.count(Section::RejectReasons.of(queue.id)) > 0 {
            reasons::recover(store, queue.id, &mut state.queue)?;
        }

        let mut shelves = Shelves::new(queue.id, Some(self.inventory));
        delivery_log::recover(store, &shelves.deliveries, &mut state.queue)?;
        self.recover_retries(&mut shelves.retries, &mut state.queue)?;
        self.recover_dead_letters(&mut shelves.pending, &mut state.queue)?;
        self.recover_dead_letters(&mut shelves.kept, &mut state.queue)?;
        let count =
            shelves.retries.count() + shelves.pending.count() + shelves.kept.count() + shelves.deliveries.count();
        state.shelves = (count > 0).then_some(shelves);
        Ok(())
    }

    /// Delays the messages that `shelf` points to again, and drops the entries whose messages did not survive.
    fn recover_retries(&self, shelf: &mut Shelf, queue: &mut Queue) -> Result<()> {
        let store = &self.services.store;
        let mut stale = Vec::new();
        shelf.reader().visit(store, |held| {
            if !postcard::from_bytes(&held.value).is_ok_and(|retry| queue.recover_retry(retry)) {
                stale.push(held);
            }
            true
        })?;
        for held in &stale {
            shelf.remove(store, held);
        }
        Ok(())
    }

    /// The same for a shelf of dead letters.
    fn recover_dead_letters(&self, shelf: &mut Shelf, queue: &mut Queue) -> Result<()> {
        let store = &self.services.store;
        let mut cursor = ShelfCursor::new(shelf.reader());
        while cursor.next_due(store)?.is_some()
            && let Some(held) = cursor.take()
        {
            let mut group = DeadLetterGroup::decode(&held);
            let count = group.pointers.len();
            group.pointers.retain(|pointer| queue.recover_dead_letter(*pointer));
            if group.pointers.is_empty() {
                shelf.remove(store, &held);
            } else if group.pointers.len() < count {
                shelf.replace(store, &held, &group.encode());
            }
        }
        Ok(())
    }

    /// Reads an owner's deduplication keys, if it has ever stored any.
    fn keys(&self, owner: OwnerId) -> Result<Option<dedup::Keys>> {
        let lane = LaneId { owner, lane: dedup::LANE };
        let Some(&(mut from, summary)) = self.inventory.lanes.get(&lane) else { return Ok(None) };
        let mut keys = dedup::Keys::new(owner, summary.end);
        while from < summary.end {
            let page = self.services.store.read(lane, from, 1 << 20)?;
            for item in &page.durable {
                keys.recover(item);
            }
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
