//! Clients of AMQP 1.0, MQTT and STOMP at a failover.

use anyhow::Context;

use crate::rig::{Cluster, STEADY};
use crate::support::load::{LoadRun, OTHER_LISTENERS, OTHER_PROTOCOLS};
use crate::support::{TestResult, eventually};

#[tokio::test]
async fn they_stay_connected_and_nothing_is_lost_or_repeated() -> TestResult {
    let mut cluster = Cluster::start(3, &[&OTHER_LISTENERS[..], &[STEADY]].concat()).await?;
    let [leader, follower, _] = cluster.roles().await?;
    let mut runs = Vec::new();
    for protocol in OTHER_PROTOCOLS {
        let flags = "--messages 1500 --rate 300 --persistent --confirm 50 --ack each --prefetch 50";
        runs.push((protocol.0, LoadRun::against(&cluster[follower].process, protocol, flags).await?));
    }
    let busy_publishers = async || {
        let channels = cluster[follower].get("channels").await?;
        let is_busy = |each: &&serde_json::Value| each["message_stats"]["publish"].as_u64() > Some(50);
        Ok(channels.as_array().context("a list")?.iter().filter(is_busy).count())
    };
    eventually(runs.len(), busy_publishers).await?;
    cluster.kill(leader).await?;
    for (scheme, run) in runs {
        let result = run.result().await.context(scheme)?;
        assert_eq!([&result["confirmed"], &result["received"], &result["redelivered"]], [1500, 1500, 0], "{scheme}");
    }
    Ok(())
}
