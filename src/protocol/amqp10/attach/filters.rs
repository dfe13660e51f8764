//! A source's filters, as the arguments of a consumer or a binding.
//!
//! The answer to an attach has the filters that are in effect. As in RabbitMQ, one that is unknown or wrong is left out
//! of it. JMS clients do not look there, so a wrong selector refuses the link.

use crate::arguments::{
    CONSUMER_PRIORITY, FILTER_SELECTOR, FILTER_SQL, QueueType, STREAM_FILTER, STREAM_MATCH_UNFILTERED, STREAM_OFFSET,
};
use crate::message::amqp10::{AmqpMap, AmqpValue, AmqpWriter};
use crate::message::{FieldArray, FieldTable, Value};
use crate::protocol::amqp10::convert::ORIGIN_HEADER;
use crate::protocol::amqp10::error::{AmqpError, ErrorCondition};
use crate::selector::{APPLICATION_PROPERTIES_FILTER, Filter, PROPERTIES_FILTER};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SourceFilterKind {
    StreamOffset,
    StreamValues,
    MatchUnfiltered,
    Properties,
    ApplicationProperties,
    Sql,
    Selector,
    NoLocal,
}

use SourceFilterKind as Kind;

/// Each with its descriptor's name and number.
const KINDS: [(Kind, &str, Option<u64>); 8] = [
    (Kind::StreamOffset, "rabbitmq:stream-offset-spec", None),
    (Kind::StreamValues, "rabbitmq:stream-filter", None),
    (Kind::MatchUnfiltered, "rabbitmq:stream-match-unfiltered", None),
    (Kind::Properties, "amqp:properties-filter", Some(0x173)),
    (Kind::ApplicationProperties, "amqp:application-properties-filter", Some(0x174)),
    (Kind::Sql, "amqp:sql-filter", Some(0x120)),
    (Kind::Selector, "apache.org:selector-filter:string", Some(0x468c_0000_0004)),
    (Kind::NoLocal, "apache.org:no-local-filter:list", Some(0x468c_0000_0003)),
];

/// Older clients of RabbitMQ give a filter its descriptor as its key, and leave its value undescribed.
fn kind_of<'a>(key: AmqpValue<'a>, filter: AmqpValue<'a>) -> Option<(Kind, AmqpValue<'a>)> {
    let (descriptor, value) =
        if let AmqpValue::Described(filter) = filter { filter.open().ok()? } else { (key, filter) };
    let is_named =
        |name, code: Option<u64>| descriptor.as_str() == Some(name) || code.map(AmqpValue::Ulong) == Some(descriptor);
    KINDS.into_iter().find(|(_, name, code)| is_named(name, *code)).map(|(kind, ..)| (kind, value))
}

#[derive(Default)]
pub(super) struct SourceFilters {
    /// The arguments that choose messages, on any queue.
    pub expressions: FieldTable,
    stream: FieldTable,
    priority: Option<i64>,
    pub is_no_local: bool,
    /// The filters that are in effect, each with its place in the client's map.
    accepted: Vec<(Kind, usize)>,
}

impl SourceFilters {
    /// `properties` are the link's.
    pub fn read(set: AmqpMap<'_>, properties: AmqpMap<'_>) -> Result<Self, AmqpError> {
        let priority = properties.get("rabbitmq:priority").and_then(AmqpValue::as_integer);
        let mut filters = Self { priority, ..Self::default() };
        let mut seen = Vec::new();
        for (index, (key, filter)) in set.iter().enumerate() {
            let Some((kind, value)) = kind_of(key, filter).filter(|(kind, _)| !seen.contains(kind)) else { continue };
            seen.push(kind);
            if filters.add(kind, value)? {
                filters.accepted.push((kind, index));
            }
        }
        Ok(filters)
    }

