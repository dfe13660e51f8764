//! The table of arguments.
//!
//! A row begins with its help, its key and the type that its value is read as. [`ArgumentSpec`] explains the columns,
//! and [`ArgumentSpec::USUAL`] has the values of those that a row leaves out. A row whose type is `()` is either never
//! read, or is parsed by its own feature.
//!
//! A declaration with several faults is refused for the one whose row comes first.

use super::ArgumentKind as Kind;
use super::ArgumentTarget::{self, Binding, Consumer, Exchange, Queue};
use super::ArgumentTopic as Topic;
use super::QueueType::{Classic, Quorum, Stream};
use super::kind::wrong_type;
use super::spec::ArgumentDefault::{Always, OnQuorum};
use super::spec::PolicyAccess::{Never, OperatorToo};
use super::spec::PolicyCheck;
use super::spec::PolicyMatching::{EveryQueue, LeveretOnly, QuorumInRabbitMq};
use super::spec::Precedence::{LowerWins, PolicyOnly, PolicyWinsOnQuorum};
use super::typed::Argument;
use super::{ArgumentSpec, DeadLetterStrategy, DeliveryLimit, Overflow, QueueMode, QueueType, RetryType, ValueProblem};
use crate::message::Value;
use crate::time::Millis;

/// Defines a typed key for each row, and the list of all rows.
macro_rules! arguments {
    ($(
        $(#[doc = $help:literal])+
        $key:ident: $type:ty {
            name: $name:literal, label: $label:literal, topic: $topic:expr, page: $page:literal,
            kind: $kind:expr, on: $on:expr, $($column:ident: $value:expr,)*
        }
    )*) => {
        $(
            $(#[doc = $help])+
            pub const $key: Argument<$type> = Argument::new(&ArgumentSpec {
                name: $name,
                label: $label,
                help: concat!($($help),+).trim_ascii(),
                topic: $topic,
                page: $page,
                kind: $kind,
                on: $on,
                $($column: $value,)*
                ..ArgumentSpec::USUAL
            });
        )*

        pub static ALL_ARGUMENTS: &[&ArgumentSpec] = &[$($key.spec),*];
    };
}

const CLASSIC: &[ArgumentTarget] = &[Queue(Classic)];
const QUORUM: &[ArgumentTarget] = &[Queue(Quorum)];
const STREAM: &[ArgumentTarget] = &[Queue(Stream)];
const CLASSIC_AND_QUORUM: &[ArgumentTarget] = &[Queue(Classic), Queue(Quorum)];
const QUEUES: &[ArgumentTarget] = &[Queue(Classic), Queue(Quorum), Queue(Stream)];
const EXCHANGES: &[ArgumentTarget] = &[Exchange];
const QUEUES_AND_EXCHANGES: &[ArgumentTarget] = &[Queue(Classic), Queue(Quorum), Queue(Stream), Exchange];
const QUEUES_AND_CONSUMERS: &[ArgumentTarget] =
    &[Queue(Classic), Queue(Quorum), Queue(Stream), Consumer(Classic), Consumer(Quorum), Consumer(Stream)];
const CONSUMERS_AND_BINDINGS: &[ArgumentTarget] = &[Consumer(Classic), Consumer(Quorum), Consumer(Stream), Binding];

const POSITIVE_INTEGER: Option<PolicyCheck> =
    Some(PolicyCheck { expected: "a positive integer", accepts: |value| value.as_integer() > Some(0) });

arguments! {
    // The arguments of queues that RabbitMQ has.

    /// Chooses the type of the queue, in place of the virtual host's default type.
    QUEUE_TYPE: QueueType {
        name: "x-queue-type", label: "Type", topic: Topic::Types, page: "queues.md",
        kind: Kind::QueueType, on: QUEUES, policy: Never,
    }
    /// The queue is deleted once it has been unused for this long.
    EXPIRES: Millis {
        name: "x-expires", label: "Queue expiry", topic: Topic::Limits, page: "queues.md",
        kind: Kind::PositiveTime, on: CLASSIC_AND_QUORUM, policy: OperatorToo, precedence: LowerWins,
    }
    /// How long a message may wait before it is dropped or dead-lettered.
    MESSAGE_TTL: Millis {
        name: "x-message-ttl", label: "Message TTL", topic: Topic::Limits, page: "queues.md",
        kind: Kind::Time, on: CLASSIC_AND_QUORUM, policy: OperatorToo, precedence: LowerWins,
    }
    /// Where rejected, expired and dropped messages go.
    DEAD_LETTER_EXCHANGE: Box<str> {
        name: "x-dead-letter-exchange", label: "Dead-letter exchange", topic: Topic::DeadLetters, page: "dead-letters.md",
        kind: Kind::ExchangeName, on: CLASSIC_AND_QUORUM,
    }
    /// Replaces a dead letter's own routing key.
    DEAD_LETTER_ROUTING_KEY: Box<[u8]> {
        name: "x-dead-letter-routing-key", label: "Dead-letter routing key", topic: Topic::DeadLetters,
        page: "dead-letters.md", kind: Kind::Text, on: CLASSIC_AND_QUORUM,
    }
    /// With at-least-once and reject-publish, a dead letter is kept until a queue takes it.
    DEAD_LETTER_STRATEGY: DeadLetterStrategy {
        name: "x-dead-letter-strategy", label: "Dead-letter strategy", topic: Topic::DeadLetters, page: "dead-letters.md",
        kind: Kind::Word(DeadLetterStrategy::WORDS, |_| ValueProblem::UnknownDeadLetterStrategy), on: QUORUM,
        default: Always(Value::Text(b"at-most-once")),
    }
    /// The most ready messages that the queue holds.
    MAX_LENGTH: u64 {
        name: "x-max-length", label: "Max length", topic: Topic::Limits, page: "queues.md",
        kind: Kind::Count, on: CLASSIC_AND_QUORUM, policy: OperatorToo, precedence: LowerWins,
    }
    /// The most bytes that the bodies of the queue's ready messages may take.
    MAX_LENGTH_BYTES: u64 {
        name: "x-max-length-bytes", label: "Max size", topic: Topic::Limits, page: "queues.md",
        kind: Kind::Bytes, on: QUEUES, policy: OperatorToo, precedence: LowerWins,
    }
    /// RabbitMQ's limit on the messages that a quorum queue keeps in memory.
    MAX_IN_MEMORY_LENGTH: () {
        name: "x-max-in-memory-length", label: "Max length in memory", topic: Topic::NoEffect, page: "queues.md",
        kind: Kind::Count, on: QUORUM, policy: OperatorToo,
    }
    /// RabbitMQ's limit on the bytes that a quorum queue keeps in memory.
    MAX_IN_MEMORY_BYTES: () {
        name: "x-max-in-memory-bytes", label: "Max size in memory", topic: Topic::NoEffect, page: "queues.md",
        kind: Kind::Bytes, on: QUORUM, policy: OperatorToo,
    }
    /// Messages of a higher priority, up to this, are delivered first; 0 gives two levels, as 1 does.
    MAX_PRIORITY: u64 {
        name: "x-max-priority", label: "Max priority", topic: Topic::Priorities, page: "queues.md",
        kind: Kind::Priority, on: CLASSIC, policy: Never,
    }
    /// Whether a full queue drops its oldest message, refuses the new one, or refuses and dead-letters it.
    OVERFLOW: Overflow {
        name: "x-overflow", label: "When full", topic: Topic::Limits, page: "queues.md",
        kind: Kind::Word(Overflow::WORDS, |_| ValueProblem::UnknownOverflow), on: CLASSIC_AND_QUORUM,
        default: Always(Value::Text(b"drop-head")), policy: OperatorToo, precedence: PolicyWinsOnQuorum,
    }
    /// A lazy queue keeps as few messages in memory as it can.
    QUEUE_MODE: QueueMode {
        name: "x-queue-mode", label: "Mode", topic: Topic::Types, page: "queues.md",
        kind: Kind::Word(QueueMode::WORDS, |mode| ValueProblem::UnknownQueueMode(mode.to_string())), on: CLASSIC,
        default: Always(Value::Text(b"default")),
    }
    /// The version of RabbitMQ's storage for a classic queue.
    QUEUE_VERSION: () {
        name: "x-queue-version", label: "Version", topic: Topic::NoEffect, page: "queues.md",
        kind: Kind::Version, on: CLASSIC, policy: OperatorToo, matching: EveryQueue,
    }
    /// One consumer gets every message, while the others stand by.
    SINGLE_ACTIVE_CONSUMER: bool {
        name: "x-single-active-consumer", label: "Single active consumer", topic: Topic::Priorities, page: "consumers.md",
        kind: Kind::Flag, on: CLASSIC_AND_QUORUM, policy: Never,
    }
    /// How often a message may be requeued before it is dead-lettered.
    DELIVERY_LIMIT: DeliveryLimit {
        name: "x-delivery-limit", label: "Delivery limit", topic: Topic::DeadLetters, page: "dead-letters.md",
        kind: Kind::Limit, on: CLASSIC_AND_QUORUM, default: OnQuorum(Value::I64(20)), unchecked_on: QUORUM,
        policy: OperatorToo, precedence: LowerWins, matching: QuorumInRabbitMq,
        policy_check: Some(PolicyCheck { expected: "an integer", accepts: |value| Kind::Limit.check(value).is_ok() }),
    }
    /// How many replicas RabbitMQ gives a new quorum queue.
    QUORUM_INITIAL_GROUP_SIZE: () {
        name: "x-quorum-initial-group-size", label: "Initial replicas", topic: Topic::NoEffect, page: "cluster.md",
        kind: Kind::Positive, on: QUORUM, policy: Never,
    }
    /// How many replicas RabbitMQ grows a quorum queue to, when a policy sets it.
    TARGET_GROUP_SIZE: () {
        name: "x-target-group-size", label: "Target replicas", topic: Topic::NoEffect, page: "cluster.md",
        kind: Kind::Positive, on: QUORUM, unchecked_on: QUEUES, compared: false,
        policy: OperatorToo, policy_check: POSITIVE_INTEGER,
    }
    /// How long a stream keeps a message, such as 12h or 7D.
    MAX_AGE: Millis {
        name: "x-max-age", label: "Max age", topic: Topic::Limits, page: "streams.md",
        kind: Kind::Age, on: STREAM, precedence: LowerWins,
    }
    /// The size of RabbitMQ's files for a stream, which may be at most 3,000,000,000.
    STREAM_MAX_SEGMENT_SIZE_BYTES: u64 {
        name: "x-stream-max-segment-size-bytes", label: "Segment size", topic: Topic::NoEffect, page: "streams.md",
        kind: Kind::Bytes, on: STREAM,
    }
    /// The size of RabbitMQ's Bloom filter for a stream; a stream refuses an integer that is not from 16 to 255.
    STREAM_FILTER_SIZE_BYTES: () {
        name: "x-stream-filter-size-bytes", label: "Filter size", topic: Topic::NoEffect, page: "streams.md",
        kind: Kind::Positive, on: QUEUES, unchecked_on: QUEUES, compared: false, policy_check: POSITIVE_INTEGER,
    }
    /// How many replicas RabbitMQ gives a new stream.
    INITIAL_CLUSTER_SIZE: () {
        name: "x-initial-cluster-size", label: "Initial replicas", topic: Topic::NoEffect, page: "cluster.md",
        kind: Kind::Positive, on: STREAM,
    }
    /// The older way to choose the node that RabbitMQ puts a queue on.
    QUEUE_MASTER_LOCATOR: () {
        name: "x-queue-master-locator", label: "Master locator", topic: Topic::NoEffect, page: "cluster.md",
        kind: Kind::Any, on: CLASSIC,
    }
    /// Chooses the node that RabbitMQ puts a queue's leader on.
    QUEUE_LEADER_LOCATOR: () {
        name: "x-queue-leader-locator", label: "Leader locator", topic: Topic::NoEffect, page: "cluster.md",
        kind: Kind::Word(&["client-local", "balanced", "random", "least-leaders"], |_| ValueProblem::UnknownLocator),
        on: QUEUES,
    }

    // Federation.

    /// The upstream to federate from, which only a policy can set.
    FEDERATION_UPSTREAM: Box<str> {
        name: "x-federation-upstream", label: "Federation upstream", topic: Topic::Federation, page: "federation.md",
        kind: Kind::Text, on: QUEUES_AND_EXCHANGES, unchecked_on: QUEUES_AND_EXCHANGES, compared: false,
        precedence: PolicyOnly,
    }
    /// The same for a set of upstreams, or `all`.
    FEDERATION_UPSTREAM_SET: Box<str> {
        name: "x-federation-upstream-set", label: "Federation upstream set", topic: Topic::Federation, page: "federation.md",
        kind: Kind::Text, on: QUEUES_AND_EXCHANGES, unchecked_on: QUEUES_AND_EXCHANGES, compared: false,
        precedence: PolicyOnly,
    }
    /// The same for the upstreams whose names match a pattern.
    FEDERATION_UPSTREAM_PATTERN: Box<str> {
        name: "x-federation-upstream-pattern", label: "Federation pattern", topic: Topic::Federation, page: "federation.md",
        kind: Kind::Text, on: QUEUES_AND_EXCHANGES, unchecked_on: QUEUES_AND_EXCHANGES, compared: false,
        precedence: PolicyOnly,
    }

    // Retries.

    /// Which requeues wait: failed is a reject or a lost channel, and returned is a nack.
    DELAYED_RETRY_TYPE: RetryType {
        name: "x-delayed-retry-type", label: "Retry on", topic: Topic::DeadLetters, page: "retries.md",
        kind: Kind::Word(RetryType::WORDS, |_| ValueProblem::UnknownRetryType), on: CLASSIC_AND_QUORUM,
        matching: QuorumInRabbitMq,
    }
    /// Each retry waits this much longer than the one before, unless there is a list of delays.
    DELAYED_RETRY_MIN: Millis {
        name: "x-delayed-retry-min", label: "Retry step", topic: Topic::DeadLetters, page: "retries.md",
        kind: Kind::Time, on: CLASSIC_AND_QUORUM, matching: QuorumInRabbitMq,
    }
    /// The wait at which the steps stop growing, which is one step unless this is set.
    DELAYED_RETRY_MAX: Millis {
        name: "x-delayed-retry-max", label: "Longest retry", topic: Topic::DeadLetters, page: "retries.md",
        kind: Kind::Time, on: CLASSIC_AND_QUORUM, matching: QuorumInRabbitMq,
    }
    /// How long a requeued message waits each time, such as 10s 1m 2h.
    RETRY_DELAYS: Vec<Millis> {
        name: "x-retry-delays", label: "Retry delays", topic: Topic::DeadLetters, page: "retries.md",
        kind: Kind::Delays, on: CLASSIC_AND_QUORUM, matching: LeveretOnly,
    }

    // Routing and scheduling, on exchanges.

    /// The exchange that takes the messages that no binding matches.
    ALTERNATE_EXCHANGE: Box<str> {
        name: "alternate-exchange", label: "Alternate exchange", topic: Topic::Routing, page: "exchanges.md",
        kind: Kind::ExchangeName, on: EXCHANGES,
        policy_check: Some(PolicyCheck { expected: "the name of an exchange", accepts: |value| value.as_str().is_some() }),
    }
    /// The type of exchange that an exchange of the type x-delayed-message routes as, which it must give.
    DELAYED_TYPE: Box<str> {
        name: "x-delayed-type", label: "Routes as", topic: Topic::Types, page: "scheduling.md",
        kind: Kind::Text, on: EXCHANGES, unchecked_on: EXCHANGES, policy: Never,
    }
    /// The header that a consistent-hash exchange hashes in place of the routing key.
    HASH_HEADER: () {
        name: "hash-header", label: "Hash header", topic: Topic::Types, page: "exchanges.md",
        kind: Kind::Text, on: EXCHANGES, unchecked_on: EXCHANGES, compared: false, policy: Never,
    }
    /// The property that a consistent-hash exchange hashes in place of the routing key.
    HASH_PROPERTY: () {
        name: "hash-property", label: "Hash property", topic: Topic::Types, page: "exchanges.md",
        kind: Kind::Word(&["correlation_id", "message_id", "timestamp"], wrong_type), on: EXCHANGES,
        unchecked_on: EXCHANGES, compared: false, policy: Never,
    }
    /// The exchange holds a message until its x-delay or x-deliver-at is due.
    DELAYED_EXCHANGE: bool {
        name: "x-delayed-exchange", label: "Scheduled delivery", topic: Topic::Routing, page: "scheduling.md",
        kind: Kind::Flag, on: EXCHANGES, matching: LeveretOnly,
    }

    // Deduplication, on queues and exchanges.

    /// Drops a message whose deduplication key has been seen.
    MESSAGE_DEDUPLICATION: bool {
        name: "x-message-deduplication", label: "Drop duplicates", topic: Topic::Deduplication, page: "deduplication.md",
        kind: Kind::FlagOrText, on: QUEUES_AND_EXCHANGES, matching: LeveretOnly,
        // The plugin's switch must not make every exchange that the policy matches drop messages.
        plugin_key_on: QUEUES,
    }
    /// The header that holds the deduplication key, or message-id for that property.
    DEDUPLICATE_BY: Box<str> {
        name: "x-deduplicate-by", label: "Deduplicate by", topic: Topic::Deduplication, page: "deduplication.md",
        kind: Kind::Name, on: QUEUES_AND_EXCHANGES, default: Always(Value::Text(b"x-deduplication-header")),
        matching: LeveretOnly,
    }
    /// How long a key is remembered; a queue uses this only together with x-deduplicate-by.
    CACHE_TTL: Millis {
        name: "x-cache-ttl", label: "Remember keys for", topic: Topic::Deduplication, page: "deduplication.md",
        kind: Kind::PositiveTimeOrText, on: QUEUES_AND_EXCHANGES, plugin_key_on: QUEUES_AND_EXCHANGES,
        matching: LeveretOnly,
    }
    /// How many keys are remembered; an exchange needs this or a time, and a queue uses it only together with
    /// x-deduplicate-by.
    CACHE_SIZE: u64 {
        name: "x-cache-size", label: "Most keys", topic: Topic::Deduplication, page: "deduplication.md",
        kind: Kind::PositiveOrText, on: QUEUES_AND_EXCHANGES, plugin_key_on: QUEUES_AND_EXCHANGES, matching: LeveretOnly,
    }
    /// Where RabbitMQ's plugin keeps its keys; Leveret stores a key whenever it stores the key's message.
    CACHE_PERSISTENCE: () {
        name: "x-cache-persistence", label: "Key storage", topic: Topic::NoEffect, page: "deduplication.md",
        kind: Kind::Word(&["disk", "memory"], wrong_type), on: QUEUES_AND_EXCHANGES, unchecked_on: QUEUES_AND_EXCHANGES,
        compared: false, policy: Never, plugin_key_on: QUEUES_AND_EXCHANGES,
        policy_check: Some(PolicyCheck {
            expected: "disk or memory",
            accepts: |value| matches!(value.as_str(), Some("disk" | "memory")),
        }),
    }

    // Rates, message groups and timeouts, on queues.

    /// The most deliveries in any one interval, over all consumers and gets together.
    DELIVERY_RATE: u64 {
        name: "x-delivery-rate", label: "Delivery rate", topic: Topic::Delivery, page: "rates.md",
        kind: Kind::Positive, on: CLASSIC_AND_QUORUM, precedence: LowerWins, matching: LeveretOnly,
    }
    /// The interval of the delivery rate and of the group rate.
    DELIVERY_RATE_INTERVAL: Millis {
        name: "x-delivery-rate-interval", label: "Rate interval", topic: Topic::Delivery, page: "rates.md",
        kind: Kind::PositiveTime, on: CLASSIC_AND_QUORUM, default: Always(Value::I64(1000)), matching: LeveretOnly,
    }
    /// Messages with the same x-group-id are delivered one at a time, in order.
    MESSAGE_GROUPS: bool {
        name: "x-message-groups", label: "Message groups", topic: Topic::Delivery, page: "groups.md",
        kind: Kind::Flag, on: CLASSIC_AND_QUORUM, matching: LeveretOnly,
    }
    /// The header that names a message's group, in place of x-group-id and JMSXGroupID.
    GROUP_HEADER: Box<str> {
        name: "x-group-header", label: "Group header", topic: Topic::Delivery, page: "groups.md",
        kind: Kind::Name, on: CLASSIC_AND_QUORUM, matching: LeveretOnly,
    }
    /// With groups, how many messages of one group may be unacknowledged at once.
    GROUP_CONCURRENCY: u64 {
        name: "x-group-concurrency", label: "Group concurrency", topic: Topic::Delivery, page: "rates.md",
        kind: Kind::Positive, on: CLASSIC_AND_QUORUM, default: Always(Value::I64(1)), precedence: LowerWins,
        matching: LeveretOnly,
    }
    /// With groups, the most deliveries of one group in any one interval.
    GROUP_RATE: u64 {
        name: "x-group-rate", label: "Group rate", topic: Topic::Delivery, page: "rates.md",
        kind: Kind::Positive, on: CLASSIC_AND_QUORUM, precedence: LowerWins, matching: LeveretOnly,
    }
    /// A delivery that is not settled in this time is requeued, and its channel stays open.
    ACK_TIMEOUT: Millis {
        name: "x-ack-timeout", label: "Ack timeout", topic: Topic::Delivery, page: "ack-timeouts.md",
        kind: Kind::PositiveTime, on: CLASSIC_AND_QUORUM, precedence: LowerWins, matching: LeveretOnly,
    }
    /// How long a consumer has to acknowledge a delivery, in place of the broker's consumer_timeout.
    CONSUMER_TIMEOUT: Millis {
        name: "x-consumer-timeout", label: "Consumer timeout", topic: Topic::Delivery, page: "consumers.md",
        kind: Kind::UnboundedTime, on: QUEUES_AND_CONSUMERS, unchecked_on: QUEUES_AND_CONSUMERS, compared: false,
        policy_check: POSITIVE_INTEGER, precedence: LowerWins,
    }

    // Half messages, on exchanges.

    /// Switches half messages on, and names the queue in which the broker asks about undecided ones.
    TRANSACTION_CHECK_QUEUE: Box<str> {
        name: "x-transaction-check-queue", label: "Check queue", topic: Topic::HalfMessages, page: "half-messages.md",
        kind: Kind::Name, on: EXCHANGES, matching: LeveretOnly,
    }
    /// How long a half message waits for its first check.
    TRANSACTION_TIMEOUT: Millis {
        name: "x-transaction-timeout", label: "First check after", topic: Topic::HalfMessages, page: "half-messages.md",
        kind: Kind::PositiveTime, on: EXCHANGES, default: Always(Value::I64(6000)), matching: LeveretOnly,
    }
    /// The time between the checks of a half message.
    TRANSACTION_CHECK_INTERVAL: Millis {
        name: "x-transaction-check-interval", label: "Check every", topic: Topic::HalfMessages, page: "half-messages.md",
        kind: Kind::PositiveTime, on: EXCHANGES, default: Always(Value::I64(30_000)), matching: LeveretOnly,
    }
    /// After this many checks, a half message is parked until someone decides it.
    TRANSACTION_CHECK_LIMIT: u64 {
        name: "x-transaction-check-limit", label: "Most checks", topic: Topic::HalfMessages, page: "half-messages.md",
        kind: Kind::Count, on: EXCHANGES, default: Always(Value::I64(15)), matching: LeveretOnly,
    }

    // Consumers and bindings. The feature that reads each of these also checks its value.

    /// A consumer gets messages only while all consumers of a higher priority are unable to take more.
    CONSUMER_PRIORITY: i64 {
        name: "x-priority", label: "Priority", topic: Topic::Consuming, page: "consumers.md",
        kind: Kind::Integer, on: &[Consumer(Classic), Consumer(Quorum)], default: Always(Value::I64(0)), policy: Never,
    }
    /// Where in the stream the consumer begins.
    STREAM_OFFSET: () {
        name: "x-stream-offset", label: "Offset", topic: Topic::Consuming, page: "streams.md",
        kind: Kind::StreamOffset, on: &[Consumer(Stream)], default: Always(Value::Text(b"next")), policy: Never,
    }
    /// The values of the header x-stream-filter-value that the consumer wants.
    STREAM_FILTER: () {
        name: "x-stream-filter", label: "Filter values", topic: Topic::Consuming, page: "streams.md",
        kind: Kind::Texts, on: &[Consumer(Stream)], policy: Never,
    }
    /// A consumer with x-stream-filter also gets the messages that have no filter value.
    STREAM_MATCH_UNFILTERED: bool {
        name: "x-stream-match-unfiltered", label: "Match unfiltered", topic: Topic::Consuming, page: "streams.md",
        kind: Kind::Flag, on: &[Consumer(Stream)], policy: Never,
    }
    /// A condition on headers that a message has to meet, such as amount > 100.
    FILTER_SELECTOR: () {
        name: "x-filter-jms-selector", label: "Selector", topic: Topic::Filters, page: "filters.md",
        kind: Kind::Text, on: CONSUMERS_AND_BINDINGS, policy: Never,
    }
    /// The values of the TAGS header to let through, such as paid || shipped.
    FILTER_TAGS: () {
        name: "x-filter-tags", label: "Tags", topic: Topic::Filters, page: "filters.md",
        kind: Kind::Text, on: CONSUMERS_AND_BINDINGS, policy: Never,
    }
    /// A condition in the SQL of AMQP 1.0's filter expressions, such as p.subject LIKE 'order%'.
    FILTER_SQL: () {
        name: "x-filter-sql", label: "AMQP SQL filter", topic: Topic::Filters, page: "filters.md",
        kind: Kind::Text, on: CONSUMERS_AND_BINDINGS, policy: Never,
    }
    /// On a headers exchange, whether all of the binding's other arguments have to match a header, or any one.
    HEADER_MATCH: () {
        name: "x-match", label: "Header match", topic: Topic::Filters, page: "exchanges.md",
        kind: Kind::Word(&["all", "any", "all-with-x", "any-with-x"], wrong_type), on: &[Binding],
        default: Always(Value::Text(b"all")), policy: Never,
    }
}
