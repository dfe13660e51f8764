//! Numbers, sizes and times as people read them.

use bytesize::ByteSize;
use maud::{Markup, html};

use crate::time::{Millis, WallTime};

/// Exact, in groups of three digits.
pub fn count(number: u64) -> String {
    if number < 1000 { number.to_string() } else { format!("{},{:03}", count(number / 1000), number % 1000) }
}

/// A count and its noun, which is given in the singular.
pub fn counted(number: u64, noun: &str) -> String {
    match (number, noun.strip_suffix("cy")) {
        (1, _) => format!("1 {noun}"),
        (_, Some(stem)) => format!("{} {stem}cies", count(number)),
        _ => format!("{} {noun}s", count(number)),
    }
}

pub fn rate(per_second: f64) -> String {
    if per_second > 0.0 && per_second < 9.95 {
        format!("{per_second:.1}/s")
    } else {
        format!("{}/s", count(per_second.round() as u64))
    }
}

pub fn bytes(size: u64) -> String {
    ByteSize(size).display().iec().to_string()
}

/// In its two largest units.
pub fn duration(span: Millis) -> String {
    match span / Millis::from_secs(1) {
        0 => format!("{span} ms"),
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3600 => two_units(seconds, 60, ["min", "s"]),
        seconds @ ..86_400 => two_units(seconds / 60, 60, ["h", "min"]),
        seconds => two_units(seconds / 3600, 24, ["d", "h"]),
    }
}

fn two_units(amount: u64, per_large: u64, [large, small]: [&str; 2]) -> String {
    match (count(amount / per_large), amount % per_large) {
        (whole, 0) => format!("{whole} {large}"),
        (whole, rest) => format!("{whole} {large} {rest} {small}"),
    }
}

/// How far a time is from now, with the date in its tooltip.
pub fn moment(time: WallTime) -> Markup {
    let date = time.to_rfc3339();
    let now = WallTime::now();
    let text = match now.since(time).max(time.since(now)) {
        span if span < Millis::from_secs(1) => "just now".into(),
        span if time < now => format!("{} ago", duration(span)),
        span => format!("in {}", duration(span)),
    };
    html! { time datetime=(date) title=(date) { (text) } }
}

/// At most `limit` characters, with the middle left out, since names often differ only at their ends.
pub fn shorten(text: &str, limit: usize) -> String {
    let length = text.chars().count();
    let tail = limit / 3;
    if length <= limit {
        return text.into();
    }
    text.chars().take(limit - tail - 1).chain(['…']).chain(text.chars().skip(length - tail)).collect()
}
