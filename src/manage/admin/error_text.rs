//! Errors in plain words.
//!
//! AMQP and the HTTP API repeat RabbitMQ's texts, Erlang terms included, because programs match on them. This file has
//! the sentences for people, and the console shows no others.

use super::Error;
use crate::arguments::{self, ArgumentError, PolicyKeyError, ShownValue, ValueProblem};
use crate::exchange::RouterError;
use crate::message::plain_type_name;
use crate::resource::Resource;
use crate::selector::FilterError;
use crate::vhost::{MessageError, VhostError};

/// The API's fixed reasons, each with its sentence.
const REASONS: [(&str, &str); 15] = [
    ("Not management user", "This user has no management tag, so cannot use the console."),
    ("User can only log in via localhost", "This user can log in only on the broker's own machine."),
    ("Not administrator user", "This takes the administrator tag."),
    ("Not monitor user", "This takes the monitoring tag."),
    ("User not authorised to access object", "Your tags do not allow this."),
    ("User not authorised to access virtual host", "You have no permissions in this virtual host."),
    ("vhost_not_found", "There is no such virtual host."),
    ("exchange_not_found", "There is no such exchange."),
    ("queue_not_found", "There is no such queue."),
    ("vhost_or_user_not_found", "There is no such user or virtual host."),
    ("tags_not_present", "A user needs a list of tags, which may be empty."),
    ("both_password_and_password_hash_are_provided", "Give a password or a password hash, but not both."),
    ("no policy provided", "A policy has to set at least one argument."),
    ("to_queue is the queue that the messages are in", "The messages are in that queue already."),
    ("not_json: expected a JSON object in UTF-8", "This is not a JSON object."),
];

/// For reasons that continue with details, only the opening words are replaced.
const OPENINGS: [(&str, &str); 3] = [
    ("not_json: ", "This is not valid JSON: "),
    ("not_base64: ", "The body is not base64: "),
    ("null_not_allowed: ", "A value cannot be null: "),
];

impl Error {
    /// What went wrong, for a person to read.
    pub fn plain(&self) -> String {
        match self {
            Self::Explained { plain, .. } => plain.clone(),
            Self::NotFound => "This does not exist, or no longer does.".into(),
            Self::LoginFailed => "Your session has ended.".into(),
            Self::Throttled => "Too many logins from your address have failed. Try again in a minute.".into(),
            Self::NotRunning => "The broker is stopped on this node. Start it with leveretctl start_app.".into(),
            Self::Unavailable(reason) => format!("Try again shortly: {reason}."),
            Self::Blocked(reason) => format!("Publishing is blocked, because the broker is {reason}."),
            Self::WouldDrop(count) => {
                let messages = super::wording::counted(*count, "message");
                format!("This would drop {messages}, so nothing was changed. To go ahead, tick Drop messages.")
            }
            Self::Protected(vhost) => format!("The virtual host {vhost} is protected from deletion."),
            other => {
                let text = other.to_string();
                let text = text.trim_start_matches("Validation failed").trim();
                let text = REASONS.iter().find(|(terse, _)| *terse == text).map_or(text, |(_, full)| full);
                let reworded =
                    OPENINGS.iter().find_map(|(terse, full)| Some([full, text.strip_prefix(terse)?].concat()));
                reworded.unwrap_or_else(|| text.into())
            }
        }
    }
}

/// A clause as a sentence.
pub(super) fn sentence(clause: impl ToString) -> String {
    let clause = clause.to_string();
    let mut letters = clause.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).chain(['.']).collect()
}

fn named(resource: &Resource) -> String {
    if resource.name.is_empty() {
        "the default exchange".into()
    } else {
        format!("the {} {}", resource.kind, resource.name)
    }
}

/// The title of an argument's field together with its name, since it may have been given by either.
pub(super) fn titled(name: &str) -> String {
    let spec = arguments::find(name).or_else(|| arguments::find(&format!("x-{name}")));
    spec.map_or_else(|| name.into(), |spec| format!("{} ({name})", spec.label))
}

