//! A client's subscriptions, and which of them a message matches.
//!
//! A binding key says less than its filter: a `.` in it may be a character or a separator, a `*` a character or a
//! wildcard, and its wildcards match `$`. So a queue can get messages that are not for its subscriber, and they end here.

use std::cell::OnceCell;
use std::sync::Arc;

use slab::Slab;
use smallvec::SmallVec;

use super::codec::{MqttResult, ReasonCode};
use crate::budget::{self, Budget};
use crate::exchange::Topic;
use crate::message::Message;
use crate::message::mqtt_section::{MqttQos, MqttSection};
use crate::message::mqtt_topic::{self, is_valid_filter, key_form};
use crate::session::{MqttSubscription, SHARED_FILTER_PREFIX};
use crate::sys::hash::HashMap;

const MAX_SUBSCRIPTIONS: usize = 100_000;
const MAX_SHARED_SUBSCRIPTIONS: usize = 1000;
/// How long a client's filters may be together.
const MAX_FILTER_BYTES: usize = 16 << 20;
/// How many levels a filter may have. Each `.` counts as one more.
const MAX_FILTER_LEVELS: usize = 256;

/// The queue that a delivery is from.
#[derive(Clone, Copy)]
pub(super) enum MqttSource<'a> {
    /// The session's own queue for QoS 0, or that for QoS 1 and 2.
    Own(MqttQos),
    /// That of the shared subscription with this filter.
    Shared(&'a str),
}

/// How the subscriptions that a message matches want it.
#[derive(Clone, Debug, Default)]
pub(super) struct SubscriptionMatch {
    pub qos: MqttQos,
    pub retain: bool,
    pub identifiers: SmallVec<[u32; 4]>,
}

/// How many subscriptions there are of the kinds that take extra work, and the bytes of all filters.
#[derive(Default)]
struct SubscriptionCounts {
    shared: usize,
    no_local: usize,
    /// Those that make a difference to a delivery even if its topic is plain.
    particular: usize,
    filter_bytes: usize,
}

#[derive(Default)]
pub(super) struct SubscriptionTable {
    subscriptions: Slab<MqttSubscription>,
    by_filter: HashMap<Arc<str>, usize>,
    counts: SubscriptionCounts,
    /// The binding keys of those that are not shared. It is made when a message first has to be matched.
    index: OnceCell<Box<Topic>>,
}

fn is_ambiguous(subscription: &MqttSubscription) -> bool {
    subscription.topic_filter().contains(['.', '*'])
}

fn is_in_queue(subscription: &MqttSubscription, queue_qos: MqttQos) -> bool {
    subscription.options.qos.min(MqttQos::AtLeastOnce) == queue_qos
}

impl SubscriptionCounts {
    fn change(&mut self, subscription: &MqttSubscription, by: fn(usize, usize) -> usize) {
        let options = subscription.options;
        let is_particular = options.identifier.is_some() || options.retain_as_published || is_ambiguous(subscription);
        self.shared = by(self.shared, subscription.is_shared().into());
        self.no_local = by(self.no_local, options.no_local.into());
        self.particular = by(self.particular, is_particular.into());
        self.filter_bytes = by(self.filter_bytes, subscription.filter.len());
    }
}

impl SubscriptionMatch {
    /// `published` has the QoS and the retain flag of the message.
    pub fn add(&mut self, subscription: &MqttSubscription, published: &MqttSection<'_>) {
        let options = subscription.options;
        self.qos = self.qos.max(options.qos.min(published.qos));
        self.retain |= published.retain && options.retain_as_published;
        self.identifiers.extend(options.identifier);
    }
}

/// Refuses to let a client have this many filters, of this many bytes.
pub(super) fn check_filter_quota(count: usize, bytes: usize) -> MqttResult<()> {
    if count > MAX_SUBSCRIPTIONS || bytes > MAX_FILTER_BYTES {
        let text = format!("a client may have {MAX_SUBSCRIPTIONS} topic filters, of {MAX_FILTER_BYTES} bytes in all");
        return Err(ReasonCode::QuotaExceeded.because(text));
    }
    Ok(())
}

impl SubscriptionTable {
    pub fn get(&self, filter: &str) -> Option<&MqttSubscription> {
        self.subscriptions.get(*self.by_filter.get(filter)?)
    }

    pub fn shares(&self) -> impl Iterator<Item = &MqttSubscription> {
        let all = self.subscriptions.iter().map(|(_, subscription)| subscription);
        all.filter(|subscription| subscription.is_shared()).take(self.counts.shared)
    }

    /// Whether the filter of `subscription` is valid, and there is room for it.
    pub fn check(&self, subscription: &MqttSubscription) -> MqttResult<()> {
        let MqttSubscription { filter, .. } = subscription;
        let group = filter.strip_prefix(SHARED_FILTER_PREFIX).and_then(|rest| rest.split('/').next());
        if group.is_some_and(|group| group.is_empty() || group.contains(['+', '#'])) {
            return Err(ReasonCode::TopicFilterInvalid.because("a share name is empty, or has a wildcard"));
        } else if !is_valid_filter(subscription.topic_filter()) {
            return Err(ReasonCode::TopicFilterInvalid.because("a topic filter is empty, or has a misplaced wildcard"));
        } else if filter.split(['/', '.']).count() > MAX_FILTER_LEVELS {
            let text = format!("a topic filter has more than {MAX_FILTER_LEVELS} levels");
            return Err(ReasonCode::TopicFilterInvalid.because(text));
        } else if self.by_filter.contains_key(filter) {
            return Ok(());
        } else if subscription.is_shared() && self.counts.shared >= MAX_SHARED_SUBSCRIPTIONS {
            let text = format!("a client may have {MAX_SHARED_SUBSCRIPTIONS} shared subscriptions");
            return Err(ReasonCode::QuotaExceeded.because(text));
        }
        check_filter_quota(self.subscriptions.len() + 1, self.counts.filter_bytes + filter.len())
    }

