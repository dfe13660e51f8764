//! Message filters: JMS selectors, lists of tags, AMQP 1.0's filter expressions, and the selectors that RabbitMQ's JMS
//! client compiles. All but the tags become the same expressions, with one evaluator.
//!
//! A filter is compiled once. Matching reads the message in place and cannot fail. It allocates only when a selector has
//! much to read, or an AMQP 1.0 filter needs a property that has to be converted.

mod erlang_term;
mod evaluate;
mod expression;
mod field;
mod like;
mod literal;
mod parse;
mod property_filter;
mod qpid_id;
mod scalar;
mod search;
mod sql_literal;
#[cfg(test)]
mod tests;

use crate::arguments::{FILTER_SELECTOR, FILTER_SQL, FILTER_TAGS};
use crate::message::{Message, Properties, Table, Value, plain_type_name};
use expression::{Dialect, Expression};
use field::{FilterInput, MessageField};
use search::ShownField;
pub use search::{missing_quotes, searched_id};

/// The arguments whose bytes are the map of an AMQP 1.0 property filter, in that protocol's encoding.
pub const PROPERTIES_FILTER: &str = "x-filter-properties";
pub const APPLICATION_PROPERTIES_FILTER: &str = "x-filter-application-properties";
/// The argument of a binding to an `x-jms-topic` exchange.
const COMPILED_SELECTOR: &str = "rjms_erlang_selector";

const TAGS_HEADER: &str = "TAGS";
/// In characters, for a selector, an SQL filter and a list of tags.
const MAX_LENGTH: usize = 4096;
/// For a property filter and a compiled selector.
const MAX_ENCODED_BYTES: usize = 64 << 10;

/// Why a filter does not compile. `cause` says what is wrong with its text, and where.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FilterError {
    #[error("invalid selector: {cause}")]
    InvalidSelector { cause: String },
    /// An argument of a binding or a consumer.
    #[error("invalid arg '{name}': {cause}")]
    InvalidArgument { name: &'static str, cause: String },
}

#[derive(Clone, Debug, Default)]
pub struct Filter {
    /// All of them must be true.
    conditions: Vec<(Expression, Dialect)>,
    /// Empty when any tag, or none, will do.
    tags: Vec<Box<[u8]>>,
    /// The bytes that it was compiled from.
    length: usize,
    /// What a search names besides headers.
    shown_fields: Vec<(ShownField, &'static str)>,
}

impl Filter {
    /// The filter that the arguments of a binding or a consumer ask for, unless it would accept every message.
    pub fn from_arguments(arguments: Table<'_>) -> Result<Option<Self>, FilterError> {
        Self::default().with_arguments(arguments)
    }

    /// As [`Self::from_arguments`], for a binding to an `x-jms-topic` exchange.
    pub fn from_jms_topic_arguments(arguments: Table<'_>) -> Result<Option<Self>, FilterError> {
        let mut filter = Self::default();
        let compile = |value| erlang_term::selector(text_of(value).and_then(within_encoded_limit)?);
        let selector = filter.compile(arguments, COMPILED_SELECTOR, compile)?;
        filter.require(selector, Dialect::ErlangTerm);
        filter.with_arguments(arguments)
    }

    fn with_arguments(mut self, arguments: Table<'_>) -> Result<Option<Self>, FilterError> {
        let text = |value| text_of(value).and_then(within_limit);
        let selector = self.compile(arguments, FILTER_SELECTOR.name(), |value| compile_selector(text(value)?))?;
        self.require(selector.flatten(), Dialect::Jms);
        self.tags =
            self.compile(arguments, FILTER_TAGS.name(), |value| compile_tags(text(value)?))?.unwrap_or_default();
        let of_amqp = [
            self.compile(arguments, FILTER_SQL.name(), |value| parse::selector(text(value)?, Dialect::AmqpSql))?,
            self.compile(arguments, PROPERTIES_FILTER, |value| property_filter::properties(bytes_of(value)?))?,
            self.compile(arguments, APPLICATION_PROPERTIES_FILTER, |value| {
                property_filter::application_properties(bytes_of(value)?)
            })?,
        ];
        for condition in of_amqp {
            self.require(condition, Dialect::AmqpSql);
        }
        Ok((!self.conditions.is_empty() || !self.tags.is_empty()).then_some(self))
    }

    /// What `compile` makes of the argument `name`, if that is given. Its length counts towards the filter's cost.
    fn compile<'a, T>(
        &mut self,
        arguments: Table<'a>,
        name: &'static str,
        compile: impl FnOnce(Value<'a>) -> Result<T, String>,
    ) -> Result<Option<T>, FilterError> {
        let Some(value) = arguments.get(name) else { return Ok(None) };
        if let Value::Text(bytes) | Value::Bytes(bytes) = value {
            self.length += bytes.len();
        }
        compile(value).map(Some).map_err(|cause| FilterError::InvalidArgument { name, cause })
    }

