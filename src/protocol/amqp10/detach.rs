//! Ending links, at the client's wish or for an error.

use std::sync::Arc;

use super::codec::write_detach;
use super::connection::{Amqp10Connection, CallPurpose, CallResult, LinkNumber};
use super::error::{AmqpError, ErrorCondition};
use super::outgoing::OutgoingSupply;
use super::session::HandleUse;
use super::settling::LinkEnding;
use crate::protocol::front_end::{FrontEndContext, RequestErrorKind, SessionCall};

/// A queue that a link has made for itself.
#[derive(Clone, Debug)]
pub enum OwnedQueue {
    /// It is deleted with the link.
    Temporary(Arc<str>),
    /// A durable subscription, which is deleted only if the client closes the link, and does not merely detach it.
    Subscription(Arc<str>),
}

impl Amqp10Connection {
    pub fn receive_detach(&mut self, place: (u16, u32), is_closed: bool, context: &mut FrontEndContext) {
        let (channel, handle) = place;
        let Some(used) = self.sessions.get_mut(&channel).and_then(|session| session.handles.remove(&handle)) else {
            return;
        };
        self.handle_count -= 1;
        let (HandleUse::Incoming(number) | HandleUse::Outgoing(number)) = used else { return };
        let owned = self.outgoing.get(&number).and_then(|link| link.owned.clone());
        let ending = if self.terms.releases_only_unseen { LinkEnding::Unseen } else { LinkEnding::Detached };
        self.end_link(channel, number, ending, context);
        if let Some(OwnedQueue::Subscription(name)) = owned.filter(|_| is_closed) {
            let deletion = SessionCall::DeleteQueue { name, if_unused: true, if_empty: false };
            self.calls.make(deletion, CallPurpose::Unsubscribe(place), context);
        } else {
            self.calls.answer_when_synced(true, |out| write_detach(out, place, is_closed, None), context);
        }
    }

    /// Detaches a link, if it is still there. Its session goes on.
    #[cold]
    pub fn fail_link(&mut self, number: LinkNumber, error: &AmqpError, context: &mut FrontEndContext) {
        let incoming = self.incoming.get(&number).map(|link| link.place);
        let Some(place @ (channel, handle)) = incoming.or(self.outgoing.get(&number).map(|link| link.place)) else {
            return;
        };
        self.end_link(channel, number, LinkEnding::Lost, context);
        if let Some(session) = self.sessions.get_mut(&channel) {
            session.handles.insert(handle, HandleUse::Detached);
            write_detach(context.output(), place, true, Some(error));
        }
    }

    fn end_link(&mut self, channel: u16, number: LinkNumber, ending: LinkEnding, context: &mut FrontEndContext) {
        let is_outgoing = self.outgoing.contains_key(&number);
        self.release_link(number, context);
        if let Some(session) = self.sessions.get_mut(&channel).filter(|_| is_outgoing) {
            session.management.retain(|_, link| *link != number);
            session.starved.retain(|link| *link != number);
            self.work.queued_bytes -= session.return_deliveries(|link| link == number, ending, context);
            self.send_queued(channel, context);
        }
    }

    /// Forgets a link, and gives back all that it holds but its deliveries.
    pub fn release_link(&mut self, number: LinkNumber, context: &mut FrontEndContext) {
        let mut owned = None;
        if let Some(link) = self.incoming.remove(&number) {
            if let Some(partial) = link.partial {
                context.discard(partial.payload);
            }
            self.roll_back_transactions_of(number, context);
            owned = link.owned;
        } else if let Some(link) = self.outgoing.remove(&number) {
            if let OutgoingSupply::Consumer(consumer) = link.supply {
                self.calls.make(SessionCall::Cancel(consumer.tag), CallPurpose::Unheeded, context);
            }
            owned = link.owned;
        }
        if let Some(OwnedQueue::Temporary(name)) = owned {
            let deletion = SessionCall::DeleteQueue { name, if_unused: false, if_empty: false };
            self.calls.make(deletion, CallPurpose::Unheeded, context);
        }
    }
}

pub fn conclude_unsubscribe(place: (u16, u32), result: CallResult, context: &mut FrontEndContext) {
    let error = result.err().map(|error| match error.kind {
        RequestErrorKind::Invalid => ErrorCondition::ResourceLocked.because(error.text),
        _ => error.into(),
    });
    write_detach(context.output(), place, true, error.as_ref());
}
