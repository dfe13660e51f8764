//! Taking messages from a queue, with a consumer or one at a time.

use std::sync::Arc;
use std::task::Waker;

use super::hosted::HostedQueue;
use crate::arguments::{self, QueueType};
use crate::ids::{Seq, Ticket};
use crate::queue::{Acking, ConsumerKey, GetOutcome, StreamStart, SubscribeRefusal, Subscription};
use crate::resource::{Resource, ResourceKind};
use crate::selector::Filter;
use crate::store::LaneId;
use crate::vhost::{Change, Result, Vhost, VhostError};

impl Vhost {
    /// Checks a consumer against its queue's type, and adds it. A stream's consumer that has read under an earlier
    /// leader goes on at `offset`. Returns its key, and for a stream the offset at which it begins.
    pub fn subscribe(
        &self,
        queue: &Arc<HostedQueue>,
        mut subscription: Subscription,
        offset: Option<Seq>,
    ) -> Result<(ConsumerKey, Option<Seq>)> {
        let what = self.queue_resource(queue);
        let given = subscription.arguments.view();
        if !subscription.is_resumed {
            arguments::check_consumer(queue.kind(), given, &what)?;
        }
        if let Some(priority) = arguments::CONSUMER_PRIORITY.try_get(given, &what)? {
            subscription.priority = priority;
        }
        let filter = Filter::from_arguments(given)?;
        let mut start = match queue.kind() {
            QueueType::Stream => Some(self.stream_start(queue, &subscription, &what)?),
            QueueType::Classic | QueueType::Quorum => None,
        };
        if let Some((start, offset)) = start.as_mut().zip(offset) {
            start.resume_at(offset);
        }
        if queue.kind() != QueueType::Classic {
            subscription.exclusive = false;
            if subscription.window.limit() > 0 {
                return Err(VhostError::SharedPrefetch(what).into());
            }
        }
        let key = self.change().with(queue, |state, _| {
            let is_first = !state.has_had_consumers();
            let key = state.subscribe(subscription, filter, start)?;
            if is_first {
                self.note_first_consumer(queue);
            }
            Ok((key, state.offset_of(key)))
        });
        key.ok_or_else(|| self.not_found(ResourceKind::Queue, &queue.name))?.map_err(|refusal| {
            Box::new(match refusal {
                SubscribeRefusal::ExclusiveUse => VhostError::ExclusiveConsumer(what),
                SubscribeRefusal::Scanning(limit) => VhostError::TooManyScanningConsumers { queue: what, limit },
                SubscribeRefusal::Priorities(limit) => VhostError::TooManyConsumerPriorities { queue: what, limit },
            })
        })
    }

    /// Fails if `queue` gives messages only to consumers.
    pub fn check_get(&self, queue: &HostedQueue) -> Result<()> {
        match queue.kind() {
            QueueType::Stream => Err(VhostError::GetFromStream(self.queue_resource(queue)).into()),
            QueueType::Quorum if queue.inspect(|queue| queue.settings().single_active) => {
                Err(VhostError::GetWithSingleActiveConsumer(self.queue_resource(queue)).into())
            }
            QueueType::Classic | QueueType::Quorum => Ok(()),
        }
    }

    fn stream_start(&self, queue: &HostedQueue, subscription: &Subscription, what: &Resource) -> Result<StreamStart> {
        let clock = &self.services.clock;
        let mut start =
            StreamStart::parse(subscription.arguments.view(), what, clock.now(), |time| clock.at_wall(time))?;
        let is_unlimited = subscription.prefetch == 0 && subscription.granted.limit == u64::MAX;
        if is_unlimited && !subscription.ack_mode.is_no_ack() {
            return Err(VhostError::StreamWithoutPrefetch(what.clone()).into());
        } else if subscription.ack_mode.is_no_ack() {
            return Err(VhostError::StreamWithoutAcks(what.clone()).into());
        }
        // If the search fails, the consumer begins at the first message and skips those that are too old.
        start.seek(|time| self.services.store.seek(LaneId { owner: queue.id, lane: 0 }, time).unwrap_or(Seq::FIRST));
        Ok(start)
    }
}

impl Change<'_> {
    /// Asks a queue for one message, as `basic.get` does. Also returns how many messages are left ready, and the
    /// ticket that has to pass before the client may see the message.
    pub fn get(&mut self, queue: &Arc<HostedQueue>, mode: Acking, waker: &Waker) -> Result<(GetOutcome, u64, Ticket)> {
        let vhost = self.vhost;
        vhost.check_get(queue)?;
        let got =
            self.with(queue, |queue, turn| (queue.get(mode, waker, turn), queue.ready.count, turn.watermark_ticket));
        got.ok_or_else(|| vhost.not_found(ResourceKind::Queue, &queue.name))
    }
}
