//! Reads JSON as RabbitMQ's tools write it: numbers and booleans in quotes, tags as one string,
//! and objects as lists of pairs. An error names the field at fault.

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error as _, IgnoredAny};
use serde_json::Value as Json;
use serde_path_to_error::Segment;

use super::{Error, Result};
use crate::limits::Limits;

pub use crate::message::json::{Object, as_object};

/// Parses a document. An empty one stands for `{}`.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    deserialize(document(bytes)?).map_err(JsonFault::in_document)
}

fn document(bytes: &[u8]) -> Result<&[u8]> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_end();
    let bytes = if bytes.is_empty() { b"{}" } else { bytes };
    // Serde would otherwise fill a struct from an array, by position.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid("not_json: expected a JSON object in UTF-8"));
    }
    Ok(bytes)
}

/// Reads a value that was parsed before. It is written out again, so that each type is compiled for one deserializer.
pub fn convert<T: DeserializeOwned>(json: &Json) -> Result<T> {
    deserialize(json.to_string().as_bytes()).map_err(|fault| fault.in_value(json))
}

fn deserialize<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, JsonFault> {
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut json)?;
    json.end().map_err(|error| JsonFault { field: None, error })?;
    Ok(value)
}

struct JsonFault {
    /// The path of the field at fault, unless the fault is in the whole.
    field: Option<String>,
    error: serde_json::Error,
}

impl From<serde_path_to_error::Error<serde_json::Error>> for JsonFault {
    fn from(error: serde_path_to_error::Error<serde_json::Error>) -> Self {
        let is_known = error.path().iter().any(|segment| !matches!(segment, Segment::Unknown));
        Self { field: is_known.then(|| error.path().to_string()), error: error.into_inner() }
    }
}

impl JsonFault {
    fn in_document(self) -> Error {
        if self.error.is_data() {
            self.with_reason(&self.error.to_string())
        } else {
            Error::Invalid(format!("not_json: {}", self.error))
        }
    }

    /// Leaves out the line and the column, which are those of a text that the sender has never seen.
    fn in_value(self, json: &Json) -> Error {
        // The parser reports a number in place of an enum's name as bad syntax, so the value is asked for the reason.
        if !self.error.is_data()
            && let Some(field) = &self.field
            && let Err(error) = (&json[field]).deserialize_enum("", &[], IgnoredAny)
        {
            return self.with_reason(&error.to_string());
        }
        let position = format!(" at line {} column {}", self.error.line(), self.error.column());
        self.with_reason(self.error.to_string().trim_end_matches(&position))
    }

    fn with_reason(&self, reason: &str) -> Error {
        Error::Invalid(self.field.as_ref().map_or_else(|| reason.into(), |field| format!("{field}: {reason}")))
    }
}

pub fn object<'de, D: Deserializer<'de>>(input: D) -> Result<Object, D::Error> {
    as_object(Json::deserialize(input)?).ok_or_else(|| D::Error::custom("expected an object"))
}

pub fn boolean<'de, D: Deserializer<'de>>(input: D) -> Result<Option<bool>, D::Error> {
    match Json::deserialize(input)? {
        Json::Null => Ok(None),
        Json::Bool(value) => Ok(Some(value)),
        Json::String(text) if text.eq_ignore_ascii_case("true") => Ok(Some(true)),
        Json::String(text) if text.eq_ignore_ascii_case("false") => Ok(Some(false)),
        other => Err(D::Error::custom(format!("expected true or false, found {other}"))),
    }
}

/// A switch in a query, where as in RabbitMQ anything but `true` is off.
pub fn flag<'de, D: Deserializer<'de>>(input: D) -> Result<bool, D::Error> {
    String::deserialize(input).map(|text| text.eq_ignore_ascii_case("true"))
}

/// Templates write whole numbers in quotes, or with a point.
pub fn as_integer<T: TryFrom<i64>>(json: &Json) -> Option<T> {
    let whole =
        || json.as_f64().filter(|number| number.fract() == 0.0 && number.abs() < 1e15).map(|number| number as i64);
    json.as_i64().or_else(whole).or_else(|| json.as_str()?.parse().ok())?.try_into().ok()
}

pub fn integer<'de, D: Deserializer<'de>, T: TryFrom<i64>>(input: D) -> Result<T, D::Error> {
    optional_integer(input)?.ok_or_else(|| D::Error::custom("expected an integer, found null"))
}

pub fn optional_integer<'de, D: Deserializer<'de>, T: TryFrom<i64>>(input: D) -> Result<Option<T>, D::Error> {
    let wrong = |json: &Json| D::Error::custom(format!("expected an integer in range, found {json}"));
    Option::<Json>::deserialize(input)?.map(|json| as_integer(&json).ok_or_else(|| wrong(&json))).transpose()
}

/// A list of tags, or one string with commas between them.
pub fn tags<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Vec<String>>, D::Error> {
    let tags: Vec<String> = match Json::deserialize(input)? {
        Json::Null => return Ok(None),
        Json::String(text) => text.split(',').map(String::from).collect(),
        list => serde_json::from_value(list).map_err(D::Error::custom)?,
    };
    Ok(Some(tags.iter().map(|tag| tag.trim()).filter(|tag| !tag.is_empty()).map(String::from).collect()))
}

/// Exports may name a type of queue by its Erlang module, such as `rabbit_quorum_queue`.
pub fn queue_type_name(name: &str) -> &str {
    name.strip_prefix("rabbit_").and_then(|rest| rest.strip_suffix("_queue")).unwrap_or(name)
}

/// Refuses a name or a key that AMQP could not carry.
pub fn short(what: &str, text: &str) -> Result<()> {
    if text.len() > 255 { Err(Error::invalid(format!("the {what} is longer than 255 bytes"))) } else { Ok(()) }
}

/// As [`short`], for something that has to have a name.
pub fn name(what: &str, name: &str) -> Result<()> {
    if name.is_empty() { Err(Error::invalid(format!("the {what} is empty"))) } else { short(what, name) }
}

/// A string whose value no error may repeat.
pub fn secret<'de, D: Deserializer<'de>>(input: D) -> Result<Option<String>, D::Error> {
    match Json::deserialize(input)? {
        Json::Null => Ok(None),
        Json::String(text) => Ok(Some(text)),
        _ => Err(D::Error::custom("expected a string")),
    }
}

pub fn limit_name(name: &str, known: &[&str]) -> Result<(), String> {
    if known.contains(&name) {
        Ok(())
    } else {
        Err(format!("Unrecognised limit '{name}': expected {}", known.join(" or ")))
    }
}

pub fn limits(object: &Object, known: &[&str]) -> Result<Limits, String> {
    let limit = |(name, json): (&String, &Json)| {
        limit_name(name, known)?;
        Ok((name.clone(), as_integer(json).ok_or_else(|| format!("{name} should be a number, actually was {json}"))?))
    };
    object.iter().map(limit).collect::<Result<_, String>>().map(Limits)
}
