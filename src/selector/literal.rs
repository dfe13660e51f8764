//! The words of JMS's selectors, and those that the other dialects share. Each parser here skips the space before its word.

use nom::branch::alt;
use nom::bytes::complete::{tag, tag_no_case, take_while, take_while1};
use nom::character::complete::{char, none_of, one_of, satisfy};
use nom::combinator::{not, opt, peek, recognize, value, verify};
use nom::error::{ErrorKind, ParseError};
use nom::multi::{fold_many0, separated_list1};
use nom::number::complete::recognize_float;
use nom::sequence::{preceded, terminated};
use nom::{IResult, Parser};

use super::expression::{Dialect, Expression};
use super::field::MessageField;
use super::scalar::Number;

pub const RESERVED: [&str; 11] = ["AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"];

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

impl Dialect {
    /// Only in JMS may a keyword be in lower case.
    pub fn keyword<'a>(self, wanted: &'static str) -> impl Fn(&'a str) -> Parsed<'a, &'a str> {
        let is_wanted = move |found: &str| found == wanted || self == Self::Jms && found.eq_ignore_ascii_case(wanted);
        move |input| verify(word, is_wanted).parse(input)
    }
}

/// The bytes that pairs of hexadecimal digits spell.
pub fn bytes_of_hex(digits: &str) -> Option<Vec<u8>> {
    let digit = |byte: u8| char::from(byte).to_digit(16);
    let byte = |pair: &[u8]| Some((digit(pair[0])? << 4 | digit(*pair.get(1)?)?) as u8);
    digits.as_bytes().chunks(2).map(byte).collect()
}

fn in_word(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn word(input: &str) -> Parsed<'_, &str> {
    recognize((satisfy(|first| in_word(first) && !first.is_numeric()), take_while(in_word))).parse(input.trim_start())
}

/// Text between two of `quote`, in which a doubled `quote` stands for one.
pub fn quoted<'a>(quote: &'static str, input: &'a str) -> Parsed<'a, String> {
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

/// Digits of `radix`, which may have underscores between them. Their value is `None` past 64 bits.
fn digits<'a>(radix: u32) -> impl Parser<&'a str, Output = Option<u64>, Error = Expected<'a>> {
    let groups = separated_list1(take_while1(|c| c == '_'), take_while1(move |c: char| c.is_digit(radix)));
    groups.map(move |groups: Vec<&str>| u64::from_str_radix(&groups.concat(), radix).ok())
}

/// An integer as Java writes a `long`, with its sign. `None` if it is too large.
///
/// What looks like octal and is not, such as `09`, is left for [`decimal`]: Java would refuse it, but a stored
/// selector has to compile.
fn integer(input: &str) -> Parsed<'_, Option<Number>> {
    // Outside base ten, the digits are the bits of a two's complement.
    let from_bits = |bits: Option<u64>| bits.map(u64::cast_signed);
    let size = alt((
        preceded(tag_no_case("0x"), digits(16)).map(from_bits),
        preceded(tag_no_case("0b"), digits(2)).map(from_bits),
        preceded(peek(char('0')), verify(digits(8), Option::is_some)).map(from_bits),
        preceded(not(char('0')), digits(10)).map_opt(|size| i64::try_from(size?).ok()).map(Some),
    ));
    let end = (opt(one_of("lL")), not(satisfy(|next| in_word(next) || next == '.')));
    let (rest, (sign, size)) = terminated((opt(one_of("+-")), size), end).parse(input)?;
    Ok((rest, size.map(|size| Number::Integer(if sign == Some('-') { size.wrapping_neg() } else { size }))))
}

/// Any other number in base ten, with its sign. `None` if it is too large.
fn decimal(input: &str) -> Parsed<'_, Option<Number>> {
    let number = (recognize_float, opt(one_of("lLfFdD"))).map(|(digits, suffix): (&str, _)| match suffix {
        Some('f' | 'F') => digits.parse::<f32>().ok().map(|float| Number::Float(float.into())),
        Some('d' | 'D') => digits.parse().ok().map(Number::Float),
        _ => Number::parse(digits),
    });
    terminated(number, expect("the end of the number", not(satisfy(in_word)))).parse(input)
}

fn number(input: &str) -> Parsed<'_, Number> {
    let (rest, number) = alt((integer, decimal)).parse(input.trim_start())?;
    Ok((rest, number.ok_or_else(|| failure("a smaller number", input))?))
}

pub fn literal(input: &str) -> Parsed<'_, Expression> {
    let keyword = |word| Dialect::Jms.keyword(word);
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
    let in_quotes = (|input| quoted("\"", input)).map(|name| MessageField::Header(name.into_bytes().into()));
    alt((bare.map(MessageField::named), in_quotes)).map(Expression::Field).parse(input)
}
