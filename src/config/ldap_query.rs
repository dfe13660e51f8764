//! The queries by which a directory decides on tags and permissions. They are written as RabbitMQ's are.

use ::config::Value;

use super::parse::{self, ParsedSetting};
use super::terms::{self, ErlangTerm};

/// Its texts may have variables, such as `${vhost}`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LdapQuery {
    Constant(bool),
    Exists(String),
    InGroup {
        group: String,
        attribute: String,
    },
    InNestedGroup {
        group: String,
        attribute: String,
        is_one_level: bool,
    },
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
    /// Each case is a variable, a value, and the query to use if the variable has that value.
    For(Vec<(String, String, Self)>),
    Equals(LdapOperand, LdapOperand),
    /// The second is a regular expression.
    Match(LdapOperand, LdapOperand),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LdapOperand {
    Text(String),
    Attribute { dn: String, name: String },
}

const MEMBER: &str = "member";
const EXPECTED: &str = r#"a group's DN, or a query such as {in_group, "cn=ops,dc=example,dc=com"}"#;

impl LdapQuery {
    pub const ALWAYS: Self = Self::Constant(true);

    /// The parser of terms has bounded the depth.
    fn read(term: &ErlangTerm) -> Option<Self> {
        let ErlangTerm::Tuple(parts) = term else { return None };
        let (name, arguments) = parts.split_first()?;
        let text = |index: usize| Some(arguments.get(index)?.as_text()?.to_owned());
        let attribute = || if arguments.len() > 1 { text(1) } else { Some(MEMBER.into()) };
        Some(match (name.as_text()?, arguments) {
            ("constant", [value]) => Self::Constant(value.as_text()?.parse().ok()?),
            ("exists", [_]) => Self::Exists(text(0)?),
            ("in_group", [_] | [_, _]) => Self::InGroup { group: text(0)?, attribute: attribute()? },
            ("in_group_nested", [_] | [_, _] | [_, _, _]) => {
                let is_one_level = match arguments.get(2).map_or(Some("subtree"), ErlangTerm::as_text)? {
                    "subtree" => false,
                    "singlelevel" | "single_level" | "onelevel" | "one_level" => true,
                    _ => return None,
                };
                Self::InNestedGroup { group: text(0)?, attribute: attribute()?, is_one_level }
            }
            ("not", [query]) => Self::Not(Self::read(query)?.into()),
            ("and", [ErlangTerm::List(all)]) => Self::And(all.iter().map(Self::read).collect::<Option<_>>()?),
            ("or", [ErlangTerm::List(all)]) => Self::Or(all.iter().map(Self::read).collect::<Option<_>>()?),
            ("for", [ErlangTerm::List(cases)]) => Self::For(cases.iter().map(Self::read_case).collect::<Option<_>>()?),
            ("equals", [one, other]) => Self::Equals(LdapOperand::read(one)?, LdapOperand::read(other)?),
            ("match", [one, other]) => Self::Match(LdapOperand::read(one)?, LdapOperand::read(other)?),
            _ => return None,
        })
    }

    fn read_case(case: &ErlangTerm) -> Option<(String, String, Self)> {
        let ErlangTerm::Tuple(parts) = case else { return None };
        let [variable, value, query] = &parts[..] else { return None };
        Some((variable.as_text()?.into(), value.as_text()?.into(), Self::read(query)?))
    }
}

impl LdapOperand {
    fn read(term: &ErlangTerm) -> Option<Self> {
        let ErlangTerm::Tuple(parts) = term else { return Some(Self::Text(term.as_text()?.into())) };
        match parts.iter().map(ErlangTerm::as_text).collect::<Option<Vec<_>>>()?[..] {
            ["string", text] => Some(Self::Text(text.into())),
            ["attribute", dn, name] => Some(Self::Attribute { dn: dn.into(), name: name.into() }),
            _ => None,
        }
    }
}

pub fn query(value: &Value) -> ParsedSetting<LdapQuery> {
    let text = parse::trimmed(value).map_err(|_| EXPECTED)?;
    if !text.starts_with('{') && text.contains('=') {
        return Ok(LdapQuery::InGroup { group: text, attribute: MEMBER.into() });
    }
    terms::whole(&text).as_ref().and_then(LdapQuery::read).ok_or_else(|| EXPECTED.into())
}

/// A table by tag, or a list of `{tag, Query}`.
pub fn tag_queries(value: &Value) -> ParsedSetting<Vec<(String, LdapQuery)>> {
    let Some(text) = parse::trimmed(value).ok().filter(|text| text.starts_with('[')) else {
        return parse::table(query)(value);
    };
    let read = |item: &ErlangTerm| item.as_pair().and_then(|(tag, query)| Some((tag.into(), LdapQuery::read(query)?)));
    let queries = terms::whole(&text).and_then(|list| list.items().iter().map(read).collect());
    queries.ok_or_else(|| r#"a list such as [{administrator, {in_group, "cn=ops,dc=example,dc=com"}}]"#.into())
}
