//! The deduplication keys that one change has found in long headers, so that a fan-out reads each message once.

use super::dedup::{Key, Rule};
use crate::message::Message;
use crate::sys::hash::HashMap;

/// Shorter properties are quicker to read again.
const LONG: usize = 2048;

/// A message's address, the header that was looked for, and whether the key could have its own time.
type Question = (usize, Box<str>, bool);

/// Each answer keeps its message, so that no other takes that address.
#[derive(Default)]
pub struct KeyCache(HashMap<Question, (Message, Option<Key>)>);

impl KeyCache {
    /// As [`Rule::key_of`].
    pub fn key_of(&mut self, rule: &Rule, message: &Message, stored: bool) -> Option<Key> {
        if message.properties().as_bytes().len() < LONG {
            return rule.key_of(message, stored);
        }
        let question = (message.bytes().as_ptr().addr(), rule.by.clone(), rule.follows_message());
        let (_, key) = self.0.entry(question).or_insert_with(|| (message.clone(), rule.key_of(message, stored)));
        let mut key = (*key)?;
        key.stored = stored;
        Some(key)
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.0.is_empty() {
            *self = Self::default();
        }
    }
}
