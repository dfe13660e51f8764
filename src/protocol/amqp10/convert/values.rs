//! Single values between AMQP 1.0 and the field tables of AMQP 0-9-1.

use crate::message::amqp10::{AmqpMap, AmqpValue, AmqpWriter};
use crate::message::{FieldArray, FieldTable, Value};
use crate::protocol::amqp10::address::MAX_NAME_LENGTH;

/// RabbitMQ takes a longer text for binary, without looking at it.
const MAX_STRING_SCAN: usize = 4096;

/// A value in AMQP 0-9-1's form.
pub(super) enum ConvertedField<'a> {
    Plain(Value<'a>),
    Text(String),
    Array(FieldArray),
    Table(FieldTable),
}

impl<'a> ConvertedField<'a> {
    /// `value` has been checked. Decimals, characters and described values have no such form.
    #[inline]
    pub fn of(value: AmqpValue<'a>) -> Option<Self> {
        Some(Self::Plain(match value {
            AmqpValue::Null => Value::Void,
            AmqpValue::Bool(value) => Value::Bool(value),
            AmqpValue::Ubyte(value) => Value::U8(value),
            AmqpValue::Ushort(value) => Value::U16(value),
            AmqpValue::Uint(value) => Value::U32(value),
            AmqpValue::Ulong(value) => Value::I64(value as i64),
            AmqpValue::Byte(value) => Value::I8(value),
            AmqpValue::Short(value) => Value::I16(value),
            AmqpValue::Int(value) => Value::I32(value),
            AmqpValue::Long(value) => Value::I64(value),
            AmqpValue::Float(value) => Value::F32(value),
            AmqpValue::Double(value) => Value::F64(value),
            AmqpValue::Timestamp(millis) => Value::Timestamp(u64::try_from(millis).ok()? / 1000),
            AmqpValue::Binary(bytes) | AmqpValue::String(bytes) | AmqpValue::Symbol(bytes) => Value::Text(bytes),
            AmqpValue::Uuid(uuid) => return Some(Self::Text(urn_of(uuid))),
            AmqpValue::List(list) => return Some(Self::Array(array_of(list.iter()))),
            AmqpValue::Array(array) => return Some(Self::Array(array_of(array.iter()))),
            AmqpValue::Map(map) => return Some(Self::Table(table_of(map))),
            AmqpValue::Decimal(_) | AmqpValue::Char(_) | AmqpValue::Described(_) => return None,
        }))
    }

    #[inline]
    pub fn view(&self) -> Value<'_> {
        match self {
            Self::Plain(value) => *value,
            Self::Text(text) => Value::text(text),
            Self::Array(array) => Value::Array(array.view()),
            Self::Table(table) => Value::Table(table.view()),
        }
    }
}

fn array_of<'a>(items: impl Iterator<Item = AmqpValue<'a>>) -> FieldArray {
    let mut array = FieldArray::default();
    for item in items.filter_map(ConvertedField::of) {
        array.push(item.view());
    }
    array
}

/// The entries of a checked map that a field table can hold.
pub fn table_of(map: AmqpMap<'_>) -> FieldTable {
    let mut table = FieldTable::new();
    for (key, value) in map.iter() {
        if let Some((name, field)) = short_text(key).zip(ConvertedField::of(value)) {
            table.push(name, field.view());
        }
    }
    table
}

/// A string or a symbol that fits a short string.
#[inline]
pub(super) fn short_text(value: AmqpValue<'_>) -> Option<&[u8]> {
    value.as_text().filter(|text| text.len() <= MAX_NAME_LENGTH)
}

pub fn write_field(out: &mut AmqpWriter<'_>, value: Value<'_>) {
    match value {
        Value::Void => out.null(),
        Value::Bool(value) => out.bool(value),
        Value::I8(value) => out.value(AmqpValue::Byte(value)),
        Value::U8(value) => out.value(AmqpValue::Ubyte(value)),
        Value::I16(value) => out.value(AmqpValue::Short(value)),
        Value::U16(value) => out.value(AmqpValue::Ushort(value)),
        Value::I32(value) => out.value(AmqpValue::Int(value)),
        Value::U32(value) => out.uint(value),
        Value::I64(value) => out.value(AmqpValue::Long(value)),
        Value::F32(value) => out.value(AmqpValue::Float(value)),
        Value::F64(value) => out.value(AmqpValue::Double(value)),
        Value::Decimal { scale, digits } => out.value(AmqpValue::Double(f64::from(digits) / 10f64.powi(scale.into()))),
        Value::Timestamp(seconds) => out.value(timestamp_of(seconds)),
        Value::Text(text) if text.len() <= MAX_STRING_SCAN && !text.contains(&0) => out.value(text_of(text)),
        Value::Text(bytes) | Value::Bytes(bytes) => out.binary(bytes),
        Value::Array(array) => out.list(|items| array.iter().for_each(|item| write_field(items, item))),
        Value::Table(table) => out.map(|entries| {
            for (name, value) in table.iter().filter(|(name, _)| is_text(name)) {
                write_field(entries.symbol(name), value);
            }
        }),
    };
}

#[inline]
pub(super) fn is_text(bytes: &[u8]) -> bool {
    bytes.is_ascii() || str::from_utf8(bytes).is_ok()
}

/// A string, or binary if a receiver could not decode it as one.
#[inline]
pub(super) fn text_of(bytes: &[u8]) -> AmqpValue<'_> {
    if is_text(bytes) { AmqpValue::String(bytes) } else { AmqpValue::Binary(bytes) }
}

pub(super) fn timestamp_of(seconds: u64) -> AmqpValue<'static> {
    AmqpValue::Timestamp(seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX))
}

pub(super) fn urn_of(uuid: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    format!("urn:uuid:{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])
}
