//! A queue's arguments and policy, turned once into the typed values that the engine works with.

use std::sync::Arc;

use super::dead_letter::DeadLetterTarget;
use super::retry::{Backoff, RequeueCause, RetryPolicy};
use super::{RateLimit, dedup};
use crate::arguments::{self, DeadLetterStrategy, DeliveryLimit, Overflow, QueueMode, QueueType, RetryType, Sources};
use crate::message::{Message, Table};
use crate::time::Millis;

/// A quorum queue has two priorities. Messages above this get the high one.
const QUORUM_NORMAL_PRIORITY: u8 = 4;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Settings {
    pub kind: QueueType,
    /// For a stream, this is its maximum age.
    pub message_ttl: Option<Millis>,
    pub expires: Option<Millis>,
    pub max_length: Option<u64>,
    pub max_bytes: Option<u64>,
    pub overflow: Overflow,
    pub dead_letter: Option<Arc<DeadLetterTarget>>,
    /// 0 means that the queue has no priorities.
    pub max_priority: u8,
    pub lazy: bool,
    pub single_active: bool,
    pub consumer_timeout: Option<Millis>,
    /// After this long, a delivery that has not been settled is requeued.
    pub ack_timeout: Option<Millis>,
    pub rate: Option<RateLimit>,
    /// How often a message may be requeued.
    pub delivery_limit: Option<u64>,
    /// Whether redeliveries carry the header `x-delivery-count`.
    pub counts_deliveries: bool,
    pub retry: Option<Box<RetryPolicy>>,
    pub dedup: Option<Box<dedup::Rule>>,
    /// With message groups, the header that names them. It is empty if the usual headers do.
    pub groups: Option<Box<str>>,
    pub group_concurrency: Option<u64>,
}

impl Settings {
    /// `declared` are the queue's arguments, which have been checked. Keys of `policy` that its type does not take are
    /// ignored.
    pub fn new(kind: QueueType, declared: Table<'_>, policy: Table<'_>) -> Self {
        let sources = Sources { arguments: declared, policy, kind: Some(kind) };
        let DeliveryLimit(delivery_limit) = sources.get_or_default(arguments::DELIVERY_LIMIT);
        let deduplicates = sources.get_or_default(arguments::MESSAGE_DEDUPLICATION);
        let has_groups = sources.get_or_default(arguments::MESSAGE_GROUPS);
        Self {
            kind,
            message_ttl: sources.get(arguments::MAX_AGE).or(sources.get(arguments::MESSAGE_TTL)),
            expires: sources.get(arguments::EXPIRES),
            max_length: sources.get(arguments::MAX_LENGTH),
            max_bytes: sources.get(arguments::MAX_LENGTH_BYTES),
            overflow: overflow(sources),
            dead_letter: dead_letter_target(sources).map(Arc::new),
            // As in RabbitMQ, an argument of 0 gives two levels.
            max_priority: sources.get(arguments::MAX_PRIORITY).map_or(0, |max| max.max(1) as u8),
            lazy: sources.get(arguments::QUEUE_MODE) == Some(QueueMode::Lazy),
            single_active: sources.get_or_default(arguments::SINGLE_ACTIVE_CONSUMER),
            consumer_timeout: sources.get(arguments::CONSUMER_TIMEOUT),
            ack_timeout: sources.get(arguments::ACK_TIMEOUT),
            rate: rate_limit(sources, has_groups),
            delivery_limit,
            counts_deliveries: counts_deliveries(sources),
            retry: retry_policy(sources).map(Box::new),
            dedup: deduplicates.then(|| Box::new(dedup::Rule::new(sources))),
            groups: has_groups.then(|| sources.get_or_default(arguments::GROUP_HEADER)),
            group_concurrency: sources.get(arguments::GROUP_CONCURRENCY),
        }
    }

    /// Whether its groups have a rate, or a concurrency above 1.
    #[inline]
    pub(super) fn has_group_limits(&self) -> bool {
        self.group_concurrency > Some(1) || self.rate.is_some_and(|rate| rate.per_group.is_some())
    }

    /// The priority of the lane that takes `message`.
    #[inline]
    pub(super) fn lane_of(&self, message: &Message) -> u8 {
        let has_lanes = self.kind == QueueType::Quorum || self.max_priority > 0;
        if has_lanes { self.lane_for(message.properties().priority().unwrap_or(0)) } else { 0 }
    }

    #[inline]
    pub(super) fn lane_for(&self, priority: u8) -> u8 {
        match self.kind {
            QueueType::Quorum => u8::from(priority > QUORUM_NORMAL_PRIORITY),
            _ => priority.min(self.max_priority),
        }
    }
}

fn rate_limit(sources: Sources<'_>, has_groups: bool) -> Option<RateLimit> {
    let per_queue = sources.get(arguments::DELIVERY_RATE);
    let per_group = sources.get(arguments::GROUP_RATE).filter(|_| has_groups);
    let interval = sources.get_or_default(arguments::DELIVERY_RATE_INTERVAL);
    per_queue.or(per_group).map(|_| RateLimit { per_queue, per_group, interval })
}

fn overflow(sources: Sources<'_>) -> Overflow {
    match sources.get_or_default(arguments::OVERFLOW) {
        // As in RabbitMQ, a quorum queue accepts this value but does not implement it.
        Overflow::RejectPublishDlx if sources.kind == Some(QueueType::Quorum) => Overflow::DropHead,
        overflow => overflow,
    }
}

fn dead_letter_target(sources: Sources<'_>) -> Option<DeadLetterTarget> {
    Some(DeadLetterTarget {
        exchange: sources.get(arguments::DEAD_LETTER_EXCHANGE)?,
        routing_key: sources.get(arguments::DEAD_LETTER_ROUTING_KEY),
        at_least_once: overflow(sources) == Overflow::RejectPublish
            && sources.get(arguments::DEAD_LETTER_STRATEGY) == Some(DeadLetterStrategy::AtLeastOnce),
    })
}

/// A classic queue adds the header only if it uses a feature that depends on the count, since RabbitMQ's never add it.
fn counts_deliveries(sources: Sources<'_>) -> bool {
    sources.kind == Some(QueueType::Quorum)
        || sources.has(arguments::DELIVERY_LIMIT)
        || sources.has(arguments::DELAYED_RETRY_TYPE)
        || sources.has(arguments::DELAYED_RETRY_MIN)
        || sources.has(arguments::DELAYED_RETRY_MAX)
        || sources.has(arguments::RETRY_DELAYS)
        || sources.has(arguments::ACK_TIMEOUT)
}

fn retry_policy(sources: Sources<'_>) -> Option<RetryPolicy> {
    let delays = sources.get(arguments::RETRY_DELAYS);
    let only = match sources.get(arguments::DELAYED_RETRY_TYPE) {
        Some(RetryType::Failed) => Some(RequeueCause::Failed),
        Some(RetryType::Returned) => Some(RequeueCause::Returned),
        Some(RetryType::All) => None,
        // A list of delays switches retries on by itself.
        None if delays.is_some() => None,
        Some(RetryType::Disabled) | None => return None,
    };
    let backoff = match delays {
        Some(delays) => Backoff::Listed(delays),
        None => {
            let step = sources.get(arguments::DELAYED_RETRY_MIN)?;
            Backoff::Linear { step, max: sources.get(arguments::DELAYED_RETRY_MAX).unwrap_or(step) }
        }
    };
    Some(RetryPolicy { only, backoff })
}
