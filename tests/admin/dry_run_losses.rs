//! A dry run counts the losses that follow from its operation, and gives no all-clear where it cannot be sure.

use serde_json::Value;

use crate::api::*;
use crate::dry_runs::{declare, dry_run, policy, said};
use crate::support::*;

/// Lost, dead-lettered and at risk.
fn totals(run: &Value) -> [u64; 3] {
    ["messages_lost", "messages_dead_lettered", "messages_at_risk"].map(|total| run[total].as_u64().unwrap())
}

async fn try_arguments(api: &Api, queue: &str, arguments: Value) -> anyhow::Result<Value> {
    dry_run(api, "PATCH", &format!("queues/%2F/{queue}"), json!({ "arguments": arguments })).await
}

#[tokio::test]
async fn a_new_length_limit_counts_retries_as_dropped_and_deliveries_as_at_risk() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let retrying = json!({ "x-retry-delays": "1h" });
    declare(&client, "q", retrying.clone()).await?;
    client.put("q", "abcdef").await?;
    for _ in 0..3 {
        client.reject_next("q", true).await?;
    }
    let held = client.get("q").await?;
    let limited = merged(retrying, json!({ "x-max-length": 2 }));
    let run = try_arguments(&api, "q", limited.clone()).await?;
    assert_eq!(totals(&run), [3, 0, 1]);
    assert!(said(&run, "warning")[0].contains("unless you force it"), "{run}");
    assert_eq!(
        totals(&dry_run(&api, "PUT", "policies/%2F/p", policy("q", json!({ "max-length": 2 }))).await?),
        [3, 0, 1]
    );
    api.call("PATCH", "queues/%2F/q", json!({ "arguments": limited })).await?.assert_refused(409, "drop 3 of");
    api.call("PATCH", "queues/%2F/q", json!({ "arguments": limited, "force": true })).await?;
    assert_eq!(totals(&try_arguments(&api, "q", merged(limited, json!({ "x-queue-mode": "lazy" }))).await?), [0; 3]);
    held.ack(Default::default()).await?;
    client.round_trip().await?;
    broker.advance(HOUR).await?;
    assert_eq!(client.contents("q").await?, "ef");
    Ok(())
}

#[tokio::test]
async fn closing_counts_what_the_requeue_drops() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let worker = api.add_user("worker", "", EVERYTHING).await?.connect().await?;
    declare(&client, "dead", NONE).await?;
    declare(&client, "short", json!({ "x-max-length": 2 })).await?;
    declare(&client, "brief", json!({ "x-message-ttl": 1000 })).await?;
    declare(
        &client,
        "once",
        merged(dead_letter_to("dead"), json!({ "x-queue-type": "quorum", "x-delivery-limit": 0 })),
    )
    .await?;
    let mut held = Vec::new();
    for queue in ["short", "short", "short", "short", "short", "brief"] {
        client.put(queue, "a").await?;
        held.push(worker.get(queue).await?);
    }
    client.put("once", "ab").await?;
    let mut inbox = worker.consume("once", NONE).await?;
    held.extend(inbox.take(2).await?);
    worker.cancel(&inbox).await?;
    broker.advance(std::time::Duration::from_secs(2)).await?;

    let run = dry_run(&api, "DELETE", "users/worker", NONE).await?;
    assert_eq!(totals(&run), [4, 2, 0], "{run}");
    assert_eq!(said(&run, "stays"), ["2 unacknowledged messages, requeued in queue 'short' in virtual host '/'"]);
    assert_eq!(api.status("DELETE", "users/worker").await?, 204);
    let depths = async || Ok([client.depth("short").await?, client.depth("brief").await?, client.depth("dead").await?]);
    eventually([2, 0, 2], depths).await
}

#[tokio::test]
async fn dead_letters_share_the_room_that_their_queue_will_have() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    declare(&client, "dead", NONE).await?;
    for queue in ["one", "two"] {
        declare(&client, queue, NONE).await?;
        client.put(queue, "abcdef").await?;
    }
    let to = |queue| json!({ "max-length": 3, "dead-letter-exchange": "", "dead-letter-routing-key": queue });
    declare(&client, "small", json!({ "x-max-length-bytes": 4 })).await?;
    declare(&client, "full", json!({ "x-max-length": 0, "x-overflow": "reject-publish" })).await?;
    declare(&client, "onward", merged(dead_letter_to("small"), json!({ "x-max-length": 1 }))).await?;
    declare(&client, "brief", json!({ "x-message-ttl": 0 })).await?;
    for (target, kept) in [("dead", 6), ("small", 4), ("full", 0), ("onward", 5), ("brief", 0)] {
        let run = dry_run(&api, "PUT", "policies/%2F/p", policy("^(one|two)$", to(target))).await?;
        assert_eq!(totals(&run), [6 - kept, kept, 0], "{run}");
    }
    let file = json!({
        "queues": [{ "name": "new" }],
        "policies": [merged(policy("^(one|two|new)$", to("new")), json!({ "name": "p" }))],
    });
    assert_eq!(totals(&dry_run(&api, "POST", "definitions/%2F", file).await?), [3, 3, 0]);

    let all = policy("^(one|two|dead)$", to("dead"));
    let run = dry_run(&api, "PUT", "policies/%2F/p", all.clone()).await?;
    assert!(totals(&run) == [3, 3, 0] && said(&run, "dead_lettered")[0].ends_with("to queue 'dead'"), "{run}");
    api.put("policies/%2F/p", all).await?;
    eventually(3, async || client.depth("dead").await).await?;
    let arguments = merged(dead_letter_to("small"), json!({ "x-max-length": 1 }));
    let altered =
        api.call("PATCH", "queues/%2F/one?report=true", json!({ "arguments": arguments, "force": true })).await?;
    assert_eq!(altered.body, json!({ "changed": true, "messages_dropped": 2, "messages_dead_lettered": 2 }));
    Ok(())
}

