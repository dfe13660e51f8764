//! Every name that the broker reads, the values that are tried for it, and which of those it takes.

use lapin::types::AMQPValue::{self, *};
use lapin::types::DecimalValue as Decimal;

use crate::support::*;

const TEN_YEARS: i64 = 315_360_000_000;

pub fn values() -> Vec<AMQPValue> {
    let integers = [0, -1, i64::MIN, i64::MAX, TEN_YEARS, TEN_YEARS + 1].map(LongLongInt);
    let floats = [Double(f64::MAX), Double(f64::MIN), Double(f64::NAN), Float(f32::INFINITY)];
    let texts = [String::new(), "é".repeat(2100), "9".repeat(40), format!("{}s", u64::MAX / 1000)];
    let others = [
        LongString(vec![0xff, 0].into()),
        ByteArray(vec![0xff].into()),
        DecimalValue(Decimal { scale: u8::MAX, value: u32::MAX }),
        Timestamp(u64::MAX),
        Boolean(true),
        Void,
        FieldArray(Vec::new().into()),
        FieldArray(vec![LongLongInt(i64::MAX), LongLongInt(-1), Double(f64::NAN)].into()),
        FieldTable(table(&json!({ "": {} }))),
    ];
    integers.into_iter().chain(floats).chain(texts.map(|text| LongString(text.into()))).chain(others).collect()
}

/// Whether a value is taken. Any other is refused.
pub type Takes = fn(&AMQPValue) -> bool;

fn text_of(value: &AMQPValue) -> Option<&str> {
    str::from_utf8(value.as_long_string()?.as_bytes()).ok()
}

const ANY: Takes = |_| true;
/// It takes only some words or small numbers.
const NO_EXTREME: Takes = |_| false;
const FLAG: Takes = |value| matches!(value, Boolean(_));
const INTEGER: Takes = |value| matches!(value, LongLongInt(_));
const COUNT: Takes = |value| matches!(value, LongLongInt(0..));
const POSITIVE: Takes = |value| matches!(value, LongLongInt(1..));
const ZERO: Takes = |value| matches!(value, LongLongInt(0));
const TIME: Takes = |value| matches!(value, LongLongInt(0..=TEN_YEARS));
const POSITIVE_TIME: Takes = |value| matches!(value, LongLongInt(1..=TEN_YEARS));
const STRING: Takes = |value| matches!(value, LongString(_));
const TEXT: Takes = |value| text_of(value).is_some();
const NAME: Takes = |value| text_of(value).is_some_and(|text| (1..=255).contains(&text.len()));
const DIGITS: Takes = |value| text_of(value).is_some_and(|text| text.parse::<f64>().is_ok());
const AGE: Takes = |value| text_of(value).is_some_and(|text| text.ends_with('s'));
const ARRAY: Takes = |value| matches!(value, FieldArray(_));
const CACHE_SIZE: Takes = |value| POSITIVE(value) || DIGITS(value);
const SELECTOR: Takes = |value| text_of(value).is_some_and(|text| text.is_empty() || text.starts_with('é'));

