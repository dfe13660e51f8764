//! A publish says what became of its message, and the explanation of a route says the same beforehand.

use serde_json::Value;

use crate::api::*;
use crate::support::*;

/// Publishes with `headers`, and returns the outcome once the explanation is seen to have predicted it.
async fn publish(api: &Api, exchange: &str, headers: Value) -> anyhow::Result<Value> {
    let message = json!({ "routing_key": "", "payload": "x", "properties": { "headers": headers } });
    let mut predicted =
        api.post(&format!("exchanges/%2F/{exchange}/explain"), message.clone()).await?["outcome"].take();
    let outcome = api.post(&format!("exchanges/%2F/{exchange}/publish?details=true"), message).await?;
    // The explanation also follows a held message on from its exchange.
    if ["scheduled", "prepared"].iter().any(|held| outcome["exchanges"][0]["outcome"] == *held) {
        predicted["exchanges"].as_array_mut().unwrap().truncate(1);
        predicted["queues"] = json!([]);
    }
    assert_eq!(predicted, outcome);
    Ok(outcome)
}

#[tokio::test]
async fn each_queue_says_what_it_did_with_the_message() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let refusing =
        |overflow| json!({ "x-max-length": 1, "x-overflow": overflow, "x-dead-letter-exchange": "amq.fanout" });
    client.bound("amq.fanout", "").await?;
    for (arguments, expected) in [
        (json!({}), ["enqueued", "enqueued", "enqueued"]),
        (json!({ "x-max-length": 2 }), ["enqueued", "enqueued", "displacing"]),
        (json!({ "x-max-length": 0 }), ["over_limit"; 3]),
        (json!({ "x-message-ttl": 0 }), ["expired"; 3]),
        (json!({ "x-message-deduplication": true }), ["enqueued", "duplicate", "duplicate"]),
        (refusing("reject-publish"), ["enqueued", "refused", "refused"]),
        (refusing("reject-publish-dlx"), ["enqueued", "dead_lettered", "dead_lettered"]),
        (merged(refusing("reject-publish"), json!({ "x-queue-type": "quorum" })), ["enqueued", "enqueued", "refused"]),
    ] {
        let (exchange, queue) = (client.exchange("fanout", NONE).await?, client.queue(arguments.clone()).await?);
        client.bind(&queue, &exchange, "", NONE).await?;
        for outcome in expected {
            let published = publish(&api, &exchange, json!({ "x-deduplication-header": "k" })).await?;
            assert_eq!(published["queues"], json!([{ "name": queue, "outcome": outcome }]), "{arguments}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_exchange_says_that_it_held_dropped_or_passed_on_the_message() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let arguments = json!({
        "alternate-exchange": "amq.fanout", "x-delayed-exchange": true, "x-transaction-check-queue": "checks",
        "x-message-deduplication": true, "x-cache-size": 10,
    });
    let exchange = client.exchange("direct", arguments).await?;
    client.bound("amq.fanout", "").await?;
    let half = |instruction| json!({ "x-transaction": instruction, "x-transaction-id": "t" });
    for (headers, outcome, queues) in [
        (json!({ "x-deduplication-header": "k" }), "unmatched", 1),
        (json!({ "x-deduplication-header": "k" }), "duplicate", 0),
        (json!({ "x-delay": 60_000 }), "scheduled", 0),
        (half("prepare"), "prepared", 0),
        (half("prepare"), "duplicate", 0),
        (half("commit"), "committed", 1),
        (half("prepare"), "prepared", 0),
        (half("rollback"), "rolled_back", 0),
    ] {
        let published = publish(&api, &exchange, headers).await?;
        assert_eq!(published["exchanges"][0]["outcome"], outcome);
        assert_eq!(published["queues"].as_array().unwrap().len(), queues, "{outcome}");
    }
    for (exchange, headers, ignored) in [
        (&*exchange, half("commit"), "x-transaction"),
        (&*exchange, json!({ "x-delay": "5s" }), "x-delay"),
        ("amq.fanout", json!({ "x-delay": 5000 }), "x-delay"),
    ] {
        assert_eq!(publish(&api, exchange, headers).await?["ignored_headers"][0]["name"], ignored);
    }
    Ok(())
}

#[tokio::test]
async fn an_internal_exchange_is_explained_as_reaching_no_queue() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.connect().await?.bound("amq.rabbitmq.trace", "#").await?;
    let route = api.post("exchanges/%2F/amq.rabbitmq.trace/explain", json!({ "routing_key": "k" })).await?;
    assert_eq!(
        (&route["internal"], &route["queues"], &route["steps"][0]["matched"]),
        (&json!(true), &json!([]), &json!(true))
    );
    Ok(())
}
