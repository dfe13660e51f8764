//! What goes wrong during a run. Each run has a random few of the kinds, and some runs have none.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde_json::Value as Json;
use tokio::sync::watch;
use tokio::task::JoinSet;

use super::machine::{DISK_FREE_LIMIT, Ending, SimulatedMachine};
use super::management::request;
use super::run::{Simulation, pick, span};
use crate::sys::clock::{Instant, sleep, timeout};
use crate::sys::simulated::Crash;

/// How long the effects of a fault may outlast it: an election, a start, and clients that have yet to give up.
const RECOVERY_TIME: Duration = Duration::from_secs(10);
/// The longest that a stall before a crash lasts, if the crash is put off by an earlier one.
const LONGEST_STALL: Duration = Duration::from_secs(1);
/// Long enough for nodes to notice that they have no leader, and to elect one.
const ELECTION_TIME: Duration = Duration::from_secs(3);
/// The default of `cluster_failover_timeout`.
const FAILOVER_TIMEOUT: Duration = Duration::from_secs(20);
const HOUR: i64 = 3_600_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum FaultKind {
    Kill,
    PowerCut,
    PowerCutEverywhere,
    Restart,
    HandOver,
    Isolate,
    CutOneWay,
    ResetConnections,
    FailingDisk,
    FullDisk,
    SlowDisk,
    MemoryExhausted,
    ClockStep,
}

impl FaultKind {
    const ALL: [Self; 13] = [
        Self::Kill,
        Self::PowerCut,
        Self::PowerCutEverywhere,
        Self::Restart,
        Self::HandOver,
        Self::Isolate,
        Self::CutOneWay,
        Self::ResetConnections,
        Self::FailingDisk,
        Self::FullDisk,
        Self::SlowDisk,
        Self::MemoryExhausted,
        Self::ClockStep,
    ];
    /// The faults that change the leader, and that the clients of the other nodes have to outlive.
    const FAILOVERS: [Self; 4] = [Self::HandOver, Self::Kill, Self::PowerCut, Self::Restart];
}

#[derive(Default)]
struct Disturbances {
    active: usize,
    last_ended: Option<Instant>,
    /// The kinds that this run has, once they are chosen.
    kinds: Option<Vec<FaultKind>>,
    /// Each fault so far, with its machine and its end.
    history: Vec<(FaultKind, Ipv4Addr, Option<Instant>)>,
}

#[derive(Default)]
pub struct Faults {
    disturbances: Mutex<Disturbances>,
    over: watch::Sender<bool>,
}

impl Faults {
    /// Whether a fault may have been felt at any time from `start` until now.
    pub fn disturbed_since(&self, start: Instant) -> bool {
        let disturbances = self.disturbances.lock();
        disturbances.active > 0 || disturbances.last_ended.is_some_and(|ended| ended + RECOVERY_TIME > start)
    }

    /// Whether the run has no fault that clients could notice, from its start to its end.
    pub fn are_absent(&self) -> bool {
        self.disturbances
            .lock()
            .kinds
            .as_ref()
            .is_some_and(|kinds| kinds.iter().all(|kind| *kind == FaultKind::ClockStep))
    }

    /// Whether a disk may have been unable to take messages out of memory at any time from `start` until now.
    pub fn had_bad_disk_since(&self, start: Instant) -> bool {
        let kinds = self.disturbances.lock().kinds.clone().unwrap_or_default();
        let is_of_disk = |kind| matches!(kind, FaultKind::FailingDisk | FaultKind::FullDisk | FaultKind::SlowDisk);
        kinds.into_iter().any(is_of_disk) && self.disturbed_since(start)
    }

    pub fn are_all_hand_overs(&self) -> bool {
        self.disturbances.lock().history.iter().all(|(kind, ..)| *kind == FaultKind::HandOver)
    }

    /// Whether a fault since `start` may have cost a client of any of `nodes` its connection. A failover of another
    /// node must not, unless two nodes have failed and the cluster may have had no majority for long.
    pub fn may_have_closed_clients(&self, nodes: &[Ipv4Addr], start: Instant) -> bool {
        let disturbances = self.disturbances.lock();
        let felt = disturbances.history.iter().filter(|(.., end)| end.is_none_or(|end| end + RECOVERY_TIME > start));
        let mut failed = Vec::new();
        for &(kind, machine, _) in felt.filter(|(kind, ..)| ![FaultKind::HandOver, FaultKind::ClockStep].contains(kind))
        {
            if !FaultKind::FAILOVERS.contains(&kind) || nodes.contains(&machine) {
                return true;
            }
            failed.push(machine);
        }
        failed.iter().any(|machine| *machine != failed[0]) && start.elapsed() > FAILOVER_TIMEOUT
    }

