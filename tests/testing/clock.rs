//! Skipping time.

use std::time::{SystemTime, UNIX_EPOCH};

use super::*;

async fn queue_with_ttl(client: &Client, ttl_ms: u64, next: &str) -> Result<String> {
    client.queue(merged(dead_letter_to(next), json!({ "x-message-ttl": ttl_ms }))).await
}

async fn delaying_exchange(client: &Client, queue: &str) -> Result<String> {
    let exchange = client.exchange("fanout", json!({ "x-delayed-exchange": true })).await?;
    client.bind(queue, &exchange, "", NONE).await.map(|()| exchange)
}

#[tokio::test]
async fn a_chain_of_different_delays_ends_in_one_step_at_exactly_their_sum() -> TestResult {
    let (broker, client) = frozen().await?;
    let last = client.queue(NONE).await?;
    let second = queue_with_ttl(&client, 4 * HOUR_MS, &last).await?;
    let first = queue_with_ttl(&client, 2 * HOUR_MS, &second).await?;
    let exchange = delaying_exchange(&client, &first).await?;
    client.publish(&exchange, "", "a", with_headers(json!({ "x-delay": HOUR_MS }))).await?;
    broker.advance(7 * HOUR - TICK).await?;
    assert_eq!((client.depth(&second).await?, client.depth(&last).await?), (1, 0));
    broker.advance(TICK).await?;
    assert_eq!(client.contents(&last).await?, "a");
    Ok(())
}

#[tokio::test]
async fn things_fall_due_in_order_and_are_dated_by_the_moved_clock() -> TestResult {
    let (broker, client) = frozen().await?;
    let start = broker.now().await?.duration_since(UNIX_EPOCH)?;
    let last = client.queue(NONE).await?;
    let exchange = delaying_exchange(&client, &last).await?;
    let date = (start + 3 * HOUR).as_millis() as u64;
    client.put(&queue_with_ttl(&client, 4 * HOUR_MS, &last).await?, "d").await?;
    client.publish(&exchange, "", "c", with_headers(json!({ "x-deliver-at": date }))).await?;
    client.put(&queue_with_ttl(&client, 2 * HOUR_MS, &last).await?, "b").await?;
    client.publish(&exchange, "", "a", with_headers(json!({ "x-delay": HOUR_MS }))).await?;
    broker.advance(24 * HOUR).await?;
    let arrived = client.drain(&last).await?;
    assert_eq!(letters(&arrived), "abcd");
    assert_eq!(header(&arrived[1], "x-death")[0]["time"]["timestamp"], json!((start + 2 * HOUR).as_secs()));
    assert_eq!(broker.now().await?, UNIX_EPOCH + start + 24 * HOUR);
    Ok(())
}

#[tokio::test]
async fn queues_expire_transactions_are_checked_and_keys_are_forgotten() -> TestResult {
    let (broker, client) = frozen().await?;
    let expiring = client.queue(json!({ "x-expires": HOUR_MS })).await?;
    let checks = client.queue(NONE).await?;
    let halves = client.exchange("fanout", json!({ "x-transaction-check-queue": checks })).await?;
    let prepare = with_headers(json!({ "x-transaction": "prepare", "x-transaction-id": "1" }));
    client.publish(&halves, "", "h", prepare).await?;
    let unique = client
        .queue(json!({ "x-message-deduplication": true, "x-deduplicate-by": "message-id", "x-cache-ttl": HOUR_MS }))
        .await?;
    client.put_with(&unique, "ab", persistent().with_message_id("1".into())).await?;
    broker.advance(2 * HOUR).await?;
    client.put_with(&unique, "c", persistent().with_message_id("1".into())).await?;
    assert!(!client.has_queue(&expiring).await?);
    assert_eq!(client.depth(&checks).await?, 15);
    assert_eq!(client.contents(&unique).await?, "ac");
    Ok(())
}

#[tokio::test]
async fn a_consumer_that_keeps_failing_climbs_a_whole_ladder_in_one_step() -> TestResult {
    let (broker, client) = frozen_with(&[("consumer_timeout", "30m")]).await?;
    let dead = client.queue(NONE).await?;
    let ladder = json!({ "x-retry-delays": "1h 2h 4h", "x-delivery-limit": 3 });
    let queue = client.queue(merged(dead_letter_to(&dead), ladder)).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue, "a").await?;
    let start = broker.now().await?;
    let fail_each_time = async {
        for hours in [0, 1, 3, 7] {
            let message = inbox.next().await?;
            // The skip is waiting for this consumer, and must not keep it from the other controls.
            assert_eq!((broker.now().await?, broker.published().await?.len()), (start + hours * HOUR, 1));
            message.reject(BasicRejectOptions { requeue: true }).await?;
        }
        anyhow::Ok(())
    };
    let (failed, advanced) = tokio::join!(fail_each_time, broker.advance_with_consumers(7 * HOUR, WAIT_TIMEOUT));
    failed.and(Ok(advanced?))?;
    assert_eq!(deaths(&client.drain(&dead).await?[0]), json!([[queue, "delivery_limit", 1]]));
    Ok(())
}

