//! Deduplication, for queues and exchanges: the keys seen lately, as 128-bit digests.
//!
//! A key either lasts while its message stays in a queue, or belongs to a *window* that is bounded by time, by
//! size or by both. Keys are indexed in memory, and stored in order of arrival in a lane of their owner, in the
//! same commit as their messages.

mod cache;
mod rule;

use std::collections::{BTreeMap, BTreeSet};

use bytes::{BufMut, Bytes};

pub use cache::KeyCache;
pub use rule::{Key, Rule, TTL_HEADER, digest};

use super::{Place, Queue, Turn};
use crate::collections::{Digest, SeqMap, ShardedMap};
use crate::ids::{OwnerId, Seq};
use crate::message::Message;
use crate::store::{Item, LaneId, Ops};
use crate::time::{Deadline, Millis, Timestamp};
use crate::wire::Reader;

/// The number of the lane that stores the keys. The lanes below it hold the messages of each priority.
pub const LANE: u16 = 256;
/// About how many bytes of memory one key takes.
pub const KEY_BYTES: u64 = 80;
/// How many keys one call looks at.
const SLICE: usize = 2048;
/// Expired keys are freed this much later, many at a time. They stop counting at once.
const SWEEP_DELAY: Millis = Millis::new(500);

/// A memory alarm waits this long for keys to expire, rather than have them forgotten early.
const WORTH_WAITING: Millis = Millis::from_mins(5);

/// A key's place in the lane, and whether it is stored there, in one word.
#[derive(Clone, Copy, Debug)]
struct KeyPosition(u64);

impl KeyPosition {
    fn new(seq: Seq, stored: bool) -> Self {
        Self(seq.get() << 1 | u64::from(stored))
    }

    fn seq(self) -> Seq {
        Seq::new(self.0 >> 1)
    }

    fn is_stored(self) -> bool {
        self.0 & 1 == 1
    }
}

/// A key in the window.
#[derive(Clone, Copy, Debug)]
struct WindowEntry {
    digest: Digest,
    /// When it arrived. If [`OWN_TTL`] is set, this is instead the last moment at which it counts.
    time: u64,
}

/// Marks a key whose message gave it a time to live of its own.
const OWN_TTL: u64 = 1 << 63;

impl WindowEntry {
    fn own_end(self) -> Option<Deadline> {
        (self.time & OWN_TTL != 0).then_some(Deadline::new(self.time & !OWN_TTL))
    }

    fn end(self, rule: &Rule) -> Deadline {
        self.own_end().unwrap_or_else(|| rule.ttl.map_or(Deadline::NEVER, |ttl| Timestamp::new(self.time) + ttl))
    }
}

/// The keys that one queue or exchange remembers.
#[derive(Debug)]
pub struct Keys {
    lane: LaneId,
    /// Whether any key has been stored. If so, forgetting a key has to be stored too.
    stored: bool,
    /// Every key, by its digest.
    known: ShardedMap<KeyPosition>,
    /// The keys that are bounded by time or by size, oldest first.
    window: SeqMap<Seq, WindowEntry>,
    /// Before this place, the window has only keys with their own time to live.
    swept: Seq,
    /// The keys that have their own time to live, by when they expire.
    own_ends: BTreeSet<(Deadline, Seq)>,
    /// A size that a lack of memory has forced on the window. It is lifted once the window has shrunk to it.
    forced_size: Option<u64>,
    /// The keys that last while their messages are in the queue, by the places of those messages.
    by_message: BTreeMap<Place, (Seq, Digest)>,
    /// The place of the next key.
    end: Seq,
}

impl Keys {
    /// `end` is the place after the last key that `owner` ever stored.
    pub fn new(owner: OwnerId, end: Seq) -> Self {
        Self {
            lane: LaneId { owner, lane: LANE },
            stored: end > Seq::FIRST,
            known: ShardedMap::default(),
            window: SeqMap::default(),
            swept: Seq::FIRST,
            own_ends: BTreeSet::new(),
            forced_size: None,
            by_message: BTreeMap::new(),
            end,
        }
    }

    /// Takes back a key that was read from the store: a digest, and then its own time to live or its message's place.
    pub fn recover(&mut self, item: &Item) {
        let mut reader = Reader::new(&item.payload);
        let Ok(digest) = reader.array() else { return };
        let own_ttl = if reader.rest().len() == size_of::<u64>() { reader.u64().ok().map(Millis::new) } else { None };
        let place = reader.u8().and_then(|priority| Ok(Place { priority, seq: Seq::new(reader.u64()?) })).ok();
        self.index(Key { digest, own_ttl, stored: true }, item.seq, Timestamp::new(item.time), place);
    }

    pub fn len(&self) -> usize {
        self.window.len() + self.by_message.len()
    }

    fn size(&self, rule: &Rule) -> u64 {
        rule.size.unwrap_or(u64::MAX).min(self.forced_size.unwrap_or(u64::MAX))
    }

