//! While a memory or disk limit is passed, publishers are blocked and consumers carry on.

use serde_json::Value;

use crate::api::*;
use crate::support::*;

async fn blocks_publishers(setting: &str, [passed, kept]: [Value; 2], alarm: &str) -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let (publisher, consumer) = (api.connect().await?, api.connect().await?);
    let queue = publisher.queue(NONE).await?;
    publisher.put(&queue, "a").await?;
    api.put(setting, passed).await?;

    let confirm =
        publisher.basic_publish("".into(), queue.as_str().into(), Default::default(), b"b", persistent()).await?;
    eventually(true, async || Ok(publisher.connection.status().blocked())).await?;
    assert_eq!(api.column("connections", "state").await?, json!(["blocked", "blocking"]));
    assert_eq!(consumer.contents(&queue).await?, "a");
    assert_eq!(api.get("nodes").await?[0][alarm], true);
    assert_eq!(api.status("GET", "health/checks/alarms").await?, 503);
    let message = json!({ "routing_key": queue, "payload": "c" });
    api.call("POST", "exchanges/%2F/amq.default/publish", message).await?.assert_refused(503, "low on");

    api.put(setting, kept).await?;
    assert!(within("the confirm", confirm).await??.is_ack());
    eventually(false, async || Ok(publisher.connection.status().blocked())).await?;
    assert_eq!(consumer.contents(&queue).await?, "b");
    assert_eq!(api.status("GET", "health/checks/alarms").await?, 200);
    Ok(())
}

#[tokio::test]
async fn the_memory_watermark_blocks_publishers() -> TestResult {
    let sizes = [json!({ "absolute": 1 }), json!({ "relative": 0.9 })];
    blocks_publishers("node/memory-high-watermark", sizes, "mem_alarm").await
}

#[tokio::test]
async fn the_limit_on_free_disk_space_blocks_publishers() -> TestResult {
    let sizes = [json!({ "absolute": "1000PB" }), json!({ "absolute": "1MB" })];
    blocks_publishers("node/disk-free-limit", sizes, "disk_free_alarm").await
}

#[tokio::test]
async fn the_watermark_can_come_from_the_configuration() -> TestResult {
    let (_broker, api) = managed(&[("memory_high_watermark", "1KiB")]).await?;
    eventually(503, async || api.status("GET", "health/checks/local-alarms").await).await?;
    assert_eq!(api.get("nodes").await?[0]["mem_limit"], 1024);
    Ok(())
}
