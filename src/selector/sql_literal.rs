//! The literals and the names of AMQP's SQL filters. Each parser here skips the space before its word.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{tag, take_while, take_while1};
use nom::character::complete::{char, digit1, one_of, satisfy};
use nom::combinator::{opt, recognize, value};
use nom::multi::many0;
use nom::sequence::{preceded, terminated};

use super::expression::{Dialect, Expression};
use super::field::{JmsField, MessageField};
use super::literal::{Parsed, RESERVED, bytes_of_hex, expect, failure, quoted, symbol};
use super::scalar::Number;
use crate::message::amqp10::AmqpProperty;

/// Besides those of JMS, of which `BETWEEN` is none here.
const ALSO_RESERVED: [&str; 10] =
    ["EXISTS", "NAN", "INF", "LOWER", "UPPER", "LEFT", "RIGHT", "SUBSTRING", "UTC", "DATE"];

pub fn string(input: &str) -> Parsed<'_, String> {
    alt((|input| quoted("'", input), |input| quoted("\"", input))).parse(input)
}

fn binary(input: &str) -> Parsed<'_, Vec<u8>> {
    let digits = take_while1(|digit| matches!(digit, '0'..='9' | 'A'..='F'));
    preceded(symbol("0x"), expect("pairs of digits from 0 to F", digits.map_opt(bytes_of_hex))).parse(input)
}

fn number(input: &str) -> Parsed<'_, Number> {
    let exponent = (char('E'), opt(one_of("+-")), digit1);
    let (rest, digits) = recognize((digit1, opt((char('.'), digit1, opt(exponent))))).parse(input.trim_start())?;
    Ok((rest, Number::parse(digits).ok_or_else(|| failure("a smaller number", input))?))
}

fn identifier(input: &str) -> Parsed<'_, &str> {
    let in_identifier = |next: char| next.is_ascii_alphanumeric() || next == '_';
    recognize((satisfy(|first| first.is_ascii_alphabetic()), take_while(in_identifier))).parse(input)
}

/// A name after that of its section, such as `p.subject`.
fn qualified_name(input: &str) -> Parsed<'_, MessageField> {
    let (rest, (section, _, name)) = (identifier, char('.'), identifier).parse(input.trim_start())?;
    let property = || AmqpProperty::ALL.into_iter().find(|(_, each)| each.replace('-', "_") == name);
    let field = match section {
        "h" | "header" => (name == "priority").then_some(MessageField::Jms(JmsField::Priority)),
        "p" | "properties" => property().map(|(property, _)| MessageField::Amqp(property)),
        "a" | "application_properties" => Some(MessageField::ApplicationProperty(name.as_bytes().into())),
        _ => None,
    };
    Ok((rest, field.ok_or_else(|| failure("header.priority, a property or an application property", input))?))
}

/// A name in square brackets, in which a doubled bracket stands for one.
fn delimited_name(input: &str) -> Parsed<'_, String> {
    let plain = satisfy(|next| !matches!(next, '[' | ']') && !next.is_ascii_control());
    let characters = many0(alt((plain, value('[', tag("[[")), value(']', tag("]]")))));
    preceded(symbol("["), terminated(characters, expect("]", char(']')))).map(String::from_iter).parse(input)
}

fn bare_name(input: &str) -> Parsed<'_, String> {
    let (rest, name) = identifier(input.trim_start())?;
    let mut reserved = RESERVED.into_iter().filter(|word| *word != "BETWEEN").chain(ALSO_RESERVED);
    if reserved.any(|word| word.eq_ignore_ascii_case(name)) {
        return Err(failure("a value", input));
    }
    Ok((rest, name.into()))
}

/// A literal, a name or `UTC()`.
pub fn simple_operand(input: &str) -> Parsed<'_, Expression> {
    let keyword = |word| Dialect::AmqpSql.keyword(word);
    let application_property = |name: String| MessageField::ApplicationProperty(name.into_bytes().into());
    alt((
        alt((string.map(String::into_bytes), binary)).map(|bytes| Expression::Text(bytes.into())),
        number.map(Expression::Number),
        qualified_name.map(Expression::Field),
        value(Expression::Bool(true), keyword("TRUE")),
        value(Expression::Bool(false), keyword("FALSE")),
        value(Expression::Now, (keyword("UTC"), expect("()", (symbol("("), symbol(")"))))),
        alt((delimited_name, bare_name)).map(application_property).map(Expression::Field),
    ))
    .parse(input)
}
