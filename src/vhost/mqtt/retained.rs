//! The retained message of each topic. They are on disk, in the order of their topics, and only the totals are in memory.
//!
//! | Section | Key | Value |
//! |---|---|---|
//! | `RetainedTopics` | The [`key_of`] the topic | A [`RetainedHead`] |
//! | `RetainedMessages` | The same | The head again, and the message |
//! | `RetainedExpiries` | When it expires, and that key | Nothing |
//! | `RetainedTotals` | Empty | The [`RetainedTotals`] |
//!
//! A message that has expired is never served. It is removed by a later retain, before it could count against a limit.

use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_128;

use crate::message::mqtt_section::{MqttQos, MqttSection, topic_of};
use crate::message::{Message, mqtt_topic};
use crate::services::Section;
use crate::store::Ticket;
use crate::time::{Deadline, Millis, Timestamp};
use crate::vhost::{Finished, Result, Vhost, VhostError};

/// A key has at most this much of its topic, so that it stays within the store's limit.
const TOPIC_IN_KEY: usize = 400;
/// How many expired messages one retain removes: usually, and if it has no room.
const USUAL_SWEEP: usize = 2;
const LONGEST_SWEEP: usize = 256;
/// One read ends after looking at this many topics, or after finding this many bytes.
const TOPICS_PER_READ: usize = 1024;
const BYTES_PER_READ: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(in crate::vhost) struct RetainedTotals {
    count: u64,
    bytes: u64,
    /// The number of the latest message.
    last_number: u64,
    /// No message expires before this.
    next_expiry: Deadline,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct RetainedHead {
    number: u64,
    size: u64,
    retained_at: Timestamp,
    expires_at: Deadline,
}

/// The retained messages that a new subscription has yet to get.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RetainedQuery {
    pub filter: Arc<str>,
    /// The [number](Vhost::last_retained) at the time of subscribing. Later messages reach the subscriber's queue.
    last_number: u64,
    /// The key to go on from. It is empty at first.
    from: Vec<u8>,
}

