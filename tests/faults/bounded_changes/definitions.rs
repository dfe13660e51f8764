//! Requests that touch very many consumers or queues at once.

use reqwest::Method;
use serde_json::Value;

use crate::method;
use crate::rig::*;

#[tokio::test]
async fn closing_very_many_consumers_does_not_disturb_the_bystander() -> TestResult {
    let broker = start_unsynced(&[]).await?;
    let count = sized(100_000, 1_000_000);
    let client = broker.client().await?;
    let mut pipe = Pipe::open(&broker.url()).await?;
    declare(&client, "crowded", NONE).await?;
    let consumers = async || Ok(client.inspect("crowded").await?.consumer_count().into());
    pipe.send_each(0..count, |number| {
        method!(1, Basic basic::Consume { queue: "crowded".into(), consumer_tag: number.to_string().into(), nowait: true })
    })
    .await?;
    eventually(count, consumers).await?;

    let bystander = Bystander::start(&broker).await?;
    drop(pipe);
    eventually(0, consumers).await?;
    bystander.finish().map(drop)
}

#[tokio::test]
async fn a_policy_among_as_many_policies_as_queues_does_not_disturb_the_bystander() -> TestResult {
    let broker = start_unsynced(&[]).await?;
    let count = sized(1500, 14_000);
    let policy = |name: String, pattern: String, priority: u8| json!({ "vhost": "/", "name": name, "pattern": pattern, "priority": priority, "definition": { "max-length": 9 } });
    let own = |number| policy(member("team", number), format!("^{}$", member("team", number)), 1);
    http(&broker, "/api/definitions", Some(json!({ "policies": (0..count).map(own).collect::<Value>() }))).await?;
    declare_fanout(&broker.url(), "team", count, NONE).await?;
    let last = member("team", count - 1);
    let policy_of_last = async || {
        let queue: Value = serde_json::from_str(&http(&broker, &format!("/api/queues/%2f/{last}"), None).await?)?;
        anyhow::Ok(queue["policy"].clone())
    };

    let bystander = Bystander::start(&broker).await?;
    put(&broker, "/api/policies/%2f/all", policy("all".into(), "team".into(), 2)).await?;
    assert_eq!(policy_of_last().await?, "all");
    request(&broker, Method::DELETE, "/api/policies/%2f/all", None).await?;
    assert_eq!(policy_of_last().await?, last);
    bystander.finish().map(drop)
}

#[tokio::test]
async fn deleting_a_large_virtual_host_does_not_disturb_the_bystander_and_leaves_nothing() -> TestResult {
    let mut broker = start_unsynced(&[]).await?;
    let count = sized(10_000, 100_000);
    put(&broker, "/api/vhosts/large", json!({})).await?;
    let url = broker.url().replace("%2f", "large");
    declare_fanout(&url, "all", count, NONE).await?;
    Client::connect(&url).await?.send("all", "", "a").await?;

    let bystander = Bystander::start(&broker).await?;
    request(&broker, Method::DELETE, "/api/vhosts/large", None).await?;
    eventually(count, async || Metrics::of(&broker).await?.dropped("queue_deleted")).await?;
    bystander.finish()?;

    broker.crash().await?;
    assert_eq!(listed(&broker, "vhosts").await?.len(), 1);
    put(&broker, "/api/vhosts/large", json!({})).await?;
    assert_eq!((listed(&broker, "queues/large").await?, listed(&broker, "bindings/large").await?), (vec![], vec![]));
    Ok(())
}
