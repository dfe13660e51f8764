//! Streams: a log that consumers read without removing anything.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use lapin::options::*;
use lapin::types::AMQPValue;
use serde_json::Value;

use crate::support::*;

async fn stream(client: &Client, arguments: Value) -> Result<String> {
    client.queue(merged(json!({ "x-queue-type": "stream" }), arguments)).await
}

pub fn from(offset: impl Into<Value>) -> Value {
    json!({ "x-stream-offset": offset.into() })
}

/// The offset of the oldest message that the stream still has.
async fn oldest(client: &Client, queue: &str) -> Result<u64> {
    let reader = client.with_prefetch(1).await?;
    let message = reader.consume(queue, from("first")).await?.next().await?;
    Ok(header(&message, "x-stream-offset").as_u64().unwrap())
}

#[tokio::test]
async fn each_consumer_starts_where_it_asks_and_follows_what_comes() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, reader) = (stream(&client, NONE).await?, client.with_prefetch(10).await?);
    client.put(&queue, "abc").await?;
    let mut consumers = Vec::new();
    for (arguments, expected) in [
        (from("first"), "abcd"),
        (from("last"), "cd"),
        (from("next"), "d"),
        (NONE, "d"),
        (from(1), "bcd"),
        (from("1h"), "abcd"),
    ] {
        consumers.push((reader.consume(&queue, arguments).await?, expected));
    }
    client.put(&queue, "d").await?;
    for (mut inbox, expected) in consumers {
        let messages = inbox.take(expected.len()).await?;
        assert_eq!(letters(&messages), expected);
        assert!(messages.iter().all(|message| header(message, "x-stream-offset") == message.data[0] - b'a'));
    }
    Ok(())
}

#[tokio::test]
async fn a_timestamp_or_an_interval_starts_at_the_first_message_stored_since() -> TestResult {
    let (broker, client) = frozen().await?;
    let (queue, reader) = (stream(&client, NONE).await?, client.with_prefetch(10).await?);
    // A timestamp has whole seconds.
    let now = broker.now().await?.duration_since(UNIX_EPOCH)?;
    let second = (now + MINUTE).as_secs();
    broker.advance(Duration::from_secs(second) - now - TICK).await?;
    client.put(&queue, "ab").await?;
    broker.advance(TICK).await?;
    client.put(&queue, "cd").await?;
    broker.advance(HOUR).await?;

    let mut arguments = table(&NONE);
    arguments.insert("x-stream-offset".into(), AMQPValue::Timestamp(second));
    let consumer = reader.basic_consume(queue.as_str().into(), "".into(), Default::default(), arguments).await?;
    assert_eq!(Inbox(consumer).letters(2).await?, "cd");
    assert_eq!(reader.consume(&queue, from("1h")).await?.letters(2).await?, "cd");
    Ok(())
}

#[tokio::test]
async fn any_settlement_only_makes_room_for_the_next_message() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, reader) = (stream(&client, NONE).await?, client.with_prefetch(1).await?);
    client.put(&queue, "abcd").await?;
    let mut inbox = reader.consume(&queue, from("first")).await?;
    inbox.next().await?.ack(Default::default()).await?;
    inbox.next().await?.reject(BasicRejectOptions { requeue: true }).await?;
    inbox.next().await?.reject(BasicRejectOptions { requeue: false }).await?;
    assert_eq!(inbox.letters(1).await?, "d");
    assert_eq!(client.with_prefetch(4).await?.consume(&queue, from("first")).await?.letters(4).await?, "abcd");
    Ok(())
}

#[tokio::test]
async fn a_filter_passes_the_messages_with_its_values() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, reader) = (stream(&client, NONE).await?, client.with_prefetch(10).await?);
    let colour = |value: &str| with_headers(json!({ "x-stream-filter-value": value }));
    for (body, properties) in [("r", colour("red")), ("g", colour("green")), ("n", persistent()), ("R", colour("red"))]
    {
        client.put_with(&queue, body, properties).await?;
    }
    for (filter, expected) in [
        (json!({ "x-stream-filter": "red" }), "rR"),
        (json!({ "x-stream-filter": ["red", "green"] }), "rgR"),
        (json!({ "x-stream-filter": "red", "x-stream-match-unfiltered": true }), "rnR"),
    ] {
        let mut inbox = reader.consume(&queue, merged(from("first"), filter)).await?;
        assert_eq!(inbox.letters(expected.len()).await?, expected);
    }
    Ok(())
}

#[tokio::test]
async fn a_stream_refuses_what_a_log_cannot_do() -> TestResult {
    let (broker, client) = start().await?;
    let (queue, classic) = (stream(&client, NONE).await?, client.queue(NONE).await?);
    let no_ack = BasicConsumeOptions { no_ack: true, ..Default::default() };
    assert_refused(client.channel().await?.consume(&queue, NONE).await, 406, "consumer prefetch count is not set");
    assert_refused(client.with_prefetch(1).await?.consume(&queue, from("0s")).await, 406, "invalid_stream_offset_arg");
    assert_refused(client.channel().await?.consume(&classic, from(0)).await, 406, "invalid arg 'x-stream-offset'");
    assert_refused(broker.client().await?.drain(&queue).await, 540, "basic.get not supported by stream queues");
    assert_refused(broker.client().await?.purge(&queue).await, 540, "queue.purge not supported by stream queues");
    let outcome = client.with_prefetch(1).await?.consume_with(&queue, no_ack, NONE).await;
    assert_refused(outcome, 540, "automatic acknowledgement not supported by stream");
    Ok(())
}

#[tokio::test]
async fn retention_by_size_drops_the_oldest_and_keeps_the_offsets() -> TestResult {
    let (_broker, client) = start().await?;
    let limits = json!({ "x-max-length-bytes": 100_000, "x-stream-max-segment-size-bytes": 10_000 });
    let queue = stream(&client, limits).await?;
    for batch in 0..20 {
        client.fill(&queue, batch * 20..batch * 20 + 20, persistent()).await?;
    }
    eventually(true, async || Ok(oldest(&client, &queue).await? >= 250)).await?;
    assert_eq!(client.numbers(&queue, 40, from(360)).await?, Vec::from_iter(360..400));
    Ok(())
}

#[tokio::test]
async fn retention_by_age_drops_the_oldest() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = stream(&client, json!({ "x-max-age": "12h", "x-stream-max-segment-size-bytes": 1000 })).await?;
    client.fill(&queue, 0..10, persistent()).await?;
    broker.advance(HOUR).await?;
    client.fill(&queue, 10..12, persistent()).await?;
    assert_changes_after(&broker, 11 * HOUR, [0, 10], async || oldest(&client, &queue).await).await
}