#[tokio::test]
async fn each_dead_letter_is_routed_by_its_own_key() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let queue = client.bound("amq.fanout", "").await?;
    client.bound("amq.direct", "known").await?;
    for key in ["known", "other", "other"] {
        client.send("amq.fanout", key, "x").await?;
    }
    let run = try_arguments(&api, &queue, json!({ "x-max-length": 0, "x-dead-letter-exchange": "amq.direct" })).await?;
    assert_eq!(totals(&run), [2, 1, 0]);
    Ok(())
}

#[tokio::test]
async fn a_new_ack_timeout_counts_the_deliveries_that_it_ends() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let once = json!({ "x-delivery-limit": 0 });
    declare(&client, "q", merged(of_type("quorum"), once.clone())).await?;
    client.put("q", "ab").await?;
    let _old = client.get("q").await?;
    broker.advance(std::time::Duration::from_secs(120)).await?;
    let _young = client.get("q").await?;
    let run = try_arguments(&api, "q", merged(once, json!({ "x-ack-timeout": 60_000 }))).await?;
    assert!(totals(&run) == [1, 0, 1] && said(&run, "warning")[0].contains("requeues 1 unacknowledged"), "{run}");
    let timeout = policy("q", json!({ "ack-timeout": 60_000 }));
    assert_eq!(totals(&dry_run(&api, "PUT", "policies/%2F/p", timeout.clone()).await?), [1, 0, 1]);
    api.put("policies/%2F/p", timeout).await?;
    eventually(json!(1), async || Ok(api.queue("q").await?["messages"].clone())).await
}

#[tokio::test]
async fn altering_puts_an_expiring_queues_messages_at_risk_and_warns_of_arguments_that_miss() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    declare(&client, "q", of_type("quorum")).await?;
    client.put("q", "abc").await?;
    let run = try_arguments(&api, "q", json!({ "x-expires": 1000 })).await?;
    assert!(totals(&run) == [0, 0, 3] && said(&run, "stays").is_empty(), "{run}");
    api.put("policies/%2F/p", policy("q", json!({ "max-length": 10 }))).await?;
    let arguments =
        merged(dead_letter_to("nowhere"), json!({ "x-max-length": 20, "x-overflow": "reject-publish-dlx" }));
    let warnings = said(&try_arguments(&api, "q", arguments).await?, "warning").concat();
    for text in ["queue nowhere does not exist", "overridden by a policy", "does not implement reject-publish-dlx"] {
        assert!(warnings.contains(text), "{warnings}");
    }
    Ok(())
}

#[tokio::test]
async fn a_move_stops_where_messages_would_expire_at_once() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    declare(&client, "q", NONE).await?;
    client.put("q", "ab").await?;
    let to = async |ttl: u64| anyhow::Ok(json!({ "to_queue": client.queue(json!({ "x-message-ttl": ttl })).await? }));
    assert_eq!(totals(&dry_run(&api, "POST", "queues/%2F/q/move", to(1000).await?).await?), [0, 0, 2]);
    let body = to(0).await?;
    let run = dry_run(&api, "POST", "queues/%2F/q/move", body.clone()).await?;
    assert!(run["messages_moved"] == 0 && said(&run, "warning")[0].contains("TTL of 0"), "{run}");
    api.call("POST", "queues/%2F/q/move", body).await?.assert_refused(400, "expire at once");
    assert_eq!(client.contents("q").await?, "ab");
    Ok(())
}

#[tokio::test]
async fn a_redrive_goes_on_past_a_full_queue_and_keeps_its_messages_in_order() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    declare(&client, "dead", NONE).await?;
    declare(&client, "full", merged(dead_letter_to("dead"), json!({ "x-max-length": 1 }))).await?;
    declare(&client, "roomy", dead_letter_to("dead")).await?;
    for (queue, letter) in [("full", "a"), ("full", "b"), ("roomy", "c"), ("full", "d"), ("roomy", "e")] {
        client.put(queue, letter).await?;
        client.reject_next(queue, false).await?;
    }
    eventually(5, async || client.depth("dead").await).await?;
    let left = "2 messages that died in queue 'full', which is at its length limit";
    let run = dry_run(&api, "POST", "queues/%2F/dead/redrive", NONE).await?;
    assert!(run["messages_moved"] == 3 && said(&run, "warning")[0].ends_with(left), "{run}");
    let done = api.call("POST", "queues/%2F/dead/redrive", NONE).await?;
    assert_eq!(json!([done.status, done.body["moved"], done.body["left"][0]["text"]]), json!([400, 3, left]));
    assert_eq!([client.contents("dead").await?, client.contents("roomy").await?], ["bd", "ce"]);
    Ok(())
}
