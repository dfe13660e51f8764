//! The reply code and the text that an AMQP 0-9-1 client gets for each of the broker's errors.
//!
//! Programs match on these, so they are RabbitMQ's, down to the Erlang terms in some of them. Where an error's own
//! sentence is the one that RabbitMQ sends, or RabbitMQ has no such error, that sentence is used.

use super::codec::ProtocolError;
use super::codec::ReplyCode::{
    AccessRefused, ConnectionForced, FrameError, InternalError, NotAllowed, NotFound, NotImplemented,
    PreconditionFailed, ResourceError, ResourceLocked,
};
use crate::arguments::{ArgumentError, ShownValue, ValueProblem};
use crate::broker::{CloseReason, OpenError};
use crate::exchange::RouterError;
use crate::session::SessionError;
use crate::vhost::{ExpirationProblem, MessageError, VhostError};

impl From<Box<VhostError>> for ProtocolError {
    #[cold]
    fn from(error: Box<VhostError>) -> Self {
        use VhostError as E;
        match &*error {
            E::NotFound(_) => NotFound.because(error.to_string()),
            E::Undecided => Self { is_undecided: true, ..AccessRefused.because(error.to_string()) },

            E::AccessRefused { .. }
            | E::TopicRefused { .. }
            | E::LogRefused
            | E::DefaultExchange
            | E::ReservedName { .. }
            | E::BuiltInExchange(_)
            | E::InternalExchange(_)
            | E::ExclusiveConsumer(_) => AccessRefused.because(error.to_string()),

            E::ExclusiveQueue(queue) => ResourceLocked.because(format!(
                "cannot obtain exclusive access to locked {queue}. It could be originally declared on another \
                 connection or the exclusive property value does not match that of the original declaration."
            )),
            E::GetWithSingleActiveConsumer(queue) => ResourceLocked.because(format!(
                "cannot obtain access to locked {queue}. basic.get operations are not supported by <<\"quorum\">> \
                 queues with single active consumer"
            )),

            E::UnknownExchangeType(name) if name.is_empty() => PreconditionFailed.because("invalid exchange type ''"),
            E::UnnamedQueue(kind) => PreconditionFailed
                .because(format!("Cannot declare a server-named queue for type rabbit_{}_queue", kind.name())),
            E::TransactionOverflows(_) | E::TransactionRefusedByTest => {
                PreconditionFailed.because(format!("partial tx completion: {error}"))
            }
            E::Argument(error) => PreconditionFailed.because(argument_text(error)),
            E::Router(error) => PreconditionFailed.because(router_text(error)),
            E::Message(error) => PreconditionFailed.because(message_text(error)),
            E::UnknownExchangeType(_)
            | E::ClassicOnlyProperty { .. }
            | E::QueueLimit { .. }
            | E::RetainedLimit { .. }
            | E::InUse(_)
            | E::NotEmpty(_)
            | E::RouteTooCostly
            | E::ExplanationTooLong { .. }
            | E::TransactionTooLarge
            | E::TooManyScanningConsumers { .. }
            | E::TooManyConsumerPriorities { .. }
            | E::StreamWithoutPrefetch(_)
            | E::Filter(_)
            | E::MoveFromStream(_)
            | E::StreamTypeAltered(_)
            | E::AlteredTooOften(_)
            | E::WouldExpire(_)
            | E::QueueFull(_) => PreconditionFailed.because(error.to_string()),

            E::SharedPrefetch(queue) => NotImplemented.because(format!("{queue} does not support global qos")),
            E::StreamWithoutAcks(_) => NotImplemented.because(error.to_string()),
            E::GetFromStream(queue) => {
                NotImplemented.because(format!("basic.get not supported by stream queues {queue}"))
            }
            E::PurgeOfStream(queue) => {
                NotImplemented.because(format!("queue.purge not supported by stream queues {queue}"))
            }

            E::Unreadable(_) => InternalError.because(error.to_string()),
        }
    }
}

