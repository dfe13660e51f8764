//! The order of `queue.delete-ok` and the cancels that the delete causes.

use amq_protocol::protocol::{AMQPClass, basic, queue};
use anyhow::Result;

use crate::method;
use crate::support::*;

async fn told_of_cancels(broker: &Broker) -> Result<Wire> {
    Wire::open_as(broker.url(), json!({ "capabilities": { "consumer_cancel_notify": true } })).await
}

/// The next methods, with `D` for a delete-ok and the consumer's tag for a cancel.
async fn next_methods(wire: &mut Wire, count: usize) -> Result<String> {
    let mut seen = String::new();
    for _ in 0..count {
        match wire.method().await? {
            AMQPClass::Queue(queue::AMQPMethod::DeleteOk(_)) => seen += "D",
            AMQPClass::Basic(basic::AMQPMethod::Cancel(cancel)) => seen += cancel.consumer_tag.as_str(),
            other => seen += &format!("{other:?}"),
        }
    }
    Ok(seen)
}

async fn consume(wire: &mut Wire, queue: &str, tag: &str) -> TestResult {
    wire.call(&method!(1, Basic basic::Consume { queue: queue.into(), consumer_tag: tag.into() })).await.map(drop)
}

#[tokio::test]
async fn a_cancel_follows_the_reply_on_the_channel_that_deleted_the_queue() -> TestResult {
    let (broker, client) = start().await?;
    let (mut wire, mut other) = (told_of_cancels(&broker).await?, told_of_cancels(&broker).await?);
    for each in [&mut wire, &mut other] {
        each.call(&method!(1, Basic basic::Qos { prefetch_count: 1 })).await?;
    }
    // The reply for a durable queue waits for the disk, which gives the cancel time to overtake it.
    for (kind, durable) in [("classic", false), ("classic", true), ("quorum", true), ("stream", true)].repeat(10) {
        let options = lapin::options::QueueDeclareOptions { durable, ..Default::default() };
        let queue = client.queue_with(options, json!({ "x-queue-type": kind })).await?;
        consume(&mut wire, &queue, "a").await?;
        consume(&mut wire, &queue, "b").await?;
        consume(&mut other, &queue, "c").await?;
        wire.write(&method!(1, Queue queue::Delete { queue: queue.as_str().into() })).await?;
        let seen = next_methods(&mut wire, 3).await?;
        assert!(["Dab", "Dba"].contains(&&*seen), "{seen} for {kind}, durable: {durable}");
        assert_eq!(next_methods(&mut other, 1).await?, "c");
    }
    Ok(())
}

#[tokio::test]
async fn of_deletes_that_are_sent_together_each_reply_precedes_its_own_cancel() -> TestResult {
    let (broker, client) = start().await?;
    let (mut wire, mut deletes) = (told_of_cancels(&broker).await?, Vec::new());
    for tag in '0'..='9' {
        let queue = client.queue(NONE).await?;
        consume(&mut wire, &queue, &tag.to_string()).await?;
        deletes.extend(method!(1, Queue queue::Delete { queue: queue.as_str().into() }));
    }
    wire.write(&deletes).await?;
    let seen = next_methods(&mut wire, 20).await?;
    for (earlier_deletes, tag) in ('0'..='9').enumerate() {
        let replies_before = seen.split_once(tag).map(|(before, _)| before.matches('D').count());
        assert!(replies_before > Some(earlier_deletes), "{seen}");
    }
    Ok(())
}
