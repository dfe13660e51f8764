//! A consumer lasts only as long as its user may read its queue.

use anyhow::Result;
use lapin::options::*;

use crate::api::*;
use crate::method;
use crate::support::*;

async fn declare(client: &Client, queue: &str, kind: &str) -> TestResult {
    client.declare(queue, QueueDeclareOptions::durable(), of_type(kind)).await.map(drop)
}

async fn consumers(client: &Client, queue: &str) -> Result<u32> {
    Ok(client.inspect(queue).await?.consumer_count())
}

#[tokio::test]
async fn narrowing_a_permission_cancels_only_the_consumers_that_needed_it() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.put("vhosts/other", NONE).await?;
    let (owner, user) = (api.connect().await?, api.add_user("u", "", EVERYTHING).await?);
    api.permit("other", "u", EVERYTHING).await?;
    let (first, second) =
        (user.connect().await?.with_prefetch(9).await?, user.connect().await?.with_prefetch(9).await?);
    let (elsewhere, mut forbidden) = (Client::connect(&user.amqp_url("other")).await?, Vec::new());
    for kind in ["classic", "quorum", "stream"] {
        declare(&owner, kind, kind).await?;
        for channel in [&first, &second] {
            forbidden.push(channel.consume(kind, NONE).await?);
        }
    }
    declare(&owner, "open", "classic").await?;
    declare(&elsewhere, "classic", "classic").await?;
    let mut spared = [
        (&owner, "open", first.consume("open", NONE).await?),
        (&owner, "classic", owner.consume("classic", NONE).await?),
        (&elsewhere, "classic", elsewhere.consume("classic", NONE).await?),
    ];

    api.permit("%2F", "u", ["", "", "^open$"]).await?;
    for inbox in &mut forbidden {
        inbox.cancelled().await?;
    }
    for (publisher, queue, inbox) in &mut spared {
        publisher.put(queue, "abc").await?;
        assert_eq!(inbox.letters(3).await?, "abc");
    }
    assert_eq!((consumers(&owner, "quorum").await?, consumers(&owner, "stream").await?), (0, 0));
    assert_refused(second.consume("classic", NONE).await, 403, "read access");
    Ok(())
}

#[tokio::test]
async fn every_way_of_revoking_stops_deliveries_at_once_and_what_was_held_returns_with_the_channel() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let owner = api.connect().await?;
    let nothing = json!({ "user": "u", "vhost": "/", "configure": ".*", "write": ".*", "read": "" });
    for (method, path, body) in [
        ("PUT", "permissions/%2F/u", nothing.clone()),
        ("DELETE", "permissions/%2F/u", NONE),
        ("POST", "definitions", json!({ "permissions": [nothing] })),
    ] {
        let client = api.add_user("u", "", EVERYTHING).await?.connect().await?;
        let queue = owner.queue(NONE).await?;
        let mut inbox = client.consume(&queue, NONE).await?;
        owner.put(&queue, "ab").await?;
        let held = inbox.take(2).await?;

        assert!(api.call(method, path, body).await?.status < 300);
        owner.put(&queue, "c").await?;
        inbox.cancelled().await?;
        held[0].ack(Default::default()).await?;
        client.close_channel().await?;
        let left = owner.drain(&queue).await?;
        assert_eq!(letters(&left), "bc", "{method} {path}");
        assert_eq!((left[0].redelivered, left[1].redelivered), (true, false));
    }
    Ok(())
}

#[tokio::test]
async fn a_client_that_takes_no_cancel_loses_just_that_channel_and_its_messages_return() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let (owner, user) = (api.connect().await?, api.add_user("u", "", EVERYTHING).await?);
    let mut wire = Wire::open(&user.amqp_url("%2f")).await?;
    wire.call(&method!(2, Channel channel::Open {})).await?;
    for (channel, queue) in [(1, "secret"), (2, "open")] {
        declare(&owner, queue, "classic").await?;
        wire.call(&method!(channel, Basic basic::Consume { queue: queue.into() })).await?;
    }
    let receive = async |wire: &mut Wire, queue: &str, letter: &str| {
        owner.put(queue, letter).await?;
        wire.method().await?;
        assert_eq!(wire.content().await?.1, [letter.as_bytes()]);
        anyhow::Ok(())
    };
    receive(&mut wire, "secret", "a").await?;

    api.permit("%2F", "u", ["", "", "^open$"]).await?;
    wire.closed(403, "read access to queue 'secret'").await?;
    assert!(owner.get("secret").await?.redelivered);
    assert_eq!(consumers(&owner, "secret").await?, 0);
    receive(&mut wire, "open", "b").await
}

#[tokio::test]
async fn a_standby_consumer_takes_over_from_one_that_lost_its_permission() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let (owner, client) = (api.connect().await?, api.add_user("u", "", EVERYTHING).await?.connect().await?);
    let queue = owner.queue(json!({ "x-single-active-consumer": true })).await?;
    let (mut active, mut standby) = (client.consume(&queue, NONE).await?, owner.consume(&queue, NONE).await?);
    api.delete("permissions/%2F/u").await?;
    active.cancelled().await?;
    owner.put(&queue, "a").await?;
    assert_eq!(standby.letters(1).await?, "a");
    Ok(())
}
