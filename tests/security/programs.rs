//! Other programs, each on a free port and with a directory of its own.

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use tempfile::TempDir;

use crate::support::eventually;

/// It is killed when it is dropped.
pub struct Program {
    child: Child,
    pub directory: TempDir,
}

/// The ports below those that the system hands out, so that no other socket takes one before the program does.
pub fn free_address() -> Result<SocketAddr> {
    static TAKEN: std::sync::atomic::AtomicU16 = std::sync::atomic::AtomicU16::new(0);
    let next = || 23_000 + TAKEN.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
    let free = std::iter::repeat_with(next).take(500).find_map(|port| TcpListener::bind(("127.0.0.1", port)).ok());
    Ok(free.context("no port is free")?.local_addr()?)
}

/// Debian keeps servers in a folder that a user's `PATH` may lack.
pub fn command(name: &str, directory: &Path) -> Command {
    let mut command = Command::new(name);
    command.env("PATH", format!("{}:/usr/sbin", std::env::var("PATH").unwrap_or_default()));
    command.current_dir(directory).stdin(Stdio::null());
    command
}

impl Program {
    /// Waits until it listens on `address`.
    pub async fn start(directory: TempDir, name: &str, arguments: &[&str], address: SocketAddr) -> Result<Self> {
        let log = directory.path().join("log");
        let child = command(name, directory.path()).args(arguments).stderr(File::create(&log)?).spawn();
        let program = Self { child: child.with_context(|| format!("cannot run {name}"))?, directory };
        let listens = eventually(true, async || Ok(tokio::net::TcpStream::connect(address).await.is_ok())).await;
        listens.with_context(|| std::fs::read_to_string(log).unwrap_or_default()).map(|()| program)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // Both fail only when it has already gone.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
