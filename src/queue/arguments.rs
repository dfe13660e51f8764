//! The arguments of `queue.declare`: which queue types take each, what values it may have, and
//! how a redeclaration is compared.

use std::num::IntErrorKind;

use super::QueueType::{self, Classic, Quorum, Stream};
use super::{ArgumentError, ValueProblem};
use crate::message::{Table, Value};
use crate::resource::Resource;
use crate::time::Millis;

/// Ten years: the longest time that an argument, an expiration or a delay may give.
pub const MAX_TIME: Millis = Millis::new(315_360_000_000);

#[derive(Clone, Copy)]
enum Check {
    Any,
    Count,
    Positive,
    Time,
    PositiveTime,
    Priority,
    Version,
    Flag,
    Text,
    Name,
    Age,
    Ladder,
    Mode,
    /// As `Positive`, `PositiveTime` and `Flag`, but also as text, which RabbitMQ's deduplication plugin takes.
    CacheSize,
    CacheTime,
    Switch,
    /// One of some words, or else it has this problem.
    Word(&'static [&'static str], &'static ValueProblem),
}

const ALL: &[QueueType] = &[Classic, Quorum, Stream];
const QUEUES: &[QueueType] = &[Classic, Quorum];
const LOCATORS: &[&str] = &["client-local", "balanced", "random", "least-leaders"];
const OVERFLOWS: &[&str] = &["drop-head", "reject-publish", "reject-publish-dlx"];
const RETRY_TYPES: &[&str] = &["all", "failed", "returned", "disabled"];

/// Every argument that is checked and compared. Others are kept and ignored.
const ARGUMENTS: &[(&str, &[QueueType], Check)] = &[
    ("x-expires", QUEUES, Check::PositiveTime),
    ("x-message-ttl", QUEUES, Check::Time),
    ("x-dead-letter-exchange", QUEUES, Check::Text),
    ("x-dead-letter-routing-key", QUEUES, Check::Text),
    (
        "x-dead-letter-strategy",
        &[Quorum],
        Check::Word(&["at-most-once", "at-least-once"], &ValueProblem::UnknownDeadLetterStrategy),
    ),
    ("x-max-length", QUEUES, Check::Count),
    ("x-max-length-bytes", ALL, Check::Count),
    ("x-max-in-memory-length", &[Quorum], Check::Count),
    ("x-max-in-memory-bytes", &[Quorum], Check::Count),
    ("x-max-priority", &[Classic], Check::Priority),
    ("x-overflow", QUEUES, Check::Word(OVERFLOWS, &ValueProblem::UnknownOverflow)),
    ("x-queue-mode", &[Classic], Check::Mode),
    ("x-queue-version", &[Classic], Check::Version),
    ("x-single-active-consumer", QUEUES, Check::Flag),
    ("x-delivery-limit", QUEUES, Check::Any),
    ("x-quorum-initial-group-size", &[Quorum], Check::Positive),
    ("x-max-age", &[Stream], Check::Age),
    ("x-stream-max-segment-size-bytes", &[Stream], Check::Count),
    ("x-initial-cluster-size", &[Stream], Check::Positive),
    ("x-queue-master-locator", &[Classic], Check::Any),
    ("x-queue-leader-locator", ALL, Check::Word(LOCATORS, &ValueProblem::UnknownLocator)),
    ("x-delayed-retry-type", QUEUES, Check::Word(RETRY_TYPES, &ValueProblem::UnknownRetryType)),
    ("x-delayed-retry-min", QUEUES, Check::Time),
    ("x-delayed-retry-max", QUEUES, Check::Time),
    ("x-retry-delays", QUEUES, Check::Ladder),
    ("x-message-deduplication", ALL, Check::Switch),
    ("x-deduplicate-by", ALL, Check::Name),
    ("x-cache-ttl", ALL, Check::CacheTime),
    ("x-cache-size", ALL, Check::CacheSize),
    ("x-message-groups", QUEUES, Check::Flag),
    ("x-group-header", QUEUES, Check::Name),
];

