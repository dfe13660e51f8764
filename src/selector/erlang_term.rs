//! A selector as RabbitMQ's JMS client compiles it: an Erlang term, such as `{'>',{'ident',<<"size">>},3}.`
//!
//! The client nests a chain of `AND`s or of `OR`s to the right. Such a chain is read in a loop, as one level of nesting.

use nom::Parser;
use nom::branch::alt;
use nom::bytes::complete::{take_till, take_while};
use nom::character::complete::{anychar, char, none_of, satisfy};
use nom::combinator::{opt, recognize, verify};
use nom::multi::{many0, separated_list0};
use nom::number::complete::recognize_float;
use nom::sequence::{delimited, preceded, terminated};

use super::MAX_LENGTH;
use super::expression::Expression;
use super::field::MessageField;
use super::like::LikePattern;
use super::literal::{Expected, Parsed, expect, failure, symbol};
use super::parse::{comparison, deeper, described};
use super::scalar::{Number, Operator};

/// The error gives the column, counted in characters from 1.
pub fn selector(text: &str) -> Result<Expression, String> {
    let whole = term(text, 0).and_then(|(rest, expression)| match punctuation(".", rest)?.0.trim_start() {
        "" => Ok(expression),
        rest => Err(failure("the end", rest)),
    });
    let expression = whole.map_err(|error| described(text, error))?;
    // The time that patterns take is bounded by their length, which is limited as in a selector.
    let mut length = 0;
    expression.visit(&mut |each| {
        if let Expression::Like(_, pattern) = each {
            length += pattern.length();
        }
    });
    if length > MAX_LENGTH {
        return Err(format!("its patterns are longer than {MAX_LENGTH} characters in all"));
    }
    Ok(expression)
}

fn punctuation<'a>(sign: &'static str, input: &'a str) -> Parsed<'a, &'a str> {
    expect(sign, symbol(sign))(input)
}

fn atom(input: &str) -> Parsed<'_, &str> {
    let in_atom = |next: char| next.is_ascii_alphanumeric() || next == '_';
    let bare = recognize((satisfy(|first| first.is_ascii_lowercase()), take_while(in_atom)));
    alt((delimited(char('\''), take_till(|next| next == '\''), char('\'')), bare)).parse(input.trim_start())
}

fn binary(input: &str) -> Parsed<'_, String> {
    let escaped = anychar.map_opt(|letter| match letter {
        'n' => Some('\n'),
        'r' => Some('\r'),
        't' => Some('\t'),
        _ => letter.is_ascii_punctuation().then_some(letter),
    });
    let characters = many0(alt((none_of("\"\\"), preceded(char('\\'), escaped)))).map(String::from_iter);
    let text = delimited(symbol("\""), characters, expect("a closing quote", char('"')));
    delimited(symbol("<<"), opt(text).map(Option::unwrap_or_default), expect(">>", symbol(">>"))).parse(input)
}

fn number(input: &str) -> Parsed<'_, Number> {
    let input = input.trim_start();
    // The full stop after a whole number ends the term.
    let digits = recognize_float(input)?.1.trim_end_matches('.');
    Ok((&input[digits.len()..], Number::parse(digits).ok_or_else(|| failure("a smaller number", input))?))
}

fn literal(input: &str) -> Parsed<'_, Expression> {
    let truth = atom.map_opt(|name| name.parse().ok().map(Expression::Bool));
    let text = binary.map(|text| Expression::Text(text.into_bytes().into()));
    alt((truth, text, number.map(Expression::Number))).parse(input)
}

/// The start of a tuple, up to the comma after its `name`.
fn tuple_of<'a>(name: &str, input: &'a str) -> Parsed<'a, &'a str> {
    delimited(symbol("{"), verify(atom, |found: &str| found == name), symbol(",")).parse(input)
}

fn term(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let Ok((start, _)) = symbol("{")(input) else { return expect("a term", literal)(input) };
    let depth = deeper(depth, input)?;
    let (rest, name) = terminated(expect("an atom", atom), |rest| punctuation(",", rest)).parse(start)?;
    let (rest, expression) = match name {
        "ident" => {
            let (rest, name) = expect("a binary", binary)(rest)?;
            (rest, Expression::Field(MessageField::Header(name.into_bytes().into())))
        }
        "and" => chain(name, rest, depth).map(|(rest, terms)| (rest, Expression::And(terms)))?,
        "or" => chain(name, rest, depth).map(|(rest, terms)| (rest, Expression::Or(terms)))?,
        _ => {
            let (rest, first) = term(rest, depth)?;
            let operation = operation(name, first, rest, depth)?;
            operation.ok_or_else(|| failure("an operator of JMS", start))?
        }
    };
    Ok((punctuation("}", rest)?.0, expression))
}

