//! The fault test: nodes are killed, paused and cut off under load, and the history is checked afterwards.
//!
//! `LEVERET_SEED` chooses the faults, `LEVERET_FAILOVERS` how many failovers to go through, and
//! `LEVERET_ELECTION_MS` the election timeout.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;

use crate::load::{Load, QUEUES};
use crate::rig::Cluster;
use crate::support::TestResult;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    Kill,
    /// Killed, and back before the others have given up waiting.
    Bounce,
    Terminate,
    Pause,
    CutOff,
    /// Nothing that the victims send arrives.
    Mute,
    /// Nothing arrives at the victims.
    Deafen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victims {
    Leader,
    /// As many as a majority can spare.
    Followers,
    LeaderAndMinority,
    Everyone,
}

type Fault = (Harm, Victims);

const ON_THREE: [Fault; 10] = [
    (Harm::Bounce, Victims::Leader),
    (Harm::Kill, Victims::Leader),
    (Harm::Terminate, Victims::Leader),
    (Harm::Pause, Victims::Leader),
    (Harm::CutOff, Victims::Leader),
    (Harm::Mute, Victims::Leader),
    (Harm::Deafen, Victims::Leader),
    (Harm::Kill, Victims::Everyone),
    (Harm::Kill, Victims::Followers),
    (Harm::Deafen, Victims::Followers),
];
const ON_FIVE: [Fault; 6] = [
    (Harm::Kill, Victims::LeaderAndMinority),
    (Harm::Pause, Victims::LeaderAndMinority),
    (Harm::CutOff, Victims::LeaderAndMinority),
    (Harm::Mute, Victims::LeaderAndMinority),
    (Harm::Deafen, Victims::Leader),
    (Harm::Pause, Victims::Followers),
];

fn setting(name: &str) -> Result<Option<u64>> {
    std::env::var(name).ok().map(|value| value.parse().with_context(|| name.to_owned())).transpose()
}

/// Does the harm, waits for the rest of the cluster to confirm again, and mends it. Returns how long that took.
async fn endure(cluster: &mut Cluster, load: &Load, harm: Harm, victims: &[usize]) -> Result<Duration> {
    let others = cluster.without(victims);
    let began = Instant::now();
    for victim in victims {
        match harm {
            Harm::Kill => cluster.kill(*victim).await?,
            Harm::Bounce => {
                cluster.kill(*victim).await?;
                cluster.revive(*victim).await?;
            }
            Harm::Terminate => cluster.stop(*victim, Signal::TERM).await?,
            Harm::Pause => cluster[*victim].process.signal(Signal::STOP)?,
            Harm::CutOff => cluster.network.cut(&[*victim], &others),
            Harm::Mute => cluster.network.cut_one_way(&[*victim], &others),
            Harm::Deafen => cluster.network.cut_one_way(&others, &[*victim]),
        }
    }
    let harmed = Instant::now();
    let mut outage = None;
    if !others.is_empty() {
        load.confirmed_since(harmed).await?;
        outage = Some(began.elapsed());
        cluster.settled(&if harm == Harm::Bounce { cluster.all() } else { others }).await?;
    }
    cluster.network.heal();
    for victim in victims {
        match harm {
            Harm::Kill | Harm::Terminate => cluster.revive(*victim).await?,
            Harm::Pause => cluster[*victim].process.signal(Signal::CONT)?,
            _ => {}
        }
    }
    load.confirmed_since(Instant::now()).await?;
    Ok(outage.unwrap_or_else(|| began.elapsed()))
}

async fn run(size: usize, faults: &[Fault]) -> TestResult {
    let seed = setting("LEVERET_SEED")?.unwrap_or(1);
    let wanted = setting("LEVERET_FAILOVERS")?.unwrap_or(0);
    println!("{size} nodes, LEVERET_SEED={seed}");
    let empty =
        Cluster { election_timeout: setting("LEVERET_ELECTION_MS")?.map(Duration::from_millis), ..Cluster::default() };
    // With a journal this short, a node that has been away sometimes needs a snapshot.
    let mut cluster = empty.form(size, &[("cluster_log_size", "1MiB")]).await?;
    println!("{size} nodes: an election timeout of {:?}", cluster.election_timeout.unwrap_or_default());
    let start = async || Load::start(&cluster).await;
    let load = crate::rig::retry("the queues", start).await?;
    let mut random = fastrand::Rng::with_seed(seed);
    let mut outages = BTreeMap::<_, Vec<_>>::new();
    let mut failovers = 0;
    let mut deck = Vec::new();
    while outages.len() < faults.len() || failovers < wanted {
        if deck.is_empty() {
            deck = faults.to_vec();
            random.shuffle(&mut deck);
        }
        let fault @ (harm, victims) = deck.remove(0);
        let (leader, term) = cluster.settled(&cluster.all()).await?;
        let mut followers = cluster.without(&[leader]);
        random.shuffle(&mut followers);
        let victims = match victims {
            Victims::Leader => vec![leader],
            Victims::Followers => followers[..size / 2].to_vec(),
            Victims::LeaderAndMinority => [&[leader], &followers[1..size / 2]].concat(),
            Victims::Everyone => cluster.all(),
        };
        tokio::time::sleep(Duration::from_millis(random.u64(..200))).await;
        let outage = endure(&mut cluster, &load, harm, &victims).await;
        outages
            .entry(fault)
            .or_default()
            .push(outage.with_context(|| format!("{fault:?} {victims:?}\n{}", cluster.logs()))?);
        if cluster.settled(&cluster.all()).await?.1 > term {
            failovers += 1;
            println!("{size} nodes: failover {failovers}, after {fault:?}");
        }
    }
    let is_drained = async || {
        for queue in QUEUES {
            ensure!(cluster[0].get(&format!("queues/%2f/{}", queue.name)).await?["messages"] == 0, "{queue:?}");
        }
        Ok(())
    };
    let history = load.finish(is_drained).await?;
    println!(
        "{size} nodes: {failovers} failovers, {} publishes, {} confirmed",
        history.sent.len(),
        history.confirmed.len()
    );
    for (fault, times) in &mut outages {
        times.sort();
        let count = times.len();
        let median = times[times.len() / 2];
        let longest = times[times.len() - 1];
        println!("  {fault:?} x{count}: a confirm again after {median:.2?} (median), {longest:.2?} (longest)");
    }
    ensure!(failovers > 0 && !history.confirmed.is_empty(), "the test did nothing");
    QUEUES.into_iter().try_for_each(|queue| history.check(queue))
}

#[tokio::test(flavor = "multi_thread")]
async fn three_nodes_lose_nothing_through_faults() -> TestResult {
    run(3, &ON_THREE).await
}

#[tokio::test(flavor = "multi_thread")]
async fn five_nodes_lose_nothing_through_faults() -> TestResult {
    run(5, &ON_FIVE).await
}
