//! A publisher that is ahead of the disk is not read from, whatever else it publishes in between.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Result;
use tokio::io::AsyncWriteExt;

use super::frugal_broker;
use crate::method;
use crate::rig::*;
use crate::support::wire::publish_frames;

const SIZE: usize = 256 << 10;
const COUNT: u64 = 128 * MIB / SIZE as u64;
/// What the broker's buffers and the sockets' may take between them.
const MOST_ACCEPTED: u64 = 64 * MIB;

/// Publishes large messages to `orders`, each followed by `between`, while `file` cannot be written.
async fn assert_held_back(broker: &Process, file: &str, properties: &[u8], between: &[u8]) -> TestResult {
    let mut wire = Wire::open(&broker.url()).await?;
    let sent = Cell::new(0);
    let publishing = async {
        for number in 0..COUNT {
            let message = publish_frames(1, "orders", properties, &body(number, SIZE));
            wire.socket.write_all(&[&message, between].concat()).await?;
            sent.set(number + 1);
        }
        wire.call(&method!(1, Channel channel::Flow { active: true })).await
    };
    // Nothing tells a client that it is not read from. A slow machine only ends this sooner.
    let watching = with_writes_stalled(broker.data_dir().join(file), async {
        let mut last = None;
        while last.replace(sent.get()) != Some(sent.get()) {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        Ok(sent.get() * SIZE as u64)
    });
    let (accepted, _) =
        within("the publisher to be let go", async { tokio::try_join!(biased; watching, publishing) }).await??;
    assert_memory("what was accepted", accepted, MOST_ACCEPTED);
    Pipe::consuming(&broker.url(), "orders", 20).await?.expect(0..COUNT).await
}

/// Makes `empty` a queue that stays so, for as long as the returned consumer is there.
async fn empty_queue(broker: &Process) -> Result<Wire> {
    declare(&broker.client().await?, "empty", NONE).await?;
    let mut consumer = Wire::open(&broker.url()).await?;
    consumer.call(&method!(1, Basic basic::Consume { queue: "empty".into(), no_ack: true })).await?;
    Ok(consumer)
}

/// A small transient message that a consumer takes at once, and one for another exchange that reaches no queue.
fn costless_messages() -> Vec<u8> {
    let elsewhere = method!(1, Basic basic::Publish { exchange: "amq.topic".into() });
    [publish_frames(1, "empty", TRANSIENT, b"a"), elsewhere, wire::header_frame(1, 0, TRANSIENT)].concat()
}

#[tokio::test]
async fn a_publisher_that_mixes_persistent_and_transient_messages_waits_for_the_tables() -> TestResult {
    let broker = frugal_broker().await?;
    let _consumer = empty_queue(&broker).await?;
    assert_held_back(&broker, "tables.mdb", PERSISTENT, &costless_messages()).await
}

#[tokio::test]
async fn a_publisher_that_mixes_a_full_queue_and_an_empty_one_waits_for_scratch() -> TestResult {
    let broker = frugal_broker().await?;
    let _consumer = empty_queue(&broker).await?;
    declare(&broker.client().await?, "earlier", NONE).await?;
    Pipe::confirming(&broker.url()).await?.fill("earlier", &[TRANSIENT], 0..40, SIZE).await?;
    eventually(true, async || Ok(file_size(&broker, "scratch.mdb") > MIB)).await?;
    assert_held_back(&broker, "scratch.mdb", TRANSIENT, &costless_messages()).await
}
