//! What each method and path asks for, and the status that each refusal has.

use std::sync::Arc;

use super::bindings::BindingQuery;
use crate::message::FieldTable;
use crate::message::amqp10::{AmqpMap, AmqpValue};
use crate::protocol::amqp10::Amqp10Call;
use crate::protocol::amqp10::address::{MAX_NAME_LENGTH, unquote};
use crate::protocol::amqp10::convert::table_of;
use crate::protocol::front_end::{RequestError, RequestErrorKind, SessionCall};
use crate::session::QueueRequest;
use crate::vhost::{Binding, Endpoint, ExchangeDeclaration, VhostError};

const RESERVED_PREFIX: &str = "amq.";

pub(super) struct ManagementRefusal {
    pub status: u16,
    pub text: String,
}

pub(super) type Result<T> = std::result::Result<T, ManagementRefusal>;

pub(super) fn bad_request(text: impl Into<String>) -> ManagementRefusal {
    ManagementRefusal { status: 400, text: text.into() }
}

pub(super) enum ManagementOperation {
    GetQueue(Arc<str>),
    DeclareQueue,
    PurgeQueue,
    DeclareExchange {
        name: Arc<str>,
        type_name: Box<str>,
    },
    Delete,
    ChangeBinding,
    /// The first half of removing a binding that has arguments.
    FindBinding(BindingQuery),
    ListBindings(BindingQuery),
    RenewToken,
}

use ManagementOperation as Operation;

impl ManagementOperation {
    /// `None` if the user lacks a permission, which ends the session, as it does in RabbitMQ.
    pub fn refusal_for(&self, error: &RequestError, vhost: &str) -> Option<ManagementRefusal> {
        let status = match (self, error.kind) {
            (Self::GetQueue(name), RequestErrorKind::NotFound) => {
                return Some(ManagementRefusal {
                    status: 404,
                    text: format!("queue '{name}' in vhost '{vhost}' not found"),
                });
            }
            (Self::DeclareExchange { name, .. }, RequestErrorKind::AccessRefused) => {
                return check_unreserved("exchange", name, vhost).err();
            }
            (_, RequestErrorKind::AccessRefused) => return None,
            (Self::DeclareExchange { type_name, .. }, _)
                if error.text == VhostError::UnknownExchangeType(type_name.clone()).to_string() =>
            {
                400
            }
            // A flag that the queue's type cannot have is no conflict.
            (Self::DeclareQueue, _) if error.text.starts_with("invalid property") => 400,
            (Self::DeclareQueue | Self::DeclareExchange { .. }, RequestErrorKind::Invalid) => 409,
            (Self::PurgeQueue, RequestErrorKind::NotFound) => 404,
            (_, RequestErrorKind::LimitReached) => 403,
            (_, RequestErrorKind::Unavailable) => 503,
            _ => 400,
        };
        Some(ManagementRefusal { status, text: error.text.clone() })
    }
}

pub(super) fn parse(method: &str, target: &str, body: AmqpValue<'_>, vhost: &str) -> Result<(Operation, SessionCall)> {
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    Ok(match (method, &*path.splitn(5, '/').collect::<Vec<_>>()) {
        ("GET", ["", "queues", name]) => {
            let name = name_in(name)?;
            (Operation::GetQueue(name.clone()), SessionCall::Amqp10(Amqp10Call::Describe(name)))
        }
        ("PUT", ["", "queues", ""]) => return Err(bad_request("declare queue with empty name not allowed")),
        ("PUT", ["", "queues", name]) => {
            let request = queue_request(name_in(name)?, body)?;
            check_unreserved("queue", &request.name, vhost)?;
            (Operation::DeclareQueue, SessionCall::DeclareQueue(request))
        }
        ("DELETE", ["", "queues", name]) => {
            (Operation::Delete, SessionCall::DeleteQueue { name: name_in(name)?, if_unused: false, if_empty: false })
        }
        ("DELETE", ["", "queues", name, "messages"]) => {
            (Operation::PurgeQueue, SessionCall::PurgeQueue(name_in(name)?))
        }
        ("PUT", ["", "exchanges", name]) => {
            let declaration = exchange_declaration(not_default(name_in(name)?)?, body)?;
            let (name, type_name) = (declaration.name.clone(), declaration.type_name.clone());
            (Operation::DeclareExchange { name, type_name }, SessionCall::DeclareExchange(declaration))
        }
        ("DELETE", ["", "exchanges", name]) => {
            let name = not_default(name_in(name)?)?;
            check_unreserved("exchange", &name, vhost)?;
            (Operation::Delete, SessionCall::DeleteExchange(name))
        }
        ("POST", ["", "bindings"]) => (Operation::ChangeBinding, SessionCall::Bind(binding(body)?)),
        ("GET", ["", "bindings"]) => {
            let query = BindingQuery::of_query(query)?;
            let call = SessionCall::ListBindings(query.binding.destination.clone());
            (Operation::ListBindings(query), call)
        }
        ("DELETE", ["", "bindings", segment]) => {
            let query = BindingQuery::of_segment(segment)?;
            check_ends(&query.binding)?;
            if query.digest.is_empty() {
                return Ok((Operation::ChangeBinding, SessionCall::Unbind(query.binding)));
            }
            let call = SessionCall::ListBindings(query.binding.destination.clone());
            (Operation::FindBinding(query), call)
        }
        ("PUT", ["", "auth", "tokens"]) => {
            let AmqpValue::Binary(token) = body else { return Err(bad_request("the token has to be binary")) };
            (Operation::RenewToken, SessionCall::RenewToken(token.into()))
        }
        _ => return Err(bad_request(format!("no such operation: {method} {path}"))),
    })
}

