//! Peeking at, moving and redriving messages, explaining routes, and the messages that exchanges hold.

use serde_json::Value;

use crate::api::*;
use crate::support::*;

/// Puts the letters in `queue`, each with its place in the header `n`.
async fn put_numbered(client: &Client, queue: &str, letters: &str) -> TestResult {
    for (n, letter) in letters.chars().enumerate() {
        client.put_with(queue, &letter.to_string(), with_headers(json!({ "n": n })).with_delivery_mode(2)).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_peek_filters_and_pages_and_changes_nothing() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let queue = client.queue(NONE).await?;
    put_numbered(&client, &queue, "abcde").await?;
    let path = format!("queues/%2F/{queue}/messages");
    assert_eq!(api.column(&format!("{path}?filter=n>0&offset=1&count=2"), "payload").await?, json!(["c", "d"]));
    api.call("GET", &format!("{path}?filter=n>"), NONE).await?.assert_refused(400, "column");
    let messages = client.drain(&queue).await?;
    assert_eq!(letters(&messages), "abcde");
    assert!(messages.iter().all(|message| !message.redelivered));
    Ok(())
}

#[tokio::test]
async fn a_move_takes_what_was_asked_for_and_is_synced_when_answered() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (from, to) = (client.queue(NONE).await?, client.queue(NONE).await?);
    put_numbered(&client, &from, "abcde").await?;
    let path = format!("queues/%2F/{from}/move");
    api.call("POST", &path, json!({ "to_queue": to, "fliter": "n = 1" })).await?.assert_refused(400, "fliter");
    api.call("POST", &path, json!({ "to_queue": "none" })).await?.assert_refused(404, "'none'");
    assert_eq!(api.post(&path, json!({ "to_queue": to, "filter": "n > 0", "count": 2 })).await?, json!({ "moved": 2 }));
    let client = broker.crash().await?;
    assert_eq!([client.contents(&from).await?, client.contents(&to).await?], ["ade", "bc"]);
    Ok(())
}

#[tokio::test]
async fn a_move_to_a_full_queue_stops_and_loses_nothing() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let from = client.queue(NONE).await?;
    let to = client.queue(json!({ "x-max-length": 2, "x-overflow": "reject-publish" })).await?;
    client.put(&from, "abcd").await?;
    let answer = api.call("POST", &format!("queues/%2F/{from}/move"), json!({ "to_queue": to })).await?;
    answer.assert_refused(400, "2 messages had been moved");
    assert_eq!([client.contents(&from).await?, client.contents(&to).await?], ["cd", "ab"]);
    Ok(())
}

#[tokio::test]
async fn a_redrive_sends_each_message_to_the_queue_that_it_died_in_if_the_user_may_write_there() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let dead = client.queue(NONE).await?;
    let queues = [client.queue(dead_letter_to(&dead)).await?, client.queue(dead_letter_to(&dead)).await?];
    for (queue, letter) in queues.iter().zip(["a", "b"]) {
        client.put(queue, letter).await?;
        client.reject_next(queue, false).await?;
    }
    client.put(&dead, "c").await?;
    let (path, reader) = (format!("queues/%2F/{dead}"), api.add_user("reader", "management", ["", "", ".*"]).await?);
    reader.call("POST", &format!("{path}/redrive"), NONE).await?.assert_refused(401, "write access");
    reader
        .call("POST", &format!("{path}/move"), json!({ "to_queue": queues[0] }))
        .await?
        .assert_refused(401, "write access");

    let left = json!([{ "reason": "never_died", "count": 1, "text": "1 message that never died" }]);
    assert_eq!(api.post(&format!("{path}/redrive"), NONE).await?, json!({ "moved": 2, "left": left }));
    for (queue, letter) in queues.iter().chain([&dead]).zip(["a", "b", "c"]) {
        assert_eq!(client.contents(queue).await?, letter);
    }
    Ok(())
}

