//! The kinds of value that a setting can have. Each error completes the sentence "NAME must be ...".

use std::env;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::ops::RangeInclusive;
use std::path::PathBuf;
use std::time::Duration;

use ::config::{Value, ValueKind};
use bytesize::ByteSize;
use ipnet::IpNet;

use super::{BindAddress, LONGEST_CONSOLE_SESSION, NodeAddress, is_node_name};
use crate::pattern::Pattern;
use crate::time::Millis;

pub type ParsedSetting<T> = Result<T, String>;

/// The value as an error shows it, on one line.
pub fn describe(value: &Value) -> String {
    match value.kind {
        ValueKind::Array(_) => "a list".into(),
        ValueKind::Table(_) => "a table".into(),
        _ => format!("{:?}", value.to_string()),
    }
}

/// Reads a single value, without the space around it.
fn scalar<T>(value: &Value, expected: &str, read: impl FnOnce(&str) -> Option<T>) -> ParsedSetting<T> {
    value.clone().into_string().ok().and_then(|text| read(text.trim())).ok_or_else(|| expected.into())
}

/// Text exactly as written, since space can be part of a password.
pub fn text(value: &Value) -> ParsedSetting<String> {
    value.clone().into_string().ok().filter(|text| !text.is_empty()).ok_or_else(|| "text that is not empty".into())
}

/// Text without the space around it.
pub fn trimmed(value: &Value) -> ParsedSetting<String> {
    scalar(value, "text that is not empty", |text| (!text.is_empty()).then(|| text.into()))
}

pub fn text_or_empty(value: &Value) -> ParsedSetting<String> {
    scalar(value, "text", |text| Some(text.into()))
}

/// A table in order of name, or text such as `one=1,two=2`.
pub fn table<T>(parse: impl Fn(&Value) -> ParsedSetting<T>) -> impl Fn(&Value) -> ParsedSetting<Vec<(String, T)>> {
    move |value| {
        let pair = |item: &String| item.split_once('=').map(|(name, value)| (name.trim().into(), value.into()));
        let pairs = match &value.kind {
            ValueKind::Table(table) => Some(Vec::from_iter(table.clone())),
            _ => list(value).ok().and_then(|items| items.iter().map(pair).collect()),
        };
        let mut pairs = pairs.ok_or("a table, or text such as one=1,two=2")?;
        pairs.sort_by(|one, other| one.0.cmp(&other.0));
        let entry = |(name, value): (String, Value)| match parse(&value) {
            Ok(value) => Ok((name, value)),
            Err(expected) => Err(format!("a table in which {name:?} is {expected}")),
        };
        pairs.into_iter().map(entry).collect()
    }
}

pub fn url(value: &Value) -> ParsedSetting<String> {
    scalar(value, "an http or https URL", |text| {
        let uri: hyper::Uri = text.parse().ok()?;
        (matches!(uri.scheme_str()?, "http" | "https") && !uri.host()?.is_empty()).then(|| text.into())
    })
}

pub fn networks(value: &Value) -> ParsedSetting<Vec<IpNet>> {
    let read = |item: &String| item.parse().ok().or_else(|| address(&item.as_str().into()).ok().map(IpNet::from));
    let networks = list(value).ok().and_then(|items| items.iter().map(read).collect());
    networks.ok_or_else(|| "a list of addresses, or of networks such as 10.0.0.0/8".into())
}

pub fn name(value: &Value) -> ParsedSetting<String> {
    scalar(value, "a name of 1 to 255 bytes", |name| (1..=255).contains(&name.len()).then(|| name.into()))
}

/// An array, or text with commas between the names.
pub fn list(value: &Value) -> ParsedSetting<Vec<String>> {
    const EXPECTED: &str = "a list of names";
    match &value.kind {
        ValueKind::Array(items) => items.iter().map(|item| name(item).map_err(|_| EXPECTED.into())).collect(),
        ValueKind::String(text) => {
            Ok(text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(String::from).collect())
        }
        _ => Err(EXPECTED.into()),
    }
}

/// No shell reads the file, so a leading `~` is expanded here.
pub fn path(value: &Value) -> ParsedSetting<PathBuf> {
    let path = scalar(value, "a path", |path| (!path.is_empty()).then(|| PathBuf::from(path)))?;
    if let Ok(rest) = path.strip_prefix("~")
        && let Some(home) = env::home_dir()
    {
        return Ok(home.join(rest));
    }
    Ok(path)
}

/// An array, or one path. Empty text stands for none.
pub fn paths(value: &Value) -> ParsedSetting<Vec<PathBuf>> {
    match &value.kind {
        ValueKind::Array(items) => items.iter().map(path).collect(),
        _ => optional(path)(value).map(Vec::from_iter),
    }
}

/// With a slash at its start and none at its end, however it was written.
pub fn url_path(value: &Value) -> ParsedSetting<String> {
    scalar(value, "a path of letters, digits and -._~, such as /broker", |text| {
        let is_plain = text.chars().all(|each| each.is_ascii_alphanumeric() || "/-._~".contains(each));
        is_plain.then(|| text.split('/').filter(|part| !part.is_empty()).flat_map(|part| ["/", part]).collect())
    })
}

