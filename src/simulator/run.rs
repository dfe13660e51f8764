//! One run: the nodes start, workloads and faults go on together, and then each workload checks what it has seen.

use std::fmt::Display;
use std::net::Ipv4Addr;
use std::ops::Range;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::client::{ClientError, ClientResult, SimulatedClient};
use super::faults::{Faults, cause_faults};
use super::machine::{OLD_BROKER, SimulatedMachine};
use super::messages::{MessageId, Outgoing};
use super::trace::{NodeLogs, Promise, Trace};
use super::{login_service, management, workloads};
use crate::sys::clock::{Instant, sleep, timeout};
use crate::sys::simulated::{Preemption, World};

/// No run that keeps its promises takes this long.
const TIME_LIMIT: Duration = Duration::from_secs(600);

/// What the clients and the faults of a run share.
pub struct Simulation {
    pub world: Arc<World>,
    pub trace: Arc<Trace>,
    pub machines: Vec<SimulatedMachine>,
    /// A broker of its own, which runs only if it is to be migrated.
    pub old_broker: SimulatedMachine,
    pub client_address: Ipv4Addr,
    pub faults: Faults,
    pub memory_budget: usize,
    /// The longest that a sync takes on a good disk.
    pub disk_latency: Duration,
    busy_until: OnceLock<Instant>,
    next_message: AtomicU64,
}

pub fn pick<T: Clone>(random: &mut fastrand::Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())].clone()
}

/// A random span, from a range of milliseconds.
pub fn span(random: &mut fastrand::Rng, millis: Range<u64>) -> Duration {
    Duration::from_micros(random.u64(1000 * millis.start..1000 * millis.end))
}

impl Simulation {
    pub fn new_random(&self) -> fastrand::Rng {
        self.world.scheduler.with_random(fastrand::Rng::fork)
    }

    pub fn random_node(&self) -> Ipv4Addr {
        self.machines[self.world.scheduler.with_random(|random| random.usize(..self.machines.len()))].address
    }

    pub fn new_message(&self, random: &mut fastrand::Rng) -> Outgoing {
        Outgoing::new(MessageId(self.next_message.fetch_add(1, SeqCst)), random)
    }

    /// Whether clients should go on making work. Afterwards the faults end, and the checks begin.
    pub fn is_busy(&self) -> bool {
        self.busy_until.get().is_none_or(|end| Instant::now() < *end)
    }

    /// Ends the run with a report.
    pub fn broken(&self, promise: Promise, how: impl Display) -> ! {
        self.trace.fail(format_args!("BROKEN: promise {} ({promise:?}): {how}", promise as u8), None)
    }

    pub fn broken_for(&self, id: MessageId, promise: Promise, how: impl Display) -> ! {
        self.trace.fail(format_args!("BROKEN: promise {} ({promise:?}): {id} {how}", promise as u8), Some(id))
    }

    /// Takes the outcome of a client's attempt, and returns its output if it succeeded. A lost connection is
    /// expected after a fault and at no other time, and a refusal never is.
    pub async fn attempt<T>(&self, who: &str, attempt: impl Future<Output = ClientResult<T>>) -> Option<T> {
        let start = Instant::now();
        match attempt.await {
            Ok(output) => return Some(output),
            Err(error @ ClientError::Refused { .. }) => {
                self.broken(Promise::Compatibility, format_args!("{who} {error}"))
            }
            Err(error) if self.faults.disturbed_since(start) => self.trace.note_routine(format_args!("{who} {error}")),
            Err(error) if self.faults.are_absent() => self.broken(Promise::Isolation, format_args!("{who} {error}")),
            Err(error) => self.broken(Promise::AlarmsEnd, format_args!("long after the last fault, {who} {error}")),
        }
        sleep(span(&mut self.new_random(), 10..400)).await;
        None
    }

    /// For work after [`Faults::recovery`], when nothing may fail any more.
    pub async fn require<T>(&self, who: &str, work: impl Future<Output = ClientResult<T>>) -> T {
        self.attempt(who, work).await.expect("no fault disturbs the checks")
    }

    async fn await_service(self: &Arc<Self>) {
        for machine in &self.machines {
            // The node checks the second login itself, which it can once it has a copy of the users.
            for path in ["/api/health/checks/is-in-service", "/api/node/status"] {
                while management::request(machine.address, "GET", path, &().into()).await.is_err() {
                    sleep(Duration::from_millis(100)).await;
                }
            }
        }
        while SimulatedClient::connect(self).await.is_err() {
            sleep(Duration::from_millis(100)).await;
        }
    }

    async fn run(self: Arc<Self>) {
        login_service::start(&self);
        for place in 0..self.machines.len() {
            let simulation = self.clone();
            tokio::spawn(async move { simulation.machines[place].keep_running(&simulation).await });
        }
        let whole_run = async {
            self.await_service().await;
            self.busy_until.get_or_init(|| Instant::now() + span(&mut self.new_random(), 4000..20_000));
            tokio::join!(cause_faults(self.clone()), workloads::run_all(&self));
        };
        if timeout(TIME_LIMIT, whole_run).await.is_err() {
            self.broken(Promise::AlarmsEnd, "the run does not come to an end");
        }
        println!("passed: {}", self.trace.summary());
        // The nodes' threads are waiting for their turn, and would never get it.
        std::process::exit(0);
    }
}

/// Makes the run of `seed` on this thread, with the nodes' files under `root`, and ends the process.
pub fn run(seed: u64, nodes: u8, root: &Path, verbose: bool) -> std::io::Result<()> {
    let trace = Arc::new(Trace::new(verbose));
    let logged = Targets::new().with_target("leveret", tracing::Level::INFO);
    tracing_subscriber::registry().with(logged).with(NodeLogs(trace.clone())).init();
    let on_panic = trace.clone();
    std::panic::set_hook(Box::new(move |panic| on_panic.fail(format_args!("BROKEN: {panic}"), None)));

    let mut random = fastrand::Rng::with_seed(seed);
    let preemption = Preemption {
        one_in: pick(&mut random, &[10, 50, 1000]),
        longest_pause: Duration::from_micros(pick(&mut random, &[10, 1000, 10_000])),
    };
    let client_address = Ipv4Addr::new(10, 0, 1, 1);
    let clients = World::enter(random.u64(..), preemption, client_address);
    let world = clients.world.clone();
    world.network.set_latency(Duration::from_micros(pick(&mut random, &[100, 2000, 10_000])));
    let simulation = Arc::new(Simulation {
        machines: (1..=nodes).map(|number| SimulatedMachine::new(&world, number, root)).collect(),
        old_broker: SimulatedMachine::new(&world, OLD_BROKER, root),
        world,
        trace,
        client_address,
        faults: Faults::default(),
        memory_budget: pick(&mut random, &[0, 64 << 10, 256 << 10, 64 << 20]),
        disk_latency: Duration::from_micros(pick(&mut random, &[200, 5000, 30_000])),
        busy_until: OnceLock::new(),
        next_message: 1.into(),
    });
    for machine in &simulation.machines {
        machine.disk.change_faults(|faults| faults.latency = simulation.disk_latency);
    }
    let Simulation { memory_budget, disk_latency, .. } = &*simulation;
    simulation.trace.note(format_args!("memory budget {memory_budget}, syncs of {disk_latency:?}, {preemption:?}"));
    clients.run_runtime(simulation.run())
}
