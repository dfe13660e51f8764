//! Reading the numbers, flags and times that clients write as text.

use std::num::IntErrorKind;

use super::MAX_TIME;
use crate::message::Value;
use crate::time::Millis;

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

const AGE_UNITS: &[(&str, u64)] =
    &[("s", SECOND), ("m", MINUTE), ("h", HOUR), ("D", DAY), ("M", 30 * DAY), ("Y", 365 * DAY)];
const DELAY_UNITS: &[(&str, u64)] = &[("", 1), ("ms", 1), ("s", SECOND), ("m", MINUTE), ("h", HOUR), ("d", DAY)];

/// An integer that is written as text. One that does not fit in 64 bits counts as the nearest that does.
pub(super) fn parse_digits(value: Value<'_>) -> Option<i64> {
    let (Value::Text(text) | Value::Bytes(text)) = value else { return None };
    match str::from_utf8(text).ok()?.parse::<i64>().map_err(|error| *error.kind()) {
        Err(IntErrorKind::PosOverflow) => Some(i64::MAX),
        Err(IntErrorKind::NegOverflow) => Some(i64::MIN),
        parsed => parsed.ok(),
    }
}

/// A number in whichever type the client's language gave it, without its fraction.
pub fn any_number(value: Value<'_>) -> Option<i64> {
    match value {
        Value::F32(number) => Some(number as i64),
        Value::F64(number) => Some(number as i64),
        other => other.as_integer().or_else(|| parse_digits(other)),
    }
}

/// A boolean, which may be written as text.
pub(super) fn parse_flag(value: Value<'_>) -> Option<bool> {
    match value {
        Value::Bool(on) => Some(on),
        Value::Text(text) if text.eq_ignore_ascii_case(b"true") => Some(true),
        Value::Text(text) if text.eq_ignore_ascii_case(b"false") => Some(false),
        _ => None,
    }
}

/// A whole number followed by one of `units`.
fn parse_span(text: &str, units: &[(&str, u64)]) -> Option<Millis> {
    let digits = text.bytes().take_while(u8::is_ascii_digit).count();
    let (number, unit) = text.split_at(digits);
    let (_, unit_millis) = units.iter().find(|(name, _)| *name == unit)?;
    number.parse::<u64>().ok()?.checked_mul(*unit_millis).map(Millis::new)
}

/// An age in a stream, such as `7D`.
pub fn parse_age(text: &str) -> Option<Millis> {
    parse_span(text, AGE_UNITS).filter(|age| *age > Millis::ZERO)
}

/// One or more delays: an array of milliseconds, or text such as `10s, 1m 2h`.
pub fn parse_delays(value: Value<'_>) -> Option<Vec<Millis>> {
    let mut delays = Vec::new();
    if let Value::Array(items) = value {
        for item in items.iter() {
            delays.push(Millis::new(item.as_integer()?.try_into().ok()?));
        }
    } else {
        let text = value.as_str()?.to_ascii_lowercase();
        let words = text.split(|character: char| character.is_whitespace() || character == ',');
        for word in words.filter(|word| !word.is_empty()) {
            delays.push(parse_span(word, DELAY_UNITS)?);
        }
    }
    let is_valid = !delays.is_empty() && delays.iter().all(|delay| *delay <= MAX_TIME);
    is_valid.then_some(delays)
}