#[tokio::test]
async fn a_held_message_times_out_only_if_a_timeout_is_set_and_it_was_held_before_the_skip() -> TestResult {
    let (broker, client) = frozen().await?;
    let plain = client.queue(NONE).await?;
    client.put(&plain, "a").await?;
    let held = client.get(&plain).await?;
    let strict = client.queue(json!({ "x-consumer-timeout": HOUR_MS })).await?;
    let consumer = client.channel().await?;
    let mut inbox = consumer.consume(&strict, NONE).await?;
    client.put(&queue_with_ttl(&client, 1000, &strict).await?, "b").await?;
    broker.advance(24 * HOUR).await?;
    assert_eq!(inbox.letters(1).await?, "b");
    consumer.round_trip().await?;
    broker.advance(HOUR).await?;
    assert_eq!(client.contents(&strict).await?, "b");
    ack(&held).await?;
    client.round_trip().await
}

#[tokio::test]
async fn the_clock_runs_with_real_time_unless_it_is_frozen() -> TestResult {
    let (broker, client) = frozen().await?;
    let dead = client.queue(NONE).await?;
    client.put(&queue_with_ttl(&client, 1, &dead).await?, "a").await?;
    let frozen_at = broker.now().await?;
    eventually(true, async || Ok(SystemTime::now() > frozen_at + 20 * TICK)).await?;
    assert_eq!((broker.now().await?, client.depth(&dead).await?), (frozen_at, 0));
    broker.unfreeze().await?;
    assert_eq!(client.get(&dead).await?.data, b"a");
    Ok(())
}

#[tokio::test]
async fn a_reset_ends_a_skip_that_waits_for_a_consumer() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(NONE).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue_with_ttl(&client, 1000, &queue).await?, "a").await?;
    let skip = broker.advance_with_consumers(HOUR, 10 * MINUTE);
    let _held = inbox.next().await?;
    within("the reset", broker.reset()).await??;
    assert_eq!(skip.await.unwrap_err().to_string(), "a reset has ended the skip");
    Ok(())
}

#[tokio::test]
async fn a_skip_does_not_count_against_heartbeats() -> TestResult {
    let broker = TestBroker::start()?;
    let client = Client::connect(&format!("{}?heartbeat=30", broker.amqp_url())).await?;
    broker.advance(24 * HOUR).await?;
    client.round_trip().await
}

#[tokio::test]
async fn a_backlog_that_is_paged_out_has_moved_when_the_skip_answers() -> TestResult {
    for properties in [persistent(), lapin::BasicProperties::default()] {
        let (broker, client) = frozen_with(&[("memory_budget", "256KiB")]).await?;
        let last = client.queue(NONE).await?;
        let second = queue_with_ttl(&client, HOUR_MS, &last).await?;
        client.fill(&queue_with_ttl(&client, HOUR_MS, &second).await?, 0..8000, properties).await?;
        broker.advance(2 * HOUR).await?;
        assert_eq!(client.depth(&last).await?, 8000);
        assert_eq!(client.numbers(&last, 8000, NONE).await?, Vec::from_iter(0..8000));
    }
    Ok(())
}

#[tokio::test]
async fn a_dead_letter_that_is_retried_without_end_does_not_hold_up_a_long_skip() -> TestResult {
    let (broker, client) = frozen().await?;
    let target = unique("later");
    let keeps = json!({
        "x-queue-type": "quorum", "x-message-ttl": 1000,
        "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
    });
    client.put(&client.queue(merged(dead_letter_to(&target), keeps)).await?, "a").await?;
    within("the skip", broker.advance(50 * 365 * 24 * HOUR)).await??;
    client.declare(&target, QueueDeclareOptions::durable(), NONE).await?;
    broker.advance(Duration::from_secs(2)).await?;
    assert_eq!(client.contents(&target).await?, "a");
    let too_far = broker.advance(51 * 366 * 24 * HOUR).await.unwrap_err();
    assert!(too_far.to_string().contains("at most 100 years"), "{too_far}");
    Ok(())
}