fn name_in(segment: &str) -> Result<Arc<str>> {
    checked_name(&unquote(segment).ok_or_else(|| bad_request(format!("'{segment}' is not percent-encoded UTF-8")))?)
}

pub(super) fn checked_name(name: &str) -> Result<Arc<str>> {
    if name.contains(['\r', '\n']) {
        return Err(bad_request(format!("Bad name '{name}': line feed and carriage return characters not allowed")));
    }
    check_length(name).map(Arc::from)
}

pub(super) fn check_length(text: &str) -> Result<&str> {
    let refusal = || bad_request(format!("a name or a key has at most {MAX_NAME_LENGTH} bytes"));
    Some(text).filter(|text| text.len() <= MAX_NAME_LENGTH).ok_or_else(refusal)
}

fn not_default(exchange: Arc<str>) -> Result<Arc<str>> {
    let refusal = || ManagementRefusal { status: 403, text: VhostError::DefaultExchange.to_string() };
    Some(exchange).filter(|name| !name.is_empty()).ok_or_else(refusal)
}

fn check_unreserved(kind: &str, name: &str, vhost: &str) -> Result<()> {
    if name.starts_with(RESERVED_PREFIX) {
        let text = format!("{kind} '{name}' in vhost '{vhost}' starts with reserved prefix '{RESERVED_PREFIX}'");
        return Err(ManagementRefusal { status: 403, text });
    }
    Ok(())
}

fn check_ends(binding: &Binding) -> Result<()> {
    not_default(binding.source.clone())?;
    if let Endpoint::Exchange(name) = &binding.destination {
        not_default(name.clone())?;
    }
    Ok(())
}

fn entries_of(body: AmqpValue<'_>) -> Result<impl Iterator<Item = (&str, AmqpValue<'_>)>> {
    let AmqpValue::Map(map) = body else { return Err(bad_request("the request's body has to be a map")) };
    Ok(map.iter().map(|(key, value)| (key.as_str().unwrap_or_default(), value)))
}

fn arguments_of(map: AmqpMap<'_>) -> Result<FieldTable> {
    let arguments = table_of(map);
    if arguments.view().iter().count() < map.len() {
        return Err(bad_request("unsupported argument: its name is not a short text, or its type is not a header's"));
    }
    Ok(arguments)
}

fn queue_request(name: Arc<str>, body: AmqpValue<'_>) -> Result<QueueRequest> {
    let mut request = QueueRequest { name, durable: true, ..QueueRequest::default() };
    for entry in entries_of(body)? {
        match entry {
            ("durable", AmqpValue::Bool(flag)) => request.durable = flag,
            ("exclusive", AmqpValue::Bool(flag)) => request.exclusive = flag,
            ("auto_delete", AmqpValue::Bool(flag)) => request.auto_delete = flag,
            ("arguments", AmqpValue::Map(map)) => request.arguments = arguments_of(map)?,
            (key, _) => return Err(bad_request(format!("bad queue property '{key}'"))),
        }
    }
    Ok(request)
}

fn exchange_declaration(name: Arc<str>, body: AmqpValue<'_>) -> Result<ExchangeDeclaration> {
    let mut declaration = ExchangeDeclaration {
        name,
        type_name: "direct".into(),
        durable: true,
        auto_delete: false,
        internal: false,
        arguments: FieldTable::new(),
    };
    for (key, value) in entries_of(body)? {
        match (key, value, value.as_str()) {
            ("type", _, Some(text)) => declaration.type_name = check_length(text)?.into(),
            ("durable", AmqpValue::Bool(flag), _) => declaration.durable = flag,
            ("auto_delete", AmqpValue::Bool(flag), _) => declaration.auto_delete = flag,
            ("internal", AmqpValue::Bool(flag), _) => declaration.internal = flag,
            ("arguments", AmqpValue::Map(map), _) => declaration.arguments = arguments_of(map)?,
            _ => return Err(bad_request(format!("bad exchange property '{key}'"))),
        }
    }
    Ok(declaration)
}

fn binding(body: AmqpValue<'_>) -> Result<Binding> {
    let (mut source, mut destination) = (None, None);
    let (mut key, mut arguments) = ("", FieldTable::new());
    for (field, value) in entries_of(body)? {
        match (field, value, value.as_str()) {
            ("source", _, Some(name)) => source = Some(checked_name(name)?),
            ("destination_queue", _, Some(name)) => destination = Some(Endpoint::Queue(checked_name(name)?)),
            ("destination_exchange", _, Some(name)) => destination = Some(Endpoint::Exchange(checked_name(name)?)),
            ("binding_key", _, Some(text)) => key = check_length(text)?,
            ("arguments", AmqpValue::Map(map), _) => arguments = arguments_of(map)?,
            _ => return Err(bad_request(format!("bad binding field '{field}'"))),
        }
    }
    let (source, destination) =
        source.zip(destination).ok_or_else(|| bad_request("a binding needs a source and a destination"))?;
    let binding = Binding { source, destination, key: key.as_bytes().into(), arguments };
    check_ends(&binding).map(|()| binding)
}
