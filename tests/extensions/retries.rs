use std::time::{Duration, Instant};

use lapin::options::{BasicNackOptions, BasicRejectOptions};

use crate::*;

/// Requeues the queue's one message once for each wait, and checks that it stays away as long.
async fn assert_waits(client: &Client, queue: &str, waits: &[u64]) -> TestResult {
    client.put(queue, "a").await?;
    let mut message = client.get(queue).await?;
    assert_eq!(header(&message, "x-delivery-count"), NONE);
    for (returns, wait) in (1..).zip(waits) {
        let requeued = Instant::now();
        message.reject(BasicRejectOptions { requeue: true }).await?;
        message = client.get(queue).await?;
        assert!(requeued.elapsed() >= Duration::from_millis(*wait), "return {returns} was early");
        assert_eq!((message.redelivered, header(&message, "x-delivery-count")), (true, json!(returns)));
    }
    Ok(())
}

#[tokio::test]
async fn the_wait_grows_with_each_return_and_a_ladders_last_step_repeats() -> TestResult {
    let (_broker, client) = start().await?;
    let linear = json!({ "x-delayed-retry-type": "all", "x-delayed-retry-min": 60, "x-delayed-retry-max": 150 });
    for kind in ["classic", "quorum"] {
        for (arguments, waits) in [
            (linear.clone(), [60, 120, 150]),
            (json!({ "x-retry-delays": [10, 100] }), [10, 100, 100]),
            (json!({ "x-retry-delays": "20ms 80ms 120ms 1h" }), [20, 80, 120]),
        ] {
            let queue = client.queue(merged(arguments, json!({ "x-queue-type": kind }))).await?;
            assert_waits(&client, &queue, &waits).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn the_type_says_which_requeues_wait_and_the_others_pass() -> TestResult {
    let (_broker, client) = start().await?;
    for (kind, ready) in [("all", "d"), ("failed", "bd"), ("returned", "acd"), ("disabled", "abcd")] {
        let queue = client.queue(json!({ "x-delayed-retry-type": kind, "x-delayed-retry-min": HOUR })).await?;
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
    let (_broker, client) = start().await?;
    let dead = client.queue(NONE).await?;
    let queue =
        client.queue(merged(dead_letter_to(&dead), json!({ "x-retry-delays": [10], "x-delivery-limit": 2 }))).await?;
    client.put(&queue, "a").await?;
    for _ in 0..3 {
        client.reject_next(&queue, true).await?;
    }
    assert_eq!(deaths(&client.get(&dead).await?), json!([[queue, "delivery_limit", 1]]));
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_purge_removes_waiting_messages() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(json!({ "x-retry-delays": [200] })).await?;
    client.put(&queue, "x").await?;
    client.reject_next(&queue, true).await?;
    assert_eq!(client.purge(&queue).await?, 1);
    client.put(&queue, "a").await?;
    client.reject_next(&queue, true).await?;
    assert_eq!(client.get(&queue).await?.data, b"a");
    Ok(())
}

#[tokio::test]
async fn a_crash_keeps_the_wait_and_the_count() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let queue = client.queue(json!({ "x-retry-delays": [1000, HOUR], "x-delayed-retry-type": "failed" })).await?;
    client.put(&queue, "z").await?;
    client.reject_next(&queue, true).await?;
    client.reject_next(&queue, true).await?;
    client.put(&queue, "a").await?;
    let requeued = Instant::now();
    client.reject_next(&queue, true).await?;
    client.sync().await?;

    let client = broker.crash().await?;
    let message = client.get(&queue).await?;
    assert!(requeued.elapsed() >= Duration::from_secs(1));
    assert_eq!((&message.data[..], header(&message, "x-delivery-count")), (&b"a"[..], json!(1)));
    assert_eq!((client.depth(&queue).await?, client.purge(&queue).await?), (0, 1));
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
