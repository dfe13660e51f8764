//! The deliveries that a client has not settled, and what its outcomes do to them.

use super::codec::{DeliveryOutcome, DispositionFields, LinkRole, write_disposition};
use super::connection::{Amqp10Connection, LinkNumber};
use super::convert::{DeliveryHistory, FAILURES_HEADER, RELEASES_HEADER, headers_of};
use super::error::{ErrorCondition, FrameFault};
use super::publishing::write_outcome;
use super::session::AmqpSession;
use super::transactions::{EnlistedDelivery, TransactionId};
use crate::message::{FieldTable, Mark, Value};
use crate::protocol::front_end::{FrontEndContext, FrontEndDelivery, SessionRequest};
use crate::queue::Settlement;
use crate::queue::reject_reason::FailureReport;
use crate::queue::retry::RequeueCause;
use crate::session::DeliveryId;

const MAX_REASON_BYTES: usize = 4096;
/// The most that one disposition's annotations and reason may come to, times the deliveries that it settles.
const MAX_REPORT_BYTES: usize = 16 << 20;

/// What a link's `delivery-count` counts. It leaves out releases, whereas a queue counts every return.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCounting {
    /// Only the outcomes that say that the delivery has failed.
    Reported,
    /// A lost session too, as on RabbitMQ's quorum queues.
    AllButReleases,
    /// And a delivery that a restart may have cut short, since JMS knows a redelivery by this count alone.
    Jms,
}

impl FailureCounting {
    /// The header that tallies the returns which the queue cannot tell from the rest.
    fn header(self) -> &'static str {
        if self == Self::Reported { FAILURES_HEADER } else { RELEASES_HEADER }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct UnsettledDelivery {
    link: LinkNumber,
    pub id: DeliveryId,
    /// The value of its counting's header.
    tally: u32,
    /// The header has another value, from an earlier queue.
    has_stale_tally: bool,
    counting: FailureCounting,
    /// It has an outcome in a transaction that is still open.
    pub is_enlisted: bool,
}

impl UnsettledDelivery {
    #[inline]
    pub fn of(link: LinkNumber, delivery: &FrontEndDelivery<'_>, counting: FailureCounting) -> (Self, DeliveryHistory) {
        let FrontEndDelivery { id, returns, redelivered, .. } = *delivery;
        let may_have_tally = returns > 0 || delivery.message.has(Mark::Died);
        let header = may_have_tally.then(|| delivery.properties.header(counting.header())?.as_integer()).flatten();
        // A larger tally is from an earlier queue.
        let tally = header.and_then(|tally| u32::try_from(tally).ok()).filter(|tally| *tally <= returns).unwrap_or(0);
        let failures = match counting {
            FailureCounting::Reported => tally,
            FailureCounting::Jms if returns == 0 => redelivered.into(),
            FailureCounting::AllButReleases | FailureCounting::Jms => returns - tally,
        };
        let unsettled = Self {
            link,
            id,
            tally,
            has_stale_tally: header.is_some_and(|value| value != i64::from(tally)),
            counting,
            is_enlisted: false,
        };
        (unsettled, DeliveryHistory { is_redelivered: redelivered, failures })
    }
}

/// How a link has ended, which decides what becomes of its unsettled deliveries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LinkEnding {
    /// No application has seen them, so they go back as they were.
    Unseen,
    /// The client has detached it, which releases them.
    Detached,
    /// They have failed.
    Lost,
}

/// What an outcome asks of the queue.
struct OutcomeEffect<'a> {
    settlement: Settlement,
    reason: &'a str,
    annotations: FieldTable,
}

impl<'a> OutcomeEffect<'a> {
    #[inline]
    fn plain(settlement: Settlement) -> Self {
        Self { settlement, reason: "", annotations: FieldTable::new() }
    }

    #[inline]
    fn of(outcome: DeliveryOutcome<'a>, releases_only_unseen: bool) -> Self {
        let plain = Self::plain;
        match outcome {
            DeliveryOutcome::Accepted => plain(Settlement::Ack),
            DeliveryOutcome::Rejected { description } => {
                let reason = &description[..description.floor_char_boundary(MAX_REASON_BYTES)];
                Self { reason, ..plain(Settlement::Reject) }
            }
            DeliveryOutcome::Released if releases_only_unseen => plain(Settlement::Restore),
            DeliveryOutcome::Released => plain(Settlement::Requeue(RequeueCause::Returned)),
            DeliveryOutcome::Modified { has_failed, is_undeliverable, annotations } => {
                let cause = if has_failed { RequeueCause::Failed } else { RequeueCause::Returned };
                let settlement = if is_undeliverable { Settlement::Reject } else { Settlement::Requeue(cause) };
                Self { annotations: headers_of(annotations), ..plain(settlement) }
            }
        }
    }

    fn report_size(&self) -> usize {
        self.reason.len() + self.annotations.view().as_bytes().len()
    }

    #[inline]
    fn report(&self, delivery: &UnsettledDelivery, context: &mut FrontEndContext) {
        if let Some(report) = self.report_on(delivery) {
            context.request(report);
        }
    }

