//! Finding a message's deduplication key.

use xxhash_rust::xxh3::{xxh3_128, xxh3_128_with_seed};

use crate::arguments::{self, MAX_TIME, Sources};
use crate::collections::Digest;
use crate::message::{Message, Property, Value};
use crate::time::Millis;

/// The header with which a message sets how long its key is kept.
pub const TTL_HEADER: &str = "x-cache-ttl";

/// The digest of a header's value. Integers of any width are alike, and differ from their digits as text.
pub fn digest(value: Value<'_>) -> Option<u128> {
    match (value, value.as_integer()) {
        (Value::Void, _) => None,
        (Value::Text(bytes) | Value::Bytes(bytes), _) => Some(xxh3_128(bytes)),
        (_, Some(integer)) => Some(xxh3_128_with_seed(&integer.to_be_bytes(), 1)),
        (other, None) => {
            Some(xxh3_128_with_seed(crate::message::FieldTable::new().with("", other).view().as_bytes(), 2))
        }
    }
}

/// Where a message's deduplication key is, and how long keys are remembered.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rule {
    /// The name of a header, or `message-id` for that property.
    pub by: Box<str>,
    pub ttl: Option<Millis>,
    /// The most keys that are remembered.
    pub size: Option<u64>,
}

/// A message's key.
#[derive(Clone, Copy, Debug)]
pub struct Key {
    pub digest: Digest,
    /// How long the message asks for it to be kept.
    pub(super) own_ttl: Option<Millis>,
    /// Whether it is to survive a restart, as its message does.
    pub stored: bool,
}

impl Rule {
    pub fn new(sources: Sources<'_>) -> Self {
        // RabbitMQ's plugin ignores the two bounds on a queue. So on a queue they count only together with an
        // argument that the plugin lacks.
        let has_bounds = sources.kind.is_none() || sources.has(arguments::DEDUPLICATE_BY);
        Self {
            by: sources.get_or_default(arguments::DEDUPLICATE_BY),
            ttl: sources.get(arguments::CACHE_TTL).filter(|_| has_bounds),
            size: sources.get(arguments::CACHE_SIZE).filter(|_| has_bounds),
        }
    }

    /// The key of `message`, if it has one. `stored` says whether the message survives a restart.
    pub fn key_of(&self, message: &Message, stored: bool) -> Option<Key> {
        let properties = message.properties();
        let value = match &*self.by {
            "message-id" => match properties.get(Property::MessageId) {
                Some(id) => Value::Text(id),
                None => properties.header(crate::message::amqp10::MESSAGE_ID)?,
            },
            header => properties.header(header)?,
        };
        let own_ttl = if self.follows_message() { None } else { properties.header(TTL_HEADER) };
        let own_ttl = own_ttl.and_then(arguments::any_number).map(|ttl| Millis::from_signed(ttl).min(MAX_TIME));
        Some(Key { digest: digest(value)?.to_be_bytes(), own_ttl, stored })
    }

    /// Whether a key lasts just as long as its message stays in the queue.
    pub fn follows_message(&self) -> bool {
        self.ttl.is_none() && self.size.is_none()
    }
}
