//! The deduplication keys that one change has found in long headers, so that a fan-out reads each message once.

use super::rule::{Key, Rule};
use crate::message::Message;
use crate::sys::hash::HashMap;

/// Properties that are shorter than this are quicker to read again than to look up here.
const LONG: usize = 2048;
/// Queues can deduplicate by any number of different headers. Past this many entries, a key is read each time.
const MAX_ENTRIES: usize = 16_384;

/// What decides a message's key.
#[derive(PartialEq, Eq, Hash)]
struct KeyLookup {
    /// The address of the message's bytes.
    message: usize,
    by: Box<str>,
    follows_message: bool,
}

/// Each entry holds on to its message, so that no other message can get the same address.
#[derive(Default)]
pub struct KeyCache(HashMap<KeyLookup, (Message, Option<Key>)>);

impl KeyCache {
    /// As [`Rule::key_of`].
    pub fn key_of(&mut self, rule: &Rule, message: &Message, stored: bool) -> Option<Key> {
        if message.properties().as_bytes().len() < LONG {
            return rule.key_of(message, stored);
        }
        let lookup = KeyLookup {
            message: message.bytes().as_ptr().addr(),
            by: rule.by.clone(),
            follows_message: rule.follows_message(),
        };
        if let Some((_, key)) = self.0.get(&lookup) {
            return key.map(|key| Key { stored, ..key });
        }
        let key = rule.key_of(message, stored);
        if self.0.len() < MAX_ENTRIES {
            self.0.insert(lookup, (message.clone(), key));
        }
        key
    }

    #[inline]
    pub fn clear(&mut self) {
        if !self.0.is_empty() {
            *self = Self::default();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{FieldTable, Properties, Value};

    #[test]
    fn a_full_cache_stops_growing_and_still_finds_keys() {
        let headers = FieldTable::new().with("key", Value::Text(&[0; LONG]));
        let message = Message::new(b"", b"", Properties::default(), b"").with_headers(headers.view());
        let rule = |by: &str| Rule { by: by.into(), ttl: None, size: None };
        let mut cache = KeyCache::default();
        for number in 0..MAX_ENTRIES + 10 {
            assert!(cache.key_of(&rule(&number.to_string()), &message, false).is_none());
        }
        assert!(cache.key_of(&rule("key"), &message, false).is_some());
        assert_eq!(cache.0.len(), MAX_ENTRIES);
    }
}