impl RetainedQuery {
    pub fn new(filter: Arc<str>, last_number: u64) -> Self {
        Self { filter, last_number, from: Vec::new() }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct RetainedPage {
    pub query: RetainedQuery,
    /// Each with its age.
    pub messages: Vec<(Message, Millis)>,
    pub is_last: bool,
}

/// What one read may still do.
struct ReadLeft {
    topics: usize,
    bytes: usize,
}

/// No topic has a zero byte, so no key begins with another.
fn key_of(topic: &[u8]) -> Vec<u8> {
    match topic.get(..TOPIC_IN_KEY) {
        Some(start) => [start, &xxh3_128(topic).to_be_bytes()].concat(),
        None => [topic, &[0]].concat(),
    }
}

fn expiry_key(expires_at: Deadline, key: &[u8]) -> Vec<u8> {
    [&expires_at.get().to_be_bytes(), key].concat()
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("it is a few numbers")
}

impl Vhost {
    /// Makes `message` the retained one of its topic, or with an empty body removes that.
    ///
    /// At a limit, a message whose sender cannot be told only removes its predecessor. Any other is refused.
    pub fn retain(&self, message: &Message) -> Result<Finished> {
        let mut change = self.change();
        change.enter();
        let ticket = self.retain_within_gate(message)?;
        Ok(Finished { ticket, journaled_bytes: message.bytes().len(), ..Finished::default() })
    }

    pub(super) fn retain_within_gate(&self, message: &Message) -> Result<Ticket> {
        if self.is_deleted() {
            return Ok(Ticket::NONE);
        }
        let store = &self.services.store;
        self.with_retained_totals(|totals| {
            let outcome = self.replace_retained(message, totals);
            let ticket = store.put(Section::RetainedTotals.of(self.id), &[], encode(totals));
            outcome.map(|()| ticket)
        })
    }

    /// The number of the latest retained message.
    pub fn last_retained(&self) -> Result<u64> {
        self.with_retained_totals(|totals| Ok(totals.last_number))
    }

    /// The totals' lock is the last in the order of locks, and orders the changes of retained messages.
    fn with_retained_totals<T>(&self, act: impl FnOnce(&mut RetainedTotals) -> Result<T>) -> Result<T> {
        match &mut *self.retained.lock() {
            Some(totals) => act(totals),
            unread => act(unread.insert(self.retained_record(Section::RetainedTotals, &[])?.unwrap_or_default())),
        }
    }

    fn retained_record<T: DeserializeOwned>(&self, section: Section, key: &[u8]) -> Result<Option<T>> {
        Ok(self.services.store.get(section.of(self.id), key)?.and_then(|bytes| postcard::from_bytes(&bytes).ok()))
    }

    fn replace_retained(&self, message: &Message, totals: &mut RetainedTotals) -> Result<()> {
        let services = &self.services;
        let now = services.clock.now();
        let section = MqttSection::of(message);
        let key = key_of(&topic_of(message, section.as_ref()));
        let size = message.bytes().len() as u64;

        let is_tight = self.exceeded_limit(totals, size, None).is_some();
        self.remove_expired(totals, now, if is_tight { LONGEST_SWEEP } else { USUAL_SWEEP })?;
        let old = self.retained_record(Section::RetainedTopics, &key)?;
        let exceeded = self.exceeded_limit(totals, size, old).filter(|_| !message.body().is_empty());
        if let Some(limit) = exceeded {
            if section.is_some_and(|section| section.qos != MqttQos::AtMostOnce && !section.is_will) {
                return Err(VhostError::RetainedLimit { vhost: self.name.clone(), setting: limit }.into());
            }
            tracing::debug!(vhost = &*self.name, limit, "a message is not retained");
        }
        if exceeded.is_some() || message.body().is_empty() {
            if let Some(old) = old {
                self.remove_retained(&key, old, totals);
            }
            return Ok(());
        }

        // The old records are overwritten and not deleted, so that a reader never finds the topic missing.
        if let Some(old) = old {
            self.discount_retained(&key, old, totals);
        }
        totals.count += 1;
        totals.bytes += size;
        totals.last_number += 1;
        let expires_at = message.expiration().map_or(Deadline::NEVER, |span| now + span);
        let head = encode(&RetainedHead { number: totals.last_number, size, retained_at: now, expires_at });
        services.store.put(Section::RetainedMessages.of(self.id), &key, [&head[..], message.bytes()].concat());
        services.store.put(Section::RetainedTopics.of(self.id), &key, head);
        if expires_at != Deadline::NEVER {
            totals.next_expiry = totals.next_expiry.min(expires_at);
            services.store.put(Section::RetainedExpiries.of(self.id), &expiry_key(expires_at, &key), Vec::new());
        }
        Ok(())
    }

    /// The setting that a message of `size` bytes in place of `old` would exceed. One that adds nothing always fits.
    fn exceeded_limit(&self, totals: &RetainedTotals, size: u64, old: Option<RetainedHead>) -> Option<&'static str> {
        let growth = size.saturating_sub(old.map_or(0, |old| old.size));
        if old.is_none() && totals.count >= self.services.max_retained_messages {
            Some("mqtt_max_retained_messages")
        } else if growth > 0 && totals.bytes + growth > self.services.max_retained_bytes {
            Some("mqtt_max_retained_bytes")
        } else {
            None
        }
    }

    fn discount_retained(&self, key: &[u8], head: RetainedHead, totals: &mut RetainedTotals) {
        totals.count = totals.count.saturating_sub(1);
        totals.bytes = totals.bytes.saturating_sub(head.size);
        if head.expires_at != Deadline::NEVER {
            self.services.store.delete(Section::RetainedExpiries.of(self.id), &expiry_key(head.expires_at, key));
        }
    }

    fn remove_retained(&self, key: &[u8], head: RetainedHead, totals: &mut RetainedTotals) {
        self.discount_retained(key, head, totals);
        self.services.store.delete(Section::RetainedTopics.of(self.id), key);
        self.services.store.delete(Section::RetainedMessages.of(self.id), key);
    }

    fn remove_expired(&self, totals: &mut RetainedTotals, now: Timestamp, most: usize) -> Result<()> {
        if totals.next_expiry > now {
            return Ok(());
        }
        let (store, space) = (&self.services.store, Section::RetainedExpiries.of(self.id));
        let mut expired = Vec::new();
        let mut next_expiry = Deadline::NEVER;
        store.scan(space, &expiry_key(totals.next_expiry, &[]), |entry, _| {
            let Some((time, key)) = entry.split_first_chunk() else { return true };
            let expires_at = Deadline::new(u64::from_be_bytes(*time));
            let is_taken = expires_at <= now && expired.len() < most;
            if is_taken {
                expired.push((expires_at, key.to_vec()));
            } else {
                next_expiry = expires_at;
            }
            is_taken
        })?;
        for (expires_at, key) in expired {
            match self.retained_record::<RetainedHead>(Section::RetainedTopics, &key)? {
                Some(head) if head.expires_at == expires_at => self.remove_retained(&key, head, totals),
                _ => drop(store.delete(space, &expiry_key(expires_at, &key))),
            }
        }
        totals.next_expiry = next_expiry;
        Ok(())
    }

    /// Reads on for each query in turn, as far as one read goes. There is a page for each, and the finished come first.
    pub fn read_retained(&self, queries: Vec<RetainedQuery>) -> Result<Vec<RetainedPage>> {
        let mut left = ReadLeft { topics: TOPICS_PER_READ, bytes: BYTES_PER_READ };
        let mut pages: Vec<RetainedPage> = Vec::with_capacity(queries.len());
        for mut query in queries {
            let has_turn = pages.last().is_none_or(|page| page.is_last);
            let (keys, is_last) =
                if has_turn { self.find_retained(&mut query, &mut left)? } else { Default::default() };
            let messages = keys.iter().filter_map(|key| self.load_retained(key, &query).transpose());
            pages.push(RetainedPage { messages: messages.collect::<Result<_>>()?, query, is_last });
        }
        Ok(pages)
    }

    /// The next keys whose topics may match, and whether they are the last.
    fn find_retained(&self, query: &mut RetainedQuery, left: &mut ReadLeft) -> Result<(Vec<Vec<u8>>, bool)> {
        let RetainedQuery { filter, from, .. } = query;
        // `a/#` matches `a` too, so the prefix ends before the separator.
        let prefix = match filter.find(['+', '#']) {
            Some(wildcard) => filter.as_bytes()[..wildcard.saturating_sub(1).min(TOPIC_IN_KEY)].to_vec(),
            None => key_of(filter.as_bytes()),
        };
        let start = if from.is_empty() { prefix.clone() } else { std::mem::take(from) };
        let mut keys = Vec::new();
        self.services.store.scan_prefix_from(
            Section::RetainedTopics.of(self.id),
            &start,
            prefix.len(),
            |key, head| {
                if left.topics == 0 || left.bytes == 0 {
                    *from = key.to_vec();
                    return false;
                }
                left.topics -= 1;
                let whole_topic = key.strip_suffix(&[0]).filter(|topic| topic.len() < TOPIC_IN_KEY);
                if whole_topic.is_none_or(|topic| mqtt_topic::matches(filter, topic))
                    && let Some(head) = head.and_then(|head| postcard::from_bytes::<RetainedHead>(&head).ok())
                {
                    left.bytes = left.bytes.saturating_sub(head.size as usize);
                    keys.push(key.to_vec());
                }
                true
            },
        )?;
        Ok((keys, from.is_empty()))
    }

    fn load_retained(&self, key: &[u8], query: &RetainedQuery) -> Result<Option<(Message, Millis)>> {
        let Some(record) = self.services.store.get(Section::RetainedMessages.of(self.id), key)? else {
            return Ok(None);
        };
        let Ok((head, bytes)) = postcard::take_from_bytes::<RetainedHead>(&record) else { return Ok(None) };
        let message = Message::from_bytes(record.slice_ref(bytes));
        let now = self.services.clock.now();
        let is_wanted = head.number <= query.last_number
            && head.expires_at > now
            && mqtt_topic::matches(&query.filter, &topic_of(&message, MqttSection::of(&message).as_ref()));
        Ok(is_wanted.then(|| (message, now.since(head.retained_at))))
    }
}
