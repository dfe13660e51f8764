//! Adding a consumer to a queue.

use std::sync::Arc;

use super::{HostedQueue, Result, Vhost, VhostError};
use crate::queue::{ArgumentError, ConsumerKey, QueueType, Start, SubscribeRefusal, Subscription, ValueProblem};
use crate::resource::{Resource, ResourceKind};
use crate::selector::Filter;
use crate::store::{LaneId, Seq};

impl Vhost {
    /// Checks a consumer against its queue's type, and adds it.
    pub fn subscribe(&self, queue: &Arc<HostedQueue>, mut subscription: Subscription) -> Result<ConsumerKey> {
        let (what, given) = (self.queue_resource(queue), subscription.arguments.view());
        let is_stream = queue.kind == QueueType::Stream;
        let foreign = if is_stream {
            &["x-priority"][..]
        } else {
            &["x-stream-offset", "x-stream-filter", "x-stream-match-unfiltered"]
        };
        if let Some(name) = foreign.iter().find(|name| given.get(name).is_some()) {
            return Err(ArgumentError::WrongQueueType { name, queue: what, kind: queue.kind }.into());
        }
        if let Some(priority) = given.get("x-priority") {
            let problem = ValueProblem::NotInteger { type_name: priority.type_name() };
            subscription.priority = priority.as_integer().ok_or_else(|| problem.of("x-priority", &what))?;
        }
        let filter = Filter::from_arguments(given)?;
        let start = is_stream.then(|| self.stream_start(queue, &subscription, &what)).transpose()?;
        if queue.kind != QueueType::Classic {
            subscription.exclusive = false;
            if subscription.window.limit() > 0 {
                return Err(VhostError::SharedPrefetch(what).into());
            }
        }
        let key = self.change().with(queue, |queue, _| queue.subscribe(subscription, filter, start));
        key.ok_or_else(|| self.not_found(ResourceKind::Queue, &queue.name))?.map_err(|refusal| {
            Box::new(match refusal {
                SubscribeRefusal::ExclusiveUse => VhostError::ExclusiveConsumer(what),
                SubscribeRefusal::Scanning(limit) => VhostError::TooManyScanningConsumers { queue: what, limit },
                SubscribeRefusal::Priorities(limit) => VhostError::TooManyConsumerPriorities { queue: what, limit },
            })
        })
    }

    fn stream_start(&self, queue: &HostedQueue, subscription: &Subscription, what: &Resource) -> Result<Start> {
        let clock = self.services.clock;
        let mut start = Start::parse(subscription.arguments.view(), what, clock.now(), |time| clock.at_wall(time))?;
        if subscription.prefetch == 0 && !subscription.no_ack {
            return Err(VhostError::StreamWithoutPrefetch(what.clone()).into());
        } else if subscription.no_ack {
            return Err(VhostError::StreamWithoutAcks(what.clone()).into());
        }
        // If the search fails, the consumer begins at the first message and skips those that are too old.
        start.seek(|time| self.services.store.seek(LaneId { owner: queue.id, lane: 0 }, time).unwrap_or(Seq::FIRST));
        Ok(start)
    }
}
