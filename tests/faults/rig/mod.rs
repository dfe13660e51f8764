//! What the fault tests share: their size and seed, a fast client, a bystander, and a view of the process.

mod bystander;
mod pipe;
mod usage;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
pub use bystander::Bystander;
use fastrand::Rng;
pub use pipe::{PERSISTENT, Pipe, TRANSIENT, body, encode};
use reqwest::Method;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, prlimit};
use serde_json::Value;
pub use usage::{MemoryWatch, Metrics, cpu_time, memory_falls_under, written_bytes};

use crate::method;
pub use crate::support::*;

pub const MIB: u64 = 1 << 20;
pub const FREE_PORTS: [&str; 6] = ["--bind", "127.0.0.1", "--amqp-port", "0", "--http-port", "0"];

/// The long form is larger, and has the bounds that only a release build on a quiet machine can meet.
pub fn is_long() -> bool {
    std::env::var("LEVERET_FAULTS").is_ok_and(|form| form == "long")
}

pub fn sized<T>(short: T, long: T) -> T {
    if is_long() { long } else { short }
}

/// Prints a size in memory, and holds it to `bound`.
#[track_caller]
pub fn assert_memory(what: &str, bytes: u64, bound: u64) {
    println!("{what}: {} MiB", bytes / MIB);
    assert!(bytes < bound, "{what} took {} MiB, which is not under {}", bytes / MIB, bound / MIB);
}

/// Prints its seed. The short form always has the same, unless it is given another.
pub fn seeded() -> Rng {
    let given = std::env::var("LEVERET_FAULTS_SEED").map(|seed| seed.parse().expect("the seed is a number"));
    let seed = given.unwrap_or_else(|_| sized(1, fastrand::u64(..)));
    println!("LEVERET_FAULTS_SEED={seed}");
    Rng::with_seed(seed)
}

/// Declares a durable queue.
pub async fn declare(client: &Client, name: &str, arguments: Value) -> TestResult {
    client.declare(name, lapin::options::QueueDeclareOptions::durable(), arguments).await.map(drop)
}

/// Declares a durable fanout exchange, and `count` durable queues that are bound to it and named by [`member`].
pub async fn declare_fanout(url: &str, exchange: &str, count: u64, arguments: Value) -> TestResult {
    let mut pipe = Pipe::open(url).await?;
    let declare =
        method!(1, Exchange exchange::Declare { exchange: exchange.into(), kind: "fanout".into(), durable: true });
    pipe.call(&declare).await?;
    pipe.send_each(0..count, |number| {
        let queue = || member(exchange, number).into();
        [
            method!(1, Queue queue::Declare { queue: queue(), durable: true, nowait: true, arguments: table(&arguments) }),
            method!(1, Queue queue::Bind { queue: queue(), exchange: exchange.into(), nowait: true }),
        ]
        .concat()
    })
    .await?;
    // The answer to a durable declaration comes after all before it are synced.
    pipe.call(&declare).await
}

pub fn member(exchange: &str, number: u64) -> String {
    format!("{exchange}-{number}")
}

/// Lowers a limit of a running broker, or lifts it again.
pub fn limit(broker: &Process, resource: Resource, to: Option<u64>) -> TestResult {
    let maximum = getrlimit(resource).maximum;
    prlimit(Some(broker.pid()), resource, Rlimit { current: to.or(maximum), maximum })?;
    Ok(())
}

/// Runs a program that has to succeed.
pub fn run(command: &mut Command) -> Result<String> {
    let (succeeded, text) = outcome(command)?;
    ensure!(succeeded, "{command:?} failed: {text}");
    Ok(text)
}

/// Whether a program succeeded, and all that it wrote. It must not die of a signal or panic.
pub fn outcome(command: &mut Command) -> Result<(bool, String)> {
    let output = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    ensure!(output.status.code().is_some() && !text.contains("panicked"), "{command:?}: {}: {text}", output.status);
    Ok((output.status.success(), text))
}

/// `leveret check` or `leveret compact`.
pub fn tool(name: &str, directory: &Path) -> Command {
    let mut command = leveret();
    command.args([name, "--data-dir"]).arg(directory);
    command
}

/// `leveretctl`, with none of the variables of whoever runs the tests.
pub fn leveretctl() -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_leveretctl"));
    command.env_clear();
    command
}

/// `leveretctl`, set to reach `broker` through its data directory.
pub fn control(broker: &Process) -> Command {
    let mut command = leveretctl();
    command.arg("--data-dir").arg(broker.data_dir());
    command
}

