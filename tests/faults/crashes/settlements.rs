//! A transaction's settlements are in its commit, even those of messages that have left memory.

use anyhow::Result;
use serde_json::Value;

use crate::method;
use crate::rig::*;

const COUNT: u64 = 300;

/// Settles every message of `input` with `settlement` in a transaction, and kills the broker as soon as that is committed.
async fn crash_after_commit(arguments: Value, settlement: &[u8]) -> Result<(Process, Client)> {
    let mut broker = Process::start(&[("memory_budget", "256KiB")]).await?;
    let client = broker.client().await?;
    declare(&client, "input", merged(arguments, dead_letter_to("dead"))).await?;
    declare(&client, "dead", NONE).await?;
    declare(&client, "output", NONE).await?;
    Pipe::confirming(&broker.url()).await?.fill("input", &[PERSISTENT], 0..COUNT, 64 << 10).await?;

    let mut worker = Pipe::consuming(&broker.url(), "input", 0).await?;
    worker.hold(COUNT).await?;
    worker.call(&method!(1, Basic basic::Cancel { consumer_tag: "c".into() })).await?;
    let excess = async || Ok(Metrics::of(&broker).await?.count("leveret_message_cache_bytes")?.saturating_sub(MIB));
    eventually(0, excess).await?;
    worker.call(&method!(1, Tx tx::Select {})).await?;
    worker.publish("", "output", PERSISTENT, 0, 20);
    worker.push(settlement);
    worker.call(&method!(1, Tx tx::Commit {})).await?;

    let client = broker.crash().await?;
    assert_eq!(client.depth("output").await?, 1);
    Ok((broker, client))
}

async fn assert_all_died(broker: &Process, client: &Client) -> TestResult {
    assert_eq!(client.depth("input").await?, 0);
    eventually(COUNT, async || Ok(client.depth("dead").await?.into())).await?;
    assert!(Pipe::contents(&broker.url(), "dead").await?.into_iter().eq(0..COUNT));
    Ok(())
}

#[tokio::test]
async fn committed_rejections_of_paged_messages_hold_through_a_crash() -> TestResult {
    let (broker, client) = crash_after_commit(NONE, &method!(1, Basic basic::Nack { multiple: true })).await?;
    assert_all_died(&broker, &client).await
}

#[tokio::test]
async fn committed_requeues_of_paged_messages_reach_the_delivery_limit_through_a_crash() -> TestResult {
    let rejects = (1..=COUNT).flat_map(|tag| method!(1, Basic basic::Reject { delivery_tag: tag, requeue: true }));
    let limited = json!({ "x-queue-type": "quorum", "x-delivery-limit": 0 });
    let (broker, client) = crash_after_commit(limited, &rejects.collect::<Vec<_>>()).await?;
    assert_all_died(&broker, &client).await
}

#[tokio::test]
async fn committed_requeues_of_paged_messages_wait_for_their_retry_through_a_crash() -> TestResult {
    let requeue = method!(1, Basic basic::Nack { multiple: true, requeue: true });
    let (broker, client) = crash_after_commit(json!({ "x-retry-delays": "1h" }), &requeue).await?;
    assert_eq!(client.depth("input").await?, 0);
    assert_eq!(Metrics::of(&broker).await?.count("rabbitmq_queue_messages_delayed")?, COUNT);
    Ok(())
}
