//! Messages between MQTT and AMQP 0-9-1.

use std::time::{Duration, UNIX_EPOCH};

use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::json;

use super::client::*;
use crate::rig::Rig;
use crate::support::TestResult;

fn table(fields: Vec<(&str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (name, value) in fields {
        table.insert(name.into(), value);
    }
    table
}

fn long(bytes: &[u8]) -> AMQPValue {
    AMQPValue::LongString(bytes.to_vec().into())
}

#[tokio::test]
async fn a_consumer_of_amqp_gets_the_properties_that_rabbitmq_gives() -> TestResult {
    let rig = Rig::start()?;
    let amqp = rig.client().await?;
    let (queue, two_words) = (amqp.bound("amq.topic", "v1.0.*").await?, amqp.bound("amq.topic", "*.*").await?);
    let sent = [
        user_property("z", "1"),
        user_property("z", "2"),
        string(3, "text/plain"),
        string(8, "answers/1"),
        string(9, b"\0"),
        number(2, 600),
    ];
    client(&rig).await?.publish_with(0, "v1.0/heat", &sent.concat(), "m").await?;

    let got = amqp.get(&queue).await?;
    let headers =
        table(vec![("x-correlation-id", long(b"\0")), ("x-reply-to-topic", long(b"answers.1")), ("z", long(b"1"))]);
    let expected = BasicProperties::default().with_delivery_mode(2).with_content_type("text/plain".into());
    assert_eq!(got.properties, expected.with_expiration("600000".into()).with_headers(headers));
    assert_eq!((got.routing_key.as_str(), amqp.depth(&two_words).await?), ("v1.0.heat", 0));
    Ok(())
}

#[tokio::test]
async fn a_message_from_amqp_has_a_valid_topic_and_its_headers_as_user_properties() -> TestResult {
    let rig = Rig::start()?;
    let amqp = rig.client().await?;
    let mut subscriber = subscriber(&rig, "a.b/+", 2).await?;
    let headers = table(vec![
        ("f", AMQPValue::Double(0.5)),
        ("n", AMQPValue::LongInt(-3)),
        ("raw", long(b"\xff")),
        ("x-reply-to-topic", long(b"answers.1")),
    ]);
    let properties =
        BasicProperties::default().with_delivery_mode(2).with_correlation_id("c".into()).with_headers(headers);
    amqp.publish("amq.topic", "a.b.#", b"m", properties).await?;

    let got = subscriber.next().await?;
    let expected = [
        string(8, "answers/1"),
        string(9, "c"),
        user_property("f", "5.00000000000000000000e-01"),
        user_property("n", "-3"),
    ];
    assert_eq!((got.flags, &*got.topic, got.properties), (QOS_1, "a/b/\u{fffd}", expected.concat()));
    Ok(())
}

#[tokio::test]
async fn a_binary_correlation_id_is_correlation_data() -> TestResult {
    let rig = Rig::start()?;
    let mut subscriber = subscriber(&rig, "a", 0).await?;
    let headers = table(vec![("x-correlation-id", AMQPValue::ByteArray(b"\0\xff".to_vec().into()))]);
    rig.client().await?.publish("amq.topic", "a", b"m", BasicProperties::default().with_headers(headers)).await?;
    assert_eq!(subscriber.next().await?.properties, string(9, b"\0\xff"));
    Ok(())
}

#[tokio::test]
async fn each_header_of_scheduled_delivery_can_be_a_user_property() -> TestResult {
    let rig = Rig::start()?;
    let policy = json!({ "pattern": "^amq.topic$", "definition": { "delayed-exchange": true } });
    rig.api("PUT", "policies/%2F/delay", policy).await?;
    let mut client = subscriber(&rig, "a", 0).await?;
    let later = (rig.broker.now().await?.duration_since(UNIX_EPOCH)?.as_millis() + 3_000_000).to_string();
    for (name, value, payload) in
        [("x-deliver-at", &*later, "c"), ("x-delay-level", "15", "b"), ("x-delay", "600000", "a")]
    {
        client.publish_with(0, "a", &user_property(name, value), payload).await?;
    }
    rig.broker.advance(Duration::from_secs(3600)).await?;
    assert_eq!(client.take(3).await?, "abc");
    Ok(())
}