pub(super) fn of_vhost_error(error: &VhostError) -> String {
    use VhostError as E;
    match error {
        E::NotFound(resource) => format!("There is no {} named {}.", resource.kind, resource.name),
        E::AccessRefused { permission, resource, .. } => {
            format!("You have no {permission} permission for {}.", named(resource))
        }
        E::TopicRefused { permission, key, exchange, .. } => {
            format!("Your topic permissions do not let you {permission} the key {key} on {}.", named(exchange))
        }
        E::DefaultExchange => "The default exchange cannot be declared, deleted or given bindings.".into(),
        E::ReservedName { .. } => "Names that begin with amq. are reserved for the broker.".into(),
        E::BuiltInExchange(exchange) => sentence(format!("{} is built in, and cannot be deleted", named(exchange))),
        E::ExclusiveQueue(queue) => {
            sentence(format!("{} is exclusive, so only the connection that declared it can use it", named(queue)))
        }
        E::ClassicOnlyProperty { property, .. } => {
            let property = property.replace("non-durable", "transient").replace("-owner", "");
            format!("Only a classic queue can be {property}.")
        }
        E::QueueLimit { vhost, limit, .. } => format!("The virtual host {vhost} is at its limit of {limit} queues."),
        E::InUse(resource) => sentence(format!("{} is in use", named(resource))),
        E::NotEmpty(queue) => sentence(format!("{} is not empty", named(queue))),
        E::InternalExchange(exchange) => {
            sentence(format!("{} is internal, so only other exchanges can send messages to it", named(exchange)))
        }
        E::MoveFromStream(queue) => sentence(format!("{} is a stream, so messages cannot leave it", named(queue))),
        E::WouldExpire(queue) => sentence(format!("{} would let the messages expire at once", named(queue))),
        E::QueueFull(queue) => sentence(format!("{} is full", named(queue))),
        E::Argument(error) => of_argument_error(error),
        E::Router(error) => of_router_error(error),
        E::Message(error) => of_message_error(error),
        E::Filter(error) => of_filter_error(error),
        other => sentence(other),
    }
}

fn of_argument_error(error: &ArgumentError) -> String {
    match error {
        ArgumentError::InvalidValue { name, problem, .. } => {
            format!("{}: {}.", titled(name), of_value_problem(problem))
        }
        ArgumentError::InvalidReference { name, type_name, .. } => {
            format!("{}: it must be a name, not {}.", titled(name), plain_type_name(type_name))
        }
        ArgumentError::WrongQueueType { name, kind, .. } => {
            format!("{}: a {} queue does not take it.", titled(name), kind.name())
        }
        ArgumentError::SegmentTooLarge | ArgumentError::FilterSizeOutOfRange => format!("{error}."),
        ArgumentError::Inequivalent { name, resource, received, current } => {
            let show = |value: &Option<Box<ShownValue>>| match value {
                Some(value) => format!("{value} ({})", plain_type_name(value.type_name)),
                None => "not set".into(),
            };
            let (what, setting) = (named(resource), titled(name));
            sentence(format!(
                "{what} exists already, and its {setting} is {}. Here it is {}",
                show(current),
                show(received)
            ))
        }
    }
}

/// How an entry of an import differs from the queue or exchange that exists, as part of a sentence.
pub(super) fn of_difference(error: &VhostError) -> Option<String> {
    let VhostError::Argument(error) = error else { return None };
    let ArgumentError::Inequivalent { name, received, current, .. } = error else { return None };
    let show = |value: &Option<Box<ShownValue>>| value.as_ref().map_or("not set".into(), ToString::to_string);
    Some(format!("{name} is {} in the broker, and {} in the file", show(current), show(received)))
}

