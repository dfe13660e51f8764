//! What a client of a surviving node keeps when the leader changes.

use amq_protocol::protocol::{AMQPClass, basic, connection, queue, tx};
use anyhow::{Result, bail};
use lapin::BasicProperties;
use lapin::options::{
    BasicConsumeOptions, BasicGetOptions, BasicRejectOptions, ExchangeDeclareOptions, QueueDeclareOptions,
};
use reqwest::Method;
use rustix::process::Signal;

use crate::method;
use crate::rig::{Cluster, STEADY};
use crate::support::wire::publish_frames;
use crate::support::{NONE, TestResult, Wire, eventually, json, letters, persistent, with_headers};

const PERSISTENT: &[u8] = &[0x10, 0, 2];
const NO_ACK: BasicConsumeOptions =
    BasicConsumeOptions { no_ack: true, no_local: false, exclusive: false, nowait: false };

/// Hands over, and then kills the leader. `survivor` is left running.
async fn change_leader_twice(cluster: &mut Cluster, survivor: usize) -> TestResult {
    let (leader, _) = cluster.settled(&cluster.all()).await?;
    let successor = cluster.without(&[leader, survivor])[0];
    cluster[survivor].command(json!({ "command": "transfer_leadership", "to": cluster[successor].name })).await?;
    cluster.settled(&cluster.all()).await?;
    cluster.kill(successor).await?;
    cluster.settled(&cluster.without(&[successor])).await.map(drop)
}

#[tokio::test]
async fn consumers_keep_their_deliveries_their_prefetch_and_their_order() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [_, follower, _] = cluster.roles().await?;
    let client = cluster[follower].client().await?;
    let work = client.queue(NONE).await?;
    let single = client.queue(json!({ "x-single-active-consumer": true })).await?;
    let stream = client.queue(json!({ "x-queue-type": "stream" })).await?;
    client.put(&work, "abcde").await?;
    client.put(&stream, "stu").await?;
    let worker = client.with_prefetch(2).await?;
    let mut working = worker.consume(&work, NONE).await?;
    let held = working.take(2).await?;
    let reader = client.with_prefetch(1).await?;
    let mut reading = reader.consume(&stream, json!({ "x-stream-offset": "first" })).await?;
    let read = reading.next().await?;
    let mut standby = Vec::new();
    for _ in 0..4 {
        let other = cluster[follower].client().await?;
        standby.push((other.consume_with(&single, NO_ACK, NONE).await?, other));
    }

    change_leader_twice(&mut cluster, follower).await?;
    assert_eq!(client.depth(&work).await?, 3);
    held[1].ack(Default::default()).await?;
    let next = working.next().await?;
    assert_eq!((&next.data[..], next.delivery_tag, next.redelivered), (&b"c"[..], 3, false));
    worker.close_channel().await?;
    let left = client.drain(&work).await?;
    let flags: Vec<_> = left.iter().map(|message| message.redelivered).collect();
    assert_eq!((letters(&left), flags), ("acde".into(), vec![true, true, false, false]));
    read.ack(Default::default()).await?;
    assert_eq!(reading.letters(1).await?, "t");
    for (mut inbox, other) in standby {
        client.put(&single, "x").await?;
        assert_eq!(inbox.letters(1).await?, "x");
        other.disconnect().await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_group_waits_for_the_retry_of_a_delivery_that_was_held_through_a_failover() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [_, follower, third] = cluster.roles().await?;
    let client = cluster[follower].client().await?;
    let queue = client.queue(json!({ "x-message-groups": true, "x-retry-delays": "1h" })).await?;
    client.put_with(&queue, "ab", with_headers(json!({ "x-group-id": "one" }))).await?;
    let mut inbox = client.consume(&queue, NONE).await?;
    let held = inbox.next().await?;
    cluster[follower].command(json!({ "command": "transfer_leadership", "to": cluster[third].name })).await?;
    held.reject(BasicRejectOptions { requeue: true }).await?;
    client.sync().await?;

    change_leader_twice(&mut cluster, follower).await?;
    client.put_with(&queue, "c", with_headers(json!({ "x-group-id": "other" }))).await?;
    assert_eq!(inbox.letters(1).await?, "c");
    Ok(())
}

