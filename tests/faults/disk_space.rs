//! The files reuse their space, and `leveret compact` gives it back.

use std::time::Instant;

use anyhow::Result;
use rustix::process::Signal;

use crate::rig::*;

fn size_of_data(broker: &Process) -> Result<u64> {
    ["journal.0", "journal.1", "tables.mdb"]
        .into_iter()
        .map(|name| Ok(broker.data_dir().join(name).metadata()?.len()))
        .sum()
}

/// The long form is a day of 100 messages a second.
#[tokio::test]
async fn steady_traffic_grows_the_files_only_by_what_an_unread_queue_holds() -> TestResult {
    let mut random = seeded();
    let broker = Process::start(&[]).await?;
    let (count, size) = sized((20_000, 8000), (8_640_000, 500));
    let client = broker.client().await?;
    let mut publisher = Pipe::confirming(&broker.url()).await?;
    declare(&client, "busy", NONE).await?;
    declare(&client, "unread", NONE).await?;
    // The consumer lags far enough for every message to reach the tables.
    let step = MIB / size as u64;
    let lag = 10 * MIB / size as u64;
    publisher.fill("busy", &[PERSISTENT], 0..lag, size).await?;
    let mut consumer = Pipe::consuming(&broker.url(), "busy", 200).await?;

    let mut held = 0;
    let mut warm = None;
    for start in (0..count).step_by(step as usize) {
        let kept = random.usize(20..20_000);
        publisher.publish("", "unread", PERSISTENT, start, kept);
        held += kept as u64;
        publisher.fill("busy", &[PERSISTENT], start + lag..start + lag + step, size).await?;
        consumer.expect(start..start + step).await?;
        if start > count / 3 && warm.is_none() {
            held = 0;
            warm = Some(size_of_data(&broker)?);
        }
    }
    let warm = warm.unwrap_or(0);
    let end = size_of_data(&broker)?;
    println!(
        "the files grew from {} to {} MiB, for {} MiB more in the unread queue",
        warm / MIB,
        end / MIB,
        held / MIB
    );
    // A fold that comes later than any before it needs more room, once.
    assert!(end - warm < held * 3 / 2 + 32 * MIB);
    Ok(())
}

#[tokio::test]
async fn compact_shrinks_a_stopped_directory_and_can_be_killed_at_any_moment() -> TestResult {
    let mut random = seeded();
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    for (queue, count) in [("purged", 4000), ("kept", 300)] {
        declare(&client, queue, NONE).await?;
        pipe.fill(queue, &[PERSISTENT], 0..count, 8000).await?;
    }
    let (compacted, refusal) = outcome(&mut tool("compact", &broker.data_dir()))?;
    assert!(!compacted && refusal.contains("is using it"), "{refusal}");
    client.purge("purged").await?;
    broker.stop(Signal::KILL).await?;

    let before = files(&broker.data_dir())?;
    let started = Instant::now();
    run(&mut tool("compact", &broker.data_dir()))?;
    let time = started.elapsed();
    assert!(size_of_data(&broker)? < 4 * MIB, "{} bytes", size_of_data(&broker)?);
    for _ in 0..sized(4, 100) {
        broker.resume().await?;
        assert!(Pipe::contents(&broker.url(), "kept").await?.into_iter().eq(0..300));
        assert_eq!(Pipe::contents(&broker.url(), "purged").await?, [0; 0]);
        broker.stop(Signal::KILL).await?;

        replace_data(&broker, &before)?;
        let mut compact = tool("compact", &broker.data_dir()).stdout(std::process::Stdio::null()).spawn()?;
        tokio::time::sleep(time.mul_f64(random.f64())).await;
        compact.kill()?;
        compact.wait()?;
        run(&mut tool("check", &broker.data_dir()))?;
    }
    Ok(())
}
