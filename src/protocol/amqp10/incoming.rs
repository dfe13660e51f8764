//! Links on which the client sends: their credit, and putting each message together from its transfers.

use smallvec::SmallVec;

use super::codec::{FlowFields, LinkRole, SenderSettleMode, TransferFields, write_disposition};
use super::connection::{Amqp10Connection, LinkNumber};
use super::detach::OwnedQueue;
use super::error::{AmqpError, ErrorCondition, FrameFault, message_too_large};
use super::publishing::PublishTarget;
use super::session::{AmqpSession, HandleUse, LinkFlow};
use super::transactions::TransactionId;
use super::watch::QueueWatch;
use crate::message::amqp10::AmqpWriter;
use crate::protocol::front_end::{FrontEndContext, Pieces};

/// A link is given this much credit whenever it has used half, unless as many of its messages wait for their outcomes.
/// It is more than one read of small messages, so that a fast sender never has to stop.
const LINK_CREDIT: u32 = 16_384;
/// The protocol's limit.
const MAX_TAG_LENGTH: usize = 32;

pub enum IncomingNode {
    Messages(PublishTarget),
    /// With the name that its pair of links has.
    Management(Box<str>),
    Coordinator,
}

/// What the transfers of one delivery say about it.
#[derive(Clone)]
pub struct IncomingDelivery {
    pub link: LinkNumber,
    pub channel: u16,
    pub id: u32,
    pub tag: SmallVec<[u8; 16]>,
    pub is_settled: bool,
    pub transaction: Option<TransactionId>,
}

impl IncomingDelivery {
    /// Settles it with the state that `write` writes, unless the client has settled it.
    pub fn answer(&self, context: &mut FrontEndContext, write: impl FnOnce(&mut AmqpWriter<'_>)) {
        if !self.is_settled {
            write_disposition(context.output(), self.channel, LinkRole::Receiver, (self.id, self.id), write);
        }
    }
}

/// With its payload, unless that is all in its last transfer.
type AssembledDelivery = (IncomingDelivery, Option<Vec<u8>>);

pub struct PartialDelivery {
    delivery: IncomingDelivery,
    pub payload: Pieces,
}

pub struct IncomingLink {
    /// Its channel and its handle.
    pub place: (u16, u32),
    pub node: IncomingNode,
    pub owned: Option<OwnedQueue>,
    settle_mode: SenderSettleMode,
    delivery_count: u32,
    credit: u32,
    /// How many of its messages wait for their verdicts.
    pub unconfirmed: u32,
    pub partial: Option<Box<PartialDelivery>>,
    pub watch: Option<QueueWatch>,
}

impl IncomingLink {
    pub fn new(place: (u16, u32), node: IncomingNode, settle_mode: SenderSettleMode, delivery_count: u32) -> Self {
        Self {
            place,
            node,
            owned: None,
            settle_mode,
            delivery_count,
            credit: 0,
            unconfirmed: 0,
            partial: None,
            watch: None,
        }
    }

    #[inline]
    pub fn renew_credit(&mut self, session: &mut AmqpSession, out: &mut Vec<u8>) {
        if self.credit <= LINK_CREDIT / 2 && self.unconfirmed < LINK_CREDIT {
            self.credit = LINK_CREDIT;
            self.write_flow(session, out);
        }
    }

    fn write_flow(&self, session: &mut AmqpSession, out: &mut Vec<u8>) {
        let Self { place: (_, handle), delivery_count, credit, .. } = *self;
        session.write_flow(Some(LinkFlow { handle, delivery_count, credit, ..LinkFlow::default() }), out);
    }

    /// Returns the delivery once it is complete.
    #[inline]
    fn assemble(
        &mut self,
        number: LinkNumber,
        transfer: &TransferFields<'_>,
        max_size: usize,
        context: &mut FrontEndContext,
    ) -> Result<Option<AssembledDelivery>, AmqpError> {
        let size = self.partial.as_ref().map_or(0, |partial| partial.payload.len()) + transfer.payload.len();
        if size > max_size && !transfer.is_aborted {
            return Err(message_too_large(size, max_size as u64));
        }
        let partial = match &mut self.partial {
            Some(partial) => partial,
            None => {
                let delivery = self.begin(number, transfer)?;
                if !transfer.has_more && !transfer.is_aborted {
                    return Ok(Some((delivery, None)));
                }
                self.partial.insert(PartialDelivery { delivery, payload: Pieces::default() }.into())
            }
        };
        let PartialDelivery { delivery, payload } = &mut **partial;
        if let Some(other) = transfer.delivery_id.filter(|id| *id != delivery.id) {
            return Err(ErrorCondition::InvalidField.because(format!(
                "delivery-id of continuation transfer ({other}) differs from delivery-id on first transfer ({})",
                delivery.id
            )));
        }
        delivery.is_settled |= transfer.is_settled;
        delivery.transaction = delivery.transaction.or(transfer.transaction.map(TransactionId::of));
        if !transfer.is_aborted {
            context.keep(payload, transfer.payload)?;
        }
        let Some(ended) = self.partial.take_if(|_| transfer.is_aborted || !transfer.has_more) else { return Ok(None) };
        if transfer.is_aborted {
            context.discard(ended.payload);
            return Ok(None);
        }
        Ok(Some((ended.delivery, Some(context.join(ended.payload)?))))
    }

