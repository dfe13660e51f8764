//! Crashing and resetting.

use super::*;

#[tokio::test]
async fn a_crash_keeps_what_is_durable_and_marks_it_and_loses_the_rest() -> TestResult {
    let (broker, client) = frozen().await?;
    let durable = client.queue(NONE).await?;
    let transient = client.queue_with(QueueDeclareOptions::default(), NONE).await?;
    client.put(&durable, "abc").await?;
    client.put_with(&durable, "t", Default::default()).await?;
    ack(&client.get(&durable).await?).await?;
    let _held = client.get(&durable).await?;
    broker.crash().await?;
    assert_cut(&client).await?;

    let client = connect(&broker).await?;
    let kept = client.drain(&durable).await?;
    assert_eq!(letters(&kept), "bc");
    assert!(kept.iter().all(|message| message.redelivered));
    assert!(!client.has_queue(&transient).await?);
    Ok(())
}

#[tokio::test]
async fn a_crash_does_not_settle_held_messages_as_a_closing_channel_would() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(json!({ "x-retry-delays": "1h", "x-delivery-limit": 0 })).await?;
    client.put(&queue, "a").await?;
    let _held = client.get(&queue).await?;
    broker.crash().await?;
    assert_eq!(connect(&broker).await?.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn the_clock_the_faults_and_the_record_outlast_crashes() -> TestResult {
    let (broker, client) = frozen_with(&[("memory_budget", "256KiB")]).await?;
    let dead = client.queue(NONE).await?;
    let queue = client.queue(merged(dead_letter_to(&dead), json!({ "x-message-ttl": 3 * HOUR_MS }))).await?;
    client.fill(&queue, 0..2000, persistent()).await?;
    broker.inject(Fault::nack().count(1)).await?;
    for expected in [0, 0, 2000] {
        broker.crash().await?;
        broker.advance(HOUR).await?;
        assert_eq!(connect(&broker).await?.depth(&dead).await?, expected);
    }
    assert_eq!(broker.published().await?.len(), 2000);
    assert_eq!(connect(&broker).await?.offer(&queue, "ab", persistent()).await?, "b");
    Ok(())
}

#[tokio::test]
async fn a_reset_goes_back_to_the_definitions_that_were_read_at_the_start() -> TestResult {
    let file = tempfile::NamedTempFile::new()?;
    let definitions = json!({
        "users": [{ "name": "app", "password": "secret", "tags": [] }],
        "queues": [{ "name": "orders", "vhost": "/", "durable": true }],
    });
    std::fs::write(&file, definitions.to_string())?;
    let (broker, client) = frozen_with(&[("load_definitions", &file.path().to_string_lossy())]).await?;
    drop(file);
    let start = broker.now().await?;
    let added = client.queue(NONE).await?;
    client.put("orders", "a").await?;
    broker.advance(24 * HOUR).await?;
    broker.inject(Fault::nack()).await?;
    broker.block().await?;
    broker.reset().await?;
    assert_cut(&client).await?;

    assert!(broker.published().await?.is_empty() && broker.now().await? < start + HOUR);
    let client = connect(&broker).await?;
    client.put("orders", "b").await?;
    assert_eq!(client.contents("orders").await?, "b");
    assert!(!client.has_queue(&added).await?);
    Ok(())
}

#[tokio::test]
async fn no_confirmed_message_is_lost_in_crashes_under_load() -> TestResult {
    let broker = TestBroker::start()?;
    let queue = connect(&broker).await?.queue(NONE).await?;
    let mut confirmed = Vec::new();
    let mut next = 0;
    for _ in 0..10 {
        let client = connect(&broker).await?;
        let (running, is_running) = tokio::sync::oneshot::channel();
        let mut running = Some(running);
        let publish_until_cut = async {
            while client.fill(&queue, next..next + 20, persistent()).await.is_ok() {
                confirmed.extend(next..next + 20);
                next += 20;
                running.take().map(|running| running.send(()));
            }
            next += 20;
        };
        let ((), crashed) =
            tokio::join!(publish_until_cut, async { anyhow::Ok(is_running.await.map(|()| broker.crash())?.await?) });
        crashed?;
    }
    let kept: Vec<_> = connect(&broker).await?.drain(&queue).await?.iter().map(number_of).collect();
    assert!(kept.is_sorted() && confirmed.iter().all(|number| kept.binary_search(number).is_ok()));
    Ok(())
}
