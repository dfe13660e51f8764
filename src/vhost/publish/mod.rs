//! Publishing: taking a batch of messages from an exchange to the queues.
//!
//! It has two halves. The [`Planner`] finds the queues of as many messages as a budget allows, and changes nothing. Then
//! `enqueue.rs` carries out that [`Plan`], and visits each queue once. This file chooses how much of a batch one change
//! takes.
//!
//! Planning holds no gate unless the change has it already, and then gives up at a small budget. A route that costs more
//! is planned off the connections' threads, one at a time in each virtual host.

pub mod enqueue;
pub mod explain;
pub mod intercept;
pub mod plan;
pub mod planner;
pub mod reply;
pub mod report;
mod trace;
mod transaction;
pub mod under_test;

use std::time::Duration;

use super::topology::{ExchangeNode, Topology};
use super::{Change, Publication, Result, Vhost, VhostError};
use crate::budget::{self, Budget};
use crate::ids::OwnerId;
use crate::resource::ResourceKind;
use crate::sys::blocking::in_place;
use crate::sys::hash::HashSet;
use plan::PublishOptions;
use planner::{MessageWalk, PlanLimits, PlanStop, Planner};

/// How long a publisher waits when another has a lock that it needs.
pub const BUSY_PAUSE: Duration = Duration::from_millis(1);

/// How much of a batch a change takes.
#[derive(Clone, Copy)]
pub enum BatchLimit<'a> {
    /// What fits in the budget, which may be nothing. This never waits, so the gate may be held.
    Within(&'a Budget),
    /// A change's worth, and the first message whatever it costs.
    AtLeastOne,
}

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
    pub(super) fn send_one(&self, publication: &mut Publication, options: PublishOptions<'_>) -> Result<()> {
        self.send_all(std::slice::from_mut(publication), options)
    }

    /// As [`Self::send_one`], in as many changes as it takes.
    pub(super) fn send_all(&self, mut batch: &mut [Publication], options: PublishOptions<'_>) -> Result<()> {
        while !batch.is_empty() {
            let count = self.change().route(batch, options, BatchLimit::AtLeastOne)?;
            if count == 0 {
                in_place(|| crate::sys::thread::sleep(BUSY_PAUSE));
            }
            batch = &mut batch[count..];
        }
        Ok(())
    }
}

impl Change<'_> {
    /// Publishes a client's messages from the start of `batch`, as many as one change may, and returns how many.
    /// That is 0 if another change has a lock that this one needs. An error is about the first message.
    #[inline]
    pub fn publish(&mut self, exchange: &str, batch: &mut [Publication]) -> Result<usize> {
        self.route(
            batch,
            PublishOptions { exchange: Some(exchange), ..PublishOptions::default() },
            BatchLimit::AtLeastOne,
        )
    }

    /// As [`Self::publish`]. A message of the broker's own whose route is too costly counts as unroutable.
    pub(super) fn route(
        &mut self,
        batch: &mut [Publication],
        options: PublishOptions<'_>,
        limit: BatchLimit<'_>,
    ) -> Result<usize> {
        self.refusals.clear();
        let count = match limit {
            BatchLimit::Within(budget) => {
                let limits = PlanLimits { routing: budget, cost: budget.left(), first_is_free: false };
                let count = self.plan(batch, options, limits, false)?;
                match count {
                    Some(_) => budget.spend(self.workspace().plan.cost()),
                    // The change has waited for a lock in vain. Using up the budget keeps it from waiting again.
                    None => budget.spend(budget.left()),
                };
                count.unwrap_or(0)
            }
            BatchLimit::AtLeastOne => match self.plan_at_least_one(batch, options) {
                Err(_) if options.internal => return Ok(1),
                planned => planned?.unwrap_or(0),
            },
        };
        self.carry_out(&mut batch[..count], options);
        Ok(count)
    }

    /// For each of the first messages of `batch`, whether it would reach any of `queues`. Nothing changes.
    /// The answer is empty if another change has a lock that this needs.
    pub(super) fn would_reach(
        &mut self,
        batch: &mut [Publication],
        options: PublishOptions<'_>,
        queues: &[OwnerId],
    ) -> Vec<bool> {
        let count = match self.plan_at_least_one(batch, options) {
            Ok(count) => count.unwrap_or(0),
            // The first message is too costly to route, so it reaches no queue.
            Err(_) => 1,
        };
        let mut reaches = vec![false; count];
        let queues: HashSet<_> = queues.iter().copied().collect();
        let plan = &mut self.workspace().plan;
        for (_, indexes) in plan.by_target().filter(|(queue, _)| queues.contains(&queue.id)) {
            for &index in indexes {
                if let Some(reaches) = reaches.get_mut(index as usize) {
                    *reaches = true;
                }
            }
        }
        plan.clear();
        for publication in batch {
            publication.routed = false;
        }
        reaches
    }

    /// Plans as much of `batch` as one change may take, and its first message even if that is costly to route.
    #[inline]
    fn plan_at_least_one(&mut self, batch: &mut [Publication], options: PublishOptions<'_>) -> Result<Option<usize>> {
        let limits = PlanLimits { routing: &Budget::new(budget::CHANGE), cost: budget::CHANGE, first_is_free: true };
        match self.plan(batch, options, limits, true)? {
            Some(0) if !batch.is_empty() => self.plan_costly(&mut batch[..1], options, 0),
            count => Ok(count),
        }
    }

    /// Plans with the large budget for routing. It holds the catalog's lock, so no writer can queue up for the topology
    /// meanwhile and make other publishers wait.
    #[cold]
    fn plan_costly(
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
            let Self { vhost, now, .. } = *self;
            let is_locked = self.holds_interception();
            let alternates = self.report.is_some().then(Vec::new);
            let plan = &mut self.workspace().plan;
            plan.alternates = alternates;
            let topology = if may_wait { Some(vhost.topology()) } else { vhost.try_topology() };
            let Some(topology) = topology else { return Ok(None) };
            let planner =
                Planner { vhost, topology: &topology, plan, now, is_locked, limits, walk: MessageWalk::default() };
            let (count, stop) = planner.plan(batch, options);
            drop(topology);
            match stop {
                // A transaction is refused whole. Otherwise the next change finds the same error at its start.
                Some(PlanStop::Refused(error)) if count == 0 || options.exchange.is_none() => {
                    plan.clear();
                    return Err(error);
                }
                Some(PlanStop::NeedsLock) => {
                    plan.clear();
                    if !self.lock_interception() {
                        return Ok(None);
                    }
                }
                _ => return Ok(Some(count)),
            }
        }
    }
}
