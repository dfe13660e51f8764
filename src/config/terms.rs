//! Erlang's terms, as `advanced.config`, `enabled_plugins`, the arguments of `erl` and LDAP queries have them.

use std::fmt;

use nom::branch::alt;
use nom::bytes::complete::{is_not, tag, take_till, take_while1};
use nom::character::complete::{anychar, char, multispace1};
use nom::combinator::{cut, opt, recognize};
use nom::error::{Error, ErrorKind};
use nom::multi::{many0_count, separated_list0, separated_list1};
use nom::sequence::{delimited, preceded, separated_pair, terminated};
use nom::{IResult, Parser};

const MAX_DEPTH: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ErlangTerm {
    /// An atom, a number, a string or a binary. A setting's value is text in the end, whichever it was.
    Text(String),
    /// A map is read as a list of pairs.
    List(Vec<ErlangTerm>),
    Tuple(Vec<ErlangTerm>),
}

impl ErlangTerm {
    pub fn as_text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    /// The name and the value of `{name, value}`.
    pub fn as_pair(&self) -> Option<(&str, &Self)> {
        let Self::Tuple(items) = self else { return None };
        let [name, value] = &items[..] else { return None };
        Some((name.as_text()?, value))
    }

    /// The items of a list. Any other term has none.
    pub fn items(&self) -> &[Self] {
        if let Self::List(items) = self { items } else { &[] }
    }
}

/// A text that parses as the same term.
impl fmt::Display for ErlangTerm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let joined = |items: &[Self]| Vec::from_iter(items.iter().map(Self::to_string)).join(", ");
        match self {
            Self::Text(text) => write!(f, "\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")),
            Self::List(items) => write!(f, "[{}]", joined(items)),
            Self::Tuple(items) => write!(f, "{{{}}}", joined(items)),
        }
    }
}

/// The items of the list that a file's `text` holds, or the number of the line that is at fault. A file with nothing
/// but comments holds an empty list.
pub fn list(text: &str) -> Result<Vec<ErlangTerm>, usize> {
    let list = opt(terminated(sequence('[', ']', 0), opt(symbol("."))));
    let rest = match terminated(list, space).parse(text) {
        Ok(("", items)) => return Ok(items.unwrap_or_default()),
        Ok((rest, _)) => rest,
        Err(nom::Err::Error(error) | nom::Err::Failure(error)) => error.input,
        Err(nom::Err::Incomplete(_)) => "",
    };
    Err(1 + text[..text.len() - rest.len()].matches('\n').count())
}

/// The one term that `text` has. A full stop may follow it.
pub fn whole(text: &str) -> Option<ErlangTerm> {
    leading(text).filter(|(rest, _)| matches!(rest.trim(), "" | ".")).map(|(_, term)| term)
}

/// The term that `text` begins with, and the rest.
pub fn leading(text: &str) -> Option<(&str, ErlangTerm)> {
    term(text, 0).ok()
}

fn space(input: &str) -> IResult<&str, usize> {
    many0_count(alt((multispace1, recognize((char('%'), take_till(|each| each == '\n')))))).parse(input)
}

fn symbol(text: &'static str) -> impl Fn(&str) -> IResult<&str, &str> {
    move |input| preceded(space, tag(text)).parse(input)
}

fn quoted(quote: char) -> impl Fn(&str) -> IResult<&str, String> {
    move |input| {
        let ends = [quote, '\\'];
        let escaped = preceded(char('\\'), recognize(anychar));
        let parts = nom::multi::many0(alt((is_not(&ends[..]), escaped)));
        delimited(char(quote), parts, cut(char(quote))).map(|parts| parts.concat()).parse(input)
    }
}

fn text(input: &str) -> IResult<&str, String> {
    let word = take_while1(|each: char| each.is_alphanumeric() || "_@-+".contains(each));
    let binary = terminated(opt(preceded(space, quoted('"'))), (opt(symbol("/utf8")), symbol(">>")));
    alt((
        quoted('"'),
        quoted('\''),
        preceded(tag("<<"), binary).map(Option::unwrap_or_default),
        recognize(separated_list1(char('.'), word)).map(String::from),
    ))
    .parse(input)
}

fn sequence(open: char, close: char, depth: usize) -> impl Fn(&str) -> IResult<&str, Vec<ErlangTerm>> {
    move |input| {
        let items = separated_list0(symbol(","), |input| term(input, depth + 1));
        delimited((space, char(open)), items, cut((space, char(close)))).parse(input)
    }
}

fn term(input: &str, depth: usize) -> IResult<&str, ErlangTerm> {
    if depth > MAX_DEPTH {
        return Err(nom::Err::Failure(Error::new(input, ErrorKind::TooLarge)));
    }
    let inner = |input| term(input, depth + 1);
    let pair =
        separated_pair(inner, symbol("=>"), inner).map(|pair| ErlangTerm::Tuple(<[ErlangTerm; 2]>::from(pair).into()));
    alt((
        sequence('[', ']', depth).map(ErlangTerm::List),
        sequence('{', '}', depth).map(ErlangTerm::Tuple),
        delimited(symbol("#{"), separated_list0(symbol(","), pair), cut(symbol("}"))).map(ErlangTerm::List),
        preceded(space, text).map(ErlangTerm::Text),
    ))
    .parse(input)
}
