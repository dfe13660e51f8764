//! A published message: one immutable allocation, however many queues take it.
//!
//! The bytes in memory are also the stored form, so storing and paging convert nothing:
//!
//! | bytes | field |
//! |---|---|
//! | 1, 1, 4 | the lengths of the exchange name, the routing key and the properties |
//! | 1 | the [`Mark`]s |
//! | 8, if the top bit of the marks is set | the [`Lineage`] |
//! | 4 and any, if the next bit is set | the length of a native section, and that: a [`NativeFormat`] and its bytes |
//! | rest | the exchange name, the routing key, the properties and the body |

pub mod amqp10;
pub mod hops;
pub mod json;
pub mod mqtt_section;
pub mod mqtt_topic;
mod properties;
mod table;

use std::borrow::Cow;

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use smallvec::SmallVec;

pub use properties::{Properties, Property};
pub use table::{Array, FieldArray, FieldTable, Table, Value, plain_type_name};

use crate::time::Millis;

/// Where the byte of marks is.
const MARKS: usize = 6;
const HEAD_SIZE: usize = 7;
/// Messages of data format 1 have no lineage.
const HAS_LINEAGE: u8 = 0x80;
const LINEAGE_SIZE: usize = 8;
const HAS_NATIVE: u8 = 0x40;

/// The protocol whose message has more than AMQP 0-9-1's form holds. The numbers are part of the data format.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
pub enum NativeFormat {
    Amqp10 = 1,
    Mqtt = 2,
}

/// Identifies one publish across all its copies and their dead letters, so that their number can be limited.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lineage {
    /// 48 random bits.
    pub id: u64,
    /// The publish has become at least this many dead letters so far.
    pub copies: u16,
}

impl Lineage {
    #[inline]
    pub fn new() -> Self {
        Self { id: crate::sys::random::number() >> 16, copies: 0 }
    }

    pub fn from_bits(bits: u64) -> Self {
        Self { id: bits >> 16, copies: bits as u16 }
    }

    #[inline]
    pub fn to_bits(self) -> u64 {
        self.id << 16 | u64::from(self.copies)
    }
}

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
    /// An operator has moved it since it last died, so its history starts over at its next death.
    Moved = 8,
    /// This broker wrote its `x-reject-reason` header, which goes at its next failure.
    RejectReason = 16,
    /// Its protocol has a delay of its own, so any exchange holds it for the time in its headers.
    Delayed = 32,
}

#[derive(Clone, Debug, Default)]
pub struct Message(Bytes);

impl Serialize for Message {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&self.0)
    }
}

