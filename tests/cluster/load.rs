//! The clients of the fault test. They behave as an application should: on any trouble they connect
//! to another node, and send again what was not confirmed.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::StreamExt;
use lapin::options::BasicConsumeOptions;
use parking_lot::Mutex;
use reqwest::Method;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::history::{History, Queue, Send};
use crate::rig::{Cluster, Node, retry};
use crate::support::{Client, NONE, TestResult, WAIT_TIMEOUT, json, with_headers};

pub const QUEUES: [Queue; 4] = [
    Queue { name: "live", deduplicates: false, live: true },
    Queue { name: "live-deduplicated", deduplicates: true, live: true },
    Queue { name: "kept", deduplicates: false, live: false },
    Queue { name: "kept-deduplicated", deduplicates: true, live: false },
];
const PUBLISHERS: u32 = 2;
const BATCH: u32 = 5;
const PACE: Duration = Duration::from_millis(20);
/// How long a client bears silence at first. It doubles while nothing works, as on a loaded machine.
const TIMEOUT: Duration = Duration::from_secs(1);

pub struct Load {
    shared: Arc<Shared>,
    publishers: JoinSet<()>,
    consumers: JoinSet<()>,
}

struct Shared {
    addresses: watch::Receiver<Vec<SocketAddr>>,
    user: String,
    history: Mutex<History>,
    /// When the latest message to be confirmed was sent.
    progress: watch::Sender<Instant>,
    finishing: watch::Sender<bool>,
}

/// One client's choice of nodes, and how long it waits for their replies.
struct Rover {
    shared: Arc<Shared>,
    next: usize,
    failures: u32,
}

impl Rover {
    fn reply_timeout(&self) -> Duration {
        TIMEOUT * (1 << (self.failures / 5).min(4))
    }

    async fn connect(&mut self) -> Result<Client> {
        sleep(PACE * self.failures.clamp(1, 10)).await;
        self.next += 1;
        self.failures += 1;
        let address = *self.shared.addresses.borrow().iter().cycle().nth(self.next).context("no nodes")?;
        let url = format!("amqp://{user}:{user}@{address}/%2f", user = self.shared.user);
        timeout(self.reply_timeout(), Client::connect(&url)).await?
    }

    /// Returns once all is confirmed and the load is finishing. `next` is the first number that is not confirmed.
    async fn publish(&mut self, next: &mut Send) -> TestResult {
        let client = self.connect().await?;
        let shared = self.shared.clone();
        loop {
            let began = Instant::now();
            let mut confirms = Vec::new();
            for number in next.number..next.number + BATCH {
                next.attempt += 1;
                let send = Send { number, ..*next };
                let body = send.body();
                let key = format!("{}-{number}", send.publisher);
                let properties = with_headers(json!({ "x-deduplication-header": key }));
                shared.history.lock().sent.insert(send);
                let publish =
                    client.basic_publish("amq.fanout".into(), "".into(), Default::default(), &body, properties);
                confirms.push((send, timeout(self.reply_timeout(), publish).await??));
            }
            for (send, confirm) in confirms {
                ensure!(timeout(self.reply_timeout(), confirm).await??.is_ack());
                shared.history.lock().confirmed.insert(send);
                next.number = send.number + 1;
                self.failures = 0;
            }
            shared.progress.send_modify(|latest| *latest = began.max(*latest));
            if *shared.finishing.borrow() {
                return Ok(());
            }
            sleep(PACE).await;
        }
    }

    /// The consumer is exclusive, so that it cannot overtake what an earlier connection still holds.
    async fn consume(&mut self, queue: &'static str) -> TestResult {
        let client = self.connect().await?;
        let subscribe = async {
            client.basic_qos(200, Default::default()).await?;
            client.consume_with(queue, BasicConsumeOptions { exclusive: true, ..Default::default() }, NONE).await
        };
        let mut inbox = timeout(self.reply_timeout(), subscribe).await??;
        loop {
            let delivery = timeout(2 * self.reply_timeout(), inbox.0.next()).await?.context("closed")??;
            let send = Send::from_body(&delivery.data).unwrap();
            self.shared.history.lock().delivered.entry(queue).or_default().push(send);
            timeout(self.reply_timeout(), delivery.ack(Default::default())).await??;
            self.failures = 0;
        }
    }
}

