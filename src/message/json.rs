//! Field tables to and from JSON. What is written as JSON reads back the same.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Map, Value as Json, json};

use super::{FieldArray, FieldTable, Table, Value};

pub type Object = Map<String, Json>;

#[derive(Debug, thiserror::Error)]
#[error("the name of a field is longer than 255 bytes")]
pub struct LongFieldName;

/// The fields come in order of name, so that equal objects give equal tables.
pub fn to_table(object: &Object) -> Result<FieldTable, LongFieldName> {
    let mut table = FieldTable::new();
    for (name, json) in object {
        if name.len() > 255 {
            return Err(LongFieldName);
        }
        with_value(json, &mut |value| table.push(name, value))?;
    }
    Ok(table.view().sorted())
}

/// Recurses no deeper than the JSON parser did.
fn with_value(json: &Json, take: &mut dyn FnMut(Value<'_>)) -> Result<(), LongFieldName> {
    match json {
        Json::Null => take(Value::Void),
        Json::Bool(value) => take(Value::Bool(*value)),
        Json::Number(number) => {
            take(number.as_i64().map_or_else(|| Value::F64(number.as_f64().unwrap_or_default()), Value::I64));
        }
        Json::String(text) => take(Value::text(text)),
        Json::Array(items) => {
            let mut array = FieldArray::default();
            for item in items {
                with_value(item, &mut |value| array.push(value))?;
            }
            take(Value::Array(array.view()));
        }
        Json::Object(object) => take(Value::Table(to_table(object)?.view())),
    }
    Ok(())
}

pub fn from_table(table: Table<'_>) -> Object {
    table.iter().map(|(name, value)| (text(name), from_value(value))).collect()
}

pub fn from_value(value: Value<'_>) -> Json {
    match value {
        Value::Bool(value) => value.into(),
        Value::F32(value) => value.into(),
        Value::F64(value) => value.into(),
        Value::Decimal { scale, digits } => json!(f64::from(digits) / 10_f64.powi(scale.into())),
        Value::Timestamp(seconds) => seconds.into(),
        Value::Text(bytes) | Value::Bytes(bytes) => text(bytes).into(),
        Value::Array(array) => array.iter().map(from_value).collect(),
        Value::Table(table) => from_table(table).into(),
        Value::Void => Json::Null,
        integer => integer.as_integer().into(),
    }
}

/// Bytes as text. If they are not UTF-8, a note with their base64, as RabbitMQ gives it.
pub fn text(bytes: &[u8]) -> String {
    str::from_utf8(bytes)
        .map_or_else(|_| format!("Not UTF-8, base64 is: {}", BASE64_STANDARD.encode(bytes)), String::from)
}

/// The object that `json` stands for, if it is one, a list of pairs, or nothing.
pub fn as_object(json: Json) -> Option<Object> {
    let pair = |pair: Json| match pair {
        Json::Array(mut pair) if pair.len() == 2 => Some((pair[0].as_str()?.to_owned(), pair.pop()?)),
        _ => None,
    };
    match json {
        Json::Object(object) => Some(object),
        Json::Array(pairs) => pairs.into_iter().map(pair).collect(),
        Json::Null => Some(Object::new()),
        _ => None,
    }
}
