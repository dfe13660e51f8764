//! The grammar of JMS's selectors and of AMQP's SQL filters, from the loosest operator to the tightest. No text is parsed
//! twice.

use nom::Parser;
use nom::branch::alt;
use nom::combinator::{opt, value};
use nom::multi::separated_list1;
use nom::sequence::{delimited, preceded};

use super::expression::{Dialect, Expression};
use super::like::LikePattern;
use super::literal::{Expected, Parsed, expect, failure, literal, name, string, symbol};
use super::scalar::{Comparison, Operator};
use super::{qpid_id, sql_literal};

const MAX_NESTING: usize = 64;
const WITHIN_MAX_NESTING: &str = "at most 64 levels of nesting";

type GrammarRule = fn(&str, Grammar) -> Parsed<'_, Expression>;

/// The rules that hold at a place in the text.
#[derive(Clone, Copy)]
struct Grammar {
    dialect: Dialect,
    /// Counts the brackets, `NOT`s and signs around the place, which bounds the recursion here and in evaluation.
    depth: usize,
}

impl Grammar {
    fn is_jms(self) -> bool {
        self.dialect == Dialect::Jms
    }

    fn keyword<'a>(self, word: &'static str) -> impl Fn(&'a str) -> Parsed<'a, &'a str> {
        self.dialect.keyword(word)
    }

    fn deeper(self, input: &str) -> Result<Self, nom::Err<Expected<'_>>> {
        Ok(Self { depth: deeper(self.depth, input)?, ..self })
    }

    /// JMS refuses a number or a string where a truth is needed. `rest` follows it.
    fn condition(self, expression: Expression, rest: &str) -> Result<Expression, nom::Err<Expected<'_>>> {
        if self.is_jms() && !expression.can_be_condition() {
            Err(failure("a comparison", rest))
        } else {
            Ok(expression)
        }
    }
}

pub fn selector(text: &str, dialect: Dialect) -> Result<Expression, String> {
    let grammar = Grammar { dialect, depth: 0 };
    let whole = disjunction(text, grammar).and_then(|(rest, expression)| match rest.trim_start() {
        "" => grammar.condition(expression, rest),
        _ => Err(failure("an operator or the end", rest)),
    });
    whole.map_err(|error| described(text, error))
}

/// What is wrong with `text`, and the column, counted in characters from 1.
pub fn described(text: &str, error: nom::Err<Expected<'_>>) -> String {
    match error {
        nom::Err::Error(Expected { what, rest }) | nom::Err::Failure(Expected { what, rest }) => {
            let column = text[..text.len() - rest.len()].chars().count() + 1;
            let found = rest.split_whitespace().next().map_or("the end".into(), |word| format!("`{word:.20}`"));
            format!("syntax error at column {column}: expected {what}, found {found}")
        }
        nom::Err::Incomplete(_) => "the text ends too early".into(),
    }
}

pub fn deeper(depth: usize, input: &str) -> Result<usize, nom::Err<Expected<'_>>> {
    if depth < MAX_NESTING { Ok(depth + 1) } else { Err(failure(WITHIN_MAX_NESTING, input)) }
}

fn disjunction(input: &str, grammar: Grammar) -> Parsed<'_, Expression> {
    joined(input, grammar, "OR", conjunction, Expression::Or)
}

fn conjunction(input: &str, grammar: Grammar) -> Parsed<'_, Expression> {
    joined(input, grammar, "AND", negation, Expression::And)
}

fn joined<'a>(
    input: &'a str,
    grammar: Grammar,
    word: &'static str,
    term: GrammarRule,
    join: fn(Vec<Expression>) -> Expression,
) -> Parsed<'a, Expression> {
    let (mut rest, mut last) = term(input, grammar)?;
    let mut terms = Vec::new();
    while let Ok((after, _)) = grammar.keyword(word)(rest) {
        terms.push(grammar.condition(last, rest)?);
        let (after_term, next) = term(after, grammar)?;
        rest = after_term;
        last = next;
    }
    if terms.is_empty() {
        return Ok((rest, last));
    }
    terms.push(grammar.condition(last, rest)?);
    Ok((rest, join(terms)))
}

fn negation(input: &str, grammar: Grammar) -> Parsed<'_, Expression> {
    let Ok((rest, _)) = grammar.keyword("NOT")(input) else { return predicate(input, grammar) };
    let (rest, negated) = negation(rest, grammar.deeper(input)?)?;
    Ok((rest, Expression::Not(grammar.condition(negated, rest)?.into())))
}

