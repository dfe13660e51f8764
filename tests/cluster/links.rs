//! A shovel and a migration in a cluster.

use reqwest::Method;

use crate::rig::{Cluster, STEADY};
use crate::support::*;

const MESSAGES: u32 = 3000;

async fn outside() -> anyhow::Result<(Process, Client)> {
    let broker = Process::start(&[]).await?;
    let client = broker.client().await?;
    client.declare("orders", lapin::options::QueueDeclareOptions::durable(), NONE).await?;
    Ok((broker, client))
}

async fn distinct_numbers(client: &Client) -> anyhow::Result<usize> {
    let depth = client.depth("orders").await? as usize;
    Ok(std::collections::BTreeSet::from_iter(client.numbers("orders", depth, NONE).await?).len())
}

#[tokio::test]
async fn a_shovel_runs_once_and_follows_the_leader() -> TestResult {
    let (far, source) = outside().await?;
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, follower, other] = cluster.roles().await?;
    let value = json!({ "src-uri": far.url(), "src-queue": "orders", "dest-uri": "amqp://", "dest-queue": "orders" });
    cluster[follower].call(Method::PUT, "parameters/shovel/%2F/s", json!({ "value": value })).await?;
    let runs_on = async |cluster: &Cluster, node: usize| {
        eventually(json!([cluster[node].name, "running"]), async || {
            let shovels = cluster[other].get("shovels").await.unwrap_or_default();
            Ok(json!([shovels[0]["node"], shovels[0]["state"]]))
        })
        .await?;
        eventually(1, async || Ok(source.inspect("orders").await?.consumer_count())).await
    };
    runs_on(&cluster, leader).await?;

    source.fill("orders", 0..MESSAGES, persistent()).await?;
    cluster.kill(leader).await?;
    let (leader, _) = cluster.settled(&[follower, other]).await?;
    runs_on(&cluster, leader).await?;
    // The last message comes behind all that were sent again.
    source.fill("orders", MESSAGES..MESSAGES + 1, persistent()).await?;
    let mut inbox = cluster[other].client().await?.consume("orders", NONE).await?;
    let mut seen = std::collections::BTreeSet::new();
    while !seen.contains(&MESSAGES) {
        seen.insert(number_of(&inbox.next().await?));
    }
    assert_eq!(seen.len(), MESSAGES as usize + 1);
    Ok(())
}

#[tokio::test]
async fn a_migration_that_one_leader_has_started_is_finished_by_the_next() -> TestResult {
    let (old, client) = outside().await?;
    client.fill("orders", 0..MESSAGES, persistent()).await?;
    client.disconnect().await?;
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, follower, other] = cluster.roles().await?;
    let url = format!("http://guest:guest@{}", old.listener("HTTP").await?);
    cluster[follower].call(Method::POST, "migration/start", json!({ "url": url })).await?;

    cluster.kill(leader).await?;
    cluster.settled(&[follower, other]).await?;
    crate::rig::retry("finishing", async || cluster[other].call(Method::POST, "migration/finish", NONE).await).await?;
    assert_eq!(distinct_numbers(&cluster[other].client().await?).await?, MESSAGES as usize);
    assert_eq!(old.client().await?.depth("orders").await?, 0);
    Ok(())
}
