//! A compiled selector. A chain of operators is a list, so the tree is only as deep as the text nests.

use super::like::LikePattern;
use super::scalar::{Comparison, Number, Operator};
use crate::message::Property;

const JMS_NAMES: [(&str, Property); 6] = [
    ("JMSPriority", Property::Priority),
    ("JMSMessageID", Property::MessageId),
    ("JMSCorrelationID", Property::CorrelationId),
    ("JMSType", Property::Type),
    ("JMSTimestamp", Property::Timestamp),
    ("JMSDeliveryMode", Property::DeliveryMode),
];

pub fn jms_name(property: Property) -> &'static str {
    JMS_NAMES.iter().find(|(_, each)| *each == property).map_or("", |(name, _)| name)
}

#[derive(Clone, Debug)]
pub enum Expression {
    Null,
    Bool(bool),
    Number(Number),
    Text(Box<[u8]>),
    Header(Box<[u8]>),
    Property(Property),
    Arithmetic(Box<Self>, Vec<(Operator, Self)>),
    Compare(Box<Self>, Comparison, Box<Self>),
    /// The value, its least and its most.
    Between(Box<[Self; 3]>),
    In(Box<Self>, Vec<Self>),
    /// Also `CONTAINS`, `STARTSWITH` and `ENDSWITH`.
    Like(Box<Self>, Box<LikePattern>),
    IsNull(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

impl Expression {
    /// A name written without quotes: one of JMS's names for a property, or else a header.
    pub fn named(name: &str) -> Self {
        match JMS_NAMES.iter().find(|(each, _)| *each == name) {
            Some((_, property)) => Self::Property(*property),
            None => Self::Header(name.as_bytes().into()),
        }
    }

    /// Whether some message could make this true or false.
    pub fn can_be_condition(&self) -> bool {
        !matches!(self, Self::Number(_) | Self::Text(_) | Self::Property(_) | Self::Arithmetic(..))
    }

    /// Calls `visitor` with this expression and every one inside it.
    pub fn visit<'a>(&'a self, visitor: &mut impl FnMut(&'a Self)) {
        visitor(self);
        match self {
            Self::Null | Self::Bool(_) | Self::Number(_) | Self::Text(_) | Self::Header(_) | Self::Property(_) => {}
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

    pub fn patterns_for_header(&self, name: &[u8]) -> Vec<&LikePattern> {
        let mut patterns = Vec::new();
        self.visit(&mut |expression| {
            if let Self::Like(operand, pattern) = expression
                && matches!(&**operand, Self::Header(header) if **header == *name)
            {
                patterns.push(&**pattern);
            }
        });
        patterns
    }

    pub fn negated_if(self, negate: bool) -> Self {
        if negate { Self::Not(self.into()) } else { self }
    }
}