pub fn header_value(value: &Value) -> ParsedSetting<String> {
    scalar(value, "one line of ASCII", |text| text.chars().all(|each| matches!(each, ' '..='~')).then(|| text.into()))
}

pub fn permissions(value: &Value) -> ParsedSetting<[String; 3]> {
    let patterns = value.clone().try_deserialize::<[String; 3]>().ok();
    patterns
        .filter(|patterns| patterns.iter().all(|pattern| Pattern::new(pattern).is_ok()))
        .ok_or_else(|| "three regular expressions, for configure, write and read".into())
}

pub fn switch(value: &Value) -> ParsedSetting<bool> {
    scalar(value, "true or false", |text| Value::from(text).into_bool().ok())
}

pub fn address(value: &Value) -> ParsedSetting<IpAddr> {
    scalar(value, "an IP address or localhost", |text| {
        if text.eq_ignore_ascii_case("localhost") {
            return Some(Ipv4Addr::LOCALHOST.into());
        }
        text.trim_matches(['[', ']']).parse().ok()
    })
}

pub fn number(value: &Value) -> ParsedSetting<u16> {
    scalar(value, "a whole number from 0 to 65535", |text| text.parse().ok())
}

/// `None` for the word `none`.
pub fn port(value: &Value) -> ParsedSetting<Option<u16>> {
    word(&["none"])(value).map(|_| None).or_else(|_| number(value).map(Some))
}

pub fn bind_addresses(value: &Value) -> ParsedSetting<Vec<BindAddress>> {
    let read = |item: &String| {
        if let Ok(port) = item.parse() {
            return Some(BindAddress { ip: None, port: Some(port) });
        }
        if let Ok(both) = item.parse::<SocketAddr>() {
            return Some(BindAddress { ip: Some(both.ip()), port: Some(both.port()) });
        }
        Some(BindAddress { ip: or_auto(address)(&item.as_str().into()).ok()?, port: None })
    };
    let addresses = list(value).ok().and_then(|items| items.iter().map(read).collect());
    addresses.ok_or_else(|| "a list of ADDRESS, ADDRESS:PORT, PORT or auto".into())
}

pub fn count(range: RangeInclusive<usize>) -> impl Fn(&Value) -> ParsedSetting<usize> {
    let expected = format!("a whole number from {} to {}", range.start(), range.end());
    move |value| scalar(value, &expected, |text| text.parse().ok().filter(|count| range.contains(count)))
}

/// Bytes, or text such as `64MiB`.
pub fn size<T: TryFrom<u64>>(range: RangeInclusive<u64>) -> impl Fn(&Value) -> ParsedSetting<T> {
    let expected = match (*range.start(), *range.end()) {
        (0, u64::MAX) => "a size such as 500MB or 2GiB".into(),
        (least, most) => format!("a size from {:.0} to {:.0}", ByteSize(least), ByteSize(most)),
    };
    move |value| {
        scalar(value, &expected, |text| {
            // ByteSize would round a bare fraction down, and read 0.4, meant as a share, as no bytes at all.
            let has_unit = text.ends_with(char::is_alphabetic);
            let bytes = if has_unit { text.parse::<ByteSize>().ok()?.0 } else { text.parse().ok()? };
            range.contains(&bytes).then(|| bytes.try_into().ok())?
        })
    }
}

/// Text such as `30m`, or a number for `from_number`.
fn duration(text: &str, from_number: fn(u64) -> Duration) -> Option<Duration> {
    text.parse().map(from_number).or_else(|_| humantime::parse_duration(text)).ok()
}

pub fn millis(value: &Value) -> ParsedSetting<Millis> {
    const MOST: u128 = Duration::from_hours(100 * 366 * 24).as_millis();
    scalar(value, "a time from 1ms to 100y, such as 10s or 30m", |text| {
        let millis = duration(text, Duration::from_millis)?.as_millis();
        (1..=MOST).contains(&millis).then_some(Millis::new(millis as u64))
    })
}

/// A time that may be 0, or `None` for the word `none`.
pub fn time_limit(value: &Value) -> ParsedSetting<Option<Millis>> {
    one_of(&[("none", None), ("0", Some(Millis::new(0))), ("0s", Some(Millis::new(0)))])(value)
        .or_else(|_| millis(value).map(Some).map_err(|expected| format!("none, 0 or {expected}")))
}

/// 0 stands for the most that a window of 16 bits can be.
pub fn prefetch(value: &Value) -> ParsedSetting<u16> {
    number(value).map(|count| if count == 0 { u16::MAX } else { count })
}

/// Each as a browser writes it in the header `Origin`: in lower case, with no path and no default port.
pub fn origins(value: &Value) -> ParsedSetting<Vec<String>> {
    let read = |item: &String| {
        let origin = item.trim_end_matches('/').to_ascii_lowercase();
        let (scheme, host) = origin.split_once("://")?;
        let host = match scheme {
            "http" => host.trim_end_matches(":80"),
            "https" => host.trim_end_matches(":443"),
            _ => host,
        };
        let is_plain = host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._:[]".contains(&byte));
        (is_plain && !scheme.is_empty()).then(|| format!("{scheme}://{host}"))
    };
    let origins = list(value).ok().and_then(|items| items.iter().map(read).collect());
    origins.ok_or_else(|| "a list of origins such as https://shop.example.com, with no path or wildcard".into())
}

