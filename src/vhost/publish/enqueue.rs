//! The second half of publishing: carrying out a [`Plan`].

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::plan::{ExchangeCounts, Plan, Publication, PublishOptions, publication_at};
use super::report::{PublishReport, QueueOutcome};
use crate::budget;
use crate::ids::OwnerId;
use crate::message::Mark;
use crate::queue::{Admitted, DropCause, Dropped, Queue, Turn, dead_letter};
use crate::sys::blocking::in_place_if;
use crate::vhost::{Change, HostedQueue, Vhost};

/// A fan-out that stores nothing lets go of the gate after this many queues.
const QUEUES_PER_HOLD: usize = 1024;

/// A queue has refused a message whose sender keeps it for another try.
pub struct QueueRefusal {
    /// The message's index in its batch.
    pub index: u32,
    pub queue: OwnerId,
}

impl Change<'_> {
    /// Carries out the plan in the workspace, which covers all of `batch`.
    #[inline]
    pub(in crate::vhost) fn carry_out(&mut self, batch: &mut [Publication], options: PublishOptions<'_>) {
        let mut plan = std::mem::take(&mut self.workspace().plan);
        // The dead letters that the message causes are routed by the same change, and are no part of the report.
        let mut report = self.report.take();
        if let Some(report) = &mut report {
            report.exchanges.extend(plan.interception.outcomes().chain(plan.alternates.take().unwrap_or_default()));
        }
        self.is_divisible &= plan.by_target().nth(1).is_none();
        in_place_if(plan.cost() > 2 * budget::CHANGE, || {
            if plan.interception.is_used {
                self.enter();
                self.hold_and_release(&mut plan.interception);
            }
            self.enqueue_batch(&mut plan, batch, options, report);
            if plan.interception.is_used {
                self.remember_keys(&mut plan, batch);
            }
        });
        for ExchangeCounts { exchange, published, copies } in &plan.exchange_counts {
            exchange.published_in.fetch_add(*published, Relaxed);
            exchange.published_out.fetch_add(*copies, Relaxed);
        }
        plan.clear();
        self.workspace().plan = plan;
    }

    /// Gives each queue its share of the batch.
    fn enqueue_batch(
        &mut self,
        plan: &mut Plan,
        batch: &mut [Publication],
        options: PublishOptions<'_>,
        mut report: Option<&mut PublishReport>,
    ) {
        let vhost = self.vhost;
        let mut committed = std::mem::take(&mut plan.committed);
        for (index, address) in &plan.replies {
            let publication = publication_at(batch, &mut committed, *index);
            publication.routed |= self.send_reply(address, &publication.message);
        }
        let mut enqueuing = BatchEnqueue {
            vhost,
            options,
            refusals: Vec::new(),
            is_stored: false,
            is_in_memory: false,
            has_duplicates: false,
        };
        let publisher = self.publisher;
        let may_pause = !(self.is_atomic || options.internal || plan.interception.is_used);
        for (number, (hosted, indexes)) in plan.by_target().enumerate() {
            let mut taker = plan.outbox_at(number).unwrap_or(hosted);
            let wants_pause = loop {
                let wants_pause = self.with(taker, |queue, turn| {
                    let taken = if report.is_none() { enqueuing.enqueue_run(queue, batch, indexes, turn) } else { 0 };
                    for &index in &indexes[taken..] {
                        let publication = publication_at(batch, &mut committed, index);
                        if let Some(report) = &mut report {
                            report.queues.extend(enqueuing.enqueue_reported(hosted, queue, publication, index, turn));
                        } else {
                            enqueuing.enqueue(hosted, queue, publication, index, turn);
                        }
                    }
                    publisher.is_some_and(|publisher| queue.pace(publisher))
                });
                if wants_pause.is_some() || Arc::ptr_eq(taker, hosted) {
                    break wants_pause;
                }
                // The migration has ended since the plan was made.
                taker = hosted;
            };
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

/// The state of handing one batch to its queues.
struct BatchEnqueue<'a> {
    vhost: &'a Vhost,
    options: PublishOptions<'a>,
    refusals: Vec<QueueRefusal>,
    /// Some copy went to the journal.
    is_stored: bool,
    /// Some copy is only in memory.
    is_in_memory: bool,
    has_duplicates: bool,
}

impl BatchEnqueue<'_> {
    /// Enqueues the messages at the first of `indexes` that need no decision, and returns how many.
    #[inline(never)]
    fn enqueue_run(&mut self, queue: &mut Queue, batch: &mut [Publication], indexes: &[u32], turn: &mut Turn) -> usize {
        if !queue.takes_all() {
            return 0;
        }
        for (count, &index) in indexes.iter().enumerate() {
            // The index of a half message is outside the batch.
            let Some(publication) = batch.get_mut(index as usize) else { return count };
            if publication.admission.after_commit || publication.message.has(Mark::Died) {
                return count;
            }
            publication.routed = true;
            publication.copies -= 1;
            let is_last = publication.copies == 0;
            let message = if is_last { std::mem::take(&mut publication.message) } else { publication.message.clone() };
            let is_journaled = queue.enqueue_ordinary(message, publication.size, turn);
            publication.durable |= is_journaled;
            self.is_stored |= is_journaled;
            self.is_in_memory |= !is_journaled;
        }
        indexes.len()
    }

    #[cold]
    #[inline(never)]
    fn enqueue_reported(
        &mut self,
        hosted: &Arc<HostedQueue>,
        queue: &mut Queue,
        publication: &mut Publication,
        index: u32,
        turn: &mut Turn,
    ) -> Option<QueueOutcome> {
        let if_admitted = queue.reception_if_admitted(&publication.message, publication.message.body().len() as u64);
        let admitted = self.enqueue(hosted, queue, publication, index, turn)?;
        Some(QueueOutcome { name: hosted.name.clone(), outcome: queue.reception(admitted, if_admitted) })
    }

    /// Returns `None` if the message is not offered to the queue at all.
    #[inline(always)]
    fn enqueue(
        &mut self,
        hosted: &Arc<HostedQueue>,
        queue: &mut Queue,
        publication: &mut Publication,
        index: u32,
        turn: &mut Turn,
    ) -> Option<Admitted> {
        publication.routed = true;
        publication.copies -= 1;
        if publication.message.has(Mark::Died)
            && let Some(cause) = self.check_dead_letter(publication, &hosted.name)
        {
            turn.count(Dropped::Because(cause), 1);
            return None;
        }
        // A dead letter that its sender keeps for another try must not be dead-lettered here as well.
        if self.options.keeps_refused && !queue.accepts(&[&publication.message], turn) {
            publication.refused = true;
            self.refusals.push(QueueRefusal { index, queue: hosted.id });
            return Some(Admitted::Refused);
        }
        let is_last = publication.copies == 0;
        let message = if is_last { std::mem::take(&mut publication.message) } else { publication.message.clone() };
        let admitted = queue.enqueue(message, publication.admission, turn);
        match admitted {
            Admitted::Kept => self.is_in_memory = true,
            Admitted::Journaled => {
                publication.durable = true;
                self.is_stored = true;
            }
            Admitted::Duplicate => {
                publication.durable = true;
                publication.is_duplicate = true;
                self.has_duplicates = true;
            }
            Admitted::Refused => {
                publication.refused = true;
                let cause = if self.options.dead_letter { DropCause::DeadLetterRefused } else { DropCause::Refused };
                queue.count_refusal(cause, turn);
            }
        }
        Some(admitted)
    }

    /// The reason to keep a message that has died before from `queue`, if there is one. The limit on copies also applies
    /// to a dead letter that an exchange has held on its way.
    #[inline(never)]
    fn check_dead_letter(&self, publication: &mut Publication, queue: &str) -> Option<DropCause> {
        if self.options.dead_letter && dead_letter::would_cycle(&publication.message, queue) {
            return Some(DropCause::DeadLetterCycle);
        }
        let is_within_limit = self.vhost.services.copy_limit.admit(publication.message.lineage());
        let is_first_copy = std::mem::take(&mut publication.is_first_death);
        if is_first_copy || is_within_limit { None } else { Some(DropCause::DeadLetterLimit) }
    }
}
