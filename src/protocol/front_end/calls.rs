//! Each call of a front end, as a request to its session.

use std::sync::Arc;

use super::{CallReply, ConsumerRequest, QueueDescription, SessionCall};
use crate::session::{
    ConsumerArguments, Credit, EventSink, QueueRequest, SessionChannel, SessionError, SubscribeRequest,
};
use crate::store::Ticket;
use crate::vhost::DeleteConditions;

/// A reply, and the ticket that it has to wait for. `None` if the call has to be made again in a moment.
pub type CallOutcome = Result<Option<(CallReply, Ticket)>, SessionError>;

impl SessionCall {
    /// Whether it hands deliveries over, which must not overtake the replies to earlier calls.
    pub(super) fn delivers(&self) -> bool {
        matches!(self, Self::Cancel(_) | Self::Drain(_))
    }

    /// Whether an alarm has to hold it back.
    pub(super) fn adds_message(&self) -> bool {
        match self {
            Self::Commit { messages, .. } => !messages.is_empty(),
            #[cfg(feature = "mqtt")]
            Self::Mqtt(call) => call.adds_message(),
            _ => false,
        }
    }

    /// Whether its reply could differ if it were repeated after a later call.
    pub(super) fn reads(&self) -> bool {
        match self {
            Self::Bind(_) | Self::Unbind(_) | Self::Subscribe(_) | Self::Commit { .. } | Self::Sync => false,
            #[cfg(feature = "mqtt")]
            Self::Mqtt(call) => call.reads(),
            _ => true,
        }
    }

    pub(super) fn run(&mut self, channel: &mut SessionChannel<'_>, sink: &mut impl EventSink) -> CallOutcome {
        let done = |ticket| Some((CallReply::Done, ticket));
        Ok(match self {
            // A new token is for the whole session, and does not get here.
            Self::LogIn { .. } | Self::Open(_) | Self::RenewToken(_) => return Err(SessionError::AlreadyOpen),
            Self::TakeOver { ends_session } => channel.take_over(*ends_session).then_some(Ticket::NONE).and_then(done),
            Self::Sync => done(channel.latest_ticket()),
            Self::DeclareQueue(request) => Some(declare_queue(request, channel)?),
            Self::AlterQueue { name, arguments } => done(channel.alter_queue(name, arguments.clone())?),
            Self::DeleteQueue { name, if_unused, if_empty } => {
                let conditions = DeleteConditions { if_unused: *if_unused, if_empty: *if_empty, expired: false };
                let removed = channel.delete_queue(name, conditions)?;
                Some((CallReply::Removed(removed.count), removed.ticket))
            }
            Self::PurgeQueue(name) => {
                let removed = channel.purge_queue(name)?;
                Some((CallReply::Removed(removed.count), removed.ticket))
            }
            Self::DeclareExchange(declaration) => done(channel.declare_exchange(declaration.clone())?),
            Self::DeleteExchange(name) => done(channel.delete_exchange(name, false)?),
            Self::Bind(binding) => done(channel.bind(binding)?),
            Self::Unbind(binding) => done(channel.unbind(binding)?),
            Self::ListBindings(to) => Some((CallReply::Bindings(channel.bindings_to(to)?), Ticket::NONE)),
            Self::CheckTarget { exchange, queue } => {
                channel.check_target(exchange, queue.as_deref())?;
                done(Ticket::NONE)
            }
            Self::Subscribe(request) => {
                subscribe(request, channel)?;
                done(Ticket::NONE)
            }
            Self::Cancel(tag) => {
                channel.cancel(tag, sink);
                done(Ticket::NONE)
            }
            Self::Drain(tag) => Some((CallReply::Drained(channel.drain(tag, sink)), Ticket::NONE)),
            Self::Commit { messages, settlements } => {
                channel.commit_all(messages, settlements, sink, &mut |_| {})?.and_then(done)
            }
            #[cfg(feature = "amqp10")]
            Self::Amqp10(call) => Some((call.run(channel)?, Ticket::NONE)),
            #[cfg(feature = "mqtt")]
            Self::Mqtt(call) => call.run(channel)?.map(|(reply, ticket)| (CallReply::Mqtt(reply), ticket)),
        })
    }
}

fn declare_queue(
    request: &QueueRequest,
    channel: &mut SessionChannel<'_>,
) -> Result<(CallReply, Ticket), SessionError> {
    let is_new = channel.queue(&request.name).is_none();
    let declared = channel.declare_queue(request.clone())?;
    // It can have been deleted already.
    let queue = channel.queue(&declared.name);
    let queue = queue.as_deref();
    let description = QueueDescription {
        name: declared.name,
        kind: queue.map(|queue| queue.kind()).unwrap_or_default(),
        durable: queue.map_or(request.durable, |queue| queue.durable),
        exclusive: queue.map_or(request.exclusive, |queue| queue.owner.is_some()),
        auto_delete: queue.map_or(request.auto_delete, |queue| queue.auto_delete),
        arguments: queue.map(|queue| queue.arguments()).unwrap_or_default(),
        ready_messages: declared.ready_messages,
        consumers: declared.consumers,
        is_new,
    };
    Ok((CallReply::Queue(description.into()), declared.ticket))
}

fn subscribe(request: &ConsumerRequest, channel: &mut SessionChannel<'_>) -> Result<Arc<str>, SessionError> {
    channel.apply_credit(Credit::PerConsumer(request.prefetch));
    channel.subscribe(SubscribeRequest {
        queue: &request.queue,
        tag: &request.tag,
        no_ack: request.no_ack,
        exclusive: request.exclusive,
        waits_for_credit: request.waits_for_credit,
        arguments: ConsumerArguments::parse(request.arguments.view()),
    })
}
