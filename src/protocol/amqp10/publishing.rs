//! Publishing what a client sends, and telling it each message's outcome.

use std::sync::Arc;

use smallvec::SmallVec;

use super::address::{JmsDestination, LinkAddress};
use super::codec::{LinkRole, write_disposition};
use super::connection::{Amqp10Connection, CallPurpose, LinkNumber};
use super::convert::IncomingMessage;
use super::error::{AmqpError, ErrorCondition, ErrorInfo};
use super::incoming::{IncomingDelivery, IncomingNode};
use crate::message::amqp10::{AmqpProperty, AmqpWriter, Descriptor};
use crate::protocol::front_end::{FrontEndContext, PublishFlags, PublishVerdict, RequestError, SessionCall};
use crate::session::QueueRequest;
use crate::sys::hash::HashSet;

/// How many queues an anonymous link remembers having declared.
const MAX_DECLARED_QUEUES: usize = 64;

pub enum PublishTarget {
    /// A message for a JMS topic is accepted even if nobody subscribes.
    Fixed { address: LinkAddress<'static>, is_topic: bool },
    /// Each message's `to` says where it goes. A JMS queue is declared before its first message.
    Anonymous { declared: HashSet<Arc<str>> },
}

/// Publishes of one link that have consecutive delivery ids, and are alike.
pub struct PublishRun {
    link: LinkNumber,
    first_id: u32,
    count: u32,
    is_settled: bool,
    /// Their `user-id` is not the client's own.
    is_impersonating: bool,
    /// Only that of a settled message on an anonymous link, which is a run of its own.
    tag: SmallVec<[u8; 16]>,
}

impl PublishRun {
    #[inline]
    fn is_continued_by(&self, next: &Self) -> bool {
        (self.link, self.is_settled, self.is_impersonating) == (next.link, next.is_settled, next.is_impersonating)
            && self.first_id.wrapping_add(self.count) == next.first_id
            && self.tag.is_empty()
            && next.tag.is_empty()
    }
}

fn anonymous_address<'a>(
    message: &IncomingMessage<'a>,
    jms: Option<JmsDestination>,
) -> Result<LinkAddress<'a>, AmqpError> {
    let Some(to) = message.property(AmqpProperty::To).as_str() else {
        return Err(ErrorCondition::PreconditionFailed.because("anonymous terminus requires 'to' address to be set"));
    };
    let address = if jms.is_some() { LinkAddress::parse(to, jms) } else { LinkAddress::parse_version_2(to) };
    address.ok_or_else(|| ErrorCondition::PreconditionFailed.because(format!("bad 'to' address string: {to}")))
}

pub fn write_outcome(outcome: Descriptor) -> impl Fn(&mut AmqpWriter<'_>) {
    move |state| {
        state.composite(outcome, |_| {});
    }
}

