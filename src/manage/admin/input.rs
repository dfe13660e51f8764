//! Reads JSON as RabbitMQ's tools write it: numbers and booleans in quotes, tags as one string,
//! and objects as lists of pairs. An error names the field at fault.

use serde::de::{Deserialize, DeserializeOwned, Deserializer, Error as _};
use serde_json::{Map, Value as Json};

use super::{Error, Result};
use crate::limits::Limits;

pub type Object = Map<String, Json>;

/// Parses a document. An empty one stands for `{}`.
pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_end();
    let bytes = if bytes.is_empty() { b"{}" } else { bytes };
    // Serde would otherwise fill a struct from an array, by position.
    if !bytes.trim_ascii_start().starts_with(b"{") {
        return Err(Error::invalid("not_json: expected a JSON object in UTF-8"));
    }
    let mut json = serde_json::Deserializer::from_slice(bytes);
    let value = serde_path_to_error::deserialize(&mut json).map_err(describe)?;
    json.end().map_err(|error| Error::invalid(format!("not_json: {error}")))?;
    Ok(value)
}

/// Reads a value that was parsed before.
pub fn convert<T: DeserializeOwned>(json: &Json) -> Result<T> {
    serde_path_to_error::deserialize(json).map_err(describe)
}

fn describe(error: serde_path_to_error::Error<serde_json::Error>) -> Error {
    Error::invalid(if error.inner().is_data() { error.to_string() } else { format!("not_json: {}", error.inner()) })
}

/// The object that `json` stands for, if it is one, a list of pairs, or nothing.
pub fn as_object(json: Json) -> Option<Object> {
    let pair = |pair: Json| match <[Json; 2]>::try_from(serde_json::from_value::<Vec<Json>>(pair).ok()?) {
        Ok([Json::String(name), value]) => Some((name, value)),
        _ => None,
    };
    match json {
        Json::Object(object) => Some(object),
        Json::Array(pairs) => pairs.into_iter().map(pair).collect(),
        Json::Null => Some(Object::new()),
        _ => None,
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
    serde_json::from_value(Json::deserialize(input)?).map_err(|_| D::Error::custom("expected a string"))
}

pub fn limit_name(name: &str, known: &[&str]) -> Result<(), String> {
    known
        .contains(&name)
        .then_some(())
        .ok_or_else(|| format!("Unrecognised limit '{name}': expected {}", known.join(" or ")))
}

pub fn limits(object: &Object, known: &[&str]) -> Result<Limits, String> {
    let limit = |(name, json): (&String, &Json)| {
        limit_name(name, known)?;
        Ok((name.clone(), as_integer(json).ok_or_else(|| format!("{name} should be a number, actually was {json}"))?))
    };
    object.iter().map(limit).collect::<Result<_, String>>().map(Limits)
}
