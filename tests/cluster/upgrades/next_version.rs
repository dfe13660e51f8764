//! This build beside one with the Cargo feature `next-version`, whose protocol and data format are higher by one.
//! `scripts/check-upgrade` builds it, and gives its path in `NEXT_LEVERET`.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::Signal;

use crate::rig::{Cluster, Node, STEADY, assert_fails};
use crate::rolling::RollingLoad;
use crate::support::{NONE, TestResult, eventually, json};

const PROTOCOL: u64 = 2;
const FORMAT: u64 = 2;
/// A leader looks whether it can raise the format at every heartbeat, which is three times in this.
const TIME_TO_RAISE: Duration = Duration::from_secs(1);

/// This version's program, and the next one's.
fn programs() -> Result<[PathBuf; 2]> {
    let next = std::env::var_os("NEXT_LEVERET").context("run this through scripts/check-upgrade")?;
    Ok([env!("CARGO_BIN_EXE_leveret").into(), next.into()])
}

fn marked_format(node: &Node) -> Result<u64> {
    Ok(fs::read_to_string(node.process.data_dir().join("FORMAT"))?.trim().parse()?)
}

async fn format_in_force(cluster: &Cluster) -> Result<u64> {
    cluster[0].get("node/cluster").await?["data_format"].as_u64().context("data_format")
}

async fn assert_format_stays(cluster: &Cluster) -> TestResult {
    tokio::time::sleep(TIME_TO_RAISE).await;
    assert_eq!(format_in_force(cluster).await?, FORMAT);
    for node in &cluster.nodes {
        assert_eq!(marked_format(node)?, FORMAT, "{}", node.name);
    }
    Ok(())
}

async fn lead(node: &Node) -> TestResult {
    node.command(json!({ "command": "transfer_leadership", "to": node.name })).await.map(drop)
}

async fn restart(cluster: &mut Cluster, node: usize, program: &Path) -> TestResult {
    cluster.stop(node, Signal::TERM).await?;
    cluster.nodes[node].process.set_program(program);
    cluster.revive(node).await
}

#[tokio::test]
#[ignore = "needs a second build: run scripts/check-upgrade"]
async fn an_upgrade_under_load_fails_no_publish_and_can_be_undone_until_the_last_node_has_it() -> TestResult {
    let [this, next] = programs()?;
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [first, second, last] = cluster.roles().await?;
    let mut load = RollingLoad::start(&cluster).await?;
    for node in [first, second] {
        load.restart(&mut cluster, node, |process| process.set_program(&next)).await?;
    }
    assert_format_stays(&cluster).await?;
    let status = cluster[0].get("node/cluster").await?;
    for (node, step) in [(first, 1), (second, 1), (last, 0)] {
        let versions = &status["nodes"][node]["versions"];
        assert_eq!([&versions["cluster_protocol"], &versions["data_format"]], [PROTOCOL + step, FORMAT + step]);
    }

    // After this restart a node of the next version leads. That one is then downgraded.
    load.restart(&mut cluster, last, |_| {}).await?;
    assert_format_stays(&cluster).await?;
    let (leader, _) = cluster.settled(&cluster.all()).await?;
    assert_ne!(leader, last);
    load.restart(&mut cluster, leader, |process| process.set_program(&this)).await?;
    load.restart(&mut cluster, last, |process| process.set_program(&next)).await?;
    assert_format_stays(&cluster).await?;

    load.restart(&mut cluster, leader, |process| process.set_program(&next)).await?;
    eventually(FORMAT + 1, async || format_in_force(&cluster).await).await?;
    for node in &cluster.nodes {
        eventually(FORMAT + 1, async || marked_format(node)).await?;
    }
    load.finish(&cluster).await?;

    cluster.stop(last, Signal::TERM).await?;
    let process = &mut cluster.nodes[last].process;
    process.set_program(&this);
    process.launch()?;
    process.logged("it has format 3, and this Leveret reads only up to 2").await.map(drop)
}

#[tokio::test]
#[ignore = "needs a second build: run scripts/check-upgrade"]
async fn nodes_of_either_version_join_until_the_format_rises_and_a_stopped_node_holds_it_back() -> TestResult {
    let [this, next] = programs()?;
    let mut cluster = Cluster::start(2, &[STEADY]).await?;
    restart(&mut cluster, 0, &next).await?;
    cluster.settled(&cluster.all()).await?;
    lead(&cluster[0]).await?;
    let client = cluster[0].client().await?;
    let queue = client.queue(NONE).await?;
    client.put(&queue, "abc").await?;

    // An empty node of the next version takes the cluster's format. So it can be downgraded, and read its snapshot.
    let joined = cluster.add(&[STEADY]).await?;
    restart(&mut cluster, joined, &next).await?;
    eventually(FORMAT + 1, async || marked_format(&cluster[joined])).await?;
    cluster[joined].join(&cluster[0]).await?;
    restart(&mut cluster, joined, &this).await?;
    cluster.settled(&cluster.all()).await?;
    lead(&cluster[joined]).await?;
    assert_eq!(cluster[joined].client().await?.depth(&queue).await?, 3);

    restart(&mut cluster, joined, &next).await?;
    cluster.settled(&cluster.all()).await?;
    cluster.stop(1, Signal::TERM).await?;
    cluster.settled(&[0, joined]).await?;
    // By then the leader has also forgotten the stopped node's last heartbeat.
    tokio::time::sleep(4 * TIME_TO_RAISE).await;
    assert_format_stays(&cluster).await?;
    cluster[0].command(json!({ "command": "forget", "node": "n1" })).await?;
    eventually(FORMAT + 1, async || format_in_force(&cluster).await).await?;

    // The raise outlasts a stop of every node, and reaches a new one.
    for node in [0, joined] {
        cluster.kill(node).await?;
    }
    for node in [0, joined] {
        cluster.revive(node).await?;
    }
    cluster.settled(&[0, joined]).await?;
    let late = cluster.add(&[STEADY]).await?;
    let refusal = "the cluster has data format 3, and the calling node reads only up to 2";
    assert_fails(cluster[late].join(&cluster[0]).await, refusal);
    restart(&mut cluster, late, &next).await?;
    cluster[late].join(&cluster[0]).await?;
    lead(&cluster[late]).await?;
    assert_eq!((format_in_force(&cluster).await?, marked_format(&cluster[late])?), (FORMAT + 1, FORMAT + 1));
    assert_eq!(cluster[late].client().await?.contents(&queue).await?, "abc");
    Ok(())
}
