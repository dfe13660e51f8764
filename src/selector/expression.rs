//! A compiled selector. A chain of operators is a list, so the tree is only as deep as the text nests.

use super::field::MessageField;
use super::like::LikePattern;
use super::scalar::{Comparison, Number, Operator};

/// The language that an expression was written in. They differ in what they make of values of different types.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dialect {
    /// JMS's selectors, which read a text as a number or a boolean where one is needed, as RocketMQ's do.
    Jms,
    /// AMQP's filter expressions. Values of different types are unequal, and neither is less than the other.
    AmqpSql,
    /// What RabbitMQ's JMS client compiles. Values of different types are in Erlang's order: numbers, booleans, texts.
    ErlangTerm,
}

#[derive(Clone, Debug)]
pub enum Expression {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<[u8]>),
    Field(MessageField),
    /// Milliseconds since 1970.
    Now,
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Box<Self>, Comparison, Box<Self>),
    /// The value, its least and its most.
    Between(Box<[Self; 3]>),
    In(Box<Self>, Vec<Self>),
    /// Also `CONTAINS`, `STARTSWITH` and `ENDSWITH`.
    Like(Box<Self>, Box<LikePattern>),
    IsNull(Box<Self>),
    /// True of an application property that is null, too.
    IsPresent(MessageField),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

impl Expression {
    /// Whether some message could make this true or false.
    pub fn can_be_condition(&self) -> bool {
        match self {
            Self::Field(field) => field.key().is_some(),
            _ => !matches!(self, Self::Number(_) | Self::Text(_) | Self::Now | Self::Arithmetic(..)),
        }
    }

    /// Calls `visitor` with this expression and every one inside it.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        match self {
            Self::Null
            | Self::Bool(_)
            | Self::Number(_)
            | Self::Text(_)
            | Self::Field(_)
            | Self::Now
            | Self::IsPresent(_) => {}
            Self::Arithmetic(first, steps) => {
                first.visit(visitor);
                for (_, operand) in steps {
                    operand.visit(visitor);
                }
            }
            Self::Compare(left, _, right) => {
                left.visit(visitor);
                right.visit(visitor);
            }
            Self::Between(operands) => Self::visit_all(&**operands, visitor),
            Self::In(value, list) => {
                value.visit(visitor);
                Self::visit_all(list, visitor);
            }
            Self::Like(inner, _) | Self::IsNull(inner) | Self::Not(inner) => inner.visit(visitor),
            Self::And(terms) | Self::Or(terms) => Self::visit_all(terms, visitor),
        }
    }

    fn visit_all<'a>(expressions: &'a [Self], visitor: &mut impl FnMut(&'a Self)) {
        for expression in expressions {
            expression.visit(visitor);
        }
    }

    /// The field that this expression reads itself.
    pub fn field(&self) -> Option<&MessageField> {
        if let Self::Field(field) | Self::IsPresent(field) = self { Some(field) } else { None }
    }

    pub fn patterns_for(&self, field: &MessageField) -> Vec<&LikePattern> {
        let mut patterns = Vec::new();
        self.visit(&mut |expression| {
            if let Self::Like(operand, pattern) = expression
                && matches!(&**operand, Self::Field(each) if each == field)
            {
                patterns.push(&**pattern);
            }
        });
        patterns
    }

    /// With a plus or a minus before it.
    pub fn signed(self, sign: Operator) -> Self {
        Self::Arithmetic(Self::Number(Number::Integer(0)).into(), vec![(sign, self)])
    }

    pub fn negated_if(self, negate: bool) -> Self {
        if negate { Self::Not(self.into()) } else { self }
    }
}
