//! Publishing a transaction's messages in one plan, so that all or none of them reach their queues.

use super::plan::{Publication, PublishOptions};
use super::planner::PlanLimits;
use super::under_test::{FaultVerdict, PublisherUnderTest};
use crate::budget::{self, Budget};
use crate::queue::{Admission, Queue};
use crate::vhost::{Change, Result, VhostError};

impl Change<'_> {
    /// Publishes a transaction's messages, or none of them if any would be refused. `settling` is the steps that its
    /// settlements will take. Returns false, with nothing changed, if another change has a lock that this one needs.
    pub fn publish_atomically(
        &mut self,
        batch: &mut [Publication],
        settling: u64,
        under_test: Option<&mut PublisherUnderTest<'_>>,
    ) -> Result<bool> {
        let too_large = || Box::new(VhostError::TransactionTooLarge);
        let cost = budget::TRANSACTION.checked_sub(settling).ok_or_else(too_large)?;
        let options = PublishOptions { any_exchange: true, ..PublishOptions::default() };
        let limits = PlanLimits { routing: &Budget::new(budget::CHANGE), cost, first_is_free: true };
        let planned = match self.plan(batch, options, limits, true)? {
            Some(count) if count < batch.len() => self.plan_costly(batch, options, cost)?,
            planned => planned,
        };
        let Some(count) = planned else { return Ok(false) };
        for publication in &mut *batch {
            publication.admission =
                Admission { after_commit: true, released: false, reserved: true, resent: false, migrated: false };
            // The batch keeps a reference, so the journal takes one too instead of a copy.
            publication.copies += 1;
        }
        let checked = if count < batch.len() { Err(too_large()) } else { self.check_acceptance(batch) };
        if let Err(error) = checked {
            self.workspace().plan.clear();
            return Err(error);
        }
        self.enter();
        self.is_atomic = true;
        let Some(publisher) = under_test else {
            self.carry_out(batch, options);
            return Ok(true);
        };
        match self.carry_out_under_test(batch, options, publisher) {
            FaultVerdict::Refuse => Err(VhostError::TransactionRefusedByTest.into()),
            verdict => Ok(verdict == FaultVerdict::CarryOut),
        }
    }

    /// Fails if a queue would refuse its part of the plan.
    fn check_acceptance(&mut self, batch: &[Publication]) -> Result<()> {
        let plan = std::mem::take(&mut self.workspace().plan);
        let refusing =
            plan.by_target().filter(|(queue, _)| queue.inspect(Queue::may_refuse)).find(|(queue, indexes)| {
                let messages: Vec<_> = indexes.iter().map(|&index| plan.message_at(batch, index)).collect();
                self.with(queue, |queue, turn| queue.accepts(&messages, turn)) == Some(false)
            });
        let refusing = refusing.map(|(queue, _)| self.vhost.queue_resource(queue));
        self.workspace().plan = plan;
        refusing.map_or(Ok(()), |queue| Err(VhostError::TransactionOverflows(queue).into()))
    }
}
