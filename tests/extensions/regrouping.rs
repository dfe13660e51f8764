//! Each group stays in order when a policy switches groups on or changes their header.

use lapin::BasicProperties;
use lapin::options::*;

use crate::*;

/// A queue's arguments, and whether it is grouped by the header `old` before the change.
fn cases() -> impl Iterator<Item = (Value, bool)> {
    [NONE, json!({ "x-queue-type": "quorum" }), json!({ "x-max-priority": 3 })]
        .into_iter()
        .flat_map(|kind| [(kind.clone(), false), (kind, true)])
}

/// A new queue that is grouped by the header `old`, or not at all.
async fn queue_before(broker: &impl CtlTarget, client: &Client, arguments: Value, is_grouped: bool) -> Result<String> {
    let queue = client.queue(arguments).await?;
    if is_grouped {
        group_by(broker, &queue, "old")?;
    }
    Ok(queue)
}

fn group_by(broker: &impl CtlTarget, queue: &str, header: &str) -> TestResult {
    set_policy(broker, queue, json!({ "message-groups": true, "group-header": header }))
}

/// A message that is alone in its group by the header `old`.
fn in_group(new: impl Into<Value>) -> BasicProperties {
    with_headers(json!({ "old": unique("alone"), "new": new.into() }))
}

async fn put_group(client: &Client, queue: &str, group: &str, letters: &str) -> TestResult {
    for letter in letters.chars() {
        client.put_with(queue, &letter.to_string(), in_group(group)).await?;
    }
    Ok(())
}

/// Asserts that nothing else is due to `inbox`, since a new message with no group comes first.
async fn assert_held_up(client: &Client, queue: &str, inbox: &mut Inbox) -> TestResult {
    client.put(queue, ".").await?;
    let message = inbox.next().await?;
    assert_eq!(letters(std::slice::from_ref(&message)), ".");
    message.ack(Default::default()).await?;
    client.round_trip().await
}

