//! Delivery rates, and the limits of message groups.

use std::time::Duration;

use crate::api::*;
use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

fn grouped(arguments: serde_json::Value) -> serde_json::Value {
    merged(json!({ "x-message-groups": true }), arguments)
}

fn in_group(name: &str) -> lapin::BasicProperties {
    with_headers(json!({ "x-group-id": name }))
}

#[tokio::test]
async fn no_stretch_of_the_interval_has_more_deliveries_than_the_rate() -> TestResult {
    let (broker, client) = frozen().await?;
    for kind in ["classic", "quorum"] {
        let queue = client.queue(merged(of_type(kind), json!({ "x-delivery-rate": 3 }))).await?;
        client.put(&queue, "a").await?;
        assert_eq!(client.contents(&queue).await?, "a");
        broker.advance(Duration::from_millis(400)).await?;
        client.put(&queue, "bcdefgh").await?;
        assert_eq!(client.contents(&queue).await?, "bc");
        let probe = async || client.contents(&queue).await;
        assert_changes_after(&broker, Duration::from_millis(600), ["", "d"], probe).await?;
        assert_changes_after(&broker, Duration::from_millis(400), ["", "ef"], probe).await?;
    }
    Ok(())
}

#[tokio::test]
async fn consumers_gets_and_redeliveries_share_one_rate_that_holds_through_a_crash() -> TestResult {
    let (broker, client) = frozen().await?;
    let queue = client.queue(json!({ "x-delivery-rate": 4, "x-delivery-rate-interval": HOUR_MS })).await?;
    client.put(&queue, "abcdefghij").await?;
    client.reject_next(&queue, true).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    assert_eq!(inbox.letters(3).await?, "abc");
    assert_eq!((client.depth(&queue).await?, client.contents(&queue).await?), (7, String::new()));

    broker.advance(MINUTE).await?;
    broker.crash().await?;
    let client = connect(&broker).await?;
    assert_changes_after(&broker, HOUR - MINUTE, ["", "abcd"], async || client.contents(&queue).await).await
}

#[tokio::test]
async fn a_policy_changes_the_rate_of_a_queue_that_is_waiting() -> TestResult {
    let (_broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(NONE).await?;
    api.set_policy(&queue, json!({ "delivery-rate": 1 })).await?;
    client.put(&queue, "abcdef").await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    assert_eq!(inbox.letters(1).await?, "a");
    api.set_policy(&queue, json!({ "delivery-rate": 3 })).await?;
    assert_eq!((inbox.letters(2).await?, client.depth(&queue).await?), ("bc".into(), 3));
    api.set_policy(&queue, NONE).await?;
    assert_eq!(inbox.letters(3).await?, "def");
    Ok(())
}

#[tokio::test]
async fn thousands_of_groups_are_counted_exactly() -> TestResult {
    let (broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(grouped(NONE)).await?;
    api.set_policy(&queue, json!({ "group-rate": 1, "delivery-rate-interval": HOUR_MS })).await?;
    let publisher = client.plain_channel().await?;
    for group in (0..4200).chain([4199]) {
        publisher
            .basic_publish("".into(), queue.as_str().into(), Default::default(), b"a", in_group(&group.to_string()))
            .await?;
    }
    let no_ack = lapin::options::BasicConsumeOptions { no_ack: true, ..Default::default() };
    publisher.consume_with(&queue, no_ack, NONE).await?.take(4200).await?;
    assert_changes_after(&broker, HOUR, [0, 1], async || Ok(publisher.drain(&queue).await?.len())).await
}

#[tokio::test]
async fn a_group_has_as_many_messages_out_as_its_concurrency_and_they_start_in_order() -> TestResult {
    let (_broker, api, client) = managed_frozen(&[]).await?;
    let queue = client.queue(grouped(json!({ "x-max-priority": 9 }))).await?;
    for (priority, letter) in (0..).zip(["a", "b", "c", "d", "e"]) {
        client.put_with(&queue, letter, in_group("one").with_priority(priority)).await?;
    }
    client.put_with(&queue, "X", in_group("other")).await?;
    let first = client.get(&queue).await?;
    api.set_policy(&queue, json!({ "group-concurrency": 2 })).await?;
    let held = [first, client.get(&queue).await?];
    assert_eq!((letters(&held), client.contents(&queue).await?), ("ab".into(), "X".into()));

    held[1].reject(lapin::options::BasicRejectOptions { requeue: true }).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    assert_eq!((inbox.letters(1).await?, client.depth(&queue).await?), ("b".into(), 3));
    held[0].ack(Default::default()).await?;
    assert_eq!((inbox.letters(1).await?, client.depth(&queue).await?), ("c".into(), 2));
    api.set_policy(&queue, json!({ "group-concurrency": 3 })).await?;
    assert_eq!((inbox.letters(1).await?, client.depth(&queue).await?), ("d".into(), 1));
    Ok(())
}

#[tokio::test]
async fn a_paged_flood_at_its_group_rate_holds_up_no_other_group_even_after_a_crash() -> TestResult {
    let (broker, client) = frozen_with(SHORT_OF_MEMORY).await?;
    let queue = client.queue(grouped(json!({ "x-group-rate": 2 }))).await?;
    client.fill(&queue, 0..2000, in_group("flood")).await?;
    client.put_with(&queue, "abc", in_group("quiet")).await?;
    client.put(&queue, "XYZ").await?;
    let taken = client.drain(&queue).await?;
    assert_eq!((number_of(&taken[0]), number_of(&taken[1]), letters(&taken[2..])), (0, 1, "abXYZ".into()));

    client.sync().await?;
    broker.crash().await?;
    let client = connect(&broker).await?;
    assert_changes_after(&broker, SECOND, [0, 3], async || Ok(client.drain(&queue).await?.len())).await
}

#[tokio::test]
async fn a_limit_has_to_be_a_positive_integer_on_a_classic_or_quorum_queue() -> TestResult {
    let (_broker, client) = frozen().await?;
    for name in ["x-delivery-rate", "x-delivery-rate-interval", "x-group-concurrency", "x-group-rate", "x-ack-timeout"]
    {
        for arguments in [
            json!({ name: 0 }),
            json!({ name: -1 }),
            json!({ name: "5" }),
            json!({ name: 5, "x-queue-type": "stream" }),
        ] {
            assert_refused(client.channel().await?.queue(arguments).await, 406, name);
        }
    }
    Ok(())
}
