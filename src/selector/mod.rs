//! Message filters: a JMS selector, a list of tags, or both.
//!
//! A filter is compiled once. Matching reads the properties in place and cannot fail. It allocates only when a selector
//! has much to read.

mod evaluate;
mod expression;
mod like;
mod literal;
mod parse;
mod scalar;
mod search;
#[cfg(test)]
mod tests;

use crate::arguments::{FILTER_SELECTOR, FILTER_TAGS};
use crate::message::{Properties, Table, Value, plain_type_name};
use evaluate::property_value;
use expression::{Expression, jms_name};
use search::ShownField;
pub use search::{missing_quotes, searched_id};

const TAGS_HEADER: &str = "TAGS";
/// In characters, for a selector and for a list of tags.
const MAX_LENGTH: usize = 4096;

/// Why a filter does not compile. `cause` says what is wrong with its text, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("invalid selector: {cause}")]
    InvalidSelector { cause: String },
    /// An argument of a binding or a consumer.
    #[error("invalid arg '{name}': {cause}")]
    InvalidArgument { name: &'static str, cause: String },
}

#[derive(Clone, Debug)]
pub struct Filter {
    selector: Option<Expression>,
    /// Empty when any tag, or none, will do.
    tags: Vec<Box<[u8]>>,
    /// The bytes of the text that it was compiled from.
    length: usize,
    /// What a search names besides headers.
    shown_fields: Vec<(ShownField, &'static str)>,
}

impl Filter {
    /// The filter that the arguments of a binding or a consumer ask for, unless it would accept every message.
    pub fn from_arguments(arguments: Table<'_>) -> Result<Option<Self>, FilterError> {
        let selector = compile_argument(arguments, FILTER_SELECTOR.name(), compile_selector)?;
        let tags = compile_argument(arguments, FILTER_TAGS.name(), compile_tags)?;
        let texts =
            [FILTER_SELECTOR, FILTER_TAGS].into_iter().filter_map(|argument| argument.raw(arguments)?.as_text());
        let length = texts.map(<[u8]>::len).sum();
        Ok((selector.is_some() || !tags.is_empty()).then_some(Self {
            selector,
            tags,
            length,
            shown_fields: Vec::new(),
        }))
    }

    #[cfg(any(test, fuzzing))]
    pub fn from_selector(text: &str) -> Result<Self, FilterError> {
        let selector =
            within_limit(text).and_then(compile_selector).map_err(|cause| FilterError::InvalidSelector { cause })?;
        Ok(Self { selector, tags: Vec::new(), length: text.len(), shown_fields: Vec::new() })
    }

    /// About the most steps that [`Self::matches`] takes: each term may read all the properties.
    #[inline]
    pub fn cost(&self, properties: Properties<'_>) -> u64 {
        (1 + self.length as u64 / 16) * (1 + properties.as_bytes().len() as u64 / 64)
    }

    #[inline]
    pub fn matches(&self, properties: Properties<'_>) -> bool {
        self.tags_match(properties) && self.selector.as_ref().is_none_or(|selector| selector.selects(properties))
    }

    /// What a message has for each name that the filter reads, which shows why it is rejected.
    pub fn inputs(&self, properties: Properties<'_>) -> Vec<String> {
        const MAX_INPUTS: usize = 10;
        let mut names: Vec<&Expression> = Vec::new();
        let tags = Expression::named(TAGS_HEADER);
        names.extend((!self.tags.is_empty()).then_some(&tags));
        if let Some(selector) = &self.selector {
            selector.visit(&mut |expression| names.push(expression));
        }
        let mut inputs = Vec::new();
        for name in names {
            let (name, value) = match name {
                Expression::Header(name) => (String::from_utf8_lossy(name), properties.headers().get(name)),
                Expression::Property(property) => (jms_name(*property).into(), property_value(properties, *property)),
                _ => continue,
            };
            let input = format!("{name} is {}", value.map_or("missing".into(), |value| value.described()));
            if inputs.len() < MAX_INPUTS && !inputs.contains(&input) {
                inputs.push(input);
            }
        }
        inputs
    }

    fn tags_match(&self, properties: Properties<'_>) -> bool {
        self.tags.is_empty()
            || matches!(properties.header(TAGS_HEADER), Some(Value::Text(tag) | Value::Bytes(tag))
                if self.tags.iter().any(|wanted| **wanted == *tag))
    }
}

fn compile_argument<T: Default>(
    arguments: Table<'_>,
    name: &'static str,
    compile: fn(&str) -> Result<T, String>,
) -> Result<T, FilterError> {
    let Some(value) = arguments.get(name) else { return Ok(T::default()) };
    let bytes = value.as_text().ok_or_else(|| format!("expected a string, not {}", plain_type_name(value.type_name())));
    bytes
        .and_then(|bytes| str::from_utf8(bytes).map_err(|error| error.to_string()))
        .and_then(within_limit)
        .and_then(compile)
        .map_err(|cause| FilterError::InvalidArgument { name, cause })
}

fn within_limit(text: &str) -> Result<&str, String> {
    text.chars().nth(MAX_LENGTH).map_or(Ok(text), |_| Err(format!("longer than {MAX_LENGTH} characters")))
}

/// As in JMS, a blank selector is no selector.
fn compile_selector(text: &str) -> Result<Option<Expression>, String> {
    (!text.trim().is_empty()).then(|| parse::selector(text)).transpose()
}

/// As in RocketMQ, a blank list means `*`, and a stray `||` is ignored.
fn compile_tags(text: &str) -> Result<Vec<Box<[u8]>>, String> {
    let tags: Vec<_> = text.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect();
    if tags.is_empty() && !text.trim().is_empty() {
        return Err("expected tags separated by ||, or *".into());
    }
    Ok(if tags.contains(&"*") { Vec::new() } else { tags.iter().map(|tag| tag.as_bytes().into()).collect() })
}
