//! `leveretctl`'s commands for a cluster.

use crate::rig::{Cluster, STEADY, retry};
use crate::support::{NONE, TestResult, eventually, json};
use crate::tool::Ctl;

#[tokio::test(flavor = "multi_thread")]
async fn nodes_join_are_shown_are_renamed_and_are_forgotten() -> TestResult {
    let mut cluster = Cluster::default();
    for _ in 0..3 {
        cluster.add(&[STEADY]).await?;
    }
    let [first, second, third] = [0, 1, 2].map(|node| &cluster[node].process);
    let join = format!("join_cluster rabbit@{}", cluster[0].address);
    second.script("stop_app");
    assert!(second.ctl(&format!("{join} --ram")).ok().contains("keeps its data on disk"));
    second.script("start_app");
    assert_eq!(second.json("cluster_status")["running_nodes"], json!(["n0", "n1"]));

    // A running node is stopped and started for it, but not for a refusal, or if there is nothing to do.
    let client = third.client().await?;
    let queue = client.queue(NONE).await?;
    third.ctl(&join).fails(69, "holds data");
    client.delete(&queue).await?;
    third.script(&format!("{join}\nawait_online_nodes 3"));
    let client = third.client().await?;
    assert!(third.ctl(&join).ok().contains("already a member"));
    third.ctl("force_standalone").fails(69, "is running");
    third.ctl("forget_cluster_node --offline n9").fails(69, "its nodes are n0, n1, n2");
    client.queue(NONE).await?;
    third.ctl("await_online_nodes 4 --timeout 1").fails(75, "timed out");

    let line = format!("n2: follower, lag: 0, address: {}\n", cluster[2].address);
    eventually(true, async || Ok(second.script("cluster_status").contains(&line))).await?;
    assert!(second.script("cluster_status").contains("Leader\n\nn0, in term "));
    assert_eq!(second.script("eval nodes()."), "[n0,n2]\n");
    assert!(second.ctl("change_cluster_node_type ram").ok().contains("keeps its data on disk"));
    second.ctl("change_cluster_node_type tape").fails(64, "disc");

    assert!(first.ctl("transfer_leadership n1").ok().ends_with("The leader is n1\n"));
    first.script("transfer_leadership");
    assert_eq!(third.json("cluster_status")["leader"], "n1");
    third.ctl("rename_cluster_node n0 a n1").fails(64, "pairs");
    third.script("rename_cluster_node n0 a n2 c");
    first.ctl("forget_cluster_node c").fails(69, "is running");
    third.script("stop");
    cluster.nodes[2].process.exit().await?;
    let first = &cluster[0].process;
    eventually(true, async || Ok(first.script("cluster_status").contains("c: follower, not running"))).await?;
    first.script("forget_cluster_node c");
    assert_eq!(first.json("cluster_status")["disk_nodes"], json!(["a", "n1"]));
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_last_node_shows_that_it_has_no_leader_and_goes_on_alone() -> TestResult {
    for recovery in [
        "force_standalone\nawait_startup",
        "stop_app\ncluster_status\nforget_cluster_node --offline n0\nforget_cluster_node --offline n1\nstart_app",
    ] {
        let mut cluster = Cluster::start(3, &[]).await?;
        let user = json!({ "password": "p", "tags": [] });
        retry("a user", async || cluster[0].call(reqwest::Method::PUT, "users/ada", user.clone()).await).await?;
        cluster.caught_up(2).await?;
        cluster.kill(0).await?;
        cluster.kill(1).await?;
        let last = &cluster[2].process;
        eventually(NONE, async || Ok(last.json("cluster_status")["leader"].clone())).await?;
        let status = last.script("cluster_status");
        assert!(status.contains("Leader\n\n(none)") && status.contains("n0: follower, not running"), "{status}");
        last.ctl("list_users").fails(69, "no leader");
        last.ctl("forget_cluster_node n0").fails(69, "--offline");
        last.ctl("await_startup --timeout 1").fails(75, "timed out");

        last.script(&format!("{recovery}\nauthenticate_user ada p"));
        assert_eq!(last.json("cluster_status")["disk_nodes"], json!(["n2"]));
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn each_node_has_its_own_disk_limit_and_publishers_wait_for_a_majority_with_room() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, one, other] = cluster.roles().await?.map(|node| &cluster[node]);
    let client = one.client().await?;
    let queue = client.queue(NONE).await?;
    one.process.script("set_disk_free_limit 1000PB");
    assert!(one.process.script("status").contains(&format!("Free disk space alarm on node {}", one.name)));
    eventually(1, async || Ok(other.process.json("cluster_status")["alarms"].as_array().map_or(0, Vec::len))).await?;
    other.get("health/checks/local-alarms").await?;
    client.put(&queue, "a").await?;

    other.process.script("set_disk_free_limit 1000PB");
    leader.process.logged("blocking publishers").await?;
    let unblock = async {
        eventually(true, async || Ok(client.connection.status().blocked())).await?;
        other.process.script("set_disk_free_limit 1MB");
        Ok(())
    };
    tokio::try_join!(client.put(&queue, "b"), unblock).map(drop)
}
