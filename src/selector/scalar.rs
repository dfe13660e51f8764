//! The values that a selector computes with, and how they compare. `None` is SQL's unknown throughout.

use std::cmp::Ordering;

use crate::message::Value;

#[derive(Clone, Copy, Debug)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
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

#[derive(Clone, Copy, Debug)]
pub enum Number {
    Integer(i64),
    Float(f64),
}

impl Number {
    pub fn parse(text: &str) -> Option<Self> {
        text.parse().map(Self::Integer).ok().or_else(|| Self::finite(text.parse().ok()?))
    }

    /// The number that a text spells, with any space around it.
    pub fn read(text: &[u8]) -> Option<Self> {
        Self::parse(str::from_utf8(text).ok()?.trim())
    }

    fn finite(float: f64) -> Option<Self> {
        float.is_finite().then_some(Self::Float(float))
    }

    fn as_float(self) -> f64 {
        match self {
            Self::Integer(integer) => integer as f64,
            Self::Float(float) => float,
        }
    }

    /// Two integers give an integer, as in Java, unless that overflows. Division by zero is unknown.
    pub fn apply(self, operator: Operator, other: Self) -> Option<Self> {
        if let (Self::Integer(left), Self::Integer(right)) = (self, other)
            && let Some(exact) = match operator {
                Operator::Add => left.checked_add(right),
                Operator::Subtract => left.checked_sub(right),
                Operator::Multiply => left.checked_mul(right),
                Operator::Divide => left.checked_div(right),
            }
        {
            return Some(Self::Integer(exact));
        }
        let left = self.as_float();
        let right = other.as_float();
        Self::finite(match operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
        })
    }

    #[inline]
    fn order(self, other: Self) -> Option<Ordering> {
        match (self, other) {
            (Self::Integer(left), Self::Integer(right)) => Some(left.cmp(&right)),
            _ => self.as_float().partial_cmp(&other.as_float()),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub enum Scalar<'a> {
    Bool(bool),
    Number(Number),
    Text(&'a [u8]),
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
            Value::Timestamp(seconds) => Number::Integer(seconds.saturating_mul(1000).try_into().unwrap_or(i64::MAX)),
            integer => Number::Integer(integer.as_integer()?),
        }))
    }

    /// The number that this is, or that `read` finds in its text.
    #[inline]
    pub fn as_number(self, read: impl Fn(&'a [u8]) -> Option<Number>) -> Option<Number> {
        match self {
            Self::Number(number) => Some(number),
            Self::Text(bytes) => read(bytes),
            Self::Bool(_) | Self::Compound => None,
        }
    }

    /// As in RocketMQ, any text other than `true` is false.
    fn as_bool(self) -> Option<bool> {
        match self {
            Self::Bool(truth) => Some(truth),
            Self::Text(bytes) => Some(bytes.eq_ignore_ascii_case(b"true")),
            Self::Number(_) | Self::Compound => None,
        }
    }

    #[inline]
    fn order_as_numbers(self, other: Self, read: impl Fn(&'a [u8]) -> Option<Number>) -> Option<Ordering> {
        self.as_number(&read)?.order(other.as_number(&read)?)
    }

    #[inline]
    pub fn compare(
        self,
        comparison: Comparison,
        other: Self,
        read: impl Fn(&'a [u8]) -> Option<Number>,
    ) -> Option<bool> {
        let is_equality = matches!(comparison, Comparison::Equal | Comparison::NotEqual);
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
        Some(match comparison {
            Comparison::Equal => order.is_eq(),
            Comparison::NotEqual => order.is_ne(),
            Comparison::Less => order.is_lt(),
            Comparison::AtMost => order.is_le(),
            Comparison::Greater => order.is_gt(),
            Comparison::AtLeast => order.is_ge(),
        })
    }
}