/// Only for what another node of the cluster has written, since the bytes are not checked.
impl<'de> Deserialize<'de> for Message {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        <&[u8]>::deserialize(deserializer).map(|bytes| Self(Bytes::copy_from_slice(bytes)))
    }
}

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
        Self::of(Parts { exchange, routing_key, properties, body })
    }

    #[inline(always)]
    pub fn of(Parts { exchange, routing_key, properties, body }: Parts<'_>) -> Self {
        let (exchange, key) = (&exchange[..exchange.len().min(255)], &routing_key[..routing_key.len().min(255)]);
        let properties = properties.as_bytes();
        let lengths = (exchange.len() as u64) << 56 | (key.len() as u64) << 48 | (properties.len() as u64) << 16;
        let head = u128::from(lengths | u64::from(HAS_LINEAGE) << 8) << 64 | u128::from(Lineage::new().to_bits()) << 8;
        let size = exchange.len() + key.len() + properties.len() + body.len();
        let mut bytes = Vec::with_capacity(HEAD_SIZE + LINEAGE_SIZE + size);
        bytes.extend_from_slice(&head.to_be_bytes()[..HEAD_SIZE + LINEAGE_SIZE]);
        if !exchange.is_empty() {
            bytes.extend_from_slice(exchange);
        }
        bytes.extend_from_slice(key);
        bytes.extend_from_slice(properties);
        bytes.extend_from_slice(body);
        Self(bytes.into_boxed_slice().into())
    }

    /// A message with a native section, which is `pieces` joined.
    pub fn with_native(parts: Parts<'_>, format: NativeFormat, pieces: &[&[u8]]) -> Self {
        let length = 1 + pieces.iter().map(|piece| piece.len()).sum::<usize>() as u32;
        let [a, b, c, d] = length.to_be_bytes();
        let start = [a, b, c, d, format as u8];
        let mut section = SmallVec::<[&[u8]; 12]>::from_elem(&start, 1);
        section.extend_from_slice(pieces);
        Self::build(parts, HAS_NATIVE, Lineage::new(), &section)
    }

    /// `native` is the section with its length, in pieces.
    #[inline]
    fn build(parts: Parts<'_>, marks: u8, lineage: Lineage, native: &[&[u8]]) -> Self {
        let Parts { exchange, routing_key, properties, body } = parts;
        let size = exchange.len() + routing_key.len() + properties.as_bytes().len() + body.len();
        let native_size: usize = native.iter().map(|piece| piece.len()).sum();
        let mut bytes = Vec::with_capacity(HEAD_SIZE + LINEAGE_SIZE + native_size + size);
        Self::write_start(&mut bytes, exchange, routing_key, lineage, native);
        Self::write_properties(&mut bytes, properties);
        bytes[MARKS] |= marks;
        bytes.extend_from_slice(body);
        Self(bytes.into())
    }

    /// Begins a message in the empty `bytes`, for a caller that gets its parts one at a time.
    #[inline]
    pub fn write_address(bytes: &mut Vec<u8>, exchange: &[u8], routing_key: &[u8]) {
        Self::write_start(bytes, exchange, routing_key, Lineage::new(), &[]);
    }

    #[inline]
    fn write_start(bytes: &mut Vec<u8>, exchange: &[u8], routing_key: &[u8], lineage: Lineage, native: &[&[u8]]) {
        let exchange = &exchange[..exchange.len().min(255)];
        let key = &routing_key[..routing_key.len().min(255)];
        let mut head = [0; HEAD_SIZE + LINEAGE_SIZE];
        head[..HEAD_SIZE].copy_from_slice(&[exchange.len() as u8, key.len() as u8, 0, 0, 0, 0, HAS_LINEAGE]);
        head[HEAD_SIZE..].copy_from_slice(&lineage.to_bits().to_be_bytes());
        bytes.extend_from_slice(&head);
        for piece in native {
            bytes.extend_from_slice(piece);
        }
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

    /// The exchange, routing key, properties and body, parsed in one pass.
    #[inline(always)]
    pub fn parts(&self) -> Parts<'_> {
        let Some((&[exchange, key, a, b, c, d, marks], rest)) = self.0.split_first_chunk::<HEAD_SIZE>() else {
            return Parts::default();
        };
        let rest = &rest[if marks & HAS_LINEAGE == 0 { 0 } else { LINEAGE_SIZE }..];
        let rest = if marks & HAS_NATIVE == 0 { rest } else { &rest[self.native_section().len()..] };
        let (exchange, rest) = rest.split_at(exchange.into());
        let (routing_key, rest) = rest.split_at(key.into());
        let (properties, body) = rest.split_at(u32::from_be_bytes([a, b, c, d]) as usize);
        Parts { exchange, routing_key, properties: Properties::trusted(properties), body }
    }

    /// The native section with its length. It is empty if there is none.
    #[inline]
    fn native_section(&self) -> &[u8] {
        let Some(rest) = self.0.get(HEAD_SIZE + LINEAGE_SIZE..).filter(|_| self.0[MARKS] & HAS_NATIVE != 0) else {
            return &[];
        };
        rest.first_chunk().map_or(&[], |length| &rest[..4 + u32::from_be_bytes(*length) as usize])
    }

    /// What [`Self::with_native`] was given, if it was for this format.
    #[inline]
    pub fn native(&self, format: NativeFormat) -> Option<&[u8]> {
        self.native_section().get(4..)?.strip_prefix(&[format as u8])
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
        str::from_utf8(self.properties().get(Property::Expiration)?).ok()?.parse().ok().map(Millis::new)
    }

    #[inline]
    pub fn has(&self, mark: Mark) -> bool {
        self.0[MARKS] & mark as u8 != 0
    }

    /// Whether it has neither a [`Mark`] nor a native section.
    #[inline]
    pub fn is_unmarked(&self) -> bool {
        self.0[MARKS] & !HAS_LINEAGE == 0
    }

    #[must_use]
    pub fn marked(self, mark: Mark) -> Self {
        let mut bytes = Vec::from(self.0);
        bytes[MARKS] |= mark as u8;
        Self(bytes.into())
    }

    /// A message of data format 1 has no lineage, and gets a new one at each call.
    pub fn lineage(&self) -> Lineage {
        let bits = self.0[HEAD_SIZE..].first_chunk().filter(|_| self.0[MARKS] & HAS_LINEAGE != 0);
        bits.map_or_else(Lineage::new, |bits| Lineage::from_bits(u64::from_be_bytes(*bits)))
    }

    /// A message of `parts` with the native section and the marks of this one, less those in `without`.
    pub fn derive(&self, parts: Parts<'_>, without: &[Mark], lineage: Lineage) -> Self {
        let marks = without.iter().fold(self.0[MARKS], |marks, mark| marks & !(*mark as u8));
        Self::build(parts, marks, lineage, &[self.native_section()])
    }

    /// The bytes before the body of a copy that has `headers`.
    pub fn head_with(&self, headers: Table<'_>) -> Bytes {
        let properties = self.properties().with_headers(headers);
        let parts = Parts { properties: Properties::trusted(&properties), body: &[], ..self.parts() };
        self.derive(parts, &[], self.lineage()).0
    }

    /// Copies a small message that shares its allocation, so that it no longer keeps a whole page in memory.
    pub fn unshare(&mut self) {
        /// A larger message is read from the store by itself, so it shares no page.
        const PACKED: usize = 16 * 1024;
        if self.0.len() < PACKED && !self.0.is_empty() && !self.0.is_unique() {
            self.0 = Bytes::copy_from_slice(&self.0);
        }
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

    /// The properties as a receiver gets them.
    #[inline]
    pub fn outgoing_properties(&self) -> Cow<'_, [u8]> {
        let properties = self.properties();
        if self.has(Mark::BlindCopied) {
            Cow::Owned(properties.with_headers(properties.headers().without("BCC").view()))
        } else {
            Cow::Borrowed(properties.as_bytes())
        }
    }

    /// A copy with some properties set to a raw value, or removed.
    #[must_use]
    pub fn with_properties(&self, changes: &[(Property, Option<&[u8]>)]) -> Self {
        let properties = self.properties().with(changes);
        self.derive(Parts { properties: Properties::trusted(&properties), ..self.parts() }, &[], self.lineage())
    }

    #[must_use]
    pub fn with_headers(&self, headers: Table<'_>) -> Self {
        self.with_properties(&[(Property::Headers, Some(headers.as_bytes()))])
    }

    #[must_use]
    pub fn without_header(&self, name: &str) -> Self {
        self.with_headers(self.properties().headers().without(name).view())
    }
}
