//! A message's deadline is fixed when it is enqueued, whatever the policies do later.

use anyhow::Result;
use lapin::BasicProperties;
use lapin::options::*;
use rustix::process::Signal;
use serde_json::Value;

use crate::api::*;
use crate::support::*;

fn kinds() -> [Value; 3] {
    [of_type("classic"), of_type("quorum"), json!({ "x-max-priority": 9 })]
}

fn time_to_live(ttl: Option<u64>) -> Value {
    ttl.map_or(NONE, |ttl| json!({ "message-ttl": ttl }))
}

/// A new queue whose name begins with `prefix`, and the queue that gets its dead letters.
async fn mortal_queue(client: &Client, prefix: &str, arguments: Value) -> Result<(String, String)> {
    let (queue, dead) = (unique(prefix), client.queue(NONE).await?);
    client.declare(&queue, QueueDeclareOptions::durable(), merged(arguments, dead_letter_to(&dead))).await?;
    Ok((queue, dead))
}

/// Returns once every message that was enqueued with 1 ms to live is past its deadline.
async fn outlive_a_millisecond(client: &Client) -> TestResult {
    let (witness, dead) = mortal_queue(client, "witness", json!({ "x-message-ttl": 1 })).await?;
    client.put(&witness, "w").await?;
    client.get(&dead).await.map(drop)
}

/// Consumes the whole queue, which must come to hold `count` numbered messages, and sorts them.
async fn sorted_numbers(client: &Client, queue: &str, count: usize) -> Result<Vec<u32>> {
    let mut numbers = client.numbers(queue, count, NONE).await?;
    eventually(0, async || client.depth(queue).await).await?;
    numbers.sort_unstable();
    Ok(numbers)
}

