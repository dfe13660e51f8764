//! What sets a quorum queue apart.

use anyhow::Result;
use lapin::options::*;
use serde_json::Value;

use crate::support::*;

async fn quorum_queue(client: &Client, arguments: Value) -> Result<String> {
    client.queue(merged(json!({ "x-queue-type": "quorum" }), arguments)).await
}

#[tokio::test]
async fn quorum_queues_and_streams_are_durable_shared_and_named() -> TestResult {
    let (_broker, client) = start().await?;
    let durable = QueueDeclareOptions::durable();
    for kind in ["quorum", "stream"] {
        for (name, options, text) in [
            ("q", QueueDeclareOptions::default(), "invalid property 'non-durable'"),
            ("q", QueueDeclareOptions { exclusive: true, ..durable }, "invalid property 'exclusive-owner'"),
            ("q", durable.auto_delete(), "invalid property 'auto-delete'"),
            ("", durable, "Cannot declare a server-named queue"),
        ] {
            assert_refused(
                client.channel().await?.declare(name, options, json!({ "x-queue-type": kind })).await,
                406,
                text,
            );
        }
    }
    Ok(())
}

#[tokio::test]
async fn every_kind_of_return_is_counted() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, other) = (quorum_queue(&client, NONE).await?, client.channel().await?);
    client.put(&queue, "a").await?;
    let first = client.reject_next(&queue, true).await?;
    let second = other.get(&queue).await?;
    other.close_channel().await?;
    let third = client.get(&queue).await?;
    third.nack(BasicNackOptions { multiple: false, requeue: true }).await?;
    let counts = [first, second, third, client.get(&queue).await?].map(|message| header(&message, "x-delivery-count"));
    assert_eq!(json!(counts), json!([null, 1, 2, 3]));
    Ok(())
}

#[tokio::test]
async fn a_message_returned_past_the_limit_is_dead_lettered() -> TestResult {
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    for (limit, deliveries) in
        [(json!({ "x-delivery-limit": 0 }), 1), (json!({ "x-delivery-limit": 2 }), 3), (NONE, 21)]
    {
        let queue = quorum_queue(&client, merged(dead_letter_to(&dead), limit)).await?;
        client.put(&queue, "a").await?;
        for _ in 0..deliveries {
            client.reject_next(&queue, true).await?;
        }
        assert_eq!(deaths(&client.get(&dead).await?), json!([[queue, "delivery_limit", 1]]));
    }
    Ok(())
}

#[tokio::test]
async fn a_negative_limit_never_gives_up_and_requeues_at_the_back() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = quorum_queue(&client, json!({ "x-delivery-limit": -1 })).await?;
    client.put(&queue, "ab").await?;
    let mut seen = Vec::new();
    for _ in 0..50 {
        seen.push(client.reject_next(&queue, true).await?);
    }
    assert_eq!(letters(&seen), "ab".repeat(25));
    Ok(())
}

#[tokio::test]
async fn high_priority_gets_two_turns_in_three() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = quorum_queue(&client, NONE).await?;
    client.put_with(&queue, "abcd", persistent().with_priority(4)).await?;
    client.put_with(&queue, "VW", persistent().with_priority(5)).await?;
    client.put_with(&queue, "XYZ", persistent().with_priority(200)).await?;
    assert_eq!(client.contents(&queue).await?, "VWaXYbZcd");

    client.put_with(&queue, "VWXYZ", persistent().with_priority(9)).await?;
    client.put(&queue, "ab").await?;
    assert_eq!(client.contents(&queue).await?, "VWXYZab", "a later message never overtakes a high one");
    Ok(())
}

#[tokio::test]
async fn a_higher_priority_consumer_becomes_the_active_one_once_the_old_one_has_settled() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = quorum_queue(&client, json!({ "x-single-active-consumer": true })).await?;
    let mut low = client.consume(&queue, NONE).await?;
    client.put(&queue, "a").await?;
    let held = low.next().await?;
    let mut high = client.consume(&queue, json!({ "x-priority": 5 })).await?;
    client.put(&queue, "b").await?;
    assert_eq!(client.depth(&queue).await?, 1);
    held.ack(Default::default()).await?;
    assert_eq!(high.letters(1).await?, "b");
    Ok(())
}

#[tokio::test]
async fn at_least_once_keeps_a_dead_letter_until_a_queue_takes_it() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let (client, dead) = (broker.client().await?, unique("dead"));
    let strategy = json!({ "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish" });
    let queue = quorum_queue(&client, merged(strategy, dead_letter_to(&dead))).await?;
    client.put(&queue, "a").await?;
    client.reject_next(&queue, false).await?;
    assert_eq!(client.depth(&queue).await?, 0);
    client.sync().await?;

    let client = broker.crash().await?;
    assert_eq!(client.depth(&queue).await?, 0);
    client.declare(&dead, QueueDeclareOptions::durable(), NONE).await?;
    assert_eq!(deaths(&client.get(&dead).await?), json!([[queue, "rejected", 1]]));
    Ok(())
}

#[tokio::test]
async fn messages_returned_together_keep_their_order_each_time() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-queue-type": "quorum" })).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue, "ab").await?;
    for _ in 0..4 {
        let both = inbox.take(2).await?;
        assert_eq!(letters(&both), "ab");
        both[1].nack(lapin::options::BasicNackOptions { multiple: true, requeue: true }).await?;
    }
    Ok(())
}
