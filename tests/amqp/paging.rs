//! Queues whose backlog is several times the memory budget.

use anyhow::Result;
use lapin::BasicProperties;
use lapin::options::*;

use crate::streams::from;
use crate::support::*;

/// 1 KiB each, against a budget of 256 KiB.
const BACKLOG: u32 = 3000;
const SHORT_OF_MEMORY: &[(&str, &str)] = &[("memory_budget", "256KiB")];

async fn short_of_memory() -> Result<(Process, Client)> {
    let broker = Process::start(SHORT_OF_MEMORY).await?;
    let client = broker.client().await?;
    Ok((broker, client))
}

/// Consumes the whole queue, which must hold exactly these numbered messages.
async fn assert_holds(client: &Client, queue: &str, expected: impl IntoIterator<Item = u32>) -> TestResult {
    let expected: Vec<u32> = expected.into_iter().collect();
    eventually(expected.len() as u32, async || client.depth(queue).await).await?;
    let seen = client.numbers(queue, expected.len(), NONE).await?;
    assert_eq!(seen.iter().zip(&expected).find(|(seen, expected)| seen != expected), None);
    assert_eq!(client.depth(queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_backlog_of_transient_and_persistent_messages_comes_back_in_order() -> TestResult {
    let (_broker, client) = short_of_memory().await?;
    let (durable, transient) = (QueueDeclareOptions::durable(), QueueDeclareOptions::default());
    for (options, arguments) in [(durable, NONE), (transient, NONE), (durable, json!({ "x-queue-mode": "lazy" }))] {
        let queue = client.queue_with(options, arguments).await?;
        for batch in 0..BACKLOG / 100 {
            let properties = BasicProperties::default().with_delivery_mode(1 + batch as u8 % 2);
            client.fill(&queue, batch * 100..batch * 100 + 100, properties).await?;
        }
        assert_holds(&client, &queue, 0..BACKLOG).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_crash_keeps_the_persistent_part_of_a_backlog_and_get_waits_for_it() -> TestResult {
    let (mut broker, client) = short_of_memory().await?;
    let queue = client.queue(NONE).await?;
    client.fill(&queue, 0..1000, persistent()).await?;
    client.fill(&queue, 1000..2000, Default::default()).await?;
    client.fill(&queue, 2000..BACKLOG, persistent()).await?;
    let messages = broker.crash().await?.drain(&queue).await?;
    assert!(messages.iter().map(number_of).eq((0..1000).chain(2000..BACKLOG)));
    Ok(())
}

#[tokio::test]
async fn a_backlog_held_unacknowledged_is_settled_in_any_order() -> TestResult {
    let (mut broker, client) = short_of_memory().await?;
    let (dead, reader) = (client.queue(NONE).await?, client.channel().await?);
    let queue = client.queue(dead_letter_to(&dead)).await?;
    client.fill(&queue, 0..BACKLOG, persistent()).await?;
    let mut inbox = reader.consume(&queue, NONE).await?;
    for message in inbox.take(BACKLOG as usize).await?.iter().rev() {
        match number_of(message) % 3 {
            0 => message.ack(Default::default()).await?,
            1 => message.reject(BasicRejectOptions { requeue: false }).await?,
            _ => continue,
        };
    }
    reader.close_channel().await?;
    eventually(BACKLOG / 3, async || client.depth(&dead).await).await?;
    client.sync().await?;

    let client = broker.crash().await?;
    assert_holds(&client, &queue, (2..BACKLOG).step_by(3)).await?;
    let mut rejected = client.numbers(&dead, BACKLOG as usize / 3, NONE).await?;
    rejected.sort_unstable();
    assert!(rejected.into_iter().eq((1..BACKLOG).step_by(3)));
    Ok(())
}

#[tokio::test]
async fn a_requeued_backlog_returns_in_order() -> TestResult {
    let (_broker, client) = short_of_memory().await?;
    for (kind, properties) in [("classic", BasicProperties::default()), ("quorum", persistent())] {
        let (queue, reader) = (client.queue(json!({ "x-queue-type": kind })).await?, client.with_prefetch(2000).await?);
        client.fill(&queue, 0..BACKLOG, properties).await?;
        let mut inbox = reader.consume(&queue, NONE).await?;
        inbox.take(2000).await?;
        reader.close_channel().await?;
        assert_holds(&client, &queue, 0..BACKLOG).await?;
    }
    Ok(())
}

#[tokio::test]
async fn priorities_order_a_backlog_across_a_crash() -> TestResult {
    let (mut broker, client) = short_of_memory().await?;
    let queue = client.queue(json!({ "x-max-priority": 255 })).await?;
    for (numbers, priority) in [(2000..BACKLOG, 0), (0..1000, 255), (1000..2000, 7)] {
        client.fill(&queue, numbers, persistent().with_priority(priority)).await?;
    }
    assert_holds(&broker.crash().await?, &queue, 0..BACKLOG).await
}

#[tokio::test]
async fn a_backlog_expires_into_its_dead_letter_queue_in_order() -> TestResult {
    let (broker, client) = frozen_with(SHORT_OF_MEMORY).await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(dead_letter_to(&dead)).await?;
    // The head never expires, so everything behind it waits, on disk, until it is taken.
    client.put(&queue, "a").await?;
    client.fill(&queue, 0..BACKLOG, persistent().with_expiration(HOUR_MS.to_string().into())).await?;
    broker.advance(HOUR).await?;
    assert_eq!(client.depth(&dead).await?, 0);
    assert_eq!(client.get(&queue).await?.data, b"a");
    assert_holds(&client, &dead, 0..BACKLOG).await
}

#[tokio::test]
async fn a_length_limit_drops_the_head_of_a_backlog() -> TestResult {
    let (mut broker, client) = short_of_memory().await?;
    let dead = client.queue(NONE).await?;
    let by_count = client.queue(merged(dead_letter_to(&dead), json!({ "x-max-length": 2000 }))).await?;
    let by_size = client.queue(json!({ "x-max-length-bytes": 2000 * 1024 })).await?;
    let both = with_headers(json!({ "CC": [by_size] }));
    client.fill(&by_count, 0..2500, both.clone()).await?;
    let client = broker.crash().await?;
    client.fill(&by_count, 2500..BACKLOG, both).await?;
    assert_holds(&client, &by_count, 1000..BACKLOG).await?;
    assert_holds(&client, &by_size, 1000..BACKLOG).await?;
    assert_holds(&client, &dead, 0..1000).await
}

#[tokio::test]
async fn a_backlog_is_purged_and_the_queue_goes_on() -> TestResult {
    let (mut broker, client) = short_of_memory().await?;
    let queue = client.queue(NONE).await?;
    client.fill(&queue, 0..BACKLOG, persistent()).await?;
    client.get(&queue).await?;
    assert_eq!(client.purge(&queue).await?, BACKLOG - 1);
    client.fill(&queue, 1..10, persistent()).await?;
    assert_holds(&broker.crash().await?, &queue, 0..10).await
}

#[tokio::test]
async fn consumers_read_a_long_stream_from_different_places_at_once() -> TestResult {
    let (mut broker, client) = short_of_memory().await?;
    let queue = client.queue(json!({ "x-queue-type": "stream" })).await?;
    client.fill(&queue, 0..BACKLOG, persistent()).await?;
    let rare = with_headers(json!({ "x-stream-filter-value": "rare" }));
    client.fill(&queue, BACKLOG..BACKLOG + 1, rare).await?;

    let client = broker.crash().await?;
    let (all, tail, recent, filtered) = tokio::try_join!(
        client.numbers(&queue, BACKLOG as usize, from("first")),
        client.numbers(&queue, 500, from(2345)),
        client.numbers(&queue, 1, from("1D")),
        client.numbers(&queue, 1, merged(from("first"), json!({ "x-stream-filter": "rare" }))),
    )?;
    assert!(all.into_iter().eq(0..BACKLOG) && tail.into_iter().eq(2345..2845));
    assert_eq!((recent, filtered), (vec![0], vec![BACKLOG]));
    Ok(())
}
