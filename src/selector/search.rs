//! An operator's search: a message's id by itself, or a selector that also knows the names that lists of messages show.
//!
//! Clients' selectors have none of this, since JMS defines what those mean.

use super::expression::Expression;
use super::field::{FilterInput, JmsField, MessageField};
use super::scalar::Comparison;
use super::{Filter, FilterError, compile_selector};
use crate::message::{Message, Properties, Property, Value};

/// A part of a message that a search can name. A header of the same name goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ShownField {
    Exchange,
    RoutingKey,
    Property(Property),
}

impl ShownField {
    fn all() -> impl Iterator<Item = (Self, &'static str)> {
        let properties = Property::ALL.into_iter().filter(|(property, _)| *property != Property::Headers);
        let properties = properties.map(|(property, name)| (Self::Property(property), name));
        [(Self::Exchange, "exchange"), (Self::RoutingKey, "routing_key")].into_iter().chain(properties)
    }

    /// The value as it is shown, so a timestamp is in seconds.
    fn of(self, message: &Message) -> Option<Value<'_>> {
        let properties = message.properties();
        Some(match self {
            Self::Exchange => Value::Text(message.exchange()),
            Self::RoutingKey => Value::Text(message.routing_key()),
            Self::Property(Property::Timestamp) => Value::I64(properties.timestamp()?.try_into().ok()?),
            Self::Property(number @ (Property::DeliveryMode | Property::Priority)) => {
                Value::U8(*properties.get(number)?.first()?)
            }
            Self::Property(text) => Value::Text(properties.get(text)?),
        })
    }
}

/// The id that `search` consists of, unless it is a selector or an attempt at one.
pub fn searched_id(search: &str) -> Option<&str> {
    let search = search.trim();
    let in_quotes = |quote| search.strip_prefix(quote)?.strip_suffix(quote).filter(|id| !id.contains(quote));
    // An id may be in angle brackets, as in mail, or end in the padding of base64.
    let unbracketed = search.strip_prefix('<').and_then(|rest| rest.strip_suffix('>'));
    let core =
        unbracketed.unwrap_or(if search.len().is_multiple_of(4) { search.trim_end_matches('=') } else { search });
    let is_bare =
        !core.is_empty() && !core.contains(|letter: char| letter.is_whitespace() || "=<>'\"()".contains(letter));
    in_quotes('\'').or_else(|| in_quotes('"')).or(is_bare.then_some(search))
}

/// A remark on the first word of `selector` that looks like one name but is not read as one, such as `x-tenant`.
pub fn missing_quotes(selector: &str) -> Option<String> {
    let in_word = |letter: char| letter.is_alphanumeric() || "_$".contains(letter);
    let joins = |letter: char| "-.:".contains(letter);
    let mut quote = None;
    let is_separator = |letter: char| {
        let was_quoted = quote.is_some();
        match quote {
            None if "'\"".contains(letter) => quote = Some(letter),
            Some(open) if open == letter => quote = None,
            _ => {}
        }
        was_quoted || !(in_word(letter) || joins(letter))
    };
    let mut words = selector.split(is_separator).map(|word| word.trim_matches(joins));
    let word = words.find(|word| word.contains(joins) && !word.starts_with(char::is_numeric))?;
    let reading = if word.contains('-') { "is read as a subtraction" } else { "is not read as one name" };
    Some(format!("{word} {reading}. Such a name needs double quotes, as in \"{word}\", and text needs single quotes"))
}

/// Selects the messages that have `id` as their message id or their correlation id.
fn having_id(id: &str, search: &str) -> Expression {
    let is_id = |field| {
        let id = Expression::Text(id.as_bytes().into());
        Expression::Compare(Expression::Field(MessageField::Jms(field)).into(), Comparison::Equal, id.into())
    };
    // A name by itself is a selector too, for the messages in which that header is true.
    let flag = compile_selector(search).ok().flatten();
    Expression::Or([is_id(JmsField::MessageId), is_id(JmsField::CorrelationId)].into_iter().chain(flag).collect())
}

fn compile_search(text: &str) -> Result<Option<Expression>, String> {
    match (searched_id(text), missing_quotes(text)) {
        (Some(id), _) => Ok(Some(having_id(id, text))),
        (None, Some(remark)) => Err(remark),
        (None, None) => compile_selector(text),
    }
}

impl Filter {
    /// Use [`Self::matches_message`] with it.
    pub fn from_search(text: &str) -> Result<Self, FilterError> {
        let mut filter = Self::from_text(text, compile_search)?;
        let fields = filter.fields();
        let is_named = |name: &str| fields.iter().any(|field| field.key() == Some(name.as_bytes()));
        filter.shown_fields = ShownField::all().filter(|(_, name)| is_named(name)).collect();
        Ok(filter)
    }

    /// As [`Self::matches`], with the further names that a search has.
    pub fn matches_message(&self, message: &Message) -> bool {
        let properties = message.properties();
        if self.shown_fields.is_empty() {
            return self.matches(message);
        }
        // Of two headers with one name the first counts, so the message's own go before these.
        let mut headers = properties.headers().retaining(|_| true);
        for (field, name) in &self.shown_fields {
            if let Some(value) = field.of(message) {
                headers.push(name, value);
            }
        }
        let properties = properties.with_headers(headers.view());
        self.accepts(FilterInput { properties: Properties::trusted(&properties), ..FilterInput::of(message) })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::FieldTable;

    fn finds(search: &str) -> bool {
        let headers = FieldTable::new().with("type", Value::text("header")).with("urgent", Value::Bool(true));
        let properties = Properties::default().with(&[
            (Property::Headers, Some(headers.view().as_bytes())),
            (Property::Priority, Some(&[7])),
            (Property::CorrelationId, Some(b"<a b@c>")),
            (Property::MessageId, Some(b"order-17")),
            (Property::Type, Some(b"property")),
        ]);
        let message = Message::new(b"shop", b"order.new", Properties::trusted(&properties), b"");
        Filter::from_search(search).unwrap().matches_message(&message)
    }

    #[test]
    fn a_search_takes_an_id_by_itself() {
        assert!(["order-17", " order-17 ", "'order-17'", "'<a b@c>'", "urgent"].into_iter().all(finds));
        assert!(!["order-1", "17", "<x@y>", "YQ==", "missing"].into_iter().any(finds));
    }

    #[test]
    fn a_search_takes_the_names_that_are_shown_and_prefers_a_header() {
        assert!(finds("message_id = 'order-17' AND priority > 5 AND routing_key LIKE 'order.%' AND exchange = 'shop'"));
        assert!(finds("type = 'header' AND JMSType = 'property' AND reply_to IS NULL"));
    }

    #[test]
    fn a_name_that_needs_quotes_is_refused_in_a_search_but_not_in_a_selector() {
        for search in ["x-tenant IS NULL", "ce:type = 'a'", "message_id = order-17"] {
            assert!(Filter::from_search(search).unwrap_err().to_string().contains("needs double quotes"), "{search}");
        }
        assert!(finds("\"x-tenant\" IS NULL AND priority - 1 > 1.5e-3 AND message_id <> 'it''s-a'"));
        assert!(Filter::from_selector("x-tenant IS NULL").is_ok());
    }
}
