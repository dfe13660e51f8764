//! QoS, properties, the options of subscriptions, and the limits that a client sets.

use std::time::Duration;

use serde_json::json;

use super::client::*;
use crate::rig::Rig;
use crate::support::TestResult;

#[tokio::test]
async fn a_message_comes_at_the_lower_of_the_two_qos_levels() -> TestResult {
    let rig = Rig::start()?;
    let mut publisher = client(&rig).await?;
    for granted in 0..3 {
        let topic = &granted.to_string();
        let mut subscriber = subscriber(&rig, topic, granted).await?;
        publisher.send(QOS_0, 0, topic, &[], "a").await?;
        publisher.publish(topic, "b").await?;
        publisher.publish_once(topic, "c").await?;
        for published in 0..3 {
            assert_eq!(subscriber.next().await?.flags, granted.min(published) << 1);
        }
    }
    Ok(())
}

#[tokio::test]
async fn properties_arrive_as_they_were_sent_but_for_the_alias() -> TestResult {
    let rig = Rig::start()?;
    let mut subscriber = subscriber(&rig, "a", 1).await?;
    let sent =
        [user_property("z", "1"), string(9, b"\0\xff"), user_property("CC", "2"), user_property("z", "é")].concat();
    let mut publisher = client(&rig).await?;
    publisher.publish_with(0, "a", &[&[0x23, 0, 2][..], &sent].concat(), "m").await?;
    publisher.publish_with(0, "", &[0x23, 0, 2], "m").await?;
    assert_eq!(subscriber.next().await?.properties, sent);
    assert_eq!(subscriber.next().await?.topic, "a");
    Ok(())
}

#[tokio::test]
async fn a_client_that_allows_aliases_gets_a_topic_once() -> TestResult {
    let rig = Rig::start()?;
    let mut subscriber = Connect::new("").with(&[0x22, 0, 1]).subscribed(&rig, "#", 0).await?;
    let mut publisher = client(&rig).await?;
    for (sent, topic, properties) in
        [("a/1", "a/1", &[0x23, 0, 1][..]), ("a/2", "a/2", &[]), ("a/1", "", &[0x23, 0, 1])]
    {
        publisher.publish(sent, "m").await?;
        let got = subscriber.next().await?;
        assert_eq!((&*got.topic, &*got.properties), (topic, properties));
    }
    Ok(())
}

#[tokio::test]
async fn a_waiting_message_expires_and_the_interval_of_another_counts_down() -> TestResult {
    let rig = Rig::start()?;
    rig.broker.freeze().await?;
    Connect::lasting("a").subscribed(&rig, "a", 1).await?.close().await?;
    let mut publisher = client(&rig).await?;
    publisher.publish_with(0, "a", &number(2, 59), "a").await?;
    publisher.publish_with(0, "a", &number(2, u32::MAX), "b").await?;
    rig.broker.advance(Duration::from_secs(60)).await?;
    let got = Connect::lasting("a").open(&rig).await?.next().await?;
    assert_eq!((&*got.payload, got.properties), ("b", number(2, u32::MAX - 60)));
    Ok(())
}

#[tokio::test]
async fn no_local_holds_only_if_every_matching_subscription_has_it() -> TestResult {
    let rig = Rig::start()?;
    let mut own = subscriber(&rig, "a/+", 1 | 4).await?;
    own.subscribe("a/both", 1).await?;
    assert_eq!(own.publish("a/1", "a").await?, NO_SUBSCRIBERS);
    own.send(QOS_0, 0, "a/1.1", &[], "b").await?;
    own.send(QOS_0, 0, "a/both", &[], "c").await?;
    assert_eq!(own.take(1).await?, "c");
    client(&rig).await?.publish("a/1", "d").await?;
    assert_eq!(own.take(1).await?, "d");
    Ok(())
}

#[tokio::test]
async fn a_message_has_the_identifiers_of_all_its_subscriptions_after_a_crash_too() -> TestResult {
    let rig = Rig::start()?;
    let mut first = Connect::lasting("a").open(&rig).await?;
    for (filter, options, identifier) in [("a/+", 1, 9), ("a/+", 1, 7), ("a/#", 1 | 8, 7), ("b", 1, 8)] {
        first.subscribe_with(filter, options, &[0x0B, identifier]).await?;
    }
    rig.broker.crash().await?;
    client(&rig).await?.retain("a/1", "m").await?;
    let got = Connect::lasting("a").open(&rig).await?.next().await?;
    assert_eq!((got.flags, got.properties), (QOS_1 | RETAIN, vec![0x0B, 7, 0x0B, 7]));
    Ok(())
}

