//! Clients whose permissions come from a token or a backend, and events, when the leader changes.

use reqwest::Method;
use rustix::process::Signal;

use crate::method;
use crate::mocks::{Key, Provider, Service};
use crate::rig::{Cluster, STEADY};
use crate::support::wire::{NO_PROPERTIES, publish_frames};
use crate::support::{Client, NONE, TestResult, Wire, assert_refused, eventually, header, json};

#[tokio::test]
async fn outside_logins_keep_their_permissions_and_events_go_on() -> TestResult {
    let (provider, service) = (Provider::start(Key::ecdsa()).await?, Service::start().await?);
    let given = [provider.settings(), service.settings()].concat();
    let mut settings = Vec::from_iter(given.iter().map(|(name, value)| (*name, value.as_str())));
    settings.extend([STEADY, ("auth_backends", "oauth2,internal,http"), ("auth_timeout", "5m")]);
    let mut cluster = Cluster::start(3, &settings).await?;
    let [leader, follower, _] = cluster.roles().await?;
    let owner = cluster[follower].client().await?;
    let (work, events) = (owner.queue(NONE).await?, owner.bound("amq.rabbitmq.event", "vhost.created").await?);
    let url = |secret: &str| format!("amqp://bob:{secret}@{}/%2f", cluster[follower].process.address());
    let renewal = |scope: &str| {
        let token = provider.token(json!({ "scope": scope }));
        method!(0, Connection connection::UpdateSecret { new_secret: token.into() })
    };
    let get = method!(1, Basic basic::Get { queue: work.as_str().into() });

    let mut by_token = Wire::open(&url(&provider.token(json!({})))).await?;
    by_token.call(&renewal("shop.write:*/*")).await?;
    let by_service = Client::connect(&url("right")).await?;
    by_service.put(&work, "a").await?;
    let mut undecided = Wire::open(&url("right")).await?;
    service.answer_by(|_| None);
    undecided.write(&publish_frames(1, &work, NO_PROPERTIES, b"b")).await?;
    service.was_asked(2, "name", "amq.default").await?;

    cluster.kill(leader).await?;
    service.answer_by(|question| {
        Some(if question.get("permission").is_some_and(|it| it == "read") { "deny" } else { "allow" })
    });
    cluster.settled(&cluster.without(&[leader])).await?;
    undecided.call(&method!(1, Basic basic::Qos {})).await?;
    by_service.put(&work, "c").await?;
    assert_refused(by_service.drain(&work).await, 403, "read access");
    assert_eq!(owner.contents(&work).await?, "abc");
    by_token.write(&get).await?;
    by_token.closed(403, "read access").await?;
    by_token.write(&method!(1, Channel channel::CloseOk {})).await?;
    by_token.call(&renewal("shop.read:*/*")).await?;
    by_token.call(&method!(1, Channel channel::Open {})).await?;
    by_token.call(&get).await?;

    cluster[follower].call(Method::PUT, "vhosts/later", NONE).await?;
    assert_eq!(header(&owner.get(&events).await?, "name"), "later");
    Ok(())
}

#[tokio::test]
async fn a_connection_is_reported_closed_when_it_ends_and_not_when_the_leader_hands_over() -> TestResult {
    let service = Service::start().await?;
    let given = service.settings();
    let mut settings = Vec::from_iter(given.iter().map(|(name, value)| (*name, value.as_str())));
    settings.extend([STEADY, ("auth_backends", "internal,http"), ("auth_timeout", "5m")]);
    let cluster = Cluster::start(3, &settings).await?;
    let [leader, follower, next] = cluster.roles().await?;
    let owner = cluster[follower].client().await?;
    let (work, events) = (owner.queue(NONE).await?, owner.bound("amq.rabbitmq.event", "connection.closed").await?);
    let mut bob = Wire::open(&format!("amqp://bob:right@{}/%2f", cluster[follower].process.address())).await?;
    bob.call(&method!(1, Basic basic::Consume { queue: work.as_str().into(), no_ack: true })).await?;
    cluster[leader].command(json!({ "command": "transfer_leadership", "to": cluster[next].name })).await?;
    cluster.settled(&cluster.all()).await?;
    bob.call(&method!(1, Basic basic::Qos {})).await?;

    // Its consumer ends at once, and its publish still counts.
    service.answer_by(|_| None);
    bob.write(&publish_frames(1, &work, NO_PROPERTIES, b"b")).await?;
    drop(bob);
    eventually(json!([]), async || cluster[follower].get("consumers").await).await?;
    owner.put(&work, "a").await?;
    assert_eq!(owner.depth(&events).await?, 0);
    service.answer_by(|_| Some("allow"));
    assert_eq!(header(&owner.get(&events).await?, "user"), "bob");
    assert_eq!(owner.contents(&work).await?, "ab");
    Ok(())
}

#[tokio::test]
async fn a_connection_whose_node_falls_silent_and_returns_is_reported_closed_and_then_created() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, frozen, _] = cluster.roles().await?.map(|node| &cluster[node]);
    let watcher = leader.client().await?;
    let work = watcher.queue(NONE).await?;
    let mut wire = Wire::open(&frozen.process.url()).await?;
    wire.call(&method!(1, Basic basic::Consume { queue: work.as_str().into() })).await?;
    let events = watcher.bound("amq.rabbitmq.event", "connection.*").await?;
    for key in ["channel.*", "consumer.*"] {
        watcher.bind(&events, "amq.rabbitmq.event", key, NONE).await?;
    }
    for (signal, keys) in [
        (Signal::STOP, ["consumer.deleted", "channel.closed", "connection.closed"]),
        (Signal::CONT, ["connection.created", "channel.created", "consumer.created"]),
    ] {
        frozen.process.signal(signal)?;
        for key in keys {
            assert_eq!(watcher.get(&events).await?.routing_key.as_str(), key);
        }
    }
    Ok(())
}
