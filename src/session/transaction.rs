//! Transactions. Their publishes and settlements wait here, and are applied as one change.

use bytes::Bytes;

use super::deliver::{DeliveryState, Unacked};
use super::{EventSink, RecordUpdate, Result, SessionChannel, SessionContext, SessionError};
use crate::broker::{ChannelStats, Gauge, RequestOutcome};
use crate::budget;
use crate::message::Message;
use crate::queue::{PrefetchWindow, Settlement};
use crate::store::{Extent, Store, Ticket};
use crate::sys::blocking::in_place_if;
use crate::vhost::Publication;

/// How much a session's open transactions may hold. The last message may pass it, so that any one message fits.
pub const MAX_UNCOMMITTED_BYTES: usize = 64 << 20;
/// A transaction of more bytes or settlements than this waits until the store has caught up with earlier ones.
const LARGE_BYTES: usize = 1 << 20;
const LARGE_SETTLEMENTS: usize = 4096;

/// Messages that follow each other in the spool file.
struct SpooledMessages {
    extent: Extent,
    /// Each one's size, and whether it is mandatory.
    messages: Vec<(usize, bool)>,
}

struct UncommittedSettlement {
    /// The delivery's number, which it gets back on a rollback.
    id: u64,
    delivery: Unacked,
    outcome: Settlement,
}

#[derive(Default)]
pub(super) struct Transaction {
    /// These were published before `publications`.
    spooled: Vec<SpooledMessages>,
    publications: Vec<Publication>,
    message_count: u64,
    bytes: usize,
    /// How many of the bytes of `publications` the session's intake counts.
    reserved_bytes: usize,
    is_traced: bool,
    settlements: Vec<UncommittedSettlement>,
}

impl Transaction {
    /// One that is to be committed at once.
    pub fn of(publications: Vec<Publication>, context: &mut SessionContext) -> Self {
        let bytes = publications.iter().map(|each| each.message.bytes().len()).sum();
        context.uncommitted_bytes += bytes;
        Self { publications, bytes, ..Self::default() }
    }

    /// Counts a message of `size` bytes, and returns what it was counted as.
    fn admit(&mut self, size: usize, stats: &ChannelStats, context: &mut SessionContext) -> Result<usize> {
        if context.uncommitted_bytes > MAX_UNCOMMITTED_BYTES {
            return Err(SessionError::TooMuchUncommitted { limit: MAX_UNCOMMITTED_BYTES });
        }
        let bytes = size + size_of::<Publication>();
        self.bytes += bytes;
        context.uncommitted_bytes += bytes;
        self.message_count += 1;
        stats.set(Gauge::UncommittedMessages, self.message_count);
        Ok(bytes)
    }

    pub fn add(&mut self, publication: Publication, stats: &ChannelStats, context: &mut SessionContext) -> Result<()> {
        let bytes = self.admit(publication.message.bytes().len(), stats, context)?;
        self.publications.push(publication);
        if !context.intake.reserve(bytes) {
            return self.move_to_spool(context);
        }
        self.reserved_bytes += bytes;
        Ok(())
    }

    pub fn add_spooled(
        &mut self,
        extent: Extent,
        mandatory: bool,
        stats: &ChannelStats,
        context: &mut SessionContext,
    ) -> Result<()> {
        let size = extent.length;
        let admitted = self.move_to_spool(context).and_then(|()| self.admit(size, stats, context));
        // The extent is kept even after an error, so that ending the transaction frees it.
        self.spooled.push(SpooledMessages { extent, messages: vec![(size, mandatory)] });
        admitted.map(drop)
    }

    pub fn add_settlement(&mut self, id: u64, delivery: Unacked, outcome: Settlement, stats: &ChannelStats) {
        self.settlements.push(UncommittedSettlement { id, delivery, outcome });
        stats.set(Gauge::UncommittedAcks, self.settlements.len() as u64);
    }

    pub fn settled_deliveries(&self) -> impl Iterator<Item = &Unacked> {
        self.settlements.iter().map(|settlement| &settlement.delivery)
    }

    /// Has the deliveries that it has settled count against a new shared limit, until it is committed.
    pub fn count_in(&mut self, window: &PrefetchWindow) {
        self.settlements.iter_mut().for_each(|settlement| window.adopt(&mut settlement.delivery.lease));
    }