/// A comma, and the term after it.
fn next_term(input: &str, depth: usize) -> Parsed<'_, Expression> {
    term(punctuation(",", input)?.0, depth)
}

/// The operands of the tuple `name`, and of those of that name that it ends in.
fn chain<'a>(name: &str, mut rest: &'a str, depth: usize) -> Parsed<'a, Vec<Expression>> {
    let mut terms = Vec::new();
    loop {
        let (after, left) = term(rest, depth)?;
        terms.push(left);
        rest = punctuation(",", after)?.0;
        let Ok((inner, _)) = tuple_of(name, rest) else { break };
        rest = inner;
    }
    let (mut rest, last) = term(rest, depth)?;
    for _ in 1..terms.len() {
        rest = punctuation("}", rest)?.0;
    }
    terms.push(last);
    Ok((rest, terms))
}

/// Reads what the operator `name` has after its `first` operand. `None` if there is no such operator.
fn operation<'a>(
    name: &str,
    first: Expression,
    rest: &'a str,
    depth: usize,
) -> Result<Option<(&'a str, Expression)>, nom::Err<Expected<'a>>> {
    let (rest, expression) = match name {
        "not" => (rest, Expression::Not(first.into())),
        "is_null" | "not_null" => (rest, Expression::IsNull(first.into())),
        "like" | "not_like" => {
            pattern(rest).map(|(rest, pattern)| (rest, Expression::Like(first.into(), pattern.into())))?
        }
        "in" | "not_in" => list(rest).map(|(rest, list)| (rest, Expression::In(first.into(), list)))?,
        "between" | "not_between" => {
            let (rest, [least, most]) = bounds(rest, depth)?;
            (rest, Expression::Between([first, least, most].into()))
        }
        "+" if symbol("}")(rest).is_ok() => (rest, first.signed(Operator::Add)),
        "-" if symbol("}")(rest).is_ok() => (rest, first.signed(Operator::Subtract)),
        _ => {
            let operator = Operator::OF_JMS.into_iter().find(|(sign, _)| *sign == name);
            match (comparison(name), operator) {
                (Ok(("", comparison)), _) => {
                    let (rest, second) = next_term(rest, depth)?;
                    (rest, Expression::Compare(first.into(), comparison, second.into()))
                }
                (_, Some((_, operator))) => {
                    let (rest, second) = next_term(rest, depth)?;
                    (rest, Expression::Arithmetic(first.into(), vec![(operator, second)]))
                }
                _ => return Ok(None),
            }
        }
    };
    Ok(Some((rest, expression.negated_if(name.starts_with("not_")))))
}

fn list(input: &str) -> Parsed<'_, Vec<Expression>> {
    let items = separated_list0(symbol(","), literal);
    delimited(expect("a list", (symbol(","), symbol("["))), items, expect(", or ]", symbol("]"))).parse(input)
}

/// Two terms, which may be in a tuple `range`.
fn bounds(input: &str, depth: usize) -> Parsed<'_, [Expression; 2]> {
    let (start, _) = punctuation(",", input)?;
    let range = tuple_of("range", start).ok();
    let (rest, least) = term(range.map_or(start, |(rest, _)| rest), depth)?;
    let (rest, most) = next_term(rest, depth)?;
    Ok((if range.is_some() { punctuation("}", rest)?.0 } else { rest }, [least, most]))
}

fn pattern(input: &str) -> Parsed<'_, LikePattern> {
    let no_escape = verify(atom, |name: &str| name == "no_escape").map(|_| None);
    let escape = alt((no_escape, binary.map_opt(|text| text.parse().ok().map(Some))));
    let text = expect("a pattern", preceded(symbol(","), binary));
    let (rest, (text, escape)) =
        (text, expect("one character or no_escape", preceded(symbol(","), escape))).parse(input)?;
    // An escape character that ends the pattern stands for itself.
    let completed = || LikePattern::compile(&format!("{text}{}", escape?), escape);
    Ok((rest, LikePattern::compile(&text, escape).or_else(completed).ok_or_else(|| failure("a pattern", input))?))
}
