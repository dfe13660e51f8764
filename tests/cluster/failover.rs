//! What clients see at a failover, or when a majority is lost.

use std::time::Instant;

use lapin::BasicProperties;
use reqwest::Method;
use rustix::process::Signal;

use crate::rig::{Cluster, STEADY, assert_fails, retry};
use crate::support::wire::publish_frames;
use crate::support::{NONE, TestResult, Wire, eventually, json, letters, number_of, persistent, with_headers};

#[tokio::test]
async fn messages_and_definitions_outlive_the_leader() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, follower, _] = cluster.roles().await?;
    let client = cluster[follower].client().await?;
    let queue = client.queue(NONE).await?;
    let checks = client.queue(NONE).await?;
    let deduplicating =
        json!({ "x-message-deduplication": true, "x-deduplicate-by": "x-deduplication-header", "x-cache-size": 10 });
    let once = client.queue(deduplicating).await?;
    let stream = client.queue(json!({ "x-queue-type": "stream" })).await?;
    let holding = json!({ "x-delayed-exchange": true, "x-transaction-check-queue": checks });
    let exchange = client.exchange("fanout", holding).await?;
    client.bind(&queue, &exchange, "", NONE).await?;
    let key = json!({ "x-deduplication-header": "k" });
    let half = |verb| json!({ "x-transaction": verb, "x-transaction-id": "1" });
    client.put(&queue, "a").await?;
    client.put_with(&queue, "t", BasicProperties::default()).await?;
    client.put(&stream, "s").await?;
    client.put_with(&once, "b", with_headers(key.clone())).await?;
    client.publish(&exchange, "", "c", with_headers(half("prepare"))).await?;
    client.publish(&exchange, "", "d", with_headers(json!({ "x-delay": 3_600_000 }))).await?;
    cluster[follower].call(Method::PUT, "users/ada", json!({ "password": "p", "tags": [] })).await?;
    let policy = json!({ "pattern": "", "apply-to": "classic_queues", "definition": { "max-length": 9 } });
    cluster[follower].call(Method::PUT, "policies/%2f/short", policy).await?;

    cluster.kill(leader).await?;
    client.put_with(&once, "x", with_headers(key)).await?;
    client.publish(&exchange, "", "", with_headers(half("commit"))).await?;
    let kept = client.drain(&queue).await?;
    assert_eq!((letters(&kept), kept.iter().any(|message| message.redelivered)), ("atc".into(), false));
    assert_eq!((client.contents(&once).await?, client.depth(&stream).await?), ("b".into(), 1));
    assert_eq!(cluster[follower].get(&format!("exchanges/%2f/{exchange}")).await?["messages_scheduled"], 1);
    let applied = cluster[follower].get(&format!("queues/%2f/{queue}")).await?;
    assert_eq!(applied["effective_policy_definition"], json!({ "max-length": 9 }));
    let login = json!({ "username": "ada", "password": "p" });
    assert_eq!(cluster[follower].call(Method::POST, "node/authenticate", login).await?["authenticated"], true);
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_cut_off_confirms_nothing_and_blocks_its_clients_before_it_closes_them() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY, ("cluster_failover_timeout", "8s")]).await?;
    let [leader, others @ ..] = cluster.roles::<3>().await?;
    let queue = cluster[leader].client().await?.queue(NONE).await?;
    let mut wire = Wire::open(&cluster[leader].process.url()).await?;
    let confirm_select = [&[0, 85, 0, 10][..], &[0]].concat();
    wire.call(&crate::support::wire::frame(1, 1, &confirm_select)).await?;

    cluster.network.cut(&[leader], &others);
    let told = wire.call(&publish_frames(1, &queue, &[0x10, 0, 2], b"x")).await?;
    assert!(format!("{told:?}").contains("Blocked"), "{told:?}");
    wire.closed(320, "no leader").await?;
    cluster[others[0]].client().await?.put(&queue, "a").await?;
    let (alone, _) = tokio::try_join!(cluster[leader].get("node/cluster"), async {
        assert_fails(cluster[leader].get("health/checks/is-in-service").await, "503 the cluster has no leader");
        assert!(cluster[leader].process.client().await.is_err());
        Ok(())
    })?;
    assert_eq!((&alone["leader"], &alone["running_nodes"]), (&NONE, &json!([cluster[leader].name])));

    cluster.network.heal();
    cluster.settled(&cluster.all()).await?;
    assert_eq!(cluster[leader].client().await?.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn a_leader_that_crashes_never_resumes_its_term() -> TestResult {
    let mut cluster = Cluster::start(2, &[STEADY]).await?;
    let (leader, term) = cluster.settled(&cluster.all()).await?;
    cluster.kill(leader).await?;
    cluster.revive(leader).await?;
    assert!(cluster.settled(&cluster.all()).await?.1 > term);
    Ok(())
}

#[tokio::test]
async fn a_hand_over_marks_only_what_was_delivered_as_redelivered() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, follower, third] = cluster.roles().await?;
    let client = cluster[follower].client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abc").await?;
    let _held = client.get(&queue).await?;
    let transfer = |to| json!({ "command": "transfer_leadership", "to": to });

    cluster[follower].command(transfer(NONE)).await?;
    assert_eq!(cluster.roles::<3>().await?[0], leader);
    cluster[follower].command(transfer(json!(cluster[third].name))).await?;
    assert_eq!(cluster.roles::<3>().await?[0], third);
    cluster[third].command(transfer(NONE)).await?;
    let [successor, ..] = cluster.roles::<3>().await?;
    assert_ne!(successor, third);
    cluster.stop(successor, Signal::TERM).await?;
    assert_fails(cluster[third].command(transfer(json!(cluster[successor].name))).await, "no running node");

    client.disconnect().await.ok();
    let other = cluster[third].client().await?;
    eventually(3, async || other.depth(&queue).await).await?;
    let kept = other.drain(&queue).await?;
    assert_eq!(kept.iter().map(|message| message.redelivered).collect::<Vec<_>>(), [true, false, false]);
    Ok(())
}

