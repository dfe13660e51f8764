//! A published message: one immutable allocation, however many queues take it.
//!
//! The bytes in memory are also the stored form, so storing and paging convert nothing:
//!
//! | bytes | field |
//! |---|---|
//! | 1, 1, 4 | the lengths of the exchange name, the routing key and the properties |
//! | rest | those three, then the body |

use bytes::Bytes;

use crate::codec::{Properties, Property, Table, Value};

/// Milliseconds: a span, or a moment counted from 1970.
pub type Millis = u64;

const LENGTHS: usize = 6;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Message(Bytes);

impl Message {
    /// `exchange` and `routing_key` are cut to the 255 bytes that AMQP gives them.
    pub fn new(exchange: &[u8], routing_key: &[u8], properties: Properties<'_>, body: &[u8]) -> Self {
        let size = LENGTHS + exchange.len() + routing_key.len() + properties.as_bytes().len() + body.len();
        let mut bytes = Vec::with_capacity(size);
        Self::write_address(&mut bytes, exchange, routing_key);
        Self::write_properties(&mut bytes, properties);
        bytes.extend_from_slice(body);
        Self(bytes.into())
    }

    /// Begins a message in the empty `bytes`, for a caller that gets its parts one at a time.
    #[inline]
    pub fn write_address(bytes: &mut Vec<u8>, exchange: &[u8], routing_key: &[u8]) {
        let (exchange, key) = (&exchange[..exchange.len().min(255)], &routing_key[..routing_key.len().min(255)]);
        bytes.extend_from_slice(&[exchange.len() as u8, key.len() as u8, 0, 0, 0, 0]);
        bytes.extend_from_slice(exchange);
        bytes.extend_from_slice(key);
    }

    /// Follows [`Self::write_address`]. The body comes next.
    #[inline]
    pub fn write_properties(bytes: &mut Vec<u8>, properties: Properties<'_>) {
        bytes[2..LENGTHS].copy_from_slice(&(properties.as_bytes().len() as u32).to_be_bytes());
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

    #[inline]
    fn key_start(&self) -> usize {
        LENGTHS + usize::from(self.0[0])
    }

    #[inline]
    fn properties_start(&self) -> usize {
        self.key_start() + usize::from(self.0[1])
    }

    #[inline]
    fn body_start(&self) -> usize {
        self.properties_start() + u32::from_be_bytes([self.0[2], self.0[3], self.0[4], self.0[5]]) as usize
    }

    #[inline]
    pub fn exchange(&self) -> &[u8] {
        &self.0[LENGTHS..self.key_start()]
    }

    #[inline]
    pub fn routing_key(&self) -> &[u8] {
        &self.0[self.key_start()..self.properties_start()]
    }

    #[inline]
    pub fn properties(&self) -> Properties<'_> {
        Properties::trusted(&self.0[self.properties_start()..self.body_start()])
    }

    #[inline]
    pub fn body(&self) -> &[u8] {
        &self.0[self.body_start()..]
    }

    /// The `expiration` property, which was checked when the message was published.
    #[inline]
    pub fn expiration(&self) -> Option<Millis> {
        str::from_utf8(self.properties().get(Property::Expiration)?).ok()?.parse().ok()
    }

    /// A copy with some properties set to a raw value, or removed.
    #[must_use]
    pub fn with_properties(&self, changes: &[(Property, Option<&[u8]>)]) -> Self {
        let properties = self.properties().with(changes);
        Self::new(self.exchange(), self.routing_key(), Properties::trusted(&properties), self.body())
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
