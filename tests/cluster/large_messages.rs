//! What the largest message costs a cluster.

use std::fs;
use std::time::Duration;

use anyhow::Result;

use crate::rig::{Cluster, STEADY};
use crate::support::{NONE, Process, TestResult, eventually, persistent};

const SIZE: u64 = 128 << 20;

/// The most that `process` grows by during `work`, in units of the message's size.
async fn growth(process: &Process, work: impl Future<Output = TestResult>) -> Result<f64> {
    let before = process.anonymous_memory()?;
    let mut peak = before;
    let mut work = std::pin::pin!(work);
    loop {
        peak = peak.max(process.anonymous_memory()?);
        if let Ok(done) = tokio::time::timeout(Duration::from_millis(2), &mut work).await {
            return done.map(|()| (peak - before) as f64 / SIZE as f64);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_largest_message_costs_a_leader_under_four_times_its_size_and_no_election() -> TestResult {
    let cluster = Cluster::start(3, &[STEADY]).await?;
    let before = cluster.settled(&cluster.all()).await?;
    let leader = &cluster[before.0].process;
    let timeouts = || leader.log().matches("does not answer").count();
    let timeouts_before = timeouts();
    let client = leader.client().await?;
    let queue = client.queue(NONE).await?;
    let stored_everywhere = async {
        client.publish("", &queue, vec![7; SIZE as usize], persistent()).await?;
        for node in &cluster.nodes {
            eventually(true, async || Ok(fs::metadata(node.process.data_dir().join("tables.mdb"))?.len() > SIZE))
                .await?;
        }
        Ok(())
    };
    let growth = growth(leader, stored_everywhere).await?;
    assert!(growth < 4.0, "the leader grew by {growth:.2} times the message");
    assert_eq!((cluster.settled(&cluster.all()).await?, timeouts()), (before, timeouts_before), "{}", cluster.logs());
    Ok(())
}