    #[inline]
    fn begin(&mut self, number: LinkNumber, transfer: &TransferFields<'_>) -> Result<IncomingDelivery, AmqpError> {
        let Some(id) = transfer.delivery_id.filter(|_| transfer.tag.len() <= MAX_TAG_LENGTH) else {
            let text = format!("a delivery needs a delivery-id, and a tag of at most {MAX_TAG_LENGTH} bytes");
            return Err(ErrorCondition::InvalidField.because(text));
        };
        let no_credit = || ErrorCondition::TransferLimitExceeded.because("the link has no credit");
        self.credit = self.credit.checked_sub(1).ok_or_else(no_credit)?;
        self.delivery_count = self.delivery_count.wrapping_add(1);
        Ok(IncomingDelivery {
            link: number,
            channel: self.place.0,
            id,
            tag: SmallVec::from_slice(transfer.tag),
            is_settled: transfer.is_settled,
            transaction: transfer.transaction.map(TransactionId::of),
        })
    }

    #[inline]
    fn check_settle_mode(&self, is_settled: bool) -> Result<(), AmqpError> {
        let mode = match (self.settle_mode, is_settled) {
            (SenderSettleMode::Unsettled, true) => "unsettled",
            (SenderSettleMode::Settled, false) => "settled",
            _ => return Ok(()),
        };
        Err(ErrorCondition::InvalidField.because(format!(
            "sender settle mode is '{mode}' but transfer settled flag is interpreted as being '{is_settled}'"
        )))
    }
}

impl Amqp10Connection {
    #[inline]
    pub fn receive_transfer(
        &mut self,
        channel: u16,
        transfer: &TransferFields<'_>,
        context: &mut FrontEndContext,
    ) -> Result<(), FrameFault> {
        let Some(session) = self.sessions.get_mut(&channel) else { return Ok(()) };
        session.count_received_transfer(context.output());
        let number = match session.handle_use(transfer.handle)? {
            HandleUse::Incoming(number) => number,
            HandleUse::Detached => return Ok(()),
            HandleUse::Outgoing(_) => {
                let text = format!("the client is the receiver of the link with handle {}", transfer.handle);
                return Err(FrameFault::Session(ErrorCondition::UnattachedHandle.because(text)));
            }
        };
        let Some(link) = self.incoming.get_mut(&number) else { return Ok(()) };
        let transaction = link.partial.as_ref().and_then(|partial| partial.delivery.transaction);
        let assembled = link.assemble(number, transfer, self.terms.config.max_message_size, context);
        if link.partial.is_none() && assembled.is_ok() {
            link.renew_credit(session, context.output());
        }
        let taken = assembled.and_then(|assembled| {
            let Some((delivery, joined)) = &assembled else { return Ok(()) };
            self.take_delivery(delivery, joined.as_deref().unwrap_or(transfer.payload), context)
        });
        if let Err(error) = taken {
            self.transactions.spoil(transaction.or(transfer.transaction.map(TransactionId::of)), &error);
            self.fail_link(number, &error, context);
        }
        Ok(())
    }

    /// An error ends the link.
    #[inline]
    fn take_delivery(
        &mut self,
        delivery: &IncomingDelivery,
        payload: &[u8],
        context: &mut FrontEndContext,
    ) -> Result<(), AmqpError> {
        let Some(link) = self.incoming.get(&delivery.link) else { return Ok(()) };
        link.check_settle_mode(delivery.is_settled)?;
        match &link.node {
            IncomingNode::Messages(_) => self.publish(delivery, payload, context),
            IncomingNode::Coordinator => self.coordinate(delivery, payload, context),
            IncomingNode::Management(name) => self.begin_management(delivery, &name.clone(), payload, context),
        }
    }

    /// A sender gives credit back by advancing its delivery count.
    pub fn take_sender_flow(&mut self, number: LinkNumber, flow: &FlowFields, context: &mut FrontEndContext) {
        let Some(link) = self.incoming.get_mut(&number) else { return };
        let Some(session) = self.sessions.get_mut(&link.place.0) else { return };
        let skipped = flow.delivery_count.map_or(0, |count| count.wrapping_sub(link.delivery_count));
        if skipped <= link.credit {
            link.credit -= skipped;
            link.delivery_count = link.delivery_count.wrapping_add(skipped);
        }
        link.renew_credit(session, context.output());
        if flow.echo {
            link.write_flow(session, context.output());
        }
    }
}
