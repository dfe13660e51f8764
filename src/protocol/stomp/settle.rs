//! `ACK` and `NACK`, and transactions.

use std::sync::Arc;

use super::answers::{ReceiptId, StompAnswer, weight_of};
use super::connection::StompFrontEnd;
use super::error::{StompError, StompResult, quoted};
use super::frame::{StompCommand, StompFrame, StompVersion};
use super::subscribe::{MAX_ID_BYTES, StompAckMode};
use crate::message::Message;
use crate::protocol::front_end::{FrontEndContext, PendingTransaction, RequestErrorKind, SessionCall, SessionRequest};
use crate::queue::retry::RequeueCause;
use crate::queue::{Settlement, reject_reason};
use crate::session::DeliveryId;
use crate::sys::hash::HashMap;

pub const ACK_ID_SEPARATOR: &str = "@@";
const MAX_TRANSACTIONS: usize = 1024;
/// The most memory that receipts may take while they wait for their transactions.
const MAX_HELD_RECEIPT_BYTES: usize = 16 << 20;

/// A `MESSAGE`'s header `message-id` or `ack`.
pub struct AckId<'a> {
    tag: &'a str,
    session_id: &'a str,
    pub delivery: DeliveryId,
}

impl<'a> AckId<'a> {
    #[inline]
    pub fn parse(text: &'a [u8]) -> Option<Self> {
        // Only the tag, which is first, can have an @ of its own.
        let last_part = |text: &'a str| {
            let (rest, part) = text.rsplit_once('@')?;
            Some((rest.strip_suffix('@')?, part))
        };
        let (rest, number) = last_part(str::from_utf8(text).ok()?)?;
        let (tag, session_id) = last_part(rest)?;
        Some(Self { tag, session_id, delivery: DeliveryId(number.parse().ok()?) })
    }
}

#[derive(Default)]
struct StompTransaction {
    pending: PendingTransaction,
    /// Those of its `SEND` frames, which follow that of its `COMMIT`.
    receipts: Vec<ReceiptId>,
    /// What it has taken from each subscription's unsettled deliveries.
    settled: HashMap<Arc<str>, Vec<DeliveryId>>,
}

/// A connection's open transactions.
#[derive(Default)]
pub struct StompTransactions {
    by_name: HashMap<Box<[u8]>, StompTransaction>,
    receipt_bytes: usize,
}

fn bad_transaction(problem: &str, name: &[u8]) -> Box<StompError> {
    StompError::new("Bad transaction", format!("{problem}: {}", quoted(name)))
}

fn unknown_transaction(name: &[u8]) -> Box<StompError> {
    bad_transaction("Invalid transaction identifier", name)
}

fn transaction_name<'a>(frame: &'a StompFrame<'_>) -> StompResult<&'a [u8]> {
    frame.required("transaction", "Missing transaction")
}

impl StompTransactions {
    fn get(&mut self, name: &[u8]) -> StompResult<&mut StompTransaction> {
        self.by_name.get_mut(name).ok_or_else(|| unknown_transaction(name))
    }

    fn remove(&mut self, name: &[u8]) -> StompResult<StompTransaction> {
        let transaction = self.by_name.remove(name).ok_or_else(|| unknown_transaction(name))?;
        self.receipt_bytes -= transaction.receipts.iter().map(|id| weight_of(Some(id))).sum::<usize>();
        Ok(transaction)
    }

    pub fn has_settlements_of(&self, tag: &str) -> bool {
        self.by_name.values().any(|transaction| transaction.settled.contains_key(tag))
    }

    pub fn publish(
        &mut self,
        name: &[u8],
        message: &Message,
        receipt: Option<&[u8]>,
        context: &mut FrontEndContext,
    ) -> StompResult {
        if self.receipt_bytes > MAX_HELD_RECEIPT_BYTES {
            return Err(bad_transaction("Too many receipts wait for a COMMIT", name));
        }
        let transaction = self.get(name)?;
        transaction.pending.publish(message, context)?;
        if let Some(id) = receipt {
            transaction.receipts.push(id.into());
            self.receipt_bytes += weight_of(receipt);
        }
        Ok(())
    }
}