impl Amqp10Connection {
    /// An error ends the link.
    #[inline]
    pub fn publish(
        &mut self,
        delivery: &IncomingDelivery,
        payload: &[u8],
        context: &mut FrontEndContext,
    ) -> Result<(), AmqpError> {
        let sent = IncomingMessage::parse(payload)?;
        let Some(link) = self.incoming.get_mut(&delivery.link) else { return Ok(()) };
        let IncomingNode::Messages(target) = &mut link.node else { return Ok(()) };
        let is_anonymous = matches!(target, PublishTarget::Anonymous { .. });
        let mut convert = |address: &LinkAddress<'_>, is_topic: bool| {
            let origin = (is_topic || self.has_no_local).then_some(&*self.origin);
            // Even a link that settles has to find out that its queue has gone.
            let reports_unroutable =
                !is_topic && (!delivery.is_settled || matches!(address, LinkAddress::Queue { .. }));
            let flags = PublishFlags { reports_unroutable, ..PublishFlags::default() };
            sent.to_stored(address.route(), origin, &mut self.buffers).map(|message| (message, flags))
        };
        let converted = match target {
            PublishTarget::Fixed { address, is_topic } => convert(address, *is_topic),
            PublishTarget::Anonymous { declared } => {
                let jms = sent.jms_destination();
                anonymous_address(&sent, jms).and_then(|address| {
                    if let LinkAddress::Queue { name, is_declared: true } = &address
                        && !declared.contains(&**name)
                    {
                        if declared.len() == MAX_DECLARED_QUEUES {
                            declared.clear();
                        }
                        let name = Arc::<str>::from(&**name);
                        declared.insert(name.clone());
                        let request = QueueRequest { name, durable: true, ..QueueRequest::default() };
                        self.calls.make(SessionCall::DeclareQueue(request), CallPurpose::Unheeded, context);
                    }
                    convert(&address, jms == Some(JmsDestination::Topic))
                })
            }
        };
        let tag = if is_anonymous && delivery.is_settled { delivery.tag.clone() } else { SmallVec::new() };
        let is_impersonating = sent.user_id().is_some_and(|name| name != self.terms.user.as_bytes());
        let IncomingDelivery { link: number, id: first_id, is_settled, .. } = *delivery;
        let run = PublishRun { link: number, first_id, count: 1, is_settled, is_impersonating, tag };
        match converted {
            Err(error) => {
                self.transactions.spoil(delivery.transaction, &error);
                self.refuse_publishes(&run, error, context);
            }
            Ok((message, _)) if delivery.transaction.is_some() => {
                self.transactions.publish(delivery, &message, context)?;
                self.check_target_of(delivery, &message, context);
            }
            Ok((message, flags)) => {
                context.publish(message, flags);
                link.unconfirmed += 1;
                match self.publishes.back_mut() {
                    Some(last) if last.is_continued_by(&run) => last.count += 1,
                    _ => self.publishes.push_back(run),
                }
            }
        }
        Ok(())
    }

    pub fn conclude_publishes(&mut self, mut count: u64, verdict: &PublishVerdict, context: &mut FrontEndContext) {
        while count > 0
            && let Some(mut run) = self.publishes.pop_front()
        {
            if count < run.count.into() {
                let (first_id, rest) = (run.first_id.wrapping_add(count as u32), run.count - count as u32);
                self.publishes.push_front(PublishRun { first_id, count: rest, tag: SmallVec::new(), ..run });
                run.count = count as u32;
            }
            count -= u64::from(run.count);
            self.conclude_run(&run, verdict, context);
        }
    }

    fn conclude_run(&mut self, run: &PublishRun, verdict: &PublishVerdict, context: &mut FrontEndContext) {
        let Some(link) = self.incoming.get_mut(&run.link) else { return };
        link.unconfirmed -= run.count;
        match verdict {
            PublishVerdict::Accepted => {
                if let Some(check) = link.note_use(context.now) {
                    self.next_watch = Some(self.next_watch.map_or(check, |next| next.min(check)));
                }
                self.answer_run(run, write_outcome(Descriptor::Accepted), context);
            }
            PublishVerdict::Unroutable => {
                // Its queue may have been deleted.
                if let IncomingNode::Messages(PublishTarget::Anonymous { declared }) = &mut link.node {
                    declared.clear();
                } else if let Some(watch) = &mut link.watch {
                    watch.hasten(context.now);
                    self.next_watch = Some(context.now);
                }
                self.answer_run(run, write_outcome(Descriptor::Released), context);
            }
            PublishVerdict::Refused => self.answer_run(run, write_outcome(Descriptor::Rejected), context),
            PublishVerdict::Failed(error) => self.refuse_publishes(run, error_of(run, error), context),
        }
        if let Some(link) = self.incoming.get_mut(&run.link).filter(|link| link.partial.is_none())
            && let Some(session) = self.sessions.get_mut(&link.place.0)
        {
            link.renew_credit(session, context.output());
        }
    }

    fn answer_run(&self, run: &PublishRun, state: impl FnOnce(&mut AmqpWriter<'_>), context: &mut FrontEndContext) {
        if let Some(link) = self.incoming.get(&run.link).filter(|_| !run.is_settled) {
            let ids = (run.first_id, run.first_id.wrapping_add(run.count - 1));
            write_disposition(context.output(), link.place.0, LinkRole::Receiver, ids, state);
        }
    }

    /// Rejects the messages if the fault is theirs alone and the client can be told so. Otherwise it ends their link.
    #[cold]
    fn refuse_publishes(&mut self, run: &PublishRun, error: AmqpError, context: &mut FrontEndContext) {
        let node = self.incoming.get(&run.link).map(|link| &link.node);
        let is_fixed = matches!(node, Some(IncomingNode::Messages(PublishTarget::Fixed { .. })));
        match error.condition {
            ErrorCondition::UnauthorizedAccess => {}
            ErrorCondition::NotFound | ErrorCondition::InvalidField if is_fixed => {
                self.answer_run(run, write_outcome(Descriptor::Released), context)
            }
            _ if run.is_settled => {}
            _ => return self.answer_run(run, |state| error.write_rejected(state), context),
        }
        let info = (!run.tag.is_empty()).then(|| ErrorInfo::DeliveryTag(run.tag.as_slice().into()));
        self.fail_link(run.link, &AmqpError { info, ..error }, context);
    }
}

fn error_of(run: &PublishRun, error: &RequestError) -> AmqpError {
    let mut error = AmqpError::from(error.clone());
    if run.is_impersonating && error.condition == ErrorCondition::PreconditionFailed {
        error.condition = ErrorCondition::UnauthorizedAccess;
    }
    error
}
