//! Logins, permissions, limits and bad input.

use serde_json::json;

use super::client::*;
use crate::rig::Rig;
use crate::support::TestResult;

/// Adds the user `ada`, who may publish below `out` and subscribe below `in`.
async fn add_restricted_user(rig: &Rig) -> anyhow::Result<Connect> {
    rig.api("PUT", "users/ada", json!({ "password": "secret", "tags": "" })).await?;
    rig.api("PUT", "permissions/%2F/ada", json!({ "configure": ".*", "write": ".*", "read": ".*" })).await?;
    let topics = json!({ "exchange": "amq.topic", "write": "^out\\.[a-z]*$", "read": "^in\\.{client_id}" });
    rig.api("PUT", "topic-permissions/%2F/ada", topics).await?;
    Ok(Connect { login: Some(("ada", "secret")), ..Connect::lasting("a") })
}

#[tokio::test]
async fn each_version_is_told_in_its_own_codes_why_it_is_refused() -> TestResult {
    let rig = Rig::start()?;
    let wrong = Connect { login: Some(("guest", "wrong")), ..Connect::new("a") };
    let cases = [
        (Connect { level: 3, ..Connect::new("a") }, 0),
        (Connect { login: Some(("/:guest", "guest")), ..Connect::new("a") }, 0),
        (Connect { level: 4, ..wrong.clone() }, 4),
        (wrong, 0x86),
        (Connect { login: Some(("missing:guest", "guest")), ..Connect::new("a") }, 0x86),
        (Connect { level: 6, ..Connect::new("a") }, 1),
        (Connect { level: 4, clean: false, ..Connect::new("") }, 2),
        (Connect::new("a").with(&string(0x15, "SCRAM")), 0x8C),
        (Connect::new("a").with(&[0x21, 0, 0]), 0x82),
        (Connect { will: Some(("a/#", QOS_0, Vec::new())), ..Connect::new("a") }, 0x90),
    ];
    for (index, (connect, code)) in cases.into_iter().enumerate() {
        assert_eq!(connect.attempt(&rig).await?.1, code, "case {index}");
    }
    Ok(())
}

#[tokio::test]
async fn a_client_without_a_login_is_refused_if_that_is_switched_off() -> TestResult {
    let rig = Rig::start_with(&[("mqtt_allow_anonymous", "false")])?;
    assert_eq!(Connect::new("a").attempt(&rig).await?.1, 0x86);
    Ok(())
}

#[tokio::test]
async fn a_bad_packet_ends_the_connection_with_its_reason_code() -> TestResult {
    let rig = Rig::start()?;
    let publish =
        |topic: &[u8], properties: &[u8]| packet(0x30, &[&text(topic), &[properties.len() as u8], properties]);
    let cases = [
        (vec![0x30, 0xFF, 0xFF, 0xFF, 0xFF, 1], 0x81),
        (vec![0x30, 0xFF, 0xFF, 0xFF, 0x7F], 0x95),
        (vec![0x80, 0], 0x81),
        (packet(0x36, &[&text("a"), &[0, 1, 0]]), 0x81),
        (packet(0x32, &[&text("a"), &[0, 0, 0]]), 0x82),
        (packet(0x82, &[&[0, 1, 0]]), 0x82),
        (packet(0x82, &[&[0, 1, 0], &text("$share/g/a"), &[4]]), 0x82),
        (packet(DISCONNECT, &[&[0, 5], &number(0x11, 9)]), 0x82),
        (Connect::new("a").bytes(), 0x82),
        (publish(b"\xff", &[]), 0x81),
        (publish(b"a\0", &[]), 0x81),
        (publish(b"a/+", &[]), 0x90),
        (publish(b"", &[]), 0x82),
        (publish(b"", &[0x23, 0, 1]), 0x82),
        (publish(b"a", &[0x23, 0, 17]), 0x94),
        (publish(b"a", &[1, 0, 1, 0]), 0x82),
        (publish(b"a", &[0x0B, 1]), 0x82),
    ];
    for (bytes, code) in cases {
        let mut client = client(&rig).await?;
        client.socket.write(&bytes).await?;
        assert_eq!(client.ending().await?, code, "{}", bytes.escape_ascii());
    }
    Ok(())
}

#[tokio::test]
async fn what_came_before_a_bad_packet_is_acknowledged() -> TestResult {
    let rig = Rig::start()?;
    let mut client = client(&rig).await?;
    client.socket.write(&[packet(0x32, &[&text("a"), &[0, 7, 0]]), vec![0, 0]].concat()).await?;
    client.answer(PUBACK, 7).await?;
    assert_eq!(client.ending().await?, 0x81);
    Ok(())
}

#[tokio::test]
async fn a_forbidden_topic_ends_the_connection() -> TestResult {
    let rig = Rig::start()?;
    let ada = add_restricted_user(&rig).await?;
    let mut client = ada.subscribed(&rig, "in/a/#", 1).await?;
    assert_eq!(client.publish("out/a", "m").await?, NO_SUBSCRIBERS);
    assert_eq!(client.subscribe("in/b", 1).await?, 0x87);
    assert_eq!(client.ending().await?, 0x87);

    let allowed_at_first = format!("out/{}/1", "a".repeat(300));
    for (flags, topic) in [(QOS_0, "in/a"), (QOS_2 | RETAIN, "in/a"), (QOS_1, &allowed_at_first)] {
        let mut client = ada.open(&rig).await?;
        client.send(flags, 1, topic, &[], "m").await?;
        assert_eq!(client.ending().await?, 0x87);
    }
    subscriber(&rig, "#", 0).await?.round_trip().await
}

#[tokio::test]
async fn a_user_cannot_resume_subscriptions_that_it_could_not_make() -> TestResult {
    let rig = Rig::start()?;
    let ada = add_restricted_user(&rig).await?;
    Connect::lasting("a").subscribed(&rig, "secrets", 1).await?.close().await?;
    assert_eq!(ada.attempt(&rig).await?.1, 0x87);
    Ok(())
}