pub(super) fn of_value_problem(problem: &ValueProblem) -> String {
    match problem {
        ValueProblem::WrongType { type_name } => format!("it cannot be {}", plain_type_name(type_name)),
        ValueProblem::NotInteger { type_name } => {
            format!("it must be a whole number, not {}", plain_type_name(type_name))
        }
        ValueProblem::Negative(number) => format!("it cannot be negative, and {number} is"),
        ValueProblem::NotAnAge => {
            "it must be a whole number and one of the units s, m (minutes), h, D, M (months) or Y, such as 7D".into()
        }
        ValueProblem::NotDelays => "it must be a list of times in ms, s, m, h or d, such as 10s 1m 2h".into(),
        ValueProblem::NoDeadLetterExchange => format!("it needs {}", titled(arguments::DEAD_LETTER_EXCHANGE.name())),
        ValueProblem::BelowRetryMinimum => format!("it is less than {}", titled(arguments::DELAYED_RETRY_MIN.name())),
        ValueProblem::UnboundedDeduplication => {
            format!("it needs {} or {}", titled(arguments::CACHE_TTL.name()), titled(arguments::CACHE_SIZE.name()))
        }
        other => other.to_string(),
    }
}

pub(super) fn of_policy_key_error(key: &str, error: &PolicyKeyError, is_operator: bool) -> String {
    let unprefixed =
        key.strip_prefix("x-").filter(|_| arguments::find(key).is_some_and(|spec| spec.policy_key().is_some()));
    let reason = match (error, unprefixed) {
        (PolicyKeyError::Unknown, Some(own_key)) => format!("in a policy it is spelt {own_key}"),
        (PolicyKeyError::Unknown, None) if is_operator => "an operator policy cannot set it".into(),
        (PolicyKeyError::Unknown, None) => "a policy cannot set it".into(),
        (PolicyKeyError::Expected(what), _) => format!("it must be {what}"),
        (PolicyKeyError::Invalid(problem), _) => of_value_problem(problem),
    };
    format!("{}: {reason}.", titled(key))
}

fn of_router_error(error: &RouterError) -> String {
    match error {
        RouterError::UnknownMatchMode(_) | RouterError::BinaryMatchMode(_) | RouterError::MatchModeType { .. } => {
            format!("{}: it must be all, any, all-with-x or any-with-x.", titled(arguments::HEADER_MATCH.name()))
        }
        RouterError::WeightNotInteger(_) | RouterError::WeightNotPositive => {
            "On a consistent-hash exchange, the routing key of a binding is its weight: a whole number from 1.".into()
        }
        RouterError::KeyNotEmpty(_) => {
            "On an x-local-random exchange, the routing key of a binding must be empty.".into()
        }
        RouterError::HashHeaderType { type_name } => {
            format!("{}: it must be a name, not {}.", titled(arguments::HASH_HEADER.name()), plain_type_name(type_name))
        }
        RouterError::TwoHashSources => "An exchange can hash a header or a property, but not both.".into(),
        RouterError::UnsupportedHashProperty(_) => sentence(error),
        RouterError::Filter(error) => of_filter_error(error),
    }
}

fn of_message_error(error: &MessageError) -> String {
    match error {
        MessageError::TooLarge { size, limit } => {
            format!("The body has {size} bytes, and the broker's limit is {limit}.")
        }
        MessageError::ForeignUserId { user, .. } => format!("The property user_id must be your own name, {user}."),
        MessageError::CopyHeaderType { name, type_name } => format!(
            "The header {name} must be a list of routing keys, such as [\"a\", \"b\"], not {}.",
            plain_type_name(type_name)
        ),
        MessageError::InvalidHeader { name, expected } => format!("The header {name} must be {expected}."),
        MessageError::InvalidDelay { name, expected, value } => {
            format!("The header {name} must be {expected}, not '{value}'.")
        }
        MessageError::InvalidExpiration { .. } => sentence(error),
    }
}

fn of_filter_error(error: &FilterError) -> String {
    match error {
        FilterError::InvalidSelector { .. } => sentence(error),
        FilterError::InvalidArgument { name, cause } => format!("{}: {cause}.", titled(name)),
    }
}
