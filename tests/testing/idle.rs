//! Waiting until the broker is idle.

use super::*;

#[tokio::test]
async fn it_answers_once_a_consumer_has_worked_through_the_backlog() -> TestResult {
    let (broker, client) = frozen_with(&[("memory_budget", "256KiB")]).await?;
    let queue = client.queue(NONE).await?;
    client.fill(&queue, 0..2000, persistent()).await?;
    let consumer = client.with_prefetch(1).await?;
    let mut inbox = consumer.consume(&queue, NONE).await?;
    let mut handled = 0;
    let consume = async {
        loop {
            let message = inbox.next().await?;
            handled += 1;
            ack(&message).await?;
        }
    };
    tokio::select! {
        idle = broker.idle_within(WAIT_TIMEOUT) => idle?,
        failed = consume => return failed,
    }
    assert_eq!(handled, 2000);
    Ok(())
}

#[tokio::test]
async fn messages_that_no_consumer_would_take_are_not_in_the_way() -> TestResult {
    let (broker, client) = frozen().await?;
    let [unread, filtered] = [client.queue(NONE).await?, client.queue(NONE).await?];
    let retrying = client.queue(json!({ "x-retry-delays": "1h" })).await?;
    let stream = client.queue(json!({ "x-queue-type": "stream" })).await?;
    for queue in [&unread, &filtered, &retrying, &stream] {
        client.put(queue, "a").await?;
    }
    client.reject_next(&retrying, true).await?;
    let consumer = client.with_prefetch(10).await?;
    let _filtering = consumer.consume(&filtered, json!({ "x-filter-jms-selector": "colour = 'red'" })).await?;
    let _at_the_end = consumer.consume(&stream, NONE).await?;
    Ok(broker.idle().await?)
}

#[tokio::test]
async fn it_names_the_queues_that_are_in_the_way() -> TestResult {
    for (arguments, ready) in [(NONE, 2), (json!({ "x-queue-type": "stream" }), 3)] {
        let (broker, client) = frozen().await?;
        let queue = client.queue(arguments).await?;
        let consumer = client.with_prefetch(1).await?;
        let _inbox = consumer.consume(&queue, NONE).await?;
        client.put(&queue, "abc").await?;
        let reason = broker.idle_within(Duration::ZERO).await.unwrap_err().to_string();
        let expected = format!("queue '{queue}' in vhost '/' has 1 unacknowledged, {ready} ready and 1 consumers");
        assert_eq!(reason, format!("the broker is not idle: {expected}"));
    }
    Ok(())
}
