//! The fault test: nodes are killed, frozen and cut off, and leadership is handed over, while clients work on every node.
//!
//! | Variable | What it sets |
//! |---|---|
//! | `LEVERET_SEED` | The order of the faults, their victims, and the load |
//! | `LEVERET_FAILOVERS` | How many failovers to go through. Each kind of fault comes at least once |
//! | `LEVERET_ELECTION_MS` | The election timeout |
//! | `LEVERET_ONLY_FAULTS` | Leaves out the faults whose names, such as `(Kill, Leader)`, lack this text |

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, ensure};
use rustix::process::Signal;
use tokio::time::sleep;

use crate::load::Load;
use crate::rig::Cluster;
use crate::support::{TestResult, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Harm {
    /// `transfer_leadership`, which must cost no client its connection.
    HandOver,
    Kill,
    /// Killed, and back before the others have given up waiting.
    Bounce,
    Terminate,
    Freeze,
    /// For so long that the others give up on the victims' clients.
    LongFreeze,
    CutOff,
    LongCutOff,
    /// Nothing that the victims send arrives.
    Mute,
    /// Nothing arrives at the victims.
    Deafen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Victims {
    Nobody,
    Leader,
    /// As many as a majority can spare.
    Followers,
    LeaderAndMinority,
    Everyone,
}

type Fault = (Harm, Victims);

/// A fault that is listed twice comes twice as often.
const ON_THREE: &[Fault] = &[
    (Harm::HandOver, Victims::Nobody),
    (Harm::HandOver, Victims::Nobody),
    (Harm::HandOver, Victims::Nobody),
    (Harm::Bounce, Victims::Leader),
    (Harm::Kill, Victims::Leader),
    (Harm::Kill, Victims::Leader),
    (Harm::Terminate, Victims::Leader),
    (Harm::Freeze, Victims::Leader),
    (Harm::LongFreeze, Victims::Leader),
    (Harm::CutOff, Victims::Leader),
    (Harm::Mute, Victims::Leader),
    (Harm::Deafen, Victims::Leader),
    (Harm::Kill, Victims::Everyone),
    (Harm::Kill, Victims::Followers),
    (Harm::Deafen, Victims::Followers),
    (Harm::LongCutOff, Victims::Followers),
];
const ON_FIVE: &[Fault] = &[
    (Harm::HandOver, Victims::Nobody),
    (Harm::Kill, Victims::LeaderAndMinority),
    (Harm::Freeze, Victims::LeaderAndMinority),
    (Harm::LongCutOff, Victims::LeaderAndMinority),
    (Harm::Mute, Victims::LeaderAndMinority),
    (Harm::Deafen, Victims::Leader),
    (Harm::Freeze, Victims::Followers),
];

/// How long a long fault lasts, in election timeouts: two for an election, four of silence, and one to spare.
const LONG_FAULT_TIMEOUTS: u32 = 7;
/// A round begins with a batch from every publisher, and the harm is done at some point within this time.
const BURST_MILLIS: u64 = 20;

fn setting(name: &str) -> Result<Option<u64>> {
    std::env::var(name).ok().map(|value| value.parse().with_context(|| name.to_owned())).transpose()
}

struct FaultRun {
    cluster: Cluster,
    load: Load,
    random: fastrand::Rng,
    failovers: u64,
    /// For each kind of fault, how long it took until a message came through again.
    pauses: BTreeMap<Fault, Vec<Duration>>,
    /// What each node logged before its latest start.
    earlier_logs: Vec<String>,
}

impl FaultRun {
    async fn endure_all(&mut self, faults: &[Fault], failovers: u64) -> TestResult {
        self.load.await_progress(&self.cluster.all()).await?;
        let mut is_first_deck = true;
        while is_first_deck || self.failovers < failovers {
            let mut deck = faults.to_vec();
            self.random.shuffle(&mut deck);
            for fault in deck {
                if is_first_deck || self.failovers < failovers {
                    self.endure(fault).await.with_context(|| format!("in or after {fault:?}"))?;
                }
            }
            is_first_deck = false;
            self.load.verify().await?;
        }
        self.load.finish(&self.cluster[0]).await
    }

    /// One round: does the harm, waits for the clients of the other nodes, mends it, and waits for all the clients.
    async fn endure(&mut self, fault @ (harm, whom): Fault) -> TestResult {
        if whom == Victims::Everyone {
            // This can drop transient messages, and so would hide an earlier loss.
            self.load.verify().await?;
        }
        let everyone = self.cluster.all();
        let (leader, term) = self.cluster.settled(&everyone).await?;
        let mut followers = self.cluster.without(&[leader]);
        self.random.shuffle(&mut followers);
        let minority = everyone.len() / 2;
        let victims = match whom {
            Victims::Nobody => Vec::new(),
            Victims::Leader => vec![leader],
            Victims::Followers => followers[..minority].to_vec(),
            Victims::LeaderAndMinority => [&[leader], &followers[1..minority]].concat(),
            Victims::Everyone => everyone.clone(),
        };
        let others = self.cluster.without(&victims);

        let round = self.load.begin_round(&victims, others.is_empty());
        let now = humantime::format_rfc3339_millis(SystemTime::now());
        println!("{now} round {round}: {fault:?} on {victims:?}; n{leader} leads in term {term}");
        sleep(Duration::from_millis(self.random.u64(..BURST_MILLIS))).await;
        let began = Instant::now();
        if harm == Harm::HandOver {
            let command = json!({ "command": "transfer_leadership", "to": self.cluster[followers[0]].name });
            self.cluster[leader].command(command).await?;
        }
        for victim in &victims {
            self.inflict(harm, *victim, &others).await?;
        }
        if !others.is_empty() {
            let pause = began.elapsed() + self.load.await_progress(&others).await?;
            self.pauses.entry(fault).or_default().push(pause);
        }
        if matches!(harm, Harm::LongFreeze | Harm::LongCutOff) {
            let length = LONG_FAULT_TIMEOUTS * self.cluster.election_timeout.unwrap_or_default();
            sleep(length.saturating_sub(began.elapsed())).await;
        }

        self.mend(harm, &victims).await?;
        let (_, new_term) = self.cluster.settled(&everyone).await?;
        self.load.mended();
        self.load.await_progress(&everyone).await?;
        self.failovers += u64::from(new_term > term);
        Ok(())
    }

    async fn inflict(&mut self, harm: Harm, victim: usize, others: &[usize]) -> TestResult {
        let cluster = &mut self.cluster;
        match harm {
            Harm::HandOver => {}
            Harm::Kill => cluster.kill(victim).await?,
            Harm::Bounce => {
                cluster.kill(victim).await?;
                self.revive(victim).await?;
            }
            Harm::Terminate => cluster.stop(victim, Signal::TERM).await?,
            Harm::Freeze | Harm::LongFreeze => cluster[victim].process.signal(Signal::STOP)?,
            Harm::CutOff | Harm::LongCutOff => cluster.network.cut(&[victim], others),
            Harm::Mute => cluster.network.cut_one_way(&[victim], others),
            Harm::Deafen => cluster.network.cut_one_way(others, &[victim]),
        }
        Ok(())
    }

    async fn mend(&mut self, harm: Harm, victims: &[usize]) -> TestResult {
        self.cluster.network.heal();
        for victim in victims {
            match harm {
                Harm::Kill | Harm::Terminate => self.revive(*victim).await?,
                Harm::Freeze | Harm::LongFreeze => self.cluster[*victim].process.signal(Signal::CONT)?,
                _ => {}
            }
        }
        Ok(())
    }

    async fn revive(&mut self, node: usize) -> TestResult {
        self.earlier_logs[node] += &self.cluster[node].process.log();
        self.cluster.revive(node).await
    }

    /// Saves every flow's history and every node's whole log, and says where they are.
    fn save_evidence(&self, seed: u64) -> Result<String> {
        let name = format!("faults-{}-nodes-seed-{seed}", self.cluster.nodes.len());
        let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        std::fs::remove_dir_all(&directory).ok();
        std::fs::create_dir_all(&directory)?;
        self.load.save_histories(&directory)?;
        for (node, earlier) in self.cluster.nodes.iter().zip(&self.earlier_logs) {
            std::fs::write(directory.join(format!("{}.log", node.name)), earlier.clone() + &node.process.log())?;
        }
        Ok(format!("seed {seed} failed; the histories and the whole logs are in {}", directory.display()))
    }

    fn report(&mut self, elapsed: Duration) {
        println!("{} failovers in {elapsed:.0?}: {}", self.failovers, self.load.summary());
        for (fault, times) in &mut self.pauses {
            times.sort();
            let (count, median, longest) = (times.len(), times[times.len() / 2], times[times.len() - 1]);
            println!("  {fault:?} x{count}: a message again after {median:.2?} (median), {longest:.2?} (longest)");
        }
    }
}

async fn run(size: usize, faults: &[Fault]) -> TestResult {
    let seed = setting("LEVERET_SEED")?.unwrap_or(1);
    let failovers = setting("LEVERET_FAILOVERS")?.unwrap_or(0);
    let wanted = std::env::var("LEVERET_ONLY_FAULTS").unwrap_or_default();
    let faults: Vec<_> = faults.iter().copied().filter(|fault| format!("{fault:?}").contains(&wanted)).collect();
    ensure!(!faults.is_empty(), "no fault has {wanted:?} in its name");
    let moves_leadership = faults.iter().any(|(_, whom)| *whom != Victims::Followers);
    ensure!(moves_leadership || failovers == 0, "none of these faults causes a failover");

    let election_timeout = setting("LEVERET_ELECTION_MS")?.map(Duration::from_millis);
    // With a journal this short, a node that has been away sometimes needs a snapshot.
    let cluster =
        Cluster { election_timeout, ..Cluster::default() }.form(size, &[("cluster_log_size", "1MiB")]).await?;
    println!(
        "{size} nodes, LEVERET_SEED={seed}, an election timeout of {:?}",
        cluster.election_timeout.unwrap_or_default()
    );
    let mut random = fastrand::Rng::with_seed(seed);
    let load = Load::start(&cluster, &mut random);
    let earlier_logs = vec![String::new(); size];
    let mut run = FaultRun { cluster, load, random, failovers: 0, pauses: BTreeMap::new(), earlier_logs };

    let began = Instant::now();
    let outcome = run.endure_all(&faults, failovers).await;
    run.report(began.elapsed());
    if let Err(error) = outcome {
        println!("{}", run.cluster.logs());
        return Err(error.context(run.save_evidence(seed)?));
    }
    ensure!(run.failovers > 0 || !moves_leadership, "leadership never moved");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_of_three_nodes_lose_nothing_through_faults() -> TestResult {
    run(3, ON_THREE).await
}

#[tokio::test(flavor = "multi_thread")]
async fn clients_of_five_nodes_lose_nothing_through_faults() -> TestResult {
    run(5, ON_FIVE).await
}
