//! A machine that runs one node, and starts it again whenever it ends, as a service manager does.

use std::net::Ipv4Addr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::run::Simulation;
use super::trace::Promise;
use crate::config::Config;
use crate::server::Server;
use crate::sys::clock::{sleep, timeout};
use crate::sys::simulated::{Crash, Host, SimulatedDisk, World};

pub const AMQP_PORT: u16 = 5672;
pub const MQTT_PORT: u16 = 1883;
pub const STOMP_PORT: u16 = 61613;
pub const HTTP_PORT: u16 = 15672;
const CLUSTER_PORT: u16 = 25672;
pub const USER: &str = "simulator";
pub const PASSWORD: &str = "password";
/// The number of the machine that a migration comes from, and its only virtual host.
pub const OLD_BROKER: u8 = 200;
pub const OLD_VHOST: &str = "old";
pub const DISK_FREE_LIMIT: u64 = 2 << 20;
/// As in the `leveret` program, the process ends after this long, flushed or not.
const STOP_TIMEOUT: Duration = Duration::from_millis(4500);
const RESTART_PAUSE: Duration = Duration::from_millis(500);

/// How a node is to end.
#[derive(Clone, Copy, Debug)]
pub enum Ending {
    Crash(Crash),
    Stop,
}

/// An ending, how long the machine then stays down, and whom to tell when it starts again.
type Outage = (Ending, Duration, oneshot::Sender<()>);

pub struct SimulatedMachine {
    pub address: Ipv4Addr,
    pub disk: Arc<SimulatedDisk>,
    host: Mutex<Option<Arc<Host>>>,
    outages: mpsc::UnboundedSender<Outage>,
    pending_outages: tokio::sync::Mutex<mpsc::UnboundedReceiver<Outage>>,
}

impl SimulatedMachine {
    pub fn new(world: &Arc<World>, number: u8, root: &Path) -> Self {
        let (outages, pending_outages) = mpsc::unbounded_channel();
        Self {
            address: Ipv4Addr::new(10, 0, 0, number),
            disk: SimulatedDisk::new(world.clone(), root.join(format!("node-{number}"))),
            host: Mutex::default(),
            outages,
            pending_outages: pending_outages.into(),
        }
    }

    pub fn node_name(&self) -> String {
        format!("leveret@node-{}", self.address.octets()[3])
    }

    /// The latest host, which may have crashed.
    pub fn host(&self) -> Arc<Host> {
        self.host.lock().clone().expect("faults begin after the first start")
    }

    /// Ends the node, and returns when it begins to start again.
    pub async fn interrupt(&self, ending: Ending, downtime: Duration) {
        let (restarting, restarted) = oneshot::channel();
        self.outages.send((ending, downtime, restarting)).ok();
        restarted.await.ok();
    }

    /// This never returns.
    pub async fn keep_running(&self, simulation: &Arc<Simulation>) {
        let mut outages = self.pending_outages.lock().await;
        loop {
            let host = Host::new(simulation.world.clone(), self.address, Some(self.disk.clone()));
            *self.host.lock() = Some(host.clone());
            let (stop, stopped) = oneshot::channel();
            let (exit, mut exited) = oneshot::channel();
            let node = run_node(simulation.clone(), self.config(simulation), stopped, exit);
            let main = host.clone();
            host.spawn("main", move || main.run_runtime(node)).expect("the simulation can start a thread");

            let outage = tokio::select! {
                outage = outages.recv() => outage,
                _ = &mut exited => None,
            };
            let crash = match &outage {
                Some((Ending::Crash(crash), ..)) => *crash,
                Some((Ending::Stop, ..)) => {
                    stop.send(()).ok();
                    timeout(STOP_TIMEOUT, exited).await.ok();
                    Crash::ProcessKilled
                }
                None => Crash::ProcessKilled,
            };
            host.crash(crash);
            self.disk.recover_from(crash).expect("the simulation can copy its files");
            sleep(outage.as_ref().map_or(RESTART_PAUSE, |(_, downtime, _)| *downtime)).await;
        }
    }

    fn config(&self, simulation: &Simulation) -> Config {
        let mut settings = vec![
            ("bind", self.address.to_string()),
            ("node_name", self.node_name()),
            ("mqtt_port", MQTT_PORT.to_string()),
            ("stomp_port", STOMP_PORT.to_string()),
            ("default_user", USER.into()),
            ("default_pass", PASSWORD.into()),
            ("memory_budget", simulation.memory_budget.to_string()),
            ("disk_free_limit", DISK_FREE_LIMIT.to_string()),
        ];
        settings.extend(super::login_service::settings());
        if self.address == simulation.old_broker.address {
            settings.push(("default_vhost", OLD_VHOST.into()));
        } else if simulation.machines.len() > 1 {
            let peers: Vec<_> =
                simulation.machines.iter().map(|peer| format!("{}:{CLUSTER_PORT}", peer.address)).collect();
            settings.push(("cluster_peers", peers.join(",")));
            settings.push(("cluster_secret", "the secret of a simulated cluster".into()));
            // With so short a journal, a node that was away often needs a snapshot.
            settings.push(("cluster_log_size", "1MiB".into()));
        }
        let config = Config::default().data_dir(self.disk.directory());
        let set = |config: Config, (name, value): (&str, String)| config.set(name, &value);
        settings.into_iter().try_fold(config, set).expect("the simulator's settings are valid")
    }
}

/// The node's process. `_exit` is dropped when it ends.
async fn run_node(
    simulation: Arc<Simulation>,
    config: Config,
    stop: oneshot::Receiver<()>,
    _exit: oneshot::Sender<()>,
) {
    let had_good_disks = simulation.faults.are_over();
    let server = match Server::start(config).await {
        Ok(server) => server,
        Err(error) if had_good_disks => {
            simulation.broken(Promise::AlarmsEnd, format_args!("a node does not start on a good disk: {error}"))
        }
        Err(error) => return simulation.trace.note(format_args!("a node does not start: {error}")),
    };
    tokio::select! {
        _ = stop => {}
        // None of the faults is one that a node cannot go on after.
        error = server.failed() => simulation.broken(Promise::AlarmsEnd, error),
    }
    if let Err(error) = server.stop().await {
        simulation.trace.note(format_args!("a node does not stop cleanly: {error}"));
    }
}
