//! What a broker has used and counted: figures that do not depend on how busy the machine is.

use std::fs;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::Pid;

use super::{MIB, Process, TestResult, eventually, http, status_bytes};

/// The CPU time of all of a process's threads.
pub fn cpu_time(process: Pid) -> Result<Duration> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    let (_, after_name) = stat.rsplit_once(") ").context("the broker has gone")?;
    let user_and_system = after_name.split(' ').skip(11).take(2);
    let ticks = user_and_system.map(str::parse::<u64>).sum::<Result<u64, _>>()?;
    Ok(Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()))
}

/// The bytes that the broker has passed to `write` and its kin since it started.
pub fn written_bytes(broker: &Process) -> Result<u64> {
    let io = fs::read_to_string(format!("/proc/{}/io", broker.pid()))?;
    Ok(io.lines().find_map(|line| line.strip_prefix("wchar: ")).context("no count of writes")?.parse()?)
}

/// The broker gives memory back once it has been quiet for a moment.
pub async fn memory_falls_under(broker: &Process, bound: u64) -> TestResult {
    let fell = eventually(true, async || Ok(broker.anonymous_memory()? < bound)).await;
    let used = broker.anonymous_memory()?;
    fell.with_context(|| format!("the broker keeps {} MiB, which is not under {}", used / MIB, bound / MIB))
}

/// Samples a broker's memory from a thread of its own.
pub struct MemoryWatch {
    stop: Sender<()>,
    thread: JoinHandle<Result<u64>>,
}

impl MemoryWatch {
    pub fn start(broker: &Process) -> Result<Self> {
        let process = broker.pid();
        let before = broker.anonymous_memory()?;
        let (stop, stopped) = mpsc::channel();
        let thread = thread::spawn(move || {
            let mut peak = before;
            while stopped.recv_timeout(Duration::from_millis(2)) == Err(RecvTimeoutError::Timeout) {
                peak = peak.max(status_bytes(process, "RssAnon")?);
            }
            Ok(peak - before)
        });
        Ok(Self { stop, thread })
    }

    /// The most that the broker has grown by.
    pub fn growth(self) -> Result<u64> {
        drop(self.stop);
        self.thread.join().unwrap()
    }
}

/// One answer of `/metrics`.
pub struct Metrics(String);

impl Metrics {
    pub async fn of(broker: &Process) -> Result<Self> {
        http(broker, "/metrics", None).await.map(Self)
    }

    /// The sum of the samples whose lines begin with `start`. There has to be one.
    pub fn sum(&self, start: &str) -> Result<f64> {
        let lines = self.0.lines().filter(|line| line.starts_with(start));
        let values: Vec<f64> = lines.filter_map(|line| line.rsplit(' ').next()?.parse().ok()).collect();
        ensure!(!values.is_empty(), "there is no metric {start}");
        Ok(values.iter().sum())
    }

    pub fn count(&self, start: &str) -> Result<u64> {
        Ok(self.sum(start)? as u64)
    }

    pub fn dropped(&self, reason: &str) -> Result<u64> {
        self.count(&format!("leveret_messages_dropped_total{{reason=\"{reason}\""))
    }
}
