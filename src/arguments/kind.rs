//! The kinds of value that an argument can have, and the range of each.

use super::parse::{any_number, parse_age, parse_delays, parse_digits, parse_flag};
use super::{QueueType, ValueProblem};
use crate::message::Value;
use crate::time::Millis;

/// Ten years: the longest time that an argument, an expiration or a delay may give.
pub const MAX_TIME: Millis = Millis::new(315_360_000_000);
/// Stands for no limit, as a negative number does.
pub const UNLIMITED: &str = "unlimited";

#[derive(Clone, Copy)]
pub enum ArgumentKind {
    Any,
    Integer,
    /// An integer from 0.
    Count,
    /// A number of bytes from 0.
    Bytes,
    /// An integer from 1.
    Positive,
    /// An integer from 0 to 255.
    Priority,
    /// 1 or 2.
    Version,
    /// Any integer, or [`UNLIMITED`].
    Limit,
    /// Milliseconds from 0 to [`MAX_TIME`].
    Time,
    /// Milliseconds from 1 to [`MAX_TIME`].
    PositiveTime,
    /// Milliseconds from 0.
    UnboundedTime,
    Flag,
    /// RabbitMQ's deduplication plugin also takes its values written as text, so these three kinds do.
    PositiveOrText,
    PositiveTimeOrText,
    FlagOrText,
    Text,
    /// A string, or an array of strings.
    Texts,
    /// The name of a header or a queue: 1 to 255 bytes of UTF-8.
    Name,
    ExchangeName,
    /// A number and a unit, such as `7D`.
    Age,
    /// An array of milliseconds, or text such as `10s 1m`.
    Delays,
    QueueType,
    /// `first`, `last`, `next`, an offset, a timestamp or an age.
    StreamOffset,
    /// One of these words. The function gives the problem with any other.
    Word(&'static [&'static str], fn(Value<'_>) -> ValueProblem),
}

impl ArgumentKind {
    pub fn check(self, value: Value<'_>) -> Result<(), ValueProblem> {
        let text = || value.as_text().ok_or_else(|| wrong_type(value));
        let not_integer = || ValueProblem::NotInteger { type_name: value.type_name() };
        match self {
            Self::Any => Ok(()),
            Self::Integer => require(value.as_integer().is_some(), not_integer()),
            Self::Count | Self::Bytes | Self::UnboundedTime => count(value).map(drop),
            Self::Positive => require(count(value)? > 0, ValueProblem::Zero),
            Self::Priority => match count(value)? {
                0..=255 => Ok(()),
                priority => Err(ValueProblem::PriorityTooHigh(priority)),
            },
            Self::Version => match count(value)? {
                1 | 2 => Ok(()),
                version => Err(ValueProblem::UnknownQueueVersion(version)),
            },
            Self::Limit => require(value.as_integer().is_some() || value == Value::text(UNLIMITED), not_integer()),
            Self::Time => {
                let millis = count(value)?;
                require(millis <= MAX_TIME.get(), ValueProblem::TimeTooLong(millis))
            }
            Self::PositiveTime => {
                Self::Positive.check(value)?;
                Self::Time.check(value)
            }
            Self::Flag => require(matches!(value, Value::Bool(_)), wrong_type(value)),
            Self::PositiveOrText => Self::Positive.check(parse_digits(value).map_or(value, Value::I64)),
            Self::PositiveTimeOrText => Self::PositiveTime.check(parse_digits(value).map_or(value, Value::I64)),
            Self::FlagOrText => require(parse_flag(value).is_some(), wrong_type(value)),
            Self::Text | Self::ExchangeName => text().map(drop),
            Self::Texts => match value {
                Value::Array(items) => items.iter().try_for_each(|item| Self::Text.check(item)),
                _ => Self::Text.check(value),
            },
            Self::Name => {
                let fits = matches!(text()?.len(), 1..=255);
                require(fits && value.as_str().is_some(), ValueProblem::NotAName)
            }
            Self::Age => {
                text()?;
                require(value.as_str().and_then(parse_age).is_some(), ValueProblem::NotAnAge)
            }
            Self::Delays => require(parse_delays(value).is_some(), ValueProblem::NotDelays),
            // Some clients send one of these two when their user has chosen no type.
            Self::QueueType if matches!(value, Value::Void | Value::Text(b"undefined")) => Ok(()),
            Self::QueueType => match value.as_str().and_then(QueueType::from_name) {
                Some(_) => Ok(()),
                None => Err(ValueProblem::UnknownQueueType(value.to_string())),
            },
            Self::StreamOffset => match value {
                Value::Text(b"first" | b"last" | b"next") | Value::Timestamp(_) => Ok(()),
                _ if value.as_integer().is_some() || Self::Age.check(value).is_ok() => Ok(()),
                _ => Err(ValueProblem::NotAnOffset(value.into())),
            },
            Self::Word(words, problem) => {
                let text = text()?;
                if words.iter().any(|word| word.as_bytes() == text) { Ok(()) } else { Err(problem(value)) }
            }
        }
    }

    /// The number that a valid value stands for. An age is in milliseconds, and "no limit" is `None`.
    pub(super) fn number(self, value: Value<'_>) -> Option<u64> {
        match self {
            Self::Age => parse_age(value.as_str()?).map(Millis::get),
            _ => value.as_integer().or_else(|| parse_digits(value))?.try_into().ok(),
        }
    }

    /// Whether two values mean the same, though they may be written differently.
    pub(super) fn is_same(self, one: Value<'_>, other: Value<'_>) -> bool {
        match self {
            _ if one.equivalent(&other) => true,
            Self::PositiveOrText | Self::PositiveTimeOrText => {
                any_number(one).is_some() && any_number(one) == any_number(other)
            }
            Self::FlagOrText => parse_flag(one).is_some() && parse_flag(one) == parse_flag(other),
            _ => false,
        }
    }
}

pub(super) fn wrong_type(value: Value<'_>) -> ValueProblem {
    ValueProblem::WrongType { type_name: value.type_name() }
}

fn require(holds: bool, problem: ValueProblem) -> Result<(), ValueProblem> {
    if holds { Ok(()) } else { Err(problem) }
}

fn count(value: Value<'_>) -> Result<u64, ValueProblem> {
    let number = value.as_integer().ok_or(ValueProblem::NotInteger { type_name: value.type_name() })?;
    number.try_into().map_err(|_| ValueProblem::Negative(number))
}