    /// Returns whether the filter is valid.
    fn add(&mut self, kind: Kind, value: AmqpValue<'_>) -> Result<bool, AmqpError> {
        match (kind, value) {
            (Kind::StreamOffset, AmqpValue::Timestamp(millis @ 0..)) => {
                self.stream.push(STREAM_OFFSET.name(), Value::Timestamp(millis as u64 / 1000))
            }
            (Kind::StreamOffset, AmqpValue::String(text) | AmqpValue::Symbol(text)) => {
                self.stream.push(STREAM_OFFSET.name(), Value::Text(text))
            }
            (Kind::StreamOffset, _) => {
                let Some(offset @ 0..) = value.as_integer() else { return Ok(false) };
                self.stream.push(STREAM_OFFSET.name(), Value::I64(offset));
            }
            (Kind::StreamValues, AmqpValue::String(text)) => self.stream.push(STREAM_FILTER.name(), Value::Text(text)),
            (Kind::StreamValues, AmqpValue::List(list)) => {
                let texts: FieldArray = list.iter().filter_map(AmqpValue::as_text).map(Value::Text).collect();
                self.stream.push(STREAM_FILTER.name(), Value::Array(texts.view()));
            }
            (Kind::MatchUnfiltered, AmqpValue::Bool(flag)) => {
                self.stream.push(STREAM_MATCH_UNFILTERED.name(), Value::Bool(flag))
            }
            (Kind::Properties | Kind::ApplicationProperties, AmqpValue::Map(_)) => {
                let name = if kind == Kind::Properties { PROPERTIES_FILTER } else { APPLICATION_PROPERTIES_FILTER };
                let mut encoded = Vec::new();
                AmqpWriter::new(&mut encoded).value(value);
                return Ok(self.add_expression(name, Value::Bytes(&encoded)).is_ok());
            }
            (Kind::Sql, AmqpValue::String(text)) => {
                return Ok(self.add_expression(FILTER_SQL.name(), Value::Text(text)).is_ok());
            }
            (Kind::Selector, AmqpValue::String(text)) if text.trim_ascii().is_empty() => {}
            (Kind::Selector, AmqpValue::String(text)) => {
                self.add_expression(FILTER_SELECTOR.name(), Value::Text(text))?
            }
            (Kind::NoLocal, _) => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn add_expression(&mut self, name: &str, value: Value<'_>) -> Result<(), AmqpError> {
        Filter::from_arguments(FieldTable::new().with(name, value).view())
            .map_err(|error| ErrorCondition::InvalidField.because(error.to_string()))?;
        self.expressions.push(name, value);
        Ok(())
    }

    /// For a subscription, whose queue is to get only what the filters accept. `origin` stands for the client.
    pub fn take_binding_arguments(&mut self, origin: &str) -> FieldTable {
        let arguments = std::mem::take(&mut self.expressions);
        self.is_no_local = self.accepted.iter().any(|(kind, _)| *kind == Kind::NoLocal);
        if !self.is_no_local {
            return arguments;
        }
        let mut selector = format!("(\"{ORIGIN_HEADER}\" IS NULL OR \"{ORIGIN_HEADER}\" <> '{origin}')");
        if let Some(own) = arguments.get(FILTER_SELECTOR.name()) {
            selector = format!("{selector} AND ({own})");
        }
        arguments.view().without(FILTER_SELECTOR.name()).with(FILTER_SELECTOR.name(), Value::text(&selector))
    }

    pub fn consumer_arguments(&self, queue_type: QueueType) -> FieldTable {
        let is_stream = queue_type == QueueType::Stream;
        let stream = self.stream.view().iter().filter(|_| is_stream);
        let priority = self.priority.filter(|_| !is_stream);
        let priority = priority.map(|priority| (CONSUMER_PRIORITY.name().as_bytes(), Value::I64(priority)));
        self.expressions.view().iter().chain(stream).chain(priority).collect()
    }

    /// Writes those of the client's `set` that are in effect.
    pub fn write(&self, set: AmqpMap<'_>, out: &mut AmqpWriter<'_>) {
        let is_in_effect = |index| {
            self.accepted.iter().any(|(kind, place)| *place == index && (*kind != Kind::NoLocal || self.is_no_local))
        };
        if set.is_empty() {
            out.null();
            return;
        }
        out.map(|entries| {
            for (_, (key, filter)) in set.iter().enumerate().filter(|(index, _)| is_in_effect(*index)) {
                entries.value(key).value(filter);
            }
        });
    }
}
