//! A memory alarm that deduplication keys have raised ends without the publishes that it blocks.

use anyhow::Result;
use serde_json::Value;

use crate::rig::*;

/// About what the keys take, at 80 bytes each.
const KEYS_SIZE: u64 = 12 * MIB;
const KEYS: u64 = KEYS_SIZE / 80;

async fn set_window(broker: &Process, window: Value) -> TestResult {
    let definition = merged(window, json!({ "message-deduplication": true, "deduplicate-by": "message-id" }));
    put(broker, "/api/policies/%2f/window", json!({ "pattern": "^orders$", "definition": definition })).await
}

fn publish(pipe: &mut Pipe, queue: &str, key: u64) {
    // Only the property `message-id`.
    let properties = [&[0, 0x80, 10], format!("{key:010}").as_bytes()].concat();
    pipe.publish("", queue, &properties, key, 20);
}

/// A broker that holds keys and little else, with its watermark below them, and a publisher that this has blocked.
async fn blocked_by_keys(window: Value) -> Result<(Process, Pipe)> {
    let broker = Process::start(&[]).await?;
    declare(&broker.client().await?, "orders", json!({ "x-max-length": 1 })).await?;
    set_window(&broker, window).await?;
    let small = json!({ "x-message-deduplication": true, "x-deduplicate-by": "message-id", "x-cache-size": 10 });
    declare(&broker.client().await?, "small", small).await?;
    let without_keys = broker.anonymous_memory()?;
    let mut pipe = Pipe::confirming(&broker.url()).await?;
    publish(&mut pipe, "small", 0);
    for key in 0..KEYS {
        publish(&mut pipe, "orders", key);
        if key % 5000 == 0 {
            pipe.all_confirmed().await?;
        }
    }
    pipe.all_confirmed().await?;
    let watermark = without_keys + KEYS_SIZE * 2 / 3;
    put(&broker, "/api/node/memory-high-watermark", json!({ "absolute": watermark })).await?;
    publish(&mut pipe, "orders", KEYS);
    pipe.until(|pipe| pipe.blocked).await?;
    Ok((broker, pipe))
}

#[tokio::test]
async fn an_alarm_raised_by_keys_ends_when_they_expire() -> TestResult {
    let (broker, mut publisher) = blocked_by_keys(json!({ "cache-ttl": 3_600_000 })).await?;
    // A lower bound applies to the keys that are held, so this stands for the hour passing.
    set_window(&broker, json!({ "cache-ttl": 1 })).await?;
    publisher.all_confirmed().await
}

#[tokio::test]
async fn an_alarm_raised_by_keys_that_never_expire_ends_by_forgetting_the_oldest() -> TestResult {
    assert_only_the_oldest_are_forgotten(json!({ "cache-size": 100_000_000 })).await
}

#[tokio::test]
async fn an_alarm_raised_by_keys_that_expire_late_ends_by_forgetting_the_oldest() -> TestResult {
    assert_only_the_oldest_are_forgotten(json!({ "cache-ttl": 86_400_000 })).await
}

async fn assert_only_the_oldest_are_forgotten(window: Value) -> TestResult {
    let (broker, mut publisher) = blocked_by_keys(window).await?;
    broker.logged("forgetting the older half").await?;
    publisher.all_confirmed().await?;
    put(&broker, "/api/node/memory-high-watermark", json!({ "absolute": "1GiB" })).await?;
    for (queue, key, duplicates) in [("orders", 0, 0), ("orders", KEYS - 1, 1), ("small", 0, 2)] {
        publish(&mut publisher, queue, key);
        publisher.all_confirmed().await?;
        assert_eq!(Metrics::of(&broker).await?.dropped("duplicate")?, duplicates, "key {key} of {queue}");
    }
    Ok(())
}
