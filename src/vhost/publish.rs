//! The second half of publishing: carrying out a [`Plan`], and choosing how much of a batch one change takes.
//!
//! Planning holds no gate unless the change has it already, and then gives up at a small budget. A route that
//! costs more is planned off the connections' threads, one at a time in each virtual host.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::plan::{Plan, PlanLimits, Planner, PublishOptions, Stop, Walk, publication_at};
use super::topology::{ExchangeNode, Topology};
use super::{Change, HostedQueue, Publication, Result, Vhost, VhostError};
use crate::budget::{self, Budget};
use crate::message::Mark;
use crate::queue::{Admission, Admitted, DropCause, Dropped, Overflow, Queue, Turn, dead_letter};
use crate::resource::ResourceKind;
use crate::store::OwnerId;
use crate::sys::blocking::{in_place, in_place_if};

/// How long a publisher waits when another has a lock that it needs.
pub const BUSY_PAUSE: Duration = Duration::from_millis(1);
/// A fan-out that stores nothing lets go of the gate after this many queues.
const QUEUES_PER_HOLD: usize = 1024;

/// How much of a batch a change takes.
#[derive(Clone, Copy)]
pub(super) enum Effort<'a> {
    /// What fits in the budget, which may be nothing. This never waits, so the gate may be held.
    Within(&'a Budget),
    /// A change's worth, and the first message whatever it costs.
    AtLeastOne,
}

/// A message, by its index in the batch, and a queue that refused it.
pub(super) type Refusal = (u32, OwnerId);

impl Vhost {
    /// The exchange that a client's publish names.
    pub(super) fn publishable<'t>(&self, topology: &'t Topology, name: &str) -> Result<&'t ExchangeNode> {
        match topology.exchange(name) {
            None => Err(self.not_found(ResourceKind::Exchange, name)),
            Some(node) if node.exchange.internal => {
                Err(VhostError::InternalExchange(self.resource(ResourceKind::Exchange, name)).into())
            }
            Some(node) => Ok(node),
        }
    }

    /// Fails as publishing to the exchange `name` would.
    pub fn check_publishable(&self, name: &str) -> Result<()> {
        self.publishable(&self.topology(), name).map(drop)
    }

    /// Publishes one message, and waits for any lock that this needs.
    pub fn publish_one(&self, exchange: &str, publication: &mut Publication) -> Result<()> {
        self.send_one(publication, PublishOptions { exchange: Some(exchange), ..PublishOptions::default() })
    }

    pub(super) fn send_one(&self, publication: &mut Publication, options: PublishOptions<'_>) -> Result<()> {
        while self.change().route(std::slice::from_mut(publication), options, Effort::AtLeastOne)? == 0 {
            in_place(|| crate::sys::thread::sleep(BUSY_PAUSE));
        }
        Ok(())
    }
}

