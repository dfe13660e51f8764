//! Local transactions: the coordinator, and the work that is done under a transaction's id.

use std::sync::Arc;

use super::codec::{LinkRole, write_disposition};
use super::connection::{Amqp10Connection, CallPurpose, LinkNumber};
use super::convert::read_request;
use super::error::{AmqpError, ErrorCondition};
use super::incoming::IncomingDelivery;
use super::publishing::write_outcome;
use crate::message::Message;
use crate::message::amqp10::{AmqpValue, Descriptor};
use crate::protocol::front_end::{FrontEndContext, PendingTransaction, SessionRequest};
use crate::queue::Settlement;
use crate::queue::retry::RequeueCause;
use crate::session::DeliveryId;
use crate::sys::hash::{HashMap, HashSet};

/// For one connection.
const MAX_OPEN_TRANSACTIONS: usize = 4096;

/// Counts from 1.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TransactionId(u64);

impl TransactionId {
    pub fn of(bytes: &[u8]) -> Self {
        Self(bytes.try_into().map_or(0, u64::from_be_bytes))
    }
}

/// A delivery whose outcome waits for its transaction.
pub struct EnlistedDelivery {
    pub channel: u16,
    pub number: u64,
    pub id: DeliveryId,
    pub outcome: Descriptor,
}

#[derive(Default)]
struct DeclaredTransaction {
    coordinator: LinkNumber,
    work: PendingTransaction,
    enlisted: Vec<EnlistedDelivery>,
    /// The queues that its messages are addressed to.
    targets: HashSet<Arc<str>>,
    /// What its outcomes add to their messages, once it commits.
    reports: Vec<SessionRequest>,
    /// Why one of its messages is missing, so that it can only be rolled back.
    failure: Option<AmqpError>,
}

pub struct PendingCommit {
    discharge: IncomingDelivery,
    enlisted: Vec<EnlistedDelivery>,
}

#[derive(Default)]
pub struct OpenTransactions {
    last: TransactionId,
    open: HashMap<TransactionId, DeclaredTransaction>,
}

fn unknown_transaction() -> AmqpError {
    ErrorCondition::UnknownTransaction.because("no transaction with this id is open on this connection")
}

/// Rejects a delivery, or returns the error if it is settled, and so cannot be.
fn reject(delivery: &IncomingDelivery, error: AmqpError, context: &mut FrontEndContext) -> Result<(), AmqpError> {
    delivery.answer(context, |state| error.write_rejected(state));
    if delivery.is_settled { Err(error) } else { Ok(()) }
}

impl OpenTransactions {
    /// Keeps a transaction from committing without a message that has been refused.
    pub fn spoil(&mut self, id: Option<TransactionId>, error: &AmqpError) {
        if let Some(transaction) = id.and_then(|id| self.open.get_mut(&id)) {
            transaction.failure.get_or_insert_with(|| error.clone());
        }
    }

    /// An error ends the link.
    pub fn publish(
        &mut self,
        delivery: &IncomingDelivery,
        message: &Message,
        context: &mut FrontEndContext,
    ) -> Result<(), AmqpError> {
        let id = delivery.transaction.unwrap_or_default();
        let Some(transaction) = self.open.get_mut(&id) else { return reject(delivery, unknown_transaction(), context) };
        if transaction.failure.is_none() {
            transaction.failure = transaction.work.publish(message, context).err().map(Into::into);
        }
        delivery.answer(context, |state| {
            state.composite(Descriptor::TransactionalState, |fields| {
                fields.binary(&id.0.to_be_bytes());
                match &transaction.failure {
                    Some(error) => error.write_rejected(fields),
                    None => write_outcome(Descriptor::Accepted)(fields),
                }
            });
        });
        Ok(())
    }

    /// Returns the name if the transaction has not sent to this queue before.
    pub fn add_target(&mut self, id: TransactionId, queue: &str) -> Option<Arc<str>> {
        let transaction = self.open.get_mut(&id).filter(|open| open.failure.is_none())?;
        let name = (!transaction.targets.contains(queue)).then(|| Arc::<str>::from(queue))?;
        transaction.targets.insert(name.clone());
        Some(name)
    }

    pub fn settle(
        &mut self,
        id: TransactionId,
        delivery: EnlistedDelivery,
        outcome: Settlement,
        report: Option<SessionRequest>,
    ) -> Result<(), AmqpError> {
        let transaction = self.open.get_mut(&id).ok_or_else(unknown_transaction)?;
        transaction.work.settle(delivery.id, outcome);
        transaction.enlisted.push(delivery);
        transaction.reports.extend(report);
        Ok(())
    }

