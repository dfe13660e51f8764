//! Field tables and arrays, kept as their wire bytes. [`Table`] and [`Array`] borrow them;
//! [`FieldTable`] and [`FieldArray`] own and build them.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::wire::MAX_NESTING;
use crate::wire::{Malformed, Reader, put_long, put_short};

/// A description quotes at most this much of a text.
const MAX_DESCRIBED_BYTES: usize = 80;

/// One field's value, with the width that it was sent in.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    Bool(bool),
    I8(i8),
    U8(u8),
    I16(i16),
    U16(u16),
    I32(i32),
    U32(u32),
    I64(i64),
    F32(f32),
    F64(f64),
    Decimal {
        scale: u8,
        digits: u32,
    },
    /// Seconds since 1970.
    Timestamp(u64),
    /// A long string, which need not be UTF-8.
    Text(&'a [u8]),
    Bytes(&'a [u8]),
    Array(Array<'a>),
    Table(Table<'a>),
    Void,
}

impl<'a> Value<'a> {
    /// Reads one value, without looking inside a table or an array.
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Ok(match reader.u8()? {
            b't' => Self::Bool(reader.u8()? != 0),
            b'b' => Self::I8(reader.u8()? as i8),
            b'B' => Self::U8(reader.u8()?),
            b's' | b'U' => Self::I16(reader.u16()? as i16),
            b'u' => Self::U16(reader.u16()?),
            b'I' => Self::I32(reader.u32()? as i32),
            b'i' => Self::U32(reader.u32()?),
            b'l' | b'L' => Self::I64(reader.u64()? as i64),
            b'f' => Self::F32(f32::from_bits(reader.u32()?)),
            b'd' => Self::F64(f64::from_bits(reader.u64()?)),
            b'D' => Self::Decimal { scale: reader.u8()?, digits: reader.u32()? },
            b'T' => Self::Timestamp(reader.u64()?),
            b'S' => Self::Text(reader.long()?),
            b'x' => Self::Bytes(reader.long()?),
            b'A' => Self::Array(Array(reader.long()?)),
            b'F' => Self::Table(Table(reader.long()?)),
            b'V' => Self::Void,
            tag => return Err(Malformed::FieldType(tag)),
        })
    }

    fn write(&self, out: &mut Vec<u8>) {
        let mut fixed = |tag: u8, bytes: &[u8]| {
            out.push(tag);
            out.extend_from_slice(bytes);
        };
        let (tag, sized) = match *self {
            Self::Bool(value) => return fixed(b't', &[value.into()]),
            Self::I8(value) => return fixed(b'b', &value.to_be_bytes()),
            Self::U8(value) => return fixed(b'B', &[value]),
            Self::I16(value) => return fixed(b's', &value.to_be_bytes()),
            Self::U16(value) => return fixed(b'u', &value.to_be_bytes()),
            Self::I32(value) => return fixed(b'I', &value.to_be_bytes()),
            Self::U32(value) => return fixed(b'i', &value.to_be_bytes()),
            Self::I64(value) => return fixed(b'l', &value.to_be_bytes()),
            Self::F32(value) => return fixed(b'f', &value.to_be_bytes()),
            Self::F64(value) => return fixed(b'd', &value.to_be_bytes()),
            Self::Decimal { scale, digits } => {
                let [a, b, c, d] = digits.to_be_bytes();
                return fixed(b'D', &[scale, a, b, c, d]);
            }
            Self::Timestamp(value) => return fixed(b'T', &value.to_be_bytes()),
            Self::Void => return fixed(b'V', &[]),
            Self::Text(bytes) => (b'S', bytes),
            Self::Bytes(bytes) => (b'x', bytes),
            Self::Array(array) => (b'A', array.0),
            Self::Table(table) => (b'F', table.0),
        };
        out.push(tag);
        put_long(out, sized);
    }

    pub fn text(text: &'a str) -> Self {
        Self::Text(text.as_bytes())
    }

    /// The value of an integer of any width.
    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Self::I8(value) => Some(value.into()),
            Self::U8(value) => Some(value.into()),
            Self::I16(value) => Some(value.into()),
            Self::U16(value) => Some(value.into()),
            Self::I32(value) => Some(value.into()),
            Self::U32(value) => Some(value.into()),
            Self::I64(value) => Some(value),
            _ => None,
        }
    }

    /// The bytes of a long string.
    pub fn as_text(&self) -> Option<&'a [u8]> {
        if let Self::Text(bytes) = self { Some(bytes) } else { None }
    }

    /// A long string that is UTF-8.
    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_text()?).ok()
    }

    /// Equality that ignores the width of integers, and by which NaN equals itself.
    pub fn equivalent(&self, other: &Value<'_>) -> bool {
        match (self, other) {
            (Self::F32(one), Value::F32(other)) if one.is_nan() => other.is_nan(),
            (Self::F64(one), Value::F64(other)) if one.is_nan() => other.is_nan(),
            _ => self.as_integer().map_or_else(|| self == other, |integer| other.as_integer() == Some(integer)),
        }
    }

    /// The name that RabbitMQ gives the type in its error texts.
    pub fn type_name(&self) -> &'static str {
        match self {
            Self::Bool(_) => "bool",
            Self::I8(_) => "byte",
            Self::U8(_) => "unsignedbyte",
            Self::I16(_) => "short",
            Self::U16(_) => "unsignedshort",
            Self::I32(_) => "signedint",
            Self::U32(_) => "unsignedint",
            Self::I64(_) => "long",
            Self::F32(_) => "float",
            Self::F64(_) => "double",
            Self::Decimal { .. } => "decimal",
            Self::Timestamp(_) => "timestamp",
            Self::Text(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Array(_) => "array",
            Self::Table(_) => "table",
            Self::Void => "void",
        }
    }

    /// The start of the value, and its type in plain words.
    pub fn described(&self) -> String {
        let kind = plain_type_name(self.type_name());
        match self {
            Self::Void | Self::Array(_) | Self::Table(_) => kind.into(),
            Self::Text(bytes) | Self::Bytes(bytes) => {
                let start = &bytes[..bytes.len().min(MAX_DESCRIBED_BYTES)];
                format!(
                    "'{}{}' ({kind})",
                    String::from_utf8_lossy(start),
                    if start.len() < bytes.len() { "…" } else { "" }
                )
            }
            _ => format!("{self} ({kind})"),
        }
    }
}

