//! Dead letters that an `at-least-once` queue cannot send on cost nothing while they wait.

use rustix::process::Signal;

use crate::rig::*;

const COUNT: u64 = 1000;
const SIZE: usize = 2000;

async fn declare_keeping(client: &Client, name: &str, target: &str) -> TestResult {
    let keeping = json!({
        "x-queue-type": "quorum",
        "x-overflow": "reject-publish",
        "x-dead-letter-strategy": "at-least-once",
        "x-message-ttl": 0,
    });
    declare(client, name, merged(keeping, dead_letter_to(target))).await
}

async fn wait_until_kept(broker: &Process, count: u64) -> TestResult {
    let kept = |queue: &serde_json::Value| queue["messages_dlx"].as_u64();
    eventually(count, async || Ok(listed(broker, "queues").await?.iter().filter_map(kept).sum())).await
}

#[tokio::test]
async fn kept_dead_letters_are_neither_rewritten_nor_copied_at_each_attempt() -> TestResult {
    let mut broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    let refusing = json!({ "x-max-length": 0, "x-overflow": "reject-publish-dlx" });
    declare(&client, "refused", NONE).await?;
    declare(&client, "full", merged(refusing, dead_letter_to("refused"))).await?;
    for (queue, target) in [("to-missing", "missing"), ("to-full", "full")] {
        declare_keeping(&client, queue, target).await?;
        pipe.fill(queue, &[PERSISTENT], 0..COUNT, SIZE).await?;
    }
    wait_until_kept(&broker, 2 * COUNT).await?;
    // After a stop, nothing is left to be written for the first time.
    let client = broker.restart(Signal::TERM).await?;

    // Another queue's kept letter is sent on at its next attempt, which shows that the time for one has passed.
    let before = written_bytes(&broker)?;
    for target in ["first", "second"] {
        let marker = format!("to-{target}");
        declare_keeping(&client, &marker, target).await?;
        client.put(&marker, "a").await?;
        wait_until_kept(&broker, 2 * COUNT + 1).await?;
        declare(&client, target, NONE).await?;
        client.get(target).await?;
    }
    let written = written_bytes(&broker)? - before;
    println!("{written} bytes were written");
    assert!(written < COUNT * SIZE as u64 / 2, "{written} bytes were written");
    assert_eq!(client.depth("refused").await?, 0, "a kept letter was dead-lettered by its target too");

    declare(&client, "missing", NONE).await?;
    wait_until_kept(&broker, COUNT).await?;
    let mut numbers = Pipe::contents(&broker.url(), "missing").await?;
    numbers.sort_unstable();
    assert!(numbers.into_iter().eq(0..COUNT));
    Ok(())
}