impl Check {
    fn apply(self, value: Value<'_>) -> Result<(), ValueProblem> {
        let wrong_type = || ValueProblem::WrongType { type_name: value.type_name() };
        let text = || value.as_text().ok_or_else(wrong_type);
        let count = || match value.as_integer() {
            None => Err(ValueProblem::NotInteger { type_name: value.type_name() }),
            Some(number @ ..0) => Err(ValueProblem::Negative(number)),
            Some(number) => Ok(number as u64),
        };
        let unless = |fine: bool, problem| if fine { Ok(()) } else { Err(problem) };
        match self {
            Self::Any => Ok(()),
            Self::Count => count().map(drop),
            Self::Positive => unless(count()? > 0, ValueProblem::Zero),
            Self::Time => unless(count()? <= MAX_TIME.get(), ValueProblem::TimeTooLong(count()?)),
            Self::PositiveTime => Self::Positive.apply(value).and(Self::Time.apply(value)),
            Self::Priority => unless(count()? <= 255, ValueProblem::PriorityTooHigh(count()?)),
            Self::Version => unless(matches!(count()?, 1 | 2), ValueProblem::UnknownQueueVersion(count()?)),
            Self::Flag => unless(matches!(value, Value::Bool(_)), wrong_type()),
            Self::CacheSize => Self::Positive.apply(digits(value).map_or(value, Value::I64)),
            Self::CacheTime => Self::PositiveTime.apply(digits(value).map_or(value, Value::I64)),
            Self::Switch => unless(switch(value).is_some(), wrong_type()),
            Self::Text => text().map(drop),
            Self::Name => unless(matches!(text()?.len(), 1..=255) && value.as_str().is_some(), ValueProblem::NotAName),
            Self::Age => text().and(unless(value.as_str().and_then(parse_age).is_some(), ValueProblem::NotAnAge)),
            Self::Ladder => unless(parse_ladder(value).is_some(), ValueProblem::NotDelays),
            Self::Mode => {
                unless(matches!(text()?, b"default" | b"lazy"), ValueProblem::UnknownQueueMode(value.to_string()))
            }
            Self::Word(words, problem) => {
                text().and(unless(words.iter().any(|word| value == Value::text(word)), problem.clone()))
            }
        }
    }
}

/// What stands for no delivery limit, beside a negative number.
pub const UNLIMITED: &str = "unlimited";

/// A value as limits are compared. A negative number or [`UNLIMITED`] is above them all.
pub fn as_limit(value: Value<'_>) -> u64 {
    value.as_integer().map_or(u64::MAX, |limit| limit as u64)
}

/// A whole number that is written as text. One that is too long for 64 bits counts as the nearest that is not.
pub fn digits(value: Value<'_>) -> Option<i64> {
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
        other => other.as_integer().or_else(|| digits(other)),
    }
}

/// A boolean, or one that is written as text.
pub fn switch(value: Value<'_>) -> Option<bool> {
    match value {
        Value::Bool(on) => Some(on),
        Value::Text(text) if text.eq_ignore_ascii_case(b"true") => Some(true),
        Value::Text(text) if text.eq_ignore_ascii_case(b"false") => Some(false),
        _ => None,
    }
}

/// Checks the value of one argument, whatever it is on. An unknown name passes.
pub fn check_value(name: &str, value: Value<'_>) -> Result<(), ValueProblem> {
    ARGUMENTS.iter().find(|(known, ..)| *known == name).map_or(Ok(()), |(_, _, check)| check.apply(value))
}

pub fn is_known(name: &str) -> bool {
    ARGUMENTS.iter().any(|(known, ..)| *known == name)
}

/// Whether queues of this type take the argument.
pub fn applies(name: &str, kind: QueueType) -> bool {
    ARGUMENTS.iter().find(|(known, ..)| *known == name).is_none_or(|(_, kinds, _)| kinds.contains(&kind))
}

/// Checks an argument that names an exchange or a queue.
pub fn check_reference(name: &'static str, arguments: Table<'_>, what: &Resource) -> Result<(), ArgumentError> {
    match arguments.get(name).filter(|value| value.as_str().is_none()) {
        Some(value) => {
            Err(ArgumentError::InvalidReference { name, resource: what.clone(), type_name: value.type_name() })
        }
        None => Ok(()),
    }
}

/// The type that `arguments` ask for, if they do.
pub fn queue_type(arguments: Table<'_>, what: &Resource) -> Result<Option<QueueType>, ArgumentError> {
    match arguments.get("x-queue-type") {
        None | Some(Value::Text(b"undefined") | Value::Void) => Ok(None),
        Some(value) => match value.as_str().and_then(QueueType::from_name) {
            None => Err(ValueProblem::UnknownQueueType(value.to_string()).of("x-queue-type", what)),
            kind => Ok(kind),
        },
    }
}

