//! Fields with a `name = value` on each line, as for headers and arguments.

use serde_json::Value as Json;

use crate::manage::admin::input::Object;
use crate::manage::admin::{Error, Result};

pub const LINES_HINT: &str = "One name = value on each line, or a JSON object. Put a number in quotes to keep it text.";

/// A float keeps this many digits, whichever they are.
const MAX_FLOAT_DIGITS: usize = 15;

/// Reads a field of the kind that [`LINES_HINT`] describes. `label` names it in errors.
pub fn read_lines(text: &str, label: &str) -> Result<Object> {
    let text = text.trim_start_matches('\u{feff}');
    if text.trim_start().starts_with('{') {
        let object = serde_json::from_str(text).map_err(|error| format!("not valid JSON: {error}"));
        let checked = object.and_then(|object| require_exact_numbers(text).map(|()| object));
        return checked.map_err(|reason| Error::Invalid(format!("{label}: {reason}")));
    }
    let mut object = Object::new();
    for (index, line) in text.lines().enumerate().filter(|(_, line)| !line.trim().is_empty()) {
        let refuse = |reason| Error::Invalid(format!("{label}, line {}: {reason}", index + 1));
        let (name, value) = split(line.trim()).ok_or_else(|| refuse("expected name = value".into()))?;
        if object.contains_key(&name) {
            return Err(refuse(format!("{name} is given twice")));
        }
        object.insert(name, read_value(value.trim()).map_err(refuse)?);
    }
    Ok(object)
}

/// Text that [`read_lines`] reads back as `object`.
pub fn write_lines(object: &Object) -> String {
    let line = |(name, value): (&String, &Json)| {
        let is_plain =
            !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "-_.".contains(letter));
        if is_plain { format!("{name} = {value}\n") } else { format!("{} = {value}\n", Json::from(name.as_str())) }
    };
    object.iter().map(line).collect()
}

/// A name can have colons, as `ce:type` does, so only a colon with a space after it stands for `=`.
fn split(line: &str) -> Option<(String, &str)> {
    if line.starts_with('"') {
        let mut strings = serde_json::Deserializer::from_str(line).into_iter::<String>();
        let name = strings.next()?.ok()?;
        return Some((name, line.get(strings.byte_offset()..)?.trim_start().strip_prefix(['=', ':'])?));
    }
    let splits = [line.split_once('='), line.split_once(": ")];
    let (name, value) = splits.into_iter().flatten().min_by_key(|(name, _)| name.len())?;
    (!name.is_empty()).then(|| (name.trim_end().into(), value))
}

fn read_value(text: &str) -> Result<Json, String> {
    match serde_json::from_str(text) {
        Ok(json) => require_exact_numbers(text).map(|()| json),
        Err(_) => Ok(text.into()),
    }
}

/// Fails if valid JSON has a number that AMQP's integers and floats would round.
fn require_exact_numbers(json: &str) -> Result<(), String> {
    let unescaped = json.replace("\\\\", "").replace("\\\"", "");
    let outside_strings = unescaped.split('"').step_by(2);
    let words =
        outside_strings.flat_map(|part| part.split(|letter: char| "{}[],:".contains(letter) || letter.is_whitespace()));
    let mut numbers = words.filter(|word| word.starts_with(|first: char| first == '-' || first.is_ascii_digit()));
    match numbers.find(|number| !is_exact(number)) {
        Some(number) => Err(format!("{number} has too many digits for a number. Put it in quotes to keep it as text.")),
        None => Ok(()),
    }
}

fn is_exact(number: &str) -> bool {
    if !number.contains(['.', 'e', 'E']) {
        return number.parse::<i64>().is_ok();
    }
    let digits = |text: &str| {
        let mantissa = text.chars().take_while(|letter| !matches!(letter, 'e' | 'E'));
        mantissa.filter(char::is_ascii_digit).collect::<String>().trim_matches('0').to_owned()
    };
    let typed = digits(number);
    typed.len() <= MAX_FLOAT_DIGITS || number.parse::<f64>().is_ok_and(|float| digits(&format!("{float:e}")) == typed)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Json, String> {
        read_lines(text, "Headers").map(Json::from).map_err(|error| error.to_string())
    }

    #[test]
    fn lines_read_the_same_however_they_are_typed() {
        let wanted = json!({ "age": 30, "zip": "30", "ce:when": "a = 1: 2" });
        for text in [
            "age = 30\nzip = \"30\"\nce:when = a = 1: 2",
            "\u{feff}age: 30\r\n\r\n  \"zip\"=\"30\"\r\nce:when: a = 1: 2\r\n",
            r#" {"age": 30, "zip": "30", "ce:when": "a = 1: 2"}"#,
        ] {
            assert_eq!(read(text), Ok(wanted.clone()));
        }
    }

    #[test]
    fn a_line_that_is_unclear_is_refused_by_its_number() {
        assert_eq!(read("a = 1\nce:type"), Err("Headers, line 2: expected name = value".into()));
        assert_eq!(read("\na = 1\na = 2"), Err("Headers, line 3: a is given twice".into()));
    }

    #[test]
    fn a_number_is_kept_exactly_or_refused() {
        for text in ["id = 12345678901234567890", "id = [0.12345678901234567890]", r#"{"\\": -9223372036854775809}"#] {
            assert!(read(text).unwrap_err().contains("Put it in quotes"), "{text}");
        }
        let kept = json!({ "a": i64::MAX, "b": "\" 12345678901234567890", "c": 9.9 });
        assert_eq!(read("a = 9223372036854775807\nb = \"\\\" 12345678901234567890\"\nc = 9.90"), Ok(kept));
    }

    #[test]
    fn written_lines_read_back_the_same() {
        let object = json!({ "a = b": "1", " c": [1, "two\n"], "{": 0.5, "": true });
        assert_eq!(read(&write_lines(object.as_object().unwrap())), Ok(object));
    }
}
