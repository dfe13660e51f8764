//! A transaction that comes whole, on a channel that otherwise has confirms.

use super::transaction::Transaction;
use super::{DeliveryId, DeliveryRange, EventSink, RecordUpdate, Result, SessionChannel};
use crate::message::Message;
use crate::queue::Settlement;
use crate::store::{Store, Ticket};
use crate::vhost::Publication;

impl SessionChannel<'_> {
    /// As [`Self::commit_all_routed`], without saying whether a message has reached a queue.
    pub fn commit_all(
        &mut self,
        messages: &[Message],
        settlements: &[(DeliveryId, Settlement)],
        sink: &mut impl EventSink,
        also: &mut dyn FnMut(&Store),
    ) -> Result<Option<Ticket>> {
        Ok(self.commit_all_routed(messages, settlements, sink, also)?.map(|(ticket, _)| ticket))
    }

    /// Publishes and settles in one change, together with what `also` stores. The channel must have been flushed.
    ///
    /// Returns the ticket, and whether any message has reached a queue. With an error, or with `None` because it has to
    /// wait for a lock or the store, nothing has changed.
    pub fn commit_all_routed(
        &mut self,
        messages: &[Message],
        settlements: &[(DeliveryId, Settlement)],
        sink: &mut impl EventSink,
        also: &mut dyn FnMut(&Store),
    ) -> Result<Option<(Ticket, bool)>> {
        let mut publications = Vec::with_capacity(messages.len());
        for message in messages {
            publications.push(Publication::new(self.check_for_transaction(message)?, false));
        }
        self.state.transaction = Some(Transaction::of(publications, self.context).into());
        for &(id, outcome) in settlements {
            self.gather_settlement(DeliveryRange::One(id), outcome).ok();
        }
        let committed = self.commit_with(sink, also);
        self.discard_transaction();
        self.state.transaction = None;
        if matches!(committed, Ok(Some(_))) {
            for &(id, _) in settlements {
                self.context.record(|| RecordUpdate::Settled(self.state.number, DeliveryRange::One(id)));
            }
        }
        committed
    }
}