/// A name, the types of queue or exchange that it is tried on, what it takes, and the JSON that switches it on.
pub type Row = (&'static str, &'static [&'static str], Takes, &'static str);

const CLASSIC: &[&str] = &["classic"];
const QUORUM: &[&str] = &["quorum"];
const STREAM: &[&str] = &["stream"];
const QUEUES: &[&str] = &["classic", "quorum"];
const ALL: &[&str] = &["classic", "quorum", "stream"];
const FANOUT: &[&str] = &["fanout"];
const DEAD_LETTERS: &str = r#"{"x-dead-letter-exchange": "amq.fanout"}"#;
const WINDOW: &str = r#"{"x-message-deduplication": true, "x-deduplicate-by": "id", "x-cache-size": 9}"#;
const RETRIES: &str = r#"{"x-delayed-retry-type": "all", "x-delayed-retry-min": 0}"#;
const CHECKS: &str = r#"{"x-transaction-check-queue": "sink", "x-transaction-timeout": 1}"#;

/// Arguments of queues that are also policy keys, with the same rule.
pub const QUEUE_SETTINGS: &[Row] = &[
    ("x-message-ttl", QUEUES, TIME, DEAD_LETTERS),
    ("x-expires", QUEUES, POSITIVE_TIME, DEAD_LETTERS),
    ("x-max-length", QUEUES, COUNT, DEAD_LETTERS),
    ("x-max-length-bytes", ALL, COUNT, "{}"),
    ("x-overflow", QUEUES, NO_EXTREME, "{}"),
    ("x-dead-letter-routing-key", QUEUES, STRING, DEAD_LETTERS),
    ("x-dead-letter-exchange", QUEUES, TEXT, "{}"),
    ("x-dead-letter-strategy", QUORUM, NO_EXTREME, DEAD_LETTERS),
    ("x-delivery-limit", CLASSIC, INTEGER, DEAD_LETTERS),
    ("x-queue-mode", CLASSIC, NO_EXTREME, "{}"),
    ("x-max-age", STREAM, AGE, "{}"),
    ("x-delayed-retry-type", CLASSIC, NO_EXTREME, RETRIES),
    ("x-delayed-retry-min", QUEUES, TIME, RETRIES),
    ("x-delayed-retry-max", QUEUES, TIME, RETRIES),
    ("x-retry-delays", CLASSIC, NO_EXTREME, "{}"),
    ("x-message-deduplication", ALL, FLAG, "{}"),
    ("x-deduplicate-by", CLASSIC, NAME, WINDOW),
    ("x-cache-ttl", ALL, POSITIVE_TIME, WINDOW),
    ("x-cache-size", ALL, CACHE_SIZE, WINDOW),
    ("x-message-groups", QUEUES, FLAG, "{}"),
    ("x-group-header", QUEUES, NAME, r#"{"x-message-groups": true}"#),
    ("x-queue-version", CLASSIC, NO_EXTREME, "{}"),
    ("x-queue-master-locator", CLASSIC, ANY, "{}"),
    ("x-queue-leader-locator", CLASSIC, NO_EXTREME, "{}"),
    ("x-max-in-memory-length", QUORUM, COUNT, "{}"),
    ("x-max-in-memory-bytes", QUORUM, COUNT, "{}"),
    ("x-initial-cluster-size", STREAM, POSITIVE, "{}"),
];

pub const QUEUE_ARGUMENTS: &[Row] = &[
    ("x-queue-type", CLASSIC, |value| matches!(value, Void), "{}"),
    ("x-max-priority", CLASSIC, ZERO, "{}"),
    ("x-single-active-consumer", QUEUES, FLAG, "{}"),
    ("x-delivery-limit", QUORUM, ANY, DEAD_LETTERS),
    ("x-consumer-timeout", CLASSIC, ANY, "{}"),
    ("x-quorum-initial-group-size", QUORUM, POSITIVE, "{}"),
    ("x-stream-max-segment-size-bytes", STREAM, ZERO, "{}"),
    ("x-stream-filter-size-bytes", STREAM, |value| !INTEGER(value), "{}"),
];

/// Arguments of exchanges that are also policy keys, with the same rule.
pub const EXCHANGE_SETTINGS: &[Row] = &[
    ("alternate-exchange", FANOUT, TEXT, "{}"),
    ("x-delayed-exchange", FANOUT, FLAG, "{}"),
    ("x-message-deduplication", FANOUT, FLAG, WINDOW),
    ("x-deduplicate-by", FANOUT, NAME, WINDOW),
    ("x-cache-ttl", FANOUT, POSITIVE_TIME, WINDOW),
    ("x-cache-size", FANOUT, CACHE_SIZE, WINDOW),
    ("x-transaction-check-queue", FANOUT, NAME, CHECKS),
    ("x-transaction-timeout", FANOUT, POSITIVE_TIME, CHECKS),
    ("x-transaction-check-interval", FANOUT, POSITIVE_TIME, CHECKS),
    ("x-transaction-check-limit", FANOUT, COUNT, CHECKS),
];

pub const EXCHANGE_ARGUMENTS: &[Row] = &[
    ("x-delayed-type", &["x-delayed-message"], NO_EXTREME, "{}"),
    ("hash-header", &["x-consistent-hash"], STRING, "{}"),
    ("hash-property", &["x-consistent-hash"], NO_EXTREME, "{}"),
];

/// Keys of policies for queues that have a rule of their own, as they are written.
pub const POLICY_KEYS: &[Row] = &[
    ("delivery-limit", QUORUM, INTEGER, "{}"),
    ("consumer-timeout", QUEUES, POSITIVE, "{}"),
    ("target-group-size", QUORUM, POSITIVE, "{}"),
    ("stream-filter-size-bytes", STREAM, POSITIVE, "{}"),
    ("stream-max-segment-size-bytes", STREAM, COUNT, "{}"),
    ("x-message-deduplication", CLASSIC, FLAG, "{}"),
    ("x-cache-ttl", CLASSIC, POSITIVE_TIME, WINDOW),
    ("x-cache-size", CLASSIC, CACHE_SIZE, WINDOW),
    ("x-cache-persistence", CLASSIC, NO_EXTREME, WINDOW),
];

pub const CONSUMER_ARGUMENTS: &[Row] = &[
    ("x-priority", QUEUES, INTEGER, "{}"),
    ("x-consumer-timeout", CLASSIC, ANY, "{}"),
    ("x-filter-jms-selector", &["classic", "stream"], SELECTOR, "{}"),
    ("x-filter-tags", &["classic", "stream"], TEXT, "{}"),
    ("x-stream-offset", STREAM, |value| INTEGER(value) || AGE(value) || matches!(value, Timestamp(_)), "{}"),
    ("x-stream-filter", STREAM, |value| STRING(value) || *value == FieldArray(Vec::new().into()), "{}"),
    ("x-stream-match-unfiltered", STREAM, FLAG, r#"{"x-stream-filter": "a"}"#),
];

pub const BINDING_ARGUMENTS: &[Row] = &[
    ("x-match", &["headers"], NO_EXTREME, "{}"),
    ("id", &["headers"], ANY, "{}"),
    ("x-filter-jms-selector", FANOUT, SELECTOR, "{}"),
    ("x-filter-tags", FANOUT, TEXT, "{}"),
];

const IS_TOO_FAR: Takes = |value| match value {
    LongLongInt(number) => *number > TEN_YEARS,
    Double(number) => *number > 0.0,
    other => matches!(other, Float(_)) || DIGITS(other),
};
const IS_PAST: Takes = |value| matches!(value, LongLongInt(..1_000_000_000_000) | Double(..0.0));
const NUMBER: Takes = |value| matches!(value, LongLongInt(_) | Double(_) | Float(_)) || DIGITS(value);

/// A header, what it takes, and the headers that go with it.
pub const HEADERS: &[(&str, Takes, &str)] = &[
    ("CC", ARRAY, "{}"),
    ("BCC", ARRAY, "{}"),
    ("x-delay", |value| !IS_TOO_FAR(value), "{}"),
    ("x-deliver-at", IS_PAST, "{}"),
    ("x-delay-level", NO_EXTREME, "{}"),
    ("x-deduplication-header", ANY, "{}"),
    ("x-cache-ttl", |value| NUMBER(value) || *value == Void, r#"{"x-deduplication-header": 1}"#),
    ("x-transaction", NO_EXTREME, r#"{"x-transaction-id": "a"}"#),
    ("x-transaction-id", |value| STRING(value) && text_of(value) != Some(""), r#"{"x-transaction": "prepare"}"#),
    ("x-transaction-checks", ANY, r#"{"x-transaction": "prepare", "x-transaction-id": "a"}"#),
    ("x-group-id", ANY, "{}"),
    ("JMSXGroupID", ANY, "{}"),
    ("x-death", ANY, "{}"),
    ("x-delivery-count", ANY, "{}"),
    ("x-stream-offset", ANY, "{}"),
    ("x-stream-filter-value", ANY, "{}"),
    ("TAGS", ANY, "{}"),
    // Selectors, a headers exchange and a hashing exchange read this one.
    ("id", ANY, "{}"),
];
