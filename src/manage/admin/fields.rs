//! Field tables and message properties to and from JSON. What is written as JSON reads back the same.

use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Value as Json, json};

use super::input::{self, Object};
use super::{Error, Result};
use crate::message::{FieldArray, FieldTable, Properties, Property, Table, Value};

/// The fields come in order of name, so that equal objects give equal tables.
pub fn to_table(object: &Object) -> Result<FieldTable> {
    let mut table = FieldTable::new();
    for (name, json) in object {
        input::short("name of a field", name)?;
        with_value(json, &mut |value| table.push(name, value))?;
    }
    Ok(table.view().sorted())
}

/// As [`to_table`], for arguments, where `null` is most likely a mistake.
pub fn to_arguments(object: &Object) -> Result<FieldTable> {
    match object.iter().find(|(_, json)| json.is_null()) {
        Some((name, _)) => Err(Error::invalid(format!("null_not_allowed: argument '{name}'"))),
        None => to_table(object),
    }
}

/// Recurses no deeper than the JSON parser did.
fn with_value(json: &Json, take: &mut dyn FnMut(Value<'_>)) -> Result<()> {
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

/// The wire form of properties. Unknown names are ignored, as RabbitMQ does.
pub fn to_properties(object: &Object) -> Result<Vec<u8>> {
    let mut values = Vec::new();
    for (property, name) in Property::ALL {
        let Some(json) = object.get(name).filter(|json| !json.is_null()) else { continue };
        let value = match property {
            Property::Headers => {
                let headers = input::as_object(json.clone()).map(|headers| to_table(&headers)).transpose()?;
                headers.map(|headers| headers.view().as_bytes().to_vec()).ok_or("an object")
            }
            Property::DeliveryMode | Property::Priority => {
                input::as_integer::<u8>(json).map(|value| vec![value]).ok_or("an integer from 0 to 255")
            }
            Property::Timestamp => {
                input::as_integer::<u64>(json).map(|value| value.to_be_bytes().to_vec()).ok_or("seconds since 1970")
            }
            _ => json.as_str().filter(|text| text.len() <= 255).map(Vec::from).ok_or("a string of at most 255 bytes"),
        };
        values.push((property, value.map_err(|wanted| Error::invalid(format!("property '{name}' must be {wanted}")))?));
    }
    let changes: Vec<_> = values.iter().map(|(property, value)| (*property, Some(&value[..]))).collect();
    Ok(Properties::default().with(&changes))
}

pub fn from_properties(properties: Properties<'_>) -> Object {
    let field = |(property, name): (Property, &str)| {
        let raw = properties.get(property)?;
        let json = match property {
            Property::Headers => from_table(properties.headers()).into(),
            Property::DeliveryMode | Property::Priority => raw.first().copied().into(),
            Property::Timestamp => properties.timestamp().into(),
            _ => text(raw).into(),
        };
        Some((name.to_owned(), json))
    };
    Property::ALL.into_iter().filter_map(field).collect()
}
