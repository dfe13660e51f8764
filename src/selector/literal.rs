//! The words of the selector language. Each parser here skips the space before its word.

use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_while};
use nom::character::complete::{char, hex_digit1, none_of, one_of, satisfy};
use nom::combinator::{not, opt, recognize, value, verify};
use nom::error::{ErrorKind, ParseError};
use nom::multi::fold_many0;
use nom::number::complete::recognize_float;
use nom::sequence::{preceded, terminated};
use nom::{IResult, Parser};

use super::expression::Expression;
use super::scalar::Number;

const RESERVED: [&str; 11] = ["AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"];

pub type Parsed<'a, T> = IResult<&'a str, T, Expected<'a>>;

/// A syntax error: what should have stood at the start of `rest`.
#[derive(Debug)]
pub struct Expected<'a> {
    pub what: &'static str,
    pub rest: &'a str,
}

impl<'a> ParseError<&'a str> for Expected<'a> {
    fn from_error_kind(rest: &'a str, _: ErrorKind) -> Self {
        Self { what: "a digit", rest }
    }

    fn append(_: &'a str, _: ErrorKind, first: Self) -> Self {
        first
    }
}

/// An error that no other reading of the text can mend.
pub fn failure<'a>(what: &'static str, rest: &'a str) -> nom::Err<Expected<'a>> {
    nom::Err::Failure(Expected { what, rest: rest.trim_start() })
}

/// Fails for good, expecting `what`, where `parser` finds nothing of its own.
pub fn expect<'a, T>(
    what: &'static str,
    mut parser: impl Parser<&'a str, Output = T, Error = Expected<'a>>,
) -> impl FnMut(&'a str) -> Parsed<'a, T> {
    move |input| {
        parser.parse(input).map_err(|error| if let nom::Err::Error(_) = error { failure(what, input) } else { error })
    }
}

pub fn symbol<'a>(text: &'static str) -> impl Fn(&'a str) -> Parsed<'a, &'a str> {
    move |input| tag(text).parse(input.trim_start())
}

pub fn keyword<'a>(wanted: &'static str) -> impl Fn(&'a str) -> Parsed<'a, &'a str> {
    move |input| verify(word, |found: &str| found.eq_ignore_ascii_case(wanted)).parse(input)
}

fn in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn word(input: &str) -> Parsed<'_, &str> {
    recognize((satisfy(|first| in_word(first) && !first.is_numeric()), take_while(in_word))).parse(input.trim_start())
}

/// Text between two of `quote`, in which a doubled `quote` stands for one.
fn quoted<'a>(quote: &'static str, input: &'a str) -> Parsed<'a, String> {
    let character = alt((none_of(quote), preceded(tag(quote), one_of(quote))));
    let content = fold_many0(character, String::new, |mut text, character| {
        text.push(character);
        text
    });
    preceded(symbol(quote), terminated(content, expect("a closing quote", tag(quote)))).parse(input)
}

pub fn string(input: &str) -> Parsed<'_, String> {
    quoted("'", input)
}

/// A number as Java writes it, with its sign.
fn number(input: &str) -> Parsed<'_, Number> {
    let hexadecimal = (opt(char('-')), preceded(tag_no_case("0x"), hex_digit1), opt(one_of("lL"))).map(|parts| {
        let (minus, digits, _) = parts;
        i64::from_str_radix(digits, 16).ok().map(|size| Number::Integer(if minus.is_some() { -size } else { size }))
    });
    let decimal = (recognize_float, opt(one_of("lLfFdD"))).map(|(digits, suffix): (&str, _)| match suffix {
        Some('f' | 'F') => digits.parse::<f32>().ok().map(|float| Number::Float(float.into())),
        Some('d' | 'D') => digits.parse().ok().map(Number::Float),
        _ => Number::parse(digits),
    });
    let end = expect("the end of the number", not(satisfy(in_word)));
    let (rest, number) = terminated(alt((hexadecimal, decimal)), end).parse(input.trim_start())?;
    Ok((rest, number.ok_or_else(|| failure("a smaller number", input))?))
}

pub fn literal(input: &str) -> Parsed<'_, Expression> {
    alt((
        string.map(|text| Expression::Text(text.into_bytes().into())),
        number.map(Expression::Number),
        value(Expression::Bool(true), keyword("TRUE")),
        value(Expression::Bool(false), keyword("FALSE")),
        value(Expression::Null, keyword("NULL")),
    ))
    .parse(input)
}

pub fn name(input: &str) -> Parsed<'_, Expression> {
    let bare = verify(word, |word: &str| !RESERVED.iter().any(|reserved| reserved.eq_ignore_ascii_case(word)));
    let in_quotes = (|input| quoted("\"", input)).map(|name| Expression::Header(name.into_bytes().into()));
    alt((bare.map(Expression::named), in_quotes)).parse(input)
}