/// What people call the type that has this [`Value::type_name`].
pub fn plain_type_name(type_name: &str) -> &'static str {
    match type_name {
        "bool" => "a boolean",
        "float" | "double" | "decimal" => "a decimal number",
        "timestamp" => "a timestamp",
        "longstr" => "text",
        "binary" => "bytes",
        "array" => "a list",
        "table" => "a table",
        "void" => "null",
        _ => "a whole number",
    }
}

/// The value as error texts show it.
impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Bool(value) => value.fmt(f),
            Self::F32(value) => write!(f, "{value:?}"),
            Self::F64(value) => write!(f, "{value:?}"),
            Self::Decimal { scale, digits } => write!(f, "{{{scale},{digits}}}"),
            Self::Timestamp(value) => value.fmt(f),
            Self::Text(bytes) | Self::Bytes(bytes) => String::from_utf8_lossy(bytes).fmt(f),
            Self::Array(array) => {
                write!(f, "[{}]", array.iter().map(|item| item.to_string()).collect::<Vec<_>>().join(","))
            }
            Self::Table(table) => {
                let field = |(name, value)| format!("{}={value}", String::from_utf8_lossy(name));
                write!(f, "[{}]", table.iter().map(field).collect::<Vec<_>>().join(","))
            }
            Self::Void => f.write_str("undefined"),
            integer => integer.as_integer().unwrap_or_default().fmt(f),
        }
    }
}

/// Checks the fields of a table, or the items of an array if they are not `named`.
fn check(bytes: &[u8], named: bool, depth: usize) -> Result<(), Malformed> {
    if depth > MAX_NESTING {
        return Err(Malformed::TooDeep);
    }
    let mut reader = Reader::new(bytes);
    while !reader.rest().is_empty() {
        if named {
            reader.short()?;
        }
        check_value(&mut reader, depth)?;
    }
    Ok(())
}

