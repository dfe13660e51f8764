//! The node at `/management`, through which RabbitMQ's own clients declare, bind and delete.
//!
//! A request comes on one of a pair of links that have the same name, and its response goes on the other. Its subject
//! is an HTTP method and its `to` a path; the response's subject is an HTTP status.

mod bindings;
mod request;
mod response;

use bytes::Bytes;
use request::{ManagementOperation, ManagementRefusal};
use response::ResponseBody;

use super::connection::{Amqp10Connection, CallPurpose, CallResult, LinkNumber};
use super::convert::read_request;
use super::error::{AmqpError, ErrorCondition};
use super::incoming::IncomingDelivery;
use super::publishing::write_outcome;
use crate::message::amqp10::{AmqpProperty, AmqpWriter, Descriptor};
use crate::protocol::front_end::{CallReply, FrontEndContext, SessionCall};

/// A token fits, as do the arguments of anything that a client of AMQP 0-9-1 could declare.
const MAX_REQUEST_BYTES: usize = 128 << 10;

/// Where a response goes.
struct ResponseAddress {
    channel: u16,
    link: LinkNumber,
    /// The request's message id, encoded.
    correlation_id: Vec<u8>,
}

/// A request that is being carried out.
pub struct ManagementExchange {
    address: ResponseAddress,
    operation: ManagementOperation,
}

impl Amqp10Connection {
    /// `pair` is the name of the links. An error ends the one that the request came on.
    pub fn begin_management(
        &mut self,
        delivery: &IncomingDelivery,
        pair: &str,
        payload: &[u8],
        context: &mut FrontEndContext,
    ) -> Result<(), AmqpError> {
        if payload.len() > MAX_REQUEST_BYTES {
            return Err(super::error::message_too_large(payload.len(), MAX_REQUEST_BYTES as u64));
        }
        let refuse = |text| ErrorCondition::PreconditionFailed.because(text);
        let link = self.sessions.get(&delivery.channel).and_then(|session| session.management.get(pair).copied());
        let link = link.ok_or_else(|| refuse("received transfer on half open management link pair"))?;
        if self.outgoing.get(&link).is_none_or(|link| link.free_credit() == 0) {
            return Err(refuse("the management link for responses has no credit"));
        }
        let (sections, body) = read_request(payload)?;
        delivery.answer(context, write_outcome(Descriptor::Accepted));
        let mut correlation_id = Vec::new();
        AmqpWriter::new(&mut correlation_id).value(sections.property(AmqpProperty::MessageId));
        let address = ResponseAddress { channel: delivery.channel, link, correlation_id };
        let [method, target] = [AmqpProperty::Subject, AmqpProperty::To]
            .map(|field| sections.property(field).as_str().unwrap_or_default());
        match request::parse(method, target, body, &self.terms.vhost) {
            Ok((operation, call)) => self.call_for(ManagementExchange { address, operation }, call, context),
            Err(refusal) => self.refuse_request(&address, &refusal, context),
        }
        Ok(())
    }

    fn call_for(&mut self, exchange: ManagementExchange, call: SessionCall, context: &mut FrontEndContext) {
        self.calls.make(call, CallPurpose::Management(exchange.into()), context);
    }

    pub fn continue_management(
        &mut self,
        exchange: ManagementExchange,
        result: CallResult,
        context: &mut FrontEndContext,
    ) {
        use ManagementOperation as Operation;
        let ManagementExchange { address, operation } = exchange;
        let (status, body) = match (operation, result) {
            (Operation::RenewToken, Err(error)) => {
                let text = format!("credential update failed: {error}");
                return self.fail(ErrorCondition::UnauthorizedAccess.because(text), context);
            }
            (operation, Err(error)) => match operation.refusal_for(&error, &self.terms.vhost) {
                Some(refusal) => return self.refuse_request(&address, &refusal, context),
                None => return self.end_session(address.channel, Some(&error.into()), context),
            },
            (Operation::FindBinding(query), Ok(CallReply::Bindings(found))) => match query.find_in(found) {
                Some(binding) => {
                    let exchange = ManagementExchange { address, operation: Operation::ChangeBinding };
                    return self.call_for(exchange, SessionCall::Unbind(binding), context);
                }
                None => (204, ResponseBody::Nothing),
            },
            (Operation::ListBindings(query), Ok(CallReply::Bindings(found))) => {
                (200, ResponseBody::Bindings(found.into_iter().filter(|binding| query.has_ends_of(binding)).collect()))
            }
            (_, Ok(CallReply::Queue(queue))) => (if queue.is_new { 201 } else { 200 }, ResponseBody::Queue(queue)),
            (_, Ok(CallReply::Removed(count))) => (200, ResponseBody::MessageCount(count)),
            (_, Ok(_)) => (204, ResponseBody::Nothing),
        };
        self.respond(&address, status, &body, context);
    }

    fn refuse_request(
        &mut self,
        address: &ResponseAddress,
        refusal: &ManagementRefusal,
        context: &mut FrontEndContext,
    ) {
        self.respond(address, refusal.status, &ResponseBody::Text(&refusal.text), context);
    }

    fn respond(
        &mut self,
        address: &ResponseAddress,
        status: u16,
        body: &ResponseBody<'_>,
        context: &mut FrontEndContext,
    ) {
        let message = response::encode(status, &address.correlation_id, body, &self.terms);
        self.queue_transfer(address.link, [message.into(), Bytes::new(), Bytes::new()], None, context);
    }
}