/// Starts a broker on a directory of the caller's.
pub async fn start_on(directory: &Path) -> Result<Process> {
    Process::start_with(|command| _ = command.args(FREE_PORTS).arg("--data-dir").arg(directory)).await
}

/// A broker with `settings`, whose command `prepare` has changed. Also returns what that gave.
pub async fn start_prepared<T>(
    settings: &[(&str, &str)],
    prepare: impl FnOnce(&mut Command) -> Result<T>,
) -> Result<(T, Process)> {
    let mut prepared = None;
    let broker = Process::start_with(|command| {
        command.args(FREE_PORTS).args(["--data-dir", "data"]);
        command.envs(settings.iter().map(|(name, value)| (format!("LEVERET_{}", name.to_uppercase()), value)));
        prepared = Some(prepare(command));
    })
    .await?;
    Ok((prepared.context("the command was not prepared")??, broker))
}

/// A broker for a bystander to watch. In the short form it skips its syncs: other tests can make one take seconds,
/// and all that the broker did meanwhile would count as a stall.
pub async fn start_unsynced(settings: &[(&str, &str)]) -> Result<Process> {
    let prepare = |command: &mut Command| if is_long() { Ok(()) } else { preload(command, "no_sync") };
    start_prepared(settings, prepare).await.map(|((), broker)| broker)
}

/// Does `work` while the broker cannot write to one of its LMDB files, as if the disk were that far behind.
#[allow(unsafe_code, reason = "heed cannot promise that no one else changes a mapped file")]
pub async fn with_writes_stalled<T>(file: PathBuf, work: impl Future<Output = Result<T>>) -> Result<T> {
    ensure!(file.exists(), "there is no {}", file.display());
    // SAFETY: the broker uses the file through LMDB's locks too, and nothing is read or written here.
    let environment = unsafe { heed::EnvOpenOptions::new().flags(heed::EnvFlags::NO_SUB_DIR).open(file) }?;
    let _only_writer = environment.write_txn()?;
    work.await
}

/// Does `work` and kills the broker, with all of that work still in the journal.
pub async fn kill_unfolded(broker: &mut Process, work: impl AsyncFnOnce(&Process) -> TestResult) -> TestResult {
    with_writes_stalled(broker.data_dir().join("tables.mdb"), async {
        work(broker).await?;
        broker.stop(Signal::KILL).await.map(drop)
    })
    .await
}

/// The length of a file in the data directory, or 0 if there is none.
pub fn file_size(broker: &Process, name: &str) -> u64 {
    broker.data_dir().join(name).metadata().map_or(0, |file| file.len())
}

/// The files that hold a data directory's data, by name.
pub fn files(directory: &Path) -> Result<BTreeMap<PathBuf, Vec<u8>>> {
    ["FORMAT", "journal.0", "journal.1", "tables.mdb"]
        .into_iter()
        .map(|name| Ok((name.into(), fs::read(directory.join(name))?)))
        .collect()
}

/// Makes a stopped broker's data directory hold `files`, and nothing else.
pub fn replace_data(broker: &Process, files: &BTreeMap<PathBuf, Vec<u8>>) -> TestResult {
    fs::remove_dir_all(broker.data_dir())?;
    fs::create_dir(broker.data_dir())?;
    Ok(files.iter().try_for_each(|(name, bytes)| fs::write(broker.data_dir().join(name), bytes))?)
}

/// A request to the HTTP port as `guest`: a POST if it has a body. Returns the answer's text.
pub async fn http(broker: &Process, path: &str, body: Option<Value>) -> Result<String> {
    request(broker, if body.is_some() { Method::POST } else { Method::GET }, path, body).await
}

pub async fn put(broker: &Process, path: &str, body: Value) -> TestResult {
    request(broker, Method::PUT, path, Some(body)).await.map(drop)
}

pub async fn request(broker: &Process, method: Method, path: &str, body: Option<Value>) -> Result<String> {
    let url = format!("http://{}{path}", broker.listener("HTTP").await?);
    let mut request = reqwest::Client::new().request(method, url);
    if let Some(body) = body {
        request = request.json(&body);
    }
    let answer = within(path, request.basic_auth("guest", Some("guest")).send()).await??;
    let status = answer.status();
    let text = answer.text().await?;
    ensure!(status.is_success(), "{path}: {status} {text}");
    Ok(text)
}

/// The items of a list under `/api`.
pub async fn listed(broker: &Process, list: &str) -> Result<Vec<Value>> {
    Ok(serde_json::from_str(&http(broker, &format!("/api/{list}"), None).await?)?)
}