    /// The request that tells the queue what it has to keep with the message.
    #[inline]
    fn report_on(&self, delivery: &UnsettledDelivery) -> Option<SessionRequest> {
        let tallied =
            if delivery.counting == FailureCounting::Reported { RequeueCause::Failed } else { RequeueCause::Returned };
        let is_tallied = self.settlement == Settlement::Requeue(tallied);
        let sets_tally = is_tallied || delivery.has_stale_tally && matches!(self.settlement, Settlement::Requeue(_));
        if !sets_tally && self.report_size() == 0 {
            return None;
        }
        let mut headers = self.annotations.view().without(delivery.counting.header());
        if sets_tally {
            headers.push(delivery.counting.header(), Value::I64(i64::from(delivery.tally) + i64::from(is_tallied)));
        }
        let report = FailureReport { reason: self.reason.as_bytes(), headers: headers.view() };
        Some(SessionRequest::GiveReason(delivery.id, report.encode()))
    }
}

impl AmqpSession {
    /// The numbers of the deliveries whose ids run from `first` to `last`, which are serial numbers.
    #[inline]
    fn numbers_of(&self, first: u32, last: u32) -> std::ops::Range<u64> {
        let start = self.delivery_count as i64 + i64::from(first.wrapping_sub(self.delivery_count as u32) as i32);
        let end = start + i64::from(last.wrapping_sub(first) as i32) + 1;
        start.max(0) as u64..end.max(0) as u64
    }

    #[inline]
    fn unsettled_within(&self, numbers: std::ops::Range<u64>) -> impl Iterator<Item = (u64, &UnsettledDelivery)> {
        self.unsettled.iter_from(numbers.start).take_while(move |(number, _)| *number < numbers.end)
    }

    /// Gives the deliveries of links that have ended back to their queues. Returns the weight of those that were
    /// queued.
    pub fn return_deliveries(
        &mut self,
        has_ended: impl Fn(LinkNumber) -> bool,
        cause: LinkEnding,
        context: &mut FrontEndContext,
    ) -> usize {
        let effect = OutcomeEffect::plain(match cause {
            LinkEnding::Unseen => Settlement::Restore,
            LinkEnding::Detached => Settlement::Requeue(RequeueCause::Returned),
            LinkEnding::Lost => Settlement::Requeue(RequeueCause::Failed),
        });
        self.unsettled.retain(|_, delivery| {
            // One that is enlisted is its transaction's to settle.
            if has_ended(delivery.link) && !delivery.is_enlisted {
                if cause == LinkEnding::Detached {
                    effect.report(delivery, context);
                }
                context.settle(delivery.id, effect.settlement);
            }
            !has_ended(delivery.link)
        });
        let mut weight = 0;
        for transfer in self.queued.iter().filter(|transfer| has_ended(transfer.link)) {
            weight += transfer.weight;
            if let Some(unsent) = transfer.unsettled {
                context.settle(unsent.id, Settlement::Restore);
            }
        }
        self.queued.retain(|transfer| !has_ended(transfer.link));
        weight
    }
}

impl Amqp10Connection {
    /// Its work grows with the deliveries that it settles, and not with the range.
    #[inline]
    pub fn receive_disposition(
        &mut self,
        channel: u16,
        disposition: &DispositionFields<'_>,
        context: &mut FrontEndContext,
    ) -> Result<(), FrameFault> {
        let DispositionFields { role, first, last, is_settled, state } = *disposition;
        let Some(session) = self.sessions.get_mut(&channel).filter(|_| role == LinkRole::Receiver) else {
            return Ok(());
        };
        // The default outcome is to release.
        let Some(outcome) = state.outcome.or(is_settled.then_some(DeliveryOutcome::Released)) else { return Ok(()) };
        let effect = OutcomeEffect::of(outcome, self.terms.releases_only_unseen);
        let mut numbers = session.numbers_of(first, last);
        if let Some(most) = MAX_REPORT_BYTES.checked_div(effect.report_size())
            && session.unsettled_within(numbers.clone()).nth(most).is_some()
        {
            let text = format!("a disposition's annotations, times its deliveries, exceed {MAX_REPORT_BYTES} bytes");
            return Err(FrameFault::Session(ErrorCondition::ResourceLimitExceeded.because(text)));
        }
        let transaction = state.transaction.map(TransactionId::of);
        let mut has_settled = false;
        loop {
            let Some((number, &delivery)) = session.unsettled_within(numbers.clone()).next() else { break };
            numbers.start = number + 1;
            match transaction {
                _ if delivery.is_enlisted => {}
                Some(transaction) => {
                    let enlisted = EnlistedDelivery { channel, number, id: delivery.id, outcome: outcome.descriptor() };
                    let report = effect.report_on(&delivery);
                    self.transactions
                        .settle(transaction, enlisted, effect.settlement, report)
                        .map_err(FrameFault::Session)?;
                    if let Some(delivery) = session.unsettled.get_mut(number) {
                        delivery.is_enlisted = true;
                    }
                }
                None => {
                    effect.report(&delivery, context);
                    context.settle(delivery.id, effect.settlement);
                    has_settled = true;
                }
            }
            if is_settled || transaction.is_none() && !delivery.is_enlisted {
                session.unsettled.remove(number);
            }
        }
        if has_settled && !is_settled {
            let state = write_outcome(outcome.descriptor());
            let write = |out: &mut Vec<u8>| write_disposition(out, channel, LinkRole::Sender, (first, last), state);
            self.calls.answer_when_synced(false, write, context);
        }
        Ok(())
    }
}
