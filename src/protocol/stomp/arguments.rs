//! The headers that describe a queue, a consumer or a binding. Their values are text, and the table of arguments says
//! which type each stands for.

use std::sync::Arc;

use super::destination::StompDestination;
use super::frame::{StompCommand, StompFrame, parse_flag, parse_number};
use crate::arguments::{self, ArgumentKind, ArgumentSpec, ArgumentTarget, CACHE_TTL, FILTER_SELECTOR, QueueType};
use crate::message::{FieldArray, FieldTable, Value};
use crate::session::QueueRequest;

/// The arguments among the frame's headers.
fn known<'a>(frame: &'a StompFrame<'_>) -> impl Iterator<Item = (&'static ArgumentSpec, &'a [u8])> {
    let prefixed = frame.headers().filter(|(name, _)| name.starts_with(b"x-"));
    prefixed.filter_map(|(name, text)| Some((arguments::find(str::from_utf8(name).ok()?)?, text.trim_ascii())))
}

/// A value that fits no type is passed on all the same, for the broker to say what is wrong with it.
fn typed(kind: ArgumentKind, text: &[u8]) -> Value<'_> {
    let candidates = [parse_number(text).map(Value::I64), parse_flag(text).map(Value::Bool), Some(Value::Text(text))];
    let mut candidates = candidates.into_iter().flatten();
    candidates.clone().find(|value| kind.check(*value).is_ok()).or_else(|| candidates.next()).unwrap_or(Value::Void)
}

fn table_of<'a>(arguments: impl Iterator<Item = (&'static ArgumentSpec, &'a [u8])>) -> FieldTable {
    let mut table = FieldTable::new();
    for (spec, text) in arguments {
        let prefixed = |prefix: &[u8]| text.strip_prefix(prefix).and_then(parse_number::<u64>);
        match spec.kind {
            ArgumentKind::Texts => {
                let items = FieldArray::from_iter(text.split(|byte| *byte == b',').map(Value::Text));
                table.push(spec.name, Value::Array(items.view()));
            }
            ArgumentKind::StreamOffset if let Some(seconds) = prefixed(b"timestamp=") => {
                table.push(spec.name, Value::Timestamp(seconds));
            }
            ArgumentKind::StreamOffset => {
                table.push(spec.name, typed(spec.kind, text.strip_prefix(b"offset=").unwrap_or(text)));
            }
            kind => table.push(spec.name, typed(kind, text)),
        }
    }
    table
}

fn is_for_consumers(spec: &ArgumentSpec) -> bool {
    [QueueType::Classic, QueueType::Stream].into_iter().any(|kind| spec.is_for(ArgumentTarget::Consumer(kind)))
}

fn is_filter(spec: &ArgumentSpec) -> bool {
    is_for_consumers(spec) && spec.is_for(ArgumentTarget::Binding)
}

/// ActiveMQ's header `selector` stands for the argument. As in JMS, an empty one selects everything.
fn filters<'a>(frame: &'a StompFrame<'_>) -> impl Iterator<Item = (&'static ArgumentSpec, &'a [u8])> {
    let selector = frame.header("selector").filter(|_| frame.header(FILTER_SELECTOR.name()).is_none());
    let selector = selector.and_then(|text| Some((arguments::find(FILTER_SELECTOR.name())?, text.trim_ascii())));
    known(frame).filter(|(spec, _)| is_filter(spec)).chain(selector).filter(|(_, text)| !text.is_empty())
}

pub fn binding_arguments(frame: &StompFrame<'_>) -> FieldTable {
    table_of(filters(frame))
}

/// A subscription that has a binding leaves its filters to that.
pub fn consumer_arguments(frame: &StompFrame<'_>, has_binding: bool) -> FieldTable {
    let own = known(frame).filter(|(spec, _)| is_for_consumers(spec) && !is_filter(spec));
    table_of(own.chain(filters(frame).filter(|_| !has_binding)))
}

pub fn is_durable(frame: &StompFrame<'_>) -> bool {
    frame.flag("durable") == Some(true) || frame.flag("persistent") == Some(true)
}

/// The declaration of the queue behind `destination`, with RabbitMQ's defaults.
pub fn queue_request(frame: &StompFrame<'_>, destination: &StompDestination<'_>, name: Arc<str>) -> QueueRequest {
    let is_send = frame.command == StompCommand::Send;
    let (durable, exclusive, auto_delete) = match destination {
        StompDestination::Topic(_) => (is_durable(frame), false, true),
        StompDestination::Exchange { .. } => (is_durable(frame), true, true),
        StompDestination::Queue(_) | StompDestination::ExistingQueue(_) => {
            // A SEND that only says that its message is transient must not get a queue that vanishes with the sender.
            let is_about_queue = !is_send || frame.header("exclusive").is_some();
            let durable = frame.flag("durable").or(frame.flag("persistent").filter(|_| is_about_queue)).unwrap_or(true);
            (durable, !durable, !durable)
        }
    };
    let is_the_messages = |spec: &ArgumentSpec| is_send && spec.name == CACHE_TTL.name();
    let arguments =
        known(frame).filter(|(spec, _)| spec.is_for_queues() && !is_for_consumers(spec) && !is_the_messages(spec));
    QueueRequest {
        name,
        passive: false,
        durable,
        exclusive: frame.flag("exclusive").unwrap_or(exclusive),
        auto_delete: frame.flag("auto-delete").unwrap_or(auto_delete),
        arguments: table_of(arguments),
    }
}