#[tokio::test]
async fn each_part_of_a_paged_backlog_keeps_the_time_to_live_that_it_arrived_under() -> TestResult {
    const EACH: u32 = 30;
    // Only a head expires, and the first part never does, so the later ones wait for the consumer.
    let periods = [None, Some(1), Some(HOUR_MS), Some(1), None, Some(0), Some(HOUR_MS), None, Some(1)];
    let (doomed, spared): (Vec<u32>, Vec<u32>) = (0..periods.len() as u32 * EACH)
        .partition(|number| periods[(number / EACH) as usize].is_some_and(|ttl| ttl <= 1));
    for signal in [None, Some(Signal::TERM), Some(Signal::KILL)] {
        let (mut broker, mut api) = managed(SHORT_OF_MEMORY).await?;
        let (mut client, mut queues) = (api.connect().await?, Vec::new());
        for kind in kinds() {
            queues.push(mortal_queue(&client, "backlog", kind).await?);
        }
        for (ttl, period) in periods.into_iter().zip(0..) {
            if period > 0 {
                api.set_policy("backlog", time_to_live(ttl)).await?;
            }
            // These fall between a change and the first message under it.
            if let Some(signal) = signal.filter(|_| period == 4 || period == 8) {
                (api, client) = restarted(&mut broker, signal).await?;
            }
            let (first, middle, end) = (period * EACH, period * EACH + EACH / 2, (period + 1) * EACH);
            for (queue, _) in &queues {
                client.fill(queue, first..middle, persistent()).await?;
                client.fill(queue, middle..end, persistent().with_priority(7)).await?;
            }
        }
        outlive_a_millisecond(&client).await?;
        for (queue, dead) in &queues {
            let figures = api.queue(queue).await?;
            assert_eq!(figures["messages"], doomed.len() + spared.len(), "{signal:?}: {figures}");
            eventually(true, async || Ok(api.queue(queue).await?["messages_ram"] != figures["messages"])).await?;
            assert_eq!(sorted_numbers(&client, queue, spared.len()).await?, spared, "{signal:?}");
            assert_eq!(sorted_numbers(&client, dead, doomed.len()).await?, doomed, "{signal:?}");
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_message_that_is_requeued_after_a_change_keeps_its_deadline() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let requeues_at_the_back = merged(of_type("quorum"), json!({ "x-delivery-limit": -1 }));
    let retries = json!({ "x-retry-delays": [MINUTE_MS] });
    for (before, after) in [
        (None, Some(MINUTE_MS)),
        (Some(HOUR_MS), Some(MINUTE_MS)),
        (Some(MINUTE_MS), Some(HOUR_MS)),
        (Some(MINUTE_MS), None),
    ] {
        let (prefix, mut held) = (unique("held"), Vec::new());
        if before.is_some() {
            api.set_policy(&prefix, time_to_live(before)).await?;
        }
        for kind in kinds().into_iter().chain([requeues_at_the_back.clone(), retries.clone()]) {
            let (queue, dead) = mortal_queue(&client, &prefix, kind).await?;
            let mut inbox = client.consume(&queue, NONE).await?;
            client.put(&queue, "a").await?;
            held.push((inbox.next().await?, inbox, dead));
        }
        api.set_policy(&prefix, time_to_live(after)).await?;
        broker.advance(MINUTE).await?;
        for (message, ..) in &held {
            message.reject(BasicRejectOptions { requeue: true }).await?;
        }
        client.round_trip().await?;
        // For the queue that delays its retries.
        broker.advance(MINUTE).await?;
        for (_, mut inbox, dead) in held {
            if before == Some(MINUTE_MS) {
                assert_eq!(deaths(&client.get(&dead).await?)[0][1], "expired");
            } else {
                assert!(inbox.next().await?.redelivered);
            }
        }
    }
    Ok(())
}

#[tokio::test]
async fn no_way_of_lowering_the_time_to_live_empties_a_backlog() -> TestResult {
    let (broker, api, client) = managed_frozen(SHORT_OF_MEMORY).await?;
    for list in ["policies", "operator-policies"] {
        let (queue, dead) = mortal_queue(&client, "backlog", json!({ "x-message-ttl": HOUR_MS })).await?;
        api.set_policy(&queue, time_to_live(Some(2 * HOUR_MS))).await?;
        client.fill(&queue, 0..200, BasicProperties::default()).await?;
        let stricter = json!({ "pattern": queue, "priority": 1, "definition": time_to_live(Some(MINUTE_MS)) });
        api.put(&format!("{list}/%2F/stricter"), stricter).await?;
        client.fill(&queue, 200..210, BasicProperties::default()).await?;
        broker.advance(HOUR - TICK).await?;
        assert_eq!(client.numbers(&queue, 200, NONE).await?, Vec::from_iter(0..200), "{list}");
        assert_eq!(client.numbers(&dead, 10, NONE).await?, Vec::from_iter(200..210), "{list}");
    }
    Ok(())
}

#[tokio::test]
async fn a_queue_that_expires_first_sends_on_the_messages_whose_time_is_up() -> TestResult {
    const COUNT: u32 = 300;
    let (broker, api, client) = managed_frozen(SHORT_OF_MEMORY).await?;
    for kind in kinds() {
        let (queue, dead) = mortal_queue(&client, "idle", merged(kind, json!({ "x-message-ttl": HOUR_MS }))).await?;
        api.set_policy(&queue, json!({ "expires": HOUR_MS })).await?;
        // The queue's time is up this much sooner than theirs, which is little enough for it to wait.
        broker.advance(200 * TICK).await?;
        client.fill(&queue, 0..COUNT, persistent()).await?;
        let state = async || Ok((api.has_queue(&queue).await?, client.depth(&dead).await?));
        assert_changes_after(&broker, HOUR, [(true, 0), (false, COUNT)], state).await?;
        assert_eq!(client.numbers(&dead, COUNT as usize, NONE).await?, Vec::from_iter(0..COUNT));
    }
    Ok(())
}

#[tokio::test]
async fn a_queue_that_expires_does_not_wait_for_a_message_with_long_to_live() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let (queue, dead) = mortal_queue(&client, "idle", json!({ "x-message-ttl": HOUR_MS })).await?;
    client.put_with(&queue, "a", persistent().with_expiration((MINUTE_MS + 200).to_string().into())).await?;
    client.put(&queue, "b").await?;
    api.set_policy(&queue, json!({ "expires": MINUTE_MS })).await?;
    assert_changes_after(&broker, MINUTE + 200 * TICK, [true, false], async || api.has_queue(&queue).await).await?;
    assert_eq!(client.contents(&dead).await?, "a");
    Ok(())
}
