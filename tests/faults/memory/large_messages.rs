//! The largest message, and large ones that are begun and not finished.

use rustix::process::Signal;

use super::{BOUND, frugal_broker};
use crate::method;
use crate::rig::*;
use crate::support::wire::{BODY, frame, header_frame, publish_method};

#[tokio::test]
async fn the_largest_message_costs_at_most_about_twice_its_size() -> TestResult {
    const SIZE: u64 = 128 * MIB;
    let broker = frugal_broker().await?;
    let watch = MemoryWatch::start(&broker)?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    // The second arrives while the first is still on its way to the tables.
    (0..2).for_each(|number| pipe.publish("", "orders", PERSISTENT, number, SIZE as usize));
    pipe.all_confirmed().await?;
    eventually(true, async || Ok(file_size(&broker, "tables.mdb") > 2 * SIZE)).await?;
    memory_falls_under(&broker, BOUND).await?;
    Pipe::consuming(&broker.url(), "orders", 1).await?.expect(0..2).await?;
    assert_memory("the largest messages", watch.growth()?, 2 * SIZE + BOUND / 2);
    Ok(())
}

#[tokio::test]
async fn queues_that_read_one_large_message_back_share_it() -> TestResult {
    const SIZE: u64 = 32 * MIB;
    let mut broker = frugal_broker().await?;
    declare_fanout(&broker.url(), "wide", 8, NONE).await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    pipe.publish("wide", "", PERSISTENT, 0, SIZE as usize);
    pipe.all_confirmed().await?;
    let client = broker.restart(Signal::TERM).await?;

    let watch = MemoryWatch::start(&broker)?;
    let mut consumers = Vec::new();
    for queue in (0..8).map(|number| member("wide", number)) {
        consumers.push(Pipe::consuming(&broker.url(), &queue, 1).await?);
        eventually(0, async || client.depth(&queue).await).await?;
    }
    assert_memory("eight unread deliveries", watch.growth()?, 2 * SIZE);
    for consumer in &mut consumers {
        consumer.expect(0..1).await?;
    }
    Ok(())
}

#[tokio::test]
async fn large_messages_that_die_together_in_many_queues_cost_bounded_memory() -> TestResult {
    let mut broker = frugal_broker().await?;
    let count = sized(200, 1000);
    declare_fanout(&broker.url(), "each", count, dead_letter_to("orders")).await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    for number in 0..count {
        pipe.fill(&member("each", number), &[PERSISTENT], number..number + 1, MIB as usize).await?;
    }
    let client = broker.restart(Signal::TERM).await?;

    let watch = MemoryWatch::start(&broker)?;
    put(&broker, "/api/policies/%2f/none", json!({ "pattern": "^each-", "definition": { "max-length": 0 } })).await?;
    eventually(count, async || Ok(client.depth("orders").await?.into())).await?;
    assert_memory("the dead letters", watch.growth()?, BOUND * 3 / 2);
    Ok(())
}

#[tokio::test]
async fn an_alarm_raised_by_large_deliveries_that_are_not_read_ends_and_loses_none() -> TestResult {
    let broker = frugal_broker().await?;
    let mut publisher = Pipe::confirming(&broker.url()).await?;
    for number in 0..4 {
        publisher.fill("orders", &[PERSISTENT], number..number + 1, 32 << 20).await?;
    }
    memory_falls_under(&broker, BOUND / 2).await?;
    put(&broker, "/api/node/memory-high-watermark", json!({ "absolute": BOUND })).await?;
    let mut stuck = Vec::new();
    for _ in 0..4 {
        stuck.push(Pipe::consuming(&broker.url(), "orders", 1).await?);
    }
    broker.logged("it does not read its deliveries").await?;
    broker.logged("memory is under the limit again").await?;
    drop(stuck);
    let client = broker.client().await?;
    eventually(4, async || client.depth("orders").await).await
}

#[tokio::test]
async fn messages_that_are_begun_and_not_finished_cost_bounded_memory() -> TestResult {
    const SIZE: usize = 8 << 20;
    let broker = frugal_broker().await?;
    let count = sized(16, 128);
    let bystander = Bystander::start(&broker).await?;
    let mut publishers = Vec::new();
    for number in 0..count {
        let mut pipe = Pipe::confirming(&broker.url()).await?;
        let mut body = body(number, SIZE);
        let last_byte = body.split_off(SIZE - 1);
        pipe.push(&[publish_method(1, "orders"), header_frame(1, SIZE as u64, PERSISTENT)].concat());
        body.chunks(100_000).for_each(|part| pipe.push(&frame(BODY, 1, part)));
        // The answer on another channel shows that all before it has been read.
        pipe.call(&method!(2, Channel channel::Open {})).await?;
        publishers.push((pipe, last_byte));
    }
    assert_memory("unfinished messages", bystander.finish()?, BOUND * 3 / 4);

    publishers.truncate(2);
    for (pipe, last_byte) in &mut publishers {
        pipe.push(&frame(BODY, 1, last_byte));
        pipe.until(|pipe| pipe.confirmed == 1).await?;
    }
    assert_eq!(Pipe::contents(&broker.url(), "orders").await?, [0, 1]);
    Ok(())
}
