//! Queues that all dead-letter to one fanout exchange, which they are all bound to.
//!
//! Left alone, one message in a ring of 8 would become over 100,000.

use std::cell::Cell;

use anyhow::Result;
use serde_json::Value;

use crate::rig::*;

const MOST_COPIES: u64 = 10_000;

fn ring_size() -> u64 {
    sized(8, 80)
}

async fn broker_with_ring(arguments: Value) -> Result<Process> {
    let broker = start_unsynced(&[]).await?;
    declare_fanout(&broker.url(), "ring", ring_size(), arguments).await.map(|()| broker)
}

async fn publish_one(broker: &Process) -> TestResult {
    broker.client().await?.send("ring", "", "a").await.map(drop)
}

/// Waits until the ring is empty, and every copy that its exchange was to make has been made or counted as dropped.
/// Returns how many dead letters were made, which must never pass `most`.
async fn dead_letters_at_rest(broker: &Process, most: u64) -> Result<u64> {
    let made = Cell::new(0);
    eventually((0, 0), async || {
        let metrics = Metrics::of(broker).await?;
        let mut queues = listed(broker, "queues").await?;
        queues.retain(|queue| queue["name"] != "bystander");
        let sum = |figure| queues.iter().filter_map(|queue| queue.pointer(figure)?.as_u64()).sum::<u64>();
        let bound = queues.len() as u64;
        let enqueued = sum("/message_stats/publish");
        made.set(enqueued.saturating_sub(bound));
        assert!(made.get() <= most, "{} dead letters were made", made.get());

        let outside = queues.iter().find(|queue| queue["name"] == "outside");
        let held = outside.and_then(|queue| queue["messages"].as_u64()).unwrap_or(0);
        let died = metrics.count("rabbitmq_global_messages_dead_lettered_")?;
        let dropped = metrics.dropped("dead_letter_cycle")? + metrics.dropped("dead_letter_limit")?;
        Ok((enqueued.abs_diff(died + held), (bound * (1 + died)).abs_diff(enqueued + dropped)))
    })
    .await?;
    Ok(made.get())
}

async fn assert_stops_at_the_limit(broker: &Process, start: impl Future<Output = TestResult>) -> TestResult {
    let bystander = Bystander::start(broker).await?;
    start.await?;
    // Each of the first copies makes one dead letter even past the limit.
    let made = dead_letters_at_rest(broker, MOST_COPIES + ring_size()).await?;
    assert!(made >= MOST_COPIES, "only {made} dead letters were made");
    assert!(Metrics::of(broker).await?.dropped("dead_letter_limit")? > 0);
    bystander.finish().map(drop)
}

#[tokio::test]
async fn a_ring_driven_by_length_limits_stops_at_the_limit_and_counts_the_rest() -> TestResult {
    let broker = broker_with_ring(json!({ "x-dead-letter-exchange": "ring", "x-max-length": 0 })).await?;
    assert_stops_at_the_limit(&broker, publish_one(&broker)).await
}

#[tokio::test]
async fn a_ring_driven_by_ttls_stops_at_the_limit_and_counts_the_rest() -> TestResult {
    let broker = broker_with_ring(json!({ "x-dead-letter-exchange": "ring", "x-message-ttl": 1 })).await?;
    assert_stops_at_the_limit(&broker, publish_one(&broker)).await
}

#[tokio::test]
async fn a_ring_that_a_policy_closes_stops_at_the_limit_and_counts_the_rest() -> TestResult {
    let broker = broker_with_ring(NONE).await?;
    publish_one(&broker).await?;
    let policy = json!({ "pattern": "^ring-", "definition": { "dead-letter-exchange": "ring", "max-length": 0 } });
    assert_stops_at_the_limit(&broker, put(&broker, "/api/policies/%2f/ring", policy)).await
}

#[tokio::test]
async fn a_rejection_gives_a_dead_letter_a_new_count() -> TestResult {
    let broker = broker_with_ring(json!({ "x-dead-letter-exchange": "ring", "x-max-length": 0 })).await?;
    let client = broker.client().await?;
    let bound = ring_size() + 1;
    declare(&client, "outside", json!({ "x-dead-letter-exchange": "ring" })).await?;
    client.bind("outside", "ring", "", NONE).await?;
    publish_one(&broker).await?;
    let first = dead_letters_at_rest(&broker, MOST_COPIES + bound).await?;

    // The first is the message as it was published.
    client.get("outside").await?;
    assert!(!header(&client.reject_next("outside", false).await?, "x-death").is_null());
    client.round_trip().await?;
    let second = dead_letters_at_rest(&broker, 2 * (MOST_COPIES + bound)).await? - first;
    assert!(first.min(second) >= MOST_COPIES, "{first} dead letters were made, and {second} after the rejection");
    Ok(())
}
