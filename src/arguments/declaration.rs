//! Checking the arguments of a declaration, and comparing those of a redeclaration.
//!
//! In each function, `what` names the queue or the exchange in errors. Arguments that the table lacks always pass.

use super::{
    ALL_ARGUMENTS, ArgumentError, ArgumentKind, ArgumentSpec, ArgumentTarget, DEAD_LETTER_EXCHANGE,
    DEAD_LETTER_ROUTING_KEY, DELAYED_RETRY_MAX, DELAYED_RETRY_MIN, QUEUE_TYPE, QueueType, STREAM_FILTER_SIZE_BYTES,
    STREAM_MAX_SEGMENT_SIZE_BYTES, ValueProblem,
};
use crate::message::{Table, Value};
use crate::resource::Resource;

type Result<T> = std::result::Result<T, ArgumentError>;

const MAX_SEGMENT_BYTES: u64 = 3_000_000_000;

/// The type of queue that `arguments` ask for, if they ask for one.
pub fn queue_type(arguments: Table<'_>, what: &Resource) -> Result<Option<QueueType>> {
    QUEUE_TYPE.try_get(arguments, what)
}

/// Checks the arguments of a new queue.
pub fn check_queue(kind: QueueType, arguments: Table<'_>, what: &Resource) -> Result<()> {
    let given = given_arguments(ArgumentTarget::Queue(kind), arguments, ArgumentSpec::is_for_queues);
    check_exchange_names(&given, what)?;
    for (spec, value) in given {
        if spec.is_for_other_queues(kind) {
            return Err(ArgumentError::WrongQueueType { name: spec.name, queue: what.clone(), kind });
        }
        spec.kind.check(value).map_err(|problem| problem.of(spec.name, what))?;
    }
    check_queue_rules(kind, arguments, what)
}

/// The rules that a row cannot express, because they involve two arguments or have an error of their own.
fn check_queue_rules(kind: QueueType, arguments: Table<'_>, what: &Resource) -> Result<()> {
    if DEAD_LETTER_ROUTING_KEY.raw(arguments).is_some() && DEAD_LETTER_EXCHANGE.raw(arguments).is_none() {
        return Err(ValueProblem::NoDeadLetterExchange.of(DEAD_LETTER_ROUTING_KEY.name(), what));
    }
    if let Some(min) = DELAYED_RETRY_MIN.get(arguments)
        && DELAYED_RETRY_MAX.get(arguments).is_some_and(|max| max < min)
    {
        return Err(ValueProblem::BelowRetryMinimum.of(DELAYED_RETRY_MAX.name(), what));
    }
    if STREAM_MAX_SEGMENT_SIZE_BYTES.get(arguments).is_some_and(|size| size > MAX_SEGMENT_BYTES) {
        return Err(ArgumentError::SegmentTooLarge);
    }
    let filter_size = STREAM_FILTER_SIZE_BYTES.raw(arguments).and_then(|size| size.as_integer());
    if kind == QueueType::Stream && filter_size.is_some_and(|size| !(16..=255).contains(&size)) {
        return Err(ArgumentError::FilterSizeOutOfRange);
    }
    Ok(())
}

/// Checks the arguments of a new exchange.
pub fn check_exchange(arguments: Table<'_>, what: &Resource) -> Result<()> {
    let given = given_arguments(ArgumentTarget::Exchange, arguments, |spec| spec.is_for(ArgumentTarget::Exchange));
    check_exchange_names(&given, what)?;
    for (spec, value) in given {
        spec.kind.check(value).map_err(|problem| problem.of(spec.name, what))?;
    }
    Ok(())
}

/// Refuses the arguments that only the consumers of other types of queue take. Values are checked where they are read.
pub fn check_consumer(kind: QueueType, arguments: Table<'_>, what: &Resource) -> Result<()> {
    let target = ArgumentTarget::Consumer(kind);
    for (spec, _) in given_arguments(target, arguments, ArgumentSpec::is_for_consumers) {
        if !spec.is_for(target) {
            return Err(ArgumentError::WrongQueueType { name: spec.name, queue: what.clone(), kind });
        }
    }
    Ok(())
}

/// The arguments that are to be checked on `target`, among the rows that `is_relevant` accepts, in the table's order.
fn given_arguments<'a>(
    target: ArgumentTarget,
    arguments: Table<'a>,
    is_relevant: fn(&ArgumentSpec) -> bool,
) -> Vec<(&'static ArgumentSpec, Value<'a>)> {
    let mut given = Vec::new();
    for &spec in ALL_ARGUMENTS {
        if is_relevant(spec)
            && !spec.unchecked_on.contains(&target)
            && let Some(value) = arguments.get(spec.name)
        {
            given.push((spec, value));
        }
    }
    given
}

/// RabbitMQ checks the arguments that name an exchange before all others, and words their error differently.
fn check_exchange_names(given: &[(&ArgumentSpec, Value<'_>)], what: &Resource) -> Result<()> {
    for (spec, value) in given {
        if matches!(spec.kind, ArgumentKind::ExchangeName) && value.as_str().is_none() {
            let type_name = value.type_name();
            return Err(ArgumentError::InvalidReference { name: spec.name, resource: what.clone(), type_name });
        }
    }
    Ok(())
}

/// Compares the arguments of a redeclaration with those of the queue or the exchange that exists.
pub fn check_equivalent(
    target: ArgumentTarget,
    current: Table<'_>,
    received: Table<'_>,
    what: &Resource,
) -> Result<()> {
    for spec in ALL_ARGUMENTS {
        // The caller compares the queue's type, since a declaration without the argument has a type too.
        if !spec.compared || !spec.is_for(target) || matches!(spec.kind, ArgumentKind::QueueType) {
            continue;
        }
        match (current.get(spec.name), received.get(spec.name)) {
            (None, None) => {}
            (Some(current), Some(received)) if spec.kind.is_same(received, current) => {}
            (current, received) => return Err(inequivalent(spec.name, current, received, what)),
        }
    }
    Ok(())
}

/// Compares a part of a redeclaration that always has a value, such as its type or its `durable` flag.
pub fn check_same(name: &'static str, current: Value<'_>, received: Value<'_>, what: &Resource) -> Result<()> {
    if received.equivalent(&current) { Ok(()) } else { Err(inequivalent(name, Some(current), Some(received), what)) }
}

fn inequivalent(
    name: &'static str,
    current: Option<Value<'_>>,
    received: Option<Value<'_>>,
    what: &Resource,
) -> ArgumentError {
    ArgumentError::Inequivalent {
        name,
        resource: what.clone(),
        received: received.map(|value| Box::new(value.into())),
        current: current.map(|value| Box::new(value.into())),
    }
}
