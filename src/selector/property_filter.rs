//! AMQP 1.0's property filters: a map of the values that a message's fields must have. Each compiles to a conjunction.

use super::expression::Expression;
use super::field::MessageField;
use super::like::LikePattern;
use super::scalar::{Comparison, Scalar};
use crate::message::amqp10::{AmqpProperty, AmqpValue};

const MAX_FIELDS: usize = 16;

pub fn properties(encoded: &[u8]) -> Result<Expression, String> {
    conjunction(encoded, |key, wanted| {
        let AmqpValue::Symbol(name) = key else { return Err("the name of a property must be a symbol".into()) };
        let known = AmqpProperty::ALL.into_iter().find(|(_, each)| each.as_bytes() == name);
        let (property, name) =
            known.ok_or_else(|| format!("'{:.40}' is not a property", name.escape_ascii().to_string()))?;
        if !can_have(property, wanted) {
            return Err(format!("the value for '{name}' has the wrong type"));
        }
        term(MessageField::Amqp(property), wanted)
    })
}

pub fn application_properties(encoded: &[u8]) -> Result<Expression, String> {
    conjunction(encoded, |key, wanted| match key {
        AmqpValue::String(name) => term(MessageField::ApplicationProperty(name.into()), wanted),
        _ => Err("the name of an application property must be a string".into()),
    })
}

fn conjunction(
    encoded: &[u8],
    term: impl Fn(AmqpValue<'_>, AmqpValue<'_>) -> Result<Expression, String>,
) -> Result<Expression, String> {
    match AmqpValue::parse(encoded).map_err(|error| error.to_string())? {
        AmqpValue::Map(map) if (1..=MAX_FIELDS).contains(&map.iter().count()) => {
            map.iter().map(|(key, wanted)| term(key, wanted)).collect::<Result<_, _>>().map(Expression::And)
        }
        _ => Err(format!("expected a map of 1 to {MAX_FIELDS} fields")),
    }
}

/// Whether `value` is of a type that the specification gives `property`.
fn can_have(property: AmqpProperty, value: AmqpValue<'_>) -> bool {
    use {AmqpProperty as P, AmqpValue as V};
    matches!(
        (property, value),
        (P::MessageId | P::CorrelationId, V::Ulong(_) | V::Uuid(_) | V::Binary(_) | V::String(_))
            | (P::UserId, V::Binary(_))
            | (P::To | P::Subject | P::ReplyTo | P::GroupId | P::ReplyToGroupId, V::String(_))
            | (P::ContentType | P::ContentEncoding, V::Symbol(_))
            | (P::AbsoluteExpiryTime | P::CreationTime, V::Timestamp(_))
            | (P::GroupSequence, V::Uint(_))
    )
}

fn term(field: MessageField, wanted: AmqpValue<'_>) -> Result<Expression, String> {
    if let AmqpValue::String(text @ [b'&', ..]) = wanted {
        let text = str::from_utf8(text).map_err(|error| error.to_string())?;
        let pattern = match text.split_at_checked(3) {
            Some(("&p:", prefix)) => LikePattern::joining(&[prefix, ""]),
            Some(("&s:", suffix)) => LikePattern::joining(&["", suffix]),
            _ if text.starts_with("&&") => LikePattern::joining(&[&text[1..]]),
            _ => return Err("a string that begins with & must begin with &p:, &s: or &&".into()),
        };
        return Ok(Expression::Like(Expression::Field(field).into(), pattern.into()));
    }
    let literal = match Scalar::of_amqp(wanted) {
        None => return Ok(Expression::IsPresent(field)),
        Some(Scalar::Compound) => return Ok(Expression::Bool(false)),
        Some(Scalar::Bool(truth)) => Expression::Bool(truth),
        Some(Scalar::Number(number)) => Expression::Number(number),
        Some(Scalar::Text(bytes)) => Expression::Text(bytes.into()),
        Some(Scalar::Uuid(bytes)) => Expression::Text(bytes.into()),
    };
    Ok(Expression::Compare(Expression::Field(field).into(), Comparison::Equal, literal.into()))
}
