//! Nodes whose disks fail, hang or fill up.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use rustix::process::Signal;
use serde_json::Value;

use crate::rig::{Cluster, Node, STEADY, assert_fails, retry};
use crate::support::{Client, Fault, FaultyDisk, NONE, TestResult, eventually, json, persistent};

const MIB: u64 = 1 << 20;
/// A fault is waited out for some election timeouts, so these tests would be slow with the steady one.
const BRISK: (&str, &str) = ("cluster_election_timeout", "1s");
const SMALL_JOURNAL: (&str, &str) = ("cluster_log_size", "1MiB");

fn transfer_to(node: &Node) -> Value {
    json!({ "command": "transfer_leadership", "to": node.name })
}

/// Starts `node` again on a disk that can fail, and makes `leader` the leader.
async fn give_faulty_disk(cluster: &mut Cluster, node: usize, leader: usize) -> Result<FaultyDisk> {
    cluster.stop(node, Signal::TERM).await?;
    let disk = FaultyDisk::under(cluster.nodes[node].process.command())?;
    cluster.revive(node).await?;
    cluster.settled(&cluster.all()).await?;
    cluster[leader].command(transfer_to(&cluster[leader])).await?;
    cluster.settled(&cluster.all()).await.map(|_| disk)
}

async fn limit_free_space(node: &Node, bytes: u64) -> TestResult {
    node.call(Method::PUT, "node/disk-free-limit", json!({ "absolute": bytes.to_string() })).await.map(drop)
}

async fn publish_mib(client: &Client, queue: &str, count: u64) -> TestResult {
    for _ in 0..count {
        client.publish("", queue, vec![7; MIB as usize], persistent()).await?;
    }
    Ok(())
}

fn journal_size(node: &Node) -> Result<u64> {
    ["journal.0", "journal.1"].iter().map(|name| Ok(fs::metadata(node.process.data_dir().join(name))?.len())).sum()
}

async fn a_sick_leader_steps_aside(fault: Fault) -> TestResult {
    let mut cluster = Cluster::start(3, &[BRISK]).await?;
    let disk = give_faulty_disk(&mut cluster, 0, 0).await?;
    let client = cluster[1].client().await?;
    let queue = client.queue(NONE).await?;
    disk.begin(fault)?;
    // The followers commit it without the leader, unless its alarm blocks the publisher first.
    let is_confirmed = client.put(&queue, "a").await.is_ok();

    cluster[0].process.logged("handing over the lead").await?;
    let (successor, term) = cluster.settled(&[1, 2]).await?;
    cluster[1].client().await?.put(&queue, "b").await?;
    assert_fails(cluster[0].get("health/checks/is-in-service").await, "503 The node's disk is failing");
    cluster[0].command(json!({ "command": "transfer_leadership" })).await?;
    cluster[0].client().await?.put(&queue, "c").await?;
    let seen = format!("nodes/{}", cluster[0].name);
    eventually(json!(true), async || Ok(cluster[1].get(&seen).await?["disk_free_alarm"].clone())).await?;
    assert_fails(cluster[1].command(transfer_to(&cluster[0])).await, "its disk is failing");
    assert_eq!(cluster.settled(&[1, 2]).await?, (successor, term));

    disk.end(fault)?;
    cluster.caught_up(0).await?;
    retry("the first node to lead again", async || cluster[0].command(transfer_to(&cluster[0])).await).await?;
    let kept = cluster[0].client().await?.contents(&queue).await?;
    assert!(kept == "abc" || (kept == "bc" && !is_confirmed), "{kept}");
    Ok(())
}

#[tokio::test]
async fn a_leader_whose_syncs_fail_steps_aside() -> TestResult {
    a_sick_leader_steps_aside(Fault::SyncsFail).await
}

#[tokio::test]
async fn a_leader_whose_syncs_hang_steps_aside() -> TestResult {
    a_sick_leader_steps_aside(Fault::SyncsHang).await
}

#[tokio::test]
async fn a_leader_whose_writes_fail_steps_aside() -> TestResult {
    a_sick_leader_steps_aside(Fault::Full).await
}

