//! A compiled selector. A chain of operators is a list, so the tree is only as deep as the text nests.

use super::like::Pattern;
use super::scalar::{Comparison, Number, Operator};
use crate::codec::Property;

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
    Like(Box<Self>, Box<Pattern>),
    IsNull(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

impl Expression {
    /// A name written without quotes: one of JMS's names for a property, or else a header.
    pub fn named(name: &str) -> Self {
        Self::Property(match name {
            "JMSPriority" => Property::Priority,
            "JMSMessageID" => Property::MessageId,
            "JMSCorrelationID" => Property::CorrelationId,
            "JMSType" => Property::Type,
            "JMSTimestamp" => Property::Timestamp,
            "JMSDeliveryMode" => Property::DeliveryMode,
            _ => return Self::Header(name.as_bytes().into()),
        })
    }

    /// Whether some message could make this true or false.
    pub fn can_be_condition(&self) -> bool {
        !matches!(self, Self::Number(_) | Self::Text(_) | Self::Property(_) | Self::Arithmetic(..))
    }

    pub fn negated_if(self, negate: bool) -> Self {
        if negate { Self::Not(self.into()) } else { self }
    }
}