    /// Returns the subscription that it replaces.
    pub fn insert(&mut self, subscription: MqttSubscription) -> Option<MqttSubscription> {
        let old = self.remove(&subscription.filter);
        let id = self.subscriptions.vacant_key();
        self.counts.change(&subscription, usize::saturating_add);
        if let Some(index) = self.index.get_mut().filter(|_| !subscription.is_shared()) {
            index.insert(&key_form(subscription.filter.as_bytes()), id);
        }
        self.by_filter.insert(subscription.filter.clone(), id);
        self.subscriptions.insert(subscription);
        old
    }

    pub fn remove(&mut self, filter: &str) -> Option<MqttSubscription> {
        let id = self.by_filter.remove(filter)?;
        let old = self.subscriptions.remove(id);
        self.counts.change(&old, usize::saturating_sub);
        if let Some(index) = self.index.get_mut().filter(|_| !old.is_shared()) {
            index.remove(&key_form(filter.as_bytes()), id);
        }
        Some(old)
    }

    /// The subscriptions whose bindings take a message with this routing key and [topic](MqttSection::topic).
    fn bound(&self, key: &[u8], topic: Option<&str>) -> impl Iterator<Item = &MqttSubscription> + use<'_> {
        let index = self.index.get_or_init(|| {
            let mut index = Box::new(Topic::new());
            for (id, subscription) in self.subscriptions.iter().filter(|(_, each)| !each.is_shared()) {
                index.insert(&key_form(subscription.filter.as_bytes()), id);
            }
            index
        });
        let budget = Budget::new(budget::ROUTE);
        let mut ids = SmallVec::<[usize; 8]>::new();
        index.route(key, &budget, &mut |id| ids.push(id));
        if let Some(topic) = topic {
            index.route_levels(topic.as_bytes(), &budget, &mut |id| ids.push(id));
        }
        ids.sort_unstable();
        ids.dedup();
        ids.into_iter().map(|id| &self.subscriptions[id])
    }

    #[inline]
    pub fn has_no_local(&self) -> bool {
        self.counts.no_local > 0
    }

    /// The client's own queues that must not get what it publishes at `topic`: only No Local subscriptions match there.
    pub fn skipped_queues(&self, topic: &str) -> impl Iterator<Item = MqttQos> + use<> {
        let mut is_skipped = [None; 2];
        let ambiguous = Some(topic).filter(|topic| !mqtt_topic::follows_from_key(topic));
        for subscription in self.bound(&mqtt_topic::routing_key(topic), ambiguous) {
            if mqtt_topic::matches(&subscription.filter, topic.as_bytes()) {
                let queue = usize::from(is_in_queue(subscription, MqttQos::AtLeastOnce));
                *is_skipped[queue].get_or_insert(true) &= subscription.options.no_local;
            }
        }
        let queues = [MqttQos::AtMostOnce, MqttQos::AtLeastOnce].into_iter().zip(is_skipped);
        queues.filter_map(|(qos, is_skipped)| is_skipped?.then_some(qos))
    }

    /// `None` if the message is not for this client. One that no subscription has led to is delivered, since a
    /// subscription that has ended may have, or an operator's binding.
    #[inline(always)]
    pub fn find(
        &self,
        source: MqttSource<'_>,
        message: &Message,
        section: Option<&MqttSection<'_>>,
        topic: &[u8],
    ) -> Option<SubscriptionMatch> {
        let qos = match section {
            Some(section) => section.qos,
            None if message.properties().is_persistent() => MqttQos::AtLeastOnce,
            None => MqttQos::AtMostOnce,
        };
        let is_plain = section.is_none_or(|section| section.topic.is_none()) && !topic.starts_with(b"$");
        match source {
            MqttSource::Own(queue) if is_plain && self.counts.particular == 0 && qos != MqttQos::ExactlyOnce => {
                Some(SubscriptionMatch { qos: qos.min(queue), ..SubscriptionMatch::default() })
            }
            _ => {
                let published = MqttSection { qos, ..section.copied().unwrap_or_default() };
                let matches = |subscription: &MqttSubscription| match section {
                    Some(_) => mqtt_topic::matches(subscription.topic_filter(), topic),
                    None => mqtt_topic::matches_key(subscription.topic_filter(), message.routing_key()),
                };
                self.match_each(source, message.routing_key(), &published, is_plain, &matches)
            }
        }
    }

    fn match_each(
        &self,
        source: MqttSource<'_>,
        key: &[u8],
        published: &MqttSection<'_>,
        is_plain: bool,
        matches: &dyn Fn(&MqttSubscription) -> bool,
    ) -> Option<SubscriptionMatch> {
        let mut found = SubscriptionMatch::default();
        match source {
            MqttSource::Shared(filter) => {
                let subscription = self.get(filter)?;
                found.add(subscription, published);
                (is_plain && !is_ambiguous(subscription) || matches(subscription)).then_some(found)
            }
            MqttSource::Own(queue) => {
                let mut has_match = false;
                let mut has_false_match = false;
                for subscription in self.bound(key, published.topic).filter(|each| is_in_queue(each, queue)) {
                    if matches(subscription) {
                        found.add(subscription, published);
                        has_match = true;
                    } else {
                        has_false_match = true;
                    }
                }
                if !has_match {
                    found.qos = published.qos.min(queue);
                }
                (has_match || !has_false_match).then_some(found)
            }
        }
    }
}