impl From<SessionError> for ProtocolError {
    #[cold]
    fn from(error: SessionError) -> Self {
        use SessionError as E;
        match error {
            E::Vhost(error) => error.into(),
            E::Open(error) => (*error).into(),
            E::Closed(reason) => reason.into(),
            E::ExchangeNotUtf8 => Self::malformed_text(),
            E::MalformedProperties(cause) => cause.into(),
            E::BodyTooLong { size, missing } => FrameError
                .because(format!("a body frame of {size} bytes is longer than the {missing} that its header leaves")),
            E::NoSuchVhost(_) | E::VhostRefused { .. } | E::ConsumerTagInUse(_) => {
                NotAllowed.because(error.to_string())
            }
            E::TooMuchUnfinished { .. } | E::Spool(_) | E::SpoolStalled => ResourceError.because(error.to_string()),
            E::UnknownDelivery(id) => PreconditionFailed.because(format!("unknown delivery tag {}", id.0)),
            E::ConsumerTimeout { channel, timeout } => PreconditionFailed.because(format!(
                "delivery acknowledgement on channel {channel} timed out. Timeout value used: {timeout} ms. This \
                 timeout value can be configured, see consumers doc guide to learn more"
            )),
            E::UnknownDeliveryRequest(_)
            | E::NoDeliveryTag
            | E::AlreadyOpen
            | E::AlterationAddsPriorities
            | E::TooManyReasons { .. }
            | E::SecondReplyConsumer
            | E::ReplyConsumerWithAcks
            | E::NoReplyConsumer
            | E::TooManyUnacked
            | E::ConfirmsInTransaction
            | E::TransactionWithConfirms
            | E::NotTransactional
            | E::TooMuchUncommitted { .. } => PreconditionFailed.because(error.to_string()),
        }
    }
}

impl From<CloseReason> for ProtocolError {
    fn from(reason: CloseReason) -> Self {
        let forced = |reason: &str| format!("broker forced connection closure with reason '{reason}'");
        ConnectionForced.because(match reason {
            CloseReason::Shutdown => forced("shutdown"),
            CloseReason::SessionLost | CloseReason::NoLeader => forced(&reason.to_string()),
            CloseReason::VhostDeleted(_)
            | CloseReason::UserDeleted(_)
            | CloseReason::ByOperator(_)
            | CloseReason::TokenExpired
            | CloseReason::TakenOver { .. }
            | CloseReason::Cut => reason.to_string(),
        })
    }
}

impl From<OpenError> for ProtocolError {
    fn from(error: OpenError) -> Self {
        match error {
            OpenError::Closing(reason) => reason.into(),
            OpenError::VhostConnectionLimit { .. }
            | OpenError::UserConnectionLimit { .. }
            | OpenError::UserChannelLimit { .. } => NotAllowed.because(error.to_string()),
        }
    }
}

fn argument_text(error: &ArgumentError) -> String {
    match error {
        ArgumentError::InvalidValue { name, resource, problem } => {
            format!("invalid arg '{name}' for {resource}: {}", value_problem_text(problem))
        }
        ArgumentError::InvalidReference { name, resource, type_name } => {
            format!("invalid type '{type_name}' for arg '{name}' in {resource}")
        }
        ArgumentError::WrongQueueType { name, queue, kind } => {
            format!("invalid arg '{name}' for {queue} of queue type rabbit_{}_queue", kind.name())
        }
        ArgumentError::SegmentTooLarge => "Exceeded max value for x-stream-max-segment-size-bytes".into(),
        // The two spaces are RabbitMQ's.
        ArgumentError::FilterSizeOutOfRange => "Invalid value for  x-stream-filter-size-bytes".into(),
        ArgumentError::Inequivalent { name, resource, received, current } => {
            let has_both = received.is_some() && current.is_some();
            let show = |value: &Option<Box<ShownValue>>| match value {
                Some(value) if has_both => value.to_string(),
                Some(value) => format!("the value {value} of type '{}'", value.type_name),
                None => "none".into(),
            };
            format!(
                "inequivalent arg '{name}' for {resource}: received {} but current is {}",
                show(received),
                show(current)
            )
        }
    }
}

/// The reason that RabbitMQ gives for refusing an argument's value, or a policy's.
pub fn value_problem_text(problem: &ValueProblem) -> String {
    use ValueProblem as P;
    match problem {
        P::WrongType { type_name } => format!("{{unacceptable_type,{type_name}}}"),
        P::NotInteger { type_name } => format!("\"expected integer, got {type_name}\""),
        P::Negative(number) => format!("{{value_negative,{number}}}"),
        P::Zero => "{value_zero,0}".into(),
        P::TimeTooLong(millis) => format!("{{value_too_large,{millis}}}"),
        P::PriorityTooHigh(priority) => format!("{{max_value_exceeded,{priority}}}"),
        P::NotAName => "\"expected a name\"".into(),
        P::NotAnAge => "invalid_max_age".into(),
        P::NotDelays => "\"expected an array of ms, or text such as '10s 1m 2h'\"".into(),
        P::NotAnOffset(ShownValue { text, type_name }) => {
            format!("{{invalid_stream_offset_arg,{{{type_name},<<\"{text}\">>}}}}")
        }
        P::UnknownQueueVersion(version) => format!("\"unsupported queue version '{version}'\""),
        P::UnknownQueueMode(mode) => format!("\"unsupported queue mode '{mode}'\""),
        P::UnknownQueueType(kind) => format!("\"unsupported queue type '{kind}'\""),
        P::UnknownDeadLetterStrategy => "invalid_dlx_strategy".into(),
        P::UnknownOverflow => "invalid_overflow".into(),
        P::UnknownLocator => "invalid_queue_locator_arg".into(),
        P::UnknownRetryType => "\"expected all, failed, returned or disabled\"".into(),
        P::NoDeadLetterExchange => "routing_key_but_no_dlx_defined".into(),
        P::BelowRetryMinimum => format!("\"{problem}\""),
        P::UnknownExchangeType | P::UnboundedDeduplication => problem.to_string(),
    }
}

