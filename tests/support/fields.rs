//! Field tables written and read as JSON, which keeps arguments and headers short in a test.

use lapin::BasicProperties;
use lapin::message::Delivery;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};

/// No arguments.
pub const NONE: Value = Value::Null;

pub fn table(object: &Value) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in object.as_object().into_iter().flatten() {
        table.insert(name.as_str().into(), field(value));
    }
    table
}

fn field(value: &Value) -> AMQPValue {
    match value {
        Value::Null => AMQPValue::Void,
        Value::Bool(flag) => AMQPValue::Boolean(*flag),
        Value::Number(number) => match number.as_i64() {
            Some(integer) => AMQPValue::LongLongInt(integer),
            None => AMQPValue::Double(number.as_f64().unwrap()),
        },
        Value::String(text) => AMQPValue::LongString(text.as_str().into()),
        Value::Array(items) => AMQPValue::FieldArray(items.iter().map(field).collect::<Vec<_>>().into()),
        Value::Object(_) => AMQPValue::FieldTable(table(value)),
    }
}

fn to_json(value: &AMQPValue) -> Value {
    match value {
        AMQPValue::Void => Value::Null,
        AMQPValue::Boolean(flag) => json!(flag),
        AMQPValue::LongInt(integer) => json!(integer),
        AMQPValue::LongLongInt(integer) => json!(integer),
        AMQPValue::Double(number) => json!(number),
        AMQPValue::Timestamp(seconds) => json!({ "timestamp": seconds }),
        AMQPValue::LongString(text) => json!(text.to_string()),
        AMQPValue::FieldArray(items) => items.into_iter().map(to_json).collect(),
        AMQPValue::FieldTable(fields) => {
            fields.into_iter().map(|(name, value)| (name.as_str(), to_json(value))).collect()
        }
        other => json!(format!("{other:?}")),
    }
}

/// The fields of two objects.
pub fn merged(first: Value, second: Value) -> Value {
    [first, second].iter().filter_map(Value::as_object).flatten().map(|(name, value)| (name, value.clone())).collect()
}

/// Queue arguments that dead-letter straight to `queue`.
pub fn dead_letter_to(queue: &str) -> Value {
    json!({ "x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue })
}

pub fn persistent() -> BasicProperties {
    BasicProperties::default().with_delivery_mode(2)
}

/// The properties of a persistent message with these headers.
pub fn with_headers(headers: Value) -> BasicProperties {
    persistent().with_headers(table(&headers))
}

/// A message's headers; an empty object when it has none.
pub fn headers(message: &Delivery) -> Value {
    to_json(&AMQPValue::FieldTable(message.properties.headers().clone().unwrap_or_default()))
}

/// One header; null when it is missing.
pub fn header(message: &Delivery, name: &str) -> Value {
    headers(message)[name].clone()
}

/// `[queue, reason, count]` for each entry of `x-death`.
pub fn deaths(message: &Delivery) -> Value {
    let entries = header(message, "x-death");
    let summary = |death: &Value| json!([death["queue"], death["reason"], death["count"]]);
    entries.as_array().into_iter().flatten().map(summary).collect()
}
