//! A client's publishes in a test broker. Between the plan and its carrying out, a fault may act on them, and
//! afterwards they are recorded.

use std::sync::Arc;

use super::plan::{Publication, PublishOptions};
use crate::ids::ConnectionId;
use crate::queue::DropCause;
use crate::services::testing::{ExchangeDigest, FaultTarget, PublishOutcome, PublishRecord, TestFaultKind, TestState};
use crate::vhost::{Change, Result};

/// What the faults have to know of a publisher, and what they have done to it.
pub struct PublisherUnderTest<'a> {
    pub test: &'a TestState,
    pub connection: Option<ConnectionId>,
    /// It is a client that asks for confirms, or commits a transaction.
    pub expects_answer: bool,
    /// Earlier publishes wait for their confirms, which a fault for a later one must not lose.
    pub is_owed_confirms: bool,
    /// The caller has to cut the connection, and give no answer.
    pub has_lost_confirm: bool,
}

/// What to do with a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum FaultVerdict {
    CarryOut,
    Refuse,
    Wait,
}

impl Change<'_> {
    /// As [`Self::publish`], for one message. Returns false if it has to wait.
    pub fn publish_under_test(
        &mut self,
        exchange: &str,
        publication: &mut Publication,
        publisher: &mut PublisherUnderTest<'_>,
    ) -> Result<bool> {
        let batch = std::slice::from_mut(publication);
        let options = PublishOptions { exchange: Some(exchange), ..PublishOptions::default() };
        if self.plan_at_least_one(batch, options)? != Some(1) {
            return Ok(false);
        }
        Ok(self.carry_out_under_test(batch, options, publisher) != FaultVerdict::Wait)
    }

    /// Carries out the plan in the workspace, unless a fault is in the way. It acts on the whole of `batch`.
    pub(super) fn carry_out_under_test(
        &mut self,
        batch: &mut [Publication],
        options: PublishOptions<'_>,
        publisher: &mut PublisherUnderTest<'_>,
    ) -> FaultVerdict {
        let records = self.records_of_plan(batch, publisher.connection);
        let verdict =
            records.iter().find_map(|record| publisher.trigger_fault(record)).unwrap_or(FaultVerdict::CarryOut);
        if verdict == FaultVerdict::CarryOut {
            self.carry_out(batch, options);
        } else {
            self.workspace().plan.clear();
            let refused = verdict == FaultVerdict::Refuse;
            for publication in &mut *batch {
                publication.routed = refused;
                publication.refused = refused;
                publication.durable = false;
            }
            self.vhost.services.drops.count(DropCause::Refused, if refused { batch.len() as u64 } else { 0 });
        }
        if verdict != FaultVerdict::Wait {
            for (record, publication) in records.into_iter().zip(batch) {
                let outcome = outcome_of(publication, &record.queues);
                publisher.test.publishes.add(PublishRecord { outcome, ..record });
            }
        }
        verdict
    }

    /// A record for each message of `batch`, with the queues that the plan has for it.
    fn records_of_plan(&mut self, batch: &[Publication], connection: Option<ConnectionId>) -> Vec<PublishRecord> {
        let begin = |publication: &Publication| PublishRecord {
            vhost: self.vhost.name.clone(),
            connection,
            time: self.now,
            message: publication.message.clone(),
            size: publication.size,
            queues: Vec::new(),
            outcome: PublishOutcome::Unroutable,
        };
        let mut records: Vec<_> = batch.iter().map(begin).collect();
        let plan = &self.workspace().plan;
        let mut add = |index: u32, queue: Arc<str>| records[plan.publisher_of(index)].queues.push(queue);
        for (queue, indexes) in plan.by_target() {
            for &index in indexes {
                add(index, queue.name.clone());
            }
        }
        for (index, address) in &plan.replies {
            add(*index, address.as_str().into());
        }
        for record in &mut records {
            record.queues.sort();
        }
        records
    }
}

impl PublisherUnderTest<'_> {
    fn trigger_fault(&mut self, record: &PublishRecord) -> Option<FaultVerdict> {
        let exchange = ExchangeDigest::of(record.message.exchange());
        let target = FaultTarget { vhost: &record.vhost, exchange, queues: &record.queues };
        let mut must_wait = false;
        let triggered = self.test.faults.trigger(target, |fault| {
            let loses_confirm = fault.kind == TestFaultKind::LoseConfirm && self.expects_answer;
            must_wait |= loses_confirm && self.is_owed_confirms;
            !must_wait && (loses_confirm || fault.kind == TestFaultKind::Nack)
        });
        self.has_lost_confirm = triggered == Some(TestFaultKind::LoseConfirm);
        match triggered {
            Some(TestFaultKind::Nack) => Some(FaultVerdict::Refuse),
            Some(_) => Some(FaultVerdict::CarryOut),
            None => must_wait.then_some(FaultVerdict::Wait),
        }
    }
}

fn outcome_of(publication: &Publication, queues: &[Arc<str>]) -> PublishOutcome {
    match publication {
        Publication { refused: true, .. } => PublishOutcome::Nacked,
        Publication { is_duplicate: true, .. } => PublishOutcome::Duplicate,
        Publication { routed: false, .. } => PublishOutcome::Unroutable,
        _ if queues.is_empty() => PublishOutcome::Held,
        _ => PublishOutcome::Routed,
    }
}
