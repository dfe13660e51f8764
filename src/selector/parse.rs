//! The grammar of selectors, from the loosest operator to the tightest. No text is parsed twice.
//!
//! `depth` counts the brackets, `NOT`s and signs around a place, which bounds the recursion here and in evaluation.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{opt, value};
use nom::multi::separated_list1;
use nom::sequence::{delimited, preceded};

use super::expression::Expression;
use super::like::LikePattern;
use super::literal::{Expected, Parsed, expect, failure, keyword, literal, name, string, symbol};
use super::scalar::{Comparison, Number, Operator};

const MAX_NESTING: usize = 64;
const WITHIN_MAX_NESTING: &str = "at most 64 levels of nesting";

type GrammarRule = fn(&str, usize) -> Parsed<'_, Expression>;

/// The error gives the column, counted in characters from 1.
pub fn selector(text: &str) -> Result<Expression, String> {
    let whole = disjunction(text, 0).and_then(|(rest, expression)| match rest.trim_start() {
        "" => condition(expression, rest),
        _ => Err(failure("an operator or the end", rest)),
    });
    whole.map_err(|error| match error {
        nom::Err::Error(Expected { what, rest }) | nom::Err::Failure(Expected { what, rest }) => {
            let column = text[..text.len() - rest.len()].chars().count() + 1;
            let found = rest.split_whitespace().next().map_or("the end".into(), |word| format!("`{word:.20}`"));
            format!("syntax error at column {column}: expected {what}, found {found}")
        }
        nom::Err::Incomplete(_) => "the text ends too early".into(),
    })
}

/// Refuses a number or a string where a truth is needed. `rest` follows it.
fn condition(expression: Expression, rest: &str) -> Result<Expression, nom::Err<Expected<'_>>> {
    if expression.can_be_condition() { Ok(expression) } else { Err(failure("a comparison", rest)) }
}

fn deeper(depth: usize, input: &str) -> Result<usize, nom::Err<Expected<'_>>> {
    if depth < MAX_NESTING { Ok(depth + 1) } else { Err(failure(WITHIN_MAX_NESTING, input)) }
}

fn disjunction(input: &str, depth: usize) -> Parsed<'_, Expression> {
    joined(input, depth, "OR", conjunction, Expression::Or)
}

fn conjunction(input: &str, depth: usize) -> Parsed<'_, Expression> {
    joined(input, depth, "AND", negation, Expression::And)
}

fn joined<'a>(
    input: &'a str,
    depth: usize,
    word: &'static str,
    term: GrammarRule,
    join: fn(Vec<Expression>) -> Expression,
) -> Parsed<'a, Expression> {
    let (mut rest, mut last) = term(input, depth)?;
    let mut terms = Vec::new();
    while let Ok((after, _)) = keyword(word)(rest) {
        terms.push(condition(last, rest)?);
        let (after_term, next) = term(after, depth)?;
        rest = after_term;
        last = next;
    }
    if terms.is_empty() {
        return Ok((rest, last));
    }
    terms.push(condition(last, rest)?);
    Ok((rest, join(terms)))
}

fn negation(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let Ok((rest, _)) = keyword("NOT")(input) else { return predicate(input, depth) };
    let (rest, negated) = negation(rest, deeper(depth, input)?)?;
    Ok((rest, Expression::Not(condition(negated, rest)?.into())))
}

/// A value, and the test that follows it if one does.
fn predicate(input: &str, depth: usize) -> Parsed<'_, Expression> {
    let (rest, subject) = sum(input, depth)?;
    if let Ok((rest, comparison)) = comparison(rest) {
        let (rest, other) = sum(rest, depth)?;
        return Ok((rest, Expression::Compare(subject.into(), comparison, other.into())));
    }
    if let Ok((rest, _)) = keyword("IS")(rest) {
        let (rest, (not, _)) = (opt(keyword("NOT")), expect("NULL", keyword("NULL"))).parse(rest)?;
        return Ok((rest, Expression::IsNull(subject.into()).negated_if(not.is_some())));
    }
    let (rest, not) = opt(keyword("NOT")).parse(rest)?;
    let (rest, test) = if let Ok((rest, _)) = keyword("BETWEEN")(rest) {
        let (rest, least) = sum(rest, depth)?;
        let (rest, most) = sum(expect("AND", keyword("AND"))(rest)?.0, depth)?;
        (rest, Expression::Between([subject, least, most].into()))
    } else if let (rest, Some(list)) = opt(list).parse(rest)? {
        (rest, Expression::In(subject.into(), list))
    } else if let (rest, Some(pattern)) = opt(pattern).parse(rest)? {
        (rest, Expression::Like(subject.into(), pattern.into()))
    } else if not.is_some() {
        return Err(failure("BETWEEN, IN, LIKE, CONTAINS, STARTSWITH or ENDSWITH", rest));
    } else {
        (rest, subject)
    };
    Ok((rest, test.negated_if(not.is_some())))
}