#[tokio::test]
async fn temporary_queues_last_exactly_as_long_as_their_clients() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [_, follower, doomed] = cluster.roles().await?;
    let client = cluster[follower].client().await?;
    client.declare_exchange("passing", "fanout", ExchangeDeclareOptions::default(), NONE).await?;
    let mut declared = Vec::new();
    for node in [follower, doomed] {
        let owner = cluster[node].client().await?;
        let exclusive = owner.declare("", QueueDeclareOptions::exclusive(), NONE).await?.name().to_string();
        let auto_delete = owner.queue_with(QueueDeclareOptions::default().auto_delete(), NONE).await?;
        owner.bind(&exclusive, "passing", "", NONE).await?;
        owner.bind(&auto_delete, "passing", "", NONE).await?;
        declared.push((owner.consume_with(&auto_delete, NO_ACK, NONE).await?, [exclusive, auto_delete], owner));
    }
    client.publish("passing", "", "a", BasicProperties::default()).await?;

    change_leader_twice(&mut cluster, follower).await?;
    client.publish("passing", "", "b", BasicProperties::default()).await?;
    let (inbox, [exclusive, _], owner) = &mut declared[0];
    assert_eq!((inbox.letters(2).await?, owner.contents(exclusive).await?), ("ab".into(), "ab".into()));
    crate::support::assert_refused(client.channel().await?.inspect(exclusive).await, 405, "exclusive");
    owner.disconnect().await?;
    for queue in declared.iter().flat_map(|(_, queues, _)| queues) {
        eventually(false, async || client.has_queue(queue).await).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_direct_reply_reaches_its_requester_under_a_later_leader() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [_, follower, _] = cluster.roles().await?;
    let [requester, server] = [cluster[follower].client().await?, cluster[follower].client().await?];
    let requests = server.queue(NONE).await?;
    let mut replies = requester.consume_with("amq.rabbitmq.reply-to", NO_ACK, NONE).await?;
    let asking = persistent().with_reply_to("amq.rabbitmq.reply-to".into());
    requester.put_with(&requests, "a", asking.clone()).await?;

    change_leader_twice(&mut cluster, follower).await?;
    requester.put_with(&requests, "b", asking).await?;
    for request in server.drain(&requests).await? {
        let address = request.properties.reply_to().clone().unwrap_or_default();
        server.publish("", address.as_str(), &request.data, BasicProperties::default()).await?;
    }
    assert_eq!(replies.letters(2).await?, "ab");
    Ok(())
}

#[tokio::test]
async fn an_open_transaction_and_a_message_that_is_half_sent_go_on() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [_, follower, _] = cluster.roles().await?;
    let client = cluster[follower].client().await?;
    let [source, target, large] = [client.queue(NONE).await?, client.queue(NONE).await?, client.queue(NONE).await?];
    client.put(&source, "a").await?;
    let transacted = client.plain_channel().await?;
    transacted.tx_select().await?;
    transacted.get(&source).await?.ack(Default::default()).await?;
    let passing = client.exchange("fanout", NONE).await?;
    for (exchange, key) in [(&*passing, ""), ("", &*target)] {
        transacted.basic_publish(exchange.into(), key.into(), Default::default(), b"b", persistent()).await?;
    }
    transacted.round_trip().await?;
    client.exchange_delete(passing.into(), Default::default()).await?;
    let body: Vec<u8> = (0..3_000_000_u32).map(|number| (number % 251) as u8).collect();
    let frames = publish_frames(1, &large, PERSISTENT, &body);
    let mut wire = Wire::open(&cluster[follower].process.url()).await?;
    wire.write(&frames[..2_000_001]).await?;

    change_leader_twice(&mut cluster, follower).await?;
    assert_eq!((client.depth(&source).await?, client.depth(&target).await?), (0, 0));
    transacted.tx_commit().await?;
    transacted.close_channel().await?;
    assert_eq!((client.contents(&source).await?, client.contents(&target).await?), ("".into(), "b".into()));
    wire.write(&frames[2_000_001..]).await?;
    assert!(client.get(&large).await?.data == body);
    assert_eq!(client.depth(&large).await?, 0);
    Ok(())
}

