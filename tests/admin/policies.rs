//! Policies and operator policies.

use serde_json::Value;

use crate::api::*;
use crate::support::*;

fn policy(pattern: &str, priority: i64, definition: Value) -> Value {
    json!({ "pattern": pattern, "priority": priority, "definition": definition })
}

#[tokio::test]
async fn a_policy_applies_at_once_to_a_queue_that_exists_and_ends_when_it_is_deleted() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (queue, dead) = (client.queue(NONE).await?, client.bound("amq.fanout", "").await?);
    client.put(&queue, "abcd").await?;
    let definition = json!({ "max-length": 2, "dead-letter-exchange": "amq.fanout" });
    api.put("policies/%2F/p", policy(&queue, 0, definition)).await?;
    assert_eq!(client.contents(&dead).await?, "ab");
    api.delete("policies/%2F/p").await?;
    client.put(&queue, "ef").await?;
    assert_eq!(client.contents(&queue).await?, "cdef");
    Ok(())
}

#[tokio::test]
async fn only_the_matching_policy_of_highest_priority_applies() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.put("policies/%2F/low", policy(".*", -1, json!({ "max-length": 1, "message-ttl": 60_000 }))).await?;
    api.put("policies/%2F/high", policy(r"^orders\.(?!retry)", 5, json!({ "max-length": 9 }))).await?;
    let quorum_only = merged(policy(".*", 9, json!({ "delivery-limit": 3 })), json!({ "apply-to": "quorum_queues" }));
    api.put("policies/%2F/quorum", quorum_only).await?;
    for (name, kind) in [("orders.new", "classic"), ("orders.retry", "classic"), ("orders.safe", "quorum")] {
        api.put(&format!("queues/%2F/{name}"), json!({ "durable": true, "arguments": { "x-queue-type": kind } }))
            .await?;
    }
    assert_eq!(api.column("queues", "policy").await?, json!(["high", "low", "quorum"]));
    assert_eq!(api.get("queues/%2F/orders.new").await?["effective_policy_definition"], json!({ "max-length": 9 }));
    Ok(())
}

#[tokio::test]
async fn a_policy_with_a_key_that_a_type_of_queue_does_not_take_passes_it_over() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.put("policies/%2F/bytes", policy(".*", 0, json!({ "max-length-bytes": 9000 }))).await?;
    api.put("policies/%2F/length", policy(".*", 1, json!({ "max-length": 9, "queue-version": 2 }))).await?;
    api.put("policies/%2F/lazy", policy(".*", 2, json!({ "max-length": 9, "queue-mode": "lazy" }))).await?;
    for kind in ["classic", "quorum", "stream"] {
        api.put(&format!("queues/%2F/{kind}"), json!({ "durable": true, "arguments": { "x-queue-type": kind } }))
            .await?;
    }
    assert_eq!(api.column("queues", "policy").await?, json!(["lazy", "length", "bytes"]));
    Ok(())
}

#[tokio::test]
async fn the_lowest_limit_of_argument_policy_and_operator_policy_holds() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    for [argument, own, operator] in [[2, 3, 4], [3, 2, 4], [4, 3, 2]] {
        let queue = client.queue(json!({ "x-max-length": argument })).await?;
        api.put("policies/%2F/p", policy(&queue, 0, json!({ "max-length": own }))).await?;
        api.put("operator-policies/%2F/p", policy(&queue, 0, json!({ "max-length": operator }))).await?;
        client.put(&queue, "abcde").await?;
        assert_eq!(client.contents(&queue).await?, "de");
        let effective = &api.get(&format!("queues/%2F/{queue}")).await?["effective_policy_definition"];
        assert_eq!(effective["max-length"], own.min(operator));
    }
    Ok(())
}

#[tokio::test]
async fn an_argument_that_is_not_a_limit_overrides_a_policy() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (by_argument, by_policy) = (client.queue(NONE).await?, client.bound("amq.fanout", "").await?);
    let queue = client.queue(dead_letter_to(&by_argument)).await?;
    api.put("policies/%2F/p", policy(&queue, 0, json!({ "dead-letter-exchange": "amq.fanout", "max-length": 0 })))
        .await?;
    client.put(&queue, "a").await?;
    assert_eq!((client.depth(&by_argument).await?, client.depth(&by_policy).await?), (1, 0));
    Ok(())
}

#[tokio::test]
async fn policies_of_exchanges_and_of_extensions_survive_a_crash() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (exchange, queue) = (client.exchange("direct", NONE).await?, client.bound("amq.fanout", "").await?);
    api.put("policies/%2F/x", policy(&exchange, 0, json!({ "alternate-exchange": "amq.fanout" }))).await?;
    api.put("policies/%2F/q", policy(&queue, 0, json!({ "message-deduplication": true }))).await?;
    let client = broker.crash().await?;
    for body in ["a", "b"] {
        client.publish(&exchange, "unbound", body, with_headers(json!({ "x-deduplication-header": "same" }))).await?;
    }
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_pattern_is_read_as_pcre_reads_it() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    for name in ["a.b-c.d", "axb-c.d"] {
        api.put(&format!("queues/%2F/{name}"), NONE).await?;
    }
    api.put("policies/%2F/p", policy(r"^\Qa.b\E[\w-.]+$", 0, json!({ "max-length": 1 }))).await?;
    assert_eq!(api.column("queues", "policy").await?, json!(["p", null]));
    api.call("PUT", "policies/%2F/p", policy("[z-a]", 0, json!({ "max-length": 1 })))
        .await?
        .assert_refused(400, "range");
    Ok(())
}

#[tokio::test]
async fn a_key_or_a_value_that_would_have_no_effect_is_refused_by_name() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    for (list, key, value) in [
        ("policies", "max-lenght", json!(1)),
        ("policies", "x-max-length", json!(1)),
        ("policies", "max-priority", json!(1)),
        ("policies", "message-ttl", json!("1000")),
        ("policies", "consumer-timeout", json!(-5)),
        ("policies", "retry-delays", json!("soon")),
        ("operator-policies", "dead-letter-exchange", json!("x")),
    ] {
        let answer = api.call("PUT", &format!("{list}/%2F/p"), policy(".*", 0, json!({ key: value }))).await?;
        answer.assert_refused(400, &format!("'{key}'"));
        assert_eq!(api.get(list).await?, json!([]));
    }
    Ok(())
}