    fn move_to_spool(&mut self, context: &mut SessionContext) -> Result<()> {
        let publications = std::mem::take(&mut self.publications);
        context.intake.release(std::mem::take(&mut self.reserved_bytes));
        if publications.is_empty() {
            return Ok(());
        }
        let parts: Vec<&[u8]> = publications.iter().map(|each| &each.message.bytes()[..]).collect();
        let extent = context.intake.allocate(parts.iter().map(|part| part.len()).sum())?;
        let written = context.intake.write(&extent, 0, &parts.concat());
        let messages = publications.iter().map(|each| (each.message.bytes().len(), each.mandatory)).collect();
        self.spooled.push(SpooledMessages { extent, messages });
        written
    }

    /// Puts the spooled messages back in front of the others. It works from the last to the first, so that an error
    /// leaves the extents that have not been read in the list, to be freed.
    fn read_spool(&mut self, context: &mut SessionContext) -> Result<()> {
        let mut later = std::mem::take(&mut self.publications);
        while let Some(SpooledMessages { extent, messages }) = self.spooled.pop() {
            let mut bytes = Bytes::from(context.intake.take(extent)?);
            let is_alone = messages.len() == 1;
            for (size, mandatory) in messages.into_iter().rev() {
                let part = bytes.split_off(bytes.len() - size);
                // Each gets an allocation of its own, so that one that stays in a queue does not keep the others.
                let own = if is_alone { part } else { Bytes::copy_from_slice(&part) };
                self.publications.push(Publication::new(Message::from_bytes(own), mandatory));
            }
        }
        self.publications.reverse();
        self.publications.append(&mut later);
        Ok(())
    }

    /// What has to be stored, so that another leader can return the same messages.
    fn outcome(&self) -> Option<RequestOutcome> {
        let is_returned = |publication: &Publication| publication.mandatory && !publication.routed;
        let returned: Vec<_> =
            (0..).zip(&self.publications).filter(|(_, each)| is_returned(each)).map(|(index, _)| index).collect();
        (!returned.is_empty()).then_some(RequestOutcome::Committed(returned))
    }

    /// Gives the messages the `outcome` that they had under an earlier leader.
    fn recall(&mut self, outcome: Option<&RequestOutcome>) {
        let returned = if let Some(RequestOutcome::Committed(returned)) = outcome { &returned[..] } else { &[] };
        for (index, publication) in (0..).zip(&mut self.publications) {
            publication.routed = returned.binary_search(&index).is_err();
        }
    }

    fn is_large(&self) -> bool {
        self.bytes > LARGE_BYTES || self.settlements.len() > LARGE_SETTLEMENTS || !self.spooled.is_empty()
    }

    /// How much of a change's budget its settlements take.
    fn settling_cost(&self, deliveries: &DeliveryState) -> u64 {
        let has_retries = |source: u32| {
            let queue = deliveries.sources[source as usize].queue.as_ref();
            queue.is_some_and(|queue| queue.inspect(|queue| queue.settings().retry.is_some()))
        };
        let runs = self
            .settlements
            .chunk_by(|one, next| one.delivery.source == next.delivery.source && one.outcome == next.outcome);
        let mut cost = 0;
        let mut queue_visits = 0;
        for run in runs {
            let cost_of_each = match run[0].outcome {
                Settlement::Ack => budget::COPY,
                Settlement::Requeue(_) if has_retries(run[0].delivery.source) => budget::SHELVING,
                _ => 4 * budget::COPY,
            };
            cost += cost_of_each * run.len() as u64;
            queue_visits += 1;
        }
        // If all are acks they are sorted by consumer first, so that each consumer's queue is visited once.
        if self.settlements.iter().all(|settlement| settlement.outcome == Settlement::Ack) {
            queue_visits = deliveries.sources.len().min(queue_visits);
        }
        // A delivery with a note takes a visit of its own, and its reason is stored as a shelf's value is.
        let noted = self.settled_deliveries().filter(|delivery| deliveries.notes.has(delivery)).count() as u64;
        cost + budget::QUEUE_VISIT * queue_visits as u64 + (budget::QUEUE_VISIT + budget::SHELVING) * noted
    }
}

