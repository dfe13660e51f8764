//! Pausing a queue, replacing its arguments, and seeing how late it is.

use lapin::BasicProperties;
use lapin::options::QueueDeclareOptions;
use serde_json::Value;

use crate::api::*;
use crate::metrics::scrape;
use crate::support::*;

async fn try_alter(api: &Api, queue: &str, body: Value) -> anyhow::Result<Answer> {
    api.call("PATCH", &format!("queues/%2F/{queue}"), body).await
}

async fn alter(api: &Api, queue: &str, arguments: Value) -> TestResult {
    let answer = try_alter(api, queue, json!({ "arguments": arguments })).await?;
    anyhow::ensure!(answer.status == 204, "{answer:?}");
    Ok(())
}

async fn redeclare(client: &Client, queue: &str, arguments: Value) -> TestResult {
    client.channel().await?.declare(queue, QueueDeclareOptions::durable(), arguments).await.map(drop)
}

#[tokio::test]
async fn a_paused_queue_takes_publishes_and_delivers_nothing_through_a_crash() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(NONE).await?;
    let _inbox = client.consume(&queue, NONE).await?;
    api.put(&format!("queues/%2F/{queue}/pause"), NONE).await?;
    client.put(&queue, "ab").await?;
    assert_eq!((client.contents(&queue).await?, client.depth(&queue).await?), (String::new(), 2));

    broker.crash().await?;
    let client = connect(&broker).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    assert_eq!((&api.queue(&queue).await?["state"], client.depth(&queue).await?), (&json!("paused"), 2));
    api.put(&format!("queues/%2F/{queue}/resume"), NONE).await?;
    assert_eq!((&api.queue(&queue).await?["state"], inbox.letters(2).await?), (&json!("running"), "ab".into()));
    Ok(())
}

#[tokio::test]
async fn an_altered_queue_keeps_its_messages_bindings_and_consumers() -> TestResult {
    let (_broker, api, client) = managed_frozen(&[]).await?;
    let (exchange, dead) = (client.exchange("fanout", NONE).await?, client.queue(NONE).await?);
    let queue = client.bound(&exchange, "").await?;
    client.put(&queue, "ab").await?;
    let worker = client.with_prefetch(1).await?;
    let mut inbox = worker.consume(&queue, NONE).await?;
    let held = inbox.next().await?;
    alter(&api, &queue, merged(of_type("quorum"), dead_letter_to(&dead))).await?;
    assert!(client.send(&exchange, "", "c").await?);
    held.reject(Default::default()).await?;
    inbox.next().await?.ack(Default::default()).await?;
    assert_eq!((inbox.letters(1).await?, client.contents(&dead).await?), ("c".into(), "a".into()));
    assert_eq!(api.queue(&queue).await?["type"], "quorum");
    Ok(())
}

#[tokio::test]
async fn the_old_and_the_new_arguments_declare_it_until_the_next_change() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let [first, second, third] = [json!({ "x-max-length": 1 }), of_type("quorum"), json!({ "x-max-length": 3 })];
    let queue = client.queue(first.clone()).await?;
    alter(&api, &queue, second.clone()).await?;
    alter(&api, &queue, second.clone()).await?;
    broker.crash().await?;
    let client = connect(&broker).await?;
    redeclare(&client, &queue, first.clone()).await?;
    redeclare(&client, &queue, second.clone()).await?;
    assert_refused(redeclare(&client, &queue, third.clone()).await, 406, "inequivalent");
    assert_eq!(api.queue(&queue).await?["arguments"], second);

    alter(&api, &queue, third.clone()).await?;
    assert_eq!(api.queue(&queue).await?["type"], "quorum", "arguments that name no type keep it");
    redeclare(&client, &queue, second).await?;
    redeclare(&client, &queue, third).await?;
    assert_refused(redeclare(&client, &queue, first).await, 406, "inequivalent");
    Ok(())
}

