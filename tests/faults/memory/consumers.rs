//! Consumers that would have the broker keep messages at hand, in many places or many at once.

use anyhow::Result;

use super::{BOUND, frugal_broker, settled_depth};
use crate::method;
use crate::rig::*;

const SIZE: usize = MIB as usize;

/// How many messages come to well past the bound.
fn count() -> u64 {
    sized(100, 250)
}

/// The queues' own count has to come within twice the budget, and the process has to bear it out.
async fn assert_comes_to_rest_within_bounds(broker: &Process) -> TestResult {
    let excess = async || Ok(Metrics::of(broker).await?.count("leveret_message_cache_bytes")?.saturating_sub(16 * MIB));
    eventually(0, excess).await?;
    memory_falls_under(broker, BOUND * 3 / 4).await
}

/// Has `worker` take one small message from `queue`, and no more until it has acknowledged that.
async fn occupy(worker: &mut Pipe, queue: &str) -> Result<u64> {
    worker.call(&method!(1, Basic basic::Qos { prefetch_count: 1 })).await?;
    worker.call(&method!(1, Basic basic::Consume { queue: queue.into() })).await?;
    worker.publish("", queue, PERSISTENT, 0, 20);
    Ok(worker.hold(1).await?[0].tag)
}

#[tokio::test]
async fn many_queues_with_busy_consumers_keep_to_the_budget() -> TestResult {
    let broker = frugal_broker().await?;
    let mut publisher = Pipe::confirming(&broker.url()).await?;
    let mut worker = Pipe::open(&broker.url()).await?;
    declare_fanout(&broker.url(), "work", count(), NONE).await?;
    let mut last_tag = 0;
    for number in 0..count() {
        last_tag = occupy(&mut worker, &member("work", number)).await?;
        let properties = [PERSISTENT, TRANSIENT];
        publisher.fill(&member("work", number), &properties, number..number + 1, SIZE).await?;
    }
    assert_comes_to_rest_within_bounds(&broker).await?;

    worker.ack(last_tag, true);
    let mut numbers: Vec<_> = worker.hold(count()).await?.iter().map(|message| message.number).collect();
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..count()));
    Ok(())
}

#[tokio::test]
async fn a_queue_with_many_priorities_and_a_busy_consumer_keeps_to_the_budget() -> TestResult {
    let broker = frugal_broker().await?;
    let mut publisher = Pipe::confirming(&broker.url()).await?;
    let mut worker = Pipe::open(&broker.url()).await?;
    declare(&broker.client().await?, "ranked", json!({ "x-max-priority": 255 })).await?;
    let tag = occupy(&mut worker, "ranked").await?;
    for number in (0..count()).rev() {
        let properties = encode(&persistent().with_priority(255 - number as u8));
        publisher.fill("ranked", &[&properties], number..number + 1, SIZE).await?;
    }
    assert_comes_to_rest_within_bounds(&broker).await?;
    worker.ack(tag, false);
    worker.expect(0..count()).await
}

#[tokio::test]
async fn readers_all_along_a_stream_keep_to_the_budget() -> TestResult {
    let broker = frugal_broker().await?;
    declare(&broker.client().await?, "log", json!({ "x-queue-type": "stream" })).await?;
    // Each reader holds a small message, and has a large one next.
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    for number in 0..2 * count() {
        pipe.fill("log", &[PERSISTENT], number..number + 1, [20, SIZE][number as usize % 2]).await?;
    }
    pipe.call(&method!(1, Basic basic::Qos { prefetch_count: 1 })).await?;
    let mut last_tag = 0;
    for offset in (0..2 * count()).step_by(2) {
        let arguments = table(&json!({ "x-stream-offset": offset }));
        pipe.call(&method!(1, Basic basic::Consume { queue: "log".into(), arguments: arguments })).await?;
        let message = pipe.hold(1).await?[0];
        assert_eq!(message.number, offset);
        last_tag = message.tag;
    }
    assert_comes_to_rest_within_bounds(&broker).await?;

    pipe.ack(last_tag, true);
    assert!(pipe.hold(count()).await?.iter().all(|message| message.size == SIZE));
    assert_comes_to_rest_within_bounds(&broker).await
}

#[tokio::test]
async fn a_backlog_that_is_requeued_at_the_back_is_written_again_at_the_pace_of_the_disk() -> TestResult {
    let broker = frugal_broker().await?;
    let client = broker.client().await?;
    declare(&client, "unlimited", json!({ "x-queue-type": "quorum", "x-delivery-limit": -1 })).await?;
    Pipe::confirming(&broker.url()).await?.fill("unlimited", &[PERSISTENT], 0..2 * count(), SIZE).await?;
    let mut consumer = Pipe::consuming(&broker.url(), "unlimited", 0).await?;
    consumer.hold(2 * count()).await?;
    assert_comes_to_rest_within_bounds(&broker).await?;

    let watch = MemoryWatch::start(&broker)?;
    with_writes_stalled(broker.data_dir().join("tables.mdb"), async move {
        drop(consumer);
        settled_depth(&client, "unlimited").await
    })
    .await?;
    assert_memory("the requeued messages", watch.growth()?, BOUND);
    Pipe::consuming(&broker.url(), "unlimited", 10).await?.expect(0..2 * count()).await
}

#[tokio::test]
async fn requeueing_and_then_rejecting_a_whole_backlog_at_once_costs_bounded_memory() -> TestResult {
    const SIZE: usize = 64 << 10;
    let broker = frugal_broker().await?;
    let count = sized(128, 1024) * MIB / SIZE as u64;
    declare(&broker.client().await?, "rejecting", dead_letter_to("orders")).await?;
    Pipe::confirming(&broker.url()).await?.fill("rejecting", &[PERSISTENT, TRANSIENT], 0..count, SIZE).await?;
    assert_comes_to_rest_within_bounds(&broker).await?;

    let watch = MemoryWatch::start(&broker)?;
    let mut consumer = Pipe::consuming(&broker.url(), "rejecting", 0).await?;
    for requeue in [true, false] {
        assert_eq!(consumer.hold(count).await?.len() as u64, count);
        consumer.push(&method!(1, Basic basic::Nack { multiple: true, requeue: requeue }));
    }
    consumer.flush().await?;
    let client = broker.client().await?;
    eventually(count, async || Ok(client.depth("orders").await?.into())).await?;
    assert_memory("the rejections", watch.growth()?, BOUND * 3 / 2);
    Pipe::consuming(&broker.url(), "orders", 100).await?.expect(0..count).await
}