    /// Keeps `fault` in the history.
    async fn record(&self, kind: FaultKind, machine: &SimulatedMachine, fault: impl Future<Output = ()>) {
        let place = {
            let history = &mut self.disturbances.lock().history;
            history.push((kind, machine.address, None));
            history.len() - 1
        };
        fault.await;
        self.disturbances.lock().history[place].2 = Some(Instant::now());
    }

    pub fn are_over(&self) -> bool {
        *self.over.borrow()
    }

    /// Waits until the last fault has been undone and its effects have passed.
    pub async fn recovery(&self) {
        self.over.subscribe().wait_for(|over| *over).await.ok();
        let last_ended = self.disturbances.lock().last_ended;
        if let Some(ended) = last_ended {
            sleep(ended + RECOVERY_TIME - Instant::now()).await;
        }
    }

    async fn disturb<T>(&self, fault: impl Future<Output = T>) -> T {
        self.disturbances.lock().active += 1;
        let output = fault.await;
        let mut disturbances = self.disturbances.lock();
        disturbances.active -= 1;
        disturbances.last_ended = Some(Instant::now());
        output
    }
}

/// Causes faults for as long as the clients are busy. They may overlap.
pub async fn cause_faults(simulation: Arc<Simulation>) {
    let mut random = simulation.new_random();
    let is_calm = random.u8(..5) == 0;
    let mut kinds = FaultKind::ALL.to_vec();
    kinds.retain(|kind| if is_calm { *kind == FaultKind::ClockStep } else { random.u8(..5) < 2 });
    if !is_calm && simulation.machines.len() > 1 && random.u8(..3) == 0 {
        kinds = FaultKind::FAILOVERS[..random.usize(1..=FaultKind::FAILOVERS.len())].to_vec();
    }
    simulation.faults.disturbances.lock().kinds = Some(kinds.clone());
    let longest_pause = pick(&mut random, &[700, 2000, 5000]);
    let mut under_way = JoinSet::new();
    sleep(span(&mut random, 0..2000)).await;
    while simulation.is_busy() && !kinds.is_empty() {
        under_way.spawn(cause(simulation.clone(), pick(&mut random, &kinds), random.fork()));
        sleep(span(&mut random, 0..longest_pause)).await;
    }
    under_way.join_all().await;
    // A fault in a follower's copy shows only once that node leads.
    if !is_calm && !kinds.is_empty() && simulation.machines.len() > 1 && random.bool() {
        simulation.faults.disturb(replace_leader(&simulation)).await;
    }
    simulation.trace.note("the faults are over");
    simulation.faults.over.send_replace(true);
}

/// The leader, if some node names one soon.
async fn find_leader(simulation: &Simulation) -> Option<&SimulatedMachine> {
    let answer = request(simulation.random_node(), "GET", "/api/node/cluster", &Json::Null);
    let cluster: Json = serde_json::from_str(&timeout(Duration::from_millis(200), answer).await.ok()?.ok()?).ok()?;
    simulation.machines.iter().find(|machine| cluster["leader"] == machine.node_name())
}

async fn replace_leader(simulation: &Simulation) {
    sleep(ELECTION_TIME).await;
    if let Some(leader) = find_leader(simulation).await {
        simulation.trace.note(format_args!("FAULT the leader {} is killed for the last time", leader.address));
        let kill = leader.interrupt(Ending::Crash(Crash::ProcessKilled), ELECTION_TIME);
        simulation.faults.record(FaultKind::Kill, leader, kill).await;
    }
}

async fn cause(simulation: Arc<Simulation>, kind: FaultKind, mut random: fastrand::Rng) {
    let leader = if random.u8(..3) == 0 { find_leader(&simulation).await } else { None };
    let machine = leader.unwrap_or(&simulation.machines[random.usize(..simulation.machines.len())]);
    let longest = pick(&mut random, &[50, 1000, 4000]);
    let duration = span(&mut random, 0..longest);
    simulation.trace.note(format_args!("FAULT {kind:?} at {} for {duration:?}", machine.address));
    let fault = simulation.faults.record(kind, machine, apply(&simulation, kind, machine, duration, random));
    // Clients should not be able to tell that a clock has stepped.
    if kind == FaultKind::ClockStep { fault.await } else { simulation.faults.disturb(fault).await }
}