#[tokio::test]
async fn a_node_that_was_long_away_catches_up_from_a_snapshot_while_the_cluster_serves() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY, ("cluster_log_size", "1MiB")]).await?;
    let [leader, absent, _] = cluster.roles().await?;
    let client = cluster[leader].client().await?;
    let queue = client.queue(NONE).await?;
    client.fill(&queue, 0..100, persistent()).await?;
    cluster.kill(absent).await?;
    let path = format!("nodes/{}", cluster[absent].name);
    eventually(json!(false), async || Ok(cluster[leader].get(&path).await?["running"].clone())).await?;
    assert_eq!(cluster[leader].get(&format!("{path}/memory")).await?["memory"], "not_available");
    let bulk = client.queue(NONE).await?;
    let body = "0123456789".repeat(50_000);
    for _ in 0..8 {
        client.publish("", &bulk, &body, persistent()).await?;
    }
    client.fill(&queue, 100..200, persistent()).await?;
    assert!(cluster[leader].get(&path).await?["lag"].as_u64() > Some(0));
    assert_fails(cluster[leader].get("health/checks/cluster").await, "A node is down");
    assert_fails(cluster[leader].get("health/checks/node-is-quorum-critical").await, "lose its majority");
    let member_file = cluster[leader].process.data_dir().join("cluster.json");
    let purged = async || {
        Ok(serde_json::from_slice::<serde_json::Value>(&std::fs::read(&member_file)?)?["purged"]["index"] != 0)
    };
    eventually(true, purged).await?;

    cluster.revive(absent).await?;
    client.fill(&queue, 200..300, persistent()).await?;
    cluster[absent].process.logged("installed a snapshot").await?;
    cluster.caught_up(absent).await?;
    cluster[leader].command(json!({ "command": "transfer_leadership", "to": cluster[absent].name })).await?;
    let client = cluster[absent].client().await?;
    assert!(client.consume(&queue, NONE).await?.take(300).await?.iter().map(number_of).eq(0..300));
    assert!(client.consume(&bulk, NONE).await?.take(8).await?.iter().all(|message| message.data == body.as_bytes()));
    Ok(())
}

#[tokio::test]
async fn messages_held_through_a_node_that_goes_silent_are_given_to_others() -> TestResult {
    let cluster = Cluster::start(3, &[]).await?;
    let hold = async || {
        let [leader, follower, _] = cluster.roles().await?;
        let client = cluster[follower].client().await?;
        let queue = client.queue(NONE).await?;
        client.put(&queue, "a").await?;
        Ok((leader, follower, client.get(&queue).await?, queue, client))
    };
    let (leader, follower, _held, queue, _client) = retry("a held message", hold).await?;
    cluster[follower].process.signal(Signal::STOP)?;
    let began = Instant::now();
    let next = async || cluster[leader].client().await?.consume(&queue, NONE).await?.next().await;
    assert!(retry("the message", next).await?.redelivered);
    println!("given to another consumer after {:.2?}", began.elapsed());
    Ok(())
}

#[tokio::test]
async fn a_leader_that_is_deposed_during_a_huge_commit_follows_and_leads_again() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, others @ ..] = cluster.roles::<3>().await?;
    let client = cluster[others[0]].client().await?;
    let queue = client.queue(NONE).await?;
    let mut wire = Wire::open(&cluster[leader].process.url()).await?;
    let frames = publish_frames(1, &queue, &[0x10, 0, 2], &vec![7; 20 << 20]);
    let (most, last) = frames.split_at(frames.len() - 1);
    wire.write(most).await?;

    cluster.network.cut(&[leader], &others);
    wire.write(last).await?;
    cluster.settled(&others).await?;
    cluster.network.heal();
    client.put(&queue, "a").await?;
    cluster.caught_up(leader).await?;
    client.purge(&queue).await?;
    cluster[leader].command(json!({ "command": "transfer_leadership", "to": cluster[leader].name })).await?;
    client.fill(&queue, 0..2000, persistent()).await
}
