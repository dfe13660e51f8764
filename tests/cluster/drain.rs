//! `drain` and `revive` in a cluster.

use crate::rig::{Cluster, STEADY};
use crate::support::{NONE, TestResult, Wire, eventually, json};
use crate::tool::Ctl;

#[tokio::test(flavor = "multi_thread")]
async fn a_drained_follower_closes_only_its_own_clients_and_still_stores() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, drained, other] = cluster.roles().await?;
    let staying = cluster[leader].client().await?;
    let mut leaving = Wire::open(&cluster[drained].process.url()).await?;
    let closed = tokio::spawn(async move { leaving.closed(320, "Node was put into maintenance mode").await });
    cluster[drained].process.script("drain");
    closed.await??;

    assert!(Wire::open(&cluster[drained].process.url()).await.is_err());
    for node in cluster.all() {
        let view = cluster[other].get(&format!("nodes/n{node}")).await?;
        assert_eq!(view["being_drained"], node == drained);
        assert_eq!(cluster[node].get("health/checks/is-in-service").await.is_err(), node == drained);
    }
    cluster[other].process.ctl(&format!("transfer_leadership n{drained}")).fails(69, "is drained");
    cluster.kill(other).await?;
    staying.put(&staying.queue(NONE).await?, "a").await?;

    cluster[drained].process.script(&format!("revive\ntransfer_leadership n{drained}"));
    cluster[drained].process.client().await.map(drop)
}

#[tokio::test(flavor = "multi_thread")]
async fn a_drained_node_leads_only_while_no_other_can() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let [first, second, last] = cluster.roles().await?;
    let leader = async || Ok(cluster[first].get("node/cluster").await?["leader"].clone());
    cluster[second].process.script("drain");
    cluster[first].process.script("drain");
    assert_eq!(leader().await?, json!(cluster[last].name));

    cluster[last].process.script("drain");
    assert_eq!(leader().await?, json!(cluster[last].name));
    cluster[second].process.script("revive");
    eventually(json!(cluster[second].name), leader).await
}

#[tokio::test(flavor = "multi_thread")]
async fn drained_nodes_elect_one_of_themselves_when_the_leader_dies() -> TestResult {
    let mut cluster = Cluster::start(3, &[]).await?;
    let [leader, one, other] = cluster.roles().await?;
    for node in [one, other] {
        cluster[node].process.script("drain");
    }
    cluster.kill(leader).await?;
    let has_new_leader = async || {
        let status = cluster[one].get("node/cluster").await?;
        Ok([one, other].iter().any(|node| status["leader"] == cluster[*node].name))
    };
    eventually(true, has_new_leader).await
}