    fn declare(&mut self, delivery: &IncomingDelivery, context: &mut FrontEndContext) -> Result<(), AmqpError> {
        if self.open.len() >= MAX_OPEN_TRANSACTIONS {
            let text = format!("this connection has {MAX_OPEN_TRANSACTIONS} open transactions");
            return reject(delivery, ErrorCondition::ResourceLimitExceeded.because(text), context);
        }
        self.last.0 += 1;
        let transaction = DeclaredTransaction { coordinator: delivery.link, ..DeclaredTransaction::default() };
        self.open.insert(self.last, transaction);
        delivery.answer(context, |state| {
            state.composite(Descriptor::Declared, |fields| {
                fields.binary(&self.last.0.to_be_bytes());
            });
        });
        Ok(())
    }
}

impl Amqp10Connection {
    /// Takes a message to the coordinator. An error ends its link.
    pub fn coordinate(
        &mut self,
        delivery: &IncomingDelivery,
        payload: &[u8],
        context: &mut FrontEndContext,
    ) -> Result<(), AmqpError> {
        let request = match read_request(payload)?.1.as_described() {
            Some((kind, AmqpValue::List(fields))) => Some((kind, fields.fields())),
            _ => None,
        };
        match request {
            Some((Descriptor::Declare, [AmqpValue::Null, _])) => self.transactions.declare(delivery, context),
            Some((Descriptor::Declare, _)) => reject(
                delivery,
                ErrorCondition::NotImplemented.because("only local transactions are supported"),
                context,
            ),
            Some((Descriptor::Discharge, [AmqpValue::Binary(id), fail])) => {
                let Some(transaction) = self.transactions.open.remove(&TransactionId::of(id)) else {
                    return reject(delivery, unknown_transaction(), context);
                };
                self.discharge(transaction, delivery, fail == AmqpValue::Bool(true), context);
                Ok(())
            }
            _ => Err(ErrorCondition::DecodeError.because("a message to the coordinator is a declare or a discharge")),
        }
    }

    fn discharge(
        &mut self,
        transaction: DeclaredTransaction,
        delivery: &IncomingDelivery,
        is_rollback: bool,
        context: &mut FrontEndContext,
    ) {
        if is_rollback {
            self.roll_back(transaction, context);
            return delivery.answer(context, write_outcome(Descriptor::Accepted));
        }
        let DeclaredTransaction { work, enlisted, reports, failure, .. } = transaction;
        let commit = PendingCommit { discharge: delivery.clone(), enlisted };
        let requested = match failure {
            Some(error) => {
                work.roll_back(context);
                Err(error)
            }
            None => {
                reports.into_iter().for_each(|report| context.request(report));
                work.commit(context).map_err(Into::into)
            }
        };
        match requested {
            Ok(()) => self.calls.note(CallPurpose::Commit(commit.into())),
            Err(error) => self.conclude_commit(commit, Err(error), context),
        }
    }

    pub fn conclude_commit(
        &mut self,
        commit: PendingCommit,
        result: Result<(), AmqpError>,
        context: &mut FrontEndContext,
    ) {
        let PendingCommit { discharge, enlisted } = commit;
        let is_attached = self.incoming.contains_key(&discharge.link);
        if let Err(error) = result {
            self.withdraw_outcomes(enlisted, context);
            let error = AmqpError { condition: ErrorCondition::TransactionRollback, ..error };
            if is_attached && let Err(error) = reject(&discharge, error, context) {
                self.fail_link(discharge.link, &error, context);
            }
            return;
        }
        for EnlistedDelivery { channel, number, id, outcome } in enlisted {
            if let Some(session) = self.sessions.get_mut(&channel)
                && session.unsettled.get(number).is_some_and(|delivery| delivery.id == id)
            {
                session.unsettled.remove(number);
                let ids = (number as u32, number as u32);
                write_disposition(context.output(), channel, LinkRole::Sender, ids, write_outcome(outcome));
            }
        }
        if is_attached {
            discharge.answer(context, write_outcome(Descriptor::Accepted));
        }
    }

    fn roll_back(&mut self, transaction: DeclaredTransaction, context: &mut FrontEndContext) {
        transaction.work.roll_back(context);
        self.withdraw_outcomes(transaction.enlisted, context);
    }

    /// A delivery that the client has not settled is still its own. The others have failed.
    fn withdraw_outcomes(&mut self, enlisted: Vec<EnlistedDelivery>, context: &mut FrontEndContext) {
        for EnlistedDelivery { channel, number, id, .. } in enlisted {
            let unsettled = self.sessions.get_mut(&channel).and_then(|session| session.unsettled.get_mut(number));
            match unsettled.filter(|delivery| delivery.id == id) {
                Some(delivery) => delivery.is_enlisted = false,
                None => context.settle(id, Settlement::Requeue(RequeueCause::Failed)),
            }
        }
    }

    pub fn roll_back_transactions_of(&mut self, coordinator: LinkNumber, context: &mut FrontEndContext) {
        let ended = self.transactions.open.extract_if(|_, transaction| transaction.coordinator == coordinator);
        for (_, transaction) in Vec::from_iter(ended) {
            self.roll_back(transaction, context);
        }
    }
}