#[inline(always)]
fn check_value(reader: &mut Reader<'_>, depth: usize) -> Result<(), Malformed> {
    // Most values are text, and this spares them a jump that the processor cannot foresee.
    if let [b'S', ..] = reader.rest() {
        reader.u8()?;
        return reader.long().map(drop);
    }
    match Value::read(reader)? {
        Value::Table(table) => check(table.0, true, depth + 1),
        Value::Array(array) => check(array.0, false, depth + 1),
        _ => Ok(()),
    }
}

/// A field table, read in place.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(pub(super) &'a [u8]);

impl<'a> Table<'a> {
    /// Checks the fields of a table, given without its length.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Malformed> {
        Self::parse_and(bytes, |_| {})
    }

    /// As [`Self::parse`], and shows `see_name` the name of each field.
    #[inline]
    pub fn parse_and(bytes: &'a [u8], mut see_name: impl FnMut(&[u8])) -> Result<Self, Malformed> {
        let mut reader = Reader::new(bytes);
        while !reader.rest().is_empty() {
            see_name(reader.short()?);
            check_value(&mut reader, 1)?;
        }
        Ok(Self(bytes))
    }

    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    /// The names and values, in the order sent.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Some((reader.short().ok()?, Value::read(&mut reader).ok()?)))
    }

    /// The first field with this name.
    #[inline]
    pub fn get(self, name: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find_map(|(key, value)| (key == name.as_ref()).then_some(value))
    }

    pub fn to_owned(self) -> FieldTable {
        FieldTable(self.0.to_vec())
    }

    /// A copy with only the fields whose names `keep` accepts, each byte for byte.
    pub fn retaining(self, keep: impl Fn(&[u8]) -> bool) -> FieldTable {
        let mut kept = Vec::with_capacity(self.0.len());
        let mut reader = Reader::new(self.0);
        loop {
            let field = reader.rest();
            let (Ok(name), Ok(_)) = (reader.short(), Value::read(&mut reader)) else { return FieldTable(kept) };
            if keep(name) {
                kept.extend_from_slice(&field[..field.len() - reader.rest().len()]);
            }
        }
    }

    /// A copy without the field `name`.
    pub fn without(self, name: &str) -> FieldTable {
        self.retaining(|key| key != name.as_bytes())
    }

    /// A copy with its fields in order of name, so that tables compare whatever order they were sent in.
    pub fn sorted(self) -> FieldTable {
        let mut fields: Vec<_> = self.iter().collect();
        fields.sort_by_key(|(name, _)| *name);
        fields.into_iter().collect()
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter().map(|(name, value)| (String::from_utf8_lossy(name), value))).finish()
    }
}

/// A field array, read in place.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader::new(self.0);
        std::iter::from_fn(move || Value::read(&mut reader).ok())
    }
}

/// A field table that owns its bytes.
#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct FieldTable(Vec<u8>);

impl FieldTable {
    pub fn new() -> Self {
        Self::default()
    }

    #[inline]
    pub fn view(&self) -> Table<'_> {
        Table(&self.0)
    }

    pub fn get(&self, name: impl AsRef<[u8]>) -> Option<Value<'_>> {
        self.view().get(name)
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// Adds a field at the end. A name is cut to 255 bytes.
    pub fn push(&mut self, name: impl AsRef<[u8]>, value: Value<'_>) {
        put_short(&mut self.0, name.as_ref());
        value.write(&mut self.0);
    }

    #[must_use]
    pub fn with(mut self, name: impl AsRef<[u8]>, value: Value<'_>) -> Self {
        self.push(name, value);
        self
    }
}

impl<'a, N: AsRef<[u8]>> FromIterator<(N, Value<'a>)> for FieldTable {
    fn from_iter<I: IntoIterator<Item = (N, Value<'a>)>>(fields: I) -> Self {
        fields.into_iter().fold(Self::new(), |table, (name, value)| table.with(name, value))
    }
}

impl fmt::Debug for FieldTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.view().fmt(f)
    }
}

/// A field array that owns its bytes.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FieldArray(Vec<u8>);

impl FieldArray {
    pub fn view(&self) -> Array<'_> {
        Array(&self.0)
    }

    pub fn push(&mut self, value: Value<'_>) {
        value.write(&mut self.0);
    }
}

impl<'a> FromIterator<Value<'a>> for FieldArray {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut array = Self::default();
        for value in values {
            array.push(value);
        }
        array
    }
}
