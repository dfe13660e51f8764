//! Nodes whose wall clocks step.

use rustix::process::Signal;

use crate::rig::{Cluster, STEADY};
use crate::support::{TestResult, WallClock, json};

#[tokio::test]
async fn a_step_of_a_followers_clock_expires_nothing_when_it_takes_the_lead() -> TestResult {
    let mut cluster = Cluster::start(3, &[STEADY]).await?;
    let [leader, follower, _] = cluster.roles().await?;
    cluster.stop(follower, Signal::TERM).await?;
    let clock = WallClock::under(cluster.nodes[follower].process.command())?;
    cluster.revive(follower).await?;
    cluster.settled(&cluster.all()).await?;
    let client = cluster[leader].client().await?;
    let queue = client.queue(json!({ "x-message-ttl": 3_600_000 })).await?;
    client.put(&queue, "abc").await?;

    clock.set_error(86_400)?;
    cluster[leader].command(json!({ "command": "transfer_leadership", "to": cluster[follower].name })).await?;
    assert_eq!(cluster.settled(&cluster.all()).await?.0, follower);
    assert_eq!(cluster[follower].client().await?.contents(&queue).await?, "abc");
    Ok(())
}