/// The next method that is not about being blocked.
async fn answer(wire: &mut Wire) -> Result<AMQPClass> {
    loop {
        match wire.method().await? {
            AMQPClass::Connection(connection::AMQPMethod::Blocked(_) | connection::AMQPMethod::Unblocked(_)) => {}
            method => return Ok(method),
        }
    }
}

#[tokio::test]
async fn requests_that_took_effect_unanswered_get_their_true_answers_and_are_not_repeated() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, follower, third] = cluster.roles().await?;
    let watcher = cluster[third].client().await?;
    let [purged, deleted, filled] =
        [watcher.queue(NONE).await?, watcher.queue(NONE).await?, watcher.queue(NONE).await?];
    let full = watcher.queue(json!({ "x-max-length": 0, "x-overflow": "reject-publish" })).await?;
    watcher.put(&purged, "abc").await?;
    watcher.put(&deleted, "ab").await?;
    let url = cluster[follower].process.url();
    let mut wires = Vec::new();
    for _ in 0..5 {
        wires.push(Wire::open(&url).await?);
    }
    let [purging, deleting, committing, confirming, refused] = &mut wires[..] else { bail!("five wires") };
    committing.call(&method!(1, Tx tx::Select {})).await?;
    confirming.call(&method!(1, Confirm confirm::Select {})).await?;
    refused.call(&method!(1, Confirm confirm::Select {})).await?;

    cluster.network.cut_one_way(&[leader], &[follower]);
    refused.write(&publish_frames(1, &full, PERSISTENT, b"r")).await?;
    purging.write(&method!(1, Queue queue::Purge { queue: purged.as_str().into() })).await?;
    deleting.write(&method!(1, Queue queue::Delete { queue: deleted.as_str().into() })).await?;
    committing.write(&[publish_frames(1, &filled, PERSISTENT, b"x"), method!(1, Tx tx::Commit {})].concat()).await?;
    confirming.write(&publish_frames(1, &filled, PERSISTENT, b"x")).await?;
    let effects =
        async || Ok((watcher.depth(&purged).await?, watcher.has_queue(&deleted).await?, watcher.depth(&filled).await?));
    eventually((0, false, 2), effects).await?;
    watcher.put(&purged, "d").await?;
    watcher.declare(&deleted, QueueDeclareOptions::durable(), NONE).await?;
    cluster.kill(leader).await?;
    cluster.network.heal();

    let queue_answer = AMQPClass::Queue;
    assert_eq!(answer(purging).await?, queue_answer(queue::AMQPMethod::PurgeOk(queue::PurgeOk { message_count: 3 })));
    assert_eq!(
        answer(deleting).await?,
        queue_answer(queue::AMQPMethod::DeleteOk(queue::DeleteOk { message_count: 2 }))
    );
    assert!(matches!(answer(committing).await?, AMQPClass::Tx(tx::AMQPMethod::CommitOk(_))));
    assert!(
        matches!(answer(confirming).await?, AMQPClass::Basic(basic::AMQPMethod::Ack(ack)) if ack.delivery_tag == 1)
    );
    assert!(
        matches!(answer(refused).await?, AMQPClass::Basic(basic::AMQPMethod::Nack(nack)) if nack.delivery_tag == 1)
    );
    assert_eq!(effects().await?, (1, true, 2));
    Ok(())
}

