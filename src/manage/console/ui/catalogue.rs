//! The arguments that forms offer, and what each means.

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Count,
    Bytes,
    Time,
    Flag,
    Text,
    Exchange,
    Choice(&'static [&'static str]),
}

pub struct Argument {
    pub name: &'static str,
    pub label: &'static str,
    pub kind: Kind,
    /// The types of queue or exchange that take it, with spaces between them; empty for all.
    pub types: &'static str,
    pub meaning: &'static str,
}

pub struct Group {
    pub title: &'static str,
    pub arguments: &'static [Argument],
}

macro_rules! group {
    ($title:literal: $($name:literal, $label:literal, $kind:expr, $types:expr, $meaning:literal;)*) => {
        Group {
            title: $title,
            arguments: &[$(Argument { name: $name, label: $label, kind: $kind, types: $types, meaning: $meaning }),*],
        }
    };
}

use Kind::{Bytes, Choice, Count, Exchange, Flag, Text, Time};

const ALL: &str = "";
const QUEUES: &str = "classic quorum";

const LIMITS: Group = group! { "Limits and expiry":
    "x-message-ttl", "Message TTL", Time, QUEUES, "How long a message may wait before it is dropped or dead-lettered.";
    "x-expires", "Queue expiry", Time, QUEUES, "The queue is deleted once it has been unused for this long.";
    "x-max-length", "Max length", Count, QUEUES, "The most ready messages that the queue holds.";
    "x-max-length-bytes", "Max size", Bytes, ALL, "The most bytes of ready messages that it holds.";
    "x-overflow", "When full", Choice(&["drop-head", "reject-publish", "reject-publish-dlx"]), QUEUES,
        "Drop the oldest message (the default), refuse the new one, or refuse and dead-letter it.";
    "x-max-age", "Max age", Text, "stream", "How long a stream keeps a message, such as 12h or 7D.";
};

const DEAD_LETTERS: Group = group! { "Dead letters and retries":
    "x-dead-letter-exchange", "Dead-letter exchange", Exchange, QUEUES,
        "Where rejected, expired and dropped messages go. The default exchange is amq.default.";
    "x-dead-letter-routing-key", "Dead-letter routing key", Text, QUEUES, "Replaces a dead letter's own routing key.";
    "x-dead-letter-strategy", "Dead-letter strategy", Choice(&["at-most-once", "at-least-once"]), "quorum",
        "With at-least-once and reject-publish, a dead letter is kept until a queue takes it.";
    "x-delivery-limit", "Delivery limit", Count, QUEUES, "How often a message may be requeued before it is dead-lettered.";
    "x-retry-delays", "Retry delays", Text, QUEUES, "How long a requeued message waits each time, such as 10s 1m 2h.";
    "x-delayed-retry-type", "Retry on", Choice(&["all", "failed", "returned", "disabled"]), QUEUES,
        "Which requeues wait: failed is a reject or a lost channel, returned is a nack.";
    "x-delayed-retry-min", "Retry step", Time, QUEUES, "Instead of a list of delays: each retry waits this much longer.";
    "x-delayed-retry-max", "Longest retry", Time, QUEUES, "Where the steps stop growing.";
};

const DELIVERY: Group = group! { "Delivery":
    "x-message-groups", "Message groups", Flag, QUEUES, "Messages with the same x-group-id are delivered one at a time, in order.";
    "x-group-header", "Group header", Text, QUEUES, "Another header that names a message's group.";
    "x-consumer-timeout", "Consumer timeout", Time, QUEUES, "How long a consumer has to acknowledge a delivery.";
};

/// What no policy can set.
const FIXED: Group = group! { "Priorities and consumers":
    "x-max-priority", "Max priority", Count, "classic", "Messages of a higher priority, up to this, are delivered first.";
    "x-single-active-consumer", "Single active consumer", Flag, QUEUES, "One consumer gets everything; the others stand by.";
};

const DEDUPLICATION: Group = group! { "Deduplication":
    "x-message-deduplication", "Drop duplicates", Flag, ALL, "Drops a message whose x-deduplication-header has been seen.";
    "x-deduplicate-by", "Deduplicate by", Text, ALL, "Another header that holds the key, or message-id.";
    "x-cache-ttl", "Remember keys for", Time, ALL, "How long a key is remembered.";
    "x-cache-size", "Most keys", Count, ALL, "How many keys are remembered. An exchange needs this or a time.";
};

const ROUTING: Group = group! { "Routing and scheduling":
    "alternate-exchange", "Alternate exchange", Exchange, ALL, "Takes the messages that no binding matches.";
    "x-delayed-exchange", "Scheduled delivery", Flag, ALL, "Holds a message until its x-delay or x-deliver-at is due.";
};

const HALF_MESSAGES: Group = group! { "Half messages":
    "x-transaction-check-queue", "Check queue", Text, ALL,
        "Switches half messages on. The broker asks about undecided ones in this queue.";
    "x-transaction-timeout", "First check after", Time, ALL, "How long a half message waits for its first check: 6 s by default.";
    "x-transaction-check-interval", "Check every", Time, ALL, "The time between checks: 30 s by default.";
    "x-transaction-check-limit", "Most checks", Count, ALL, "After this many it is parked: 15 by default.";
};

const FILTERS: Group = group! { "Filters and header matching":
    "x-filter-jms-selector", "Selector", Text, ALL, "A condition on headers that has to hold too, such as amount > 100.";
    "x-filter-tags", "Tags", Text, ALL, "The values of the TAGS header to let through, such as paid || shipped.";
    "x-match", "Header match", Choice(&["all", "any", "all-with-x", "any-with-x"]), ALL,
        "On a headers exchange: whether all of the other arguments have to match a header, or any.";
};

pub const QUEUE: &[Group] = &[LIMITS, DEAD_LETTERS, DELIVERY, FIXED, DEDUPLICATION];
pub const EXCHANGE: &[Group] = &[ROUTING, DEDUPLICATION, HALF_MESSAGES];
pub const BINDING: &[Group] = &[FILTERS];
pub const POLICY: &[Group] = &[LIMITS, DEAD_LETTERS, DELIVERY, DEDUPLICATION, ROUTING, HALF_MESSAGES];

pub fn find(name: &str) -> Option<&'static Argument> {
    QUEUE.iter().chain(EXCHANGE).flat_map(|group| group.arguments).find(|argument| argument.name == name)
}
