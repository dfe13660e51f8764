//! Deliveries that time out, and what consumers say about deliveries through `amq.delivery`.

use anyhow::{Result, ensure};
use lapin::Confirmation;
use lapin::message::Delivery;
use lapin::options::{BasicAckOptions, BasicNackOptions, BasicRejectOptions};
use serde_json::Value;

use crate::api::*;
use crate::support::*;

async fn say(client: &Client, key: &str, tag: Value, body: &str) -> Result<Confirmation> {
    client.publish("amq.delivery", key, body, with_headers(json!({ "x-delivery-tag": tag }))).await
}

async fn reject_because(client: &Client, message: &Delivery, reason: &str, requeue: bool) -> TestResult {
    let confirmation = say(client, "reason", message.delivery_tag.into(), reason).await?;
    ensure!(confirmation == Confirmation::Ack(None), "{confirmation:?}");
    message.reject(BasicRejectOptions { requeue }).await?;
    client.round_trip().await
}

#[tokio::test]
async fn a_delivery_that_times_out_counts_as_failed_and_settling_it_later_does_nothing() -> TestResult {
    let (broker, client) = frozen_with(&[("consumer_timeout", "10s")]).await?;
    let dead = client.queue(NONE).await?;
    let retries = json!({ "x-delayed-retry-type": "failed", "x-delayed-retry-min": HOUR_MS, "x-delivery-limit": 1 });
    let queue =
        client.queue(merged(merged(retries, dead_letter_to(&dead)), json!({ "x-ack-timeout": MINUTE_MS }))).await?;
    client.put(&queue, "a").await?;
    let first = client.get(&queue).await?;
    assert_ready_after(&broker, MINUTE + HOUR, &client, &queue, 1).await?;
    first.ack(BasicAckOptions { multiple: true }).await?;
    assert_eq!(header(&client.get(&queue).await?, "x-delivery-count"), 1);
    assert_ready_after(&broker, MINUTE, &client, &dead, 1).await?;
    client.basic_nack(2, BasicNackOptions { multiple: false, requeue: true }).await?;
    assert_eq!(deaths(&client.get(&dead).await?), json!([[queue, "delivery_limit", 1]]));
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_message_that_has_timed_out_goes_to_another_consumer_if_there_is_one() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(json!({ "x-ack-timeout": MINUTE_MS })).await?;
    let (hung, busy) = (client.with_prefetch(1).await?, client.with_prefetch(1).await?);
    let mut hung_inbox = hung.consume(&queue, NONE).await?;
    client.put(&queue, "a").await?;
    hung_inbox.next().await?;
    broker.advance(MINUTE).await?;
    let late = hung_inbox.next().await?;
    assert!(late.redelivered, "the only consumer has room again");

    broker.advance(MINUTE / 2).await?;
    let mut busy_inbox = busy.consume(&queue, NONE).await?;
    client.put(&queue, "b").await?;
    let other = busy_inbox.next().await?;
    broker.advance(MINUTE / 2).await?;
    assert_eq!(client.depth(&queue).await?, 1);
    other.ack(Default::default()).await?;
    assert_eq!(busy_inbox.letters(1).await?, "a");

    client.put(&queue, "c").await?;
    assert_eq!(client.depth(&queue).await?, 1);
    late.ack(Default::default()).await?;
    assert_eq!(hung_inbox.letters(1).await?, "c");
    Ok(())
}

