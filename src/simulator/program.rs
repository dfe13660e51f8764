//! The `leveret-sim` program. It gives each run a process of its own, so that nothing is left of one for the next.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use clap::Parser;
use parking_lot::Mutex;

/// A run that takes this long on the real clock hangs.
const REAL_TIME_LIMIT: Duration = Duration::from_secs(300);
/// A file system in memory, on systems that have one there.
const SHARED_MEMORY: &str = "/dev/shm";

/// Runs Leveret's nodes on a simulated clock, disk and network, and checks their promises.
#[derive(Parser)]
#[command(name = "leveret-sim", version)]
struct SimulatorOptions {
    /// The first seed; later runs count up from it. The default is a random one.
    #[arg(long)]
    seed: Option<u64>,
    /// How many seeds to run. The default is one, unless --time is given.
    #[arg(long)]
    runs: Option<u64>,
    /// Begin new runs for this long, such as 90s or 8h.
    #[arg(long, value_parser = humantime::parse_duration)]
    time: Option<Duration>,
    /// The sizes of cluster to run each seed on.
    #[arg(long, value_delimiter = ',', default_value = "1,3", value_parser = clap::value_parser!(u8).range(1..=7))]
    nodes: Vec<u8>,
    /// How many runs go on at once. The default is one for each processor.
    #[arg(long)]
    jobs: Option<usize>,
    /// Make each run twice, and fail if the two differ.
    #[arg(long)]
    twice: bool,
    /// Go on after a run has failed.
    #[arg(long)]
    keep_going: bool,
    /// Print every event, and not only the last ones before a failure.
    #[arg(long)]
    verbose: bool,
    /// Make one run in this process, with the nodes' files in this directory.
    #[arg(long, hide = true, requires = "seed")]
    run_in: Option<PathBuf>,
}

/// Runs the simulator, and fails if any run does.
pub fn main() -> ExitCode {
    let options = SimulatorOptions::parse();
    let first_seed = options.seed.unwrap_or_else(|| fastrand::u64(..1 << 48));
    if let Some(root) = &options.run_in {
        crate::sys::simulated::stay_on_this_processor();
        let ended = super::run::run(first_seed, options.nodes[0], root, options.verbose);
        println!("the run has ended without a verdict: {ended:?}");
        return ExitCode::FAILURE;
    }
    let search =
        SeedSearch { options, first_seed, started: Instant::now(), begun: 0.into(), results: Mutex::default() };
    println!("seeds from {first_seed}, on {:?} nodes", search.options.nodes);
    std::thread::scope(|scope| {
        for _ in 0..search.options.jobs.unwrap_or_else(crate::sys::process::processors) {
            scope.spawn(|| search.work());
        }
    });
    let SearchResults { passed, failed } = search.results.into_inner();
    println!("{passed} runs passed and {failed} failed, in {} s", search.started.elapsed().as_secs());
    if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

#[derive(Default)]
struct SearchResults {
    passed: u64,
    failed: u64,
}

struct SeedSearch {
    options: SimulatorOptions,
    first_seed: u64,
    started: Instant,
    begun: AtomicU64,
    results: Mutex<SearchResults>,
}

impl SeedSearch {
    /// The seed and the number of nodes of the next run, if there is to be one.
    fn next_run(&self) -> Option<(u64, u8)> {
        let SimulatorOptions { runs, time, nodes, keep_going, .. } = &self.options;
        let number = self.begun.fetch_add(1, SeqCst);
        let seed_number = number / nodes.len() as u64;
        let is_done = seed_number >= runs.unwrap_or(if time.is_some() { u64::MAX } else { 1 })
            || time.is_some_and(|time| self.started.elapsed() > time)
            || (self.results.lock().failed > 0 && !keep_going);
        (!is_done).then(|| (self.first_seed.wrapping_add(seed_number), nodes[number as usize % nodes.len()]))
    }

    fn work(&self) {
        while let Some((seed, nodes)) = self.next_run() {
            match self.check(seed, nodes) {
                Ok(()) => self.results.lock().passed += 1,
                Err(report) => {
                    println!("\n{report:#}\nFAILED: repeat it with --seed {seed} --nodes {nodes}");
                    self.results.lock().failed += 1;
                }
            }
        }
    }

    fn check(&self, seed: u64, nodes: u8) -> anyhow::Result<()> {
        let output = self.run_in_new_process(seed, nodes)?;
        if self.options.verbose {
            println!("{output}");
        }
        if self.options.twice {
            let again = self.run_in_new_process(seed, nodes)?;
            let [first, second] = [&output, &again].map(|output| output.lines().last().unwrap_or_default());
            ensure!(first == second, "the seed gives two different runs:\n{first}\n{second}");
        }
        Ok(())
    }

    /// Returns what the run has printed. That is also the error's text.
    fn run_in_new_process(&self, seed: u64, nodes: u8) -> anyhow::Result<String> {
        let parent = if Path::new(SHARED_MEMORY).is_dir() { SHARED_MEMORY.into() } else { std::env::temp_dir() };
        let root = tempfile::TempDir::with_prefix_in("leveret-sim-", parent)?;
        let output_path = root.path().join("output");
        let mut process = Command::new(std::env::current_exe()?)
            .args(["--seed", &seed.to_string(), "--nodes", &nodes.to_string(), "--run-in"])
            .arg(root.path())
            .args(self.options.verbose.then_some("--verbose"))
            .stdin(Stdio::null())
            .stdout(std::fs::File::create(&output_path)?)
            .spawn()?;
        let deadline = Instant::now() + REAL_TIME_LIMIT;
        while process.try_wait()?.is_none() && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(10));
        }
        process.kill()?;
        let status = process.wait()?;
        let output = std::fs::read_to_string(output_path)?.trim_end().to_owned();
        let code = status.code().with_context(|| format!("{output}\nBROKEN: the run hangs or crashes ({status})"))?;
        ensure!(code == 0, output);
        Ok(output)
    }
}