#[tokio::test]
async fn requests_that_are_sent_without_waiting_are_answered_as_if_nothing_had_failed() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, follower, third] = cluster.roles().await?;
    let watcher = cluster[third].client().await?;
    let [taken, filled] = [watcher.queue(NONE).await?, watcher.queue(NONE).await?];
    watcher.put(&taken, "ab").await?;
    let url = cluster[follower].process.url();
    let [mut getting, mut deleting, mut closing] =
        [Wire::open(&url).await?, Wire::open(&url).await?, Wire::open(&url).await?];
    closing.call(&method!(1, Tx tx::Select {})).await?;
    let delete = |queue: &str| method!(1, Queue queue::Delete { queue: queue.into() });
    let marker = publish_frames(1, &filled, PERSISTENT, b"x");

    cluster.network.cut_one_way(&[leader], &[follower]);
    getting.write(&[method!(1, Basic basic::Get { queue: taken.as_str().into() }), delete(&taken)].concat()).await?;
    deleting.write(&[delete("later"), marker.clone()].concat()).await?;
    closing
        .write(&[marker, method!(1, Tx tx::Commit {}), method!(0, Connection connection::Close {})].concat())
        .await?;
    eventually((1, 2), async || Ok((watcher.depth(&taken).await?, watcher.depth(&filled).await?))).await?;
    watcher.declare("later", QueueDeclareOptions::durable(), NONE).await?;
    watcher.put("later", "c").await?;
    cluster.kill(leader).await?;
    cluster.network.heal();

    assert!(matches!(answer(&mut getting).await?, AMQPClass::Basic(basic::AMQPMethod::GetOk(_))));
    assert_eq!(getting.content().await?.1, [b"a"]);
    let deleted = |message_count| AMQPClass::Queue(queue::AMQPMethod::DeleteOk(queue::DeleteOk { message_count }));
    assert_eq!((answer(&mut getting).await?, answer(&mut deleting).await?), (deleted(1), deleted(0)));
    assert!(matches!(answer(&mut closing).await?, AMQPClass::Tx(tx::AMQPMethod::CommitOk(_))));
    assert!(matches!(answer(&mut closing).await?, AMQPClass::Connection(connection::AMQPMethod::CloseOk(_))));
    assert_eq!((watcher.contents("later").await?, watcher.depth(&filled).await?), ("c".into(), 2));
    Ok(())
}

#[tokio::test]
async fn a_get_whose_answer_is_lost_takes_one_message() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, follower, third] = cluster.roles().await?;
    let [watcher, client] = [cluster[third].client().await?, cluster[follower].client().await?];
    let queue = watcher.queue(NONE).await?;
    watcher.put(&queue, "ab").await?;

    cluster.network.cut_one_way(&[leader], &[follower]);
    let getting = async { Ok(client.basic_get(queue.as_str().into(), BasicGetOptions { no_ack: true }).await?) };
    let (got, ()) = tokio::try_join!(getting, async {
        eventually(1, async || watcher.depth(&queue).await).await?;
        cluster.kill(leader).await.map(|()| cluster.network.heal())
    })?;
    assert_eq!((got.map(|got| got.delivery.data), watcher.contents(&queue).await?), (Some(b"a".into()), "b".into()));
    Ok(())
}

#[tokio::test]
async fn clients_are_blocked_while_there_is_no_majority_and_go_on_when_it_is_back() -> TestResult {
    let mut cluster = Cluster::start(3, &[("cluster_failover_timeout", "2m")]).await?;
    let queue = cluster[0].client().await?.queue(NONE).await?;
    let mut wire = Wire::open(&cluster[0].process.url()).await?;
    wire.call(&method!(1, Confirm confirm::Select {})).await?;

    cluster.kill(1).await?;
    cluster.kill(2).await?;
    let blocked = wire.call(&publish_frames(1, &queue, PERSISTENT, b"a")).await?;
    let reason = connection::Blocked { reason: "the cluster has no leader".into() };
    assert_eq!(blocked, AMQPClass::Connection(connection::AMQPMethod::Blocked(reason)));
    cluster.revive(1).await?;
    assert!(matches!(wire.method().await?, AMQPClass::Connection(connection::AMQPMethod::Unblocked(_))));
    assert!(matches!(answer(&mut wire).await?, AMQPClass::Basic(basic::AMQPMethod::Ack(_))));
    assert_eq!(cluster[1].client().await?.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_frozen_nodes_client_is_closed_if_its_user_or_vhost_was_replaced_meanwhile() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, frozen, successor] = cluster.roles().await?.map(|node| &cluster[node]);
    let set_up = async |password: &str| {
        leader.call(Method::PUT, "users/ada", json!({ "password": password, "tags": [] })).await?;
        leader.call(Method::PUT, "vhosts/shop", json!({})).await?;
        for path in ["permissions/%2f/ada", "permissions/shop/guest"] {
            leader.call(Method::PUT, path, json!({ "configure": ".*", "write": ".*", "read": ".*" })).await?;
        }
        anyhow::Ok(())
    };
    set_up("first").await?;
    let url = frozen.process.url();
    let mut of_user = Wire::open(&url.replace("guest:guest", "ada:first")).await?;
    let mut of_vhost = Wire::open(&url.replace("%2f", "shop")).await?;
    let mut other = Wire::open(&url).await?;

    frozen.process.signal(Signal::STOP)?;
    eventually(json!([]), async || leader.get("connections").await).await?;
    for path in ["users/ada", "vhosts/shop"] {
        leader.call(Method::DELETE, path, json!({})).await?;
    }
    set_up("second").await?;
    leader.command(json!({ "command": "transfer_leadership", "to": successor.name })).await?;
    frozen.process.signal(Signal::CONT)?;

    other.write(&method!(1, Tx tx::Select {})).await?;
    assert!(matches!(answer(&mut other).await?, AMQPClass::Tx(tx::AMQPMethod::SelectOk(_))));
    for wire in [&mut of_user, &mut of_vhost] {
        wire.write(&method!(1, Tx tx::Select {})).await?;
        let close = answer(wire).await?;
        assert!(matches!(close, AMQPClass::Connection(connection::AMQPMethod::Close(_))), "{close:?}");
    }
    Ok(())
}