impl Change<'_> {
    /// Publishes a client's messages from the start of `batch`, as many as one change may, and returns how many.
    /// That is 0 if another change has a lock that this one needs. An error is about the first message.
    #[inline]
    pub fn publish(&mut self, exchange: &str, batch: &mut [Publication]) -> Result<usize> {
        self.route(batch, PublishOptions { exchange: Some(exchange), ..PublishOptions::default() }, Effort::AtLeastOne)
    }

    /// As [`Self::publish`]. A message of the broker's own whose route is too costly counts as unroutable.
    pub(super) fn route(
        &mut self,
        batch: &mut [Publication],
        options: PublishOptions<'_>,
        effort: Effort<'_>,
    ) -> Result<usize> {
        self.refusals.clear();
        let count = match effort {
            Effort::Within(budget) => {
                let limits = PlanLimits { routing: budget, cost: budget.left(), first_is_free: false };
                let count = self.plan(batch, options, limits, false)?;
                // After one wait for a lock that did not come, the change tries no more.
                budget.spend(count.map_or(budget.left(), |_| self.workspace().plan.cost()));
                count.unwrap_or(0)
            }
            Effort::AtLeastOne => {
                let limits =
                    PlanLimits { routing: &Budget::new(budget::CHANGE), cost: budget::CHANGE, first_is_free: true };
                match self.plan(batch, options, limits, true)? {
                    Some(0) if !batch.is_empty() => match self.plan_at_length(&mut batch[..1], options, 0) {
                        Err(_) if options.internal => return Ok(1),
                        planned => planned?.unwrap_or(0),
                    },
                    count => count.unwrap_or(0),
                }
            }
        };
        self.carry_out(&mut batch[..count], options);
        Ok(count)
    }

    /// For each of the first messages of `batch`, whether it would reach any of `queues`. Nothing changes.
    /// The answer is empty if a lock is taken.
    pub(super) fn would_reach(
        &mut self,
        batch: &mut [Publication],
        options: PublishOptions<'_>,
        queues: &[OwnerId],
    ) -> Vec<bool> {
        let limits = PlanLimits { routing: &Budget::new(budget::CHANGE), cost: budget::CHANGE, first_is_free: true };
        let count = match self.plan(batch, options, limits, true) {
            Ok(Some(0)) => self.plan_at_length(&mut batch[..1], options, 0),
            planned => planned,
        };
        let plan = &mut self.workspace().plan;
        let mut reaches = vec![false; count.unwrap_or(Some(1)).unwrap_or(0)];
        let queues: crate::sys::hash::HashSet<_> = queues.iter().collect();
        for (queue, indexes) in plan.queues.iter().zip(plan.parcels()) {
            if queue.as_ref().is_some_and(|queue| queues.contains(&queue.id)) {
                for &index in indexes {
                    reaches.get_mut(index as usize).into_iter().for_each(|reaches| *reaches = true);
                }
            }
        }
        plan.clear();
        batch.iter_mut().for_each(|publication| publication.routed = false);
        reaches
    }

    /// Publishes a transaction's messages, or none of them if any would be refused. `settling` is the steps that its
    /// settlements will take. Returns false, with nothing changed, if another change has a lock that this one needs.
    pub fn publish_atomically(&mut self, batch: &mut [Publication], settling: u64) -> Result<bool> {
        let too_large = || Box::new(VhostError::TransactionTooLarge);
        let cost = budget::TRANSACTION.checked_sub(settling).ok_or_else(too_large)?;
        let options = PublishOptions { any_exchange: true, ..PublishOptions::default() };
        let limits = PlanLimits { routing: &Budget::new(budget::CHANGE), cost, first_is_free: true };
        let planned = match self.plan(batch, options, limits, true)? {
            Some(count) if count < batch.len() => self.plan_at_length(batch, options, cost)?,
            planned => planned,
        };
        let Some(count) = planned else { return Ok(false) };
        for publication in &mut *batch {
            publication.admission = Admission { after_commit: true, reserved: true, resent: false };
            // The batch keeps a reference, so the journal takes one too instead of a copy.
            publication.copies += 1;
        }
        let checked = if count < batch.len() { Err(too_large()) } else { self.check_room(batch) };
        checked.inspect_err(|_| self.workspace().plan.clear())?;
        self.enter();
        self.is_atomic = true;
        self.carry_out(batch, options);
        Ok(true)
    }

    /// Fails if a length limit would refuse a part of the plan.
    fn check_room(&mut self, batch: &mut [Publication]) -> Result<()> {
        let mut committed = std::mem::take(&mut self.workspace().plan.committed);
        let plan = &self.workspace().plan;
        let mut loads = Vec::new();
        for (queue, indexes) in plan.queues.iter().zip(plan.parcels()) {
            if let Some(queue) = queue.as_ref().filter(|queue| queue.inspect(Queue::refuses_when_full)) {
                let sizes =
                    indexes.iter().map(|&index| publication_at(batch, &mut committed, index).message.body().len());
                loads.push((queue.clone(), indexes.len() as u64, sizes.sum::<usize>() as u64));
            }
        }
        self.workspace().plan.committed = committed;
        for (queue, count, bytes) in loads {
            if self.with(&queue, |queue, turn| queue.has_room(count, bytes, turn)) == Some(false) {
                return Err(VhostError::TransactionOverflows(self.vhost.queue_resource(&queue)).into());
            }
        }
        Ok(())
    }

    /// Plans with the large budget for routing, which no other client has to wait for.
    #[cold]
    fn plan_at_length(
        &mut self,
        batch: &mut [Publication],
        options: PublishOptions<'_>,
        cost: u64,
    ) -> Result<Option<usize>> {
        self.workspace().plan.clear();
        let Some(_no_writer) = self.vhost.try_lock_catalog() else { return Ok(None) };
        let routing = &Budget::new(budget::ROUTE);
        let planned = in_place(|| self.plan(batch, options, PlanLimits { routing, cost, first_is_free: true }, true));
        self.now = self.vhost.services.clock.now();
        if routing.is_exceeded() {
            self.workspace().plan.clear();
            return Err(VhostError::RouteTooCostly.into());
        }
        planned
    }

    /// Leaves a plan in the workspace, and returns how many messages it covers: `None` if a lock is taken.
    #[inline]
    fn plan(
        &mut self,
        batch: &mut [Publication],
        options: PublishOptions<'_>,
        limits: PlanLimits<'_>,
        may_wait: bool,
    ) -> Result<Option<usize>> {
        loop {
            let (vhost, now, is_locked) = (self.vhost, self.now, self.holds_interception());
            let plan = &mut self.workspace().plan;
            let Some(topology) = (if may_wait { Some(vhost.topology()) } else { vhost.try_topology() }) else {
                return Ok(None);
            };
            let planner = Planner { vhost, topology: &topology, plan, now, is_locked, limits, walk: Walk::default() };
            let (count, stop) = planner.plan(batch, options);
            drop(topology);
            match stop {
                // A transaction is refused whole. Otherwise the next change finds the same error at its start.
                Some(Stop::Refused(error)) if count == 0 || options.exchange.is_none() => {
                    plan.clear();
                    return Err(error);
                }
                Some(Stop::NeedsLock) => {
                    plan.clear();
                    if !self.lock_interception() {
                        return Ok(None);
                    }
                }
                _ => return Ok(Some(count)),
            }
        }
    }

    #[inline]
    fn carry_out(&mut self, batch: &mut [Publication], options: PublishOptions<'_>) {
        let mut plan = std::mem::take(&mut self.workspace().plan);
        in_place_if(plan.cost() > 2 * budget::CHANGE, || {
            if plan.interception.is_used {
                self.enter();
                self.hold_and_release(&mut plan.interception);
            }
            self.enqueue_batch(&mut plan, batch, options);
            if plan.interception.is_used {
                self.remember_keys(&mut plan, batch);
            }
        });
        for (exchange, entering, copies) in &plan.entrances {
            exchange.published_in.fetch_add(*entering, Relaxed);
            exchange.published_out.fetch_add(*copies, Relaxed);
        }
        plan.clear();
        self.workspace().plan = plan;
    }

    /// Gives each queue its share of the batch.
    fn enqueue_batch(&mut self, plan: &mut Plan, batch: &mut [Publication], options: PublishOptions<'_>) {
        let vhost = self.vhost;
        let mut committed = std::mem::take(&mut plan.committed);
        for (index, address) in &plan.replies {
            let publication = publication_at(batch, &mut committed, *index);
            publication.routed |= vhost.send_reply(address, &publication.message);
        }
        let mut enqueuing = BatchEnqueue {
            vhost,
            options,
            refusals: Vec::new(),
            is_stored: false,
            is_in_memory: false,
            has_duplicates: false,
        };
        let may_pause = !(self.is_atomic || options.internal || plan.interception.is_used);
        for (number, (hosted, indexes)) in plan.queues.iter().zip(plan.parcels()).enumerate() {
            let Some(hosted) = hosted else { continue };
            let wants_pause = self.with(hosted, |queue, turn| {
                for &index in indexes {
                    enqueuing.enqueue(hosted, queue, publication_at(batch, &mut committed, index), index, turn);
                }
                queue.wants_pause()
            });
            self.outruns_consumers |= wants_pause == Some(true);
            if may_pause && !enqueuing.is_stored && number % QUEUES_PER_HOLD == QUEUES_PER_HOLD - 1 {
                self.leave_gate();
            }
        }
        if enqueuing.has_duplicates {
            self.recorded(vhost.services.store.latest());
        }
        // When memory is short, what stays in a queue is written out soon, if not by this change.
        self.spills |= enqueuing.is_in_memory && vhost.services.memory.is_short();
        self.refusals = enqueuing.refusals;
        plan.committed = committed;
    }
}

