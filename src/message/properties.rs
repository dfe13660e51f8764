//! The properties of a message, checked once and read in place.

use super::{Table, Value};
use crate::wire::{Malformed, Reader, put_long, put_short};

/// The properties of the basic class, in wire order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    DeliveryMode,
    Priority,
    CorrelationId,
    ReplyTo,
    Expiration,
    MessageId,
    Timestamp,
    Type,
    UserId,
    AppId,
    ClusterId,
}

impl Property {
    /// Every property, with the name that RabbitMQ's management API gives it.
    pub const ALL: [(Self, &'static str); 14] = [
        (Self::ContentType, "content_type"),
        (Self::ContentEncoding, "content_encoding"),
        (Self::Headers, "headers"),
        (Self::DeliveryMode, "delivery_mode"),
        (Self::Priority, "priority"),
        (Self::CorrelationId, "correlation_id"),
        (Self::ReplyTo, "reply_to"),
        (Self::Expiration, "expiration"),
        (Self::MessageId, "message_id"),
        (Self::Timestamp, "timestamp"),
        (Self::Type, "type"),
        (Self::UserId, "user_id"),
        (Self::AppId, "app_id"),
        (Self::ClusterId, "cluster_id"),
    ];

    #[inline]
    fn flag(self) -> u16 {
        0x8000 >> self as u16
    }

    /// Reads the property's value, without any length before it.
    #[inline]
    fn read<'a>(self, reader: &mut Reader<'a>) -> Result<&'a [u8], Malformed> {
        match self {
            Self::Headers => reader.long(),
            Self::DeliveryMode | Self::Priority => reader.take(1),
            Self::Timestamp => reader.take(8),
            _ => reader.short(),
        }
    }

    fn write(self, out: &mut Vec<u8>, value: &[u8]) {
        match self {
            Self::Headers => put_long(out, value),
            Self::DeliveryMode | Self::Priority | Self::Timestamp => out.extend_from_slice(value),
            _ => put_short(out, value),
        }
    }
}

/// The properties that `flags` says are present, in wire order.
#[inline]
fn present(mut flags: u16) -> impl Iterator<Item = Property> {
    std::iter::from_fn(move || {
        let (property, _) = *Property::ALL.get(flags.leading_zeros() as usize)?;
        flags &= !property.flag();
        Some(property)
    })
}

/// Two bytes of flags and the values that they announce.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Deserialize)]
pub struct Properties<'a>(&'a [u8]);

impl serde::Serialize for Properties<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

impl Default for Properties<'_> {
    fn default() -> Self {
        Self(&[0, 0])
    }
}

impl<'a> Properties<'a> {
    /// Checks properties that a client sent.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse_and(bytes, |_| {})
    }

    /// As [`Self::parse`], and shows `see_header` the name of each header.
    #[inline(always)]
    pub fn parse_and(bytes: &'a [u8], mut see_header: impl FnMut(&[u8])) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        let flags = reader.u16()?;
        if flags == Property::DeliveryMode.flag() && bytes.len() == 3 {
            return Ok(Self(bytes));
        } else if flags & 0b11 != 0 {
            return Err(Malformed::PropertyFlags);
        }
        for property in present(flags) {
            let value = property.read(&mut reader)?;
            if property == Property::Headers {
                Table::parse_and(value, &mut see_header)?;
            }
        }
        reader.finish()?;
        Ok(Self(bytes))
    }

    /// Wraps bytes that were checked before, or that [`Self::with`] made.
    #[inline]
    pub fn trusted(bytes: &'a [u8]) -> Self {
        Self(bytes)
    }

    #[inline]
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    #[inline(always)]
    pub fn has_any(self, wanted: &[Property]) -> bool {
        let mask = wanted.iter().fold(0, |mask, property| mask | property.flag());
        Reader::new(self.0).u16().is_ok_and(|flags| flags & mask != 0)
    }

    /// The raw value of a property: a string's or a table's bytes, or a big-endian number.
    #[inline(always)]
    pub fn get(self, wanted: Property) -> Option<&'a [u8]> {
        if self.has_any(&[wanted]) { self.find(wanted) } else { None }
    }

    fn find(self, wanted: Property) -> Option<&'a [u8]> {
        let mut reader = Reader::new(self.0);
        let flags = reader.u16().ok()?;
        for property in present(flags) {
            let value = property.read(&mut reader).ok()?;
            if property == wanted {
                return Some(value);
            }
        }
        None
    }

    /// The headers; empty when there are none.
    #[inline]
    pub fn headers(self) -> Table<'a> {
        Table(self.get(Property::Headers).unwrap_or_default())
    }

    #[inline]
    pub fn header(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.headers().get(name)
    }

    #[inline]
    pub fn is_persistent(self) -> bool {
        match *self.0 {
            // The mode comes first unless one of the three properties before it is present.
            [0x10..0x20, _, mode, ..] => mode == 2,
            _ => self.get(Property::DeliveryMode) == Some(&[2]),
        }
    }

    #[inline]
    pub fn priority(self) -> Option<u8> {
        self.get(Property::Priority)?.first().copied()
    }

    /// Seconds since 1970.
    pub fn timestamp(self) -> Option<u64> {
        Reader::new(self.get(Property::Timestamp)?).u64().ok()
    }

    /// The bytes of these properties with other headers.
    pub fn with_headers(self, headers: Table<'_>) -> Vec<u8> {
        self.with(&[(Property::Headers, Some(headers.as_bytes()))])
    }

    /// The bytes of these properties with some set to a raw value, or removed. The rest stay as they are.
    pub fn with(self, changes: &[(Property, Option<&[u8]>)]) -> Vec<u8> {
        let value_of = |(property, _)| {
            let change = changes.iter().find(|(changed, _)| *changed == property);
            change.map_or_else(|| self.get(property), |(_, value)| *value)
        };
        let mut out = Vec::with_capacity(self.0.len() + 64);
        Properties::write(&mut out, Property::ALL.map(value_of));
        out
    }

    /// Replaces what `out` has with the properties that have these raw values, in the order of [`Property::ALL`].
    #[inline]
    pub fn write(out: &'a mut Vec<u8>, values: [Option<&[u8]>; Property::ALL.len()]) -> Self {
        let mut flags = 0;
        out.clear();
        out.extend_from_slice(&[0, 0]);
        for ((property, _), value) in Property::ALL.into_iter().zip(values) {
            if let Some(value) = value {
                flags |= property.flag();
                property.write(out, value);
            }
        }
        out[..2].copy_from_slice(&flags.to_be_bytes());
        Self(out)
    }
}
