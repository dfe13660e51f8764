//! The values that a selector computes with, and how they compare. `None` is SQL's unknown throughout.

use std::cmp::Ordering;

use super::expression::Dialect;
use crate::message::Value;
use crate::message::amqp10::AmqpValue;

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl Operator {
    /// The two of a sum, and then the two of a product.
    pub const OF_JMS: [(&'static str, Self); 4] =
        [("+", Self::Add), ("-", Self::Subtract), ("*", Self::Multiply), ("/", Self::Divide)];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

impl Comparison {
    #[inline]
    pub fn is_equality(self) -> bool {
        matches!(self, Self::Equal | Self::NotEqual)
    }

    #[inline]
    fn holds_for(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::AtMost => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::AtLeast => order.is_ge(),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i64),
    /// An integer above the greatest `i64`, as AMQP 1.0's `ulong` can be.
    Unsigned(u64),
    Float(f64),
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        let exact = text.parse().map(Self::Integer).or_else(|_| text.parse().map(Self::Unsigned));
        exact.ok().or_else(|| Self::finite(text.parse().ok()?))
    }

    /// The number that a text spells, with any space around it.
    pub fn read(text: &[u8]) -> Option<Self> {
        Self::parse(str::from_utf8(text).ok()?.trim())
    }

    /// A time of AMQP 0-9-1, in milliseconds.
    pub fn of_seconds(seconds: u64) -> Self {
        Self::Integer(seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX))
    }

    fn exact(integer: i128) -> Option<Self> {
        integer.try_into().map(Self::Integer).or_else(|_| integer.try_into().map(Self::Unsigned)).ok()
    }

    fn as_exact(self) -> Option<i128> {
        match self {
            Self::Integer(integer) => Some(integer.into()),
            Self::Unsigned(integer) => Some(integer.into()),
            Self::Float(_) => None,
        }
    }

    fn finite(float: f64) -> Option<Self> {
        float.is_finite().then_some(Self::Float(float))
    }

    fn as_float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Unsigned(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    /// Two integers give an integer, unless that overflows. Only in JMS is that so of a quotient, as it is in Java.
    /// Division by zero is unknown.
    pub fn apply(self, operator: Operator, other: Self, dialect: Dialect) -> Option<Self> {
        if let Some((left, right)) = self.as_exact().zip(other.as_exact())
            && let Some(exact) = match operator {
                Operator::Add => left.checked_add(right),
                Operator::Subtract => left.checked_sub(right),
                Operator::Multiply => left.checked_mul(right),
                Operator::Divide => left.checked_div(right).filter(|_| dialect == Dialect::Jms),
                Operator::Remainder => left.checked_rem(right),
            }
            && let Some(exact) = Self::exact(exact)
        {
            return Some(exact);
        }
        let left = self.as_float();
        let right = other.as_float();
        Self::finite(match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
            Operator::Remainder => return None,
        })
    }

    #[inline]
    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            (Self::Float(_), _) | (_, Self::Float(_)) => self.as_float().partial_cmp(&other.as_float()),
            _ => Some(self.as_exact().cmp(&other.as_exact())),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    Bool(bool),
    Number(Number),
    Text(&'a [u8]),
    /// It compares as its bytes do.
    Uuid([u8; 16]),
    /// An array or a table: not null, but comparable with nothing.
    Compound,
}

impl<'a> Scalar<'a> {
    #[inline]
    pub fn of(value: Value<'a>) -> Option<Self> {
        Some(Self::Number(match value {
            Value::Void => return None,
            Value::Bool(truth) => return Some(Self::Bool(truth)),
            Value::Text(bytes) | Value::Bytes(bytes) => return Some(Self::Text(bytes)),
            Value::Array(_) | Value::Table(_) => return Some(Self::Compound),
            Value::F32(float) => Number::Float(float.into()),
            Value::F64(float) => Number::Float(float),
            // Clients write the digits of a negative decimal as a signed integer.
            Value::Decimal { scale, digits } => Number::Float(f64::from(digits as i32) / 10f64.powi(scale.into())),
            Value::Timestamp(seconds) => Number::of_seconds(seconds),
            integer => Number::Integer(integer.as_integer()?),
        }))
    }

    #[inline]
    pub fn of_amqp(value: AmqpValue<'a>) -> Option<Self> {
        Some(match value {
            AmqpValue::Null => return None,
            AmqpValue::Bool(truth) => Self::Bool(truth),
            AmqpValue::String(bytes) | AmqpValue::Symbol(bytes) | AmqpValue::Binary(bytes) => Self::Text(bytes),
            AmqpValue::Uuid(bytes) => Self::Uuid(bytes),
            AmqpValue::Float(float) => Self::Number(Number::Float(float.into())),
            AmqpValue::Double(float) => Self::Number(Number::Float(float)),
            AmqpValue::Timestamp(millis) => Self::Number(Number::Integer(millis)),
            AmqpValue::Char(code) => Self::Number(Number::Integer(code.into())),
            AmqpValue::Ulong(integer) => Self::Number(Number::exact(integer.into())?),
            other => other.as_integer().map_or(Self::Compound, |integer| Self::Number(Number::Integer(integer))),
        })
    }

    fn as_bytes(&self) -> Option<&[u8]> {
        match self {
            Self::Text(bytes) => Some(bytes),
            Self::Uuid(bytes) => Some(bytes),
            Self::Bool(_) | Self::Number(_) | Self::Compound => None,
        }
    }

    /// The number that this is, or that `read` finds in its text.
    #[inline]
    pub fn as_number(self, read: impl Fn(&'a [u8]) -> Option<Number>) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(bytes) => read(bytes),
            Self::Bool(_) | Self::Uuid(_) | Self::Compound => None,
        }
    }

    /// As in RocketMQ, any text other than `true` is false.
    fn as_bool(self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(truth),
            Self::Text(bytes) => Some(bytes.eq_ignore_ascii_case(b"true")),
            Self::Number(_) | Self::Uuid(_) | Self::Compound => None,
        }
    }

    #[inline]
    fn order_as_numbers(self, other: Self, read: impl Fn(&'a [u8]) -> Option<Number>) -> Option<Ordering> {
        self.as_number(&read)?.order(other.as_number(&read)?)
    }

    /// The comparison of [`Dialect::Jms`].
    #[inline]
    pub fn compare_converting(
        self,
        comparison: Comparison,
        other: Self,
        read: impl Fn(&'a [u8]) -> Option<Number>,
    ) -> Option<bool> {
        let is_equality = comparison.is_equality();
        let order = match (self, other) {
            (Self::Number(left), Self::Number(right)) => left.order(right)?,
            (Self::Text(left), Self::Text(right)) if is_equality => {
                return Some((left == right) == (comparison == Comparison::Equal));
            }
            // RocketMQ's properties are all text, so it orders two of them as the numbers that they spell.
            (Self::Text(left), Self::Text(right)) => {
                self.order_as_numbers(other, read).unwrap_or_else(|| left.cmp(right))
            }
            (Self::Bool(_), _) | (_, Self::Bool(_)) if is_equality => self.as_bool()?.cmp(&other.as_bool()?),
            _ => self.order_as_numbers(other, read)?,
        };
        Some(comparison.holds_for(order))
    }

    /// The comparison of the other dialects.
    pub fn compare_strictly(self, comparison: Comparison, other: Self, dialect: Dialect) -> Option<bool> {
        let rank = |scalar| match scalar {
            Self::Number(_) => Some(0),
            Self::Bool(_) => Some(1),
            Self::Text(_) | Self::Uuid(_) => Some(2),
            Self::Compound => None,
        };
        let orders_any = comparison.is_equality() || dialect == Dialect::ErlangTerm;
        let order = match (self, other, self.as_bytes().zip(other.as_bytes())) {
            (Self::Number(left), Self::Number(right), _) => left.order(right)?,
            (_, _, Some((left, right))) => left.cmp(right),
            _ if !orders_any => return Some(false),
            (Self::Bool(left), Self::Bool(right), _) => left.cmp(&right),
            _ => rank(self)?.cmp(&rank(other)?),
        };
        Some(comparison.holds_for(order))
    }
}
