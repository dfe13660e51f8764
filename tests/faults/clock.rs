//! A step of the wall clock, either way, expires nothing and switches off no guard.

use rustix::process::Signal;
use tokio::io::AsyncWriteExt;

use crate::method;
use crate::rig::*;
use crate::support::wire::publish_frames;

const DAY: i64 = 86_400;

/// Steps the clock, and waits until the broker has stored that it did.
async fn step(clock: &WallClock, broker: &Process, error: i64) -> TestResult {
    let steps_seen = || broker.log().matches("the wall clock has stepped").count();
    let before = steps_seen();
    clock.set_error(error)?;
    eventually(true, async || Ok(steps_seen() > before)).await?;
    let client = broker.client().await?;
    assert_timers_run(&client).await?;
    client.sync().await
}

/// Has a message expire, and a scheduled one fall due. Whatever was due before them has then had its turn.
async fn assert_timers_run(client: &Client) -> TestResult {
    let dead = client.queue(NONE).await?;
    let expiring = client.queue(merged(dead_letter_to(&dead), json!({ "x-message-ttl": 20 }))).await?;
    let exchange = client.exchange("x-delayed-message", json!({ "x-delayed-type": "fanout" })).await?;
    client.bind(&expiring, &exchange, "", NONE).await?;
    client.publish(&exchange, "", "a", with_headers(json!({ "x-delay": 20 }))).await?;
    client.get(&dead).await.map(drop)
}

/// Leaves one of each thing that has an hour to go.
async fn furnish(client: &Client) -> TestResult {
    let keys = json!({ "x-message-deduplication": true, "x-deduplicate-by": "message-id", "x-cache-ttl": HOUR_MS });
    let stream = json!({ "x-queue-type": "stream", "x-max-age": "1h", "x-stream-max-segment-size-bytes": 1000 });
    for (queue, arguments, properties) in [
        ("queue-ttl", json!({ "x-message-ttl": HOUR_MS }), persistent()),
        ("message-ttl", NONE, persistent().with_expiration(HOUR_MS.to_string().into())),
        ("unused", json!({ "x-expires": HOUR_MS }), persistent()),
        ("keys", keys, persistent().with_message_id("seen".into())),
        ("retried", json!({ "x-retry-delays": "1h" }), persistent()),
        ("stream", stream, persistent()),
    ] {
        declare(client, queue, arguments).await?;
        client.put_with(queue, "a", properties).await?;
    }
    client.fill("stream", 0..10, persistent()).await?;
    client.reject_next("retried", true).await?;
    let exchange = client.exchange("x-delayed-message", json!({ "x-delayed-type": "fanout" })).await?;
    client.publish(&exchange, "", "a", with_headers(json!({ "x-delay": HOUR_MS }))).await.map(drop)
}

async fn assert_nothing_has_run_out(broker: &Process) -> TestResult {
    let client = broker.client().await?;
    assert_timers_run(&client).await?;
    client.put_with("keys", "b", persistent().with_message_id("seen".into())).await?;
    client.put("stream", "b").await?;
    // Unlike a declaration, a listing does not count as a use of the queue.
    let queues = listed(broker, "queues").await?;
    let figure = |name: &str, figure: &str| queues.iter().find(|queue| queue["name"] == name)?[figure].as_u64();
    for name in ["queue-ttl", "message-ttl", "unused", "keys"] {
        assert_eq!(figure(name, "messages_ready"), Some(1), "{name}");
    }
    assert_eq!(figure("retried", "messages_delayed"), Some(1));
    let metrics = Metrics::of(broker).await?;
    assert_eq!((metrics.count("leveret_scheduled_messages")?, metrics.dropped("retention")?), (1, 0));
    Ok(())
}

#[tokio::test]
async fn a_step_either_way_expires_nothing_even_across_restarts() -> TestResult {
    let (clock, mut broker) = start_prepared(&[], WallClock::under).await?;
    furnish(&broker.client().await?).await?;
    for (error, signal) in [(DAY, Signal::KILL), (0, Signal::TERM), (-DAY, Signal::KILL), (0, Signal::TERM)] {
        let consumer = broker.client().await?;
        let queue = consumer.queue(NONE).await?;
        consumer.put(&queue, "a").await?;
        let unacknowledged = consumer.get(&queue).await?;

        step(&clock, &broker, error).await?;
        assert_nothing_has_run_out(&broker).await?;
        unacknowledged.ack(Default::default()).await?;
        consumer.round_trip().await?;
        broker.restart(signal).await?;
        assert_nothing_has_run_out(&broker).await?;
    }
    Ok(())
}

/// A consumer with a delivery that it is not going to acknowledge.
async fn forgetful_consumer(broker: &Process) -> anyhow::Result<Wire> {
    let client = broker.client().await?;
    let mut wire = Wire::open(&broker.url()).await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    wire.call(&method!(1, Basic basic::Get { queue: queue.into() })).await?;
    wire.content().await.map(|_| wire)
}

/// Only the periodic check sees that memory has passed the watermark.
async fn assert_the_memory_alarm_is_raised(broker: &Process) -> TestResult {
    let queue = broker.client().await?.queue(NONE).await?;
    let (mut wire, flood) =
        (Wire::open(&broker.url()).await?, publish_frames(1, &queue, TRANSIENT, &[0; 1 << 20]).repeat(48));
    let alarm = broker.logged("memory is over the limit");
    let publishing = async {
        wire.socket.write_all(&flood).await?;
        std::future::pending().await
    };
    tokio::select! {
        logged = alarm => logged.map(drop),
        failure = publishing => failure,
    }
}

#[tokio::test]
async fn a_step_either_way_switches_off_no_guard_even_across_a_restart() -> TestResult {
    let settings = [("consumer_timeout", "500ms"), ("memory_high_watermark", "32MiB"), ("memory_budget", "1GiB")];
    let guards_hold = async |error| {
        let (clock, mut broker) = start_prepared(&settings, WallClock::under).await?;
        let client = broker.client().await?;
        let mut consumer = forgetful_consumer(&broker).await?;
        declare(&client, "dead", NONE).await?;
        declare(&client, "expiring", merged(dead_letter_to("dead"), json!({ "x-message-ttl": 2500 }))).await?;
        client.put("expiring", "a").await?;
        step(&clock, &broker, error).await?;
        consumer.closed(406, "timed out").await?;
        assert_the_memory_alarm_is_raised(&broker).await?;

        let client = broker.crash().await?;
        eventually(1, async || client.depth("dead").await).await?;
        forgetful_consumer(&broker).await?.closed(406, "timed out").await?;
        assert_the_memory_alarm_is_raised(&broker).await
    };
    tokio::try_join!(guards_hold(DAY), guards_hold(-DAY)).map(drop)
}