/// A value, and the test that follows it if one does.
fn predicate(input: &str, grammar: Grammar) -> Parsed<'_, Expression> {
    let keyword = |word| grammar.keyword(word);
    let (rest, subject) = sum(input, grammar)?;
    if let Ok((rest, comparison)) = comparison(rest) {
        let (rest, other) = sum(rest, grammar)?;
        return Ok((rest, qpid_id::comparison(subject, comparison, other)));
    }
    if let Ok((rest, _)) = keyword("IS")(rest) {
        if !grammar.is_jms() && subject.field().is_none() {
            return Err(failure("a name before IS", input));
        }
        let (rest, (not, _)) = (opt(keyword("NOT")), expect("NULL", keyword("NULL"))).parse(rest)?;
        return Ok((rest, Expression::IsNull(subject.into()).negated_if(not.is_some())));
    }
    let (rest, not) = opt(keyword("NOT")).parse(rest)?;
    let (rest, test) = if let (true, Ok((rest, _))) = (grammar.is_jms(), keyword("BETWEEN")(rest)) {
        let (rest, least) = sum(rest, grammar)?;
        let (rest, most) = sum(expect("AND", keyword("AND"))(rest)?.0, grammar)?;
        (rest, Expression::Between([subject, least, most].into()))
    } else if let Ok((rest, _)) = keyword("IN")(rest) {
        let (rest, list) = list(rest, grammar)?;
        (rest, qpid_id::membership(subject, list))
    } else if let (rest, Some(pattern)) = opt(|rest| pattern(rest, grammar)).parse(rest)? {
        (rest, Expression::Like(subject.into(), pattern.into()))
    } else if not.is_some() {
        let tests = if grammar.is_jms() { "BETWEEN, IN, LIKE, CONTAINS, STARTSWITH or ENDSWITH" } else { "IN or LIKE" };
        return Err(failure(tests, rest));
    } else {
        (rest, subject)
    };
    Ok((rest, test.negated_if(not.is_some())))
}

pub fn comparison(input: &str) -> Parsed<'_, Comparison> {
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

fn list(input: &str, grammar: Grammar) -> Parsed<'_, Vec<Expression>> {
    let item = |item| match grammar.dialect {
        Dialect::Jms => expect("a string or a number", literal)(item),
        _ => sum(item, grammar),
    };
    delimited(expect("(", symbol("(")), separated_list1(symbol(","), item), expect(", or )", symbol(")"))).parse(input)
}

fn pattern(input: &str, grammar: Grammar) -> Parsed<'_, LikePattern> {
    if !grammar.is_jms() {
        return like(input, grammar);
    }
    let text_after = |word| preceded(grammar.keyword(word), expect("a string", string));
    alt((
        |input| like(input, grammar),
        text_after("CONTAINS").map(|text| LikePattern::joining(&["", &text, ""])),
        text_after("STARTSWITH").map(|text| LikePattern::joining(&[&text, ""])),
        text_after("ENDSWITH").map(|text| LikePattern::joining(&["", &text])),
    ))
    .parse(input)
}

fn like(input: &str, grammar: Grammar) -> Parsed<'_, LikePattern> {
    let (start, _) = grammar.keyword("LIKE")(input)?;
    let string = if grammar.is_jms() { string } else { sql_literal::string };
    let escape = expect("a string of one character", string.map_opt(|text| text.parse::<char>().ok()));
    let escape = opt(preceded(grammar.keyword("ESCAPE"), escape));
    let (rest, (text, escape)) = (expect("a string", string), escape).parse(start)?;
    if !grammar.is_jms() && text.contains(|each: char| each.is_ascii_control() && Some(each) != escape) {
        return Err(failure("a pattern without control characters", start));
    }
    let pattern = LikePattern::compile(&text, escape);
    Ok((rest, pattern.ok_or_else(|| failure("a pattern that does not end in its escape character", start))?))
}

fn sum(input: &str, grammar: Grammar) -> Parsed<'_, Expression> {
    calculation(input, grammar, &Operator::OF_JMS[..2], product)
}

fn product(input: &str, grammar: Grammar) -> Parsed<'_, Expression> {
    let [.., multiply, divide] = Operator::OF_JMS;
    let operators = [multiply, divide, ("%", Operator::Remainder)];
    calculation(input, grammar, if grammar.is_jms() { &operators[..2] } else { &operators }, operand)
}

/// The one of `operators` that `input` begins with, and what follows it.
fn operator<'a>(input: &'a str, operators: &[(&'static str, Operator)]) -> Option<(&'a str, Operator)> {
    operators.iter().find_map(|(sign, operator)| Some((symbol(sign)(input).ok()?.0, *operator)))
}

fn calculation<'a>(
    input: &'a str,
    grammar: Grammar,
    operators: &[(&'static str, Operator)],
    operand: GrammarRule,
) -> Parsed<'a, Expression> {
    let (mut rest, first) = operand(input, grammar)?;
    let mut steps = Vec::new();
    while let Some((after, operator)) = operator(rest, operators) {
        let (after, next) = operand(after, grammar)?;
        steps.push((operator, next));
        rest = after;
    }
    Ok((rest, if steps.is_empty() { first } else { Expression::Arithmetic(first.into(), steps) }))
}

fn operand(input: &str, grammar: Grammar) -> Parsed<'_, Expression> {
    let simple =
        |input| if grammar.is_jms() { literal.or(name).parse(input) } else { sql_literal::simple_operand(input) };
    if let (rest, Some(simple)) = opt(simple).parse(input)? {
        return Ok((rest, simple));
    }
    if let Ok((rest, _)) = symbol("(")(input) {
        let (rest, inner) = disjunction(rest, grammar.deeper(input)?)?;
        return Ok((expect("an operator or )", symbol(")"))(rest)?.0, inner));
    }
    let (rest, sign) = operator(input, &Operator::OF_JMS[..2]).ok_or_else(|| failure("a value", input))?;
    let (rest, signed) = operand(rest, grammar.deeper(input)?)?;
    Ok((rest, signed.signed(sign)))
}
