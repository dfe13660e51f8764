//! The figures for Prometheus.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::api::*;
use crate::support::*;

/// Each sample, by its name and labels.
pub async fn scrape(api: &Api, path: &str) -> Result<BTreeMap<String, f64>> {
    let (text, mut samples) = (api.get(path).await?, BTreeMap::new());
    for line in text.as_str().context("not text")?.lines().filter(|line| !line.starts_with('#')) {
        let (name, value) = line.rsplit_once(' ').context("no value")?;
        assert!(samples.insert(name.to_owned(), value.parse()?).is_none(), "{name} comes twice");
    }
    Ok(samples)
}

#[tokio::test]
async fn the_totals_need_no_login_name_no_queue_and_outlive_a_connection() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abc").await?;
    let _held = client.get(&queue).await?;
    let samples = scrape(&api.anonymous(), "/metrics").await?;
    for (name, value) in [
        ("rabbitmq_connections", 1.0),
        ("rabbitmq_global_publishers", 1.0),
        ("rabbitmq_queues", 1.0),
        ("rabbitmq_queue_messages", 3.0),
        ("rabbitmq_queue_messages_ready", 2.0),
        ("rabbitmq_queue_messages_unacked", 1.0),
        ("rabbitmq_global_messages_received_total", 3.0),
        ("rabbitmq_global_messages_confirmed_total", 3.0),
    ] {
        assert_eq!(samples[name], value, "{name}");
    }
    assert!(!samples.keys().any(|name| name.contains(&queue)));

    client.disconnect().await?;
    eventually(0.0, async || Ok(scrape(&api, "/metrics").await?["rabbitmq_connections"])).await?;
    assert_eq!(scrape(&api, "/metrics").await?["rabbitmq_global_messages_received_total"], 3.0);
    Ok(())
}

#[tokio::test]
async fn global_counters_do_not_fall_when_an_exchange_or_a_virtual_host_is_deleted() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let exchange = client.exchange("fanout", NONE).await?;
    let queue = client.bound(&exchange, "").await?;
    client.send(&exchange, "", "a").await?;
    client.put(&queue, "b").await?;
    for path in [&format!("exchanges/%2F/{exchange}"), "vhosts/%2F"] {
        api.delete(path).await?;
        let samples = scrape(&api, "/metrics").await?;
        let counts = ["received", "routed"].map(|name| samples[&format!("rabbitmq_global_messages_{name}_total")]);
        assert_eq!(counts, [2.0; 2], "without {path}");
    }
    Ok(())
}

#[tokio::test]
async fn commit_latency_is_a_histogram_that_counts_each_commit() -> TestResult {
    const NAME: &str = "leveret_commit_duration_seconds";
    let (_broker, api) = managed(&[]).await?;
    let before = scrape(&api, "/metrics").await?[&format!("{NAME}_count")];
    for name in ["a", "b", "c"] {
        api.put(&format!("queues/%2F/{name}"), json!({ "durable": true })).await?;
    }
    eventually(true, async || Ok(scrape(&api, "/metrics").await?[&format!("{NAME}_count")] >= before + 3.0)).await?;
    let samples = scrape(&api, "/metrics").await?;
    assert_eq!(samples[&format!("{NAME}_bucket{{le=\"+Inf\"}}")], samples[&format!("{NAME}_count")]);
    assert!(samples[&format!("{NAME}_sum")] > 0.0);
    Ok(())
}

#[tokio::test]
async fn each_queue_has_figures_on_request_under_a_name_that_stays_text() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    api.put("vhosts/other", NONE).await?;
    api.put("queues/other/a%22%5C%0A", NONE).await?;
    api.put("queues/%2F/plain", NONE).await?;
    api.connect().await?.put("plain", "ab").await?;
    let samples = scrape(&api, "/metrics/per-object").await?;
    assert_eq!(samples[r#"rabbitmq_queue_messages_ready{vhost="/",queue="plain"}"#], 2.0);
    let samples = scrape(&api, "/metrics/detailed?family=queue_coarse_metrics&vhost=other").await?;
    assert_eq!(samples[r#"rabbitmq_detailed_queue_messages{vhost="other",queue="a\"\\\n"}"#], 0.0);
    assert!(!samples.keys().any(|name| name.contains("plain")));
    Ok(())
}
