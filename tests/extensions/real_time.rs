//! Each kind of timer fires on an ordinary broker, and never early.
//!
//! The other tests of timers skip time on a test broker, whose clock has no rounding to allow for.

use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use crate::deduplication::{put_keyed, with_window};
use crate::*;

const DELAY_MS: u64 = 150;
const DELAY: Duration = Duration::from_millis(DELAY_MS);

/// `wait` starts a timer of [`DELAY`], and ends when that has fired.
async fn assert_not_early(wait: impl AsyncFnOnce() -> TestResult) -> TestResult {
    let started = Instant::now();
    wait().await?;
    let waited = started.elapsed();
    assert!(waited >= DELAY, "it fired after {waited:?}");
    Ok(())
}

#[tokio::test]
async fn a_message_expires() -> TestResult {
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(merged(dead_letter_to(&dead), json!({ "x-message-ttl": DELAY_MS }))).await?;
    let mut inbox = client.consume(&dead, NONE).await?;
    assert_not_early(async || {
        client.put(&queue, "a").await?;
        inbox.next().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn an_unused_queue_expires() -> TestResult {
    let (_broker, client) = start().await?;
    assert_not_early(async || {
        let queue = client.queue(json!({ "x-expires": DELAY_MS })).await?;
        // Publishing, unlike declaring, does not count as use.
        eventually(false, async || client.send("", &queue, "a").await).await
    })
    .await
}

#[tokio::test]
async fn a_message_is_routed_after_its_delay() -> TestResult {
    let (_broker, client) = start().await?;
    let (exchange, queue) =
        exchange_and_queue(&client, "x-delayed-message", json!({ "x-delayed-type": "direct" })).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    assert_not_early(async || {
        send(&client, &exchange, "a", json!({ "x-delay": DELAY_MS })).await?;
        inbox.next().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_message_is_routed_at_its_time() -> TestResult {
    let (_broker, client) = start().await?;
    let (exchange, queue) = exchange_and_queue(&client, "direct", json!({ "x-delayed-exchange": true })).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    let now_ms = || SystemTime::now().duration_since(UNIX_EPOCH).map(|time| time.as_millis());
    let due = now_ms()? + DELAY.as_millis();
    send(&client, &exchange, "a", json!({ "x-deliver-at": due })).await?;
    inbox.next().await?;
    assert!(now_ms()? >= due);
    Ok(())
}

#[tokio::test]
async fn a_requeued_message_is_retried() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-retry-delays": [DELAY_MS] })).await?;
    client.put(&queue, "a").await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    let message = inbox.next().await?;
    assert_not_early(async || {
        message.reject(lapin::options::BasicRejectOptions { requeue: true }).await?;
        inbox.next().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_half_message_is_checked() -> TestResult {
    let (_broker, client) = start().await?;
    let checks = client.queue(NONE).await?;
    let arguments = json!({ "x-transaction-check-queue": checks, "x-transaction-timeout": DELAY_MS });
    let exchange = client.exchange("direct", arguments).await?;
    let mut inbox = client.consume(&checks, NONE).await?;
    assert_not_early(async || {
        send(&client, &exchange, "a", json!({ "x-transaction": "prepare", "x-transaction-id": "1" })).await?;
        inbox.next().await.map(drop)
    })
    .await
}

#[tokio::test]
async fn a_deduplication_key_is_forgotten() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(with_window(json!({ "x-cache-ttl": DELAY_MS }))).await?;
    let publish = async || {
        put_keyed(&client, "", &queue, "a").await?;
        client.depth(&queue).await
    };
    assert_not_early(async || eventually(2, publish).await).await
}

#[tokio::test]
async fn a_held_delivery_times_out() -> TestResult {
    let broker = Process::start(&[("consumer_timeout", &format!("{DELAY_MS}ms"))]).await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    assert_not_early(async || {
        let mut inbox = client.consume(&queue, NONE).await?;
        inbox.next().await?;
        assert_refused(inbox.next().await, 406, "timed out");
        Ok(())
    })
    .await
}
