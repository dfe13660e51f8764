//! What is written reads back the same, counts are current, and lists can be cut to size.

use serde_json::Value;

use crate::api::*;
use crate::support::*;

#[tokio::test]
async fn what_is_written_reads_back_the_same_after_a_crash_too() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let odd = json!({ "int": -3, "big": 20_000_000_000_u64, "real": 1.5, "text": "é", "list": [1, "a"], "map": { "on": true } });
    let typed = merged(odd.clone(), json!({ "x-queue-type": "quorum" }));
    let written = [
        (
            "vhosts/%2Fv",
            json!({ "description": "d", "tags": ["a", "b"], "default_queue_type": "quorum", "tracing": true }),
        ),
        ("users/u", json!({ "password_hash": "kI3GCqW5JLMJa4iX1lo7X4D6XbYqlLgxIs30+P6tENUV2POR", "tags": ["b", "a"] })),
        ("permissions/%2Fv/u", json!({ "configure": "", "write": "^a\\.", "read": ".*" })),
        (
            "exchanges/%2Fv/x",
            json!({ "type": "topic", "durable": true, "auto_delete": true, "internal": true, "arguments": odd }),
        ),
        ("queues/%2Fv/q", json!({ "durable": true, "auto_delete": false, "arguments": typed })),
        (
            "policies/%2Fv/p",
            json!({ "pattern": "^q", "priority": -2, "apply-to": "queues", "definition": { "expires": 9_000_000 } }),
        ),
        ("parameters/vhost-limits/%2Fv/limits", json!({ "value": { "max-connections": -1 } })),
        ("global-parameters/g", json!({ "value": [odd, null] })),
    ];
    for (path, body) in &written {
        api.put(path, body.clone()).await?;
    }
    let binding = json!({ "routing_key": "a.#/é %", "arguments": odd });
    let created = api.call("POST", "bindings/%2Fv/e/x/q/q", binding.clone()).await?;
    let location = format!("bindings/%2Fv/e/x/q/{}", created.headers["location"].to_str()?);

    broker.crash().await?;
    let api = Api::of(&broker).await?;
    for (path, body) in written.into_iter().chain([(location.as_str(), binding)]) {
        let read = api.get(path).await?;
        body.as_object()
            .unwrap()
            .iter()
            .for_each(|(field, value)| assert_eq!(read[field], *value, "{field} of {path}"));
    }
    api.delete(&location).await
}

#[tokio::test]
async fn counts_and_rates_are_current() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let queue = client.bound("amq.direct", "k").await?;
    for count in 1..=5 {
        client.send("amq.direct", "k", "a").await?;
        assert_eq!(api.get(&format!("queues/%2F/{queue}")).await?["messages"], count);
    }
    let consumer = client.with_prefetch(2).await?;
    let mut inbox = consumer.consume(&queue, NONE).await?;
    inbox.take(2).await?;
    let view = api.get(&format!("queues/%2F/{queue}")).await?;
    assert_eq!([&view["messages_ready"], &view["messages_unacknowledged"], &view["consumers"]], [3, 2, 1]);
    assert_eq!([&view["message_stats"]["publish"], &view["message_stats"]["deliver_get"]], [5, 2]);
    assert_eq!(view["consumer_details"][0]["prefetch_count"], 2);
    assert_eq!(api.get("exchanges/%2F/amq.direct").await?["message_stats"]["publish_in"], 5);
    assert_eq!(api.get("overview").await?["queue_totals"]["messages"], 5);
    let rising = async || {
        client.send("amq.direct", "k", "a").await?;
        Ok(api.get("overview").await?["message_stats"]["publish_details"]["rate"].as_f64() > Some(0.0))
    };
    eventually(true, rising).await
}

#[tokio::test]
async fn a_message_published_over_http_comes_back_as_it_was() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.put("queues/%2F/q", NONE).await?;
    let properties =
        json!({ "delivery_mode": 2, "priority": 3, "timestamp": 17, "type": "t", "headers": { "a": [1] } });
    let message =
        json!({ "routing_key": "q", "payload": "/wA=", "payload_encoding": "base64", "properties": properties });
    assert_eq!(api.post("exchanges/%2F/amq.default/publish", message.clone()).await?, json!({ "routed": true }));
    assert_eq!(api.get("queues/%2F/q").await?["head_message_timestamp"], 17);
    for (ackmode, redelivered) in [("ack_requeue_true", false), ("ack_requeue_false", true)] {
        let got = api.post("queues/%2F/q/get", json!({ "count": 5, "ackmode": ackmode, "encoding": "auto" })).await?;
        let rest = json!({ "payload_bytes": 2, "redelivered": redelivered, "exchange": "", "message_count": 0 });
        assert_eq!(got, json!([merged(message.clone(), rest)]));
    }
    assert_eq!(api.get("queues/%2F/q").await?["messages"], 0);
    Ok(())
}

#[tokio::test]
async fn a_list_is_filtered_sorted_paged_and_cut_to_columns() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    for (name, depth) in [("job.a", 2), ("job.b", 10), ("JOB.c", 1), ("other", 0)] {
        api.put(&format!("queues/%2F/{name}"), NONE).await?;
        client.put(name, &"a".repeat(depth)).await?;
    }
    let items =
        |page: Value| page["items"].as_array().unwrap().iter().map(|item| item["name"].clone()).collect::<Value>();
    let page = api.get("queues?page=1&page_size=2&name=job&sort=message_stats.publish&sort_reverse=true").await?;
    assert_eq!([&page["total_count"], &page["filtered_count"], &page["page_count"]], [4, 3, 2]);
    assert_eq!(items(page), json!(["job.b", "job.a"]));
    let page = api.get("queues/%2F?page=1&use_regex=true&pagination=false&name=%5Ejob%5C.(?!b)&page_size=100").await?;
    assert_eq!(items(page), json!(["JOB.c", "job.a"]));
    let cut = api.get("queues?columns=name,messages,message_stats.publish,unknown&sort=messages").await?;
    assert_eq!(cut[3], json!({ "name": "job.b", "messages": 10, "message_stats": { "publish": 10 } }));
    Ok(())
}
