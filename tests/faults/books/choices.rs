//! The names of the topology, and random queues, policies and messages for it.

use fastrand::Rng;
use lapin::BasicProperties;
use serde_json::Value;

use crate::rig::*;

/// The queues that the features are tried on. Those from [`FIRST_QUORUM`] on are quorum queues.
pub const QUEUES: [&str; 6] = ["q0", "q1", "q2", "q3", "q4", "q5"];
const FIRST_QUORUM: usize = 4;
/// A queue with no limits, which drops nothing.
pub const GRAVEYARD: &str = "graveyard";
pub const STREAM: &str = "stream";
pub const CHECKS: &str = "checks";
/// An exchange that delays, deduplicates and takes half messages. It routes by the names of the queues.
pub const HOLDING: &str = "holding";
/// A fanout to the stream and to every one of [`QUEUES`].
pub const EVERYONE: &str = "everyone";
/// Longer than any run, in milliseconds.
pub const FOREVER: u64 = 86_400_000;

pub fn pick<T: Clone>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// Some of the objects in `choices`, merged. Each is taken one time in `odds`.
fn some_of(random: &mut Rng, odds: u32, choices: impl IntoIterator<Item = Value>) -> Value {
    choices.into_iter().filter(|_| random.u32(..odds) == 0).fold(json!({}), merged)
}

pub fn holding_arguments() -> Value {
    json!({
        "x-delayed-exchange": true,
        "x-message-deduplication": true,
        "x-cache-size": 5,
        "x-transaction-check-queue": CHECKS,
        "x-transaction-timeout": 50,
        "x-transaction-check-interval": 50,
        "x-transaction-check-limit": 2,
    })
}

pub fn queue_arguments(random: &mut Rng, queue: usize) -> Value {
    if queue >= FIRST_QUORUM {
        return json!({ "x-queue-type": "quorum" });
    }
    some_of(random, 2, [json!({ "x-max-priority": 3 }), json!({ "x-expires": FOREVER })])
}

/// The definition of a policy for one of [`QUEUES`].
pub fn definition(random: &mut Rng, queue: usize) -> Value {
    let is_quorum = queue >= FIRST_QUORUM;
    let neighbour = pick(random, &QUEUES);
    let target = pick(random, &[None, Some("nowhere"), Some(GRAVEYARD), Some(neighbour), Some(neighbour)]);
    let overflow = pick(random, &["drop-head", "reject-publish", "reject-publish-dlx"]);
    let choices = [
        json!({ "message-ttl": pick(random, &[0, 5, 100, FOREVER]) }),
        json!({ "max-length": pick(random, &[0, 3, 100]), "overflow": overflow }),
        json!({ "max-length-bytes": 500_000 }),
        json!({ "delivery-limit": random.u8(..3) }),
        json!({ "retry-delays": pick(random, &["5ms 50ms", "1d"]) }),
        json!({ "message-groups": true, "group-header": pick(random, &["x-group-id", "colour"]) }),
        json!({ "message-deduplication": true }),
        json!({ "deduplicate-by": "x-deduplication-header", "cache-ttl": 100 }),
        match is_quorum {
            true => json!({ "dead-letter-strategy": "at-least-once", "overflow": "reject-publish" }),
            false => json!({ "queue-mode": "lazy" }),
        },
    ];
    let features = some_of(random, 3, choices);
    merged(merged(json!({ "expires": FOREVER }), features), target.map_or(NONE, dead_lettering))
}

pub fn dead_lettering(queue: &str) -> Value {
    json!({ "dead-letter-exchange": "", "dead-letter-routing-key": queue })
}

pub fn policy(queue: usize, definition: &Value) -> Value {
    let name = QUEUES[queue];
    let kind = if queue >= FIRST_QUORUM { "quorum_queues" } else { "classic_queues" };
    json!({ "vhost": "/", "name": name, "pattern": format!("^{name}$"), "apply-to": kind, "definition": definition })
}

/// The sizes are stored in different ways: in a pack, shared, or on their own.
pub fn size(random: &mut Rng) -> usize {
    pick(random, &[16, 16, 200, 200, 200, 3000, 9000, 20_000])
}

/// The properties of a message with at least `headers`. It may have a deduplication key only if it is `keyed`.
pub fn properties(random: &mut Rng, headers: Value, keyed: bool) -> BasicProperties {
    // The checks of a half message would expire too, and they are not in the books.
    let may_expire = headers.get("x-transaction").is_none();
    let choices = [
        json!({ "x-group-id": random.u8(..4) }),
        json!({ "colour": pick(random, &["red", "green"]) }),
        if keyed { json!({ "x-deduplication-header": random.u8(..40) }) } else { NONE },
    ];
    let properties = with_headers(merged(some_of(random, 2, choices), headers)).with_priority(random.u8(..7));
    match random.u8(..10) {
        0 if may_expire => properties.with_expiration(pick(random, &["0", "20"]).into()),
        _ => properties,
    }
}

pub fn filter(random: &mut Rng) -> Option<&'static str> {
    pick(random, &[None, None, Some("colour = 'red'"), Some("JMSPriority > 2")])
}
