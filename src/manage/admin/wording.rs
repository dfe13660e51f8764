//! Numbers in the sentences that operations report.

use std::time::Duration;

use crate::time::Millis;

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

/// Exact, as in `1h 30m`.
pub fn duration(span: Millis) -> String {
    humantime::format_duration(Duration::from_millis(span.get())).to_string()
}

/// The first few of `names`, with commas between them, and how many more there are.
pub fn listed(mut names: impl Iterator<Item = String>) -> String {
    const MAX_NAMED: usize = 10;
    let named = names.by_ref().take(MAX_NAMED).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => named,
        more => format!("{named} and {} more", count(more as u64)),
    }
}
