//! Random settings for queues. A new queue feature goes into [`random_settings`], which makes it meet all the others.

use serde_json::{Map, Value as Json, json};

use crate::simulator::run::pick;

/// A random mix of features, by their policy keys. None of them drops a message without dead-lettering it.
pub fn random_settings(random: &mut fastrand::Rng, is_quorum: bool) -> Map<String, Json> {
    let features = [
        json!({"message-ttl": pick(random, &[0, 20, 400, 3000])}),
        json!({"max-length": pick(random, &[0, 3, 40])}),
        json!({"max-length-bytes": pick(random, &[2000, 100_000])}),
        json!({"overflow": pick(random, &["drop-head", "reject-publish", "reject-publish-dlx"])}),
        json!({"delivery-limit": pick(random, &[-1, 0, 2])}),
        json!({"retry-delays": pick(random, &["5ms", "50ms 600ms", "2s"])}),
        json!({"delayed-retry-type": pick(random, &["all", "failed", "returned"]), "delayed-retry-min": 100}),
        json!({"message-groups": true}),
        json!({"message-groups": true, "group-header": "colour"}),
        json!({"group-concurrency": pick(random, &[2, 5])}),
        json!({"group-rate": pick(random, &[3, 20]), "delivery-rate-interval": pick(random, &[20, 300])}),
        json!({"delivery-rate": pick(random, &[10, 100]), "delivery-rate-interval": pick(random, &[20, 300])}),
        json!({"message-deduplication": true, "deduplicate-by": "message-id"}),
        json!({"message-deduplication": true, "deduplicate-by": "message-id", "cache-size": 20, "cache-ttl": 1000}),
        if is_quorum { json!({}) } else { json!({"queue-mode": "lazy"}) },
    ];
    let chosen = features.iter().filter(|_| random.u8(..6) == 0);
    chosen.filter_map(Json::as_object).flatten().map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// As [`random_settings`], as the arguments of a declaration.
pub fn random_arguments(random: &mut fastrand::Rng, is_quorum: bool) -> Json {
    let settings = random_settings(random, is_quorum);
    let mut arguments: Json = settings.into_iter().map(|(key, value)| (format!("x-{key}"), value)).collect();
    if is_quorum {
        arguments["x-queue-type"] = "quorum".into();
    } else if random.u8(..3) == 0 {
        arguments["x-max-priority"] = 9.into();
    }

    arguments
}

/// What a policy has to apply to, so that every key counts for the queue.
pub fn apply_to(is_quorum: bool) -> &'static str {
    if is_quorum { "quorum_queues" } else { "classic_queues" }
}
