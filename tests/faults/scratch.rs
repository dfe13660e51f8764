//! The file of transient messages gives back the space that it no longer needs.

use anyhow::Result;

use crate::rig::*;

const SIZE: usize = 64 << 10;
const SCRATCH: &str = "scratch.mdb";

fn messages_in(mib: u64) -> u64 {
    mib * MIB / SIZE as u64
}

/// A broker whose scratch has held a backlog of 64 MiB, and now holds only `left` MiB for the queue `left`.
async fn after_a_backlog(left: u64) -> Result<Process> {
    let broker = Process::start(&[("memory_budget", "256KiB")]).await?;
    let client = broker.client().await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    for (queue, mib) in [("backlog", 64), ("left", left)] {
        declare(&client, queue, NONE).await?;
        pipe.fill(queue, &[TRANSIENT], 0..messages_in(mib), SIZE).await?;
    }
    eventually(true, async || Ok(file_size(&broker, SCRATCH) > (63 + left) * MIB)).await?;
    Pipe::consuming(&broker.url(), "backlog", 50).await?.expect(0..messages_in(64)).await?;
    Ok(broker)
}

/// Waits for scratch to shrink, and checks that it still takes messages, gives them all back, and goes when empty.
async fn assert_shrinks_and_serves_on(broker: &Process, left: u64) -> TestResult {
    eventually(true, async || Ok(file_size(broker, SCRATCH) < (left + 8) * MIB)).await?;
    assert!(file_size(broker, SCRATCH) > 0);
    put(broker, "/api/node/disk-free-limit", json!({ "absolute": 0 })).await?;
    let old = messages_in(left);
    let all = messages_in(left + 4);
    Pipe::confirming(&broker.url()).await?.fill("left", &[TRANSIENT], old..all, SIZE).await?;
    Pipe::consuming(&broker.url(), "left", 50).await?.expect(0..all).await?;
    eventually(0, async || Ok(file_size(broker, SCRATCH) + file_size(broker, "scratch.partial"))).await?;
    assert!(!broker.log().contains("ERROR") && !broker.log().contains("cannot"), "{}", broker.log());
    Ok(())
}

#[tokio::test]
async fn scratch_that_is_mostly_empty_shrinks_and_keeps_its_messages() -> TestResult {
    assert_shrinks_and_serves_on(&after_a_backlog(2).await?, 2).await
}

/// A larger remainder is copied only during an alarm, which need not begin while scratch is in use.
#[tokio::test]
async fn a_disk_alarm_has_idle_scratch_shrink() -> TestResult {
    let broker = after_a_backlog(8).await?;
    // Long enough for the last settlements to be written, so that nothing but the alarm is left to act on.
    tokio::time::sleep(std::time::Duration::from_millis(500)).await;
    put(&broker, "/api/node/disk-free-limit", json!({ "absolute": "1000PB" })).await?;
    assert_shrinks_and_serves_on(&broker, 8).await
}
