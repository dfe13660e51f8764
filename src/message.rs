//! A published message: one immutable allocation, however many queues take it.
//!
//! The bytes in memory are also the stored form, so storing and paging convert nothing:
//!
//! | bytes | field |
//! |---|---|
//! | 1, 1, 4 | the lengths of the exchange name, the routing key and the properties |
//! | 1 | the [`Mark`]s |
//! | rest | the exchange name, the routing key, the properties and the body |

use std::borrow::Cow;

use bytes::Bytes;

use crate::codec::{Array, Properties, Property, Table, Value};

/// Milliseconds: a span, or a moment counted from 1970.
pub type Millis = u64;

const MARKS: usize = 6;
const HEAD_SIZE: usize = 7;

/// What the broker knows about a message beyond what its receiver sees.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum Mark {
    /// This broker wrote its `x-death` header, so the header can be believed.
    Died = 1,
    /// It has a `CC` header, which routes it.
    Copied = 2,
    /// It has a `BCC` header, which routes it and is not delivered.
    BlindCopied = 4,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(Bytes);

#[derive(Clone, Copy, Debug, Default)]
pub struct Parts<'a> {
    pub exchange: &'a [u8],
    pub routing_key: &'a [u8],
    pub properties: Properties<'a>,
    pub body: &'a [u8],
}

impl Message {
    /// `exchange` and `routing_key` are cut to the 255 bytes that AMQP gives them.
    pub fn new(exchange: &[u8], routing_key: &[u8], properties: Properties<'_>, body: &[u8]) -> Self {
        Self::build(exchange, routing_key, properties, body, 0)
    }

    fn build(exchange: &[u8], routing_key: &[u8], properties: Properties<'_>, body: &[u8], marks: u8) -> Self {
        let size = HEAD_SIZE + exchange.len() + routing_key.len() + properties.as_bytes().len() + body.len();
        let mut bytes = Vec::with_capacity(size);
        Self::write_address(&mut bytes, exchange, routing_key);
        Self::write_properties(&mut bytes, properties);
        bytes[MARKS] = marks;
        bytes.extend_from_slice(body);
        Self(bytes.into())
    }

    /// Begins a message in the empty `bytes`, for a caller that gets its parts one at a time.
    #[inline]
    pub fn write_address(bytes: &mut Vec<u8>, exchange: &[u8], routing_key: &[u8]) {
        let (exchange, key) = (&exchange[..exchange.len().min(255)], &routing_key[..routing_key.len().min(255)]);
        bytes.extend_from_slice(&[exchange.len() as u8, key.len() as u8, 0, 0, 0, 0, 0]);
        if !exchange.is_empty() {
            bytes.extend_from_slice(exchange);
        }
        bytes.extend_from_slice(key);
    }

    /// Follows [`Self::write_address`]. The body comes next.
    #[inline]
    pub fn write_properties(bytes: &mut Vec<u8>, properties: Properties<'_>) {
        bytes[2..MARKS].copy_from_slice(&(properties.as_bytes().len() as u32).to_be_bytes());
        bytes.extend_from_slice(properties.as_bytes());
    }

    /// Wraps bytes that [`Self::bytes`] gave, or that the `write_` functions built.
    #[inline]
    pub fn from_bytes(bytes: Bytes) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn bytes(&self) -> &Bytes {
        &self.0
    }

    /// All four parts, for the price of one.
    #[inline(always)]
    pub fn parts(&self) -> Parts<'_> {
        let Some((&[exchange, key, a, b, c, d, _], rest)) = self.0.split_first_chunk::<HEAD_SIZE>() else {
            return Parts::default();
        };
        let (exchange, rest) = rest.split_at(exchange.into());
        let (routing_key, rest) = rest.split_at(key.into());
        let (properties, body) = rest.split_at(u32::from_be_bytes([a, b, c, d]) as usize);
        Parts { exchange, routing_key, properties: Properties::trusted(properties), body }
    }

    #[inline(always)]
    pub fn exchange(&self) -> &[u8] {
        self.parts().exchange
    }

    #[inline(always)]
    pub fn routing_key(&self) -> &[u8] {
        self.parts().routing_key
    }

    #[inline(always)]
    pub fn properties(&self) -> Properties<'_> {
        self.parts().properties
    }

    #[inline(always)]
    pub fn body(&self) -> &[u8] {
        self.parts().body
    }

    /// The `expiration` property, which was checked when the message was published.
    #[inline(always)]
    pub fn expiration(&self) -> Option<Millis> {
        str::from_utf8(self.properties().get(Property::Expiration)?).ok()?.parse().ok()
    }

    #[inline]
    pub fn has(&self, mark: Mark) -> bool {
        self.0[MARKS] & mark as u8 != 0
    }

    #[must_use]
    pub fn marked(self, mark: Mark) -> Self {
        let mut bytes = Vec::from(self.0);
        bytes[MARKS] |= mark as u8;
        Self(bytes.into())
    }

    #[must_use]
    pub fn unmarked(self, mark: Mark) -> Self {
        let mut bytes = Vec::from(self.0);
        bytes[MARKS] &= !(mark as u8);
        Self(bytes.into())
    }

    #[must_use]
    pub fn with_address(&self, exchange: &[u8], routing_key: &[u8]) -> Self {
        Self::build(exchange, routing_key, self.properties(), self.body(), self.0[MARKS])
    }

    /// The keys besides its own that route it: those of `CC`, then those of `BCC`.
    pub fn copy_keys(&self) -> impl Iterator<Item = &[u8]> {
        let keys = move |mark, name| match self.has(mark).then(|| self.properties().header(name)) {
            Some(Some(Value::Array(keys))) => keys.iter(),
            _ => Array::default().iter(),
        };
        keys(Mark::Copied, "CC")
            .chain(keys(Mark::BlindCopied, "BCC"))
            .filter_map(|key| key.as_text())
            .filter(|key| key.len() <= 255)
    }

    /// The message as a receiver gets it.
    #[inline]
    pub fn outgoing(&self) -> Cow<'_, Self> {
        if self.has(Mark::BlindCopied) { Cow::Owned(self.without_header("BCC")) } else { Cow::Borrowed(self) }
    }

    /// A copy with some properties set to a raw value, or removed.
    #[must_use]
    pub fn with_properties(&self, changes: &[(Property, Option<&[u8]>)]) -> Self {
        let properties = self.properties().with(changes);
        Self::build(self.exchange(), self.routing_key(), Properties::trusted(&properties), self.body(), self.0[MARKS])
    }

    #[must_use]
    pub fn with_headers(&self, headers: Table<'_>) -> Self {
        self.with_properties(&[(Property::Headers, Some(headers.as_bytes()))])
    }

    /// A copy with one header added or replaced.
    #[must_use]
    pub fn with_header(&self, name: &str, value: Value<'_>) -> Self {
        self.with_headers(self.properties().headers().without(name).with(name, value).view())
    }

    #[must_use]
    pub fn without_header(&self, name: &str) -> Self {
        self.with_headers(self.properties().headers().without(name).view())
    }
}
