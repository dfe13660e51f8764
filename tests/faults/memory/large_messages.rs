//! The largest message, and large ones that are begun and not finished.

use super::{BOUND, frugal_broker};
use crate::method;
use crate::rig::*;
use crate::support::wire::{BODY, frame, header_frame, publish_method};

#[tokio::test]
async fn the_largest_message_costs_at_most_about_twice_its_size() -> TestResult {
    const SIZE: u64 = 128 * MIB;
    let broker = frugal_broker().await?;
    let (watch, mut pipe) = (MemoryWatch::start(&broker)?, Pipe::confirming(&broker.url()).await?);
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
async fn messages_that_are_begun_and_not_finished_cost_bounded_memory() -> TestResult {
    const SIZE: usize = 8 << 20;
    let (broker, count) = (frugal_broker().await?, sized(16, 128));
    let (bystander, mut publishers) = (Bystander::start(&broker).await?, Vec::new());
    for number in 0..count {
        let (mut pipe, mut body) = (Pipe::confirming(&broker.url()).await?, body(number, SIZE));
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