/// Checks the arguments of a new queue.
pub fn check(kind: QueueType, arguments: Table<'_>, what: &Resource) -> Result<(), ArgumentError> {
    check_reference("x-dead-letter-exchange", arguments, what)?;
    for &(name, kinds, check) in ARGUMENTS {
        let Some(value) = arguments.get(name) else { continue };
        if !kinds.contains(&kind) {
            return Err(ArgumentError::WrongQueueType { name, queue: what.clone(), kind });
        }
        let is_limit = value.as_integer().is_some() || value == Value::text(UNLIMITED);
        let check = if (name, kind) == ("x-delivery-limit", Classic) && !is_limit { Check::Count } else { check };
        check.apply(value).map_err(|problem| problem.of(name, what))?;
    }
    let has = |name| arguments.get(name).is_some();
    let number = |name| arguments.get(name).and_then(|value| value.as_integer());
    if has("x-dead-letter-routing-key") && !has("x-dead-letter-exchange") {
        return Err(ValueProblem::NoDeadLetterExchange.of("x-dead-letter-routing-key", what));
    }
    if number("x-delayed-retry-min").zip(number("x-delayed-retry-max")).is_some_and(|(min, max)| max < min) {
        return Err(ValueProblem::BelowRetryMinimum.of("x-delayed-retry-max", what));
    }
    if number("x-stream-max-segment-size-bytes").is_some_and(|size| size > 3_000_000_000) {
        return Err(ArgumentError::SegmentTooLarge);
    }
    if kind == Stream && number("x-stream-filter-size-bytes").is_some_and(|size| !(16..=255).contains(&size)) {
        return Err(ArgumentError::FilterSizeOutOfRange);
    }
    Ok(())
}

/// Compares a redeclaration's arguments with those of a queue of type `kind`.
pub fn check_equivalent(
    kind: QueueType,
    current: Table<'_>,
    received: Table<'_>,
    what: &Resource,
) -> Result<(), ArgumentError> {
    let mut names = ARGUMENTS.iter().filter(|(_, kinds, _)| kinds.contains(&kind));
    names.try_for_each(|(name, ..)| check_same(name, current.get(name), received.get(name), what))
}

/// Compares one argument or flag of a redeclaration.
pub fn check_same(
    name: &'static str,
    current: Option<Value<'_>>,
    received: Option<Value<'_>>,
    what: &Resource,
) -> Result<(), ArgumentError> {
    match (received, current) {
        (None, None) => Ok(()),
        (Some(one), Some(other)) if one.equivalent(&other) || is_same_however_spelt(name, one, other) => Ok(()),
        _ => Err(ArgumentError::Inequivalent {
            name,
            resource: what.clone(),
            received: received.map(Into::into),
            current: current.map(Into::into),
        }),
    }
}

fn is_same_however_spelt(name: &str, one: Value<'_>, other: Value<'_>) -> bool {
    match name {
        "x-cache-ttl" | "x-cache-size" => any_number(one).is_some() && any_number(one) == any_number(other),
        "x-message-deduplication" => switch(one).is_some() && switch(one) == switch(other),
        _ => false,
    }
}

const SECOND: u64 = 1000;
const MINUTE: u64 = 60 * SECOND;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// A whole number followed by one of `units`.
fn parse_span(text: &str, units: &[(&str, u64)]) -> Option<Millis> {
    let (number, unit) = text.split_at(text.find(|letter: char| !letter.is_ascii_digit()).unwrap_or(text.len()));
    number.parse::<u64>().ok()?.checked_mul(units.iter().find(|(name, _)| *name == unit)?.1).map(Millis::new)
}

/// A stream's age, such as `7D`.
pub fn parse_age(text: &str) -> Option<Millis> {
    let units = [("s", SECOND), ("m", MINUTE), ("h", HOUR), ("D", DAY), ("M", 30 * DAY), ("Y", 365 * DAY)];
    parse_span(text, &units).filter(|age| *age > Millis::ZERO)
}

/// The steps of `x-retry-delays`.
pub fn parse_ladder(value: Value<'_>) -> Option<Vec<Millis>> {
    let units = [("", 1), ("ms", 1), ("s", SECOND), ("m", MINUTE), ("h", HOUR), ("d", DAY)];
    let steps: Vec<Millis> = match value {
        Value::Array(steps) => {
            steps.iter().map(|step| step.as_integer()?.try_into().ok().map(Millis::new)).collect::<Option<_>>()?
        }
        text => {
            let text = text.as_str()?.to_ascii_lowercase();
            let words =
                text.split(|letter: char| letter.is_whitespace() || letter == ',').filter(|word| !word.is_empty());
            words.map(|word| parse_span(word, &units)).collect::<Option<_>>()?
        }
    };
    (!steps.is_empty() && steps.iter().all(|step| *step <= MAX_TIME)).then_some(steps)
}
