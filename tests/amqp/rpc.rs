//! Direct reply-to.

use lapin::options::*;

use crate::support::*;

const REPLY_TO: &str = "amq.rabbitmq.reply-to";
const NO_ACK: BasicConsumeOptions =
    BasicConsumeOptions { no_ack: true, no_local: false, exclusive: false, nowait: false };

#[tokio::test]
async fn a_reply_reaches_the_channel_that_asked_for_as_long_as_it_listens() -> TestResult {
    let (broker, server) = start().await?;
    let (requests, caller) = (server.queue(NONE).await?, broker.client().await?);
    let mut replies = caller.consume_with(REPLY_TO, NO_ACK, NONE).await?;
    caller.put_with(&requests, "q", persistent().with_reply_to(REPLY_TO.into())).await?;

    let address = server.get(&requests).await?.properties.reply_to().clone().unwrap().to_string();
    assert!(address.starts_with("amq.rabbitmq.reply-to."), "{address}");
    assert_eq!(server.inspect(&address).await?.consumer_count(), 1);
    assert!(server.send("", &address, "a").await?);
    let reply = replies.next().await?;
    assert_eq!((reply.data.as_slice(), reply.routing_key.as_str()), (&b"a"[..], address.as_str()));

    caller.cancel(&replies).await?;
    assert!(!server.has_queue(&address).await?);
    Ok(())
}

#[tokio::test]
async fn a_channel_needs_exactly_one_reply_consumer_without_acks() -> TestResult {
    let (_broker, client) = start().await?;
    assert_refused(client.channel().await?.consume(REPLY_TO, NONE).await, 406, "reply consumer cannot acknowledge");
    let request = client.channel().await?.put_with("any", "q", persistent().with_reply_to(REPLY_TO.into())).await;
    assert_refused(request, 406, "fast reply consumer does not exist");
    let _replies = client.consume_with(REPLY_TO, NO_ACK, NONE).await?;
    assert_refused(client.consume_with(REPLY_TO, NO_ACK, NONE).await, 406, "reply consumer already set");
    Ok(())
}