pub fn seconds(value: &Value) -> ParsedSetting<u16> {
    scalar(value, "a whole number of seconds up to 65535, such as 60 or 2m", |text| {
        duration(text, Duration::from_secs).filter(|time| time.subsec_nanos() == 0)?.as_secs().try_into().ok()
    })
}

pub fn time_within(least: Millis, most: Millis) -> impl Fn(&Value) -> ParsedSetting<Millis> {
    let [shortest, longest] = [least, most].map(|time| humantime::format_duration(time.to_duration()));
    let expected = format!("a time from {shortest} to {longest}");
    move |value| millis(value).ok().filter(|time| (least..=most).contains(time)).ok_or_else(|| expected.clone())
}

pub fn session_timeout(value: &Value) -> ParsedSetting<Millis> {
    millis(value).ok().filter(|time| *time <= LONGEST_CONSOLE_SESSION).ok_or_else(|| "a time of up to 12h".into())
}

/// RabbitMQ's names for the levels are accepted too.
pub fn log_level(value: &Value) -> ParsedSetting<String> {
    const OTHER_NAMES: [(&str, &str); 6] = [
        ("none", "off"),
        ("emergency", "error"),
        ("alert", "error"),
        ("critical", "error"),
        ("warning", "warn"),
        ("notice", "info"),
    ];
    let own_name = word(&["off", "error", "warn", "info", "debug", "trace"]);
    one_of(&OTHER_NAMES)(value).or_else(|_| own_name(value)).map(String::from)
}

pub fn word(words: &[&'static str]) -> impl Fn(&Value) -> ParsedSetting<&'static str> {
    move |value| one_of(&Vec::from_iter(words.iter().map(|word| (*word, *word))))(value)
}

/// A list of at least one of `words`.
pub fn some_of(words: &[&'static str]) -> impl Fn(&Value) -> ParsedSetting<Vec<&'static str>> {
    move |value| {
        let items = list(value).ok().filter(|items| !items.is_empty());
        let chosen = items.and_then(|items| items.iter().map(|item| word(words)(&item.as_str().into()).ok()).collect());
        chosen.ok_or_else(|| format!("a list of some of {}", words.join(", ")))
    }
}

pub fn one_of<T: Copy>(choices: &[(&str, T)]) -> impl Fn(&Value) -> ParsedSetting<T> {
    let expected = format!("one of {}", choices.iter().map(|(word, _)| *word).collect::<Vec<_>>().join(", "));
    move |value| {
        scalar(value, &expected, |text| Some(choices.iter().find(|(word, _)| word.eq_ignore_ascii_case(text))?.1))
    }
}

/// The word `auto` leaves the choice to the broker.
pub fn or_auto<T>(parse: impl Fn(&Value) -> ParsedSetting<T>) -> impl Fn(&Value) -> ParsedSetting<Option<T>> {
    move |value| {
        one_of(&[("auto", ())])(value)
            .map(|()| None)
            .or_else(|_| parse(value).map(Some).map_err(|expected| format!("auto or {expected}")))
    }
}

/// Empty text stands for none.
pub fn optional<T>(parse: impl Fn(&Value) -> ParsedSetting<T>) -> impl Fn(&Value) -> ParsedSetting<Option<T>> {
    move |value| if value.to_string().trim().is_empty() { Ok(None) } else { parse(value).map(Some) }
}

pub fn node_name(value: &Value) -> ParsedSetting<String> {
    scalar(value, "a name of 1 to 255 bytes with no spaces", |name| is_node_name(name).then(|| name.into()))
}

/// Without the space around it, such as the newline at the end of a file that it was read from.
pub fn secret(value: &Value) -> ParsedSetting<String> {
    const SHORTEST: usize = 16;
    let expected = format!("at least {SHORTEST} characters, such as the output of `head -c 24 /dev/urandom | base64`");
    scalar(value, &expected, |text| (text.chars().count() >= SHORTEST).then(|| text.into()))
}

pub fn endpoint(value: &Value) -> ParsedSetting<NodeAddress> {
    scalar(value, "HOST or HOST:PORT", NodeAddress::parse)
}

pub fn endpoints(value: &Value) -> ParsedSetting<Vec<NodeAddress>> {
    let endpoints = list(value).ok().and_then(|items| items.iter().map(|item| NodeAddress::parse(item)).collect());
    endpoints.ok_or_else(|| "a list of HOST or HOST:PORT".into())
}

pub fn election_timeout(value: &Value) -> ParsedSetting<Millis> {
    millis(value)
        .ok()
        .filter(|millis| (120..=60_000).contains(&millis.get()))
        .ok_or_else(|| "a time from 120ms to 1m".into())
}