/// What handing a batch to its queues has come to so far.
struct BatchEnqueue<'a> {
    vhost: &'a Vhost,
    options: PublishOptions<'a>,
    refusals: Vec<Refusal>,
    /// Whether any copy went to the journal, and whether any did not.
    is_stored: bool,
    is_in_memory: bool,
    has_duplicates: bool,
}

impl BatchEnqueue<'_> {
    #[inline(always)]
    fn enqueue(
        &mut self,
        hosted: &Arc<HostedQueue>,
        queue: &mut Queue,
        publication: &mut Publication,
        index: u32,
        turn: &mut Turn,
    ) {
        publication.routed = true;
        publication.copies -= 1;
        if publication.message.has(Mark::Died)
            && let Some(cause) = self.check_dead_letter(publication, &hosted.name)
        {
            return turn.count(Dropped::Because(cause), 1);
        }
        // A letter that its sender keeps for another try must not be dead-lettered here as well.
        if self.options.keeps_refused && !queue.has_room(1, publication.message.body().len() as u64, turn) {
            publication.refused = true;
            return self.refusals.push((index, hosted.id));
        }
        let is_last = publication.copies == 0;
        let message = if is_last { std::mem::take(&mut publication.message) } else { publication.message.clone() };
        match queue.enqueue(message, publication.admission, turn) {
            Admitted::Kept => self.is_in_memory = true,
            Admitted::Journaled => {
                publication.durable = true;
                self.is_stored = true;
            }
            Admitted::Duplicate => {
                publication.durable = true;
                self.has_duplicates = true;
            }
            Admitted::Refused => {
                publication.refused = true;
                if queue.settings().overflow == Overflow::RejectPublish {
                    let cause =
                        if self.options.dead_letter { DropCause::DeadLetterRefused } else { DropCause::Refused };
                    turn.count(Dropped::Because(cause), 1);
                }
            }
        }
    }

    /// Why a queue does not get a message that has died before. One that an exchange held on the way counts too.
    #[inline(never)]
    fn check_dead_letter(&self, publication: &mut Publication, queue: &str) -> Option<DropCause> {
        if self.options.dead_letter && dead_letter::would_cycle(&publication.message, queue) {
            return Some(DropCause::DeadLetterCycle);
        }
        let is_within_limit = self.vhost.services.copy_limit.admit(publication.message.lineage());
        (!(std::mem::take(&mut publication.is_first_death) || is_within_limit)).then_some(DropCause::DeadLetterLimit)
    }
}