impl StompFrontEnd {
    #[inline]
    pub(super) fn settle(&mut self, frame: &StompFrame<'_>, context: &mut FrontEndContext) -> StompResult {
        let header = if self.version == Some(StompVersion::V12) { "id" } else { "message-id" };
        let text = frame.required(header, "Missing header")?;
        let id = AckId::parse(text).ok_or_else(|| StompError::invalid_header(header, "the id of a MESSAGE", text))?;
        let subscription = self.subscriptions.get_mut(id.tag).ok_or_else(|| {
            StompError::new("Subscription not found", format!("Message with id {} has no subscription", quoted(text)))
        })?;
        let mut transaction = frame.header("transaction").map(|name| self.transactions.get(name)).transpose()?;
        // The same number in an earlier connection's id stood for another message.
        if id.session_id != self.session_id || !subscription.unsettled.contains(&id.delivery) {
            return Err(RequestErrorKind::Invalid.because(format!("unknown delivery tag {}", id.delivery.0)).into());
        }

        let outcome = match frame.command {
            StompCommand::Ack => Settlement::Ack,
            _ if frame.flag("requeue").unwrap_or(self.config.stomp_nack_requeue) => {
                Settlement::Requeue(RequeueCause::Returned)
            }
            _ => Settlement::Reject,
        };
        if let Some(reason) = frame.header(reject_reason::HEADER).filter(|_| outcome != Settlement::Ack) {
            context.request(SessionRequest::GiveReason(id.delivery, reason.into()));
        }
        let is_cumulative = subscription.mode == StompAckMode::Cumulative;
        let first = subscription.unsettled.first().filter(|_| is_cumulative).map_or(id.delivery, |first| *first);
        let covered = subscription.unsettled.extract_if(first..=id.delivery, |_| true);
        if let Some(StompTransaction { pending, settled, .. }) = &mut transaction {
            let covered = covered.inspect(|delivery| pending.settle(*delivery, outcome));
            settled.entry(id.tag.into()).or_default().extend(covered);
            self.awaited.push(StompAnswer::Nothing, frame.receipt());
            return Ok(());
        }
        covered.for_each(|delivery| context.settle(delivery, outcome));
        if subscription.unsettled.is_empty() {
            self.forget_if_settled(id.tag);
        }
        if let Some(receipt) = frame.receipt() {
            self.call(SessionCall::Sync, Some(receipt), context);
        }
        Ok(())
    }

    pub(super) fn begin(&mut self, frame: &StompFrame<'_>) -> StompResult {
        let name = transaction_name(frame)?;
        let open = &mut self.transactions.by_name;
        if name.len() > MAX_ID_BYTES {
            return Err(bad_transaction(&format!("An identifier can have at most {MAX_ID_BYTES} bytes"), name));
        } else if open.len() == MAX_TRANSACTIONS {
            return Err(bad_transaction(&format!("At most {MAX_TRANSACTIONS} transactions can be open"), name));
        } else if open.contains_key(name) {
            return Err(bad_transaction("The transaction has begun already", name));
        }
        open.insert(name.into(), StompTransaction::default());
        self.awaited.push(StompAnswer::Nothing, frame.receipt());
        Ok(())
    }

    pub(super) fn commit(&mut self, frame: &StompFrame<'_>, context: &mut FrontEndContext) -> StompResult {
        let transaction = self.transactions.remove(transaction_name(frame)?)?;
        transaction.pending.commit(context)?;
        self.awaited.push(StompAnswer::Call, frame.receipt());
        for id in &transaction.receipts {
            self.awaited.push(StompAnswer::Nothing, Some(id));
        }
        for tag in transaction.settled.keys() {
            self.forget_if_settled(tag);
        }
        Ok(())
    }

    /// The messages that the transaction has settled stay the client's to settle.
    pub(super) fn abort(&mut self, frame: &StompFrame<'_>, context: &mut FrontEndContext) -> StompResult {
        let transaction = self.transactions.remove(transaction_name(frame)?)?;
        transaction.pending.roll_back(context);
        for (tag, deliveries) in transaction.settled {
            if let Some(subscription) = self.subscriptions.get_mut(&tag) {
                subscription.unsettled.extend(deliveries);
            }
        }
        self.awaited.push(StompAnswer::Nothing, frame.receipt());
        Ok(())
    }
}
