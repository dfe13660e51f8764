//! Numbers, sizes and times as people read them.

use bytesize::ByteSize;
use maud::{Markup, html};

pub use crate::manage::admin::wording::{count, counted};
use crate::manage::console::visit::Visit;
use crate::time::{Millis, WallTime};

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

/// Exact, for a time that somebody set.
pub fn duration(span: Millis) -> String {
    let millis = span / Millis::new(1);
    if millis < 1000 {
        return format!("{millis} ms");
    }
    let whole = [(millis / 86_400_000, "d"), (millis / 3_600_000 % 24, "h"), (millis / 60_000 % 60, "min")];
    let whole =
        whole.into_iter().filter(|(amount, _)| *amount > 0).map(|(amount, unit)| format!("{} {unit}", count(amount)));
    let seconds = Some(millis % 60_000).filter(|rest| *rest > 0).map(|rest| format!("{} s", rest as f64 / 1000.0));
    whole.chain(seconds).collect::<Vec<_>>().join(" ")
}

/// Rounded down to its two largest units, for a time that is passing.
pub fn age(span: Millis) -> String {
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

/// How far a time is from now on the broker's clock, with the date in its tooltip.
pub fn moment(visit: &Visit, time: WallTime) -> Markup {
    let date = time.to_rfc3339();
    let now = visit.admin.wall_time();
    let text = match now.since(time).max(time.since(now)) {
        span if span < Millis::from_secs(1) => "just now".into(),
        span if time < now => format!("{} ago", age(span)),
        span => format!("in {}", age(span)),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_is_exact_and_an_age_is_short() {
        let spans = [0, 999, 1500, 60_000, 61_001, 90_061_000].map(Millis::new);
        assert_eq!(spans.map(duration), ["0 ms", "999 ms", "1.5 s", "1 min", "1 min 1.001 s", "1 d 1 h 1 min 1 s"]);
        assert_eq!(spans.map(age), ["0 ms", "999 ms", "1 s", "1 min", "1 min 1 s", "1 d 1 h"]);
    }
}
