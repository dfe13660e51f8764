//! One value of a list, as rabbitmqctl shows it. Scripts match these forms, Erlang's brackets and all.

use std::net::IpAddr;

use serde_json::{Value as Json, json};
use xxhash_rust::xxh3::xxh3_64;

/// The fields that some cell formats read besides their own, so every list asks for them.
pub const CONTEXT: [&str; 3] = ["node", "vhost", "number"];

pub struct Cell {
    pub text: String,
    pub json: Json,
}

impl From<String> for Cell {
    fn from(text: String) -> Self {
        Self { json: text.clone().into(), text }
    }
}

/// A string as it is, nothing for `null`, and anything else as JSON.
pub fn text(json: &Json) -> String {
    match json {
        Json::String(text) => text.clone(),
        Json::Null => String::new(),
        other => other.to_string(),
    }
}

/// Escapes control characters, with which a client's name for something could forge a row or drive the terminal.
pub fn printable(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    for letter in text.chars() {
        if letter.is_control() {
            output.extend(letter.escape_default());
        } else {
            output.push(letter);
        }
    }
    output
}

/// The items of an array, and none of anything else.
pub fn items(json: &Json) -> impl Iterator<Item = &Json> {
    json.as_array().into_iter().flatten()
}

pub fn fields(json: &Json) -> impl Iterator<Item = (&String, &Json)> {
    json.as_object().into_iter().flatten()
}

pub fn bracketed(items: impl IntoIterator<Item = String>, between: &str) -> String {
    format!("[{}]", items.into_iter().collect::<Vec<_>>().join(between))
}

pub fn plain(field: &Json, _: &Json) -> Cell {
    Cell { text: text(field), json: if field.is_null() { "".into() } else { field.clone() } }
}

/// `[a, b]`
pub fn words(field: &Json, _: &Json) -> Cell {
    Cell { text: bracketed(items(field).map(text), ", "), json: field.clone() }
}

/// JSON with its keys in order, which stays a string in JSON output too.
pub fn encoded(field: &Json, _: &Json) -> Cell {
    let mut sorted = field.clone();
    sorted.sort_all_objects();
    sorted.to_string().into()
}

/// `[{"x-max-length",10}]`, and in JSON `[["x-max-length","signedint",10]]`.
pub fn arguments(field: &Json, _: &Json) -> Cell {
    Cell { text: term(field), json: typed(field) }
}

/// A value in Erlang's notation.
fn term(json: &Json) -> String {
    match json {
        Json::Object(_) => {
            bracketed(fields(json).map(|(name, value)| format!("{{{},{}}}", json!(name), term(value))), ",")
        }
        Json::Array(_) => bracketed(items(json).map(term), ","),
        Json::Null => "undefined".into(),
        other => other.to_string(),
    }
}

/// A table as a list of `[name, AMQP type, value]`.
fn typed(json: &Json) -> Json {
    let kind = |value: &Json| match value {
        Json::Null => "void",
        Json::Bool(_) => "bool",
        Json::Number(number) => match number.as_i64().map(i32::try_from) {
            Some(Ok(_)) => "signedint",
            Some(Err(_)) => "long",
            None => "double",
        },
        Json::String(_) => "longstr",
        Json::Array(_) => "array",
        Json::Object(_) => "table",
    };
    if json.is_object() {
        fields(json).map(|(name, value)| json!([name, kind(value), typed(value)])).collect()
    } else {
        json.clone()
    }
}

/// `[{<<"max-length">>, 5}]`, and in JSON `[["max-length",5]]`.
pub fn definition(field: &Json, _: &Json) -> Cell {
    let binary = |json: &Json| if json.is_string() { format!("<<{json}>>") } else { term(json) };
    let pairs = fields(field).map(|(name, value)| format!("{{{}, {}}}", binary(&json!(name)), binary(value)));
    Cell { text: bracketed(pairs, ", "), json: fields(field).map(|(name, value)| json!([name, value])).collect() }
}

/// `[{node, running}]`
pub fn states(field: &Json, _: &Json) -> Cell {
    let pairs = fields(field).map(|(node, state)| format!("{{{node}, {}}}", text(state)));
    Cell { text: bracketed(pairs, ", "), json: field.clone() }
}

/// In JSON, an array of numbers.
pub fn address(field: &Json, _: &Json) -> Cell {
    let json = match text(field).parse() {
        Ok(IpAddr::V4(address)) => json!(address.octets()),
        Ok(IpAddr::V6(address)) => json!(address.segments()),
        Err(_) => field.clone(),
    };
    Cell { text: text(field), json }
}

/// `{0,9,1}` for `AMQP 0-9-1`, and `{MQTT,{3,1,1}}` for `MQTT 3-1-1`.
pub fn protocol(field: &Json, _: &Json) -> Cell {
    let whole = text(field);
    let (name, version) = whole.rsplit_once(' ').unwrap_or_default();
    let numbers: Vec<u8> = version.split(['-', '.']).filter_map(|part| part.parse().ok()).collect();
    let json = if name == "AMQP" { json!(numbers) } else { json!([name, numbers]) };
    Cell { text: json.to_string().replace('[', "{").replace(']', "}").replace('"', ""), json }
}

/// An identifier in the form of an Erlang process id. It is a hash of `name`, so it is the same in every list.
/// `channel` is 0 for anything but a channel.
pub fn pid(node: &str, name: &str, channel: u64) -> String {
    format!("<{node}.1.{}.{channel}>", xxh3_64(name.as_bytes()) >> 11)
}

fn pid_cell(name: &Json, row: &Json, channel: u64) -> Cell {
    name.as_str().map(|name| pid(&text(&row["node"]), name, channel)).unwrap_or_default().into()
}

pub fn connection_pid(connection_name: &Json, row: &Json) -> Cell {
    pid_cell(connection_name, row, 0)
}

pub fn channel_pid(connection_name: &Json, row: &Json) -> Cell {
    pid_cell(connection_name, row, row["number"].as_u64().unwrap_or(0))
}

pub fn consumer_channel_pid(channel: &Json, _: &Json) -> Cell {
    channel_pid(&channel["connection_name"], channel)
}

pub fn queue_pid(field: &Json, row: &Json) -> Cell {
    let full_name = json!([row["vhost"], field]).to_string();
    pid(&text(&row["node"]), &full_name, 0).into()
}