#[tokio::test]
async fn a_group_waits_for_all_its_unacknowledged_messages_wherever_they_are() -> TestResult {
    let (broker, client) = crashable().await?;
    for (kind, was_grouped) in cases() {
        let queue = queue_before(&broker, &client, kind, was_grouped).await?;
        put_group(&client, &queue, "one", "abcd").await?;
        put_group(&client, &queue, "two", "m").await?;
        let (getter, consumer, transacted) =
            (broker.client().await?, broker.client().await?.with_prefetch(1).await?, client.plain_channel().await?);
        let got = getter.get(&queue).await?;
        let mut cancelled = consumer.consume(&queue, NONE).await?;
        cancelled.next().await?;
        consumer.cancel(&cancelled).await?;
        transacted.tx_select().await?;
        transacted.get(&queue).await?.ack(Default::default()).await?;
        transacted.round_trip().await?;

        group_by(&broker, &queue, "new")?;
        let mut inbox = client.consume(&queue, NONE).await?;
        assert_eq!(inbox.letters(1).await?, "m");
        consumer.close_channel().await?;
        assert_held_up(&client, &queue, &mut inbox).await?;
        transacted.tx_commit().await?;
        assert_held_up(&client, &queue, &mut inbox).await?;
        got.reject(BasicRejectOptions { requeue: true }).await?;
        for letter in [b"a", b"b", b"d"] {
            let message = inbox.next().await?;
            assert_eq!(message.data, letter);
            assert_held_up(&client, &queue, &mut inbox).await?;
            message.ack(Default::default()).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_message_that_returns_after_the_change_stays_behind_an_older_one_that_returned_before() -> TestResult {
    let (broker, client) = crashable().await?;
    for (kind, was_grouped) in cases() {
        let queue = queue_before(&broker, &client, kind, was_grouped).await?;
        put_group(&client, &queue, "one", "abc").await?;
        let (older, newer) = (client.get(&queue).await?, client.get(&queue).await?);
        older.reject(BasicRejectOptions { requeue: true }).await?;
        client.round_trip().await?;
        group_by(&broker, &queue, "new")?;
        newer.reject(BasicRejectOptions { requeue: true }).await?;
        assert_eq!(client.contents(&queue).await?, "abc");
    }
    Ok(())
}

#[tokio::test]
async fn a_message_that_returns_after_the_change_goes_before_a_newer_one_of_another_priority() -> TestResult {
    let (broker, client) = crashable().await?;
    for (older, newer) in [(0, 1), (1, 0)] {
        let queue = client.queue(json!({ "x-max-priority": 1 })).await?;
        client.put_with(&queue, "a", in_group("one").with_priority(older)).await?;
        let held = client.get(&queue).await?;
        client.put_with(&queue, "b", in_group("one").with_priority(newer)).await?;
        group_by(&broker, &queue, "new")?;
        assert_eq!(client.contents(&queue).await?, "");
        held.reject(BasicRejectOptions { requeue: true }).await?;
        assert_eq!(client.contents(&queue).await?, "ab");
    }
    Ok(())
}

#[tokio::test]
async fn a_group_waits_for_a_retry_from_before_the_change_even_after_a_crash() -> TestResult {
    let (mut broker, client) = crashable().await?;
    let mut queues = Vec::new();
    for (kind, was_grouped) in cases() {
        let queue =
            queue_before(&broker, &client, merged(kind, json!({ "x-retry-delays": [HOUR_MS] })), was_grouped).await?;
        put_group(&client, &queue, "one", "ab").await?;
        client.reject_next(&queue, true).await?;
        client.round_trip().await?;
        group_by(&broker, &queue, "new")?;
        let mut inbox = client.consume(&queue, NONE).await?;
        assert_held_up(&client, &queue, &mut inbox).await?;
        queues.push(queue);
    }
    client.sync().await?;

    let client = broker.crash().await?;
    for queue in queues {
        let mut inbox = client.consume(&queue, NONE).await?;
        assert_held_up(&client, &queue, &mut inbox).await?;
        assert_eq!(client.purge(&queue).await?, 2);
        put_group(&client, &queue, "one", "c").await?;
        assert_eq!(inbox.letters(1).await?, "c");
    }
    Ok(())
}

#[tokio::test]
async fn a_paged_backlog_with_messages_out_and_waiting_is_then_served_in_order() -> TestResult {
    const GROUPS: u32 = 5;
    const COUNT: u32 = 150;
    let (broker, client) = frozen_with(&[("memory_budget", "32KiB")]).await?;
    let mut random = fastrand::Rng::with_seed(7);
    for (kind, was_grouped) in cases() {
        let retries = json!({ "x-retry-delays": [HOUR_MS], "x-delayed-retry-type": "failed" });
        let queue = queue_before(&broker, &client, merged(kind, retries), was_grouped).await?;
        for number in 0..COUNT {
            client.fill(&queue, number..number + 1, in_group(number % GROUPS)).await?;
        }
        let early = client.with_prefetch(100).await?;
        let mut inbox = early.consume(&queue, NONE).await?;
        let mut held = inbox.take(100).await?;
        early.cancel(&inbox).await?;
        random.shuffle(&mut held);
        for message in held.drain(..30) {
            message.reject(BasicRejectOptions { requeue: true }).await?;
        }
        early.round_trip().await?;

        group_by(&broker, &queue, "new")?;
        let mut inbox = client.consume(&queue, NONE).await?;
        for message in held.drain(..40) {
            message.nack(BasicNackOptions { multiple: false, requeue: true }).await?;
        }
        early.close_channel().await?;
        broker.advance(HOUR).await?;
        // One of each group is taken before any is acknowledged, so a second of one group would show.
        for round in 0..COUNT / GROUPS {
            let messages = inbox.take(GROUPS as usize).await?;
            let mut numbers: Vec<_> = messages.iter().map(number_of).collect();
            numbers.sort_unstable();
            assert_eq!(numbers, Vec::from_iter(round * GROUPS..(round + 1) * GROUPS), "grouped before: {was_grouped}");
            messages[GROUPS as usize - 1].ack(BasicAckOptions { multiple: true }).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn messages_of_different_priorities_come_back_in_the_order_of_their_arrival() -> TestResult {
    let (broker, client) = crashable().await?;
    for kind in [json!({ "x-max-priority": 5 }), json!({ "x-queue-type": "quorum" })] {
        let queue = client.queue(kind).await?;
        let (mut inbox, mut held) = (client.consume(&queue, NONE).await?, Vec::new());
        for (letter, priority) in [("a", 0), ("b", 5), ("c", 0), ("d", 5)] {
            client.put_with(&queue, letter, in_group("one").with_priority(priority)).await?;
            held.push(inbox.next().await?);
        }
        group_by(&broker, &queue, "new")?;
        put_group(&client, &queue, "one", "e").await?;
        held[3].nack(BasicNackOptions { multiple: true, requeue: true }).await?;
        for letter in ["a", "b", "c", "d", "e"] {
            let message = inbox.next().await?;
            assert_eq!(message.data, letter.as_bytes());
            message.ack(Default::default()).await?;
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_message_that_only_the_old_header_held_up_is_released() -> TestResult {
    let (broker, client) = crashable().await?;
    for after in [json!({ "message-groups": true, "group-header": "new" }), json!({ "message-groups": false })] {
        let queue = queue_before(&broker, &client, NONE, true).await?;
        for letter in ["a", "b"] {
            client.put_with(&queue, letter, with_headers(json!({ "old": 1, "new": letter }))).await?;
        }
        let mut inbox = client.consume(&queue, NONE).await?;
        assert_eq!(inbox.letters(1).await?, "a");
        assert_held_up(&client, &queue, &mut inbox).await?;
        set_policy(&broker, &queue, after)?;
        assert_eq!(inbox.letters(1).await?, "b");
    }
    Ok(())
}
