//! Which consumer gets a message, and when.

use lapin::options::*;

use crate::method;
use crate::support::*;

#[tokio::test]
async fn consumers_take_turns() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let (mut first, mut second) = (client.consume(&queue, NONE).await?, client.consume(&queue, NONE).await?);
    client.put(&queue, "abcdef").await?;
    assert_eq!([first.letters(3).await?, second.letters(3).await?], ["ace", "bdf"]);
    Ok(())
}

#[tokio::test]
async fn prefetch_limits_each_consumer_until_it_acknowledges() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, reader) = (client.queue(NONE).await?, client.with_prefetch(2).await?);
    client.put(&queue, "abcdef").await?;
    let mut first = reader.consume(&queue, NONE).await?;
    let held = first.take(2).await?;
    let mut second = reader.consume(&queue, NONE).await?;
    assert_eq!((second.letters(2).await?.as_str(), client.depth(&queue).await?), ("cd", 2));
    held[1].ack(Default::default()).await?;
    assert_eq!((first.letters(1).await?.as_str(), client.depth(&queue).await?), ("e", 1));
    Ok(())
}

#[tokio::test]
async fn a_global_prefetch_is_shared_across_queues_and_can_be_raised() -> TestResult {
    let (_broker, client) = start().await?;
    let (one, two) = (client.queue(NONE).await?, client.queue(NONE).await?);
    client.put(&one, "ab").await?;
    client.put(&two, "xyz").await?;
    client.basic_qos(2, BasicQosOptions { global: true }).await?;
    let mut first = client.consume(&one, NONE).await?;
    let held = first.take(2).await?;
    let mut second = client.consume(&two, NONE).await?;
    assert_eq!(client.depth(&two).await?, 3);

    held[0].ack(Default::default()).await?;
    assert_eq!((second.letters(1).await?.as_str(), client.depth(&two).await?), ("x", 2));
    client.basic_qos(3, BasicQosOptions { global: true }).await?;
    assert_eq!((second.letters(1).await?.as_str(), client.depth(&two).await?), ("y", 1));
    Ok(())
}

#[tokio::test]
async fn a_lower_priority_consumer_gets_only_what_a_higher_one_has_no_room_for() -> TestResult {
    let (_broker, client) = start().await?;
    let (queue, reader) = (client.queue(NONE).await?, client.with_prefetch(2).await?);
    let mut low = client.consume(&queue, json!({ "x-priority": -1 })).await?;
    let mut high = reader.consume(&queue, NONE).await?;
    client.put(&queue, "abcd").await?;
    assert_eq!([high.letters(2).await?, low.letters(2).await?], ["ab", "cd"]);
    assert_refused(client.consume(&queue, json!({ "x-priority": "high" })).await, 406, "invalid arg 'x-priority'");
    Ok(())
}

#[tokio::test]
async fn a_single_active_consumer_gets_everything_until_it_leaves() -> TestResult {
    let (_broker, client) = start().await?;
    for kind in ["classic", "quorum"] {
        let queue = client.queue(json!({ "x-queue-type": kind, "x-single-active-consumer": true })).await?;
        let reader = client.with_prefetch(2).await?;
        let mut active = reader.consume(&queue, NONE).await?;
        let mut waiting = client.consume(&queue, NONE).await?;
        client.put(&queue, "abc").await?;
        assert_eq!((active.letters(2).await?.as_str(), client.depth(&queue).await?), ("ab", 1));
        reader.close_channel().await?;
        assert_eq!(waiting.letters(3).await?, "abc", "{kind}");
    }
    Ok(())
}

#[tokio::test]
async fn a_consumer_that_does_not_read_holds_up_nobody() -> TestResult {
    const COUNT: usize = 1000;
    let (broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let mut stuck = Wire::open(broker.url()).await?;
    stuck.call(&method!(1, Basic basic::Consume { queue: queue.as_str().into() })).await?;
    let mut reader = client.consume(&queue, NONE).await?;
    // Far more than the socket's buffers hold.
    for _ in 0..COUNT / 100 {
        let publish = |_| client.publish("", &queue, [0; 32 << 10], Default::default());
        futures::future::try_join_all((0..100).map(publish)).await?;
    }
    // Taking turns with the stuck consumer would give it only half.
    let early = reader.take(COUNT * 3 / 5).await?.len();
    drop(stuck);
    reader.take(COUNT - early).await?;
    assert_eq!(client.depth(&queue).await?, 0);
    Ok(())
}

#[tokio::test]
async fn a_global_prefetch_counts_what_is_already_held() -> TestResult {
    let (_broker, client) = start().await?;
    let queue = client.queue(NONE).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    client.put(&queue, "a").await?;
    let held = inbox.next().await?;
    client.basic_qos(2, BasicQosOptions { global: true }).await?;
    client.put(&queue, "bcd").await?;
    assert_eq!((inbox.letters(1).await?.as_str(), client.depth(&queue).await?), ("b", 2));
    held.ack(Default::default()).await?;
    assert_eq!((inbox.letters(1).await?.as_str(), client.depth(&queue).await?), ("c", 1));
    Ok(())
}

#[tokio::test]
async fn a_full_global_prefetch_holds_back_a_no_ack_consumer_too() -> TestResult {
    let (_broker, client) = start().await?;
    let (one, two) = (client.queue(NONE).await?, client.queue(NONE).await?);
    client.basic_qos(1, BasicQosOptions { global: true }).await?;
    let mut acking = client.consume(&one, NONE).await?;
    let mut other = client.consume_with(&two, BasicConsumeOptions { no_ack: true, ..Default::default() }, NONE).await?;
    client.put(&one, "a").await?;
    let held = acking.next().await?;
    client.put(&two, "xy").await?;
    assert_eq!(client.depth(&two).await?, 2);
    held.ack(Default::default()).await?;
    assert_eq!(other.letters(2).await?, "xy");
    Ok(())
}
