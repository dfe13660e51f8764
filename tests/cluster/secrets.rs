//! Rotating the cluster's secret, and clusters that share one.

use rustix::process::Signal;

use crate::network::CONFIDENTIAL;
use crate::rig::{Cluster, STEADY, assert_fails};
use crate::rolling::RollingLoad;
use crate::support::{NONE, Process, TestResult, eventually};

const NEW_SECRET: &str = "the words that replace the first ones";

#[tokio::test]
async fn two_rolling_restarts_replace_the_secret_under_load_and_the_old_one_is_then_refused() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let mut load = RollingLoad::start(&cluster).await?;
    for previous in [CONFIDENTIAL, ""] {
        for node in cluster.all() {
            let secrets = [("LEVERET_CLUSTER_SECRET", NEW_SECRET), ("LEVERET_CLUSTER_PREVIOUS_SECRET", previous)];
            let change = |process: &mut Process| {
                process.command().envs(secrets);
            };
            load.restart(&mut cluster, node, change).await?;
        }
    }
    load.finish(&cluster).await?;

    let with_old_secret = cluster.add(&[STEADY]).await?;
    assert_fails(cluster[with_old_secret].join(&cluster[0]).await, "another cluster secret");
    Ok(())
}

#[tokio::test]
async fn a_node_of_another_cluster_at_a_members_address_refuses_its_calls_and_both_ends_say_so() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let other = Cluster::start(1, &[STEADY]).await?;
    let stranger = &other[0].process;
    let [leader, replaced, _] = cluster.roles().await?;
    cluster.stop(replaced, Signal::TERM).await?;
    cluster.network.place(replaced, Some((stranger.pid(), stranger.listener("the cluster").await?)));

    let queue = cluster[leader].client().await?.queue(NONE).await?;
    stranger.logged("refused a node of another cluster").await?;
    cluster[leader].process.logged("the two nodes are in different clusters").await?;
    assert_eq!(other[0].names().await?, ["n0"]);
    assert!(!other[0].client().await?.has_queue(&queue).await?);
    eventually(false, async || Ok(cluster[leader].get(&format!("nodes/n{replaced}")).await?["running"] == true)).await
}

#[tokio::test]
async fn a_node_keeps_none_of_the_memory_that_deriving_its_key_takes() -> TestResult {
    let alone = Process::start(&[]).await?;
    let cluster = Cluster::start(1, &[STEADY]).await?;
    let extra = || Ok(cluster[0].process.anonymous_memory()?.saturating_sub(alone.anonymous_memory()?));
    eventually(true, async || extra().map(|bytes| bytes < 6 << 20)).await
}
