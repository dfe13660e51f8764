//! Writes AMQP 1.0's values, each in its shortest encoding.

use super::{AmqpList, AmqpValue, Descriptor};
use crate::wire::{put_long, put_short};

const NULL: u8 = 0x40;
const EMPTY_LIST: u8 = 0x45;
const LIST: u8 = 0xc0;
const MAP: u8 = 0xc1;
const ARRAY: u8 = 0xe0;
/// Turns the code of a type with a one-byte size into that of the same type with a four-byte size.
const WIDE: u8 = 0x10;

/// Appends values to a buffer, and counts them for the list or the map that they are in.
pub struct AmqpWriter<'a> {
    out: &'a mut Vec<u8>,
    count: u32,
    /// How many of the last values were null.
    nulls: u32,
}

impl<'a> AmqpWriter<'a> {
    #[inline]
    pub fn new(out: &'a mut Vec<u8>) -> Self {
        Self { out, count: 0, nulls: 0 }
    }

    /// Adds a value that is encoded already.
    #[inline]
    pub fn encoded(&mut self, bytes: &[u8]) -> &mut Self {
        self.out.extend_from_slice(bytes);
        self.count += 1;
        self.nulls = 0;
        self
    }

    #[inline]
    fn fixed(&mut self, code: u8, bytes: &[u8]) -> &mut Self {
        self.out.push(code);
        self.encoded(bytes)
    }

    #[inline]
    fn sized(&mut self, code: u8, bytes: &[u8]) -> &mut Self {
        self.size(code, bytes.len());
        self.encoded(bytes)
    }

    #[inline]
    fn size(&mut self, code: u8, size: usize) {
        if let Ok(size) = u8::try_from(size) {
            self.out.extend_from_slice(&[code, size]);
        } else {
            self.out.push(code | WIDE);
            self.out.extend_from_slice(&(size as u32).to_be_bytes());
        }
    }

    #[inline]
    pub fn null(&mut self) -> &mut Self {
        self.out.push(NULL);
        self.count += 1;
        self.nulls += 1;
        self
    }

    #[inline]
    pub fn bool(&mut self, value: bool) -> &mut Self {
        self.encoded(&[if value { 0x41 } else { 0x42 }])
    }

    #[inline]
    pub fn uint(&mut self, value: u32) -> &mut Self {
        match value {
            0 => self.encoded(&[0x43]),
            1..=255 => self.encoded(&[0x52, value as u8]),
            _ => self.fixed(0x70, &value.to_be_bytes()),
        }
    }

    pub fn ulong(&mut self, value: u64) -> &mut Self {
        match value {
            0 => self.encoded(&[0x44]),
            1..=255 => self.encoded(&[0x53, value as u8]),
            _ => self.fixed(0x80, &value.to_be_bytes()),
        }
    }

    #[inline]
    pub fn binary(&mut self, bytes: &[u8]) -> &mut Self {
        self.sized(0xa0, bytes)
    }

    /// Begins a binary value whose `length` bytes the caller sends next.
    #[inline]
    pub fn binary_start(&mut self, length: usize) {
        self.size(0xa0, length);
    }

    #[inline]
    pub fn string(&mut self, text: impl AsRef<[u8]>) -> &mut Self {
        self.sized(0xa1, text.as_ref())
    }

    #[inline]
    pub fn symbol(&mut self, name: impl AsRef<[u8]>) -> &mut Self {
        self.sized(0xa3, name.as_ref())
    }

    pub fn value(&mut self, value: AmqpValue<'_>) -> &mut Self {
        match value {
            AmqpValue::Null => self.null(),
            AmqpValue::Bool(value) => self.bool(value),
            AmqpValue::Ubyte(value) => self.fixed(0x50, &[value]),
            AmqpValue::Ushort(value) => self.fixed(0x60, &value.to_be_bytes()),
            AmqpValue::Uint(value) => self.uint(value),
            AmqpValue::Ulong(value) => self.ulong(value),
            AmqpValue::Byte(value) => self.fixed(0x51, &[value as u8]),
            AmqpValue::Short(value) => self.fixed(0x61, &value.to_be_bytes()),
            AmqpValue::Int(value @ -128..=127) => self.fixed(0x54, &[value as u8]),
            AmqpValue::Int(value) => self.fixed(0x71, &value.to_be_bytes()),
            AmqpValue::Long(value @ -128..=127) => self.fixed(0x55, &[value as u8]),
            AmqpValue::Long(value) => self.fixed(0x81, &value.to_be_bytes()),
            AmqpValue::Float(value) => self.fixed(0x72, &value.to_be_bytes()),
            AmqpValue::Double(value) => self.fixed(0x82, &value.to_be_bytes()),
            AmqpValue::Decimal(bytes) => self.fixed(0x74 + 0x10 * (bytes.len() / 8) as u8, bytes),
            AmqpValue::Char(value) => self.fixed(0x73, &value.to_be_bytes()),
            AmqpValue::Timestamp(value) => self.fixed(0x83, &value.to_be_bytes()),
            AmqpValue::Uuid(bytes) => self.fixed(0x98, &bytes),
            AmqpValue::Binary(bytes) => self.binary(bytes),
            AmqpValue::String(bytes) => self.string(bytes),
            AmqpValue::Symbol(bytes) => self.symbol(bytes),
            AmqpValue::List(list) => self.copy(LIST, list),
            AmqpValue::Map(map) => self.copy(MAP, map.0),
            AmqpValue::Array(array) => self.copy(ARRAY, array.0),
            AmqpValue::Described(described) => {
                self.out.extend_from_slice(described.constructor);
                match described.constructor.last().map(|code| code >> 4) {
                    Some(0xa | 0xc | 0xe) => put_short(self.out, described.data),
                    Some(0xb | 0xd | 0xf) => put_long(self.out, described.data),
                    _ => self.out.extend_from_slice(described.data),
                }
                self.encoded(&[])
            }
        }
    }

