//! AMQP 1.0's values, read in place.
//!
//! Reading a value takes the same time whatever is inside it. [`AmqpValue::check`] looks inside, once, where bytes come
//! in. On bytes that were not checked, the iterators end at the first fault.

use super::Descriptor;
use crate::wire::{Malformed, Reader};

/// How deep lists, maps, arrays and described values may nest. As headers they then stay within AMQP 0-9-1's limit.
const MAX_DEPTH: usize = 100;
/// How many elements that take no bytes, such as nulls, the arrays within one value may have in all.
const MAX_EMPTY_ELEMENTS: u32 = 10_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AmqpDecodeError {
    #[error("the data ends in the middle of a value")]
    Truncated,
    #[error("unknown format code {0:#04x}")]
    FormatCode(u8),
    #[error("the size of a list, a map or an array does not fit its count")]
    Count,
    #[error("values are nested more than {MAX_DEPTH} deep")]
    TooDeep,
    #[error("arrays have more than {MAX_EMPTY_ELEMENTS} elements of no width")]
    TooManyEmptyElements,
    #[error("a section of the message is unknown, of the wrong type or out of order")]
    Section,
    #[error("the field '{0}' is missing or has the wrong type")]
    Field(&'static str),
}

impl From<Malformed> for AmqpDecodeError {
    fn from(_: Malformed) -> Self {
        Self::Truncated
    }
}

type Result<T> = std::result::Result<T, AmqpDecodeError>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum AmqpValue<'a> {
    #[default]
    Null,
    Bool(bool),
    Ubyte(u8),
    Ushort(u16),
    Uint(u32),
    Ulong(u64),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    /// Of 4, 8 or 16 bytes.
    Decimal(&'a [u8]),
    Char(u32),
    /// Milliseconds since 1970.
    Timestamp(i64),
    Uuid([u8; 16]),
    Binary(&'a [u8]),
    /// Not checked to be UTF-8.
    String(&'a [u8]),
    Symbol(&'a [u8]),
    List(AmqpList<'a>),
    Map(AmqpMap<'a>),
    Array(AmqpArray<'a>),
    Described(Described<'a>),
}

/// Reads any descriptors and the format code, which is the last byte of the result.
#[inline]
fn read_constructor<'a>(reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    let start = reader.rest();
    while reader.u8()? == 0 {
        let code = reader.u8()?;
        read_data(code, reader)?;
    }
    Ok(&start[..start.len() - reader.rest().len()])
}

/// The bytes that follow a format code, without their length.
#[inline(always)]
fn read_data<'a>(code: u8, reader: &mut Reader<'a>) -> Result<&'a [u8]> {
    Ok(match code >> 4 {
        0x4 => &[],
        width @ 0x5..=0x9 => reader.take(1 << (width - 5))?,
        0xa | 0xc | 0xe => reader.short()?,
        0xb | 0xd | 0xf => reader.long()?,
        _ => return Err(AmqpDecodeError::FormatCode(code)),
    })
}

#[inline]
fn read_element<'a>(constructor: &'a [u8], reader: &mut Reader<'a>) -> Result<AmqpValue<'a>> {
    let data = read_data(constructor.last().copied().unwrap_or(0), reader)?;
    AmqpValue::from_parts(constructor, data)
}

impl<'a> AmqpValue<'a> {
    /// Reads and checks the first value of `bytes`.
    pub fn parse(bytes: &'a [u8]) -> Result<Self> {
        let value = AmqpReader::new(bytes).value()?;
        value.check().map(|()| value)
    }

    #[inline]
    fn from_parts(constructor: &'a [u8], data: &'a [u8]) -> Result<Self> {
        match constructor {
            [code] => Self::from_data(*code, data),
            _ => Ok(Self::Described(Described { constructor, data })),
        }
    }

    #[inline(always)]
    fn from_data(code: u8, data: &'a [u8]) -> Result<Self> {
        let mut reader = Reader::new(data);
        Ok(match code {
            0x40 => Self::Null,
            0x41 => Self::Bool(true),
            0x42 => Self::Bool(false),
            0x43 => Self::Uint(0),
            0x44 => Self::Ulong(0),
            0x45 => Self::List(AmqpList::default()),
            0x50 => Self::Ubyte(reader.u8()?),
            0x51 => Self::Byte(reader.u8()? as i8),
            0x52 => Self::Uint(reader.u8()?.into()),
            0x53 => Self::Ulong(reader.u8()?.into()),
            0x54 => Self::Int((reader.u8()? as i8).into()),
            0x55 => Self::Long((reader.u8()? as i8).into()),
            0x56 => Self::Bool(reader.u8()? != 0),
            0x60 => Self::Ushort(reader.u16()?),
            0x61 => Self::Short(reader.u16()? as i16),
            0x70 => Self::Uint(reader.u32()?),
            0x71 => Self::Int(reader.u32()? as i32),
            0x72 => Self::Float(f32::from_bits(reader.u32()?)),
            0x73 => Self::Char(reader.u32()?),
            0x74 | 0x84 | 0x94 => Self::Decimal(data),
            0x80 => Self::Ulong(reader.u64()?),
            0x81 => Self::Long(reader.u64()? as i64),
            0x82 => Self::Double(f64::from_bits(reader.u64()?)),
            0x83 => Self::Timestamp(reader.u64()? as i64),
            0x98 => Self::Uuid(reader.array()?),
            0xa0 | 0xb0 => Self::Binary(data),
            0xa1 | 0xb1 => Self::String(data),
            0xa3 | 0xb3 => Self::Symbol(data),
            0xc0 | 0xc1 | 0xd0 | 0xd1 | 0xe0 | 0xf0 => {
                let count = if code & 0x10 == 0 { reader.u8()?.into() } else { reader.u32()? };
                let items = AmqpList { count, bytes: reader.rest() };
                match code & 0xef {
                    0xc0 => Self::List(items),
                    0xc1 => Self::Map(AmqpMap(items)),
                    _ => Self::Array(AmqpArray(items)),
                }
            }
            _ => return Err(AmqpDecodeError::FormatCode(code)),
        })
    }

    /// Checks everything inside the value, in time that is linear in its bytes.
    #[inline(always)]
    pub fn check(self) -> Result<()> {
        match self {
            Self::List(items) | Self::Map(AmqpMap(items)) if items.count == 0 && items.bytes.is_empty() => Ok(()),
            _ => self.check_within(MAX_DEPTH, &mut { MAX_EMPTY_ELEMENTS }),
        }
    }

    /// Most values have nothing inside, and cost no call.
    #[inline(always)]
    fn check_within(self, depth: usize, empty_elements: &mut u32) -> Result<()> {
        match self {
            Self::List(_) | Self::Map(_) | Self::Array(_) | Self::Described(_) => {
                self.check_inside(depth, empty_elements)
            }
            _ => Ok(()),
        }
    }

    fn check_inside(self, depth: usize, empty_elements: &mut u32) -> Result<()> {
        let inner_depth = || depth.checked_sub(1).ok_or(AmqpDecodeError::TooDeep);
        let rest = match self {
            Self::Map(AmqpMap(items)) if items.count % 2 == 1 => return Err(AmqpDecodeError::Count),
            Self::List(items) | Self::Map(AmqpMap(items)) => {
                let (depth, mut reader) = (inner_depth()?, AmqpReader::new(items.bytes));
                for _ in 0..items.count {
                    reader.value()?.check_within(depth, empty_elements)?;
                }
                reader.rest()
            }
            Self::Array(AmqpArray(AmqpList { count: 0, .. })) => &[],
            Self::Array(AmqpArray(items)) => {
                let (depth, mut reader) = (inner_depth()?, Reader::new(items.bytes));
                let constructor = read_constructor(&mut reader)?;
                let code = &constructor[constructor.len() - 1..];
                if code[0] >> 4 == 0x4 {
                    let left = empty_elements.checked_sub(items.count);
                    *empty_elements = left.ok_or(AmqpDecodeError::TooManyEmptyElements)?;
                }
                for _ in 0..items.count {
                    read_element(code, &mut reader)?.check_within(depth, empty_elements)?;
                }
                reader.rest()
            }
            Self::Described(described) => {
                return described.open()?.1.check_within(inner_depth()?, empty_elements);
            }
            _ => &[],
        };
        if rest.is_empty() { Ok(()) } else { Err(AmqpDecodeError::Count) }
    }

    #[inline]
    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }

    /// The value of an integer of any type, if it fits.
    #[inline]
    pub fn as_integer(self) -> Option<i64> {
        match self {
            Self::Ubyte(value) => Some(value.into()),
            Self::Ushort(value) => Some(value.into()),
            Self::Uint(value) => Some(value.into()),
            Self::Ulong(value) => value.try_into().ok(),
            Self::Byte(value) => Some(value.into()),
            Self::Short(value) => Some(value.into()),
            Self::Int(value) => Some(value.into()),
            Self::Long(value) => Some(value),
            _ => None,
        }
    }

    /// The bytes of a string or a symbol.
    #[inline]
    pub fn as_text(self) -> Option<&'a [u8]> {
        if let Self::String(bytes) | Self::Symbol(bytes) = self { Some(bytes) } else { None }
    }

    pub fn as_str(self) -> Option<&'a str> {
        str::from_utf8(self.as_text()?).ok()
    }

    /// The kind and the content of a value that one of the specification's descriptors describes.
    #[inline]
    pub fn as_described(self) -> Option<(Descriptor, Self)> {
        let Self::Described(described) = self else { return None };
        let (descriptor, value) = described.open().ok()?;
        Some((Descriptor::of(descriptor)?, value))
    }
}

/// A cursor over values that follow one another.
#[derive(Clone, Debug)]
pub struct AmqpReader<'a>(Reader<'a>);

impl<'a> AmqpReader<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Reader::new(bytes))
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0.rest()
    }

    /// Reads one value, without looking inside it.
    #[inline(always)]
    pub fn value(&mut self) -> Result<AmqpValue<'a>> {
        if self.0.rest().first() == Some(&0) {
            return self.described_value();
        }
        let code = self.0.u8()?;
        AmqpValue::from_data(code, read_data(code, &mut self.0)?)
    }

    fn described_value(&mut self) -> Result<AmqpValue<'a>> {
        let constructor = read_constructor(&mut self.0)?;
        read_element(constructor, &mut self.0)
    }

    /// Reads only the descriptor of a described value, and leaves its content to be read next.
    #[inline]
    pub fn descriptor(&mut self) -> Option<Descriptor> {
        // Nearly every client sends it as a number of one byte.
        if let [0, 0x53, code, ..] = *self.0.rest() {
            self.0.take(3).ok()?;
            return Descriptor::of(AmqpValue::Ulong(code.into()));
        }
        if self.0.u8() == Ok(0) { Descriptor::of(self.value().ok()?) } else { None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Described<'a> {
    pub(super) constructor: &'a [u8],
    pub(super) data: &'a [u8],
}

impl<'a> Described<'a> {
    /// The descriptor, and the value that it describes.
    #[inline]
    pub fn open(self) -> Result<(AmqpValue<'a>, AmqpValue<'a>)> {
        let mut reader = AmqpReader::new(self.constructor.get(1..).unwrap_or_default());
        Ok((reader.value()?, AmqpValue::from_parts(reader.rest(), self.data)?))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AmqpList<'a> {
    pub(super) count: u32,
    pub(super) bytes: &'a [u8],
}

impl<'a> AmqpList<'a> {
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = AmqpValue<'a>> {
        let mut reader = AmqpReader::new(self.bytes);
        (0..self.count).map_while(move |_| reader.value().ok())
    }

    /// The first `N` items. Those that the list does not have are null.
    #[inline(always)]
    pub fn fields<const N: usize>(self) -> [AmqpValue<'a>; N] {
        let (mut fields, mut reader) = ([AmqpValue::Null; N], AmqpReader::new(self.bytes));
        for field in fields.iter_mut().take(self.count as usize) {
            let Ok(item) = reader.value() else { break };
            *field = item;
        }
        fields
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct AmqpMap<'a>(pub(super) AmqpList<'a>);

impl<'a> AmqpMap<'a> {
    #[inline]
    pub fn len(self) -> usize {
        self.0.count as usize / 2
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.count == 0
    }

    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (AmqpValue<'a>, AmqpValue<'a>)> {
        let mut items = self.0.iter();
        std::iter::from_fn(move || Some((items.next()?, items.next()?)))
    }

    /// The value of the first key that is this string or this symbol.
    pub fn get(self, name: impl AsRef<[u8]>) -> Option<AmqpValue<'a>> {
        self.iter().find_map(|(key, value)| (key.as_text() == Some(name.as_ref())).then_some(value))
    }
}

/// Its bytes are one constructor and then the elements.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct AmqpArray<'a>(pub(super) AmqpList<'a>);

impl<'a> AmqpArray<'a> {
    pub fn iter(self) -> impl Iterator<Item = AmqpValue<'a>> {
        let mut reader = Reader::new(self.0.bytes);
        let constructor = read_constructor(&mut reader).unwrap_or_default();
        (0..self.0.count).map_while(move |_| read_element(constructor, &mut reader).ok())
    }
}