impl SessionChannel<'_> {
    /// Has later publishes and settlements wait for [`Self::commit`].
    pub fn enable_transactions(&mut self) -> Result<()> {
        if self.state.confirms.is_some() {
            return Err(SessionError::TransactionWithConfirms);
        }
        self.state.transaction.get_or_insert_default();
        self.state.stats.set(Gauge::Transactional, 1);
        Ok(())
    }

    /// Applies the transaction, and begins the next. Returns the ticket that covers it, or `None` if it has to wait
    /// for a lock or for the store. In that case nothing has changed: [`Self::defer`], and call this again.
    pub fn commit(&mut self, sink: &mut impl EventSink) -> Result<Option<Ticket>> {
        Ok(self.commit_with(sink, &mut |_| {})?.map(|(ticket, _)| ticket))
    }

    /// As [`Self::commit`], in one change with what `also` stores. Also returns whether any message has reached a queue.
    pub(super) fn commit_with(
        &mut self,
        sink: &mut impl EventSink,
        also: &mut dyn FnMut(&Store),
    ) -> Result<Option<(Ticket, bool)>> {
        let is_large = self.state.transaction.as_ref().ok_or(SessionError::NotTransactional)?.is_large();
        let services = self.context.vhost.services.clone();
        let large_write = if is_large { services.store.try_large_write() } else { None };
        let must_wait = is_large && large_write.is_none();
        let ticket = if must_wait { None } else { in_place_if(is_large, || self.try_commit(sink, also))? };
        if ticket.is_none() {
            self.context.flow.back_off();
        }
        Ok(ticket)
    }

    /// Returns `None`, with nothing changed, if another change has a lock that this one needs.
    fn try_commit(
        &mut self,
        sink: &mut impl EventSink,
        also: &mut dyn FnMut(&Store),
    ) -> Result<Option<(Ticket, bool)>> {
        let earlier = self.earlier_outcome().map(|outcome| outcome.cloned());
        let transaction = self.state.transaction.as_mut().ok_or(SessionError::NotTransactional)?;
        transaction.read_spool(self.context)?;
        if !transaction.is_traced {
            transaction.is_traced = true;
            self.context.trace_publishes(self.state.number, &transaction.publications);
        }
        let settling_cost = self.state.deliveries.as_ref().map_or(0, |held| transaction.settling_cost(held));
        let vhost = self.context.vhost.clone();
        let mut change = vhost.change();
        let mut under_test = vhost.services.test.as_ref().map(|test| self.context.publisher_under_test(test, true));
        if let Some(outcome) = &earlier {
            transaction.recall(outcome.as_ref());
        } else if !change.publish_atomically(&mut transaction.publications, settling_cost, under_test.as_mut())? {
            return Ok(None);
        }
        if let Some(deliveries) = &mut self.state.deliveries {
            let settled = transaction.settlements.drain(..).map(|each| (each.delivery, each.outcome)).collect();
            deliveries.apply_settlements(settled, &mut change, &self.state.stats, self.context);
        }
        let store = &vhost.services.store;
        let mut also_stored = Ticket::NONE;
        if earlier.is_none() && self.state.confirms.is_some() {
            change.enter();
            also(store);
            also_stored = store.latest();
        }
        if self.context.recorder.is_some() && earlier.is_none() {
            let outcome = transaction.outcome();
            self.store_applied(outcome);
        }
        let finished = change.finish();
        self.context.flow.note(finished);
        self.context.record(|| RecordUpdate::TransactionEnded { channel: self.state.number, is_committed: true });
        let publications = self.end_transaction().publications;
        if under_test.is_some_and(|publisher| publisher.has_lost_confirm) {
            return Err(self.context.cut());
        }
        self.report_routed(&publications, sink);
        Ok(Some((finished.ticket.max(also_stored), publications.iter().any(|each| each.routed))))
    }

    /// Drops the transaction's publishes. The deliveries that it settled are unsettled again.
    pub fn roll_back(&mut self) -> Result<()> {
        if self.state.transaction.is_none() {
            return Err(SessionError::NotTransactional);
        }
        self.discard_transaction();
        self.context.record(|| RecordUpdate::TransactionEnded { channel: self.state.number, is_committed: false });
        Ok(())
    }

    pub(super) fn discard_transaction(&mut self) {
        let settlements = self.end_transaction().settlements;
        if let Some(deliveries) = &mut self.state.deliveries {
            for UncommittedSettlement { id, delivery, .. } in settlements {
                self.context.expect_ack_by(deliveries.deadline_of(&delivery));
                deliveries.unacked.insert(id, delivery);
            }
        }
    }

    /// Takes what the transaction holds, and begins the next.
    fn end_transaction(&mut self) -> Transaction {
        let mut ended = self.state.transaction.as_deref_mut().map(std::mem::take).unwrap_or_default();
        self.context.uncommitted_bytes -= ended.bytes;
        self.context.intake.release(ended.reserved_bytes);
        for spooled in ended.spooled.drain(..) {
            self.context.intake.free(spooled.extent);
        }
        self.state.stats.set(Gauge::UncommittedMessages, 0);
        self.state.stats.set(Gauge::UncommittedAcks, 0);
        ended
    }
}