    fn require(&mut self, condition: Option<Expression>, dialect: Dialect) {
        self.conditions.reserve_exact(condition.iter().len());
        self.conditions.extend(condition.map(|condition| (condition, dialect)));
    }

    /// The filter of what `compile` makes of a JMS selector, or of a search.
    fn from_text(text: &str, compile: fn(&str) -> Result<Option<Expression>, String>) -> Result<Self, FilterError> {
        let selector = within_limit(text).and_then(compile).map_err(|cause| FilterError::InvalidSelector { cause })?;
        let mut filter = Self { length: text.len(), ..Self::default() };
        filter.require(selector, Dialect::Jms);
        Ok(filter)
    }

    #[cfg(any(test, fuzzing))]
    pub fn from_selector(text: &str) -> Result<Self, FilterError> {
        Self::from_text(text, compile_selector)
    }

    /// About the most steps that [`Self::matches`] takes: each term may read all the properties.
    #[inline]
    pub fn cost(&self, message: &Message) -> u64 {
        (1 + self.length as u64 / 16) * (1 + FilterInput::of(message).size() as u64 / 64)
    }

    #[inline]
    pub fn matches(&self, message: &Message) -> bool {
        self.accepts(FilterInput::of(message))
    }

    #[inline]
    fn accepts(&self, input: FilterInput<'_>) -> bool {
        self.tags_match(input.properties)
            && self.conditions.iter().all(|(condition, dialect)| condition.selects(input, *dialect))
    }

    /// Every field that its conditions name, as often as they do.
    fn fields(&self) -> Vec<&MessageField> {
        let mut fields = Vec::new();
        for (condition, _) in &self.conditions {
            condition.visit(&mut |expression| fields.extend(expression.field()));
        }
        fields
    }

    /// What a message has for each header and each name of JMS that the filter reads, which shows why it is rejected.
    pub fn inputs(&self, message: &Message) -> Vec<String> {
        const MAX_INPUTS: usize = 10;
        let tags = MessageField::named(TAGS_HEADER);
        let mut inputs = Vec::new();
        for field in (!self.tags.is_empty()).then_some(&tags).into_iter().chain(self.fields()) {
            let header = || message.properties().header(field.key()?);
            let (name, value) = match field {
                MessageField::Header(name) | MessageField::ApplicationProperty(name) => {
                    (String::from_utf8_lossy(name), header())
                }
                MessageField::Jms(own) => (own.name().into(), FilterInput::of(message).jms(*own).or_else(header)),
                MessageField::Amqp(_) => continue,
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

fn text_of(value: Value<'_>) -> Result<&str, String> {
    let bytes =
        value.as_text().ok_or_else(|| format!("expected a string, not {}", plain_type_name(value.type_name())))?;
    str::from_utf8(bytes).map_err(|error| error.to_string())
}

fn bytes_of(value: Value<'_>) -> Result<&[u8], String> {
    let Value::Bytes(bytes) = value else {
        return Err(format!("expected bytes, not {}", plain_type_name(value.type_name())));
    };
    within_encoded_limit(bytes)
}

fn within_encoded_limit<T: AsRef<[u8]>>(encoded: T) -> Result<T, String> {
    if encoded.as_ref().len() > MAX_ENCODED_BYTES {
        return Err(format!("longer than {MAX_ENCODED_BYTES} bytes"));
    }
    Ok(encoded)
}

fn within_limit(text: &str) -> Result<&str, String> {
    text.chars().nth(MAX_LENGTH).map_or(Ok(text), |_| Err(format!("longer than {MAX_LENGTH} characters")))
}

/// As in JMS, a blank selector is no selector.
fn compile_selector(text: &str) -> Result<Option<Expression>, String> {
    (!text.trim().is_empty()).then(|| parse::selector(text, Dialect::Jms)).transpose()
}

/// As in RocketMQ, a blank list means `*`, and a stray `||` is ignored.
fn compile_tags(text: &str) -> Result<Vec<Box<[u8]>>, String> {
    let tags: Vec<_> = text.split("||").map(str::trim).filter(|tag| !tag.is_empty()).collect();
    if tags.is_empty() && !text.trim().is_empty() {
        return Err("expected tags separated by ||, or *".into());
    }
    Ok(if tags.contains(&"*") { Vec::new() } else { tags.iter().map(|tag| tag.as_bytes().into()).collect() })
}