fn comparison(input: &str) -> Parsed<'_, Comparison> {
    alt((
        value(Comparison::NotEqual, symbol("<>").or(symbol("!="))),
        value(Comparison::AtMost, symbol("<=")),
        value(Comparison::AtLeast, symbol(">=")),
        value(Comparison::Less, symbol("<")),
        value(Comparison::Greater, symbol(">")),
        value(Comparison::Equal, symbol("=")),
    ))
    .parse(input)
}

fn list(input: &str) -> Parsed<'_, Vec<Expression>> {
    let items = separated_list1(symbol(","), expect("a string or a number", literal));
    preceded(keyword("IN"), delimited(expect("(", symbol("(")), items, expect(", or )", symbol(")")))).parse(input)
}

fn pattern(input: &str) -> Parsed<'_, LikePattern> {
    let text_after = |word| preceded(keyword(word), expect("a string", string));
    alt((
        like,
        text_after("CONTAINS").map(|text| LikePattern::joining(&["", &text, ""])),
        text_after("STARTSWITH").map(|text| LikePattern::joining(&[&text, ""])),
        text_after("ENDSWITH").map(|text| LikePattern::joining(&["", &text])),
    ))
    .parse(input)
}

fn like(input: &str) -> Parsed<'_, LikePattern> {
    let (start, _) = keyword("LIKE")(input)?;
    let escape = expect("a string of one character", string.map_opt(|text| text.parse::<char>().ok()));
    let (rest, (text, escape)) = (expect("a string", string), opt(preceded(keyword("ESCAPE"), escape))).parse(start)?;
    let pattern = LikePattern::compile(&text, escape);
    Ok((rest, pattern.ok_or_else(|| failure("a pattern that does not end in its escape character", start))?))
}

fn sum(input: &str, depth: usize) -> Parsed<'_, Expression> {
    calculation(input, depth, [("+", Operator::Add), ("-", Operator::Subtract)], product)
}

fn product(input: &str, depth: usize) -> Parsed<'_, Expression> {
    calculation(input, depth, [("*", Operator::Multiply), ("/", Operator::Divide)], operand)
}

fn calculation<'a>(
    input: &'a str,
    depth: usize,
    operators: [(&'static str, Operator); 2],
    operand: GrammarRule,
) -> Parsed<'a, Expression> {
    let mut operator = alt(operators.map(|(sign, operator)| value(operator, symbol(sign))));
    let (mut rest, first) = operand(input, depth)?;
    let mut steps = Vec::new();
    while let Ok((after, operator)) = operator.parse(rest) {
        let (after, next) = operand(after, depth)?;
        steps.push((operator, next));
        rest = after;
    }
    Ok((rest, if steps.is_empty() { first } else { Expression::Arithmetic(first.into(), steps) }))
}

fn operand(input: &str, depth: usize) -> Parsed<'_, Expression> {
    if let (rest, Some(simple)) = opt(literal.or(name)).parse(input)? {
        return Ok((rest, simple));
    }
    if let Ok((rest, _)) = symbol("(")(input) {
        let (rest, inner) = disjunction(rest, deeper(depth, input)?)?;
        return Ok((expect("an operator or )", symbol(")"))(rest)?.0, inner));
    }
    let sign = value(Operator::Subtract, symbol("-")).or(value(Operator::Add, symbol("+")));
    let (rest, sign) = expect("a value", sign)(input)?;
    let (rest, signed) = operand(rest, deeper(depth, input)?)?;
    Ok((rest, Expression::Arithmetic(Expression::Number(Number::Integer(0)).into(), vec![(sign, signed)])))
}