    /// Writes the value, or null.
    #[inline]
    pub fn optional<T>(&mut self, value: Option<T>, write: impl FnOnce(&mut Self, T) -> &mut Self) -> &mut Self {
        match value {
            Some(value) => write(self, value),
            None => self.null(),
        }
    }

    fn copy(&mut self, code: u8, items: AmqpList<'_>) -> &mut Self {
        self.compound(code, |inner| {
            inner.out.extend_from_slice(items.bytes);
            inner.count = items.count;
        })
    }

    #[inline]
    fn compound(&mut self, code: u8, fill: impl FnOnce(&mut AmqpWriter<'_>)) -> &mut Self {
        let start = self.out.len();
        self.out.extend_from_slice(&[code, 0, 0]);
        let mut inner = AmqpWriter::new(self.out);
        fill(&mut inner);
        let count = inner.count;
        self.finish_compound(start, count)
    }

    fn finish_compound(&mut self, start: usize, count: u32) -> &mut Self {
        let length = self.out.len() - start - 3;
        if count == 0 && self.out[start] == LIST {
            self.out.truncate(start);
            self.out.push(EMPTY_LIST);
        } else if let (Ok(size), Ok(count)) = (u8::try_from(length + 1), u8::try_from(count)) {
            self.out[start + 1] = size;
            self.out[start + 2] = count;
        } else {
            self.out[start] |= WIDE;
            let size_and_count = (length as u64 + 4) << 32 | u64::from(count);
            self.out.splice(start + 1..start + 3, size_and_count.to_be_bytes());
        }
        self.encoded(&[])
    }

    #[inline]
    pub fn list(&mut self, fill: impl FnOnce(&mut AmqpWriter<'_>)) -> &mut Self {
        self.compound(LIST, fill)
    }

    /// `fill` writes keys and values in turn.
    #[inline]
    pub fn map(&mut self, fill: impl FnOnce(&mut AmqpWriter<'_>)) -> &mut Self {
        self.compound(MAP, fill)
    }

    /// Describes the value that is written next.
    #[inline]
    pub fn described(&mut self, descriptor: Descriptor) -> &mut Self {
        self.out.extend_from_slice(&[0, 0x53, descriptor as u8]);
        self
    }

    /// A described list, without the nulls at its end.
    #[inline]
    pub fn composite(&mut self, descriptor: Descriptor, fill: impl FnOnce(&mut AmqpWriter<'_>)) -> &mut Self {
        self.described(descriptor).list(|fields| {
            fill(fields);
            fields.out.truncate(fields.out.len() - fields.nulls as usize);
            fields.count -= fields.nulls;
        })
    }

    /// An array of symbols, each of which is cut to 255 bytes.
    pub fn symbols<N: AsRef<[u8]>>(&mut self, names: impl IntoIterator<Item = N>) -> &mut Self {
        self.array(0xa3, names, |out, name| put_short(out, name.as_ref()))
    }

    pub fn strings<T: AsRef<[u8]>>(&mut self, texts: impl IntoIterator<Item = T>) -> &mut Self {
        self.array(0xb1, texts, |out, text| put_long(out, text.as_ref()))
    }

    /// An array with one map for each item, which `fill` writes as it would for [`Self::map`].
    pub fn maps<T>(&mut self, items: impl IntoIterator<Item = T>, fill: impl Fn(&mut AmqpWriter<'_>, T)) -> &mut Self {
        self.array(MAP | WIDE, items, |out, item| {
            let start = out.len();
            out.extend_from_slice(&[0; 8]);
            let mut entries = AmqpWriter::new(out);
            fill(&mut entries, item);
            let size_and_count = ((entries.out.len() - start - 4) as u64) << 32 | u64::from(entries.count);
            out[start..start + 8].copy_from_slice(&size_and_count.to_be_bytes());
        })
    }

    fn array<T>(&mut self, code: u8, items: impl IntoIterator<Item = T>, write: impl Fn(&mut Vec<u8>, T)) -> &mut Self {
        self.compound(ARRAY, |elements| {
            elements.out.push(code);
            for item in items {
                write(elements.out, item);
                elements.count += 1;
            }
        })
    }
}