    /// Whether `key` is remembered, and would still be after `coming` more keys.
    ///
    /// A persistent message is no duplicate of a transient one, which a restart would lose after both were confirmed.
    pub fn has_seen(&self, key: &Key, rule: &Rule, now: Timestamp, coming: usize) -> bool {
        let Some(known) = self.known.get(&key.digest).filter(|known| known.is_stored() || !key.stored) else {
            return false;
        };
        let Some(entry) = self.window.get(known.seq()) else { return true };
        if rule.follows_message() || entry.end(rule) < now {
            return false;
        }
        let size = self.size(rule);
        let excess = ((self.window.len() + coming) as u64).saturating_sub(size) as usize;
        if excess == 0 || self.end - known.seq() + coming as u64 <= size {
            return true;
        }
        // While a window that was made much smaller is being swept, a key that may be past it counts as past it.
        excess <= SLICE && self.window.iter().nth(excess).is_some_and(|(oldest_kept, _)| oldest_kept <= known.seq())
    }

    /// Adds a key, in the place of any that it had before. With `message`, it lasts while that is in its queue.
    pub fn remember(&mut self, key: Key, message: Option<Place>, rule: &Rule, now: Timestamp, journal: &mut Ops) {
        let seq = self.end;
        self.end += 1;
        if let Some(replaced) = self.index(key, seq, now, message) {
            self.forget_from_window(replaced.seq(), journal);
        }
        if key.stored {
            let mut payload = key.digest.to_vec();
            if let Some(place) = message {
                payload.put_u8(place.priority);
                payload.put_u64(place.seq.get());
            } else if let Some(ttl) = key.own_ttl {
                payload.put_u64(ttl.get());
            }
            journal.enqueue(self.lane, seq, now.get(), 0, &Bytes::from(payload));
            self.stored = true;
        }
        // Each new key frees up to two old ones, so a publisher cannot add keys faster than they are freed.
        self.forget_oldest(Some(rule), now, 2, journal);
    }

    fn index(&mut self, key: Key, seq: Seq, time: Timestamp, message: Option<Place>) -> Option<KeyPosition> {
        let Key { digest, own_ttl, stored } = key;
        match (message, own_ttl) {
            (Some(place), _) => {
                self.by_message.insert(place, (seq, digest));
            }
            (None, Some(ttl)) => {
                self.own_ends.insert((time + ttl, seq));
                self.window.insert(seq, WindowEntry { digest, time: (time + ttl).get() | OWN_TTL });
            }
            (None, None) => self.window.insert(seq, WindowEntry { digest, time: time.get() }),
        }
        self.known.insert(digest, KeyPosition::new(seq, stored))
    }

    /// Frees a slice of the keys that no longer count. `rule` is `None` once deduplication is off.
    pub fn sweep(&mut self, rule: Option<&Rule>, now: Timestamp, journal: &mut Ops) {
        self.forget_oldest(rule, now, SLICE, journal);
    }

    fn forget_oldest(&mut self, rule: Option<&Rule>, now: Timestamp, limit: usize, journal: &mut Ops) {
        let rule = rule.filter(|rule| !rule.follows_message());
        let size = rule.map_or(0, |rule| self.size(rule));
        for _ in 0..limit {
            let Some((oldest, _)) = self.window.first() else { return };
            // Keys that have expired go first, so that they do not push out any that count.
            let to_forget = if let Some(&(_, seq)) = self.own_ends.first().filter(|(end, _)| *end < now) {
                seq
            } else if self.window.len() as u64 > size {
                oldest
            } else {
                let next = self.window.iter_from(self.swept).next();
                let Some((seq, entry)) = next else { return };
                let Some(rule) = rule else { return };
                if entry.own_end().is_some() {
                    self.swept = seq + 1;
                    continue;
                } else if entry.end(rule) >= now {
                    return;
                }
                seq
            };
            self.forget_from_window(to_forget, journal);
            if self.forced_size.take_if(|size| self.window.len() as u64 <= *size).is_some() {
                return;
            }
        }
    }

    /// When [`Self::sweep`] next has something to do.
    pub fn next_sweep(&self, rule: Option<&Rule>) -> Deadline {
        if self.window.first().is_none() {
            return Deadline::NEVER;
        }
        let Some(rule) = rule else { return Deadline::AT_ONCE };
        if rule.follows_message() || self.window.len() as u64 > self.size(rule) {
            return Deadline::AT_ONCE;
        }
        let by_rule = match self.window.iter_from(self.swept).next() {
            // The sweep has to step over this key to see when the next one expires.
            Some((_, oldest)) if rule.ttl.is_some() && oldest.own_end().is_some() => Deadline::AT_ONCE,
            Some((_, oldest)) if rule.ttl.is_some() => oldest.end(rule),
            _ => Deadline::NEVER,
        };
        let by_own_ttl = self.own_ends.first().map_or(Deadline::NEVER, |(end, _)| *end);
        by_rule.min(by_own_ttl) + SWEEP_DELAY
    }

