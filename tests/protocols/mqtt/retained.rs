//! Retained messages.

use std::time::Duration;

use serde_json::json;

use super::client::*;
use crate::rig::Rig;
use crate::support::TestResult;

#[tokio::test]
async fn the_last_retained_message_of_each_topic_survives_a_crash_until_an_empty_one_clears_it() -> TestResult {
    let rig = Rig::start()?;
    let mut publisher = client(&rig).await?;
    for (topic, payload) in [("a/1", "a"), ("a/1", "b"), ("a/2", "c"), ("a/2", ""), ("a", "d"), ("ab", "e")] {
        publisher.retain(topic, payload).await?;
    }
    rig.broker.crash().await?;
    let mut late = subscriber(&rig, "a/#", 1).await?;
    let got = [late.next().await?, late.next().await?].map(|each| (each.flags, each.payload));
    assert_eq!(got, [(QOS_1 | RETAIN, "d".into()), (QOS_1 | RETAIN, "b".into())]);
    late.round_trip().await
}

#[tokio::test]
async fn retain_handling_says_which_subscriptions_get_them() -> TestResult {
    let rig = Rig::start()?;
    let mut client = client(&rig).await?;
    client.retain("a", "m").await?;
    for (filter, handling, count) in [("a", 1, 1), ("a", 1, 0), ("a", 0, 1), ("+", 2, 0), ("$share/g/a", 0, 0)] {
        client.subscribe(filter, handling << 4).await?;
        client.take(count).await?;
        client.round_trip().await?;
    }
    Ok(())
}

#[tokio::test]
async fn many_retained_messages_all_come_before_any_newer_message() -> TestResult {
    const COUNT: usize = 2500;
    let rig = Rig::start()?;
    let mut publisher = client(&rig).await?;
    let padding = "r".repeat(500);
    for number in 0..COUNT {
        publisher.send(QOS_1 | RETAIN, 1, &format!("a/{number:04}"), &[], &padding).await?;
    }
    for _ in 0..COUNT {
        publisher.answer(PUBACK, 1).await?;
    }
    assert_eq!(subscriber(&rig, "a/+", 0).await?.take(COUNT).await?, padding.repeat(COUNT));

    let mut slow = Connect::new("").with(&[0x21, 0, 50]).subscribed(&rig, "a/+", 1).await?;
    publisher.publish("a/2498", "x").await?;
    publisher.retain("a/2499", "y").await?;
    assert_eq!(slow.take(COUNT + 1).await?, padding.repeat(COUNT - 1) + "xy");
    Ok(())
}

#[tokio::test]
async fn at_a_limit_a_new_topic_is_refused_until_another_is_cleared_or_has_expired() -> TestResult {
    let rig = Rig::start_with(&[("mqtt_max_retained_messages", "2"), ("mqtt_max_retained_bytes", "1000")])?;
    rig.broker.freeze().await?;
    let mut publisher = client(&rig).await?;
    publisher.publish_with(RETAIN, "a", &number(2, 10), "a").await?;
    publisher.publish_with(RETAIN, "b", &number(2, 30), "b").await?;
    rig.broker.crash().await?;

    let mut publisher = client(&rig).await?;
    assert_eq!([publisher.retain("c", "c").await?, publisher.retain("b", &"b".repeat(1000)).await?], [0x97; 2]);
    let mut lasting = Connect::lasting("a").open(&rig).await?;
    lasting.send(QOS_2 | RETAIN, 1, "c", &[], "c").await?;
    assert_eq!(lasting.answer(PUBREC, 1).await?, 0x97);
    lasting.round_trip().await?;
    rig.broker.advance(Duration::from_secs(10)).await?;
    let mut late = subscriber(&rig, "+", 0).await?;
    assert_eq!(late.next().await?.properties, number(2, 20));
    assert_eq!([publisher.retain("c", "c").await?, publisher.retain("d", "d").await?], [0, 0x97]);
    publisher.send(QOS_0 | RETAIN, 0, "d", &[], "e").await?;
    assert_eq!(late.take(2).await?, "ce", "a message at QoS 0 is delivered all the same");
    assert_eq!([publisher.retain("c", "").await?, publisher.retain("d", "d").await?], [0; 2]);
    Ok(())
}

#[tokio::test]
async fn retained_messages_belong_to_their_virtual_host_and_go_with_it() -> TestResult {
    let rig = Rig::start()?;
    let inside = Connect { login: Some(("v:guest", "guest")), ..Connect::new("") };
    for _ in 0..2 {
        rig.api("PUT", "vhosts/v", json!({})).await?;
        rig.api("PUT", "permissions/v/guest", json!({ "configure": ".*", "write": ".*", "read": ".*" })).await?;
        inside.subscribed(&rig, "#", 0).await?.round_trip().await?;
        inside.open(&rig).await?.retain("a", "m").await?;
        subscriber(&rig, "#", 0).await?.round_trip().await?;
        rig.api("DELETE", "vhosts/v", json!(null)).await?;
    }
    Ok(())
}
