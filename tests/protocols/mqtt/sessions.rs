//! Stored sessions, takeovers and wills.

use std::time::Duration;

use serde_json::{Value, json};

use super::client::*;
use crate::rig::{Listening, Rig};
use crate::support::TestResult;

fn with_will(id: &str, flags: u8, delay: u32) -> Connect {
    Connect { will: Some(("will", flags, [number(0x18, delay), number(2, 500)].concat())), ..Connect::lasting(id) }
}

#[tokio::test]
async fn a_session_is_rabbitmqs_queues_from_its_first_subscription_on() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Connect::lasting("a").open(&rig).await?;
    assert_eq!(rig.api("GET", "queues", Value::Null).await?, json!([]));
    client.subscribe("a/+/#", 1).await?;
    let queue = rig.api("GET", "queues/%2F/mqtt-subscription-aqos1", Value::Null).await?;
    assert_eq!((&queue["durable"], &queue["arguments"]["x-expires"]), (&json!(true), &json!(3_600_000)));
    let bindings = rig.api("GET", "bindings/%2F/e/amq.topic/q/mqtt-subscription-aqos1", Value::Null).await?;
    let options = json!({ "no-local": false, "qos": 1, "retain-as-published": false, "retain-handling": 0 });
    assert_eq!(bindings[0]["arguments"], json!({ "x-binding-key": "a.*.#", "x-mqtt-subscription-opts": options }));

    rig.api("DELETE", "queues/%2F/mqtt-subscription-aqos1", Value::Null).await?;
    assert_eq!(client.ending().await?, 0x98);
    Ok(())
}

#[tokio::test]
async fn an_unacknowledged_message_comes_again_after_a_crash_as_a_duplicate() -> TestResult {
    let rig = Rig::start()?;
    let mut first = Connect::lasting("a").subscribed(&rig, "a", 1).await?;
    client(&rig).await?.publish("a", "a").await?;
    assert_eq!(first.next().await?.flags, QOS_1);
    rig.broker.crash().await?;
    let again = Connect { level: 4, ..Connect::lasting("a") }.open(&rig).await?.next().await?;
    assert_eq!((again.flags, &*again.payload), (QOS_1 | DUP, "a"));
    Ok(())
}

#[tokio::test]
async fn a_session_lasts_for_the_expiry_that_its_client_gave_last() -> TestResult {
    let rig = Rig::start()?;
    rig.broker.freeze().await?;
    let mut publisher = client(&rig).await?;
    let expiring = |seconds| Connect { clean: false, ..Connect::new("a") }.with(&number(0x11, seconds));
    for (at_connect, at_disconnect, lasts) in [(60, None, 60), (60, Some(600), 600), (u32::MAX, None, 86_400)] {
        expiring(5).subscribed(&rig, "a", 0).await?.close().await?;
        let last_words = at_disconnect.map_or(Vec::new(), |seconds| [vec![0, 5], number(0x11, seconds)].concat());
        expiring(at_connect).open(&rig).await?.close_with(&last_words).await?;
        rig.broker.advance(Duration::from_secs(lasts - 1)).await?;
        assert_eq!(publisher.publish("a", "m").await?, 0);
        rig.broker.advance(Duration::from_secs(1)).await?;
        assert_eq!(publisher.publish("a", "m").await?, NO_SUBSCRIBERS);
    }
    expiring(5).subscribed(&rig, "a", 0).await?.close().await?;
    expiring(0).open(&rig).await?.close().await?;
    assert!(!expiring(5).open(&rig).await?.is_session_present);
    Ok(())
}

#[tokio::test]
async fn a_takeover_publishes_the_old_will_unless_that_has_a_delay_and_the_session_goes_on() -> TestResult {
    let rig = Rig::start()?;
    let mut watcher = subscriber(&rig, "will", 0).await?;
    for (delay, clean, count) in [(0, false, 1), (60, true, 1), (60, false, 0)] {
        let old = with_will("a", QOS_0, delay).open(&rig).await?;
        let new = Connect { clean, ..with_will("a", QOS_0, 60 - delay) }.open(&rig).await?;
        assert_eq!(old.ending().await?, 0x8E);
        watcher.take(count).await?;
        new.close().await?;
        rig.broker.advance(Duration::from_secs(61)).await?;
        watcher.round_trip().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_delayed_will_outlasts_a_crash_and_is_retained_and_begins_to_expire_when_it_is_published() -> TestResult {
    let rig = Rig::start()?;
    rig.broker.freeze().await?;
    with_will("a", QOS_1 | RETAIN, 60).open(&rig).await?.abort().await?;
    rig.broker.crash().await?;
    rig.broker.advance(Duration::from_secs(59)).await?;
    let mut watcher = subscriber(&rig, "will", 1).await?;
    watcher.round_trip().await?;
    rig.broker.advance(Duration::from_secs(1)).await?;
    let got = watcher.next().await?;
    assert_eq!((got.flags, got.properties), (QOS_1, number(2, 500)));

    rig.broker.advance(Duration::from_secs(100)).await?;
    assert_eq!(subscriber(&rig, "will", 1).await?.next().await?.properties, number(2, 400));
    assert!(!rig.client().await?.has_queue("mqtt-will-a").await?);
    Ok(())
}

#[tokio::test]
async fn the_end_of_a_session_cuts_the_delay_of_its_will_short() -> TestResult {
    let rig = Rig::start()?;
    let mut watcher = subscriber(&rig, "will", 0).await?;
    with_will(&"a".repeat(300), QOS_0, 9000).open(&rig).await?.abort().await?;
    rig.broker.advance(Duration::from_secs(3600)).await?;
    assert_eq!(watcher.take(1).await?, "w");
    Ok(())
}

#[tokio::test]
async fn a_client_that_sends_all_at_once_and_hangs_up_has_its_message_and_then_its_will_published() -> TestResult {
    let rig = Rig::start()?;
    let mut watcher = subscriber(&rig, "will", 0).await?;
    let mut socket = rig.socket("mqtt_port").await?;
    socket.write(&[with_will("a", QOS_0, 0).bytes(), packet(0x30, &[&text("will"), b"\0m"])].concat()).await?;
    drop(socket);
    assert_eq!(watcher.take(2).await?, "mw");
    Ok(())
}

#[tokio::test]
async fn long_client_ids_and_filters_stay_apart_and_their_definitions_can_be_imported() -> TestResult {
    let rig = Rig::start()?;
    let long = "é".repeat(200);
    for topic in ["a", "b"] {
        let mut client = Connect::lasting(&format!("{long}{topic}")).subscribed(&rig, topic, 1).await?;
        assert_eq!(client.subscribe(&format!("$share/g/{long}{topic}"), 1).await?, 1);
        client.close().await?;
    }
    let definitions = rig.api("GET", "definitions", Value::Null).await?;
    assert_eq!(definitions["queues"].as_array().map(Vec::len), Some(4));
    rig.api("POST", "definitions", definitions).await?;

    let mut publisher = client(&rig).await?;
    publisher.publish("a", "a").await?;
    publisher.publish("b", "b").await?;
    assert_eq!(Connect::lasting(&format!("{long}b")).open(&rig).await?.take(1).await?, "b");
    Ok(())
}
