//! Messages and queues that expire.

use anyhow::bail;
use lapin::options::*;

use crate::support::*;

const TEN_YEARS_MS: u64 = 315_360_000_000;
/// For a test whose first steps have to beat a deadline. Where the machine is too slow for one, it tries the next.
const SPANS_MS: [u64; 3] = [200, 2000, 20_000];

/// Waits until `span` ms have passed on the broker's own clock.
async fn let_pass(client: &Client, span: u64) -> TestResult {
    let dead = client.queue(NONE).await?;
    let timer = client.queue(merged(dead_letter_to(&dead), json!({ "x-message-ttl": span }))).await?;
    client.put(&timer, "t").await?;
    client.get(&dead).await.map(drop)
}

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
    let_pass(&client, 20).await?;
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
    let_pass(&client, 20).await?;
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
    for span in SPANS_MS {
        let dead = client.queue(NONE).await?;
        let queue = client.queue(merged(dead_letter_to(&dead), json!({ "x-message-ttl": span }))).await?;
        client.put(&queue, "x").await?;
        let Some(held) = client.basic_get(queue.as_str().into(), Default::default()).await? else { continue };
        let_pass(&client, span + 20).await?;
        // With a new deadline, it would go to this consumer and stay there.
        let _inbox = client.consume(&queue, NONE).await?;
        held.reject(BasicRejectOptions { requeue: true }).await?;
        assert_eq!(client.get(&dead).await?.data, b"x");
        return Ok(());
    }
    bail!("it always expired before it could be delivered")
}

#[tokio::test]
async fn a_queue_expires_once_it_has_no_consumer() -> TestResult {
    let (_broker, client) = start().await?;
    for span in SPANS_MS {
        let client = client.channel().await?;
        let queue = client.queue(json!({ "x-expires": span })).await?;
        let inbox = match client.consume(&queue, NONE).await {
            Err(error) if matches!(refusal(&error), Some((404, _))) => continue,
            inbox => inbox?,
        };
        let_pass(&client, span + 100).await?;
        assert!(client.send("", &queue, "a").await?);
        client.cancel(&inbox).await?;
        // Publishing, unlike declaring, does not count as use.
        return eventually(false, async || client.send("", &queue, "b").await).await;
    }
    bail!("it always expired before a consumer could start")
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
