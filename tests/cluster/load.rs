//! The load of the fault test: flows between all the nodes, and the watch on their connections.
//!
//! A client stays with its node. If that node is a victim of the round's fault, the client's connection may be closed,
//! and it connects again once the fault is mended. Any other error fails the test.

use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use futures::future::{join_all, select_all};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::flow_clients::{Flow, Stage};
use crate::flows::{Consuming, FLOW_KINDS};
use crate::history::{Connection, History};
use crate::rig::{Cluster, Node, retry};
use crate::support::{Client, TestResult, WAIT_TIMEOUT};

/// How many batches all the publishers send in a second, whatever the size of the cluster.
const BATCH_RATE: u32 = 60;
const RECONNECT_PAUSE: Duration = Duration::from_millis(50);
/// How far apart a client may learn of an error, and of the close that caused it.
const CLOSE_DELAY: Duration = Duration::from_secs(2);

pub struct Load {
    flows: Vec<Arc<Flow>>,
    stage: watch::Sender<Stage>,
    /// A client's task ends only when the broker has broken a promise.
    clients: JoinSet<TestResult>,
}

#[derive(Clone, Copy, Debug)]
enum Role {
    Publisher,
    Consumer,
}

impl Role {
    fn connections(self, history: &mut History) -> &mut Vec<Connection> {
        match self {
            Self::Publisher => &mut history.publishers,
            Self::Consumer => &mut history.consumers,
        }
    }
}

async fn keep_connected(flow: Arc<Flow>, role: Role, addresses: watch::Receiver<Vec<SocketAddr>>) -> TestResult {
    let node = if let Role::Publisher = role { flow.publisher_node } else { flow.consumer_node };
    let who = format!("the {role:?} of {} on n{node}", flow.name);
    let mut stage = flow.stage.clone();
    loop {
        stage.wait_for(|stage| stage.is_mended).await?;
        let url = format!("amqp://guest:guest@{}/%2f", addresses.borrow()[node]);
        let reason = match Client::connect(&url).await {
            Ok(client) => work_until_closed(&flow, role, &client).await.with_context(|| who.clone())?,
            Err(error) => format!("cannot connect: {error:#}"),
        };
        ensure!(stage.borrow().victims.contains(&node), "{who} was closed, though its node is no victim: {reason}");
        sleep(RECONNECT_PAUSE).await;
    }
}

/// Returns why the connection was closed. Fails on an error that leaves it open.
async fn work_until_closed(flow: &Flow, role: Role, client: &Client) -> Result<String> {
    let number = {
        let mut history = flow.history.lock();
        let connections = role.connections(&mut history);
        connections.push(Connection::default());
        connections.len() - 1
    };
    let work = async {
        match role {
            Role::Publisher => flow.publish(client, number).await,
            Role::Consumer => flow.consume(client, number).await,
        }
    };
    let closed = async || {
        while client.connection.status().connected() {
            sleep(Duration::from_millis(100)).await;
        }
    };
    let closed_unnoticed = async {
        closed().await;
        sleep(CLOSE_DELAY / 10).await;
    };
    let outcome = tokio::select! {
        biased;
        outcome = work => outcome,
        () = closed_unnoticed => Err(anyhow!("the connection is gone")),
    };
    let reason = format!("{:#}", outcome.err().context("the work has ended")?);
    ensure!(timeout(CLOSE_DELAY, closed()).await.is_ok(), "an error on an open connection: {reason}");
    let round = flow.stage.borrow().round;
    role.connections(&mut flow.history.lock())[number].closed = Some((round, reason.clone()));
    Ok(reason)
}

impl Load {
    pub fn start(cluster: &Cluster, random: &mut fastrand::Rng) -> Self {
        let size = cluster.nodes.len();
        let stage = watch::Sender::new(Stage { is_mended: true, ..Stage::default() });
        let mut load = Self { flows: Vec::new(), stage, clients: JoinSet::new() };
        for (position, kind) in FLOW_KINDS.into_iter().enumerate() {
            let distance = random.usize(..size);
            for node in cluster.all() {
                let flow = Arc::new(Flow {
                    name: format!("{:?}-{position}-from-n{node}", kind.destination),
                    kind,
                    publisher_node: node,
                    consumer_node: (node + distance) % size,
                    pace: Duration::from_secs((size * FLOW_KINDS.len()) as u64) / BATCH_RATE,
                    seed: random.u64(..),
                    stage: load.stage.subscribe(),
                    history: History::new(kind).into(),
                    progress: watch::Sender::new(0),
                    has_finished: watch::Sender::new(false),
                    reply_address: Default::default(),
                    next_stream_offset: 0.into(),
                });
                for role in [Role::Publisher, Role::Consumer] {
                    load.clients.spawn(keep_connected(flow.clone(), role, cluster.addresses.subscribe()));
                }
                load.flows.push(flow);
            }
        }
        load
    }