#[tokio::test]
async fn the_receive_maximum_holds_over_all_of_a_clients_queues() -> TestResult {
    let rig = Rig::start()?;
    let mut subscriber = Connect::new("").with(&[0x21, 0, 2]).subscribed(&rig, "a", 1).await?;
    subscriber.subscribe("$share/g/b", 1).await?;
    let mut publisher = client(&rig).await?;
    for topic in ["a", "b", "a", "b"] {
        publisher.publish(topic, topic).await?;
    }
    let ids = [subscriber.next().await?.id, subscriber.next().await?.id];
    for id in ids {
        subscriber.round_trip().await?;
        subscriber.acknowledge(PUBACK, id).await?;
        subscriber.next().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_stops_acknowledging_leaves_its_backlog_in_its_queue_and_gets_all_of_it_later() -> TestResult {
    let rig = Rig::start()?;
    let mut publisher = client(&rig).await?;
    publisher.retain("state/1", "r").await?;
    publisher.retain("state/2", "r").await?;
    let mut subscriber = Connect::new("a").with(&[0x21, 0, 1]).subscribed(&rig, "flood", 0).await?;
    subscriber.subscribe("state/+", 1).await?;
    let first = subscriber.next().await?;
    let payload = "m".repeat(20_000);
    for _ in 0..200 {
        publisher.publish("flood", &payload).await?;
    }
    assert!(
        rig.api("GET", "queues/%2F/mqtt-subscription-aqos0", json!(null)).await?["messages_ready"].as_u64() > Some(100)
    );
    subscriber.acknowledge(PUBACK, first.id).await?;
    assert_eq!(subscriber.take(201).await?, format!("r{}", payload.repeat(200)));
    Ok(())
}

#[tokio::test]
async fn a_message_that_a_client_refuses_or_finds_too_large_is_a_dead_letter() -> TestResult {
    let rig = Rig::start()?;
    let amqp = rig.client().await?;
    let dead = amqp.bound("amq.fanout", "").await?;
    let policy = json!({ "pattern": "^mqtt-subscription-", "definition": { "dead-letter-exchange": "amq.fanout" } });
    rig.api("PUT", "policies/%2F/dead", policy).await?;
    let mut subscriber = Connect::new("").with(&number(0x27, 64)).subscribed(&rig, "a", 1).await?;
    let mut publisher = client(&rig).await?;
    publisher.publish("a", &"a".repeat(64)).await?;
    publisher.publish("a", "b").await?;
    let id = subscriber.next().await?.id;
    subscriber.socket.write(&packet(PUBACK, &[&id.to_be_bytes(), &[0x80]])).await?;
    assert_eq!(amqp.consume(&dead, json!({})).await?.letters(2).await?, "a".repeat(64) + "b");
    Ok(())
}

#[tokio::test]
async fn a_full_queue_refuses_a_message_with_a_reason_code() -> TestResult {
    let rig = Rig::start()?;
    let amqp = rig.client().await?;
    let full = amqp.queue(json!({ "x-max-length": 1, "x-overflow": "reject-publish" })).await?;
    amqp.bind(&full, "amq.topic", "a", json!({})).await?;
    let mut publisher = client(&rig).await?;
    assert_eq!([publisher.publish("a", "a").await?, publisher.publish("a", "b").await?], [0, 0x83]);
    publisher.send(QOS_2, 5, "a", &[], "c").await?;
    assert_eq!(publisher.answer(PUBREC, 5).await?, 0x83);
    amqp.purge(&full).await?;
    publisher.send(QOS_2, 5, "a", &[], "d").await?;
    assert_eq!(publisher.answer(PUBREC, 5).await?, 0);
    assert_eq!(amqp.contents(&full).await?, "d");
    Ok(())
}

#[tokio::test]
async fn only_messages_at_qos_0_are_dropped_for_a_client_that_does_not_read() -> TestResult {
    let rig = Rig::start()?;
    let mut idle = Connect::new("idle").subscribed(&rig, "a", 0).await?;
    idle.subscribe("b", 1).await?;
    for (ending, limit) in [("qos0", json!(128 << 20)), ("qos1", json!(null))] {
        let queue = rig.api("GET", &format!("queues/%2F/mqtt-subscription-idle{ending}"), json!(null)).await?;
        assert_eq!(queue["arguments"]["x-max-length-bytes"], limit);
    }
    Ok(())
}
