//! Ending an incoming link whose queue has been deleted.
//!
//! A queue knows nothing of its publishers, so the link has to ask: at once when a message has gone nowhere, and
//! otherwise only while it is idle, the less often the longer it has been. As in RabbitMQ, a link that has sent nothing
//! stays. A commit does not say which messages have gone nowhere, so a transaction asks about each of its queues.

use std::time::Duration;

use super::address::LinkAddress;
use super::connection::{Amqp10Connection, CallPurpose, CallResult, LinkNumber};
use super::error::{AmqpError, ErrorCondition};
use super::incoming::{IncomingDelivery, IncomingLink, IncomingNode};
use super::publishing::PublishTarget;
use super::transactions::TransactionId;
use crate::message::Message;
use crate::protocol::front_end::{FrontEndContext, RequestErrorKind, SessionCall};
use crate::sys::clock::Instant;

/// The names that the broker makes up, which are those of temporary queues, begin with this.
const TEMPORARY_PREFIX: &str = "amq.";
const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy)]
pub struct QueueWatch {
    last_used: Instant,
    next_check: Instant,
}

impl QueueWatch {
    pub fn hasten(&mut self, now: Instant) {
        self.next_check = now;
    }
}

impl IncomingLink {
    fn queue(&self) -> Option<&str> {
        match &self.node {
            IncomingNode::Messages(PublishTarget::Fixed { address: LinkAddress::Queue { name, .. }, .. }) => Some(name),
            _ => None,
        }
    }

    /// Its queue has taken a message. Returns when to check on it next.
    #[inline]
    pub fn note_use(&mut self, now: Instant) -> Option<Instant> {
        self.queue()?;
        Some(self.watch.insert(QueueWatch { last_used: now, next_check: now + SHORTEST_PAUSE }).next_check)
    }
}

impl Amqp10Connection {
    pub fn watch_queues(&mut self, context: &mut FrontEndContext) {
        let now = context.now;
        if self.next_watch.take_if(|time| *time <= now).is_none() {
            return;
        }
        for (number, link) in &mut self.incoming {
            let Some(watch) = &mut link.watch else { continue };
            let is_due = watch.next_check <= now;
            if is_due {
                watch.next_check = now + (now - watch.last_used).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
            }
            let next = watch.next_check.max(now + SHORTEST_PAUSE);
            self.next_watch = Some(self.next_watch.map_or(next, |other| other.min(next)));
            if is_due {
                let check = SessionCall::CheckTarget { exchange: "".into(), queue: link.queue().map(Into::into) };
                self.calls.make(check, CallPurpose::Watch(*number), context);
            }
        }
    }

    /// For a message in a transaction. A reply to a client that has left is dropped, or its request would fail for ever.
    pub fn check_target_of(&mut self, delivery: &IncomingDelivery, message: &Message, context: &mut FrontEndContext) {
        if let Some(id) = delivery.transaction.filter(|_| message.exchange().is_empty())
            && let Ok(name) = str::from_utf8(message.routing_key())
            && !name.starts_with(TEMPORARY_PREFIX)
            && let queue @ Some(_) = self.transactions.add_target(id, name)
        {
            let check = SessionCall::CheckTarget { exchange: "".into(), queue };
            self.calls.make(check, CallPurpose::TransactionTarget(id, delivery.link), context);
        }
    }

    pub fn conclude_target_check(
        &mut self,
        id: TransactionId,
        number: LinkNumber,
        result: CallResult,
        context: &mut FrontEndContext,
    ) {
        let Some(error) = result.err().filter(|error| error.kind == RequestErrorKind::NotFound) else { return };
        self.transactions.spoil(Some(id), &error.clone().into());
        let Some(link) = self.incoming.get_mut(&number) else { return };
        if let IncomingNode::Messages(PublishTarget::Anonymous { declared }) = &mut link.node {
            declared.clear();
        } else if link.queue().is_some() {
            self.conclude_watch(number, Err(error), context);
        }
    }

    pub fn conclude_watch(&mut self, link: LinkNumber, result: CallResult, context: &mut FrontEndContext) {
        let Err(error) = result.map_err(AmqpError::from) else { return };
        if error.condition == ErrorCondition::NotFound {
            self.fail_link(link, &AmqpError { condition: ErrorCondition::ResourceDeleted, ..error }, context);
        }
    }
}
