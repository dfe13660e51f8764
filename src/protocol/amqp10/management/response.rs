//! The message that answers a request.

use super::bindings::location_of;
use crate::arguments::QUEUE_TYPE;
use crate::message::amqp10::{AmqpWriter, Descriptor};
use crate::message::{Table, Value};
use crate::protocol::amqp10::convert::write_field;
use crate::protocol::amqp10::handshake::ConnectionTerms;
use crate::protocol::front_end::QueueDescription;
use crate::vhost::Binding;

pub(super) enum ResponseBody<'a> {
    Nothing,
    Text(&'a str),
    MessageCount(u64),
    Queue(Box<QueueDescription>),
    Bindings(Vec<Binding>),
}

/// `correlation_id` is encoded already.
pub(super) fn encode(status: u16, correlation_id: &[u8], body: &ResponseBody<'_>, terms: &ConnectionTerms) -> Vec<u8> {
    let mut message = Vec::new();
    let mut sections = AmqpWriter::new(&mut message);
    sections.composite(Descriptor::Properties, |fields| {
        fields.null().null().null().string(status.to_string()).null().encoded(correlation_id);
    });
    sections.described(Descriptor::ApplicationProperties).map(|entries| {
        entries.string("http:response").string("1.1");
    });
    let value = sections.described(Descriptor::Value);
    match body {
        ResponseBody::Nothing => value.null(),
        ResponseBody::Text(text) => value.string(text),
        ResponseBody::MessageCount(count) => value.map(|entries| {
            entries.string("message_count").ulong(*count);
        }),
        ResponseBody::Queue(queue) => value.map(|entries| write_queue(entries, queue, terms)),
        ResponseBody::Bindings(bindings) => value.list(|items| {
            for binding in bindings {
                items.map(|entries| write_binding(entries, binding));
            }
        }),
    };
    message
}

/// Any node serves any queue, so the client's own is named as the leader.
fn write_queue(entries: &mut AmqpWriter<'_>, queue: &QueueDescription, terms: &ConnectionTerms) {
    let node = terms.config.node_name();
    entries.string("leader").string(&node).string("replicas").strings([&node]);
    entries.string("message_count").ulong(queue.ready_messages);
    entries.string("consumer_count").uint(queue.consumers.try_into().unwrap_or(u32::MAX));
    entries.string("name").string(&*queue.name).string("vhost").string(&*terms.vhost);
    entries.string("durable").bool(queue.durable).string("auto_delete").bool(queue.auto_delete);
    entries.string("exclusive").bool(queue.exclusive).string("type").string(queue.kind.name());
    let arguments = queue.arguments.view().without(QUEUE_TYPE.name());
    write_arguments(entries, arguments.with(QUEUE_TYPE.name(), Value::text(queue.kind.name())).view());
}

fn write_binding(entries: &mut AmqpWriter<'_>, binding: &Binding) {
    let Binding { source, destination, key, arguments } = binding;
    entries.string("source").string(&**source);
    entries.string(format!("destination_{}", destination.kind())).string(destination.name().as_bytes());
    entries.string("binding_key").string(key).string("location").string(location_of(binding));
    write_arguments(entries, arguments.view());
}

fn write_arguments(entries: &mut AmqpWriter<'_>, arguments: Table<'_>) {
    entries.string("arguments").map(|entries| {
        for (name, value) in arguments.iter() {
            write_field(entries.string(&*String::from_utf8_lossy(name)), value);
        }
    });
}