/// Adds a user that no other cluster has, with its name as its password. The clients go on trying a dead
/// node's port, which the kernel may meanwhile give to another test's node.
async fn add_own_user(node: &Node) -> Result<String> {
    let user = format!("load-{}", node.address.port());
    node.call(Method::PUT, &format!("users/{user}"), json!({ "password": user, "tags": "" })).await?;
    let everything = json!({ "configure": ".*", "write": ".*", "read": ".*" });
    node.call(Method::PUT, &format!("permissions/%2f/{user}"), everything).await?;
    Ok(user)
}

impl Load {
    pub async fn start(cluster: &Cluster) -> Result<Self> {
        let client = cluster[0].client().await?;
        let user = add_own_user(&cluster[0]).await?;
        for Queue { name, deduplicates, .. } in QUEUES {
            let durable = lapin::options::QueueDeclareOptions { durable: true, ..Default::default() };
            let window = json!({ "x-message-deduplication": true, "x-deduplicate-by": "x-deduplication-header", "x-cache-ttl": 3_600_000 });
            client.declare(name, durable, if deduplicates { window } else { NONE }).await?;
            client.bind(name, "amq.fanout", "", NONE).await?;
        }
        let progress = watch::Sender::new(Instant::now());
        let finishing = watch::Sender::new(false);
        let addresses = cluster.addresses.subscribe();
        let shared = Arc::new(Shared { addresses, user, history: Mutex::default(), progress, finishing });
        let mut load = Self { shared, publishers: JoinSet::new(), consumers: JoinSet::new() };
        for publisher in 0..PUBLISHERS {
            let mut rover = load.rover(publisher as usize);
            let mut next = Send { publisher, number: 0, attempt: 0 };
            load.publishers.spawn(async move { while rover.publish(&mut next).await.is_err() {} });
        }
        load.consume(true);
        Ok(load)
    }

    fn rover(&self, next: usize) -> Rover {
        Rover { shared: self.shared.clone(), next, failures: 0 }
    }

    fn consume(&mut self, live: bool) {
        for (number, queue) in QUEUES.into_iter().enumerate().filter(|(_, queue)| queue.live == live) {
            let mut rover = self.rover(number + 1);
            self.consumers.spawn(async move { while rover.consume(queue.name).await.is_err() {} });
        }
    }

    /// Waits for the confirm of a message that was sent after `moment`, and returns how long after it came.
    pub async fn confirmed_since(&self, moment: Instant) -> Result<Duration> {
        let mut progress = self.shared.progress.subscribe();
        timeout(2 * WAIT_TIMEOUT, progress.wait_for(|sent| *sent > moment))
            .await
            .context("nothing is being confirmed")??;
        Ok(moment.elapsed())
    }

    /// Lets the publishers finish, and reads every queue to its end. `is_drained` asks the cluster whether that is so.
    pub async fn finish(mut self, is_drained: impl AsyncFn() -> TestResult) -> Result<History> {
        self.shared.finishing.send_replace(true);
        while let Some(finished) = timeout(2 * WAIT_TIMEOUT, self.publishers.join_next()).await? {
            finished?;
        }
        self.consume(false);
        let delivered = || self.shared.history.lock().delivered.values().map(Vec::len).sum::<usize>();
        loop {
            let before = delivered();
            match retry("the queues to drain", &is_drained).await {
                Err(_) if delivered() > before => {}
                drained => break drained?,
            }
        }
        self.consumers.try_join_next().transpose()?;
        Ok(std::mem::take(&mut self.shared.history.lock()))
    }
}
