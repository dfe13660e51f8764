//! Restarting nodes one at a time under confirmed load, as an operator does who wants no outage.
//!
//! A publisher leaves a node that is about to stop, with all its confirms in hand. It has no other reason to reconnect.

use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{Duration, sleep};

use crate::rig::{Cluster, retry};
use crate::support::{Client, NONE, Process, TestResult, persistent, within};

/// While this holds, a restart of the leader may cost publishers their connections, and repeat what was not confirmed.
const LEADER_CHANGE_CLOSES_CONNECTIONS: bool = true;
const BATCH: u32 = 5;
const PACE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Default)]
struct Progress {
    /// Where its last batch was confirmed.
    address: Option<SocketAddr>,
    confirmed: u32,
    lost_connections: u32,
}

struct Publisher {
    node: usize,
    queue: String,
    /// Where it is to publish. `None` tells it to finish.
    address: watch::Sender<Option<SocketAddr>>,
    progress: watch::Receiver<Progress>,
}

pub struct RollingLoad {
    publishers: Vec<Publisher>,
    tasks: JoinSet<TestResult>,
}

/// Returns whether the broker acked them all. An error means that the connection is lost.
async fn publish_batch(client: &Client, queue: &str, first: u32) -> Result<bool> {
    let mut confirms = Vec::new();
    for number in first..first + BATCH {
        let body = number.to_be_bytes();
        confirms.push(client.basic_publish("".into(), queue.into(), Default::default(), &body, persistent()).await?);
    }
    let confirms = within("confirms", futures::future::try_join_all(confirms)).await??;
    Ok(confirms.iter().all(|confirm| confirm.is_ack()))
}

async fn publish(
    queue: String,
    wanted: watch::Receiver<Option<SocketAddr>>,
    progress: watch::Sender<Progress>,
) -> TestResult {
    loop {
        let Some(address) = *wanted.borrow() else { return Ok(()) };
        let client = Client::connect(&format!("amqp://guest:guest@{address}/%2f")).await;
        let published = async {
            let client = client?;
            while *wanted.borrow() == Some(address) {
                let first = progress.borrow().confirmed;
                if !publish_batch(&client, &queue, first).await? {
                    return Ok(false);
                }
                progress.send_modify(|progress| {
                    progress.confirmed += BATCH;
                    progress.address = Some(address);
                });
                sleep(PACE).await;
            }
            client.disconnect().await.map(|()| true)
        };
        match published.await {
            Ok(is_acked) => ensure!(is_acked, "a publish was nacked"),
            Err(error) => {
                eprintln!("the publisher at {address} lost its connection: {error:#}");
                progress.send_modify(|progress| progress.lost_connections += 1);
                sleep(PACE).await;
            }
        }
    }
}

impl RollingLoad {
    /// Starts a publisher on each node.
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let mut load = Self { publishers: Vec::new(), tasks: JoinSet::new() };
        for node in cluster.all() {
            let queue = cluster[node].client().await?.queue(NONE).await?;
            let (address, wanted) = watch::channel(Some(cluster[node].process.address()));
            let (reported, progress) = watch::channel(Progress::default());
            load.tasks.spawn(publish(queue.clone(), wanted, reported));
            load.publishers.push(Publisher { node, queue, address, progress });
        }
        load.goes_on().await.map(|()| load)
    }

    /// Waits until each publisher has had a new batch confirmed, at the node where it should be.
    async fn goes_on(&mut self) -> TestResult {
        for Publisher { address, progress, .. } in &mut self.publishers {
            let (address, before) = (*address.borrow(), progress.borrow().confirmed);
            let advanced = progress.wait_for(|now| now.address == address && now.confirmed > before + BATCH);
            within("further confirms", advanced).await?.context("a publish was nacked")?;
        }
        Ok(())
    }

    fn lost_connections(&self) -> u32 {
        self.publishers.iter().map(|publisher| publisher.progress.borrow().lost_connections).sum()
    }

    /// Stops `node`, lets `change` prepare its next start, and waits until it has caught up again.
    pub async fn restart(
        &mut self,
        cluster: &mut Cluster,
        node: usize,
        change: impl FnOnce(&mut Process),
    ) -> TestResult {
        let (leader, _) = cluster.settled(&cluster.all()).await?;
        let lost_before = self.lost_connections();
        let next = (node + 1) % cluster.nodes.len();
        for publisher in self.publishers.iter_mut().filter(|publisher| publisher.node == node) {
            publisher.node = next;
            publisher.address.send_replace(Some(cluster[next].process.address()));
        }
        self.goes_on().await?;
        retry("a safe stop", async || cluster[node].get("health/checks/node-is-quorum-critical").await).await?;
        cluster.stop(node, Signal::TERM).await?;
        self.goes_on().await?;
        change(&mut cluster.nodes[node].process);
        cluster.revive(node).await?;
        cluster.settled(&cluster.all()).await?;
        self.goes_on().await?;
        let may_close = LEADER_CHANGE_CLOSES_CONNECTIONS && node == leader;
        ensure!(may_close || self.lost_connections() == lost_before, "n{node}'s restart closed a connection");
        Ok(())
    }

    /// Checks that each queue has all that was confirmed, in order.
    pub async fn finish(mut self, cluster: &Cluster) -> TestResult {
        for publisher in &self.publishers {
            publisher.address.send_replace(None);
        }
        while let Some(finished) = within("the publishers to finish", self.tasks.join_next()).await? {
            finished??;
        }
        let client = cluster[0].client().await?;
        for Publisher { queue, progress, .. } in &self.publishers {
            let Progress { confirmed, lost_connections, .. } = *progress.borrow();
            ensure!(LEADER_CHANGE_CLOSES_CONNECTIONS || lost_connections == 0, "a connection was closed");
            let depth = client.depth(queue).await?;
            let mut expected = 0;
            for message in client.consume(queue, NONE).await?.take(depth as usize).await? {
                let number = u32::from_be_bytes(message.data[..].try_into()?);
                ensure!(number <= expected, "{expected} is missing");
                expected = expected.max(number + 1);
            }
            assert_eq!(expected, confirmed);
            ensure!(depth - confirmed <= lost_connections * BATCH, "{depth} messages for {confirmed} publishes");
        }
        Ok(())
    }
}
