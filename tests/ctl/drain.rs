//! `drain` and `revive` on a node that is alone.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures::future::try_join_all;
use rustix::process::Signal;

use crate::method;
use crate::support::{NONE, Process, TestResult, Wire, json};
use crate::tool::{Ctl, start};

const CLOSE_TEXT: &str = "CONNECTION_FORCED - Node was put into maintenance mode";

async fn status_of(broker: &Process, path: &str) -> Result<u16> {
    let url = format!("http://{}/{path}", broker.listener("HTTP").await?);
    let request = reqwest::Client::builder().no_proxy().build()?.get(url).basic_auth("guest", Some("guest"));
    Ok(request.send().await?.status().as_u16())
}

/// Answers the broker's close, and returns when that came.
async fn answer_close(mut wire: Wire) -> Result<Instant> {
    wire.closed(320, CLOSE_TEXT).await?;
    let closed = Instant::now();
    wire.write(&method!(0, Connection connection::CloseOk {})).await.map(|()| closed)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drain_closes_the_clients_one_after_another_and_returns_when_they_have_gone() -> TestResult {
    let broker = start().await?;
    let mut closes = Vec::new();
    for _ in 0..11 {
        closes.push(tokio::spawn(answer_close(Wire::open(&broker.url()).await?)));
    }
    let began = Instant::now();
    assert!(broker.ctl("drain").ok().contains("into maintenance mode"));
    assert_eq!(broker.json("status")["totals"]["connection_count"], 0);
    let times = try_join_all(closes).await?.into_iter().collect::<Result<Vec<_>>>()?;
    assert!(times[10] - began >= Duration::from_secs(1), "{times:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_client_that_is_still_shaking_hands_is_closed_too() -> TestResult {
    let broker = start().await?;
    let mut late = Wire::connect(&broker.url()).await?;
    late.tune(crate::support::wire::usual_tuning()).await?;
    let mut next = Wire::open(&broker.url()).await?;
    let finishing = tokio::spawn(async move {
        next.closed(320, CLOSE_TEXT).await?;
        late.call(&method!(0, Connection connection::Open { virtual_host: "/".into() })).await?;
        answer_close(late).await
    });
    broker.script("drain");
    finishing.await?.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drained_node_takes_no_clients_and_says_so_until_it_is_revived() -> TestResult {
    let broker = start().await?;
    let client = broker.client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "ab").await?;
    let _unacked = client.get(&queue).await?;
    let node = broker.json("status")["node"].as_str().unwrap_or_default().to_owned();

    for (command, is_drained) in [("drain", true), ("drain", true), ("revive", false), ("revive", false)] {
        broker.script(command);
        assert_eq!(Wire::open(&broker.url()).await.is_err(), is_drained);
        for path in ["health/ready", "api/health/checks/is-in-service", "api/health/checks/ready-to-serve-clients"] {
            assert_eq!(status_of(&broker, path).await?, if is_drained { 503 } else { 200 }, "{path}");
        }
        assert_eq!(status_of(&broker, "health/live").await?, 200);
        assert_eq!(broker.json("status")["is_under_maintenance"], is_drained);
        assert!(broker.script("status").contains(&format!("Is under maintenance?: {is_drained}\n")));
        let state = if is_drained { "marked for maintenance" } else { "not under maintenance" };
        assert_eq!(broker.json("cluster_status")["maintenance_status"], json!({ &node: state }));
        assert!(broker.script("cluster_status").contains(&format!("Node: {node}, status: {state}\n")));
    }
    assert_eq!(broker.client().await?.contents(&queue).await?, "ab");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_ends_a_drain() -> TestResult {
    let mut broker = start().await?;
    broker.script("drain\nstop_app");
    broker.ctl("drain").fails(69, "start_app");
    broker.script("start_app");
    broker.client().await?;
    broker.script("drain");
    broker.restart(Signal::TERM).await.map(drop)
}
