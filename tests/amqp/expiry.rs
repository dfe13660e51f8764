//! Messages and queues that expire.

use std::time::Duration;

use lapin::options::*;

use crate::support::*;

const TEN_YEARS_MS: u64 = 315_360_000_000;

#[tokio::test]
async fn the_shorter_of_the_queues_ttl_and_the_messages_applies() -> TestResult {
    let (broker, client) = frozen().await?;
    for kind in ["classic", "quorum"] {
        for (ttl, expiration) in [(HOUR_MS, TEN_YEARS_MS), (TEN_YEARS_MS, HOUR_MS)] {
            let queue = client.queue(json!({ "x-queue-type": kind, "x-message-ttl": ttl })).await?;
            client.put_with(&queue, "a", persistent().with_expiration(expiration.to_string().into())).await?;
            assert_changes_after(&broker, HOUR, [1, 0], async || client.depth(&queue).await).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_ttl_of_years_keeps_its_messages() -> TestResult {
    let (broker, client) = frozen().await?;
    // 2^32 + 1 would be one millisecond in 32 bits.
    for ttl in [(1 << 32) + 1, TEN_YEARS_MS - 1] {
        let queue = client.queue(json!({ "x-message-ttl": ttl, "x-expires": TEN_YEARS_MS })).await?;
        client.put(&queue, "a").await?;
        assert_changes_after(&broker, Duration::from_millis(ttl), [1, 0], async || client.depth(&queue).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn an_expired_message_behind_a_live_one_is_never_delivered() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    client.put_with(&queue, "x", persistent().with_expiration(MINUTE_MS.to_string().into())).await?;
    client.put(&queue, "b").await?;
    broker.advance(MINUTE).await?;
    assert_eq!(client.consume(&queue, NONE).await?.letters(2).await?, "ab");
    Ok(())
}

#[tokio::test]
async fn a_ttl_of_zero_delivers_only_to_a_consumer_that_is_ready() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-message-ttl": 0 })).await?;
    client.put(&queue, "x").await?;
    eventually(0, async || client.depth(&queue).await).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue, "a").await?;
    assert_eq!(inbox.letters(1).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_requeued_message_keeps_its_deadline() -> TestResult {
    let (broker, client) = frozen().await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(merged(dead_letter_to(&dead), json!({ "x-message-ttl": HOUR_MS }))).await?;
    client.put(&queue, "xy").await?;
    let (early, late) = (client.get(&queue).await?, client.get(&queue).await?);
    broker.advance(40 * MINUTE).await?;
    early.reject(BasicRejectOptions { requeue: true }).await?;
    assert_ready_after(&broker, 20 * MINUTE, &client, &dead, 1).await?;
    // With a new deadline, it would go to this consumer and stay there.
    let _inbox = client.consume(&queue, NONE).await?;
    late.reject(BasicRejectOptions { requeue: true }).await?;
    assert_eq!(client.consume(&dead, NONE).await?.letters(2).await?, "xy");
    Ok(())
}

#[tokio::test]
async fn a_queue_expires_once_it_has_no_consumer() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(json!({ "x-expires": HOUR_MS })).await?;
    let inbox = client.consume(&queue, NONE).await?;
    broker.advance(150 * MINUTE).await?;
    assert!(client.send("", &queue, "a").await?);
    client.cancel(&inbox).await?;
    // Publishing, unlike declaring, does not count as use.
    assert_changes_after(&broker, HOUR, [true, false], async || client.send("", &queue, "b").await).await
}

#[tokio::test]
async fn a_message_with_a_ttl_of_zero_is_not_delivered_twice() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-message-ttl": 0 })).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    // Often enough for some to come back within their millisecond.
    for _ in 0..100 {
        client.put_with(&queue, "a", Default::default()).await?;
        let message = inbox.next().await?;
        assert!(!message.redelivered);
        message.reject(BasicRejectOptions { requeue: true }).await?;
    }
    Ok(())
}

#[tokio::test]
async fn get_does_not_count_what_has_expired_behind_its_message() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    client.put_with(&queue, "x", persistent().with_expiration("0".into())).await?;
    client.put(&queue, "b").await?;
    assert_eq!(client.basic_get(queue.into(), Default::default()).await?.map(|got| got.message_count), Some(1));
    Ok(())
}
