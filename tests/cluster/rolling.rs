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

const BATCH: u32 = 5;
const PACE: Duration = Duration::from_millis(20);

#[derive(Clone, Copy, Default)]
struct Progress {
    /// Where its last batch was confirmed.
    address: Option<SocketAddr>,
    confirmed: u32,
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

async fn publish_batch(client: &Client, queue: &str, first: u32) -> TestResult {
    let mut confirms = Vec::new();
    for number in first..first + BATCH {
        let body = number.to_be_bytes();
        confirms.push(client.basic_publish("".into(), queue.into(), Default::default(), &body, persistent()).await?);
    }
    let confirms = within("confirms", futures::future::try_join_all(confirms)).await??;
    ensure!(confirms.iter().all(|confirm| confirm.is_ack()), "a publish was nacked");
    Ok(())
}

async fn publish(
    queue: String,
    wanted: watch::Receiver<Option<SocketAddr>>,
    progress: watch::Sender<Progress>,
) -> TestResult {
    loop {
        let Some(address) = *wanted.borrow() else { return Ok(()) };
        let client = Client::connect(&format!("amqp://guest:guest@{address}/%2f")).await?;
        while *wanted.borrow() == Some(address) {
            let first = progress.borrow().confirmed;
            publish_batch(&client, &queue, first).await.inspect_err(|error| eprintln!("at {address}: {error:#}"))?;
            progress.send_replace(Progress { address: Some(address), confirmed: first + BATCH });
            sleep(PACE).await;
        }
        client.disconnect().await?;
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
            within("further confirms", advanced).await?.context("a publisher has failed")?;
        }
        Ok(())
    }

    /// Stops `node`, lets `change` prepare its next start, and waits until it has caught up again.
    pub async fn restart(
        &mut self,
        cluster: &mut Cluster,
        node: usize,
        change: impl FnOnce(&mut Process),
    ) -> TestResult {
        cluster.settled(&cluster.all()).await?;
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
        self.goes_on().await
    }

    /// Checks that each queue has all that was confirmed, once and in order.
    pub async fn finish(mut self, cluster: &Cluster) -> TestResult {
        for publisher in &self.publishers {
            publisher.address.send_replace(None);
        }
        while let Some(finished) = within("the publishers to finish", self.tasks.join_next()).await? {
            finished??;
        }
        let client = cluster[0].client().await?;
        for Publisher { queue, progress, .. } in &self.publishers {
            let confirmed = progress.borrow().confirmed;
            assert_eq!(client.depth(queue).await?, confirmed);
            let messages = client.consume(queue, NONE).await?.take(confirmed as usize).await?;
            assert!(messages.iter().zip(0_u32..).all(|(message, number)| message.data == number.to_be_bytes()));
        }
        Ok(())
    }
}