fn router_text(error: &RouterError) -> String {
    match error {
        RouterError::UnknownMatchMode(mode) => {
            format!("Invalid x-match field value {}; expected all, any, all-with-x, or any-with-x", erlang_binary(mode))
        }
        RouterError::BinaryMatchMode(mode) => {
            format!("Invalid x-match field type binary (value {}); expected longstr", erlang_binary(mode))
        }
        RouterError::MatchModeType { type_name, value } => {
            format!("Invalid x-match field type {type_name} (value {value}); expected longstr")
        }
        RouterError::WeightNotInteger(key) => format!("The binding key must be an integer: {}", erlang_binary(key)),
        RouterError::WeightNotPositive => "The binding key must be greater than 0".into(),
        RouterError::UnsupportedHashProperty(property) => format!("Unsupported property: {property}"),
        RouterError::KeyNotEmpty(key) => {
            format!("Non empty binding '{}' key not permitted", String::from_utf8_lossy(key))
        }
        RouterError::HashHeaderType { .. } | RouterError::TwoHashSources | RouterError::Filter(_) => error.to_string(),
    }
}

fn message_text(error: &MessageError) -> String {
    match error {
        MessageError::InvalidExpiration { text, problem } => {
            let reason = match problem {
                ExpirationProblem::NotANumber => "no_integer".into(),
                ExpirationProblem::TrailingText(rest) => format!("{{leftover_string,\"{rest}\"}}"),
                ExpirationProblem::Negative => format!("{{value_negative,{text}}}"),
                ExpirationProblem::TooLong => format!("{{value_too_large,{text}}}"),
            };
            format!("invalid expiration '{text}': {reason}")
        }
        MessageError::CopyHeaderType { name, type_name } => {
            format!("invalid message: {{unacceptable_type_in_header,\"{name}\",{type_name}}}")
        }
        MessageError::TooLarge { .. }
        | MessageError::ForeignUserId { .. }
        | MessageError::InvalidHeader { .. }
        | MessageError::InvalidDelay { .. } => error.to_string(),
    }
}

/// Bytes as Erlang prints them.
fn erlang_binary(bytes: &[u8]) -> String {
    match String::from_utf8_lossy(bytes) {
        text if text.is_empty() => "<<>>".into(),
        text if text.is_ascii() => format!("<<{text:?}>>"),
        text => format!("<<{text:?}/utf8>>"),
    }
}

#[test]
fn wrong_bindings_and_arguments_get_rabbitmqs_texts() {
    use crate::exchange::ExchangeType::{ConsistentHash, Headers};
    use crate::exchange::Router;
    use crate::message::{FieldTable, Table, Value};

    let refusal = |kind, key: &str, arguments: FieldTable| {
        let router = Router::<u32>::new(kind, Table::default()).unwrap();
        router_text(&router.check_binding(key.as_bytes(), arguments.view()).unwrap_err())
    };
    let matching = |mode| FieldTable::new().with("x-match", mode);
    assert_eq!(
        refusal(ConsistentHash, "heavy", FieldTable::new()),
        "The binding key must be an integer: <<\"heavy\">>"
    );
    assert_eq!(refusal(ConsistentHash, "-1", FieldTable::new()), "The binding key must be greater than 0");
    assert_eq!(
        refusal(Headers, "", matching(Value::text(""))),
        "Invalid x-match field value <<>>; expected all, any, all-with-x, or any-with-x"
    );
    assert_eq!(
        refusal(Headers, "", matching(Value::I32(1))),
        "Invalid x-match field type signedint (value 1); expected longstr"
    );
    let arguments = FieldTable::new().with("hash-property", Value::text("colour"));
    let error = Router::<u32>::new(ConsistentHash, arguments.view()).unwrap_err();
    assert_eq!(router_text(&error), "Unsupported property: colour");
}
