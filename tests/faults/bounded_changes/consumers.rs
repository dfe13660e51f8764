//! Consumers that make one message, or one settlement, cost much.

use serde_json::Value;

use crate::method;
use crate::rig::*;

#[tokio::test]
async fn a_requeue_of_very_many_after_groups_are_switched_on_does_not_disturb_the_bystander() -> TestResult {
    let broker = start_unsynced(&[]).await?;
    let count = sized(60_000, 200_000);
    declare(&broker.client().await?, "work", NONE).await?;
    let mut publisher = Pipe::confirming(&broker.url()).await?;
    let grouped = encode(&with_headers(json!({ "x-group-id": "a" })));
    publisher.fill("work", &[&grouped], 0..count, 20).await?;
    let mut consumer = Pipe::consuming(&broker.url(), "work", 0).await?;
    consumer.hold(count).await?;
    let policy = json!({ "pattern": "^work$", "definition": { "message-groups": true } });
    put(&broker, "/api/policies/%2f/groups", policy).await?;
    publisher.fill("work", &[&grouped], count..count + 1, 20).await?;

    let bystander = Bystander::start(&broker).await?;
    consumer.push(&method!(1, Basic basic::Nack { multiple: true, requeue: true }));
    assert_eq!(consumer.hold(1).await?[0].number, 0);
    bystander.finish().map(drop)
}

#[tokio::test]
async fn stream_filters_times_headers_do_not_disturb_the_bystander() -> TestResult {
    let broker = start_unsynced(&[]).await?;
    let count = sized(2000, 9999);
    declare(&broker.client().await?, "log", json!({ "x-queue-type": "stream" })).await?;
    let mut readers = Pipe::open(&broker.url()).await?;
    readers.call(&method!(1, Basic basic::Qos { prefetch_count: 1 })).await?;
    readers
        .send_each(0..count, |number| {
            let tag = number.to_string().into();
            let arguments = table(&json!({ "x-stream-filter": "wanted" }));
            method!(1, Basic basic::Consume { queue: "log".into(), consumer_tag: tag, nowait: true, arguments: arguments })
        })
        .await?;
    let many: Value = (0..4000).map(|number| (format!("h{number}"), true)).collect();
    let wanted = encode(&with_headers(json!({ "x-stream-filter-value": "wanted" })));

    let bystander = Bystander::start(&broker).await?;
    let mut publisher = Pipe::confirming(&broker.url()).await?;
    publisher.fill("log", &[&encode(&with_headers(many))], 0..1, 20).await?;
    publisher.fill("log", &[&wanted], 1..2, 20).await?;
    assert!(readers.hold(count).await?.iter().all(|message| message.number == 1));
    bystander.finish().map(drop)
}
