//! The ids that Qpid JMS shows for AMQP 1.0's, such as `ID:AMQP_ULONG:7` for the number 7.
//!
//! A selector that compares an id with such a text is given the id that the text stands for as well.

use super::expression::Expression;
use super::field::{JmsField, MessageField};
use super::literal::bytes_of_hex;
use super::scalar::Comparison;

/// The id as [`FilterInput::jms`](super::field::FilterInput::jms) has it, if `shown` is such a text.
fn stored_id(shown: &Expression) -> Option<Expression> {
    let Expression::Text(shown) = shown else { return None };
    let (kind, id) = str::from_utf8(shown).ok()?.strip_prefix("ID:AMQP_")?.split_once(':')?;
    let id = match kind {
        "NO_PREFIX" | "STRING" | "ULONG" => id.into(),
        "UUID" => format!("urn:uuid:{id}").into_bytes(),
        "BINARY" => bytes_of_hex(id)?,
        _ => return None,
    };
    Some(Expression::Text(id.into()))
}

fn is_id(expression: &Expression) -> bool {
    matches!(expression, Expression::Field(MessageField::Jms(JmsField::MessageId | JmsField::CorrelationId)))
}

pub fn comparison(left: Expression, comparison: Comparison, right: Expression) -> Expression {
    let is_spelt = |id, text| comparison.is_equality() && is_id(id) && stored_id(text).is_some();
    let (id, text) = if is_spelt(&left, &right) {
        (left, right)
    } else if is_spelt(&right, &left) {
        (right, left)
    } else {
        return Expression::Compare(left.into(), comparison, right.into());
    };
    membership(id, vec![text]).negated_if(comparison == Comparison::NotEqual)
}

pub fn membership(subject: Expression, mut list: Vec<Expression>) -> Expression {
    if is_id(&subject) {
        let stored: Vec<_> = list.iter().filter_map(stored_id).collect();
        list.extend(stored);
    }
    Expression::In(subject.into(), list)
}