/// Crashes `machines` together. A random moment seldom falls inside a change or a sync, so most often some of their
/// threads or disks first stall while everything else goes on.
async fn crash(
    simulation: &Simulation,
    machines: &[SimulatedMachine],
    crash: Crash,
    downtime: Duration,
    random: &mut fastrand::Rng,
) {
    for machine in machines {
        match random.u8(..5) {
            0 | 1 => machine.host().stall_a_thread(random.u32(..200), LONGEST_STALL),
            2 | 3 => machine.disk.change_faults(|faults| faults.latency = LONGEST_STALL),
            _ => {}
        }
    }
    sleep(span(random, 0..400)).await;
    for machine in machines {
        machine.disk.change_faults(|faults| faults.latency = simulation.disk_latency);
    }
    join_all(machines.iter().map(|machine| machine.interrupt(Ending::Crash(crash), downtime))).await;
}

/// Causes one fault, and undoes it after `duration`.
async fn apply(
    simulation: &Simulation,
    kind: FaultKind,
    machine: &SimulatedMachine,
    duration: Duration,
    mut random: fastrand::Rng,
) {
    let network = &simulation.world.network;
    let mut others: Vec<_> = simulation.machines.iter().map(|other| other.address).collect();
    others.retain(|other| *other != machine.address);
    if others.is_empty() || random.bool() {
        others.push(simulation.client_address);
    }
    let disk = &machine.disk;
    let alone = std::slice::from_ref(machine);
    match kind {
        FaultKind::Kill => crash(simulation, alone, Crash::ProcessKilled, duration, &mut random).await,
        FaultKind::PowerCut => crash(simulation, alone, Crash::PowerLost, duration, &mut random).await,
        FaultKind::PowerCutEverywhere => {
            crash(simulation, &simulation.machines, Crash::PowerLost, duration, &mut random).await;
        }
        FaultKind::Restart => machine.interrupt(Ending::Stop, duration).await,
        FaultKind::HandOver => {
            let command = serde_json::json!({"command": "transfer_leadership", "to": machine.node_name()});
            // It is refused if the node is down, or alone.
            request(simulation.random_node(), "POST", "/api/node/cluster", &command).await.ok();
        }
        FaultKind::Isolate => {
            for other in others {
                network.cut(machine.address, other);
                network.cut(other, machine.address);
            }
            sleep(duration).await;
            network.heal();
        }
        FaultKind::CutOneWay => {
            let mut ends = [machine.address, pick(&mut random, &others)];
            random.shuffle(&mut ends);
            network.cut(ends[0], ends[1]);
            sleep(duration).await;
            network.heal();
        }
        FaultKind::ResetConnections => network.reset_connections(machine.address, pick(&mut random, &others)),
        FaultKind::FailingDisk => {
            disk.change_faults(|faults| faults.failure_percent = pick(&mut random, &[5, 30, 100]));
            sleep(duration).await;
            disk.change_faults(|faults| faults.failure_percent = 0);
        }
        FaultKind::FullDisk => {
            // With a quota of nothing, other programs take whatever the node frees, its reserve included.
            let quota = pick(&mut random, &[0, disk.used(), disk.used() + DISK_FREE_LIMIT]);
            disk.change_faults(|faults| faults.quota = Some(quota));
            sleep(duration).await;
            disk.change_faults(|faults| faults.quota = None);
        }
        FaultKind::SlowDisk => {
            disk.change_faults(|faults| faults.latency = 2 * duration);
            sleep(duration).await;
            disk.change_faults(|faults| faults.latency = simulation.disk_latency);
            // A sync that has begun takes its whole time.
            sleep(2 * duration).await;
        }
        FaultKind::MemoryExhausted => {
            let host = machine.host();
            host.set_memory_exhausted(true);
            sleep(duration).await;
            host.set_memory_exhausted(false);
        }
        FaultKind::ClockStep => {
            // A node believes the clock that it starts with, so the step ends with its host and spares a start.
            let host = machine.host();
            if host.is_listening(super::machine::HTTP_PORT) {
                host.set_wall_offset(pick(&mut random, &[-24 * HOUR, -HOUR, -5000, 5000, HOUR, 24 * HOUR]));
                // A step that lasts is the more likely to meet an election.
                sleep(duration + span(&mut random, 0..4000)).await;
                host.set_wall_offset(0);
            }
        }
    }
}
