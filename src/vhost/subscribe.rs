//! Adding a consumer to a queue.

use std::sync::Arc;

use super::{HostedQueue, Result, Vhost};
use crate::protocol::amqp091::codec::{ProtocolError, ReplyCode};
use crate::queue::{ConsumerKey, QueueType, Refusal, Start, Subscription, arguments};
use crate::selector::Filter;
use crate::store::LaneId;

impl Vhost {
    /// Checks a consumer against its queue's type, and adds it.
    pub fn subscribe(&self, queue: &Arc<HostedQueue>, mut subscription: Subscription) -> Result<ConsumerKey> {
        let (what, given) = (self.describe_queue(queue), subscription.arguments.view());
        let is_stream = queue.kind == QueueType::Stream;
        let foreign = if is_stream {
            &["x-priority"][..]
        } else {
            &["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"]
        };
        if let Some(name) = foreign.iter().find(|name| given.get(name).is_some()) {
            return Err(arguments::wrong_queue_type(name, &what, queue.kind));
        }
        if let Some(priority) = given.get("x-priority") {
            let reason = || format!("\"expected integer, got {}\"", priority.type_name());
            subscription.priority =
                priority.as_integer().ok_or_else(|| arguments::invalid("x-priority", &what, &reason()))?;
        }
        let filter = Filter::from_arguments(given)?;
        let start = is_stream.then(|| self.stream_start(queue, &subscription, &what)).transpose()?;
        if queue.kind != QueueType::Classic {
            subscription.exclusive = false;
            if subscription.window.limit() > 0 {
                return Err(ReplyCode::NotImplemented.because(format!("{what} does not support global qos")));
            }
        }
        let key = self.change().with(queue, |queue, _| queue.subscribe(subscription, filter, start));
        key.ok_or_else(|| self.not_found("queue", &queue.name))?.map_err(|refusal| match refusal {
            Refusal::ExclusiveUse => ReplyCode::AccessRefused.because(format!("{what} in exclusive use")),
            Refusal::Scanning(limit) => ProtocolError::precondition(format!(
                "{what} has reached its limit of {limit} consumers that filter or read a stream"
            )),
            Refusal::Priorities(limit) => ProtocolError::precondition(format!(
                "{what} has reached its limit of {limit} different values of x-priority"
            )),
        })
    }

    fn stream_start(&self, queue: &HostedQueue, subscription: &Subscription, what: &str) -> Result<Start> {
        let clock = self.services.clock;
        let start = Start::parse(subscription.arguments.view(), clock.now(), |time| clock.at_wall(time));
        let mut start = start.map_err(|(name, reason)| arguments::invalid(name, what, &reason))?;
        if subscription.prefetch == 0 && !subscription.no_ack {
            return Err(ProtocolError::precondition(format!("consumer prefetch count is not set for stream {what}")));
        } else if subscription.no_ack {
            return Err(
                ReplyCode::NotImplemented.because(format!("automatic acknowledgement not supported by stream {what}"))
            );
        }
        // If the search fails, the consumer begins at the first message and skips those that are too old.
        start.seek(|time| self.services.store.seek(LaneId { owner: queue.id, lane: 0 }, time).unwrap_or(0));
        Ok(start)
    }
}
