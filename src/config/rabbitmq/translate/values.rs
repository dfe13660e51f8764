//! Values that RabbitMQ writes differently from Leveret. An error completes a sentence that begins with the key.

use bytesize::ByteSize;

use crate::config::{FRAME_SIZES, LONGEST_CONSOLE_SESSION, parse};

pub type Converter = fn(&str) -> Result<String, String>;

pub fn same(value: &str) -> Result<String, String> {
    Ok(value.into())
}

pub fn password(value: &str) -> Result<String, String> {
    if value.starts_with("encrypted:") {
        return Err("is encrypted, and Leveret cannot decrypt it: give it in a file, as $(<FILE)".into());
    }
    Ok(value.into())
}

/// Milliseconds, or a word for no limit.
pub fn timeout(value: &str) -> Result<String, String> {
    const LONGEST: u64 = 100 * 365 * 24 * 60 * 60 * 1000;
    if ["infinity", "undefined", "false"].iter().any(|word| word.eq_ignore_ascii_case(value)) {
        return Ok(LONGEST.to_string());
    }
    Ok(value.parse().map_or_else(|_| value.into(), |millis: u64| millis.min(LONGEST).to_string()))
}

/// Seconds, or a word for no limit.
pub fn seconds_or_none(value: &str) -> Result<String, String> {
    Ok(if value.eq_ignore_ascii_case("infinity") { "none".into() } else { format!("{value}s") })
}

pub fn is_binary(value: &str) -> Result<String, String> {
    let is_binary = parse::one_of(&[("text", false), ("binary", true)])(&value.into());
    is_binary.map(|is_binary| is_binary.to_string()).map_err(|expected| format!("must be {expected}"))
}

pub fn minutes(value: &str) -> Result<String, String> {
    let minutes: u64 = value.parse().map_err(|_| "must be a number of minutes")?;
    Ok(minutes.saturating_mul(60_000).min(LONGEST_CONSOLE_SESSION.get()).to_string())
}

/// Here alone, RabbitMQ's `KB` is 1,024 bytes. It takes 0 for no limit.
pub fn frame_size(value: &str) -> Result<String, String> {
    let bytes = size(&value.to_ascii_lowercase().replace("ib", "b").replace('b', "ib"))?;
    Ok(if bytes == 0 { u64::MAX } else { bytes }.clamp(*FRAME_SIZES.start(), *FRAME_SIZES.end()).to_string())
}

pub fn size(value: &str) -> Result<u64, String> {
    // ByteSize would read 0.4, meant as a share, as no bytes at all.
    let has_unit = value.ends_with(char::is_alphabetic);
    let bytes = if has_unit { value.parse().ok().map(|ByteSize(bytes)| bytes) } else { value.parse().ok() };
    bytes.ok_or_else(|| format!("must be a size such as 500MB or 2GiB, not {value:?}"))
}

pub fn queue_type(value: &str) -> Result<String, String> {
    Ok(value.trim_start_matches("rabbit_").trim_end_matches("_queue").into())
}

pub fn opposite(value: &str) -> Result<String, String> {
    parse::switch(&value.into()).map(|is_on| (!is_on).to_string()).map_err(|expected| format!("must be {expected}"))
}

/// The word `none` stands for no value.
pub fn unless_none(value: &str) -> Result<String, String> {
    Ok(if value == "none" { "" } else { value }.into())
}
