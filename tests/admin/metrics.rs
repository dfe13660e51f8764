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
async fn what_rabbitmqs_dashboard_and_alerts_ask_for_is_counted() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let client = api.connect().await?;
    let queue = client.queue(NONE).await?;
    for size in [100, 101, 20_000] {
        client.send("", &queue, &"x".repeat(size)).await?;
    }
    let plain = client.plain_channel().await?;
    plain.publish("", "nowhere", "", Default::default()).await?;
    plain.round_trip().await?;
    assert!(api.with_login("guest", "wrong").connect().await.is_err());
    assert_eq!(api.with_login("guest", "wrong").status("GET", "whoami").await?, 401);
    let _inbox = client.consume(&queue, NONE).await?;
    let samples = scrape(&api, "/metrics").await?;
    for (name, value) in [
        ("rabbitmq_global_messages_received_total", 4.0),
        ("rabbitmq_global_messages_received_confirm_total", 3.0),
        ("rabbitmq_channel_messages_published_total", 4.0),
        ("rabbitmq_channel_messages_unroutable_dropped_total", 0.0),
        ("rabbitmq_channel_messages_unroutable_returned_total", 1.0),
        (r#"rabbitmq_message_size_bytes_bucket{le="100"}"#, 2.0),
        (r#"rabbitmq_message_size_bytes_bucket{le="10000"}"#, 3.0),
        (r#"rabbitmq_message_size_bytes_bucket{le="100000"}"#, 4.0),
        ("rabbitmq_message_size_bytes_sum", 20_201.0),
        ("rabbitmq_message_size_bytes_count", 4.0),
        (r#"rabbitmq_auth_attempts_total{protocol="amqp091"}"#, 2.0),
        (r#"rabbitmq_auth_attempts_failed_total{protocol="amqp091"}"#, 1.0),
        (r#"rabbitmq_auth_attempts_failed_total{protocol="http"}"#, 1.0),
        ("rabbitmq_queue_consumer_utilisation", 1.0),
        ("rabbitmq_unreachable_cluster_peers_count", 0.0),
        ("rabbitmq_alarms_file_descriptor_limit", 0.0),
    ] {
        assert_eq!(samples[name], value, "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn the_prometheus_port_has_only_metrics_and_probes_and_needs_a_login_if_told_to() -> TestResult {
    for (login, anonymous) in [("false", 200), ("true", 401)] {
        let settings = [
            ("prometheus_port", "0"),
            ("prometheus_login", login),
            ("prometheus_path", "/figures"),
            ("prometheus_per_object", "true"),
        ];
        let (broker, management) = managed(&settings).await?;
        management.put("queues/%2F/q", NONE).await?;
        let api = Api::new(broker.listener("Prometheus").await?, broker.address())?;
        for path in ["/metrics", "/figures", "/metrics/per-object", "/metrics/detailed"] {
            assert_eq!(api.anonymous().status("GET", path).await?, anonymous, "{path}");
            assert!(scrape(&api, path).await?.keys().any(|name| name.contains(r#"queue="q""#)), "{path}");
        }
        assert_eq!(management.anonymous().status("GET", "/metrics").await?, anonymous);
        assert_eq!(management.anonymous().status("GET", "/metrics/detailed").await?, 401);
        assert_eq!(api.anonymous().status("GET", "/health/ready").await?, 200);
        assert_eq!([api.status("GET", "overview").await?, api.status("GET", "/").await?], [404; 2]);
    }
    Ok(())
}

#[tokio::test]
async fn a_node_is_ready_in_an_alarm_and_only_alive_while_it_is_stopped() -> TestResult {
    let (_broker, api) = managed(&[]).await?;
    let anyone = api.anonymous();
    let probes = async || {
        anyhow::Ok([anyone.status("GET", "/health/live").await?, anyone.status("GET", "/health/ready").await?])
    };
    api.put("node/alarms/memory", NONE).await?;
    assert_eq!(probes().await?, [200, 200]);
    api.post("node/stop_app", NONE).await?;
    assert_eq!(probes().await?, [200, 503]);
    Ok(())
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_node_that_is_out_of_descriptors_still_answers_its_probe_and_says_so() -> TestResult {
    use rustix::process::{Resource, Rlimit, prlimit};
    let (broker, api) = managed(&[]).await?;
    prlimit(Some(broker.pid()), Resource::Nofile, Rlimit { current: Some(160), maximum: Some(160) })?;
    let mut clients = Vec::new();
    while let Ok(client) = Wire::open(&broker.url()).await {
        clients.push(client);
    }
    assert!((50..128).contains(&clients.len()));
    assert_eq!(api.anonymous().status("GET", "/health/live").await?, 200);
    assert_eq!(scrape(&api, "/metrics").await?["rabbitmq_alarms_file_descriptor_limit"], 1.0);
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