#[tokio::test]
async fn a_long_move_reports_its_progress_on_request() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (from, to) = (client.queue(NONE).await?, client.queue(NONE).await?);
    client.fill(&from, 0..3000, persistent()).await?;
    let lines = api.post(&format!("queues/%2F/{from}/move?progress=true"), json!({ "to_queue": to })).await?;
    let last: Value = serde_json::from_str(lines.as_str().unwrap().lines().last().unwrap())?;
    assert_eq!((last, client.depth(&to).await?), (json!({ "moved": 3000, "done": true }), 3000));
    Ok(())
}

#[tokio::test]
async fn a_search_takes_a_bare_id_and_the_names_that_a_message_is_shown_with() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let queue = client.queue(NONE).await?;
    for (letter, id) in [("a", "order-16"), ("b", "order-17")] {
        client.put_with(&queue, letter, with_headers(json!({})).with_message_id(id.into())).await?;
    }
    let path = format!("queues/%2F/{queue}/messages?filter=");
    for search in ["order-17", "message_id%3D'order-17'%20AND%20exchange%3D''"] {
        assert_eq!(api.column(&format!("{path}{search}"), "payload").await?, json!(["b"]), "{search}");
    }
    api.call("GET", &format!("{path}x-tenant%20IS%20NULL"), NONE).await?.assert_refused(400, "needs double quotes");
    Ok(())
}

#[tokio::test]
async fn an_explanation_says_what_matched_and_publishes_nothing() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let (taken, filtered) = (client.bound("amq.topic", "order.*").await?, client.queue(NONE).await?);
    client.bind(&filtered, "amq.topic", "#", json!({ "x-filter-jms-selector": "age > 18" })).await?;
    let message = json!({ "routing_key": "order.new", "properties": { "headers": { "age": 10 } } });
    let route = api.post("exchanges/%2F/amq.topic/explain", message).await?;
    assert_eq!(route["queues"], json!([taken]));
    let steps = route["steps"].as_array().unwrap();
    assert!(steps.iter().any(|step| step["destination"] == filtered && step["matched"] == false), "{route}");
    assert_eq!(client.depth(&taken).await?, 0);
    Ok(())
}

#[tokio::test]
async fn scheduled_messages_are_listed_soonest_first_and_cancelled_for_good() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let exchange = client.exchange("fanout", json!({ "x-delayed-exchange": true })).await?;
    for (id, time) in [("late", 3_600_000), ("soon", 600_000), ("a/b", 1_800_000)] {
        let properties = with_headers(json!({ "x-delay": time })).with_delivery_mode(2).with_message_id(id.into());
        client.publish(&exchange, "", id, properties).await?;
    }
    let path = format!("exchanges/%2F/{exchange}/scheduled");
    assert_eq!(api.column(&path, "payload").await?, json!(["soon", "a/b", "late"]));
    assert!(api.get(&format!("{path}?offset=2")).await?[0]["deliver_at"].is_u64());
    for status in [204, 404] {
        assert_eq!(api.status("DELETE", &format!("{path}/a%2Fb")).await?, status);
    }
    broker.crash().await?;
    assert_eq!(Api::of(&broker).await?.column(&path, "payload").await?, json!(["soon", "late"]));
    Ok(())
}

#[tokio::test]
async fn half_messages_are_listed_and_resolved() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let arguments = json!({ "x-transaction-check-queue": "checks", "x-transaction-timeout": 600_000 });
    let exchange = client.exchange("fanout", arguments).await?;
    let queue = client.bound(&exchange, "").await?;
    for id in ["a", "b"] {
        client
            .publish(&exchange, "", id, with_headers(json!({ "x-transaction": "prepare", "x-transaction-id": id })))
            .await?;
    }
    let path = format!("exchanges/%2F/{exchange}/transactions");
    let first = &api.get(&path).await?[0];
    assert_eq!(json!([first["id"], first["checks"], first["parked"], first["payload"]]), json!(["a", 0, false, "a"]));
    for (id, decision, status) in
        [("a", "maybe", 400), ("a", "rollback", 204), ("b", "commit", 204), ("a", "commit", 404)]
    {
        assert_eq!(api.call("POST", &format!("{path}/{id}"), json!({ "decision": decision })).await?.status, status);
    }
    assert_eq!((letters(&[client.get(&queue).await?]), api.get(&path).await?), ("b".into(), json!([])));
    Ok(())
}
