use lapin::options::{BasicNackOptions, BasicRejectOptions};

use crate::*;

/// Requeues the queue's one message once for each wait, and checks that it stays away exactly as long.
async fn assert_waits(broker: &TestBroker, client: &Client, queue: &str, minutes: &[u32]) -> TestResult {
    client.put(queue, "a").await?;
    let mut message = client.get(queue).await?;
    assert_eq!(header(&message, "x-delivery-count"), NONE);
    for (returns, wait) in (1..).zip(minutes) {
        message.reject(BasicRejectOptions { requeue: true }).await?;
        client.round_trip().await?;
        assert_ready_after(broker, *wait * MINUTE, client, queue, 1).await?;
        message = client.get(queue).await?;
        assert_eq!((message.redelivered, header(&message, "x-delivery-count")), (true, json!(returns)));
    }
    Ok(message.ack(Default::default()).await.map(drop)?)
}

#[tokio::test]
async fn the_wait_grows_with_each_return_and_a_ladders_last_step_repeats() -> TestResult {
    let (broker, client) = frozen().await?;
    let linear = json!({ "x-delayed-retry-type": "all", "x-delayed-retry-min": 6 * MINUTE_MS, "x-delayed-retry-max": 15 * MINUTE_MS });
    for kind in ["classic", "quorum"] {
        for (arguments, minutes) in [
            (linear.clone(), [6, 12, 15]),
            (json!({ "x-retry-delays": [MINUTE_MS, HOUR_MS] }), [1, 60, 60]),
            (json!({ "x-retry-delays": "60000ms 480s 2h 1d" }), [1, 8, 120]),
        ] {
            let queue = client.queue(merged(arguments, json!({ "x-queue-type": kind }))).await?;
            assert_waits(&broker, &client, &queue, &minutes).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_type_says_which_requeues_wait_and_the_others_pass() -> TestResult {
    let (_broker, client) = start().await?;
    for (kind, ready) in [("all", "d"), ("failed", "bd"), ("returned", "acd"), ("disabled", "abcd")] {
        let queue = client.queue(json!({ "x-delayed-retry-type": kind, "x-delayed-retry-min": HOUR_MS })).await?;
        client.put(&queue, "abcd").await?;
        let worker = client.channel().await?;
        let (rejected, nacked) = (worker.get(&queue).await?, worker.get(&queue).await?);
        worker.get(&queue).await?;
        rejected.reject(BasicRejectOptions { requeue: true }).await?;
        nacked.nack(BasicNackOptions { requeue: true, multiple: false }).await?;
        worker.close_channel().await?;
        assert_eq!(client.contents(&queue).await?, ready, "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn past_the_delivery_limit_a_message_is_dead_lettered() -> TestResult {
    let (broker, client) = frozen().await?;
    let dead = client.queue(NONE).await?;
    let queue = client
        .queue(merged(dead_letter_to(&dead), json!({ "x-retry-delays": [HOUR_MS], "x-delivery-limit": 2 })))
        .await?;
    client.put(&queue, "a").await?;
    for _ in 0..2 {
        client.reject_next(&queue, true).await?;
        client.round_trip().await?;
        assert_ready_after(&broker, HOUR, &client, &queue, 1).await?;
    }
    client.reject_next(&queue, true).await?;
    assert_eq!(deaths(&client.get(&dead).await?), json!([[queue, "delivery_limit", 1]]));
    broker.advance(HOUR).await?;
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_purge_removes_waiting_messages() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(json!({ "x-retry-delays": [HOUR_MS] })).await?;
    client.put(&queue, "x").await?;
    client.reject_next(&queue, true).await?;
    assert_eq!(client.purge(&queue).await?, 1);
    broker.advance(MINUTE).await?;
    client.put(&queue, "a").await?;
    client.reject_next(&queue, true).await?;
    client.round_trip().await?;
    assert_ready_after(&broker, HOUR, &client, &queue, 1).await?;
    assert_eq!(client.get(&queue).await?.data, b"a");
    Ok(())
}

#[tokio::test]
async fn a_crash_keeps_the_wait_and_the_count() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(json!({ "x-retry-delays": "10m 1h", "x-delayed-retry-type": "failed" })).await?;
    client.put(&queue, "z").await?;
    client.reject_next(&queue, true).await?;
    client.round_trip().await?;
    broker.advance(10 * MINUTE).await?;
    client.reject_next(&queue, true).await?;
    client.put(&queue, "a").await?;
    client.reject_next(&queue, true).await?;
    client.round_trip().await?;
    broker.advance(MINUTE).await?;

    broker.crash().await?;
    let client = connect(&broker).await?;
    for (minutes, body, count) in [(9, b"a", 1), (50, b"z", 2)] {
        assert_ready_after(&broker, minutes * MINUTE, &client, &queue, 1).await?;
        let message = client.drain(&queue).await?.remove(0);
        assert_eq!((&message.data[..], header(&message, "x-delivery-count")), (&body[..], json!(count)));
    }
    assert_eq!(client.purge(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_wrong_argument_is_refused_by_name() -> TestResult {
    let (_broker, client) = start().await?;
    for (name, value) in [
        ("x-delayed-retry-type", json!("sometimes")),
        ("x-delayed-retry-min", json!(-1)),
        ("x-delayed-retry-max", json!("1s")),
        ("x-retry-delays", json!("10 parsecs")),
        ("x-retry-delays", json!([])),
        ("x-retry-delays", json!([1, -1])),
        ("x-delivery-limit", json!("many")),
    ] {
        assert_bad_queue(&client, json!({ name: value }), name).await?;
    }
    assert_bad_queue(&client, json!({ "x-queue-type": "stream", "x-retry-delays": [1] }), "x-retry-delays").await
}
