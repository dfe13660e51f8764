//! Requests that are small to send and large to carry out.

use std::time::{Duration, Instant};

use crate::rig::*;

/// How long the bystander is watched after a request whose work goes on in the background.
fn aftermath() -> Duration {
    Duration::from_millis(sized(700, 4000))
}

#[tokio::test]
async fn a_pattern_of_127_wildcards_routes_a_key_of_128_words_at_once() -> TestResult {
    let mut random = seeded();
    let broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    declare(&client, "matches", NONE).await?;
    let mixed: String = (0..127).map(|_| if random.bool() { "#." } else { "*." }).collect();
    for wildcards in ["#.".repeat(127), "#.*.".repeat(63) + "#.", "#.a.".repeat(63) + "#.", mixed] {
        client.bind("matches", "amq.topic", &(wildcards + "z"), NONE).await?;
    }
    let mut times = Vec::new();
    let count = sized(10, 200);
    let cpu_before = cpu_time(broker.pid())?;
    for number in 0..count {
        let key = "a.".repeat(127) + ["z", "y"][number as usize % 2];
        let started = Instant::now();
        pipe.publish("amq.topic", &key, TRANSIENT, number, 20);
        pipe.all_confirmed().await?;
        times.push(started.elapsed());
    }
    times.sort_unstable();
    let median = times[times.len() / 2];
    let p99 = times[times.len() * 99 / 100];
    let cpu = (cpu_time(broker.pid())? - cpu_before) / count as u32;
    println!("routing took {median:.1?}, with a p99 of {p99:.1?}, and {cpu:.1?} of CPU time");
    assert!(sized(cpu, p99) < Duration::from_millis(sized(250, 10)));
    assert!(Pipe::contents(&broker.url(), "matches").await?.into_iter().eq((0..count).step_by(2)));
    Ok(())
}

#[tokio::test]
async fn purging_or_deleting_a_huge_queue_does_not_disturb_the_bystander() -> TestResult {
    let mut broker = start_unsynced(&[]).await?;
    let count = sized(30_000, 10_000_000);
    let client = broker.client().await?;
    for queue in ["purged", "deleted"] {
        declare(&client, queue, NONE).await?;
        Pipe::confirming(&broker.url()).await?.fill(queue, &[PERSISTENT], 0..count, 64).await?;
        let bystander = Bystander::start(&broker).await?;
        let removed = if queue == "purged" { client.purge(queue).await? } else { client.delete(queue).await? };
        assert_eq!(u64::from(removed), count);
        tokio::time::sleep(aftermath()).await;
        bystander.finish()?;
    }
    let client = broker.crash().await?;
    assert_eq!((client.depth("purged").await?, client.has_queue("deleted").await?), (0, false));
    Ok(())
}

#[tokio::test]
async fn a_huge_backlog_that_expires_at_once_does_not_disturb_the_bystander() -> TestResult {
    let broker = start_unsynced(&[]).await?;
    let count = sized(20_000, 1_000_000);
    let client = broker.client().await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    declare(&client, "dead", NONE).await?;
    declare(&client, "expiring", dead_letter_to("dead")).await?;
    // Only the head of a queue expires, so they all wait behind one that never does.
    client.put("expiring", "a").await?;
    pipe.fill("expiring", &[&encode(&persistent().with_expiration("1".into()))], 0..count, 64).await?;

    let bystander = Bystander::start(&broker).await?;
    client.get("expiring").await?;
    eventually(count, async || Ok(client.depth("dead").await?.into())).await?;
    bystander.finish()?;
    Pipe::consuming(&broker.url(), "dead", 5000).await?.expect(0..count).await
}