    /// To be called before the harm is done. Returns the number of the round.
    pub fn begin_round(&self, victims: &[usize], is_full_restart: bool) -> usize {
        let round = self.stage.borrow().round + 1;
        self.stage.send_modify(|stage| *stage = Stage { round, victims: victims.into(), is_mended: false, ..*stage });
        for flow in self.flows.iter().filter(|_| is_full_restart) {
            flow.history.lock().full_restarts.push(round);
        }
        round
    }

    /// Lets the victims' clients connect again.
    pub fn mended(&self) {
        self.stage.send_modify(|stage| stage.is_mended = true);
    }

    /// Waits for `work`, unless a client fails first.
    async fn supervising<T>(&mut self, work: impl Future<Output = Result<T>>) -> Result<T> {
        tokio::select! {
            biased;
            Some(ended) = self.clients.join_next() => Err(ended?.err().context("a client has ended")?),
            outcome = work => outcome,
        }
    }

    /// Waits until each flow between `nodes` has carried a message sent from now on. Returns how long the first took.
    pub async fn await_progress(&mut self, nodes: &[usize]) -> Result<Duration> {
        let began = std::time::Instant::now();
        self.stage.send_modify(|stage| stage.checkpoint += 1);
        let checkpoint = self.stage.borrow().checkpoint;
        let mut flows = self.flows.clone();
        flows.retain(|flow| nodes.contains(&flow.publisher_node) && nodes.contains(&flow.consumer_node));
        let moved = |flow: &Arc<Flow>| {
            let mut progress = flow.progress.subscribe();
            Box::pin(async move { drop(progress.wait_for(|reached| *reached >= checkpoint).await) })
        };
        let all_moved = async {
            let (.., rest) = select_all(flows.iter().map(moved)).await;
            let first = began.elapsed();
            join_all(rest).await;
            first
        };
        let stuck = || {
            let stuck = flows.iter().filter(|flow| *flow.progress.borrow() < checkpoint);
            let names: Vec<_> = stuck.map(|flow| format!("{} to n{}", flow.name, flow.consumer_node)).collect();
            format!("these flows have stopped: {}", names.join(", "))
        };
        self.supervising(async { timeout(2 * WAIT_TIMEOUT, all_moved).await.with_context(stuck) }).await
    }

    /// Checks every delivery so far, and waits for the messages of the earlier rounds. At the end it waits for all.
    pub async fn verify(&mut self) -> TestResult {
        let Stage { round, is_finishing, .. } = *self.stage.borrow();
        let mut flows = self.flows.clone();
        flows.retain(|flow| is_finishing || flow.kind.consuming != Consuming::Afterwards);
        let verify = async {
            for flow in flows {
                let about = || format!("{} to n{}, {:?}", flow.name, flow.consumer_node, flow.kind);
                flow.history.lock().check_deliveries().with_context(about)?;
                let arrived = async || flow.history.lock().check_arrivals(round + usize::from(is_finishing));
                retry("a message", arrived).await.with_context(about)?;
                flow.history.lock().check_deliveries().with_context(about)?;
            }
            Ok(())
        };
        self.supervising(verify).await
    }

    /// Stops the publishers, waits until `node` says that the queues are empty, and checks everything.
    pub async fn finish(&mut self, node: &Node) -> TestResult {
        self.stage.send_modify(|stage| *stage = Stage { victims: Vec::new(), is_finishing: true, ..*stage });
        let flows = self.flows.clone();
        let emptied = async {
            for flow in &flows {
                let mut has_finished = flow.has_finished.subscribe();
                if timeout(WAIT_TIMEOUT, has_finished.wait_for(|is_done| *is_done)).await.is_err() {
                    bail!("the publisher of {} is stuck", flow.name);
                }
            }
            for flow in flows.iter().filter(|flow| flow.kind.requeues()) {
                let is_empty = async || {
                    let queue = node.get(&format!("queues/%2f/{}", flow.name)).await?;
                    ensure!(queue["messages"] == 0, "{queue}");
                    Ok(())
                };
                retry("a queue to be emptied", is_empty).await?;
            }
            Ok(())
        };
        self.supervising(emptied).await?;
        self.verify().await
    }

    pub fn summary(&self) -> String {
        let total =
            |count: fn(&History) -> usize| self.flows.iter().map(|flow| count(&flow.history.lock())).sum::<usize>();
        format!(
            "{} publishes, {} deliveries ({} flagged redelivered), {} connections of victims closed",
            total(|history| history.publishes.len()),
            total(|history| history.deliveries.len()),
            total(|history| history.deliveries.iter().filter(|delivery| delivery.is_redelivered).count()),
            total(|history| history.publishers.iter().chain(&history.consumers).flat_map(|each| &each.closed).count()),
        )
    }

    pub fn save_histories(&self, directory: &Path) -> TestResult {
        for flow in &self.flows {
            std::fs::write(directory.join(format!("{}.txt", flow.name)), flow.history.lock().dump())?;
        }
        Ok(())
    }
}