#[tokio::test]
async fn an_alteration_that_would_drop_messages_is_refused_unless_it_is_forced() -> TestResult {
    let (_broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abcde").await?;
    let body = json!({ "arguments": { "x-max-length": 2 } });
    let refusal = try_alter(&api, &queue, body.clone()).await?;
    refusal.assert_refused(409, "drop 3 of");
    let forced = merged(body, json!({ "force": true }));
    let dry_run = try_alter(&api, &format!("{queue}?dry_run=true"), forced.clone()).await?.body;
    assert_eq!(
        (&refusal.body["count"], &dry_run["messages_lost"], client.depth(&queue).await?),
        (&json!(3), &json!(3), 5)
    );

    alter(&api, &queue, json!({ "x-max-length": 2, "x-overflow": "reject-publish" })).await?;
    assert_eq!(try_alter(&api, &format!("{queue}?report=true"), forced).await?.body["messages_dropped"], 3);
    assert_eq!(client.contents(&queue).await?, "de");
    Ok(())
}

#[tokio::test]
async fn a_faulty_or_forbidden_alteration_changes_nothing() -> TestResult {
    let (_broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue_with(QueueDeclareOptions::default(), json!({ "x-max-length": 9 })).await?;
    for (body, cause) in [
        (json!({}), "arguments"),
        (json!({ "arguments": {}, "durable": true }), "durable"),
        (json!({ "arguments": { "x-delivery-rate": 0 } }), "x-delivery-rate"),
        (json!({ "arguments": of_type("stream") }), "stream"),
        (json!({ "arguments": of_type("quorum") }), "non-durable"),
    ] {
        try_alter(&api, &queue, body).await?.assert_refused(400, cause);
    }
    let user = api.add_user("configures", "management", [".*", "", ".*"]).await?;
    try_alter(&user, &queue, json!({ "arguments": dead_letter_to("elsewhere") })).await?.assert_refused(401, "write");
    assert_eq!(api.queue(&queue).await?["arguments"]["x-max-length"], 9);
    Ok(())
}

#[tokio::test]
async fn new_priorities_let_an_urgent_message_pass_unless_it_would_overtake_its_own_priority() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let urgent = || persistent().with_priority(9);
    for arguments in [json!({ "x-max-priority": 9 }), of_type("quorum")] {
        let (plain, mixed) = (client.queue(NONE).await?, client.queue(NONE).await?);
        client.put(&plain, "ab").await?;
        client.put(&mixed, "a").await?;
        client.put_with(&mixed, "B", urgent()).await?;
        for queue in [&plain, &mixed] {
            alter(&api, queue, arguments.clone()).await?;
            client.put(queue, "c").await?;
            client.put_with(queue, "D", urgent()).await?;
        }
        assert_eq!((client.contents(&plain).await?, client.contents(&mixed).await?), ("Dabc".into(), "aBDc".into()));
    }
    let queue = client.queue(NONE).await?;
    client.put_with(&queue, "A", urgent()).await?;
    alter(&api, &queue, json!({ "x-max-priority": 9 })).await?;
    client.put_with(&queue, "B", urgent()).await?;
    broker.crash().await?;
    assert_eq!(connect(&broker).await?.contents(&queue).await?, "AB");
    Ok(())
}

#[tokio::test]
async fn one_priority_keeps_its_order_through_any_alterations_for_every_way_out() -> TestResult {
    let (broker, api, mut client) = managed_frozen(&[]).await?;
    let levels = |max| json!({ "x-queue-type": "classic", "x-max-priority": max });
    let (queue, other) = (client.queue(NONE).await?, client.queue(NONE).await?);
    let changes = [of_type("quorum"), of_type("classic"), levels(2), levels(5), of_type("quorum"), levels(10)];
    for (letters, arguments) in ["ab", "cd", "ef", "gh", "ij", "kl"].into_iter().zip(changes) {
        client.put_with(&queue, letters, persistent().with_priority(7)).await?;
        alter(&api, &queue, arguments).await?;
    }
    client.put_with(&queue, "mn", persistent().with_priority(7)).await?;
    broker.crash().await?;
    client = connect(&broker).await?;
    let path = format!("queues/%2F/{queue}");
    let shown = api.column(&format!("{path}/messages"), "payload").await?;
    assert_eq!(shown, json!(Vec::from_iter("abcdefghijklmn".chars())));
    api.post(&format!("{path}/move"), json!({ "to_queue": other, "count": 3 })).await?;
    api.set_policy(&queue, json!({ "max-length": 8 })).await?;
    assert_eq!((client.contents(&other).await?, client.contents(&queue).await?), ("abc".into(), "ghijklmn".into()));

    client.put_with(&other, "a", persistent().with_priority(7)).await?;
    let held = client.get(&other).await?;
    alter(&api, &other, levels(10)).await?;
    client.put_with(&other, "b", persistent().with_priority(7)).await?;
    held.reject(lapin::options::BasicRejectOptions { requeue: true }).await?;
    assert_eq!(client.contents(&other).await?, "ab");
    Ok(())
}

#[tokio::test]
async fn a_new_consumer_timeout_holds_for_a_delivery_that_has_been_made() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(json!({ "x-consumer-timeout": MINUTE_MS })).await?;
    client.put(&queue, "a").await?;
    let worker = client.channel().await?;
    let _held = worker.get(&queue).await?;
    alter(&api, &queue, json!({ "x-consumer-timeout": HOUR_MS })).await?;
    assert_ready_after(&broker, HOUR, &client, &queue, 1).await
}

