//! The policy keys that RabbitMQ has only for quorum queues, and `"unlimited"`.

use anyhow::Result;
use rustix::process::Signal;
use serde_json::Value;

use crate::api::*;
use crate::support::*;

/// More deliveries than a quorum queue allows by default.
const ENDLESS: u32 = 25;

/// How often a message that is always requeued is delivered, up to [`ENDLESS`].
async fn deliveries(client: &Client, queue: &str) -> Result<u32> {
    client.put(queue, "a").await?;
    let mut count = 0;
    while count < ENDLESS && client.depth(queue).await? > 0 {
        client.reject_next(queue, true).await?;
        count += 1;
    }
    client.purge(queue).await.map(|_| count)
}

#[tokio::test]
async fn they_pass_over_classic_queues_unless_the_policy_is_meant_for_those() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    for kind in ["classic", "quorum"] {
        api.put(&format!("queues/%2F/{kind}"), json!({ "durable": true, "arguments": of_type(kind) })).await?;
    }
    api.put("policies/%2F/next", json!({ "pattern": "", "priority": -1, "definition": { "max-length": 9 } })).await?;
    for quorum_only in [
        json!({ "delivery-limit": 3 }),
        json!({ "delivery-limit": "unlimited" }),
        json!({ "delayed-retry-type": "all" }),
        json!({ "delayed-retry-min": 10 }),
        json!({ "delayed-retry-max": 10 }),
        json!({ "dead-letter-strategy": "at-least-once", "delivery-limit": 3 }),
    ] {
        for (apply_to, beside, expected) in [
            ("all", NONE, ["next", "p"]),
            ("queues", json!({ "max-length": 1, "message-ttl": 1 }), ["next", "p"]),
            ("quorum_queues", json!({ "retry-delays": "1s" }), ["next", "p"]),
            ("classic_queues", NONE, ["p", "next"]),
            ("all", json!({ "retry-delays": "1s" }), ["p", "p"]),
            ("queues", json!({ "message-groups": false }), ["p", "p"]),
            ("queues", json!({ "message-deduplication": true }), ["p", "p"]),
            // RabbitMQ's plugin has this key, so it does not show that the policy was written for Leveret.
            ("queues", json!({ "x-message-deduplication": true }), ["next", "p"]),
        ] {
            let policy =
                json!({ "pattern": "", "apply-to": apply_to, "definition": merged(quorum_only.clone(), beside) });
            api.put("policies/%2F/p", policy.clone()).await?;
            assert_eq!(api.column("queues", "policy").await?, json!(expected), "{policy}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_delivery_limit_for_all_queues_drops_nothing_from_a_classic_one_even_after_a_restart() -> TestResult {
    for list in ["policies", "operator-policies"] {
        let (mut broker, api) = managed(&[]).await?;
        let client = api.connect().await?;
        let (classic, quorum) = (client.queue(NONE).await?, client.queue(of_type("quorum")).await?);
        let (path, policy) = (format!("{list}/%2F/p"), json!({ "pattern": "", "definition": { "delivery-limit": 1 } }));
        let both = async |client: &Client| {
            anyhow::Ok([deliveries(client, &classic).await?, deliveries(client, &quorum).await?])
        };
        api.put(&path, policy.clone()).await?;
        assert_eq!(both(&client).await?, [ENDLESS, 2], "{list}");
        let (api, client) = restarted(&mut broker, Signal::KILL).await?;
        assert_eq!(both(&client).await?, [ENDLESS, 2], "{list}");
        api.put(&path, merged(policy, json!({ "apply-to": "classic_queues" }))).await?;
        assert_eq!(both(&client).await?, [2, 21], "{list}");
    }
    Ok(())
}

#[tokio::test]
async fn unlimited_lifts_the_default_limit_and_yields_to_any_number() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    for (kind, limits, expected) in [
        ("quorum", json!([null, "unlimited", null]), ENDLESS),
        ("quorum", json!([null, null, "unlimited"]), ENDLESS),
        ("quorum", json!(["unlimited", null, null]), ENDLESS),
        ("quorum", json!([-1, "unlimited", -1]), ENDLESS),
        ("quorum", json!([2, "unlimited", null]), 3),
        ("quorum", json!(["unlimited", 2, null]), 3),
        ("quorum", json!([null, "unlimited", 2]), 3),
        ("quorum", json!([null, 2, "unlimited"]), 3),
        ("quorum", json!([null, -1, 0]), 1),
        ("classic", json!(["unlimited", null, null]), ENDLESS),
        ("classic", json!(["unlimited", 2, "unlimited"]), 3),
    ] {
        let given = |key: &str, limit: &Value| if limit.is_null() { NONE } else { json!({ key: limit }) };
        let queue = client.queue(merged(of_type(kind), given("x-delivery-limit", &limits[0]))).await?;
        for (list, limit) in [("policies", &limits[1]), ("operator-policies", &limits[2])] {
            if !limit.is_null() {
                let (path, definition) = (format!("{list}/%2F/{queue}"), given("delivery-limit", limit));
                let policy =
                    json!({ "pattern": queue, "apply-to": format!("{kind}_queues"), "definition": definition });
                api.put(&path, policy).await?;
                assert_eq!(api.get(&path).await?["definition"], definition);
            }
        }
        assert_eq!(deliveries(&client, &queue).await?, expected, "{kind}; argument, policy and operator's: {limits}");
    }
    Ok(())
}