#[tokio::test]
async fn nodes_that_are_short_of_space_lead_only_when_no_other_can() -> TestResult {
    let mut cluster = Cluster::start(3, &[BRISK]).await?;
    let [first, others @ ..] = cluster.roles::<3>().await?;
    let queue = cluster[first].client().await?.queue(NONE).await?;
    limit_free_space(&cluster[first], 1 << 60).await?;
    cluster[first].process.logged("handing over the lead").await?;
    let (second, _) = cluster.settled(&others).await?;
    cluster[first].client().await?.put(&queue, "a").await?;
    cluster[first].get("health/checks/is-in-service").await?;
    assert_fails(cluster[first].command(transfer_to(&cluster[first])).await, "short of space");

    let third = cluster.without(&[first, second])[0];
    cluster.caught_up(third).await?;
    cluster.kill(second).await?;
    assert_eq!(cluster.settled(&[first, third]).await?.0, third);

    // With no good node left, consumers still need a leader.
    cluster.kill(third).await?;
    cluster.nodes[third].process.command().env("LEVERET_DISK_FREE_LIMIT", "1000PB");
    cluster.revive(third).await?;
    cluster.settled(&[first, third]).await?;
    assert_eq!(cluster[first].client().await?.contents(&queue).await?, "a");
    Ok(())
}

#[tokio::test]
async fn no_journal_is_kept_for_a_follower_whose_disk_is_full_and_it_catches_up_later() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY, SMALL_JOURNAL]).await?;
    let disk = give_faulty_disk(&mut cluster, 2, 0).await?;
    let client = cluster[2].client().await?;
    let bulk = client.queue(json!({ "x-max-length": 2 })).await?;
    let queue = client.queue(NONE).await?;
    disk.begin(Fault::Full)?;
    publish_mib(&client, &bulk, 60).await?;
    client.put(&queue, "a").await?;
    eventually(true, async || Ok(journal_size(&cluster[0])? <= 32 * MIB)).await?;

    disk.end(Fault::Full)?;
    cluster[2].process.logged("installed a snapshot").await?;
    cluster.caught_up(2).await?;
    retry("another node to lead", async || cluster[2].command(transfer_to(&cluster[2])).await).await?;
    let client = cluster[2].client().await?;
    assert_eq!((client.contents(&queue).await?, client.depth(&bulk).await?), ("a".into(), 2));
    Ok(())
}

#[tokio::test]
async fn the_room_that_a_large_entry_took_is_given_back_with_no_further_publish() -> TestResult {
    let cluster = Cluster::start(2, &[STEADY, SMALL_JOURNAL]).await?;
    let client = cluster[0].client().await?;
    client.publish("", &client.queue(NONE).await?, vec![7; 40 * MIB as usize], persistent()).await?;
    for node in &cluster.nodes {
        eventually(true, async || Ok(journal_size(node)? <= 32 * MIB)).await?;
    }
    Ok(())
}

/// Leaves node 2 stopped, and lacking entries that the leader, node 0, has only on its disk. Returns their queue.
async fn leave_behind(cluster: &mut Cluster) -> Result<String> {
    cluster.kill(2).await?;
    let client = cluster[0].client().await?;
    let queue = client.queue(NONE).await?;
    publish_mib(&client, &queue, 5).await.map(|()| queue)
}

#[tokio::test]
async fn a_failed_read_of_the_journal_is_retried() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let disk = give_faulty_disk(&mut cluster, 0, 0).await?;
    let queue = leave_behind(&mut cluster).await?;
    let before = cluster.settled(&[0, 1]).await?;
    disk.begin(Fault::ReadsFail)?;
    cluster.revive(2).await?;
    cluster[0].process.logged("a read failed: retrying").await?;
    disk.end(Fault::ReadsFail)?;
    cluster.caught_up(2).await?;
    assert_eq!(cluster.settled(&cluster.all()).await?, before);
    assert_eq!(cluster[2].client().await?.depth(&queue).await?, 5);
    Ok(())
}

#[tokio::test]
async fn a_node_whose_replication_stops_for_good_exits_with_the_cause() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    ensure!(cluster.roles::<3>().await?[0] == 0, "the founder no longer leads");
    let queue = leave_behind(&mut cluster).await?;
    let path = cluster[0].process.data_dir().join("journal.0");
    let body = memchr::memmem::find(&fs::read(&path)?, &[7; 1000]).context("no message is in the journal")?;
    File::options().write(true).open(&path)?.write_all_at(b"damage", body as u64 + 500)?;

    cluster.revive(2).await?;
    assert_eq!(cluster.nodes[0].process.exit().await?.code(), Some(1));
    let cause = cluster[0].process.logged("replication has stopped").await?;
    assert!(cause.contains("fails its checksum"), "{cause}");
    cluster.settled(&[1, 2]).await?;
    assert_eq!(cluster[2].client().await?.depth(&queue).await?, 5);
    Ok(())
}
