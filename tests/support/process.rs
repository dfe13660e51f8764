//! The `leveret` program, on a data directory of its own and on free ports.

use std::io::{BufRead, BufReader};
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use tokio::sync::watch;

use super::{Client, within};

/// A size from the process's status, in bytes. `RssAnon` is the memory that the system cannot take back.
pub fn status_bytes(process: Pid, field: &str) -> Result<u64> {
    let status = std::fs::read_to_string(format!("/proc/{process}/status"))?;
    let value = status.split_once(&format!("{field}:")).and_then(|(_, rest)| rest.split_whitespace().next());
    Ok(value.context("the broker has gone")?.parse::<u64>()? * 1024)
}

/// The program, with none of the `LEVERET_*` and `RABBITMQ_*` variables of whoever runs the tests.
/// `LEVERET_TEST_BINARY` is the absolute path of another build to test.
pub fn leveret() -> Command {
    let mut command =
        Command::new(std::env::var_os("LEVERET_TEST_BINARY").unwrap_or(env!("CARGO_BIN_EXE_leveret").into()));
    let is_setting = |name: &[u8]| name.starts_with(b"LEVERET_") || name.starts_with(b"RABBITMQ_");
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_setting(name.as_encoded_bytes())) {
        command.env_remove(name);
    }
    command
}

/// A running broker. Dropping it kills it, and fails the test if it panicked.
pub struct Process {
    command: Command,
    child: Child,
    log: watch::Receiver<String>,
    address: SocketAddr,
    directory: TempDir,
}

impl Process {
    /// Starts a broker with `settings`, named as in the configuration file.
    pub async fn start(settings: &[(&str, &str)]) -> Result<Self> {
        Self::start_with(|command| {
            command.args(["--data-dir", "data", "--bind", "127.0.0.1", "--amqp-port", "0", "--http-port", "0"]);
            command.envs(settings.iter().map(|(name, value)| (format!("LEVERET_{}", name.to_uppercase()), value)));
        })
        .await
    }

    /// Starts a broker in an empty working directory, with only what `prepare` gives it.
    pub async fn start_with(prepare: impl FnOnce(&mut Command)) -> Result<Self> {
        let directory = tempfile::tempdir()?;
        let mut command = leveret();
        prepare(command.current_dir(directory.path()).stdin(Stdio::null()).stderr(Stdio::piped()));
        let (child, log) = spawn(&mut command)?;
        let mut process = Self { command, child, log, address: ([0, 0, 0, 0], 0).into(), directory };
        process.address = process.listener("AMQP").await?;
        Ok(process)
    }

    /// Where the broker says that it listens for `protocol`.
    pub async fn listener(&self, protocol: &str) -> Result<SocketAddr> {
        let rest = self.logged(&format!("listening for {protocol} on ")).await?;
        Ok(rest.split([' ', '"']).next().unwrap_or_default().parse()?)
    }

    /// Waits for `text` in the log, and returns the rest of its line.
    pub async fn logged(&self, text: &str) -> Result<String> {
        let mut updates = self.log.clone();
        let found = within(text, updates.wait_for(|log| log.contains(text))).await.map(|log| log.is_ok());
        let log = self.log();
        let (_, rest) = log.split_once(text).with_context(|| format!("{text:?} was not logged ({found:?}):\n{log}"))?;
        Ok(rest.lines().next().unwrap_or_default().to_owned())
    }

    /// What the broker has logged since it last started.
    pub fn log(&self) -> String {
        self.log.borrow().clone()
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn url(&self) -> String {
        format!("amqp://guest:guest@{}/%2f", self.address)
    }

    /// The working directory.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    pub fn data_dir(&self) -> PathBuf {
        self.directory().join("data")
    }

    /// A new connection.
    pub async fn client(&self) -> Result<Client> {
        Client::connect(&self.url()).await
    }

    pub fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// The bytes that the system cannot take back. This needs Linux.
    pub fn anonymous_memory(&self) -> Result<u64> {
        status_bytes(self.pid(), "RssAnon")
    }

    /// What later starts run.
    pub fn command(&mut self) -> &mut Command {
        &mut self.command
    }

    /// Has later starts run `program`, with the same arguments and environment.
    pub fn set_program(&mut self, program: &Path) {
        let mut command = Command::new(program);
        command.args(self.command.get_args()).current_dir(self.directory()).stdin(Stdio::null()).stderr(Stdio::piped());
        for (name, value) in self.command.get_envs() {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
        self.command = command;
    }

    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(self.pid(), signal)?)
    }

    /// Sends `signal` and waits for the exit.
    pub async fn stop(&mut self, signal: Signal) -> Result<ExitStatus> {
        self.signal(signal)?;
        self.exit().await
    }

    pub async fn exit(&mut self) -> Result<ExitStatus> {
        let exit = async {
            loop {
                if let Some(status) = self.child.try_wait()? {
                    return Ok(status);
                }
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        within("the broker to exit", exit).await?
    }

    /// Starts a stopped broker again on the same data, and connects to it. Its ports change.
    pub async fn resume(&mut self) -> Result<Client> {
        self.launch()?;
        self.ready().await?;
        self.client().await
    }

    /// Starts a stopped broker again, without waiting for it.
    pub fn launch(&mut self) -> Result<()> {
        self.assert_no_panic();
        (self.child, self.log) = spawn(&mut self.command)?;
        Ok(())
    }

    /// Waits until it serves.
    pub async fn ready(&mut self) -> Result<()> {
        self.address = self.listener("AMQP").await?;
        self.logged(" is ready").await.map(drop)
    }

    /// Stops the broker with `signal`, starts it again and connects to it.
    pub async fn restart(&mut self, signal: Signal) -> Result<Client> {
        self.stop(signal).await?;
        self.resume().await
    }

    /// `kill -9`, and a new start.
    pub async fn crash(&mut self) -> Result<Client> {
        self.restart(Signal::KILL).await
    }

    fn assert_no_panic(&self) {
        let log = self.log();
        assert!(!log.contains("panicked"), "the broker panicked:\n{log}");
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Both fail only when the process has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            eprintln!("the broker's log:\n{}", self.log());
        } else {
            self.assert_no_panic();
        }
    }
}

fn spawn(command: &mut Command) -> Result<(Child, watch::Receiver<String>)> {
    let mut child = command.spawn()?;
    let stderr = BufReader::new(child.stderr.take().context("stderr is not piped")?);
    let (writer, log) = watch::channel(String::new());
    thread::spawn(move || {
        for line in stderr.lines().map_while(Result::ok) {
            writer.send_modify(|log| log.extend([line.as_str(), "\n"]));
        }
    });
    Ok((child, log))
}
