//! How many consumers with filters, offsets or different priorities a queue takes.

use anyhow::Result;
use serde_json::Value;

use crate::method;
use crate::support::*;

const LIMIT: usize = 10_000;

/// A connection with [`LIMIT`] consumers, whose tags are their numbers.
async fn crowd(broker: &Broker, queue: &str, arguments: impl Fn(usize) -> Value) -> Result<Wire> {
    let (mut wire, qos) = (Wire::open(broker.url()).await?, method!(1, Basic basic::Qos { prefetch_count: 1 }));
    wire.call(&qos).await?;
    let consume = |number: usize| {
        let (tag, arguments) = (number.to_string().into(), table(&arguments(number)));
        method!(1, Basic basic::Consume { queue: queue.into(), consumer_tag: tag, nowait: true, arguments: arguments })
    };
    wire.call(&(0..LIMIT).flat_map(consume).chain(qos).collect::<Vec<_>>()).await?;
    Ok(wire)
}

async fn cancel_one(crowd: &mut Wire) -> TestResult {
    crowd.call(&method!(1, Basic basic::Cancel { consumer_tag: "7".into() })).await.map(drop)
}

#[tokio::test]
async fn a_queue_takes_ten_thousand_consumers_that_filter_and_any_that_do_not() -> TestResult {
    let (broker, client) = start().await?;
    let (queue, other) = (client.queue(NONE).await?, client.queue(NONE).await?);
    let (by_tags, by_selector) = (json!({ "x-filter-tags": "a" }), json!({ "x-filter-jms-selector": "n = 1" }));
    let mut crowd = crowd(&broker, &queue, |_| by_tags.clone()).await?;
    for filter in [&by_tags, &by_selector] {
        assert_refused(client.channel().await?.consume(&queue, filter.clone()).await, 406, "limit of 10000 consumers");
    }
    client.consume(&other, by_tags).await?;
    let plain = client.consume(&queue, NONE).await?;
    client.cancel(&plain).await?;

    cancel_one(&mut crowd).await?;
    let mut inbox = client.consume(&queue, by_selector).await?;
    client.put_with(&queue, "a", with_headers(json!({ "n": 1 }))).await?;
    assert_eq!(inbox.letters(1).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_queue_with_many_priorities_takes_fewer_consumers_that_filter() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, filter) = (client.queue(json!({ "x-max-priority": 255 })).await?, json!({ "x-filter-tags": "a" }));
    let _crowd = futures::future::try_join_all((0..429).map(|_| client.consume(&queue, filter.clone()))).await?;
    assert_refused(client.channel().await?.consume(&queue, filter).await, 406, "limit of 429 consumers");
    Ok(())
}

#[tokio::test]
async fn a_stream_takes_ten_thousand_consumers() -> TestResult {
    let (broker, client) = start().await?;
    let stream = client.queue(json!({ "x-queue-type": "stream" })).await?;
    let mut crowd = crowd(&broker, &stream, |_| NONE).await?;
    assert_refused(client.with_prefetch(1).await?.consume(&stream, NONE).await, 406, "limit of 10000 consumers");
    crowd.call(&method!(1, Channel channel::Close {})).await?;
    client.with_prefetch(1).await?.consume(&stream, NONE).await.map(drop)
}

#[tokio::test]
async fn a_queue_takes_ten_thousand_priorities_and_more_consumers_of_those() -> TestResult {
    let (broker, client) = start().await?;
    let (queue, priority) = (client.queue(NONE).await?, |number: usize| json!({ "x-priority": number }));
    let mut crowd = crowd(&broker, &queue, |number| priority(LIMIT - number)).await?;
    for new in [priority(LIMIT + 1), NONE] {
        assert_refused(client.channel().await?.consume(&queue, new).await, 406, "limit of 10000 different values");
    }
    let _one_more = client.consume(&queue, priority(1)).await?;

    cancel_one(&mut crowd).await?;
    let mut highest = client.consume(&queue, priority(LIMIT + 1)).await?;
    client.put(&queue, "a").await?;
    assert_eq!(highest.letters(1).await?, "a");
    Ok(())
}
