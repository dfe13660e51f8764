//! The record of publishes.

use super::*;

#[tokio::test]
async fn a_publish_is_recorded_with_its_queues_and_its_outcome() -> TestResult {
    let (broker, client) = frozen().await?;
    let arguments = json!({ "x-delayed-exchange": true, "x-message-deduplication": true, "x-cache-size": 10, "x-deduplicate-by": "message-id", "x-transaction-check-queue": "checks" });
    let exchange = client.exchange("topic", arguments).await?;
    let mut queues = vec![client.bound(&exchange, "order.*").await?, client.bound(&exchange, "*.paid").await?];
    queues.sort();
    let half = |step| with_headers(json!({ "x-transaction": step, "x-transaction-id": "t" }));
    let with_id = || with_headers(json!({ "tenant": 7 })).with_message_id("1".into());
    client.publish(&exchange, "order.paid", [0xff], with_id()).await?;
    client.publish(&exchange, "order.paid", "", with_id()).await?;
    client.publish(&exchange, "nowhere", "", persistent()).await?;
    client.publish(&exchange, "order.paid", "", with_headers(json!({ "x-delay": 1000 }))).await?;
    client.publish(&exchange, "order.paid", "", half("prepare")).await?;
    client.publish(&exchange, "", "", half("commit")).await?;
    client.put(&queues[0], "a").await?;
    broker.inject(Fault::nack()).await?;
    client.publish(&exchange, "order.paid", "", persistent()).await?;

    let published = broker.published_to(&exchange).await?;
    let fates: Vec<_> = published.iter().map(|message| (message.outcome, message.queues.len())).collect();
    use PublishOutcome::*;
    assert_eq!(fates, [(Routed, 2), (Duplicate, 0), (Unroutable, 0), (Held, 0), (Held, 0), (Routed, 2), (Nacked, 2)]);
    let first = &published[0];
    assert_eq!((&first.queues, &*first.routing_key, &first.body[..]), (&queues, "order.paid", &[0xff][..]));
    assert_eq!((&first.properties["headers"]["tenant"], first.time), (&json!(7), broker.now().await?));
    Ok(())
}

#[tokio::test]
async fn a_publish_without_a_confirm_is_recorded_by_the_time_that_the_test_asks() -> TestResult {
    let (broker, client) = frozen().await?;
    let channel = client.plain_channel().await?;
    for count in 1..=100 {
        channel.basic_publish("amq.topic".into(), "key".into(), Default::default(), b"a", persistent()).await?;
        assert_eq!(broker.published().await?.len(), count);
    }
    Ok(())
}

#[tokio::test]
async fn the_record_is_bounded_by_count_and_by_bytes() -> TestResult {
    let (broker, client) = frozen().await?;
    client.fill("nowhere", 0..10_001, persistent()).await?;
    let published = broker.published().await?;
    assert_eq!((published.len(), &published[0].body[..4]), (10_000, &[0, 0, 0, 1][..]));

    for _ in 0..33 {
        client
            .basic_publish("".into(), "nowhere".into(), Default::default(), &vec![7; 2 << 20], persistent())
            .await?
            .await?;
    }
    let published = broker.published().await?;
    assert_eq!((published.len(), published[0].body.len(), published[0].body_size), (31, 1 << 20, 2 << 20));
    Ok(())
}