#[tokio::test]
async fn a_consumer_that_keeps_timing_out_is_left_out_for_longer_each_time() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(json!({ "x-ack-timeout": MINUTE_MS })).await?;
    let _other = client.consume(&queue, json!({ "x-filter-tags": "none" })).await?;
    let mut hung = client.consume(&queue, NONE).await?;
    client.put(&queue, "a").await?;
    for timeouts in [1, 4, 16] {
        hung.next().await?;
        broker.advance(MINUTE).await?;
        assert_changes_after(&broker, timeouts * MINUTE, [1, 0], async || client.depth(&queue).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_policy_times_out_a_delivery_that_was_made_before_it() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    let _held = client.get(&queue).await?;
    broker.advance(MINUTE).await?;
    api.set_policy(&queue, json!({ "ack-timeout": 3 * MINUTE_MS })).await?;
    assert_ready_after(&broker, 2 * MINUTE, &client, &queue, 1).await
}

#[tokio::test]
async fn extend_starts_either_timeout_again_and_needs_no_permission_even_during_an_alarm() -> TestResult {
    let (broker, api, client) = managed_frozen(&[("consumer_timeout", "30m")]).await?;
    let (timed, plain) = (client.queue(json!({ "x-ack-timeout": 20 * MINUTE_MS })).await?, client.queue(NONE).await?);
    client.put(&timed, "a").await?;
    client.put(&plain, "b").await?;
    let worker = api.add_user("worker", "", ["", "", ".*"]).await?.connect().await?;
    let held = [worker.get(&timed).await?, worker.get(&plain).await?];
    broker.advance(15 * MINUTE).await?;
    for tag in [held[0].delivery_tag, held[1].delivery_tag, 99] {
        assert_eq!(say(&worker, "extend", tag.into(), "").await?, Confirmation::Ack(None));
    }
    assert_ready_after(&broker, 20 * MINUTE, &client, &timed, 1).await?;
    assert_ready_after(&broker, 10 * MINUTE, &client, &plain, 1).await?;

    broker.block().await?;
    assert_eq!(say(&connect(&broker).await?, "extend", json!(1), "").await?, Confirmation::Ack(None));
    Ok(())
}

#[tokio::test]
async fn a_faulty_publish_to_amq_delivery_is_refused_with_its_cause() -> TestResult {
    let (_broker, client) = frozen().await?;
    assert!(client.has_exchange("amq.delivery").await?);
    for (key, tag, cause) in [
        ("renew", json!(1), "'renew'"),
        ("extend", json!("one"), "x-delivery-tag"),
        ("reason", json!(-1), "x-delivery-tag"),
    ] {
        assert_refused(say(&client.channel().await?, key, tag, "").await, 406, cause);
    }
    Ok(())
}

#[tokio::test]
async fn a_reason_is_cut_at_a_whole_character_and_is_only_that_of_the_latest_failure() -> TestResult {
    let (_broker, client) = frozen().await?;
    let dead = client.queue(NONE).await?;
    for arguments in [NONE, of_type("quorum"), json!({ "x-queue-type": "quorum", "x-delivery-limit": -1 })] {
        let queue = client.queue(merged(dead_letter_to(&dead), arguments)).await?;
        client.put(&queue, "a").await?;
        reject_because(&client, &client.get(&queue).await?, "first", true).await?;
        assert_eq!(header(&client.reject_next(&queue, true).await?, "x-reject-reason"), "first");
        let message = client.get(&queue).await?;
        assert_eq!(header(&message, "x-reject-reason"), NONE);
        reject_because(&client, &message, &"€".repeat(100_000), false).await?;
        assert_eq!(header(&client.drain(&dead).await?[0], "x-reject-reason"), "€".repeat(1365));
    }
    let queue = client.queue(dead_letter_to(&dead)).await?;
    client.put_with(&queue, "a", with_headers(json!({ "x-reject-reason": "the publisher's" }))).await?;
    client.reject_next(&queue, false).await?;
    assert_eq!(header(&client.get(&dead).await?, "x-reject-reason"), "the publisher's");
    Ok(())
}

#[tokio::test]
async fn reasons_survive_paging_and_a_crash_in_retries_and_in_kept_dead_letters() -> TestResult {
    let (broker, client) = frozen_with(SHORT_OF_MEMORY).await?;
    let dead = unique("dead");
    let reason = |number: u32| format!("reason {number}").repeat(1 + number as usize % 300);
    let queue = client.queue(merged(keeping_for(&dead), json!({ "x-retry-delays": [HOUR_MS] }))).await?;
    client.fill(&queue, 0..400, persistent()).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    for message in inbox.take(400).await? {
        let number = number_of(&message);
        reject_because(&client, &message, &reason(number), number.is_multiple_of(2)).await?;
    }
    client.sync().await?;
    broker.crash().await?;

    let client = connect(&broker).await?;
    client.declare(&dead, lapin::options::QueueDeclareOptions::durable(), NONE).await?;
    broker.advance(HOUR).await?;
    for name in [&queue, &dead] {
        let messages = client.drain(name).await?;
        assert_eq!(messages.len(), 200);
        for message in messages {
            assert_eq!(header(&message, "x-reject-reason"), reason(number_of(&message)));
        }
    }
    Ok(())
}

#[tokio::test]
async fn unacknowledged_messages_are_listed_oldest_first_with_their_holders() -> TestResult {
    let (broker, api, client) = managed_frozen(SHORT_OF_MEMORY).await?;
    let queue = client.queue(NONE).await?;
    let path = format!("queues/%2F/{queue}/unacked");
    client.put(&queue, "a").await?;
    client.fill(&queue, 0..300, lapin::BasicProperties::default()).await?;
    assert_eq!(api.get(&path).await?, json!([]));
    let _got = client.get(&queue).await?;
    broker.advance(MINUTE).await?;
    let worker = connect(&broker).await?;
    let mut inbox = worker.consume(&queue, NONE).await?;
    let held = inbox.take(300).await?;
    worker.cancel(&inbox).await?;

    let first = api.get(&path).await?;
    assert_eq!(
        (first.as_array().unwrap().len(), &first[0]["payload"], &first[0]["consumer_tag"]),
        (100, &json!("a"), &NONE)
    );
    assert_eq!(first[1]["consumer_tag"], inbox.0.tag().as_str());
    assert_eq!(first[1]["delivered_at"].as_u64(), first[0]["delivered_at"].as_u64().map(|time| time + MINUTE_MS));
    assert_eq!(first[0]["delivered_at"], first[0]["enqueued_at"]);
    assert!(api.column("channels", "name").await?.as_array().unwrap().contains(&first[1]["channel"]));
    let last = api.get(&format!("{path}?offset=300&count=5")).await?;
    assert_eq!(
        (&last[0]["delivery_tag"], &last[0]["payload_bytes"], &last[1]),
        (&json!(300), &json!(held[299].data.len()), &NONE)
    );
    Ok(())
}
