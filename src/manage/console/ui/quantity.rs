//! Reading the times and sizes that people type. What could mean two things is refused.

use bytesize::ByteSize;

use super::forms::without_grouping;

const SECOND: u64 = 1000;
const DAY: u64 = 24 * 3600 * SECOND;
const TIME_UNITS: [(&[&str], u64); 7] = [
    (&["ms", "msec", "millisecond", "milliseconds"], 1),
    (&["s", "sec", "secs", "second", "seconds"], SECOND),
    (&["m", "min", "mins", "minute", "minutes"], 60 * SECOND),
    (&["h", "hr", "hrs", "hour", "hours"], 3600 * SECOND),
    (&["d", "day", "days"], DAY),
    (&["w", "week", "weeks"], 7 * DAY),
    (&["y", "year", "years"], 365 * DAY),
];

/// The errors of these functions complete a sentence that begins with the text.
pub fn whole_number(text: &str) -> Result<i64, String> {
    without_grouping(text).parse().map_err(|_| "is not a whole number".into())
}

/// In milliseconds: a number of them, or numbers with units, such as `1h 30m`.
pub fn time(text: &str) -> Result<i64, String> {
    if let Ok(millis) = whole_number(text) {
        return Ok(millis);
    }
    let malformed = || "is not a number of ms, or a time such as 30s or 1h 30m".to_owned();
    let (mut rest, mut total) = (text, 0.0);
    while !rest.is_empty() {
        let (number, after) = split_where(rest, |letter| !letter.is_ascii_digit() && letter != '.');
        let (unit, after) = split_where(after, |letter| !letter.is_alphabetic());
        let amount: f64 = number.parse().map_err(|_| malformed())?;
        if unit == "M" {
            return Err(format!("could mean minutes or months. Write {number}m for minutes, or give days, as in 30d"));
        }
        let unit = unit.to_lowercase();
        let (_, millis) = TIME_UNITS.iter().find(|(names, _)| names.contains(&&*unit)).ok_or_else(malformed)?;
        total += amount * *millis as f64;
        rest = after;
    }
    if (total - total.round()).abs() < 1e-3 {
        Ok(total.round() as i64)
    } else {
        Err("is not a whole number of ms".into())
    }
}

/// In bytes: a number of them, or a size such as `10MB` or `1 GiB`.
pub fn size(text: &str) -> Result<i64, String> {
    if let Ok(bytes) = whole_number(text) {
        return Ok(bytes);
    }
    let size = text.parse::<ByteSize>().ok().and_then(|size| size.0.try_into().ok());
    size.ok_or_else(|| "is not a number of bytes, or a size such as 10MB".into())
}

/// Without the spaces at the start of the second part.
fn split_where(text: &str, ends: impl Fn(char) -> bool) -> (&str, &str) {
    let (start, rest) = text.split_at(text.find(ends).unwrap_or(text.len()));
    (start, rest.trim_start())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_has_one_meaning_or_is_refused() {
        let read = ["1,500", "30m", "1h 30 min", "1.5H", "0.1s", "2d"].map(|text| time(text).unwrap());
        assert_eq!(read, [1500, 1_800_000, 5_400_000, 5_400_000, 100, 172_800_000]);
        assert!(time("30M").unwrap_err().contains("minutes or months"));
        assert!(
            ["1.5", "1h 30", "2 months", "500us", "0.5ms", "s", "1,5s", "-1s"].iter().all(|text| time(text).is_err())
        );
    }
}
