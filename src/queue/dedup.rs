//! Deduplication, for queues and exchanges: the keys seen lately, as 128-bit digests.
//!
//! Keys are indexed in memory, and stored in order of arrival in a lane of their owner, in the
//! same commit as their messages.

use bytes::{BufMut, Bytes};
use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use super::lane::Place;
use super::{Queue, Turn};
use crate::codec::{Property, Reader, Value};
use crate::collections::SeqMap;
use crate::message::{Message, Millis};
use crate::store::{Item, LaneId, Ops, OwnerId, Seq};

/// The lane of the keys: one past the priorities.
pub const LANE: u16 = 256;

/// The digest of a header's value. Integers of any width are alike, and differ from their digits as text.
pub fn digest(value: Value<'_>) -> Option<u128> {
    match (value, value.as_integer()) {
        (Value::Void, _) => None,
        (Value::Text(bytes) | Value::Bytes(bytes), _) => Some(xxh3_128(bytes)),
        (_, Some(integer)) => Some(xxh3_128_with_seed(&integer.to_be_bytes(), 1)),
        (other, None) => Some(xxh3_128_with_seed(crate::codec::FieldTable::new().with("", other).view().as_bytes(), 2)),
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// A header, or `message-id` for that property.
    pub by: Box<str>,
    pub ttl: Option<Millis>,
    pub size: Option<u64>,
}

impl Rule {
    pub fn key_of(&self, message: &Message) -> Option<u128> {
        let properties = message.properties();
        digest(if &*self.by == "message-id" {
            Value::Text(properties.get(Property::MessageId)?)
        } else {
            properties.header(&*self.by)?
        })
    }

    /// Whether a key lasts just as long as its message stays in the queue.
    pub fn follows_message(&self) -> bool {
        self.ttl.is_none() && self.size.is_none()
    }
}

#[derive(Debug)]
struct Key {
    /// Bytes rather than `u128`, whose alignment would pad every key.
    digest: [u8; 16],
    time: Millis,
}

#[derive(Debug)]
pub struct Keys {
    lane: LaneId,
    /// Whether any key has been stored, so that forgetting one has to be.
    stored: bool,
    known: HashSet<[u8; 16]>,
    order: SeqMap<Key>,
    by_message: HashMap<Place, Seq>,
    end: Seq,
}

impl Keys {
    /// `end` is the place after the last key that `owner` ever stored.
    pub fn new(owner: OwnerId, end: Seq) -> Self {
        let lane = LaneId { owner, lane: LANE };
        Self {
            lane,
            stored: end > 0,
            known: HashSet::default(),
            order: SeqMap::default(),
            by_message: HashMap::default(),
            end,
        }
    }

    /// Takes back a key that was read from the store.
    pub fn recover(&mut self, item: &Item) {
        let mut reader = Reader::new(&item.payload);
        let Ok(digest) = reader.array() else { return };
        if let (Ok(priority), Ok(seq)) = (reader.u8(), reader.u64()) {
            self.by_message.insert(Place { priority, seq }, item.seq);
        }
        self.known.insert(digest);
        self.order.insert(item.seq, Key { digest, time: item.time });
    }

    /// Whether `digest` is among the keys that `rule` still remembers.
    pub fn has_seen(&mut self, digest: u128, rule: &Rule, now: Millis, journal: &mut Ops) -> bool {
        while let Some((seq, key)) = self.order.first() {
            let too_old = rule.ttl.is_some_and(|ttl| key.time.saturating_add(ttl) < now);
            if !too_old && rule.size.is_none_or(|size| self.order.len() as u64 <= size) {
                break;
            }
            self.forget(seq, journal);
        }
        self.known.contains(&digest.to_be_bytes())
    }

    /// Whether `coming` more keys would push `digest` out of the window.
    pub fn would_forget(&self, digest: u128, rule: &Rule, coming: usize) -> bool {
        let excess = rule.size.map_or(0, |size| ((self.order.len() + coming) as u64).saturating_sub(size));
        self.order.iter().take(excess as usize).any(|(_, key)| key.digest == digest.to_be_bytes())
    }

    /// Adds a key unless it is known. A `stored` one survives a restart.
    pub fn remember(&mut self, digest: u128, rule: &Rule, now: Millis, stored: bool, journal: &mut Ops) {
        if !self.has_seen(digest, rule, now, journal) {
            self.add(digest, now, None, stored.then_some(journal));
        }
    }

    fn add(&mut self, digest: u128, time: Millis, message: Option<Place>, journal: Option<&mut Ops>) {
        let (digest, seq) = (digest.to_be_bytes(), self.end);
        self.end += 1;
        self.known.insert(digest);
        self.order.insert(seq, Key { digest, time });
        self.by_message.extend(message.map(|place| (place, seq)));
        if let Some(journal) = journal {
            let mut payload = digest.to_vec();
            if let Some(place) = message {
                payload.put_u8(place.priority);
                payload.put_u64(place.seq);
            }
            journal.enqueue(self.lane, seq, time, 0, &Bytes::from(payload));
            self.stored = true;
        }
    }

    fn forget(&mut self, seq: Seq, journal: &mut Ops) {
        if let Some(key) = self.order.remove(seq) {
            self.known.remove(&key.digest);
            if self.stored {
                journal.settle(self.lane, seq..seq + 1);
            }
        }
    }

    /// Forgets the keys of a window that a policy has taken away, since no message's leaving would.
    #[cold]
    fn forget_window(&mut self, journal: &mut Ops) {
        let followed: HashSet<Seq> = self.by_message.values().copied().collect();
        let keys: Vec<Seq> = self.order.iter().map(|(seq, _)| seq).filter(|seq| !followed.contains(seq)).collect();
        keys.into_iter().for_each(|seq| self.forget(seq, journal));
    }

    #[inline]
    pub(super) fn forget_message(&mut self, place: Place, journal: &mut Ops) {
        if let Some(seq) = self.by_message.remove(&place) {
            self.forget(seq, journal);
        }
    }

    pub(super) fn forget_messages(&mut self, gone: impl Fn(Place) -> bool, journal: &mut Ops) {
        let mut keys: Vec<Seq> = self.by_message.extract_if(|place, _| gone(*place)).map(|(_, seq)| seq).collect();
        keys.sort_unstable();
        keys.into_iter().for_each(|seq| self.forget(seq, journal));
    }
}

/// The message's key has been seen.
pub(super) struct Duplicate;

impl Queue {
    pub fn recover_keys(&mut self, keys: Keys) {
        self.dedup = Some(Box::new(keys));
    }

    /// The key to remember if the message is taken in.
    pub(super) fn dedup_key(&mut self, message: &Message, turn: &mut Turn) -> Result<Option<u128>, Duplicate> {
        let Some((rule, key)) = self.settings.dedup.as_ref().and_then(|rule| Some((rule, rule.key_of(message)?)))
        else {
            return Ok(None);
        };
        let keys = self.dedup.get_or_insert_with(|| Box::new(Keys::new(self.id, 0)));
        if rule.follows_message() && keys.order.len() > keys.by_message.len() {
            keys.forget_window(&mut turn.journal);
        }
        if keys.has_seen(key, rule, turn.now, &mut turn.journal) { Err(Duplicate) } else { Ok(Some(key)) }
    }

    /// The key of a transient message is not stored: after a restart, sending it again must work.
    pub(super) fn remember_key(&mut self, key: u128, place: Place, persistent: bool, turn: &mut Turn) {
        if let Some((rule, keys)) = self.settings.dedup.as_ref().zip(self.dedup.as_mut()) {
            keys.add(key, turn.now, rule.follows_message().then_some(place), persistent.then_some(&mut turn.journal));
        }
    }
}