#[tokio::test]
async fn a_frozen_nodes_consumer_is_closed_only_if_its_queue_went_with_it() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, frozen, _] = cluster.roles().await?.map(|node| &cluster[node]);
    let consumer_of = async |name: &str, auto_delete: bool| {
        leader.call(Method::PUT, &format!("queues/%2f/{name}"), json!({ "auto_delete": auto_delete })).await?;
        let mut wire = Wire::open(&frozen.process.url()).await?;
        wire.write(&method!(1, Basic basic::Consume { queue: name.into() })).await?;
        assert!(matches!(answer(&mut wire).await?, AMQPClass::Basic(basic::AMQPMethod::ConsumeOk(_))));
        anyhow::Ok(wire)
    };
    let mut of_temporary = consumer_of("temporary", true).await?;
    let mut of_lasting = consumer_of("lasting", false).await?;

    frozen.process.signal(Signal::STOP)?;
    eventually(json!([{ "name": "lasting" }]), async || leader.get("queues?columns=name").await).await?;
    eventually(json!([]), async || leader.get("connections").await).await?;
    frozen.process.signal(Signal::CONT)?;

    of_lasting.write(&method!(1, Tx tx::Select {})).await?;
    assert!(matches!(answer(&mut of_lasting).await?, AMQPClass::Tx(tx::AMQPMethod::SelectOk(_))));
    of_temporary.write(&method!(1, Tx tx::Select {})).await?;
    let close = answer(&mut of_temporary).await?;
    assert!(matches!(close, AMQPClass::Connection(connection::AMQPMethod::Close(_))), "{close:?}");
    Ok(())
}

#[tokio::test]
async fn a_restart_of_every_node_drops_what_is_not_durable() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let client = cluster[0].client().await?;
    let durable = client.queue(NONE).await?;
    let passing = client.queue_with(QueueDeclareOptions::default(), NONE).await?;
    let exclusive = client.queue_with(QueueDeclareOptions::exclusive(), NONE).await?;
    client.declare_exchange("passing", "fanout", ExchangeDeclareOptions::default(), NONE).await?;
    client.put_with(&durable, "t", BasicProperties::default()).await?;
    client.put(&durable, "a").await?;

    for node in cluster.all() {
        cluster.kill(node).await?;
    }
    for node in cluster.all() {
        cluster.revive(node).await?;
    }
    let client = cluster[0].client().await?;
    assert_eq!(client.contents(&durable).await?, "a");
    assert!(!client.has_queue(&passing).await? && !client.has_queue(&exclusive).await?);
    assert!(!client.has_exchange("passing").await?);
    Ok(())
}