#[tokio::test]
async fn each_message_stays_as_durable_as_it_came_when_the_type_changes() -> TestResult {
    let (broker, api, client) = managed_frozen(SHORT_OF_MEMORY).await?;
    let queue = client.queue(NONE).await?;
    client.fill(&queue, 0..300, BasicProperties::default()).await?;
    alter(&api, &queue, of_type("quorum")).await?;
    client.fill(&queue, 300..600, BasicProperties::default()).await?;
    let worker = client.channel().await?;
    worker.consume(&queue, NONE).await?.take(600).await?;
    alter(&api, &queue, of_type("classic")).await?;
    worker.close_channel().await?;
    for number in 0..500 {
        let message = client.get(&queue).await?;
        assert_eq!(number_of(&message), number);
        message.ack(Default::default()).await?;
    }
    client.sync().await?;
    broker.crash().await?;
    let left = connect(&broker).await?.drain(&queue).await?;
    assert_eq!(Vec::from_iter(left.iter().map(number_of)), Vec::from_iter(500..600));
    Ok(())
}

#[tokio::test]
async fn messages_keep_their_time_to_live_through_an_alteration_and_a_crash() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(json!({ "x-message-ttl": HOUR_MS })).await?;
    client.put(&queue, "a").await?;
    alter(&api, &queue, json!({ "x-message-ttl": MINUTE_MS })).await?;
    broker.crash().await?;
    let client = connect(&broker).await?;
    assert_changes_after(&broker, HOUR, [1, 0], async || client.depth(&queue).await).await
}

#[tokio::test]
async fn a_single_active_consumer_can_be_switched_on_and_off() -> TestResult {
    let (_broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(NONE).await?;
    let [mut first, mut second] = [client.consume(&queue, NONE).await?, client.consume(&queue, NONE).await?];
    alter(&api, &queue, json!({ "x-single-active-consumer": true })).await?;
    client.put(&queue, "ab").await?;
    alter(&api, &queue, json!({})).await?;
    client.put(&queue, "cd").await?;
    assert_eq!((first.letters(3).await?, second.letters(1).await?), ("abc".into(), "d".into()));
    Ok(())
}

#[tokio::test]
async fn the_oldest_age_and_the_waits_are_in_the_api_and_the_metrics() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    broker.advance(MINUTE).await?;
    client.put(&queue, "b").await?;
    broker.advance(MINUTE / 2).await?;
    assert_eq!(api.column("queues", "oldest_message_age_seconds").await?, json!([90.0]));
    client.reject_next(&queue, true).await?;
    client.get(&queue).await?.ack(Default::default()).await?;

    let labels = format!(r#"vhost="/",queue="{queue}""#);
    let samples = scrape(&api, "/metrics/per-object").await?;
    for (name, value) in [
        (format!("oldest_message_age_seconds{{{labels}}}"), 30.0),
        (format!(r#"wait_seconds_bucket{{{labels},le="60"}}"#), 0.0),
        (format!(r#"wait_seconds_bucket{{{labels},le="300"}}"#), 1.0),
        (format!("wait_seconds_sum{{{labels}}}"), 90.0),
        (format!("wait_seconds_count{{{labels}}}"), 1.0),
    ] {
        assert_eq!(samples[&format!("leveret_queue_{name}")], value, "{name}");
    }
    client.contents(&queue).await?;
    let view = api.queue(&queue).await?;
    assert_eq!((&view["oldest_message_age_seconds"], &view["wait_seconds"]["sum"]), (&json!(0.0), &json!(120.0)));
    Ok(())
}

#[tokio::test]
async fn a_message_from_before_the_groups_returns_ahead_of_a_newer_one_of_another_priority() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let before = json!({ "x-max-priority": 5, "x-retry-delays": "1h" });
    let queue = client.queue(before.clone()).await?;
    let in_group = with_headers(json!({ "x-group-id": "one" }));
    client.put_with(&queue, "a", in_group.clone().with_priority(5)).await?;
    let older = client.get(&queue).await?;
    alter(&api, &queue, merged(before, json!({ "x-message-groups": true, "x-group-concurrency": 2 }))).await?;
    client.put_with(&queue, "b", in_group).await?;
    let newer = client.get(&queue).await?;
    for message in [older, newer] {
        message.reject(lapin::options::BasicRejectOptions { requeue: true }).await?;
    }
    client.sync().await?;
    broker.advance(HOUR).await?;
    assert_eq!(client.contents(&queue).await?, "ab");
    Ok(())
}
