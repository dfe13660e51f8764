//! Messages and queues that expire.

use std::time::Duration;

use lapin::options::*;
use tokio::time::sleep;

use crate::support::*;

const TEN_YEARS_MS: u64 = 315_360_000_000;

#[tokio::test]
async fn the_shorter_of_the_queues_ttl_and_the_messages_applies() -> TestResult {
    let (_broker, client) = start().await?;
    for kind in ["classic", "quorum"] {
        for (ttl, expiration) in [(20, TEN_YEARS_MS), (TEN_YEARS_MS, 20)] {
            let queue = client.queue(json!({ "x-queue-type": kind, "x-message-ttl": ttl })).await?;
            client.put_with(&queue, "a", persistent().with_expiration(expiration.to_string().into())).await?;
            eventually(0, async || client.depth(&queue).await).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_ttl_of_years_keeps_its_messages() -> TestResult {
    let (_broker, client) = start().await?;
    // 2^32 + 1 would be one millisecond in 32 bits.
    let queue = client.queue(json!({ "x-message-ttl": (1_u64 << 32) + 1, "x-expires": TEN_YEARS_MS })).await?;
    client.put(&queue, "a").await?;
    sleep(Duration::from_millis(50)).await;
    assert_eq!(client.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn an_expired_message_behind_a_live_one_is_never_delivered() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    client.put_with(&queue, "x", persistent().with_expiration("1".into())).await?;
    client.put(&queue, "b").await?;
    sleep(Duration::from_millis(20)).await;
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
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-message-ttl": 200 })).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue, "x").await?;
    let held = inbox.next().await?;
    sleep(Duration::from_millis(250)).await;
    held.reject(BasicRejectOptions { requeue: true }).await?;
    client.put(&queue, "a").await?;
    assert_eq!(inbox.letters(1).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_queue_expires_once_it_has_no_consumer() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-expires": 1000 })).await?;
    let inbox = client.consume(&queue, NONE).await?;
    sleep(Duration::from_millis(1200)).await;
    assert!(client.send("", &queue, "a").await?);
    client.cancel(&inbox).await?;
    // Publishing, unlike declaring, does not count as use.
    eventually(false, async || client.send("", &queue, "b").await).await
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
