//! What Leveret has beyond RabbitMQ, from headers that are all text.

use std::time::Duration;

use serde_json::{Value, json};

use super::client::Stomp;
use crate::rig::Rig;
use crate::support::TestResult;

#[tokio::test]
async fn each_argument_of_a_queue_gets_its_type() -> TestResult {
    let rig = Rig::start()?;
    let arguments = json!({
        "x-queue-type": "classic", "x-max-length": 5, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "7",
        "x-message-groups": true, "x-retry-delays": "1s 2s", "x-delivery-limit": 3, "x-ack-timeout": 9000,
    });
    let line = |(name, value): (_, &Value)| format!("\n{name}:{}", value.to_string().trim_matches('"'));
    let headers: String = arguments.as_object().into_iter().flatten().map(line).collect();
    Stomp::connect(&rig).await?.call(&format!("SEND\ndestination:/queue/a\nx-cache-ttl:1{headers}"), "").await?;
    assert_eq!(rig.api("GET", "queues/%2F/a", Value::Null).await?["arguments"], arguments);
    Ok(())
}

#[tokio::test]
async fn a_selector_on_a_queue_leaves_the_rest_to_other_consumers() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    for (body, total) in [("a", 9), ("b", 100)] {
        client.call(&format!("SEND\ndestination:/queue/q\ntotal:{total}"), body).await?;
    }
    client.call("SUBSCRIBE\ndestination:/queue/q\nid:1\nselector:total > 50", "").await?;
    assert_eq!(client.letters(1).await?, "b");
    assert_eq!(rig.client().await?.contents("q").await?, "a");
    Ok(())
}

#[tokio::test]
async fn each_header_of_scheduled_delivery_takes_digits() -> TestResult {
    let rig = Rig::start()?;
    let (amqp, mut client) = (rig.client().await?, Stomp::connect(&rig).await?);
    let exchange = amqp.exchange("fanout", json!({ "x-delayed-exchange": true })).await?;
    client.call(&format!("SUBSCRIBE\ndestination:/exchange/{exchange}\nid:1"), "").await?;
    let later = rig.broker.now().await?.duration_since(std::time::UNIX_EPOCH)?.as_millis() + 3_000_000;
    let deliver_at = format!("x-deliver-at:{later}");
    for (header, body) in [(&*deliver_at, "d"), ("x-delay-level:15", "c"), ("x-delay:600000", "b"), ("n:0", "a")] {
        client.call(&format!("SEND\ndestination:/exchange/{exchange}\n{header}"), body).await?;
    }
    rig.broker.advance(Duration::from_secs(3600)).await?;
    assert_eq!(client.letters(4).await?, "abcd");
    Ok(())
}

#[tokio::test]
async fn a_consumer_can_say_why_it_rejects_a_message() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    client.call("SUBSCRIBE\ndestination:/queue/q\nid:1\nack:client", "").await?;
    client.put("/queue/q", "a").await?;
    let first = client.message().await?;
    client.settle("NACK\nx-reject-reason:too soon", &first).await?;
    let second = client.message().await?;
    let tag = second.header("ack");
    client.call(&format!("SEND\ndestination:/exchange/amq.delivery/reason\nx-delivery-tag:{tag}"), "too late").await?;
    client.settle("NACK", &second).await?;
    let third = client.message().await?;
    assert_eq!([second.header("x-reject-reason"), third.header("x-reject-reason")], ["too soon", "too late"]);
    Ok(())
}
