//! Shared subscriptions.

use std::time::Duration;

use super::client::*;
use crate::rig::Rig;
use crate::support::TestResult;

#[tokio::test]
async fn each_message_goes_to_one_member_of_each_group() -> TestResult {
    let rig = Rig::start()?;
    let mut one = subscriber(&rig, "$share/g/a/+", 1).await?;
    let mut two = Connect { level: 4, ..Connect::new("") }.subscribed(&rig, "$share/g/a/+", 0).await?;
    let mut alone = subscriber(&rig, "$share/h/a/+", 1).await?;
    let mut publisher = client(&rig).await?;
    for payload in ["a", "b", "c", "d"] {
        publisher.publish("a/1", payload).await?;
    }
    assert_eq!([one.take(2).await?, two.take(2).await?, alone.take(4).await?], ["ac", "bd", "abcd"]);
    Ok(())
}

#[tokio::test]
async fn another_member_gets_what_one_has_left_unacknowledged_at_qos_1_but_not_at_qos_2() -> TestResult {
    let rig = Rig::start()?;
    let mut leaving = subscriber(&rig, "$share/g/a", 2).await?;
    let mut publisher = client(&rig).await?;
    publisher.publish_once("a", "a").await?;
    publisher.publish("a", "b").await?;
    leaving.next().await?;
    leaving.next().await?;
    let mut staying = subscriber(&rig, "$share/g/a", 2).await?;
    drop(leaving);
    assert_eq!(staying.take(1).await?, "b");
    Ok(())
}

#[tokio::test]
async fn a_shared_subscription_lasts_as_long_as_the_session_of_any_member() -> TestResult {
    let rig = Rig::start()?;
    let mut publisher = client(&rig).await?;
    subscriber(&rig, "$share/g/a", 1).await?.close().await?;
    assert_eq!(publisher.publish("a", "a").await?, NO_SUBSCRIBERS);

    let passing = subscriber(&rig, "$share/g/a", 1).await?;
    Connect::lasting("a").subscribed(&rig, "$share/g/a", 1).await?.close().await?;
    passing.close().await?;
    publisher.publish("a", "b").await?;
    rig.broker.crash().await?;
    rig.broker.advance(Duration::from_secs(3000)).await?;
    let mut back = Connect::lasting("a").open(&rig).await?;
    assert_eq!(back.take(1).await?, "b");
    assert_eq!(back.unsubscribe("$share/g/a").await?, 0);
    assert_eq!(back.publish("a", "c").await?, NO_SUBSCRIBERS);

    back.subscribe("$share/g/a", 1).await?;
    assert_eq!(Connect::new("a").open(&rig).await?.publish("a", "d").await?, NO_SUBSCRIBERS);
    Connect::lasting("b").subscribed(&rig, "$share/g/a", 1).await?.close().await?;
    rig.broker.advance(Duration::from_secs(3601)).await?;
    assert_eq!(client(&rig).await?.publish("a", "e").await?, NO_SUBSCRIBERS);
    Ok(())
}
