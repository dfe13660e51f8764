//! The dead letters that an `at-least-once` queue keeps until their targets take them.

use std::time::Duration;

use anyhow::Result;
use lapin::options::*;
use rustix::process::Signal;
use serde_json::Value;

use crate::api::*;
use crate::support::*;

/// The usual pause between two attempts to send them.
pub const RETRY_INTERVAL: Duration = Duration::from_secs(2);

/// Publishes the letters, and rejects them all with one nack.
async fn kill(client: &Client, queue: &str, letters: &str) -> TestResult {
    client.put(queue, letters).await?;
    let mut inbox = client.consume(queue, NONE).await?;
    let last = inbox.take(letters.len()).await?.pop().unwrap();
    last.nack(BasicNackOptions { multiple: true, requeue: false }).await?;
    client.cancel(&inbox).await
}

/// `[messages, messages_ready, messages_dlx]`.
async fn counts(api: &Api, queue: &str) -> Result<Value> {
    let figures = api.queue(queue).await?;
    Ok(json!([figures["messages"], figures["messages_ready"], figures["messages_dlx"]]))
}

async fn declare(client: &Client, queue: &str) -> TestResult {
    client.declare(queue, QueueDeclareOptions::durable(), NONE).await.map(drop)
}

#[tokio::test]
async fn they_count_toward_the_length_and_as_messages_until_they_are_sent() -> TestResult {
    for signal in [Signal::TERM, Signal::KILL] {
        let (mut broker, api) = managed(&[]).await?;
        let (client, mut queues) = (api.connect().await?, Vec::new());
        for limit in ["x-max-length", "x-max-length-bytes"] {
            let queue = client.queue(merged(keeping_for("dead"), json!({ limit: 3 }))).await?;
            kill(&client, &queue, "ab").await?;
            // A quorum queue takes one message more than its limit.
            assert_eq!(client.offer(&queue, "cdef", persistent()).await?, "cd", "{limit}");
            assert_eq!(counts(&api, &queue).await?, json!([4, 2, 2]));
            queues.push(queue);
        }
        let (api, client) = restarted(&mut broker, signal).await?;
        for queue in &queues {
            assert_eq!(counts(&api, queue).await?, json!([4, 2, 2]));
            assert_eq!(client.offer(queue, "e", persistent()).await?, "");
        }
        declare(&client, "dead").await?;
        let (api, client) = restarted(&mut broker, signal).await?;
        for queue in &queues {
            eventually(json!([2, 2, 0]), async || counts(&api, queue).await).await?;
            assert_eq!(client.offer(queue, "efg", persistent()).await?, "ef");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_queue_that_keeps_them_is_not_empty_and_a_delete_takes_them_along() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let queue = client.queue(keeping_for("dead")).await?;
    kill(&client, &queue, "ab").await?;
    let if_empty = QueueDeleteOptions { if_empty: true, ..Default::default() };
    assert_refused(client.channel().await?.queue_delete(queue.as_str().into(), if_empty).await, 406, "not empty");
    api.call("DELETE", &format!("queues/%2F/{queue}?if-empty=true"), NONE).await?.assert_refused(400, "not empty");

    client.delete(&queue).await?;
    client.declare(&queue, QueueDeclareOptions::durable(), keeping_for("dead")).await?;
    kill(&client, &queue, "c").await?;
    declare(&client, "dead").await?;
    let (api, client) = restarted(&mut broker, Signal::KILL).await?;
    eventually(json!([0, 0, 0]), async || counts(&api, &queue).await).await?;
    assert_eq!(client.contents("dead").await?, "c");
    client.queue_delete(queue.as_str().into(), if_empty).await?;
    Ok(())
}

#[tokio::test]
async fn a_purge_leaves_them() -> TestResult {
    let (mut broker, api) = managed(SHORT_OF_MEMORY).await?;
    let client = api.connect().await?;
    let queue = client.queue(keeping_for("dead")).await?;
    kill(&client, &queue, "ab").await?;
    client.fill(&queue, 0..200, persistent()).await?;
    assert_eq!(client.purge(&queue).await?, 200);
    assert_eq!(counts(&api, &queue).await?, json!([2, 0, 2]));
    declare(&client, "dead").await?;
    let (api, client) = restarted(&mut broker, Signal::KILL).await?;
    eventually(json!([0, 0, 0]), async || counts(&api, &queue).await).await?;
    assert_eq!(client.contents("dead").await?, "ab");
    Ok(())
}

#[tokio::test]
async fn a_paged_backlog_of_them_goes_on_in_order_and_once_when_the_target_appears() -> TestResult {
    const COUNT: u32 = 600;
    for signal in [None, Some(Signal::KILL)] {
        let (mut broker, mut api) = managed(SHORT_OF_MEMORY).await?;
        let mut client = api.connect().await?;
        let queue = client.queue(merged(keeping_for("dead"), json!({ "x-message-ttl": 0 }))).await?;
        // Few enough at a time that each has been tried by the time of its confirm.
        for first in (0..COUNT).step_by(20) {
            client.fill(&queue, first..first + 20, persistent()).await?;
        }
        eventually(json!([COUNT, 0, COUNT]), async || counts(&api, &queue).await).await?;
        declare(&client, "dead").await?;
        if let Some(signal) = signal {
            (api, _) = restarted(&mut broker, signal).await?;
        }
        eventually(json!([0, 0, 0]), async || counts(&api, &queue).await).await?;

        (api, client) = restarted(&mut broker, Signal::KILL).await?;
        eventually(json!([0, 0, 0]), async || counts(&api, &queue).await).await?;
        let messages = client.consume("dead", NONE).await?.take(COUNT as usize).await?;
        assert!(messages.iter().map(number_of).eq(0..COUNT), "{signal:?}");
        assert!(messages.iter().all(|message| deaths(message) == json!([[queue, "expired", 1]])));
        assert_eq!(api.queue("dead").await?["messages"], COUNT);
    }
    Ok(())
}

#[tokio::test]
async fn a_full_target_gets_them_in_order_as_it_has_room_and_the_other_targets_only_once() -> TestResult {
    let (mut broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let roomy = client.bound("amq.direct", "dead").await?;
    let narrow = client.queue(json!({ "x-max-length": 2, "x-overflow": "reject-publish" })).await?;
    client.bind(&narrow, "amq.direct", "dead", NONE).await?;
    let queue = client.queue(merged(keeping_for("dead"), json!({ "x-dead-letter-exchange": "amq.direct" }))).await?;
    kill(&client, &queue, "abcdef").await?;
    eventually(json!([4, 0, 4]), async || counts(&api, &queue).await).await?;

    let mut taken = String::new();
    for (signal, still_kept) in [(Signal::KILL, 3), (Signal::TERM, 2), (Signal::KILL, 1)] {
        let client = broker.client().await?;
        let message = client.get(&narrow).await?;
        taken += str::from_utf8(&message.data)?;
        message.ack(Default::default()).await?;
        client.sync().await?;
        let (api, _) = restarted(&mut broker, signal).await?;
        eventually(json!([still_kept, 0, still_kept]), async || counts(&api, &queue).await).await?;
    }
    let (api, client) = (Api::of(&broker).await?, broker.client().await?);
    taken += &client.consume(&narrow, NONE).await?.letters(3).await?;
    assert_eq!(taken, "abcdef");
    eventually(json!([0, 0, 0]), async || counts(&api, &queue).await).await?;
    assert_eq!(api.queue(&narrow).await?["messages"], 3);
    assert_eq!(client.contents(&roomy).await?, "abcdef");
    Ok(())
}

#[tokio::test]
async fn a_short_target_gets_them_as_fast_as_it_is_drained() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let narrow = client.queue(json!({ "x-max-length": 1, "x-overflow": "reject-publish" })).await?;
    let queue = client.queue(keeping_for(&narrow)).await?;
    kill(&client, &queue, &"a".repeat(100)).await?;
    assert_eq!(client.contents(&narrow).await?, "a");
    assert_ready_after(&broker, RETRY_INTERVAL, &client, &narrow, 1).await?;
    // Once one has been sent, the rest do not wait for the usual pause.
    for taken in 1..100 {
        assert_eq!(client.contents(&narrow).await?, "a", "after {taken} letters");
        broker.advance(10 * TICK).await?;
    }
    assert_eq!(counts(&api, &queue).await?, json!([0, 0, 0]));
    Ok(())
}

#[tokio::test]
async fn they_follow_a_policy_to_a_new_target_and_their_queue_expires_only_then() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let (queue, dead) = (client.queue(of_type("quorum")).await?, client.bound("amq.fanout", "").await?);
    let keeping = |exchange: &str, expires: u64| {
        let strategy = json!({ "dead-letter-strategy": "at-least-once", "overflow": "reject-publish" });
        merged(strategy, json!({ "dead-letter-exchange": exchange, "expires": expires }))
    };
    api.set_policy(&queue, keeping("missing", HOUR_MS)).await?;
    kill(&client, &queue, "ab").await?;
    api.set_policy(&queue, keeping("missing", MINUTE_MS)).await?;
    broker.advance(24 * HOUR).await?;
    assert_eq!(counts(&api, &queue).await?, json!([2, 0, 2]));

    api.set_policy(&queue, keeping("amq.fanout", MINUTE_MS)).await?;
    broker.advance(MINUTE).await?;
    assert!(!api.has_queue(&queue).await?);
    let mut letters = client.contents(&dead).await?.into_bytes();
    letters.sort_unstable();
    assert_eq!(letters, b"ab");
    Ok(())
}
