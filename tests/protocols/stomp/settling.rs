use anyhow::Result;

use super::client::{Frame, Stomp};
use crate::rig::Rig;
use crate::support::TestResult;

/// Fills a queue with `letters`, subscribes to it, and returns their messages.
async fn receive(client: &mut Stomp, queue: &str, mode: &str, letters: &str) -> Result<Vec<Frame>> {
    client.put(&format!("/queue/{queue}"), letters).await?;
    client.call(&format!("SUBSCRIBE\ndestination:/queue/{queue}\nid:{queue}@@\nack:{mode}"), "").await?;
    let mut messages = Vec::new();
    for _ in letters.chars() {
        messages.push(client.message().await?);
    }
    Ok(messages)
}

#[tokio::test]
async fn a_cumulative_ack_covers_only_its_own_subscription() -> TestResult {
    let rig = Rig::start()?;
    let (amqp, mut client) = (rig.client().await?, Stomp::connect(&rig).await?);
    let single = receive(&mut client, "one", "client-individual", "abc").await?;
    let cumulative = receive(&mut client, "two", "client", "abc").await?;
    client.settle("ACK", &cumulative[1]).await?;
    client.settle("ACK", &single[1]).await?;
    client.call("DISCONNECT", "").await?;
    assert_eq!([amqp.contents("one").await?, amqp.contents("two").await?], ["ac", "c"]);
    Ok(())
}

#[tokio::test]
async fn a_message_can_be_acknowledged_after_unsubscribe_and_only_once() -> TestResult {
    let rig = Rig::start()?;
    let mut client = Stomp::connect(&rig).await?;
    let messages = receive(&mut client, "q", "client-individual", "ab").await?;
    client.call("UNSUBSCRIBE\nid:q@@", "").await?;
    client.settle("ACK", &messages[0]).await?;
    client.cast(&format!("ACK\nid:{}", messages[0].header("ack")), "").await?;
    assert!(client.error().await?.contains("unknown delivery tag"));
    assert_eq!(rig.client().await?.contents("q").await?, "b");
    Ok(())
}

#[tokio::test]
async fn an_id_from_an_earlier_connection_settles_nothing() -> TestResult {
    let rig = Rig::start()?;
    let (mut earlier, mut later) = (Stomp::connect(&rig).await?, Stomp::connect(&rig).await?);
    let stale = receive(&mut earlier, "q", "client", "a").await?;
    earlier.settle("ACK", &stale[0]).await?;
    earlier.call("DISCONNECT", "").await?;
    receive(&mut later, "q", "client", "b").await?;
    later.cast(&format!("ACK\nid:{}", stale[0].header("ack")), "").await?;
    later.error().await?;
    assert_eq!(rig.client().await?.contents("q").await?, "b");
    Ok(())
}

#[tokio::test]
async fn a_transaction_sends_and_settles_together_or_not_at_all() -> TestResult {
    let rig = Rig::start()?;
    let (amqp, mut client) = (rig.client().await?, Stomp::connect(&rig).await?);
    let messages = receive(&mut client, "in", "client", "abc").await?;
    for (end, body) in [("ABORT", "x"), ("COMMIT", "y")] {
        client.call("BEGIN\ntransaction:t", "").await?;
        client.settle("ACK\ntransaction:t", &messages[1]).await?;
        client.cast("SEND\ndestination:/queue/out\ntransaction:t", body).await?;
        client.call(&format!("{end}\ntransaction:t"), "").await?;
    }

    client.call("BEGIN\ntransaction:t", "").await?;
    client.settle("ACK\ntransaction:t", &messages[2]).await?;
    client.cast("SEND\ndestination:/queue/out\ntransaction:t", "z").await?;
    client.cast("SEND\ndestination:/exchange/missing\ntransaction:t", "").await?;
    client.cast("COMMIT\ntransaction:t\nreceipt:r", "").await?;
    assert!(client.error().await?.starts_with("not_found"));
    assert_eq!([amqp.contents("in").await?, amqp.contents("out").await?], ["c", "y"]);
    Ok(())
}