    /// How many keys the window has, or 0 if they will expire soon. That is judged by the key in its middle.
    pub fn lasting(&self, rule: &Rule, now: Timestamp) -> u64 {
        let Some((first, oldest)) = self.window.first() else { return 0 };
        let middle = self.window.iter_from(first + (self.end - first) / 2).next().map_or(oldest, |(_, middle)| middle);
        if middle.end(rule) > now + WORTH_WAITING { self.window.len() as u64 } else { 0 }
    }

    /// Makes the next sweeps forget the older half of the window.
    pub fn halve(&mut self) {
        self.forced_size = Some(self.window.len() as u64 / 2).filter(|size| *size > 0);
    }

    fn forget_from_window(&mut self, seq: Seq, journal: &mut Ops) {
        if let Some(entry) = self.window.remove(seq) {
            if let Some(end) = entry.own_end() {
                self.own_ends.remove(&(end, seq));
            }
            self.forget(seq, &entry.digest, journal);
        }
    }

    fn forget(&mut self, seq: Seq, digest: &Digest, journal: &mut Ops) {
        // A later message may have taken the key over.
        if self.known.get(digest).is_some_and(|known| known.seq() == seq) {
            self.known.remove(digest);
        }
        if self.stored {
            journal.settle(self.lane, seq..seq + 1);
        }
    }

    #[inline]
    pub(super) fn forget_message(&mut self, place: Place, journal: &mut Ops) {
        if let Some((seq, digest)) = self.by_message.remove(&place) {
            self.forget(seq, &digest, journal);
        }
    }

    /// Forgets the keys of the messages that are `gone`, among a slice from `from` on. Returns where the next begins.
    pub(super) fn forget_messages(
        &mut self,
        from: Place,
        gone: impl Fn(Place) -> bool,
        journal: &mut Ops,
    ) -> Option<Place> {
        let mut places: Vec<Place> = self.by_message.range(from..).take(SLICE + 1).map(|(place, _)| *place).collect();
        let next = if places.len() > SLICE { places.pop() } else { None };
        for place in places.into_iter().filter(|place| gone(*place)) {
            self.forget_message(place, journal);
        }
        next
    }
}

impl Queue {
    pub fn recover_keys(&mut self, keys: Keys) {
        self.dedup = Some(Box::new(keys));
    }

    pub fn key_count(&self) -> usize {
        self.dedup.as_ref().map_or(0, |keys| keys.len())
    }

    /// See [`Keys::lasting`].
    pub fn lasting_keys(&self, now: Timestamp) -> u64 {
        match (&self.dedup, &self.settings.dedup) {
            (Some(keys), Some(rule)) => keys.lasting(rule, now),
            _ => 0,
        }
    }

    pub fn halve_keys(&mut self) {
        if let Some(keys) = &mut self.dedup {
            keys.halve();
        }
    }

    /// The message's key if it has one, and whether that has been seen.
    pub(super) fn dedup_key(&self, message: &Message, turn: &mut Turn) -> Option<(Key, bool)> {
        let rule = self.settings.dedup.as_ref()?;
        let key = turn.keys.key_of(rule, message, self.is_persistent(message))?;
        let now = (turn.now + turn.clock.early_end()).time();
        Some((key, self.dedup.as_ref().is_some_and(|keys| keys.has_seen(&key, rule, now, 0))))
    }

    pub(super) fn remember_key(&mut self, key: Key, place: Place, turn: &mut Turn) {
        if let Some(rule) = &self.settings.dedup {
            let keys = self.dedup.get_or_insert_with(|| Box::new(Keys::new(self.id, Seq::FIRST)));
            keys.remember(key, rule.follows_message().then_some(place), rule, turn.now, &mut turn.journal);
        }
    }

    /// Whether it has had keys, they last as long as their messages, and some messages have none.
    pub fn has_messages_without_keys(&self) -> bool {
        self.settings.dedup.as_ref().is_some_and(|rule| rule.follows_message())
            && self.dedup.as_ref().is_some_and(|keys| (keys.by_message.len() as u64) < self.total().count)
    }

    /// Remembers the key of a stored message, if that is still in the queue and has none.
    pub fn adopt_key(&mut self, place: Place, message: &Message, turn: &mut Turn) {
        let lane = self.lane_index(place.priority).map(|index| &self.lanes[index]);
        if lane.is_ok_and(|lane| lane.ready.contains(place.seq) || lane.delayed.contains(place.seq))
            && self.dedup.as_ref().is_none_or(|keys| !keys.by_message.contains_key(&place))
            && let Some(key) = self.settings.dedup.as_ref().and_then(|rule| rule.key_of(message, true))
        {
            self.remember_key(key, place, turn);
        }
    }

    pub(super) fn sweep_keys(&mut self, turn: &mut Turn) {
        let Some(keys) = &mut self.dedup else { return };
        let rule = self.settings.dedup.as_deref();
        if keys.next_sweep(rule) <= turn.now {
            keys.sweep(rule, turn.now, &mut turn.journal);
        }
        let due = keys.next_sweep(rule);
        self.due_by(due);
    }
}
