//! The typed fields of a described list.

use crate::message::amqp10::{AmqpDecodeError, AmqpMap, AmqpValue};

pub(super) type Result<T> = std::result::Result<T, AmqpDecodeError>;

pub(super) trait FieldType<'a>: Sized {
    fn of(value: AmqpValue<'a>) -> Option<Self>;
}

macro_rules! field_types {
    ($($type:ty: $pattern:pat => $value:expr;)*) => {$(
        impl<'a> FieldType<'a> for $type {
            #[inline]
            fn of(value: AmqpValue<'a>) -> Option<Self> {
                if let $pattern = value { $value } else { None }
            }
        }
    )*};
}

field_types! {
    bool: AmqpValue::Bool(value) => Some(value);
    u8: AmqpValue::Ubyte(value) => Some(value);
    u16: AmqpValue::Ushort(value) => Some(value);
    u32: AmqpValue::Uint(value) => Some(value);
    u64: AmqpValue::Ulong(value) => Some(value);
    &'a [u8]: AmqpValue::Binary(bytes) => Some(bytes);
    &'a str: AmqpValue::String(bytes) | AmqpValue::Symbol(bytes) => str::from_utf8(bytes).ok();
    AmqpMap<'a>: AmqpValue::Map(map) => Some(map);
}

#[inline]
pub(super) fn required<'a, T: FieldType<'a>>(value: AmqpValue<'a>, name: &'static str) -> Result<T> {
    T::of(value).ok_or(AmqpDecodeError::Field(name))
}

#[inline]
pub(super) fn optional<'a, T: FieldType<'a>>(value: AmqpValue<'a>, name: &'static str) -> Result<Option<T>> {
    if value.is_null() { Ok(None) } else { required(value, name).map(Some) }
}

#[inline]
pub(super) fn or_default<'a, T: FieldType<'a> + Default>(value: AmqpValue<'a>, name: &'static str) -> Result<T> {
    optional(value, name).map(Option::unwrap_or_default)
}

/// The symbols of a field that may have one, or an array of them.
fn symbols_of(field: AmqpValue<'_>) -> impl Iterator<Item = &[u8]> {
    let array = if let AmqpValue::Array(array) = field { Some(array) } else { None };
    array.into_iter().flat_map(|array| array.iter()).chain([field]).filter_map(AmqpValue::as_text)
}

pub fn has_symbol(field: AmqpValue<'_>, wanted: &str) -> bool {
    symbols_of(field).any(|symbol| symbol == wanted.as_bytes())
}
