use lapin::BasicProperties;
use lapin::types::{AMQPValue, FieldTable};
use serde_json::{Value, json};

use super::client::Stomp;
use crate::rig::Rig;
use crate::support::{TestResult, eventually};

#[tokio::test]
async fn a_message_keeps_its_headers_and_a_body_of_any_size() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    client.call("SUBSCRIBE\ndestination:/exchange/amq.direct/a%2Fb\nid:1", "").await?;
    let headers =
        [("persistent", "true"), ("priority", "7"), ("timestamp", "17"), ("type", "t"), ("a\\cb", "1\\n\\\\")];
    let head: String = headers.iter().map(|(name, value)| format!("\n{name}:{value}")).collect();
    let head = format!("SEND\ndestination:/exchange/amq.direct/a%2Fb{head}");
    for (length, body) in [("", "é".repeat(400_000)), ("\ncontent-length:600000", "\0\n".repeat(300_000))] {
        client.call(&format!("{head}{length}"), &body).await?;
        let message = client.message().await?;
        assert!(message.body == body.as_bytes());
        assert_eq!(headers.map(|(name, _)| (name, message.header(name))), headers);
        assert_eq!([message.header("destination"), message.header("receipt")], ["/exchange/amq.direct/a%2Fb", ""]);
    }
    Ok(())
}

#[tokio::test]
async fn amqp_headers_arrive_as_text_and_cannot_pass_for_the_frames_own() -> TestResult {
    let rig = Rig::start()?;
    let (amqp, mut client) = (rig.client().await?, Stomp::connect(&rig).await?);
    let mut headers = FieldTable::default();
    headers.insert("paid".into(), AMQPValue::Boolean(true));
    headers.insert("count".into(), AMQPValue::ShortShortInt(-3));
    headers.insert("share".into(), AMQPValue::Double(0.5));
    headers.insert("ack".into(), AMQPValue::LongString("forged".into()));
    headers.insert("cut".into(), AMQPValue::LongString("a\0b".into()));
    client.call("SUBSCRIBE\ndestination:/queue/a\nid:1", "").await?;
    amqp.put_with("a", "x", BasicProperties::default().with_headers(headers)).await?;
    let message = client.message().await?;
    assert_eq!(
        ["paid", "count", "share", "ack", "cut"].map(|name| message.header(name)),
        ["true", "-3", "0.5", "", ""]
    );
    Ok(())
}

#[tokio::test]
async fn a_temp_queue_brings_replies_and_goes_with_its_connection() -> TestResult {
    let rig = Rig::start()?;
    let (mut asker, mut answerer) = (Stomp::connect(&rig).await?, Stomp::connect(&rig).await?);
    answerer.call("SUBSCRIBE\ndestination:/queue/a\nid:1", "").await?;
    for answer in ["x", "y"] {
        asker.call("SEND\ndestination:/queue/a\nreply-to:/temp-queue/t", "").await?;
        let question = answerer.message().await?;
        answerer.put(question.header("reply-to"), answer).await?;
        let reply = asker.message().await?;
        assert_eq!((reply.header("subscription"), &*reply.text()), ("/temp-queue/t", answer));
    }
    drop(asker);
    eventually(1, async || Ok(rig.api("GET", "queues", Value::Null).await?.as_array().map_or(0, Vec::len))).await
}

#[tokio::test]
async fn a_durable_subscription_survives_a_crash_and_takes_its_latest_selector() -> TestResult {
    const SUBSCRIBE: &str = "SUBSCRIBE\ndestination:/topic/news\nid:d\ndurable:true\nauto-delete:false";
    let publish = async |client: &mut Stomp, number: u8| {
        client.call(&format!("SEND\ndestination:/topic/news\npersistent:true\nn:{number}"), &number.to_string()).await
    };
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    client.call(&format!("{SUBSCRIBE}\nselector:n < 3"), "").await?;
    client.call("UNSUBSCRIBE\nid:d", "").await?;
    for number in [3, 1] {
        publish(&mut client, number).await?;
    }
    rig.broker.crash().await?;

    let mut client = Stomp::connect(&rig).await?;
    client.call(&format!("{SUBSCRIBE}\nselector:n > 3"), "").await?;
    for number in [2, 4] {
        publish(&mut client, number).await?;
    }
    assert_eq!(client.letters(2).await?, "14");
    client.call("UNSUBSCRIBE\nid:d\ndurable:true", "").await?;
    assert_eq!(rig.api("GET", "queues", Value::Null).await?, json!([]));
    Ok(())
}

#[tokio::test]
async fn a_subscription_that_is_refused_leaves_no_queue() -> TestResult {
    let rig = Rig::start()?;
    for fault in ["/topic/a\nselector:n >", "/exchange/missing", "/topic/a\nx-priority:high"] {
        let mut client = Stomp::connect(&rig).await?;
        client.cast(&format!("SUBSCRIBE\nid:1\ndurable:true\nexclusive:false\ndestination:{fault}"), "").await?;
        client.error().await?;
        assert_eq!(rig.api("GET", "queues", Value::Null).await?, json!([]), "{fault}");
    }
    Ok(())
}

#[tokio::test]
async fn a_receipt_is_never_given_for_a_message_that_its_queue_has_not_taken() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    client.call("SEND\ndestination:/queue/full\nx-max-length:1\nx-overflow:reject-publish", "a").await?;
    client.cast("SEND\ndestination:/queue/full\nreceipt:r", "b").await?;
    assert!(client.error().await?.starts_with("Message rejected"));

    let mut client = Stomp::connect(&rig).await?;
    client.put("/queue/gone", "a").await?;
    rig.client().await?.delete("gone").await?;
    client.cast("SEND\ndestination:/queue/gone\nreceipt:r", "b").await?;
    assert!(client.error().await?.starts_with("not_found"));
    Ok(())
}

#[tokio::test]
async fn a_queue_that_has_deleted_itself_is_declared_again() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    client.call("SUBSCRIBE\ndestination:/queue/a\nid:1\nauto-delete:true", "").await?;
    client.call("UNSUBSCRIBE\nid:1", "").await?;
    client.call("SEND\ndestination:/queue/a\npersistent:false", "x").await?;
    client.call("DISCONNECT", "").await?;
    assert_eq!(rig.client().await?.contents("a").await?, "x");
    Ok(())
}

#[tokio::test]
async fn a_subscriber_is_told_when_its_queue_is_deleted() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    client.call("SUBSCRIBE\ndestination:/queue/a\nid:1", "").await?;
    rig.client().await?.delete("a").await?;
    assert!(client.error().await?.starts_with("Server cancelled subscription"));
    Ok(())
}

#[tokio::test]
async fn a_stream_is_read_from_an_offset_and_through_a_filter() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    for body in ["a", "b", "c", "d"] {
        client
            .call(&format!("SEND\ndestination:/queue/s\nx-queue-type:stream\nx-stream-filter-value:{body}"), body)
            .await?;
    }
    let cases = [("offset=2", "cd"), ("timestamp=1", "abcd"), ("first\nx-stream-filter:b,d", "bd")];
    for (id, (start, letters)) in cases.into_iter().enumerate() {
        let head =
            format!("SUBSCRIBE\ndestination:/queue/s\nid:{id}\nack:client\nprefetch-count:9\nx-stream-offset:{start}");
        client.call(&head, "").await?;
        assert_eq!(client.letters(letters.len()).await?, letters);
    }
    Ok(())
}
