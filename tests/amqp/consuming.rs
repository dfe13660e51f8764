//! Taking messages, and settling them.

use lapin::options::*;

use crate::method;
use crate::support::*;

#[tokio::test]
async fn get_takes_one_message_and_counts_the_rest() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    assert!(client.basic_get(queue.as_str().into(), Default::default()).await?.is_none());
    client.put(&queue, "abc").await?;
    let got = client.basic_get(queue.as_str().into(), Default::default()).await?.unwrap();
    assert_eq!((got.data.as_slice(), got.message_count, got.delivery_tag, got.redelivered), (&b"a"[..], 2, 1, false));
    Ok(())
}

#[tokio::test]
async fn what_is_unacknowledged_when_a_channel_closes_returns_to_its_place() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, reader) = (client.queue(NONE).await?, client.with_prefetch(4).await?);
    client.put(&queue, "abcdef").await?;
    let mut inbox = reader.consume(&queue, NONE).await?;
    let held = inbox.take(4).await?;
    reader.cancel(&inbox).await?;
    held[1].ack(Default::default()).await?;
    reader.close_channel().await?;

    eventually(5, async || client.depth(&queue).await).await?;
    let again = client.drain(&queue).await?;
    assert_eq!(letters(&again), "acdef");
    assert_eq!(again.iter().map(|m| m.redelivered).collect::<Vec<_>>(), [true, true, true, false, false]);
    Ok(())
}

#[tokio::test]
async fn a_dropped_socket_returns_its_messages() -> TestResult {
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    Wire::open(broker.url()).await?.call(&method!(1, Basic basic::Get { queue: queue.as_str().into() })).await?;
    assert!(client.get(&queue).await?.redelivered);
    Ok(())
}

#[tokio::test]
async fn requeued_messages_return_to_their_places_in_whatever_order_they_come() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abcd").await?;
    let held = [client.get(&queue).await?, client.get(&queue).await?, client.get(&queue).await?];
    for index in [2, 0, 1] {
        held[index].reject(BasicRejectOptions { requeue: true }).await?;
    }
    assert_eq!(client.contents(&queue).await?, "abcd");
    Ok(())
}

#[tokio::test]
async fn multiple_settles_everything_up_to_the_tag_across_queues() -> TestResult {
    let (_broker, client) = start().await?;
    let (one, two) = (client.queue(NONE).await?, client.queue(NONE).await?);
    client.put(&one, "ace").await?;
    client.put(&two, "bdf").await?;
    for queue in [&one, &two].repeat(3) {
        client.get(queue).await?;
    }
    client.basic_ack(2, BasicAckOptions { multiple: true }).await?;
    client.basic_nack(3, BasicNackOptions { multiple: true, requeue: false }).await?;
    client.basic_nack(5, BasicNackOptions { multiple: true, requeue: true }).await?;
    assert_eq!([client.contents(&one).await?, client.contents(&two).await?], ["e", "d"]);
    client.basic_recover(BasicRecoverOptions { requeue: true }).await?;
    assert_eq!([client.contents(&one).await?, client.contents(&two).await?], ["", "f"]);
    Ok(())
}

#[tokio::test]
async fn a_no_ack_consumer_takes_messages_for_good_and_ignores_prefetch() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, reader) = (client.queue(NONE).await?, client.with_prefetch(1).await?);
    client.put(&queue, "abc").await?;
    let options = BasicConsumeOptions { no_ack: true, ..Default::default() };
    assert_eq!(reader.consume_with(&queue, options, NONE).await?.letters(3).await?, "abc");
    reader.close_channel().await?;
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_cancelled_consumer_gets_no_more_and_keeps_what_it_holds() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue, "a").await?;
    let held = inbox.next().await?;
    client.cancel(&inbox).await?;
    client.put(&queue, "b").await?;
    assert_eq!(client.contents(&queue).await?, "b");
    held.ack(Default::default()).await?;
    client.round_trip().await
}

#[tokio::test]
async fn deleting_a_queue_cancels_its_consumers_whose_acks_are_then_harmless() -> TestResult {
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "a").await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    let held = inbox.next().await?;
    broker.client().await?.delete(&queue).await?;
    inbox.cancelled().await?;
    held.ack(Default::default()).await?;
    client.round_trip().await
}

#[tokio::test]
async fn an_exclusive_consumer_is_the_only_one() -> TestResult {
    let (_broker, client) = start().await?;
    let (shared, taken) = (client.queue(NONE).await?, client.queue(NONE).await?);
    let exclusive = BasicConsumeOptions { exclusive: true, ..Default::default() };
    let _inboxes = (client.consume(&shared, NONE).await?, client.consume_with(&taken, exclusive, NONE).await?);
    assert_refused(client.channel().await?.consume_with(&shared, exclusive, NONE).await, 403, "in exclusive use");
    assert_refused(client.channel().await?.consume(&taken, NONE).await, 403, "in exclusive use");
    Ok(())
}

#[tokio::test]
async fn a_delivery_held_past_the_timeout_closes_its_channel_and_returns() -> TestResult {
    let by_argument = json!({ "x-consumer-timeout": 10 * MINUTE_MS });
    for (setting, of_queue, of_consumer) in
        [("10m", NONE, NONE), ("30m", by_argument.clone(), NONE), ("30m", NONE, by_argument.clone())]
    {
        let (broker, client) = frozen_with(&[("consumer_timeout", setting)]).await?;
        let (queue, reader) = (client.queue(of_queue).await?, client.channel().await?);
        client.put(&queue, "a").await?;
        let mut inbox = reader.consume(&queue, of_consumer).await?;
        inbox.next().await?;
        assert_ready_after(&broker, 10 * MINUTE, &client, &queue, 1).await?;
        assert_refused(inbox.next().await, 406, "delivery acknowledgement on channel 2 timed out");
        assert!(client.get(&queue).await?.redelivered);
    }
    Ok(())
}
